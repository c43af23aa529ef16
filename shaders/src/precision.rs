//! Chooses where the GPU uses `f16` under `precision_loss_allowed`.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use nnbake_compiler::ir::{ElementType, Graph, LinearLayer, NodeId, Op, Value};
use nnbake_compiler::placement::{Device, Partition};

use crate::fusion::Step;
use crate::intervals::Intervals;
use crate::stages_on;

/// The bounds on a magnitude that suit `f16`. Below them, flushing subnormal numbers to zero would
/// cost more than rounding does.
const F16_MAGNITUDES: RangeInclusive<f64> = 0.0625..=65504.0;

/// `multiply_add` adds four products in `f16`, and needs room to round them.
const PRODUCTS_PER_SUM: f64 = 4.1;

/// By default all is `f32`.
#[derive(Default)]
pub struct Precision {
    /// The `f32` values that are stored as `f16`.
    pub f16_tensors: HashSet<Value>,
    /// The convolutions and matrix products that may multiply in `f16`.
    f16_layers: HashSet<NodeId>,
}

impl Precision {
    /// `f16` wherever nothing can pass its range.
    pub fn lossy(graph: &Graph, partition: &Partition) -> Self {
        let intervals = Intervals::new(graph);
        let mut f16_tensors = inner_tensors(graph, partition);
        f16_tensors.retain(|&value| F16_MAGNITUDES.contains(&intervals.of(value).magnitude()));
        let f16_layers = stages_on(partition, Device::Gpu)
            .flat_map(|stage| &stage.steps)
            .filter_map(|&id| graph.linear_layer(id))
            .filter(|layer| products_fit_f16(layer, &intervals))
            .map(|layer| layer.node)
            .collect();
        Self {
            f16_tensors,
            f16_layers,
        }
    }

    /// Whether all the layers that share a step's shader may multiply in `f16`.
    pub fn allows_f16_products(&self, graph: &Graph, step: &Step) -> bool {
        let allows = |&id: &NodeId| self.f16_layers.contains(&id) || graph.macs(id) == 0;
        self.f16_layers.contains(&step.main) && step.nodes.iter().all(allows)
    }
}

fn products_fit_f16(layer: &LinearLayer<'_>, intervals: &Intervals<'_>) -> bool {
    let is_float = |value| matches!(layer.element(value), ElementType::F32 | ElementType::F16);
    let input = intervals.of(layer.input).magnitude();
    if !is_float(layer.input) || !is_float(layer.weights) || !F16_MAGNITUDES.contains(&input) {
        return false;
    }
    let weight = intervals.of(layer.weights).magnitude();
    let magnitudes = [weight, PRODUCTS_PER_SUM * input * weight];
    magnitudes
        .iter()
        .all(|bound| F16_MAGNITUDES.contains(bound))
}

/// The `f32` tensors that only nnbake's own shaders see, except for the [`statistics`].
fn inner_tensors(graph: &Graph, partition: &Partition) -> HashSet<Value> {
    let mut keep_f32 = statistics(graph);
    let mut results = HashSet::new();
    for stage in stages_on(partition, Device::Gpu) {
        keep_f32.extend(stage.outputs.iter().map(|&output| graph.origin(output)));
        for &id in &stage.steps {
            // A loop copies the bytes of its ports.
            if matches!(graph.node(id).op, Op::Extension(_) | Op::Loop(_)) {
                let ports = graph.operands(id).into_iter().chain(graph.results(id));
                keep_f32.extend(ports.map(|port| graph.origin(port)));
            }
            // A count or an index has to come from every bit of its float.
            let is_integer = |result| {
                let element = graph.ty(result).element;
                matches!(
                    element,
                    ElementType::I16 | ElementType::I32 | ElementType::I64
                )
            };
            if graph.results(id).any(is_integer) {
                keep_f32.extend(
                    graph
                        .operands(id)
                        .into_iter()
                        .map(|port| graph.origin(port)),
                );
            }
            results.extend(graph.results(id));
        }
    }
    results
        .retain(|&value| graph.ty(value).element == ElementType::F32 && !keep_f32.contains(&value));
    results
}

/// The operands of normalizations, the operands and results of folds, and maps of such results
/// alone. They need every bit, since a variance is a small difference between them.
fn statistics(graph: &Graph) -> HashSet<Value> {
    let mut fold_operands = HashSet::new();
    let mut results = HashSet::new();
    for id in graph.schedule() {
        let mut variables = graph
            .operands(id)
            .into_iter()
            .map(|operand| graph.origin(operand))
            .filter(|&operand| graph.constant(operand).is_none());
        match graph.node(id).op {
            Op::Fold(_) => {
                fold_operands.extend(variables);
                results.insert(id.into());
            }
            Op::Norm(_) => fold_operands.extend(variables),
            Op::Map(_) if variables.all(|operand| results.contains(&operand)) => {
                results.insert(id.into());
            }
            _ => {}
        }
    }
    &fold_operands | &results
}
