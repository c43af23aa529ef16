//! Convolutions and matrix products in every number format, as TFLite computes them.

pub(super) mod exact;

use super::{Composer, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{SumRescale, SumRounding, affine, short_mantissa};
use crate::ir::ElementType::{F32, I8, I16, I32, I64};
use crate::ir::{
    Bounds, Conv, Epilogue, Multiplier, Op, Quantization, Requantization, Size, TensorType, Value,
    Window, broadcast_sizes,
};
use crate::{Error, Result};

/// The choices of arithmetic that the types of a product leave open.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProductOptions {
    /// Whether a hybrid product quantizes its input with a zero point.
    pub is_asymmetric: bool,
    /// Whether an `i16` product without a bias sums in `i32`, rather than `i64`.
    pub sums_in_i32: bool,
    /// Whether an `i16` product rounds to the nearest in one step, as LiteRT's fully connected
    /// layers do.
    pub rounds_once: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum ProductKind {
    MatMul,
    Conv { window: Window, groups: usize },
}

#[derive(Clone, Copy)]
pub(crate) struct ProductOperands {
    pub input: Value,
    /// Output channels come first.
    pub weights: Value,
    pub bias: Option<Value>,
}

impl ProductKind {
    pub fn op(self, epilogue: Epilogue) -> Op {
        match self {
            Self::MatMul => Op::MatMul(epilogue),
            Self::Conv { window, groups } => Op::Conv(Conv {
                window,
                groups,
                epilogue,
            }),
        }
    }
}

/// What takes the integer sums of a product to its quantized result.
pub(crate) struct Rescaling {
    input_zero: i32,
    weight_zero: i32,
    output_zero: i32,
    /// One for all output channels, or one for each.
    factors: Vec<f64>,
}

impl Rescaling {
    /// For weights whose zero point is 0.
    pub fn symmetric(input_zero: i32, factors: Vec<f64>, output_zero: i32) -> Self {
        Self {
            input_zero,
            weight_zero: 0,
            output_zero,
            factors,
        }
    }

    fn new(input: &TensorType, weights: &TensorType, result: &TensorType) -> Result<Self> {
        let (input_scale, input_zero) = affine(input, "input")?;
        let (output_scale, output_zero) = affine(result, "output")?;
        let (scales, weight_zero) = weight_scales(weights)?;
        // Each scale is widened first. A product in f32 would move the last bit of some outputs.
        let factor = |scale| f64::from(input_scale) * f64::from(scale) / f64::from(output_scale);
        Ok(Self {
            input_zero,
            weight_zero,
            output_zero,
            factors: scales.into_iter().map(factor).collect(),
        })
    }
}

pub(super) fn check_symmetric(weight_zero: i32) -> Result<()> {
    ensure_supported!(
        weight_zero == 0,
        "its weights have the zero point {weight_zero}, not 0"
    );
    Ok(())
}

/// One scale or a scale for each output channel, and the zero point that they share.
pub(super) fn weight_scales(weights: &TensorType) -> Result<(Vec<f32>, i32)> {
    let Some(Quantization::PerAxis {
        axis,
        scales,
        zero_points,
    }) = &weights.quantization
    else {
        let (scale, zero_point) = affine(weights, "weight tensor")?;
        return Ok((vec![scale], zero_point));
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
    /// A [`Self::product`] of each row of the input with each row of the weights.
    pub fn matmul(
        &mut self,
        input: Value,
        weights: Value,
        bias: Option<Value>,
        result: TensorType,
        options: ProductOptions,
    ) -> Result<Value> {
        // The graph would take a third dimension for a batch.
        self.ty(weights).dimensions::<2>()?;
        let operands = ProductOperands {
            input,
            weights,
            bias,
        };
        self.product(ProductKind::MatMul, operands, result, options)
    }

    /// The element types of the input, the weights and the `result` choose the arithmetic.
    pub fn product(
        &mut self,
        kind: ProductKind,
        mut operands: ProductOperands,
        result: TensorType,
        options: ProductOptions,
    ) -> Result<Value> {
        let input = self.ty(operands.input);
        let weights = self.ty(operands.weights);
        // A convolution cannot take its weights or its bias at run time.
        if matches!(kind, ProductKind::Conv { .. }) {
            if !self.is_widened(operands.weights) {
                operands.weights = self.fold_to_constant(operands.weights)?;
            }
            if let Some(bias) = &mut operands.bias {
                *bias = self.fold_to_constant(*bias)?;
            }
        }
        if input.element == F32 && weights.element == I8 {
            return self.hybrid_product(kind, operands, result, options);
        }
        let sum_element = match input.element {
            F32 => F32,
            I16 if !options.sums_in_i32 => I64,
            _ => I32,
        };
        let outputs = match weights.shape[..] {
            [_batches, outputs, _depth] => outputs,
            _ => weights.shape[0],
        };
        let bias = match operands.bias {
            Some(bias) => bias,
            None => self.filled(TensorType::new(sum_element, [outputs]), 0)?,
        };
        let operands = [operands.input, operands.weights, bias];
        if input.element == F32 {
            return self.add(kind.op(Epilogue::NONE), &operands, result);
        }
        let rescaling = Rescaling::new(&input, &weights, &result)?;
        self.rescaled_product(kind, operands, &rescaling, result, options)
    }

    /// A product of integers, whatever their types' scales. It takes an input, weights and a bias.
    pub fn rescaled_product(
        &mut self,
        kind: ProductKind,
        operands: [Value; 3],
        rescaling: &Rescaling,
        result: TensorType,
        options: ProductOptions,
    ) -> Result<Value> {
        if self.element(operands[0]).is_byte() && result.element.is_byte() {
            self.product_8_bit(kind, operands, rescaling, result)
        } else {
            self.product_16_bit(kind, operands, rescaling, result, options)
        }
    }

    /// From bytes to bytes, with the requantization in the epilogue.
    fn product_8_bit(
        &mut self,
        kind: ProductKind,
        operands: [Value; 3],
        rescaling: &Rescaling,
        result: TensorType,
    ) -> Result<Value> {
        let mut multipliers = Vec::new();
        let mut gains = Vec::new();
        for &factor in &rescaling.factors {
            // A channel whose factor is too large for a multiplier keeps its sum. A second step
            // then saturates every sum but 0.
            let (factor, gain) = if Multiplier::is_too_large(factor) {
                (1.0, 256)
            } else {
                (factor, 1)
            };
            multipliers.push(Multiplier::nearest(factor)?);
            gains.push(gain);
        }
        let output_zero = rescaling.output_zero;
        let requantization = Some(Requantization {
            input_zero: rescaling.input_zero,
            weight_zero: rescaling.weight_zero,
            output_zero,
            multipliers,
        });
        let epilogue = Epilogue {
            requantization,
            ..Epilogue::NONE
        };
        let bytes = self.add(kind.op(epilogue), &operands, result.clone())?;
        if gains.iter().all(|&gain| gain == 1) {
            return Ok(bytes);
        }
        let gains = self.table(gains, 0)?;
        let amplified = (x(0) - output_zero) * x(1) + output_zero;
        self.add(Op::Map(amplified), &[bytes, gains], result)
    }

    /// With an `i16` input or result. The product gives plain sums, and a map rescales them.
    fn product_16_bit(
        &mut self,
        kind: ProductKind,
        [mut input, weights, bias]: [Value; 3],
        rescaling: &Rescaling,
        result: TensorType,
        options: ProductOptions,
    ) -> Result<Value> {
        let mut multipliers = Vec::new();
        for &factor in &rescaling.factors {
            multipliers.push(Multiplier::nearest(factor)?);
        }
        check_symmetric(rescaling.weight_zero)?;
        let input_zero = rescaling.input_zero;
        if self.element(input) == I16 {
            ensure_supported!(
                input_zero == 0,
                "its i16 input has the zero point {input_zero}, not 0"
            );
        } else {
            input = self.map(&[input], x(0) - input_zero, I16)?;
        }
        let ty = TensorType::new(self.element(bias), result.shape.clone());
        let sums = self.add(kind.op(Epilogue::NONE), &[input, weights, bias], ty)?;
        self.rescale_channels(sums, &multipliers, rescaling.output_zero, result, options)
    }

    fn rescale_channels(
        &mut self,
        sums: Value,
        multipliers: &[Multiplier],
        output_zero: i32,
        result: TensorType,
        options: ProductOptions,
    ) -> Result<Value> {
        let is_i64 = self.element(sums) == I64;
        let mut mantissas = Vec::new();
        let mut exponents = Vec::new();
        for &multiplier in multipliers {
            ensure_supported!(
                !is_i64 || multiplier.exponent < 8,
                "its scales ask for a factor past 2^7"
            );
            mantissas.push(if is_i64 && !options.rounds_once {
                short_mantissa(multiplier)
            } else {
                multiplier.mantissa
            });
            exponents.push(multiplier.exponent);
        }
        let operands = [sums, self.table(mantissas, 0)?, self.table(exponents, 0)?];
        let [sum, mantissa, exponent] = placeholders();
        let rescale = SumRescale {
            rounding: match (options.rounds_once, is_i64) {
                (true, _) => SumRounding::AwayFromZero,
                (false, true) => SumRounding::Upward,
                (false, false) => SumRounding::Twice,
            },
            domain: self.element(sums).domain(),
            sum,
            mantissa,
            exponent,
            zero_point: output_zero.into(),
            clamp: Bounds::NONE,
        };
        self.add(Op::Map(rescale.formula()), &operands, result)
    }

    /// Rows of `[.., rows, depth]` times rows of `[.., outputs, depth]`, where the batches
    /// broadcast. `typed` makes the result's type from its shape.
    pub fn batch_product(
        &mut self,
        [left, right]: [Value; 2],
        typed: &dyn Fn(Vec<Size>) -> Result<TensorType>,
        options: ProductOptions,
    ) -> Result<Value> {
        let first = self.ty(left);
        let second = self.ty(right);
        let ([input, weights], sizes) = self.batched_factors(left, right)?;
        let result = typed(sizes)?;
        if self.shape(weights).len() == 3 {
            ensure_supported!(
                first.element == second.element || first.element != F32,
                "hybrid weights cannot have a batch"
            );
            ensure!(
                result.element == first.element,
                "{first} cannot give {result}"
            );
            ensure_supported!(
                !matches!(second.quantization, Some(Quantization::PerAxis { .. })),
                "weights with a batch cannot have a scale per channel"
            );
        }
        let operands = ProductOperands {
            input,
            weights,
            bias: None,
        };
        self.product(ProductKind::MatMul, operands, result, options)
    }

    /// The factors of a [`Self::batch_product`] as an [`Op::MatMul`] takes them, and the sizes of its
    /// result. The second is one matrix if it can be.
    fn batched_factors(&mut self, left: Value, right: Value) -> Result<([Value; 2], Vec<Size>)> {
        let [left, right] = self.matched_factors(left, right)?;
        let first = self.ty(left);
        let second = self.ty(right);
        let mismatch = || {
            Error::new(format!(
                "the rows of {first} and {second} cannot be multiplied"
            ))
        };
        let ([own @ .., rows, depth], [other @ .., outputs, same]) =
            (&first.sizes()[..], &second.sizes()[..])
        else {
            return Err(mismatch());
        };
        let batch = broadcast_sizes(own, other)
            .filter(|_| depth == same)
            .ok_or_else(mismatch)?;
        let matrices =
            |rows: &Size, columns: &Size| [batch.clone(), sizes![rows, columns]].concat();
        let result = matrices(rows, outputs);
        if Size::product(other).is(1) {
            let quantization = match &second.quantization {
                Some(all @ Quantization::PerAxis { axis, .. }) => Some(Quantization::PerAxis {
                    axis: axis.saturating_sub(other.len()),
                    scales: all.scales().to_vec(),
                    zero_points: all.zero_points().to_vec(),
                }),
                plain => plain.clone(),
            };
            let ty = second
                .reshaped(sizes![outputs, depth])
                .quantized(quantization);
            return Ok(([left, self.add(Op::Reshape, &[right], ty)?], result));
        }
        let left = self.broadcast_to(left, matrices(rows, depth))?;
        let right = self.broadcast_to(right, matrices(outputs, depth))?;
        let right = self.reshape(right, sizes![Size::product(&batch), outputs, depth])?;
        Ok(([left, self.fold_to_constant(right)?], result))
    }

    /// Gives both factors of a product the same ranged sizes, apart from their rows.
    fn matched_factors(&mut self, left: Value, right: Value) -> Result<[Value; 2]> {
        let row_axes = [left, right].map(|factor| self.shape(factor).len().checked_sub(2));
        let factors = self.matched(&[left, right], &|position| row_axes[position])?;
        Ok([factors[0], factors[1]])
    }

    /// Concatenates the weights of several layers along the output channels, with their scales.
    pub fn stack_weights(&mut self, parts: &[Value]) -> Result<Value> {
        let stacked = self.concat(parts, 0)?;
        if self.element(stacked) == F32 {
            return Ok(stacked);
        }
        let mut scales = Vec::new();
        for &part in parts {
            let weights = self.graph.ty(part);
            let (part_scales, zero_point) = weight_scales(weights)?;
            check_symmetric(zero_point)?;
            scales.extend(part_scales.iter().cycle().take(weights.shape[0]));
        }
        let per_channel = Quantization::PerAxis {
            axis: 0,
            zero_points: vec![0; scales.len()],
            scales,
        };
        self.with_quantization(stacked, Some(per_channel))
    }
}
