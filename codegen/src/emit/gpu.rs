//! The `GpuModel`: its shaders and plan, and a model for each stage that stays on the CPU.

use nnbake_compiler::ir::Graph;
use nnbake_gpu::plan::{Dispatch, Plan, Stage};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::context::Context;
use super::model::Signature;
use super::tokens::tokens;
use crate::descriptor::Descriptor;
use crate::program::{Gpu, Program};

/// `cpu_items` prints the module of a stage on the CPU.
pub(super) fn items(
    gpu: &Gpu,
    context: &Context<'_>,
    cpu_items: fn(&Program, &Context<'_>) -> TokenStream,
) -> TokenStream {
    let (runner, methods) = (&context.gpu, methods(&gpu.program.graph));
    let stages = (0..gpu.cpu_stages.len()).map(|index| format_ident!("stage_{index}"));
    let stages: Vec<_> = stages.collect();
    let stage_items = gpu.cpu_stages.iter().enumerate().map(|(index, stage)| {
        let embed = |_: &str, bytes: &[u8]| (context.embed)(&Gpu::stage_suffix(index), bytes);
        cpu_items(
            stage,
            &Context {
                embed: &embed,
                ..context.clone()
            },
        )
    });
    let plan = plan(&gpu.program.plan, context);
    quote! {
        use #runner as gpu;

        /// The model on a GPU. Its buffers and pipelines are made once, when it is.
        pub struct GpuModel(gpu::Runner);

        #methods

        mod gpu_plan {
            extern crate std;

            use std::borrow::Cow::Borrowed;
            use std::vec;

            use super::gpu::{self, plan::*};

            impl gpu::Baked for super::GpuModel {
                fn parts() -> (Plan, vec::Vec<gpu::CpuStage>) {
                    (#plan, vec![#(gpu::cpu_stage(#stages::Model::boxed())),*])
                }

                fn wrap(runner: gpu::Runner) -> Self {
                    Self(runner)
                }

                fn runner(&mut self) -> &mut gpu::Runner {
                    &mut self.0
                }
            }

            #(mod #stages { #stage_items })*
        }
    }
}

fn methods(graph: &Graph) -> TokenStream {
    let Signature {
        parameters,
        input_bytes,
        outputs,
        read,
    } = Signature::new(graph, |index| quote!(self.0.output(#index)));
    let result = |ty| quote!(::core::result::Result<#ty, gpu::GpuError>);
    let [made, nothing, submission, outputs] =
        [quote!(Self), quote!(()), quote!(gpu::Submission), outputs].map(result);
    let read = quote!(::core::result::Result::Ok(#read));
    quote! {
        #[allow(dead_code, clippy::disallowed_names, clippy::too_many_arguments)]
        impl GpuModel {
            /// Makes the model on a device of its own. It fails if there is no suitable adapter.
            pub fn new() -> #made {
                gpu::block_on(Self::new_async())
            }

            /// `new`, without blocking.
            pub async fn new_async() -> #made {
                let (plan, cpu_stages) = <Self as gpu::Baked>::parts();
                gpu::Runner::new(plan, cpu_stages, ::core::option::Option::None).await.map(Self)
            }

            /// Chooses how later calls wait. `DoNotWait` fails if a layer or a state is on the CPU.
            pub fn set_wait_type(&mut self, wait: gpu::WaitType) -> #nothing {
                self.0.set_wait_type(wait)
            }

            /// Makes the next run start from the model's initial state, if it has state.
            pub fn reset(&mut self) {
                self.0.reset();
            }

            /// Runs the model and reads its outputs back. Tensors are flat and in row-major order.
            pub fn run(&mut self, #parameters) -> #outputs {
                gpu::block_on(self.0.run(#input_bytes, true))?;
                #read
            }

            /// `run`, without blocking.
            pub async fn run_async(&mut self, #parameters) -> #outputs {
                self.0.run(#input_bytes, false).await?;
                #read
            }

            /// Runs the model and leaves its outputs on the GPU. With `DoNotWait` it returns at once.
            pub fn submit(&mut self, #parameters) -> #submission {
                self.0.submit(#input_bytes)
            }

            /// Reads back the outputs of the last run, or reports the layer that failed in it.
            pub fn outputs(&mut self) -> #outputs {
                gpu::block_on(self.0.fetch(true))?;
                #read
            }

            /// `outputs`, without blocking.
            pub async fn outputs_async(&mut self) -> #outputs {
                self.0.fetch(false).await?;
                #read
            }
        }
    }
}

fn plan(plan: &Plan, context: &Context<'_>) -> TokenStream {
    fn list(items: impl std::fmt::Debug) -> TokenStream {
        tokens(&format!("vec!{items:?}"))
    }

    let Plan {
        shaders,
        weights,
        buffers,
        dispatches,
        tensors,
        inputs,
        outputs,
        states,
        stages,
        failures,
    } = plan;
    let (shaders, weights) = (
        shaders.iter().map(|wgsl| shader_literal(wgsl)),
        (context.embed)(Gpu::WEIGHTS_SUFFIX, weights),
    );
    let buffers = buffers.iter().map(|buffer| tokens(&format!("{buffer:?}")));
    let dispatches = dispatches.iter().map(
        |Dispatch {
             shader,
             bindings,
             workgroups,
         }| {
            let (shader, bindings, workgroups) =
                (shader.tokens(), list(bindings), workgroups.tokens());
            quote!(Dispatch { shader: #shader, bindings: #bindings, workgroups: #workgroups })
        },
    );
    let stages = stages.iter().map(|stage| match stage {
        Stage::Gpu {
            uploads,
            dispatches,
            downloads,
        } => {
            let (uploads, dispatches, downloads) = (
                list(uploads),
                tokens(&format!("{dispatches:?}")),
                list(downloads),
            );
            quote!(Stage::Gpu { uploads: #uploads, dispatches: #dispatches, downloads: #downloads })
        }
        Stage::Cpu { inputs, outputs } => {
            let (inputs, outputs) = (list(inputs), list(outputs));
            quote!(Stage::Cpu { inputs: #inputs, outputs: #outputs })
        }
    });
    let failures = failures.iter().map(|texts| quote!([#(Borrowed(#texts)),*]));
    let states = list(states);
    let [tensors, inputs, outputs] = [tensors, inputs, outputs].map(list);
    quote! {
        Plan {
            shaders: vec![#(Borrowed(#shaders)),*],
            weights: Borrowed(#weights),
            buffers: vec![#(#buffers),*],
            dispatches: vec![#(#dispatches),*],
            tensors: #tensors,
            inputs: #inputs,
            outputs: #outputs,
            states: #states,
            stages: vec![#(#stages),*],
            failures: vec![#(#failures),*],
        }
    }
}

/// A string that keeps its lines.
fn shader_literal(wgsl: &str) -> TokenStream {
    let lines: Vec<_> = wgsl
        .split('\n')
        .map(|line| line.escape_debug().to_string())
        .collect();
    tokens(&format!("\"\n{}\"", lines.join("\n")))
}
