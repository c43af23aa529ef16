//! Operators that compute each element on its own.

pub(super) mod activations;
pub(super) mod arithmetic;
mod bits;
mod phase;

use activations::real;
use arithmetic::{binary, compare, variadic};

use super::ImportNode::{Any, One};
use super::{ANY, BOOL, INTEGERS, NUMBERS, NodeRule, REAL, WIDE, rule};
use crate::compose::x;
use crate::formulas;
use crate::ir::BinaryOp::{Add, And, Div, Equal, Less, LessEqual, Max, Min, Mul, Or, Sub, Xor};
use crate::ir::Expr;
use crate::ir::UnaryOp::{
    Abs, Acos, Acosh, Asin, Asinh, Atanh, Ceil, Cos, Cosh, Erf, Exp, Expm1, Floor, Log, Log1p,
    Logistic, RoundEven, Sin, Sinh, Sqrt, Tan, Tanh,
};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Abs", NUMBERS, One(|cx| arithmetic::unary(cx, |_| x(0).apply(Abs)))),
    rule("Acos", REAL, One(|cx| real(cx, x(0).apply(Acos)))),
    rule("Acosh", REAL, One(|cx| real(cx, x(0).apply(Acosh)))),
    rule("Add", NUMBERS, One(arithmetic::add)),
    rule("And", BOOL, One(|cx| binary(cx, Min))),
    rule("Asin", REAL, One(|cx| real(cx, x(0).apply(Asin)))),
    rule("Asinh", REAL, One(|cx| real(cx, x(0).apply(Asinh)))),
    rule("Atan", REAL, One(phase::atan)),
    rule("Atanh", REAL, One(|cx| real(cx, x(0).apply(Atanh)))),
    rule("BitShift", INTEGERS, One(bits::shift)),
    rule("BitwiseAnd", INTEGERS, One(|cx| binary(cx, And))),
    rule("BitwiseNot", INTEGERS, One(|cx| arithmetic::unary(cx, |number| number(-1) - x(0)))),
    rule("BitwiseOr", INTEGERS, One(|cx| binary(cx, Or))),
    rule("BitwiseXor", INTEGERS, One(|cx| binary(cx, Xor))),
    rule("Cast", ANY, Any(arithmetic::cast)),
    rule("CastLike", ANY, Any(arithmetic::cast)),
    rule("Ceil", REAL, One(|cx| real(cx, x(0).apply(Ceil)))),
    rule("Celu", REAL, One(activations::celu)),
    rule("Clip", NUMBERS, One(activations::clip)),
    rule("Cos", REAL, One(|cx| real(cx, x(0).apply(Cos)))),
    rule("Cosh", REAL, One(|cx| real(cx, x(0).apply(Cosh)))),
    rule("Div", NUMBERS, One(|cx| binary(cx, Div))),
    rule("Elu", REAL, One(|cx| activations::elu(cx, 1.0, None))),
    rule("Equal", ANY, One(|cx| compare(cx, x(0).with(Equal, x(1))))),
    rule("Erf", REAL, One(|cx| real(cx, x(0).apply(Erf)))),
    rule("Exp", REAL, One(|cx| real(cx, x(0).apply(Exp)))),
    rule("Expm1", REAL, One(|cx| real(cx, x(0).apply(Expm1)))),
    rule("Floor", REAL, One(|cx| real(cx, x(0).apply(Floor)))),
    rule("Gelu", REAL, One(activations::gelu)),
    rule("Greater", NUMBERS, One(|cx| compare(cx, x(1).with(Less, x(0))))),
    rule("GreaterOrEqual", NUMBERS, One(|cx| compare(cx, x(1).with(LessEqual, x(0))))),
    rule("HardSigmoid", REAL, One(activations::hard_sigmoid)),
    rule("HardSwish", REAL, One(|cx| real(cx, formulas::hard_swish()))),
    rule("IsInf", REAL, One(arithmetic::is_inf)),
    rule("IsNaN", REAL, One(|cx| arithmetic::test(cx, x(0).with(Equal, x(0)).with(Equal, 0)))),
    rule("LeakyRelu", REAL, One(activations::leaky_relu)),
    rule("Less", NUMBERS, One(|cx| compare(cx, x(0).with(Less, x(1))))),
    rule("LessOrEqual", NUMBERS, One(|cx| compare(cx, x(0).with(LessEqual, x(1))))),
    rule("Log", REAL, One(|cx| real(cx, x(0).apply(Log)))),
    rule("Log1p", REAL, One(|cx| real(cx, x(0).apply(Log1p)))),
    rule("Max", NUMBERS, One(|cx| variadic(cx, Max))),
    rule("Mean", REAL, One(arithmetic::mean)),
    rule("Min", NUMBERS, One(|cx| variadic(cx, Min))),
    rule("Mish", REAL, One(|cx| real(cx, x(0) * formulas::softplus().apply(Tanh)))),
    rule("Mod", NUMBERS, One(arithmetic::modulo)),
    rule("Mul", NUMBERS, One(|cx| binary(cx, Mul))),
    rule("Neg", NUMBERS, One(|cx| arithmetic::unary(cx, |number| x(0) * number(-1)))),
    rule("Not", BOOL, One(|cx| arithmetic::test(cx, x(0).with(Equal, 0)))),
    rule("Or", BOOL, One(|cx| binary(cx, Max))),
    rule("PRelu", REAL, One(activations::prelu)),
    rule("Pow", WIDE, One(arithmetic::pow)),
    rule("Reciprocal", REAL, One(|cx| real(cx, Expr::from(1.0) / x(0)))),
    rule("Relu", NUMBERS, One(activations::relu)),
    rule("Round", REAL, One(|cx| real(cx, x(0).apply(RoundEven)))),
    rule("Selu", REAL, One(|cx| activations::elu(cx, 1.673_263_2, Some(1.050_701)))),
    rule("Shrink", REAL, One(activations::shrink)),
    rule("Sigmoid", REAL, One(|cx| real(cx, x(0).apply(Logistic)))),
    rule("Sign", NUMBERS, One(arithmetic::sign)),
    rule("Sin", REAL, One(|cx| real(cx, x(0).apply(Sin)))),
    rule("Sinh", REAL, One(|cx| real(cx, x(0).apply(Sinh)))),
    rule("Softplus", REAL, One(|cx| real(cx, formulas::softplus()))),
    rule("Softsign", REAL, One(|cx| real(cx, x(0) / (x(0).apply(Abs) + 1.0)))),
    rule("Sqrt", REAL, One(|cx| real(cx, x(0).apply(Sqrt)))),
    rule("Sub", NUMBERS, One(|cx| binary(cx, Sub))),
    rule("Sum", REAL, One(|cx| variadic(cx, Add))),
    rule("Swish", REAL, One(activations::swish)),
    rule("Tan", REAL, One(|cx| real(cx, x(0).apply(Tan)))),
    rule("Tanh", REAL, One(|cx| real(cx, x(0).apply(Tanh)))),
    rule("ThresholdedRelu", REAL, One(activations::thresholded_relu)),
    rule("Where", BOOL, One(arithmetic::select)),
    rule("Xor", BOOL, One(|cx| compare(cx, x(0).with(Equal, x(1)).with(Equal, 0)))),
];
