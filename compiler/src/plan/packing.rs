//! Gives each buffer an offset, so that no two overlap while both are alive.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

pub(super) struct Buffer {
    pub bytes: usize,
    /// The step that writes it and the last that reads it, counted from 1. Inputs are written at 0.
    pub first: usize,
    pub last: usize,
    /// Buffers that end as this one begins, each with how many bytes after this one it may start
    /// although they overlap.
    pub overlaps: Vec<(usize, RangeInclusive<usize>)>,
}

impl Buffer {
    pub fn new(bytes: usize, first: usize, last: usize) -> Self {
        Self {
            bytes,
            first,
            last,
            overlaps: Vec::new(),
        }
    }
}

/// The size of an arena with these offsets.
pub(super) fn end(buffers: &[Buffer], offsets: &[usize]) -> usize {
    buffers
        .iter()
        .zip(offsets)
        .map(|(buffer, offset)| offset.saturating_add(buffer.bytes))
        .max()
        .unwrap_or(0)
}

/// Above so many buffers alive, summed over all steps, comparing them in pairs takes too long.
const MAX_LIFETIMES: usize = 300_000;

pub(super) fn place(buffers: &[Buffer], alignment: usize) -> Vec<usize> {
    let lifetimes: usize = buffers
        .iter()
        .map(|buffer| buffer.last - buffer.first + 1)
        .sum();
    if lifetimes <= MAX_LIFETIMES {
        largest_first(buffers, alignment)
    } else {
        as_they_come(buffers, alignment)
    }
}

/// Each into the lowest gap that the buffers alive beside it leave.
fn largest_first(buffers: &[Buffer], alignment: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..buffers.len()).collect();
    order.sort_by_key(|&index| Reverse(buffers[index].bytes));

    // For each moment, the ranges that are alive then and those that begin then. Looking only at a
    // buffer's own moments keeps a long chain of layers linear.
    let moments = buffers
        .iter()
        .map(|buffer| buffer.last + 1)
        .max()
        .unwrap_or(0);
    let (mut alive, mut begun) = (vec![Vec::new(); moments], vec![Vec::new(); moments]);
    let mut offsets = vec![0; buffers.len()];
    for index in order {
        let Buffer {
            bytes, first, last, ..
        } = buffers[index];
        let mut neighbours: Vec<(usize, usize)> = begun[first + 1..=last].concat();
        neighbours.extend(&alive[first]);
        neighbours.sort_unstable();
        let mut offset = 0_usize;
        for (start, end) in neighbours {
            if offset.saturating_add(bytes) <= start {
                break;
            }
            offset = offset.max(end);
        }
        offsets[index] = offset;
        let range = (
            offset,
            offset.saturating_add(bytes.next_multiple_of(alignment)),
        );
        begun[first].push(range);
        alive[first..=last]
            .iter_mut()
            .for_each(|ranges| ranges.push(range));
    }
    offsets
}

/// As an allocator would: each into the smallest gap at the time that it begins.
fn as_they_come(buffers: &[Buffer], alignment: usize) -> Vec<usize> {
    let events = |(index, buffer): (usize, &Buffer)| {
        [(buffer.first, false, index), (buffer.last, true, index)]
    };
    let mut events: Vec<_> = buffers.iter().enumerate().flat_map(events).collect();
    events.sort_unstable();
    let (mut gaps, mut offsets) = (Gaps::default(), vec![0; buffers.len()]);
    gaps.add(0, usize::MAX);
    for (_, is_end, index) in events {
        let bytes = buffers[index]
            .bytes
            .next_multiple_of(alignment)
            .max(alignment);
        if is_end {
            gaps.add(offsets[index], bytes);
        } else {
            offsets[index] = gaps.take(bytes);
        }
    }
    offsets
}

/// Free ranges, none of which touch.
#[derive(Default)]
struct Gaps {
    lengths: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn add(&mut self, mut start: usize, mut len: usize) {
        len += self.remove(start + len);
        if let Some((&before, _)) = self
            .lengths
            .range(..start)
            .next_back()
            .filter(|&(at, len)| at + len == start)
        {
            (start, len) = (before, len + self.remove(before));
        }
        self.lengths.insert(start, len);
        self.by_length.insert((len, start));
    }

    /// The length of any gap that started there.
    fn remove(&mut self, start: usize) -> usize {
        self.lengths
            .remove(&start)
            .inspect(|&len| _ = self.by_length.remove(&(len, start)))
            .unwrap_or(0)
    }

    /// Without a gap it gives an offset past every limit.
    fn take(&mut self, bytes: usize) -> usize {
        let Some(&(len, start)) = self.by_length.range((bytes, 0)..).next() else {
            return usize::MAX / 2;
        };
        self.remove(start);
        if len > bytes {
            self.add(start + bytes, len - bytes);
        }
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_merge_and_are_used_again() {
        let spans = [
            (10, 0, 1),
            (20, 0, 1),
            (5, 0, 3),
            (30, 2, 2),
            (1, 2, 3),
            (8, 3, 3),
        ];
        let buffers = spans.map(|(bytes, first, last)| Buffer::new(bytes, first, last));
        assert_eq!(as_they_come(&buffers, 1), [0, 10, 30, 0, 35, 0]);
    }
}
