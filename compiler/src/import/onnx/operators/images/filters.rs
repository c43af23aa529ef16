//! The forms of `Resize` that have many taps, or integer results: with `antialias`, and on bytes.
//!
//! Bytes take the same steps as in ONNX Runtime, since each step rounds.

use std::ops::Range;

use super::resize::{Stretch, cubic};
use crate::compose::vision::AxisTaps;
use crate::compose::{Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::layout::{OnnxTensor, channels_last, identity};
use crate::ir::BinaryOp::{Add, ShiftRight};
use crate::ir::ElementType::{F32, I32, U8};
use crate::ir::UnaryOp::ToInt;
use crate::ir::{Size, Value};
use crate::limits::table_len;
use crate::{Error, Result};

/// A kernel that widens as the image shrinks, so that every pixel counts.
#[derive(Clone, Copy)]
pub(super) struct Antialias {
    /// The coefficient of a cubic kernel. Without one it is linear.
    pub cubic: Option<f32>,
    /// Whether taps outside the image are left out. Otherwise they read its edge.
    pub stays_inside: bool,
}

/// The consecutive pixels that one result is the weighted sum of.
struct Footprint {
    first: usize,
    weights: Vec<f32>,
}

impl Antialias {
    /// How far the kernel reaches from a position, in pixels of the input.
    fn reach(self, scale: f32) -> f32 {
        let plain = if self.cubic.is_some() { 2.0 } else { 1.0 };
        plain * (1.0 / scale).max(1.0)
    }

    fn weight(self, distance: f32) -> f32 {
        match self.cubic {
            Some(a) if distance < 1.0 => cubic(distance, a),
            // With the factor last, the weights for bytes round as ONNX Runtime's do.
            Some(a) if distance < 2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
            None if distance < 1.0 => 1.0 - distance,
            _ => 0.0,
        }
    }

    fn footprint(self, position: f32, stretch: Stretch) -> Footprint {
        let reach = self.reach(stretch.scale);
        let shrinking = 1.0 / (1.0 / stretch.scale).max(1.0);
        let centre = position + 0.5;
        let [start, end] = [-reach, reach].map(|side| (centre + side + 0.5).floor() as i64);
        let inside = |pixel: i64| pixel.clamp(0, stretch.from as i64 - 1) as usize;
        let first = inside(start);
        let mut weights = vec![0.0; inside(end.max(start + 1) - 1) + 1 - first];
        let mut total = 0.0;
        for pixel in start..end {
            if !self.stays_inside || inside(pixel) as i64 == pixel {
                let weight = self.weight(((pixel as f32 - centre + 0.5) * shrinking).abs());
                weights[inside(pixel) - first] += weight;
                total += weight;
            }
        }
        let factor = if total == 0.0 { 1.0 } else { 1.0 / total };
        weights.iter_mut().for_each(|weight| *weight *= factor);
        Footprint { first, weights }
    }
}

/// `stretches` has the file's axes.
pub(super) fn antialiased(
    composer: &mut Composer,
    input: &OnnxTensor,
    mut stretches: Vec<(usize, Stretch)>,
    coordinates: &str,
    kernel: Antialias,
) -> Result<Value> {
    /// Of the weights for bytes.
    const FRACTION_BITS: i32 = 22;

    // ONNX Runtime clamps an `i8` to be at least 0.
    ensure_supported!(
        matches!(input.dtype, DataType::F32 | DataType::U8),
        "antialias is implemented only for f32 and u8"
    );
    let has_bytes = input.dtype == DataType::U8;
    if has_bytes {
        stretches.sort_by_key(|&(axis, _)| std::cmp::Reverse(axis));
    } else {
        // An outer axis has whole rows for vectors, so it goes first, while the tensor is large.
        stretches.sort_by_key(|&(axis, _)| input.value_axis(axis));
    }
    let mut value = input.value;
    for (axis, stretch) in stretches {
        // ONNX Runtime then copies along that axis, and the standard interpolates.
        ensure_supported!(
            stretch.from != stretch.to,
            "antialias with a scale that changes no size is ambiguous; give sizes"
        );
        ensure!(stretch.scale > 0.0, "a scale is {}", stretch.scale);
        table_len((2.0 * kernel.reach(stretch.scale) * stretch.to as f32) as usize)?;
        let positions = (0..stretch.to).map(|index| stretch.source(index, coordinates));
        let footprints = Vec::from_iter(positions.map(|at| kernel.footprint(at, stretch)));
        let unit = has_bytes.then_some((1 << FRACTION_BITS) as f32);
        let axis = input.value_axis(axis);
        let place = Place {
            rank: input.rank(),
            axis,
            len: stretch.from,
            pitch: 1,
        };
        let taps = tables(composer, &footprints, place, unit)?;
        value = weighted_sums(composer, value, axis, &[taps])?;
        if has_bytes {
            let rounded = (x(0) + (1 << (FRACTION_BITS - 1))).with(ShiftRight, FRACTION_BITS);
            value = composer.map(&[value], rounded, U8)?;
        }
    }
    Ok(value)
}

/// Linear interpolation along two or three axes at once, cut toward zero. `stretches` has the file's axes.
pub(super) fn linear_bytes(
    composer: &mut Composer,
    input: &OnnxTensor,
    stretches: &[(usize, Stretch)],
    coordinates: &str,
) -> Result<OnnxTensor> {
    /// A pixel, in the positions of images whose channels come last in the file.
    const FIXED_ONE: i32 = 1024;

    let rank = input.rank();
    let are_within = |axes: Range<usize>| stretches.iter().all(|(axis, _)| axes.contains(axis));
    let spatial = match rank {
        2 | 3 => 0..rank,
        4 | 5 if are_within(2..rank) => 2..rank,
        4 if are_within(1..3) => 1..3,
        _ => {
            return Err(Error::unsupported(
                "interpolating bytes is implemented only for the spatial axes of images",
            ));
        }
    };
    let unit = (spatial.start == 1).then_some(FIXED_ONE as f32);
    // In both orders, the spatial axes are stored next to each other.
    let order = if spatial.start == 2 && input.order == channels_last(rank) {
        channels_last(rank)
    } else {
        identity(rank)
    };
    let value = input.value_in_order(composer, &order)?;
    let images = OnnxTensor::new(composer, value, input.dtype, order);
    let first = images.value_axis(spatial.start);
    let mut sizes = composer.sizes(value);
    let image = &mut sizes[first..][..spatial.len()];
    let count = Size::product(&*image);
    if count.is_ranged() {
        return Err(count.refusal("it"));
    }
    image.fill(Size::ONE);
    image[0] = count;
    let mut pixels = composer.reshape(value, sizes)?;
    if unit.is_none() {
        pixels = composer.cast(pixels, F32)?;
    }

    let mut axes = Vec::new();
    for axis in spatial.clone() {
        let from = input.shape[axis];
        let positions = match stretches.iter().find(|(own, _)| *own == axis) {
            Some((_, own)) => Vec::from_iter((0..own.to).map(|at| own.source(at, coordinates))),
            None => Vec::from_iter((0..table_len(from)?).map(|at| at as f32)),
        };
        let footprints = Vec::from_iter(positions.iter().map(|&at| neighbours(at, from, unit)));
        let place = Place {
            rank,
            axis: images.value_axis(axis),
            len: from,
            pitch: input.shape[axis + 1..spatial.end].iter().product(),
        };
        axes.push(tables(composer, &footprints, place, unit)?);
    }
    let sums = weighted_sums(composer, pixels, first, &axes)?;
    let cut = match unit {
        Some(_) => x(0) / (FIXED_ONE * FIXED_ONE),
        None => x(0).apply(ToInt),
    };
    let bytes = composer.map(&[sums], cut, composer.element(value))?;
    Ok(images.with_value(composer, bytes))
}

/// The two pixels around a position, which is first cut to a multiple of `1 / unit`.
fn neighbours(position: f32, len: usize, unit: Option<f32>) -> Footprint {
    let last = (len - 1) as f32;
    let inside = position.min(last).max(0.0);
    let position = unit.map_or(inside, |unit| (inside * unit).floor() / unit);
    let before = position.floor();
    let weights = if before == last {
        vec![0.5; 2]
    } else {
        vec![before + 1.0 - position, position - before]
    };
    let first = before as usize;
    Footprint { first, weights }
}

/// Where a resized axis is.
struct Place {
    /// Of the tensor.
    rank: usize,
    axis: usize,
    /// Before it is resized.
    len: usize,
    /// What a step along it adds to the index that is picked.
    pitch: usize,
}

/// With a `unit`, the weights are whole numbers of which so many make 1.
fn tables(
    composer: &mut Composer,
    footprints: &[Footprint],
    place: Place,
    unit: Option<f32>,
) -> Result<AxisTaps> {
    let lengths = footprints.iter().map(|footprint| footprint.weights.len());
    let taps = lengths.max().unwrap_or(1);
    let mut offsets = Vec::with_capacity(table_len(taps * footprints.len())?);
    let mut weights = Vec::new();
    for tap in 0..taps {
        for footprint in footprints {
            let weight = footprint.weights.get(tap);
            let pixel = (footprint.first + tap).min(place.len - 1);
            offsets.push(weight.map_or(-1, |_| (pixel * place.pitch) as i32));
            weights.push(weight.copied().unwrap_or(0.0));
        }
    }
    // The tables have one more axis than the value, for their taps.
    let mut shape = vec![1; 1 + place.rank];
    shape[0] = taps;
    shape[1 + place.axis] = footprints.len();
    let weights = match unit {
        Some(unit) => {
            let whole = weights.iter().map(|weight| (weight * unit).round() as i32);
            composer.constant(I32, &shape, &Vec::from_iter(whole))?
        }
        None => composer.constant(F32, &shape, &weights)?,
    };
    Ok(AxisTaps {
        offsets: composer.constant(I32, &shape, &offsets)?,
        weights: Some(weights),
        // A weight of 0 would make NaN of an infinity.
        has_gaps: unit.is_none() && offsets.contains(&-1),
    })
}

fn weighted_sums(
    composer: &mut Composer,
    value: Value,
    axis: usize,
    axes: &[AxisTaps],
) -> Result<Value> {
    let sums = composer.combine_taps(value, axis, axes, Add)?;
    composer.reshape(sums, &composer.sizes(sums)[1..])
}
