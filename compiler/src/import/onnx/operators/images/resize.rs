//! Resizes one axis after the other. Where each element reads from is worked out at build time.
//!
//! Positions take the same steps in `f32` as ONNX Runtime's. Exact fractions would pick another
//! pixel than it does at some ties, such as for 320 to 416.

use super::filters::{self, Antialias};
use super::ranged_resize::{self, Method};
use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::DataType;
use crate::import::onnx::context::{NodeContext, distinct_axes};
use crate::import::onnx::layout::{OnnxTensor, identity};
use crate::import::onnx::schema::AttributeProto;
use crate::ir::{ElementType, Expr, Size, Value};
use crate::limits::table_len;

const COORDINATES: [&str; 7] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

const POLICIES: [&str; 3] = ["stretch", "not_larger", "not_smaller"];

/// So near to the middle between two pixels counts as a tie, since a rounded scale moves a position a
/// little.
pub(super) const TIE_WIDTH: f32 = 1e-6;

/// What becomes of one axis.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub from: usize,
    pub to: usize,
    pub scale: f32,
}

impl Stretch {
    /// Where an element of the result is in the input.
    pub fn source(self, index: usize, coordinates: &str) -> f32 {
        let at = index as f32;
        let from = self.from as f32;
        let to = self.to as f32;
        match coordinates {
            "align_corners" | "pytorch_half_pixel" if self.to == 1 => 0.0,
            "align_corners" => at * (from - 1.0) / (to - 1.0),
            "asymmetric" => at / self.scale,
            "tf_half_pixel_for_nn" => (at + 0.5) / self.scale,
            "half_pixel_symmetric" => {
                let offset = from / 2.0 * (1.0 - to / (self.scale * from));
                (f64::from(offset) + (f64::from(at) + 0.5) / f64::from(self.scale) - 0.5) as f32
            }
            _ => (at + 0.5) / self.scale - 0.5,
        }
    }
}

pub(super) fn listed_axes(cx: &mut NodeContext<'_, '_>, rank: usize) -> Result<Vec<usize>> {
    cx.int_list("axes")?
        .map_or(Ok(identity(rank)), |axes| distinct_axes(&axes, rank))
}

pub(super) fn listed_scales(cx: &mut NodeContext<'_, '_>, is_old: bool) -> Result<Vec<f32>> {
    if let Some(attribute) = cx.attribute("scales", AttributeProto::FLOATS)? {
        return Ok(attribute.floats.clone());
    }
    let scales = cx.constant_input(if is_old { 1 } else { 2 })?;
    Ok(scales
        .into_iter()
        .map(|scale| f64::from(scale) as f32)
        .collect())
}

fn stretches(
    cx: &mut NodeContext<'_, '_>,
    shape: &[usize],
    is_old: bool,
) -> Result<Vec<(usize, Stretch)>> {
    let axes = listed_axes(cx, shape.len())?;
    let mut scales = listed_scales(cx, is_old)?;
    let mut sizes: Vec<_> = cx
        .size_list(3)?
        .iter()
        .map(|size| count(size.at_greatest()))
        .collect::<Result<_>>()?;
    let policy = cx.choice("keep_aspect_ratio_policy", &POLICIES)?;
    ensure!(
        [scales.len(), sizes.len()].contains(&0) && scales.len() + sizes.len() == axes.len(),
        "it needs a scale or a size for each axis"
    );
    let extents = || axes.iter().map(|&axis| shape[axis] as f32);
    if sizes.is_empty() {
        sizes = extents()
            .zip(&scales)
            .map(|(extent, scale)| (extent * scale) as usize)
            .collect();
    } else {
        scales = extents()
            .zip(&sizes)
            .map(|(extent, &size)| size as f32 / extent)
            .collect();
        let choose = if policy == "not_larger" {
            f32::min
        } else {
            f32::max
        };
        if policy != "stretch"
            && let Some(scale) = scales.iter().copied().reduce(choose)
        {
            (scales, sizes) = extents()
                .map(|extent| (scale, (extent * scale).round() as usize))
                .unzip();
        }
    }
    ensure!(!sizes.contains(&0), "its result has no elements");
    let stretch = |((&axis, to), scale)| {
        Ok((
            axis,
            Stretch {
                from: shape[axis],
                to: table_len(to)?,
                scale,
            },
        ))
    };
    axes.iter().zip(sizes).zip(scales).map(stretch).collect()
}

