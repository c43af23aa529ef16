//! Activations of real numbers.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::ir::BinaryOp::{Less, Max};
use crate::ir::Expr;
use crate::ir::UnaryOp::{Abs, Erf, Exp, Log, Logistic, Sqrt, Tanh};

const fn x() -> Expr {
    Expr::Operand(0)
}

pub fn elu() -> Expr {
    x().with(Less, 0.0).select(x().apply(Exp) - 1.0, x())
}

pub fn gelu(is_approximate: bool) -> Expr {
    let erf = if is_approximate {
        let cubic = x() + x() * x() * x() * 0.044715;
        (cubic * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).apply(Tanh)
    } else {
        (x() * FRAC_1_SQRT_2).apply(Erf)
    };
    x() * 0.5 * (erf + 1.0)
}

pub fn hard_sigmoid(slope: f32, offset: f32) -> Expr {
    (x() * slope + offset).clamp((0..=1).into())
}

/// `log(1 + exp(x))` in a form that cannot overflow. Far below 0 it is a Taylor series, since
/// adding 1 would lose the exponential.
pub fn softplus() -> Expr {
    let small = || (x().apply(Abs) * -1.0).apply(Exp);
    x().with(Less, -5.0).select(
        small() - small() * small() * 0.5,
        Expr::from(0.0).with(Max, x()) + (small() + 1.0).apply(Log),
    )
}

pub fn hard_swish() -> Expr {
    x() * (x() + 3.0).clamp((0..=6).into()) * (1.0 / 6.0)
}

pub fn leaky_relu(slope: Expr) -> Expr {
    x().with(Less, 0.0).select(x() * slope, x())
}

pub fn silu() -> Expr {
    x() * x().apply(Logistic)
}

pub fn rsqrt() -> Expr {
    Expr::from(1.0) / x().apply(Sqrt)
}
