//! An `i8` convolution or product that widens three windows into scratch, then sweeps the weights two channels at a time.

use nnbake_compiler::Result;
use nnbake_runtime::kernels;

use super::blocks::{TunedLayer, paired_blocks};
use super::scaling::Scaling;
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

const BLOCK_CHANNELS: usize = 2;

struct Gathered<'a> {
    tuned: TunedLayer<'a>,
    scaling: Scaling<'a>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let tuned =
        TunedLayer::of(site).filter(|tuned| tuned.layer.groups() == 1 && !tuned.has_few_rows())?;
    Some(Box::new(Gathered {
        scaling: Scaling::of(&tuned.layer)?,
        tuned,
    }))
}

impl Kernel for Gathered<'_> {
    fn needs(&self) -> Needs {
        let TunedLayer { layer, sliding, .. } = &self.tuned;
        let scratch_bytes = kernels::Gathered::scratch_bytes(&sliding.geometry);
        Needs {
            scratch_bytes: Some(scratch_bytes),
            ..sliding.layer_needs(layer, true)
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let tuned = &self.tuned;
        let sliding = tuned.sliding.placed(packer)?;
        let [_, run_bytes] = kernels::Gathered::runs(&sliding);
        let call = call!(compact::conv_i8(kernels::Gathered {
            sliding,
            zero_point: tuned.input_zero,
            scaling: self.scaling.pack(&tuned.layer, packer),
            blocks: packer.store(&paired_blocks(
                tuned.weights,
                tuned.biases,
                BLOCK_CHANNELS,
                run_bytes
            )),
            scratch: packer.scratch().start,
        }));
        Ok(Action::Kernel(
            tuned.for_core(call, "compact::dsp::conv_i8"),
        ))
    }
}

descriptor!(Gathered {
    sliding,
    zero_point,
    blocks,
    scratch,
    scaling
});
