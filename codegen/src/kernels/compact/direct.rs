//! Any convolution or matrix product, in plain loops over the weights as they come.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{F16, I8, I32, U8};
use nnbake_compiler::ir::LinearLayer;
use nnbake_runtime::kernels::sums::PRODUCT_BLOCK;
use nnbake_runtime::kernels::{self, DirectBytes, DirectFloats};

use super::scaling::Scaling;
use super::sliding::Sliding;
use crate::descriptor::{Call, call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::{float_clamp, residual_sum, weight_step};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Direct<'a> {
    layer: LinearLayer<'a>,
    sliding: Sliding,
    /// Present for an 8-bit layer.
    scaling: Option<Scaling<'a>>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer?;
    Some(Box::new(Direct {
        layer,
        sliding: Sliding::of_layer(&layer),
        scaling: Scaling::of(&layer),
    }))
}

impl Kernel for Direct<'_> {
    fn needs(&self) -> Needs {
        self.sliding.layer_needs(&self.layer, false)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let call = match &self.scaling {
            Some(scaling) => self.bytes(scaling, packer),
            None if self.layer.is_wide() => self.shorts(packer),
            None => self.floats(packer),
        };
        call.map(Action::Kernel)
    }
}

impl Direct<'_> {
    fn descriptor<A>(&self, arithmetic: A, packer: &mut Packer<'_>) -> Result<kernels::Direct<A>> {
        let sliding = self.sliding.placed(packer)?;
        Ok(kernels::Direct {
            sliding,
            weights: packer.place(self.layer.weights),
            weight_step: weight_step(&self.layer),
            bias: packer.place(self.layer.bias),
            group: sliding
                .channels
                .map(|channels| channels / self.layer.groups()),
            arithmetic,
        })
    }

    fn bytes(&self, scaling: &Scaling<'_>, packer: &mut Packer<'_>) -> Result<Call> {
        let layer = &self.layer;
        let arithmetic = DirectBytes {
            zero_points: [
                scaling.requantization.input_zero,
                scaling.requantization.weight_zero,
            ],
            unsigned: [layer.input, layer.weights].map(|value| layer.element(value) == U8),
            scaling: scaling.pack(layer, packer),
        };
        Ok(call!(compact::direct_8bit(
            self.descriptor(arithmetic, packer)?
        )))
    }

    fn shorts(&self, packer: &mut Packer<'_>) -> Result<Call> {
        let layer = &self.layer;
        let direct = self.descriptor((), packer)?;
        Ok(
            match (layer.element(layer.weights), layer.element(layer.result())) {
                (I8, I32) => call!(compact::direct_i8_i32(direct)),
                (I8, _) => call!(compact::direct_i8_i64(direct)),
                (_, I32) => call!(compact::direct_i16_i32(direct)),
                _ => call!(compact::direct_i16_i64(direct)),
            },
        )
    }

    fn floats(&self, packer: &mut Packer<'_>) -> Result<Call> {
        let layer = &self.layer;
        let residual = layer.residual.map(|residual| packer.place(residual));
        let residual_clamp = residual_sum(layer.epilogue).map(|sum| float_clamp(sum.clamp));
        let arithmetic = DirectFloats {
            clamp: float_clamp(layer.epilogue.clamp),
            residual: residual.zip(residual_clamp),
        };
        let direct = self.descriptor(arithmetic, packer)?;
        let is_long = layer.depth() > PRODUCT_BLOCK;
        Ok(match layer.element(layer.weights) {
            F16 if is_long => call!(compact::long_direct_f16(direct)),
            F16 => call!(compact::direct_f16(direct)),
            _ if is_long => call!(compact::long_direct_f32(direct)),
            _ => call!(compact::direct_f32(direct)),
        })
    }
}

descriptor!(Direct<A> { sliding, weights, weight_step, bias, group, arithmetic });
descriptor!(DirectFloats { clamp, residual });
descriptor!(DirectBytes {
    zero_points,
    unsigned,
    scaling
});
