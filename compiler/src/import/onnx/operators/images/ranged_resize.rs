//! `Resize` where a size is ranged, or a region is cropped. Each run works out where the elements
//! are read from, by the steps that [`resize`](super::resize) takes at build time.

use super::resize::{TIE_WIDTH, listed_axes, listed_scales};
use crate::Result;
use crate::compose::{Composer, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::{Equal, Less, LessEqual};
use crate::ir::ElementType::F32;
use crate::ir::UnaryOp::{Abs, Ceil, Floor, Round, ToFloat, ToInt};
use crate::ir::{Expr, Size, Value};

/// The node's attributes.
pub(super) struct Method {
    pub mode: &'static str,
    pub coordinates: &'static str,
    /// `None` before opset 11.
    pub rounding: Option<&'static str>,
}

/// What becomes of one axis.
struct Stretch {
    /// Of the stored value.
    axis: usize,
    from: Size,
    to: Size,
    /// `None` if the node gives sizes.
    scale: Option<f32>,
}

pub(super) fn resize(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    method: &Method,
) -> Result<OnnxTensor> {
    ensure_supported!(
        method.mode != "cubic" && method.coordinates != "half_pixel_symmetric",
        "cubic or symmetric interpolation is not implemented for a range"
    );
    cx.choice("keep_aspect_ratio_policy", &["stretch"])?;
    let axes = listed_axes(cx, input.rank())?;
    let scales = listed_scales(cx, method.rounding.is_none())?;
    let sizes = cx.size_list(3)?;
    ensure!(
        [scales.len(), sizes.len()].contains(&0) && scales.len() + sizes.len() == axes.len(),
        "it needs a scale or a size for each axis"
    );
    let own = input.sizes(cx);
    let mut stretches = Vec::new();
    for (index, axis) in axes.into_iter().enumerate() {
        let from = own[axis].clone();
        let scale = scales.get(index).copied();
        let to = match scale {
            Some(scale) => scaled(&from, scale, method)?,
            None => sizes[index].clone(),
        };
        if from != to || scale.is_some_and(|scale| scale != 1.0) {
            cx.require_at_least(&to, 1)?;
            let axis = input.value_axis(axis);
            stretches.push(Stretch {
                axis,
                from,
                to,
                scale,
            });
        }
    }
    // The inner axes go first, while the tensor is still small.
    stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.axis));
    let mut value = input.value;
    for stretch in stretches {
        let operands = position_operands(cx, value, &stretch)?;
        let positions = cx.map_f32(&operands, position(stretch.scale, method.coordinates))?;
        value = read_at(cx, value, &stretch, positions, method)?;
    }
    Ok(input.with_value(cx, value))
}

/// A size times a scale, rounded down. With a few bits in the scale, a product of floats is exact.
fn scaled(size: &Size, scale: f32, method: &Method) -> Result<Size> {
    const UNIT: i64 = 64;

    ensure!(scale > 0.0 && scale < 1e6, "a scale is {scale}");
    let units = scale * UNIT as f32;
    let scaled = match size.fixed() {
        Some(extent) => Size::from((extent as f32 * scale) as i64),
        None if units.fract() == 0.0 => (size * units as i64).div_floor(UNIT),
        None => match exact_divisor(size, scale) {
            Some(divisor) => size.div_floor(divisor),
            None => return Err(size.refusal(&format!("the scale {scale}"))),
        },
    };
    ensure_supported!(
        method.coordinates != "align_corners" || &scaled * UNIT == size * units as i64,
        "align_corners with a fractional size is ambiguous; give sizes"
    );
    Ok(scaled)
}

/// The integer that a scale is the reciprocal of. If that was rounded up, its product with a size
/// reaches each whole number exactly when the quotient does.
fn exact_divisor(size: &Size, scale: f32) -> Option<i64> {
    /// Past this, the product's rounding could reach the next whole number.
    const MAX_SIZE: usize = 1 << 22;

    let divisor = scale.recip().round();
    let is_rounded_up = f64::from(scale) * f64::from(divisor) >= 1.0;
    (divisor.recip() == scale && is_rounded_up && size.extent() <= MAX_SIZE)
        .then_some(divisor as i64)
}

