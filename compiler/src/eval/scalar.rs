use super::integer::{multiply_fractions, rescale, scramble, shift_rounding};
use crate::ir::{BinaryOp, Bounds, Domain, Expr, Scalar, UnaryOp};

/// The value of a well-typed expression that picks nothing.
pub fn evaluate_expr(expr: &Expr, operand: &dyn Fn(usize) -> Scalar) -> Scalar {
    evaluate_picking(expr, &|index, _| operand(index))
}

/// `operand` is given an operand's number and the index that it is picked at, or else 0.
pub fn evaluate_picking(expr: &Expr, operand: &dyn Fn(usize, i32) -> Scalar) -> Scalar {
    let value = |part: &Expr| evaluate_picking(part, operand);
    match expr {
        Expr::Operand(index) => operand(*index, 0),
        Expr::Pick {
            operand: picked,
            index,
            ..
        } => operand(*picked, value(index).int()),
        Expr::Literal(value) => *value,
        Expr::Unary(op, a) => unary(*op, value(a)),
        Expr::Binary(op, a, b) => match (value(a), value(b)) {
            (a, b) if a.domain().is_float() => floats(*op, a, b),
            (a, b) => integers(*op, a, b),
        },
        Expr::Select(parts) => {
            let [condition, chosen, otherwise] = &**parts;
            value(if value(condition).int() != 0 {
                chosen
            } else {
                otherwise
            })
        }
    }
}

fn unary(op: UnaryOp, a: Scalar) -> Scalar {
    // In f64, where the host's library cannot change the f32 that comes out.
    let real = |function: fn(f64) -> f64| rounded(a.domain(), function(a.into()));
    match (op, a) {
        (UnaryOp::ToFloat, Scalar::Double(a)) => Scalar::Float(a as f32),
        (UnaryOp::ToFloat, _) => Scalar::Float(a.wide() as f32),
        (UnaryOp::ToDouble, _) => Scalar::Double(a.into()),
        (UnaryOp::ToInt, Scalar::Double(a)) => Scalar::Int(a as i32),
        (UnaryOp::ToWide, Scalar::Double(a)) => Scalar::Wide(a as i64),
        (UnaryOp::Abs, Scalar::Double(a)) => Scalar::Double(a.abs()),
        (UnaryOp::ToInt, Scalar::Float(a)) => Scalar::Int(a as i32),
        (UnaryOp::ToInt, _) => Scalar::Int(a.wide().clamp(i32::MIN.into(), i32::MAX.into()) as i32),
        (UnaryOp::ToWide, Scalar::Float(a)) => Scalar::Wide(a as i64),
        (UnaryOp::ToWide, _) => Scalar::Wide(a.wide()),
        (UnaryOp::Abs, Scalar::Float(a)) => Scalar::Float(a.abs()),
        (UnaryOp::Abs, _) => wrapped(a.domain(), i128::from(a.wide()).abs()),
        (UnaryOp::Round, _) => real(f64::round),
        (UnaryOp::RoundEven, _) => real(f64::round_ties_even),
        (UnaryOp::Floor, _) => real(f64::floor),
        (UnaryOp::Ceil, _) => real(f64::ceil),
        (UnaryOp::Sqrt, _) => real(f64::sqrt),
        (UnaryOp::Exp, _) => real(libm::exp),
        (UnaryOp::Log, _) => real(libm::log),
        (UnaryOp::Sin, _) => real(libm::sin),
        (UnaryOp::Cos, _) => real(libm::cos),
        (UnaryOp::Tan, _) => real(libm::tan),
        (UnaryOp::Asin, _) => real(libm::asin),
        (UnaryOp::Acos, _) => real(libm::acos),
        (UnaryOp::Atan, _) => real(libm::atan),
        (UnaryOp::Sinh, _) => real(libm::sinh),
        (UnaryOp::Cosh, _) => real(libm::cosh),
        (UnaryOp::Asinh, _) => real(libm::asinh),
        (UnaryOp::Acosh, _) => real(libm::acosh),
        (UnaryOp::Atanh, _) => real(libm::atanh),
        (UnaryOp::Log1p, _) => real(libm::log1p),
        (UnaryOp::Expm1, _) => real(libm::expm1),
        (UnaryOp::Tanh, _) => real(libm::tanh),
        (UnaryOp::Logistic, _) => real(|x| 1.0 / (1.0 + libm::exp(-x))),
        (UnaryOp::Erf, _) => real(libm::erf),
        (UnaryOp::LeadingZeros, _) => Scalar::Int(a.int().leading_zeros() as i32),
        (UnaryOp::Scramble, _) => Scalar::Wide(scramble(a.wide())),
        (UnaryOp::Clamp(bounds), _) => a.clamp(bounds),
        (UnaryOp::Rescale(multiplier), _) => Scalar::Int(rescale(a.int(), multiplier)),
    }
}

