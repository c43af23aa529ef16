//! Runs a model's shaders.

use std::collections::HashMap;

use anyhow::Result;
use nnbake_codegen::legalize::MAP_LIMITS;
use nnbake_compiler::eval::{evaluate, evaluate_node};
use nnbake_compiler::ir::{Data, Graph, Value};
use nnbake_compiler::passes;
use nnbake_gpu::{CpuStage, GpuError, OpenDevice, Runner, block_on, cpu_stage};
use nnbake_shaders::GpuProgram;

use crate::cpu::CpuCode;
use crate::gap::Gap;
use crate::model::Model;
use crate::shared::Precision;

pub struct OnGpu {
    pub program: GpuProgram,
    runner: Runner,
}

impl OnGpu {
    pub fn new(model: &Model, precision: Precision, device: &OpenDevice) -> Result<Self> {
        Self::of_graph(
            optimized(model, precision)?,
            precision,
            model.cpu_code,
            device,
        )
    }

    /// Without `cpu_code`, the evaluator runs any layers that stay on the CPU.
    fn of_graph(
        graph: Graph,
        precision: Precision,
        cpu_code: Option<&CpuCode>,
        device: &OpenDevice,
    ) -> Result<Self> {
        let program = GpuProgram::new(graph, &precision.options())?;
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

    pub fn run(&mut self, inputs: &[&[u8]]) -> Result<()> {
        Ok(block_on(self.runner.run(inputs, true))?)
    }

    pub fn outputs(&self) -> Vec<&[u8]> {
        (0..self.program.plan.outputs.len())
            .map(|index| self.runner.output_bytes(index))
            .collect()
    }
}

fn optimized(model: &Model, precision: Precision) -> Result<Graph> {
    let mut graph = model.graph.clone();
    passes::prepare(&mut graph, &precision.options(), MAP_LIMITS)?;
    Ok(graph)
}

fn evaluated_stage(graph: Graph) -> CpuStage {
    Box::new(move |inputs, outputs| {
        let results =
            evaluate(&graph, inputs).map_err(|error| GpuError::Usage(error.to_string()))?;
        for (output, result) in outputs.iter_mut().zip(results) {
            output.copy_from_slice(result.bytes());
        }
        Ok(())
    })
}

/// Describes the first layer whose result is not what the evaluator makes of the GPU's own
/// operands.
pub fn first_wrong_layer(model: &Model, device: &OpenDevice) -> Result<Option<String>> {
    let mut graph = optimized(model, Precision::F32)?;
    let steps = graph
        .schedule()
        .into_iter()
        .filter(|&id| graph.node(id).op.is_step());
    let traced: Vec<Value> = steps.flat_map(|id| graph.results(id)).collect();
    let own_outputs = graph.outputs().len();
    for &value in &traced {
        graph.add_output("", value);
    }
    let mut on_gpu = OnGpu::of_graph(graph, Precision::F32, None, device)?;
    on_gpu.run(&model.input_slices())?;

    let GpuProgram { graph, layers, .. } = &on_gpu.program;
    let mut values: HashMap<Value, Data> = HashMap::new();
    let traced_outputs = on_gpu.outputs().split_off(own_outputs);
    for (value, bytes) in traced.into_iter().zip(traced_outputs) {
        values.insert(value, Data::new(bytes));
    }
    for ((_, input), bytes) in graph.inputs().into_iter().zip(&model.inputs) {
        values.insert(input, Data::new(bytes));
    }
    for (state, _) in graph.states() {
        values.insert(state, graph.initial(state).clone());
    }
    for id in graph.schedule() {
        if graph.node(id).op.is_source() {
            continue;
        }
        let operands: Vec<_> = graph
            .operands(id)
            .iter()
            .map(|value| &values[value])
            .collect();
        let mut gap = Gap::default();
        for (value, expected) in graph.results(id).zip(evaluate_node(graph, id, &operands)?) {
            let found = values.entry(value).or_insert_with(|| expected.clone());
            gap.widen(found, &expected, graph.ty(value).element);
        }
        if !gap.is_within_contract() {
            let kernel = layers.get(&id).map_or("CPU", |layer| layer.kernel);
            return Ok(Some(format!(
                "the {kernel} layer {:?}: {gap}",
                graph.node(id).name
            )));
        }
    }
    Ok(None)
}
