//! Proves bounds on the elements of tensors, whatever the inputs are.
//!
//! An interval says nothing of NaN, which any float may be. It leaves room for the rounding of
//! `f16`, and for a GPU that flushes subnormal numbers to zero.

mod arithmetic;

use std::collections::HashMap;

use nnbake_compiler::ir::{
    Attention, BinaryOp, Bounds, Data, ElementType, Expr, Fold, Graph, LinearLayer, NodeId, Norm,
    Op, Pool, PoolKind, Scalar, Size, Softmax, UnaryOp, Value,
};

use arithmetic::{Interval, MIN_NORMAL_F16, MIN_NORMAL_F32};

pub struct Intervals<'a> {
    graph: &'a Graph,
    /// By origin.
    results: HashMap<Value, Interval>,
}

impl<'a> Intervals<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut intervals = Self {
            graph,
            results: HashMap::new(),
        };
        for id in graph.schedule() {
            let node = graph.node(id);
            if node.op.is_step()
                && matches!(&node.results[..], [ty] if ty.element == ElementType::F32)
            {
                let result = intervals.result(id).rounded_to(MIN_NORMAL_F16);
                intervals.results.insert(id.into(), result);
            }
        }
        intervals
    }

    /// A constant is scanned on each call.
    pub fn of(&self, value: Value) -> Interval {
        let origin = self.graph.origin(value);
        let element = self.graph.ty(value).element;
        if element != self.graph.ty(origin).element {
            return Interval::ANY;
        }
        if element.is_byte() {
            let Bounds { low, high } = element.range().into();
            return Interval::new(low, high);
        }
        match self.graph.constant(origin) {
            Some(data) => floats(data, element).map_or(Interval::ANY, |elements| {
                Interval::around(elements.into_iter().map(f64::from))
            }),
            None => self.results.get(&origin).copied().unwrap_or(Interval::ANY),
        }
    }

    fn result(&self, id: NodeId) -> Interval {
        let graph = self.graph;
        if let Some(layer) = graph.linear_layer(id) {
            return self.linear_layer(&layer);
        }
        let operands = graph.operands(id);
        let of = |position: usize| self.of(operands[position]);
        let each = || operands.iter().map(|&operand| self.of(operand));
        match &graph.node(id).op {
            Op::Map(expr) => float(expr, &Vec::from_iter(each())),
            Op::View(_) | Op::RangedView(_) | Op::Concat { .. } | Op::Border { .. } => {
                each().fold(Interval::ZERO, Interval::union)
            }
            Op::Pool(pool) => pooled(pool, of(0)),
            Op::Softmax(Softmax::Float { .. }) => Interval::new(0.0, 1.0),
            Op::Attention(attention) => {
                // Its sums of values are divided only at the end.
                let values = of(Attention::VALUES).union(Interval::ZERO);
                mean(values, attention.keys.extent())
            }
            Op::Fold(fold) => {
                let [_, length, _] = graph.ty(operands[0]).sizes_around(fold.axis);
                folded(fold, of(0), &length)
            }
            Op::Norm(norm) => {
                let shape = &graph.ty(operands[0]).shape;
                (standardized(*norm, shape[shape.len() - 1]) * of(1)).rounded() + of(2)
            }
            _ => Interval::ANY,
        }
    }

    fn linear_layer(&self, layer: &LinearLayer<'_>) -> Interval {
        let sums = self.sums_of_products(layer).rounded() + self.of(layer.bias);
        let activated = sums.rounded().clamp(layer.epilogue.clamp);
        match layer.residual.zip(layer.epilogue.residual.as_ref()) {
            Some((residual, addition)) => float(addition, &[activated, self.of(residual)]),
            None => activated,
        }
    }

    fn sums_of_products(&self, layer: &LinearLayer<'_>) -> Interval {
        // Padding reads as zero.
        let input = self.of(layer.input).union(Interval::ZERO);
        if input.magnitude().is_infinite() {
            return Interval::ANY;
        }
        let Some(weights) = real_weights(layer) else {
            return match layer.epilogue.weight_scaling {
                Some(_) => Interval::ANY,
                None => (input * self.of(layer.weights)).sum_of(layer.depth()),
            };
        };
        let rows = weights.chunks(layer.depth().max(1)).map(|row| {
            let (mut positive, mut negative) = (0.0, 0.0);
            for &weight in row {
                if weight > 0.0 {
                    positive += f64::from(weight);
                } else {
                    negative += f64::from(weight);
                }
            }
            input * Interval::around([positive]) + input * Interval::around([negative])
        });
        rows.fold(Interval::ZERO, Interval::union)
    }
}

fn floats(data: &Data, element: ElementType) -> Option<Vec<f32>> {
    match element {
        ElementType::F32 => Some(data.elements().to_vec()),
        ElementType::F16 => Some(data.widened()),
        _ => None,
    }
}

