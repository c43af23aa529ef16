//! The commands and options that concern the GPU, placement and precision.

mod program;

use std::fs;
use std::path::Path;

use nnbake_gpu_tests::{device, open};
use program::{fixture, nnbake_with, refuses, succeeds};
use serde_json::Value;
use tempfile::TempDir;

/// A back end that is not compiled in, which hides every adapter on any system.
const NO_ADAPTER: &[(&str, &str)] = &[("WGPU_BACKEND", "noop")];

fn gpu_fixture(name: &str) -> String {
    fixture(&format!("../gpu/{name}"))
}

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn inspect(folder: &Path, arguments: &[&str]) -> Value {
    serde_json::from_str(&succeeds(folder, &[&["inspect", "--json"], arguments].concat()).stdout)
        .unwrap()
}

/// `DEVICE: REASON` for each run of layers that share it.
fn placements(folder: &Path, arguments: &[&str]) -> Vec<String> {
    let json = inspect(folder, &[arguments, &["--gpu"]].concat());
    let placement = |layer: &Value| {
        ["device", "reason"]
            .map(|key| layer[key].as_str().unwrap().to_owned())
            .join(": ")
    };
    let mut all: Vec<_> = json["layers"]
        .as_array()
        .unwrap()
        .iter()
        .map(placement)
        .collect();
    all.dedup();
    all
}

#[test]
fn verify_checks_the_shaders_too() {
    if device().is_some() {
        let report = succeeds(
            Path::new("."),
            &["verify", &fixture("digits/model.tflite"), "--gpu"],
        )
        .stdout;
        assert!(
            report.contains("GPU: all 5 layers agree") && report.contains("on the GPU is equal"),
            "{report}"
        );
    }
}

#[test]
fn verify_counts_only_the_layers_on_the_gpu() {
    let model = "nnb 1
        %x: i64[4] = input
        %y: i64[4] = map %x { x0 / wide(3) }
        output %y";
    let mixed = format!("{model}\n%a: f32[4] = input\n%b: f32[4] = softmax %a\noutput %b");
    let folder = folder_with(&[
        ("wide.nnb", model.as_bytes()),
        ("mixed.nnb", mixed.as_bytes()),
    ]);
    let report = |model| succeeds(folder.path(), &["verify", model, "--gpu"]).stdout;
    assert!(report("wide.nnb").contains("GPU: no layer runs there"));
    assert!(device().is_none() || report("mixed.nnb").contains("GPU: all 1 layers agree"));
}

#[test]
fn inspect_gives_each_layers_device_and_the_reason() {
    let (here, digits, slow) = (
        Path::new("."),
        fixture("digits/model.tflite"),
        gpu_fixture("slow_cpu.toml"),
    );
    for (options, expected) in [
        (&[][..], "gpu: it can run there"),
        (
            &["--placement", "fastest"],
            "cpu: the model takes the least time this way",
        ),
        (
            &["--quantization-enabled", "false"],
            "cpu: it is 8-bit, and `quantization_enabled` is false",
        ),
        (
            &["--placement", "lowest_power", "--device-profile", &slow],
            "gpu: the model takes the least energy this way",
        ),
    ] {
        assert_eq!(
            placements(here, &[&[&digits[..]], options].concat()),
            [expected]
        );
    }
    let mixed = gpu_fixture("mixed.nnb");
    assert_eq!(
        placements(here, &[&mixed]),
        ["gpu: it can run there", "cpu: shaders have no u64"]
    );
    let table = succeeds(here, &["inspect", &mixed, "--gpu"]);
    assert!(
        table.stdout.contains("\"wide\" (shaders have no u64)\n"),
        "{}",
        table.stdout
    );
    assert_eq!(
        table.stderr,
        "warning: extension \"wide\" runs on the CPU, since shaders have no u64\n"
    );
}

