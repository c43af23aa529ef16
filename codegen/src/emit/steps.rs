//! The private module `steps`: the constants, a function for each step, and one that calls them
//! all.

use std::collections::HashMap;

use nnbake_compiler::ir::{Graph, Op, RangeSet, Size, Value};
use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};

use super::context::Context;
use super::loops::{self, LoopCode};
use super::tokens::count;
use super::{control, extension, ranged_model, sizes, weights};
use crate::descriptor::Descriptor;
use crate::program::{Action, Program, State, Step};

pub(super) fn module(program: &Program, context: &Context<'_>) -> TokenStream {
    let shared_parts = shared_parts(program, context);
    let mut writer = StepWriter {
        program,
        ranges: RangesParameter::new(program),
        functions: Vec::new(),
        shared: HashMap::new(),
        measured: 0,
    };
    let calls = writer.steps(&program.graph, &program.steps, "");
    let entry_points = entry_points(program, &calls);
    let ranged_lints = ranged_model::allowed_lints(program);
    let ranged_items = ranged_model::step_items(program);
    let functions = writer.functions.iter().map(Function::tokens);
    quote! {
        #[allow(
            clippy::approx_constant, clippy::assign_op_pattern, clippy::eq_op,
            clippy::if_same_then_else, clippy::needless_ifs, clippy::misrefactored_assign_op,
            clippy::neg_multiply, clippy::pedantic, clippy::redundant_closure
        )]
        #ranged_lints
        mod steps {
            use super::runtime::kernels::*;
            use super::runtime::support::Program;

            #ranged_items
            #shared_parts
            #entry_points
            #(#functions)*
        }
    }
}

/// The static `PROGRAM`. With external weights it lacks them, and the function `program` adds them.
fn shared_parts(program: &Program, context: &Context<'_>) -> TokenStream {
    let (item, constants) = match weights::embed(program, &program.constants, &context.weights) {
        Some(embedded) => (embedded.item, embedded.reference),
        None => {
            let function = quote! {
                pub(super) fn program(weights: super::Weights<'_>) -> Program<'_> {
                    Program { constants: weights.0, ..PROGRAM }
                }
            };
            (function, quote!(&[]))
        }
    };
    let input_places = program.input_places.tokens();
    let output_places = program.output_places.tokens();
    quote! {
        #item

        pub(super) static PROGRAM: Program<'_> = Program {
            constants: #constants,
            inputs: super::INPUTS,
            outputs: super::OUTPUTS,
            input_places: &#input_places,
            output_places: &#output_places,
        };
    }
}

/// What every function of a model with ranges takes after `memory`. For another model it is empty.
#[derive(Default)]
struct RangesParameter {
    declared: TokenStream,
    passed: TokenStream,
}

impl RangesParameter {
    fn new(program: &Program) -> Self {
        if program.graph.ranges.is_empty() {
            return Self::default();
        }
        Self {
            declared: quote!(, ranges: Ranges),
            passed: quote!(, ranges),
        }
    }
}

/// How the functions that run all steps get the sizes of the ranges, and what they return.
struct EntrySignature {
    /// The parameter after `memory`, if the caller has sizes. The function then returns them, with
    /// those that it has measured.
    ranges: Option<TokenStream>,
    /// Otherwise the variable, if there is anything to measure.
    declaration: Option<TokenStream>,
    return_type: Option<TokenStream>,
    return_ok: Option<TokenStream>,
}

