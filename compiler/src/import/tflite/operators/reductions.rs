//! Operators that combine the elements along some axes.

use super::arithmetic::summed_bytes;
use crate::Result;
use crate::compose::{Nan, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{Affine, affine, narrow_rescale, rescaled, short_mantissa, times};
use crate::import::numbers::{axis, count};
use crate::import::tflite::Held;
use crate::import::tflite::layer::Layer;
use crate::ir::BinaryOp::{Add, Max, Mul, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{F32, I32, I64};
use crate::ir::UnaryOp::{ToInt, ToWide};
use crate::ir::{BinaryOp, Expr, Multiplier, Scalar, TensorType, Value};

struct Reduction {
    value: Value,
    input: TensorType,
    axes: Vec<usize>,
    /// How many elements make one result.
    len: usize,
    shape: Vec<usize>,
}

impl Reduction {
    fn new(layer: &mut Layer<'_, '_>, keeps_axes: bool) -> Result<Self> {
        let ((value, input), listed) = (layer.input(0)?, layer.integers(1)?);
        // A scalar ignores its axes.
        let axes = listed
            .into_iter()
            .filter(|_| !input.shape.is_empty())
            .map(|number| axis(number, input.shape.len()));
        let axes: Vec<_> = axes.collect::<Result<_>>()?;
        let kept = |(axis, &extent)| {
            if axes.contains(&axis) {
                keeps_axes.then_some(1)
            } else {
                Some(extent)
            }
        };
        let shape: Vec<_> = input.shape.iter().enumerate().filter_map(kept).collect();
        Ok(Self {
            value,
            len: input.count() / shape.iter().product::<usize>(),
            input,
            axes,
            shape,
        })
    }
}

/// Of the stored numbers.
pub(super) fn plain(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Value> {
    let Reduction {
        value,
        input,
        axes,
        shape,
        ..
    } = Reduction::new(layer, layer.get(0)?)?;
    let is_alike =
        input.element.size() >= 4 || input.per_tensor() == layer.result_kind()?.per_tensor();
    ensure_supported!(
        is_alike,
        "its input and output must share their scale and zero point"
    );
    let reduced = if input.element == F32 && op != Mul {
        // The reference starts from the furthest finite float, and passes over NaN.
        let start = if op == Max { f32::MIN } else { f32::MAX };
        let extremes = layer.extreme(value, &axes, op, Nan::Skipped)?;
        layer.floats(&[extremes], x(0).with(op, start))?
    } else {
        layer.reduce(value, &axes, op)?
    };
    layer.reshape(reduced, shape)
}

pub(super) fn sum(layer: &mut Layer<'_, '_>, is_mean: bool) -> Result<Value> {
    let Reduction {
        value,
        input,
        axes,
        len,
        shape,
    } = Reduction::new(layer, layer.get(0)?)?;
    if is_mean && matches!(input.element, I32 | I64) {
        let means = layer.integer_mean(value, &axes)?;
        return layer.reshape(means, shape);
    }
    let sums = if input.element == F32 {
        layer.column_sum(value, &axes)?
    } else {
        layer.reduce(value, &axes, Add)?
    };
    let sums = layer.reshape(sums, shape)?;
    let expr = match input.element {
        F32 | I32 | I64 if !is_mean => return Ok(sums),
        F32 => x(0) / len as f32,
        _ => quantized_sum(
            affine(&input, "input")?,
            affine(&layer.result_kind()?, "output")?,
            len,
            is_mean,
        )?,
    };
    layer.map(&[sums], expr, input.element)
}

/// From the sum of `len` stored numbers to the output.
fn quantized_sum(from: Affine, to: Affine, len: usize, is_mean: bool) -> Result<Expr> {
    let centred = x(0) - from.1.wrapping_mul(len as i32);
    let factor = f64::from(from.0) / f64::from(to.0);
    let divisor = if is_mean { len as f64 } else { 1.0 };
    // One step of the sum is then more than any output's range.
    if Multiplier::is_too_large(factor) && factor / divisor >= f64::from(1 << 16) {
        return Ok(rescaled(centred, factor)? + to.1);
    }
    let Multiplier {
        mut mantissa,
        mut exponent,
    } = Multiplier::nearest(factor)?;
    if is_mean {
        // The kernel divides the mantissa, and cuts.
        let shift = (len.ilog2() as i32).min(31 + exponent);
        mantissa = ((i64::from(mantissa) << shift) / len as i64) as i32;
        exponent -= shift;
    }
    Ok(times(centred.with(ShiftLeft, exponent), mantissa).with(ShiftRounding, -exponent) + to.1)
}

pub(super) fn product(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let Reduction {
        value,
        input,
        axes,
        len,
        shape,
    } = Reduction::new(layer, layer.get(0)?)?;
    if input.element.size() >= 4 {
        return plain(layer, Mul);
    }
    // Each factor takes an equal share of the output's scale.
    let (from, to) = (
        affine(&input, "input")?,
        affine(&layer.result_kind()?, "output")?,
    );
    let share = Multiplier::nearest(f64::from(from.0) / libm::pow(to.0.into(), 1.0 / len as f64))?;
    ensure_supported!(share.exponent < 8, "its scales ask for a factor past 2^7");
    let rescaled = |wide| narrow_rescale(wide, short_mantissa(share).into(), share.exponent.into());
    let centred = layer.map(&[value], (x(0) - from.1).apply(ToWide), I64)?;
    let products = layer.fold(centred, &axes, rescaled(x(0) * x(1)), I64)?;
    let products = layer.map(
        &[products],
        (rescaled(x(0)) + Scalar::Wide(to.1.into())).apply(ToInt),
        input.element,
    )?;
    layer.reshape(products, shape)
}

/// The first index of the greatest or the least element.
pub(super) fn arg(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Value> {
    let Reduction {
        value, axes, shape, ..
    } = Reduction::new(layer, false)?;
    ensure!(axes.len() == 1, "it needs one axis, not {axes:?}");
    let first = layer.index_of_extreme(value, axes[0], op, false)?;
    let first = layer.reshape(first, shape)?;
    if layer.result_kind()?.element == I64 {
        layer.map(&[first], x(0).apply(ToWide), I64)
    } else {
        Ok(first)
    }
}

pub(super) fn top_k(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (value, k) = (layer.input(0)?.0, count(layer.integer(1)?)?);
    let indices = layer.top_k(value, k)?;
    Ok([layer.pick_from_rows(value, indices)?, indices]
        .map(Held::Value)
        .into())
}

pub(super) fn cumsum(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let axis = axis(layer.integer(1)?, input.shape.len())?;
    let (is_exclusive, is_reversed) = (layer.get(0)?, layer.get(1)?);
    let sums = layer.running_sums(value, axis, is_exclusive, is_reversed)?;
    if !input.element.is_byte() {
        return Ok(sums);
    }
    let expr = summed_bytes(
        affine(&input, "input")?,
        affine(&layer.result_kind()?, "output")?,
    )?;
    layer.map(&[sums], expr, input.element)
}
