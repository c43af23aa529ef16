//! The program as a user runs it.

mod program;

use std::fs;
use std::path::Path;
use std::process::Command;

use program::{SCRATCH, fixture, nnbake, refuses, succeeds};
use tempfile::TempDir;

#[test]
fn inspect_lists_layers_as_a_table_and_as_json() {
    let (here, model) = (Path::new("."), fixture("two_heads/model.tflite"));
    let table = succeeds(here, &["inspect", &model]).stdout;
    assert!(
        table.contains("input  \"features\": f32[1,12]") && table.contains("MACs: 128 "),
        "{table}"
    );

    let json = succeeds(
        here,
        &[
            "inspect",
            &model,
            "--json",
            "--input-shapes",
            "[[2,1],[2,12]]",
        ],
    )
    .stdout;
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert!(json["target"].is_string());
    let layers = json["layers"].as_array().unwrap();
    assert_eq!(
        layers
            .iter()
            .map(|layer| layer["macs"].as_u64().unwrap())
            .collect::<Vec<_>>(),
        [192, 0, 64, 0]
    );
    assert!(
        layers
            .iter()
            .all(|layer| layer["device"] == "cpu" && layer["name"].is_string())
    );
}

#[test]
fn inspect_says_when_an_open_dimension_became_1() {
    let (folder, model) = (TempDir::new().unwrap(), fixture("two_heads/model.tflite"));
    let inspect = |options: &[&str]| {
        succeeds(folder.path(), &[&["inspect", &model], options].concat()).stdout
    };
    for options in [&["--html", "page.html"][..], &["--json"], &["--gpu"]] {
        let report = inspect(options);
        assert!(report.contains("is open and became 1"), "{report}");
        assert!(
            report.contains("--input-shapes '[[1, 1], [1, 12]]'"),
            "{report}"
        );
    }
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains("input_shapes = [[1, 1], [1, 12]]"), "{page}");
    let json: serde_json::Value = serde_json::from_str(&inspect(&["--json"])).unwrap();
    assert_eq!(
        json["open_dimensions"][1],
        serde_json::json!({ "input": 1, "axis": 0, "name": null })
    );
    assert!(!inspect(&["--input-shapes", "[[1, 1], [1, 12]]"]).contains("is open"));
}

#[test]
fn so_does_an_error_about_the_size_of_an_input() {
    let (folder, model) = (TempDir::new().unwrap(), fixture("two_heads/model.tflite"));
    fs::write(folder.path().join("two.bin"), [0; 8]).unwrap();
    let run = |file| nnbake(folder.path(), &["run", &model, "--input", file, file]).stderr;
    let message = run("two.bin");
    assert!(
        message.contains("found 8\n  help: dimension 0 of input \"offset\" is open"),
        "{message}"
    );
    assert!(
        message.contains("--input-shapes '[[1, 1], [1, 12]]'"),
        "{message}"
    );
    assert!(!run("missing.bin").contains("is open"));
}

#[test]
fn optimizing_for_size_shrinks_the_weights() {
    let [fast, small] = ["speed", "size"].map(|goal| {
        let arguments = [
            "inspect",
            &fixture("residual_f32/model.tflite"),
            "--json",
            "--optimize",
            goal,
        ];
        let json: serde_json::Value =
            serde_json::from_str(&succeeds(Path::new("."), &arguments).stdout).unwrap();
        json["weight_bytes"].as_u64().unwrap()
    });
    assert!(small < fast, "{small} is not below {fast}");
}

#[test]
fn run_gives_the_recorded_output_and_builds_once() {
    let (folder, model) = (
        TempDir::new().unwrap(),
        fixture("residual_int8/model.tflite"),
    );
    for (case, device) in [(0, "cpu"), (1, "cpu"), (2, "reference")] {
        let input = fixture(&format!("residual_int8/case{case}.in0.bin"));
        let outcome = succeeds(
            folder.path(),
            &[
                "run", &model, "--input", &input, "--out", "new/out", "--device", device,
            ],
        );
        let expected = fs::read(fixture(&format!("residual_int8/case{case}.out0.bin"))).unwrap();
        assert_eq!(
            fs::read(folder.path().join("new/out/output0.bin")).unwrap(),
            expected
        );
        assert!(case == 0 || outcome.stderr.is_empty(), "{}", outcome.stderr);
    }
}

