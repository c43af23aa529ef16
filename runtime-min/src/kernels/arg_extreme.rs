//! The index of the greatest or the least element along an axis.

use bytemuck::cast;

use super::product;
use crate::memory::{Memory, Place, require};
use crate::simd::{self, LANES, Simd, SimdTask, VECTOR_BYTES};

/// Searches the middle axis of `[outer, len, inner]`. Of equal elements the first wins. A NaN wins
/// at index 0, and loses anywhere else.
#[derive(Clone, Copy, Debug)]
pub struct ArgExtreme {
    /// The elements. Up to a vector past them is read.
    pub input: Place,
    /// The arena offset of `[outer, inner]` indices, as `i32`.
    pub output: usize,
    /// `[outer, len, inner]`.
    pub extents: [usize; 3],
    /// What makes the winner the greatest element by an exclusive or: 0 or, for the least, all bits.
    /// For `i8` the top bit of the byte is inverted in either.
    pub flip: i32,
}

impl ArgExtreme {
    /// Of an axis. An index then fits a lane beside a byte.
    pub const MAX_LEN: usize = 1 << INDEX_BITS;
}

const INDEX_BITS: i32 = 23;

/// Runs an [`ArgExtreme`] over floats.
pub fn arg_extreme_f32(layer: &ArgExtreme, memory: &mut Memory<'_>) {
    simd::run(Search::<4>::new(layer, memory));
}

/// Runs an [`ArgExtreme`] over bytes.
pub fn arg_extreme_8bit(layer: &ArgExtreme, memory: &mut Memory<'_>) {
    simd::run(Search::<1>::new(layer, memory));
}

/// A layer whose extents have been checked. Its elements have `SIZE` bytes.
struct Search<const SIZE: usize> {
    input: *const u8,
    output: *mut i32,
    extents: [usize; 3],
    flip: i32,
}

impl<const SIZE: usize> SimdTask for Search<SIZE> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let [outer, len, inner] = self.extents;
        for block in 0..outer {
            // SAFETY: `new` checked `outer` blocks, a vector after them, and their results.
            unsafe {
                let input = self.input.add(block * len * inner * SIZE);
                let output = self.output.add(block * inner);
                if inner > 1 {
                    self.in_columns(simd, input, output);
                } else if SIZE == 1 {
                    output.write(self.in_row_of_bytes(simd, input));
                } else {
                    output.write(self.in_row_of_floats(simd, input));
                }
            }
        }
    }
}

impl<const SIZE: usize> Search<SIZE> {
    fn new(layer: &ArgExtreme, memory: &mut Memory<'_>) -> Self {
        let [outer, len, inner] = layer.extents;
        require((1..=ArgExtreme::MAX_LEN).contains(&len) && inner > 0);
        let bytes = product([outer, len, inner, SIZE]);
        Self {
            input: memory.source(layer.input, bytes.saturating_add(VECTOR_BYTES)),
            output: memory.aligned_target(layer.output, product([outer, inner])),
            extents: layer.extents,
            flip: layer.flip,
        }
    }

