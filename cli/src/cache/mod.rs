//! Builds a model's generated code into an executable, once for each model, Rust and set of flags.
//! For a microcontroller, the executable is the image of its flash.

pub mod harness;
mod store;
mod toolchain;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
pub use harness::Harness;
use nnbake_codegen::program::Program;
use store::Store;
use toolchain::Toolchain;
pub use toolchain::check_target;

use crate::package::{self, Files, MARKER};

/// The root of a model's crate.
const LIBRARY: &str = "src/lib.rs";

/// The name of the file that lays a flash image out.
const LINKER_SCRIPT: &str = "flash.ld";

/// `features` are those of the model's crate. The executable stays in the cache at least until this
/// process ends.
pub fn executable(program: &Program, harness: Harness, features: &str) -> Result<PathBuf> {
    let harness = harness.source(program.graph.takes_sizes());
    let mut features = features.to_owned();
    if program.target.is_compact() {
        features += " nnbake_runtime/compact";
    }
    build(program, &harness, &features, None)
}

/// A file with the bytes that the model adds to the flash of the bare-metal target `triple`.
pub fn flash_image(program: &Program, triple: &str) -> Result<PathBuf> {
    let harness = harness::for_flash(program.graph.takes_sizes());
    build(program, &harness, "", Some(triple))
}

/// Without a `triple` it builds for this machine.
fn build(
    program: &Program,
    harness: &str,
    features: &str,
    triple: Option<&str>,
) -> Result<PathBuf> {
    let store = Store::of_this_version()?;
    let toolchain = Toolchain::of_working_folder(&store.build_folder(), triple)?;
    let mut files = package::sources(program);
    if triple.is_some() {
        // As in firmware, the model is a module. A library's steps would be inlined less.
        let code = files.remove(Path::new(LIBRARY)).expect("a crate has code");
        files.insert("src/model.rs".into(), code);
        files.insert(LINKER_SCRIPT.into(), include_str!("flash.ld").into());
    }
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    manifests(program, "model", features)?.hash(&mut hasher);
    harness.hash(&mut hasher);
    features.hash(&mut hasher);
    toolchain.hash(&mut hasher);
    // Each crate has its own name, so that cargo does not mistake it for the previous one.
    let name = store::executable_name(hasher.finish());

    let failure = || format!("cannot build the model in {}", store.folder().display());
    let build = Build {
        executable: store.reserve(&name).with_context(failure)?,
        has_dependencies: !package::extension_dependencies(program)?.is_empty(),
        name: &name,
        features,
        store: &store,
        toolchain: &toolchain,
    };
    if !build.is_current() {
        files.extend(manifests(program, &name, features)?);
        let main = match triple {
            Some(_) => format!("#![no_std]\n#![no_main]\n#![allow(unused)]\nmod model;\n{harness}"),
            None => format!("#![allow(dead_code, unused_macros)]\nuse {name} as model;\n{harness}"),
        };
        files.insert("src/main.rs".into(), main.into_bytes());
        let built = build.run(&files);
        if let Err(error) = store.trim() {
            eprintln!(
                "warning: cannot trim the cache in {}: {error}",
                store.folder().display()
            );
        }
        built.with_context(failure)?;
    }
    Ok(build.executable)
}

/// Cargo looks up every optional dependency of a workspace's members, which fails offline. So the
/// model is the only member, and has the feature `rayon` only if it uses it.
fn manifests(program: &Program, name: &str, features: &str) -> Result<Files> {
    let mut files = package::manifests(program, name, "runtime")?;
    let text = files.entry("Cargo.toml".into()).or_default();
    let mut manifest: toml::Table = str::from_utf8(text)?.parse()?;
    if let Some(toml::Value::Table(declared)) = manifest.get_mut("features") {
        declared.retain(|feature, _| feature != "rayon" || features.contains("rayon"));
    }
    *text =
        format!("{MARKER}{manifest}\n[workspace]\nexclude = [\"gpu\", \"runtime\"]\n").into_bytes();
    Ok(files)
}

/// The build of one executable. All builds share a folder, so the runtime is compiled once.
struct Build<'a> {
    /// Where the executable belongs.
    executable: PathBuf,
    /// Whether an extension uses other crates.
    has_dependencies: bool,
    name: &'a str,
    features: &'a str,
    store: &'a Store,
    toolchain: &'a Toolchain,
}

