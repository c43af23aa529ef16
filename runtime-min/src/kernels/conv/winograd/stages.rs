//! The three stages that a run of patches goes through.
//!
//! Each takes `self` by value, since LLVM has to assume that a store changes what is borrowed.

use core::marker::PhantomData;
use core::ptr::null;

use super::transforms::{input_transform, output_transform};
use super::{CheckedWinograd, FLOAT_BYTES, POSITIONS, Patch};
use crate::kernels::Grid;
use crate::kernels::conv::epilogue::{Destination, Epilogue};
use crate::kernels::conv::microkernel::{Ahead, PanelGroup};
use crate::kernels::conv::product::DenseFloats;
use crate::simd::{LANES, Registers, Simd, VECTOR_BYTES};

impl CheckedWinograd<'_> {
    /// The first stage, from the input to `transformed`. It transforms columns, and then rows.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn transform_inputs<S: Simd>(self, simd: S, run: &[Patch]) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let grid = self.layer.input;
                let mut columns = [[simd.splat(0); 6]; 6];
                for (index, &patch) in run.iter().enumerate() {
                    for panel in 0..self.transformed.channels / LANES {
                        let offset = grid.offset(patch) + panel * VECTOR_BYTES;
                        let corner = self.input.wrapping_add(offset);
                        for (x, column) in columns.iter_mut().enumerate() {
                            let mut pixels = [simd.splat(0); 6];
                            unrolled!(y < 6 => {
                                let offset = grid.offset([0, y, x]);
                                // SAFETY: a patch's 6×6 pixels are inside the checked input.
                                pixels[y] = unsafe { simd.load(corner.add(offset)) };
                            });
                            *column = input_transform(simd, pixels);
                        }
                        for y in 0..6 {
                            let row = input_transform(simd, row_of(&columns, y));
                            unrolled!(x < 6 => {
                                let slot = self.transformed.slot(6 * y + x, index, panel);
                                // SAFETY: the scratch has each position, patch and panel.
                                unsafe { store(simd, slot, row[x]) };
                            });
                        }
                    }
                }
            },
        );
    }

    /// The second stage, from `transformed` to `products`, for a run of `len` patches.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn multiply<S: Simd>(&self, simd: S, len: usize) {
        let panel_count = self.products.channels / LANES;
        let mut panel = 0;
        while panel < panel_count {
            panel += match panel_count - panel {
                4.. if const { matches!(S::REGISTERS, Registers::Many) } => {
                    self.multiply_group::<S, 4>(simd, len, panel)
                }
                2.. if const { matches!(S::REGISTERS, Registers::Many) } => {
                    self.multiply_group::<S, 2>(simd, len, panel)
                }
                _ => self.multiply_group::<S, 1>(simd, len, panel),
            };
        }
    }

    /// Multiplies `len` patches by `WIDTH` panels at every position, and returns `WIDTH`.
    #[cfg_attr(optimized, inline(always))]
    fn multiply_group<S: Simd, const WIDTH: usize>(
        self,
        simd: S,
        len: usize,
        first_panel: usize,
    ) -> usize {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                for position in 0..POSITIONS {
                    for first in (0..len).step_by(6) {
                        if len - first > 4 {
                            self.multiply_tile::<S, 6, WIDTH>(simd, position, first, first_panel);
                        } else {
                            self.multiply_tile::<S, 4, WIDTH>(simd, position, first, first_panel);
                        }
                    }
                }
            },
        );
        WIDTH
    }

    /// Multiplies `HEIGHT` patches by `WIDTH` panels. It may go past the end of a short run, but
    /// not past a full one's. Those results are never read.
    #[cfg_attr(optimized, inline(always))]
    fn multiply_tile<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        position: usize,
        first_patch: usize,
        first_panel: usize,
    ) {
        let inputs = self.transformed.channels;
        let panel_count = self.products.channels / LANES;
        let header = |index: usize| {
            let panel = position * panel_count + first_panel + index;
            self.panels
                .wrapping_add(panel * (inputs + 1) * VECTOR_BYTES)
        };
        let group = PanelGroup::<DenseFloats, WIDTH> {
            taps: self.taps,
            slow_inputs: &[],
            slow_weights: &[],
            input: self.transformed.slot(position, first_patch, 0),
            headers: core::array::from_fn(header),
            panels: core::array::from_fn(|index| header(index).wrapping_add(VECTOR_BYTES)),
            ahead: Ahead::NONE,
            product: PhantomData,
        };
        let offsets: [_; HEIGHT] =
            core::array::from_fn(|patch| (FLOAT_BYTES * patch * inputs) as u32);
        // SAFETY: every position's panels were checked, and no tap leaves a patch's channels.
        let sums = unsafe { group.sums::<S, HEIGHT>(simd, &offsets) };
        unrolled!(patch < HEIGHT => for (index, sum) in sums[patch].into_iter().enumerate() {
            let slot = self.products.slot(position, first_patch + patch, first_panel + index);
            // SAFETY: the scratch has each position, patch and panel.
            unsafe { store(simd, slot, sum) };
        });
    }

    /// The third stage, from `products` to the output. It transforms columns, and then rows.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn transform_outputs<S: Simd>(self, simd: S, run: &[Patch]) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let mut columns = [[simd.splat(0); 4]; 6];
                for (index, &patch) in run.iter().enumerate() {
                    let [image, top, left] = patch;
                    for panel in 0..self.products.channels / LANES {
                        for (x, column) in columns.iter_mut().enumerate() {
                            let mut products = [simd.splat(0); 6];
                            unrolled!(y < 6 => {
                                let slot = self.products.slot(6 * y + x, index, panel);
                                // SAFETY: the scratch has each position, patch and panel.
                                products[y] = unsafe { simd.load(slot) };
                            });
                            *column = output_transform(simd, products);
                        }
                        // SAFETY: the biases were checked for every panel.
                        let bias = unsafe { simd.load(self.biases.add(panel * VECTOR_BYTES)) };
                        for y in 0..4 {
                            let row = output_transform(simd, row_of(&columns, y));
                            let mut sums = [[bias]; 4];
                            unrolled!(x < 4 => sums[x] = [simd.add_floats(row[x], bias)]);
                            // SAFETY: a patch's 4×4 pixels are inside the output.
                            unsafe { self.finish_row(simd, sums, [image, top + y, left], panel) };
                        }
                    }
                    // This cannot wait, since the next patch may write some of these pixels again.
                    // SAFETY: a patch's 4×4 pixels are inside the output.
                    unsafe { self.activate(simd, patch) };
                }
            },
        );
    }

    /// Hands one panel of four pixels in a row to the epilogue.
    ///
    /// # Safety
    ///
    /// The output has that panel, and four pixels from the one at `first` on.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_row<S: Simd>(
        &self,
        simd: S,
        sums: [[S::Vector; 1]; 4],
        first: [usize; 3],
        panel: usize,
    ) {
        let epilogue = self.layer.epilogue;
        let output = self.layer.output;
        // Without a residual, its offsets are not used.
        let residual = *epilogue.residual().unwrap_or(&output);
        let start = |grid: Grid| grid.offset(first) + panel * VECTOR_BYTES;
        let offsets = |grid: Grid| core::array::from_fn(|x| (x * grid.strides.pixel) as u32);
        let output_offsets: [u32; 4] = offsets(output);
        let residual_offsets: [u32; 4] = offsets(residual);
        let slopes = self.activation.map_or(null(), |function| function.slopes);
        let to = Destination {
            output: self.output.wrapping_add(start(output)),
            residual: self.residual.wrapping_add(start(residual)),
            slopes: slopes.wrapping_add(panel * VECTOR_BYTES),
            room: VECTOR_BYTES,
            residual_room: VECTOR_BYTES,
            output_offsets: &output_offsets,
            residual_offsets: &residual_offsets,
            zero_point_sums: &[],
        };
        // SAFETY: both grids were checked for all pixels of the output, whose panels are whole.
        unsafe { epilogue.finish_in_registers::<S, 4, 1, false>(simd, &(), sums, to) };
    }

    /// Applies the layer's activation, if the epilogue has left one for later.
    ///
    /// # Safety
    ///
    /// The patch's 4×4 pixels are inside the output.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn activate<S: Simd>(&self, simd: S, patch: Patch) {
        let Some(activation) = self.activation else {
            return;
        };
        if activation.function.fits_registers() {
            return;
        }
        let grid = self.layer.output;
        let offsets: [_; 16] =
            core::array::from_fn(|pixel| grid.offset([0, pixel / 4, pixel % 4]) as u32);
        // SAFETY: the grid was checked for all pixels of the output.
        unsafe { activation.apply(simd, self.output.add(grid.offset(patch)), &offsets) };
    }
}

/// # Safety
///
/// `to` has a vector's worth of writable bytes.
#[cfg_attr(optimized, inline(always))]
unsafe fn store<S: Simd>(simd: S, to: *mut u8, vector: S::Vector) {
    // SAFETY: the caller promises room for the whole vector.
    unsafe { simd.store(to, vector, 0..VECTOR_BYTES, VECTOR_BYTES) };
}

/// Row `y` of a matrix that is stored by columns.
#[cfg_attr(optimized, inline(always))]
fn row_of<V: Copy, const N: usize>(columns: &[[V; N]; 6], y: usize) -> [V; 6] {
    let [a, b, c, d, e, f] = columns;
    [a[y], b[y], c[y], d[y], e[y], f[y]]
}