#[test]
fn run_on_the_gpu_gives_the_recorded_output_and_reports_failures() {
    let Some(opened) = open() else { return };
    let folder = folder_with(&[("negative.bin", bytemuck::cast_slice(&[-1.0_f32; 6]))]);
    let (model, input, slow) = (
        fixture("digits/model.tflite"),
        fixture("digits/case0.in0.bin"),
        gpu_fixture("slow_cpu.toml"),
    );
    for device in ["gpu"]
        .into_iter()
        .chain((!opened.is_software()).then_some("auto"))
    {
        let arguments = [
            "run",
            &model,
            "--input",
            &input,
            "--out",
            device,
            "--device",
            device,
            "--device-profile",
            &slow,
        ];
        // Without cargo, nothing can have run on the CPU.
        let outcome = nnbake_with(
            folder.path(),
            &arguments,
            &[("CARGO", "missing"), ("NNBAKE_CACHE", "cache")],
        );
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        let found = fs::read(folder.path().join(device).join("output0.bin")).unwrap();
        assert_eq!(found, fs::read(fixture("digits/case0.out0.bin")).unwrap());
    }
    let (model, manifest) = (gpu_fixture("scale.nnb"), gpu_fixture("scale.toml"));
    refuses(
        folder.path(),
        &[
            "run",
            &model,
            "--extensions",
            &manifest,
            "--input",
            "negative.bin",
            "--device",
            "gpu",
        ],
        "error: org.nnbake.shader::SCALE \"y\": an element is negative\n",
    );
}

#[test]
fn run_mixes_the_devices() {
    let Some(_) = device() else { return };
    let folder = folder_with(&[("two.bin", &2_f32.to_le_bytes()), ("zero.bin", &[0; 4])]);
    let arguments = [
        "run",
        &gpu_fixture("mixed.nnb"),
        "--device",
        "gpu",
        "--input",
    ];
    let printed = succeeds(folder.path(), &[&arguments[..], &["two.bin"]].concat()).stdout;
    assert!(
        printed.contains("values: [12, 12, 14, 16]") && printed.ends_with("values: [4.0]\n"),
        "{printed}"
    );
    refuses(
        folder.path(),
        &[&arguments[..], &["zero.bin"]].concat(),
        "\"wide\": n is less than 1\n",
    );
}

#[test]
fn without_an_adapter_only_auto_runs() {
    let (folder, model, input) = (
        folder_with(&[]),
        fixture("digits/model.tflite"),
        fixture("digits/case0.in0.bin"),
    );
    let run = |device| {
        let arguments = [
            "run",
            &model,
            "--input",
            &input,
            "--out",
            ".",
            "--placement",
            "gpu",
            "--device",
            device,
        ];
        nnbake_with(folder.path(), &arguments, NO_ADAPTER)
    };
    for refused in [
        run("gpu"),
        nnbake_with(folder.path(), &["calibrate"], NO_ADAPTER),
    ] {
        assert_eq!(refused.status, 1);
        assert!(
            refused.stderr.contains("error: there is no suitable GPU"),
            "{}",
            refused.stderr
        );
    }
    let auto = run("auto");
    assert!(
        auto.status == 0 && auto.stderr.contains("note: running on the CPU"),
        "{}",
        auto.stderr
    );
    let found = fs::read(folder.path().join("output0.bin")).unwrap();
    assert_eq!(found, fs::read(fixture("digits/case0.out0.bin")).unwrap());
}

#[test]
fn only_a_command_that_names_the_gpu_takes_a_software_adapter_and_it_says_so() {
    let Some(opened) = open() else { return };
    let (model, input) = (
        fixture("digits/model.tflite"),
        fixture("digits/case0.in0.bin"),
    );
    let run = [
        "run",
        &model,
        "--input",
        &input,
        "--placement",
        "gpu",
        "--device",
    ];
    let bench = [
        "bench",
        &model,
        "--duration",
        "1",
        "--placement",
        "gpu",
        "--device",
    ];
    let notes = |arguments: &[&str], note: &str| {
        // The variable is for programs, and changes nothing here.
        let outcome = nnbake_with(
            Path::new("."),
            arguments,
            &[("NNBAKE_SOFTWARE_ADAPTER", "1")],
        );
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        outcome.stderr.matches(note).count()
    };
    let expected = usize::from(opened.is_software());
    let taken = "is a software adapter, which is much slower";
    for command in [&run, &bench] {
        assert_eq!(notes(&[&command[..], &["gpu"]].concat(), taken), expected);
        assert_eq!(
            notes(
                &[&command[..], &["auto"]].concat(),
                "note: running on the CPU"
            ),
            expected
        );
    }
    assert_eq!(notes(&["verify", &model, "--gpu"], taken), expected);
}

