//! What only a model with ranges has: `Dimensions`, a `run` over slices, and the checks of its sizes.

use nnbake_compiler::ir::{Graph, Range, RangeSet, Requirement, Size, Value};
use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::docs::text_block;
use super::identifiers;
use super::model::{Interface, Receiver, constructor, propagate};
use super::ports::{Ports, Returned, RunSignature};
use super::sizes::{signed, size};
use super::tokens::count;
use crate::program::{KeptSize, Program};

pub(super) fn interface(program: &Program, inputs: &Ports<'_>) -> Interface {
    let ranges = program.graph.given_ranges();
    let names = field_names(&program.graph);
    let fields = ranges.iter().zip(&names).map(|(range, name)| {
        let docs = text_block(
            "Its sizes are",
            &[format!("{:?}: {}", range.name, range.sizes_text())],
        );
        quote!(#(#[doc = #docs])* pub #name: usize)
    });
    let dimensions_struct = quote! {
        /// The sizes of one run.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Dimensions { #(#fields),* }
    };

    let Receiver {
        generics,
        parameters: receiver,
        parts,
    } = Receiver::new(program, inputs);
    let borrow_output =
        |index| quote!(#parts.output_slice(&self.arena.0, #index, lengths_[#index]));
    let RunSignature {
        parameters,
        input_bytes,
        outputs,
    } = RunSignature::new(&program.graph, borrow_output);
    let Returned { ty, value } = outputs;
    let (dimensions, given_sizes) = dimensions_parameter(&program.graph, inputs);
    let new = constructor(program);
    let propagate = propagate(program);
    let reset = program.state.as_ref().map(|state| {
        let end = state.flag + 1 + state.kept_sizes.len() * size_of::<u32>();
        let [flag, end] = [state.flag, end].map(count);
        quote!(self.arena.0[#flag..#end].fill(0);)
    });
    let methods = quote! {
        #[allow(dead_code, unused_variables, mismatched_lifetime_syntaxes, clippy::pedantic)]
        impl Model {
            #new

            /// Runs the model. Tensors are flat and in row-major order, in the shapes that the
            /// dimensions give them. An error leaves the state as it was.
            #[allow(clippy::disallowed_names, clippy::too_many_arguments)]
            pub fn run #generics(#receiver, #dimensions: Dimensions, #parameters)
                -> ::core::result::Result<#ty, runtime::Error> {
                let inputs_: &[&[u8]] = #input_bytes;
                let ranges_ = steps::sizes(&self.arena.0, #given_sizes, inputs_)?;
                let ranges_ = steps::all(&mut #parts.start(&mut self.arena.0, inputs_), ranges_)#propagate;
                let lengths_ = steps::output_bytes(ranges_);
                ::core::result::Result::Ok(#value)
            }

            /// Makes the next run start from the model's initial state, if it has state.
            pub fn reset(&mut self) { #reset }
        }
    };
    Interface {
        arguments_struct: Some(dimensions_struct),
        methods,
        profiled: program.is_profiled.then(|| for_command_line(program)),
        raw_model: None,
    }
}

fn field_names(graph: &Graph) -> Vec<Ident> {
    let ranges = graph.given_ranges().into_iter();
    identifiers::distinct(ranges.map(|range| range.name.as_str()), "dimension")
}

/// The name of the parameter of `run` that has the `Dimensions`, and a slice of its fields.
pub(super) fn dimensions_parameter(
    graph: &Graph,
    inputs: &Ports<'_>,
) -> (TokenStream, TokenStream) {
    // Only a keyword gives an input a name that ends in `_`.
    let parameter = if inputs.has_ident("dimensions") {
        quote!(dimensions_)
    } else {
        quote!(dimensions)
    };
    let names = field_names(graph);
    let sizes = quote!(&[#(#parameter.#names),*]);
    (parameter, sizes)
}

/// The method through which the `nnbake` program runs a model, and a `GpuModel` a stage.
pub(super) fn run_sized(program: &Program) -> TokenStream {
    let propagate = propagate(program);
    quote! {
        #[allow(clippy::pedantic)]
        impl Model {
            /// Runs the model on bytes. `sizes` has one for each field of `Dimensions`. An output
            /// whose size depends on the data fills only the start of its slice.
            pub fn run_sized(&mut self, sizes: &[usize], inputs: &[&[u8]], outputs: &mut [&mut [u8]])
                -> ::core::result::Result<(), runtime::Error> {
                let ranges = steps::sizes(&self.arena.0, sizes, inputs)?;
                let ranges = steps::all(&mut steps::PROGRAM.start(&mut self.arena.0, inputs), ranges)#propagate;
                for (index, len) in steps::output_bytes(ranges).into_iter().enumerate() {
                    outputs[index][..len].copy_from_slice(steps::PROGRAM.output_slice(&self.arena.0, index, len));
                }
                ::core::result::Result::Ok(())
            }
        }
    }
}

/// The methods through which the `nnbake` program runs a model, and watches each step.
fn for_command_line(program: &Program) -> TokenStream {
    let run_sized = run_sized(program);
    let propagate = propagate(program);
    quote! {
        #run_sized

        impl Model {
            /// Calls `tick` with the arena before the first step and after each.
            pub fn run_profiled(&mut self, sizes: &[usize], inputs: &[&[u8]], tick: &mut dyn FnMut(&[u8]))
                -> ::core::result::Result<(), runtime::Error> {
                let ranges = steps::sizes(&self.arena.0, sizes, inputs)?;
                steps::profiled(&mut steps::PROGRAM.start(&mut self.arena.0, inputs), ranges, tick)#propagate;
                ::core::result::Result::Ok(())
            }
        }
    }
}

/// For the module `steps`, whose formulas are printed plainly.
pub(super) fn allowed_lints(program: &Program) -> Option<TokenStream> {
    let lints = quote! {
        #[allow(
            unused_imports, unused_parens, unused_variables, clippy::double_parens, clippy::identity_op,
            clippy::manual_memcpy, clippy::needless_range_loop, clippy::unnecessary_cast, clippy::precedence,
            clippy::manual_div_ceil, clippy::manual_clamp, clippy::map_identity, clippy::manual_midpoint
        )]
    };
    (!program.graph.ranges.is_empty()).then_some(lints)
}

fn kept_sizes(program: &Program) -> &[KeptSize] {
    program
        .state
        .as_ref()
        .map_or(&[], |state| &state.kept_sizes)
}

/// What the module `steps` has for ranges. `sizes` makes all checks that come before a run.
pub(super) fn step_items(program: &Program) -> Option<TokenStream> {
    let graph = &program.graph;
    if graph.ranges.is_empty() {
        return None;
    }
    let [range_count, output_count] = [graph.ranges.len(), graph.outputs().len()].map(count);
    let checked_ranges = checked_ranges(graph, &|range| {
        let mut all_kept = kept_sizes(program).iter();
        let offset = count(all_kept.find(|kept| kept.range == range.index)?.offset);
        Some(quote!(kept_size(arena, #offset)))
    });
    let output_bytes = byte_counts(graph, graph.output_values());
    let functions = graph.takes_sizes().then(|| {
        quote! {
            pub(super) fn sizes(arena: &[u8], given: &[usize], inputs: &[&[u8]]) -> Result<Ranges, Error> {
                #checked_ranges
                Ok(ranges)
            }

            pub(super) fn output_bytes(ranges: Ranges) -> [usize; #output_count] {
                #output_bytes
            }
        }
    });
    Some(quote! {
        use super::runtime::ranges::*;

        /// The size of each range in a run.
        type Ranges = [i64; #range_count];

        #functions
    })
}

/// Statements that make all checks of `given` and `inputs` before a run, and define `ranges`. `kept`
/// gives an `Option<i64>` for a range that a state has.
pub(super) fn checked_ranges(
    graph: &Graph,
    kept: &dyn Fn(&Range) -> Option<TokenStream>,
) -> TokenStream {
    let sizes = graph
        .ranges
        .iter()
        .map(|range| size_in_run(graph, range, kept(range)));
    let requirements = graph.first_requirements().map(require);
    let input_bytes = byte_counts(graph, graph.input_values());
    quote! {
        let ranges = [#(#sizes),*];
        #(#requirements)*
        check_lengths(inputs, &#input_bytes)?;
    }
}

fn require(requirement: &Requirement) -> TokenStream {
    let Requirement {
        margin,
        layer,
        reason,
    } = requirement;
    let margin = signed(margin);
    quote!(require(#margin, #layer, #reason)?;)
}

/// The body of a function that returns `ranges` with the size that a step measures, after those in
/// `earlier`. `size` is an expression for it.
pub(super) fn measure(
    graph: &Graph,
    layer: &str,
    range: &Range,
    earlier: RangeSet,
    size: &TokenStream,
) -> TokenStream {
    let [index, least, greatest] = [range.index, range.least, range.greatest].map(count);
    let overflow = range.overflow();
    let requirements = graph
        .requirements_after(range, earlier)
        .into_iter()
        .map(require);
    quote! {
        ranges[#index] = #size;
        require(min(ranges[#index] - #least, #greatest - ranges[#index]), #layer, #overflow)?;
        #(#requirements)*
        Ok(ranges)
    }
}

/// The size that the caller gives, once it is checked. A range along which states grow has the size
/// that the last run left.
fn size_in_run(graph: &Graph, range: &Range, kept: Option<TokenStream>) -> TokenStream {
    if range.is_measured {
        return quote!(0);
    }
    let kept = kept.unwrap_or(quote!(None));
    let given = graph.given_ranges();
    let Some(position) = given.iter().position(|other| other.index == range.index) else {
        return quote!(#kept.unwrap_or(0));
    };
    let name = &range.name;
    let position = count(position);
    let [least, greatest, step] = [range.least, range.greatest, range.step].map(count);
    quote! {
        Range { name: #name, least: #least, greatest: #greatest, step: #step }
            .check(given[#position], #kept)?
    }
}

fn byte_counts(graph: &Graph, values: Vec<Value>) -> TokenStream {
    let counts = values
        .into_iter()
        .map(|value| size(&graph.ty(value).byte_count()));
    quote!([#(#counts),*])
}

/// The statements that note the sizes of the stored states.
pub(super) fn keep_sizes(program: &Program) -> TokenStream {
    let statements = kept_sizes(program).iter().map(|kept| {
        let range = &program.graph.ranges[kept.range];
        let next = program.graph.next_size(range).unwrap_or(Size::of(range));
        let next = signed(&next);
        let offset = count(kept.offset);
        quote!(keep_size(#offset, #next, memory);)
    });
    quote!(#(#statements)*)
}
