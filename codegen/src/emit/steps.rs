//! The private module `steps`: the constants, a function for each step, and one that calls them
//! all.

use nnbake_compiler::ir::{Body, Graph, Op, Value};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};

use super::context::Context;
use super::tokens::{alignment, count};
use super::{extension, loops};
use crate::descriptor::Descriptor;
use crate::program::{Action, Program, State, Step, While};

pub(super) fn module(program: &Program, context: &Context<'_>) -> TokenStream {
    let constants = (context.embed)("", &program.constants);
    let constants_len = count(program.constants.len());
    let alignment = alignment(program, quote!(super::runtime));
    let input_places = program.input_places.tokens();
    let output_places = program.output_places.tokens();

    let mut writer = StepWriter {
        program,
        functions: Vec::new(),
    };
    let calls = writer.steps(&program.graph, &program.steps, "");
    let entry_points = entry_points(program, &calls);
    let functions = writer.functions;
    quote! {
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

            #entry_points
            #(#functions)*
        }
    }
}

/// The function `all`, and if asked for `profiled`. `calls` has a statement for each step.
fn entry_points(program: &Program, calls: &[TokenStream]) -> TokenStream {
    let mut load_state = TokenStream::new();
    let mut store_state = TokenStream::new();
    if let Some(State { flag, load, store }) = &program.state {
        let flag = count(*flag);
        load_state = quote!(if set_first_time(#flag, memory) { #(#load)* });
        store_state = quote!(#(#store)*);
    }
    let return_type = program.can_fail.then(|| quote!(-> Result<(), Error>));
    let return_ok = program.can_fail.then(|| quote!(Ok(())));

    let body = quote!(#load_state #(#calls)* #store_state);
    let parameter = if body.is_empty() {
        quote!(_)
    } else {
        quote!(memory)
    };
    let mut functions = quote! {
        pub(super) fn all(#parameter: &mut Memory<'_>) #return_type {
            #body
            #return_ok
        }
    };
    if program.is_profiled {
        functions.extend(quote! {
            pub(super) fn profiled(memory: &mut Memory<'_>, tick: &mut dyn FnMut(&[u8])) #return_type {
                #load_state
                tick(memory.arena());
                #(#calls tick(memory.arena());)*
                #store_state
                #return_ok
            }
        });
    }
    functions
}

/// Writes the function of each step, including those in the bodies of loops.
struct StepWriter<'a> {
    program: &'a Program,
    functions: Vec<TokenStream>,
}

impl StepWriter<'_> {
    /// Writes the steps' functions, whose numbers start with `prefix`. Returns a call of each.
    fn steps(&mut self, graph: &Graph, steps: &[Step], prefix: &str) -> Vec<TokenStream> {
        let mut calls = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            calls.push(self.step(graph, step, &format!("{prefix}{index}")));
        }
        calls
    }

    /// Writes the step's function and returns its call, or nothing if its result is already in
    /// place.
    fn step(&mut self, graph: &Graph, step: &Step, number: &str) -> TokenStream {
        let body = self.body(graph, step, number);
        if body.is_empty() {
            return TokenStream::new();
        }
        let op = &graph.node(step.first_node()).op;
        let name = format_ident!("{}_{number}", op.name());
        let docs = docs(graph, step);
        let return_type = op.can_fail().then(|| quote!(-> Result<(), Error>));
        let function = quote!(#docs fn #name(memory: &mut Memory<'_>) #return_type { #body });
        self.functions.push(function);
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
                let output = count(*output);
                let len = count(graph.ty(id.into()).count());
                let outcome = quote!(check_indices(#input, #output, #len, memory));
                quote!(ErrorSite { operator: "index", layer: #layer }.check(#outcome))
            }
            Action::While(while_loop) => self.while_loop(while_loop, layer, number),
            Action::Extension(places) => {
                let Op::Extension(call) = &graph.node(id).op else {
                    unreachable!("only an extension has this action")
                };
                extension::body(self.program, id, call, places)
            }
        }
    }

    fn while_loop(&mut self, while_loop: &While, layer: &str, number: &str) -> TokenStream {
        let While {
            body,
            steps,
            condition,
            before,
            begin,
            end,
        } = while_loop;
        let calls = self.steps(body, steps, &format!("{number}_"));
        let condition = count(*condition);
        let max_iterations = count(Body::MAX_ITERATIONS);
        let endless = Body::ENDLESS;
        quote! {
            #(#before)*
            for _ in 0..#max_iterations {
                if !is_set(#condition, memory) { break; }
                #(#begin)* #(#calls)* #(#end)*
            }
            let outcome = if is_set(#condition, memory) { Err(#endless) } else { Ok(()) };
            ErrorSite { operator: "while", layer: #layer }.check(outcome)
        }
    }
}

/// A doc comment with the names and the types of the step's layers.
fn docs(graph: &Graph, step: &Step) -> TokenStream {
    let names = code_span_list(step.nodes().map(|id| format!("{:?}", graph.node(id).name)));
    let type_of = |value: Value| graph.ty(value).to_string();
    let operands = code_span_list(graph.operands(step.first_node()).into_iter().map(type_of));
    let results = code_span_list(graph.results(step.node).map(type_of));
    let line = format!(" `{names}`: `{operands} -> {results}`");
    quote!(#[doc = #line])
}

/// Joins texts with commas, and escapes any backtick, which would end a code span of Markdown.
fn code_span_list(texts: impl Iterator<Item = String>) -> String {
    let texts: Vec<_> = texts.collect();
    texts.join(", ").replace('`', "\\u{60}")
}
