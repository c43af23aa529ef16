//! Builds a model's generated code into a program, once for each distinct model, Rust and set of flags.

mod store;
mod toolchain;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nnbake_codegen::program::Program;
use store::Store;
use toolchain::Toolchain;

use crate::package::{self, Files, MARKER};

/// The program around a model. Each takes the inputs on standard input. If the run fails, it prints why and exits with 3.
#[derive(Clone, Copy)]
pub enum Harness {
    /// Prints the bytes of the outputs, for each of `NNBAKE_RUNS` runs.
    Run,
    /// These two need a profiled model, and their sources say what they print.
    Time,
    Trace,
}

/// `features` are those of the model's crate. The program stays in the cache at least until this process ends.
pub fn executable(program: &Program, harness: Harness, features: &str) -> Result<PathBuf> {
    let store = Store::of_this_version()?;
    let toolchain = Toolchain::of_working_folder(&store.build_folder())?;
    let mut files = package::sources(program);
    let harness = match harness {
        Harness::Run => include_str!("../harness.rs.in"),
        Harness::Time => include_str!("../timer.rs.in"),
        Harness::Trace => include_str!("../trace.rs.in"),
    };
    let mut hasher = DefaultHasher::new();
    (
        &files,
        manifests(program, "model", features)?,
        harness,
        features,
        &toolchain,
    )
        .hash(&mut hasher);
    // A crate name of its own keeps cargo from mistaking one model for the last.
    let name = store::program_name(hasher.finish());

    let failure = || format!("cannot build the model in {}", store.folder().display());
    let build = Build {
        executable: store.reserve(&name).with_context(failure)?,
        has_dependencies: !package::dependencies(program)?.is_empty(),
        name: &name,
        features,
        store: &store,
        toolchain: &toolchain,
    };
    if !build.is_current() {
        files.extend(manifests(program, &name, features)?);
        files.insert(
            "src/main.rs".into(),
            format!("use {name} as model;\n{harness}").into_bytes(),
        );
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

/// Cargo looks up every optional dependency of a workspace's members, which fails offline. So the model is the only
/// member, and has the feature `rayon` only if it uses it.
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

/// The build of one program. All share one folder, so the runtime is compiled once.
struct Build<'a> {
    /// Where the program belongs.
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
        package::write(&folder, files)?;
        // It may name versions that are no longer at hand.
        store::remove(&folder.join("Cargo.lock"))?;
        let compiled = self.compile(&folder);
        // Nothing will be asked of cargo again, and its files hold several copies of the weights.
        if !self.has_dependencies {
            self.store.remove_weights()?;
            let mut clean = self.toolchain.cargo("clean", &folder);
            clean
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

        let mut build = self.toolchain.cargo("build", folder);
        build.args([
            "--release",
            "--message-format=json-render-diagnostics",
            "--features",
            self.features,
        ]);
        build.args(has_every_crate.then_some("--offline"));
        build.args((!is_new).then_some("--quiet"));
        // Cargo shows its progress, and any errors.
        let output = build.stderr(Stdio::inherit()).output().context(no_cargo)?;
        ensure!(output.status.success(), "cargo failed");

        let messages =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
        let built = messages
            .map_while(Result::ok)
            .find_map(|message| message["executable"].as_str().map(PathBuf::from));
        // A rename, so that no other run ever sees half a program.
        Ok(fs::rename(
            built.context("cargo made no program")?,
            &self.executable,
        )?)
    }
}
