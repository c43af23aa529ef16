//! From a schedule to the buffers that need an offset, with their lifetimes.
//!
//! Time 0 is the start of a run, step `n` runs at time `n + 1`, and the end of the run follows.

use std::ops::RangeInclusive;

use super::{Goal, Owner, Room, Schedule, StepAccesses, Tensor, TensorId};

/// An index into [`Buffers::list`].
pub(super) type BufferId = usize;

/// Bytes that are in use from `first_time` to `last_time`, inclusive.
pub(super) struct Buffer {
    pub owner: Owner,
    pub bytes: usize,
    pub first_time: usize,
    pub last_time: usize,
    /// The operands that the step which writes this buffer may overwrite.
    pub overlaps: Vec<AllowedOverlap>,
}

/// A result may share bytes with `operand` if the operand's offset less its own is in `distances`.
pub(super) struct AllowedOverlap {
    pub operand: BufferId,
    pub distances: RangeInclusive<usize>,
}

/// Where a tensor is in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Home {
    pub buffer: BufferId,
    pub offset: usize,
}

pub(super) struct Buffers {
    pub list: Vec<Buffer>,
    /// For each tensor.
    pub homes: Vec<Home>,
    /// For each step.
    pub scratch: Vec<Option<BufferId>>,
    /// The buffer and the bytes of each foreign tensor. In `list`, it has no bytes.
    pub foreign: Vec<(BufferId, usize)>,
}

impl Buffers {
    pub fn new(schedule: &Schedule, goal: Goal) -> Self {
        let mut buffers = Self::of_tensors(schedule);
        for (index, step) in schedule.steps.iter().enumerate() {
            let time = index + 1;
            let add_scratch = |bytes| buffers.add(Owner::Scratch(index), bytes, time);
            let scratch = step.scratch_bytes.map(add_scratch);
            buffers.scratch.push(scratch);
            if goal == Goal::Smallest
                && let [result] = step.writes[..]
                && buffers.list[buffers.homes[result].buffer].first_time == time
            {
                let overlaps = buffers.allowed_overlaps(schedule, step, time);
                buffers.list[buffers.homes[result].buffer].overlaps = overlaps;
            }
        }
        buffers
    }

    /// A buffer for each outermost tensor. It lives from the first use of any tensor in it to the
    /// last.
    fn of_tensors(schedule: &Schedule) -> Self {
        let mut buffers = Self {
            list: Vec::new(),
            homes: Vec::new(),
            scratch: Vec::new(),
            foreign: Vec::new(),
        };
        let mut homes = vec![None; schedule.tensors.len()];
        let mut record_use = |tensor, time| {
            let home = buffers.find_home(schedule, &mut homes, tensor, time);
            buffers.list[home.buffer].last_time = time;
        };
        for &tensor in &schedule.initial {
            record_use(tensor, 0);
        }
        for (time, step) in (1..).zip(&schedule.steps) {
            for read in &step.reads {
                record_use(read.tensor, time);
            }
            for &tensor in &step.writes {
                record_use(tensor, time);
            }
        }
        for &tensor in &schedule.kept {
            record_use(tensor, schedule.steps.len() + 1);
        }
        for home in homes {
            buffers.homes.push(home.expect("every tensor is written"));
        }
        buffers
    }

    /// Adds a buffer that begins at `time` if no tensor around this one has a home yet.
    fn find_home(
        &mut self,
        schedule: &Schedule,
        homes: &mut [Option<Home>],
        tensor: TensorId,
        time: usize,
    ) -> Home {
        // Walks outward, to a tensor that has a home or lies in no other.
        let mut outer = tensor;
        let mut offset = 0;
        while homes[outer].is_none()
            && let Some(inside) = schedule.tensors[outer].room.host()
        {
            outer = inside.tensor;
            offset += inside.offset;
        }
        let outer_home = *homes[outer].get_or_insert_with(|| {
            let Tensor { bytes, room } = schedule.tensors[outer];
            let own_bytes = if room == Room::Foreign { 0 } else { bytes };
            let buffer = self.add(Owner::Tensor(tensor), own_bytes, time);
            if room == Room::Foreign {
                self.foreign.push((buffer, bytes));
            }
            Home { buffer, offset: 0 }
        });
        let home = Home {
            buffer: outer_home.buffer,
            offset: outer_home.offset + offset,
        };
        homes[tensor] = Some(home);
        home
    }

