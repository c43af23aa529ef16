//! The `i8` kernels of a Cortex-M with Helium.
//!
//! They take the descriptors of the other tuned kernels, with another packing. `blocks` has only
//! weights. `scaling.multipliers` has a [`Parameters`] for each four channels.

mod assembly;

use assembly::{ChannelWalk, Dense, LinearSum, Narrowing, TapWalk};

use super::add::add;
use super::helium_lanes::{GROUP, SUMS, VECTOR};
use super::pool::rounded_average;
use super::sliding::{TapSteps, Window};
use super::{Depthwise, Gathered, Scaling, Sliding, SlidingPool};
use crate::kernels::{Add, ByteSum, SumScaling, product};
use crate::memory::{Memory, require};

/// The biases, the mantissas and the exponents of four channels. No exponent is positive.
type Parameters = [[i32; SUMS]; 3];

/// Runs a layer whose windows are consecutive runs of its input.
///
/// A block is four channels, and has 16 weights of each in turn, with zeros past their end. The biases
/// make up for the input's zero point. With a residual, the scratch has room for a pixel of the result.
pub fn matmul_i8(layer: &Gathered, memory: &mut Memory<'_>) {
    matmul::<false>(layer, memory);
}

/// The same for any windows, each of which it first copies to the rest of the scratch.
pub fn conv_i8(layer: &Gathered, memory: &mut Memory<'_>) {
    conv::<false>(layer, memory);
}

/// Runs a layer whose channels are whole groups of eight, and which has no residual.
///
/// A block is a group, and has its eight weights for each tap. Its first [`Parameters`] are those of
/// the even channels, and its second those of the odd ones.
pub fn depthwise_i8(layer: &Depthwise, memory: &mut Memory<'_>) {
    depthwise::<GROUP>(layer, memory);
}

/// The same kernels for weights of 4 bits.
pub mod nibbles {
    use super::{Depthwise, GROUP, Gathered, Memory};

    /// Each four vectors of a block are folded into two.
    pub fn matmul_i8(layer: &Gathered, memory: &mut Memory<'_>) {
        super::matmul::<true>(layer, memory);
    }

    /// The same for any windows.
    pub fn conv_i8(layer: &Gathered, memory: &mut Memory<'_>) {
        super::conv::<true>(layer, memory);
    }

    /// Each two weights are folded into a byte.
    pub fn depthwise_i8(layer: &Depthwise, memory: &mut Memory<'_>) {
        super::depthwise::<{ GROUP / 2 }>(layer, memory);
    }
}

#[cfg_attr(optimized, inline(always))]
fn matmul<const NIBBLES: bool>(layer: &Gathered, memory: &Memory<'_>) {
    let pixels = layer.sliding.output_pixels();
    let mut product_layer = Product::<NIBBLES>::new(layer, memory);
    let depth = product_layer.dense.depth;
    let mut window = memory.source(layer.sliding.input, product([pixels, depth]));
    for _ in 0..pixels {
        // SAFETY: there is a checked window for each pixel of the result.
        unsafe { product_layer.next_pixel(window) };
        window = window.wrapping_add(depth);
    }
}

#[cfg_attr(optimized, inline(always))]
fn conv<const NIBBLES: bool>(layer: &Gathered, memory: &Memory<'_>) {
    let sliding = &layer.sliding;
    let mut product_layer = Product::<NIBBLES>::new(layer, memory);
    let depth = product_layer.dense.depth;
    let start = layer
        .scratch
        .saturating_add(product_layer.results.staged_bytes());
    let copy = memory.target(start, depth);
    let input = sliding.source::<u8>(memory, 0);
    let steps = sliding.tap_steps();
    sliding.for_each_window(
        #[cfg_attr(optimized, inline(always))]
        |window| {
            // SAFETY: the taps are inside the checked image, the copy has room for a whole window, and
            // there is a window for each pixel of the result.
            unsafe {
                if window.rows.len() < sliding.down.taps
                    || window.columns.len() < sliding.across.taps
                {
                    assembly::fill(copy, layer.zero_point.into(), depth);
                }
                gather(sliding, steps, &window, input, copy);
                product_layer.next_pixel(copy);
            }
        },
    );
}

