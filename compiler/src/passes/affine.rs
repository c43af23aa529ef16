//! Folds a factor and an offset for each channel into the layer of floats before them: a batch
//! normalization, or a bias that is a node of its own.

use super::{Patch, rewrite};
use crate::ir::ElementType::F32;
use crate::ir::{
    BinaryOp, Bounds, Data, Epilogue, Expr, Graph, NodeId, Scalar, TensorType, UnaryOp, Value,
};

/// `factor * x + offset`, where `x` is the layer's result in one channel.
#[derive(Clone, Copy)]
struct Line {
    factor: f64,
    offset: f64,
}

/// An operand of the map.
enum Term<'a> {
    Layer,
    /// One number, or one for each channel.
    Constant(&'a [f32]),
}

pub(super) fn fold_affine(graph: &mut Graph) {
    let tables = gathered_tables(graph);
    rewrite(graph, |graph, id| fold_into_layer(graph, id, &tables));
}

/// The constants that maps pick from. A tied embedding has the same bytes as some weights.
fn gathered_tables(graph: &Graph) -> Vec<Data> {
    let mut tables = Vec::new();
    for id in graph.node_ids() {
        let Some(expr) = graph.node(id).op.as_map() else {
            continue;
        };
        for (index, operand) in graph.operands(id).into_iter().enumerate() {
            if expr.picked_axis(index).is_some() {
                tables.extend(graph.constant(operand).cloned());
            }
        }
    }
    tables
}

fn fold_into_layer(graph: &mut Graph, id: NodeId, tables: &[Data]) -> Option<Patch> {
    let expr = graph.node(id).op.as_map()?;
    let map_operands = graph.operands(id);
    let sums = *map_operands
        .iter()
        .find(|&&operand| !graph.is_constant(operand))?;
    let layer = graph.linear_layer(sums.node)?;
    if !is_linear(layer.epilogue) || graph.is_shared(sums) || graph.ty(sums) != graph.ty(id.into())
    {
        return None;
    }
    let weights = graph.constant(layer.weights)?;
    let bias = floats(graph, layer.bias)?;

    let (expr, saturation) = match expr {
        Expr::Unary(UnaryOp::Clamp(Bounds::FINITE), inner) => (&**inner, Bounds::FINITE),
        _ => (expr, Bounds::NONE),
    };
    let mut terms = Vec::new();
    for operand in map_operands {
        terms.push(if operand == sums {
            Term::Layer
        } else {
            Term::Constant(per_channel(graph, operand)?)
        });
    }
    let mut lines = Vec::new();
    for channel in 0..layer.outputs() {
        lines.push(Line::of(expr, &terms, channel).filter(Line::is_moderate)?);
    }
    let mut op = layer.op().clamped(saturation)?;
    let mut operands = layer.operands();
    let bias = shifted_bias(bias, &lines);
    if let Some(scaling) = &mut op.epilogue_mut()?.weight_scaling {
        scaling.scales = scaled_weights(&scaling.scales, 1, &lines);
    } else if lines.iter().any(|line| line.factor != 1.0) {
        // Shared weights would then be stored twice.
        if graph.is_shared(layer.weights) || tables.contains(weights) {
            return None;
        }
        let scaled = scaled_weights(floats(graph, layer.weights)?, layer.depth(), &lines);
        let ty = graph.ty(layer.weights).clone();
        operands.weights = graph.add_constant_before(id, Data::new(&scaled), ty);
    }
    operands.bias = graph.add_constant_before(id, bias, TensorType::new(F32, [lines.len()]));
    Some(Patch::layer(op, operands))
}

/// Whether it leaves every finite sum as it is.
fn is_linear(epilogue: &Epilogue) -> bool {
    epilogue.requantization.is_none()
        && epilogue.residual.is_none()
        && [Bounds::NONE, Bounds::FINITE].contains(&epilogue.clamp)
}

fn floats(graph: &Graph, value: Value) -> Option<&[f32]> {
    let data = graph.constant(value)?;
    (graph.ty(value).element == F32).then(|| data.elements())
}

/// The elements of a constant that varies only along the last axis.
fn per_channel(graph: &Graph, value: Value) -> Option<&[f32]> {
    let numbers = floats(graph, value)?;
    let channels = graph.ty(value).shape.last().copied().unwrap_or(1);
    (numbers.len() == channels).then_some(numbers)
}

fn shifted_bias(bias: &[f32], lines: &[Line]) -> Data {
    let mut shifted = bias.to_vec();
    for (bias, line) in shifted.iter_mut().zip(lines) {
        *bias = (f64::from(*bias) * line.factor + line.offset) as f32;
    }
    Data::new(&shifted)
}

fn scaled_weights(weights: &[f32], depth: usize, lines: &[Line]) -> Vec<f32> {
    let mut scaled = weights.to_vec();
    // The channels repeat in each batch.
    for (filter, line) in scaled.chunks_mut(depth).zip(lines.iter().cycle()) {
        for weight in filter {
            *weight *= line.factor as f32;
        }
    }
    scaled
}

impl Line {
    fn new(factor: f64, offset: f64) -> Self {
        Self { factor, offset }
    }

    /// `None` if the expression is not linear.
    fn of(expr: &Expr, terms: &[Term<'_>], channel: usize) -> Option<Self> {
        match expr {
            Expr::Operand(operand) => Some(match terms[*operand] {
                Term::Layer => Self::new(1.0, 0.0),
                Term::Constant(numbers) => Self::new(0.0, numbers[channel % numbers.len()].into()),
            }),
            Expr::Literal(Scalar::Float(literal)) => Some(Self::new(0.0, (*literal).into())),
            Expr::Binary(op, left, right) => {
                let left = Self::of(left, terms, channel)?;
                let right = Self::of(right, terms, channel)?;
                Self::combined(*op, left, right)
            }
            _ => None,
        }
    }

    fn combined(op: BinaryOp, a: Self, b: Self) -> Option<Self> {
        Some(match op {
            BinaryOp::Add => Self::new(a.factor + b.factor, a.offset + b.offset),
            BinaryOp::Sub => Self::new(a.factor - b.factor, a.offset - b.offset),
            BinaryOp::Mul if b.is_constant() => Self::new(a.factor * b.offset, a.offset * b.offset),
            BinaryOp::Mul if a.is_constant() => Self::new(b.factor * a.offset, b.offset * a.offset),
            BinaryOp::Div if b.is_constant() => Self::new(a.factor / b.offset, a.offset / b.offset),
            _ => return None,
        })
    }

    fn is_constant(&self) -> bool {
        self.factor == 0.0
    }

    /// Larger numbers could make a weight or the bias overflow.
    fn is_moderate(&self) -> bool {
        self.factor.abs() < 1e9 && self.offset.abs() < 1e30
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    fn pass(graph: &mut Graph) {
        fold_affine(graph);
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
