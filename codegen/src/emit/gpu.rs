//! The `GpuModel`: its methods, and a `Model` for each stage that stays on the CPU.

use nnbake_compiler::ir::Graph;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::context::Context;
use super::ports::{Ports, RunSignature};
use super::tokens::count;
use super::{gpu_plan, ranged_model, weights};
use crate::program::{Gpu, Program};

/// `cpu_items` prints the module of a stage on the CPU.
pub(super) fn items(
    program: &Program,
    gpu: &Gpu,
    context: &Context<'_>,
    cpu_items: fn(&Program, &Context<'_>) -> TokenStream,
) -> TokenStream {
    let mut stage_names = Vec::new();
    let mut stage_items = Vec::new();
    let mut new_stages = Vec::new();
    for (index, stage) in gpu.cpu_stages.iter().enumerate() {
        let stage_context = Context {
            weights: context.weights.with_suffix(&Gpu::stage_suffix(index)),
            extensions: context.extensions,
        };
        let name = format_ident!("stage_{index}");
        let mut items = cpu_items(stage, &stage_context);
        new_stages.push(if stage.graph.takes_sizes() {
            items.extend(ranged_model::run_sized(stage));
            quote!(gpu::sized_cpu_stage(#name::Model::boxed(), #name::Model::run_sized))
        } else {
            quote!(gpu::cpu_stage(#name::Model::boxed()))
        });
        stage_names.push(name);
        stage_items.push(items);
    }
    let methods = methods(&gpu.program.graph);
    let files = context.weights.with_suffix(Gpu::WEIGHTS_SUFFIX);
    let weights::Embedded {
        item: weights,
        reference,
    } = weights::embed(program, &gpu.program.plan.weights, &files)
        .expect("a `GpuModel` has no external weights");
    let plan = gpu_plan::expression(&gpu.program.plan, &reference);
    let sizes = gpu.program.plan.has_ranges.then(|| {
        let lints = ranged_model::allowed_lints(program);
        let function = gpu_plan::resize_function(&gpu.program);
        let graph = &gpu.program.graph;
        let (dimensions, sizes) = ranged_model::dimensions_parameter(graph, &Ports::inputs(graph));
        quote! {
            #lints
            #[allow(clippy::pedantic)]
            #function

            impl gpu::Ranged for super::GpuModel {
                type Dimensions = super::Dimensions;

                #[allow(unused_variables)]
                fn resize(&mut self, #dimensions: Self::Dimensions) -> Result<(), gpu::GpuError> {
                    resize(&mut self.0, #sizes, &[])
                }
            }
        }
    });
    quote! {
        /// The model on a GPU. Its buffers and pipelines are made once, when it is.
        pub struct GpuModel(gpu::Runner);

        #methods

        mod gpu_plan {
            extern crate std;

            use std::borrow::Cow::Borrowed;
            use std::vec;

            use super::gpu;
            // A glob would turn a missing feature `gpu` into an error for each use.
            #[allow(unused_imports)]
            use gpu::plan::{
                Binding, Buffer, Dispatch, Features, Loop, Plan, RunSizes, Stage, State, StatePlace, Transfer, Variant,
            };

            #weights
            #sizes

            impl gpu::Baked for super::GpuModel {
                fn parts() -> (Plan, vec::Vec<gpu::CpuStage>) {
                    (#plan, vec![#(#new_stages),*])
                }

                fn wrap(runner: gpu::Runner) -> Self {
                    Self(runner)
                }

                fn runner(&mut self) -> &mut gpu::Runner {
                    &mut self.0
                }
            }

            #(mod #stage_names { use super::super::runtime; #stage_items })*
        }
    }
}

fn methods(graph: &Graph) -> TokenStream {
    let RunSignature {
        mut parameters,
        input_bytes,
        outputs,
    } = RunSignature::new(graph, |index| {
        if graph.takes_sizes() {
            quote!(self.0.output_slice(#index))
        } else {
            quote!(self.0.output(#index))
        }
    });
    let mut resize = TokenStream::new();
    if graph.takes_sizes() {
        let (dimensions, sizes) = ranged_model::dimensions_parameter(graph, &Ports::inputs(graph));
        parameters = quote!(#dimensions: Dimensions, #parameters);
        resize = quote!(gpu_plan::resize(&mut self.0, #sizes, #input_bytes)?;);
    }
    let result_of = |ty| quote!(::core::result::Result<#ty, gpu::GpuError>);
    let model_result = result_of(quote!(Self));
    let unit_result = result_of(quote!(()));
    let submission_result = result_of(quote!(gpu::Submission));
    let outputs_result = result_of(outputs.ty);
    let outputs = outputs.value;
    let seed = graph.generator().map(|generator| {
        let position = graph
            .states()
            .iter()
            .position(|&(state, _)| state == generator);
        let position = count(position.expect("the generator is a state"));
        quote! {
            /// Starts the model's random numbers afresh, from a seed that `reset` then returns to. A new
            /// model has the seed 0.
            pub fn seed(&mut self, seed: u64) {
                self.0.seed(#position, seed);
            }
        }
    });
    let return_outputs = quote!(::core::result::Result::Ok(#outputs));
    quote! {
        #[allow(dead_code, clippy::disallowed_names, clippy::pedantic, clippy::too_many_arguments)]
        impl GpuModel {
            /// Makes the model on the device that models share. It fails if there is no suitable adapter.
            pub fn new() -> #model_result {
                gpu::block_on(Self::new_async())
            }

            /// `new`, without blocking.
            pub async fn new_async() -> #model_result {
                let (plan, cpu_stages) = <Self as gpu::Baked>::parts();
                gpu::Runner::new(plan, cpu_stages, ::core::option::Option::None).await.map(Self)
            }

            /// Chooses how later calls wait. `DoNotWait` fails if the CPU has a part in a run.
            pub fn set_wait_type(&mut self, wait: gpu::WaitType) -> #unit_result {
                self.0.set_wait_type(wait)
            }

            /// Makes the next run start from the model's initial state, if it has state.
            pub fn reset(&mut self) {
                self.0.reset();
            }

            #seed

            /// Runs the model and reads its outputs back. Tensors are flat and in row-major order.
            pub fn run(&mut self, #parameters) -> #outputs_result {
                #resize
                gpu::block_on(self.0.run(#input_bytes, true))?;
                #return_outputs
            }

            /// `run`, without blocking.
            pub async fn run_async(&mut self, #parameters) -> #outputs_result {
                #resize
                self.0.run(#input_bytes, false).await?;
                #return_outputs
            }

            /// Runs the model and leaves its outputs on the GPU. With `DoNotWait` it returns at
            /// once.
            pub fn submit(&mut self, #parameters) -> #submission_result {
                #resize
                self.0.submit(#input_bytes)
            }

            /// Reads back the outputs of the last run, or reports the layer that failed in it.
            pub fn outputs(&mut self) -> #outputs_result {
                gpu::block_on(self.0.fetch(true))?;
                #return_outputs
            }

            /// `outputs`, without blocking.
            pub async fn outputs_async(&mut self) -> #outputs_result {
                self.0.fetch(false).await?;
                #return_outputs
            }
        }
    }
}
