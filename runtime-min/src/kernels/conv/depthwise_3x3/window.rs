//! The sums of a 3×3 window as it slides along a row.

use crate::kernels::conv::checked::CheckedConv;
use crate::kernels::conv::epilogue::Epilogue;
use crate::kernels::conv::product::{DepthwiseBytes, DepthwiseFloats, Product};
use crate::simd::{Simd, VECTOR_BYTES};

/// The columns of a window.
const LEFT: usize = 0;
const MIDDLE: usize = 1;
const RIGHT: usize = 2;

/// Yields one panel's sums for each pixel of a row in turn.
///
/// At stride 1, a column of input is the right column of one window, the middle of the next and the
/// left of the one after that. At stride 2, the right column of a window is the left of the next.
pub(super) struct SlidingWindow<P: ColumnProduct, S: Simd, const STRIDE: usize> {
    simd: S,
    pub bias: S::Vector,
    weights: [P::Column<S>; 3],
    taps: [usize; 9],
    /// Where the next pixel's window starts.
    pub input: *const u8,
    /// The bytes from one window to the next.
    step: usize,
    /// The sums of the next two pixels, over the columns that have been loaded so far. Stride 2
    /// uses only the first.
    partial_sums: [S::Vector; 2],
}

impl<P: ColumnProduct, S: Simd, const STRIDE: usize> SlidingWindow<P, S, STRIDE> {
    /// # Safety
    ///
    /// `panel` is one of the layer's, and the layer has nine taps.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn new<E: Epilogue>(simd: S, conv: &CheckedConv<'_, P, E>, panel: usize) -> Self {
        // SAFETY: `CheckedConv::new` checked the header, which starts with the bias.
        let bias = unsafe { simd.load(conv.header(panel)) };
        let panel = conv.panel(panel);
        // SAFETY: `CheckedConv::new` checked the panel.
        let weights = unsafe {
            [
                P::load_weights(simd, panel, LEFT),
                P::load_weights(simd, panel, MIDDLE),
                P::load_weights(simd, panel, RIGHT),
            ]
        };
        let taps = &conv.taps[..9];
        Self {
            simd,
            bias,
            weights,
            taps: core::array::from_fn(|tap| taps[tap] as usize),
            input: core::ptr::null(),
            step: conv.layer.input.strides.pixel,
            partial_sums: [bias; 2],
        }
    }

    /// Loads the columns that a later window would have from the ones before it.
    ///
    /// # Safety
    ///
    /// Each tap of the window at `input` has `TAP_BYTES` readable bytes.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn start_row(&mut self, input: *const u8) {
        self.input = input;
        // SAFETY: the caller promises that the window is readable.
        let left = unsafe { self.load(LEFT) };
        let first = self.add(self.bias, left, LEFT);
        if STRIDE == 1 {
            // SAFETY: the caller promises that the window is readable.
            let middle = unsafe { self.load(MIDDLE) };
            self.partial_sums = [
                self.add(first, middle, MIDDLE),
                self.add(self.bias, middle, LEFT),
            ];
        } else {
            self.partial_sums[0] = first;
        }
    }

    /// Completes the next pixel's sum, and moves on.
    ///
    /// # Safety
    ///
    /// The row has another window, each tap of which has `TAP_BYTES` readable bytes.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn next_sum(&mut self) -> S::Vector {
        let [mut sum, following] = self.partial_sums;
        if STRIDE == 2 {
            // SAFETY: the caller promises that the window is readable.
            let middle = unsafe { self.load(MIDDLE) };
            sum = self.add(sum, middle, MIDDLE);
        }
        // SAFETY: the caller promises that the window is readable.
        let right = unsafe { self.load(RIGHT) };
        let started = self.add(self.bias, right, LEFT);
        self.partial_sums = if STRIDE == 1 {
            [self.add(following, right, MIDDLE), started]
        } else {
            [started; 2]
        };
        self.input = self.input.wrapping_add(self.step);
        self.add(sum, right, RIGHT)
    }

    /// One column of the next pixel's window.
    ///
    /// # Safety
    ///
    /// Each tap of that window has `TAP_BYTES` readable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load(&self, column: usize) -> P::Column<S> {
        let row = |row: usize| self.input.wrapping_add(self.taps[3 * row + column]);
        // SAFETY: the caller promises that these taps are readable.
        unsafe { P::load_input(self.simd, [row(0), row(1), row(2)]) }
    }

    /// Adds `input` times the weights of one `column`.
    #[cfg_attr(optimized, inline(always))]
    fn add(&self, sum: S::Vector, input: P::Column<S>, column: usize) -> S::Vector {
        P::accumulate_column(self.simd, sum, input, self.weights[column])
    }
}

/// Multiplies a column of a window by a column of weights, for a panel's channels.
pub(super) trait ColumnProduct: Product {
    /// Three values for each channel, in registers.
    type Column<S: Simd>: Copy;

    /// # Safety
    ///
    /// Each of `rows` points to `TAP_BYTES` readable bytes.
    unsafe fn load_input<S: Simd>(simd: S, rows: [*const u8; 3]) -> Self::Column<S>;

    /// # Safety
    ///
    /// `panel` is readable, and `column` is below 3.
    unsafe fn load_weights<S: Simd>(simd: S, panel: *const u8, column: usize) -> Self::Column<S>;

    fn accumulate_column<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: Self::Column<S>,
        weights: Self::Column<S>,
    ) -> S::Vector;
}

impl ColumnProduct for DepthwiseBytes {
    type Column<S: Simd> = S::Quads;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_input<S: Simd>(simd: S, [top, middle, bottom]: [*const u8; 3]) -> S::Quads {
        // SAFETY: the caller promises a byte for each lane in each row.
        simd.input_rows(unsafe { [*top.cast(), *middle.cast(), *bottom.cast()] })
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_weights<S: Simd>(simd: S, panel: *const u8, column: usize) -> S::Quads {
        // SAFETY: the panel is readable, and has a vector for each column.
        simd.weight_quads(unsafe { simd.load(panel.add(column * VECTOR_BYTES)) })
    }

    #[cfg_attr(optimized, inline(always))]
    fn accumulate_column<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: S::Quads,
        weights: S::Quads,
    ) -> S::Vector {
        simd.dot_quads(sum, input, weights)
    }
}

impl ColumnProduct for DepthwiseFloats {
    type Column<S: Simd> = [S::Vector; 3];

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_input<S: Simd>(
        simd: S,
        [top, middle, bottom]: [*const u8; 3],
    ) -> [S::Vector; 3] {
        // SAFETY: the caller promises a vector in each row.
        unsafe { [simd.load(top), simd.load(middle), simd.load(bottom)] }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_weights<S: Simd>(simd: S, panel: *const u8, column: usize) -> [S::Vector; 3] {
        let row = |row: usize| panel.wrapping_add((3 * row + column) * VECTOR_BYTES);
        // SAFETY: the panel is readable, and has a vector for each of the nine taps.
        unsafe { Self::load_input(simd, [row(0), row(1), row(2)]) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn accumulate_column<S: Simd>(
        simd: S,
        mut sum: S::Vector,
        input: [S::Vector; 3],
        weights: [S::Vector; 3],
    ) -> S::Vector {
        unrolled!(row < 3 => sum = simd.multiply_add(sum, input[row], weights[row]));
        sum
    }
}
