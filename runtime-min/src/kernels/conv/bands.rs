//! A chain of layers over one image, run a band of rows at a time, so that the tensors between them
//! stay in the cache.
//!
//! Such a tensor never exists as a whole. Each layer but the first reads a *line buffer*, which
//! holds only the rows of its bordered input that the current band needs. The last layer asks for a
//! band, and each layer has the one before it fill its line buffer.

use core::ops::Range;

use super::epilogue::Epilogue;
use super::{
    ByteEpilogue, Conv, FloatEpilogue, Sparse, conv_8bit, conv_f16, conv_f32, depthwise_3x3_8bit,
    depthwise_8bit, depthwise_f32, sparse_f32,
};
use crate::kernels::{Border, Rows, border, copy_rows};
use crate::memory::{Memory, Place, fault};
use crate::threads;

/// A band grows with the number of threads, by at most this factor. Line buffers have room for it.
pub const MAX_BANDS_AT_ONCE: usize = 4;

/// One layer of a chain.
#[derive(Clone, Copy, Debug)]
pub struct Link<E> {
    /// The whole layer. The output's place is only used in the last link.
    pub layer: Conv<E>,
    /// Which kernel runs it.
    pub kernel: LinkKernel,
    /// The rows of input from one row of output to the next.
    pub stride: usize,
    /// The rows of input that one row of output reads, at least `stride`.
    pub window_rows: usize,
    /// The shape and the border of the whole input, with the line buffer as its `output`. The first
    /// link has none.
    pub line_buffer: Option<Border>,
    /// The rows of output in a band. It is only used in the last link.
    pub band_rows: usize,
}

/// The kernel that a [`Link`]'s weights are packed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKernel {
    /// [`conv_f32`] or [`conv_8bit`].
    Dense,
    /// [`conv_f16`].
    DenseF16,
    /// [`sparse_f32`].
    Sparse {
        /// See [`Sparse::panel_words`].
        panel_words: usize,
    },
    /// [`depthwise_f32`] or [`depthwise_8bit`].
    Depthwise,
    /// [`depthwise_3x3_8bit`].
    Depthwise3x3,
}

/// Runs a chain of [`Link`]s over floats.
pub fn bands_f32(links: &[Link<FloatEpilogue>], memory: &mut Memory<'_>) {
    run_chain(links, memory, |kernel, layer, memory| match kernel {
        LinkKernel::Dense => conv_f32(layer, memory),
        LinkKernel::DenseF16 => conv_f16(layer, memory),
        LinkKernel::Sparse { panel_words } => {
            let layer = *layer;
            sparse_f32(&Sparse { layer, panel_words }, memory);
        }
        LinkKernel::Depthwise => depthwise_f32(layer, memory),
        LinkKernel::Depthwise3x3 => fault(),
    });
}

/// Runs a chain of [`Link`]s over bytes.
pub fn bands_8bit(links: &[Link<ByteEpilogue>], memory: &mut Memory<'_>) {
    run_chain(links, memory, |kernel, layer, memory| match kernel {
        LinkKernel::Dense => conv_8bit(layer, memory),
        LinkKernel::DenseF16 | LinkKernel::Sparse { .. } => fault(),
        LinkKernel::Depthwise => depthwise_8bit(layer, memory),
        LinkKernel::Depthwise3x3 => depthwise_3x3_8bit(layer, memory),
    });
}

type RunLayer<E> = fn(LinkKernel, &Conv<E>, &mut Memory<'_>);

fn run_chain<E: Epilogue>(links: &[Link<E>], memory: &mut Memory<'_>, run_layer: RunLayer<E>) {
    let Some(last) = links.last() else {
        return;
    };
    let height = last.layer.pixels.rows;
    let band_rows = last.band_rows * threads::count().min(MAX_BANDS_AT_ONCE);
    for first in (0..height).step_by(band_rows) {
        let rows = first..height.min(first + band_rows);
        let output = last.layer.output.skip_rows(first).place;
        compute_rows(links, rows, output, memory, run_layer);
    }
}

/// Writes the next `rows` of the last link's result to `output`.
fn compute_rows<E: Epilogue>(
    links: &[Link<E>],
    rows: Range<usize>,
    output: Place,
    memory: &mut Memory<'_>,
    run_layer: RunLayer<E>,
) {
    let Some((link, earlier)) = links.split_last() else {
        fault()
    };
    let mut layer = link.layer;
    layer.pixels.rows = rows.len();
    layer.output.place = output;
    if let Some(residual) = layer.epilogue.residual_mut() {
        *residual = residual.skip_rows(rows.start);
    }
    let Some(input) = link.line_buffer else {
        layer.input = layer.input.skip_rows(rows.start);
        return run_layer(link.kernel, &layer, memory);
    };

    // The last rows of input of each band are also the first of the next.
    let overlap = link.window_rows - link.stride;
    let needed = rows.start * link.stride..rows.end * link.stride + overlap;
    let kept = if rows.start == 0 { 0 } else { overlap };
    let buffer = LineBuffer {
        input,
        first_row: needed.start,
    };
    if let Some(gap) = buffer.add_rows(needed.start + kept..needed.end, memory) {
        compute_rows(earlier, gap.image_rows, gap.place, memory, run_layer);
    }
    run_layer(link.kernel, &layer, memory);
    buffer.move_to_front(needed.end - overlap..needed.end, memory);
}

/// A line buffer during one band. Rows are numbered from the top of the input's border.
struct LineBuffer {
    input: Border,
    first_row: usize,
}

/// The part of a line buffer that the layer before has to write.
struct Gap {
    /// Of that layer's result, which has no border.
    image_rows: Range<usize>,
    /// Where the first pixel goes.
    place: Place,
}

impl LineBuffer {
    /// Writes the border's part of some `rows`, and returns what is left of them.
    fn add_rows(&self, rows: Range<usize>, memory: &mut Memory<'_>) -> Option<Gap> {
        let [top, height, _] = self.input.rows;
        let [left, width, _] = self.input.columns;
        let start = top.clamp(rows.start, rows.end);
        let end = (top + height).clamp(rows.start, rows.end);
        let has_border = (start..end) != rows || self.row_bytes() > width;
        if has_border {
            let part = Border {
                output: self.offset(rows.start),
                rows: [start - rows.start, end - start, rows.end - end],
                ..self.input
            };
            border(&part, memory);
        }
        (start < end).then(|| Gap {
            image_rows: start - top..end - top,
            place: Place::Arena(self.offset(start) + left),
        })
    }

    fn move_to_front(&self, rows: Range<usize>, memory: &mut Memory<'_>) {
        let copy = Rows {
            input: Place::Arena(self.offset(rows.start)),
            output: self.input.output,
            rows: 1,
            len: rows.len() * self.row_bytes(),
            input_pitch: 0,
            output_pitch: 0,
        };
        copy_rows(&copy, memory);
    }

    /// Where a row starts in the arena.
    fn offset(&self, row: usize) -> usize {
        self.input.output + (row - self.first_row) * self.row_bytes()
    }

    fn row_bytes(&self) -> usize {
        self.input.columns.iter().sum()
    }
}
