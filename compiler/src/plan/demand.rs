//! How much of the arena a step needs at least, so that a back end can choose which steps to merge
//! without planning each choice.

use std::collections::BTreeSet;
use std::ops::Range;

use super::buffers::{AllowedOverlap, Buffers};
use super::{Goal, Schedule, StepAccesses};

pub struct Demand<'a> {
    schedule: &'a Schedule,
    buffers: Buffers,
    /// For each step, the bytes of the buffers that are alive before it starts.
    inherited_bytes: Vec<usize>,
}

impl<'a> Demand<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        let buffers = Buffers::new(schedule, Goal::Quick);
        let times = schedule.steps.len() + 2;
        let mut beginning = vec![0; times];
        let mut ending = vec![0; times];
        for buffer in &buffers.list {
            beginning[buffer.first_time] += buffer.bytes;
            ending[buffer.last_time] += buffer.bytes;
        }
        let mut inherited_bytes = Vec::new();
        let mut alive = 0;
        for time in 0..schedule.steps.len() {
            alive = alive + beginning[time] - ending[time];
            inherited_bytes.push(alive);
        }
        Self {
            schedule,
            buffers,
            inherited_bytes,
        }
    }

    /// The bytes in use while `merged` runs in place of some `steps`, with its best overlap.
    pub fn bytes(&self, steps: Range<usize>, merged: &StepAccesses) -> usize {
        let Buffers { list, homes, .. } = &self.buffers;
        let time = steps.end;
        let results = merged.writes.iter().map(|&result| homes[result].buffer);
        let new: BTreeSet<_> = results.filter(|&id| list[id].first_time == time).collect();
        let new_bytes: usize = new.into_iter().map(|id| list[id].bytes).sum();

        let shared_bytes = |overlap: &AllowedOverlap| {
            let past_lead = new_bytes.saturating_sub(*overlap.distances.start());
            past_lead.min(list[overlap.operand].bytes)
        };
        let overlaps = self.buffers.allowed_overlaps(self.schedule, merged, time);
        let possible = overlaps
            .iter()
            .filter(|overlap| !overlap.distances.is_empty());
        let saved = possible.map(shared_bytes).max().unwrap_or(0);
        self.inherited_bytes[steps.start] + new_bytes - saved + merged.scratch_bytes.unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Overlap;
    use super::super::tests::{DIAMOND, chain};
    use super::*;

    #[test]
    fn merged_steps_need_no_room_for_the_tensors_between_them() {
        let schedule = chain(DIAMOND, Overlap::None);
        let demand = Demand::new(&schedule);
        let alone = |index| demand.bytes(index..index + 1, &schedule.steps[index]);
        assert_eq!([0, 1, 2, 3].map(alone), [512, 512, 768, 768]);

        let mut merged = StepAccesses {
            writes: vec![4],
            scratch_bytes: Some(10),
            ..schedule.steps[1].clone()
        };
        assert_eq!(demand.bytes(1..4, &merged), 522);
        merged.reads[0].overlap = Overlap::InPlace;
        assert_eq!(demand.bytes(1..4, &merged), 266);
    }
}
