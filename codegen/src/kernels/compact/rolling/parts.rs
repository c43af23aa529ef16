//! Tells the planner's check what a chain reads and writes, in the runtime's own order of tasks.

use nnbake_compiler::ir::Value;
use nnbake_compiler::plan::{Holder, Part, Piece, TensorId};
use nnbake_runtime::kernels::{Band, HeldRows, RollingTask};

use super::Chain;

/// Gives the planner's number for a value, or `None` for a constant.
type Numbers<'n> = dyn FnMut(Value) -> Option<TensorId> + 'n;

impl Chain<'_> {
    pub fn parts(&self, number: &mut Numbers<'_>) -> Vec<Part> {
        let mut parts = Vec::new();
        self.order().borrowed().for_each_task(|task| {
            parts.push(match task {
                RollingTask::Compute(band) => self.computation(&band, number),
                RollingTask::Keep { link, rows } => Part {
                    reads: vec![self.buffered(link - 1, rows)],
                    write: self.buffered(link - 1, HeldRows { offset: 0, ..rows }),
                    reads_first: true,
                    scratch_bytes: 0,
                },
            });
        });
        parts
    }

    fn computation(&self, band: &Band, number: &mut Numbers<'_>) -> Part {
        let link = &self.links[band.link];
        let mut in_tensor = |value, offset, len| {
            Some(Piece {
                holder: Holder::Tensor(number(value)?),
                bytes: offset..offset + len,
            })
        };
        let Band { input, result, .. } = *band;
        let window = match band.link.checked_sub(1) {
            Some(source) => Some(self.buffered(source, input)),
            None => in_tensor(link.input, input.offset, input.len),
        };
        let residual = link
            .residual
            .and_then(|residual| in_tensor(residual, result.start, result.len));
        let write = if band.link + 1 < self.links.len() {
            self.buffered(band.link, result)
        } else {
            in_tensor(link.result, result.offset, result.len).expect("a result is no constant")
        };
        Part {
            reads: window.into_iter().chain(residual).collect(),
            write,
            reads_first: false,
            scratch_bytes: link.scratch_bytes,
        }
    }

    /// Rows of the result of the link at this index, in its line buffer.
    fn buffered(&self, index: usize, rows: HeldRows) -> Piece {
        Piece {
            holder: Holder::Scratch {
                value: index,
                offset: self.line_buffers[index] + rows.offset,
            },
            bytes: rows.start..rows.start + rows.len,
        }
    }
}