/// A float of this domain.
fn rounded(domain: Domain, number: f64) -> Scalar {
    match domain {
        Domain::Double => Scalar::Double(number),
        _ => Scalar::Float(number as f32),
    }
}

/// An `f64` has so many more digits that arithmetic on `f32`s rounds as if it were done directly.
fn floats(op: BinaryOp, first: Scalar, second: Scalar) -> Scalar {
    let [a, b] = [first, second].map(f64::from);
    let exact = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Rem => a % b,
        BinaryOp::Min if a < b => a,
        BinaryOp::Max if a > b => a,
        BinaryOp::Min | BinaryOp::Max => b,
        BinaryOp::Pow => libm::pow(a, b),
        BinaryOp::Atan2 => libm::atan2(a, b),
        BinaryOp::Less => return Scalar::Int((a < b).into()),
        BinaryOp::LessEqual => return Scalar::Int((a <= b).into()),
        BinaryOp::Equal => return Scalar::Int((a == b).into()),
        _ => unreachable!("the verifier keeps floats from `{}`", op.name()),
    };
    rounded(first.domain(), exact)
}

fn integers(op: BinaryOp, first: Scalar, second: Scalar) -> Scalar {
    let domain = first.domain();
    let a = i128::from(first.wide());
    let b = i128::from(second.wide());
    let distance = b.clamp(0, if domain == Domain::Int { 31 } else { 63 });
    let exact = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a.checked_div(b).unwrap_or(0),
        BinaryOp::Rem => a.checked_rem(b).unwrap_or(0),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::Pow if b < 0 => 0,
        BinaryOp::Pow => a.wrapping_pow(u32::try_from(b).unwrap_or(u32::MAX)),
        BinaryOp::Less => return Scalar::Int((a < b).into()),
        BinaryOp::LessEqual => return Scalar::Int((a <= b).into()),
        BinaryOp::Equal => return Scalar::Int((a == b).into()),
        BinaryOp::Atan2 => unreachable!("the verifier keeps integers from `atan2`"),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => a * (1 << distance),
        BinaryOp::ShiftRight => a.div_euclid(1 << distance),
        BinaryOp::ShiftRounding => shift_rounding(first.int(), second.int().clamp(0, 62)).into(),
        BinaryOp::MultiplyFractions => multiply_fractions(first.int(), second.int()).into(),
    };
    wrapped(domain, exact)
}

fn wrapped(domain: Domain, exact: i128) -> Scalar {
    if domain == Domain::Int {
        Scalar::Int(exact as i32)
    } else {
        Scalar::Wide(exact as i64)
    }
}

impl Scalar {
    pub(crate) fn float(self) -> f32 {
        let Self::Float(value) = self else {
            unreachable!("the verifier found a float here")
        };
        value
    }

    pub(crate) fn int(self) -> i32 {
        let Self::Int(value) = self else {
            unreachable!("the verifier found an integer here")
        };
        value
    }

    /// An integer of either width.
    pub(crate) fn wide(self) -> i64 {
        if let Self::Wide(value) = self {
            value
        } else {
            self.int().into()
        }
    }

    pub(super) fn clamp(self, Bounds { low, high }: Bounds) -> Self {
        match self {
            Self::Float(value) => Self::Float(value.clamp(low as f32, high as f32)),
            Self::Double(value) => Self::Double(value.clamp(low, high)),
            Self::Int(value) => Self::Int(value.clamp(low as i32, high as i32)),
            Self::Wide(value) => Self::Wide(value.clamp(low as i64, high as i64)),
        }
    }
}
