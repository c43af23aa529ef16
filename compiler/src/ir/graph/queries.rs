//! What follows from a graph's edges and operators: who reads which bytes, and what a node costs.

use std::collections::{BTreeMap, HashSet};

use super::{Graph, NodeId, Value};
use crate::ir::{Body, ElementType, Expr, Op, Size, signed_strides};

impl Graph {
    /// The nodes that give `values`, and all that depend on them.
    pub fn descendants(&self, values: Vec<Value>) -> HashSet<NodeId> {
        let mut found = HashSet::new();
        let mut pending: Vec<_> = values.iter().map(|value| value.node).collect();
        while let Some(id) = pending.pop() {
            if found.insert(id) {
                pending.extend(self.node(id).uses.iter().map(|edge| edge.reader));
            }
        }
        found
    }

    /// The value whose bytes this one is, behind any aliases.
    pub fn origin(&self, mut value: Value) -> Value {
        while self.node(value.node).op.is_alias() {
            value = self.first_operand(value.node);
        }
        value
    }

    /// The byte of its operand at which a view starts, if it is contiguous and so needs no copy.
    pub fn slice_offset(&self, id: NodeId) -> Option<usize> {
        let Op::View(view) = &self.node(id).op else {
            return None;
        };
        let ty = self.ty(id.into());
        let mut axes = ty
            .shape
            .iter()
            .zip(&view.strides)
            .zip(signed_strides(&ty.shape));
        let is_contiguous = axes.all(|((&extent, &stride), dense)| extent == 1 || stride == dense);
        is_contiguous.then(|| view.offset * ty.element.size())
    }

    /// The one node that reads a value, if it has that as its first operand and nowhere else.
    pub fn only_reader(&self, value: Value) -> Option<NodeId> {
        let mut uses = self.uses(value);
        let (reader, operand) = uses.next()?;
        (operand == 0 && uses.next().is_none()).then_some(reader)
    }

    /// For each value that is neither a constant nor an alias, the steps and sinks that read it,
    /// directly or through aliases.
    pub fn readers_by_origin(&self) -> BTreeMap<Value, Vec<NodeId>> {
        let mut readers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in self.node_ids() {
            if self.node(id).op.is_alias() {
                continue;
            }
            for operand in self.operands(id) {
                let origin = self.origin(operand);
                if !self.is_constant(origin) {
                    readers.entry(origin).or_default().push(id);
                }
            }
        }
        readers
    }

    /// Whether this is a map that gives its only operand, of `f16`, as `f32`.
    pub fn widens_f16(&self, id: NodeId) -> bool {
        let elements = self.port_types(id).into_iter().map(|ty| ty.element);
        self.node(id).op.as_map() == Some(&Expr::Operand(0))
            && elements.eq([ElementType::F16, ElementType::F32])
    }

    /// Whether this is a linear layer that [is wide](crate::ir::LinearLayer::is_wide).
    pub fn is_wide_layer(&self, id: NodeId) -> bool {
        self.linear_layer(id).is_some_and(|layer| layer.is_wide())
    }

    /// The multiply-accumulates of a node, counting padding. The longer of two branches counts, and
    /// one iteration of a loop without a count.
    pub fn macs(&self, id: NodeId) -> u64 {
        if let Some(layer) = self.linear_layer(id) {
            return self.ty(layer.result()).count() as u64 * layer.depth() as u64;
        }
        let op = &self.node(id).op;
        match op {
            Op::Attention(attention) => return attention.macs(),
            Op::BlockMatMul => {
                let input = self.ty(self.first_operand(id));
                let outputs = self.ty(id.into()).shape.last().copied().unwrap_or(1);
                return input.count() as u64 * outputs as u64;
            }
            _ => {}
        }
        let mut most = 0;
        for Body(body) in op.bodies() {
            let each = body.node_ids().map(|id| body.macs(id));
            most = each.fold(0, u64::saturating_add).max(most);
        }
        match op {
            Op::Loop(repeated) => {
                most.saturating_mul(repeated.trips.size().map_or(1, Size::extent) as u64)
            }
            _ => most,
        }
    }
}
