//! An order of the nodes that keeps few bytes alive. It is Sethi and Ullman's, and optimal for a
//! tree.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::ir::{Graph, NodeId};

/// What it takes to compute a node, if no two nodes share an operand.
struct Demand {
    result_bytes: usize,
    /// The most bytes that are alive on the way.
    peak_bytes: usize,
    /// The nodes that make its operands, in the order to compute them.
    producers: Vec<NodeId>,
}

type Demands = HashMap<NodeId, Demand>;

enum Visit {
    Enter(NodeId),
    /// Its operands are done.
    Leave(NodeId),
}

/// Finishes one operand before it starts the next. Sources stay first and sinks last.
pub fn depth_first_schedule(graph: &Graph) -> Vec<NodeId> {
    let schedule = graph.schedule();
    let mut demands = Demands::new();
    for &id in &schedule {
        demands.insert(id, demand(graph, id, &demands));
    }

    let mut sources = Vec::new();
    let mut outputs = Vec::new();
    for &id in &schedule {
        let op = &graph.node(id).op;
        if op.is_source() {
            sources.push(id);
        } else if op.is_sink() {
            outputs.extend(&demands[&id].producers);
        }
    }
    sort_by_demand(&mut outputs, &demands);
    // The schedule adds any unused nodes, and ends with the sinks.
    let roots = [sources, outputs, schedule].concat();

    let mut stack: Vec<_> = roots.into_iter().rev().map(Visit::Enter).collect();
    let mut entered = HashSet::new();
    let mut order = Vec::new();
    while let Some(visit) = stack.pop() {
        match visit {
            Visit::Enter(id) if entered.insert(id) => {
                stack.push(Visit::Leave(id));
                stack.extend(
                    demands[&id]
                        .producers
                        .iter()
                        .rev()
                        .copied()
                        .map(Visit::Enter),
                );
            }
            Visit::Enter(_) => {}
            Visit::Leave(id) => order.push(id),
        }
    }
    order
}

fn demand(graph: &Graph, id: NodeId, demands: &Demands) -> Demand {
    let stored = graph.results(id).filter(|&value| !graph.is_constant(value));
    let result_bytes: usize = stored.map(|value| graph.ty(value).bytes()).sum();
    let mut producers = graph.prerequisites(id);
    sort_by_demand(&mut producers, demands);

    let mut peak_bytes = result_bytes;
    let mut held = 0_usize;
    for producer in &producers {
        peak_bytes = peak_bytes.max(held.saturating_add(demands[producer].peak_bytes));
        held += demands[producer].result_bytes;
    }
    if !graph.node(id).op.is_alias() {
        held += result_bytes;
    }
    Demand {
        result_bytes,
        peak_bytes: peak_bytes.max(held),
        producers,
    }
}

/// The node that needs the most room beyond what it leaves behind comes first.
fn sort_by_demand(nodes: &mut [NodeId], demands: &Demands) {
    nodes.sort_by_key(|id| Reverse(demands[id].peak_bytes - demands[id].result_bytes));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::parse;

    #[test]
    fn the_branch_with_the_larger_temporary_runs_first() {
        let graph = parse(
            "%x: f32[1] = input
            %small: f32[1] = map %x { x0 + 1.0 }
            %large: f32[100] = view %x strides=[0]
            %sum: f32[1] = fold %large axis=0 { x0 + x1 }
            %y: f32[1] = map %small, %sum { x0 * x1 }
            output %y",
        )
        .unwrap();
        let name = |id| graph.node(id).name.as_str();
        let names: Vec<_> = depth_first_schedule(&graph).into_iter().map(name).collect();
        assert_eq!(names, ["x", "large", "sum", "small", "y", "y"]);
    }
}
