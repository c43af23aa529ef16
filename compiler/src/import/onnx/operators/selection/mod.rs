//! Operators that choose some elements, so that the size of their results depends on the data.

mod boxes;
pub(super) mod counts;
mod flags;
mod unique;

use super::ImportNode::Any;
use super::{ANY, FLOAT, NodeRule, rule};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Compress", ANY, Any(flags::compress)),
    rule("NonMaxSuppression", FLOAT, Any(boxes::non_max_suppression)),
    rule("NonZero", ANY, Any(flags::non_zero)),
    rule("Unique", ANY, Any(unique::unique)),
];
