//! Attention and position embeddings.

mod attention;
mod contrib_attention;
mod rotary;

use super::ImportNode::{Any, One};
use super::{FLOAT, NodeRule, rule};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Attention", FLOAT, Any(attention::attention)),
    rule("RotaryEmbedding", FLOAT, One(rotary::standard)),
    rule("com.microsoft::GroupQueryAttention", FLOAT, Any(contrib_attention::group_query)),
    rule("com.microsoft::MultiHeadAttention", FLOAT, Any(contrib_attention::multi_head)),
    rule("com.microsoft::RotaryEmbedding", FLOAT, One(rotary::contrib)),
];
