//! Convolutions with any number of spatial axes, on the kernels for two.

use super::AxisWindow;
use crate::Result;
use crate::compose::{Composer, ProductKind, ProductOperands, ProductOptions, StridedAxis, x};
use crate::error::ensure;
use crate::ir::ElementType::{F32, I32};
use crate::ir::{Bounds, Epilogue, Op, Shape, Size, TensorType, Value};

#[derive(Clone, Copy)]
pub(crate) struct Convolution<'a> {
    /// Along each spatial axis.
    pub window: &'a [AxisWindow],
    pub groups: usize,
    /// The result's element type and quantization, in a shape that does not matter. An `i32` result
    /// is the plain sum.
    pub format: &'a TensorType,
    pub options: ProductOptions,
}

impl Composer {
    /// The weights are `[outputs, .., channels / groups]`. They and the bias may arrive at run time.
    pub fn convolve(&mut self, operands: ProductOperands, conv: Convolution<'_>) -> Result<Value> {
        self.check_weights(operands, conv.window, conv.groups)?;
        let has_constant_bias = operands.bias.is_none_or(|bias| self.is_constant(bias));
        if let Some(bias) = operands.bias
            && !has_constant_bias
            && conv.format.element == F32
        {
            let unbiased = ProductOperands {
                bias: None,
                ..operands
            };
            let sums = self.convolve(unbiased, conv)?;
            let bias = self.reshape(bias, [self.ty(bias).count()])?;
            return self.map_f32(&[sums, bias], x(0) + x(1));
        }
        match *conv.window {
            [horizontal] => self.convolve_row(operands, horizontal, conv),
            [_, _] if !(self.is_constant(operands.weights) && has_constant_bias) => {
                self.convolve_computed(operands, conv)
            }
            [vertical, horizontal] => {
                let window = vertical.by(horizontal);
                let [batch, height, width, _] = self.ty(operands.input).dimensions()?;
                let [rows, columns] = window.positions([height, width])?;
                let shape = [batch, rows, columns, self.shape(operands.weights)[0]];
                let groups = conv.groups;
                self.layer(
                    ProductKind::Conv { window, groups },
                    operands,
                    shape.into(),
                    conv,
                )
            }
            _ => self.convolve_volume(operands, conv),
        }
    }

    /// Clamps the floats of a convolution to the finite ones, in its own node if it has one.
    pub fn saturated(&mut self, sums: Value) -> Result<Value> {
        if self.element(sums) == F32 && self.graph.node(sums.node).op.epilogue().is_none() {
            return self.clamp(sums, Bounds::FINITE);
        }
        self.clamp_to_finite(sums);
        Ok(sums)
    }

    /// Checks that the weights and the bias fit the images, the window and the groups.
    pub(in crate::compose) fn check_weights(
        &self,
        operands: ProductOperands,
        window: &[AxisWindow],
        groups: usize,
    ) -> Result<()> {
        let input = self.graph.ty(operands.input);
        let weights = self.graph.ty(operands.weights);
        let rank = window.len() + 2;
        let sizes = window.iter().map(|axis| &axis.size);
        ensure!(
            [input.shape.len(), weights.shape.len()] == [rank; 2]
                && sizes.eq(&weights.shape[1..rank - 1]),
            "{weights} are no weights for {input}"
        );
        self.check_fixed(operands.weights, "its weights")?;
        let channels = input.size(rank - 1);
        if channels.is_ranged() {
            return Err(channels.refusal("it"));
        }
        let outputs = weights.shape[0];
        ensure!(
            weights.shape[rank - 1].checked_mul(groups) == Some(channels.extent())
                && outputs.is_multiple_of(groups),
            "the weights {weights} do not match the channels of {input}"
        );
        if let Some(bias) = operands.bias {
            self.check_fixed(bias, "its bias")?;
            let bias = self.graph.ty(bias);
            ensure!(
                bias.count() == outputs,
                "the bias {bias} does not match the weights {weights}"
            );
        }
        Ok(())
    }

    /// One node of the graph, with a result of this shape.
    pub(super) fn layer(
        &mut self,
        kind: ProductKind,
        operands: ProductOperands,
        shape: Shape,
        conv: Convolution<'_>,
    ) -> Result<Value> {
        let result = conv.format.reshaped(shape);
        if result.element != I32 {
            return self.product(kind, operands, result, conv.options);
        }
        let weights = self.fold_to_constant(operands.weights)?;
        let outputs = result.shape[result.shape.len() - 1];
        let no_bias = self.filled(TensorType::new(I32, [outputs]), 0)?;
        let operands = [operands.input, weights, no_bias];
        self.add(kind.op(Epilogue::NONE), &operands, result)
    }

    /// Weights in another shape with the same output channels, which keep their scales.
    pub(super) fn reshape_weights(&mut self, weights: Value, shape: &[usize]) -> Result<Value> {
        let ty = self.ty(weights).reshaped(shape);
        self.add(Op::Reshape, &[weights], ty)
    }

