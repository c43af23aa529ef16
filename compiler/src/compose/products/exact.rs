//! Matrix products that do not compute in `f32`, or quantize as ONNX does.
//!
//! All take rows of `[.., rows, depth]` and rows of `[.., outputs, depth]`, whose batches broadcast.

use crate::Result;
use crate::compose::{Composer, placeholders, x};
use crate::error::ensure_supported;
use crate::ir::BinaryOp::{Add, And, Max, Min, ShiftLeft, ShiftRight};
use crate::ir::ElementType::{F32, I8, I16, I32, U8};
use crate::ir::UnaryOp::{RoundEven, ToFloat, ToInt};
use crate::ir::{Epilogue, Expr, Op, Size, TensorType, Trips, Value};

/// A factor of bytes, each of which stands for itself less a zero point.
#[derive(Clone, Copy)]
pub(crate) struct Bytes {
    pub stored: Value,
    /// A scalar, or a column with one for each row.
    pub zero_points: Value,
}

/// The integer for a real number, with ties to even. The store saturates.
pub(crate) fn quantize_to_even(real: Expr, scale: Expr, zero_point: Expr) -> Expr {
    ((real / scale).apply(RoundEven) + zero_point.apply(ToFloat)).apply(ToInt)
}

impl Composer {
    /// `u8`s that cover a tensor and 0, and their scale, as `DynamicQuantizeLinear` gives them.
    pub fn quantize_dynamically(&mut self, real: Value) -> Result<(Bytes, Value)> {
        let flat = self.reshape(real, sizes![self.ty(real).element_count()])?;
        let mut extreme = |op| {
            let reduced = self.reduce_rows(flat, op)?;
            self.reshape(reduced, [])
        };
        let min = extreme(Min)?;
        let max = extreme(Max)?;
        let scale = self.dynamic_scale(min, max)?;
        let zero_point = quantize_to_even(x(0).with(Min, 0.0) * -1.0, x(1), 0.into());
        let zero_points = self.map(&[min, scale], zero_point, U8)?;
        let byte = quantize_to_even(x(0), x(1), x(2));
        let bytes = Bytes {
            stored: self.map(&[real, scale, zero_points], byte, U8)?,
            zero_points,
        };
        Ok((bytes, scale))
    }

    /// The exact `i32` sums.
    ///
    /// The kernels take `i16` by `i8`, so the second factor's zero points are taken off afterwards,
    /// times the sums of the first.
    pub fn byte_product(&mut self, left: Bytes, right: Bytes) -> Result<Value> {
        let centred = self.map(&[left.stored, left.zero_points], x(0) - x(1), I16)?;
        let middle = if self.element(right.stored) == U8 {
            128
        } else {
            0
        };
        let signed = self.map(&[right.stored], x(0) - middle, I8)?;
        let sums = self.wide_product(centred, signed)?;

        let offsets = self.map_i32(&[right.zero_points], x(0) - middle)?;
        let known = self.evaluated(offsets);
        if known.is_some_and(|offsets| offsets.bytes().iter().all(|&byte| byte == 0)) {
            return Ok(sums);
        }
        let depth = self.ty(centred).size(self.shape(centred).len() - 1);
        let one = self.filled(TensorType::new(I8, []), 1)?;
        let ones = self.broadcast_to(one, sizes![1, depth])?;
        let ones = self.fold_to_constant(ones)?;
        let totals = self.wide_product(centred, ones)?;
        let offsets = self.as_row(offsets)?;
        self.map_i32(&[sums, totals, offsets], x(0) - x(1) * x(2))
    }

    /// A scalar as it is, and a batch of columns as one of rows.
    fn as_row(&mut self, column: Value) -> Result<Value> {
        let mut sizes = self.sizes(column);
        if let [.., rows, columns] = &mut sizes[..] {
            std::mem::swap(rows, columns);
        }
        self.reshape(column, sizes)
    }

    /// Of `i16` from -255 to 255 and `i8`.
    fn wide_product(&mut self, left: Value, right: Value) -> Result<Value> {
        let ([left, right], sizes) = self.batched_factors(left, right)?;
        let weights = self.ty(right);
        let is_batched = weights.shape.len() == 3;
        // No integer kernel takes ranged weights, and that for a batch is 20 times slower than floats.
        if weights.is_ranged() || (is_batched && !self.is_constant(right)) {
            return self.product_in_floats(left, right, sizes);
        }
        let outputs = weights.shape[weights.shape.len() - 2];
        let bias = self.filled(TensorType::new(I32, [outputs]), 0)?;
        let sums = TensorType::new(I32, sizes);
        self.add(Op::MatMul(Epilogue::NONE), &[left, right, bias], sums)
    }

