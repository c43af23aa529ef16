//! An `i8` depthwise layer, a word of four channels for each tap.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Conv, LinearLayer};
use nnbake_runtime::kernels::{self, SharedBlocks};

use super::blocks::{BlockLayout, Blocks, WeightOrder};
use super::sliding::Reading;
use super::tuned::TunedLayer;
use super::variant::call_variant;
use crate::descriptor::descriptor;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

const BLOCK_CHANNELS: usize = 4;

struct Depthwise<'a>(TunedLayer<'a>);

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let tuned = TunedLayer::of(site)?;
    let kernels::Sliding { down, across, .. } = tuned.sliding.geometry;
    if !tuned.layer.is_depthwise() || down.has_empty_window() || across.has_empty_window() {
        return None;
    }
    if may_miss_a_smaller_image(&tuned.layer) {
        return None;
    }
    Some(Box::new(Depthwise(tuned)))
}

/// Whether a window may lie wholly in the padding at some size of a range. An image can fall
/// between dilated taps, and a stride decides whether a window reaches the end of a wide padding.
fn may_miss_a_smaller_image(layer: &LinearLayer<'_>) -> bool {
    let Some(Conv { window, .. }) = layer.conv else {
        return false;
    };
    (0..2).any(|axis| {
        let size = layer.graph.ty(layer.input).size(axis + 1);
        let [before, after] = window.padding[axis];
        let fits_between_taps =
            size.bounds()[0] < window.dilation[axis] as i64 && window.dilation[axis] > 1;
        size.is_ranged() && ((fits_between_taps && before > 0) || after >= window.span(axis))
    })
}

impl Kernel for Depthwise<'_> {
    fn needs(&self) -> Needs {
        let TunedLayer { layer, sliding, .. } = &self.0;
        sliding.layer_needs(layer, Reading::InPlace)
    }

    fn rolling_axis(&self) -> Option<kernels::Axis> {
        Some(self.0.sliding.geometry.down)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let Self(tuned) = self;
        let sliding = tuned.sliding.placed(packer)?;
        let scaling = tuned.scaling.pack(packer);
        let blocks = Blocks {
            layout: BlockLayout {
                channels: BLOCK_CHANNELS,
                depth: tuned.layer.depth(),
                order: WeightOrder::ByTap,
                has_nibbles: tuned.variant.has_nibbles,
            },
            biases: tuned.biases.to_vec(),
        };
        let stored = blocks.store(tuned.weights, packer.pool)?;
        let layer = kernels::Depthwise {
            sliding,
            zero_point: tuned.input_zero,
            blocks: stored.blocks,
            scaling,
        };
        Ok(tuned.action(match stored.corrections {
            None => call_variant!(tuned.variant, compact, depthwise_i8(layer)),
            Some(corrections) => {
                let shared = SharedBlocks { layer, corrections };
                call_variant!(tuned.variant, compact, shared_depthwise_i8(shared))
            }
        }))
    }
}

descriptor!(Depthwise {
    sliding,
    zero_point,
    blocks,
    scaling
});
