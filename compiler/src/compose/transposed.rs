//! Transposed convolution, as a plain one that makes a block of `stride` pixels from each of its own.

use super::{Arithmetic, Composer};
use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::ir::{Quantization, TensorType, Value, Window};

impl Composer {
    /// `skipped` rows and columns of the full result come before the `result`. `finish` is applied
    /// while the pixels are still in blocks, where it can fuse.
    pub fn transposed_conv(
        &mut self,
        ([value, weights], bias): ([Value; 2], Option<Value>),
        [stride, skipped]: [[usize; 2]; 2],
        result: TensorType,
        arithmetic: Arithmetic,
        finish: &dyn Fn(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let (input, filter) = (self.ty(value), self.ty(weights));
        let ([images, height, width, _], [outputs, rows, columns, depth]) =
            (input.dimensions()?, filter.dimensions()?);
        ensure!(!stride.contains(&0), "its stride cannot be {stride:?}");
        ensure!(
            [images, outputs] == [result.shape[0], result.shape[3]],
            "{input} and {filter} cannot give {result}"
        );
        ensure_supported!(
            self.is_constant(weights) && bias.is_none_or(|it| self.is_constant(it)),
            "its weights and bias must be constant"
        );

        let size = [rows.div_ceil(stride[0]), columns.div_ceil(stride[1])];
        let margins = [
            [0, 0],
            [0, size[0] * stride[0] - rows],
            [0, size[1] * stride[1] - columns],
            [0, 0],
        ];
        let padded = self.pad_with_zeros(weights, &margins)?;
        let split = self.reshape(
            padded,
            [outputs, size[0], stride[0], size[1], stride[1], depth],
        )?;
        let (flipped, phases) = (self.reverse(split, &[1, 3])?, stride[0] * stride[1]);
        let shape = [phases * outputs, size[0], size[1], depth];
        let weights = self.shuffle(flipped, &self.shape(flipped), &[2, 4, 0, 1, 3, 5], shape)?;
        let quantization = match filter.quantization {
            Some(Quantization::PerAxis {
                axis: 0,
                scales,
                zero_points,
            }) => Some(Quantization::PerAxis {
                axis: 0,
                scales: scales.repeat(phases),
                zero_points: zero_points.repeat(phases),
            }),
            other => other,
        };
        let weights = self.quantized(weights, quantization)?;
        let bias = bias
            .map(|bias| self.broadcast_to(bias, &[phases, outputs]))
            .transpose()?;

        let [down, across] = [(0, height), (1, width)].map(|(axis, own)| {
            (skipped[axis] + result.shape[axis + 1])
                .div_ceil(stride[axis])
                .max(own)
        });
        let padding = [[size[0] - 1, down - height], [size[1] - 1, across - width]];
        let blocks = result.reshaped([images, down, across, phases * outputs]);
        let window = Window {
            size,
            padding,
            ..Window::POINTWISE
        };
        let blocks = self.product(
            Some((window, 1)),
            ([value, weights], bias),
            blocks,
            arithmetic,
        )?;
        let blocks = finish(self, blocks)?;
        let whole = self.depth_to_space(blocks, stride)?;
        let margin = |axis: usize| {
            [
                skipped[axis],
                self.shape(whole)[axis + 1] - skipped[axis] - result.shape[axis + 1],
            ]
        };
        self.crop(whole, &[[0, 0], margin(0), margin(1)])
    }

    /// The same with any groups and dilation, as a convolution over the input with zeros between its pixels.
    /// Most of its products are with those.
    pub fn spread_conv(
        &mut self,
        ([value, weights], bias): ([Value; 2], Option<Value>),
        (window, groups): (Window, usize),
        skipped: [usize; 2],
        result: TensorType,
    ) -> Result<Value> {
        let ([images, height, width, channels], [down, across]) =
            (self.ty(value).dimensions()?, window.stride);
        let split = self.reshape(value, [images, height, 1, width, 1, channels])?;
        let spread = self.pad_with_zeros(
            split,
            &[
                [0, 0],
                [0, 0],
                [0, down - 1],
                [0, 0],
                [0, across - 1],
                [0, 0],
            ],
        )?;
        let image = [height * down, width * across];
        let operands = [
            self.reshape(spread, [images, image[0], image[1], channels])?,
            self.reverse(weights, &[1, 2])?,
        ];

        let ends = [0, 1].map(|axis| skipped[axis] + result.shape[axis + 1]);
        let full = [0, 1].map(|axis| ends[axis].max(image[axis]));
        let padding = [0, 1].map(|axis| [window.span(axis) - 1, full[axis] - image[axis]]);
        let geometry = Some((
            Window {
                stride: [1; 2],
                padding,
                ..window
            },
            groups,
        ));
        let whole = result.reshaped([images, full[0], full[1], result.shape[3]]);
        let whole = self.product(geometry, (operands, bias), whole, Arithmetic::default())?;
        self.crop(
            whole,
            &[
                [0, 0],
                [skipped[0], full[0] - ends[0]],
                [skipped[1], full[1] - ends[1]],
            ],
        )
    }
}
