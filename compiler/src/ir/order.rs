//! An order of the nodes that keeps few bytes alive. It is the best one for a tree.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::ir::{Graph, NodeId};

/// Finishes one operand before it starts the next, and starts with the one that needs the most room
/// beyond what it leaves behind. Sources stay first and sinks last.
pub fn depth_first_schedule(graph: &Graph) -> Vec<NodeId> {
    let schedule = graph.schedule();
    let bytes = |id: NodeId| {
        let stored = graph
            .results(id)
            .filter(|&value| graph.constant(value).is_none());
        stored.map(|value| graph.ty(value).bytes()).sum::<usize>()
    };
    // For each node, the most bytes alive on the way to it, and its operands' nodes in their order.
    let mut peaks: HashMap<NodeId, (usize, Vec<NodeId>)> = HashMap::new();
    for &id in &schedule {
        let mut sources: Vec<_> = graph
            .operands(id)
            .into_iter()
            .map(|value| value.node)
            .collect();
        sources.sort_by_key(|source| Reverse(peaks[source].0 - bytes(*source)));
        let (mut held, mut peak) = (0_usize, 0);
        for source in &sources {
            peak = held.saturating_add(peaks[source].0).max(peak);
            held += bytes(*source);
        }
        let own = if graph.node(id).op.is_alias() {
            held
        } else {
            held + bytes(id)
        };
        peaks.insert(id, (peak.max(own).max(bytes(id)), sources));
    }

    let (sinks, others): (Vec<_>, Vec<_>) = schedule
        .iter()
        .partition(|&&id| graph.node(id).op.is_sink());
    let mut wanted: Vec<_> = sinks
        .iter()
        .flat_map(|sink| peaks[sink].1.clone())
        .collect();
    wanted.sort_by_key(|id| Reverse(peaks[id].0 - bytes(*id)));
    let sources = others.iter().filter(|&&id| graph.node(id).op.is_source());
    let roots = sources.chain(&wanted).chain(&others).chain(&sinks);
    // A node comes up twice: to ask for its operands, and when they are done.
    let mut stack: Vec<_> = roots.rev().map(|&id| (id, false)).collect();
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    while let Some((id, is_ready)) = stack.pop() {
        if is_ready {
            order.push(id);
        } else if seen.insert(id) {
            stack.push((id, true));
            stack.extend(peaks[&id].1.iter().rev().map(|&source| (source, false)));
        }
    }
    order
}