    /// The second factor is split into digits so small that no sum passes 2^24, and so none rounds.
    fn product_in_floats(&mut self, left: Value, right: Value, sizes: Vec<Size>) -> Result<Value> {
        let shape = self.shape(right);
        let [outputs, depth] = [2, 1].map(|from_end| shape[shape.len() - from_end]);
        let digit_bits = 16 - depth.next_power_of_two().ilog2() as i32;
        ensure_supported!(
            digit_bits > 0,
            "its sums are past the limit of 2^15 terms for such a second factor"
        );
        let left = self.map_f32(&[left], x(0).apply(ToFloat))?;
        let bias = self.filled(TensorType::new(F32, [outputs]), 0)?;
        let mut total = self.filled(TensorType::new(I32, []), 0)?;
        for shift in (0..8).step_by(digit_bits as usize) {
            // The highest digit keeps the sign.
            let mut digit = x(0).with(ShiftRight, shift);
            if shift + digit_bits < 8 {
                digit = digit.with(And, (1 << digit_bits) - 1);
            }
            let digits = self.map_f32(&[right], digit.apply(ToFloat))?;
            let ty = TensorType::new(F32, &sizes);
            let sums = self.add(Op::MatMul(Epilogue::NONE), &[left, digits, bias], ty)?;
            let sum = x(0) + x(1).apply(ToInt).with(ShiftLeft, shift);
            total = self.map_i32(&[total, sums], sum)?;
        }
        Ok(total)
    }

    /// The floats that the sums of a [`Self::byte_product`] stand for. `scales` are those of its
    /// factors, and broadcast with the sums, as does the bias.
    pub fn scaled_sums(
        &mut self,
        sums: Value,
        scales: [Value; 2],
        bias: Option<Value>,
    ) -> Result<Value> {
        let factors = self.map_f32(&scales, x(0) * x(1))?;
        let real = self.map_f32(&[sums, factors], x(0).apply(ToFloat) * x(1))?;
        match bias {
            Some(bias) => self.map_f32(&[real, bias], x(0) + x(1)),
            None => Ok(real),
        }
    }

    /// In the type of the factors, for those that no kernel multiplies. Integers wrap.
    pub fn plain_product(&mut self, left: Value, right: Value) -> Result<Value> {
        /// So many terms are made at once. That can be folded, and needs no loop.
        const MAX_TERMS: usize = 1 << 16;

        let element = self.element(left);
        let ([left, right], sizes) = self.batched_factors(left, right)?;
        let weights = self.ty(right);
        let [batches, outputs, depth] = weights.sizes_around(weights.shape.len() - 2);
        let leading = if weights.shape.len() == 3 {
            sizes.len() - 2
        } else {
            0
        };
        let rows = Size::product(&sizes[leading..sizes.len() - 1]);
        let left = self.reshape(left, sizes![&batches, &rows, 1, &depth])?;
        let right = self.reshape(right, sizes![&batches, 1, &outputs, &depth])?;
        let ty = TensorType::new(element, sizes![batches, rows, outputs]);
        if ty.count().saturating_mul(depth.extent()) <= MAX_TERMS {
            let terms = self.map(&[left, right], x(0) * x(1), element)?;
            let sums = self.reduce_rows(terms, Add)?;
            return self.reshape(sums, sizes);
        }

        // Each iteration adds the outer product of a column and a row.
        let columns = self.transpose(left, &[3, 0, 1, 2])?;
        let rows = self.transpose(right, &[3, 0, 1, 2])?;
        let zeros = self.zeros(ty)?;
        let mut open = self.open_loop(Trips::forward(depth));
        let operands = [
            self.carry(&mut open, zeros)?,
            self.scan_slices(&mut open, columns)?,
            self.scan_slices(&mut open, rows)?,
        ];
        let [sum, column, row] = placeholders();
        open.carried[0].next = self.map(&operands, sum + column * row, element)?;
        let sums = self.close_loop(open)?.carried[0];
        self.reshape(sums, sizes)
    }
}