#[test]
fn run_prints_integers_and_what_they_stand_for() {
    let arguments = [
        "run",
        &fixture("digits/model.tflite"),
        "--input",
        &fixture("digits/case0.in0.bin"),
    ];
    let printed = succeeds(Path::new("."), &arguments).stdout;
    let integers: Vec<_> = fs::read(fixture("digits/case0.out0.bin"))
        .unwrap()
        .into_iter()
        .map(u8::cast_signed)
        .collect();
    let reals: Vec<_> = integers
        .iter()
        .map(|&integer| (f32::from(integer) + 128.0) / 256.0)
        .collect();
    assert!(
        printed.ends_with(&format!(
            "  values: {integers:?}\n  dequantized: {reals:?}\n"
        )),
        "{printed}"
    );
}

#[test]
fn extensions_run_with_their_dependencies_and_report_failures() {
    let (folder, example) = (TempDir::new().unwrap(), fixture("../../examples/mel"));
    let (model, manifest) = (
        format!("{example}/model.nnb"),
        format!("{example}/extension.toml"),
    );
    fs::write(folder.path().join("silence.bin"), [0; 4 * 129]).unwrap();
    let arguments = [
        "run",
        &model,
        "--extensions",
        &manifest,
        "--input",
        "silence.bin",
    ];
    let printed = succeeds(folder.path(), &arguments).stdout;
    assert!(
        printed.contains(&format!("values: {:?}", [1e-6_f32.ln(); 8])),
        "{printed}"
    );
    refuses(
        folder.path(),
        &[&arguments[..], &["--device", "reference"]].concat(),
        "the evaluator cannot run",
    );
    refuses(
        folder.path(),
        &["inspect", &model],
        "line 5, column 18: there is no extension com.example.audio",
    );

    let open = fixture("../extensions/open.nnb");
    let arguments = ["run", &open, "--output-capacities", "4", "--input", "n.bin"];
    fs::write(folder.path().join("n.bin"), 3_i64.to_le_bytes()).unwrap();
    let printed = succeeds(folder.path(), &arguments).stdout;
    assert!(
        printed.contains("values: [1, 1, 2, 0]") && printed.ends_with("values: [3]\n"),
        "{printed}"
    );
    fs::write(folder.path().join("n.bin"), 5_i64.to_le_bytes()).unwrap();
    refuses(
        folder.path(),
        &arguments,
        "error: com.example.fibonacci::FIBONACCI \"values\": n is beyond the output\n",
    );
}

#[test]
fn refusals_exit_with_1_and_wrong_usage_with_2() {
    let (here, model) = (Path::new("."), fixture("digits/model.tflite"));
    refuses(
        here,
        &["inspect", "missing.tflite"],
        "missing.tflite: cannot read the model",
    );
    refuses(
        here,
        &["run", &model],
        "expected an --input for each of the model's inputs (\"input\": i8[1,8,8,1]), found 0",
    );
    refuses(
        here,
        &["run", &model, "--input", &fixture("digits/case0.out0.bin")],
        "expected the 64 bytes of i8[1,8,8,1], found 10",
    );
    for usage in [
        &["compile", &model][..],
        &["inspect", &model, "--input-shapes", "1x8"],
        &[],
    ] {
        assert_eq!(nnbake(here, usage).status, 2, "{usage:?}");
    }
}

