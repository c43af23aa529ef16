//! Looks for a smaller arena than [`greedy`](super::greedy) gives, with results over their
//! operands.
//!
//! It bisects on the arena's size. For each size, a beam search places the buffers in the order in
//! which they begin, each against an end of the arena or against another buffer. After each buffer
//! it keeps the few partial layouts with the widest free gap.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::buffers::{Buffer, BufferId};
use super::greedy::arena_bytes;

/// The most partial layouts to keep.
const MAX_BEAM_WIDTH: usize = 12;

/// Bounds the comparisons of two buffers for one size, so that a huge graph still builds quickly.
const MAX_WORK: usize = 400_000;

/// Offsets that need no more room than `best`.
pub(super) fn improve(buffers: &[Buffer], alignment: usize, mut best: Vec<usize>) -> Vec<usize> {
    let Some(search) = Search::new(buffers, alignment) else {
        return best;
    };
    let largest = buffers.iter().map(|buffer| buffer.bytes).max().unwrap_or(0);
    let mut too_small = largest.saturating_sub(1);
    loop {
        let enough = arena_bytes(buffers, &best);
        // The search is a heuristic, so it can end up below a size that it failed at.
        too_small = too_small.min(enough.saturating_sub(1));
        // Saving a thousandth is not worth another round.
        if enough - too_small <= 1 + enough / 1000 {
            return best;
        }
        let size = too_small + (enough - too_small) / 2;
        match search.fit(size) {
            Some(offsets) => best = offsets,
            None => too_small = size,
        }
    }
}

struct Search<'a> {
    buffers: &'a [Buffer],
    alignment: usize,
    /// The buffers by the time at which they begin, and then largest first.
    order: Vec<BufferId>,
    beam_width: usize,
    /// By time: the size of a buffer that lives only then, which is mostly a step's scratch.
    scratch_bytes: HashMap<usize, usize>,
}

#[derive(Clone, Copy, PartialEq)]
struct Placed {
    offset: usize,
    buffer: BufferId,
}

/// A way to place the buffers so far.
struct PartialPlacement {
    /// Those that are still alive, by ascending offset.
    live: Vec<Placed>,
    /// The index of the [`Choice`] for the latest buffer.
    last_choice: usize,
}

/// A link in the list of a layout's offsets, which runs backward. Layouts share their common past.
#[derive(Clone, Copy, Default)]
struct Choice {
    offset: usize,
    previous: usize,
}

impl<'a> Search<'a> {
    /// `None` if even one layout would take too long.
    fn new(buffers: &'a [Buffer], alignment: usize) -> Option<Self> {
        let mut order: Vec<_> = (0..buffers.len()).collect();
        order.sort_by_key(|&id| (buffers[id].first_time, Reverse(buffers[id].bytes)));
        let beam_width = MAX_BEAM_WIDTH.min(MAX_WORK / work_per_layout(buffers, &order)?);
        let mut scratch_bytes = HashMap::new();
        for buffer in buffers {
            if buffer.first_time == buffer.last_time {
                scratch_bytes.insert(buffer.last_time, buffer.bytes);
            }
        }
        Some(Self {
            buffers,
            alignment,
            order,
            beam_width,
            scratch_bytes,
        })
    }

    /// Offsets for an arena of `size` bytes, if it finds any.
    fn fit(&self, size: usize) -> Option<Vec<usize>> {
        let mut choices = vec![Choice::default()];
        let mut beam = vec![PartialPlacement {
            live: Vec::new(),
            last_choice: 0,
        }];
        for (position, &buffer) in self.order.iter().enumerate() {
            let next_buffer = self.order.get(position + 1);
            let next_time = next_buffer.map_or(usize::MAX, |&next| self.buffers[next].first_time);
            let mut extended: Vec<PartialPlacement> = Vec::new();
            for layout in &beam {
                for offset in self.candidates(buffer, &layout.live, size) {
                    let live = self.live_at(next_time, &layout.live, Placed { offset, buffer });
                    // Layouts with the same live buffers have the same future.
                    if extended.iter().all(|other| other.live != live) {
                        choices.push(Choice {
                            offset,
                            previous: layout.last_choice,
                        });
                        extended.push(PartialPlacement {
                            live,
                            last_choice: choices.len() - 1,
                        });
                    }
                }
            }
            extended.sort_by_cached_key(|layout| Reverse(self.widest_gap(&layout.live, size)));
            extended.truncate(self.beam_width);
            beam = extended;
        }

        let mut choice = choices[beam.first()?.last_choice];
        let mut offsets = vec![0; self.buffers.len()];
        for &buffer in self.order.iter().rev() {
            offsets[buffer] = choice.offset;
            choice = choices[choice.previous];
        }
        Some(offsets)
    }

