//! Convolutions and matrix products in every number format, as TFLite computes them.

use super::{Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{affine, narrow_rescale, short_mantissa, times};
use crate::ir::BinaryOp::{Less, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{F32, I8, I16, I32, I64};
use crate::ir::{
    Conv, Epilogue, Multiplier, Op, Quantization, Requantization, Scalar, TensorType, UnaryOp,
    Value, Window, broadcast,
};
use crate::{Error, Result};

/// What the types of a layer leave open.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arithmetic {
    /// Whether a hybrid layer gives its input a zero point.
    pub is_asymmetric: bool,
    /// Whether a layer of `i16` without a bias sums in an `i32`.
    pub has_narrow_sums: bool,
    /// Whether a layer of `i16` rounds to the nearest in one go, as LiteRT's fully connected ones do.
    pub rounds_once: bool,
}

/// The window and the groups of a convolution, or `None` for a matrix product.
pub(super) type Geometry = Option<(Window, usize)>;

pub(super) fn layer(geometry: Geometry, epilogue: Epilogue) -> Op {
    match geometry {
        Some((window, groups)) => Op::Conv(Conv {
            window,
            groups,
            epilogue,
        }),
        None => Op::MatMul(epilogue),
    }
}

/// The scales of the output channels, and the zero point of all.
pub(super) fn weight_scales(weights: &TensorType) -> Result<(Vec<f32>, i32)> {
    let Some(Quantization::PerAxis {
        axis,
        scales,
        zero_points,
    }) = &weights.quantization
    else {
        return affine(weights, "weight tensor")
            .map(|(scale, zero_point)| (vec![scale], zero_point));
    };
    ensure_supported!(
        *axis == 0,
        "its weights have a scale along axis {axis}, not per output channel"
    );
    ensure_supported!(
        zero_points.iter().all(|&zero| zero == 0),
        "weights with a scale per channel need zero points of 0"
    );
    Ok((scales.clone(), 0))
}

impl Composer {
    /// The types of the input, the weights and the `result` choose the arithmetic.
    pub fn product(
        &mut self,
        geometry: Geometry,
        ([value, weights], bias): ([Value; 2], Option<Value>),
        result: TensorType,
        arithmetic: Arithmetic,
    ) -> Result<Value> {
        let (input, filter) = (self.ty(value), self.ty(weights));
        // A convolution cannot take either at run time.
        let mut settled = |value| {
            if geometry.is_some() {
                self.frozen(value)
            } else {
                Ok(value)
            }
        };
        let (weights, bias) = (settled(weights)?, bias.map(settled).transpose()?);
        if input.element == F32 && filter.element == I8 {
            return self.hybrid(
                geometry,
                [value, weights],
                bias,
                result,
                arithmetic.is_asymmetric,
            );
        }
        let sums = match input.element {
            F32 => F32,
            I16 if !arithmetic.has_narrow_sums => I64,
            _ => I32,
        };
        let bias = bias.map_or_else(
            || self.filled(TensorType::new(sums, [filter.shape[0]]), 0),
            Ok,
        )?;
        if input.element == F32 {
            return self.add(
                layer(geometry, Epilogue::NONE),
                &[value, weights, bias],
                result,
            );
        }

        let ((input_scale, input_zero), (output_scale, output_zero)) =
            (affine(&input, "input")?, affine(&result, "output")?);
        let (scales, weight_zero) = weight_scales(&filter)?;
        // Each scale is widened first. A product in f32 would move the last bit of some outputs.
        let factor = |scale| f64::from(input_scale) * f64::from(scale) / f64::from(output_scale);
        let factors: Vec<_> = scales.into_iter().map(factor).collect();
        if input.element.is_byte() && result.element.is_byte() {
            // A channel whose factor is past any multiplier keeps its sum, and saturates in a second step.
            let is_steep = |factor: &f64| Multiplier::is_too_large(*factor);
            let multipliers = factors
                .iter()
                .map(|it| Multiplier::nearest(if is_steep(it) { 1.0 } else { *it }));
            let multipliers = multipliers.collect::<Result<_>>()?;
            let requantization = Some(Requantization {
                input_zero,
                weight_zero,
                output_zero,
                multipliers,
            });
            let op = layer(
                geometry,
                Epilogue {
                    requantization,
                    ..Epilogue::NONE
                },
            );
            let bytes = self.add(op, &[value, weights, bias], result.clone())?;
            if !factors.iter().any(is_steep) {
                return Ok(bytes);
            }
            let gains = self.table(
                factors.iter().map(|it| if is_steep(it) { 256 } else { 1 }),
                0,
            )?;
            return self.add(
                Op::Map((x(0) - output_zero) * x(1) + output_zero),
                &[bytes, gains],
                result,
            );
        }
        let multipliers: Vec<_> = factors
            .into_iter()
            .map(Multiplier::nearest)
            .collect::<Result<_>>()?;
        ensure_supported!(
            weight_zero == 0,
            "its weights have the zero point {weight_zero}, not 0"
        );
        ensure_supported!(
            input.element != I16 || input_zero == 0,
            "its i16 input has the zero point {input_zero}, not 0"
        );
        let centred = if input.element == I16 {
            value
        } else {
            self.map(&[value], x(0) - input_zero, I16)?
        };
        let sums = TensorType::new(self.element(bias), result.shape.clone());
        let sums = self.add(
            layer(geometry, Epilogue::NONE),
            &[centred, weights, bias],
            sums,
        )?;
        self.rescale_channels(
            sums,
            &multipliers,
            (output_zero, arithmetic.rounds_once),
            result,
        )
    }

    fn rescale_channels(
        &mut self,
        sums: Value,
        multipliers: &[Multiplier],
        (zero, rounds_once): (i32, bool),
        result: TensorType,
    ) -> Result<Value> {
        let is_wide = self.element(sums) == I64;
        ensure_supported!(
            !is_wide || multipliers.iter().all(|it| it.exponent < 8),
            "its scales ask for a factor past 2^7"
        );
        let mantissas = self.table(
            multipliers.iter().map(|&it| {
                if is_wide && !rounds_once {
                    short_mantissa(it)
                } else {
                    it.mantissa
                }
            }),
            0,
        )?;
        let exponents = self.table(multipliers.iter().map(|it| it.exponent), 0)?;
        let rescaled = if rounds_once {
            let sum = || {
                if is_wide {
                    x(0)
                } else {
                    x(0).apply(UnaryOp::ToWide)
                }
            };
            let size =
                narrow_rescale(sum().apply(UnaryOp::Abs), x(1), x(2) - 16).apply(UnaryOp::ToInt);
            size * sum().with(Less, Scalar::Wide(0)).select(-1, 1)
        } else if is_wide {
            narrow_rescale(x(0), x(1), x(2)).apply(UnaryOp::ToInt)
        } else {
            // Each shift ignores a negative distance.
            times(x(0).with(ShiftLeft, x(2)), x(1)).with(ShiftRounding, x(2) * -1)
        };
        self.add(
            Op::Map(rescaled.clamp((-1 << 20..=1 << 20).into()) + zero),
            &[sums, mantissas, exponents],
            result,
        )
    }

    /// Rows of `[.., rows, depth]` times rows of `[.., outputs, depth]`, where the batches broadcast.
    /// `typed` makes the result's type from its shape.
    pub fn batch_product(
        &mut self,
        [left, right]: [Value; 2],
        typed: &dyn Fn(Vec<usize>) -> Result<TensorType>,
        arithmetic: Arithmetic,
    ) -> Result<Value> {
        let (first, second) = (self.ty(left), self.ty(right));
        let mismatch = || {
            Error::new(format!(
                "the rows of {first} and {second} cannot be multiplied"
            ))
        };
        let ([own @ .., rows, depth], [other @ .., outputs, same]) =
            (&first.shape[..], &second.shape[..])
        else {
            return Err(mismatch());
        };
        let (batch, [rows, depth, outputs]) = (
            broadcast(own, other)
                .filter(|_| depth == same)
                .ok_or_else(mismatch)?,
            [*rows, *depth, *outputs],
        );
        let result = typed([&batch[..], &[rows, outputs]].concat())?;
        if second.count() == outputs * depth {
            let (scales, zero_points) = (
                |it: &Quantization| it.scales().to_vec(),
                |it: &Quantization| it.zero_points().to_vec(),
            );
            let quantization = match &second.quantization {
                Some(all @ Quantization::PerAxis { axis, .. }) => Some(Quantization::PerAxis {
                    axis: axis.saturating_sub(other.len()),
                    scales: scales(all),
                    zero_points: zero_points(all),
                }),
                plain => plain.clone(),
            };
            let weights = self.add(
                Op::Reshape,
                &[right],
                TensorType {
                    quantization,
                    ..second.reshaped([outputs, depth])
                },
            )?;
            return self.product(None, ([left, weights], None), result, arithmetic);
        }
        ensure_supported!(
            first.element == second.element || first.element != F32,
            "hybrid weights cannot have a batch"
        );
        ensure!(
            result.element == first.element,
            "{first} cannot give {result}"
        );
        // The batches are the groups of a pointwise convolution.
        let groups = result.count() / rows / outputs;
        let left = self.broadcast_to(left, &[&batch[..], &[rows, depth]].concat())?;
        let left = self.shuffle(
            left,
            &[groups, rows, depth],
            &[1, 0, 2],
            [1, 1, rows, groups * depth],
        )?;
        let right = self.broadcast_to(right, &[&batch[..], &[outputs, depth]].concat())?;
        let right = self.reshape(right, [groups * outputs, 1, 1, depth])?;
        let pixels = result.reshaped([1, 1, rows, groups * outputs]);
        let pixels = self.product(
            Some((Window::POINTWISE, groups)),
            ([left, right], None),
            pixels,
            arithmetic,
        )?;
        self.shuffle(pixels, &[rows, groups, outputs], &[1, 0, 2], result.shape)
    }

    /// The weights of several layers as those of one.
    pub fn stack_weights(&mut self, layers: &[Value]) -> Result<Value> {
        let stacked = self.concat(layers, 0)?;
        let mut scales = Vec::new();
        for weights in layers
            .iter()
            .map(|&layer| self.graph.ty(layer))
            .filter(|ty| ty.element != F32)
        {
            let (own, zero_point) = weight_scales(weights)?;
            ensure_supported!(
                zero_point == 0,
                "its weights have the zero point {zero_point}, not 0"
            );
            scales.extend(own.iter().cycle().take(weights.shape[0]));
        }
        let per_channel = Quantization::PerAxis {
            axis: 0,
            zero_points: vec![0; scales.len()],
            scales,
        };
        if self.element(stacked) == F32 {
            Ok(stacked)
        } else {
            self.quantized(stacked, Some(per_channel))
        }
    }
}
