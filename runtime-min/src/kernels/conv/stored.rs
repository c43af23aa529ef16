//! Widens a tap's stored integers to floats, in registers.

use bytemuck::cast;

use crate::simd::{LANES, Simd};

/// An integer that is added to the bits of this float is added to its value.
const FLOAT_BASE: f32 = 1.5 * (1 << 23) as f32;

/// What [`centred`] needs of a panel's zero points.
#[cfg_attr(optimized, inline(always))]
pub(super) fn offsets<S: Simd>(simd: S, zero_points: [f32; LANES]) -> S::Vector {
    simd.vector(cast(zero_points.map(|zero| -FLOAT_BASE - zero)))
}

/// A byte or a nibble for each lane, less its zero point.
#[cfg_attr(optimized, inline(always))]
pub(super) fn centred<S: Simd, const BYTES: usize>(
    simd: S,
    stored: [u8; BYTES],
    offsets: S::Vector,
) -> S::Vector {
    let integers = if BYTES == LANES {
        simd.widen(cast(stored))
    } else {
        nibbles(simd, cast(stored))
    };
    let based = simd.add(integers, simd.splat_float(FLOAT_BASE));
    simd.add_floats(based, offsets)
}

#[cfg_attr(optimized, inline(always))]
fn nibbles<S: Simd>(simd: S, [low, high]: [u32; 2]) -> S::Vector {
    /// What moves each nibble of a word to the top, from where a shift extends its sign.
    const TO_TOP: [i32; LANES / 2] = [28, 24, 20, 16, 12, 8, 4, 0];

    let words = simd.vector(cast([[low; LANES / 2], [high; LANES / 2]]));
    let at_top = simd.shift_left(words, simd.vector(cast([TO_TOP; 2])));
    simd.shift_right(at_top, simd.splat(28))
}
