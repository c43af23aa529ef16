//! Any layer over `i16`, with weights as they come. Its results are its sums.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{I8, I32};
use nnbake_compiler::ir::{Data, LinearLayer, Window};
use nnbake_runtime::kernels::{self, Extent, Place, Strides};

use super::geometry::{extent, window_offsets};
use super::taps::store_taps;
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::weight_step;
use crate::kernels::packer::Packer;
use crate::program::Action;

/// The fields after the first two are those of [`kernels::Wide`].
struct Wide<'a> {
    layer: LinearLayer<'a>,
    /// Present for a depthwise layer with constant weights, which are stored tap by tap.
    depthwise_weights: Option<&'a Data>,
    pixels: Extent,
    strides: Strides,
    taps: Vec<u32>,
    depth: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer.filter(LinearLayer::is_wide)?;
    let constant_weights = site.graph.constant(layer.weights);
    let depthwise_weights = constant_weights.filter(|_| layer.is_depthwise());

    // A matrix product is a 1×1 convolution, with an image of one row for each batch.
    let window = layer.conv.map_or(Window::POINTWISE, |conv| conv.window);
    let pixels_of = |value| match layer.conv {
        Some(_) => extent(&site.graph.ty(value).shape),
        None => Extent {
            images: layer.batches(),
            rows: 1,
            columns: layer.rows_per_batch(),
        },
    };
    let pixels = pixels_of(layer.result());
    let input_pixels = pixels_of(layer.input);

    let [window_height, window_width] = window.size;
    let mut depth = layer.depth() / (window_height * window_width);
    let input_channels = layer.groups() * depth;
    let input_strides = Strides {
        image: input_pixels.rows * input_pixels.columns * input_channels,
        row: input_pixels.columns * input_channels,
        pixel: input_channels,
    };

    let offsets = window_offsets(&window, input_strides);
    let mut taps: Vec<_> = offsets.into_iter().map(|offset| offset as u32).collect();
    // If the inputs of a window's row are consecutive, they are a single tap.
    let [_, column_dilation] = window.dilation;
    if layer.groups() == 1 && column_dilation == 1 {
        taps = taps.into_iter().step_by(window_width).collect();
        depth *= window_width;
    }

    // A stride that is never taken may be large enough to overflow.
    let if_taken = |stride: usize, len: usize| if len > 1 { stride } else { 0 };
    let [row_stride, column_stride] = window.stride;
    let strides = Strides {
        image: input_strides.image,
        row: if_taken(row_stride, pixels.rows) * input_strides.row,
        pixel: if_taken(column_stride, pixels.columns) * input_strides.pixel,
    };
    Some(Box::new(Wide {
        layer,
        depthwise_weights,
        pixels,
        strides,
        taps,
        depth,
    }))
}

impl Kernel for Wide<'_> {
    fn needs(&self) -> Needs {
        Needs {
            carries_ranges: self.layer.conv.is_none()
                && !self.layer.is_batched()
                && !self.layer.graph.ty(self.layer.weights).is_ranged(),
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let layer = &self.layer;
        let weights = match self.depthwise_weights {
            Some(data) => Place::Constant(packer.store(&by_tap(data, layer))),
            None => packer.place(layer.weights),
        };
        let wide = kernels::Wide {
            input: packer.place(layer.input),
            input_len: layer.graph.ty(layer.input).count(),
            weights,
            weight_step: weight_step(layer),
            bias: packer.place(layer.bias),
            output: packer.offset(layer.node),
            pixels: self.pixels,
            strides: self.strides,
            taps: store_taps(&self.taps, packer),
            depth: self.depth,
            groups: layer.groups(),
            outputs_per_group: layer.outputs() / layer.groups(),
            is_depthwise: self.depthwise_weights.is_some(),
        };
        let call = match (layer.element(layer.weights), layer.element(layer.result())) {
            (I8, I32) => call!(wide_i8_i32(wide)),
            (I8, _) => call!(wide_i8_i64(wide)),
            (_, I32) => call!(wide_i16_i32(wide)),
            _ => call!(wide_i16_i64(wide)),
        };
        Ok(Action::Kernel(
            call.sized("pixels.columns", layer.pixel_count()),
        ))
    }
}

/// Transposes a depthwise layer's weights from `[channels, taps]` to `[taps, channels]`.
fn by_tap(weights: &Data, layer: &LinearLayer<'_>) -> Vec<u8> {
    let size = layer.element(layer.weights).size();
    let taps = layer.depth();
    let mut transposed = Vec::with_capacity(weights.bytes().len());
    for tap in 0..taps {
        for channel in weights.bytes().chunks(taps * size) {
            transposed.extend_from_slice(&channel[tap * size..][..size]);
        }
    }
    transposed
}

descriptor!(Wide {
    input,
    input_len,
    weights,
    weight_step,
    bias,
    output,
    pixels,
    strides,
    taps,
    depth,
    groups,
    outputs_per_group,
    is_depthwise
});
