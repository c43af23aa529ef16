//! Products of rows of bytes with constant `i8` weights, whose results are the `i32` sums.
//!
//! The weights lie in the panels of the [general kernel](super::conv). A *step* is two of its taps:
//! eight inputs. Without an instruction for a dot product of bytes, x86 adds most steps' products
//! in 16 bits first. The compiler marks the steps whose weights are too large for that.

use core::ops::Range;

use super::prefetch::prefetch;
use super::product;
use crate::memory::{Memory, Place, require};
use crate::simd::{self, LANES, Registers, Simd, SimdTask, VECTOR_BYTES};
use crate::threads;

/// The inputs of so many rows stay in the L2 cache during a pass over the weights.
const RUN_BYTES: usize = 192 << 10;

/// A panel's weights for a step.
type Step = [[u8; VECTOR_BYTES]; 2];

/// `output[row][channel] = bias[channel] + sum of input[row][k] * weights[k][channel]`
#[derive(Clone, Copy, Debug)]
pub struct ByteSums {
    /// Dense rows, which are `i8` on Arm and `u8` elsewhere. The last step may read past a
    /// row, into bytes that are weighted zero.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// Of the input and the output.
    pub rows: usize,
    /// The bytes in a row of the input.
    pub depth: usize,
    /// Of the output.
    pub channels: usize,
    /// The offset among the constants of each panel's biases.
    pub biases: usize,
    /// The same for the panels.
    pub panels: usize,
    /// The same for a byte for each step of each panel. It is 0 if [`Self::is_small`] holds for all
    /// of the step's lanes.
    pub large_steps: usize,
}

impl ByteSums {
    /// The inputs of a step.
    pub const STEP_LEN: usize = 8;

    /// Whether no sum of products of `u8` with a channel's weights for a step overflows the `i16`
    /// that x86 adds it in.
    pub fn is_small(&[a, b, c, d, e, f, g, h]: &[i8; Self::STEP_LEN]) -> bool {
        // It has no loop and no call, since it runs unoptimized on every weight.
        macro_rules! fit {
            ($($weight:ident)*) => {{
                let mut gains = 0;
                let mut losses = 0;
                $(if $weight > 0 { gains += $weight as i32 } else { losses -= $weight as i32 })*
                gains <= MAX_SUM && losses <= MAX_SUM
            }};
        }
        const MAX_SUM: i32 = i16::MAX as i32 / u8::MAX as i32;

        fit!(a b e f) && fit!(c d g h)
    }
}

/// Runs a [`ByteSums`].
pub fn byte_sums(layer: &ByteSums, memory: &mut Memory<'_>) {
    let ByteSums {
        rows,
        depth,
        channels,
        ..
    } = *layer;
    require(depth > 0);
    let steps = depth.div_ceil(ByteSums::STEP_LEN);
    let panel_count = channels.div_ceil(LANES);
    let all_steps = product([panel_count, steps]);
    let overread = depth.wrapping_neg() % ByteSums::STEP_LEN;
    let input_bytes = product([rows, depth]);
    let output_bytes = product([rows, channels, size_of::<i32>()]);
    let checked = Checked {
        input: memory.source(layer.input, input_bytes.saturating_add(overread)),
        output: memory.target(layer.output, output_bytes),
        rows,
        depth,
        channels,
        steps,
        biases: memory.table(layer.biases, panel_count),
        weights: memory.table(layer.panels, all_steps),
        large_steps: memory.table(layer.large_steps, all_steps),
    };

    // The bytes past the input may be the output's, which another thread must not be writing.
    let [input, output] = [checked.input.addr(), checked.output.addr()];
    let are_apart = input + input_bytes + overread <= output || output + output_bytes <= input;
    let work = product([usize::from(are_apart), rows, all_steps, 2]);
    let multiply = |panels| simd::run(Part { checked, panels });
    // SAFETY: each panel writes only its own channels, and there is work to split only if no panel
    // reads those.
    unsafe { threads::split(panel_count, work, multiply) };
}

/// A layer whose pointers are good for all steps and all channels of each row.
#[derive(Clone, Copy)]
struct Checked<'a> {
    input: *const u8,
    output: *mut u8,
    rows: usize,
    depth: usize,
    channels: usize,
    /// Of a panel.
    steps: usize,
    /// One for each panel.
    biases: &'a [[u8; VECTOR_BYTES]],
    weights: &'a [Step],
    large_steps: &'a [u8],
}

/// Some panels of a layer.
struct Part<'a> {
    checked: Checked<'a>,
    panels: Range<usize>,
}

impl SimdTask for Part<'_> {
    const USES_DOT: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        if const { matches!(S::REGISTERS, Registers::Many) && !S::UNPACKS_QUADS } {
            self.compute::<S, 8, 2>(simd);
        } else if const { matches!(S::REGISTERS, Registers::Many | Registers::Unknown) } {
            self.compute::<S, 8, 1>(simd);
        } else if const { matches!(S::REGISTERS, Registers::Few) } {
            self.compute::<S, 4, 1>(simd);
        } else {
            self.compute::<S, 2, 1>(simd);
        }
    }
}

