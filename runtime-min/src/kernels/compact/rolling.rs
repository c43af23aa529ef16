//! Chains of layers that run a *band* of a few rows at a time.
//!
//! Each *link* of a chain but the first reads a *line buffer*, which holds only the rows of its
//! input that one band needs. The rows that the next band needs too are moved to the buffer's start,
//! so none is computed twice. To a layer's kernel a band is just a small image.

mod layers;

use core::ops::Range;

pub use layers::InBands;

use super::Axis;
use crate::memory::{Memory, require, required};

/// The most links of a chain.
pub const MAX_ROLLING_LINKS: usize = 12;

/// A chain, with the kernels of its links.
#[derive(Clone, Copy)]
pub struct Rolling<'a> {
    /// Which rows each link reads.
    pub order: RollingOrder<'a>,
    /// The arena offset of the line buffer of each link after the first.
    pub line_buffers: &'a [usize],
    /// Calls the kernel of a band's link.
    pub compute: &'a dyn Fn(&Band, &mut Memory<'_>),
}

/// All that decides the order of a chain's work.
#[derive(Clone, Copy, Debug)]
pub struct RollingOrder<'a> {
    /// Each reads the result of the one before.
    pub links: &'a [RollingLink],
    /// The number of images, which go through the chain one after the other.
    pub images: usize,
    /// The most rows that a link computes at once.
    pub band_rows: usize,
}

/// How a layer's window moves down its input.
#[derive(Clone, Copy, Debug)]
pub struct RollingLink {
    /// No window lies wholly in the padding.
    pub down: Axis,
    /// The bytes of a row of the input.
    pub input_row_bytes: usize,
    /// The bytes of a row of the result.
    pub result_row_bytes: usize,
}

/// Consecutive rows of a tensor, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct HeldRows {
    /// Where they start in the whole tensor.
    pub start: usize,
    /// Where they start in the memory that holds them, which is the tensor or its line buffer.
    pub offset: usize,
    /// Their size.
    pub len: usize,
}

/// The rows that one call of a link's kernel computes.
#[derive(Clone, Copy, Debug)]
pub struct Band {
    /// The index of the link.
    pub link: usize,
    /// The vertical axis, as if these rows were all.
    pub down: Axis,
    /// The rows that its windows reach.
    pub input: HeldRows,
    /// The rows that it writes.
    pub result: HeldRows,
}

/// One piece of a chain's work.
#[derive(Clone, Copy, Debug)]
pub enum RollingTask {
    /// Calls a link's kernel.
    Compute(Band),
    /// Moves rows to the start of a link's line buffer.
    #[allow(missing_docs)]
    Keep { link: usize, rows: HeldRows },
}

/// How far a link has got with its result, in rows of one image.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// The row at the start of the line buffer that it writes.
    first_held: usize,
    /// The next row to compute.
    next: usize,
    /// The end of the rows that are waited for.
    wanted: usize,
}

/// Runs a [`Rolling`] chain.
pub fn roll_rows(chain: &Rolling<'_>, memory: &mut Memory<'_>) {
    chain.order.for_each_task(|task| match task {
        RollingTask::Compute(band) => (chain.compute)(&band, memory),
        RollingTask::Keep { link, rows } => {
            let buffer = required(chain.line_buffers.get(link.wrapping_sub(1)));
            move_to_start(*buffer, rows, memory);
        }
    });
}

/// A microcontroller's `memmove` is slower than this, and larger than all of this file.
fn move_to_start(buffer: usize, rows: HeldRows, memory: &Memory<'_>) {
    type Chunk = [u32; 4];

    let to = memory.target(buffer, rows.offset.saturating_add(rows.len));
    let from = to.wrapping_add(rows.offset);
    let is_aligned = (to.addr() | from.addr()).is_multiple_of(align_of::<Chunk>());
    let chunks = if is_aligned {
        rows.len / size_of::<Chunk>()
    } else {
        0
    };
    // SAFETY: the buffer was just checked up to the end of the rows, and chunks are aligned.
    unsafe {
        for index in 0..chunks {
            let chunk = from.cast::<Chunk>().add(index).read();
            to.cast::<Chunk>().add(index).write(chunk);
        }
        for index in chunks * size_of::<Chunk>()..rows.len {
            to.add(index).write(from.add(index).read());
        }
    }
}

