//! Chooses the tensors that the GPU stores as `f16` under `precision_loss_allowed`.

use std::collections::HashSet;

use nnbake_compiler::ir::{ElementType, Graph, Op, Value};
use nnbake_compiler::placement::{Device, Partition};

use crate::stages_on;

/// The `f32` tensors that only nnbake's own shaders see, except for the [`statistics`].
pub fn f16_tensors(graph: &Graph, partition: &Partition) -> HashSet<Value> {
    let mut keep_f32 = statistics(graph);
    let mut results = HashSet::new();
    for stage in stages_on(partition, Device::Gpu) {
        keep_f32.extend(stage.outputs.iter().map(|&output| graph.origin(output)));
        for &id in &stage.steps {
            if matches!(graph.node(id).op, Op::Extension(_)) {
                let ports = graph.operands(id).into_iter().chain(graph.results(id));
                keep_f32.extend(ports.map(|port| graph.origin(port)));
            }
            results.extend(graph.results(id));
        }
    }
    results
        .retain(|&value| graph.ty(value).element == ElementType::F32 && !keep_f32.contains(&value));
    results
}

/// The operands of normalizations, the operands and results of folds, and maps of such results alone. They need every bit, since a
/// variance is a small difference between them.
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