/// Copies the taps that are inside the image to their places in a whole window.
///
/// # Safety
///
/// `input` has all images, and `to` has room for a window.
#[cfg_attr(optimized, inline(always))]
unsafe fn gather(
    sliding: &Sliding,
    steps: TapSteps,
    window: &Window,
    input: *const u8,
    to: *mut u8,
) {
    if window.rows.is_empty() || window.columns.is_empty() {
        return;
    }
    let channels = sliding.input_channels;
    let row_bytes = sliding.across.taps * channels;
    let (runs, run_bytes) = match sliding.across.gap {
        0 => (1, window.columns.len() * channels),
        _ => (window.columns.len(), channels),
    };
    let first = window.rows.start * row_bytes + window.columns.start * channels;
    let rows = assembly::Rows {
        count: window.rows.len(),
        len: run_bytes,
        from_step: steps.down,
        to_step: row_bytes,
    };
    for run in 0..runs {
        // SAFETY: the caller's promise, and these taps are inside the image and the window.
        unsafe {
            let from = input.add(window.start + run * steps.across);
            assembly::copy_rows(to.add(first + run * channels), from, &rows);
        }
    }
}

/// A checked layer in which each channel reads all of a window.
struct Product<'a, const NIBBLES: bool> {
    dense: Dense,
    results: Results<'a>,
}

impl<'a, const NIBBLES: bool> Product<'a, NIBBLES> {
    fn new(layer: &'a Gathered, memory: &Memory<'_>) -> Self {
        let Sliding { down, across, .. } = layer.sliding;
        let depth = product([down.taps, across.taps, layer.sliding.input_channels]);
        let channels = layer.sliding.output_channels;
        require(depth > 0 && channels > 0);
        let blocks = channels.div_ceil(SUMS);
        let vectors_per_turn = if NIBBLES { SUMS / 2 } else { SUMS };
        let vectors = product([blocks, vectors_per_turn, depth.div_ceil(VECTOR)]);
        Self {
            dense: Dense {
                weights: memory.table::<[u8; VECTOR]>(layer.blocks, vectors).as_ptr(),
                parameters: memory.table(layer.scaling.multipliers, blocks).as_ptr(),
                depth,
                channels,
                narrowing: Narrowing::new(layer.scaling.output),
            },
            results: Results::new(&layer.sliding, &layer.scaling, layer.scratch, memory),
        }
    }

    /// # Safety
    ///
    /// The window is readable, and the result has a further pixel.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn next_pixel(&mut self, window: *const u8) {
        // SAFETY: the caller's promise, and `new` checked the tables.
        unsafe {
            assembly::dense_pixel::<NIBBLES>(&self.dense, window, self.results.destination());
            self.results.finish_pixel();
        }
    }
}

/// Where a layer's pixels go, one after the other.
struct Results<'a> {
    channels: usize,
    next: *mut u8,
    residual: Option<Residual<'a>>,
}

struct Residual<'a> {
    sum: Sum<'a>,
    next: *const u8,
    /// The result may lie over the residual, so the layer's own pixel waits here.
    staged: *mut u8,
}

impl<'a> Results<'a> {
    fn new(sliding: &Sliding, scaling: &'a Scaling, scratch: usize, memory: &Memory<'_>) -> Self {
        let channels = sliding.output_channels;
        let len = sliding.output_len();
        Self {
            channels,
            next: memory.target(sliding.output, len),
            residual: scaling.residual.as_ref().map(|residual| Residual {
                sum: Sum::new(&residual.sum),
                next: memory.source(residual.tensor, len),
                staged: memory.target(scratch, channels),
            }),
        }
    }

    fn staged_bytes(&self) -> usize {
        self.residual.as_ref().map_or(0, |_| self.channels)
    }

    #[cfg_attr(optimized, inline(always))]
    fn destination(&self) -> *mut u8 {
        self.residual.as_ref().map_or(self.next, |it| it.staged)
    }

    /// # Safety
    ///
    /// The result has a further pixel.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_pixel(&mut self) {
        if let Some(residual) = &mut self.residual {
            let terms = [residual.staged.cast_const(), residual.next];
            // SAFETY: the caller's promise, and `new` checked all three.
            unsafe { residual.sum.apply(terms, self.next, self.channels) };
            residual.next = residual.next.wrapping_add(self.channels);
        }
        self.next = self.next.wrapping_add(self.channels);
    }
}

