//! From a schedule to the buffers that need an offset, with their lifetimes.
//!
//! Time 0 is the start of a run, and step `n` runs at time `n + 1`.

use std::ops::RangeInclusive;

use super::packing::Buffer;
use super::{Goal, Owner, Schedule, Step, TensorId};

pub(super) struct Buffers {
    pub list: Vec<Buffer>,
    /// For each buffer.
    pub owners: Vec<Owner>,
    /// For each tensor.
    pub homes: Vec<Home>,
    /// For each step, the buffer of its scratch.
    pub scratch: Vec<Option<usize>>,
}

/// Where a tensor is in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Home {
    pub buffer: usize,
    pub offset: usize,
}

impl Buffers {
    pub fn new(schedule: &Schedule, goal: Goal) -> Self {
        let mut buffers = Self::of_tensors(schedule);
        for (index, step) in schedule.steps.iter().enumerate() {
            let time = index + 1;
            let scratch = step
                .scratch_bytes
                .map(|bytes| buffers.add(Owner::Scratch(index), bytes, time));
            buffers.scratch.push(scratch);
            if goal == Goal::Smallest {
                buffers.allow_overlaps(schedule, step, time);
            }
        }
        buffers
    }

    /// A buffer for each outermost tensor. It lives from the first write to anything inside it until the last read.
    fn of_tensors(schedule: &Schedule) -> Self {
        let mut buffers = Self {
            list: Vec::new(),
            owners: Vec::new(),
            homes: Vec::new(),
            scratch: Vec::new(),
        };
        let mut homes = vec![None; schedule.tensors.len()];
        let mut touch = |tensor, time| {
            let home = buffers.home(schedule, &mut homes, tensor, time);
            buffers.list[home.buffer].last = time;
        };
        schedule.initial.iter().for_each(|&tensor| touch(tensor, 0));
        for (time, step) in (1..).zip(&schedule.steps) {
            step.reads.iter().for_each(|read| touch(read.tensor, time));
            step.writes.iter().for_each(|&tensor| touch(tensor, time));
        }
        schedule
            .kept
            .iter()
            .for_each(|&tensor| touch(tensor, schedule.steps.len() + 1));
        buffers.homes = homes
            .into_iter()
            .map(|home| home.expect("every tensor is written"))
            .collect();
        buffers
    }

    /// Makes the tensor's buffer if this is the first `time` that anything in it is touched.
    fn home(
        &mut self,
        schedule: &Schedule,
        homes: &mut [Option<Home>],
        tensor: TensorId,
        time: usize,
    ) -> Home {
        if let Some(home) = homes[tensor] {
            return home;
        }
        let mut outer = tensor;
        let mut offset = 0;
        while let (None, Some(inside)) = (homes[outer], schedule.tensors[outer].inside) {
            outer = inside.tensor;
            offset += inside.offset;
        }
        let new_buffer = || Home {
            buffer: self.add(Owner::Tensor(tensor), schedule.tensors[outer].bytes, time),
            offset: 0,
        };
        let outer_home = *homes[outer].get_or_insert_with(new_buffer);
        *homes[tensor].insert(Home {
            offset: outer_home.offset + offset,
            ..outer_home
        })
    }

    fn add(&mut self, owner: Owner, bytes: usize, time: usize) -> usize {
        self.list.push(Buffer::new(bytes, time, time));
        self.owners.push(owner);
        self.list.len() - 1
    }

    /// Notes in the buffer of a step's result which of the buffers that end at this `time` it may overlap.
    fn allow_overlaps(&mut self, schedule: &Schedule, step: &Step, time: usize) {
        let fills_its_buffer = |tensor: TensorId| {
            let home = self.homes[tensor];
            home.offset == 0 && self.list[home.buffer].bytes == schedule.tensors[tensor].bytes
        };
        let [result] = step.writes[..] else { return };
        let result_buffer = self.homes[result].buffer;
        if self.list[result_buffer].first != time || !fills_its_buffer(result) {
            return;
        }
        // A step may read one buffer in several ways, and each has to allow the distance.
        let mut allowed: Vec<(usize, Option<RangeInclusive<usize>>)> = Vec::new();
        for read in &step.reads {
            let buffer = self.homes[read.tensor].buffer;
            if self.list[buffer].last != time {
                continue;
            }
            let [input_bytes, result_bytes] =
                [read.tensor, result].map(|tensor| schedule.tensors[tensor].bytes);
            let own = read
                .overlap
                .distances(input_bytes, result_bytes)
                .filter(|_| fills_its_buffer(read.tensor));
            match allowed.iter_mut().find(|(other, _)| *other == buffer) {
                Some((_, so_far)) => {
                    *so_far = so_far.take().zip(own).map(|(a, b)| intersection(a, b))
                }
                None => allowed.push((buffer, own)),
            }
        }
        let allowed = allowed
            .into_iter()
            .filter_map(|(buffer, distances)| Some((buffer, distances?)));
        self.list[result_buffer].overlaps = allowed.collect();
    }
}

fn intersection(a: RangeInclusive<usize>, b: RangeInclusive<usize>) -> RangeInclusive<usize> {
    *a.start().max(b.start())..=*a.end().min(b.end())
}
