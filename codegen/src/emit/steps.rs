//! A named function for each step, and one that calls them all.

use nnbake_compiler::ir::{Body, Graph, Op, Value};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};

use super::tokens::count;
use super::{extension, loops};
use crate::descriptor::Descriptor;
use crate::program::{Action, Program, State, Step, While};

pub(super) fn items(program: &Program) -> TokenStream {
    let mut functions = Functions {
        program,
        items: Vec::new(),
    };
    let steps = functions.calls(&program.graph, &program.steps, "");
    let functions = functions.items;
    let load = program.state.as_ref().map(|State { flag, load, .. }| {
        let flag = count(*flag);
        quote!(if set_first_time(#flag, memory) { #(#load)* })
    });
    let store = program
        .state
        .as_ref()
        .map(|State { store, .. }| quote!(#(#store)*));
    let body = quote!(#load #(#steps)* #store);
    let memory = if body.is_empty() {
        quote!(_)
    } else {
        quote!(memory)
    };
    let result = program.can_fail.then(|| quote!(-> Result<(), Error>));
    let end = program.can_fail.then(|| quote!(Ok(())));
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

/// Collects the function of each step, those in the bodies of loops too.
struct Functions<'a> {
    program: &'a Program,
    items: Vec<TokenStream>,
}

impl Functions<'_> {
    /// A statement for each step. The numbers of their functions start with `prefix`.
    fn calls(&mut self, graph: &Graph, steps: &[Step], prefix: &str) -> Vec<TokenStream> {
        steps
            .iter()
            .enumerate()
            .map(|(index, step)| self.call(graph, step, &format!("{prefix}{index}")))
            .collect()
    }

    fn call(&mut self, graph: &Graph, step: &Step, number: &str) -> TokenStream {
        let body = self.body(graph, step, number);
        // Its result is in place already.
        if body.is_empty() {
            return body;
        }
        let op = &graph.node(step.first_node()).op;
        let name = format_ident!("{}_{number}", op.name());
        let docs = docs(graph, step);
        let result = op.can_fail().then(|| quote!(-> Result<(), Error>));
        self.items
            .push(quote!(#docs fn #name(memory: &mut Memory<'_>) #result { #body }));
        let propagate = op.can_fail().then(|| quote!(?));
        quote!(#name(memory)#propagate;)
    }

    fn body(&mut self, graph: &Graph, step: &Step, number: &str) -> TokenStream {
        let id = step.node;
        let layer = &graph.node(id).name;
        match &step.action {
            Action::Kernel(call) => call.to_token_stream(),
            Action::Copies(copies) => quote!(#(#copies)*),
            Action::Loops(nest) => loops::nest(graph, id, nest),
            Action::Fold {
                fold,
                method,
                input,
                output,
            } => loops::fold(graph, id, fold, *method, *input, *output),
            Action::Check { input, output } => {
                let input = input.tokens();
                let [output, len] = [*output, graph.ty(id.into()).count()].map(count);
                quote!(Site { operator: "index", layer: #layer }.check(check_indices(#input, #output, #len, memory)))
            }
            Action::While(repeat) => {
                let While {
                    body,
                    steps,
                    condition,
                    before,
                    begin,
                    end,
                } = &**repeat;
                let steps = self.calls(body, steps, &format!("{number}_"));
                let [condition, limit] = [*condition, Body::MAX_ITERATIONS].map(count);
                let endless = Body::ENDLESS;
                quote! {
                    #(#before)*
                    for _ in 0..#limit {
                        if !is_set(#condition, memory) { break; }
                        #(#begin)* #(#steps)* #(#end)*
                    }
                    let outcome = if is_set(#condition, memory) { Err(#endless) } else { Ok(()) };
                    Site { operator: "while", layer: #layer }.check(outcome)
                }
            }
            Action::Extension(places) => {
                let Op::Extension(call) = &graph.node(id).op else {
                    unreachable!("only an extension has this action")
                };
                extension::body(self.program, id, call, places)
            }
        }
    }
}

/// The layers' names and types, which the quotes, escapes and code span keep inert.
fn docs(graph: &Graph, step: &Step) -> TokenStream {
    let inert = |text: String| text.replace('`', "\\u{60}");
    let types = |values: Vec<Value>| {
        inert(
            values
                .into_iter()
                .map(|value| graph.ty(value).to_string())
                .collect::<Vec<_>>()
                .join(", "),
        )
    };
    let operands = types(graph.operands(step.first_node()));
    let results = types(graph.results(step.node).collect());
    let names: Vec<_> = step
        .nodes()
        .map(|id| inert(format!("{:?}", graph.node(id).name)))
        .collect();
    let line = format!(" `{}`: `{operands} -> {results}`", names.join(", "));
    quote!(#[doc = #line])
}