    /// One axis is an image of one row.
    fn convolve_row(
        &mut self,
        mut operands: ProductOperands,
        horizontal: AxisWindow,
        conv: Convolution<'_>,
    ) -> Result<Value> {
        let [batch, len, channels] = self.ty(operands.input).axis_sizes()?;
        let [outputs, taps, depth] = self.ty(operands.weights).dimensions()?;
        operands.input = self.reshape(operands.input, sizes![batch, 1, len, channels])?;
        operands.weights = self.reshape_weights(operands.weights, &[outputs, 1, taps, depth])?;
        let window = &[AxisWindow::POINT, horizontal];
        let rows = self.convolve(operands, Convolution { window, ..conv })?;
        let mut shape = self.sizes(rows);
        shape.remove(1);
        self.reshape(rows, shape)
    }

    /// Takes the first of three or more axes out, so that each *plane* across it is an image.
    fn convolve_volume(
        &mut self,
        mut operands: ProductOperands,
        conv: Convolution<'_>,
    ) -> Result<Value> {
        /// Of the copy that has each plane once for every tap.
        const MAX_STACK_BYTES: usize = 64 << 20;

        let sizes = self.sizes(operands.input);
        let filter = self.shape(operands.weights);
        let outputs = filter[0];
        let depth = filter[filter.len() - 1];
        let positions = self.all_positions(operands.input, conv.window)?;
        let shape = [&sizes[..1], &positions, &[outputs.into()]].concat();
        let (&first, others) = conv.window.split_first().expect("a volume has axes");

        if others.iter().all(|axis| axis.is_point()) {
            // A window along the first axis alone slides down an image whose rows are the planes.
            let plane = Size::product(&positions[1..]);
            let images = sizes![&sizes[0], &sizes[1], plane, depth * conv.groups];
            operands.input = self.reshape(operands.input, images)?;
            operands.weights =
                self.reshape_weights(operands.weights, &[outputs, first.size, 1, depth])?;
            let window = &[first, AxisWindow::POINT];
            let result = self.convolve(operands, Convolution { window, ..conv })?;
            return self.reshape(result, shape);
        }

        let planar = Convolution {
            window: others,
            ..conv
        };
        let stack_bytes = self.ty(operands.input).bytes() / first.stride * first.size;
        // A stack would give each group several channels, which the depthwise kernels do not take.
        let is_depthwise = conv.groups > 1 && depth == 1;
        let has_floats = [operands.input, operands.weights].map(|it| self.element(it)) == [F32; 2];
        let result = if has_floats && (is_depthwise || stack_bytes > MAX_STACK_BYTES) {
            self.sum_of_planes(operands, first, planar)?
        } else {
            operands.input = self.stack_planes(operands.input, first, conv.groups)?;
            operands.weights = self.stack_taps(operands.weights)?;
            self.convolve(operands, planar)?
        };
        self.reshape(result, shape)
    }

    /// An image for each position of a window along the first spatial axis. Each of its groups has
    /// that group's channels of all the planes under the window.
    pub(in crate::compose) fn stack_planes(
        &mut self,
        volumes: Value,
        window: AxisWindow,
        groups: usize,
    ) -> Result<Value> {
        let padded = self.padded_for(volumes, &[window])?;
        let sizes = self.sizes(padded);
        let last = sizes.len() - 1;
        let channels = sizes[last].extent();
        let own = self.axes(padded);
        let [positions, taps] = self.slid_along(&own[1], window)?;
        let images = &sizes[0] * &positions.extent;
        let shape = [
            &[images],
            &sizes[2..last],
            &[(channels * window.size).into()],
        ]
        .concat();
        let axes = [
            own[0].clone(),
            positions,
            StridedAxis::new(Size::product(&sizes[2..last]), channels),
            StridedAxis::new(groups, channels / groups),
            taps,
            StridedAxis::new(channels / groups, 1),
        ];
        self.view(padded, 0, &axes, shape)
    }

    /// Weights for [stacked planes](Self::stack_planes).
    pub(in crate::compose) fn stack_taps(&mut self, weights: Value) -> Result<Value> {
        let filter = self.ty(weights);
        let last = filter.shape.len() - 1;
        let order = Vec::from_iter([0].into_iter().chain(2..last).chain([1, last]));
        let moved = self.transpose(weights, &order)?;
        let mut shape = filter.shape;
        shape[last] *= shape[1];
        shape.remove(1);
        self.reshape_weights(moved, &shape)
    }

    /// A convolution for each tap along the first axis, and their sum.
    fn sum_of_planes(
        &mut self,
        operands: ProductOperands,
        first: AxisWindow,
        planar: Convolution<'_>,
    ) -> Result<Value> {
        let padded = self.padded_for(operands.input, &[first])?;
        let mut axes = self.axes(padded);
        let [positions, taps] = self.slid_along(&axes[1], first)?;
        let mut shape = self.sizes(padded);
        shape[1] = &shape[0] * &positions.extent;
        axes[1] = positions;
        let mut filter = self.shape(operands.weights);
        filter.remove(1);

        let mut sum = None;
        for tap in 0..first.size {
            let weights = self.slice(operands.weights, 1, tap..tap + 1)?;
            let plane = ProductOperands {
                input: self.view(padded, &taps.stride * tap, &axes, &shape[1..])?,
                weights: self.reshape(weights, &filter)?,
                bias: operands.bias.filter(|_| tap == 0),
            };
            let term = self.convolve(plane, planar)?;
            sum = Some(match sum {
                Some(sum) => self.map_f32(&[term, sum], x(0) + x(1))?,
                None => term,
            });
        }
        Ok(sum.expect("a window has a tap"))
    }
}