/// `None` unless they are constant.
fn real_weights(layer: &LinearLayer<'_>) -> Option<Vec<f32>> {
    let data = layer.graph.constant(layer.weights)?;
    let Some(scaling) = &layer.epilogue.weight_scaling else {
        return floats(data, layer.element(layer.weights));
    };
    let depth = layer.depth();
    let bytes = data.elements::<i8>().iter().enumerate();
    let real = |(index, &weight)| scaling.real(index / depth, weight);
    Some(bytes.map(real).collect())
}

/// Of at most `count` such `terms`, whose sum may overflow.
fn mean(terms: Interval, count: usize) -> Interval {
    let sum = terms.sum_of(count).rounded();
    if sum.magnitude().is_finite() {
        terms
    } else {
        sum
    }
}

fn pooled(pool: &Pool, input: Interval) -> Interval {
    let [height, width] = pool.window.size;
    let unclamped = match pool.kind {
        PoolKind::Average => mean(input, height * width),
        // A window of nothing but NaN or padding gives minus infinity.
        PoolKind::Max => Interval::new(f64::NEG_INFINITY, input.high),
    };
    unclamped.rounded().clamp(pool.clamp)
}

fn folded(fold: &Fold, input: Interval, length: &Size) -> Interval {
    let may_be_empty = length.bounds()[0] == 0;
    let is_product = fold.expr == Expr::Operand(0) * Expr::Operand(1);
    if fold.is_exact_sum() {
        input.sum_of(length.extent())
    } else if fold.is_sum() {
        // No rounded addition is further off than the element that it adds.
        input.sum_of(2 * length.extent())
    } else if fold.is_commutative() && !is_product && !may_be_empty {
        input
    } else {
        Interval::ANY
    }
}

/// No square is more than the sum of all.
fn standardized(norm: Norm, length: usize) -> Interval {
    if norm.epsilon < f32::MIN_POSITIVE {
        return Interval::ANY;
    }
    let root = (length as f64).sqrt();
    Interval::new(-root, root)
}

/// Of an expression that gives an `f32`.
fn float(expr: &Expr, operands: &[Interval]) -> Interval {
    let of = |part: &Expr| float(part, operands);
    let is_number = |part: &Expr| matches!(part, Expr::Literal(Scalar::Float(x)) if !x.is_nan());
    match expr {
        Expr::Operand(operand) | Expr::Pick { operand, .. } => operands[*operand],
        Expr::Literal(literal) => Interval::around([f64::from(*literal)]),
        Expr::Select(parts) => of(&parts[1]).union(of(&parts[2])),
        Expr::Unary(UnaryOp::ToFloat, a) => integer(a, operands).rounded(),
        Expr::Unary(op, a) => unary(*op, of(a)),
        // With a number first, only the bound of the other order is tight.
        Expr::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) if is_number(a) => {
            binary(*op, of(b), of(a))
        }
        Expr::Binary(op, a, b) => binary(*op, of(a), of(b)),
    }
}

fn unary(op: UnaryOp, a: Interval) -> Interval {
    use UnaryOp::{Abs, Ceil, Clamp, Erf, Exp, Floor, Logistic, Round, RoundEven, Sqrt, Tanh};
    match op {
        Clamp(bounds) => a.clamp(bounds),
        Abs => Interval::new(0.0, a.magnitude()),
        Round | RoundEven | Floor | Ceil => Interval::new(a.low.floor(), a.high.ceil()),
        Tanh | Erf => Interval::new(-1.0, 1.0).rounded(),
        Logistic => Interval::new(0.0, 1.0).rounded(),
        Exp => a.map(f64::exp).rounded(),
        Sqrt => a.map(|end| end.max(0.0).sqrt()).rounded(),
        // That includes sines, which a GPU need not get right for large angles.
        _ => Interval::ANY,
    }
}

fn binary(op: BinaryOp, a: Interval, b: Interval) -> Interval {
    match op {
        BinaryOp::Add => (a + b).rounded(),
        BinaryOp::Sub => (a + -b).rounded(),
        BinaryOp::Mul => (a * b).rounded(),
        BinaryOp::Div if b.low > MIN_NORMAL_F32 || b.high < -MIN_NORMAL_F32 => {
            (a * Interval::around([1.0 / b.low, 1.0 / b.high]).rounded()).rounded()
        }
        // These give `b` if `a` is NaN.
        BinaryOp::Min => Interval::new(a.low.min(b.low), b.high),
        BinaryOp::Max => Interval::new(b.low, a.high.max(b.high)),
        _ => Interval::ANY,
    }
}