impl Part<'_> {
    /// In tiles of `HEIGHT` rows by `WIDTH` panels, and then a row at a time.
    #[cfg_attr(optimized, inline(always))]
    fn compute<S: Simd, const HEIGHT: usize, const WIDTH: usize>(self, simd: S) {
        let layer = self.checked;
        let run_len = (RUN_BYTES / layer.depth).max(1).next_multiple_of(HEIGHT);
        for first_row in (0..layer.rows).step_by(run_len) {
            let end = layer.rows.min(first_row + run_len);
            let tiles = (end - first_row) / HEIGHT + (end - first_row) % HEIGHT;
            let stride = (WIDTH * size_of::<Step>()).div_ceil(tiles);
            for first in self.panels.clone().step_by(WIDTH) {
                // The last panel is repeated to fill the tile.
                let mut panels = [first; WIDTH];
                unrolled!(index < WIDTH => panels[index] = (first + index).min(self.panels.end - 1));
                let next_panel = layer
                    .weights
                    .as_ptr()
                    .wrapping_add((first + WIDTH) * layer.steps);
                let mut lookahead = Lookahead {
                    address: next_panel.cast(),
                    stride,
                };
                let mut start = first_row;
                while start + HEIGHT <= end {
                    // SAFETY: these rows are the layer's.
                    unsafe { layer.tile::<S, HEIGHT, WIDTH>(simd, start, panels, &mut lookahead) };
                    start += HEIGHT;
                }
                for row in start..end {
                    // SAFETY: as above.
                    unsafe { layer.tile::<S, 1, WIDTH>(simd, row, panels, &mut lookahead) };
                }
            }
        }
    }
}

impl Checked<'_> {
    /// Computes and stores some `panels` of `HEIGHT` rows.
    ///
    /// # Safety
    ///
    /// The layer has that many rows from `first_row` on.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn tile<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        first_row: usize,
        panels: [usize; WIDTH],
        lookahead: &mut Lookahead,
    ) {
        let steps = self.steps;

        let large_steps = &self.large_steps[panels[0] * steps..][..steps];
        let mut weights = [self.weights; WIDTH];
        let mut sums = [[simd.splat(0); WIDTH]; HEIGHT];
        unrolled!(index < WIDTH => {
            weights[index] = &self.weights[panels[index] * steps..][..steps];
            let bias = simd.vector(self.biases[panels[index]]);
            unrolled!(row < HEIGHT => sums[row][index] = bias);
        });
        let mut rows = [self.input; HEIGHT];
        unrolled!(row < HEIGHT => rows[row] = self.input.wrapping_add((first_row + row) * self.depth));

        for step in 0..steps {
            /// The four inputs of one of the step's taps, in every lane.
            macro_rules! inputs {
                ($row:expr, $tap:expr) => {
                    // SAFETY: the caller promises the row, and `byte_sums` checked its whole steps.
                    simd.splat(unsafe {
                        let taps = rows[$row].cast::<i32>();
                        taps.add(2 * step + $tap).read_unaligned()
                    })
                };
            }
            lookahead.advance(HEIGHT);
            if const { S::UNPACKS_QUADS && WIDTH == 1 } && large_steps[step] == 0 {
                let [first, second] = weights[0][step];
                let weights = [simd.vector(first), simd.vector(second)];
                unrolled!(row < HEIGHT => {
                    let inputs = [inputs!(row, 0), inputs!(row, 1)];
                    sums[row][0] = simd.dot_small_octets(sums[row][0], inputs, weights);
                });
                continue;
            }
            for tap in 0..2 {
                unrolled!(index < WIDTH => {
                    let weights = simd.weight_quads(simd.vector(weights[index][step][tap]));
                    macro_rules! add_row {
                        ($row:expr) => {{
                            let sum = sums[$row][index];
                            let inputs = simd.input_quads(inputs!($row, tap));
                            sums[$row][index] = simd.dot_quads(sum, inputs, weights);
                        }};
                    }
                    // LLVM vectorizes plain Rust only if a loop keeps the sums in memory, and loads
                    // each before its inputs.
                    if const { matches!(S::REGISTERS, Registers::Unknown) } {
                        for row in 0..HEIGHT {
                            add_row!(row);
                        }
                    } else {
                        unrolled!(row < HEIGHT => add_row!(row));
                    }
                });
            }
        }

        unrolled!(index < WIDTH => {
            let first = panels[index] * LANES;
            let room = (self.channels - first) * size_of::<i32>();
            // SAFETY: the caller promises the rows. The panel has a bias, so it starts inside each
            // row, which has `room` bytes from there on.
            unrolled!(row < HEIGHT => unsafe {
                let at = (first_row + row) * self.channels + first;
                let to = self.output.add(at * size_of::<i32>());
                simd.store(to, sums[row][index], 0..VECTOR_BYTES, room);
            });
        });
    }
}

/// Fetches the next panels a little at each step, so that their first tile need not wait.
struct Lookahead {
    address: *const u8,
    stride: usize,
}

impl Lookahead {
    #[cfg_attr(optimized, inline(always))]
    fn advance(&mut self, height: usize) {
        prefetch(self.address);
        if height == 1 {
            // A lone row takes a whole step at a time.
            prefetch(self.address.wrapping_add(VECTOR_BYTES));
        }
        self.address = self.address.wrapping_add(self.stride);
    }
}
