//! The three stages that a run of patches goes through.
//!
//! Each takes `self` by value, since LLVM has to assume that a store changes what is borrowed.

use core::ops::Range;
use core::ptr::null;

use super::product::Product;
use super::transforms::{input_transform, output_transform};
use super::{CheckedWinograd, Patch};
use crate::kernels::Grid;
use crate::kernels::conv::epilogue::{Destination, Epilogue};
use crate::simd::{LANES, Registers, Simd, VECTOR_BYTES};

impl CheckedWinograd {
    /// The first stage, from the input to `transformed`. It transforms columns, and then rows.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn transform_inputs<S: Simd>(self, simd: S, run: &[Patch], part: Range<usize>) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let grid = self.layer.input;
                let mut columns = [[simd.splat(0); 6]; 6];
                for index in part {
                    for panel in 0..self.layer.input_channels / LANES {
                        let offset = grid.offset(run[index].corner) + panel * VECTOR_BYTES;
                        let mut slot = self.transformed.slot(index, panel);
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
                                // SAFETY: the scratch has each position, patch and panel.
                                unsafe { store(simd, slot, row[x]) };
                                slot = slot.wrapping_add(self.transformed.plane_bytes);
                            });
                        }
                    }
                }
            },
        );
    }

    /// The second stage, from `transformed` to `products`, at some `positions` of a run of `len`
    /// patches. The weights are transformed already, and the planes are a single block.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn multiply<S: Simd>(&self, simd: S, len: usize, positions: Range<usize>) {
        let panel_count = self.layer.output_channels / LANES;
        let mut panel = 0;
        while panel < panel_count {
            let positions = positions.clone();
            panel += match panel_count - panel {
                4.. if const { matches!(S::REGISTERS, Registers::Many) } => {
                    self.multiply_group::<S, 4>(simd, len, positions, panel)
                }
                2.. if const { matches!(S::REGISTERS, Registers::Many) } => {
                    self.multiply_group::<S, 2>(simd, len, positions, panel)
                }
                _ => self.multiply_group::<S, 1>(simd, len, positions, panel),
            };
        }
    }

    /// Multiplies `len` patches by `WIDTH` panels, and returns `WIDTH`. A tile may go past the end
    /// of a short run, but not past a full one's. Those results are never read.
    #[cfg_attr(optimized, inline(always))]
    fn multiply_group<S: Simd, const WIDTH: usize>(
        self,
        simd: S,
        len: usize,
        positions: Range<usize>,
        first_panel: usize,
    ) -> usize {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let depth = self.layer.input_channels;
                let panel_count = self.layer.output_channels / LANES;
                let mut product = Product {
                    depth,
                    input: self.transformed.slot(0, 0),
                    input_pitch: self.transformed.patch_bytes(),
                    weights: self.panels,
                    output: self.products.slot(0, first_panel),
                    output_pitch: self.products.patch_bytes(),
                    is_first: true,
                };
                for position in positions {
                    let panel = position * panel_count + first_panel;
                    product.weights = self.panels.wrapping_add(panel * depth * VECTOR_BYTES);
                    // SAFETY: the weights and the scratch space were checked for every position
                    // and panel, and for whole tiles of patches.
                    unsafe { product.at(&self, position).compute::<S, WIDTH>(simd, len) };
                }
            },
        );
        WIDTH
    }

    /// The third stage, from `products` to the output. It transforms columns, and then rows.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn transform_outputs<S: Simd>(self, simd: S, run: &[Patch], part: Range<usize>) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let mut columns = [[simd.splat(0); 4]; 6];
                for index in part {
                    let patch = run[index];
                    for panel in 0..self.layer.output_channels / LANES {
                        let first_slot = self.products.slot(index, panel);
                        for (x, column) in columns.iter_mut().enumerate() {
                            let mut products = [simd.splat(0); 6];
                            unrolled!(y < 6 => {
                                let offset = (6 * y + x) * self.products.plane_bytes;
                                // SAFETY: the scratch has each position, patch and panel.
                                products[y] = unsafe { simd.load(first_slot.add(offset)) };
                            });
                            *column = output_transform(simd, products);
                        }
                        // SAFETY: the biases were checked for every panel.
                        let bias = unsafe { simd.load(self.biases.add(panel * VECTOR_BYTES)) };
                        for y in 0..patch.rows.min(4) {
                            let row = output_transform(simd, row_of(&columns, y));
                            let mut sums = [[bias]; 4];
                            unrolled!(x < 4 => sums[x] = [simd.add_floats(row[x], bias)]);
                            // SAFETY: a patch's 4×4 pixels are inside the output.
                            unsafe { self.finish_row(simd, sums, patch, y, panel) };
                        }
                    }
                    // SAFETY: a patch's 4×4 pixels are inside the output.
                    unsafe { self.activate(simd, patch) };
                }
            },
        );
    }

    /// Hands one panel of row `y` of a patch to the epilogue.
    ///
    /// # Safety
    ///
    /// The output has that panel, and the patch's 4×4 pixels.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_row<S: Simd>(
        &self,
        simd: S,
        sums: [[S::Vector; 1]; 4],
        patch: Patch,
        y: usize,
        panel: usize,
    ) {
        let [image, top, left] = patch.corner;
        let first = [image, top + y, left];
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
            output_offsets: &output_offsets[..patch.columns],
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
        let offsets: [_; 4] = core::array::from_fn(|x| grid.offset([0, 0, x]) as u32);
        for y in 0..patch.rows {
            let row = grid.offset(patch.corner) + grid.offset([0, y, 0]);
            // SAFETY: the grid was checked for all pixels of the output.
            unsafe { activation.apply(simd, self.output.add(row), &offsets[..patch.columns]) };
        }
    }
}

/// # Safety
///
/// `to` has a vector's worth of writable bytes.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn store<S: Simd>(simd: S, to: *mut u8, vector: S::Vector) {
    // SAFETY: the caller promises room for the whole vector.
    unsafe { simd.store(to, vector, 0..VECTOR_BYTES, VECTOR_BYTES) };
}

/// Row `y` of a matrix that is stored by columns.
#[cfg_attr(optimized, inline(always))]
fn row_of<V: Copy, const N: usize>(columns: &[[V; N]; 6], y: usize) -> [V; 6] {
    let [a, b, c, d, e, f] = columns;
    [a[y], b[y], c[y], d[y], e[y], f[y]]
}