#[test]
fn bench_reports_each_layer_that_inspect_does() {
    let (folder, model) = (
        TempDir::new().unwrap(),
        fixture("streaming_int8/model.tflite"),
    );
    let [timed, listed] = [
        &["bench", &model, "--json", "--duration", "1"][..],
        &["inspect", &model, "--json"],
    ]
    .map(|arguments| {
        serde_json::from_str::<serde_json::Value>(&succeeds(folder.path(), arguments).stdout)
            .unwrap()
    });
    let layers = |report: &serde_json::Value| {
        let layers = report["layers"].as_array().unwrap().iter();
        layers
            .map(|layer| ["name", "kernel", "macs"].map(|key| layer[key].clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(layers(&timed), layers(&listed));
    assert!(
        timed["seconds"].is_f64() && timed["layers"][0]["seconds"].is_f64(),
        "{timed}"
    );
}

#[test]
fn another_target_changes_the_kernels_and_neither_runs_nor_builds_here() {
    let (folder, model) = (TempDir::new().unwrap(), fixture("digits/model.tflite"));
    let (here, m33) = (
        folder.path(),
        [&model, "--target", "thumbv8m.main-none-eabi"],
    );
    let kernels = |features| {
        succeeds(
            here,
            &[&["inspect"], &m33[..], &["--target-features", features]].concat(),
        )
        .stdout
    };
    assert!(
        kernels("").contains("compact::dsp::conv_i8")
            && kernels("-dsp").contains("compact::conv_i8")
    );
    refuses(
        here,
        &[&["bench"], &m33[..]].concat(),
        "this machine cannot run code for thumbv8m.main",
    );

    succeeds(
        here,
        &[
            "compile",
            &model,
            "--target",
            "thumbv6m-none-eabi",
            "--out",
            "net",
        ],
    );
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["check", "--quiet", "--offline", "--target-dir"])
        .arg(Path::new(SCRATCH).join("compiled"));
    let log =
        String::from_utf8(cargo.current_dir(here.join("net")).output().unwrap().stderr).unwrap();
    assert!(
        log.contains("this model was compiled for thumbv6m"),
        "{log}"
    );
}

#[test]
fn compile_writes_a_crate_that_builds_and_replaces_only_its_own_files() {
    let (folder, model) = (
        TempDir::new().unwrap(),
        fixture("separable_f32/model.tflite"),
    );
    for _ in 0..2 {
        succeeds(
            folder.path(),
            &[
                "compile", &model, "--out", "net", "--name", "My net", "--emit", "rust,ir",
            ],
        );
    }
    let input = fixture("separable_f32/case0.in0.bin");
    let [original, emitted] = [&model, "net/my_net.nnb"].map(|model| {
        succeeds(
            folder.path(),
            &["run", model, "--device", "reference", "--input", &input],
        )
        .stdout
    });
    assert_eq!(emitted, original);
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--quiet", "--offline", "--target-dir"])
        .arg(Path::new(SCRATCH).join("compiled"));
    let built = cargo
        .current_dir(folder.path().join("net"))
        .output()
        .unwrap();
    assert_eq!(
        (
            built.status.success(),
            String::from_utf8(built.stderr).unwrap()
        ),
        (true, String::new())
    );

    fs::write(folder.path().join("Cargo.toml"), "mine").unwrap();
    refuses(
        folder.path(),
        &["compile", &model, "--out", "."],
        "nnbake did not write it",
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("Cargo.toml")).unwrap(),
        "mine"
    );
    assert!(!folder.path().join("src").exists());

    let edited = folder.path().join("net/src/lib.rs");
    fs::write(&edited, fs::read_to_string(&edited).unwrap() + "// Mine.\n").unwrap();
    refuses(
        folder.path(),
        &["compile", &model, "--out", "net"],
        "nnbake did not write it",
    );
    assert!(fs::read_to_string(&edited).unwrap().ends_with("// Mine.\n"));
}

#[test]
fn compile_removes_what_it_no_longer_writes() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("net_mine.wgsl"), "").unwrap();
    let shaders = |model, emit| {
        succeeds(
            folder.path(),
            &[
                "compile",
                &fixture(model),
                "--name",
                "net",
                "--emit",
                emit,
                "--out",
                ".",
            ],
        );
        let names = fs::read_dir(folder.path())
            .unwrap()
            .map(|entry| entry.unwrap().path());
        names
            .filter(|path| {
                path.extension()
                    .is_some_and(|it| it == "wgsl" || it == "metal")
            })
            .count()
    };
    assert_eq!(
        [
            shaders("digits/model.tflite", "wgsl,msl"),
            shaders("../onnx/idle/model.onnx", "wgsl")
        ],
        [11, 2]
    );
}

