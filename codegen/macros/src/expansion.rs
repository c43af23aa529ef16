//! The part of the macro's result that follows from the model and the options alone.

use std::path::{Path, PathBuf};

use nnbake_codegen::emit::{self, Context, Embedding};
use nnbake_codegen::program::Program;
use nnbake_codegen::weight_files::WeightFiles;
use nnbake_compiler::Error;
use proc_macro2::TokenStream;

pub struct Expansion {
    /// The absolute path of each file that the compiler read.
    pub sources: Vec<String>,
    pub warnings: Vec<String>,
    /// The module's doc attributes.
    pub summary: TokenStream,
    pub items: TokenStream,
}

impl Expansion {
    pub fn new(program: &Program, weights: &WeightFiles<'_>) -> Result<Self, Error> {
        let context = Context {
            weights: weights.clone(),
            extensions: Embedding::ByPath,
        };
        Ok(Self {
            sources: absolute_paths(&program.graph.sources)?,
            warnings: program.warnings.clone(),
            summary: emit::summary(program),
            items: emit::items(program, &context),
        })
    }
}

fn absolute_paths(paths: &[PathBuf]) -> Result<Vec<String>, Error> {
    let text = |path| {
        let absolute = std::path::absolute(path).ok();
        let text = absolute.as_deref().and_then(Path::to_str);
        text.map(str::to_owned)
            .ok_or_else(|| Error::new("the path of the crate is not Unicode"))
    };
    paths.iter().map(text).collect()
}
