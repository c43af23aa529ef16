//! Resizes one axis after the other. Where each element reads from is worked out at build time.
//!
//! Positions take the same steps in `f32` as ONNX Runtime's. Exact fractions would pick another pixel than it does
//! at some ties, such as for 320 to 416.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::DataType;
use crate::import::onnx::layer::{Layer, distinct_axes};
use crate::import::onnx::layout::{Tensor, identity};
use crate::import::onnx::schema::AttributeProto;
use crate::ir::{ElementType, Expr, Value};
use crate::limits::table_len;

const COORDINATES: [&str; 6] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
];

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Stretch {
    from: usize,
    to: usize,
    scale: f32,
}

impl Stretch {
    /// Where an element of the result is in the input.
    fn source(self, index: usize, coordinates: &str) -> f32 {
        let (at, from, to) = (index as f32, self.from as f32, self.to as f32);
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

fn stretches(
    layer: &mut Layer<'_, '_>,
    shape: &[usize],
    is_old: bool,
) -> Result<Vec<(usize, Stretch)>> {
    let axes = layer
        .int_list("axes")?
        .map_or(Ok(identity(shape.len())), |axes| {
            distinct_axes(&axes, shape.len())
        })?;
    let mut scales: Vec<_> = match layer.attribute("scales", AttributeProto::FLOATS)? {
        Some(attribute) => attribute.floats.clone(),
        None => layer
            .numbers(if is_old { 1 } else { 2 })?
            .into_iter()
            .map(|it| f64::from(it) as f32)
            .collect(),
    };
    let mut sizes: Vec<_> = layer
        .integers(3)?
        .into_iter()
        .map(count)
        .collect::<Result<_>>()?;
    let policy = layer.choice(
        "keep_aspect_ratio_policy",
        &["stretch", "not_larger", "not_smaller"],
    )?;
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
        if let Some(scale) = scales
            .iter()
            .copied()
            .reduce(if policy == "not_larger" {
                f32::min
            } else {
                f32::max
            })
            .filter(|_| policy != "stretch")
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
    /// So near to the middle between two pixels counts as a tie, since a rounded scale moves a position a little.
    const TIE_WIDTH: f32 = 1e-6;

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
fn cubic(distance: f32, a: f32) -> f32 {
    if distance <= 1.0 {
        ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
    } else {
        ((a * distance - 5.0 * a) * distance + 8.0 * a) * distance - 4.0 * a
    }
}

/// Each result is the weighted sum of neighbours from a first one on. Past an edge, the edge repeats.
fn interpolate(
    layer: &mut Layer<'_, '_>,
    value: Value,
    axis: usize,
    taps: &[(i32, Vec<f32>)],
) -> Result<Value> {
    let inner = layer.shape(value).len() - axis - 1;
    let mut operands = vec![
        value,
        layer.table(taps.iter().map(|(first, _)| *first), inner)?,
    ];
    let (shape, mut sum) = (layer.shape(operands[1]), None);
    for tap in 0..taps[0].1.len() {
        let weights: Vec<_> = taps.iter().map(|(_, weights)| weights[tap]).collect();
        operands.push(layer.constant(ElementType::F32, &shape, &weights)?);
        let term = Expr::pick(0, axis, x(1) + tap as i32) * x(2 + tap);
        sum = Some(sum.map_or(term.clone(), |sum| sum + term));
    }
    let ty = layer.ty(value);
    let result = layer.map(
        &operands,
        sum.unwrap_or(Expr::pick(0, axis, x(1))),
        ty.element,
    )?;
    if ty.quantization.is_some() {
        layer.quantized(result, ty.quantization)
    } else {
        Ok(result)
    }
}

/// Also `Upsample`.
pub(super) fn resize(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let is_old = layer.node.operator == "Upsample" || layer.opset() < 11;
    let mode = layer.choice("mode", &["nearest", "linear", "cubic"])?;
    let coordinates = if is_old {
        "asymmetric"
    } else {
        layer.choice("coordinate_transformation_mode", &COORDINATES)?
    };
    let rounding = layer.choice(
        "nearest_mode",
        &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    )?;
    let (a, stays_inside) = (
        layer.float("cubic_coeff_a", -0.75)?,
        layer.flag("exclude_outside", false)?,
    );
    layer.only("antialias", 0)?;
    // This and the region only count in `tf_crop_and_resize`.
    layer.ignore("extrapolation_value");
    layer.optional_held(1);
    let input = if mode == "nearest" {
        layer.moved(0)?
    } else {
        layer.input(0)?
    };
    ensure_supported!(
        mode == "nearest" || input.dtype == DataType::F32,
        "interpolating integers is not implemented"
    );

    let mut stretches = stretches(layer, &input.shape, is_old)?;
    // The inner axes go first, while the tensor is still small.
    stretches.retain(|(_, stretch)| stretch.scale != 1.0);
    // ONNX Runtime then copies, and the standard interpolates.
    ensure_supported!(
        stretches.is_empty()
            || stretches
                .iter()
                .any(|(_, stretch)| stretch.from != stretch.to),
        "scales that change no size are ambiguous; give sizes"
    );
    stretches.sort_by_key(|&(axis, _)| std::cmp::Reverse(input.place(axis)));
    let mut value = input.value;
    for (axis, stretch @ Stretch { from, to, scale }) in stretches {
        // ONNX Runtime rounds such a length before it aligns the corners, and the standard does not.
        let is_whole = (from as f32 * scale - to as f32).abs() < 1e-3 * scale.max(1.0);
        ensure_supported!(
            coordinates != "align_corners" || is_whole,
            "align_corners with a fractional size is ambiguous; give sizes"
        );
        let tap = |index| {
            let at = stretch.source(index, coordinates);
            let (below, part) = (at.floor() as i32, at - at.floor());
            match mode {
                "linear" => (below, vec![1.0 - part, part]),
                "cubic" => {
                    let counts = |tap: i32| {
                        !stays_inside || (0..from as i32).contains(&below.saturating_add(tap))
                    };
                    let weights = [-1, 0, 1, 2].map(|tap| {
                        if counts(tap) {
                            cubic((part - tap as f32).abs(), a)
                        } else {
                            0.0
                        }
                    });
                    (
                        below - 1,
                        weights
                            .map(|weight| weight / weights.iter().sum::<f32>())
                            .to_vec(),
                    )
                }
                _ if is_old => (
                    nearest(at, if scale < 1.0 { "ceil" } else { "floor" }),
                    Vec::new(),
                ),
                _ => (nearest(at, rounding), Vec::new()),
            }
        };
        value = interpolate(
            layer,
            value,
            input.place(axis),
            &(0..to).map(tap).collect::<Vec<_>>(),
        )?;
    }
    Ok(input.with(layer, value))
}
