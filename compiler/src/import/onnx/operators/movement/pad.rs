//! `Pad`, in all of its modes. It crops before it pads.

use crate::Result;
use crate::compose::{Composer, PadSource, stored_zero, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{check_counts, count};
use crate::import::onnx::context::{NodeContext, distinct_axes};
use crate::import::onnx::layout::{OnnxTensor, identity};
use crate::import::onnx::{Binding, DataType};
use crate::ir::{Expr, Scalar, Size, TensorType, Value};
use crate::limits::table_len;

// The positions of the inputs.
const DATA: usize = 0;
const PADS: usize = 1;
const CONSTANT_VALUE: usize = 2;
const AXES: usize = 3;

/// The amounts before and after each of the file's axes. A negative pad removes elements.
struct Margins {
    added: Vec<[usize; 2]>,
    removed: Vec<[usize; 2]>,
    /// The axes that are left out of those, since which elements they read depends on a range.
    ranged: Vec<(usize, [Size; 2])>,
}

pub(super) fn pad(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let mode = cx.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let Margins {
        added,
        removed,
        ranged,
    } = margins(cx, mode)?;
    let fill = nonzero_fill(cx)?;
    let data = cx.binding(DATA)?;
    let is_spent = |(&extent, [before, after]): (&usize, &[usize; 2])| extent <= before + after;
    if data.shape().iter().zip(&removed).any(is_spent) {
        ensure_supported!(ranged.is_empty(), "it leaves nothing of its input");
        let mut sizes = data.sizes(cx);
        for (axis, size) in sizes.iter_mut().enumerate() {
            *size = &*size + added[axis][0] + added[axis][1] - removed[axis][0] - removed[axis][1];
        }
        return Ok(vec![only_padding(cx, mode, &sizes, fill)?]);
    }
    let stays_quantized =
        mode != "constant" || (fill.is_none() && cx.binding(DATA)?.dtype() == DataType::F32);
    let input = if stays_quantized {
        cx.stored_input(DATA)?
    } else {
        cx.input(DATA)?
    };
    let mut value = cx.crop(input.value, &input.in_value_order(&removed))?;
    let added = input.in_value_order(&added);
    if mode != "constant" {
        for (axis, margins) in added.into_iter().enumerate() {
            if margins != [0; 2] {
                value = pad_from_itself(cx, value, axis, margins, mode)?;
            }
        }
    } else if let Some(fill) = &fill {
        ensure!(
            fill.dtype == input.dtype,
            "it cannot pad {} with {}",
            input.dtype,
            fill.dtype
        );
        value = cx.pad(value, &added, fill.value)?;
    } else {
        value = cx.pad_with_zeros(value, &added)?;
    }
    for (axis, margins) in ranged {
        let ty = cx.ty(value).reshaped([]);
        let source = match (mode, &fill) {
            ("wrap", _) => PadSource::Wrap,
            ("reflect", _) => PadSource::Reflect,
            ("edge", _) => PadSource::Edge,
            (_, Some(fill)) => PadSource::Fill(fill.value),
            (_, None) => PadSource::Fill(cx.filled(ty.clone(), stored_zero(&ty))?),
        };
        value = cx.pad_at_run_time(value, input.value_axis(axis), &margins, source)?;
    }
    Ok(vec![Binding::Tensor(input.with_value(cx, value))])
}

/// The result, if cropping leaves nothing of the input.
fn only_padding(
    cx: &mut NodeContext<'_, '_>,
    mode: &str,
    sizes: &[Size],
    fill: Option<OnnxTensor>,
) -> Result<Binding> {
    check_counts(cx, sizes)?;
    let dtype = cx.binding(DATA)?.dtype();
    if sizes.contains(&Size::ZERO) {
        return Ok(Binding::empty(dtype, sizes));
    }
    ensure!(mode == "constant", "it has no elements to pad with");
    let fill = match fill {
        Some(fill) => {
            ensure!(
                fill.dtype == dtype,
                "it cannot pad {dtype} with {}",
                fill.dtype
            );
            cx.reshape(fill.value, [])?
        }
        None => cx.filled(TensorType::new(dtype.element()?, []), 0)?,
    };
    let value = cx.broadcast_to(fill, sizes)?;
    Ok(Binding::Tensor(cx.unpermuted(value, dtype)))
}

fn margins(cx: &mut NodeContext<'_, '_>, mode: &str) -> Result<Margins> {
    let pads = cx.attribute_or_sizes("pads", PADS)?;
    let numbers = cx.integers(AXES)?;
    let rank = cx.binding(DATA)?.shape().len();
    let axes = if numbers.is_empty() {
        identity(rank)
    } else {
        distinct_axes(&numbers, rank)?
    };
    ensure!(
        pads.len() == 2 * axes.len(),
        "{pads:?} are no margins for {} axes",
        axes.len()
    );
    let mut added = vec![[0; 2]; rank];
    let mut removed = vec![[0; 2]; rank];
    // The file lists the start of every axis, and then the end of every axis.
    let mut ranged = Vec::new();
    let sizes = cx.binding(DATA)?.sizes(cx);
    for (index, &axis) in axes.iter().enumerate() {
        let pair = [pads[index].clone(), pads[index + axes.len()].clone()];
        for pad in &pair {
            count(pad.at_greatest().saturating_abs())?;
        }
        let reads_range = mode != "constant" && sizes[axis].is_ranged() && pair != [Size::ZERO; 2];
        if reads_range || pair.iter().any(Size::is_ranged) {
            ranged.push((axis, pair));
            continue;
        }
        for (side, pad) in pair.iter().map(Size::at_greatest).enumerate() {
            let margins = if pad < 0 { &mut removed } else { &mut added };
            margins[axis][side] = pad.unsigned_abs() as usize;
        }
    }
    Ok(Margins {
        added,
        removed,
        ranged,
    })
}

/// What the mode `constant` pads with, unless that is known to be 0.
fn nonzero_fill(cx: &mut NodeContext<'_, '_>) -> Result<Option<OnnxTensor>> {
    let attribute = Scalar::Float(cx.float("value", 0.0)?);
    let fill = match cx.optional_input(CONSTANT_VALUE)? {
        Some(fill) => fill,
        None if attribute == Scalar::Float(0.0) => return Ok(None),
        None => cx
            .literal(DataType::F32, Vec::new(), [attribute].into_iter())?
            .tensor()?,
    };
    Ok(match cx.constant_values(&fill)? {
        Some(numbers) if f64::from(numbers[0]) == 0.0 => None,
        _ => Some(fill),
    })
}

/// Pads one axis with the tensor's own elements, as a gather.
fn pad_from_itself(
    composer: &mut Composer,
    value: Value,
    axis: usize,
    [before, after]: [usize; 2],
    mode: &str,
) -> Result<Value> {
    let ty = composer.ty(value);
    let extent = ty.shape[axis] as i32;
    let len = table_len(before + ty.shape[axis] + after)? as i32;
    let source = |index: i32| match mode {
        "wrap" => index.rem_euclid(extent),
        "reflect" => {
            let period = 2 * extent - 2;
            let phase = index.rem_euclid(period.max(1));
            phase.min(period - phase)
        }
        _ => index.clamp(0, extent - 1),
    };
    let sources = (0..len).map(|index| source(index - before as i32));
    let sources = composer.table(sources, ty.shape.len() - axis - 1)?;
    let padded = composer.map(&[value, sources], Expr::pick(0, axis, x(1)), ty.element)?;
    composer.with_quantization(padded, ty.quantization)
}
