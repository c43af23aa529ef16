//! Picks the layers for Winograd's algorithm, and transforms their weights.

use std::collections::HashMap;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Conv, ElementType, Graph, NodeId, Op};
use nnbake_compiler::sensitivity::{Outputs, sensitive_values};
use nnbake_compiler::trained::is_trained_layer;
use nnbake_runtime::kernels::{FloatEpilogue, Winograd};
use nnbake_runtime::simd::LANES;

use super::conv::float_epilogue;
use super::fusion::Stage;
use super::{Action, Lowering, call};

/// The weights grow fourfold, so large ones would be fetched from too far away.
const MAX_CHANNEL_PAIRS: usize = 128 * 128;

/// The layers that gain from the algorithm and where its error is harmless, each with its working memory.
pub(super) fn layers(graph: &Graph, outputs: Outputs) -> HashMap<NodeId, usize> {
    let candidates = graph.node_ids().filter_map(|id| Some((id, scratch_bytes(graph, id)?)));
    let mut layers: HashMap<_, _> = candidates.filter(|&(id, _)| is_trained_layer(graph, id)).collect();
    if !layers.is_empty() {
        let sensitive = sensitive_values(graph, outputs);
        layers.retain(|&id, _| !sensitive.contains(&id.into()));
    }
    layers
}

/// The working memory of a layer that gains from the algorithm, or else `None`.
fn scratch_bytes(graph: &Graph, id: NodeId) -> Option<usize> {
    let Op::Conv(Conv { window, groups: 1, .. }) = &graph.node(id).op else { return None };
    let (result, weights) = (graph.ty(id.into()), graph.ty(graph.operands(id)[1]));
    let ([images, rows, columns, _], [outputs, .., inputs]) =
        (result.dimensions().ok()?, weights.dimensions::<4>().ok()?);
    let patches = images * rows.div_ceil(4) * columns.div_ceil(4);
    let suits = weights.element == ElementType::F32
        && (window.size, window.stride, window.dilation) == ([3, 3], [1, 1], [1, 1])
        && inputs.is_multiple_of(LANES)
        && outputs.is_multiple_of(LANES)
        && inputs * outputs <= MAX_CHANNEL_PAIRS
        && rows.min(columns) >= 4
        // Enough patches to fill a tile, and at least 60% of their pixels new.
        && patches >= 4
        && 5 * images * rows * columns >= 3 * 16 * patches;
    suits.then(|| Winograd::scratch_bytes([inputs, outputs]))
}

impl Lowering<'_> {
    pub(super) fn winograd(&mut self, stage: Stage, conv: &Conv, scratch: usize) -> Result<Action> {
        let id = stage.layer;
        let operands = self.graph.operands(id);
        let [images, rows, columns, outputs] = self.graph.ty(id.into()).dimensions()?;
        let inputs = self.graph.ty(operands[0]).shape[3];
        let (weights, biases) = (self.packable(operands[1])?, self.packable(operands[2])?);
        let residual = operands.get(3).map(|&residual| self.grid(residual)).transpose()?;
        Ok(call!(winograd_f32(Winograd {
            pixels: [images, rows, columns],
            channels: [inputs, outputs],
            input: self.grid(operands[0])?,
            output: self.grid(stage.end.into())?,
            scratch,
            taps: self.consecutive_taps(inputs),
            panels: self.store(&transformed_panels(weights.elements(), inputs, outputs)),
            biases: self.store(biases.bytes()),
            epilogue: FloatEpilogue {
                activation: self.activation(stage, outputs),
                ..float_epilogue(&conv.epilogue, residual)
            },
        })))
    }
}

/// `[position][panel][a zero bias, then each input channel][lane]`
fn transformed_panels(weights: &[f32], inputs: usize, outputs: usize) -> Vec<f32> {
    let plane = outputs * (inputs + 1);
    let mut panels = vec![0.0; 36 * plane];
    for (output, filter) in weights.chunks(9 * inputs).enumerate() {
        for input in 0..inputs {
            let weight = |row: usize, column: usize| f64::from(filter[(3 * row + column) * inputs + input]);
            let [left, middle, right] =
                [0, 1, 2].map(|x| transform(weight(0, x), weight(1, x), weight(2, x)));
            let mut at = (output / LANES * (inputs + 1) + 1 + input) * LANES + output % LANES;
            for y in 0..6 {
                for value in transform(left[y], middle[y], right[y]) {
                    panels[at] = value as f32;
                    at += plane;
                }
            }
        }
    }
    panels
}

/// Three weights as a polynomial at each point, over the product of that point's distances from the others.
fn transform(first: f64, second: f64, third: f64) -> [f64; 6] {
    let (a, b) = (f64::from(Winograd::POINTS[0]), f64::from(Winograd::POINTS[1]));
    let at =
        |x: f64, other: f64| (first + second * x + third * x * x) / (2.0 * x * x * (x * x - other * other));
    [first / (a * a * b * b), at(a, b), at(-a, b), at(b, a), at(-b, a), third]
}
