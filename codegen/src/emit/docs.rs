//! The doc comments of generated code.

use nnbake_compiler::ir::TensorType;
use proc_macro2::TokenStream;
use quote::quote;

use crate::program::Program;

/// Doc attributes that list the model's inputs, outputs and sizes.
pub fn summary(program: &Program) -> TokenStream {
    let lines = summary_lines(program);
    quote!(#(#[doc = #lines])*)
}

pub(super) fn summary_lines(program: &Program) -> Vec<String> {
    let graph = &program.graph;
    let ports = [("input ", graph.inputs()), ("output", graph.outputs())];
    let ports = ports.iter().flat_map(|(role, ports)| {
        ports
            .iter()
            .map(move |&(name, value)| format!("{role} {name:?}: {}", describe(graph.ty(value))))
    });
    let note = graph
        .open_dimensions_note()
        .map(|note| format!("note: {note}"));
    let sizes = [
        format!("arena: {} bytes", program.arena_bytes),
        format!("weights: {} bytes", program.constants.len()),
    ];
    let mut lines = fenced(
        "A neural network, compiled by nnbake.",
        ports.chain(note).chain(sizes),
    );
    let advice = [
        "",
        " A `Model` holds the arena, which can be too large for the stack. Make one with",
        " `Model::boxed()`, or without `std` put `Model::new()` in a `static`.",
    ];
    lines.extend(advice.map(str::to_owned));
    lines
}

/// A type with its quantization, for people.
pub fn describe(ty: &TensorType) -> String {
    match (ty.per_tensor(), &ty.quantization) {
        (Some((scale, zero_point)), _) => format!("{ty}, scale {scale}, zero point {zero_point}"),
        (None, Some(_)) => format!("{ty}, a scale per channel"),
        (None, None) => ty.to_string(),
    }
}

/// The lines of a doc comment that shows `lines` as they are. None may hold a line break or start
/// with a backtick.
pub(super) fn fenced(title: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    let lines = [title, "", "```text"]
        .map(str::to_owned)
        .into_iter()
        .chain(lines)
        .chain(["```".to_owned()]);
    lines.map(|line| format!(" {line}")).collect()
}
