//! The module `labels`, which has a constant for each output of a classifier that has labels.

use nnbake_compiler::ir::{Graph, Labels};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::identifiers;
use super::tokens::count;
use crate::descriptor::Descriptor;

pub(super) fn module(graph: &Graph) -> Option<TokenStream> {
    let outputs = graph.outputs();
    let fields = identifiers::distinct(outputs.iter().map(|&(name, _)| name), "output");
    let mut constants = Vec::new();
    for ((name, value), field) in outputs.into_iter().zip(fields) {
        let Some(labels) = graph.labels.get(name) else {
            continue;
        };
        let docs = if graph.ty(value).element.is_float() {
            format!(" The class of each column of the output `{field}`.")
        } else {
            format!(" Each element of the output `{field}` is an index into these.")
        };
        let (item, array) = match labels {
            Labels::Strings(strings) => (quote!(&str), quote!([#(#strings),*])),
            Labels::Integers(integers) => (quote!(i64), integers.tokens()),
        };
        let ident = format_ident!("{}", field.to_string().to_uppercase());
        let len = count(labels.count());
        constants.push(quote! {
            #[doc = #docs]
            pub const #ident: &[#item; #len] = &#array;
        });
    }
    (!constants.is_empty()).then(|| {
        quote! {
            /// The class labels of the model's outputs.
            #[allow(dead_code, clippy::pedantic)]
            pub mod labels { #(#constants)* }
        }
    })
}
