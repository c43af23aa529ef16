//! The commands that run a model, and the program's refusals.

mod program;

use std::fs;
use std::path::Path;
use std::process::Command;

use program::{SCRATCH, fixture, nnbake, nnbake_with, refuses, succeeds};
use tempfile::TempDir;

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
fn a_manifest_with_a_number_past_i64_runs() {
    let folder = TempDir::new().unwrap();
    let manifest = fixture("../extensions/probe.toml");
    assert!(
        fs::read_to_string(&manifest)
            .unwrap()
            .contains("18446744073709551614")
    );
    fs::write(
        folder.path().join("x.bin"),
        [1.0, 2.0].map(f32::to_le_bytes).concat(),
    )
    .unwrap();
    let model = fixture("../extensions/delays.nnb");
    let arguments = ["run", &model, "--extensions", &manifest, "--input", "x.bin"];
    let printed = succeeds(folder.path(), &arguments).stdout;
    assert!(printed.ends_with("values: [101.0, 202.0]\n"), "{printed}");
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
fn verify_runs_a_microcontrollers_chain_on_this_machine() {
    let folder = TempDir::new().unwrap();
    let numbers = Vec::from_iter((0..16).map(|index| index * 7 % 11 - 5));
    let model = format!(
        "nnb 1
        %x: i8[1,64,64,1] = input
        %w: i8[16,1,1,1] = const values={numbers:?}
        %b: i32[16] = const values={numbers:?}
        %wide: i8[1,64,64,16] = conv %x, %w, %b zero_points=[0,0,0] multipliers=[[1700000000,-2]]
        %slopes: i8[16] = const values={numbers:?}
        %active: i8[1,64,64,16] = map %wide, %slopes {{ max(x0, x0 * x1 / 8) }}
        %y: i8[1,32,32,16] = max_pool %active window=[2,2] stride=[2,2]
        output %y"
    );
    fs::write(folder.path().join("chain.nnb"), model).unwrap();
    let arguments = ["verify", "chain.nnb", "--target", "thumbv8m.main-none-eabi"];
    // An optimized build of the runtime would take a minute.
    let unoptimized = [("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")];
    let outcome = nnbake_with(folder.path(), &arguments, &unoptimized);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    let report = outcome.stdout;
    assert!(
        report.contains("plain Rust") && report.contains("all 1 layers agree"),
        "{report}"
    );

    let with_helium = [&arguments[..], &["--target-features", "+mve"]].concat();
    refuses(folder.path(), &with_helium, "cannot run Helium's kernels");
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
            &[
                &["inspect", "--no-build"],
                &m33[..],
                &["--target-features", features],
            ]
            .concat(),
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
