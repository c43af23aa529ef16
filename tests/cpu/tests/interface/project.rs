//! A user's project, which cargo builds with its default profiles.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nnbake_test_support::repository;

/// A workspace with one member, in a folder with a space and an accent.
pub struct Project {
    pub root: PathBuf,
    member: PathBuf,
}

impl Project {
    /// `features` is appended inside the member's dependency on `nnbake`, and `manifest` after it.
    pub fn new(name: &str, features: &str, manifest: &str) -> Self {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join("projects")
            .join(format!("{name} é"));
        let project = Self {
            member: root.join("member"),
            root,
        };
        let repository = repository();
        project.write(
            "Cargo.toml",
            format!(
                "[package]\nname = {name:?}\nedition = \"2024\"
                [build-dependencies]\nnnbake-codegen = {{ path = {:?} }}
                [dependencies]\nnnbake = {{ path = {repository:?}{features} }}\n{manifest}",
                repository.join("codegen"),
            ),
        );
        project.write(
            "../Cargo.toml",
            "[workspace]\nmembers = [\"member\"]\nresolver = \"3\"\n[profile.dev]\npanic = \"abort\"",
        );
        project.write(
            "../Cargo.lock",
            fs::read(repository.join("Cargo.lock")).unwrap(),
        );
        project
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.member.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Whether cargo succeeded, then what it printed on standard output and standard error.
    pub fn cargo(&self, command: &str) -> (bool, String) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([command, "--quiet"]).current_dir(&self.root);
        let output = cargo
            .env("CARGO_TARGET_DIR", self.root.with_file_name("target"))
            .output()
            .unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }
}
