//! Convolutions, pools and other operators over spatial axes.

mod blocks;
pub(super) mod convolutions;
mod filters;
mod fused;
mod indices;
pub(super) mod pools;
mod ranged_resize;
mod resize;
mod sampling;
#[cfg(test)]
mod tests;
mod window;

use window::with_channels_last;

use super::ImportNode::{Any, One};
use super::{ANY, BYTES, FLOAT, NodeRule, rule};
use crate::ir::PoolKind;

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("AffineGrid", FLOAT, One(sampling::affine_grid)),
    rule("AveragePool", FLOAT, One(|cx| pools::pool(cx, PoolKind::Average))),
    rule("CausalConvWithState", FLOAT, Any(convolutions::causal_conv)),
    rule("CenterCropPad", ANY, One(blocks::center_crop_pad)),
    rule("Col2Im", FLOAT, One(blocks::col2im)),
    rule("Conv", FLOAT, One(convolutions::conv)),
    rule("ConvInteger", BYTES, One(convolutions::conv_integer)),
    rule("ConvTranspose", FLOAT, One(convolutions::conv_transpose)),
    rule("DeformConv", FLOAT, One(convolutions::deform_conv)),
    rule("GlobalAveragePool", FLOAT, One(|cx| pools::global(cx, PoolKind::Average))),
    rule("GlobalLpPool", FLOAT, One(pools::global_lp_pool)),
    rule("GlobalMaxPool", FLOAT, One(|cx| pools::global(cx, PoolKind::Max))),
    rule("GridSample", FLOAT, One(sampling::grid_sample)),
    rule("LpPool", FLOAT, One(pools::lp_pool)),
    rule("MaxPool", "f32 i8 u8", Any(pools::max_pool)),
    rule("MaxUnpool", FLOAT, One(indices::max_unpool)),
    rule("Resize", "f32 i8 u8 i32", One(resize::resize)),
    rule("RoiAlign", FLOAT, One(sampling::roi_align)),
    rule("Upsample", "f32 i8 u8 i32", One(resize::resize)),
    rule("com.microsoft::FusedConv", FLOAT, One(fused::fused_conv)),
    rule("com.microsoft::GridSample", FLOAT, One(sampling::grid_sample)),
    rule("com.microsoft::NhwcFusedConv", FLOAT, One(|cx| with_channels_last(cx, &[0, 3], &fused::fused_conv))),
    rule("com.microsoft::NhwcMaxPool", BYTES, One(|cx| {
        with_channels_last(cx, &[0], &|cx| pools::pool(cx, PoolKind::Max))
    })),
];
