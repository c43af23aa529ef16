//! Matrix products over unpacked, row-major weights: a row for each output.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, LinearLayer, Requantization};
use nnbake_runtime::kernels::{self, DotOperand, DotScaling};
use nnbake_runtime::simd::{LANES, VECTOR_BYTES};

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::{byte_range, float_clamp};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Dot<'a> {
    layer: LinearLayer<'a>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer?;
    let weight_type = layer.element(layer.weights);
    let is_supported = layer.conv.is_none()
        && layer.residual.is_none()
        && !layer.is_wide()
        && weight_type != ElementType::F16
        && layer.epilogue.weight_scaling.is_none();
    // Constant weights are better packed into panels of 16 outputs, unless they would leave most of
    // one empty.
    let row_bytes = layer.depth() * weight_type.size();
    let has_few_long_rows = layer.outputs() <= LANES / 2 && row_bytes >= 2 * VECTOR_BYTES;
    let suits_panels = layer.parameters().is_some() && !has_few_long_rows;
    if !is_supported || suits_panels {
        return None;
    }
    Some(Box::new(Dot { layer }))
}

impl Kernel for Dot<'_> {
    fn needs(&self) -> Needs {
        Needs {
            reads_borrowed: true,
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let epilogue = self.layer.epilogue;
        let call = match &epilogue.requantization {
            Some(requantization) => {
                let scaling = self.scaling(requantization, packer);
                call!(dot_8bit(self.descriptor(scaling, packer)))
            }
            None => {
                let clamp = float_clamp(epilogue.clamp);
                call!(dot_f32(self.descriptor(clamp, packer)))
            }
        };
        let [batches, outputs, depth] = self.layer.matrix_sizes();
        let call = call
            .sized("batches", batches)
            .sized("rows", self.layer.row_count());
        Ok(Action::Kernel(
            call.sized("depth", depth).sized("channels", outputs),
        ))
    }
}

impl Dot<'_> {
    fn scaling(&self, requantization: &Requantization, packer: &mut Packer<'_>) -> DotScaling {
        let layer = &self.layer;
        let operand = |value, zero_point| DotOperand {
            zero_point,
            unsigned: layer.element(value) == ElementType::U8,
        };
        let mut multipliers = Vec::new();
        for multiplier in &requantization.multipliers {
            multipliers.push([multiplier.mantissa, multiplier.exponent]);
        }
        let result_type = layer.element(layer.result());
        DotScaling {
            input: operand(layer.input, requantization.input_zero),
            weights: operand(layer.weights, requantization.weight_zero),
            multipliers: packer.store(&multipliers),
            per_channel: multipliers.len() > 1,
            output: byte_range(
                result_type,
                requantization.output_zero,
                layer.epilogue.clamp,
            ),
        }
    }

    fn descriptor<E>(&self, epilogue: E, packer: &mut Packer<'_>) -> kernels::Dot<E> {
        let layer = &self.layer;
        kernels::Dot {
            input: packer.place(layer.input),
            weights: packer.place(layer.weights),
            bias: packer.place(layer.bias),
            output: packer.offset(layer.node),
            batches: layer.batches(),
            rows: layer.rows_per_batch(),
            depth: layer.depth(),
            channels: layer.outputs(),
            epilogue,
        }
    }
}

descriptor!(Dot<E> { input, weights, bias, output, batches, rows, depth, channels, epilogue });
descriptor!(DotScaling {
    input,
    weights,
    multipliers,
    per_channel,
    output
});
descriptor!(DotOperand {
    zero_point,
    unsigned
});