/// The index that a position is rounded to.
fn nearest(position: f32, rounding: &str) -> i32 {
    let is_tie = (position - position.floor() - 0.5).abs() <= TIE_WIDTH;
    let rounded = match rounding {
        "floor" => position.floor(),
        "ceil" => position.ceil(),
        "round_prefer_floor" if is_tie => position.floor(),
        "round_prefer_ceil" if is_tie => position.ceil(),
        _ => position.round(),
    };
    rounded as i32
}

/// The weight of an element at a distance below 2.
pub(super) fn cubic(distance: f32, a: f32) -> f32 {
    if distance <= 1.0 {
        ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
    } else {
        ((a * distance - 5.0 * a) * distance + 8.0 * a) * distance - 4.0 * a
    }
}

/// The consecutive elements that one result is the weighted sum of. Without weights, it is a copy
/// of the first.
struct Taps {
    first: i32,
    weights: Vec<f32>,
}

/// Four taps around a position. `len` is the input's length if taps outside it are to be left out.
fn cubic_taps(position: f32, a: f32, len: Option<usize>) -> Taps {
    let below = position.floor() as i32;
    let fraction = position - position.floor();
    let weights = [-1, 0, 1, 2].map(|tap| match len {
        Some(len) if !(0..len as i32).contains(&below.saturating_add(tap)) => 0.0,
        _ => cubic((fraction - tap as f32).abs(), a),
    });
    let total: f32 = weights.iter().sum();
    Taps {
        first: below - 1,
        weights: weights.map(|weight| weight / total).to_vec(),
    }
}

/// Resizes one axis, with an entry of `taps` for each result. Past an edge, the edge repeats.
fn interpolate(
    cx: &mut NodeContext<'_, '_>,
    value: Value,
    axis: usize,
    taps: &[Taps],
) -> Result<Value> {
    let inner = cx.shape(value).len() - axis - 1;
    let mut operands = vec![value, cx.table(taps.iter().map(|taps| taps.first), inner)?];
    let shape = cx.shape(operands[1]);
    let mut sum = None;
    for tap in 0..taps[0].weights.len() {
        let weights: Vec<_> = taps.iter().map(|taps| taps.weights[tap]).collect();
        operands.push(cx.constant(ElementType::F32, &shape, &weights)?);
        let term = Expr::pick(0, axis, x(1) + tap as i32) * x(2 + tap);
        sum = Some(sum.map_or(term.clone(), |sum| sum + term));
    }
    let ty = cx.ty(value);
    let result = cx.map(
        &operands,
        sum.unwrap_or(Expr::pick(0, axis, x(1))),
        ty.element,
    )?;
    if ty.quantization.is_some() {
        cx.with_quantization(result, ty.quantization)
    } else {
        Ok(result)
    }
}

/// Whether an axis changes whose size is ranged, before or after.
fn resizes_a_range(cx: &mut NodeContext<'_, '_>, input: &OnnxTensor, is_old: bool) -> Result<bool> {
    let own = input.sizes(cx);
    let axes = listed_axes(cx, input.rank())?;
    let scales = listed_scales(cx, is_old)?;
    let sizes = cx.size_list(3)?;
    let keeps_aspect = cx.choice("keep_aspect_ratio_policy", &POLICIES)? != "stretch";
    let is_scaled = |(&axis, &scale): (&usize, &f32)| own[axis].is_ranged() && scale != 1.0;
    let is_sized = |(&axis, size): (&usize, &Size)| {
        (own[axis].is_ranged() || size.is_ranged()) && (own[axis] != *size || keeps_aspect)
    };
    Ok(axes.iter().zip(&scales).any(is_scaled) || axes.iter().zip(&sizes).any(is_sized))
}

