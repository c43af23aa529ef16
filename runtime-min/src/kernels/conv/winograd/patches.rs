//! The patches of a layer, and where scratch space holds their transforms.

use super::{FLOAT_BYTES, POSITIONS};
use crate::kernels::{Extent, product};
use crate::simd::{LANES, VECTOR_BYTES};

/// 4×4 pixels of output.
#[derive(Clone, Copy, Default)]
pub(super) struct Patch {
    /// The image, row and column of its top left pixel.
    pub corner: [usize; 3],
    /// The rows that it writes. It leaves the others to the next patch, which overlaps it.
    pub rows: usize,
    /// The same for its columns.
    pub columns: usize,
}

/// The patches that cover an output of at least 4×4 pixels.
#[cfg_attr(optimized, inline(always))]
pub(super) fn patches(pixels: Extent) -> impl Iterator<Item = Patch> {
    // Where each patch starts along an axis, and how far the next one is from there.
    let spans = |len: usize| {
        let last = len - 4;
        let span = move |start: usize| {
            if start < last {
                [start, (last - start).min(4)]
            } else {
                [last, 4]
            }
        };
        (0..len).step_by(4).map(span)
    };
    let of_row = move |image, [row, rows]: [usize; 2]| {
        spans(pixels.columns).map(move |[column, columns]| Patch {
            corner: [image, row, column],
            rows,
            columns,
        })
    };
    let of_image = move |image| spans(pixels.rows).flat_map(move |span| of_row(image, span));
    (0..pixels.images).flat_map(of_image)
}

/// Scratch space for a run of patches. Each *block* of channels has a *plane* for each position,
/// which has those channels of each patch.
#[derive(Clone, Copy)]
pub(super) struct Planes {
    start: *mut u8,
    block_panels: usize,
    /// From one position to the next.
    pub plane_bytes: usize,
}

impl Planes {
    /// `block_channels` are whole panels.
    pub fn new(start: *mut u8, run_len: usize, block_channels: usize) -> Self {
        Self {
            start,
            block_panels: block_channels / LANES,
            plane_bytes: plane_bytes(run_len, block_channels),
        }
    }

    pub fn bytes(run_len: usize, channels: usize, block_channels: usize) -> usize {
        let blocks = channels.div_ceil(block_channels.max(1));
        product([blocks, POSITIONS, plane_bytes(run_len, block_channels)])
    }

    /// From one patch to the next.
    #[cfg_attr(optimized, inline(always))]
    pub fn patch_bytes(self) -> usize {
        self.block_panels * VECTOR_BYTES
    }

    /// Where one panel of a patch is, at the first position.
    #[cfg_attr(optimized, inline(always))]
    pub fn slot(self, patch: usize, panel: usize) -> *mut u8 {
        let block = panel / self.block_panels * POSITIONS * self.plane_bytes;
        let in_plane = patch * self.patch_bytes() + panel % self.block_panels * VECTOR_BYTES;
        self.start.wrapping_add(block + in_plane)
    }
}

/// The extra vector keeps the 36 planes out of each other's cache sets.
fn plane_bytes(run_len: usize, block_channels: usize) -> usize {
    product([run_len, block_channels, FLOAT_BYTES]).saturating_add(VECTOR_BYTES)
}
