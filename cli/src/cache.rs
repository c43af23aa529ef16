//! Builds a model's generated code into a program, once for each distinct model.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nnbake_codegen::lower::Program;

use crate::package::{self, Files};

/// The program around a model. Each takes the inputs on standard input. If the run fails, it prints why and exits with 3.
#[derive(Clone, Copy)]
pub enum Harness {
    /// Prints the bytes of the outputs, for each of `NNBAKE_RUNS` runs.
    Run,
    /// These two need a profiled model, and their sources say what they print.
    Time,
    Trace,
}

/// `features` are those of the model's crate.
pub fn executable(program: &Program, harness: Harness, features: &str) -> Result<PathBuf> {
    let mut files = package::sources(program);
    let harness = match harness {
        Harness::Run => include_str!("harness.rs.in"),
        Harness::Time => include_str!("timer.rs.in"),
        Harness::Trace => include_str!("trace.rs.in"),
    };
    let mut hasher = DefaultHasher::new();
    let dependencies = package::dependencies(program)?;
    (&files, harness, &dependencies, features).hash(&mut hasher);
    // A crate name of its own keeps cargo from mistaking one model for the last.
    let name = format!("model_{:016x}", hasher.finish());

    let root = root()?;
    let executable = root.join("bin").join(&name).with_extension(env::consts::EXE_EXTENSION);
    // Only cargo knows whether a crate that an extension uses has changed.
    let is_current = || dependencies.is_empty() && executable.exists();
    if !is_current() {
        files.extend(package::manifests(program, &name, "runtime")?);
        files.entry("Cargo.toml".into()).or_default().extend(b"\n[workspace]\n");
        files.insert("src/main.rs".into(), format!("use {name} as model;\n{harness}").into_bytes());
        build(&root, &files, features, &executable, is_current)
            .with_context(|| format!("cannot build the model in {}", root.display()))?;
    }
    Ok(executable)
}

fn root() -> Result<PathBuf> {
    let chosen = env::var_os("NNBAKE_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let root = chosen.or_else(|| Some(dirs::cache_dir()?.join("nnbake")));
    Ok(std::path::absolute(root.context("this system has no cache folder; set NNBAKE_CACHE")?)?
        .join(env!("CARGO_PKG_VERSION")))
}

/// All models share one build folder, so the runtime is compiled once.
fn build(
    root: &Path,
    files: &Files,
    features: &str,
    executable: &Path,
    is_current: impl Fn() -> bool,
) -> Result<()> {
    fs::create_dir_all(root.join("bin"))?;
    let lock = File::create(root.join("lock"))?;
    lock.lock()?;
    if is_current() {
        return Ok(());
    }
    let is_new = !executable.exists();
    if is_new {
        eprintln!("building the model; later runs reuse the build");
    }
    let folder = root.join("build");
    package::write(&folder, files)?;
    let cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .args([
            "build",
            "--release",
            "--target=host-tuple",
            "--target-dir=target",
            "--message-format=json-render-diagnostics",
        ])
        .args(["--features", features])
        .args((!is_new).then_some("--quiet"))
        .current_dir(&folder)
        // Cargo shows its progress, and any errors.
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo; `--device reference` works without it")?;
    ensure!(cargo.status.success(), "cargo failed");

    let messages = serde_json::Deserializer::from_slice(&cargo.stdout).into_iter::<serde_json::Value>();
    let built =
        messages.map_while(Result::ok).find_map(|message| message["executable"].as_str().map(PathBuf::from));
    // A rename, so that no other run ever sees half a program.
    Ok(fs::rename(built.context("cargo made no program")?, executable)?)
}