impl Build<'_> {
    /// Only cargo knows whether a crate that an extension uses has changed.
    fn is_current(&self) -> bool {
        !self.has_dependencies && self.executable.exists()
    }

    fn run(&self, files: &Files) -> Result<()> {
        let _lock = self.store.lock_build_folder()?;
        if self.is_current() {
            return Ok(());
        }
        let folder = self.store.build_folder();
        for sources in ["runtime/src", "gpu/src"].map(Path::new) {
            // A model without shaders leaves the runner alone, so that cargo keeps its build.
            if files.keys().any(|path| path.starts_with(sources)) {
                remove_stale(&folder, sources, files)?;
            }
        }
        // Only some crates have these.
        for optional in ["build.rs", LIBRARY] {
            store::remove(&folder.join(optional))?;
        }
        write_changed(&folder, files)?;
        // An old lock file may name versions that cargo no longer has.
        store::remove(&folder.join("Cargo.lock"))?;
        let compiled = self.compile(&folder);
        // Cargo will not build this crate again, and its files hold several copies of the weights.
        if !self.has_dependencies {
            self.store.remove_weights()?;
            self.toolchain
                .cargo("clean", &folder)
                .args(["--release", "--offline", "--package", self.name])
                .output()?;
        }
        compiled
    }

    fn compile(&self, folder: &Path) -> Result<()> {
        let is_new = !self.executable.exists();
        if is_new {
            eprintln!("building the model; later runs reuse the build");
        }
        let no_cargo = "cannot start cargo; `--device reference` works without it";
        // Cargo would ask the registry for newer versions even if it has every crate.
        let mut tree = self.toolchain.cargo("tree", folder);
        tree.args(["--offline", "--features", self.features]);
        let has_every_crate = tree.output().context(no_cargo)?.status.success();

        let mut build = self.toolchain.cargo("rustc", folder);
        build.args(["--bin", self.name]);
        build.args([
            "--release",
            "--message-format=json-render-diagnostics",
            "--features",
            self.features,
        ]);
        if has_every_crate {
            build.arg("--offline");
        }
        if !is_new {
            build.arg("--quiet");
        }
        if self.toolchain.is_for_bare_metal() {
            build.args(["--", &format!("-Clink-arg=-T{LINKER_SCRIPT}")]);
        }
        // Cargo shows its progress, and any errors.
        let output = build.stderr(Stdio::inherit()).output().context(no_cargo)?;
        ensure!(output.status.success(), "cargo failed");

        let built = built_executable(&output.stdout).context("cargo made no program")?;
        // A rename is atomic, so no other run sees half an executable.
        Ok(fs::rename(built, &self.executable)?)
    }
}

/// Finds the executable in the JSON messages that cargo printed.
fn built_executable(printed: &[u8]) -> Option<PathBuf> {
    let messages = serde_json::Deserializer::from_slice(printed).into_iter::<serde_json::Value>();
    messages
        .map_while(Result::ok)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
}

/// Leaves a file alone if it is up to date, so that cargo does not rebuild it.
fn write_changed(folder: &Path, files: &Files) -> Result<()> {
    for (path, contents) in files {
        let path = folder.join(path);
        if fs::read(&path).is_ok_and(|old| old == *contents) {
            continue;
        }
        let failure = || format!("cannot write {}", path.display());
        fs::create_dir_all(path.parent().unwrap_or(folder)).with_context(failure)?;
        fs::write(&path, contents).with_context(failure)?;
    }
    Ok(())
}

/// Removes whatever is below `part` of a folder and not among `files`. Another build of nnbake with
/// this version number may have left a `dot.rs`, which rustc refuses beside `dot/mod.rs`.
fn remove_stale(folder: &Path, part: &Path, files: &Files) -> Result<()> {
    for child in store::children(&folder.join(part)) {
        let relative = child.strip_prefix(folder)?;
        if !files.keys().any(|path| path.starts_with(relative)) {
            store::remove(&child)?;
        } else if child.is_dir() {
            remove_stale(folder, relative, files)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_that_another_build_left_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let files = |paths: [&str; 3]| paths.map(|path| (path.into(), Vec::new())).into();
        let old = ["src/lib.rs", "src/kernels/dot.rs", "other.rs"];
        write_changed(folder, &files(old)).unwrap();
        let new = files(["src/lib.rs", "src/kernels/dot/mod.rs", "src/kernels/mod.rs"]);
        remove_stale(folder, Path::new("src"), &new).unwrap();
        assert_eq!(
            old.map(|path| folder.join(path).exists()),
            [true, false, true]
        );
    }
}
