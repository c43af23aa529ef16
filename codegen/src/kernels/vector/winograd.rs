//! 3×3 convolutions of floats by Winograd's F(4,3), with a quarter of the products.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Data, ElementType, LinearLayer, NodeId};
use nnbake_compiler::trained::is_trained_layer;
use nnbake_runtime::kernels;
use nnbake_runtime::simd::LANES;

use super::activation::FusedActivation;
use super::epilogue::float_epilogue;
use super::taps::consecutive_floats;
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;
use crate::weights::Packing;

/// The weights grow fourfold, so larger ones would be fetched from too far away.
const MAX_CHANNEL_PAIRS: usize = 128 * 128;

struct Winograd<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    biases: &'a Data,
    channels: Channels,
    activation: Option<FusedActivation>,
}

#[derive(Clone, Copy, PartialEq)]
struct Channels {
    inputs: usize,
    outputs: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site
        .layer
        .filter(|layer| layer.groups() == 1 && layer.element(layer.weights) == ElementType::F32)?;
    let window = layer.conv?.window;
    let (weights, biases) = layer.parameters()?;
    let [images, rows, columns, outputs] = site.result.dimensions().ok()?;
    let inputs = site.graph.ty(layer.input).shape[3];

    let has_kernel = (window.size, window.stride, window.dilation) == ([3, 3], [1, 1], [1, 1])
        && inputs.is_multiple_of(LANES)
        && outputs.is_multiple_of(LANES)
        && rows.min(columns) >= 4;
    // Enough patches of 4×4 pixels to fill a tile, and at least 60% of their pixels new.
    let patches = images * rows.div_ceil(4) * columns.div_ceil(4);
    let gains = inputs * outputs <= MAX_CHANNEL_PAIRS
        && patches >= 4
        && 5 * images * rows * columns >= 3 * 16 * patches
        && !site.target.wants_smallest_arena();
    let is_harmless = || is_trained_layer(site.graph, site.node) && !site.is_sensitive();
    if !(has_kernel && gains && is_harmless()) {
        return None;
    }
    let activation = FusedActivation::after(&layer, site.target);
    Some(Box::new(Winograd {
        layer,
        weights,
        biases,
        channels: Channels { inputs, outputs },
        activation,
    }))
}

impl Kernel for Winograd<'_> {
    fn needs(&self) -> Needs {
        Needs {
            scratch_bytes: Some(kernels::Winograd::scratch_bytes([
                self.channels.inputs,
                self.channels.outputs,
            ])),
            writes_inside_border: true,
            reads_inside_border: true,
            ..Needs::default()
        }
    }

    fn activation(&self) -> Option<NodeId> {
        self.activation.as_ref().map(|activation| activation.node)
    }

    fn is_noisy(&self) -> bool {
        true
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let Channels { inputs, outputs } = self.channels;
        let result = self.activation().unwrap_or(self.layer.node).into();
        let [images, rows, columns, _] = packer.graph.ty(result).dimensions()?;
        let residual = self.layer.residual.map(|residual| packer.grid(residual));
        let activation = self
            .activation
            .as_ref()
            .map(|activation| activation.pack(packer, outputs));
        Ok(Action::Kernel(call!(winograd_f32(kernels::Winograd {
            pixels: [images, rows, columns],
            channels: [inputs, outputs],
            input: packer.grid(self.layer.input),
            output: packer.grid(result),
            scratch: packer.scratch().start,
            taps: packer.store(&consecutive_floats(inputs)),
            panels: packer.pool.store_packed(self.weights, self.channels)?,
            biases: packer.store(self.biases.bytes()),
            epilogue: float_epilogue(self.layer.epilogue, residual, activation),
        }))))
    }
}

descriptor!(Winograd {
    pixels,
    channels,
    input,
    output,
    scratch,
    taps,
    panels,
    biases,
    epilogue
});

/// The transformed weights, as `[position][panel][a zero bias, then each input channel][lane]`.
impl Packing for Channels {
    fn packed_bytes(&self) -> usize {
        36 * self.outputs * (self.inputs + 1) * size_of::<f32>()
    }

    fn pack(&self, weights: &Data) -> Vec<u32> {
        let Self { inputs, outputs } = *self;
        let plane = outputs * (inputs + 1);
        let mut panels = vec![0; 36 * plane];
        for (output, filter) in weights.elements::<f32>().chunks(9 * inputs).enumerate() {
            for input in 0..inputs {
                let weight = |row: usize, column: usize| {
                    f64::from(filter[(3 * row + column) * inputs + input])
                };
                let [left, middle, right] =
                    [0, 1, 2].map(|x| transform(weight(0, x), weight(1, x), weight(2, x)));
                let mut at = (output / LANES * (inputs + 1) + 1 + input) * LANES + output % LANES;
                for y in 0..6 {
                    for value in transform(left[y], middle[y], right[y]) {
                        panels[at] = (value as f32).to_bits();
                        at += plane;
                    }
                }
            }
        }
        panels
    }
}

/// Three weights as a polynomial at each point, over the product of that point's distances from the others.
fn transform(first: f64, second: f64, third: f64) -> [f64; 6] {
    let [a, b] = kernels::Winograd::POINTS.map(f64::from);
    let at = |x: f64, other: f64| {
        (first + second * x + third * x * x) / (2.0 * x * x * (x * x - other * other))
    };
    [
        first / (a * a * b * b),
        at(a, b),
        at(-a, b),
        at(b, a),
        at(-b, a),
        third,
    ]
}