/// `tf_crop_and_resize`, whose region may arrive at run time.
pub(super) fn crop(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    method: &Method,
    extrapolation: f32,
) -> Result<OnnxTensor> {
    cx.choice("keep_aspect_ratio_policy", &["stretch"])?;
    let axes = listed_axes(cx, input.rank())?;
    let sizes = cx.size_list(3)?;
    // The standard scales the region, and ONNX Runtime the whole image.
    ensure_supported!(
        listed_scales(cx, false)?.is_empty(),
        "tf_crop_and_resize with scales is ambiguous; give sizes"
    );
    let region = cx.input(1)?;
    ensure!(
        sizes.len() == axes.len() && region.shape == [2 * axes.len()] && region.dtype.is_float(),
        "it needs a size, a start and an end for each axis"
    );
    let region = cx.cast(region.value, F32)?;
    let fill = cx.constant(F32, &[], &[extrapolation])?;
    let element = cx.element(input.value);
    let fill = cx.cast(fill, element)?;

    let own = input.sizes(cx);
    let mut value = input.value;
    let mut outside = Vec::new();
    for (index, (&axis, to)) in axes.iter().zip(sizes).enumerate() {
        // As in ONNX Runtime, an axis that keeps its size is not cropped.
        if own[axis] == to {
            continue;
        }
        cx.require_at_least(&to, 1)?;
        let stretch = Stretch {
            axis: input.value_axis(axis),
            from: own[axis].clone(),
            to,
            scale: None,
        };
        let mut operands = position_operands(cx, value, &stretch)?.to_vec();
        operands.push(cx.element_at(region, index)?);
        operands.push(cx.element_at(region, axes.len() + index)?);
        let positions = cx.map_f32(&operands, cropped_position())?;
        value = read_at(cx, value, &stretch, positions, method)?;
        let is_outside = x(0).with(Less, 0.0) + (x(1) - 1).apply(ToFloat).with(Less, x(0));
        outside.push(cx.map_i32(&[positions, operands[1]], is_outside)?);
    }
    for is_outside in outside {
        value = cx.map(&[is_outside, fill, value], x(0).select(x(1), x(2)), element)?;
    }
    Ok(input.with_value(cx, value))
}

/// Like [`position`], with the start and the end of the region as two more operands.
fn cropped_position() -> Expr {
    let [at, from, to] = placeholders().map(|integer| integer.apply(ToFloat));
    let [.., start, end] = placeholders::<5>();
    let last = || from.clone() - 1.0;
    let middle = (start.clone() + end.clone()) * 0.5 * last();
    let spread = start.clone() * last() + at * (end - start) * last() / (to - 1.0);
    x(2).with(Equal, 1).select(middle, spread)
}

/// The index of each element of the result, and both lengths.
fn position_operands(
    composer: &mut Composer,
    value: Value,
    stretch: &Stretch,
) -> Result<[Value; 3]> {
    let inner = composer.shape(value).len() - stretch.axis - 1;
    Ok([
        composer.count_up_to(&stretch.to, inner)?,
        composer.size_scalar(&stretch.from)?,
        composer.size_scalar(&stretch.to)?,
    ])
}

fn read_at(
    composer: &mut Composer,
    value: Value,
    stretch: &Stretch,
    positions: Value,
    method: &Method,
) -> Result<Value> {
    let ty = composer.ty(value);
    let axis = stretch.axis;
    let below = || x(0).apply(Floor);
    if method.mode == "linear" {
        let first = composer.map_i32(&[positions], below().apply(ToInt))?;
        let fractions = composer.map_f32(&[positions], x(0) - below())?;
        let sum = Expr::pick(0, axis, x(1)) * (Expr::from(1.0) - x(2))
            + Expr::pick(0, axis, x(1) + 1) * x(2);
        return composer.map_f32(&[value, first, fractions], sum);
    }

    let above = || x(0).apply(Ceil);
    let is_tie = (x(0) - below() - 0.5).apply(Abs).with(LessEqual, TIE_WIDTH);
    let rounded = match method.rounding {
        None => x(2).with(Less, x(1)).select(above(), below()),
        Some("floor") => below(),
        Some("ceil") => above(),
        Some("round_prefer_floor") => is_tie.select(below(), x(0).apply(Round)),
        Some(_) => is_tie.select(above(), x(0).apply(Round)),
    };
    let from = composer.size_scalar(&stretch.from)?;
    let to = composer.size_scalar(&stretch.to)?;
    let nearest = composer.map_i32(&[positions, from, to], rounded.apply(ToInt))?;
    let picked = composer.map(&[value, nearest], Expr::pick(0, axis, x(1)), ty.element)?;
    composer.with_quantization(picked, ty.quantization)
}

/// Where an element of the result is in the input. The operands are its index, and both lengths.
fn position(scale: Option<f32>, coordinates: &str) -> Expr {
    let [at, from, to] = placeholders().map(|integer| integer.apply(ToFloat));
    let scale = scale.map_or(to.clone() / from.clone(), Expr::from);
    let position = match coordinates {
        "align_corners" => at * (from - 1.0) / (to - 1.0),
        "asymmetric" => at / scale,
        "tf_half_pixel_for_nn" => (at + 0.5) / scale,
        _ => (at + 0.5) / scale - 0.5,
    };
    match coordinates {
        "align_corners" | "pytorch_half_pixel" => x(2).with(Equal, 1).select(0.0, position),
        _ => position,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_divisor_gives_the_sizes_of_a_product_of_floats() {
        let greatest = 1 << 22;
        let is_exact =
            |&divisor: &i64| exact_divisor(&greatest.into(), 1.0 / divisor as f32) == Some(divisor);
        let divisors = Vec::from_iter((1..400).filter(is_exact));
        assert!(divisors.contains(&3) && divisors.contains(&300) && !divisors.contains(&41));
        for divisor in divisors {
            for size in (0..1000).chain(greatest - 1000..=greatest) {
                assert_eq!(
                    (size as f32 * (1.0 / divisor as f32)) as i64,
                    size / divisor
                );
            }
        }
    }
}
