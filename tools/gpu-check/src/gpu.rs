//! Runs a model's shaders.

use std::collections::HashMap;

use anyhow::{Context, Result};
use nnbake_codegen::program::Program;
use nnbake_compiler::eval::{evaluate, evaluate_node};
use nnbake_compiler::ir::{Data, ElementType, Graph, NodeId, Value};
use nnbake_gpu::plan::Features;
use nnbake_gpu::{CpuStage, GpuError, OpenDevice, Runner, block_on, cpu_stage, wgpu};
use nnbake_shaders::GpuProgram;

use crate::cpu::CpuCode;
use crate::gap::Gap;
use crate::model::Model;
use crate::shared::Precision;

#[derive(Clone, Copy, PartialEq)]
pub enum Shaders {
    Baseline,
    /// The best variants that the device can run.
    Variants,
}

pub struct OnGpu {
    pub program: GpuProgram,
    runner: Runner,
}

impl OnGpu {
    pub fn new(
        model: &Model,
        precision: Precision,
        shaders: Shaders,
        device: &OpenDevice,
    ) -> Result<Self> {
        let compiled = Program::new(model.graph.clone(), &precision.options())?;
        let program = compiled.gpu.context("the option `gpu` is set")?.program;
        Self::of_program(program, precision, shaders, model.cpu_code, device)
    }

    /// Without `cpu_code`, the evaluator runs any layers that stay on the CPU.
    fn of_program(
        mut program: GpuProgram,
        precision: Precision,
        shaders: Shaders,
        cpu_code: Option<&CpuCode>,
        device: &OpenDevice,
    ) -> Result<Self> {
        if shaders == Shaders::Baseline {
            program.plan.variants.clear();
        }
        let stages = match cpu_code {
            Some(code) => code
                .stages(precision)
                .iter()
                .map(|make| cpu_stage(make()))
                .collect(),
            None => program.cpu_stages().map(evaluated_stage).collect(),
        };
        let runner = block_on(Runner::new(
            program.plan.clone(),
            stages,
            Some(device.handles()),
        ))?;
        Ok(Self { program, runner })
    }

    /// Whether the device runs a variant of any shader.
    pub fn has_variants(&self, device: &OpenDevice) -> bool {
        let offered = device.device.features();
        let features = Features {
            shader_f16: offered.contains(wgpu::Features::SHADER_F16),
            subgroups: offered.contains(wgpu::Features::SUBGROUP),
        };
        let variants = &self.program.plan.variants;
        variants
            .iter()
            .any(|variant| features.contains(variant.features))
    }

    pub fn run(&mut self, inputs: &[&[u8]]) -> Result<()> {
        Ok(block_on(self.runner.run(inputs, true))?)
    }

    pub fn outputs(&self) -> Vec<&[u8]> {
        (0..self.program.plan.outputs.len())
            .map(|index| self.runner.output_bytes(index))
            .collect()
    }
}

fn evaluated_stage(graph: Graph) -> CpuStage {
    Box::new(move |_, inputs, outputs| {
        let results =
            evaluate(&graph, inputs).map_err(|error| GpuError::Usage(error.to_string()))?;
        for (output, result) in outputs.iter_mut().zip(results) {
            output.copy_from_slice(result.bytes());
        }
        Ok(())
    })
}

type Values = HashMap<Value, Data>;

/// A change of a float by a few roundings.
const NUDGE: f32 = 1.0 + 1e-6;

/// Describes the first layer whose result is not what the evaluator makes of the GPU's own
/// operands. It runs the layers apart, and then fused as in `program`, which is the model's in
/// `f32`.
pub fn first_wrong_layer(
    model: &Model,
    program: &GpuProgram,
    shaders: Shaders,
    device: &OpenDevice,
) -> Result<Option<String>> {
    let GpuProgram { graph, layers, .. } = program;
    let is_stored = |id| layers.get(&id).is_none_or(|layer| layer.is_stored);
    for is_fused in [false, true] {
        let traced = trace(model, graph, shaders, device, |id| {
            !is_fused || is_stored(id)
        })?;
        let expected = evaluate_between(model, graph, &traced, 1.0)?;
        let nudged = evaluate_between(model, graph, &traced, NUDGE)?;
        for ((value, expected), (_, nudged)) in expected.iter().zip(&nudged) {
            let gap_of = |found: &Data| {
                let mut gap = Gap::default();
                gap.widen(found, expected, graph.ty(*value).element);
                gap
            };
            let gap = gap_of(&traced[value]);
            let magnifies_own_rounding = !gap_of(nudged).is_within_contract();
            if !gap.is_within_contract() && !magnifies_own_rounding {
                let operator = graph.node(value.node).op.name();
                let name = &graph.node(value.node).name;
                let how = if is_fused { ", when it is fused" } else { "" };
                return Ok(Some(format!("the {operator} layer {name:?}{how}: {gap}")));
            }
        }
    }
    Ok(None)
}

/// The results of the `wanted` layers. They become outputs, so they are not fused with a reader.
fn trace(
    model: &Model,
    graph: &Graph,
    shaders: Shaders,
    device: &OpenDevice,
    wanted: impl Fn(NodeId) -> bool,
) -> Result<Values> {
    let mut layers = graph.schedule();
    layers.retain(|&id| graph.node(id).op.is_step() && wanted(id));
    let traced: Vec<Value> = layers.iter().flat_map(|&id| graph.results(id)).collect();
    let mut tracing = graph.clone();
    for &value in &traced {
        tracing.add_output("", value);
    }
    let program = GpuProgram::new(tracing, &Precision::F32.options())?;
    let mut on_gpu = OnGpu::of_program(program, Precision::F32, shaders, None, device)?;
    on_gpu.run(&model.input_slices())?;
    let results = on_gpu.outputs().split_off(graph.outputs().len());
    let results = results.into_iter().map(Data::new);
    Ok(traced.into_iter().zip(results).collect())
}

/// What the evaluator makes of each `traced` value, in order, from the traced ones before it. The
/// floats of any layer in between are multiplied by `factor`.
fn evaluate_between(
    model: &Model,
    graph: &Graph,
    traced: &Values,
    factor: f32,
) -> Result<Vec<(Value, Data)>> {
    let mut values = traced.clone();
    for ((_, input), bytes) in graph.inputs().into_iter().zip(&model.inputs) {
        values.insert(input, Data::new(bytes));
    }
    for (state, _) in graph.states() {
        values.insert(state, graph.initial(state).clone());
    }
    let mut evaluated = Vec::new();
    for id in graph.schedule() {
        let op = &graph.node(id).op;
        if op.is_source() {
            continue;
        }
        let operands = graph.operands(id);
        let operands: Vec<_> = operands.iter().map(|value| &values[value]).collect();
        for (value, data) in graph.results(id).zip(evaluate_node(graph, id, &operands)?) {
            if traced.contains_key(&value) {
                evaluated.push((value, data));
            } else if op.is_step() && graph.ty(value).element == ElementType::F32 {
                let scaled = data.elements::<f32>().iter().map(|float| float * factor);
                values.insert(value, Data::new(&Vec::from_iter(scaled)));
            } else {
                values.insert(value, data);
            }
        }
    }
    Ok(evaluated)
}
