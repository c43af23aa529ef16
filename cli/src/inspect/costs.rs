//! Counts the flash, RAM and multiply-accumulates of a compiled model.

use nnbake_codegen::program::{Gpu, Program, Span};
use nnbake_compiler::ir::{Graph, NodeId};
use nnbake_compiler::placement::Device;
use nnbake_shaders::GpuProgram;

use super::flash::Flash;
use super::with_commas;

/// The costs of a `Model`, or with `--gpu` of a `GpuModel`.
pub struct ModelCosts<'a> {
    pub target: &'a str,
    pub graph: &'a Graph,
    /// Empty with `--gpu`, which has buffers in place of an arena.
    pub spans: &'a [Span],
    pub steps: Vec<StepCosts<'a>>,
    pub ram_bytes: usize,
    pub weight_bytes: usize,
    pub flash: Flash,
}

pub struct StepCosts<'a> {
    /// The node whose results it gives.
    pub node: NodeId,
    /// The earlier nodes that are fused into it.
    pub fused: &'a [NodeId],
    pub name: &'a str,
    pub macs: u64,
    pub kernel: &'a str,
    pub weight_bytes: usize,
    /// The bytes of the arena that are live while it runs.
    pub ram_bytes: Option<usize>,
    pub device: Device,
    /// Why it is on that device, if there was a choice.
    pub placement_reason: Option<&'a str>,
}

/// A figure for the whole model.
pub struct Total {
    pub label: &'static str,
    pub count: u64,
    pub unit: String,
}

impl<'a> ModelCosts<'a> {
    pub fn of_cpu(program: &'a Program, flash: Flash) -> Self {
        let graph = &program.graph;
        let spans = &program.layout.spans;
        let live_bytes = live_bytes(spans, program.steps.len());
        let mut steps = Vec::new();
        for (step, ram_bytes) in program.steps.iter().zip(live_bytes) {
            steps.push(StepCosts {
                node: step.node,
                fused: &step.fused,
                name: &graph.node(step.main_node(graph)).name,
                macs: step.macs(graph),
                kernel: step.action.name(),
                weight_bytes: step.constant_bytes,
                ram_bytes: Some(ram_bytes),
                device: Device::Cpu,
                placement_reason: None,
            });
        }
        Self {
            target: &program.target.architecture,
            graph,
            spans,
            steps,
            ram_bytes: program.arena_bytes,
            weight_bytes: program.constants.len(),
            flash,
        }
    }

    pub fn of_gpu(gpu: &'a Gpu) -> Self {
        let program = &gpu.program;
        let mut steps = Vec::new();
        for stage in &program.partition.stages {
            for &node in &stage.steps {
                steps.push(StepCosts::placed(program, node, stage.device));
            }
        }
        let writable = program
            .plan
            .buffers
            .iter()
            .filter(|buffer| buffer.weights.is_none());
        let mut ram_bytes = writable.map(|buffer| buffer.bytes).sum();
        let mut weight_bytes = program.plan.weights.len();
        for stage in &gpu.cpu_stages {
            ram_bytes += stage.arena_bytes;
            weight_bytes += stage.constants.len();
        }
        Self {
            target: "GPU",
            graph: &program.graph,
            spans: &[],
            steps,
            ram_bytes,
            weight_bytes,
            flash: Flash::WeightsOnly,
        }
    }

    pub fn macs(&self) -> u64 {
        self.steps
            .iter()
            .map(|step| step.macs)
            .fold(0, u64::saturating_add)
    }

    pub fn totals(&self) -> [Total; 3] {
        let ram_unit = if self.spans.is_empty() {
            "bytes of buffers"
        } else {
            "bytes of arena, without the stack"
        };
        [
            self.total_flash(),
            Total {
                label: "RAM",
                count: self.ram_bytes as u64,
                unit: ram_unit.to_owned(),
            },
            Total {
                label: "MACs",
                count: self.macs(),
                unit: "for each run".to_owned(),
            },
        ]
    }

    fn total_flash(&self) -> Total {
        let weight_bytes = self.weight_bytes as u64;
        let unit = match self.flash.bytes() {
            Some(_) => format!(
                "bytes with the code, of which {} are weights",
                with_commas(weight_bytes)
            ),
            None => "bytes of weights, without the code".to_owned(),
        };
        Total {
            label: "flash",
            count: self.flash.bytes().unwrap_or(weight_bytes),
            unit,
        }
    }
}

impl<'a> StepCosts<'a> {
    /// A node of a `GpuModel`. One that stays on the CPU shows its operator and unpacked constants.
    fn placed(program: &'a GpuProgram, node: NodeId, device: Device) -> Self {
        let graph = &program.graph;
        let (kernel, weight_bytes) = match program.layers.get(&node) {
            Some(layer) => (layer.kernel, layer.weight_bytes),
            None => (graph.node(node).op.name(), constant_bytes(graph, node)),
        };
        Self {
            node,
            fused: &[],
            name: &graph.node(node).name,
            macs: graph.macs(node),
            kernel,
            weight_bytes,
            ram_bytes: None,
            device,
            placement_reason: Some(&program.partition.reasons[&node]),
        }
    }

    /// All the nodes that it computes, in order.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.fused.iter().copied().chain([self.node])
    }
}

fn constant_bytes(graph: &Graph, node: NodeId) -> usize {
    let operands = graph.operands(node);
    let constants = operands.iter().filter_map(|&value| graph.constant(value));
    constants.map(|data| data.bytes().len()).sum()
}

/// For each step, the size of the union of the spans that are live then. Spans may overlap.
fn live_bytes(spans: &[Span], step_count: usize) -> Vec<usize> {
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|span| span.bytes.start);
    let mut totals = vec![0; step_count];
    let mut counted_up_to = vec![0; step_count];
    for Span { bytes, steps, .. } in spans {
        for step in steps.clone() {
            let start = bytes.start.max(counted_up_to[step]);
            totals[step] += bytes.end.saturating_sub(start);
            counted_up_to[step] = bytes.end.max(counted_up_to[step]);
        }
    }
    totals
}
