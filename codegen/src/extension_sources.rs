//! Parses the kernels of the extensions that a graph calls.

use std::sync::Arc;

use nnbake_compiler::extension::{Call, Extension};
use nnbake_compiler::ir::{Graph, Op};
use nnbake_compiler::{Error, Result};

/// Each extension that the graph calls, with its parsed kernels.
pub(crate) fn parse_all(graph: &Graph) -> Result<Vec<(Arc<Extension>, syn::File)>> {
    let mut sources: Vec<(Arc<Extension>, syn::File)> = Vec::new();
    for id in graph.schedule() {
        let Op::Extension(Call { extension, .. }) = &graph.node(id).op else {
            continue;
        };
        if sources
            .iter()
            .any(|(parsed, _)| Arc::ptr_eq(parsed, extension))
        {
            continue;
        }
        let in_extension = |error: Error| error.within(&extension.manifest.name);
        check_function_names(extension).map_err(in_extension)?;
        let source = parse(extension).map_err(in_extension)?;
        sources.push((extension.clone(), source));
    }
    Ok(sources)
}

/// Refuses a kernel that is named by a keyword, since its call would not parse.
fn check_function_names(extension: &Extension) -> Result<()> {
    for operator in &extension.manifest.operators {
        for kernel in &operator.kernels {
            let name = &kernel.function;
            if syn::parse_str::<syn::Ident>(name).is_err() {
                return Err(Error::new(format!("a function cannot be named `{name}`")));
            }
        }
    }
    Ok(())
}

fn parse(extension: &Extension) -> Result<syn::File> {
    syn::parse_file(&extension.rust).map_err(|error| {
        let file = &extension.manifest.rust;
        let path = extension.rust_path().unwrap_or_else(|| file.clone());
        // Inside a macro, tokens that are parsed from a string have no line numbers.
        let help = format!("`rustfmt --edition 2024 --check {path:?}` shows the line");
        Error::new(format!("this is not Rust: {error}"))
            .in_file(file)
            .help(help)
    })
}
