//! 3×3 convolutions of floats by Winograd's F(4,3), with a quarter of the products.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Data, ElementType, LinearLayer, NodeId};
use nnbake_compiler::trained::is_trained_layer;
use nnbake_runtime::kernels::{self, Place};
use nnbake_runtime::simd::LANES;

use super::activation::FusedActivation;
use super::epilogue::float_epilogue;
use super::geometry::{extent, sized_images};
use super::narrow::{are_nibbles, panel_scalings, store_panels};
use super::panels::{Format, Panels};
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;
use crate::weights::Packing;

/// The transform makes the weights four times as large, so those of a larger layer would not stay
/// in the cache. Its kernel transforms a few at a time.
const MAX_CHANNEL_PAIRS: usize = 128 * 128;

/// The rows and columns of output in a patch.
const PATCH: usize = 4;

/// Fewer would not fill a tile.
const MIN_PATCHES: usize = 4;

/// The values that the transform makes of a 3×3 filter.
const POSITIONS: usize = 6 * 6;

struct Winograd<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    biases: &'a Data,
    packing: TransformedPanels,
    is_large: bool,
    activation: Option<FusedActivation>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer?;
    let window = layer.conv?.window;
    let (weights, biases) = layer.parameters()?;
    let [images, rows, columns, outputs] = site.result.dimensions().ok()?;
    let [_, _, _, inputs] = site.graph.ty(layer.input).dimensions().ok()?;

    let has_kernel = layer.groups() == 1
        && layer.element(layer.input) == ElementType::F32
        && window.size == [3, 3]
        && window.stride == [1, 1]
        && window.dilation == [1, 1]
        && inputs.is_multiple_of(LANES)
        && outputs.is_multiple_of(LANES)
        && [1, 2]
            .iter()
            .all(|&axis| site.result.size(axis).bounds()[0] >= PATCH as i64);
    if !has_kernel {
        return None;
    }

    // Patches overlap at the edges. At least 60% of the pixels that they compute have to be new.
    let patches = images * rows.div_ceil(PATCH) * columns.div_ceil(PATCH);
    let computed_pixels = patches * PATCH * PATCH;
    let is_large = inputs * outputs > MAX_CHANNEL_PAIRS;
    let has_float_weights = layer.epilogue.weight_scaling.is_none();
    let is_worthwhile = (!is_large || has_float_weights)
        && patches >= MIN_PATCHES
        && 5 * images * rows * columns >= 3 * computed_pixels
        && !site.target.wants_smallest_arena();
    // It rounds worse than a direct sum. This is asked last, since it looks at the whole graph.
    let is_accurate_enough = || is_trained_layer(site.graph, site.node) && !site.is_sensitive();
    if !(is_worthwhile && is_accurate_enough()) {
        return None;
    }
    Some(Box::new(Winograd {
        layer,
        weights,
        biases,
        packing: TransformedPanels { inputs, outputs },
        is_large,
        activation: FusedActivation::after(&layer, site.target),
    }))
}

