//! Where the results of a tile go, and what else its epilogue reads.

use crate::kernels::prefetch::prefetch;
use crate::simd::{Simd, VECTOR_BYTES, copy_short};

/// The tensors of a layer, from a tile's first channel on.
///
/// It is *valid* if `room` bytes are writable at each output offset, and the tile's panels are
/// readable in any `slopes`. If the layer has a residual, the panel at each residual offset is
/// readable too, and so are the others of the tile that start within `residual_room`.
#[derive(Clone, Copy)]
pub(in crate::kernels::conv) struct Destination<'a> {
    /// In the first pixel of the output.
    pub output: *mut u8,
    /// In the first pixel of the residual.
    pub residual: *const u8,
    /// Of a leaky activation.
    pub slopes: *const u8,
    /// The bytes to the end of a pixel of the output, which is inside the tile's last panel or past
    /// it.
    pub room: usize,
    /// The same for the residual, whose pixels may end sooner.
    pub residual_room: usize,
    /// One for each pixel to store. The tile may have more pixels.
    pub output_offsets: &'a [u32],
    /// One for each pixel, if there is a residual.
    pub residual_offsets: &'a [u32],
    /// One for each pixel, in a layer of bytes.
    pub zero_point_sums: &'a [i32],
}

impl Destination<'_> {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn output(&self, pixel: usize, byte: usize) -> *mut u8 {
        let offset = self.output_offsets[pixel] as usize;
        self.output.wrapping_add(offset + byte)
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn residual(&self, pixel: usize, byte: usize) -> *const u8 {
        let offset = self.residual_offsets[pixel] as usize;
        self.residual.wrapping_add(offset + byte)
    }

    /// The same from a later byte of each pixel of floats on, for a layer without a residual.
    #[cfg_attr(optimized, inline(always))]
    pub fn after(self, bytes: usize) -> Self {
        Self {
            output: self.output.wrapping_add(bytes),
            slopes: self.slopes.wrapping_add(bytes),
            room: self.room - bytes,
            ..self
        }
    }

    /// The same for only one of its pixels.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn only(self, pixel: usize) -> Self {
        Self {
            output_offsets: self.output_offsets.get(pixel..=pixel).unwrap_or_default(),
            residual_offsets: self.residual_offsets.get(pixel..).unwrap_or_default(),
            ..self
        }
    }

    /// Asks the cache for the output and the residual of a tile of floats.
    #[cfg_attr(optimized, inline(always))]
    pub fn prefetch<const WIDTH: usize>(&self, has_residual: bool) {
        for pixel in 0..self.output_offsets.len() {
            for panel in 0..WIDTH {
                prefetch(self.output(pixel, panel * VECTOR_BYTES));
                if has_residual {
                    prefetch(self.residual(pixel, panel * VECTOR_BYTES));
                }
            }
        }
    }

    /// Writes the pixels of a tile of 32-bit elements, as far as they have output offsets.
    ///
    /// # Safety
    ///
    /// `self` is valid.
    #[cfg_attr(optimized, inline(always))]
    pub(super) unsafe fn store_words<
        S: Simd,
        const HEIGHT: usize,
        const WIDTH: usize,
        const HALF: bool,
    >(
        &self,
        simd: S,
        mut tile: [[S::Vector; WIDTH]; HEIGHT],
    ) {
        let panel_bytes = VECTOR_BYTES >> u8::from(HALF);
        if const { !S::MASKS_STORES } && self.room < WIDTH * panel_bytes {
            if const { HALF } {
                unrolled!(pixel < HEIGHT => tile[pixel][0] = simd.first_half(tile[pixel][0]));
            }
            let offsets = &self.output_offsets[..HEIGHT.min(self.output_offsets.len())];
            // The braces copy it, since a reference would keep `tile` out of registers.
            let copy = &{ tile };
            let pitch = WIDTH * VECTOR_BYTES;
            // SAFETY: `self` is valid, and the copy has `pitch` bytes for each pixel.
            return unsafe {
                store_cut(copy.as_ptr().cast(), pitch, self.output, offsets, self.room)
            };
        }
        unrolled!(pixel < HEIGHT => if pixel < self.output_offsets.len() {
            each_panel!(panel < WIDTH => {
                let start = panel * VECTOR_BYTES;
                let may_be_cut = S::MASKS_STORES && panel + 1 == WIDTH;
                let room = if may_be_cut { self.room - start } else { VECTOR_BYTES };
                let to = self.output(pixel, start);
                // SAFETY: `self` is valid, and all panels are whole unless the last one is masked.
                unsafe { simd.store(to, tile[pixel][panel], 0..panel_bytes, room) };
            });
        });
    }
}

/// Copies the first `len` bytes of some `pixels`, which are `pitch` apart, to `offsets` from
/// `output`. All tiles share it, since it takes much code.
///
/// # Safety
///
/// There is a readable pixel for each offset, and `len` is at most `pitch`. That many bytes are
/// writable at each offset.
#[inline(never)]
pub(super) unsafe fn store_cut(
    pixels: *const u8,
    pitch: usize,
    output: *mut u8,
    offsets: &[u32],
    len: usize,
) {
    let whole = len - len % VECTOR_BYTES;
    for (index, &offset) in offsets.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe {
            let from = pixels.add(index * pitch);
            let to = output.add(offset as usize);
            if whole > 0 {
                to.copy_from_nonoverlapping(from, whole);
            }
            copy_short(from.add(whole), to.add(whole), len - whole);
        }
    }
}
