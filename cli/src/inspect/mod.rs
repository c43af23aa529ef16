//! What a model costs, in all and for each layer.

mod page;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nnbake_codegen::emit::describe;
use nnbake_codegen::program::{Gpu, Program, Span, Step};
use nnbake_compiler::ir::{Graph, NodeId, OpenDimension, Value};
use nnbake_compiler::placement::Device;
use serde_json::json;

use crate::{Source, whole_files};

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    source: Source,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write a page with the graph, the arena over time and the cost of each layer
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// A `Model`, or with `--gpu` a `GpuModel`.
struct Report<'a> {
    target: &'a str,
    graph: &'a Graph,
    /// None with `--gpu`, which has buffers in place of an arena.
    spans: &'a [Span],
    layers: Vec<Layer<'a>>,
    arena_bytes: usize,
    weight_bytes: usize,
}

struct Layer<'a> {
    /// The node whose results it gives.
    id: NodeId,
    /// The nodes before that one which it computes too.
    fused: &'a [NodeId],
    name: &'a str,
    macs: u64,
    kernel: &'a str,
    weight_bytes: usize,
    /// What is in use of the arena while it runs.
    ram_bytes: Option<usize>,
    device: Device,
    /// Why it is on that device, if there was a choice.
    reason: Option<&'a str>,
}

impl Inspect {
    pub fn execute(&self) -> Result<String> {
        let program = self
            .source
            .program(self.source.graph()?, &self.source.options())?;
        let report = program
            .gpu
            .as_deref()
            .map_or_else(|| Report::of_cpu(&program), Report::of_gpu);
        if let Some(path) = &self.html {
            let is_page = path.extension().is_some_and(|it| {
                it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm")
            });
            ensure!(
                is_page || !path.exists(),
                "{} exists, and is no .html file",
                path.display()
            );
            let page = report.page(&self.source.model.display().to_string())?;
            whole_files::write([(path.clone(), page.into_bytes())])
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.json {
            Ok(format!("{:#}\n", report.to_json()))
        } else {
            report.table()
        }
    }
}

/// With a comma before each three digits.
fn grouped(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", grouped(count / 1000), count % 1000)
    }
}

/// For each step, the bytes that some span covers then.
fn bytes_in_use(spans: &[Span], steps: usize) -> Vec<usize> {
    let (mut spans, mut ends_and_totals) = (Vec::from_iter(spans), vec![(0, 0); steps]);
    spans.sort_by_key(|span| span.bytes.start);
    for Span { bytes, steps, .. } in spans {
        for (end, total) in &mut ends_and_totals[steps.clone()] {
            *total += bytes.end.saturating_sub(bytes.start.max(*end));
            *end = bytes.end.max(*end);
        }
    }
    ends_and_totals
        .into_iter()
        .map(|(_, total)| total)
        .collect()
}

impl<'a> Report<'a> {
    fn of_cpu(program: &'a Program) -> Self {
        let layer = |(step, ram_bytes): (&'a Step, usize)| {
            let (kernel, weight_bytes) = (step.action.name(), step.constant_bytes);
            Layer {
                id: step.node,
                fused: &step.fused,
                name: &program.graph.node(step.first_node()).name,
                macs: step.macs(&program.graph),
                kernel,
                weight_bytes,
                ram_bytes: Some(ram_bytes),
                device: Device::Cpu,
                reason: None,
            }
        };
        let (spans, steps) = (&program.layout.spans, &program.steps);
        Self {
            target: &program.target.architecture,
            graph: &program.graph,
            spans,
            layers: steps
                .iter()
                .zip(bytes_in_use(spans, steps.len()))
                .map(layer)
                .collect(),
            arena_bytes: program.arena_bytes,
            weight_bytes: program.constants.len(),
        }
    }

    fn of_gpu(
        Gpu {
            program,
            cpu_stages,
        }: &'a Gpu,
    ) -> Self {
        let (graph, partition) = (&program.graph, &program.partition);
        let layer = |(id, device): (NodeId, Device)| {
            let constants = graph
                .operands(id)
                .into_iter()
                .filter_map(|value| graph.constant(value));
            let on_cpu = (
                graph.node(id).op.name(),
                constants.map(|data| data.bytes().len()).sum(),
            );
            let (kernel, weight_bytes) = program
                .layers
                .get(&id)
                .map_or(on_cpu, |it| (it.kernel, it.weight_bytes));
            Layer {
                id,
                fused: &[],
                name: &graph.node(id).name,
                macs: graph.macs(id),
                kernel,
                weight_bytes,
                ram_bytes: None,
                device,
                reason: Some(&partition.reasons[&id]),
            }
        };
        let steps = partition
            .stages
            .iter()
            .flat_map(|stage| stage.steps.iter().map(|&id| (id, stage.device)));
        let buffers = program
            .plan
            .buffers
            .iter()
            .filter(|it| it.weights.is_none())
            .map(|it| it.bytes);
        Self {
            target: "GPU",
            graph,
            spans: &[],
            layers: steps.map(layer).collect(),
            arena_bytes: buffers
                .chain(cpu_stages.iter().map(|stage| stage.arena_bytes))
                .sum(),
            weight_bytes: program.plan.weights.len()
                + cpu_stages
                    .iter()
                    .map(|it| it.constants.len())
                    .sum::<usize>(),
        }
    }

