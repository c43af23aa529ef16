//! An `i8` product of a row or two, or of a few long ones, four channels at a time and straight
//! from the input.

use nnbake_compiler::Result;
use nnbake_runtime::kernels::{self, SharedBlocks};

use super::blocks::{BlockLayout, Blocks, MAX_WASTED_BYTES, WeightOrder};
use super::sliding::Reading;
use super::tuned::TunedLayer;
use super::variant::call_variant;
use crate::descriptor::descriptor;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

const BLOCK_CHANNELS: usize = 4;

struct Matvec<'a>(TunedLayer<'a>);

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let tuned = TunedLayer::of(site)?;
    if tuned.layer.groups() != 1 || !tuned.has_few_rows() {
        return None;
    }
    // Such a layer's one block would be mostly padding.
    let outputs = tuned.layer.outputs();
    if outputs < 3 && tuned.layer.depth() * (BLOCK_CHANNELS - outputs) > MAX_WASTED_BYTES {
        return None;
    }
    Some(Box::new(Matvec(tuned)))
}

impl Kernel for Matvec<'_> {
    fn needs(&self) -> Needs {
        let TunedLayer { layer, sliding, .. } = &self.0;
        sliding.layer_needs(layer, Reading::InPlace)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let Self(tuned) = self;
        let sliding = tuned.sliding.placed(packer)?;
        let scaling = tuned.scaling.pack(packer);
        let depth = tuned.layer.depth();
        let blocks = Blocks {
            layout: BlockLayout {
                channels: BLOCK_CHANNELS,
                depth,
                order: WeightOrder::Paired { run: depth },
                has_nibbles: tuned.variant.has_nibbles,
            },
            biases: biases_with_zero_point(tuned),
        };
        let stored = blocks.store(tuned.weights, packer.pool)?;
        let layer = kernels::Matvec {
            input: sliding.input,
            output: sliding.output,
            rows: tuned.layer.pixels(),
            depth,
            channels: tuned.layer.outputs(),
            blocks: stored.blocks,
            scaling,
        };
        Ok(tuned.action(match stored.corrections {
            None => call_variant!(tuned.variant, compact, matvec_i8(layer)),
            Some(corrections) => {
                let shared = SharedBlocks { layer, corrections };
                call_variant!(tuned.variant, compact, shared_matvec_i8(shared))
            }
        }))
    }
}

/// Folds the input's zero point into the biases, so that the kernel need not subtract it.
pub(super) fn biases_with_zero_point(tuned: &TunedLayer<'_>) -> Vec<i32> {
    let rows = tuned.weights.elements::<i8>().chunks(tuned.layer.depth());
    let fold = |(row, bias): (&[i8], &i32)| {
        let weights = row.iter().map(|&weight| i32::from(weight));
        let row_sum = weights.fold(0, i32::wrapping_add);
        bias.wrapping_sub(row_sum.wrapping_mul(tuned.input_zero.into()))
    };
    rows.zip(tuned.biases).map(fold).collect()
}

descriptor!(Matvec {
    input,
    output,
    rows,
    depth,
    channels,
    blocks,
    scaling
});
