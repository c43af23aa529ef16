//! The public items: `Model`, its typed methods, and the descriptions of its inputs and outputs.

use nnbake_compiler::ir::{Graph, TensorType, Value};
use nnbake_runtime::kernels::Place;
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use super::docs::{describe, fenced, summary};
use super::identifiers;
use super::tokens::{alignment, count};
use crate::descriptor::Descriptor;
use crate::program::Program;

/// An input or an output.
struct Port<'a> {
    name: &'a str,
    ident: Ident,
    ty: &'a TensorType,
}

impl<'a> Port<'a> {
    fn list(graph: &'a Graph, ports: Vec<(&'a str, Value)>, role: &str) -> Vec<Self> {
        let idents = identifiers::distinct(ports.iter().map(|&(name, _)| name), role);
        ports
            .into_iter()
            .zip(idents)
            .map(|((name, value), ident)| Self {
                name,
                ident,
                ty: graph.ty(value),
            })
            .collect()
    }

    fn array(&self) -> TokenStream {
        let (element, len) = (
            format_ident!("{}", self.ty.element.name()),
            count(self.ty.count() * self.ty.width()),
        );
        quote!([#element; #len])
    }

    fn info(&self) -> TokenStream {
        let shape = [
            &self.ty.shape[..],
            Some(self.ty.width()).filter(|&width| width > 1).as_slice(),
        ]
        .concat();
        let name = self.name;
        let element = format_ident!("{}", self.ty.element.name().to_uppercase());
        let shape = shape.tokens();
        // An extension's scale and zero point are shown if the runtime's types hold them exactly.
        let narrowed = self.ty.extension.as_ref().and_then(|operand| {
            let (scale, zero_point) = operand
                .affine()
                .filter(|&(scale, _)| f64::from(scale as f32) == scale)?;
            Some((scale as f32, i32::try_from(zero_point).ok()?))
        });
        let affine = self.ty.per_tensor().or(narrowed);
        let quantized = affine
            .map(|affine| affine.tokens())
            .map(|arguments| quote!(.quantized #arguments));
        quote!(runtime::TensorInfo::new(#name, runtime::ElementType::#element, &#shape)#quantized)
    }
}

/// What a method returns for some ports: a reference to the only one, or a struct of them.
struct Bundle {
    ty: TokenStream,
    value: TokenStream,
}

impl Bundle {
    /// `values` has an expression for each port's index, in the order to evaluate them.
    fn new(
        name: &str,
        ports: &[Port<'_>],
        mutable: bool,
        mut values: Vec<(usize, TokenStream)>,
    ) -> Self {
        if let [only] = ports {
            let (mutability, array) = (mutable.then(|| quote!(mut)), only.array());
            return Self {
                ty: quote!(&#mutability #array),
                value: values.remove(0).1,
            };
        }
        let values = values.iter().map(|(index, value)| {
            let ident = &ports[*index].ident;
            quote!(#ident: #value)
        });
        let name = format_ident!("{name}");
        Self {
            ty: quote!(#name<'_>),
            value: quote!(#name { #(#values),* }),
        }
    }

    /// The struct, if there is one.
    fn definition(name: &str, ports: &[Port<'_>], mutable: bool) -> Option<TokenStream> {
        let (mutability, copy) = (
            mutable.then(|| quote!(mut)),
            (!mutable).then(|| quote!(Clone, Copy,)),
        );
        let fields = ports.iter().map(|port| {
            let docs = fenced(
                "In row-major order.",
                std::iter::once(format!("{:?}: {}", port.name, describe(port.ty))),
            );
            let (ident, array) = (&port.ident, port.array());
            quote!(#(#[doc = #docs])* pub #ident: &'a #mutability #array)
        });
        let (docs, name) = (
            format!(" The model's {}.", name.to_lowercase()),
            format_ident!("{name}"),
        );
        (ports.len() != 1).then(|| {
            quote! {
                #[doc = #docs]
                #[allow(dead_code)]
                #[derive(#copy Debug, PartialEq)]
                pub struct #name<'a> { #(#fields),* }
            }
        })
    }
}

/// What the `run` of every kind of model has in common.
pub(super) struct Signature {
    pub parameters: TokenStream,
    /// A slice with the bytes of each parameter.
    pub input_bytes: TokenStream,
    /// The type of the outputs, and an expression for them.
    pub outputs: TokenStream,
    pub read: TokenStream,
}

impl Signature {
    /// `read` gives an expression for the output with an index.
    pub fn new(graph: &Graph, read: impl Fn(Literal) -> TokenStream) -> Self {
        let inputs = Port::list(graph, graph.inputs(), "input");
        let (idents, arrays): (Vec<_>, Vec<_>) = inputs
            .iter()
            .map(|port| (&port.ident, port.array()))
            .unzip();
        let outputs = Port::list(graph, graph.outputs(), "output");
        let reads = (0..outputs.len())
            .map(|index| (index, read(count(index))))
            .collect();
        let Bundle { ty, value } = Bundle::new("Outputs", &outputs, false, reads);
        let input_bytes = quote!(&[#(runtime::support::bytes_of(#idents)),*]);
        Self {
            parameters: quote!(#(#idents: &#arrays),*),
            input_bytes,
            outputs: ty,
            read: value,
        }
    }
}

pub(super) fn items(program: &Program) -> TokenStream {
    let graph = &program.graph;
    let (inputs, outputs) = (
        Port::list(graph, graph.inputs(), "input"),
        Port::list(graph, graph.outputs(), "output"),
    );
    let (input_infos, output_infos) = (
        inputs.iter().map(Port::info),
        outputs.iter().map(Port::info),
    );
    let (docs, arena_bytes) = (summary(program), count(program.arena_bytes));
    let propagate = program.can_fail.then(|| quote!(?));
    let alignment = alignment(program, quote!(runtime));
    let typed = typed_methods(program, &inputs, &outputs);
    let profiled = program.is_profiled.then(|| {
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
    });
    quote! {
        /// The model's inputs, in the order that `run` takes them.
        #[allow(clippy::approx_constant)]
        pub const INPUTS: &[runtime::TensorInfo] = &[#(#input_infos),*];

        /// The model's outputs, in the order of its graph.
        #[allow(clippy::approx_constant)]
        pub const OUTPUTS: &[runtime::TensorInfo] = &[#(#output_infos),*];

        #docs
        pub struct Model {
            arena: runtime::support::Aligned<#arena_bytes, #alignment>,
        }

        #typed
        #profiled

        runtime::support::boxed_constructor!(Model);

        impl ::core::default::Default for Model {
            fn default() -> Self {
                Self::new()
            }
        }

        impl runtime::RawModel for Model {
            fn inputs(&self) -> &'static [runtime::TensorInfo] {
                INPUTS
            }

            fn outputs(&self) -> &'static [runtime::TensorInfo] {
                OUTPUTS
            }

            fn run_raw(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> ::core::result::Result<(), runtime::Error> {
                steps::PROGRAM.check(inputs, outputs)?;
                steps::all(&mut steps::PROGRAM.start(&mut self.arena.0, inputs))#propagate;
                steps::PROGRAM.copy_outputs(&self.arena.0, outputs);
                ::core::result::Result::Ok(())
            }

            fn reset(&mut self) {
                Self::reset(self);
            }
        }
    }
}

fn typed_methods(program: &Program, inputs: &[Port<'_>], outputs: &[Port<'_>]) -> TokenStream {
    let definition = Bundle::definition("Outputs", outputs, false);
    let Signature {
        parameters,
        input_bytes,
        outputs,
        read,
    } = Signature::new(
        &program.graph,
        |index| quote!(steps::PROGRAM.output(&self.arena.0, #index)),
    );
    let (outputs, read, propagate) = if program.can_fail {
        (
            quote!(::core::result::Result<#outputs, runtime::Error>),
            quote!(::core::result::Result::Ok(#read)),
            quote!(?),
        )
    } else {
        (outputs, read, quote!())
    };
    let arena_len = count(program.arena_bytes);
    let reset = program
        .state
        .as_ref()
        .map(|state| count(state.flag))
        .map(|flag| quote!(self.arena.0[#flag] = 0;));
    let (inputs_definition, in_place) = (!inputs.is_empty())
        .then(|| input_access(program, inputs))
        .unzip();
    quote! {
        #inputs_definition
        #definition

        #[allow(dead_code)]
        impl Model {
            /// Makes a model of all zero bytes, so a `static` one costs no flash. A large model
            /// belongs in a `static` or on the heap, not on the stack.
            pub const fn new() -> Self {
                Self { arena: runtime::support::Aligned([0; #arena_len], []) }
            }

            /// Runs the model. Tensors are flat and in row-major order.
            #[allow(clippy::disallowed_names, clippy::too_many_arguments)]
            pub fn run(&mut self, #parameters) -> #outputs {
                steps::all(&mut steps::PROGRAM.start(&mut self.arena.0, #input_bytes))#propagate;
                #read
            }

            /// Makes the next run start from the model's initial state, if it has state.
            pub fn reset(&mut self) { #reset }

            #in_place

            /// Runs the model on the inputs that were filled in place. A run may overwrite them.
            pub fn run_in_place(&mut self) -> #outputs {
                steps::all(&mut steps::PROGRAM.start(&mut self.arena.0, &[]))#propagate;
                #read
            }
        }
    }
}

/// Any struct of the inputs, and the method that lends them out.
fn input_access(program: &Program, inputs: &[Port<'_>]) -> (TokenStream, TokenStream) {
    // Each is split off the front of the arena, so they are taken in the order of their offsets.
    let mut order: Vec<_> = (0..inputs.len()).collect();
    order.sort_by_key(|&index| match program.input_places[index] {
        Place::Arena(offset) | Place::Borrowed { arena: offset, .. } | Place::Constant(offset) => {
            offset
        }
    });
    let takes = order.into_iter().map(|index| (index, count(index)));
    let takes = takes.map(|(index, literal)| {
        (
            index,
            quote!(steps::PROGRAM.take_input(#literal, &mut rest)),
        )
    });
    let definition = Bundle::definition("Inputs", inputs, true).unwrap_or_default();
    let Bundle { ty, value } = Bundle::new("Inputs", inputs, true, takes.collect());
    let method = if inputs.len() == 1 {
        quote!(input_mut)
    } else {
        quote!(inputs_mut)
    };
    let method = quote! {
        /// The model's own room for its input. Fill all of it before each `run_in_place`, which saves a copy.
        pub fn #method(&mut self) -> #ty {
            let mut rest = (0, self.arena.0.as_mut_slice());
            #value
        }
    };
    (definition, method)
}
