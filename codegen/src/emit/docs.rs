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
    let mut facts = Vec::new();
    for (role, ports) in [("input ", graph.inputs()), ("output", graph.outputs())] {
        for (name, value) in ports {
            facts.push(format!("{role} {name:?}: {}", describe(graph.ty(value))));
        }
    }
    if let Some(note) = graph.open_dimensions_note() {
        facts.push(format!("note: {note}"));
    }
    facts.push(format!("arena: {} bytes", program.arena_bytes));
    facts.push(format!("weights: {} bytes", program.constants.len()));

    let mut lines = text_block("A neural network, compiled by nnbake.", &facts);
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

/// The lines of a doc comment: a title, then `lines` in a block of plain text. None of them may
/// hold a line break or start with a backtick, which could end the block.
pub(super) fn text_block(title: &str, lines: &[String]) -> Vec<String> {
    let mut block = vec![title, "", "```text"];
    block.extend(lines.iter().map(String::as_str));
    block.push("```");
    block.iter().map(|line| format!(" {line}")).collect()
}
