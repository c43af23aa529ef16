//! Operators that combine the elements along some axes.

use super::arithmetic::summed_bytes;
use crate::Result;
use crate::compose::{AffineParts, Nan, Scan, Tie, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{Affine, affine, narrow_rescale, rescaled, short_mantissa, times};
use crate::import::numbers::{axes, axis, count};
use crate::import::tflite::Contents;
use crate::import::tflite::context::{OperatorContext, is_quantized};
use crate::ir::BinaryOp::{Add, Max, Min, Mul, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{F32, I32, I64};
use crate::ir::UnaryOp::{LeadingZeros, ToInt, ToWide};
use crate::ir::{BinaryOp, Expr, Multiplier, Scalar, Size, TensorType, Value};

/// The first input of a reduction, and what the list of axes in its second makes of it.
struct Reduction {
    value: Value,
    input: TensorType,
    axes: Vec<usize>,
    /// How many elements make one result.
    len: Size,
    /// The shape of the result.
    shape: Vec<Size>,
}

impl Reduction {
    fn new(cx: &mut OperatorContext<'_, '_>) -> Result<Self> {
        let mut reduction = Self::dropping_axes(cx)?;
        if cx.options.flag("keep_dims")? {
            reduction.shape = reduction.input.sizes();
            for &axis in &reduction.axes {
                reduction.shape[axis] = Size::ONE;
            }
        }
        Ok(reduction)
    }

    fn dropping_axes(cx: &mut OperatorContext<'_, '_>) -> Result<Self> {
        let (value, input) = cx.input(0)?;
        let numbers = cx.integers(1)?;
        let rank = input.shape.len();
        // A scalar ignores its axes.
        let axes = if rank == 0 {
            Vec::new()
        } else {
            axes(&numbers, rank)?
        };
        let kept = (0..rank).filter(|axis| !axes.contains(axis));
        let shape: Vec<_> = kept.map(|axis| input.size(axis)).collect();
        let sizes = input.sizes();
        let len = Size::product(
            (0..rank)
                .filter(|axis| axes.contains(axis))
                .map(|axis| &sizes[axis]),
        );

        Ok(Self {
            value,
            len,
            input,
            axes,
            shape,
        })
    }
}

/// Reduces the stored numbers, without rescaling.
pub(super) fn plain(cx: &mut OperatorContext<'_, '_>, op: BinaryOp) -> Result<Value> {
    let Reduction {
        value,
        input,
        axes,
        shape,
        ..
    } = Reduction::new(cx)?;
    let is_alike = !is_quantized(&input) || input.per_tensor() == cx.result_format()?.per_tensor();
    ensure_supported!(
        is_alike,
        "its input and output must share their scale and zero point"
    );
    let reduced = if input.element == F32 && op != Mul {
        // The reference kernel starts from the lowest or highest finite float, and ignores NaN.
        let start = if op == Max { f32::MIN } else { f32::MAX };
        let extremes = cx.extreme(value, &axes, op, Nan::Skipped)?;
        cx.map_f32(&[extremes], x(0).with(op, start))?
    } else {
        cx.reduce(value, &axes, op)?
    };
    cx.reshape(reduced, shape)
}

impl Reduction {
    fn sums(&self, cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
        let sums = if self.input.element == F32 {
            cx.column_sum(self.value, &self.axes)?
        } else {
            cx.reduce(self.value, &self.axes, Add)?
        };
        cx.reshape(sums, self.shape.clone())
    }

    /// The quantized sums, each divided by `divisor`.
    fn quantized_sums(&self, cx: &mut OperatorContext<'_, '_>, divisor: &Size) -> Result<Value> {
        let sums = self.sums(cx)?;
        let from = affine(&self.input, "input")?;
        let to = cx.result_affine()?;
        if !self.len.is_ranged() {
            let expr = requantized_sum(from, to, self.len.extent(), divisor.extent())?;
            return cx.map(&[sums], expr, self.input.element);
        }
        // The steps of `requantized_sum`, in each run.
        let factor = Multiplier::nearest(f64::from(from.scale()) / f64::from(to.scale()))?;
        let len = cx.size_scalar(&self.len)?;
        let divisor = cx.size_scalar(divisor)?;
        let log = Expr::from(31) - x(0).apply(LeadingZeros);
        let shift = cx.map_i32(&[divisor], log.with(Min, 31 + factor.exponent))?;
        let shifted =
            Expr::from(Scalar::Wide(factor.mantissa.into())).with(ShiftLeft, x(0).apply(ToWide));
        let mantissa = cx.map_i32(
            &[shift, divisor],
            (shifted / x(1).apply(ToWide)).apply(ToInt),
        )?;
        let operands = [sums, len, mantissa, shift];
        let [sum, len, mantissa, shift] = placeholders();
        let centered = (sum - len * from.zero_point())
            .with(ShiftLeft, Expr::from(factor.exponent) - shift.clone());
        let scaled = times(centered, mantissa).with(ShiftRounding, shift - factor.exponent);
        cx.map(&operands, scaled + to.zero_point(), self.input.element)
    }
}

pub(super) fn sum(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let reduction = Reduction::new(cx)?;
    match reduction.input.element {
        F32 | I32 | I64 => reduction.sums(cx),
        _ => reduction.quantized_sums(cx, &Size::ONE),
    }
}

pub(super) fn mean(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let reduction = Reduction::new(cx)?;
    match reduction.input.element {
        F32 => {
            let sums = reduction.sums(cx)?;
            cx.divided(sums, &reduction.len)
        }
        I32 | I64 => {
            let means = cx.integer_mean(reduction.value, &reduction.axes)?;
            cx.reshape(means, reduction.shape)
        }
        _ => reduction.quantized_sums(cx, &reduction.len),
    }
}

/// From the sum of `len` stored numbers to the output, which is divided by `divisor`.
fn requantized_sum(from: Affine, to: Affine, len: usize, divisor: usize) -> Result<Expr> {
    let centered = x(0) - from.zero_point().wrapping_mul(len as i32);
    let factor = f64::from(from.scale()) / f64::from(to.scale());
    // Any sum but 0 then saturates the output.
    if Multiplier::is_too_large(factor) && factor / divisor as f64 >= f64::from(1 << 16) {
        return Ok(rescaled(centered, factor)? + to.zero_point());
    }
    // TFLite's kernel divides the mantissa, and truncates.
    let multiplier = Multiplier::nearest(factor)?;
    let shift = (divisor.ilog2() as i32).min(31 + multiplier.exponent);
    let mantissa = ((i64::from(multiplier.mantissa) << shift) / divisor as i64) as i32;
    let exponent = multiplier.exponent - shift;
    let scaled = times(centered.with(ShiftLeft, exponent), mantissa).with(ShiftRounding, -exponent);
    Ok(scaled + to.zero_point())
}

pub(super) fn product(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let Reduction {
        value,
        input,
        axes,
        len,
        shape,
    } = Reduction::new(cx)?;
    if !is_quantized(&input) {
        return plain(cx, Mul);
    }
    if len.is_ranged() {
        return Err(len.refusal("a quantized product"));
    }
    // Each factor takes an equal share of the output's scale.
    let from = affine(&input, "input")?;
    let to = cx.result_affine()?;
    let share = Multiplier::nearest(
        f64::from(from.scale()) / libm::pow(to.scale().into(), 1.0 / len.extent() as f64),
    )?;
    ensure_supported!(share.exponent < 8, "its scales ask for a factor past 2^7");
    let rescaled = |wide| narrow_rescale(wide, short_mantissa(share).into(), share.exponent.into());
    let centered = cx.map(&[value], (x(0) - from.zero_point()).apply(ToWide), I64)?;
    let products = cx.fold(centered, &axes, rescaled(x(0) * x(1)), I64)?;
    let products = cx.map(
        &[products],
        (rescaled(x(0)) + Scalar::Wide(to.zero_point().into())).apply(ToInt),
        input.element,
    )?;
    cx.reshape(products, shape)
}

/// The first index of the `Max` or the `Min`.
pub(super) fn arg(cx: &mut OperatorContext<'_, '_>, op: BinaryOp) -> Result<Value> {
    let Reduction {
        value, axes, shape, ..
    } = Reduction::dropping_axes(cx)?;
    ensure!(axes.len() == 1, "it needs one axis, not {axes:?}");
    let first = cx.index_of_extreme(value, axes[0], op, Tie::First)?;
    let first = cx.reshape(first, shape)?;
    if cx.result_format()?.element == I64 {
        cx.map(&[first], x(0).apply(ToWide), I64)
    } else {
        Ok(first)
    }
}

pub(super) fn top_k(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let value = cx.input_value(0)?;
    let k = count(cx.integer(1)?)?;
    let indices = cx.top_k(value, k)?;
    Ok([cx.pick_from_rows(value, indices)?, indices]
        .map(Contents::Value)
        .into())
}

pub(super) fn cumsum(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let axis = axis(cx.integer(1)?, input.shape.len())?;
    let scan = Scan {
        is_exclusive: cx.options.flag("exclusive")?,
        is_reversed: cx.options.flag("reverse")?,
    };
    let sums = cx.running_sums(value, axis, scan)?;
    if !input.element.is_byte() {
        return Ok(sums);
    }
    let expr = summed_bytes(affine(&input, "input")?, cx.result_affine()?)?;
    cx.map(&[sums], expr, input.element)
}
