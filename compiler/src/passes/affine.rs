//! Folds a factor and an offset for each channel into the layer of floats before them: a batch normalization, or a
//! bias that is a node of its own.

use super::Patch;
use crate::ir::ElementType::F32;
use crate::ir::{
    BinaryOp, Bounds, Data, Epilogue, Expr, Graph, NodeId, Op, Scalar, TensorType, UnaryOp, Value,
};

/// An expression for one channel as `[factor, offset]`. `constants` has `None` for the layer's own result.
fn line(expr: &Expr, constants: &[Option<&[f32]>], channel: usize) -> Option<[f64; 2]> {
    match expr {
        Expr::Operand(operand) => Some(
            constants[*operand].map_or([1.0, 0.0], |all| [0.0, all[channel % all.len()].into()]),
        ),
        Expr::Literal(Scalar::Float(literal)) => Some([0.0, (*literal).into()]),
        Expr::Binary(op, left, right) => {
            match (
                op,
                line(left, constants, channel)?,
                line(right, constants, channel)?,
            ) {
                (BinaryOp::Add, [a, b], [c, d]) => Some([a + c, b + d]),
                (BinaryOp::Sub, [a, b], [c, d]) => Some([a - c, b - d]),
                (BinaryOp::Mul, line, [0.0, by]) | (BinaryOp::Mul, [0.0, by], line) => {
                    Some(line.map(|it| it * by))
                }
                (BinaryOp::Div, line, [0.0, by]) => Some(line.map(|it| it / by)),
                _ => None,
            }
        }
        _ => None,
    }
}

pub(super) fn fold_affine(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let (Op::Map(expr), inputs) = (&graph.node(id).op, graph.operands(id)) else {
        return None;
    };
    let layer = *inputs
        .iter()
        .find(|&&input| graph.constant(input).is_none())?;
    let (op, result) = (&graph.node(layer.node).op, graph.ty(id.into()));
    let is_linear = [Bounds::NONE, Bounds::FINITE].map(|clamp| Epilogue {
        clamp,
        ..Epilogue::NONE
    });
    let is_plain = is_linear.contains(op.epilogue()?) && graph.uses(layer).nth(1).is_none();
    let (expr, saturation) = match expr {
        Expr::Unary(UnaryOp::Clamp(Bounds::FINITE), inner) => (&**inner, Bounds::FINITE),
        _ => (expr, Bounds::NONE),
    };
    let mut operands =
        Some(graph.operands(layer.node)).filter(|_| is_plain && graph.ty(layer) == result)?;
    let floats = |value: Value| {
        graph
            .constant(value)
            .filter(|_| graph.ty(value).element == F32)
            .map(Data::elements::<f32>)
    };
    let (weights, biases) = (floats(operands[1])?, floats(operands[2])?);
    let per_channel = |&input: &Value| match graph.ty(input) {
        _ if input == layer => Some(None),
        ty => floats(input)
            .filter(|all| all.len() == 1 || ty.shape.last() == Some(&all.len()))
            .map(Some),
    };
    let constants: Vec<_> = inputs.iter().map(per_channel).collect::<Option<_>>()?;
    let lines: Vec<_> = (0..biases.len())
        .map(|channel| line(expr, &constants, channel))
        .collect::<Option<_>>()?;
    // A wilder factor could take a weight out of range, and shared weights would be stored twice.
    let scales = lines.iter().any(|&[factor, _]| factor != 1.0);
    let is_tame = |&[factor, offset]: &[f64; 2]| factor.abs() < 1e9 && offset.abs() < 1e30;
    if !lines.iter().all(is_tame) || (scales && graph.uses(operands[1]).nth(1).is_some()) {
        return None;
    }

    let shifted = biases
        .iter()
        .zip(&lines)
        .map(|(&bias, [factor, offset])| (f64::from(bias) * factor + offset) as f32);
    let (op, biases, filter) = (
        op.clamped(saturation)?,
        Data::new(&shifted.collect::<Vec<_>>()),
        graph.ty(operands[1]).clone(),
    );
    if scales {
        let mut scaled = weights.to_vec();
        let depth = graph.linear_layer(layer.node)?.depth();
        for (row, &[factor, _]) in scaled.chunks_mut(depth).zip(lines.iter().cycle()) {
            for weight in row {
                *weight *= factor as f32;
            }
        }
        operands[1] = graph.add_before(id, Op::Constant(Data::new(&scaled)), &[], filter);
    }
    operands[2] = graph.add_before(
        id,
        Op::Constant(biases),
        &[],
        TensorType::new(F32, [lines.len()]),
    );
    Some(Patch { op, operands })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::rewrite;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    fn pass(graph: &mut Graph) {
        rewrite(graph, fold_affine);
    }

    #[test]
    fn a_factor_and_an_offset_fold_into_every_batch() {
        assert_rewrites(
            pass,
            "%x: f32[2,1] = input
            %w: f32[2,2,1] = const values=[1, 2, 3, 4]
            %b: f32[2] = const values=[1, 1]
            %layer: f32[2,2] = matmul %x, %w, %b
            %factor: f32[2] = const values=[2, 4]
            %y: f32[2,2] = map %layer, %factor { x0 * x1 + 0.5 }
            output %y",
            "%x: f32[2,1] = input
            %w: f32[2,2,1] = const values=[2, 8, 6, 16]
            %b: f32[2] = const values=[2.5, 4.5]
            %y: f32[2,2] = matmul %x, %w, %b
            output %y",
        );
    }

    #[test]
    fn a_clamp_between_them_or_a_square_does_not_fold() {
        for (epilogue, formula) in [("clamp=[0,6]", "x0 * 2.0"), ("", "x0 * x0")] {
            let graph = format!(
                "%x: f32[2,1] = input
                %w: f32[1,1] = const values=[3]
                %b: f32[1] = const values=[1]
                %layer: f32[2,1] = matmul %x, %w, %b {epilogue}
                %y: f32[2,1] = map %layer {{ {formula} }}
                output %y"
            );
            assert_keeps(pass, &graph);
        }
    }
}
