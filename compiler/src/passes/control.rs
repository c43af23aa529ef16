//! Rids loops and branches of what they do not need, and moves their constant operands into their
//! bodies. A loop also loses the nodes that give the same in each iteration, which go before it.

use super::nodes_with_bodies;
use crate::ir::open_bodies::{ClosedNode, OpenLoop, close_branches};
use crate::ir::{Body, Graph, Loop, NodeId, Op, Value};

pub fn simplify_control(graph: &mut Graph) {
    // Later nodes first, since what they stop reading may be a result of an earlier one.
    for id in nodes_with_bodies(graph).into_iter().rev() {
        if !graph.contains(id) {
            continue;
        }
        match graph.node(id).op.clone() {
            Op::Loop(repeated) => simplify_loop(graph, id, &repeated),
            Op::If(bodies) => simplify_branches(graph, id, &bodies),
            _ => unreachable!("no other node has a body"),
        }
    }
}

fn is_read(graph: &Graph, value: Value) -> bool {
    graph.uses(value).next().is_some()
}

fn simplify_loop(graph: &mut Graph, id: NodeId, repeated: &Loop) {
    let mut open = OpenLoop::open(graph, id, repeated);
    let results = repeated.results(&Vec::from_iter(graph.results(id)));

    // A value is live if it is read after the loop, or if a live one follows from it.
    let mut needed = Vec::from_iter(open.condition.map(|condition| condition.next));
    let mut stacked_results = Vec::new();
    for (slice, result) in std::mem::take(&mut open.stacked)
        .into_iter()
        .zip(results.scanned)
    {
        if is_read(graph, result) {
            open.stacked.push(slice);
            stacked_results.push(result);
        }
    }
    needed.extend(&open.stacked);
    let mut is_live = vec![false; open.carried.len()];
    loop {
        let read = open.region(graph, &needed).captured;
        let known = needed.len();
        for (index, carried) in open.carried.iter().enumerate() {
            let is_needed =
                is_read(graph, results.carried[index]) || read.contains(&carried.parameter);
            if is_needed && !is_live[index] {
                is_live[index] = true;
                needed.push(carried.next);
            }
        }
        if needed.len() == known {
            break;
        }
    }

    let mut kept_results = Vec::new();
    for (index, carried) in std::mem::take(&mut open.carried).into_iter().enumerate() {
        if is_live[index] {
            open.carried.push(carried);
            kept_results.push(results.carried[index]);
        }
    }
    kept_results.extend(stacked_results);
    let start = open.start;
    let closed = open.close(graph);
    replace_node(graph, id, start, closed, &kept_results);
}

fn simplify_branches(graph: &mut Graph, id: NodeId, bodies: &[Body; 2]) {
    let start = graph.next_id();
    let operands = graph.operands(id);
    let (&condition, arguments) = operands.split_first().expect("it has a condition");
    let mut kept_results = Vec::from_iter(graph.results(id));
    kept_results.retain(|&result| is_read(graph, result));
    let [then, otherwise] = bodies.each_ref().map(|body| {
        let outputs = graph.inline(&body.0, arguments, id);
        Vec::from_iter(kept_results.iter().map(|result| outputs[result.result]))
    });
    let closed = close_branches(graph, condition, [&then, &otherwise], &|node| node >= start);
    replace_node(graph, id, start, closed, &kept_results);
}

/// Puts a node in the place of `old`, whose body was inlined from `start` on. It gives the
/// `results` of `old`, and nothing reads any other.
pub(super) fn replace_node(
    graph: &mut Graph,
    old: NodeId,
    start: NodeId,
    new: ClosedNode,
    results: &[Value],
) {
    if !results.is_empty() {
        let name = graph.node(old).name.clone();
        let values = graph.add_node(name, new.op, &new.operands, new.results);
        graph.run_before(values[0].node, old);
        for (&result, value) in results.iter().zip(values) {
            graph.replace_result(result, value);
        }
    }
    graph.remove_from(start, &[]);
    graph.remove_unused(graph.node_ids_from(start).chain([old]).collect());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::assert_rewrites;

    #[test]
    fn a_loop_keeps_only_what_is_read_and_what_changes() {
        assert_rewrites(
            simplify_control,
            "%x: i32[3] = input
             %y: i32[] = input
             %k: i32[] = const values=[5]
             %sum: i32[], %n: i32[], %all: i32[3] = loop %y, %y, %x, %k, %y count=3 carried=2 scanned=1
                 %sum: i32[] = input
                 %n: i32[] = input
                 %x: i32[] = input
                 %k: i32[] = input
                 %y: i32[] = input
                 %square: i32[] = map %y { x0 * x0 }
                 %next: i32[] = map %sum, %x, %k, %square { x0 + x1 * x2 + x3 }
                 %more: i32[] = map %n { x0 + 1 }
                 output %next
                 output %more
                 output %more
             end
             output %sum",
            "%x: i32[3] = input
             %y: i32[] = input
             %square: i32[] = map %y { x0 * x0 }
             %sum: i32[] = loop %y, %x, %square count=3 carried=1 scanned=1
                 %sum: i32[] = input
                 %x: i32[] = input
                 %square: i32[] = input
                 %k: i32[] = const values=[5]
                 %next: i32[] = map %sum, %x, %k, %square { x0 + x1 * x2 + x3 }
                 output %next
             end
             output %sum",
        );
    }

    #[test]
    fn a_branch_keeps_only_the_results_that_are_read() {
        assert_rewrites(
            simplify_control,
            "%c: u8[] = input
             %x: i32[2] = input
             %y: i32[2] = input
             %a: i32[2], %b: i32[2] = if %c, %x, %y
                 %x: i32[2] = input
                 %y: i32[2] = input
                 output %x
                 output %y
             else
                 %x: i32[2] = input
                 %y: i32[2] = input
                 %twice: i32[2] = map %y { x0 * 2 }
                 output %x
                 output %twice
             end
             output %b",
            "%c: u8[] = input
             %x: i32[2] = input
             %y: i32[2] = input
             %b: i32[2] = if %c, %y
                 %y: i32[2] = input
                 output %y
             else
                 %y: i32[2] = input
                 %twice: i32[2] = map %y { x0 * 2 }
                 output %twice
             end
             output %b",
        );
    }
}