/// A group's weights for a tap take `TAP_BYTES`.
#[cfg_attr(optimized, inline(always))]
fn depthwise<const TAP_BYTES: usize>(layer: &Depthwise, memory: &Memory<'_>) {
    let sliding = &layer.sliding;
    let groups = groups(sliding);
    require(layer.scaling.residual.is_none());
    let row_taps = sliding.across.taps;
    let taps = product([sliding.down.taps, row_taps]);
    let weights = memory.table::<[i8; TAP_BYTES]>(layer.blocks, product([groups, taps]));
    let parameters = memory.table::<[Parameters; 2]>(layer.scaling.multipliers, groups);
    let input = sliding.source::<i8>(memory, 0);
    let mut output = memory.target(sliding.output, sliding.output_len());
    let steps = sliding.tap_steps();
    let walk = ChannelWalk {
        parameters: parameters.as_ptr(),
        groups,
        centring: -i32::from(layer.zero_point),
        block_bytes: taps * TAP_BYTES,
        narrowing: Narrowing::new(layer.scaling.output),
    };
    sliding.for_each_window(
        #[cfg_attr(optimized, inline(always))]
        |window| {
            let taps = TapWalk::new(&window, steps, row_taps, TAP_BYTES);
            let first_tap = window.rows.start * row_taps + window.columns.start;
            // SAFETY: the tables, the input and a pixel for each window were checked above, and these
            // taps are inside the image and the window.
            unsafe {
                let weights = weights.as_ptr().add(first_tap);
                assembly::depthwise_pixel(&taps, input.add(window.start), weights, &walk, output);
            }
            output = output.wrapping_add(groups * GROUP);
        },
    );
}

fn groups(sliding: &Sliding) -> usize {
    let channels = sliding.input_channels;
    require(channels == sliding.output_channels && channels > 0 && channels.is_multiple_of(GROUP));
    channels / GROUP
}

/// Runs a pool over whole groups of channels.
pub fn max_pool_i8(layer: &SlidingPool<i8>, memory: &mut Memory<'_>) {
    pool(layer, memory, assembly::maxima, |greatest, _| greatest);
}

/// The same for windows of up to 256 taps, whose sums fit in `i16`.
pub fn average_pool_i8(layer: &SlidingPool<i8>, memory: &mut Memory<'_>) {
    pool(layer, memory, assembly::sums, rounded_average);
}

/// `finish` takes what `fold` gives for a channel, and the number of taps.
#[cfg_attr(optimized, inline(always))]
fn pool(
    layer: &SlidingPool<i8>,
    memory: &Memory<'_>,
    fold: unsafe extern "C" fn(&TapWalk, *const i8, &mut [i16; GROUP]),
    finish: impl Fn(i32, usize) -> i32,
) {
    let sliding = &layer.sliding;
    let groups = groups(sliding);
    let input = sliding.source::<i8>(memory, 0);
    let mut output =
        memory.aligned_target::<[i8; GROUP]>(sliding.output, sliding.output_len() / GROUP);
    let steps = sliding.tap_steps();
    let [low, high] = layer.clamp.map(i32::from);
    sliding.for_each_window(|window| {
        let walk = TapWalk::new(&window, steps, 0, 0);
        let taps = window.rows.len() * window.columns.len();
        let mut folded = [0; GROUP];
        for group in 0..groups {
            // SAFETY: the taps are inside the checked image, and each window has a checked pixel.
            unsafe {
                fold(&walk, input.add(window.start + group * GROUP), &mut folded);
                output
                    .write(folded.map(|value| finish(value.into(), taps).max(low).min(high) as i8));
            }
            output = output.wrapping_add(1);
        }
    });
}

/// Runs an [`Add`], and reads nothing past its inputs.
pub fn add_8bit(layer: &Add, memory: &mut Memory<'_>) {
    let terms = layer.inputs.map(|input| memory.source(input, layer.len));
    let output = memory.target(layer.output, layer.len);
    // SAFETY: all three were just checked.
    unsafe { Sum::new(&layer.sum).apply(terms, output, layer.len) }
}

enum Sum<'a> {
    InVectors(LinearSum),
    Plain(&'a ByteSum),
}

impl<'a> Sum<'a> {
    fn new(sum: &'a ByteSum) -> Self {
        let is_signed = sum.first.flip != 0 && sum.second.flip != 0 && !sum.output.unsigned;
        match sum.scaling {
            SumScaling::Linear {
                factors,
                offset,
                shift,
            } if is_signed => {
                // What a stored 0 stands for folds into the offset.
                let first = sum.first.centred(0).wrapping_mul(factors[0]);
                let second = sum.second.centred(0).wrapping_mul(factors[1]);
                Self::InVectors(LinearSum {
                    factors,
                    offset: offset.wrapping_add(first).wrapping_add(second),
                    exponent: -shift,
                    narrowing: Narrowing::new(sum.output),
                })
            }
            _ => Self::Plain(sum),
        }
    }

    /// # Safety
    ///
    /// Each pointer is valid for `len` bytes.
    unsafe fn apply(&self, terms: [*const u8; 2], output: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::InVectors(sum) => assembly::add(sum, terms[0], terms[1], output, len),
                Self::Plain(sum) => add(sum, terms, output, len),
            }
        }
    }
}
