//! Any convolution or matrix product, in plain loops over weights that are not repacked.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{F16, I8, I32};
use nnbake_compiler::ir::{LinearLayer, WeightScaling};
use nnbake_runtime::kernels::sums::PRODUCT_BLOCK;
use nnbake_runtime::kernels::{self, DirectBytes, DirectFloats, DirectScaled, Place};

use super::floats;
use super::scaling::Scaling;
use super::sliding::{Reading, Sliding};
use crate::descriptor::{Call, call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::{byte_encoding, weight_step};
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
    let requantization = layer.epilogue.requantization.as_ref();
    Some(Box::new(Direct {
        layer,
        sliding: Sliding::of_layer(&layer),
        scaling: requantization.map(|requantization| Scaling::new(&layer, requantization)),
    }))
}

impl Kernel for Direct<'_> {
    fn needs(&self) -> Needs {
        self.sliding.layer_needs(&self.layer, Reading::InPlace)
    }

    fn rolling_axis(&self) -> Option<kernels::Axis> {
        Some(self.sliding.geometry.down)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let call = match &self.scaling {
            Some(scaling) => self.call_8bit(scaling, packer),
            None if self.layer.is_wide() => self.call_i16(packer),
            None => self.call_float(packer),
        };
        let mut call = self.sliding.sized(call?);
        if self.layer.conv.is_none() {
            let [_, outputs, depth] = self.layer.matrix_sizes();
            if weight_step(&self.layer) > 0 {
                call = call.sized("weight_step", &outputs * &depth);
            }
            call = call
                .sized("group_inputs", depth)
                .sized("group_outputs", outputs);
        }
        Ok(Action::Kernel(call))
    }
}

impl Direct<'_> {
    fn descriptor<A>(&self, arithmetic: A, packer: &mut Packer<'_>) -> Result<kernels::Direct<A>> {
        let bias = packer.place(self.layer.bias);
        self.with_bias(bias, arithmetic, packer)
    }

    fn with_bias<A>(
        &self,
        bias: Place,
        arithmetic: A,
        packer: &mut Packer<'_>,
    ) -> Result<kernels::Direct<A>> {
        let sliding = self.sliding.placed(packer)?;
        Ok(kernels::Direct {
            sliding,
            weights: packer.place(self.layer.weights),
            weight_step: weight_step(&self.layer),
            bias,
            group_inputs: sliding.input_channels / self.layer.groups(),
            group_outputs: sliding.output_channels / self.layer.groups(),
            arithmetic,
        })
    }

    fn call_8bit(&self, scaling: &Scaling<'_>, packer: &mut Packer<'_>) -> Result<Call> {
        let layer = &self.layer;
        let requantization = scaling.requantization;
        let arithmetic = DirectBytes {
            input: byte_encoding(layer.element(layer.input), requantization.input_zero),
            weights: byte_encoding(layer.element(layer.weights), requantization.weight_zero),
            scaling: scaling.pack(packer),
        };
        let direct = self.descriptor(arithmetic, packer)?;
        Ok(call!(compact::direct_8bit(direct)))
    }

    fn call_i16(&self, packer: &mut Packer<'_>) -> Result<Call> {
        let layer = &self.layer;
        let direct = self.descriptor((), packer)?;
        let weights = layer.element(layer.weights);
        let sums = layer.element(layer.result());
        Ok(match (weights, sums) {
            (I8, I32) => call!(compact::direct_i8_i32(direct)),
            (I8, _) => call!(compact::direct_i8_i64(direct)),
            (_, I32) => call!(compact::direct_i16_i32(direct)),
            _ => call!(compact::direct_i16_i64(direct)),
        })
    }

    fn call_float(&self, packer: &mut Packer<'_>) -> Result<Call> {
        let layer = &self.layer;
        let arithmetic = floats::epilogue(layer, packer);
        if let Some(scaling) = &layer.epilogue.weight_scaling {
            return self.call_scaled(scaling, arithmetic, packer);
        }
        let direct = self.descriptor(arithmetic, packer)?;
        let is_long = layer.depth() > PRODUCT_BLOCK;
        Ok(match layer.element(layer.weights) {
            F16 if is_long => call!(compact::long_direct_f16(direct)),
            F16 => call!(compact::direct_f16(direct)),
            _ if is_long => call!(compact::long_direct_f32(direct)),
            _ => call!(compact::direct_f32(direct)),
        })
    }

    /// Legalization leaves only weights without zero points.
    fn call_scaled(
        &self,
        scaling: &WeightScaling,
        floats: DirectFloats,
        packer: &mut Packer<'_>,
    ) -> Result<Call> {
        let (_, biases) = self
            .layer
            .parameters()
            .expect("only constant weights stay scaled");
        let pairs = scaling.scales.iter().zip(biases.elements());
        let lines: Vec<[f32; 2]> = pairs.map(|(&scale, &bias)| [scale, bias]).collect();
        let arithmetic = DirectScaled {
            lines: packer.store(&lines),
            floats,
        };
        let zeros = Place::Constant(packer.store(&vec![0.0_f32; lines.len()]));
        let direct = self.with_bias(zeros, arithmetic, packer)?;
        Ok(call!(compact::direct_scaled(direct)))
    }
}

descriptor!(Direct<A> {
    sliding,
    weights,
    weight_step,
    bias,
    group_inputs,
    group_outputs,
    arithmetic
});
descriptor!(DirectScaled { lines, floats });
descriptor!(DirectBytes {
    input,
    weights,
    scaling
});
