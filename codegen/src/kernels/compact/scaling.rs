//! The epilogue of an 8-bit layer.

use nnbake_compiler::ir::{LinearLayer, Multiplier, Requantization};
use nnbake_runtime::kernels::{self, ByteAddend};

use crate::descriptor::descriptor;
use crate::kernels::common::byte_sum;
use crate::kernels::numbers::byte_range;
use crate::kernels::packer::Packer;

pub struct Scaling<'a> {
    layer: LinearLayer<'a>,
    pub requantization: &'a Requantization,
}

impl<'a> Scaling<'a> {
    pub fn new(layer: &LinearLayer<'a>, requantization: &'a Requantization) -> Self {
        Self {
            layer: *layer,
            requantization,
        }
    }

    pub fn pack(&self, packer: &mut Packer<'_>) -> kernels::Scaling {
        let Self {
            layer,
            requantization,
        } = self;
        let multipliers: Vec<_> = requantization.multipliers.iter().map(stored).collect();
        let element = layer.element(layer.result());
        let residual = layer.residual.zip(byte_sum::residual(layer));
        kernels::Scaling {
            multipliers: packer.store(&multipliers),
            per_channel: multipliers.len() > 1,
            output: byte_range(element, requantization.output_zero, layer.epilogue.clamp),
            residual: residual.map(|(tensor, sum)| ByteAddend {
                tensor: packer.place(tensor),
                sum,
            }),
        }
    }
}

fn stored(multiplier: &Multiplier) -> [i32; 2] {
    match multiplier.mantissa {
        // Zero may have any exponent, and this one keeps the layer on the kernel's fast path.
        0 => [0, -2],
        mantissa => [mantissa, multiplier.exponent],
    }
}

descriptor!(Scaling {
    multipliers,
    per_channel,
    output,
    residual
});
descriptor!(ByteAddend { tensor, sum });
