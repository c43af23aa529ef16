//! From a program to Rust. Text from the model reaches the code only as a string literal, a cleaned
//! identifier or an escaped line of a doc comment.

mod expression;
mod extension;
mod identifiers;
mod loops;
mod model;
mod steps;

use std::fmt;

pub use identifiers::identifier;
#[cfg(feature = "gpu")]
pub(crate) use model::Signature;
use nnbake_compiler::ir::TensorType;
use proc_macro2::{Literal, TokenStream};
use quote::quote;

use crate::lower::Program;

/// How the source of an extension's kernels gets into the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Embedding {
    /// As a copy, which makes the code the same on every host.
    Inline,
    /// By its absolute path, so that rustc's messages point into the user's file.
    ByPath,
}

/// How the code reaches what is outside it.
#[derive(Clone)]
pub struct Context<'a> {
    /// Paths to `nnbake-runtime` and `nnbake-gpu`.
    pub runtime: TokenStream,
    pub gpu: TokenStream,
    /// Gives an expression for one of the program's blobs, as a reference to an array.
    pub embed: &'a dyn Fn(&str, &[u8]) -> TokenStream,
    pub embedding: Embedding,
}

/// The items of a model's module.
pub fn items(program: &Program, context: &Context<'_>) -> TokenStream {
    let (runtime, constants) = (&context.runtime, (context.embed)("", &program.constants));
    let extensions = extension::modules(program, context.embedding);
    let gpu = program.gpu.as_ref().map(|gpu| gpu.items(context));
    let (model, steps) = (model::items(program), steps::items(program));
    let constants_len = count(program.constants.len());
    let [input_places, output_places] = [&program.input_places, &program.output_places].map(debug_tokens);
    let (architecture, alignment) =
        (&program.target.architecture, alignment(program, quote!(super::runtime)));
    let misplaced =
        format!("this model was compiled for {architecture}; give nnbake the `target` of this build");
    quote! {
        use #runtime as runtime;

        const _: () = ::core::assert!(runtime::support::is_built_for(#architecture), #misplaced);

        #model

        #[allow(clippy::approx_constant, clippy::assign_op_pattern, clippy::eq_op,
            clippy::misrefactored_assign_op, clippy::neg_multiply, clippy::redundant_closure)]
        mod steps {
            use super::runtime::kernels::*;
            use super::runtime::support::{Aligned, Program};

            static CONSTANTS: Aligned<#constants_len, #alignment> = Aligned(*#constants, []);

            pub(super) static PROGRAM: Program = Program {
                constants: &CONSTANTS.0,
                inputs: super::INPUTS,
                outputs: super::OUTPUTS,
                input_places: &#input_places,
                output_places: &#output_places,
            };

            #steps
        }

        #gpu
        #extensions
    }
}

/// A type that is aligned as the arena and the constants have to be.
fn alignment(program: &Program, runtime: TokenStream) -> TokenStream {
    if program.target.is_compact() {
        quote!(#runtime::support::DoubleWord)
    } else {
        quote!(#runtime::support::CacheLine)
    }
}

/// The items, with each blob in a file beside them whose name starts with `weights`.
fn beside_files(program: &Program, [runtime, gpu]: [TokenStream; 2], weights: &str) -> TokenStream {
    let embed = |suffix: &str, _: &[u8]| {
        let file = format!("{weights}{suffix}");
        quote!(include_bytes!(#file))
    };
    items(program, &Context { runtime, gpu, embed: &embed, embedding: Embedding::Inline })
}

/// A file to `include!` in a module of a crate that depends on `nnbake`.
pub fn module(program: &Program, weights: &str) -> String {
    format(beside_files(program, [quote!(::nnbake::__runtime), quote!(::nnbake::__gpu)], weights))
}

/// The root of a crate that depends on `nnbake_runtime`, and with shaders on `nnbake_gpu`.
pub fn library(program: &Program, weights: &str) -> String {
    let items = beside_files(program, [quote!(::nnbake_runtime), quote!(::nnbake_gpu)], weights);
    let gpu = program.gpu.is_some().then(|| {
        quote! {
            pub use nnbake_gpu::{GpuError, Submission, WaitType};

            /// Sharing a device with a program that uses this version of wgpu.
            pub mod wgpu31 {
                pub use nnbake_gpu::{Interop, wgpu};
            }
        }
    });
    let summary = summary_lines(program);
    // An extension's kernels are its author's business.
    let safety = program.extensions.is_empty().then(|| quote!(#![forbid(unsafe_code)]));
    format(quote! {
        #(#![doc = #summary])*
        #![no_std]
        #safety

        pub use nnbake_runtime::{ElementType, Error, Quantization, Quantized, RawModel, TensorInfo};
        #gpu

        #items
    })
}

/// Doc attributes that list the model's inputs, outputs and sizes.
pub fn summary(program: &Program) -> TokenStream {
    let lines = summary_lines(program);
    quote!(#(#[doc = #lines])*)
}

fn summary_lines(program: &Program) -> Vec<String> {
    let graph = &program.graph;
    let ports = [("input ", graph.inputs()), ("output", graph.outputs())];
    let ports = ports.iter().flat_map(|(role, ports)| {
        ports.iter().map(move |&(name, value)| format!("{role} {name:?}: {}", describe(graph.ty(value))))
    });
    let note = graph.open_dimensions_note().map(|note| format!("note: {note}"));
    let sizes = [
        format!("arena: {} bytes", program.arena_bytes),
        format!("weights: {} bytes", program.constants.len()),
    ];
    let mut lines = fenced("A neural network, compiled by nnbake.", ports.chain(note).chain(sizes));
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

/// Lays out items for reading, with a blank line before each.
fn format(items: TokenStream) -> String {
    let dense = prettyplease::unparse(&syn::parse2(items).expect("generated code is Rust"));
    let mut spaced =
        String::from("// @generated by nnbake. Change the model or its options, not this file.\n\n");
    let mut previous = "";
    for line in dense.lines().map(str::trim_end) {
        let starts_item = ["///", "#[", "fn ", "pub", "impl ", "mod ", "static ", "runtime::"];
        if previous.ends_with(['}', ';'])
            && starts_item.iter().any(|start| line.trim_start().starts_with(start))
        {
            spaced.push('\n');
        }
        spaced.extend([line, "\n"]);
        previous = line;
    }
    spaced
}

/// The lines of a doc comment that shows `lines` as they are. None may hold a line break or start
/// with a backtick.
fn fenced(title: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    let lines = [title, "", "```text"].map(str::to_owned).into_iter().chain(lines).chain(["```".to_owned()]);
    lines.map(|line| format!(" {line}")).collect()
}

fn count(value: usize) -> Literal {
    Literal::usize_unsuffixed(value)
}

/// A value whose `Debug` form is Rust: a finite number, or one of the runtime's descriptors.
pub(crate) fn debug_tokens<T: fmt::Debug>(value: T) -> TokenStream {
    tokens(&format!("{value:?}"))
}

pub(crate) fn tokens(source: &str) -> TokenStream {
    source.parse().expect("only numbers, fixed names and escaped text are parsed")
}
