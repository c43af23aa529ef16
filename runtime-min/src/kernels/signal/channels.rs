//! The channels of a filter bank: their sums, and the roots of those.

use crate::memory::{Entries, Memory, Place, required};

/// Weighted sums over bands of a row of `u32`, as `u64` that wrap.
#[derive(Clone, Copy, Debug)]
pub struct FilterBank {
    /// The row.
    pub input: Place,
    /// The number of its elements.
    pub bins: usize,
    /// The `i32` weights of one band after the other.
    pub weights: Place,
    /// The number of those.
    pub taps: usize,
    /// Two `u32` for each band: the index of its first element, and its length.
    pub bands: Entries,
    /// An arena offset.
    pub output: usize,
}

/// Computes a [`FilterBank`].
pub fn filter_bank(layer: &FilterBank, memory: &mut Memory<'_>) {
    let bands = memory.table::<[u32; 2]>(layer.bands.offset, layer.bands.len);
    let (sums, operands) = memory.split::<i64>(layer.output, bands.len());
    let bins = operands.get::<u32>(layer.input, layer.bins);
    let mut later_weights = operands.get::<i32>(layer.weights, layer.taps);
    for (sum, &[start, len]) in sums.iter_mut().zip(bands) {
        let weights = required(later_weights.split_off(..len as usize));
        let taps = required(bins.get(start as usize..)).iter().zip(weights);
        *sum = taps.fold(0, |sum: i64, (&bin, &weight)| {
            sum.wrapping_add(i64::from(bin) * i64::from(weight))
        });
    }
}

/// From `u64` to the `u32` nearest to their roots. That of a number below 2^32 saturates to 16 bits.
#[derive(Clone, Copy, Debug)]
pub struct SquareRoots {
    /// The squares.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
}

/// Computes [`SquareRoots`].
pub fn square_roots(layer: &SquareRoots, memory: &mut Memory<'_>) {
    let (roots, operands) = memory.split::<u32>(layer.output, layer.len);
    let squares = operands.get::<u64>(layer.input, layer.len);
    for (root, &square) in roots.iter_mut().zip(squares) {
        let (floor, greatest) = match u32::try_from(square) {
            Ok(narrow) => (narrow.isqrt(), u16::MAX.into()),
            Err(_) => (square.isqrt() as u32, u32::MAX),
        };
        // (floor + 1/2)² lies between this product and the next integer.
        let is_past_half = square > u64::from(floor) * (u64::from(floor) + 1);
        *root = floor + u32::from(is_past_half && floor < greatest);
    }
}
