//! Products of bytes with constant `i8` weights, whose results are their sums.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{I8, I32};
use nnbake_compiler::ir::{Data, LinearLayer};
use nnbake_runtime::kernels;
use nnbake_runtime::simd::LANES;

use super::panels::{ByteLayout, Format, Panels, QuantizedWeights, bias_headers};
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;
use crate::weights::Packing;

const STEP_LEN: usize = kernels::ByteSums::STEP_LEN;

struct ByteSums<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    biases: &'a Data,
}

/// Whether the kernel takes a layer, once its input has the target's type of bytes.
pub fn suits(layer: &LinearLayer<'_>) -> bool {
    layer.is_wide()
        && layer.conv.is_none()
        && !layer.is_batched()
        && layer.element(layer.weights) == I8
        && layer.element(layer.result()) == I32
        && layer.parameters().is_some()
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    // Legalizing has widened the other type of bytes.
    let layer = site
        .layer
        .filter(|layer| suits(layer) && layer.element(layer.input).is_byte())?;
    let (weights, biases) = layer.parameters()?;
    Some(Box::new(ByteSums {
        layer,
        weights,
        biases,
    }))
}

impl Kernel for ByteSums<'_> {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let layer = &self.layer;
        let channels = layer.outputs();
        let depth = layer.depth();
        let as_they_are = QuantizedWeights {
            is_unsigned: false,
            zero_point: 0,
            constant_channels: vec![false; channels],
        };
        let panels = Panels {
            format: Format::Quantized(as_they_are, ByteLayout::Dense),
            channels,
            taps: depth.next_multiple_of(STEP_LEN) / size_of::<u32>(),
            slots: vec![vec![0]],
        };
        let sums = kernels::ByteSums {
            input: packer.place(layer.input),
            output: packer.offset(layer.node),
            rows: layer.pixels(),
            depth,
            channels,
            biases: packer.store(&bias_headers(self.biases, 1)),
            panels: packer.pool.store_packed(self.weights, panels)?,
            large_steps: packer
                .pool
                .store_packed(self.weights, LargeSteps { channels, depth })?,
        };
        Ok(Action::Kernel(
            call!(byte_sums(sums)).sized("rows", layer.pixel_count()),
        ))
    }
}

/// Marks the steps of each panel whose sums could overflow 16 bits.
#[derive(PartialEq)]
struct LargeSteps {
    channels: usize,
    depth: usize,
}

impl Packing for LargeSteps {
    fn packed_bytes(&self) -> usize {
        let steps = self.channels.div_ceil(LANES) * self.depth.div_ceil(STEP_LEN);
        steps.next_multiple_of(size_of::<u32>())
    }

    fn pack(&self, constant: &Data) -> Vec<u32> {
        let mut words = vec![0; self.packed_bytes() / size_of::<u32>()];
        let marks: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        let steps = self.depth.div_ceil(STEP_LEN);
        let mut padded = vec![[0; STEP_LEN]; steps];
        for (channel, weights) in constant.elements().chunks(self.depth).enumerate() {
            padded.as_flattened_mut()[..self.depth].copy_from_slice(weights);
            for (mark, step) in marks[channel / LANES * steps..].iter_mut().zip(&padded) {
                if *mark == 0 && !kernels::ByteSums::is_small(step) {
                    *mark = 1;
                }
            }
        }
        words
    }
}

descriptor!(ByteSums {
    input,
    output,
    rows,
    depth,
    channels,
    biases,
    panels,
    large_steps
});
