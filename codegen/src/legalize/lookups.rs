//! Makes one lookup table of several, and none of one that changes nothing.

use nnbake_compiler::formulas::flip_sign;
use nnbake_compiler::ir::{Data, ElementType, Expr, Graph, NodeId, Op, TensorType, Value};
use nnbake_compiler::nest::LoopNest;
use nnbake_compiler::passes::Patch;

/// Visits each node once, in order, so that each sees its operands already composed.
pub(super) fn compose(graph: &mut Graph) {
    for id in graph.schedule() {
        for rule in [read_once, compose_lookup] {
            if let Some(Patch { op, operands }) = rule(graph, id) {
                graph.replace(id, op, &operands);
            }
        }
    }
}

/// A map of the same bytes twice, such as a square, is a function of one byte.
fn read_once(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let expr = graph.node(id).op.as_map()?;
    let [first, second] = graph.operands(id)[..] else {
        return None;
    };
    let are_bytes = graph.port_types(id).iter().all(|ty| ty.element.is_byte());
    let picks = (0..2).any(|operand| expr.picked_axis(operand).is_some());
    (first == second && are_bytes && !picks).then(|| Patch {
        op: Op::Map(expr.renumbered(&|_| 0)),
        operands: vec![first],
    })
}

/// A map of some bytes and a lookup of those, such as `x * sigmoid(x)`, is a function of one byte too.
pub(super) fn inline_gate(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let expr = graph.node(id).op.as_map()?.clone();
    let operands: [Value; 2] = graph.operands(id).try_into().ok()?;
    let are_bytes = graph.port_types(id).iter().all(|ty| ty.element.is_byte());
    if !are_bytes || (0..2).any(|operand| expr.picked_axis(operand).is_some()) {
        return None;
    }
    let (position, gate) = (0..2).find_map(|position| {
        let [own, other] = [operands[position], operands[1 - position]];
        let is_gate = !graph.is_shared(own)
            && graph.node(own.node).op.as_map().is_some()
            && graph.operands(own.node).contains(&other)
            && graph.ty(own).has_shape_of(graph.ty(other));
        let gate = is_gate.then(|| Lookup::of(graph, own.node))??;
        (gate.input == other).then_some((position, gate))
    })?;
    let ty = gate.result_like(graph, gate.input);
    let Patch { op, operands } = gate.patch(graph, id, &ty);
    // The gate's expression has the bytes and its table as the first two operands.
    let outer = expr.renumbered(&|operand| if operand == position { 2 } else { 0 });
    let op = Op::Map(outer.substituted(2, op.as_map().unwrap_or(&Expr::Operand(0))));
    Some(Patch { op, operands })
}

fn compose_lookup(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let own = Lookup::of(graph, id)?;
    let source = private_origin(graph, own.input).map(|source| source.node);
    if let Some(patch) = source.and_then(|source| {
        before_concat(graph, id, &own, source).or_else(|| before_repeat(graph, id, &own, source))
    }) {
        return Some(patch);
    }
    let composed = own.applied_to(graph, own.input);
    let is_better = composed.input != own.input || composed.without_table(graph).is_some();
    let ty = graph.ty(id.into()).clone();
    is_better.then(|| composed.patch(graph, id, &ty))
}

/// Moves a lookup to the parts of a concatenation, if one of them comes from a lookup too.
fn before_concat(graph: &mut Graph, id: NodeId, own: &Lookup, concat: NodeId) -> Option<Patch> {
    let op @ Op::Concat { .. } = graph.node(concat).op.clone() else {
        return None;
    };
    let parts = graph.operands(concat);
    let lookups = Vec::from_iter(parts.iter().map(|&part| own.applied_to(graph, part)));
    let composes = |(lookup, &part): (&Lookup, _)| lookup.input != part;
    if !lookups.iter().zip(&parts).any(composes)
        || parts.iter().any(|&part| graph.is_constant(part))
        || graph.has_ranged_port(concat)
    {
        return None;
    }
    let mut operands = Vec::new();
    for (lookup, part) in lookups.into_iter().zip(parts) {
        let result = lookup.add_before(graph, id);
        let ty = own.result_like(graph, part);
        operands.push(reshaped(graph, id, result, &ty));
    }
    Some(in_own_shape(graph, id, Patch { op, operands }, concat))
}

