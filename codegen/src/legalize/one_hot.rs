//! A product of one-hot rows with a constant matrix is an embedding, and so a gather.

use nnbake_compiler::eval::{evaluate_expr, evaluate_picking};
use nnbake_compiler::ir::BinaryOp::{Equal, Less};
use nnbake_compiler::ir::ElementType::{F32, I32};
use nnbake_compiler::ir::{
    Data, Domain, Expr, Graph, LinearLayer, NodeId, Op, Scalar, TensorType, UnaryOp, Value,
};
use nnbake_compiler::passes::{Patch, rewrite};

/// Of a table that a function is applied to at build time, which the evaluator does slowly.
const MAX_MAPPED_ENTRIES: usize = 1 << 15;

pub(super) fn gather_products(graph: &mut Graph) {
    rewrite(graph, |graph, id| {
        gather_product(graph, id).or_else(|| map_table(graph, id))
    });
}

/// Rows that are `value` at an index and 0 elsewhere. One whose index is out of range is all 0.
struct OneHot {
    indices: Value,
    value: f32,
}

impl OneHot {
    /// Recognizes a map that compares an index for each row with `0, 1, ..`.
    fn of(graph: &Graph, rows: Value, depth: usize) -> Option<Self> {
        let map = graph.origin(rows);
        let expr = graph.node(map.node).op.as_map()?;
        let ty = graph.ty(map);
        if ty.element != F32 || ty.shape.last() != Some(&depth) {
            return None;
        }
        let operands = graph.operands(map.node);
        let is_position = |&operand: &Value| {
            let ty = graph.ty(operand);
            let domain = ty.element.domain();
            let positions = (0..depth as i32).map(|position| Scalar::of(domain, position));
            let counts = |data: &Data| data.scalars(ty.element).into_iter().eq(positions);
            !domain.is_float()
                && ty.shape.last() == Some(&depth)
                && graph.constant(operand).is_some_and(counts)
        };
        let position = operands.iter().position(is_position)?;
        let index = operands.iter().position(|&it| !graph.is_constant(it))?;
        let indices = operands[index];
        let index_type = graph.ty(indices);
        if index_type.shape.last() != Some(&1) || index_type.count() * depth != ty.count() {
            return None;
        }

        let [index, position] = [index, position].map(Expr::Operand);
        let value_if = |is_hot: i32| {
            let known = expr
                .replaced(&index.clone().with(Equal, position.clone()), &is_hot.into())
                .replaced(&position.clone().with(Equal, index.clone()), &is_hot.into());
            only_value(graph, &known, &operands)
        };
        let value = value_if(1)?;
        (value_if(0)? == 0.0 && value.is_finite()).then_some(Self { indices, value })
    }
}

/// The result of an expression that is the same for every element.
fn only_value(graph: &Graph, expr: &Expr, operands: &[Value]) -> Option<f32> {
    let mut constants = vec![Vec::new(); operands.len()];
    for (index, &operand) in operands.iter().enumerate() {
        if let Some(&axis) = expr.readings(index).first() {
            let ty = graph.ty(operand);
            let is_single = ty.picked_shape(axis).iter().all(|&extent| extent == 1);
            constants[index] = graph
                .constant(operand)
                .filter(|_| is_single)?
                .scalars(ty.element);
        }
    }
    let element = |operand: usize, index: i32| {
        let values = &constants[operand];
        values[(index.max(0) as usize).min(values.len() - 1)]
    };
    Some(f64::from(evaluate_picking(expr, &element)) as f32)
}

fn gather_product(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let layer = graph.linear_layer(id)?;
    let result = graph.ty(id.into());
    if layer.conv.is_some()
        || layer.is_batched()
        || layer.element(layer.weights) != F32
        || result.shape.len() < 2
        || graph.has_ranged_port(id)
    {
        return None;
    }
    let depth = layer.depth();
    let one_hot = OneHot::of(graph, layer.input, depth)?;
    let table = results_by_index(&layer, one_hot.value)?;

    let table_type = TensorType::new(F32, [depth + 1, layer.outputs()]);
    let index_type = graph.ty(one_hot.indices).clone();
    let row_shape = result.picked_shape(Some(result.shape.len() - 1));
    let mut expr = gather();
    if let Some(sum) = &layer.epilogue.residual {
        expr = sum.renumbered(&|operand| 2 * operand).substituted(0, &expr);
    }
    let residual = layer.residual;

    let mut index = Expr::Operand(0);
    if index_type.element.domain() == Domain::Wide {
        index = index.apply(UnaryOp::ToInt);
    }
    // The pick clamps an index that is too great to that row too.
    let index = index.clone().with(Less, 0).select(depth as i32, index);
    let rows_type = TensorType::new(I32, index_type.shape);
    let rows = graph.add_before(id, Op::Map(index), &[one_hot.indices], rows_type);
    let mut operands = vec![
        graph.add_constant_before(id, Data::new(&table), table_type),
        graph.add_before(id, Op::Reshape, &[rows], TensorType::new(I32, row_shape)),
    ];
    operands.extend(residual);
    Some(Patch {
        op: Op::Map(expr),
        operands,
    })
}

