//! The code of loops and branches, around the `calls` of their bodies' steps.

use nnbake_compiler::ir::{self, Node, Trips};
use proc_macro2::TokenStream;
use quote::quote;

use super::sizes::size;
use super::tokens::count;
use crate::descriptor::Descriptor;
use crate::program::{Branch, Loop, SliceCopy};

/// The value of a function whose steps all succeeded, if any can fail.
fn success(node: &Node) -> Option<TokenStream> {
    node.op.can_fail().then(|| quote!(Ok(())))
}

pub(super) fn loop_code(node: &Node, repeated: &Loop, calls: &[TokenStream]) -> TokenStream {
    let before = &repeated.before;
    let moves = &repeated.body.moves;
    if let Some((first, next)) = repeated.conditions {
        let layer = &node.name;
        let first = first.tokens();
        let next = next.tokens();
        let max_iterations = count(ir::Loop::MAX_ITERATIONS);
        let endless = ir::Loop::ENDLESS;
        return quote! {
            #(#before)*
            let mut goes_on = is_set(#first, memory);
            for _ in 0..#max_iterations {
                if !goes_on { break; }
                #(#calls)*
                goes_on = is_set(#next, memory);
                #(#moves)*
            }
            let outcome = if goes_on { Err(#endless) } else { Ok(()) };
            ErrorSite { operator: "while", layer: #layer }.check(outcome)
        };
    }

    let Trips::Counted {
        count: iterations,
        is_reversed,
    } = &repeated.trips
    else {
        unreachable!("a loop without conditions has a count")
    };
    let iterations = size(iterations);
    let indices = if *is_reversed {
        quote!((0..#iterations).rev())
    } else {
        quote!(0..#iterations)
    };
    let scans = !repeated.loads.is_empty() || !repeated.stores.is_empty();
    let index = if scans { quote!(index) } else { quote!(_) };
    let loads = repeated.loads.iter().map(|copy| {
        let [from, to, len] = arguments(copy);
        quote!(load_slice(#from, index, #to, #len, memory);)
    });
    let stores = repeated.stores.iter().map(|copy| {
        let [from, to, len] = arguments(copy);
        quote!(store_slice(#from, #to, index, #len, memory);)
    });
    let body = quote!(#(#loads)* #(#calls)* #(#stores)* #(#moves)*);
    let repetition = (!body.is_empty()).then(|| quote!(for #index in #indices { #body }));
    let success = success(node);
    quote!(#(#before)* #repetition #success)
}

fn arguments(copy: &SliceCopy) -> [TokenStream; 3] {
    [copy.from.tokens(), copy.to.tokens(), size(&copy.len)]
}

pub(super) fn branch_code(
    node: &Node,
    branch: &Branch,
    calls: &[Vec<TokenStream>; 2],
) -> TokenStream {
    let before = &branch.before;
    let condition = branch.condition.tokens();
    let [then, otherwise] = [0, 1].map(|index| {
        let calls = &calls[index];
        let moves = &branch.bodies[index].moves;
        quote!(#(#calls)* #(#moves)*)
    });
    let otherwise = (!otherwise.is_empty()).then(|| quote!(else { #otherwise }));
    let success = success(node);
    quote! {
        #(#before)*
        if is_set(#condition, memory) { #then } #otherwise
        #success
    }
}
