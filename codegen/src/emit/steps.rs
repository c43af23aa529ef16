//! A named function for each step, and one that calls them all.

use nnbake_compiler::ir::{Body, Graph, Op, Value};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::{count, debug_tokens, extension, loops, tokens};
use crate::lower::{Action, Call, Program, Repeat, State, Step};

pub(super) fn items(program: &Program) -> TokenStream {
    let mut functions = Vec::new();
    let steps = sequence(program, &program.graph, &program.steps, "", &mut functions);
    let (load, store) =
        program.state.as_ref().map_or_else(Default::default, |State { flag, load, store }| {
            let (flag, load) = (count(*flag), calls(load));
            (quote!(if set_first_time(#flag, memory) { #load }), calls(store))
        });
    let body = quote!(#load #(#steps)* #store);
    let memory = if body.is_empty() { quote!(_) } else { quote!(memory) };
    let (result, end) = program.can_fail.then(|| (quote!(-> Result<(), Error>), quote!(Ok(())))).unzip();
    let profiled = program.is_profiled.then(|| {
        quote! {
            pub(super) fn profiled(memory: &mut Memory<'_>, tick: &mut dyn FnMut(&[u8])) #result {
                #load
                tick(memory.arena());
                #(#steps tick(memory.arena());)*
                #store
                #end
            }
        }
    });
    quote! {
        pub(super) fn all(#memory: &mut Memory<'_>) #result {
            #body
            #end
        }

        #profiled

        #(#functions)*
    }
}

/// The calls of some steps, whose own functions go to `functions`. Their numbers start with `prefix`.
fn sequence(
    program: &Program,
    graph: &Graph,
    steps: &[Step],
    prefix: &str,
    functions: &mut Vec<TokenStream>,
) -> Vec<TokenStream> {
    let call = |(index, step): (usize, &Step)| {
        let op = &graph.node(step.node).op;
        let (name, docs) = (format_ident!("{}_{prefix}{index}", op.name()), docs(graph, step));
        let body = match (&step.action, op) {
            (Action::Kernel(call), _) => calls(std::slice::from_ref(call)),
            (Action::Deferred, _) => return quote!(),
            // Its result is in place already.
            (Action::Copies(copies), _) if copies.is_empty() => return quote!(),
            (Action::Copies(copies), _) => calls(copies),
            (Action::Loop { nest, operands, output }, _) => {
                loops::nest(graph, step.node, nest, operands, *output)
            }
            (Action::Fold { fold, input, output }, _) => loops::fold(graph, step.node, fold, *input, *output),
            (Action::Check { input, output }, _) => {
                let (layer, len) = (&graph.node(step.node).name, count(graph.ty(step.node.into()).count()));
                let (input, output) = (debug_tokens(input), count(*output));
                quote!(Site { operator: "index", layer: #layer }.check(check_indices(#input, #output, #len, memory)))
            }
            (Action::Repeat(repeat), _) => {
                let Repeat { body, steps, condition, before, begin, end } = &**repeat;
                let steps = sequence(program, body, steps, &format!("{prefix}{index}_"), functions);
                let (condition, before, begin, end) =
                    (count(*condition), calls(before), calls(begin), calls(end));
                let turns = count(Body::MAX_TURNS);
                let layer = &graph.node(step.node).name;
                let endless = Body::ENDLESS;
                quote! {
                    #before
                    for _ in 0..#turns {
                        if !is_set(#condition, memory) { break; }
                        #begin #(#steps)* #end
                    }
                    let outcome = if is_set(#condition, memory) { Err(#endless) } else { Ok(()) };
                    Site { operator: "while", layer: #layer }.check(outcome)
                }
            }
            (Action::Extension(places), Op::Extension(call)) => {
                extension::body(program, step.node, call, places)
            }
            (Action::Extension(_), _) => unreachable!("only an extension's node is lowered so"),
        };
        let (result, propagate) = op.can_fail().then(|| (quote!(-> Result<(), Error>), quote!(?))).unzip();
        functions.push(quote!(#docs fn #name(memory: &mut Memory<'_>) #result { #body }));
        quote!(#name(memory)#propagate;)
    };
    steps.iter().enumerate().map(call).collect()
}

fn calls(calls: &[Call]) -> TokenStream {
    let call = |call: &Call| {
        let (function, descriptor) = (tokens(&call.function), tokens(&call.descriptor));
        quote!(#function(&#descriptor, memory);)
    };
    calls.iter().map(call).collect()
}

/// The layer's name and types, which the quotes, escapes and code span keep inert.
fn docs(graph: &Graph, step: &Step) -> TokenStream {
    let inert = |text: String| text.replace('`', "\\u{60}");
    let types = |values: Vec<Value>| {
        inert(values.into_iter().map(|value| graph.ty(value).to_string()).collect::<Vec<_>>().join(", "))
    };
    let (operands, results) = (types(graph.operands(step.node)), types(graph.results(step.node).collect()));
    let line =
        format!(" `{}`: `{operands} -> {results}`", inert(format!("{:?}", graph.node(step.node).name)));
    quote!(#[doc = #line])
}
