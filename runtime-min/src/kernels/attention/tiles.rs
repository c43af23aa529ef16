//! The product of a strided matrix and a column of vectors. It gives both the scores of a panel and
//! its weighted sums.

use super::head::Matrix;
use crate::simd::{Registers, Simd};

/// Sets each of the `results` to the product of its row of the `matrix` and the `columns`. With a
/// `kept` factor, its old value times that is added.
///
/// # Safety
///
/// The matrix has a readable row for each result, with an element for each of the `columns`.
#[inline(never)]
pub(super) unsafe fn multiply<S: Simd>(
    simd: S,
    matrix: Matrix,
    columns: &[S::Vector],
    kept: Option<&S::Vector>,
    results: &mut [S::Vector],
) {
    simd.enter(
        #[cfg_attr(optimized, inline(always))]
        move || {
            let mut rest = Product {
                simd,
                matrix,
                columns,
                kept,
                results,
            };
            // SAFETY: the caller's promise. Each stride is replaced by its own value, as a constant
            // that makes for simpler addresses.
            unsafe {
                if matrix.column_stride == 1 {
                    rest.matrix.column_stride = 1;
                    rest.take_tall_tiles();
                } else if matrix.row_stride == 1 {
                    rest.matrix.row_stride = 1;
                    rest.take_tall_tiles();
                }
                while !rest.results.is_empty() {
                    rest.take_tile::<1>();
                }
            }
        },
    );
}

/// What is left of a call of [`multiply`], whose promise it keeps.
struct Product<'a, S: Simd> {
    simd: S,
    matrix: Matrix,
    columns: &'a [S::Vector],
    kept: Option<&'a S::Vector>,
    results: &'a mut [S::Vector],
}

impl<S: Simd> Product<'_, S> {
    /// Computes all but the last few results, as many at a time as fit the registers.
    ///
    /// # Safety
    ///
    /// As for [`multiply`].
    #[cfg_attr(optimized, inline(always))]
    unsafe fn take_tall_tiles(&mut self) {
        macro_rules! tiles {
            ($height:literal $(unless $left:pat)?) => {
                while self.results.len() >= $height $(&& !matches!(self.results.len(), $left))? {
                    // SAFETY: the caller's promise.
                    unsafe { self.take_tile::<$height>() };
                }
            };
        }
        if const { matches!(S::REGISTERS, Registers::Many) } {
            tiles!(8);
            tiles!(4);
        } else if const { matches!(S::REGISTERS, Registers::Few) } {
            // Single rows are slow, and two tiles of 4 leave fewer of them here.
            tiles!(6 unless 8 | 9);
            tiles!(4);
        } else if const { matches!(S::REGISTERS, Registers::Scant) } {
            tiles!(2);
        }
    }

    /// Computes the first `HEIGHT` results.
    ///
    /// # Safety
    ///
    /// As for [`multiply`].
    #[cfg_attr(optimized, inline(always))]
    unsafe fn take_tile<const HEIGHT: usize>(&mut self) {
        let Self { simd, matrix, .. } = *self;
        let (results, rest) = core::mem::take(&mut self.results).split_at_mut(HEIGHT);
        self.results = rest;
        self.matrix = matrix.below(HEIGHT);

        let mut sums = [simd.splat(0); HEIGHT];
        macro_rules! add_column {
            ($at:expr, $column:expr) => {
                unrolled!(row < HEIGHT => {
                    // SAFETY: the caller promises this element.
                    let element = simd.splat_float(unsafe { matrix.get(row, $at) });
                    sums[row] = simd.multiply_add(sums[row], element, $column);
                })
            };
        }
        let (pairs, last) = self.columns.as_chunks::<2>();
        for (pair, &[even, odd]) in pairs.iter().enumerate() {
            add_column!(2 * pair, even);
            add_column!(2 * pair + 1, odd);
        }
        if let [last] = *last {
            add_column!(2 * pairs.len(), last);
        }
        if let Some(&kept) = self.kept {
            unrolled!(row < HEIGHT => sums[row] = simd.multiply_add(sums[row], results[row], kept));
        }
        unrolled!(row < HEIGHT => results[row] = sums[row]);
    }
}
