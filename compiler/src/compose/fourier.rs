//! Discrete Fourier transforms along any axis. A complex tensor has a last axis of 2, with the real
//! part first.

use super::Composer;
use crate::error::ensure;
use crate::ir::{ElementType, Fourier, IntegerFourier, Op, Signal, TensorType, Value};
use crate::{Result, limits};

impl Composer {
    /// The transform along `axis` for a signal of `len` samples. The operand is first cut, or padded
    /// with zeros, to the samples or the bins of such a signal. A real signal has no axis of parts.
    pub fn fourier(
        &mut self,
        fourier: Fourier,
        value: Value,
        axis: usize,
        len: usize,
    ) -> Result<Value> {
        ensure!(len > 0, "a transform cannot have a length of 0");
        let [read, written] = fourier.row_shapes(limits::table_len(len)?);
        let rank = self.shape(value).len();
        ensure!(
            axis + read.len() <= rank,
            "{} has no signal along axis {axis}",
            self.ty(value)
        );
        let last = rank - read.len();

        let fitted = self.with_length(value, axis, read[0])?;
        if len == 1 && !fourier.is_real {
            return Ok(fitted);
        }
        // A kernel's tables grow with the length, which costs the file nothing. Those of a convolution,
        // which a large prime factor needs, are the largest.
        self.data_bytes += len * if len.is_power_of_two() { 16 } else { 72 };
        limits::check_data(&self.graph, self.data_bytes)?;
        let rows = self.with_axis_moved(fitted, axis, last)?;
        let shape = [&self.shape(rows)[..last], &written].concat();
        let ty = TensorType::new(ElementType::F32, shape);
        let transformed = self.add(Op::Fourier(fourier), &[rows], ty)?;
        self.with_axis_moved(transformed, last, axis)
    }

    /// The transform of integers, from `[rows, len]` to `[rows, len / 2 + 1, 2]` or back.
    pub fn integer_fourier(
        &mut self,
        fourier: IntegerFourier,
        rows: Value,
        len: usize,
    ) -> Result<Value> {
        let ty = self.ty(rows);
        // The kernel's tables.
        self.data_bytes += 2 * len * ty.element.size();
        limits::check_data(&self.graph, self.data_bytes)?;
        let shape = if fourier.is_inverse {
            vec![ty.shape[0], len]
        } else {
            vec![ty.shape[0], len / 2 + 1, 2]
        };
        let result = TensorType::new(ty.element, shape);
        self.add(Op::Signal(Signal::Fourier(fourier)), &[rows], result)
    }

    /// Cuts an axis off, or pads its end with zeros.
    pub fn with_length(&mut self, value: Value, axis: usize, len: usize) -> Result<Value> {
        let ty = self.ty(value);
        let own = ty.size(axis);
        if own.is_ranged() {
            return Err(own.refusal("an axis of a fixed length"));
        }
        if len <= ty.shape[axis] {
            return self.slice(value, axis, 0..len);
        }
        let mut margins = vec![[0, 0]; ty.shape.len()];
        margins[axis][1] = len - ty.shape[axis];
        self.pad_with_zeros(value, &margins)
    }

    fn with_axis_moved(&mut self, value: Value, from: usize, to: usize) -> Result<Value> {
        let mut order = Vec::from_iter(0..self.shape(value).len());
        order.remove(from);
        order.insert(to, from);
        self.transpose(value, &order)
    }
}
