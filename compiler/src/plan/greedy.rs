//! Gives each buffer an offset, so that no two overlap while both are alive.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::buffers::Buffer;

/// An offset that is refused later, and to which a size can be added without overflow.
const PAST_ARENA_LIMIT: usize = usize::MAX / 2;

/// The sum of the buffers' lifetimes above which [`largest_first`] takes too long.
const MAX_TOTAL_LIFETIME: usize = 300_000;

/// The size of an arena with these offsets.
pub(super) fn arena_bytes(buffers: &[Buffer], offsets: &[usize]) -> usize {
    let end = |(buffer, offset): (&Buffer, &usize)| offset.saturating_add(buffer.bytes);
    buffers.iter().zip(offsets).map(end).max().unwrap_or(0)
}

/// The offset of each buffer.
pub(super) fn place(buffers: &[Buffer], alignment: usize) -> Vec<usize> {
    let lifetime = |buffer: &Buffer| buffer.last_time - buffer.first_time + 1;
    if buffers.iter().map(lifetime).sum::<usize>() <= MAX_TOTAL_LIFETIME {
        largest_first(buffers, alignment)
    } else {
        best_fit(buffers, alignment)
    }
}

/// The bytes that a placed buffer takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Taken {
    start: usize,
    end: usize,
}

/// From the largest buffer down, puts each into the lowest gap that is free for all of its life.
fn largest_first(buffers: &[Buffer], alignment: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..buffers.len()).collect();
    order.sort_by_key(|&id| Reverse(buffers[id].bytes));

    // The buffers placed so far, by time. Looking only at a buffer's own times keeps the work
    // linear for a long chain of layers.
    let times = buffers
        .iter()
        .map(|buffer| buffer.last_time + 1)
        .max()
        .unwrap_or(0);
    let mut alive_at: Vec<Vec<Taken>> = vec![Vec::new(); times];
    let mut beginning_at: Vec<Vec<Taken>> = vec![Vec::new(); times];
    let mut offsets = vec![0; buffers.len()];
    for id in order {
        let Buffer {
            bytes,
            first_time,
            last_time,
            ..
        } = buffers[id];
        let mut conflicts = beginning_at[first_time + 1..=last_time].concat();
        conflicts.extend(&alive_at[first_time]);
        let start = lowest_gap(conflicts, bytes);
        offsets[id] = start;

        let end = start.saturating_add(bytes.next_multiple_of(alignment));
        beginning_at[first_time].push(Taken { start, end });
        for alive in &mut alive_at[first_time..=last_time] {
            alive.push(Taken { start, end });
        }
    }
    offsets
}

fn lowest_gap(mut conflicts: Vec<Taken>, bytes: usize) -> usize {
    conflicts.sort_unstable();
    let mut offset = 0_usize;
    for taken in conflicts {
        if offset.saturating_add(bytes) <= taken.start {
            break;
        }
        offset = offset.max(taken.end);
    }
    offset
}

/// At one time, buffers begin before any ends.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Begin,
    End,
}

/// Goes through the run as an allocator would, and puts each buffer into the smallest gap that it
/// fits when it begins.
fn best_fit(buffers: &[Buffer], alignment: usize) -> Vec<usize> {
    let mut events = Vec::new();
    for (id, buffer) in buffers.iter().enumerate() {
        events.push((buffer.first_time, Event::Begin, id));
        events.push((buffer.last_time, Event::End, id));
    }
    events.sort_unstable();

    let mut gaps = FreeList::default();
    gaps.free(0, usize::MAX);
    let mut offsets = vec![0; buffers.len()];
    for (_, event, id) in events {
        let bytes = buffers[id].bytes.max(1).next_multiple_of(alignment);
        match event {
            Event::Begin => offsets[id] = gaps.allocate(bytes),
            Event::End => gaps.free(offsets[id], bytes),
        }
    }
    offsets
}

/// Gaps, no two of which touch.
#[derive(Default)]
struct FreeList {
    /// The length of each, by its start.
    by_start: BTreeMap<usize, usize>,
    /// The length and the start of each.
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// Adds a gap, merged with its neighbours.
    fn free(&mut self, mut start: usize, mut len: usize) {
        len += self.remove(start + len);
        if let Some((&before, &before_len)) = self.by_start.range(..start).next_back()
            && before + before_len == start
        {
            len += self.remove(before);
            start = before;
        }
        self.by_start.insert(start, len);
        self.by_length.insert((len, start));
    }

    /// Removes any gap that starts there, and returns its length or 0.
    fn remove(&mut self, start: usize) -> usize {
        let Some(len) = self.by_start.remove(&start) else {
            return 0;
        };
        self.by_length.remove(&(len, start));
        len
    }

    /// If no gap is large enough, the offset is past the limit on the arena.
    fn allocate(&mut self, bytes: usize) -> usize {
        let Some(&(len, start)) = self.by_length.range((bytes, 0)..).next() else {
            return PAST_ARENA_LIMIT;
        };
        self.remove(start);
        if len > bytes {
            self.free(start + bytes, len - bytes);
        }
        start
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::super::Owner;
    use super::*;

    fn buffer(bytes: usize, times: RangeInclusive<usize>) -> Buffer {
        Buffer {
            owner: Owner::Tensor(0),
            bytes,
            first_time: *times.start(),
            last_time: *times.end(),
            overlaps: Vec::new(),
        }
    }

    #[test]
    fn smaller_buffers_fill_the_lowest_gap_that_the_larger_leave() {
        let buffers = [
            buffer(10, 1..=2),
            buffer(30, 0..=0),
            buffer(20, 0..=1),
            buffer(15, 2..=2),
        ];
        assert_eq!(largest_first(&buffers, 1), [15, 0, 30, 0]);
    }

    #[test]
    fn gaps_merge_and_are_used_again() {
        let buffers = [
            buffer(10, 0..=1),
            buffer(20, 0..=1),
            buffer(5, 0..=3),
            buffer(30, 2..=2),
            buffer(1, 2..=3),
            buffer(8, 3..=3),
        ];
        assert_eq!(best_fit(&buffers, 1), [0, 10, 30, 0, 35, 0]);
    }
}
