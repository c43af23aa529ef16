//! Removes the clamps to [`Bounds::FINITE`] that change no result.
//!
//! TFLite's float arithmetic saturates, so its importer clamps after each operator. In a fused map,
//! those clamps can cost more than the arithmetic.

use std::collections::HashMap;

use crate::ir::BinaryOp::{Add, Max, Min, Mul, Sub};
use crate::ir::UnaryOp::{Abs, Clamp, Erf, Logistic, Sqrt, Tanh};
use crate::ir::{Bounds, ElementType, Expr, Graph, LayerOperands, NodeId, Op, Scalar, Value};

/// An upper bound on the absolute values of a tensor, apart from NaNs. Rounding is monotonic, so
/// adding and multiplying bounds in `f32` gives bounds again.
type Magnitude = f32;

const UNBOUNDED: Magnitude = f32::INFINITY;

/// The largest float times this is still far out on the flat ends of a sigmoid.
const MIN_FACTOR: f32 = 1e-6;

pub(super) fn remove_idle_clamps(graph: &mut Graph) {
    let mut magnitudes: HashMap<Value, Magnitude> = HashMap::new();
    for id in graph.schedule() {
        if !matches!(&graph.node(id).results[..], [result] if result.element == ElementType::F32) {
            continue;
        }
        let operands = graph.operands(id);
        let magnitude_of = |operand| magnitudes.get(operand).copied().unwrap_or(UNBOUNDED);
        let known: Vec<_> = operands.iter().map(magnitude_of).collect();
        magnitudes.insert(id.into(), result_magnitude(graph, id, &known));
        if let Op::Map(expr) = &graph.node(id).op {
            let simplified = expr.rebuilt(&|part| simplified(part, &known));
            if simplified != *expr {
                graph.replace(id, Op::Map(simplified), &operands);
            }
        }
    }
}

fn simplified(expr: Expr, operands: &[Magnitude]) -> Expr {
    match expr {
        Expr::Unary(Clamp(Bounds::FINITE), inner) if magnitude(&inner, operands).is_finite() => {
            *inner
        }
        Expr::Unary(sigmoid @ (Tanh | Logistic | Erf), argument) => {
            unclamped(*argument).apply(sigmoid)
        }
        other => other,
    }
}

/// The argument of a sigmoid without its outer clamps. A sigmoid gives the same for an infinity as
/// for a very large number.
fn unclamped(argument: Expr) -> Expr {
    let is_factor = |expr: &Expr| matches!(expr, Expr::Literal(Scalar::Float(factor)) if factor.abs() >= MIN_FACTOR);
    let bare = |expr| match expr {
        Expr::Unary(Clamp(Bounds::FINITE), inner) => *inner,
        other => other,
    };
    match bare(argument) {
        Expr::Binary(Mul, a, b) if is_factor(&a) || is_factor(&b) => bare(*a) * bare(*b),
        other => other,
    }
}

fn result_magnitude(graph: &Graph, id: NodeId, operands: &[Magnitude]) -> Magnitude {
    let op = &graph.node(id).op;
    if let Some(epilogue) = op.epilogue() {
        let sum = clamped(UNBOUNDED, epilogue.clamp);
        return match &epilogue.residual {
            Some(addition) => magnitude(addition, &[sum, operands[LayerOperands::RESIDUAL]]),
            None => sum,
        };
    }
    match op {
        Op::Constant(data) => greatest(data.elements::<f32>().iter().map(|element| element.abs())),
        Op::Map(expr) => magnitude(expr, operands),
        Op::Pool(pool) => clamped(UNBOUNDED, pool.clamp),
        Op::Reshape | Op::View(_) | Op::RangedView(_) | Op::Concat { .. } | Op::Border { .. } => {
            greatest(operands.iter().copied())
        }
        _ => UNBOUNDED,
    }
}

fn magnitude(expr: &Expr, operands: &[Magnitude]) -> Magnitude {
    let of = |part: &Expr| magnitude(part, operands);
    match expr {
        Expr::Operand(operand) | Expr::Pick { operand, .. } => operands[*operand],
        Expr::Literal(Scalar::Float(literal)) => literal.abs(),
        Expr::Unary(Clamp(bounds), a) => clamped(of(a), *bounds),
        Expr::Unary(Tanh | Logistic | Erf, _) => 1.0,
        Expr::Unary(Abs, a) => of(a),
        Expr::Unary(Sqrt, a) => of(a).sqrt(),
        Expr::Binary(Add | Sub, a, b) => of(a) + of(b),
        // Zero times infinity is NaN, which `min` passes over.
        Expr::Binary(Mul, a, b) => (of(a) * of(b)).min(UNBOUNDED),
        Expr::Binary(Min | Max, a, b) => of(a).max(of(b)),
        Expr::Select(parts) => of(&parts[1]).max(of(&parts[2])),
        _ => UNBOUNDED,
    }
}

fn clamped(magnitude: Magnitude, bounds: Bounds) -> Magnitude {
    let ends = [-magnitude, magnitude].map(|end| end.clamp(bounds.low as f32, bounds.high as f32));
    greatest(ends.map(f32::abs))
}

fn greatest(magnitudes: impl IntoIterator<Item = Magnitude>) -> Magnitude {
    magnitudes.into_iter().fold(0.0, f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::parse;

    /// A formula after the pass, with `!` for the bounds of a saturating clamp. Of its operands
    /// `x0` is finite, `x1` lies between 0 and 6, and `x2` may be anything.
    fn simplify(formula: &str) -> String {
        let finite = format!(", {:e}, {:e}", Bounds::FINITE.low, Bounds::FINITE.high);
        let text = format!(
            "%any: f32[4] = input
            %finite: f32[4] = map %any {{ clamp(x0!) }}
            %relu: f32[4] = map %any {{ clamp(x0, 0, 6) }}
            %small: f32[2,2] = reshape %relu
            %flat: f32[4] = reshape %small
            %y: f32[4] = map %finite, %flat, %any {{ {formula} }}
            output %y"
        );
        let mut graph = parse(&text.replace('!', &finite)).unwrap();
        remove_idle_clamps(&mut graph);
        let Op::Map(expr) = &graph.node(graph.outputs()[0].1.node).op else {
            panic!("no map")
        };
        expr.to_string().replace(&finite, "!")
    }

    #[test]
    fn a_clamp_goes_where_nothing_can_overflow() {
        assert_eq!(simplify("clamp(x0 * logistic(x2)!)"), "x0 * logistic(x2)");
        assert_eq!(simplify("clamp(clamp(x1 * x1!) + x0!)"), "x1 * x1 + x0");
        assert_eq!(
            simplify("tanh(clamp(clamp(x0 + x2!) * 0.8!))"),
            "tanh((x0 + x2) * 0.8)"
        );
    }

    #[test]
    fn a_clamp_stays_where_it_can_change_the_result() {
        for formula in [
            "clamp(x0 + x0!)",
            "clamp(x0 * x1!)",
            "clamp(x2 * 0.5!)",
            "clamp(x1 / x1!)",
            "tanh(clamp(x2!) * 0.0)",
            "tanh(clamp(x2!) - x0)",
        ] {
            assert_eq!(simplify(formula), formula);
        }
    }
}
