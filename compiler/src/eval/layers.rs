//! The operators that slide a window or multiply matrices.

use super::integer::{divide_rounding, rescale};
use super::{Tensor, evaluate_expr};
use crate::ir::{
    Conv, Domain, Epilogue, LayerOperands, Padding, Pool, PoolKind, Requantization, Scalar,
    TensorType, Window,
};

/// The `[image, row, column, channel]` of each element, in order.
fn indices(ty: &TensorType) -> impl Iterator<Item = [usize; 4]> {
    let [height, width, channels] = [ty.shape[1], ty.shape[2], ty.shape[3]];
    (0..ty.count()).map(move |i| {
        [
            i / channels / width / height,
            i / channels / width % height,
            i / channels % width,
            i % channels,
        ]
    })
}

impl Tensor<'_> {
    /// The elements from `index` on.
    fn at(&self, [image, y, x, channel]: [usize; 4]) -> &[Scalar] {
        let shape = &self.ty.shape;
        let pixel = (image * shape[1] + y) * shape[2] + x;
        &self.values[pixel * shape[3] + channel..]
    }

    /// The taps that fall inside the image, for the window of the result's pixel at `position`.
    fn taps(&self, window: &Window, position: [usize; 2]) -> Vec<Tap> {
        let rows = self.taps_along(0, window, position[0]);
        let columns = self.taps_along(1, window, position[1]);
        let mut taps = Vec::with_capacity(rows.len() * columns.len());
        for &(window_y, y) in &rows {
            for &(window_x, x) in &columns {
                taps.push(Tap {
                    window_y,
                    window_x,
                    y,
                    x,
                });
            }
        }
        taps
    }

    /// Down (axis 0) or across (axis 1): each such tap's index in the window, and in the image.
    fn taps_along(&self, axis: usize, window: &Window, position: usize) -> Vec<(usize, usize)> {
        let start = position * window.stride[axis];
        let [padding, _] = window.padding[axis];
        let dilation = window.dilation[axis];
        let first = padding.saturating_sub(start).div_ceil(dilation);
        let taps = (first..window.size[axis]).map(|tap| (tap, start + tap * dilation - padding));
        taps.take_while(|&(_, index)| index < self.ty.shape[axis + 1])
            .collect()
    }
}

/// A place in a window, and the pixel of the image under it.
struct Tap {
    window_y: usize,
    window_x: usize,
    y: usize,
    x: usize,
}

pub(super) fn border(
    input: &Tensor<'_>,
    [[top, _], [left, _]]: Padding,
    zero: i32,
    result: &TensorType,
) -> Vec<Scalar> {
    let zero = Scalar::of(result.element.domain(), zero);
    let element = |[image, y, x, channel]: [usize; 4]| {
        let y = y.checked_sub(top).filter(|&y| y < input.ty.shape[1])?;
        let x = x.checked_sub(left).filter(|&x| x < input.ty.shape[2])?;
        Some(input.at([image, y, x, channel])[0])
    };
    indices(result)
        .map(|index| element(index).unwrap_or(zero))
        .collect()
}