/// Moves a lookup in front of a view that repeats elements.
fn before_repeat(graph: &mut Graph, id: NodeId, own: &Lookup, view: NodeId) -> Option<Patch> {
    let op @ Op::View(_) = graph.node(view).op.clone() else {
        return None;
    };
    let source = graph.first_operand(view);
    let ty = graph.ty(source);
    if ty.shape.is_empty() || ty.count() >= graph.ty(view.into()).count() {
        return None;
    }
    let operands = vec![own.applied_to(graph, source).add_before(graph, id)];
    Some(in_own_shape(graph, id, Patch { op, operands }, view))
}

/// A patch for `id`, from one that gives its elements in the shape of the node `like`.
fn in_own_shape(graph: &mut Graph, id: NodeId, patch: Patch, like: NodeId) -> Patch {
    let own = graph.ty(id.into());
    let shape = graph.ty(like.into()).sizes();
    if own.sizes() == shape {
        return patch;
    }
    let ty = TensorType::new(own.element, shape);
    Patch {
        op: Op::Reshape,
        operands: vec![graph.add_before(id, patch.op, &patch.operands, ty)],
    }
}

/// The value behind any reshapes, if nothing else reads it or them.
fn private_origin(graph: &Graph, mut value: Value) -> Option<Value> {
    while !graph.is_shared(value) {
        if graph.node(value.node).op != Op::Reshape {
            return Some(value);
        }
        value = graph.first_operand(value.node);
    }
    None
}

/// `value` in the shape of `like`.
fn reshaped(graph: &mut Graph, reader: NodeId, value: Value, like: &TensorType) -> Value {
    let ty = graph.ty(value);
    if ty.has_shape_of(like) {
        return value;
    }
    let ty = TensorType::new(ty.element, like.sizes());
    graph.add_before(reader, Op::Reshape, &[value], ty)
}

/// A function from one byte to another.
struct Lookup {
    input: Value,
    /// The bits of the result, for each bit pattern of the input.
    entries: Vec<u8>,
    element: ElementType,
}

