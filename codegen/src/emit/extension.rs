//! Calls to extensions' kernels, and the modules that hold those.

use std::ops::Range;
use std::sync::Arc;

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
    let module = |(extension, source): &(Arc<Extension>, syn::File)| {
        let (name, unused) = (
            module_name(program, extension),
            quote!(dead_code, unused_imports),
        );
        let path = extension
            .rust_path()
            .and_then(|path| std::path::absolute(path).ok());
        match path
            .as_ref()
            .and_then(|path| path.to_str())
            .filter(|_| embedding == Embedding::ByPath)
        {
            // Each model that uses the extension loads the same file.
            Some(path) => {
                quote!(#[allow(#unused, clippy::duplicate_mod)] #[path = #path] mod #name;)
            }
            // An inner attribute like the source's own, since clippy objects to a mix.
            None => quote!(mod #name { #![allow(#unused)] #source }),
        }
    };
    program.extensions.iter().map(module).collect()
}

/// Numbered, since distinct names may give one identifier.
fn module_name(program: &Program, extension: &Extension) -> Ident {
    let name = &extension.manifest.name;
    let number = program
        .extensions
        .iter()
        .position(|(other, _)| other.manifest.name == *name);
    format_ident!(
        "{}_{}",
        identifier(name, "extension"),
        number.unwrap_or_default()
    )
}

pub(super) fn body(
    program: &Program,
    id: NodeId,
    call: &Call,
    places: &ExtensionCall,
) -> TokenStream {
    let (graph, operator) = (&program.graph, call.operator());
    let types = graph.port_types(id);
    let ports = &types[..operator.ports().count()];
    let outputs = &ports[operator.inputs.len()..];
    let verified = "the verifier accepted the call";
    let (kernel, arguments) = (
        call.kernel(ports).expect(verified),
        call.arguments(ports).expect(verified),
    );

    let reads_input = arguments
        .iter()
        .any(|argument| matches!(argument, Argument::Input(_)));
    let arguments = arguments.iter().map(|argument| match *argument {
        Argument::Input(index) => input(ports[index], places.operands[index]),
        Argument::Output(index) => {
            let name = format_ident!("y{index}");
            if is_passed_alone(outputs[index]) {
                quote!(&mut #name[0])
            } else {
                quote!(#name)
            }
        }
        Argument::Constant(ref value, ty) => constant(value, ty),
        Argument::Count => quote!(&mut count),
        Argument::Scratch => quote!(scratch),
    });
    let counted = operator.counted().map(|index| {
        let (output, length) = (
            format_ident!("y{index}"),
            format_ident!("y{}", outputs.len()),
        );
        let end = if types.len() > ports.len() {
            quote!(site.close(count, #output, #length)?;)
        } else {
            quote!(site.check_full(count, #output.len())?;)
        };
        (quote!(let mut count = 0;), end)
    });
    let (start, end) = counted.unzip();

    let borrows = borrows(graph, id, places, reads_input);
    let (name, layer) = (call.name(), &graph.node(id).name);
    let (module, function) = (
        module_name(program, &call.extension),
        format_ident!("{}", kernel.function),
    );
    quote! {
        let site = Site { operator: #name, layer: #layer };
        #borrows
        #start
        site.check(super::#module::#function(#(#arguments),*))?;
        #end
        Ok(())
    }
}

/// Takes `y0`, `y1` and so on, any `scratch`, and the `operands` around them out of the memory.
fn borrows(graph: &Graph, id: NodeId, places: &ExtensionCall, reads_input: bool) -> TokenStream {
    let results = graph
        .node(id)
        .results
        .iter()
        .zip(&places.results)
        .enumerate();
    let results = results.map(|(index, (ty, &start))| {
        (
            format_ident!("y{index}"),
            element(ty),
            start..start + ty.bytes(),
        )
    });
    let scratch = places
        .scratch
        .iter()
        .map(|(ty, bytes)| (format_ident!("scratch"), tokens(ty.name()), bytes.clone()));
    let mut parts: Vec<(_, _, Range<usize>)> = results.chain(scratch).collect();
    parts.sort_by_key(|(.., bytes)| (bytes.start, bytes.end));

    let (names, types): (Vec<_>, Vec<_>) = parts.iter().map(|(name, ty, _)| (name, ty)).unzip();
    let ranges = parts
        .iter()
        .map(|(.., bytes)| (bytes.start, bytes.len()).tokens());
    let operands = if reads_input {
        quote!(operands)
    } else {
        quote!(_)
    };
    quote! {
        let ([#(#names),*], #operands) = memory.lend([#(#ranges),*]);
        #(let #names = elements_mut::<#types>(#names);)*
    }
}

/// A built-in scalar comes as a slice like any tensor, so that one kernel serves every rank.
fn is_passed_alone(ty: &TensorType) -> bool {
    ty.extension.is_some() && ty.is_scalar()
}

fn element(ty: &TensorType) -> TokenStream {
    let (number, width) = (tokens(ty.element.name()), count(ty.width()));
    if ty.width() == 1 {
        number
    } else {
        quote!([#number; #width])
    }
}

fn input(ty: &TensorType, place: Place) -> TokenStream {
    let (element, len, place) = (element(ty), count(ty.count()), place.tokens());
    let array = quote!(operands.array::<#element, #len>(#place));
    if is_passed_alone(ty) {
        quote!(#array[0])
    } else {
        array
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
