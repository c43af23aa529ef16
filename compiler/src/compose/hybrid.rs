//! Products of `f32` activations and `i8` weights. Each run quantizes its input, as LiteRT does.

use super::products::{check_symmetric, weight_scales};
use super::{Composer, ProductKind, ProductOperands, ProductOptions, placeholders, x};
use crate::Result;
use crate::ir::BinaryOp::{Equal, Max, Min};
use crate::ir::ElementType::{F32, I16, I32};
use crate::ir::UnaryOp::{Abs, Round, ToFloat, ToInt};
use crate::ir::{Bounds, Epilogue, Expr, Size, TensorType, Value};

struct QuantizedRows {
    /// As `i16`, with any zero point subtracted.
    integers: Value,
    /// One for each row.
    scales: Value,
}

impl Composer {
    pub(super) fn hybrid_product(
        &mut self,
        kind: ProductKind,
        operands: ProductOperands,
        result: TensorType,
        options: ProductOptions,
    ) -> Result<Value> {
        let input = self.ty(operands.input);
        let weights = self.ty(operands.weights);
        let (channel_scales, weight_zero) = weight_scales(&weights)?;
        check_symmetric(weight_zero)?;
        let outputs = weights.shape[0];
        // Each image has a scale of its own, and so has each row of a matrix.
        let sizes = input.sizes();
        let [rows, row_len] = match kind {
            ProductKind::Conv { .. } => [input.size(0), input.unstacked().element_count()],
            ProductKind::MatMul => {
                let depth = weights.count() / outputs;
                [input.element_count().div_floor(depth as i64), depth.into()]
            }
        };
        let flat = self.reshape(operands.input, sizes![&rows, 1, row_len])?;
        let quantized = if options.is_asymmetric {
            self.quantize_asymmetric(flat)?
        } else {
            self.quantize_symmetric(flat)?
        };

        let integers = self.reshape(quantized.integers, sizes)?;
        let no_bias = self.filled(TensorType::new(I32, [outputs]), 0)?;
        let ty = TensorType::new(I32, result.sizes());
        let sums = self.add(
            kind.op(Epilogue::NONE),
            &[integers, operands.weights, no_bias],
            ty,
        )?;
        let result_sizes = self.sizes(sums);
        let pixels = match kind {
            ProductKind::Conv { .. } => Size::product(&result_sizes[1..3]),
            ProductKind::MatMul => Size::ONE,
        };
        let sums = self.reshape(sums, sizes![rows, pixels, outputs])?;

        let channel_scales = self.constant(F32, &[channel_scales.len()], &channel_scales)?;
        let mut terms = vec![sums, quantized.scales, channel_scales];
        let [sum, row_scale, channel_scale, bias] = placeholders();
        let mut real = sum.apply(ToFloat) * (row_scale * channel_scale);
        if let Some(biases) = operands.bias {
            terms.push(self.reshape(biases, [outputs])?);
            real = real + bias;
        }
        let real = self.map_f32(&terms, real)?;
        self.reshape(real, result_sizes)
    }

    /// To integers from -127 to 127.
    fn quantize_symmetric(&mut self, rows: Value) -> Result<QuantizedRows> {
        let min = self.reduce_rows(rows, Min)?;
        let max = self.reduce_rows(rows, Max)?;
        let magnitude = self.map_f32(&[min, max], x(0).apply(Abs).with(Max, x(1).apply(Abs)))?;
        let inverse = x(0).with(Equal, 0.0).select(0.0, Expr::from(127.0) / x(0));
        let inverse = self.map_f32(&[magnitude], inverse)?;
        let rounded = (x(0) * x(1)).apply(Round).clamp((-127..=127).into());
        Ok(QuantizedRows {
            integers: self.map(&[rows, inverse], rounded.apply(ToInt), I16)?,
            scales: self.map_f32(&[magnitude], x(0) / 127.0)?,
        })
    }

    /// To integers from -128 to 127, less their zero point.
    fn quantize_asymmetric(&mut self, rows: Value) -> Result<QuantizedRows> {
        let bytes = Bounds::from(-128..=127);
        let min = self.reduce_rows(rows, Min)?;
        let max = self.reduce_rows(rows, Max)?;
        let scales = self.dynamic_scale(min, max)?;
        let zero_point = Expr::from(-128.0) - x(0).with(Min, 0.0) / x(1);
        let zero_points = self.map_f32(&[min, scales], zero_point.apply(Round).clamp(bytes))?;

        let [real, zero_point, scale] = placeholders();
        let stored = zero_point.clone() + real * (Expr::from(1.0) / scale);
        let centered = stored.apply(Round).clamp(bytes).apply(ToInt) - zero_point.apply(ToInt);
        let integers = self.map(&[rows, zero_points, scales], centered, I16)?;
        Ok(QuantizedRows { integers, scales })
    }

    /// The scale at which 256 integers cover `min`, `max` and 0. It is 1 if all three are equal.
    pub fn dynamic_scale(&mut self, min: Value, max: Value) -> Result<Value> {
        let span = self.map_f32(&[min, max], x(1).with(Max, 0.0) - x(0).with(Min, 0.0))?;
        self.map_f32(&[span], x(0).with(Equal, 0.0).select(1.0, x(0) / 255.0))
    }
}
