//! `nnbake inspect`: what a model costs, in all and for each step.

mod costs;
mod flash;
mod page;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use costs::{ModelCosts, StepCosts};
use flash::Flash;
use nnbake_codegen::emit::describe;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Graph, Labels, Range, Size, TensorType, Value};
use serde_json::json;

use crate::atomic_write;
use crate::model_args::ModelArgs;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    model: ModelArgs,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write a page with the graph, the arena over time and the cost of each layer
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Do not build the model for a bare-metal --target. Its flash then leaves out the code
    #[arg(long)]
    no_build: bool,
}

impl Inspect {
    pub fn execute(&self) -> Result<String> {
        let graph = self.model.import()?;
        let mut program = self.model.compile(graph, self.model.options())?;
        let flash = self.flash(&mut program);
        let costs = match &program.gpu {
            Some(gpu) => ModelCosts::of_gpu(gpu),
            None => ModelCosts::of_cpu(&program, flash),
        };
        if let Some(path) = &self.html {
            self.write_page(path, &costs)?;
        }
        if self.json {
            Ok(format!("{:#}\n", to_json(&costs)))
        } else {
            table(&costs)
        }
    }

    fn flash(&self, program: &mut Program) -> Flash {
        let is_firmware = program.target.is_bare_metal && program.gpu.is_none();
        match &self.model.options().target {
            Some(triple) if is_firmware && !self.no_build => Flash::measure(program, triple),
            _ => Flash::WeightsOnly,
        }
    }

    fn write_page(&self, path: &Path, costs: &ModelCosts<'_>) -> Result<()> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        ensure!(
            extension == "html" || extension == "htm" || !path.exists(),
            "{} exists, and is no .html file",
            path.display()
        );
        let page = page::page(costs, &self.model.path.display().to_string())?;
        atomic_write::write([(path.to_owned(), page.into_bytes())])
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// As in 1,234,567.
fn with_commas(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", with_commas(count / 1000), count % 1000)
    }
}

fn describe_range(graph: &Graph, range: &Arc<Range>) -> String {
    match graph.next_size(range) {
        Some(next) => format!("{}, and a run grows it to {next}", range.sizes_text()),
        None if range.is_measured => format!("{}, as the data decides", range.sizes_text()),
        None => range.sizes_text(),
    }
}

fn notes(costs: &ModelCosts<'_>) -> Vec<String> {
    let graph = costs.graph;
    let mut notes = Vec::from_iter(graph.open_dimensions_note());
    if !graph.ranges.is_empty() {
        notes.push("the MACs and the RAM are those of the greatest sizes".to_owned());
    }
    notes.extend(costs.flash.note());
    notes
}

fn table(costs: &ModelCosts<'_>) -> Result<String> {
    let graph = costs.graph;
    let mut text = String::new();
    for (role, ports) in [("input ", graph.inputs()), ("output", graph.outputs())] {
        for (name, value) in ports {
            writeln!(text, "{role} {name:?}: {}", describe(graph.ty(value)))?;
        }
    }
    for (name, _) in graph.outputs() {
        if let Some(labels) = graph.labels.get(name) {
            writeln!(text, "labels {name:?}: {labels}")?;
        }
    }
    for range in &graph.ranges {
        writeln!(
            text,
            "range  {:?}: {}",
            range.name,
            describe_range(graph, range)
        )?;
    }
    for note in notes(costs) {
        writeln!(text, "note: {note}")?;
    }
    writeln!(
        text,
        "\nstep  device  {:<26}  {:<20}  {:>13}  {:>10}  {:>10}  name",
        "kernel", "result", "MACs", "flash", "RAM"
    )?;
    for (index, step) in costs.steps.iter().enumerate() {
        let StepCosts {
            name,
            kernel,
            device,
            ..
        } = step;
        let result = graph.ty(step.node.into()).to_string();
        let macs = with_commas(step.macs);
        let flash = with_commas(step.weight_bytes as u64);
        let ram = step
            .ram_bytes
            .map(|bytes| with_commas(bytes as u64))
            .unwrap_or_default();
        write!(
            text,
            "{index:>4}  {device:<6}  {kernel:<26}  {result:<20}  "
        )?;
        write!(text, "{macs:>13}  {flash:>10}  {ram:>10}  {name:?}")?;
        if let Some(reason) = step.placement_reason {
            write!(text, " ({reason})")?;
        }
        text.push('\n');
    }
    writeln!(text, "\nfor {}", costs.target)?;
    for total in costs.totals() {
        writeln!(
            text,
            "{}: {} {}",
            total.label,
            with_commas(total.count),
            total.unit
        )?;
    }
    Ok(text)
}

