//! Generates the CPU's code for each model that `NNBAKE_CHECK_MODELS` lists, separated as in
//! `PATH`. Shaders are made at run time, which keeps more copies of the weights out of the program.

#[path = "src/shared.rs"]
mod shared;

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_codegen::weight_files::{FOLDER_VARIABLE, assembler_text};
use nnbake_compiler::{Options, import};
use shared::{Precision, fingerprint};

/// What the tests run.
const DEFAULT_MODELS: [&str; 2] = [
    "../../fixtures/models/digits/model.tflite",
    "tests/mixed.nnb",
];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed=NNBAKE_CHECK_MODELS");
    let models: Vec<PathBuf> = match env::var_os("NNBAKE_CHECK_MODELS") {
        Some(list) => env::split_paths(&list).collect(),
        None => DEFAULT_MODELS.map(PathBuf::from).into(),
    };
    let mut code = Code {
        folder: env::var("OUT_DIR")?.into(),
        modules: String::new(),
        count: 0,
    };
    let mut entries = String::new();
    for model in &models {
        println!("cargo::rerun-if-changed={}", model.display());
        entries += &code
            .entry(model)
            .map_err(|error| format!("{}: {error}", model.display()))?;
    }
    let text = format!(
        "{}\nstatic BUILT_IN: &[CpuCode] = &[{entries}];",
        code.modules
    );
    Ok(fs::write(code.folder.join("built_in.rs"), text)?)
}

struct Code {
    folder: PathBuf,
    modules: String,
    count: usize,
}

impl Code {
    /// A `CpuCode` expression.
    fn entry(&mut self, model: &Path) -> Result<String> {
        let graph = import::read(model, &Options::default())?;
        let whole = self.constructor(&Program::new(graph.clone(), &Options::default())?)?;
        let mut stages = |precision: Precision| -> Result<String> {
            let gpu = Program::new(graph.clone(), &precision.options())?
                .gpu
                .ok_or("`gpu` is set")?;
            gpu.cpu_stages
                .iter()
                .map(|stage| Ok(self.constructor(stage)? + ","))
                .collect()
        };
        Ok(format!(
            "CpuCode {{ fingerprint: {:#x}, whole: {whole}, f32_stages: &[{}], f16_stages: &[{}] }},",
            fingerprint(&fs::read(model)?),
            stages(Precision::F32)?,
            stages(Precision::F16)?,
        ))
    }

    /// Writes a program's module, and gives an expression for the function that makes its model.
    fn constructor(&mut self, program: &Program) -> Result<String> {
        let name = format!("model{}", self.count);
        self.count += 1;
        let source = emit::module(program, &format!("{name}.weights"));
        for (file, bytes) in source.weights {
            fs::write(self.folder.join(file), bytes)?;
        }
        let folder = assembler_text(&self.folder.to_string_lossy());
        println!("cargo::rustc-env={FOLDER_VARIABLE}={folder}");
        writeln!(self.modules, "mod {name} {{\n{}}}", source.code)?;
        Ok(format!("|| {name}::Model::boxed()"))
    }
}