impl EntrySignature {
    fn new(program: &Program) -> Self {
        let graph = &program.graph;
        let mutability = graph.measures().next().map(|_| quote!(mut));
        let (return_type, return_ok) = match (graph.takes_sizes(), program.can_fail) {
            (true, true) => Some((quote!(-> Result<Ranges, Error>), quote!(Ok(ranges)))),
            (true, false) => Some((quote!(-> Ranges), quote!(ranges))),
            (false, true) => Some((quote!(-> Result<(), Error>), quote!(Ok(())))),
            (false, false) => None,
        }
        .unzip();
        let has_own_ranges = !graph.takes_sizes() && !graph.ranges.is_empty();
        Self {
            ranges: graph
                .takes_sizes()
                .then(|| quote!(, #mutability ranges: Ranges)),
            declaration: has_own_ranges.then(|| quote!(let mut ranges: Ranges = [0; _];)),
            return_type,
            return_ok,
        }
    }
}

/// The functions `all` and `one`, and if asked for `profiled`. `calls` has a statement for each step.
fn entry_points(program: &Program, calls: &[TokenStream]) -> TokenStream {
    let mut load_state = TokenStream::new();
    let mut store_state = TokenStream::new();
    if let Some(State {
        flag, load, store, ..
    }) = &program.state
    {
        let flag = count(*flag);
        load_state = quote!(if set_first_time(#flag, memory) { #(#load)* });
        let keep_sizes = ranged_model::keep_sizes(program);
        store_state = quote!(#(#store)* #keep_sizes);
    }
    let EntrySignature {
        ranges,
        declaration,
        return_type,
        return_ok,
    } = EntrySignature::new(program);

    let body = quote!(#load_state #(#calls)* #store_state);
    let parameter = if body.is_empty() {
        quote!(_)
    } else {
        quote!(memory)
    };
    let mut functions = quote! {
        pub(super) fn all(#parameter: &mut Memory<'_> #ranges) #return_type {
            #declaration
            #body
            #return_ok
        }
    };
    if program.graph.ranges.is_empty() {
        functions.extend(one_step(calls, &load_state, &store_state));
    }
    if program.is_profiled {
        functions.extend(quote! {
            pub(super) fn profiled(memory: &mut Memory<'_> #ranges, tick: &mut dyn FnMut(&[u8])) #return_type {
                #declaration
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

/// The function that runs the step with an index. It is `inline`, so only a crate that calls it compiles it.
fn one_step(calls: &[TokenStream], before: &TokenStream, after: &TokenStream) -> TokenStream {
    let last = calls.len().saturating_sub(1);
    let arms = (0..=last).filter_map(|index| {
        let before = (index == 0).then_some(before);
        let after = (index == last).then_some(after);
        let call = calls.get(index);
        let body = quote!(#before #call #after);
        let index = count(index);
        (!body.is_empty()).then(|| quote!(#index => { #body }))
    });
    quote! {
        #[allow(
            dead_code, unused_variables, clippy::collapsible_match, clippy::match_single_binding, clippy::single_match
        )]
        #[inline]
        pub(super) fn one(index: usize, memory: &mut Memory<'_>) -> Result<(), Error> {
            match index {
                #(#arms)*
                _ => {}
            }
            Ok(())
        }
    }
}

/// Writes the function of each step, including those in bodies.
struct StepWriter<'a> {
    program: &'a Program,
    ranges: RangesParameter,
    functions: Vec<Function>,
    /// The index of each function of generated loops, by the text of its body.
    shared: HashMap<String, usize>,
    /// The ranges that the steps so far measure.
    measured: RangeSet,
}

struct Function {
    docs: String,
    name: Ident,
    /// All that follows the name.
    definition: TokenStream,
    callers: usize,
}

impl Function {
    fn tokens(&self) -> TokenStream {
        let Self {
            docs,
            name,
            definition,
            callers,
        } = self;
        if *callers == 1 {
            return quote!(#[doc = #docs] fn #name #definition);
        }
        let docs = format!("{docs}, and {} more like it", callers - 1);
        quote!(#[doc = #docs] #[inline(never)] fn #name #definition)
    }
}

impl StepWriter<'_> {
    /// Writes the steps' functions, whose numbers start with `prefix`. Returns a call of each.
    fn steps(&mut self, graph: &Graph, steps: &[Step], prefix: &str) -> Vec<TokenStream> {
        let mut calls = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let call = self.step(graph, step, &format!("{prefix}{index}"));
            calls.push(unless_empty(graph, step, call));
        }
        calls
    }

    /// Writes the step's function and returns its call, or nothing if its result is already in
    /// place.
    fn step(&mut self, graph: &Graph, step: &Step, number: &str) -> TokenStream {
        let id = step.node;
        let node = graph.node(id);
        let layer = &node.name;
        let body = match &step.action {
            Action::Loops(nest) => {
                return self.shared_step(graph, step, number, loops::nest(graph, id, nest));
            }
            Action::Fold {
                fold,
                method,
                input,
                output,
            } => {
                let code = loops::fold(graph, id, fold, *method, *input, *output);
                return self.shared_step(graph, step, number, code);
            }
            Action::Kernel(call) => call.to_token_stream(),
            Action::Copies(copies) => quote!(#(#copies)*),
            Action::Check { input, output } => {
                let input = input.tokens();
                let output = count(*output);
                let len = sizes::size(&graph.ty(id.into()).element_count());
                let outcome = quote!(check_indices(#input, #output, #len, memory));
                quote!(ErrorSite { operator: "index", layer: #layer }.check(#outcome))
            }
            Action::Measure {
                range,
                input,
                output,
            } => {
                let input = input.tokens();
                let output = count(*output);
                let size = quote!(measure(#input, #output, memory));
                let body = ranged_model::measure(graph, layer, range, self.measured, &size);
                self.measured |= range.as_set();
                let parameters = quote!(memory: &mut Memory<'_>, mut ranges: Ranges);
                let definition = quote!((#parameters) -> Result<Ranges, Error> { #body });
                let name = self.add_function(graph, step, number, definition);
                return quote!(ranges = #name(memory, ranges)?;);
            }
            Action::Sizes { sizes, output } => {
                let element = format_ident!("{}", graph.ty(id.into()).element.name());
                let [len, output] = [sizes.len(), *output].map(count);
                let sizes = sizes.iter().map(sizes::signed);
                quote!(*memory.output::<#element, #len>(#output).0 = [#(#sizes),*].map(|size: i64| size as #element);)
            }
            Action::Fail { reason } => {
                quote!(ErrorSite { operator: "branch", layer: #layer }.check(Err(#reason)))
            }
            Action::Loop(repeated) => {
                let body = &node.op.bodies()[0].0;
                let calls = self.steps(body, &repeated.body.steps, &format!("{number}_"));
                control::loop_code(node, repeated, &calls)
            }
            Action::Branch(branch) => {
                let calls = [0, 1].map(|index| {
                    let prefix = format!("{number}_{}_", ["then", "else"][index]);
                    self.steps(
                        &node.op.bodies()[index].0,
                        &branch.bodies[index].steps,
                        &prefix,
                    )
                });
                control::branch_code(node, branch, &calls)
            }
            Action::Extension(places) => {
                let Op::Extension(call) = &node.op else {
                    unreachable!("only an extension has this action")
                };
                extension::body(self.program, id, call, places)
            }
        };
        if body.is_empty() {
            return body;
        }
        let can_fail = node.op.can_fail();
        let return_type = can_fail.then(|| quote!(-> Result<(), Error>));
        let memory = match step.action {
            Action::Fail { .. } => quote!(_),
            _ => quote!(memory),
        };
        let ranges = &self.ranges.declared;
        let definition = quote!((#memory: &mut Memory<'_> #ranges) #return_type { #body });
        let name = self.add_function(graph, step, number, definition);
        let propagate = can_fail.then(|| quote!(?));
        let ranges = &self.ranges.passed;
        quote!(#name(memory #ranges)#propagate;)
    }

    /// Like `step`, but steps with the same code get one function. rustc takes about 10 ms for each.
    fn shared_step(
        &mut self,
        graph: &Graph,
        step: &Step,
        number: &str,
        code: LoopCode,
    ) -> TokenStream {
        let body = code.body;
        let next_index = self.functions.len();
        let index = *self.shared.entry(body.to_string()).or_insert(next_index);
        if index == next_index {
            let len = count(code.places.len());
            let places = if code.places.is_empty() {
                quote!(_)
            } else {
                quote!(places)
            };
            let ranges = &self.ranges.declared;
            let parameters =
                quote!(#places: &[Place; #len], output: usize, memory: &mut Memory<'_> #ranges);
            self.add_function(graph, step, number, quote!((#parameters) { #body }));
        } else {
            self.functions[index].callers += 1;
        }
        let name = &self.functions[index].name;
        let places = code.places.tokens();
        let output = count(code.output);
        let ranges = &self.ranges.passed;
        quote!(#name(&#places, #output, memory #ranges);)
    }

    fn add_function(
        &mut self,
        graph: &Graph,
        step: &Step,
        number: &str,
        definition: TokenStream,
    ) -> Ident {
        let name = format_ident!("{}_{number}", graph.node(step.main_node(graph)).op.name());
        self.functions.push(Function {
            docs: docs(graph, step),
            name: name.clone(),
            definition,
            callers: 1,
        });
        name
    }
}

/// The `call` of a step, for the runs in which its results have elements.
fn unless_empty(graph: &Graph, step: &Step, call: TokenStream) -> TokenStream {
    let counts = graph
        .results(step.node)
        .map(|result| graph.ty(result).element_count());
    let elements = counts.fold(Size::ZERO, |sum, count| sum + count);
    if call.is_empty() || Size::ONE.is_at_most(&elements) {
        return call;
    }
    let elements = sizes::signed(&elements);
    quote!(if #elements > 0 { #call })
}

/// A doc comment with the names and the types of the step's layers.
fn docs(graph: &Graph, step: &Step) -> String {
    let names = code_span_list(step.nodes().map(|id| format!("{:?}", graph.node(id).name)));
    let type_of = |value: Value| graph.ty(value).to_string();
    let operands = code_span_list(
        graph
            .operands(step.main_node(graph))
            .into_iter()
            .map(type_of),
    );
    let results = code_span_list(graph.results(step.node).map(type_of));
    format!(" `{names}`: `{operands} -> {results}`")
}

/// Joins texts with commas, and escapes any backtick, which would end a code span of Markdown.
fn code_span_list(texts: impl Iterator<Item = String>) -> String {
    let texts: Vec<_> = texts.collect();
    texts.join(", ").replace('`', "\\u{60}")
}
