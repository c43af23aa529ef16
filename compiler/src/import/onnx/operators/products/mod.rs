//! Products of matrices.

mod blocks;
mod einsum;
pub(super) mod integer_products;
pub(super) mod matrices;
pub(super) mod product_inputs;

use super::ImportNode::One;
use super::{BYTES, FLOAT, NodeRule, rule};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Einsum", FLOAT, One(einsum::einsum)),
    rule("Gemm", FLOAT, One(matrices::gemm)),
    rule("MatMul", FLOAT, One(matrices::matmul)),
    rule("MatMulInteger", BYTES, One(matrices::matmul_integer)),
    rule("com.microsoft::GatherBlockQuantized", "u8 i4 u4", One(blocks::gather)),
    rule("com.microsoft::MatMulNBits", FLOAT, One(blocks::matmul)),
];
