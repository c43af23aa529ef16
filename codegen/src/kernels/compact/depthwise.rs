//! An `i8` depthwise layer, a word of four channels for each tap.

use nnbake_compiler::Result;
use nnbake_runtime::kernels::{self, Axis};

use super::blocks::{TunedLayer, blocks};
use super::scaling::Scaling;
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

const BLOCK_CHANNELS: usize = 4;

struct Depthwise<'a> {
    tuned: TunedLayer<'a>,
    scaling: Scaling<'a>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let tuned = TunedLayer::of(site).filter(|tuned| tuned.layer.is_depthwise())?;
    if tuned
        .sliding
        .geometry
        .axes
        .iter()
        .any(Axis::has_empty_window)
    {
        return None;
    }
    Some(Box::new(Depthwise {
        scaling: Scaling::of(&tuned.layer)?,
        tuned,
    }))
}

impl Kernel for Depthwise<'_> {
    fn needs(&self) -> Needs {
        self.tuned.sliding.layer_needs(&self.tuned.layer, false)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let tuned = &self.tuned;
        let place = |channel, tap| BLOCK_CHANNELS * tap + channel;
        let call = call!(compact::depthwise_i8(kernels::Depthwise {
            sliding: tuned.sliding.placed(packer)?,
            zero_point: tuned.input_zero,
            scaling: self.scaling.pack(&tuned.layer, packer),
            blocks: packer.store(&blocks(
                tuned.weights,
                tuned.biases,
                BLOCK_CHANNELS,
                tuned.layer.depth(),
                place
            )),
        }));
        Ok(Action::Kernel(
            tuned.for_core(call, "compact::dsp::depthwise_i8"),
        ))
    }
}

descriptor!(Depthwise {
    sliding,
    zero_point,
    blocks,
    scaling
});
