//! Transposed convolutions, built from plain ones. Pairs are vertical, then horizontal.

use std::ops::Range;

use super::vision::{AxisWindow, Convolution};
use super::{Composer, ProductOperands, ProductOptions};
use crate::Result;
use crate::error::ensure;
use crate::ir::ElementType::F32;
use crate::ir::{Bounds, Quantization, Size, TensorType, Value, Window};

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

        let phases = stride[0] * stride[1];
        let weights = self.weights_by_phase(operands.weights, stride)?;
        let [_, rows, columns, _] = self.ty(weights).dimensions()?;
        let bias = match operands.bias {
            Some(bias) => {
                let bias = self.reshape(bias, [self.ty(bias).count()])?;
                Some(self.broadcast_to(bias, [phases, outputs])?)
            }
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
        let operands = ProductOperands {
            weights,
            bias,
            ..operands
        };
        let by_phase = Convolution {
            window: &AxisWindow::pair(window),
            groups: 1,
            format: &result,
            options: conv.options,
        };
        let mut blocks = self.convolve(operands, by_phase)?;
        // Before the pixels move, the activation can fuse with the convolution.
        if let Some(bounds) = conv.activation {
            blocks = self.saturated(blocks)?;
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
    fn zero_stuffed_conv(
        &mut self,
        operands: ProductOperands,
        mut window: Window,
        groups: usize,
        crop_start: [usize; 2],
        result: TensorType,
    ) -> Result<Value> {
        let [batch, height, width, channels] = self.ty(operands.input).axis_sizes()?;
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
        let plain = Convolution {
            window: &AxisWindow::pair(window),
            groups,
            format: &result,
            options: ProductOptions::default(),
        };
        let full = self.convolve(operands, plain)?;
        self.crop_image(full, crop_start, crop_end)
    }

    fn crop_image(&mut self, images: Value, start: [usize; 2], end: [usize; 2]) -> Result<Value> {
        let shape = self.shape(images);
        let margins = |axis: usize| [start[axis], shape[axis + 1] - end[axis]];
        self.crop(images, &[[0, 0], margins(0), margins(1)])
    }

    /// A transposed convolution of floats with any number of axes. The weights are those of
    /// [`Self::convolve`], and the window's padding has no effect. `kept` is the part of the full
    /// result along each axis, at the greatest sizes. It may reach past the end.
    pub fn convolve_transposed(
        &mut self,
        mut operands: ProductOperands,
        window: &[AxisWindow],
        groups: usize,
        kept: &[Range<usize>],
    ) -> Result<Value> {
        self.check_weights(operands, window, groups)?;
        let mut sizes = self.sizes(operands.input);
        let mut filter = self.shape(operands.weights);
        let mut shape = vec![sizes[0].extent()];
        shape.extend(kept.iter().map(Range::len).chain([filter[0]]));
        let result = TensorType::new(F32, shape);
        result.check()?;
        match *window {
            [horizontal] => {
                sizes.insert(1, Size::ONE);
                filter.insert(1, 1);
                operands.input = self.reshape(operands.input, sizes)?;
                operands.weights = self.reshape(operands.weights, filter)?;
                let window = [AxisWindow::POINT, horizontal];
                let kept = [0..1, kept[0].clone()];
                let rows = self.convolve_transposed(operands, &window, groups, &kept)?;
                let mut sizes = self.sizes(rows);
                sizes.remove(1);
                self.reshape(rows, sizes)
            }
            [vertical, horizontal] => {
                let window = vertical.by(horizontal);
                let crop_start = [kept[0].start, kept[1].start];
                if groups > 1 || window.dilation != [1; 2] {
                    return self.zero_stuffed_conv(operands, window, groups, crop_start, result);
                }
                let conv = TransposedConv {
                    stride: window.stride,
                    crop_start,
                    activation: None,
                    options: ProductOptions::default(),
                };
                self.transposed_conv(operands, &conv, result)
            }
            _ => self.transposed_volume(operands, window, groups, kept),
        }
    }

    /// Along the first of three or more axes, each plane of the input makes a block of `stride`
    /// planes, as channels. The other axes are a transposed convolution of their own.
    fn transposed_volume(
        &mut self,
        operands: ProductOperands,
        window: &[AxisWindow],
        groups: usize,
        kept: &[Range<usize>],
    ) -> Result<Value> {
        let phases = window[0].stride;
        let batch = self.ty(operands.input).size(0);
        let planes = self.ty(operands.input).size(1);
        let outputs = self.shape(operands.weights)[0];
        let weights = self.weights_by_plane_phase(operands.weights, window[0], groups)?;
        let taps = self.shape(weights)[1];
        let extra_blocks = kept[0].end.div_ceil(phases).saturating_sub(planes.extent());
        let reach = AxisWindow {
            size: taps,
            padding: [taps - 1, extra_blocks],
            ..AxisWindow::POINT
        };
        let mut stacked = ProductOperands {
            input: self.stack_planes(operands.input, reach, groups)?,
            weights: self.stack_taps(weights)?,
            bias: None,
        };
        if let Some(bias) = operands.bias {
            let bias = self.reshape(bias, [groups, 1, outputs / groups])?;
            stacked.bias = Some(self.broadcast_to(bias, [groups, phases, outputs / groups])?);
        }
        let blocks = self.convolve_transposed(stacked, &window[1..], groups, &kept[1..])?;

        let sizes = self.sizes(blocks);
        let plane = &sizes[1..sizes.len() - 1];
        let split = sizes![
            &sizes[0],
            Size::product(plane),
            groups,
            phases,
            outputs / groups
        ];
        let full_planes = (planes + extra_blocks) * phases;
        let margins = [kept[0].start, full_planes.extent() - kept[0].end];
        let shape = [&[batch, full_planes], plane, &[outputs.into()]].concat();
        let full = self.shuffle(blocks, split, &[0, 3, 1, 2, 4], shape)?;
        self.crop(full, &[[0, 0], margins])
    }

    /// [`Self::weights_by_phase`] for the first spatial axis alone. The phases are within the groups.
    fn weights_by_plane_phase(
        &mut self,
        weights: Value,
        window: AxisWindow,
        groups: usize,
    ) -> Result<Value> {
        let mut shape = self.shape(weights);
        let [outputs, _, inner] = self.ty(weights).around(1);
        let phases = window.stride;
        let taps = window.span().div_ceil(phases);
        let spaced = self.reshape(weights, [outputs, window.size, 1, inner])?;
        let spaced =
            self.pad_with_zeros(spaced, &[[0; 2], [0; 2], [0, window.dilation - 1], [0; 2]])?;
        let spaced = self.reshape(spaced, [outputs, window.size * window.dilation, inner])?;
        let spaced = self.slice(spaced, 1, 0..window.span())?;
        let padded = self.pad_with_zeros(
            spaced,
            &[[0; 2], [0, taps * phases - window.span()], [0; 2]],
        )?;
        let split_shape = [groups, outputs / groups, taps, phases, inner];
        let split = self.reshape(padded, split_shape)?;
        let flipped = self.reverse(split, &[2])?;
        shape[0] *= phases;
        shape[1] = taps;
        self.shuffle(flipped, split_shape, &[0, 3, 1, 2, 4], shape)
    }
}
