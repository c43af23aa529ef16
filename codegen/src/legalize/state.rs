//! Keeps the end of a run from overwriting what it still needs.
//!
//! A run ends by filling its [slots](crate::slots) one by one. So whatever leaves the graph, and
//! lies in a slot that is filled, is copied out of that first.

use std::collections::HashSet;
use std::sync::Arc;

use nnbake_compiler::ir::{Expr, Graph, Op, Value};

use crate::slots::{self, Slot};

pub(super) fn copy_out_of_slots(graph: &mut Graph) {
    copy_out_of(graph, &slots::of_states(graph));
    for id in Vec::from_iter(graph.node_ids()) {
        if graph.node(id).op.bodies().is_empty() {
            continue;
        }
        let mut op = graph.node(id).op.clone();
        for body in op.bodies_mut() {
            let slots = slots::of_body(graph, id, &body.0);
            copy_out_of(Arc::make_mut(&mut body.0), &slots);
        }
        graph.replace(id, op, &graph.operands(id));
    }
}

fn copy_out_of(graph: &mut Graph, slots: &[Slot]) {
    // The first values of the slots that change.
    let mut filled = HashSet::new();
    for slot in slots {
        if let Some((first, last)) = slot.first.zip(slot.last)
            && graph.origin(last) != first
        {
            filled.insert(first);
        }
    }
    for id in Vec::from_iter(graph.node_ids()) {
        let op = &graph.node(id).op;
        if op.is_sink() && filled.contains(&outermost(graph, graph.first_operand(id))) {
            let op = op.clone();
            let value = graph.first_operand(id);
            let ty = graph.ty(value).clone();
            let copy = graph.add_before(id, Op::Map(Expr::Operand(0)), &[value], ty);
            graph.replace(id, op, &[copy]);
        }
    }
}

/// The value whose bytes hold this one, behind any aliases and slices.
fn outermost(graph: &Graph, mut value: Value) -> Value {
    while graph.node(value.node).op.is_alias() || graph.slice_offset(value.node).is_some() {
        value = graph.first_operand(value.node);
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn an_output_gets_a_copy_of_a_state_and_a_store_of_an_input_gets_none() {
        let copied = "%x: f32[2] = input
            %last: f32[2] = state values=[1, 2]
            %half: f32[1] = view %last strides=[1]
            %copy: f32[1] = map %half { x0 }
            output %copy
            store %x";
        assert_rewrites(
            copy_out_of_slots,
            "%x: f32[2] = input
            %last: f32[2] = state values=[1, 2]
            %half: f32[1] = view %last strides=[1]
            output %half
            store %x",
            copied,
        );
        assert_keeps(copy_out_of_slots, copied);
    }

    #[test]
    fn a_loop_copies_the_values_that_it_swaps_and_not_one_that_it_keeps() {
        let with_body = |outputs: &str| {
            format!(
                "%x: f32[] = input
                %y: f32[] = input
                %a: f32[], %b: f32[], %c: f32[] = loop %x, %y, %x count=3 carried=3
                    %a: f32[] = input
                    %b: f32[] = input
                    %c: f32[] = input
                    {outputs}
                    output %c
                end
                output %a"
            )
        };
        assert_rewrites(
            copy_out_of_slots,
            &with_body("output %b\noutput %a"),
            &with_body(
                "%p: f32[] = map %b { x0 }\n%q: f32[] = map %a { x0 }\noutput %p\noutput %q",
            ),
        );
    }
}
