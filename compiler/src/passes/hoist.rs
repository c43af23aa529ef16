//! Multiplies all the slices that a loop scans before the loop, in one product. That reads the
//! weights once, and costs room for every iteration's result. So a long loop first becomes a loop
//! over [chunks](super::chunks) of iterations.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::chunks::split_into_chunks;
use super::control::replace_node;
use super::nodes_with_bodies;
use crate::ir::open_bodies::{OpenLoop, Scanned};
use crate::ir::{Fold, Graph, Loop, MAX_RANK, NodeId, Op, Size, TensorType, Value};

/// A product of fewer slices gains too little.
const MIN_CHUNK: usize = 4;

/// No hoisted result takes more than `max_bytes`, unless the count is ranged. The chunks of a long
/// loop are in a new body, so they are left for when the pass gets there.
pub(super) fn hoist_products(graph: &mut Graph, max_bytes: usize) {
    let mut pending = nodes_with_bodies(graph);
    while let Some(id) = pending.pop() {
        let Op::Loop(repeated) = graph.node(id).op.clone() else {
            continue;
        };
        let Some((count, bytes)) = repeated.trips.size().zip(hoisted_bytes(&repeated)) else {
            continue;
        };
        let chunk = max_bytes / bytes;
        // Chunks would need a count that is known now.
        if count.extent() <= chunk || count.is_ranged() {
            hoist(graph, id, &repeated, count);
        } else if chunk >= MIN_CHUNK && !graph.has_ranged_port(id) {
            pending.extend(split_into_chunks(graph, id, &repeated, chunk));
        }
    }
}

/// The most bytes of one iteration in a result that would be hoisted, if a product would be.
fn hoisted_bytes(repeated: &Loop) -> Option<usize> {
    let body = &repeated.body.0;
    let mut stacked: HashSet<_> = repeated
        .inputs(&body.input_values())
        .scanned
        .into_iter()
        .collect();
    let mut most_bytes = 0;
    let mut has_product = false;
    for id in body.schedule() {
        if stacked_op(body, id, &|value| stacked.contains(&value)).is_some() {
            stacked.insert(id.into());
            most_bytes = body.ty(id.into()).bytes().max(most_bytes);
            has_product |= body.linear_layer(id).is_some();
        }
    }
    has_product.then_some(most_bytes)
}

/// The operator that computes a node for all iterations at once, along a new first axis. There is
/// none unless the node reads only constants and values that are stacked in that way.
fn stacked_op(graph: &Graph, id: NodeId, is_stacked: &dyn Fn(Value) -> bool) -> Option<Op> {
    let operands = graph.operands(id);
    let variables = operands
        .iter()
        .filter(|&&operand| !graph.is_constant(operand));
    let variables: Vec<_> = variables.copied().collect();
    let has_room_for_axis = |ty: &&TensorType| ty.shape.len() < MAX_RANK;
    if variables.is_empty()
        || !variables.iter().copied().all(is_stacked)
        || !graph.port_types(id).iter().all(has_room_for_axis)
    {
        return None;
    }
    let op = &graph.node(id).op;
    let is_same = match op {
        Op::Reshape => true,
        Op::Map(expr) => (0..operands.len()).all(|operand| expr.picked_axis(operand).is_none()),
        Op::MatMul(_) => {
            let layer = graph.linear_layer(id)?;
            layer.parameters().is_some() && layer.residual.is_none() && !layer.is_batched()
        }
        Op::Fold(fold) => {
            return Some(Op::Fold(Fold {
                axis: fold.axis + 1,
                ..fold.clone()
            }));
        }
        _ => false,
    };
    is_same.then(|| op.clone())
}

fn hoist(graph: &mut Graph, id: NodeId, repeated: &Loop, count: &Size) {
    let mut open = OpenLoop::open(graph, id, repeated);
    let mut stacker = Stacker {
        reader: id,
        count: count.clone(),
        wholes: HashMap::new(),
    };
    for scanned in &open.scanned {
        stacker.wholes.insert(scanned.parameter, scanned.whole);
    }
    // The nodes that are products, or follow from one.
    let mut after_product = BTreeSet::new();
    for node in open.region(graph, &open.outputs()).nodes {
        if !stacker.stack(graph, node) {
            continue;
        }
        let follows = |operand: &Value| after_product.contains(&operand.node);
        if graph.linear_layer(node).is_some() || graph.operands(node).iter().any(follows) {
            after_product.insert(node);
        }
    }
    // Closing the loop drops those that the body no longer reads.
    for node in after_product {
        let name = graph.node(node).name.clone();
        let parameter = graph.add(name, Op::Input, &[], graph.ty(node.into()).clone());
        let whole = stacker.wholes[&node.into()];
        open.scanned.push(Scanned { whole, parameter });
        graph.redirect_value(node.into(), parameter);
        open.replace_output(node.into(), parameter);
    }
    let start = open.start;
    let closed = open.close(graph);
    let results = Vec::from_iter(graph.results(id));
    replace_node(graph, id, start, closed, &results);
}

/// Computes the values of all iterations at once, along a new first axis.
struct Stacker {
    reader: NodeId,
    count: Size,
    /// For a value of the body, that of all iterations.
    wholes: HashMap<Value, Value>,
}

impl Stacker {
    /// Returns whether the node can be stacked.
    fn stack(&mut self, graph: &mut Graph, id: NodeId) -> bool {
        let Some(op) = stacked_op(graph, id, &|value| self.wholes.contains_key(&value)) else {
            return false;
        };
        let ty = graph.ty(id.into()).clone();
        let mut operands = graph.operands(id);
        for operand in &mut operands {
            if let Some(&whole) = self.wholes.get(operand) {
                let mut slice = graph.ty(*operand).clone();
                // Broadcasting aligns the last axes, and the new one has to stay in front.
                while matches!(op, Op::Map(_)) && slice.shape.len() < ty.shape.len() {
                    slice = slice.stacked(1);
                }
                *operand = graph.retyped(whole, &slice.stacked(&self.count), self.reader);
            }
        }
        let whole = graph.add_before(id, op, &operands, ty.stacked(&self.count));
        self.wholes.insert(id.into(), whole);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    const LOOP: &str = "%x: f32[4,2] = input
        %h: f32[3] = input
        %last: f32[3] = loop %h, %x count=4 reversed=true carried=1 scanned=1
            %h: f32[3] = input
            %x: f32[2] = input
            %w: f32[3,2] = const values=[1,2,3,4,5,6]
            %b: f32[3] = const values=[1,2,3]
            %y: f32[3] = matmul %x, %w, %b
            %next: f32[3] = map %h, %y { x0 * 2.0 + x1 }
            output %next
        end
        output %last";

    #[test]
    fn the_product_of_a_scanned_value_goes_before_the_loop() {
        assert_rewrites(
            |graph| hoist_products(graph, 48),
            LOOP,
            "%x: f32[4,2] = input
             %h: f32[3] = input
             %w: f32[3,2] = const values=[1,2,3,4,5,6]
             %b: f32[3] = const values=[1,2,3]
             %y: f32[4,3] = matmul %x, %w, %b
             %last: f32[3] = loop %h, %y count=4 reversed=true carried=1 scanned=1
                 %h: f32[3] = input
                 %y: f32[3] = input
                 %next: f32[3] = map %h, %y { x0 * 2.0 + x1 }
                 output %next
             end
             output %last",
        );
    }

    #[test]
    fn a_product_that_takes_too_much_room_stays() {
        assert_keeps(|graph| hoist_products(graph, 47), LOOP);
    }
}