fn to_json(costs: &ModelCosts<'_>) -> serde_json::Value {
    let graph = costs.graph;
    let open_dimensions: Vec<_> = graph
        .open_dimensions
        .iter()
        .map(|open| json!({ "input": open.input, "axis": open.axis, "name": open.name }))
        .collect();
    let layers: Vec<_> = costs
        .steps
        .iter()
        .map(|step| step_json(graph, step))
        .collect();
    json!({
        "target": costs.target,
        "inputs": ports_json(graph, &graph.inputs()),
        "outputs": ports_json(graph, &graph.outputs()),
        "ranges": Vec::from_iter(graph.ranges.iter().map(|range| range_json(graph, range))),
        "open_dimensions": open_dimensions,
        "note": graph.open_dimensions_note(),
        "layers": layers,
        "arena_bytes": costs.ram_bytes,
        "weight_bytes": costs.weight_bytes,
        "flash_bytes": costs.flash.bytes(),
        "flash_note": costs.flash.note(),
        "macs": costs.macs(),
    })
}

fn range_json(graph: &Graph, range: &Arc<Range>) -> serde_json::Value {
    json!({
        "name": range.name,
        "least": range.least,
        "greatest": range.greatest,
        "step": range.step,
        "measured": range.is_measured,
        "grows": graph.next_size(range).is_some(),
    })
}

/// A number for each fixed axis, and a formula over the ranges for each other.
fn sizes_json(ty: &TensorType) -> serde_json::Value {
    let size_json = |size: Size| match size.fixed() {
        Some(extent) => json!(extent),
        None => json!(size.spelled(&|range| range.name.clone())),
    };
    ty.sizes().into_iter().map(size_json).collect()
}

fn ports_json(graph: &Graph, ports: &[(&str, Value)]) -> serde_json::Value {
    let port_json = |&(name, value): &(&str, Value)| {
        let ty = graph.ty(value);
        let (scale, zero_point) = ty.per_tensor().unzip();
        let mut port = json!({
            "name": name,
            "type": ty.element.name(),
            "shape": ty.shape,
            "sizes": sizes_json(ty),
            "scale": scale,
            "zero_point": zero_point,
        });
        match graph.labels.get(name) {
            Some(Labels::Strings(strings)) => port["labels"] = json!(strings),
            Some(Labels::Integers(integers)) => port["labels"] = json!(integers),
            None => {}
        }
        port
    };
    ports.iter().map(port_json).collect()
}

fn step_json(graph: &Graph, step: &StepCosts<'_>) -> serde_json::Value {
    // The step has the name of its first node.
    let other_names: Vec<_> = step
        .nodes()
        .skip(1)
        .map(|id| &graph.node(id).name)
        .collect();
    json!({
        "name": step.name,
        "fused": other_names,
        "device": step.device.to_string(),
        "reason": step.placement_reason,
        "kernel": step.kernel,
        "shape": graph.ty(step.node.into()).shape,
        "sizes": sizes_json(graph.ty(step.node.into())),
        "macs": step.macs,
        "weight_bytes": step.weight_bytes,
        "ram_bytes": step.ram_bytes,
    })
}
