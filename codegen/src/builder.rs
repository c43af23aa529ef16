use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once, PoisonError};
use std::{env, fmt, fs};

use nnbake_compiler::{self as compiler, Optimize, Options, Placement, Weights};
use nnbake_runtime::missing_simd;

use crate::emit;
use crate::program::Program;
use crate::target::triple_of_build;
use crate::weight_files::{FOLDER_VARIABLE, File, assembler_text, is_piece};

/// Compiles one model into `OUT_DIR`, and has cargo do so again when the model changes.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `compile`"]
pub struct Builder {
    model: PathBuf,
    name: Option<String>,
    options: Options,
}

/// What a generated file was compiled from.
#[derive(Clone, PartialEq)]
struct Origin {
    model: PathBuf,
    options: Options,
}

/// Each file that this build script has written.
static WRITTEN: Mutex<BTreeMap<PathBuf, Origin>> = Mutex::new(BTreeMap::new());

/// Defines a method for each entry in the table of options.
macro_rules! option_methods {
    ($(
        $(#[$doc:meta])+
        $name:ident: $ty:ty = $default:expr => {
            syntax: $syntax:ident $(($choice:ty))?,
            example: $example:tt,
            $(placeholder: $placeholder:literal,)?
            builder: |$parameter:ident: $parameter_type:ty| $value:expr,
        }
    )*) => {$(
        $(#[$doc])+
        pub fn $name(mut self, $parameter: $parameter_type) -> Self {
            self.options.$name = $value;
            self
        }
    )*};
}

impl Builder {
    /// A relative path starts at the folder of the crate's `Cargo.toml`.
    pub fn new(model: impl AsRef<Path>) -> Self {
        let mut options = Options::default();
        options.target = triple_of_build();
        Self {
            model: model.as_ref().to_owned(),
            name: None,
            options,
        }
    }

    /// Writes `NAME.rs`. The default is the model's file name without its extension.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    compiler::with_option_table!(option_methods);

    /// Writes the code, and the weights beside it.
    ///
    /// # Errors
    ///
    /// If the model is unreadable, inconsistent or not supported, or this is no build script.
    pub fn compile(self) -> Result<(), Error> {
        self.write()
            .map_err(|error| Error(error.in_file(&self.model)))
    }

    fn write(&self) -> compiler::Result<()> {
        let crate_folder = cargo_folder("CARGO_MANIFEST_DIR")?;
        let model = crate_folder.join(&self.model);
        let options = self.options.rooted_at(&crate_folder);
        // Watch before reading, so that a build script which ignores an error still runs again.
        watch(&model)?;
        for path in options.files() {
            watch(path)?;
        }
        let graph = compiler::import::read(&model, &options)?;
        for path in &graph.sources {
            watch(path)?;
        }

        let program = Program::new(graph, &options)?;
        let name = self.output_name()?;
        let out_dir = cargo_folder("OUT_DIR")?;
        let code_file = out_dir.join(format!("{name}.rs"));
        self.claim(&code_file, model)?;
        for warning in &program.warnings {
            println!("cargo::warning={:?}: {warning}", self.model);
        }
        warn_of_missing_simd();
        let prefix = format!("{name}.weights");
        let source = emit::module(&program, &prefix);
        write_weights(&out_dir, &prefix, &source.weights)?;
        write_if_changed(&code_file, source.code.as_bytes())
    }

    fn output_name(&self) -> compiler::Result<String> {
        let stem = self.model.file_stem().unwrap_or_default();
        let name = match &self.name {
            Some(name) => name.clone(),
            None => stem.display().to_string(),
        };
        if name.is_empty() || name.contains(['/', '\\']) {
            let message = format!("the name {name:?} is no plain file name");
            return Err(compiler::Error::new(message));
        }
        Ok(name)
    }

    /// Fails if `code_file` holds another model, as with `a/model.tflite` and `b/model.tflite`.
    fn claim(&self, code_file: &Path, model: PathBuf) -> compiler::Result<()> {
        let origin = Origin {
            model,
            options: self.options.clone(),
        };
        let mut written = WRITTEN.lock().unwrap_or_else(PoisonError::into_inner);
        let first = written
            .entry(code_file.to_owned())
            .or_insert_with(|| origin.clone());
        if *first != origin {
            let file = code_file.file_name().unwrap_or_default().display();
            let message =
                format!("this build script has already compiled something else into {file}");
            return Err(compiler::Error::new(message).help("give one of them another `.name(..)`"));
        }
        Ok(())
    }
}

/// Once for a build script, however many models it compiles.
fn warn_of_missing_simd() {
    static WARNED: Once = Once::new();
    if let Some(warning) = missing_simd::warning(|name| env::var(name).ok()) {
        WARNED.call_once(|| println!("cargo::warning={warning}"));
    }
}

/// Writes a model's weights, whose names start with `prefix`, and tells the code where they are.
fn write_weights(out_dir: &Path, prefix: &str, files: &[File<'_>]) -> compiler::Result<()> {
    for entry in fs::read_dir(out_dir).into_iter().flatten().flatten() {
        let name = entry.file_name().display().to_string();
        let is_current = files.iter().any(|(current, _)| *current == name);
        if name.starts_with(prefix) && is_piece(&name) && !is_current {
            // It only takes room.
            _ = fs::remove_file(entry.path());
        }
    }
    for (name, bytes) in files {
        write_if_changed(&out_dir.join(name), bytes)?;
    }
    let folder = assembler_text(&out_dir.to_string_lossy());
    println!("cargo::rustc-env={FOLDER_VARIABLE}={folder}");
    Ok(())
}

/// Tells cargo to run the build script again when this file changes.
fn watch(path: &Path) -> compiler::Result<()> {
    // Cargo reads a line at a time, so what follows a line break would be another instruction.
    match path.to_str() {
        Some(line) if !line.contains(['\n', '\r']) => {
            println!("cargo::rerun-if-changed={line}");
            Ok(())
        }
        _ => Err(compiler::Error::new(
            "cargo cannot watch a path that is not one line of Unicode",
        )),
    }
}

/// The folder in one of the environment variables that cargo gives a build script.
fn cargo_folder(variable: &str) -> compiler::Result<PathBuf> {
    let Some(folder) = env::var_os(variable) else {
        let error = compiler::Error::new(format!("{variable} is not set"));
        return Err(error.help("call `Builder` from a build script"));
    };
    Ok(folder.into())
}

/// Keeps the time of an unchanged file, so that cargo rebuilds nothing for it.
fn write_if_changed(path: &Path, contents: &[u8]) -> compiler::Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    fs::write(path, contents)
        .map_err(|error| compiler::Error::new(format!("cannot write {}: {error}", path.display())))
}

/// Why a model could not be compiled. `Debug` prints the message too, so `?` and `unwrap` read
/// well.
pub struct Error(compiler::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
