//! An `i8` depthwise layer, a word of four channels for each tap.

use nnbake_compiler::Result;
use nnbake_runtime::kernels::{self, SharedBlocks};

use super::blocks::{BlockLayout, Blocks, WeightOrder};
use super::sliding::Reading;
use super::tuned::TunedLayer;
use crate::descriptor::{call, descriptor};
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
    Some(Box::new(Depthwise(tuned)))
}

impl Kernel for Depthwise<'_> {
    fn needs(&self) -> Needs {
        let TunedLayer { layer, sliding, .. } = &self.0;
        sliding.layer_needs(layer, Reading::InPlace)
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
        Ok(match stored.corrections {
            None => {
                let call = call!(compact::depthwise_i8(layer));
                tuned.action(call, "compact::dsp::depthwise_i8")
            }
            Some(corrections) => {
                let call = call!(compact::shared_depthwise_i8(SharedBlocks {
                    layer,
                    corrections
                }));
                tuned.action(call, "compact::dsp::shared_depthwise_i8")
            }
        })
    }
}

descriptor!(Depthwise {
    sliding,
    zero_point,
    blocks,
    scaling
});
