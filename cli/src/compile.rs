use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use nnbake_codegen::emit::identifier;
use nnbake_compiler::ir::{Detail, MAGIC, VERSION, print};
use nnbake_shaders::{GpuProgram, to_msl};

use crate::package::{self, Files, MARKER};
use crate::{Source, output_folder};

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    source: Source,
    /// The folder to write. Only files that nnbake wrote there, and that are unchanged, are replaced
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
    /// A shader for each layer, with NAME.json and NAME.weights for their host. It implies --gpu
    Wgsl,
    /// The same for Metal
    Msl,
    /// The graph after all passes, as NAME.nnb
    Ir,
}

impl Compile {
    pub fn execute(&self) -> Result<String> {
        let (mut options, has_shaders) = (
            self.source.options(),
            [Emit::Wgsl, Emit::Msl]
                .iter()
                .any(|it| self.emit.contains(it)),
        );
        options.gpu |= has_shaders;
        let program = self.source.program(self.source.graph()?, &options)?;
        let stem = self
            .source
            .model
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        let name = identifier(self.name.as_deref().unwrap_or(&stem), "model");
        let (mut groups, mut report, out) = (BTreeMap::new(), String::new(), self.out.display());
        if self.emit.contains(&Emit::Rust) {
            let mut files = package::sources(&program);
            files.extend(package::manifests(
                &program,
                &name,
                &format!("{name}_runtime"),
            )?);
            groups.insert("crate".to_owned(), files);
            report += &format!("wrote the crate `{name}` to {out}\n");
        }
        if let Some(gpu) = program.gpu.as_ref().filter(|_| has_shaders) {
            // One group, since the languages share a manifest.
            groups.insert(
                format!("shaders {name}"),
                self.shaders(&gpu.program, &name)?,
            );
            report += &format!("wrote {name}.json and the shaders that it lists to {out}\n");
        }
        if self.emit.contains(&Emit::Ir) {
            let text = format!(
                "{MAGIC} {VERSION} {MARKER}{}",
                print(&program.graph, Detail::Full)
            );
            groups.insert(
                format!("graph {name}"),
                Files::from([(format!("{name}.nnb").into(), text.into())]),
            );
            report += &format!("wrote {name}.nnb to {out}\n");
        }
        output_folder::replace(&self.out, groups, &self.source.model).map(|()| report)
    }

    fn shaders(&self, program: &GpuProgram, name: &str) -> Result<Files> {
        let manifest = program
            .manifest(name)
            .map_err(|error| error.in_file(&self.source.model))?;
        let weights = (
            format!("{name}.weights").into(),
            program.plan.weights.to_vec(),
        );
        let mut files = Files::from([
            (format!("{name}.json").into(), manifest.into_bytes()),
            weights,
        ]);
        for (info, wgsl) in program.shaders.iter().zip(&program.plan.shaders) {
            let path = |language| format!("{name}_{}.{language}", info.name).into();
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
