//! The Rust that builds a model, and the settings that change what it makes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Prefixes of the variables that give cargo a compiler, a linker, flags or a profile.
const SETTING_PREFIXES: [&str; 8] = [
    "CARGO_BUILD_RUST",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_INCREMENTAL",
    "CARGO_PROFILE_RELEASE_",
    "CARGO_TARGET_",
    "CARGO_UNSTABLE_",
    "RUSTC",
    "RUSTFLAGS",
];

/// Its hash is part of an executable's key.
#[derive(Hash)]
pub struct Toolchain {
    /// A bare-metal target, or `None` for this machine.
    triple: Option<String>,
    /// What `rustc -vV` prints.
    version: String,
    /// The folder of this Rust, unless `RUSTC` names the compiler.
    sysroot: Option<String>,
    variables: BTreeMap<OsString, OsString>,
    /// The text of each of cargo's configuration files.
    configuration: BTreeMap<PathBuf, String>,
}

impl Toolchain {
    /// The Rust that the user gets in the working folder, which a toolchain file may pick. Cargo
    /// itself runs in `build_folder`, since a firmware project's `.cargo/config.toml` would break a
    /// build for this machine.
    pub fn of_working_folder(build_folder: &Path, triple: Option<&str>) -> Result<Self> {
        let chosen = chosen_rustc();
        let rustc = chosen.as_deref().unwrap_or("rustc".as_ref());
        let version = rustc_output(rustc, "-vV")?;
        check_version(&version)?;
        let sysroot = match chosen {
            Some(_) => None,
            None => Some(rustc_output(rustc, "--print=sysroot")?),
        };
        Ok(Self {
            triple: triple.map(str::to_owned),
            version,
            sysroot,
            variables: env::vars_os()
                .filter(|(name, _)| is_setting(name))
                .collect(),
            configuration: configuration(build_folder),
        })
    }

    pub fn is_for_bare_metal(&self) -> bool {
        self.triple.is_some()
    }

    /// A command of cargo for its target, whose files all go to `target` in `folder`.
    pub fn cargo(&self, subcommand: &str, folder: &Path) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        let triple = self.triple.as_deref().unwrap_or("host-tuple");
        cargo
            .args([subcommand, "--target", triple])
            .current_dir(folder);
        cargo
            .env("CARGO_TARGET_DIR", "target")
            .env("CARGO_BUILD_BUILD_DIR", "target");
        if let Some(sysroot) = &self.sysroot {
            cargo.env("RUSTUP_TOOLCHAIN", sysroot);
        }
        cargo
    }
}

fn chosen_rustc() -> Option<OsString> {
    env::var_os("RUSTC").or_else(|| env::var_os("CARGO_BUILD_RUSTC"))
}

/// Fails unless the working folder's Rust has the libraries of this target.
pub fn check_target(triple: &str) -> Result<()> {
    let output = Command::new(chosen_rustc().unwrap_or_else(|| "rustc".into()))
        .args(["--print=target-libdir", "--target", triple])
        .output()
        .context("cannot start rustc")?;
    ensure!(output.status.success(), "rustc has no target {triple:?}");
    ensure!(
        Path::new(String::from_utf8(output.stdout)?.trim_end()).is_dir(),
        "the target is not installed; `rustup target add {triple}` does that"
    );
    Ok(())
}

fn rustc_output(rustc: &OsStr, flag: &str) -> Result<String> {
    let output = Command::new(rustc)
        .arg(flag)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start rustc; `--device reference` works without it")?;
    ensure!(
        output.status.success(),
        "rustc failed; `--device reference` works without it"
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}

/// Gives a clearer error than an old cargo would. `version` starts like `rustc 1.95.0`.
fn check_version(version: &str) -> Result<()> {
    let minor = |version: &str| version.split('.').nth(1)?.parse::<u32>().ok();
    let needed = env!("CARGO_PKG_RUST_VERSION");
    ensure!(
        minor(version) >= minor(needed),
        "a model needs Rust {needed} or later to build, and this folder has {}\n  \
        help: update it, or pick another as in RUSTUP_TOOLCHAIN=stable",
        version.lines().next().unwrap_or_default()
    );
    Ok(())
}

fn is_setting(variable: &OsStr) -> bool {
    // Windows ignores the case.
    let name = variable.to_string_lossy().to_ascii_uppercase();
    let has_prefix = SETTING_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix));
    has_prefix && name != "CARGO_TARGET_DIR"
}

/// The files that cargo reads when it runs in `folder`, and those that they include.
fn configuration(folder: &Path) -> BTreeMap<PathBuf, String> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::home_dir()?.join(".cargo")));
    let folders = folder.ancestors().map(|ancestor| ancestor.join(".cargo"));
    let mut pending = Vec::new();
    for folder in folders.chain(home) {
        pending.extend([folder.join("config"), folder.join("config.toml")]);
    }
    let mut texts = BTreeMap::new();
    while let Some(path) = pending.pop() {
        let (Ok(canonical), Ok(text)) = (fs::canonicalize(&path), fs::read_to_string(&path)) else {
            continue;
        };
        let included = includes(&text);
        if texts.insert(canonical, text).is_none() {
            pending.extend(included.iter().map(|name| path.with_file_name(name)));
        }
    }
    texts
}

/// The paths in a file's `include`, where each is a string or the `path` of a table. It ignores
/// errors, since cargo reports them.
fn includes(text: &str) -> Vec<String> {
    let table: toml::Table = text.parse().unwrap_or_default();
    let Some(toml::Value::Array(entries)) = table.get("include") else {
        return Vec::new();
    };
    entries
        .iter()
        .filter_map(|entry| entry.get("path").unwrap_or(entry).as_str())
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_give_flags_is_a_setting() {
        for name in [
            "RUSTFLAGS",
            "CARGO_ENCODED_RUSTFLAGS",
            "CARGO_BUILD_RUSTFLAGS",
            "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS",
            "CARGO_PROFILE_RELEASE_OPT_LEVEL",
            "RUSTC_WRAPPER",
        ] {
            assert!(is_setting(name.as_ref()), "{name}");
        }
        for name in [
            "CARGO_TARGET_DIR",
            "CARGO_BUILD_JOBS",
            "CARGO_NET_OFFLINE",
            "RUST_BACKTRACE",
        ] {
            assert!(!is_setting(name.as_ref()), "{name}");
        }
    }

    #[test]
    fn an_old_rust_is_refused() {
        assert!(check_version("rustc 1.9.0 (e4e8b6668 2016-05-18)").is_err());
        assert!(check_version("rustc 1.200.0-nightly").is_ok());
    }

    #[test]
    fn included_files_count_even_in_a_circle() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join(".cargo");
        fs::create_dir_all(folder.join("more")).unwrap();
        let files = [
            (
                "config.toml",
                "include = ['more/a.toml', { path = 'missing.toml', optional = true }]",
            ),
            ("more/a.toml", "include = [{ path = 'b.toml' }]"),
            ("more/b.toml", "include = ['../config.toml']"),
        ];
        for (name, text) in files {
            fs::write(folder.join(name), text).unwrap();
        }
        let found = configuration(&root.path().join("version/build"));
        for (name, text) in files {
            assert_eq!(found[&fs::canonicalize(folder.join(name)).unwrap()], text);
        }
    }
}