impl Lookup {
    fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        graph.node(id).op.as_map()?;
        let element = graph.ty(id.into()).element;
        if !element.is_byte() {
            return None;
        }
        let nest = LoopNest::of(graph, id)?;
        let input = nest.only_byte(graph)?;
        // A pick from a table has at least one axis.
        let has_axes = !graph.ty(input).shape.is_empty();
        has_axes.then(|| Self {
            input,
            entries: nest.table(graph, input, element).bytes().to_vec(),
            element,
        })
    }

    /// The same function of another value, together with any lookup that makes that.
    fn applied_to(&self, graph: &Graph, input: Value) -> Self {
        let inner = private_origin(graph, input).and_then(|source| Self::of(graph, source.node));
        let Some(mut inner) = inner else {
            return Self {
                input,
                entries: self.entries.clone(),
                element: self.element,
            };
        };
        for entry in &mut inner.entries {
            *entry = self.entries[usize::from(*entry)];
        }
        inner.element = self.element;
        inner
    }

    /// The operator that gives the same for less, if it is the identity or a flip.
    fn without_table(&self, graph: &Graph) -> Option<Op> {
        let (op, flipped_bits) = if graph.ty(self.input).element == self.element {
            (Op::Reshape, 0)
        } else {
            (Op::Map(flip_sign(self.element)), 0x80)
        };
        let expected = (0..=u8::MAX).map(|byte| byte ^ flipped_bits);
        self.entries.iter().copied().eq(expected).then_some(op)
    }

    fn result_like(&self, graph: &Graph, value: Value) -> TensorType {
        TensorType::new(self.element, graph.ty(value).sizes())
    }

    /// Adds the node that computes it, in the shape of its input.
    fn add_before(&self, graph: &mut Graph, reader: NodeId) -> Value {
        let ty = self.result_like(graph, self.input);
        let Patch { op, operands } = self.patch(graph, reader, &ty);
        graph.add_before(reader, op, &operands, ty)
    }

    /// Computes it in the shape of `result`.
    fn patch(&self, graph: &mut Graph, reader: NodeId, result: &TensorType) -> Patch {
        let input = reshaped(graph, reader, self.input, result);
        if let Some(op) = self.without_table(graph) {
            let operands = vec![input];
            return Patch { op, operands };
        }
        let mut entries = self.entries.clone();
        let mut index = Expr::Operand(0);
        if graph.ty(input).element == ElementType::I8 {
            entries.rotate_left(128);
            index = index + 128;
        }
        let ty = TensorType::new(self.element, [entries.len()]);
        let table = graph.add_constant_before(reader, Data::new(&entries), ty);
        Patch {
            op: Op::Map(Expr::pick(1, 0, index)),
            operands: vec![input, table],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    /// The statement of a table for `i8` or `u8` arguments.
    fn table(name: &str, arguments: ElementType, function: fn(i32) -> i32) -> String {
        let values = Vec::from_iter(arguments.range().map(function));
        format!("%{name}: u8[256] = const values={values:?}")
    }

    #[test]
    fn a_table_and_a_flip_make_one_table_unless_the_first_is_needed() {
        let before = "%x: i8[2,2] = input
            %a: i8[2,2] = map %x { x0 * 50 }
            %r: i8[4] = reshape %a
            %y: u8[4] = map %r { x0 + 128 }
            output %y";
        let table = table("t", ElementType::I8, |x| (x * 50 + 128).clamp(0, 255));
        let after = format!(
            "%x: i8[2,2] = input
            {table}
            %r: i8[4] = reshape %x
            %y: u8[4] = map %r, %t {{ pick(x1, 0, x0 + 128) }}
            output %y"
        );
        assert_rewrites(compose, before, &after);
        assert_keeps(compose, &format!("{before}\noutput %a"));
    }

    #[test]
    fn a_gate_joins_its_product_unless_it_is_needed_or_of_other_bytes() {
        let pass = nnbake_compiler::passes::each_node(inline_gate);
        let before = "%x: i8[4] = input
            %z: i8[4] = input
            %g: u8[4] = map %x { x0 * 50 }
            %y: i8[4] = map %g, %x { x0 / 9 - x1 }
            output %y";
        let table = table("t", ElementType::I8, |x| (x * 50).clamp(0, 255));
        let after = format!(
            "%x: i8[4] = input
            %z: i8[4] = input
            {table}
            %y: i8[4] = map %x, %t {{ pick(x1, 0, x0 + 128) / 9 - x0 }}
            output %y"
        );
        assert_rewrites(pass, before, &after);
        assert_keeps(pass, &format!("{before}\noutput %g"));
        assert_keeps(pass, &before.replace("%g, %x", "%g, %z"));
    }

    #[test]
    fn tables_that_cancel_leave_nothing() {
        assert_rewrites(
            compose,
            "%x: i8[4] = input
            %a: u8[4] = map %x { 127 - x0 }
            %y: i8[4] = map %a { 127 - x0 }
            output %y",
            "%x: i8[4] = input
            %y: i8[4] = reshape %x
            output %y",
        );
    }

    #[test]
    fn a_table_moves_to_the_parts_of_a_concatenation() {
        let first = table("s", ElementType::U8, |x| (x / 2 + 9).min(255));
        let second = table("t", ElementType::U8, |x| (x + 9).min(255));
        assert_rewrites(
            compose,
            "%x: u8[4] = input
            %z: u8[2] = input
            %a: u8[4] = map %x { x0 / 2 }
            %c: u8[6] = concat %a, %z axis=0
            %y: u8[6] = map %c { x0 + 9 }
            output %y",
            &format!(
                "%x: u8[4] = input
                %z: u8[2] = input
                {first}
                {second}
                %a: u8[4] = map %x, %s {{ pick(x1, 0, x0) }}
                %b: u8[2] = map %z, %t {{ pick(x1, 0, x0) }}
                %y: u8[6] = concat %a, %b axis=0
                output %y"
            ),
        );
    }

    #[test]
    fn a_square_of_repeated_elements_is_looked_up_before_they_are_repeated() {
        let table = table("t", ElementType::I8, |x| (x * x).min(255));
        assert_rewrites(
            compose,
            "%x: i8[4] = input
            %v: i8[3,4] = view %x strides=[0,1]
            %y: u8[3,4] = map %v, %v { x0 * x1 }
            output %y",
            &format!(
                "%x: i8[4] = input
                {table}
                %s: u8[4] = map %x, %t {{ pick(x1, 0, x0 + 128) }}
                %y: u8[3,4] = view %s strides=[0,1]
                output %y"
            ),
        );
    }
}
