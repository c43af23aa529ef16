//! The sums of a layer over `i16` are rescaled in 64 bits, which vectors shift and clamp slowly or not
//! at all. With the constants moved about, only the upper half of a product is needed.

use nnbake_compiler::formulas::narrow_rescale;
use nnbake_compiler::ir::BinaryOp::{Add, Mul, ShiftRight, Sub};
use nnbake_compiler::ir::ElementType::{I8, I16, I32, I64};
use nnbake_compiler::ir::UnaryOp::{ToInt, ToWide};
use nnbake_compiler::ir::{Data, Expr, Graph, NodeId, Op, Scalar, TensorType, Value};
use nnbake_compiler::passes::Patch;

/// The positions of the operands of `int(narrow_rescale(wide(sum) + bias, mantissa, exponent))`.
struct Rescaling {
    sum: usize,
    bias: usize,
    mantissa: usize,
    exponent: usize,
}

impl Rescaling {
    /// A guess, which [`Self::formula`] has to confirm.
    fn guess(expr: &Expr) -> Option<Self> {
        let widened = |part: &Expr| match part {
            Expr::Unary(ToWide, inner) => operand(inner),
            _ => None,
        };
        let mut product = None;
        let mut exponent = None;
        expr.visit(&mut |part| match part {
            Expr::Binary(Mul, biased, mantissa) => {
                if let Expr::Binary(Add, sum, bias) = &**biased {
                    product = product.or(widened(sum).zip(operand(bias)).zip(widened(mantissa)));
                }
            }
            Expr::Binary(Sub, _, subtracted) => exponent = exponent.or(operand(subtracted)),
            _ => {}
        });
        let ((sum, bias), mantissa) = product?;
        Some(Self {
            sum,
            bias,
            mantissa,
            exponent: exponent?,
        })
    }

    fn operands(&self) -> [Expr; 4] {
        [self.sum, self.bias, self.mantissa, self.exponent].map(Expr::Operand)
    }

    fn formula(&self) -> Expr {
        let [sum, bias, mantissa, exponent] = self.operands();
        narrow_rescale(sum.apply(ToWide) + bias, mantissa, exponent).apply(ToInt)
    }

    /// The same from other constants: a narrow bias, a factor and a shift.
    fn formula_in_32_bits(&self) -> Expr {
        let [sum, bias, factor, shift] = self.operands();
        let product = (sum + bias).apply(ToWide) * factor.apply(ToWide);
        let upper_half = product.with(ShiftRight, Scalar::Wide(32)).apply(ToInt);
        (upper_half.with(ShiftRight, shift) + 1).with(ShiftRight, 1)
    }
}

fn operand(expr: &Expr) -> Option<usize> {
    match *expr {
        Expr::Operand(position) => Some(position),
        _ => None,
    }
}

/// It applies if every channel's factor is below 1/4 and its biased sums fit an `i32`, as is usual.
pub(super) fn rescale_in_32_bits(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let expr = graph.node(id).op.as_map()?;
    let rescaling = Rescaling::guess(expr)?;
    let rewritten = expr.replaced(&rescaling.formula(), &rescaling.formula_in_32_bits());
    let mut operands = graph.operands(id);
    let positions = [rescaling.bias, rescaling.mantissa, rescaling.exponent];
    let shape = graph.ty(operands[rescaling.bias]).shape.clone();
    let constant = |position: usize, element| {
        let ty = graph.ty(operands[position]);
        let fits = ty.element == element && ty.shape == shape && expr.readings(position).len() == 1;
        graph
            .constant(graph.origin(operands[position]))
            .filter(|_| fits)
    };
    let biases = constant(rescaling.bias, I64)?.elements::<i64>();
    let mantissas = constant(rescaling.mantissa, I32)?.elements::<i32>();
    let exponents = constant(rescaling.exponent, I32)?.elements::<i32>();
    if rewritten == *expr {
        return None;
    }
    let headroom = (i32::MAX as u64).checked_sub(greatest_sum(graph, operands[rescaling.sum])?)?;

    // The first shift is by `14 - exponent` bits. With a factor of 16 more bits it is by 32, and
    // then by the rest.
    let mut narrow_biases = Vec::new();
    let mut factors = Vec::new();
    let mut shifts = Vec::new();
    for ((&bias, &mantissa), &exponent) in biases.iter().zip(mantissas).zip(exponents) {
        let is_usual = bias.unsigned_abs() <= headroom
            && (0..1 << 15).contains(&mantissa)
            && (-32..=-2).contains(&exponent);
        if !is_usual {
            return None;
        }
        narrow_biases.push(bias as i32);
        factors.push(mantissa << 16);
        shifts.push(-2 - exponent);
    }
    for (position, numbers) in positions.into_iter().zip([narrow_biases, factors, shifts]) {
        let ty = TensorType::new(I32, shape.clone());
        operands[position] = graph.add_constant_before(id, Data::new(&numbers), ty);
    }
    Some(Patch {
        op: Op::Map(rewritten),
        operands,
    })
}

