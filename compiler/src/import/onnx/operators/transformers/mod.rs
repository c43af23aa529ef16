//! Attention and embeddings.

mod attention;
mod contrib_attention;
mod embeddings;
mod flex_attention;
mod linear_attention;
mod projecting_attention;
mod rotary;

use super::ImportNode::{Any, One};
use super::{BYTES, FLOAT, NodeRule, rule};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Attention", FLOAT, Any(attention::attention)),
    rule("LinearAttention", FLOAT, Any(linear_attention::linear_attention)),
    rule("RotaryEmbedding", FLOAT, One(rotary::standard)),
    rule("ai.onnx.preview::FlexAttention", FLOAT, One(flex_attention::flex_attention)),
    rule("com.microsoft::Attention", FLOAT, Any(projecting_attention::attention)),
    rule("com.microsoft::CausalConvWithState", FLOAT, Any(linear_attention::contrib_convolution)),
    rule("com.microsoft::EmbedLayerNormalization", "i32 i64", Any(embeddings::embed)),
    rule("com.microsoft::GroupQueryAttention", FLOAT, Any(contrib_attention::group_query)),
    rule("com.microsoft::LinearAttention", FLOAT, Any(linear_attention::linear_attention)),
    rule("com.microsoft::MultiHeadAttention", FLOAT, Any(contrib_attention::multi_head)),
    rule("com.microsoft::QAttention", BYTES, Any(projecting_attention::quantized)),
    rule("com.microsoft::QEmbedLayerNormalization", "i32 i64", Any(embeddings::embed_quantized)),
    rule("com.microsoft::RotaryEmbedding", FLOAT, One(rotary::contrib)),
];