impl Kernel for Winograd<'_> {
    fn needs(&self) -> Needs {
        let TransformedPanels { inputs, outputs } = self.packing;
        let scratch_bytes = if self.is_large {
            let pixels = extent(&self.layer.graph.ty(self.layer.result()).shape);
            kernels::LargeWinograd::scratch_bytes(pixels, inputs, outputs)
        } else {
            let widened = self
                .narrow_format()
                .map_or(0, |_| self.packing.packed_bytes());
            kernels::Winograd::scratch_bytes(inputs, outputs) + widened
        };
        Needs {
            scratch_bytes: Some(scratch_bytes),
            writes_inside_border: true,
            reads_inside_border: true,
            reads_fixed_pitches: true,
            ..Needs::ranged()
        }
    }

    fn activation(&self) -> Option<NodeId> {
        self.activation.as_ref().map(|activation| activation.node)
    }

    fn is_noisy(&self) -> bool {
        true
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let TransformedPanels { inputs, outputs } = self.packing;
        let result = self.activation().unwrap_or(self.layer.node).into();
        let residual = self
            .layer
            .residual
            .map(|residual| (packer.grid(residual), outputs));
        let activation = self
            .activation
            .as_ref()
            .map(|activation| activation.pack(packer, outputs));
        let panels = match self.narrow_format() {
            format if self.is_large => {
                let pixel_taps = kernels::LargeWinograd::pixel_taps(inputs);
                let starts = (0..9).map(|pixel| pixel * pixel_taps * size_of::<f32>());
                let panels = Panels {
                    format: format.unwrap_or(Format::F32),
                    channels: outputs,
                    taps: 9 * pixel_taps,
                    slots: vec![starts.collect()],
                };
                Place::Constant(packer.pool.store_packed(self.weights, panels)?)
            }
            Some(_) => Place::Arena(
                packer.scratch().start + kernels::Winograd::scratch_bytes(inputs, outputs),
            ),
            None => Place::Constant(packer.pool.store_packed(self.weights, self.packing)?),
        };
        let layer = kernels::Winograd {
            pixels: extent(&packer.graph.ty(result).shape),
            input_channels: inputs,
            output_channels: outputs,
            input: packer.grid(self.layer.input),
            output: packer.grid(result),
            scratch: packer.scratch().start,
            panels,
            biases: packer.store(self.biases.bytes()),
            epilogue: float_epilogue(self.layer.epilogue, residual, activation),
        };
        let call = match self.narrow_format() {
            format if self.is_large => call!(large_winograd_f32(kernels::LargeWinograd {
                layer,
                has_halves: format.is_some(),
            })),
            Some(format) => call!(narrow_winograd_f32(
                self.with_narrow_weights(layer, format, packer)?
            )),
            None => call!(winograd_f32(layer)),
        };
        Ok(Action::Kernel(sized_images(
            call,
            &self.layer,
            result,
            1,
            packer,
        )))
    }
}

impl Winograd<'_> {
    /// Present if the weights stay narrow, and each run transforms them.
    fn narrow_format(&self) -> Option<Format> {
        match self.layer.element(self.layer.weights) {
            ElementType::F32 => None,
            ElementType::F16 => Some(Format::F16),
            _ => Some(Format::ScaledI8),
        }
    }

    fn with_narrow_weights(
        &self,
        layer: kernels::Winograd,
        format: Format,
        packer: &mut Packer<'_>,
    ) -> Result<kernels::NarrowWinograd> {
        let has_nibbles = format == Format::ScaledI8 && are_nibbles(self.weights);
        let bits = if has_nibbles {
            4
        } else {
            8 * format.lane_bytes()
        };
        let panels = Panels::in_filter_order(format, &self.layer);
        let scaling = self.layer.epilogue.weight_scaling.as_ref();
        Ok(kernels::NarrowWinograd {
            layer,
            weights: store_panels(self.weights, panels, has_nibbles, packer)?,
            bits,
            scalings: scaling.map(|scaling| packer.store(&panel_scalings(scaling, 1))),
        })
    }
}

descriptor!(LargeWinograd { layer, has_halves });
descriptor!(NarrowWinograd {
    layer,
    weights,
    bits,
    scalings
});
descriptor!(Winograd {
    pixels,
    input_channels,
    output_channels,
    input,
    output,
    scratch,
    panels,
    biases,
    epilogue
});

/// Packs the transformed weights as `[position][panel][input][lane]`.
#[derive(Clone, Copy, PartialEq)]
struct TransformedPanels {
    inputs: usize,
    outputs: usize,
}

impl Packing for TransformedPanels {
    fn packed_bytes(&self) -> usize {
        kernels::Winograd::panels_bytes(self.inputs, self.outputs)
    }

    fn pack(&self, weights: &Data) -> Vec<u32> {
        let Self { inputs, outputs } = *self;
        let position_len = outputs * inputs;
        let mut words = vec![0; POSITIONS * position_len];
        for (output, filter) in weights.elements::<f32>().chunks(9 * inputs).enumerate() {
            for input in 0..inputs {
                // It transforms the columns, and then the rows.
                let weight = |y: usize, x: usize| f64::from(filter[(3 * y + x) * inputs + input]);
                let column = |x| transform(weight(0, x), weight(1, x), weight(2, x));
                let [left, middle, right] = [column(0), column(1), column(2)];

                let vector = output / LANES * inputs + input;
                let mut index = vector * LANES + output % LANES;
                for y in 0..6 {
                    for value in transform(left[y], middle[y], right[y]) {
                        words[index] = (value as f32).to_bits();
                        index += position_len;
                    }
                }
            }
        }
        words
    }
}

/// Takes three weights for a polynomial, and evaluates that at 0, `a`, `-a`, `b`, `-b` and
/// infinity. Each value is divided by the product of its point's distances from the other points.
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