/// The greatest magnitude of `sums`, if they are the `i32` results of a layer over `i16`.
fn greatest_sum(graph: &Graph, sums: Value) -> Option<u64> {
    let layer = graph.linear_layer(graph.origin(sums).node)?;
    let elements = [layer.input, layer.weights, layer.bias, sums].map(|value| layer.element(value));
    let (weights, biases) = layer
        .parameters()
        .filter(|_| elements == [I16, I8, I32, I32])?;
    let total = |filter: &[i8]| {
        let magnitudes = filter.iter().map(|weight| u64::from(weight.unsigned_abs()));
        magnitudes.sum::<u64>()
    };
    let heaviest = weights.elements().chunks(layer.depth()).map(total).max()?;
    let biases = biases.elements::<i32>().iter();
    let bias = biases.map(|bias| bias.unsigned_abs()).max()?;
    Some((heaviest << 15) + u64::from(bias))
}

#[cfg(test)]
mod tests {
    use super::*;
    use nnbake_compiler::eval::evaluate;
    use nnbake_compiler::ir::parse;
    use nnbake_compiler::passes::rewrite;

    /// Whether it rewrites a rescaling with these constants. Its results must not change.
    fn is_rewritten(bias: i64, mantissa: i32, exponent: i32) -> bool {
        let [sum, biases, mantissas, exponents] = [0, 1, 2, 3].map(Expr::Operand);
        let formula = narrow_rescale(sum.apply(ToWide) + biases, mantissas, exponents).apply(ToInt);
        let mut graph = parse(&format!(
            "%x: i16[64,1] = input
            %w: i8[1,1] = const values=[-128]
            %z: i32[1] = const values=[0]
            %s: i32[64,1] = matmul %x, %w, %z
            %b: i64[1] = const values=[{bias}]
            %m: i32[1] = const values=[{mantissa}]
            %e: i32[1] = const values=[{exponent}]
            %y: i32[64,1] = map %s, %b, %m, %e {{ {formula} }}
            output %y"
        ))
        .unwrap();
        let powers = (0..16).map(|bit| 1_i16 << bit);
        let near = |power: i16| [power, power.wrapping_sub(1), !power, power.wrapping_mul(-3)];
        let input = Data::new(&Vec::from_iter(powers.flat_map(near)));
        let expected = evaluate(&graph, &[input.bytes()]).unwrap();
        let revision = graph.revision();
        rewrite(&mut graph, rescale_in_32_bits);
        assert_eq!(evaluate(&graph, &[input.bytes()]).unwrap(), expected);
        graph.revision() != revision
    }

    #[test]
    fn the_results_stay_the_same_up_to_the_limits() {
        let headroom = i64::from(i32::MAX) - (128 << 15);
        for bias in [0, -12_345, headroom, -headroom] {
            for mantissa in [0, 1 << 14, 23_456, (1 << 15) - 1] {
                for exponent in [-2, -3, -9, -31] {
                    assert!(is_rewritten(bias, mantissa, exponent));
                }
            }
        }
        assert!(!is_rewritten(headroom + 1, 1 << 14, -2));
        assert!(!is_rewritten(0, 1 << 15, -2));
        assert!(!is_rewritten(0, 1 << 14, -1));
    }
}
