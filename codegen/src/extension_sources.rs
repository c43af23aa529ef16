//! Parses the kernels of the extensions that a graph calls.

use std::sync::Arc;

use nnbake_compiler::extension::{Call, Extension};
use nnbake_compiler::ir::{Graph, Op};
use nnbake_compiler::{Error, Result};

/// Each extension that the graph calls, with its parsed kernels.
pub(crate) fn parse_all(graph: &Graph) -> Result<Vec<(Arc<Extension>, syn::File)>> {
    let mut sources: Vec<(Arc<Extension>, _)> = Vec::new();
    for id in graph.schedule() {
        let Op::Extension(Call { extension, .. }) = &graph.node(id).op else {
            continue;
        };
        if !sources
            .iter()
            .any(|(known, _)| Arc::ptr_eq(known, extension))
        {
            let source =
                parse(extension).map_err(|error| error.within(&extension.manifest.name))?;
            sources.push((extension.clone(), source));
        }
    }
    Ok(sources)
}

fn parse(extension @ Extension { manifest, rust, .. }: &Extension) -> Result<syn::File> {
    for kernel in manifest
        .operators
        .iter()
        .flat_map(|operator| &operator.kernels)
    {
        let keyword = |_| Error::new(format!("a function cannot be named `{}`", kernel.function));
        syn::parse_str::<syn::Ident>(&kernel.function).map_err(keyword)?;
    }
    syn::parse_file(rust).map_err(|error| {
        // Inside a macro, tokens that are parsed from a string have no line.
        let path = extension
            .rust_path()
            .unwrap_or_else(|| manifest.rust.clone());
        let help = format!("`rustfmt --edition 2024 --check {path:?}` shows the line");
        Error::new(format!("this is not Rust: {error}"))
            .in_file(&manifest.rust)
            .help(help)
    })
}
