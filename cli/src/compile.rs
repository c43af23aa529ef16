//! `nnbake compile`: writes a model as a crate, as a library for C, as shaders or as a graph.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use nnbake_codegen::emit::identifier;
use nnbake_compiler::ir::{Detail, MAGIC, VERSION, print};
use nnbake_shaders::{GpuProgram, to_msl};

use crate::model_args::ModelArgs;
use crate::output_folder;
use crate::package::{self, Files, MARKER, WEIGHTS};

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    model: ModelArgs,
    /// The folder to write. Only files that nnbake wrote there, and that are unchanged, are
    /// replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// What to call the crate and the files, in place of the model's file name
    #[arg(long)]
    name: Option<String>,
    /// What to write
    #[arg(long, value_delimiter = ',', default_value = "rust")]
    emit: Vec<Emit>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Emit {
    /// A crate that is named after the model
    Rust,
    /// That crate, and in the folder `c` one that builds it as a library for C, with its header
    C,
    /// A shader for each layer, with NAME.json and NAME.weights for their host. It implies --gpu
    Wgsl,
    /// The same for Metal
    Msl,
    /// The graph after all passes, as NAME.nnb
    Ir,
}

impl Compile {
    pub fn execute(&self) -> Result<String> {
        let wants_shaders = self.emit.contains(&Emit::Wgsl) || self.emit.contains(&Emit::Msl);
        let mut options = self.model.options().clone();
        options.gpu |= wants_shaders;
        let program = self.model.compile(self.model.import()?, &options)?;
        let name = self.output_name();
        let out = self.out.display();

        let mut groups = BTreeMap::new();
        let mut report = String::new();
        let wants_c = self.emit.contains(&Emit::C);
        if wants_c || self.emit.contains(&Emit::Rust) {
            let runtime_name = format!("{name}_runtime");
            let mut files = package::sources(&program);
            files.extend(package::manifests(&program, &name, &runtime_name)?);
            report += &format!("wrote the crate `{name}` to {out}\n");
            if wants_c {
                files.extend(package::c::files(&program, &name)?);
                let target = options
                    .target
                    .iter()
                    .map(|triple| format!(" --target {triple}"));
                let target = String::from_iter(target);
                report += &format!(
                    "for C, run `cargo build --release{target}` in its folder c, which has {name}.h\n"
                );
            }
            groups.insert("crate".to_owned(), files);
            if program.has_external_weights {
                report += &format!("its program has to pass the bytes of src/{WEIGHTS}\n");
            }
        }
        if wants_shaders && let Some(gpu) = &program.gpu {
            // One group, since the languages share a manifest.
            let files = self.shaders(&gpu.program, &name)?;
            groups.insert(format!("shaders {name}"), files);
            report += &format!("wrote {name}.json and the shaders that it lists to {out}\n");
        }
        if self.emit.contains(&Emit::Ir) {
            let graph = print(&program.graph, Detail::Full);
            let text = format!("{MAGIC} {VERSION} {MARKER}{graph}");
            let files = Files::from([(format!("{name}.nnb").into(), text.into())]);
            groups.insert(format!("graph {name}"), files);
            report += &format!("wrote {name}.nnb to {out}\n");
        }
        output_folder::replace(&self.out, groups, &self.model.path)?;
        Ok(report)
    }

    /// `--name` or the model's file name, as an identifier.
    fn output_name(&self) -> String {
        let stem = self.model.path.file_stem().unwrap_or_default();
        let stem = stem.to_string_lossy();
        identifier(self.name.as_deref().unwrap_or(&stem), "model")
    }

    fn shaders(&self, program: &GpuProgram, name: &str) -> Result<Files> {
        let manifest = program
            .manifest(name)
            .map_err(|error| error.in_file(&self.model.path))?;
        let weights = program.plan.weights.to_vec();
        let mut files = Files::new();
        files.insert(format!("{name}.json").into(), manifest.into_bytes());
        files.insert(format!("{name}.weights").into(), weights);
        for (stem, wgsl) in program.shader_files(name) {
            let path = |language| format!("{stem}.{language}").into();
            if self.emit.contains(&Emit::Wgsl) {
                files.insert(path("wgsl"), wgsl.as_bytes().to_vec());
            }
            if self.emit.contains(&Emit::Msl) {
                files.insert(path("metal"), to_msl(wgsl)?.into_bytes());
            }
        }
        Ok(files)
    }
}