    fn add(&mut self, owner: Owner, bytes: usize, time: usize) -> BufferId {
        self.list.push(Buffer {
            owner,
            bytes,
            first_time: time,
            last_time: time,
            overlaps: Vec::new(),
        });
        self.list.len() - 1
    }

    /// The [`Buffer::overlaps`] of the only result of a step that ends at `time`. An overlap needs
    /// a result buffer that begins with the step, and an operand buffer that ends with it.
    pub fn allowed_overlaps(
        &self,
        schedule: &Schedule,
        step: &StepAccesses,
        time: usize,
    ) -> Vec<AllowedOverlap> {
        let [result] = step.writes[..] else {
            return Vec::new();
        };
        let result_buffer = self.homes[result].buffer;
        if self.list[result_buffer].first_time != time || !self.fills_its_buffer(schedule, result) {
            return Vec::new();
        }
        let result_bytes = schedule.tensors[result].bytes;
        // A step may read one buffer in several ways, and each of them has to allow a distance.
        let mut allowed: Vec<AllowedOverlap> = Vec::new();
        let mut forbidden = Vec::new();
        for read in &step.reads {
            let operand = self.homes[read.tensor].buffer;
            if self.list[operand].last_time > time {
                continue;
            }
            let distances = read
                .overlap
                .distances(schedule.tensors[read.tensor].bytes, result_bytes);
            let Some(distances) =
                distances.filter(|_| self.fills_its_buffer(schedule, read.tensor))
            else {
                forbidden.push(operand);
                continue;
            };
            match allowed
                .iter_mut()
                .find(|earlier| earlier.operand == operand)
            {
                Some(earlier) => earlier.distances = intersection(&earlier.distances, &distances),
                None => allowed.push(AllowedOverlap { operand, distances }),
            }
        }
        allowed.retain(|overlap| !forbidden.contains(&overlap.operand));
        allowed
    }

    fn fills_its_buffer(&self, schedule: &Schedule, tensor: TensorId) -> bool {
        let home = self.homes[tensor];
        home.offset == 0 && self.list[home.buffer].bytes == schedule.tensors[tensor].bytes
    }
}

fn intersection(a: &RangeInclusive<usize>, b: &RangeInclusive<usize>) -> RangeInclusive<usize> {
    *a.start().max(b.start())..=*a.end().min(b.end())
}

#[cfg(test)]
mod tests {
    use super::super::Overlap;
    use super::super::tests::{DIAMOND, chain};
    use super::*;

    #[test]
    fn a_buffer_lives_from_its_write_to_its_last_read() {
        let buffers = Buffers::new(&chain(DIAMOND, Overlap::None), Goal::Quick);
        let lifetime = |buffer: &Buffer| buffer.first_time..=buffer.last_time;
        let lifetimes: Vec<_> = buffers.list.iter().map(lifetime).collect();
        assert_eq!(lifetimes, [0..=1, 1..=4, 2..=3, 3..=4, 4..=5]);
    }

    #[test]
    fn every_read_of_an_operand_has_to_allow_an_overlap() {
        let mut schedule = chain(&[&[0, 0]], Overlap::InPlace);
        let overlaps = |schedule: &_| {
            Buffers::new(schedule, Goal::Smallest).list[1]
                .overlaps
                .len()
        };
        assert_eq!(overlaps(&schedule), 1);
        schedule.steps[0].reads[1].overlap = Overlap::None;
        assert_eq!(overlaps(&schedule), 0);
    }
}
