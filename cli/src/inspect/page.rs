//! The report as one HTML page, which needs no script and no other file.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::Result;
use html_escape::encode_safe as text;
use nnbake_codegen::emit::describe;
use nnbake_codegen::program::Span;

use super::{Layer, Report, grouped};

/// The height of a row of the table, which the graph beside it follows.
const ROW: usize = 24;

impl Report<'_> {
    pub(super) fn page(&self, title: &str) -> Result<String> {
        let (title, style) = (text(title), include_str!("page.css"));
        let mut html = format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<meta name=viewport content=\"width=device-width\">\n\
            <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n<p>For {}.\n<dl>\n",
            text(self.target)
        );
        for (what, count, unit) in self.totals() {
            writeln!(
                html,
                "<div><dt>{what}<dd><b>{}</b> {unit}</div>",
                grouped(count)
            )?;
        }
        html += "</dl>\n<ul>\n";
        for (role, ports) in [
            ("Input", self.graph.inputs()),
            ("Output", self.graph.outputs()),
        ] {
            for (name, value) in ports {
                writeln!(
                    html,
                    "<li>{role} <code>{}</code>: {}",
                    text(name),
                    text(&describe(self.graph.ty(value)))
                )?;
            }
        }
        if let Some(note) = self.graph.open_dimensions_note() {
            writeln!(html, "<li>Note: {}", text(&note))?;
        }
        writeln!(
            html,
            "</ul>\n{}<h2>Layers</h2>\n<div class=layers>\n{}{}</div>",
            self.arena()?,
            self.edges()?,
            self.costs()?
        )?;
        Ok(html)
    }

    /// A box for each buffer, with the steps across and the offsets up.
    fn arena(&self) -> Result<String> {
        let (steps, bytes) = (self.layers.len(), self.arena_bytes);
        if self.spans.is_empty() || steps == 0 {
            return Ok(String::new());
        }
        let mut svg = format!(
            "<h2>The arena over time</h2>\n\
            <p>Steps 0 to {} run from left to right, and the top is {} bytes up. Point at a box for its name.\n\
            <svg class=arena viewBox=\"0 0 1000 300\" preserveAspectRatio=none>\n",
            steps - 1,
            grouped(bytes as u64)
        );
        let (across, up) = (1000.0 / steps as f64, 300.0 / bytes as f64);
        for (index, Span { node, bytes, steps }) in self.spans.iter().enumerate() {
            let [x, width] = [steps.start, steps.len()].map(|count| count as f64 * across);
            let (y, height, hue) = (
                300.0 - bytes.end as f64 * up,
                bytes.len() as f64 * up,
                index * 47 % 360,
            );
            writeln!(
                svg,
                "<rect x={x:.2} y={y:.2} width={width:.2} height={height:.2} fill=\"hsl({hue} 55% 65%)\">\
                <title>{}: {} bytes</title></rect>",
                text(&self.graph.node(*node).name),
                grouped(bytes.len() as u64)
            )?;
        }
        Ok(svg + "</svg>\n")
    }

    /// A dot for each row of the table, and a curve from each layer to its readers. The header stands for the inputs.
    fn edges(&self) -> Result<String> {
        let (graph, middle) = (self.graph, |row: usize| row * ROW + ROW / 2);
        let rows: HashMap<_, _> = self.layers.iter().map(|layer| layer.id).zip(1..).collect();
        let mut svg = format!(
            "<svg class=graph width=110 height={}>\n",
            ROW * (self.layers.len() + 1)
        );
        for (layer, row) in self.layers.iter().zip(1_usize..) {
            let operands = layer
                .fused
                .iter()
                .chain([&layer.id])
                .flat_map(|&id| graph.operands(id));
            let sources = operands
                .map(|operand| graph.origin(operand))
                .filter(|source| !layer.fused.contains(&source.node));
            for source in sources.filter(|&source| graph.constant(source).is_none()) {
                let from = rows.get(&source.node).copied().unwrap_or(0);
                let bend = 100.0 - (24.0 * (row.abs_diff(from) as f64).log2()).min(125.0);
                let [start, end] = [from, row].map(middle);
                writeln!(
                    svg,
                    "<path d=\"M100 {start} C{bend:.0} {start} {bend:.0} {end} 100 {end}\"/>"
                )?;
            }
        }
        (0..=self.layers.len())
            .try_for_each(|row| writeln!(svg, "<circle cx=100 cy={} r=4 />", middle(row)))?;
        Ok(svg + "</svg>\n")
    }

    fn costs(&self) -> Result<String> {
        let costs = |layer: &Layer<'_>| {
            [
                layer.macs,
                layer.weight_bytes as u64,
                layer.ram_bytes.unwrap_or(0) as u64,
            ]
        };
        let most = [0, 1, 2].map(|column| {
            self.layers
                .iter()
                .map(|layer| costs(layer)[column])
                .fold(1, u64::max)
        });
        let mut table = "<table>\n<tr><th>Step<th>Name<th>Device<th>Kernel<th>Result\
            <th>MACs<th>Flash, bytes<th>RAM, bytes\n"
            .to_owned();
        for (
            index,
            layer @ Layer {
                id, kernel, device, ..
            },
        ) in self.layers.iter().enumerate()
        {
            let (name, result) = (text(layer.name), self.graph.ty((*id).into()).to_string());
            write!(
                table,
                "<tr><td>{index}<td class=name title=\"{name}\">{name}<td>{device}<td>{kernel}<td>{}",
                text(&result)
            )?;
            for (cost, most) in costs(layer).into_iter().zip(most) {
                let shown = if cost == 0 {
                    String::new()
                } else {
                    grouped(cost)
                };
                write!(
                    table,
                    "<td class=cost style=\"--share:{:.0}%\">{shown}",
                    100.0 * cost as f64 / most as f64
                )?;
            }
            table += "\n";
        }
        Ok(table + "</table>\n")
    }
}
