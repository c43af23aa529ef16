//! Prints the GPU's [`Plan`] as an expression that builds it again.

use std::ops::Range;

use nnbake_gpu::plan::{
    Binding, Buffer, Dispatch, Features, Loop, Plan, Stage, State, StatePlace, Transfer, Variant,
};
use nnbake_shaders::GpuProgram;
use proc_macro2::TokenStream;
use quote::quote;

use super::ranged_model::checked_ranges;
use super::sizes::size;
use super::tokens::{count, tokens};
use crate::descriptor::Descriptor;

/// The expression needs the plan's types, `vec!` and `Cow::Borrowed` in scope.
pub(super) fn expression(plan: &Plan, weights: &TokenStream) -> TokenStream {
    let shaders = plan.shaders.iter().map(|wgsl| multiline_literal(wgsl));
    let variants = vec(&plan.variants);
    let has_ranges = plan.has_ranges;
    let buffers = vec(&plan.buffers);
    let dispatches = vec(&plan.dispatches);
    let loops = vec(&plan.loops);
    let tensors = vec(&plan.tensors);
    let inputs = vec(&plan.inputs);
    let outputs = vec(&plan.outputs);
    let states = vec(&plan.states);
    let stages = vec(&plan.stages);
    let failures = plan
        .failures
        .iter()
        .map(|texts| quote!([#(Borrowed(#texts)),*]));
    quote! {
        Plan {
            shaders: vec![#(Borrowed(#shaders)),*],
            variants: #variants,
            weights: Borrowed(#weights),
            buffers: #buffers,
            dispatches: #dispatches,
            loops: #loops,
            has_ranges: #has_ranges,
            tensors: #tensors,
            inputs: #inputs,
            outputs: #outputs,
            states: #states,
            stages: #stages,
            failures: vec![#(#failures),*],
        }
    }
}

/// The function `resize`, which checks the sizes of a run and gives them to the runner.
pub(super) fn resize_function(program: &GpuProgram) -> TokenStream {
    let formulas = &program.sizes;
    let checked_ranges = checked_ranges(&program.graph, &|range| {
        let index = count(range.index);
        formulas.kept[range.index]
            .is_some()
            .then(|| quote!(runner.kept_size(#index)))
    });
    let kept = formulas
        .kept
        .iter()
        .map(|next| match next.as_ref().map(size) {
            Some(next) => quote!(Some(#next)),
            None => quote!(None),
        });
    let tensor_bytes = formulas.tensor_bytes.iter().map(size);
    let workgroups = formulas.workgroups.iter().map(size);
    let iterations = formulas.iterations.iter().map(size);
    quote! {
        pub(super) fn resize(runner: &mut gpu::Runner, given: &[usize], inputs: &[&[u8]]) -> Result<(), gpu::GpuError> {
            use super::runtime::ranges::*;

            #checked_ranges
            runner.resize(RunSizes {
                ranges: ranges.iter().copied().map(size).collect(),
                tensor_bytes: vec![#(#tensor_bytes),*],
                workgroups: vec![#(#workgroups),*],
                iterations: vec![#(#iterations),*],
                kept: vec![#(#kept),*],
            });
            Ok(())
        }
    }
}

fn vec(items: &[impl Descriptor]) -> TokenStream {
    let items = items.iter().map(Descriptor::tokens);
    quote!(vec![#(#items),*])
}

fn range(range: &Range<usize>) -> TokenStream {
    let [start, end] = [range.start, range.end].map(count);
    quote!(#start..#end)
}

/// A string literal with real line breaks, so that people can read the shader in it.
fn multiline_literal(text: &str) -> TokenStream {
    let lines: Vec<_> = text
        .split('\n')
        .map(|line| line.escape_debug().to_string())
        .collect();
    tokens(&format!("\"\n{}\"", lines.join("\n")))
}

impl Descriptor for Variant {
    fn tokens(&self) -> TokenStream {
        let shader = self.shader.tokens();
        let Features {
            shader_f16,
            subgroups,
        } = self.features;
        let features = quote!(Features { shader_f16: #shader_f16, subgroups: #subgroups });
        let wgsl = multiline_literal(&self.wgsl);
        quote!(Variant { shader: #shader, features: #features, wgsl: Borrowed(#wgsl) })
    }
}

impl Descriptor for Buffer {
    fn tokens(&self) -> TokenStream {
        let bytes = self.bytes.tokens();
        let weights = self.weights.tokens();
        quote!(Buffer { bytes: #bytes, weights: #weights })
    }
}

impl Descriptor for State {
    fn tokens(&self) -> TokenStream {
        let place = match self.place {
            StatePlace::Tensor(tensor) => {
                let tensor = count(tensor);
                quote!(StatePlace::Tensor(#tensor))
            }
            StatePlace::Buffer(buffer) => {
                let buffer = count(buffer);
                quote!(StatePlace::Buffer(#buffer))
            }
        };
        let initial = range(&self.initial);
        quote!(State { place: #place, initial: #initial })
    }
}

impl Descriptor for Loop {
    fn tokens(&self) -> TokenStream {
        let dispatches = range(&self.dispatches);
        let count = count(self.count);
        quote!(Loop { dispatches: #dispatches, count: #count })
    }
}

impl Descriptor for Dispatch {
    fn tokens(&self) -> TokenStream {
        let shader = self.shader.tokens();
        let bindings = vec(&self.bindings);
        let reads_ranges = self.reads_ranges;
        let workgroups = self.workgroups.tokens();
        quote! {
            Dispatch { shader: #shader, bindings: #bindings, reads_ranges: #reads_ranges, workgroups: #workgroups }
        }
    }
}

impl Descriptor for Binding {
    fn tokens(&self) -> TokenStream {
        let buffer = self.buffer.tokens();
        let is_written = self.is_written;
        quote!(Binding { buffer: #buffer, is_written: #is_written })
    }
}

impl Descriptor for Transfer {
    fn tokens(&self) -> TokenStream {
        let tensor = self.tensor.tokens();
        let buffer = self.buffer.tokens();
        quote!(Transfer { tensor: #tensor, buffer: #buffer })
    }
}

impl Descriptor for Stage {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Gpu {
                uploads,
                dispatches,
                downloads,
            } => {
                let uploads = vec(uploads);
                let dispatches = range(dispatches);
                let downloads = vec(downloads);
                quote!(Stage::Gpu { uploads: #uploads, dispatches: #dispatches, downloads: #downloads })
            }
            Self::Cpu { inputs, outputs } => {
                let inputs = vec(inputs);
                let outputs = vec(outputs);
                quote!(Stage::Cpu { inputs: #inputs, outputs: #outputs })
            }
            Self::Store { copies } => {
                let copies = vec(copies);
                quote!(Stage::Store { copies: #copies })
            }
        }
    }
}
