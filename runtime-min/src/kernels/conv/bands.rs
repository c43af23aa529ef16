//! A chain of layers over one image, run a band of rows at a time, so that what lies between them stays in the cache.
//!
//! Each layer but the first reads a *window*: the rows of its bordered input that one band needs.

use core::ops::Range;

use super::epilogue::Epilogue;
use super::{
    ByteEpilogue, Conv, FloatEpilogue, conv_8bit, conv_f32, depthwise_3x3_8bit, depthwise_8bit,
    depthwise_f32,
};
use crate::kernels::{Border, Rows, border, copy_rows};
use crate::memory::{Memory, Place, fault};
use crate::threads;

/// A band grows with the number of threads up to this, so the windows have room for so many.
pub const MOST_BANDS_AT_ONCE: usize = 4;

/// How a layer's weights are packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Every channel reads all of the input's.
    Dense,
    /// Depthwise, with a vector for each tap.
    PerTap,
    /// For [`depthwise_3x3_8bit`].
    Triples,
}

/// One layer of a chain.
#[derive(Clone, Copy, Debug)]
pub struct Link<E> {
    /// The whole layer. The output's place only counts in the last.
    pub layer: Conv<E>,
    /// Which kernel runs it.
    pub kind: Kind,
    /// The rows of input from one row of output to the next.
    pub stride: usize,
    /// The rows of input that one row of output reads, at least `stride`.
    pub window_rows: usize,
    /// The whole input, whose window is at its `output`. The first link has none.
    pub window: Option<Border>,
    /// The rows of output in a band. It only counts in the last.
    pub band: usize,
}

/// For each [`Kind`], in its order.
type Kernels<E> = [fn(&Conv<E>, &mut Memory<'_>); 3];

/// Runs a chain of [`Link`]s over floats.
pub fn bands_f32(links: &[Link<FloatEpilogue>], memory: &mut Memory<'_>) {
    run(links, [conv_f32, depthwise_f32, |_, _| fault()], memory);
}

/// Runs a chain of [`Link`]s over bytes.
pub fn bands_8bit(links: &[Link<ByteEpilogue>], memory: &mut Memory<'_>) {
    run(
        links,
        [conv_8bit, depthwise_8bit, depthwise_3x3_8bit],
        memory,
    );
}

fn run<E: Epilogue>(links: &[Link<E>], kernels: Kernels<E>, memory: &mut Memory<'_>) {
    let Some(Link { layer, band, .. }) = links.last() else {
        return;
    };
    let (rows, band) = (
        layer.pixels[1],
        band * threads::count().min(MOST_BANDS_AT_ONCE),
    );
    for first in (0..rows).step_by(band) {
        compute(
            links,
            kernels,
            first..rows.min(first + band),
            layer.output.below(first).place,
            memory,
        );
    }
}

/// Writes the next `rows` of the last link's result to `output`.
fn compute<E: Epilogue>(
    links: &[Link<E>],
    kernels: Kernels<E>,
    rows: Range<usize>,
    output: Place,
    memory: &mut Memory<'_>,
) {
    let Some((link, earlier)) = links.split_last() else {
        fault()
    };
    let Link {
        mut layer,
        stride,
        window_rows,
        ..
    } = *link;
    let kernel = kernels[link.kind as usize];
    (layer.pixels[1], layer.output.place) = (rows.len(), output);
    if let Some(residual) = layer.epilogue.residual_mut() {
        *residual = residual.below(rows.start);
    }
    let Some(
        window @ Border {
            rows: [top, height, _],
            columns,
            ..
        },
    ) = link.window
    else {
        layer.input = layer.input.below(rows.start);
        return kernel(&layer, memory);
    };

    let first = rows.start * stride;
    let shared = window_rows - stride;
    let pitch: usize = columns.iter().sum();
    let new = first + if rows.start == 0 { 0 } else { shared }..rows.end * stride + shared;
    let [start, end] = [top, top + height].map(|edge| edge.clamp(new.start, new.end));
    let at = |row: usize| window.output + (row - first) * pitch;
    if (start..end) != new || pitch > columns[1] {
        let rows = [start - new.start, end - start, new.end - end];
        border(
            &Border {
                output: at(new.start),
                rows,
                ..window
            },
            memory,
        );
    }
    if start < end {
        compute(
            earlier,
            kernels,
            start - top..end - top,
            Place::Arena(at(start) + columns[0]),
            memory,
        );
    }
    kernel(&layer, memory);
    // The next band starts with the last rows of this one.
    let (input, len) = (Place::Arena(at(new.end - shared)), shared * pitch);
    copy_rows(
        &Rows {
            input,
            output: window.output,
            rows: 1,
            len,
            input_pitch: 0,
            output_pitch: 0,
        },
        memory,
    );
}
