//! Products of matrices, and what is fused with them.

mod blocks;
pub(super) mod byte_matrices;
mod determinant;
mod einsum;
mod fused;
mod grouped;
pub(super) mod integer_products;
pub(super) mod matrices;
pub(super) mod product_inputs;
#[cfg(test)]
mod tests;

use super::ImportNode::One;
use super::{BYTES, FLOAT, NodeRule, REAL, WIDE, rule};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Det", REAL, One(determinant::determinant)),
    rule("Einsum", WIDE, One(einsum::einsum)),
    rule("GeGLU", REAL, One(fused::geglu)),
    rule("Gemm", REAL, One(matrices::gemm)),
    rule("GroupedMatMul", REAL, One(grouped::grouped_matmul)),
    rule("MatMul", WIDE, One(matrices::matmul)),
    rule("MatMulInteger", BYTES, One(byte_matrices::matmul_integer)),
    rule("SwiGLU", REAL, One(fused::swiglu)),
    rule("com.microsoft::BiasAdd", FLOAT, One(fused::bias_add)),
    rule("com.microsoft::BiasGelu", FLOAT, One(|cx| fused::gelu(cx, false))),
    rule("com.microsoft::BiasSplitGelu", FLOAT, One(fused::split_gelu)),
    rule("com.microsoft::DynamicQuantizeMatMul", FLOAT, One(byte_matrices::quantizing)),
    rule("com.microsoft::FastGelu", FLOAT, One(|cx| fused::gelu(cx, true))),
    rule("com.microsoft::FusedGemm", FLOAT, One(fused::gemm)),
    rule("com.microsoft::FusedMatMul", REAL, One(fused::matmul)),
    rule("com.microsoft::GatherBlockQuantized", "u8 i4 u4", One(blocks::gather)),
    rule("com.microsoft::Gelu", FLOAT, One(|cx| fused::gelu(cx, false))),
    rule("com.microsoft::GemmFastGelu", FLOAT, One(fused::matmul_gelu)),
    rule("com.microsoft::MatMulIntegerToFloat", BYTES, One(byte_matrices::to_float)),
    rule("com.microsoft::MatMulNBits", FLOAT, One(blocks::matmul)),
    rule("com.microsoft::QuickGelu", FLOAT, One(fused::quick_gelu)),
    rule("com.microsoft::SwiGLU", FLOAT, One(fused::clamped_swiglu)),
    rule("com.microsoft::TransposeMatMul", FLOAT, One(fused::matmul)),
];
