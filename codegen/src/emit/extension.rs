//! Calls of extensions' kernels, and the modules that define those kernels.

use std::ops::Range;

use nnbake_compiler::extension::{Argument, Call, Constant, Extension};
use nnbake_compiler::ir::{Graph, NodeId, TensorType};
use nnbake_runtime::kernels::Place;
use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};

use super::context::Embedding;
use super::identifiers::identifier;
use super::tokens::{count, tokens};
use crate::descriptor::Descriptor;
use crate::program::{ExtensionCall, Program};

/// A module for each extension that the program calls.
pub(super) fn modules(program: &Program, embedding: Embedding) -> TokenStream {
    let mut modules = TokenStream::new();
    for (extension, source) in &program.extensions {
        let name = module_name(program, extension);
        let unused = quote!(dead_code, unused_imports);
        let path = match embedding {
            Embedding::ByPath => absolute_source_path(extension),
            Embedding::Inline => None,
        };
        modules.extend(match path {
            // Each model that uses the extension loads the same file.
            Some(path) => {
                quote!(#[allow(#unused, clippy::duplicate_mod)] #[path = #path] mod #name;)
            }
            // The source may have inner attributes, and clippy objects to a mix of both kinds.
            None => quote!(mod #name { #![allow(#unused)] #source }),
        });
    }
    modules
}

fn absolute_source_path(extension: &Extension) -> Option<String> {
    let path = std::path::absolute(extension.rust_path()?).ok()?;
    path.to_str().map(str::to_owned)
}

/// The name ends in a number, since two extensions' names may give the same identifier.
fn module_name(program: &Program, extension: &Extension) -> Ident {
    let name = &extension.manifest.name;
    let number = program
        .extensions
        .iter()
        .position(|(other, _)| other.manifest.name == *name)
        .unwrap_or_default();
    format_ident!("{}_{number}", identifier(name, "extension"))
}

/// The variable that holds a result of the node.
fn result_name(index: usize) -> Ident {
    format_ident!("y{index}")
}

/// The body of the function of a step that calls an extension's kernel.
pub(super) fn body(
    program: &Program,
    id: NodeId,
    call: &Call,
    places: &ExtensionCall,
) -> TokenStream {
    let graph = &program.graph;
    let operator = call.operator();
    let results = Vec::from_iter(graph.results(id));
    let roles = call.roles(&graph.operands(id), &results);
    let declared = &Vec::from_iter(roles.ports.iter().map(|&port| graph.ty(port)));
    let (inputs, outputs) = declared.split_at(operator.inputs.len());
    let kernel = call
        .kernel(declared)
        .expect("the verifier accepted the call");
    let arguments = call
        .arguments(declared)
        .expect("the verifier accepted the call");

    let reads_operands = arguments
        .iter()
        .any(|argument| matches!(argument, Argument::Input(_) | Argument::State(_)));
    let borrows = borrows(graph, id, places, reads_operands);
    let state_name = |index: usize| result_name(roles.next_states[index].result);
    let copy_states = roles.states.iter().enumerate().map(|(index, &state)| {
        let name = state_name(index);
        let element = tokens(kernel.states[index].element.name());
        let last = input(graph.ty(state), places.operands[inputs.len() + index]);
        quote!(let #name = copied_state::<_, #element>(#last, #name);)
    });
    let arguments = arguments.iter().map(|argument| match *argument {
        Argument::Input(index) => input(inputs[index], places.operands[index]),
        Argument::Output(index) => output(outputs[index], result_name(index)),
        Argument::Constant(ref value, ty) => constant(value, ty),
        Argument::Count => quote!(&mut count),
        Argument::Scratch => quote!(scratch),
        Argument::State(index) => state_name(index).into_token_stream(),
    });

    // The kernel reports in `count` how many elements it wrote to an output of variable size.
    let counted_output = operator.counted().map(result_name);
    let declare_count = counted_output.is_some().then(|| quote!(let mut count = 0;));
    let check_count = counted_output.map(|output| {
        if let Some(length) = roles.length {
            let length = result_name(length.result);
            quote!(site.close(count, #output, #length)?;)
        } else {
            quote!(site.check_full(count, #output.len())?;)
        }
    });

    let operator_name = call.name();
    let layer = &graph.node(id).name;
    let module = module_name(program, &call.extension);
    let function = format_ident!("{}", kernel.function);
    quote! {
        let site = ErrorSite { operator: #operator_name, layer: #layer };
        #borrows
        #(#copy_states)*
        #declare_count
        site.check(super::#module::#function(#(#arguments),*))?;
        #check_count
        Ok(())
    }
}

/// A part of the arena that a kernel writes.
struct MutableBorrow {
    variable: Ident,
    element: TokenStream,
    bytes: Range<usize>,
}

/// Splits the memory into variables: the results, any `scratch`, and the rest as `operands`.
fn borrows(graph: &Graph, id: NodeId, places: &ExtensionCall, reads_operands: bool) -> TokenStream {
    let mut borrows = Vec::new();
    for (index, ty) in graph.node(id).results.iter().enumerate() {
        let start = places.results[index];
        borrows.push(MutableBorrow {
            variable: result_name(index),
            element: element_type(ty),
            bytes: start..start + ty.bytes(),
        });
    }
    if let Some((element, bytes)) = &places.scratch {
        borrows.push(MutableBorrow {
            variable: format_ident!("scratch"),
            element: tokens(element.name()),
            bytes: bytes.clone(),
        });
    }
    borrows.sort_by_key(|borrow| (borrow.bytes.start, borrow.bytes.end));

    let variables: Vec<_> = borrows.iter().map(|borrow| &borrow.variable).collect();
    let elements = borrows.iter().map(|borrow| &borrow.element);
    let ranges = borrows
        .iter()
        .map(|borrow| (borrow.bytes.start, borrow.bytes.len()).tokens());
    let operands = if reads_operands {
        quote!(operands)
    } else {
        quote!(_)
    };
    quote! {
        let ([#(#variables),*], #operands) = memory.lend([#(#ranges),*]);
        #(let #variables = elements_mut::<#elements>(#variables);)*
    }
}

/// Whether a kernel takes one element and not a slice. A scalar of a built-in type is a slice like
/// any tensor, so that one kernel serves every rank.
fn is_passed_as_element(ty: &TensorType) -> bool {
    ty.extension.is_some() && ty.is_scalar()
}

/// A number, or an array of them for an extension's type of several.
fn element_type(ty: &TensorType) -> TokenStream {
    let number = tokens(ty.element.name());
    if ty.width() == 1 {
        return number;
    }
    let width = count(ty.width());
    quote!([#number; #width])
}

fn input(ty: &TensorType, place: Place) -> TokenStream {
    let element = element_type(ty);
    let len = count(ty.count());
    let place = place.tokens();
    let array = quote!(operands.array::<#element, #len>(#place));
    if is_passed_as_element(ty) {
        quote!(#array[0])
    } else {
        array
    }
}

fn output(ty: &TensorType, variable: Ident) -> TokenStream {
    if is_passed_as_element(ty) {
        quote!(&mut #variable[0])
    } else {
        quote!(#variable)
    }
}

/// Numbers carry their type, so that rustc notices a kernel that expects another.
fn constant(value: &Constant, ty: &str) -> TokenStream {
    match value {
        Constant::Bool(value) => value.to_token_stream(),
        Constant::Text(value) => value.to_token_stream(),
        Constant::Float(value) if ty == "f32" => tokens(&format!("{:?}_f32", *value as f32)),
        Constant::Int(_) | Constant::Float(_) => tokens(&format!("{value}_{ty}")),
        Constant::List(items) => {
            let items = items.iter().map(|item| constant(item, ty));
            quote!(&[#(#items),*])
        }
    }
}