/// The rows of the table `x0` at the indices `x1`.
fn gather() -> Expr {
    Expr::pick(0, 0, Expr::Operand(1))
}

/// The layer's result for each index, and then for a row of zeros. `None` if a weight is not finite,
/// since its product with 0 is NaN.
fn results_by_index(layer: &LinearLayer<'_>, value: f32) -> Option<Vec<f32>> {
    let (weights, biases) = layer.parameters()?;
    let weights = weights.elements::<f32>();
    if layer.element(layer.bias) != F32 || !weights.iter().all(|weight| weight.is_finite()) {
        return None;
    }
    let depth = layer.depth();
    let clamp = layer.epilogue.clamp;
    let mut table = Vec::new();
    for index in 0..=depth {
        for (row, &bias) in weights.chunks(depth).zip(biases.elements::<f32>()) {
            let weight = row.get(index).copied().unwrap_or(0.0);
            let sum = f64::from(bias) + f64::from(value) * f64::from(weight);
            table.push((sum as f32).clamp(clamp.low as f32, clamp.high as f32));
        }
    }
    Some(table)
}

/// Applies the activation after a gather to its table, if that is the smaller.
fn map_table(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let function = graph.node(id).op.as_map()?;
    let [gathered] = graph.operands(id)[..] else {
        return None;
    };
    let [table, indices] = graph.operands(gathered.node)[..] else {
        return None;
    };
    let ty = graph.ty(table).clone();
    let result = graph.ty(id.into());
    if [ty.element, result.element] != [F32; 2]
        || graph.node(gathered.node).op.as_map() != Some(&gather())
        || graph.ty(gathered).element != F32
        || function.picked_axis(0).is_some()
        || graph.is_shared(gathered)
        || graph.is_shared(table)
        || ty.count() > MAX_MAPPED_ENTRIES.min(result.count())
    {
        return None;
    }
    let entries = graph.constant(table)?.scalars(F32).into_iter();
    let mapped = entries.map(|entry| evaluate_expr(function, &|_| entry));
    let mapped = Data::from_scalars(F32, mapped);
    Some(Patch {
        op: Op::Map(gather()),
        operands: vec![graph.add_constant_before(id, mapped, ty), indices],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    /// The test's indices go from -4 to 6, so most are out of range.
    const EMBEDDING: &str = "%i: i32[11,1] = input
        %p: i32[3] = const values=[0,1,2]
        %v: f32[2] = const values=[0,2]
        %h: f32[11,3] = map %i, %p, %v { pick(x2, 0, equal(x0, x1)) }
        %w: f32[2,3] = const values=[1,2,3,4,5,6]
        %b: f32[2] = const values=[1,-1]
        %e: f32[11,2] = matmul %h, %w, %b clamp=[0,10]
        %y: f32[11,2] = map %e { x0 * x0 }
        output %y";

    #[test]
    fn a_product_and_its_activation_become_a_gather() {
        assert_rewrites(
            gather_products,
            EMBEDDING,
            "%i: i32[11,1] = input
            %t: f32[4,2] = const values=[9,49,25,81,49,100,1,0]
            %j: i32[11,1] = map %i { select(less(x0, 0), 3, x0) }
            %r: i32[11,1] = reshape %j
            %y: f32[11,2] = map %t, %r { pick(x0, 0, x1) }
            output %y",
        );
    }

    #[test]
    fn wide_indices_and_a_residual_are_kept() {
        assert_rewrites(
            gather_products,
            "%i: i64[11,1] = input
            %z: f32[11,1] = input
            %p: i64[2] = const values=[0,1]
            %h: f32[11,2] = map %p, %i { select(equal(x0, x1), 1.0, 0.0) }
            %w: f32[1,2] = const values=[3,4]
            %b: f32[1] = const values=[1]
            %y: f32[11,1] = matmul %h, %w, %b, %z { x0 + x1 }
            output %y",
            "%i: i64[11,1] = input
            %z: f32[11,1] = input
            %t: f32[3,1] = const values=[4,5,1]
            %j: i32[11,1] = map %i { select(less(int(x0), 0), 2, int(x0)) }
            %r: i32[11,1] = reshape %j
            %y: f32[11,1] = map %t, %r, %z { pick(x0, 0, x1) + x2 }
            output %y",
        );
    }

    #[test]
    fn other_rows_and_weights_that_are_not_finite_stay() {
        for (from, to) in [
            ("[0,2]", "[1,2]"),
            ("[0,1,2]", "[0,1,1]"),
            ("equal", "less"),
            ("5,6]", "5,inf]"),
        ] {
            assert_keeps(gather_products, &EMBEDDING.replace(from, to));
        }
    }
}
