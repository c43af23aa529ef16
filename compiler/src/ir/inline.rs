//! Moves nodes between a graph and a body.
//!
//! A body is built, and changed, as part of the graph around it, where it sees every value.
//! *Outlining* then makes a graph of it, and finds what it *captures*. *Inlining* is the way back.

use std::collections::{BTreeSet, HashMap};

use super::{Graph, NodeId, Op, TensorType, Value};

/// The nodes that some outputs need, as far as they belong to a body.
#[derive(Default)]
pub(crate) struct Region {
    pub nodes: BTreeSet<NodeId>,
    /// The values from outside that those nodes read, or that are outputs themselves.
    pub captured: BTreeSet<Value>,
}

impl Graph {
    /// Adds a copy of a body's nodes, to run just before `reader`. Returns the body's outputs.
    pub(crate) fn inline(
        &mut self,
        body: &Self,
        arguments: &[Value],
        reader: NodeId,
    ) -> Vec<Value> {
        let mut copies = HashMap::new();
        for (input, &argument) in body.input_values().into_iter().zip(arguments) {
            copies.insert(input, self.retyped(argument, body.ty(input), reader));
        }
        for id in body.schedule() {
            let op = &body.node(id).op;
            if !op.is_source() && !op.is_sink() {
                let copy = self.copy_node(body, id, &mut copies);
                self.run_before(copy, reader);
            }
        }
        let outputs = body.output_values();
        outputs.iter().map(|output| copies[output]).collect()
    }

    /// `copies` has the copy of each operand, and gets that of each result.
    fn copy_node(&mut self, from: &Self, id: NodeId, copies: &mut HashMap<Value, Value>) -> NodeId {
        let node = from.node(id);
        let mut operands = from.operands(id);
        for operand in &mut operands {
            *operand = copies[operand];
        }
        let results = self.add_node(&node.name, node.op.clone(), &operands, node.results.clone());
        let copy = results[0].node;
        copies.extend(from.results(id).zip(results));
        copy
    }

    /// The same bytes in another shape or quantization, for `reader`.
    pub(crate) fn retyped(&mut self, value: Value, ty: &TensorType, reader: NodeId) -> Value {
        if self.ty(value) == ty {
            return value;
        }
        self.add_before(reader, Op::Reshape, &[value], ty.clone())
    }

    /// Has the readers of a node's result read `value` instead, in the result's type.
    pub(crate) fn replace_result(&mut self, result: Value, value: Value) {
        let ty = self.ty(result).clone();
        let value = self.retyped(value, &ty, result.node);
        self.redirect_value(result, value);
    }

    /// A constant belongs to every body that reads it.
    pub(crate) fn region(&self, outputs: &[Value], belongs: &dyn Fn(NodeId) -> bool) -> Region {
        let mut region = Region::default();
        let mut pending = outputs.to_vec();
        while let Some(value) = pending.pop() {
            if !belongs(value.node) && !self.is_constant(value) {
                region.captured.insert(value);
            } else if region.nodes.insert(value.node) {
                pending.extend(self.operands(value.node));
            }
        }
        region
    }

    /// A graph that gives `outputs` by a copy of `nodes`. All else that those read is in `inputs`.
    pub(crate) fn outline(
        &self,
        inputs: &[Value],
        nodes: &BTreeSet<NodeId>,
        outputs: &[Value],
    ) -> Self {
        let mut body = Self::default();
        body.file_bytes = self.file_bytes;
        let mut copies = HashMap::new();
        for &value in inputs {
            let name = &self.node(value.node).name;
            let input = body.add(name, Op::Input, &[], self.ty(value).clone());
            copies.insert(value, input);
        }
        // Oldest first, but a node that was given newer operands waits for those.
        let mut pending: Vec<_> = nodes.iter().rev().copied().collect();
        while let Some(&id) = pending.last() {
            let mut operands = self.operands(id).into_iter();
            if let Some(missing) = operands.find(|operand| !copies.contains_key(operand)) {
                pending.push(missing.node);
                continue;
            }
            pending.pop();
            if !copies.contains_key(&id.into()) {
                body.copy_node(self, id, &mut copies);
            }
        }
        for output in outputs {
            body.add_output(&self.node(output.node).name, copies[output]);
        }
        body
    }
}