#[test]
fn compile_reads_a_record_with_backslashes_and_writes_none() {
    let folder = TempDir::new().unwrap();
    let compile = |model, options: &[&str]| {
        succeeds(
            folder.path(),
            &[&["compile", &fixture(model), "--out", "."], options].concat(),
        );
    };
    compile("digits/model.tflite", &["--gpu"]);
    let record = folder.path().join(".nnbake.json");
    fs::write(
        &record,
        fs::read_to_string(&record).unwrap().replace('/', r"\\"),
    )
    .unwrap();
    compile("two_heads/model.tflite", &[]);
    assert!(!folder.path().join("gpu/Cargo.toml").exists());
    let text = fs::read_to_string(&record).unwrap();
    assert!(
        text.contains("\"src/lib.rs\"") && !text.contains('\\'),
        "{text}"
    );
}

#[test]
fn a_crate_defaults_to_std_only_where_there_is_a_system() {
    let (folder, model) = (TempDir::new().unwrap(), fixture("digits/model.tflite"));
    for (target, features) in [
        ("thumbv7em-none-eabihf", "[]"),
        ("thumbv7em", "[]"),
        ("x86_64-unknown-none", "[]"),
        ("riscv32imc-esp-espidf", r#"["std"]"#),
        ("aarch64-apple-darwin", r#"["std"]"#),
    ] {
        succeeds(
            folder.path(),
            &["compile", &model, "--target", target, "--out", "."],
        );
        let manifest = fs::read_to_string(folder.path().join("Cargo.toml")).unwrap();
        assert!(
            manifest.contains(&format!("\ndefault = {features}\n")),
            "{target}: {manifest}"
        );
    }
}

#[test]
fn compile_spares_its_model_and_knows_its_text_with_other_line_ends() {
    let (folder, model) = (
        TempDir::new().unwrap(),
        fixture("residual_f32/model.tflite"),
    );
    let (arguments, path) = (
        ["compile", &model, "--out", "ir", "--emit", "ir"],
        folder.path().join("ir/model.nnb"),
    );
    succeeds(folder.path(), &arguments);
    let written = fs::read_to_string(&path).unwrap();
    let again = [
        &["compile", "./ir/model.nnb", "--precision-loss-allowed"],
        &arguments[2..],
    ]
    .concat();
    refuses(folder.path(), &again, "is the model itself");
    fs::write(&path, written.replace('\n', "\r\n")).unwrap();
    succeeds(folder.path(), &arguments);
    assert!(fs::read_to_string(&path).unwrap() == written);
}

#[cfg(target_os = "linux")]
#[test]
fn compile_follows_a_link_to_another_file_system() {
    let (folder, Ok(other)) = (TempDir::new().unwrap(), TempDir::new_in("/dev/shm")) else {
        return;
    };
    std::os::unix::fs::symlink(other.path(), folder.path().join("src")).unwrap();
    succeeds(
        folder.path(),
        &["compile", &fixture("digits/model.tflite"), "--out", "."],
    );
    assert!(other.path().join("lib.rs").exists());
}

#[test]
fn the_page_has_every_layer_and_keeps_names_as_text() {
    let folder = TempDir::new().unwrap();
    let model = r#"nnb 1
        %x: f32[4] = input name="<script>"
        %y: f32[4] = softmax %x name="\"><script>"
        output %y name="</svg><script>""#;
    fs::write(folder.path().join("a&b.nnb"), model).unwrap();
    succeeds(
        folder.path(),
        &["inspect", "a&b.nnb", "--html", "page.html"],
    );
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(
        !page.contains("<script") && page.contains("title=\"&quot;&gt;&lt;script&gt;\""),
        "{page}"
    );
    assert!(
        page.contains("<h1>a&amp;b.nnb</h1>") && page.contains("<td>softmax_f32"),
        "{page}"
    );
    assert_eq!(page.matches("<rect").count(), 2);
    refuses(
        folder.path(),
        &["inspect", "a&b.nnb", "--html", "a&b.nnb"],
        "is no .html file",
    );
}

#[test]
fn verify_compares_layers_and_prices_the_loss_of_precision() {
    let report = succeeds(
        Path::new("."),
        &["verify", &fixture("residual_f32/model.tflite")],
    )
    .stdout;
    assert!(
        report.starts_with("CPU: all ") && report.contains("layers agree with the evaluator"),
        "{report}"
    );
    let (_, loss) = report.split_once("with precision_loss_allowed").unwrap();
    assert!(loss.contains("e-4 of the largest value"), "{report}");

    let mel = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/mel");
    let report = succeeds(
        &mel,
        &["verify", "model.nnb", "--extensions", "extension.toml"],
    )
    .stdout;
    assert!(
        report.contains("cannot run the 1 of extensions"),
        "{report}"
    );
}

#[test]
fn verify_runs_a_state_twice_and_says_what_it_cannot_check() {
    let folder = TempDir::new().unwrap();
    let model = "nnb 1
        %x: f32[2] = input
        %state: f32[2] = state values=[0, 0]
        %sum: f32[2] = map %x, %state { x0 + x1 }
        %root: f32[2] = map %sum { sqrt(1.5 - x0) }
        store %sum
        output %root";
    fs::write(folder.path().join("sum.nnb"), model).unwrap();
    let with = |input: [f32; 2]| {
        fs::write(folder.path().join("x.bin"), bytemuck::cast_slice(&input)).unwrap();
        ["verify", "sum.nnb", "--input", "x.bin"]
    };
    let report = succeeds(folder.path(), &with([1.0, 2.0])).stdout;
    // The root of a negative number is NaN on both sides.
    for part in [
        "all 2 layers agree",
        "first run is equal\n",
        "second run is equal\n",
    ] {
        assert!(report.contains(part), "{report}");
    }
    let report = succeeds(folder.path(), &with([1.0, f32::INFINITY])).stdout;
    assert!(report.contains("all 2 layers agree"), "{report}");

    let open = fixture("../extensions/open.nnb");
    refuses(
        folder.path(),
        &["verify", &open, "--output-capacities", "4"],
        "the input was made up",
    );
}

#[test]
fn a_loop_that_never_ends_is_an_error() {
    let folder = TempDir::new().unwrap();
    let model = "nnb 1
        %x: f32[1] = input
        %go: u8[1] = const values=[1]
        %y: f32[1] = while %go, %x
            %old: f32[1] = input
            %more: u8[1] = map %old { equal(equal(x0, x0), 0) }
            output %more
            output %old
        end
        output %y";
    fs::write(folder.path().join("loop.nnb"), model).unwrap();
    let run = ["run", "loop.nnb", "--input", "x.bin", "--out", "."];
    let output = folder.path().join("output0.bin");

    fs::write(folder.path().join("x.bin"), f32::NAN.to_le_bytes()).unwrap();
    refuses(
        folder.path(),
        &run,
        "the loop did not end within 2^20 iterations",
    );
    assert!(!output.exists());

    fs::write(folder.path().join("x.bin"), 2_f32.to_le_bytes()).unwrap();
    succeeds(folder.path(), &run);
    assert_eq!(fs::read(output).unwrap(), 2_f32.to_le_bytes());
}