    /// For a vector's worth of elements: an `i32` that is higher for a better one, and `nan` for NaN.
    ///
    /// # Safety
    ///
    /// `elements` points to a vector's worth of readable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn scores<S: Simd>(&self, simd: S, elements: *const u8, nan: i32) -> S::Vector {
        let flip = simd.splat(self.flip);
        if SIZE == 1 {
            // SAFETY: the caller's promise.
            let bytes = unsafe { elements.cast::<[u8; LANES]>().read() };
            return simd.xor(simd.widen_unsigned(bytes), flip);
        }
        // SAFETY: the caller's promise.
        let bits = unsafe { simd.load(elements) };
        let magnitude = simd.and(bits, simd.splat(i32::MAX));
        let negated = simd.sub(simd.splat(0), magnitude);
        let score = simd.xor(simd.select(bits, negated, magnitude), flip);
        let is_nan = simd.add(simd.splat_float(f32::INFINITY), negated);
        simd.select(is_nan, simd.splat(nan), score)
    }

    /// Gives each lane a column of a block.
    ///
    /// # Safety
    ///
    /// `block` has a block of elements and a vector after them, and `results` has `inner` indices.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn in_columns<S: Simd>(&self, simd: S, block: *const u8, results: *mut i32) {
        let [_, len, inner] = self.extents;
        for column in (0..inner).step_by(LANES) {
            // SAFETY: the caller's promise; each vector starts inside the block.
            unsafe {
                let top = block.add(column * SIZE);
                let mut best = Best {
                    scores: self.scores(simd, top, i32::MAX),
                    indices: simd.splat(0),
                };
                for row in 1..len {
                    let scores = self.scores(simd, top.add(row * inner * SIZE), i32::MIN);
                    best.offer(simd, scores, simd.splat(row as i32));
                }
                let to = results.add(column).cast();
                let room = (inner - column) * size_of::<i32>();
                simd.store(to, best.indices, 0..VECTOR_BYTES, room);
            }
        }
    }

    /// Each score has its index in the low bits, inverted so that the first is the highest.
    ///
    /// # Safety
    ///
    /// `row` has `len` bytes and a vector after them.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn in_row_of_bytes<S: Simd>(&self, simd: S, row: *const u8) -> i32 {
        const INDEX_MASK: i32 = (1 << INDEX_BITS) - 1;

        let [_, len, _] = self.extents;
        let mut best = simd.splat(i32::MIN);
        let mut indices = lane_numbers(simd);
        let mut done = 0;
        while done < len {
            // SAFETY: the caller's promise; the vector starts inside the row.
            let scores = unsafe { self.scores(simd, row.add(done), 0) };
            let shifted = simd.shift_left(scores, simd.splat(INDEX_BITS));
            let keys = simd.add(shifted, simd.xor(indices, simd.splat(INDEX_MASK)));
            best = simd.max(best, before(simd, len, indices, keys));
            indices = simd.add(indices, simd.splat(LANES as i32));
            done += LANES;
        }
        !greatest_lane(simd, best) & INDEX_MASK
    }

    /// # Safety
    ///
    /// `row` has `len` floats and a vector after them.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn in_row_of_floats<S: Simd>(&self, simd: S, row: *const u8) -> i32 {
        let [_, len, _] = self.extents;
        let mut indices = lane_numbers(simd);
        // SAFETY: the caller's promise.
        let (first, scores) = unsafe {
            let first = row.cast::<f32>().read_unaligned();
            (first, self.scores(simd, row, i32::MIN))
        };
        let mut best = Best {
            scores: before(simd, len, indices, scores),
            indices,
        };
        let mut done = LANES;
        while done < len {
            indices = simd.add(indices, simd.splat(LANES as i32));
            // SAFETY: the caller's promise; the vector starts inside the row.
            let scores = unsafe { self.scores(simd, row.add(done * SIZE), i32::MIN) };
            best.offer(simd, before(simd, len, indices, scores), indices);
            done += LANES;
        }
        let top = simd.splat(greatest_lane(simd, best.scores));
        let inverted = simd.xor(best.indices, simd.splat(-1));
        let loses = differs(simd, best.scores, top);
        let index = !greatest_lane(simd, simd.select(loses, simd.splat(i32::MIN), inverted));
        if first.is_nan() { 0 } else { index }
    }
}

/// For each lane, the highest score so far and the first index that had it.
struct Best<S: Simd> {
    scores: S::Vector,
    indices: S::Vector,
}

impl<S: Simd> Best<S> {
    #[cfg_attr(optimized, inline(always))]
    fn offer(&mut self, simd: S, scores: S::Vector, indices: S::Vector) {
        let highest = simd.max(self.scores, scores);
        let wins = differs(simd, highest, self.scores);
        self.indices = simd.select(wins, indices, self.indices);
        self.scores = highest;
    }
}

/// Negative in the lanes where the two differ.
#[cfg_attr(optimized, inline(always))]
fn differs<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    simd.min(simd.sub(a, b), simd.sub(b, a))
}

/// `scores` where the index is below `len`, and the lowest score elsewhere.
#[cfg_attr(optimized, inline(always))]
fn before<S: Simd>(simd: S, len: usize, indices: S::Vector, scores: S::Vector) -> S::Vector {
    let is_inside = simd.sub(indices, simd.splat(len as i32));
    simd.select(is_inside, scores, simd.splat(i32::MIN))
}

#[cfg_attr(optimized, inline(always))]
fn lane_numbers<S: Simd>(simd: S) -> S::Vector {
    simd.widen_unsigned([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15])
}

#[cfg_attr(optimized, inline(always))]
fn greatest_lane<S: Simd>(simd: S, vector: S::Vector) -> i32 {
    let lanes: [i32; LANES] = cast(simd.bytes(vector));
    let mut greatest = i32::MIN;
    for lane in lanes {
        greatest = greatest.max(lane);
    }
    greatest
}
