//! Activations of real numbers.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::ir::BinaryOp::Less;
use crate::ir::Expr;
use crate::ir::UnaryOp::{Erf, Exp, Logistic, Sqrt, Tanh};

const fn x() -> Expr {
    Expr::Operand(0)
}

pub fn elu() -> Expr {
    x().with(Less, 0.0).select(x().apply(Exp) - 1.0, x())
}

pub fn gelu(is_approximate: bool) -> Expr {
    let inner = (x() + x() * x() * x() * 0.044715) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    x() * 0.5 * (if is_approximate { inner.apply(Tanh) } else { (x() * FRAC_1_SQRT_2).apply(Erf) } + 1.0)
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
