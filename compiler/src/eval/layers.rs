//! The operators that slide a window or multiply matrices.

use super::integer::{divide_rounding, rescale};
use super::{Tensor, evaluate_expr};
use crate::ir::{Conv, Domain, Epilogue, Padding, Pool, PoolKind, Scalar, TensorType, Window};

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
    fn at(&self, index: [usize; 4]) -> &[Scalar] {
        let shape = &self.ty.shape;
        &self.values
            [((index[0] * shape[1] + index[1]) * shape[2] + index[2]) * shape[3] + index[3]..]
    }

    /// The taps of the window at `[y, x]` that fall inside the image: their place in the window,
    /// and in the image.
    fn taps(&self, window: &Window, position: [usize; 2]) -> Vec<([usize; 2], [usize; 2])> {
        let [rows, columns] = [0, 1].map(|axis| {
            let (start, before) = (
                position[axis] * window.stride[axis],
                window.padding[axis][0],
            );
            let first = before.saturating_sub(start).div_ceil(window.dilation[axis]);
            let places = (first..window.size[axis])
                .map(|tap| (tap, start + tap * window.dilation[axis] - before));
            places
                .take_while(|&(_, place)| place < self.ty.shape[axis + 1])
                .collect::<Vec<_>>()
        });
        rows.iter()
            .flat_map(|&(i, y)| columns.iter().map(move |&(j, x)| ([i, j], [y, x])))
            .collect()
    }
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
    let (input, weights) = (&operands[0], &operands[1]);
    let (group_outputs, depth) = (weights.ty.shape[0] / conv.groups, weights.ty.shape[3]);
    let output = |(index, [image, y, x, channel]): (usize, [usize; 4])| {
        let first_input = channel / group_outputs * depth;
        let products = input
            .taps(&conv.window, [y, x])
            .into_iter()
            .flat_map(|([i, j], [y, x])| {
                input
                    .at([image, y, x, first_input])
                    .iter()
                    .zip(&weights.at([channel, i, j, 0])[..depth])
            });
        finish(&conv.epilogue, products, operands, result, index)
    };
    indices(result).enumerate().map(output).collect()
}

pub(super) fn matmul(
    epilogue: &Epilogue,
    operands: &[Tensor<'_>],
    result: &TensorType,
) -> Vec<Scalar> {
    let (input, weights) = (&operands[0], &operands[1]);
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
                let products = row.iter().zip(filter);
                values.push(finish(epilogue, products, operands, result, values.len()));
            }
        }
    }
    values
}

/// Element `index` of a layer's result, from its pairs of input and weight.
fn finish<'a>(
    epilogue: &Epilogue,
    products: impl Iterator<Item = (&'a Scalar, &'a Scalar)>,
    operands: &[Tensor<'_>],
    result: &TensorType,
    index: usize,
) -> Scalar {
    let channel = index % operands[2].values.len();
    let bias = operands[2].values[channel];
    let value = match &epilogue.requantization {
        None if bias.domain() != Domain::Float => {
            let sum = products.fold(bias.wide(), |sum, (input, weight)| {
                sum.wrapping_add(input.wide() * weight.wide())
            });
            if bias.domain() == Domain::Wide {
                Scalar::Wide(sum)
            } else {
                Scalar::Int(sum as i32)
            }
        }
        None => {
            let sum: f64 = products
                .map(|(&input, &weight)| f64::from(input) * f64::from(weight))
                .sum();
            Scalar::Float((sum + f64::from(bias)) as f32).clamp(epilogue.clamp)
        }
        Some(q) => {
            let products = products.map(|(input, weight)| {
                (input.int() - q.input_zero) * (weight.int() - q.weight_zero)
            });
            let sum = products.fold(bias.int(), i32::wrapping_add);
            let value =
                Scalar::Int(rescale(sum, q.multiplier(channel)).saturating_add(q.output_zero));
            value
                .clamp(epilogue.clamp)
                .clamp(result.element.range().into())
        }
    };
    match &epilogue.residual {
        Some(expr) => evaluate_expr(expr, &|term| {
            if term == 0 {
                value
            } else {
                operands[3].values[index]
            }
        }),
        None => value,
    }
}

pub(super) fn pool(pool: &Pool, input: &Tensor<'_>, result: &TensorType) -> Vec<Scalar> {
    let output = |[image, y, x, channel]: [usize; 4]| {
        let taps = input.taps(&pool.window, [y, x]);
        let values = taps
            .iter()
            .map(|&(_, [y, x])| input.at([image, y, x, channel])[0]);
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
