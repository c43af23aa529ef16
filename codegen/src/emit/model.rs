//! The public items: `Model`, its methods, and the descriptions of its inputs and outputs.

use nnbake_runtime::kernels::Place;
use proc_macro2::TokenStream;
use quote::quote;

use super::docs::summary;
use super::ports::{Ports, Returned, RunSignature};
use super::tokens::{alignment, count};
use crate::program::Program;

/// The items that differ with whether a model has ranges.
pub(super) struct Interface {
    /// `Inputs` or `Dimensions`.
    pub arguments_struct: Option<TokenStream>,
    pub methods: TokenStream,
    pub profiled: Option<TokenStream>,
    pub raw_model: Option<TokenStream>,
}

pub(super) fn items(program: &Program) -> TokenStream {
    let inputs = Ports::inputs(&program.graph);
    let outputs = Ports::outputs(&program.graph);
    let input_infos = inputs.tensor_infos();
    let output_infos = outputs.tensor_infos();
    let docs = summary(program);
    let arena_bytes = count(program.arena_bytes);
    let alignment = alignment(program, quote!(runtime));
    let seed = seed_method(program);
    let kept_parts = program.state.iter().flat_map(|state| &state.parts);
    let kept_parts = kept_parts.map(|part| [part.start, part.len()].map(count));
    let kept_parts = kept_parts.map(|[offset, len]| quote!([#offset, #len]));
    let outputs_struct = outputs.struct_definition();
    let interface = if !program.graph.takes_sizes() {
        Interface {
            arguments_struct: inputs.struct_definition().filter(|_| inputs.len() > 0),
            methods: methods(program, &inputs),
            profiled: program.is_profiled.then(|| run_profiled(program)),
            raw_model: Some(raw_model(program)),
        }
    } else {
        super::ranged_model::interface(program, &inputs)
    };
    let Interface {
        arguments_struct,
        methods,
        profiled,
        raw_model,
    } = interface;
    quote! {
        /// The model's inputs, in the order that `run` takes them.
        #[allow(clippy::approx_constant, clippy::pedantic)]
        pub const INPUTS: &[runtime::TensorInfo] = #input_infos;

        /// The model's outputs, in the order of its graph.
        #[allow(clippy::approx_constant, clippy::pedantic)]
        pub const OUTPUTS: &[runtime::TensorInfo] = #output_infos;

        #docs
        #[allow(clippy::pedantic)]
        pub struct Model {
            arena: runtime::support::Aligned<#arena_bytes, #alignment>,
        }

        #arguments_struct
        #outputs_struct
        #methods
        #seed
        #profiled

        runtime::support::boxed_constructor!(Model);
        runtime::support::kept_parts!(Model, [#(#kept_parts),*]);

        impl ::core::default::Default for Model {
            fn default() -> Self {
                Self::new()
            }
        }

        #raw_model
    }
}

/// The method `seed`, if the model draws random numbers.
fn seed_method(program: &Program) -> Option<TokenStream> {
    let generator = program.state.as_ref()?.generator.as_ref()?;
    let [seed, state] = [generator.seed, generator.state].map(count);
    Some(quote! {
        #[allow(dead_code, clippy::pedantic)]
        impl Model {
            /// Starts the model's random numbers afresh, from a seed that `reset` then returns to. A new
            /// model has the seed 0.
            pub fn seed(&mut self, seed: u64) {
                for offset in [#seed, #state] {
                    self.arena.0[offset..][..8].copy_from_slice(&seed.to_le_bytes());
                }
            }
        }
    })
}

/// The implementation of `RawModel`. With external weights, it is for a model together with them.
fn raw_model(program: &Program) -> TokenStream {
    let propagate = propagate(program);
    let methods = |model: TokenStream, parts: TokenStream| {
        quote! {
            fn inputs(&self) -> &'static [runtime::TensorInfo] {
                INPUTS
            }

            fn outputs(&self) -> &'static [runtime::TensorInfo] {
                OUTPUTS
            }

            fn run_raw(
                &mut self,
                inputs: &[&[u8]],
                outputs: &mut [&mut [u8]]
            ) -> ::core::result::Result<(), runtime::Error> {
                #parts.check(inputs, outputs)?;
                steps::all(&mut #parts.start(&mut #model.arena.0, inputs))#propagate;
                #parts.copy_outputs(&#model.arena.0, outputs);
                ::core::result::Result::Ok(())
            }

            fn reset(&mut self) {
                Model::reset(#model);
            }
        }
    };
    if !program.has_external_weights {
        let methods = methods(quote!(self), quote!(steps::PROGRAM));
        return quote!(impl runtime::RawModel for Model { #methods });
    }
    let methods = methods(quote!(self.model), quote!(steps::program(self.weights)));
    quote! {
        #[allow(dead_code)]
        impl Model {
            /// The model with its weights, as bytes in and bytes out.
            pub fn raw<'a>(&'a mut self, weights: Weights<'a>) -> impl runtime::RawModel + 'a {
                Raw { model: self, weights }
            }
        }

        #[allow(dead_code)]
        struct Raw<'a> {
            model: &'a mut Model,
            weights: Weights<'a>,
        }

        impl runtime::RawModel for Raw<'_> { #methods }
    }
}

/// How the methods that run a model get at its weights.
pub(super) struct Receiver {
    pub generics: TokenStream,
    /// `self`, and any weights.
    pub parameters: TokenStream,
    /// An expression for the runtime's `Program`.
    pub parts: TokenStream,
}

impl Receiver {
    pub fn new(program: &Program, inputs: &Ports<'_>) -> Self {
        if !program.has_external_weights {
            return Self {
                generics: quote!(),
                parameters: quote!(&mut self),
                parts: quote!(steps::PROGRAM),
            };
        }
        // Only a keyword gives an input a name that ends like the second.
        let weights = if inputs.has_ident("weights") {
            quote!(weights_)
        } else {
            quote!(weights)
        };
        Self {
            // An output may be one of the weights.
            generics: quote!(<'a>),
            parameters: quote!(&'a mut self, #weights: Weights<'a>),
            parts: quote!(steps::program(#weights)),
        }
    }
}

/// The `?` after a call of the steps, if they can fail.
pub(super) fn propagate(program: &Program) -> Option<TokenStream> {
    program.can_fail.then(|| quote!(?))
}

pub(super) fn constructor(program: &Program) -> TokenStream {
    let arena_bytes = count(program.arena_bytes);
    quote! {
        /// Makes a model of all zero bytes, so a `static` one costs no flash. A large model
        /// belongs in a `static` or on the heap, not on the stack.
        pub const fn new() -> Self {
            Self { arena: runtime::support::Aligned([0; #arena_bytes], []) }
        }
    }
}

/// The inherent methods of `Model`.
fn methods(program: &Program, inputs: &Ports<'_>) -> TokenStream {
    let Receiver {
        generics,
        parameters: receiver,
        parts,
    } = Receiver::new(program, inputs);
    let borrow_output = |index| quote!(#parts.output(&self.arena.0, #index));
    let RunSignature {
        parameters,
        input_bytes,
        outputs,
    } = RunSignature::new(&program.graph, borrow_output);
    let Returned {
        ty: mut result_type,
        value: mut result,
    } = outputs;
    if program.can_fail {
        result_type = quote!(::core::result::Result<#result_type, runtime::Error>);
        result = quote!(::core::result::Result::Ok(#result));
    }
    let propagate = propagate(program);
    let new = constructor(program);
    let reset = program.state.as_ref().map(|state| {
        let flag = count(state.flag);
        quote!(self.arena.0[#flag] = 0;)
    });
    let inputs_mut = inputs_mut(program, inputs);
    let in_steps = program.graph.ranges.is_empty().then(|| {
        let code = step_code(program);
        quote! {
            /// The same, one step at a time.
            #[inline]
            pub fn run_in_steps #generics(#receiver) -> runtime::Steps<'_, #result_type> {
                #parts.steps(&mut self.arena.0, #code)
            }
        }
    });
    quote! {
        #[allow(dead_code, mismatched_lifetime_syntaxes, clippy::pedantic)]
        impl Model {
            #new

            /// Runs the model. Tensors are flat and in row-major order.
            #[allow(clippy::disallowed_names, clippy::too_many_arguments)]
            pub fn run #generics(#receiver, #parameters) -> #result_type {
                steps::all(&mut #parts.start(&mut self.arena.0, #input_bytes))#propagate;
                #result
            }

            /// Makes the next run start from the model's initial state, if it has state.
            pub fn reset(&mut self) { #reset }

            #inputs_mut

            /// Runs the model on the inputs that were filled in place. A run may overwrite them.
            pub fn run_in_place #generics(#receiver) -> #result_type {
                steps::all(&mut #parts.start(&mut self.arena.0, &[]))#propagate;
                #result
            }

            #in_steps
        }
    }
}

/// An expression for the runtime's `StepCode`.
fn step_code(program: &Program) -> TokenStream {
    let step_count = count(program.steps.len().max(1));
    let has_state = program.state.is_some();
    let borrow_output = |index| quote!(program.output(arena, #index));
    let outputs = RunSignature::new(&program.graph, borrow_output)
        .outputs
        .value;
    let result = if program.can_fail {
        quote!(|program, arena, outcome| outcome.map(|()| #outputs))
    } else {
        quote!(|program, arena, _| #outputs)
    };
    quote! {
        runtime::support::StepCode { count: #step_count, has_state: #has_state, step: steps::one, result: #result }
    }
}

/// The method that lends out the inputs' buffers, if there are any.
fn inputs_mut(program: &Program, inputs: &Ports<'_>) -> Option<TokenStream> {
    let method = match inputs.len() {
        0 => return None,
        1 => quote!(input_mut),
        _ => quote!(inputs_mut),
    };
    // Each is split off the front of the arena, so they are taken in the order of their offsets.
    let mut order: Vec<_> = (0..inputs.len()).collect();
    order.sort_by_key(|&index| match program.input_places[index] {
        Place::Arena(offset) | Place::Borrowed { arena: offset, .. } | Place::Constant(offset) => {
            offset
        }
    });
    let take = |index| quote!(steps::PROGRAM.take_input(#index, &mut rest));
    let Returned { ty, value } = inputs.returned(order, take);
    Some(quote! {
        /// The model's own room for its input. Fill all of it before each `run_in_place`, which
        /// saves a copy.
        pub fn #method(&mut self) -> #ty {
            let mut rest = (0, self.arena.0.as_mut_slice());
            #value
        }
    })
}

/// The method through which `nnbake bench` and `nnbake verify` watch each step.
fn run_profiled(program: &Program) -> TokenStream {
    let propagate = propagate(program);
    quote! {
        impl Model {
            /// Calls `tick` with the arena before the first step and after each.
            pub fn run_profiled(&mut self, inputs: &[&[u8]], tick: &mut dyn FnMut(&[u8]))
                -> ::core::result::Result<(), runtime::Error> {
                steps::profiled(&mut steps::PROGRAM.start(&mut self.arena.0, inputs), tick)#propagate;
                ::core::result::Result::Ok(())
            }
        }
    }
}
