//! A model's costs as one HTML page, which needs no script and no other file.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::Result;
use html_escape::encode_safe as escape;
use nnbake_codegen::emit::describe;
use nnbake_codegen::program::Span;

use super::costs::{ModelCosts, StepCosts, Total};
use super::{describe_range, notes, with_commas};

/// The height in pixels of a row of the table. The graph beside it has a node for each row.
const ROW_HEIGHT: usize = 24;

/// The size of the picture of the arena, in its own coordinates.
const ARENA_WIDTH: f64 = 1000.0;
const ARENA_HEIGHT: f64 = 300.0;

pub(super) fn page(costs: &ModelCosts<'_>, title: &str) -> Result<String> {
    let graph = costs.graph;
    let title = escape(title);
    let style = include_str!("page.css");
    let target = escape(costs.target);
    let mut html = format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
        <meta name=viewport content=\"width=device-width\">\n\
        <title>{title}</title>\n<style>\n{style}</style>\n\
        <h1>{title}</h1>\n<p>For {target}.\n<dl>\n"
    );
    for Total { label, count, unit } in costs.totals() {
        let count = with_commas(count);
        writeln!(html, "<div><dt>{label}<dd><b>{count}</b> {unit}</div>")?;
    }
    html += "</dl>\n<ul>\n";
    for (role, ports) in [("Input", graph.inputs()), ("Output", graph.outputs())] {
        for (name, value) in ports {
            let name = escape(name);
            let ty = describe(graph.ty(value));
            writeln!(html, "<li>{role} <code>{name}</code>: {}", escape(&ty))?;
        }
    }
    for range in &graph.ranges {
        let name = escape(&range.name);
        let sizes = describe_range(graph, range);
        writeln!(html, "<li>Range <code>{name}</code>: {}", escape(&sizes))?;
    }
    for note in notes(costs) {
        writeln!(html, "<li>Note: {}", escape(&note))?;
    }
    html += "</ul>\n";
    html += &arena_section(costs)?;
    html += "<h2>Layers</h2>\n<div class=layers>\n";
    html += &graph_picture(costs)?;
    html += &step_table(costs)?;
    html += "</div>\n";
    Ok(html)
}

/// A box for each buffer, with the steps across and the offsets up.
fn arena_section(costs: &ModelCosts<'_>) -> Result<String> {
    if costs.spans.is_empty() || costs.steps.is_empty() {
        return Ok(String::new());
    }
    let last_step = costs.steps.len() - 1;
    let arena_bytes = with_commas(costs.ram_bytes as u64);
    let mut html = format!(
        "<h2>The arena over time</h2>\n\
        <p>Steps 0 to {last_step} run from left to right, and the top is {arena_bytes} bytes up. \
        Point at a box for its name.\n\
        <svg class=arena viewBox=\"0 0 {ARENA_WIDTH} {ARENA_HEIGHT}\" preserveAspectRatio=none>\n"
    );
    let step_width = ARENA_WIDTH / costs.steps.len() as f64;
    let byte_height = ARENA_HEIGHT / costs.ram_bytes as f64;
    for (index, Span { node, bytes, steps }) in costs.spans.iter().enumerate() {
        let x = steps.start as f64 * step_width;
        let y = ARENA_HEIGHT - bytes.end as f64 * byte_height;
        let width = steps.len() as f64 * step_width;
        let height = bytes.len() as f64 * byte_height;
        // 47 and 360 are coprime, so a hue repeats only after 360 boxes.
        let hue = index * 47 % 360;
        let name = escape(&costs.graph.node(*node).name);
        let size = with_commas(bytes.len() as u64);
        writeln!(
            html,
            "<rect x={x:.2} y={y:.2} width={width:.2} height={height:.2} \
            fill=\"hsl({hue} 55% 65%)\"><title>{name}: {size} bytes</title></rect>"
        )?;
    }
    Ok(html + "</svg>\n")
}

/// A dot for each row of the table, and a curve from each step to its readers. Row 0 is the
/// table's header, and stands for the inputs.
fn graph_picture(costs: &ModelCosts<'_>) -> Result<String> {
    let graph = costs.graph;
    let row_of: HashMap<_, _> = costs.steps.iter().map(|step| step.node).zip(1..).collect();
    let row_count = costs.steps.len() + 1;
    let mut svg = format!(
        "<svg class=graph width=110 height={}>\n",
        ROW_HEIGHT * row_count
    );
    for (step, row) in costs.steps.iter().zip(1..) {
        for operand in step.nodes().flat_map(|id| graph.operands(id)) {
            let source = graph.origin(operand);
            if !step.fused.contains(&source.node) && graph.constant(source).is_none() {
                let source_row = row_of.get(&source.node).copied().unwrap_or(0);
                svg += &edge(source_row, row);
            }
        }
    }
    for row in 0..row_count {
        writeln!(svg, "<circle cx=100 cy={} r=4 />", middle_of(row))?;
    }
    Ok(svg + "</svg>\n")
}

fn middle_of(row: usize) -> usize {
    row * ROW_HEIGHT + ROW_HEIGHT / 2
}

/// A curve between two rows' dots. The more rows it spans, the further it bends to the left.
fn edge(from_row: usize, to_row: usize) -> String {
    let distance = to_row.abs_diff(from_row) as f64;
    let bend = 100.0 - (24.0 * distance.log2()).min(125.0);
    let start = middle_of(from_row);
    let end = middle_of(to_row);
    format!("<path d=\"M100 {start} C{bend:.0} {start} {bend:.0} {end} 100 {end}\"/>\n")
}

fn step_table(costs: &ModelCosts<'_>) -> Result<String> {
    let columns: [fn(&StepCosts<'_>) -> u64; 3] = [
        |step| step.macs,
        |step| step.weight_bytes as u64,
        |step| step.ram_bytes.unwrap_or(0) as u64,
    ];
    let maxima = columns.map(|cost_of| costs.steps.iter().map(cost_of).fold(1, u64::max));
    let mut html = String::from(
        "<table>\n<tr><th>Step<th>Name<th>Device<th>Kernel<th>Result\
        <th>MACs<th>Flash, bytes<th>RAM, bytes\n",
    );
    for (index, step) in costs.steps.iter().enumerate() {
        let name = escape(step.name);
        let result = costs.graph.ty(step.node.into()).to_string();
        write!(
            html,
            "<tr><td>{index}<td class=name title=\"{name}\">{name}"
        )?;
        write!(
            html,
            "<td>{}<td>{}<td>{}",
            step.device,
            step.kernel,
            escape(&result)
        )?;
        for (cost_of, max) in columns.iter().zip(maxima) {
            html += &cost_cell(cost_of(step), max);
        }
        html += "\n";
    }
    Ok(html + "</table>\n")
}

/// A number, over a bar that shows its share of the column's largest.
fn cost_cell(cost: u64, max: u64) -> String {
    let percent = 100.0 * cost as f64 / max as f64;
    let number = if cost == 0 {
        String::new()
    } else {
        with_commas(cost)
    };
    format!("<td class=cost style=\"--share:{percent:.0}%\">{number}")
}
