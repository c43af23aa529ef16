//! What rustc shows for a wrong use of the macro.

use std::fs;
use std::path::Path;
use std::process::Command;

use nnbake_snapshot_tests::{files_in, snapshot};

#[test]
fn misuse_is_a_compile_error() {
    // The other tests' projects have built the macro there, with this profile.
    let projects = Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects");
    let project = projects.join("misuse");
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap();
    let digits = fs::read(repository.join("fixtures/models/digits/model.tflite")).unwrap();
    let manifest = format!(
        "[package]\nname = \"misuse\"\nedition = \"2024\"\n[dependencies]\nnnbake.path = {repository:?}
        [profile.dev]\npanic = \"abort\"\n[workspace]"
    );
    fs::create_dir_all(project.join("src")).unwrap();
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::write(project.join("digits.tflite"), &digits).unwrap();
    fs::write(project.join("truncated.tflite"), &digits[..1000]).unwrap();
    fs::copy(repository.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();

    let errors = |source| {
        fs::write(project.join("src/main.rs"), fs::read(source).unwrap()).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--quiet", "--color=never", "--target-dir"])
            .arg(projects.join("target"));
        let log = String::from_utf8(cargo.current_dir(&project).output().unwrap().stderr).unwrap();
        log.rsplit_once("\n\n")
            .map_or(log.clone(), |(errors, _summary)| format!("{errors}\n\n"))
    };
    snapshot!(
        files_in(Path::new("tests/macro"))
            .into_values()
            .map(errors)
            .collect::<String>()
    );
}
