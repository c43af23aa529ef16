//! The operators of scalar expressions. Each is defined for every argument, so none can fail.

use super::Domain::{self, Double, Float, Int, Wide};
use super::{Bounds, Multiplier};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnaryOp {
    ToFloat,
    ToDouble,
    /// This and `ToWide` truncate toward zero and saturate, with 0 for NaN.
    ToInt,
    ToWide,
    /// With ties away from zero.
    Round,
    RoundEven,
    Floor,
    Ceil,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    /// `log(1 + x)`
    Log1p,
    /// `exp(x) - 1`
    Expm1,
    Tanh,
    Logistic,
    Erf,
    Abs,
    LeadingZeros,
    /// SplitMix64's finalizer, which makes each bit of an `i64` depend on all of them.
    Scramble,
    Clamp(Bounds),
    Rescale(Multiplier),
}

impl UnaryOp {
    /// Those without parameters, as the text form and the runtime spell them.
    pub const NAMED: [(Self, &str); 30] = [
        (Self::ToFloat, "float"),
        (Self::ToDouble, "double"),
        (Self::ToInt, "int"),
        (Self::ToWide, "wide"),
        (Self::Round, "round"),
        (Self::RoundEven, "round_even"),
        (Self::Floor, "floor"),
        (Self::Ceil, "ceil"),
        (Self::Sqrt, "sqrt"),
        (Self::Exp, "exp"),
        (Self::Log, "log"),
        (Self::Sin, "sin"),
        (Self::Cos, "cos"),
        (Self::Tan, "tan"),
        (Self::Asin, "asin"),
        (Self::Acos, "acos"),
        (Self::Atan, "atan"),
        (Self::Sinh, "sinh"),
        (Self::Cosh, "cosh"),
        (Self::Asinh, "asinh"),
        (Self::Acosh, "acosh"),
        (Self::Atanh, "atanh"),
        (Self::Log1p, "log1p"),
        (Self::Expm1, "expm1"),
        (Self::Tanh, "tanh"),
        (Self::Logistic, "logistic"),
        (Self::Erf, "erf"),
        (Self::Abs, "abs"),
        (Self::LeadingZeros, "leading_zeros"),
        (Self::Scramble, "scramble"),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Clamp(_) => "clamp",
            Self::Rescale(_) => "rescale",
            _ => {
                let entry = Self::NAMED.into_iter().find(|&(op, _)| op == self);
                let (_, name) = entry.expect("all others are listed");
                name
            }
        }
    }

    /// Whether back ends may round its result differently.
    pub fn is_approximate(self) -> bool {
        let is_rounding = matches!(
            self,
            Self::Round | Self::RoundEven | Self::Floor | Self::Ceil
        );
        let takes_only_floats = self.result(Int).is_none() && self.result(Wide).is_none();
        takes_only_floats && !is_rounding
    }

    /// The domain that it gives, if it takes this one.
    pub fn result(self, operand: Domain) -> Option<Domain> {
        match self {
            Self::ToFloat => (operand != Float).then_some(Float),
            Self::ToDouble => (operand != Double).then_some(Double),
            Self::ToInt => (operand != Int).then_some(Int),
            Self::ToWide => (operand != Wide).then_some(Wide),
            Self::Abs | Self::Clamp(_) => Some(operand),
            Self::LeadingZeros | Self::Rescale(_) => (operand == Int).then_some(Int),
            Self::Scramble => (operand == Wide).then_some(Wide),
            _ => operand.is_float().then_some(operand),
        }
    }
}

/// Both operands have one domain. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// This and `Rem` truncate an integer quotient, and give 0 for an integer divisor of 0.
    Div,
    Rem,
    /// This and `Max` give the second operand if one is NaN.
    Min,
    Max,
    /// A negative integer exponent gives 0.
    Pow,
    /// The angle of a point whose y is the first operand, and whose x is the second.
    Atan2,
    /// Comparisons give 1 or 0, as an `i32`.
    Less,
    LessEqual,
    Equal,
    And,
    Or,
    Xor,
    /// This and `ShiftRight` clamp the distance to the range from 0 to the type's bits less 1.
    ShiftLeft,
    ShiftRight,
    /// Division by a power of two from 2^0 to 2^62, with ties away from zero.
    ShiftRounding,
    /// `a * b / 2^31`, with ties upward. It saturates.
    MultiplyFractions,
}

impl BinaryOp {
    /// In the order of the variants, as the text form and the runtime spell them. The text form has
    /// symbols for the first four.
    pub const NAMED: [(Self, &str); 19] = [
        (Self::Add, "add"),
        (Self::Sub, "sub"),
        (Self::Mul, "mul"),
        (Self::Div, "div"),
        (Self::Rem, "rem"),
        (Self::Min, "min"),
        (Self::Max, "max"),
        (Self::Pow, "pow"),
        (Self::Atan2, "atan2"),
        (Self::Less, "less"),
        (Self::LessEqual, "less_equal"),
        (Self::Equal, "equal"),
        (Self::And, "and"),
        (Self::Or, "or"),
        (Self::Xor, "xor"),
        (Self::ShiftLeft, "shift_left"),
        (Self::ShiftRight, "shift_right"),
        (Self::ShiftRounding, "shift_rounding"),
        (Self::MultiplyFractions, "multiply_fractions"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }

    /// Its symbol and its precedence, if it is written between its operands. The higher binds
    /// tighter.
    pub fn infix(self) -> Option<(char, u8)> {
        match self {
            Self::Add => Some(('+', 1)),
            Self::Sub => Some(('-', 1)),
            Self::Mul => Some(('*', 2)),
            Self::Div => Some(('/', 2)),
            _ => None,
        }
    }

    /// The domain that it gives, if it takes this one.
    pub fn result(self, operands: Domain) -> Option<Domain> {
        match self {
            Self::Less | Self::LessEqual | Self::Equal => Some(Int),
            Self::Atan2 => operands.is_float().then_some(operands),
            Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight => {
                (!operands.is_float()).then_some(operands)
            }
            Self::ShiftRounding | Self::MultiplyFractions => (operands == Int).then_some(Int),
            _ => Some(operands),
        }
    }
}