#[test]
fn compile_writes_the_shaders_that_its_manifest_lists_and_replaces_only_its_own() {
    let (folder, model) = (
        folder_with(&[("net.weights", b"mine")]),
        fixture("digits/model.tflite"),
    );
    let arguments = [
        "compile", &model, "--name", "net", "--emit", "wgsl,msl", "--out",
    ];
    let into = |out| [&arguments[..], &[out]].concat();
    let written = || {
        succeeds(folder.path(), &into("out"));
        let files = fs::read_dir(folder.path().join("out"))
            .unwrap()
            .map(Result::unwrap);
        let file = |it: fs::DirEntry| {
            (
                it.file_name().into_string().unwrap(),
                fs::read(it.path()).unwrap(),
            )
        };
        files
            .map(file)
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    let files = written();
    assert!(written() == files);
    let manifest: Value = serde_json::from_slice(&files["net.json"]).unwrap();
    let shaders = manifest["shaders"].as_array().unwrap();
    assert_eq!((shaders.len(), files.len()), (5, 13));
    assert!(files.contains_key(manifest["weights"].as_str().unwrap()));
    for stem in shaders
        .iter()
        .map(|shader| shader["name"].as_str().unwrap())
    {
        let text = |suffix| str::from_utf8(&files[&format!("{stem}.{suffix}")]).unwrap();
        assert!(
            text("wgsl").contains("@compute") && text("metal").contains("kernel void"),
            "{stem}"
        );
    }

    refuses(
        folder.path(),
        &into("."),
        "net.weights exists, and nnbake did not write it",
    );
    fs::write(folder.path().join("out/net.json"), "{}").unwrap();
    refuses(
        folder.path(),
        &into("out"),
        "net.json exists, and nnbake did not write it",
    );
    refuses(
        folder.path(),
        &[
            "compile",
            &gpu_fixture("mixed.nnb"),
            "--emit",
            "rust,msl",
            "--out",
            ".",
        ],
        "shaders alone cannot run this model: extension \"wide\" runs on the CPU",
    );
    assert_eq!(
        fs::read(folder.path().join("net.weights")).unwrap(),
        b"mine"
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn calibrate_prints_a_profile_that_loads() {
    let Some(_) = device() else { return };
    let printed = succeeds(Path::new("."), &["calibrate", "--duration", "0"]).stdout;
    assert!(
        printed
            .lines()
            .next()
            .unwrap()
            .contains("Power is not measured"),
        "{printed}"
    );
    let folder = folder_with(&[("own.toml", printed.as_bytes())]);
    let arguments = [
        &fixture("digits/model.tflite"),
        "--placement",
        "fastest",
        "--device-profile",
        "own.toml",
    ];
    assert!(placements(folder.path(), &arguments)[0].ends_with("the least time this way"));
}

#[test]
fn a_bad_profile_is_refused_with_its_fault() {
    let (good, model) = (
        fs::read_to_string(gpu_fixture("slow_cpu.toml")).unwrap(),
        fixture("digits/model.tflite"),
    );
    let arguments = ["inspect", &model, "--gpu", "--device-profile", "bad.toml"];
    refuses(
        folder_with(&[]).path(),
        &arguments,
        "device profile bad.toml: cannot read the file",
    );
    for (old, new, message) in [
        ("version = 1", "version = 2", "the file has version 2"),
        (
            "dispatch = 1e9",
            "dispatch = -1",
            "[cpu]: a time or a power cannot be -1",
        ),
        (
            "latency = 1",
            "latency = nan",
            "[transfer]: a time or a power cannot be NaN",
        ),
        (
            "latency = 1",
            "latence = 1",
            "line 12, column 1: unknown field `latence`",
        ),
        (
            "[gpu]",
            "[gpu]\ntypes.subgraph = { time = 1, power = 1 }",
            "[gpu]: a performance table has no type `subgraph`",
        ),
    ] {
        refuses(
            folder_with(&[("bad.toml", good.replace(old, new).as_bytes())]).path(),
            &arguments,
            message,
        );
    }
}

#[test]
fn options_that_would_do_nothing_are_refused() {
    let (here, model, slow) = (
        Path::new("."),
        fixture("digits/model.tflite"),
        gpu_fixture("slow_cpu.toml"),
    );
    let reference = [
        "run",
        &model,
        "--input",
        &fixture("digits/case0.in0.bin"),
        "--device",
        "reference",
    ];
    for option in [
        ["--placement", "fastest"],
        ["--quantization-enabled", "false"],
        ["--device-profile", &slow],
    ] {
        refuses(
            here,
            &[&["inspect", &model], &option[..]].concat(),
            "need the option `gpu`",
        );
        refuses(
            here,
            &[&reference[..], &option].concat(),
            "runs the graph as it is",
        );
    }
    refuses(
        here,
        &[&reference[..], &["--precision-loss-allowed"]].concat(),
        "runs the graph as it is",
    );
}

#[test]
fn a_constant_beyond_f16_stays_whole_with_a_warning() {
    let model = "nnb 1\n%x: f32[2] = input\n%big: f32[2] = const values=[70000, 1]
        %y: f32[2] = map %x, %big { x0 + x1 }\noutput %y";
    let folder = folder_with(&[("model.nnb", model.as_bytes())]);
    let arguments = [
        "compile",
        "model.nnb",
        "--precision-loss-allowed",
        "--emit",
        "wgsl",
        "--out",
        ".",
    ];
    assert_eq!(
        succeeds(folder.path(), &arguments).stderr,
        "warning: \"big\" stays f32: its largest value, 7e4, is outside the range of f16\n"
    );
    let weights = fs::read(folder.path().join("model.weights")).unwrap();
    assert_eq!(weights[..8], [70000.0, 1.0].map(f32::to_le_bytes).concat());
}

#[test]
fn f16_halves_the_weights_on_the_cpu_and_stays_close() {
    let noise = |count: usize| {
        (0..count)
            .map(|i| (i as f32 * 0.7).sin())
            .collect::<Vec<_>>()
    };
    let model = format!(
        "nnb 1\n%x: f32[1,256] = input\n%w: f32[128,256] = const values={:?}\n%b: f32[128] = const values={:?}
        %y: f32[1,128] = matmul %x, %w, %b\noutput %y",
        noise(128 * 256),
        noise(128)
    );
    let folder = folder_with(&[
        ("model.nnb", model.as_bytes()),
        ("x.bin", bytemuck::cast_slice(&noise(256))),
    ]);
    let [whole, half] = [
        &["model.nnb"][..],
        &["model.nnb", "--precision-loss-allowed"],
    ]
    .map(|arguments| {
        inspect(folder.path(), arguments)["weight_bytes"]
            .as_u64()
            .unwrap()
    });
    assert!(half * 100 <= whole * 52, "{half} of {whole} bytes");

    let [expected, found] = ["--device=reference", "--precision-loss-allowed"].map(|option| {
        succeeds(
            folder.path(),
            &["run", "model.nnb", "--input", "x.bin", "--out", ".", option],
        );
        let bytes = fs::read(folder.path().join("output0.bin")).unwrap();
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| f32::from_le_bytes(word))
            .collect::<Vec<_>>()
    });
    let limit = 1e-2 * expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
    assert_eq!(found.len(), 128);
    assert!(
        found
            .iter()
            .zip(&expected)
            .all(|(a, b)| (a - b).abs() <= limit),
        "{found:?} against {expected:?}"
    );
}

#[test]
fn a_kernel_that_panics_is_an_error() {
    let kernel =
        "pub fn scale(_: &[f32], _: &mut [f32], _: f32, _: &[i32]) -> Result<(), &'static str> {
        panic!(\"on purpose\")
    }";
    let manifest = fs::read_to_string(gpu_fixture("scale.toml")).unwrap();
    let manifest = &manifest[..manifest.find("wgsl =").unwrap()];
    let folder = folder_with(&[
        ("scale.toml", manifest.as_bytes()),
        ("scale.rs", kernel.as_bytes()),
        ("x.bin", &[0; 24]),
    ]);
    let arguments = [
        "run",
        &gpu_fixture("scale.nnb"),
        "--extensions",
        "scale.toml",
        "--input",
        "x.bin",
    ];
    let outcome = nnbake_with(folder.path(), &arguments, &[]);
    assert_eq!(outcome.status, 1);
    let said = outcome.stderr;
    assert!(
        said.contains("on purpose") && said.ends_with("error: a kernel panicked\n"),
        "{said}"
    );
}
