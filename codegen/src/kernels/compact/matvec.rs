//! An `i8` product of a row or two, or of a few long ones, four channels at a time and straight from the input.

use nnbake_compiler::Result;
use nnbake_runtime::kernels;

use super::blocks::{MAX_WASTED_BYTES, TunedLayer, paired_blocks};
use super::scaling::Scaling;
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

const BLOCK_CHANNELS: usize = 4;

struct Matvec<'a> {
    tuned: TunedLayer<'a>,
    scaling: Scaling<'a>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let tuned =
        TunedLayer::of(site).filter(|tuned| tuned.layer.groups() == 1 && tuned.has_few_rows())?;
    let outputs = tuned.layer.outputs();
    // Such a layer's one block would be mostly padding.
    if outputs < 3 && tuned.layer.depth() * (BLOCK_CHANNELS - outputs) > MAX_WASTED_BYTES {
        return None;
    }
    Some(Box::new(Matvec {
        scaling: Scaling::of(&tuned.layer)?,
        tuned,
    }))
}

impl Kernel for Matvec<'_> {
    fn needs(&self) -> Needs {
        self.tuned.sliding.layer_needs(&self.tuned.layer, false)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let TunedLayer {
            layer,
            weights,
            biases,
            input_zero,
            ..
        } = &self.tuned;
        let sliding = self.tuned.sliding.placed(packer)?;
        let scaling = self.scaling.pack(layer, packer);
        // The input's zero point folds into the bias.
        let centred = |(row, &bias): (&[u8], &i32)| {
            let total = row.iter().fold(0_i32, |total, &weight| {
                total.wrapping_add((weight as i8).into())
            });
            bias.wrapping_sub(total.wrapping_mul((*input_zero).into()))
        };
        let biases: Vec<_> = weights
            .chunks(layer.depth())
            .zip(*biases)
            .map(centred)
            .collect();
        let call = call!(compact::matvec_i8(kernels::Matvec {
            input: sliding.input,
            output: sliding.output,
            rows: layer.pixels(),
            channels: [layer.depth(), layer.outputs()],
            blocks: packer.store(&paired_blocks(
                weights,
                &biases,
                BLOCK_CHANNELS,
                layer.depth()
            )),
            scaling,
        }));
        Ok(Action::Kernel(
            self.tuned.for_core(call, "compact::dsp::matvec_i8"),
        ))
    }
}

descriptor!(Matvec {
    input,
    output,
    rows,
    channels,
    blocks,
    scaling
});
