//! Operators that compute each element on its own.

pub(super) mod activations;
pub(super) mod arithmetic;

use activations::real;
use arithmetic::{binary, compare, variadic};

use super::ImportNode::{Any, One};
use super::{ANY, BOOL, CONVERTIBLE, FLOAT, NUMBERS, NodeRule, WIDE, rule};
use crate::compose::x;
use crate::formulas;
use crate::ir::BinaryOp::{Add, Div, Equal, Less, LessEqual, Max, Min, Mul, Sub};
use crate::ir::Expr;
use crate::ir::UnaryOp::{
    Abs, Ceil, Cos, Erf, Exp, Floor, Log, Logistic, RoundEven, Sin, Sqrt, Tanh,
};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Abs", NUMBERS, One(|cx| arithmetic::unary(cx, |_| x(0).apply(Abs)))),
    rule("Add", NUMBERS, One(arithmetic::add)),
    rule("And", BOOL, One(|cx| binary(cx, Min))),
    rule("Cast", CONVERTIBLE, Any(arithmetic::cast)),
    rule("CastLike", CONVERTIBLE, Any(arithmetic::cast)),
    rule("Ceil", FLOAT, One(|cx| real(cx, x(0).apply(Ceil)))),
    rule("Celu", FLOAT, One(activations::celu)),
    rule("Clip", NUMBERS, One(activations::clip)),
    rule("Cos", FLOAT, One(|cx| real(cx, x(0).apply(Cos)))),
    rule("Div", NUMBERS, One(|cx| binary(cx, Div))),
    rule("Elu", FLOAT, One(|cx| activations::elu(cx, 1.0, None))),
    rule("Equal", ANY, One(|cx| compare(cx, x(0).with(Equal, x(1))))),
    rule("Erf", FLOAT, One(|cx| real(cx, x(0).apply(Erf)))),
    rule("Exp", FLOAT, One(|cx| real(cx, x(0).apply(Exp)))),
    rule("Floor", FLOAT, One(|cx| real(cx, x(0).apply(Floor)))),
    rule("Gelu", FLOAT, One(activations::gelu)),
    rule("Greater", NUMBERS, One(|cx| compare(cx, x(1).with(Less, x(0))))),
    rule("GreaterOrEqual", NUMBERS, One(|cx| compare(cx, x(1).with(LessEqual, x(0))))),
    rule("HardSigmoid", FLOAT, One(activations::hard_sigmoid)),
    rule("HardSwish", FLOAT, One(|cx| real(cx, formulas::hard_swish()))),
    rule("IsInf", FLOAT, One(arithmetic::is_inf)),
    rule("IsNaN", FLOAT, One(|cx| arithmetic::test(cx, x(0).with(Equal, x(0)).with(Equal, 0)))),
    rule("LeakyRelu", FLOAT, One(activations::leaky_relu)),
    rule("Less", NUMBERS, One(|cx| compare(cx, x(0).with(Less, x(1))))),
    rule("LessOrEqual", NUMBERS, One(|cx| compare(cx, x(0).with(LessEqual, x(1))))),
    rule("Log", FLOAT, One(|cx| real(cx, x(0).apply(Log)))),
    rule("Max", NUMBERS, One(|cx| variadic(cx, Max))),
    rule("Mean", FLOAT, One(arithmetic::mean)),
    rule("Min", NUMBERS, One(|cx| variadic(cx, Min))),
    rule("Mish", FLOAT, One(|cx| real(cx, x(0) * formulas::softplus().apply(Tanh)))),
    rule("Mod", NUMBERS, One(arithmetic::modulo)),
    rule("Mul", NUMBERS, One(|cx| binary(cx, Mul))),
    rule("Neg", NUMBERS, One(|cx| arithmetic::unary(cx, |number| x(0) * number(-1)))),
    rule("Not", BOOL, One(|cx| arithmetic::test(cx, x(0).with(Equal, 0)))),
    rule("Or", BOOL, One(|cx| binary(cx, Max))),
    rule("PRelu", FLOAT, One(activations::prelu)),
    rule("Pow", WIDE, One(arithmetic::pow)),
    rule("Reciprocal", FLOAT, One(|cx| real(cx, Expr::from(1.0) / x(0)))),
    rule("Relu", NUMBERS, One(activations::relu)),
    rule("Round", FLOAT, One(|cx| real(cx, x(0).apply(RoundEven)))),
    rule("Selu", FLOAT, One(|cx| activations::elu(cx, 1.673_263_2, Some(1.050_701)))),
    rule("Sigmoid", FLOAT, One(|cx| real(cx, x(0).apply(Logistic)))),
    rule("Sign", NUMBERS, One(arithmetic::sign)),
    rule("Sin", FLOAT, One(|cx| real(cx, x(0).apply(Sin)))),
    rule("Softplus", FLOAT, One(|cx| real(cx, formulas::softplus()))),
    rule("Softsign", FLOAT, One(|cx| real(cx, x(0) / (x(0).apply(Abs) + 1.0)))),
    rule("Sqrt", FLOAT, One(|cx| real(cx, x(0).apply(Sqrt)))),
    rule("Sub", NUMBERS, One(|cx| binary(cx, Sub))),
    rule("Sum", FLOAT, One(|cx| variadic(cx, Add))),
    rule("Swish", FLOAT, One(activations::swish)),
    rule("Tanh", FLOAT, One(|cx| real(cx, x(0).apply(Tanh)))),
    rule("ThresholdedRelu", FLOAT, One(activations::thresholded_relu)),
    rule("Where", BOOL, One(arithmetic::select)),
    rule("Xor", BOOL, One(|cx| compare(cx, x(0).with(Equal, x(1)).with(Equal, 0)))),
];
