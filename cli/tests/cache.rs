//! The programs that `run` builds and keeps.

#[allow(dead_code)]
mod program;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, thread};

use program::{Outcome, SCRATCH, nnbake_with};
use tempfile::TempDir;

/// A folder with a model that no cache has, which adds 1 to its input.
fn project() -> TempDir {
    let folder = TempDir::new().unwrap();
    let name = fastrand::u64(..);
    let model = format!(
        "nnb 1\n%x: u8[1] = input name=\"{name}\"\n%y: u8[1] = map %x {{ x0 + 1 }}\noutput %y"
    );
    fs::write(folder.path().join("model.nnb"), model).unwrap();
    fs::write(folder.path().join("in.bin"), [7]).unwrap();
    folder
}

fn run(folder: &TempDir, variables: &[(&str, &str)]) -> Outcome {
    nnbake_with(
        folder.path(),
        &["run", "model.nnb", "--input", "in.bin"],
        variables,
    )
}

/// Whether the run had to build. It must succeed.
#[track_caller]
fn builds(folder: &TempDir, variables: &[(&str, &str)]) -> bool {
    let outcome = run(folder, variables);
    assert!(outcome.stdout.contains("values: [8]"), "{}", outcome.stderr);
    outcome.stderr.contains("building the model")
}

/// The files and folders within `folder` whose names have `part`.
fn find(folder: &Path, part: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().contains(part) {
            found.push(entry.path());
        } else if entry.path().is_dir() {
            found.extend(find(&entry.path(), part));
        }
    }
    found
}

#[test]
fn other_flags_are_not_served_an_earlier_program() {
    let folder = project();
    assert!(builds(&folder, &[]) && !builds(&folder, &[]));
    let flag = "--no-such-flag";
    let home = TempDir::new().unwrap();
    fs::write(
        home.path().join("config.toml"),
        format!("build.rustflags = [{flag:?}]"),
    )
    .unwrap();
    for variable in [
        ("RUSTFLAGS", flag),
        ("CARGO_HOME", home.path().to_str().unwrap()),
    ] {
        let outcome = run(&folder, &[variable]);
        assert!(
            outcome.status == 1 && outcome.stderr.contains("building the model"),
            "{}",
            outcome.stderr
        );
    }
    assert!(!builds(&folder, &[]));
}

#[test]
fn a_firmware_projects_configuration_does_not_reach_the_build() {
    let folder = project();
    fs::create_dir(folder.path().join(".cargo")).unwrap();
    let configuration =
        "[build]\ntarget = 'thumbv7em-none-eabihf'\nrustflags = ['-Clink-arg=-Tlink.x']";
    fs::write(folder.path().join(".cargo/config.toml"), configuration).unwrap();
    assert!(builds(&folder, &[]));
}

#[test]
#[ignore = "slow: it builds the runtime in a cache of its own"]
fn a_build_leaves_only_its_program_and_the_cache_within_its_limit() {
    // A cache of its own, since others' builds would show.
    let root = Path::new(SCRATCH).join("limited cache");
    let version = root.join(env!("CARGO_PKG_VERSION"));
    drop(fs::remove_dir_all(version.join("bin")));
    fs::create_dir_all(version.join("bin")).unwrap();
    let [old, foreign] = ["bin/model_0000000000000000", "bin/notes"].map(|name| version.join(name));
    let old = old.with_extension(env::consts::EXE_EXTENSION);
    for (path, bytes) in [(&old, 1 << 30), (&foreign, 1)] {
        let file = File::create(path).unwrap();
        file.set_len(bytes).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }

    let variables = [
        ("NNBAKE_CACHE", root.to_str().unwrap()),
        ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"),
    ];
    let projects = [project(), project()];
    let built = thread::scope(|scope| {
        let runs = [0, 0, 1, 1]
            .map(|index| &projects[index])
            .map(|it| scope.spawn(|| builds(it, &variables)));
        runs.map(|run| run.join().unwrap())
    });
    assert!(built[0] != built[1] && built[2] != built[3], "{built:?}");
    assert!(!old.exists() && foreign.exists());
    for part in ["model_", "weights.bin"] {
        assert_eq!(find(&version.join("build"), part), [] as [PathBuf; 0]);
    }
}

/// Runs `script` in place of a tool, and gives its path.
#[cfg(unix)]
fn mock(path: PathBuf, script: &str) -> String {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Another process writes it, since a file that this one has open while it forks cannot be run.
    let mut shell = std::process::Command::new("sh");
    shell
        .args([
            "-c",
            r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#,
        ])
        .arg(&path)
        .arg(script);
    assert!(shell.status().unwrap().success());
    path.to_str().unwrap().to_owned()
}

#[cfg(unix)]
#[test]
fn a_build_stays_offline_if_every_crate_is_at_hand() {
    let folder = project();
    let script = r#"case "$*" in *--offline*) exec "$REAL" "$@" ;; *) echo "no network" >&2; exit 1 ;; esac"#;
    let cargo = mock(folder.path().join("cargo"), script);
    assert!(builds(
        &folder,
        &[
            ("CARGO", &cargo),
            ("REAL", env!("CARGO")),
            ("CARGO_NET_OFFLINE", "false")
        ]
    ));
}

#[cfg(unix)]
#[test]
fn the_rust_of_the_working_folder_builds_the_model() {
    let folder = project();
    let tools = folder.path().join("tools");
    // Like rustup's, this one answers by a file in the working folder.
    mock(
        tools.join("rustc"),
        r#"if [ "$1" = -vV ]; then cat version; else echo /pinned; fi"#,
    );
    let script = r#"echo "cargo of $RUSTUP_TOOLCHAIN" >&2
        case $1 in rustc) cp "$PROGRAM" built; echo "{\"executable\": \"$PWD/built\"}" ;; esac"#;
    let cargo = mock(tools.join("cargo"), script);
    let program = mock(tools.join("program"), r"printf '\010'");
    let path = format!("{}:{}", tools.display(), env::var("PATH").unwrap());
    let variables = [
        ("PATH", &*path),
        ("CARGO", &cargo),
        ("PROGRAM", &program),
        ("NNBAKE_CACHE", "cache"),
    ];
    let pin = |version| fs::write(folder.path().join("version"), version).unwrap();

    pin("rustc 1.200.0");
    assert!(run(&folder, &variables).stderr.contains("cargo of /pinned"));
    assert!(!builds(&folder, &variables));
    pin("rustc 1.201.0");
    assert!(builds(&folder, &variables));
    pin("rustc 1.70.0");
    assert!(
        run(&folder, &variables)
            .stderr
            .contains("or later to build, and this folder has rustc 1.70.0")
    );
}