    fn macs(&self) -> u64 {
        self.layers
            .iter()
            .map(|layer| layer.macs)
            .fold(0, u64::saturating_add)
    }

    fn totals(&self) -> [(&'static str, u64, &'static str); 3] {
        let is_gpu = self.spans.is_empty();
        [
            (
                "flash",
                self.weight_bytes as u64,
                "bytes of weights, without the code",
            ),
            (
                "RAM",
                self.arena_bytes as u64,
                if is_gpu {
                    "bytes of buffers"
                } else {
                    "bytes of arena, without the stack"
                },
            ),
            ("MACs", self.macs(), "for each run"),
        ]
    }

    fn table(&self) -> Result<String> {
        let (graph, mut text) = (self.graph, String::new());
        for (role, ports) in [("input ", graph.inputs()), ("output", graph.outputs())] {
            for (name, value) in ports {
                writeln!(text, "{role} {name:?}: {}", describe(graph.ty(value)))?;
            }
        }
        if let Some(note) = graph.open_dimensions_note() {
            writeln!(text, "note: {note}")?;
        }
        writeln!(
            text,
            "\nstep  device  {:<26}  {:<20}  {:>13}  {:>10}  {:>10}  name",
            "kernel", "result", "MACs", "flash", "RAM"
        )?;
        for (
            index,
            &Layer {
                id,
                name,
                macs,
                kernel,
                weight_bytes,
                ram_bytes,
                device,
                reason,
                ..
            },
        ) in self.layers.iter().enumerate()
        {
            let result = graph.ty(id.into()).to_string();
            let macs = grouped(macs);
            let [flash, ram] = [Some(weight_bytes), ram_bytes]
                .map(|it| it.map_or(String::new(), |it| grouped(it as u64)));
            let reason = reason.map_or(String::new(), |reason| format!(" ({reason})"));
            writeln!(
                text,
                "{index:>4}  {device:<6}  {kernel:<26}  {result:<20}  {macs:>13}  {flash:>10}  {ram:>10}  {name:?}{reason}"
            )?;
        }
        writeln!(text, "\nfor {}", self.target)?;
        for (what, count, unit) in self.totals() {
            writeln!(text, "{what}: {} {unit}", grouped(count))?;
        }
        Ok(text)
    }

    fn to_json(&self) -> serde_json::Value {
        let graph = self.graph;
        let port = |(name, value): (&str, Value)| {
            let ty = graph.ty(value);
            let (scale, zero_point) = ty.per_tensor().unzip();
            json!({ "name": name, "type": ty.element.name(), "shape": ty.shape, "scale": scale, "zero_point": zero_point })
        };
        let layer = |layer: &Layer<'_>| {
            json!({
                "name": layer.name,
                "fused": layer.fused.iter().chain([&layer.id]).skip(1).map(|&id| &graph.node(id).name).collect::<Vec<_>>(),
                "device": layer.device.to_string(),
                "reason": layer.reason,
                "kernel": layer.kernel,
                "shape": graph.ty(layer.id.into()).shape,
                "macs": layer.macs,
                "weight_bytes": layer.weight_bytes,
                "ram_bytes": layer.ram_bytes,
            })
        };
        let open = |open: &OpenDimension| json!({ "input": open.input, "axis": open.axis, "name": open.name });
        json!({
            "target": self.target,
            "inputs": graph.inputs().into_iter().map(port).collect::<Vec<_>>(),
            "outputs": graph.outputs().into_iter().map(port).collect::<Vec<_>>(),
            "open_dimensions": graph.open_dimensions.iter().map(open).collect::<Vec<_>>(),
            "note": graph.open_dimensions_note(),
            "layers": self.layers.iter().map(layer).collect::<Vec<_>>(),
            "arena_bytes": self.arena_bytes,
            "weight_bytes": self.weight_bytes,
            "macs": self.macs(),
        })
    }
}
