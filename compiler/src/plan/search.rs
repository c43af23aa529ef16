//! Looks for a smaller arena than largest-first packing gives, with results over their operands.
//!
//! For a given size it places the buffers as a run meets them, each against an end of the arena or
//! another buffer, and keeps a few layouts going at once. Bisection finds the size.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::packing::{Buffer, end};

/// The most layouts to keep going.
const MAX_LAYOUTS: usize = 12;

/// Bounds the comparisons of two buffers for one size, so that a huge graph still builds quickly.
const MAX_WORK: usize = 400_000;

/// Offsets that need no more room than `known`.
pub(super) fn improve(buffers: &[Buffer], alignment: usize, mut known: Vec<usize>) -> Vec<usize> {
    let Some(search) = Search::new(buffers, alignment) else {
        return known;
    };
    let mut too_small = buffers
        .iter()
        .map(|buffer| buffer.bytes)
        .max()
        .unwrap_or(0)
        .saturating_sub(1);
    loop {
        let enough = end(buffers, &known);
        // A thousandth is not worth another round.
        if enough - too_small <= 1 + enough / 1000 {
            return known;
        }
        let size = too_small + (enough - too_small) / 2;
        match search.fit(size) {
            Some(offsets) => known = offsets,
            None => too_small = size,
        }
        too_small = too_small.min(end(buffers, &known).saturating_sub(1));
    }
}

struct Search<'a> {
    buffers: &'a [Buffer],
    alignment: usize,
    /// The buffers by the time that they begin.
    order: Vec<usize>,
    layouts: usize,
    /// By step: the size of a buffer that lives only then, such as its scratch.
    brief: HashMap<usize, usize>,
}

struct Layout {
    /// The offset and the index of each buffer that is alive, in ascending order.
    live: Vec<(usize, usize)>,
    /// The last of the choices that led here.
    choice: usize,
}

impl<'a> Search<'a> {
    /// `None` if even one layout would take too long.
    fn new(buffers: &'a [Buffer], alignment: usize) -> Option<Self> {
        let mut order: Vec<_> = (0..buffers.len()).collect();
        order.sort_by_key(|&index| (buffers[index].first, Reverse(buffers[index].bytes)));
        let (mut work, mut lasts) = (1, Vec::new());
        for buffer in order.iter().map(|&index| &buffers[index]) {
            lasts.retain(|&last| last >= buffer.first);
            lasts.push(buffer.last);
            work += lasts.len() * lasts.len();
            if work > MAX_WORK {
                return None;
            }
        }
        let brief = buffers
            .iter()
            .filter(|it| it.first == it.last)
            .map(|it| (it.last, it.bytes))
            .collect();
        Some(Self {
            buffers,
            alignment,
            order,
            brief,
            layouts: MAX_LAYOUTS.min(MAX_WORK / work),
        })
    }

    fn fit(&self, size: usize) -> Option<Vec<usize>> {
        // Each is an offset, and the choice before it.
        let mut choices = vec![(0, 0)];
        let mut layouts = vec![Layout {
            live: Vec::new(),
            choice: 0,
        }];
        for (turn, &index) in self.order.iter().enumerate() {
            let next_time = self
                .order
                .get(turn + 1)
                .map_or(usize::MAX, |&next| self.buffers[next].first);
            let mut next = Vec::new();
            for layout in &layouts {
                for offset in self.offsets(index, &layout.live, size) {
                    let mut live = layout.live.clone();
                    live.insert(
                        live.partition_point(|&(start, _)| start < offset),
                        (offset, index),
                    );
                    live.retain(|&(_, buffer)| self.buffers[buffer].last >= next_time);
                    if !next.iter().any(|other: &Layout| other.live == live) {
                        choices.push((offset, layout.choice));
                        next.push(Layout {
                            live,
                            choice: choices.len() - 1,
                        });
                    }
                }
            }
            next.sort_by_cached_key(|layout| Reverse(self.widest_gap(&layout.live, size)));
            next.truncate(self.layouts);
            layouts = next;
        }
        let (mut offsets, mut choice) = (vec![0; self.buffers.len()], layouts.first()?.choice);
        for &index in self.order.iter().rev() {
            (offsets[index], choice) = choices[choice];
        }
        Some(offsets)
    }

    /// Where a buffer touches something, and overlaps only as it may.
    fn offsets(&self, index: usize, live: &[(usize, usize)], size: usize) -> Vec<usize> {
        let Buffer {
            bytes,
            last,
            overlaps,
            ..
        } = &self.buffers[index];
        let below = |limit: usize, room: usize| {
            Some(limit.checked_sub(room)? / self.alignment * self.alignment)
        };
        let distances = |other: usize| {
            overlaps
                .iter()
                .find(|(buffer, _)| *buffer == other)
                .map(|(_, all)| all)
        };
        let mut offsets = vec![0];
        offsets.extend(below(size, *bytes));
        // The last reader's result may span all that is below, which leaves its scratch only the top.
        offsets.extend(
            self.brief
                .get(last)
                .and_then(|scratch| below(size, bytes + scratch)),
        );
        for &(start, other) in live {
            offsets.push((start + self.buffers[other].bytes).next_multiple_of(self.alignment));
            offsets.extend(below(start, *bytes));
            offsets.extend(distances(other).and_then(|all| below(start, *all.start())));
        }
        offsets.retain(|&offset| {
            let is_clear = |&(start, other): &(usize, usize)| {
                offset + bytes <= start
                    || start + self.buffers[other].bytes <= offset
                    || distances(other)
                        .zip(start.checked_sub(offset))
                        .is_some_and(|(all, it)| all.contains(&it))
            };
            offset + bytes <= size && live.iter().all(is_clear)
        });
        offsets
    }

    fn widest_gap(&self, live: &[(usize, usize)], size: usize) -> usize {
        let (mut widest, mut free_from) = (0, 0);
        for &(start, buffer) in live {
            widest = start.saturating_sub(free_from).max(widest);
            free_from = free_from.max(start + self.buffers[buffer].bytes);
        }
        widest.max(size - free_from)
    }
}
