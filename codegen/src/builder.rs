use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fmt, fs};

use nnbake_compiler::{self as compiler, Optimize, Options, Placement};

use crate::emit;
use crate::program::Program;
use crate::target::triple_of_build;

/// Compiles one model into `OUT_DIR`, and has cargo do so again when the model changes.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `compile`"]
pub struct Builder {
    model: PathBuf,
    name: Option<String>,
    options: Options,
}

/// Each file that this build script has written, with its model and options.
static WRITTEN: Mutex<BTreeMap<PathBuf, (PathBuf, Options)>> = Mutex::new(BTreeMap::new());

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

    /// Replaces the file's shape of every input, in order: for instance for a larger batch.
    pub fn input_shapes(mut self, shapes: &[&[usize]]) -> Self {
        self.options.input_shapes = Some(shapes.iter().map(|shape| shape.to_vec()).collect());
        self
    }

    /// Compiles this entry point of the file, instead of the first.
    pub fn signature(mut self, key: impl Into<String>) -> Self {
        self.options.signature = Some(key.into());
        self
    }

    /// Favours speed or size. The default is size on bare metal, and speed elsewhere.
    pub fn optimize(mut self, optimize: Optimize) -> Self {
        self.options.optimize = Some(optimize);
        self
    }

    /// The triple to compile for, in place of the build's. The code builds only for that architecture.
    pub fn target(mut self, triple: impl Into<String>) -> Self {
        self.options.target = Some(triple.into());
        self
    }

    /// Features to add to the triple's or take from them, such as `"-dsp"` for a Cortex-M33 without
    /// the DSP extension.
    pub fn target_features(mut self, features: impl Into<String>) -> Self {
        self.options.target_features = features.into();
        self
    }

    /// Makes the operators and types of these extensions known. Each is the path of a manifest.
    pub fn extensions(mut self, manifests: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.options.extensions = manifests
            .into_iter()
            .map(|path| path.as_ref().to_owned())
            .collect();
        self
    }

    /// Gives the most elements of each output whose size is only known at run time, in order.
    pub fn output_capacities(mut self, capacities: &[usize]) -> Self {
        self.options.output_capacities = capacities.to_vec();
        self
    }

    /// Stores `f32` constants as `f16`, and lets the GPU keep tensors so. The default is `false`.
    pub fn precision_loss_allowed(mut self, allowed: bool) -> Self {
        self.options.precision_loss_allowed = allowed;
        self
    }

    /// Also makes a `GpuModel`. This crate and `nnbake` both need their feature `gpu` for it.
    pub fn gpu(mut self, gpu: bool) -> Self {
        self.options.gpu = gpu;
        self
    }

    /// Lets 8-bit operators run on the GPU. The default is `true`.
    pub fn quantization_enabled(mut self, enabled: bool) -> Self {
        self.options.quantization_enabled = enabled;
        self
    }

    /// Chooses the layers that run on the GPU. The default is all that can.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.options.placement = placement;
        self
    }

    /// Has placement use the performance tables in this file, instead of the built-in ones.
    pub fn device_profile(mut self, path: impl AsRef<Path>) -> Self {
        self.options.device_profile = Some(path.as_ref().to_owned());
        self
    }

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
        let root = cargo_folder("CARGO_MANIFEST_DIR")?;
        let (model, options) = (root.join(&self.model), self.options.rooted_at(&root));
        // Watched before they are read, for a build script that survives an error.
        std::iter::once(&model)
            .chain(&options.extensions)
            .chain(&options.device_profile)
            .try_for_each(|path| watch(path))?;
        let graph = compiler::import::read(&model, &options)?;
        graph.sources.iter().try_for_each(|path| watch(path))?;

        let program = Program::new(graph, &options)?;
        let name = self.output_name()?;
        let (out, weights) = (cargo_folder("OUT_DIR")?, format!("{name}.weights"));
        let code = out.join(format!("{name}.rs"));
        self.claim(&code, model)?;
        for warning in &program.warnings {
            println!("cargo::warning={:?}: {warning}", self.model);
        }
        for (suffix, bytes) in program.blobs() {
            write_if_changed(&out.join(format!("{weights}{suffix}")), bytes)?;
        }
        write_if_changed(&code, emit::module(&program, &weights).as_bytes())
    }

    fn output_name(&self) -> compiler::Result<String> {
        let name = self.name.clone().unwrap_or_else(|| {
            self.model
                .file_stem()
                .unwrap_or_default()
                .display()
                .to_string()
        });
        if name.is_empty() || name.contains(['/', '\\']) {
            return Err(compiler::Error::new(format!(
                "the name {name:?} is no plain file name"
            )));
        }
        Ok(name)
    }

    /// Refuses to overwrite the code of another model, such as `b/model.tflite` after `a/model.tflite`.
    fn claim(&self, code: &Path, model: PathBuf) -> compiler::Result<()> {
        let source = (model, self.options.clone());
        let mut written = WRITTEN.lock().unwrap_or_else(PoisonError::into_inner);
        if *written
            .entry(code.to_owned())
            .or_insert_with(|| source.clone())
            != source
        {
            let file = code.file_name().unwrap_or_default().display();
            return Err(compiler::Error::new(format!(
                "this build script has already compiled something else into {file}"
            ))
            .help("give one of them another `.name(..)`"));
        }
        Ok(())
    }
}

fn watch(path: &Path) -> compiler::Result<()> {
    // Cargo reads a line at a time, so the rest of such a path would be another instruction.
    let line = path.to_str().filter(|path| !path.contains(['\n', '\r']));
    let line = line.ok_or_else(|| {
        compiler::Error::new("cargo cannot watch a path that is not one line of Unicode")
    })?;
    println!("cargo::rerun-if-changed={line}");
    Ok(())
}

fn cargo_folder(variable: &str) -> compiler::Result<PathBuf> {
    let unset = || {
        compiler::Error::new(format!("{variable} is not set"))
            .help("call `Builder` from a build script")
    };
    env::var_os(variable).map(PathBuf::from).ok_or_else(unset)
}

/// An untouched file spares whatever watches it a rebuild.
fn write_if_changed(path: &Path, contents: &[u8]) -> compiler::Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    fs::write(path, contents)
        .map_err(|error| compiler::Error::new(format!("cannot write {}: {error}", path.display())))
}

/// Why a model could not be compiled. `Debug` prints the message too, so `?` and `unwrap` read well.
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
