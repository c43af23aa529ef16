//! What becomes of the sums of an 8-bit layer.

use nnbake_compiler::ir::{LinearLayer, Multiplier, Requantization};
use nnbake_runtime::kernels::{self, ByteSum};

use crate::descriptor::descriptor;
use crate::kernels::common::byte_sum;
use crate::kernels::numbers::byte_range;
use crate::kernels::packer::Packer;

pub struct Scaling<'a> {
    pub requantization: &'a Requantization,
    residual: Option<ByteSum>,
}

impl<'a> Scaling<'a> {
    /// `None` unless the layer is 8-bit.
    pub fn of(layer: &LinearLayer<'a>) -> Option<Self> {
        let requantization = layer.epilogue.requantization.as_ref()?;
        Some(Self {
            requantization,
            residual: byte_sum::residual(layer),
        })
    }

    pub fn pack(&self, layer: &LinearLayer<'_>, packer: &mut Packer<'_>) -> kernels::Scaling {
        // Zero may have any exponent, and this one leaves the layer on the kernel's usual path.
        let pair = |it: &Multiplier| [it.mantissa, if it.mantissa == 0 { -2 } else { it.exponent }];
        let multipliers: Vec<_> = self.requantization.multipliers.iter().map(pair).collect();
        kernels::Scaling {
            multipliers: packer.store(&multipliers),
            per_channel: multipliers.len() > 1,
            output: byte_range(
                layer.element(layer.result()),
                self.requantization.output_zero,
                layer.epilogue.clamp,
            ),
            residual: layer
                .residual
                .map(|residual| packer.place(residual))
                .zip(self.residual),
        }
    }
}

descriptor!(Scaling {
    multipliers,
    per_channel,
    output,
    residual
});
