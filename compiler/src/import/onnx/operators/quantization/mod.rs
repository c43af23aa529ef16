//! Conversions between floats and quantized integers, and the operators that have them built in.

mod blocked;
mod qlinear;
pub(super) mod quantized;

use qlinear::{QLinearPorts, qlinear};

use super::ImportNode::{Any, One};
use super::elementwise::activations::{self, real};
use super::elementwise::arithmetic::{self, binary};
use super::images::{convolutions, pools};
use super::products::matrices;
use super::reductions::normalizations;
use super::{BOOL, BYTES, FLOAT, NodeRule, rule};
use crate::compose::x;
use crate::ir::BinaryOp::Mul;
use crate::ir::PoolKind;
use crate::ir::UnaryOp::Logistic;

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("DequantizeLinear", "i8 u8 i16 i32 i4 u4", One(quantized::dequantize)),
    rule("DynamicQuantizeLinear", FLOAT, Any(quantized::quantize_dynamically)),
    rule("QLinearConv", BYTES, One(|cx| qlinear(cx, QLinearPorts::CONV, convolutions::conv))),
    rule("QLinearMatMul", BYTES, One(|cx| qlinear(cx, QLinearPorts::BINARY, matrices::matmul))),
    rule("QuantizeLinear", FLOAT, One(quantized::quantize)),
    rule("com.microsoft::DequantizeLinear", "i8 u8 i16 i32 i4 u4", One(quantized::dequantize)),
    rule("com.microsoft::QGemm", BYTES, One(|cx| qlinear(cx, QLinearPorts::GEMM, matrices::gemm))),
    rule("com.microsoft::QLinearAdd", BYTES, One(|cx| qlinear(cx, QLinearPorts::BINARY, arithmetic::add))),
    rule("com.microsoft::QLinearAveragePool", BYTES, One(|cx| {
        qlinear(cx, QLinearPorts::UNARY, |cx| pools::pool(cx, PoolKind::Average))
    })),
    rule("com.microsoft::QLinearConcat", FLOAT, One(qlinear::concat)),
    rule("com.microsoft::QLinearConv", BYTES, One(|cx| qlinear(cx, QLinearPorts::CONV, convolutions::conv))),
    rule("com.microsoft::QLinearGlobalAveragePool", BYTES, One(|cx| {
        qlinear(cx, QLinearPorts::UNARY, |cx| pools::global(cx, PoolKind::Average))
    })),
    rule("com.microsoft::QLinearLeakyRelu", BYTES, One(|cx| qlinear(cx, QLinearPorts::UNARY, activations::leaky_relu))),
    rule("com.microsoft::QLinearMul", BYTES, One(|cx| qlinear(cx, QLinearPorts::BINARY, |cx| binary(cx, Mul)))),
    rule("com.microsoft::QLinearSigmoid", BYTES, One(|cx| {
        qlinear(cx, QLinearPorts::UNARY, |cx| real(cx, x(0).apply(Logistic)))
    })),
    rule("com.microsoft::QLinearSoftmax", BYTES, One(|cx| qlinear(cx, QLinearPorts::UNARY, normalizations::softmax))),
    rule("com.microsoft::QLinearWhere", BOOL, One(qlinear::select)),
    rule("com.microsoft::QuantizeLinear", FLOAT, One(quantized::quantize)),
];
