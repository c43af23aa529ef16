//! Tests a pass with a few lines of text. The passes of nnbake-codegen use this file too.

use std::collections::HashMap;

use nnbake_compiler::eval::evaluate;
use nnbake_compiler::ir::{Data, Detail, Graph, NodeId, Scalar, Value, parse, print, verify};

/// Asserts that `pass` turns `before` into `after`, apart from names and the order of statements,
/// and that both give the same outputs.
#[track_caller]
pub fn assert_rewrites(pass: impl Fn(&mut Graph), before: &str, after: &str) {
    assert_rewrites_within(0.0, pass, before, after);
}

/// [`assert_rewrites`] for a pass that changes the rounding of floats, by at most `error`.
#[track_caller]
pub fn assert_rewrites_within(error: f32, pass: impl Fn(&mut Graph), before: &str, after: &str) {
    let mut graph = parse(before).unwrap();
    let outputs = sample_outputs(&graph);
    pass(&mut graph);
    verify(&graph).unwrap();
    let found = normalized(&graph);
    let expected = normalized(&parse(after).unwrap());
    assert!(found == expected, "found:\n{found}\nexpected:\n{expected}");
    let new_outputs = sample_outputs(&graph);
    let is_close = |(old, new): (&Data, &Data)| {
        let mut pairs = old.elements::<f32>().iter().zip(new.elements::<f32>());
        pairs.all(|(old, new)| (old - new).abs() <= error)
    };
    let agree =
        new_outputs == outputs || (error > 0.0 && outputs.iter().zip(&new_outputs).all(is_close));
    assert!(agree, "the outputs changed");
}

/// Asserts that `pass` leaves `graph` as it is.
#[track_caller]
pub fn assert_keeps(pass: impl Fn(&mut Graph), graph: &str) {
    assert_rewrites(pass, graph, graph);
}

/// The outputs for inputs of small integers, with which float arithmetic is exact.
fn sample_outputs(graph: &Graph) -> Vec<Data> {
    let mut inputs = Vec::new();
    for (port, (_, value)) in graph.inputs().into_iter().enumerate() {
        let ty = graph.ty(value);
        let number = |index| ((7 * index + 3 * port) % 11) as i32 - 4;
        let values = (0..ty.count()).map(|index| Scalar::of(ty.element.domain(), number(index)));
        inputs.push(Data::from_scalars(ty.element, values).bytes().to_vec());
    }
    evaluate(graph, &inputs).unwrap()
}

/// The graph as text without names, in depth-first order from its outputs. Unused nodes follow.
fn normalized(graph: &Graph) -> String {
    print(&nameless_copy(graph), Detail::Full).replace(" name=\"\"", "")
}

fn nameless_copy(graph: &Graph) -> Graph {
    let mut order = graph.schedule();
    order.sort_by_key(|&id| {
        let op = &graph.node(id).op;
        (!op.is_source(), !op.is_sink())
    });
    let mut copy = Graph::default();
    let mut copies = HashMap::new();
    for id in order {
        copy_node(graph, id, &mut copy, &mut copies);
    }
    copy
}

fn copy_node(from: &Graph, id: NodeId, to: &mut Graph, copies: &mut HashMap<NodeId, Vec<Value>>) {
    if copies.contains_key(&id) {
        return;
    }
    let mut operands = Vec::new();
    for operand in from.operands(id) {
        copy_node(from, operand.node, to, copies);
        operands.push(copies[&operand.node][operand.result]);
    }
    let node = from.node(id);
    let mut op = node.op.clone();
    for body in op.bodies_mut() {
        *body = nameless_copy(&body.0).into();
    }
    let results = to.add_node("", op, &operands, node.results.clone());
    copies.insert(id, results);
}