    /// Those of `live` and `new` that are still alive at `time`.
    fn live_at(&self, time: usize, live: &[Placed], new: Placed) -> Vec<Placed> {
        let mut live = live.to_vec();
        live.insert(live.partition_point(|other| other.offset < new.offset), new);
        live.retain(|placed| self.buffers[placed.buffer].last_time >= time);
        live
    }

    /// The offsets at which a buffer touches something, and overlaps only as it may.
    fn candidates(&self, id: BufferId, live: &[Placed], size: usize) -> Vec<usize> {
        let buffer = &self.buffers[id];
        // The highest aligned offset that is at least `room` below `limit`.
        let below = |limit: usize, room: usize| {
            Some(limit.checked_sub(room)? / self.alignment * self.alignment)
        };
        let mut offsets = vec![0];
        offsets.extend(below(size, buffer.bytes));
        // Also try leaving room above for the scratch of this buffer's last reader, whose result
        // may fill all that is below.
        if let Some(scratch) = self.scratch_bytes.get(&buffer.last_time) {
            offsets.extend(below(size, buffer.bytes + scratch));
        }
        for other in live {
            offsets.push(self.end(other).next_multiple_of(self.alignment));
            offsets.extend(below(other.offset, buffer.bytes));
            if let Some(distances) = allowed_distances(buffer, other) {
                offsets.extend(below(other.offset, *distances.start()));
            }
        }
        offsets.retain(|&offset| {
            offset + buffer.bytes <= size
                && live
                    .iter()
                    .all(|other| self.can_coexist(buffer, offset, other))
        });
        offsets
    }

    /// Whether `buffer` at `offset` is clear of `other`, or overlaps it as it may.
    fn can_coexist(&self, buffer: &Buffer, offset: usize, other: &Placed) -> bool {
        if offset + buffer.bytes <= other.offset || self.end(other) <= offset {
            return true;
        }
        allowed_distances(buffer, other).is_some_and(|distances| {
            other.offset >= offset && distances.contains(&(other.offset - offset))
        })
    }

    fn end(&self, placed: &Placed) -> usize {
        placed.offset + self.buffers[placed.buffer].bytes
    }

    fn widest_gap(&self, live: &[Placed], size: usize) -> usize {
        let mut widest = 0;
        let mut free_from = 0;
        for placed in live {
            widest = placed.offset.saturating_sub(free_from).max(widest);
            free_from = free_from.max(self.end(placed));
        }
        widest.max(size - free_from)
    }
}

fn allowed_distances<'a>(
    result: &'a Buffer,
    operand: &Placed,
) -> Option<&'a RangeInclusive<usize>> {
    let overlap = result
        .overlaps
        .iter()
        .find(|overlap| overlap.operand == operand.buffer)?;
    Some(&overlap.distances)
}

/// About how many comparisons of two buffers one layout takes. `None` past [`MAX_WORK`].
fn work_per_layout(buffers: &[Buffer], order: &[BufferId]) -> Option<usize> {
    let mut work = 1;
    let mut live: Vec<&Buffer> = Vec::new();
    for &id in order {
        live.retain(|other| other.last_time >= buffers[id].first_time);
        live.push(&buffers[id]);
        work += live.len() * live.len();
        if work > MAX_WORK {
            return None;
        }
    }
    Some(work)
}
