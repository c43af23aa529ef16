//! The crate that `compile` writes, and the files that it may replace.

mod program;

use std::fs;
use std::path::Path;
use std::process::Command;

use program::{SCRATCH, fixture, refuses, succeeds};
use tempfile::TempDir;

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
