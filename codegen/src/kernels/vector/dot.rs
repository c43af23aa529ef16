//! Matrix products over weights as they come, a row for each output.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, LinearLayer};
use nnbake_runtime::kernels::{self, DotScaling};
use nnbake_runtime::simd::{LANES, VECTOR_BYTES};

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::{byte_range, float_clamp};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Dot<'a>(LinearLayer<'a>);

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site
        .layer
        .filter(|layer| layer.conv.is_none() && layer.residual.is_none() && !layer.is_wide())?;
    let weights = site.graph.ty(layer.weights);
    // These would leave most of a panel empty.
    let has_few_long_rows =
        layer.outputs() <= LANES / 2 && layer.depth() * weights.element.size() >= 2 * VECTOR_BYTES;
    if weights.element == ElementType::F16 || (layer.parameters().is_some() && !has_few_long_rows) {
        return None;
    }
    Some(Box::new(Dot(layer)))
}

impl Kernel for Dot<'_> {
    fn needs(&self) -> Needs {
        Needs {
            reads_borrowed: true,
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let Self(layer) = self;
        let Some(requantization) = &layer.epilogue.requantization else {
            let clamp = float_clamp(layer.epilogue.clamp);
            return Ok(Action::Kernel(call!(dot_f32(
                self.descriptor(clamp, packer)
            ))));
        };
        let multipliers: Vec<_> = requantization
            .multipliers
            .iter()
            .map(|it| [it.mantissa, it.exponent])
            .collect();
        let finish = DotScaling {
            zero_points: [requantization.input_zero, requantization.weight_zero],
            unsigned: [layer.input, layer.weights]
                .map(|value| layer.element(value) == ElementType::U8),
            multipliers: packer.store(&multipliers),
            per_channel: multipliers.len() > 1,
            output: byte_range(
                layer.element(layer.result()),
                requantization.output_zero,
                layer.epilogue.clamp,
            ),
        };
        Ok(Action::Kernel(call!(dot_8bit(
            self.descriptor(finish, packer)
        ))))
    }
}

impl Dot<'_> {
    fn descriptor<F>(&self, finish: F, packer: &mut Packer<'_>) -> kernels::Dot<F> {
        let Self(layer) = self;
        kernels::Dot {
            input: packer.place(layer.input),
            weights: packer.place(layer.weights),
            bias: packer.place(layer.bias),
            output: packer.offset(layer.node),
            batches: layer.batches(),
            rows: layer.rows_per_batch(),
            depth: layer.depth(),
            channels: layer.outputs(),
            finish,
        }
    }
}

descriptor!(Dot<F> { input, weights, bias, output, batches, rows, depth, channels, finish });
descriptor!(DotScaling {
    zero_points,
    unsigned,
    multipliers,
    per_channel,
    output
});
