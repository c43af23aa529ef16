//! Any layer over `i16`, with weights as they come. Its results are its sums.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{I8, I32};
use nnbake_compiler::ir::{Data, LinearLayer, Window};
use nnbake_runtime::kernels::{self, Place};

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Selected, Site};
use crate::kernels::numbers::weight_step;
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Wide<'a> {
    layer: LinearLayer<'a>,
    /// Present for a depthwise layer with constant weights, which are stored tap by tap.
    depthwise_weights: Option<&'a Data>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer.filter(LinearLayer::is_wide)?;
    let depthwise_weights = site
        .graph
        .constant(layer.weights)
        .filter(|_| layer.is_depthwise());
    Some(Box::new(Wide {
        layer,
        depthwise_weights,
    }))
}

impl Kernel for Wide<'_> {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let layer = &self.layer;
        let input = packer.graph.ty(layer.input);
        let result = packer.graph.ty(layer.result());
        let window = layer.conv.map_or(Window::POINTWISE, |conv| conv.window);
        let (pixels, [height, width]) = match layer.conv {
            Some(_) => (
                [0, 1, 2].map(|axis| result.shape[axis]),
                [input.shape[1], input.shape[2]],
            ),
            None => {
                let rows = layer.rows_per_batch();
                ([layer.batches(), 1, rows], [1, rows])
            }
        };
        let [rows, columns] = window.size;
        let groups = layer.groups();
        let mut run = layer.depth() / (rows * columns);
        // Distances are in elements.
        let pixel = groups * run;
        let tap = |tap: usize| {
            (tap / columns * window.dilation[0] * width + tap % columns * window.dilation[1])
                * pixel
        };
        let mut taps: Vec<_> = (0..rows * columns).map(|index| tap(index) as u32).collect();
        // The taps of a row are one run if they touch.
        if groups == 1 && window.dilation[1] == 1 {
            taps = taps.into_iter().step_by(columns).collect();
            run *= columns;
        }
        let weights = match self.depthwise_weights {
            Some(data) => Place::Constant(packer.store(&by_tap(data, layer))),
            None => packer.place(layer.weights),
        };
        // A stride that is never taken may be any size.
        let stride = |axis: usize| {
            if pixels[axis + 1] > 1 {
                window.stride[axis]
            } else {
                0
            }
        };
        let wide = kernels::Wide {
            input: (packer.place(layer.input), input.count()),
            weights,
            weight_step: weight_step(layer),
            bias: packer.place(layer.bias),
            output: packer.offset(layer.node),
            pixels,
            steps: [
                height * width * pixel,
                stride(0) * width * pixel,
                stride(1) * pixel,
            ],
            taps: (packer.store(&taps), taps.len()),
            channels: [groups, run, layer.outputs() / groups],
            is_depthwise: self.depthwise_weights.is_some(),
        };
        Ok(Action::Kernel(
            match (layer.element(layer.weights), result.element) {
                (I8, I32) => call!(wide_i8_i32(wide)),
                (I8, _) => call!(wide_i8_i64(wide)),
                (_, I32) => call!(wide_i16_i32(wide)),
                _ => call!(wide_i16_i64(wide)),
            },
        ))
    }
}

/// From `[channels, taps]` to `[taps, channels]`.
fn by_tap(weights: &Data, layer: &LinearLayer<'_>) -> Vec<u8> {
    let size = layer.element(layer.weights).size();
    let channels = weights.bytes().chunks(size * layer.depth());
    let of_tap = |tap| {
        channels
            .clone()
            .flat_map(move |channel| &channel[tap * size..][..size])
    };
    (0..layer.depth()).flat_map(of_tap).copied().collect()
}

descriptor!(Wide {
    input,
    weights,
    weight_step,
    bias,
    output,
    pixels,
    steps,
    taps,
    channels,
    is_depthwise
});
