//! What the kernels ask of the planner, and what they promise it.

use std::collections::HashMap;

use nnbake_compiler::ir::{Graph, NodeId, Op};
use nnbake_compiler::plan::{Demands, Plan, Traversal};
use nnbake_compiler::sensitivity::Outputs;
use nnbake_compiler::{Optimize, Result};

use super::{compact, dot, extension, fusion, ranking, winograd};
use crate::target::Target;

/// Whether to search for the smallest arena. On a microcontroller that costs no speed.
pub(super) fn is_small(target: &Target) -> bool {
    target.is_compact() || target.optimize == Optimize::Size
}

pub(super) fn plan(graph: &Graph, target: &Target, outputs: Outputs) -> Result<Plan> {
    let winograd = if is_small(target) { HashMap::new() } else { winograd::layers(graph, outputs) };
    let (alignment, mut loops) = (target.alignment(), HashMap::new());
    for id in graph.schedule() {
        if let Op::While(body) = &graph.node(id).op {
            loops.insert(id, alignment + plan(&body.0, target, Outputs::Intermediate)?.arena_bytes);
        }
    }
    let scratch_bytes = |id| match graph.node(id).op {
        Op::Conv(_) | Op::MatMul(_) if target.is_compact() => compact::Layer::of(graph, id)?.scratch_bytes(),
        Op::Conv(_) => winograd.get(&id).copied(),
        Op::MatMul(_) => dot::repacking_bytes(graph, id).filter(|_| !is_small(target)),
        Op::TopK => Some(ranking::top_k_scratch(graph, id)),
        Op::While(_) => Some(loops[&id]),
        _ => Some(extension::scratch(graph, id)?.1),
    };
    let traversal: &dyn Fn(NodeId) -> Traversal = &|id| match graph.node(id).op {
        Op::Map(_) => Traversal::Elements,
        _ if !target.is_compact() => Traversal::Any,
        Op::Pool(_) => Traversal::Pixels { is_gathered: false },
        _ => compact::Layer::of(graph, id).map_or(Traversal::Any, |layer| layer.traversal()),
    };
    Plan::new(
        graph,
        &Demands {
            alignment,
            takes_pitches: !target.is_compact(),
            scratch_bytes: &scratch_bytes,
            deferred: if is_small(target) { HashMap::new() } else { fusion::deferred(graph, &winograd) },
            traversal: is_small(target).then_some(traversal),
        },
    )
}
