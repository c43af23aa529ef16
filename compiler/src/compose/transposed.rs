//! Transposed convolution, built from a plain one. Pairs are vertical, then horizontal.

use super::{Composer, ProductKind, ProductOperands, ProductOptions};
use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::ir::{Bounds, Quantization, TensorType, Value, Window};

pub(crate) struct TransposedConv {
    pub stride: [usize; 2],
    /// The rows above the result and the columns left of it, which are cut from the full output.
    pub crop_start: [usize; 2],
    /// If given, floats are clamped to the finite ones, and then any type to these bounds.
    pub activation: Option<Bounds>,
    pub options: ProductOptions,
}

impl Composer {
    /// A convolution makes a block of `stride` output pixels from each input pixel, as channels.
    /// Depth-to-space then puts them in place.
    pub fn transposed_conv(
        &mut self,
        operands: ProductOperands,
        conv: &TransposedConv,
        result: TensorType,
    ) -> Result<Value> {
        let TransposedConv {
            stride, crop_start, ..
        } = *conv;
        let input = self.ty(operands.input);
        let filter = self.ty(operands.weights);
        let [images, height, width, _] = input.dimensions()?;
        let [outputs, ..] = filter.dimensions::<4>()?;
        ensure!(!stride.contains(&0), "its stride cannot be {stride:?}");
        ensure!(
            [images, outputs] == [result.shape[0], result.shape[3]],
            "{input} and {filter} cannot give {result}"
        );
        self.check_constant_weights(operands.weights, operands.bias)?;

        let phases = stride[0] * stride[1];
        let weights = self.weights_by_phase(operands.weights, stride)?;
        let [_, rows, columns, _] = self.ty(weights).dimensions()?;
        let bias = match operands.bias {
            Some(bias) => Some(self.broadcast_to(bias, [phases, outputs])?),
            None => None,
        };

        let crop_end = [0, 1].map(|axis| crop_start[axis] + result.shape[axis + 1]);
        let block_rows = crop_end[0].div_ceil(stride[0]).max(height);
        let block_columns = crop_end[1].div_ceil(stride[1]).max(width);
        let window = Window {
            size: [rows, columns],
            padding: [
                [rows - 1, block_rows - height],
                [columns - 1, block_columns - width],
            ],
            ..Window::POINTWISE
        };
        let kind = ProductKind::Conv { window, groups: 1 };
        let operands = ProductOperands {
            weights,
            bias,
            ..operands
        };
        let ty = result.reshaped([images, block_rows, block_columns, phases * outputs]);
        let mut blocks = self.product(kind, operands, ty, conv.options)?;
        // Before the pixels move, the activation can fuse with the convolution.
        if let Some(bounds) = conv.activation {
            self.clamp_to_finite(blocks);
            blocks = self.clamp(blocks, bounds)?;
        }
        let full = self.depth_to_space(blocks, stride)?;
        self.crop_image(full, crop_start, crop_end)
    }

    /// Makes each output channel into one for each phase, which is a position in a block of
    /// `stride` pixels. That channel has the taps that reach the phase, flipped.
    fn weights_by_phase(
        &mut self,
        weights: Value,
        [stride_y, stride_x]: [usize; 2],
    ) -> Result<Value> {
        let filter = self.ty(weights);
        let [outputs, all_rows, all_columns, depth] = filter.dimensions()?;
        let rows = all_rows.div_ceil(stride_y);
        let columns = all_columns.div_ceil(stride_x);
        let phases = stride_y * stride_x;
        let margins = [
            [0, 0],
            [0, rows * stride_y - all_rows],
            [0, columns * stride_x - all_columns],
            [0, 0],
        ];
        let padded = self.pad_with_zeros(weights, &margins)?;
        let split_shape = [outputs, rows, stride_y, columns, stride_x, depth];
        let split = self.reshape(padded, split_shape)?;
        let flipped = self.reverse(split, &[1, 3])?;
        let shape = [phases * outputs, rows, columns, depth];
        let weights = self.shuffle(flipped, split_shape, &[2, 4, 0, 1, 3, 5], shape)?;

        let mut quantization = filter.quantization;
        if let Some(Quantization::PerAxis {
            axis: 0,
            scales,
            zero_points,
        }) = &mut quantization
        {
            *scales = scales.repeat(phases);
            *zero_points = zero_points.repeat(phases);
        }
        self.with_quantization(weights, quantization)
    }

    /// A transposed convolution with any groups and dilation, as a convolution over the input with
    /// zeros between its pixels. It is slower, since most of its products are with those zeros.
    pub fn zero_stuffed_conv(
        &mut self,
        operands: ProductOperands,
        mut window: Window,
        groups: usize,
        crop_start: [usize; 2],
        result: TensorType,
    ) -> Result<Value> {
        let [batch, height, width, channels] = self.ty(operands.input).axis_sizes()?;
        let images = batch.extent();
        let [stride_y, stride_x] = window.stride;
        let split = self.reshape(
            operands.input,
            sizes![&batch, &height, 1, &width, 1, &channels],
        )?;
        let mut margins = [[0, 0]; 6];
        margins[2] = [0, stride_y - 1];
        margins[4] = [0, stride_x - 1];
        let stuffed = self.pad_with_zeros(split, &margins)?;
        let sizes = sizes![batch, height * stride_y, width * stride_x, channels];
        let image = [sizes[1].extent(), sizes[2].extent()];
        let operands = ProductOperands {
            input: self.reshape(stuffed, sizes)?,
            weights: self.reverse(operands.weights, &[1, 2])?,
            bias: operands.bias,
        };

        let crop_end = [0, 1].map(|axis| crop_start[axis] + result.shape[axis + 1]);
        let size = [0, 1].map(|axis| crop_end[axis].max(image[axis]));
        window.padding = [0, 1].map(|axis| [window.span(axis) - 1, size[axis] - image[axis]]);
        window.stride = [1; 2];
        let kind = ProductKind::Conv { window, groups };
        let ty = result.reshaped([images, size[0], size[1], result.shape[3]]);
        let full = self.product(kind, operands, ty, ProductOptions::default())?;
        self.crop_image(full, crop_start, crop_end)
    }

    fn crop_image(&mut self, images: Value, start: [usize; 2], end: [usize; 2]) -> Result<Value> {
        let shape = self.shape(images);
        let margins = |axis: usize| [start[axis], shape[axis + 1] - end[axis]];
        self.crop(images, &[[0, 0], margins(0), margins(1)])
    }

    /// No convolution takes its weights or its bias at run time.
    pub fn check_constant_weights(&self, weights: Value, bias: Option<Value>) -> Result<()> {
        ensure_supported!(
            self.is_constant(weights) && bias.is_none_or(|bias| self.is_constant(bias)),
            "its weights and bias must be constant"
        );
        Ok(())
    }
}