/// Also `Upsample`.
pub(super) fn resize(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let is_old = cx.node.operator == "Upsample" || cx.opset() < 11;
    let mode = cx.choice("mode", &["nearest", "linear", "cubic"])?;
    let coordinates = if is_old {
        "asymmetric"
    } else {
        cx.choice("coordinate_transformation_mode", &COORDINATES)?
    };
    let rounding = cx.choice(
        "nearest_mode",
        &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    )?;
    let a = cx.float("cubic_coeff_a", -0.75)?;
    let stays_inside = cx.flag("exclude_outside", false)?;
    let antialias = cx.flag("antialias", false)? && mode != "nearest";
    let extrapolation = cx.float("extrapolation_value", 0.0)?;
    // The region only counts in `tf_crop_and_resize`.
    cx.optional_binding(1);
    let crops = coordinates == "tf_crop_and_resize";
    let input = if mode == "nearest" && !crops {
        cx.stored_input(0)?
    } else {
        cx.input(0)?
    };
    let interpolates_integers = mode != "nearest" && input.dtype != DataType::F32;
    // ONNX Runtime has no kernel for the others.
    ensure_supported!(
        !interpolates_integers || antialias || (mode == "linear" && input.dtype != DataType::I32),
        "{mode} interpolation of {} is not implemented",
        input.dtype
    );

    let method = Method {
        mode,
        coordinates,
        rounding: (!is_old).then_some(rounding),
    };
    let needs_tables = antialias || interpolates_integers || mode == "cubic";
    if crops {
        ensure_supported!(
            !needs_tables,
            "tf_crop_and_resize is not implemented with antialias, a cubic mode or linear bytes"
        );
        return ranged_resize::crop(cx, &input, &method, extrapolation);
    }
    let is_ranged = cx.ty(input.value).is_ranged() || cx.size_list(3)?.iter().any(Size::is_ranged);
    if is_ranged && (!needs_tables || resizes_a_range(cx, &input, is_old)?) {
        ensure_supported!(
            !antialias && !interpolates_integers,
            "antialias and interpolating bytes are not implemented for a range"
        );
        return ranged_resize::resize(cx, &input, &method);
    }
    let mut stretches = stretches(cx, &input.shape, is_old)?;
    stretches.retain(|(_, stretch)| stretch.scale != 1.0);
    // ONNX Runtime then copies, and the standard interpolates.
    ensure_supported!(
        stretches.is_empty()
            || stretches
                .iter()
                .any(|(_, stretch)| stretch.from != stretch.to),
        "scales that change no size are ambiguous; give sizes"
    );
    for (_, Stretch { from, to, scale }) in &stretches {
        // ONNX Runtime rounds such a length before it aligns the corners, and the standard does
        // not.
        let is_whole = (*from as f32 * scale - *to as f32).abs() < 1e-3 * scale.max(1.0);
        ensure_supported!(
            coordinates != "align_corners" || is_whole,
            "align_corners with a fractional size is ambiguous; give sizes"
        );
    }
    if antialias {
        let kernel = Antialias {
            cubic: (mode == "cubic").then_some(a),
            stays_inside,
        };
        let value = filters::antialiased(cx, &input, stretches, coordinates, kernel)?;
        return Ok(input.with_value(cx, value));
    }
    if interpolates_integers {
        return filters::linear_bytes(cx, &input, &stretches, coordinates);
    }
    // The inner axes go first, while the tensor is still small.
    stretches.sort_by_key(|&(axis, _)| std::cmp::Reverse(input.value_axis(axis)));
    let mut value = input.value;
    for (axis, stretch @ Stretch { from, to, scale }) in stretches {
        let tap = |index| {
            let at = stretch.source(index, coordinates);
            let copy = |rounding| Taps {
                first: nearest(at, rounding),
                weights: Vec::new(),
            };
            let fraction = at - at.floor();
            match mode {
                "linear" => Taps {
                    first: at.floor() as i32,
                    weights: vec![1.0 - fraction, fraction],
                },
                "cubic" => cubic_taps(at, a, stays_inside.then_some(from)),
                _ if is_old && scale < 1.0 => copy("ceil"),
                _ if is_old => copy("floor"),
                _ => copy(rounding),
            }
        };
        value = interpolate(
            cx,
            value,
            input.value_axis(axis),
            &(0..to).map(tap).collect::<Vec<_>>(),
        )?;
    }
    Ok(input.with_value(cx, value))
}
