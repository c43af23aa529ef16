//! Layers with `f32` activations and `i8` weights. Each run quantizes the input afresh, as LiteRT does.

use super::products::{Geometry, layer, weight_scales};
use super::{Composer, x};
use crate::Result;
use crate::error::ensure_supported;
use crate::ir::BinaryOp::{Equal, Max, Min};
use crate::ir::ElementType::{F32, I16, I32};
use crate::ir::UnaryOp::{Abs, Round, ToFloat, ToInt};
use crate::ir::{Bounds, Epilogue, Expr, TensorType, Value};

impl Composer {
    pub(super) fn hybrid(
        &mut self,
        geometry: Geometry,
        [value, weights]: [Value; 2],
        bias: Option<Value>,
        result: TensorType,
        is_asymmetric: bool,
    ) -> Result<Value> {
        let (input, filter) = (self.ty(value), self.ty(weights));
        let ((scales, weight_zero), outputs) = (weight_scales(&filter)?, filter.shape[0]);
        ensure_supported!(
            weight_zero == 0,
            "its weights have the zero point {weight_zero}, not 0"
        );
        // Each image has a scale of its own, and so has each row of a matrix.
        let rows = if geometry.is_some() {
            input.shape[0]
        } else {
            result.count() / outputs
        };
        let flat = self.reshape(value, [rows, 1, input.count() / rows])?;
        let (steps, scale) = if is_asymmetric {
            self.fit_both_ends(flat)?
        } else {
            self.fit_around_zero(flat)?
        };

        let (steps, zeros) = (
            self.reshape(steps, input.shape)?,
            self.filled(TensorType::new(I32, [outputs]), 0)?,
        );
        let sums = TensorType::new(I32, result.shape.clone());
        let sums = self.add(
            layer(geometry, Epilogue::NONE),
            &[steps, weights, zeros],
            sums,
        )?;
        let sums = self.reshape(sums, [rows, result.count() / rows / outputs, outputs])?;
        let mut operands = vec![sums, scale, self.constant(F32, &[scales.len()], &scales)?];
        operands.extend(bias.map(|bias| self.reshape(bias, [outputs])).transpose()?);
        let real = x(0).apply(ToFloat) * (x(1) * x(2));
        let real = self.floats(&operands, if bias.is_some() { real + x(3) } else { real })?;
        self.reshape(real, result.shape)
    }

    /// Steps from -127 to 127, and the size of one.
    fn fit_around_zero(&mut self, rows: Value) -> Result<(Value, Value)> {
        let ends = [self.reduce_rows(rows, Min)?, self.reduce_rows(rows, Max)?];
        let greatest = self.floats(&ends, x(0).apply(Abs).with(Max, x(1).apply(Abs)))?;
        let inverse = self.floats(
            &[greatest],
            x(0).with(Equal, 0.0).select(0.0, Expr::from(127.0) / x(0)),
        )?;
        let steps = (x(0) * x(1))
            .apply(Round)
            .clamp((-127..=127).into())
            .apply(ToInt);
        Ok((
            self.map(&[rows, inverse], steps, I16)?,
            self.floats(&[greatest], x(0) / 127.0)?,
        ))
    }

    /// Steps from -128 to 127 less their zero point, and the size of one.
    fn fit_both_ends(&mut self, rows: Value) -> Result<(Value, Value)> {
        let (ends, range) = (
            [self.reduce_rows(rows, Min)?, self.reduce_rows(rows, Max)?],
            Bounds::from(-128..=127),
        );
        let span = self.floats(&ends, x(1).with(Max, 0.0) - x(0).with(Min, 0.0))?;
        let scale = self.floats(&[span], x(0).with(Equal, 0.0).select(1.0, x(0) / 255.0))?;
        let zero = self.floats(
            &[ends[0], scale],
            (Expr::from(-128.0) - x(0).with(Min, 0.0) / x(1))
                .apply(Round)
                .clamp(range),
        )?;
        let steps = (x(1) + x(0) * (Expr::from(1.0) / x(2)))
            .apply(Round)
            .clamp(range);
        Ok((
            self.map(
                &[rows, zero, scale],
                steps.apply(ToInt) - x(1).apply(ToInt),
                I16,
            )?,
            scale,
        ))
    }
}