/// Of what is converted to a float. It knows as much as dequantizing and masks need.
fn integer(expr: &Expr, operands: &[Interval]) -> Interval {
    let of = |part: &Expr| integer(part, operands);
    let exact = match expr {
        Expr::Operand(operand) | Expr::Pick { operand, .. } => operands[*operand],
        Expr::Literal(literal) => Interval::around([f64::from(*literal)]),
        Expr::Binary(BinaryOp::Add, a, b) => of(a) + of(b),
        Expr::Binary(BinaryOp::Sub, a, b) => of(a) + -of(b),
        Expr::Binary(BinaryOp::Less | BinaryOp::LessEqual | BinaryOp::Equal, ..) => {
            Interval::new(0.0, 1.0)
        }
        _ => Interval::ANY,
    };
    let may_wrap = exact.magnitude() > i32::MAX.into();
    if may_wrap { Interval::ANY } else { exact }
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::eval::evaluate;
    use nnbake_compiler::ir::parse;

    use super::*;

    const EXTREMES: [f32; 8] = [
        f32::NAN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::MAX,
        f32::MIN,
        0.0,
        -1.5,
        6.0,
    ];

    /// The bound on the magnitude of `%y`, after a check that its interval holds what the evaluator gives.
    #[track_caller]
    fn magnitude(nodes: &str) -> f64 {
        let graph = parse(&format!(
            "%any: f32[4] = input
            %relu: f32[4] = map %any {{ clamp(x0, 0, 6) }}
            %bytes: i8[4] = const values=[-128, 127, 0, 1]
            %k: f32[4] = const values=[1, -2, 3, -4]
            %zero: f32[1] = const values=[0]
            {nodes}
            output %y"
        ))
        .unwrap();
        let interval = Intervals::new(&graph).of(graph.outputs()[0].1);
        for choice in 0..EXTREMES.len().pow(2) {
            let pair = [EXTREMES[choice % 8], EXTREMES[choice / 8]];
            let outputs = evaluate(&graph, &[Data::new(&[pair; 2]).bytes()]).unwrap();
            for &y in outputs[0].elements::<f32>() {
                let is_inside = (interval.low..=interval.high).contains(&y.into());
                assert!(is_inside || y.is_nan(), "{nodes}: {y} from {pair:?}");
            }
        }
        interval.magnitude()
    }

    #[track_caller]
    fn assert_bound(nodes: &str, expected: f64) {
        let found = magnitude(nodes);
        let close = expected..=expected * 1.05;
        assert!(close.contains(&found), "{nodes}: {found}");
    }

    #[test]
    fn formulas_are_bounded_unless_they_can_grow_without_limit() {
        let unbounded = f64::INFINITY;
        for (formula, expected) in [
            ("x0", unbounded),
            ("x1 * x1 - 40.0", 40.0),
            ("tanh(x0) * x1", 6.0),
            ("logistic(x0) * x0", unbounded),
            ("1.0 / (x1 + 0.5)", 2.0),
            ("1.0 / x1", unbounded),
            ("exp(0.0 - abs(x0))", 1.0),
            ("x1 * 1e30 * 1e30 * 1e-30 * 1e-30", unbounded),
            ("min(max(x0, -2.0), 3.0)", 3.0),
            ("min(3.0, max(-2.0, x0))", 3.0),
            // A NaN in `x1` gives `x0`.
            ("min(max(x1, x0), 3.0)", unbounded),
            ("select(less(x0, x1), sqrt(x1 * 6.0), -7.0)", 7.0),
            ("float(x2 - 127) * 0.5", 127.5),
            ("float(x2 + 2147483647) * 1e-9", unbounded),
        ] {
            let map = format!("%y: f32[4] = map %any, %relu, %bytes {{ {formula} }}");
            assert_bound(&map, expected);
        }
    }

    #[test]
    fn layers_are_bounded_by_their_weights_and_lengths() {
        let product = |input: &str, weights: &str| {
            format!(
                "%row: f32[1,4] = const values=[1, -2, 3, -4]
                %variable: f32[1,4] = reshape %relu
                %y: f32[1] = matmul {input}, {weights}, %zero"
            )
        };
        assert_bound(&product("%relu", "%row"), 36.0);
        assert_bound(&product("%relu", "%variable"), 144.0);
        assert_bound(&product("%any", "%row"), f64::INFINITY);
        assert_bound("%y: f32[4] = softmax %any", 1.0);
        assert_bound("%y: f32[4] = norm %any, %k, %k epsilon=1e-5", 12.0);
        assert_bound("%y: f32[4] = scan %relu axis=0 { x0 + x1 }", 24.0);
        assert_bound("%y: f32[1] = fold %relu axis=0 { max(x0, x1) }", 6.0);
        assert_bound("%y: f32[1] = fold %relu axis=0 { x0 * x1 }", f64::INFINITY);
        for (pool, expected) in [("average_pool", 6.0), ("max_pool", f64::INFINITY)] {
            let image = "%image: f32[1,2,2,1] = reshape %relu";
            let nodes = format!("{image}\n%y: f32[1,1,1,1] = {pool} %image window=[2,2]");
            assert_bound(&nodes, expected);
        }
    }
}
