//! A step that can be part of a chain, and what running in bands costs it.

use std::rc::Rc;

use nnbake_compiler::ir::{Graph, NodeId, Value};
use nnbake_runtime::kernels::RollingLink;

use crate::kernels::kernel::Kernel;

/// The most rows of all images together. The planner's check replays every band.
const MAX_ROWS: usize = 2048;

/// The pixels that a dense layer computes at once, whether or not a band has so many left.
const TILE_PIXELS: usize = 3;

// Rough counts of a Cortex-M4's instructions. Besides them, a multiply-accumulate counts as one.
const INSTRUCTIONS_PER_RESULT: usize = 16;
const INSTRUCTIONS_PER_CALL: usize = 400;
const INSTRUCTIONS_PER_CALL_AND_CHANNEL: usize = 8;
const MOVED_BYTES_PER_INSTRUCTION: usize = 2;

#[derive(Clone)]
pub struct Link<'a> {
    pub(super) kernel: Rc<dyn Kernel + 'a>,
    pub(super) input: Value,
    pub(super) residual: Option<Value>,
    pub(super) result: Value,
    pub(super) images: usize,
    pub(super) rows: RollingLink,
    pub(super) scratch_bytes: usize,
    /// Of the result, like the channels.
    columns: usize,
    channels: usize,
    macs_per_pixel: usize,
    has_tiles: bool,
    is_map: bool,
}

impl<'a> Link<'a> {
    /// `None` unless the step can run in bands. It computes `nodes`, in order, from `reads`.
    /// `previous` is the link of the step before it.
    pub fn of(
        graph: &Graph,
        nodes: &[NodeId],
        reads: &[Value],
        kernel: &Rc<dyn Kernel + 'a>,
        previous: Option<&Self>,
    ) -> Option<Self> {
        let down = kernel.rolling_axis()?;
        let layer = nodes.iter().find_map(|&id| graph.linear_layer(id));
        let result = Value::from(*nodes.last()?);
        let is_map = nodes.iter().all(|&id| graph.node(id).op.as_map().is_some());
        let (input, residual) = if is_map {
            map_operands(graph, reads, previous.map(|link| link.result))?
        } else {
            let residual = layer.and_then(|layer| layer.residual);
            (only_input(graph, reads, residual)?, residual)
        };
        let is_ranged = nodes.iter().any(|&id| graph.has_ranged_port(id));
        let [images, input_rows, _, _] = graph.ty(input).shape[..] else {
            return None;
        };
        let [result_images, rows, columns, channels] = graph.ty(result).shape[..] else {
            return None;
        };
        // A kernel may see an image of one column as a single row.
        let has_these_rows =
            [images, down.len, down.positions] == [result_images, input_rows, rows];
        let is_small = images * input_rows.max(rows) <= MAX_ROWS;
        if !has_these_rows || rows < 2 || !is_small || is_ranged {
            return None;
        }
        let input_bytes = graph.ty(input).bytes();
        let result_bytes = graph.ty(result).bytes();
        if input_bytes == 0 || result_bytes == 0 || down.has_empty_window() {
            return None;
        }
        // A band of the residual starts at the same byte as that of the result.
        if residual.is_some_and(|residual| graph.ty(residual).bytes() != result_bytes) {
            return None;
        }
        Some(Self {
            kernel: Rc::clone(kernel),
            input,
            residual,
            result,
            images,
            rows: RollingLink {
                down,
                input_row_bytes: input_bytes / (images * input_rows),
                result_row_bytes: result_bytes / (images * rows),
            },
            scratch_bytes: kernel.needs().scratch_bytes.unwrap_or(0),
            columns,
            channels,
            macs_per_pixel: layer.map_or(0, |layer| layer.depth() * channels),
            has_tiles: layer.is_some_and(|layer| !layer.is_depthwise()),
            is_map,
        })
    }

    /// Whether nothing but the window of `next` reads its result.
    pub fn feeds_only(&self, graph: &Graph, next: &Self) -> bool {
        next.input == self.result && graph.uses(self.result).count() == 1
    }

    pub(super) fn instructions(&self) -> u64 {
        let pixels = self.images * self.rows.down.positions * self.columns;
        let per_pixel =
            self.macs_per_pixel as u64 + (INSTRUCTIONS_PER_RESULT * self.channels) as u64;
        pixels as u64 * per_pixel
    }

    /// What bands add: more calls, tiles that are not full, and moves within a line buffer.
    pub(super) fn extra_instructions(&self, band_rows: usize, has_line_buffer: bool) -> u64 {
        let down = self.rows.down;
        let mut per_band = INSTRUCTIONS_PER_CALL;
        if !self.is_map {
            per_band += INSTRUCTIONS_PER_CALL_AND_CHANNEL * self.channels;
        }
        if self.has_tiles {
            let pixels = band_rows.min(down.positions) * self.columns;
            per_band += (pixels.next_multiple_of(TILE_PIXELS) - pixels) * self.macs_per_pixel;
        }
        if has_line_buffer {
            let window_rows = self.rows.spanned_rows(1).min(down.len);
            let kept_bytes = window_rows.saturating_sub(down.stride) * self.rows.input_row_bytes;
            per_band += kept_bytes / MOVED_BYTES_PER_INSTRUCTION;
        }
        let bands = self.images * down.positions.div_ceil(band_rows);
        bands as u64 * per_band as u64
    }
}

fn computed(graph: &Graph, reads: &[Value]) -> Vec<Value> {
    let is_computed = |&value: &Value| !graph.is_constant(graph.origin(value));
    reads.iter().copied().filter(is_computed).collect()
}

/// A map's input, and any second tensor as its residual. Either can be the input, so the `previous`
/// result is.
fn map_operands(
    graph: &Graph,
    reads: &[Value],
    previous: Option<Value>,
) -> Option<(Value, Option<Value>)> {
    match computed(graph, reads)[..] {
        [only] => Some((only, None)),
        [first, second] if Some(second) == previous => Some((second, Some(first))),
        [first, second] => Some((first, Some(second))),
        _ => None,
    }
}

/// The tensor under a step's window, if all else that it reads but the residual is constant.
fn only_input(graph: &Graph, reads: &[Value], residual: Option<Value>) -> Option<Value> {
    let mut computed = computed(graph, reads);
    computed.pop_if(|last| Some(*last) == residual);
    // Any other may be weights that slide over a constant image.
    let first = *reads.first()?;
    (computed == [first]).then_some(first)
}