pub(super) fn conv(conv: &Conv, operands: &[Tensor<'_>], result: &TensorType) -> Vec<Scalar> {
    let layer = Linear::new(&conv.epilogue, operands, result);
    let Linear { input, weights, .. } = layer;
    let group_outputs = weights.ty.shape[0] / conv.groups;
    let group_inputs = weights.ty.shape[3];
    let mut values = Vec::with_capacity(result.count());
    for [image, y, x, channel] in indices(result) {
        let first_input = channel / group_outputs * group_inputs;
        let taps = input.taps(&conv.window, [y, x]);
        let pairs = taps.iter().flat_map(|tap| {
            let pixel = input.at([image, tap.y, tap.x, first_input]);
            let filter = weights.at([channel, tap.window_y, tap.window_x, 0]);
            pixel.iter().zip(&filter[..group_inputs])
        });
        values.push(layer.output(values.len(), pairs));
    }
    values
}

pub(super) fn matmul(
    epilogue: &Epilogue,
    operands: &[Tensor<'_>],
    result: &TensorType,
) -> Vec<Scalar> {
    let layer = Linear::new(epilogue, operands, result);
    let Linear { input, weights, .. } = layer;
    let (batches, depth) = match weights.ty.shape[..] {
        [batches, _, depth] => (batches, depth),
        _ => (1, weights.ty.shape[1]),
    };
    let row_groups = input.values.chunks(input.values.len() / batches);
    let matrices = weights.values.chunks(weights.values.len() / batches);
    let mut values = Vec::with_capacity(result.count());
    for (rows, matrix) in row_groups.zip(matrices) {
        for row in rows.chunks(depth) {
            for filter in matrix.chunks(depth) {
                values.push(layer.output(values.len(), row.iter().zip(filter)));
            }
        }
    }
    values
}

/// What convolutions and matrix products share.
struct Linear<'a> {
    epilogue: &'a Epilogue,
    input: &'a Tensor<'a>,
    weights: &'a Tensor<'a>,
    bias: &'a [Scalar],
    /// Empty if there is none.
    residual: &'a [Scalar],
    result: &'a TensorType,
}

impl<'a> Linear<'a> {
    fn new(epilogue: &'a Epilogue, operands: &'a [Tensor<'a>], result: &'a TensorType) -> Self {
        let residual = operands.get(LayerOperands::RESIDUAL);
        Self {
            epilogue,
            input: &operands[LayerOperands::INPUT],
            weights: &operands[LayerOperands::WEIGHTS],
            bias: &operands[LayerOperands::BIAS].values,
            residual: residual.map_or(&[], |residual| &residual.values),
            result,
        }
    }

    /// Element `index` of the result, from its pairs of an input and a weight.
    fn output(
        &self,
        index: usize,
        pairs: impl Iterator<Item = (&'a Scalar, &'a Scalar)>,
    ) -> Scalar {
        let channel = index % self.bias.len();
        let bias = self.bias[channel];
        let value = match (&self.epilogue.requantization, bias) {
            (Some(requantization), _) => {
                let Requantization {
                    input_zero,
                    weight_zero,
                    output_zero,
                    ..
                } = *requantization;
                let products = pairs.map(|(input, weight)| {
                    (input.int() - input_zero) * (weight.int() - weight_zero)
                });
                let sum = products.fold(bias.int(), i32::wrapping_add);
                let scaled = rescale(sum, requantization.multiplier(channel));
                Scalar::Int(scaled.saturating_add(output_zero))
                    .clamp(self.epilogue.clamp)
                    .clamp(self.result.element.range().into())
            }
            (None, Scalar::Float(bias)) => {
                let real = |weight: Scalar| match &self.epilogue.weight_scaling {
                    Some(scaling) => scaling.real(channel, weight.int() as i8).into(),
                    None => f64::from(weight),
                };
                let products = pairs.map(|(&input, &weight)| f64::from(input) * real(weight));
                let sum = products.sum::<f64>() + f64::from(bias);
                Scalar::Float(sum as f32).clamp(self.epilogue.clamp)
            }
            // A wide layer's sum wraps in the type of its bias.
            (None, _) => {
                let products = pairs.map(|(input, weight)| input.wide() * weight.wide());
                let sum = products.fold(bias.wide(), i64::wrapping_add);
                match bias {
                    Scalar::Wide(_) => Scalar::Wide(sum),
                    _ => Scalar::Int(sum as i32),
                }
            }
        };
        match &self.epilogue.residual {
            Some(sum) => evaluate_expr(sum, &|term| [value, self.residual[index]][term]),
            None => value,
        }
    }
}

pub(super) fn pool(pool: &Pool, input: &Tensor<'_>, result: &TensorType) -> Vec<Scalar> {
    let output = |[image, y, x, channel]: [usize; 4]| {
        let taps = input.taps(&pool.window, [y, x]);
        let values = taps
            .iter()
            .map(|tap| input.at([image, tap.y, tap.x, channel])[0]);
        let pooled = match (pool.kind, result.element.domain()) {
            (PoolKind::Max, Domain::Float) => {
                let is_nan = pool.keeps_nan && values.clone().any(|value| value.float().is_nan());
                let greatest = values.map(Scalar::float).fold(f32::NEG_INFINITY, f32::max);
                Scalar::Float(if is_nan { f32::NAN } else { greatest })
            }
            (PoolKind::Max, _) => Scalar::Int(values.map(Scalar::int).fold(i32::MIN, i32::max)),
            (PoolKind::Average, Domain::Float) => {
                Scalar::Float((values.map(f64::from).sum::<f64>() / taps.len() as f64) as f32)
            }
            (PoolKind::Average, _) => Scalar::Int(divide_rounding(
                values.map(|value| i64::from(value.int())).sum(),
                taps.len() as i64,
            )),
        };
        pooled.clamp(pool.clamp)
    };
    indices(result).map(output).collect()
}