impl RollingOrder<'_> {
    /// Visits the tasks in the order in which they run. A link computes a band only when the next
    /// link waits for it, so rows that a stride skips are never computed.
    pub fn for_each_task(&self, mut visit: impl FnMut(RollingTask)) {
        require(self.band_rows > 0);
        let last = self.links.len().wrapping_sub(1);
        for image in 0..self.images {
            let mut progress = [Progress::default(); MAX_ROLLING_LINKS];
            required(progress.get_mut(last)).wanted = required(self.links.last()).down.positions;
            let mut index = last;
            while let Some(link) = self.links.get(index) {
                let own = *required(progress.get(index));
                if own.next >= own.wanted {
                    index += 1;
                    continue;
                }
                let rows = own.next..own.wanted.min(own.next.saturating_add(self.band_rows));
                let reached = link.reached_rows(&rows);
                let source = progress.get_mut(index.wrapping_sub(1));
                let first_held = source.as_ref().map(|source| source.first_held);
                if let Some(source) = source.filter(|source| source.next < reached.end) {
                    if source.first_held < reached.start && reached.start < source.next {
                        let rows = link.input(image, reached.start..source.next, first_held);
                        visit(RollingTask::Keep { link: index, rows });
                    }
                    *source = Progress {
                        first_held: reached.start,
                        next: source.next.max(reached.start),
                        wanted: reached.end,
                    };
                    index -= 1;
                    continue;
                }
                required(progress.get_mut(index)).next = rows.end;
                visit(RollingTask::Compute(Band {
                    link: index,
                    down: link.band_axis(&rows, &reached),
                    input: link.input(image, reached, first_held),
                    result: link.result(image, rows, (index < last).then_some(own.first_held)),
                }));
            }
        }
    }
}

impl RollingLink {
    /// The rows from the top of the first window to the bottom of the last of so many.
    pub fn spanned_rows(&self, windows: usize) -> usize {
        let Axis { taps, stride, .. } = self.down;
        let last_window = windows.wrapping_sub(1).wrapping_mul(stride);
        let last_tap = taps.wrapping_sub(1).wrapping_mul(self.down.dilation());
        last_window.wrapping_add(last_tap).wrapping_add(1)
    }

    /// The rows of the input that these rows of the result reach.
    fn reached_rows(&self, rows: &Range<usize>) -> Range<usize> {
        let top = rows.start.wrapping_mul(self.down.stride);
        let bottom = self.spanned_rows(rows.end);
        let inside = |row: usize| row.saturating_sub(self.down.padding).min(self.down.len);
        inside(top)..inside(bottom)
    }

    fn band_axis(&self, rows: &Range<usize>, reached: &Range<usize>) -> Axis {
        let top = rows.start.wrapping_mul(self.down.stride);
        Axis {
            len: reached.len(),
            positions: rows.len(),
            padding: self.down.padding.saturating_sub(top),
            ..self.down
        }
    }

    fn input(&self, image: usize, rows: Range<usize>, first_held: Option<usize>) -> HeldRows {
        let earlier_rows = image.wrapping_mul(self.down.len);
        HeldRows::new(earlier_rows, rows, first_held, self.input_row_bytes)
    }

    fn result(&self, image: usize, rows: Range<usize>, first_held: Option<usize>) -> HeldRows {
        let earlier_rows = image.wrapping_mul(self.down.positions);
        HeldRows::new(earlier_rows, rows, first_held, self.result_row_bytes)
    }
}

impl HeldRows {
    /// `earlier_rows` are those of earlier images. `first_held` is present for a line buffer.
    fn new(
        earlier_rows: usize,
        rows: Range<usize>,
        first_held: Option<usize>,
        row_bytes: usize,
    ) -> Self {
        let start = earlier_rows.wrapping_add(rows.start);
        let offset = first_held.map_or(start, |first| rows.start.wrapping_sub(first));
        Self {
            start: start.wrapping_mul(row_bytes),
            offset: offset.wrapping_mul(row_bytes),
            len: rows.len().wrapping_mul(row_bytes),
        }
    }
}
