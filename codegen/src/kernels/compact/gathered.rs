//! An `i8` convolution or product that widens three windows into scratch space, then sweeps the
//! weights two channels at a time.

use nnbake_compiler::Result;
use nnbake_runtime::kernels::{self, SharedBlocks};

use super::blocks::{BlockLayout, Blocks, WeightOrder};
use super::sliding::Reading;
use super::tuned::TunedLayer;
use super::variant::call_variant;
use crate::descriptor::descriptor;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

const BLOCK_CHANNELS: usize = 2;

struct Gathered<'a>(TunedLayer<'a>);

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let tuned = TunedLayer::of(site)?;
    if tuned.layer.groups() != 1 || tuned.has_few_rows() {
        return None;
    }
    Some(Box::new(Gathered(tuned)))
}

impl Kernel for Gathered<'_> {
    fn needs(&self) -> Needs {
        let TunedLayer { layer, sliding, .. } = &self.0;
        Needs {
            scratch_bytes: Some(kernels::Gathered::scratch_bytes(&sliding.geometry)),
            ..sliding.layer_needs(layer, Reading::Gathered)
        }
    }

    fn rolling_axis(&self) -> Option<kernels::Axis> {
        Some(self.0.sliding.geometry.down)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let Self(tuned) = self;
        let sliding = tuned.sliding.placed(packer)?;
        let scaling = tuned.scaling.pack(packer);
        let run = kernels::Gathered::run_bytes(&sliding);
        let blocks = Blocks {
            layout: BlockLayout {
                channels: BLOCK_CHANNELS,
                depth: tuned.layer.depth(),
                order: WeightOrder::Paired { run },
                has_nibbles: tuned.variant.has_nibbles,
            },
            biases: tuned.biases.to_vec(),
        };
        let stored = blocks.store(tuned.weights, packer.pool)?;
        let layer = kernels::Gathered {
            sliding,
            zero_point: tuned.input_zero,
            blocks: stored.blocks,
            scratch: packer.scratch().start,
            scaling,
        };
        Ok(tuned.action(match stored.corrections {
            None => call_variant!(tuned.variant, compact, conv_i8(layer)),
            Some(corrections) => {
                let shared = SharedBlocks { layer, corrections };
                call_variant!(tuned.variant, compact, shared_conv_i8(shared))
            }
        }))
    }
}

descriptor!(Gathered {
    sliding,
    zero_point,
    blocks,
    scratch,
    scaling
});
