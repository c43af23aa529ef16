//! Convolutions, pools and other operators over spatial axes.

pub(super) mod convolutions;
pub(super) mod pools;
mod ranged_resize;
mod resize;
mod window;

use super::ImportNode::One;
use super::{BYTES, FLOAT, NodeRule, rule};
use crate::ir::PoolKind;

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("AveragePool", FLOAT, One(|cx| pools::pool(cx, PoolKind::Average))),
    rule("Conv", FLOAT, One(convolutions::conv)),
    rule("ConvInteger", BYTES, One(convolutions::conv_integer)),
    rule("ConvTranspose", FLOAT, One(convolutions::conv_transpose)),
    rule("GlobalAveragePool", FLOAT, One(|cx| pools::global(cx, PoolKind::Average))),
    rule("GlobalMaxPool", FLOAT, One(|cx| pools::global(cx, PoolKind::Max))),
    rule("MaxPool", "f32 i8 u8", One(|cx| pools::pool(cx, PoolKind::Max))),
    rule("Resize", "f32 i8 u8 i32", One(resize::resize)),
    rule("Upsample", "f32 i8 u8 i32", One(resize::resize)),
];
