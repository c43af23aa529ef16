//! Proves a plan safe without the planner's buffers or lifetimes: it plays the run, lets each write
//! destroy whatever it touches, and looks for a read of something destroyed.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Overlap, Plan, Read, Schedule, Step, TensorId, WindowAxis, Windows};
use crate::Result;
use crate::error::ensure;

pub(super) fn check(schedule: &Schedule, plan: &Plan) -> Result<()> {
    let mut run = Run {
        schedule,
        plan,
        time: 0,
        writes: BTreeMap::new(),
        written: vec![None; schedule.tensors.len()],
    };
    schedule
        .initial
        .iter()
        .try_for_each(|&tensor| run.write(tensor, &[]))?;
    schedule
        .initial
        .iter()
        .try_for_each(|&tensor| run.read(tensor))?;
    for (step, scratch) in schedule.steps.iter().zip(&plan.scratch) {
        run.step(step, scratch.clone().unwrap_or_default())?;
    }
    schedule
        .kept
        .iter()
        .try_for_each(|&tensor| run.read(tensor))
}

struct Run<'a> {
    schedule: &'a Schedule,
    plan: &'a Plan,
    /// Counts the writes.
    time: usize,
    /// The last write to each stretch of bytes, by its start. None overlap.
    writes: BTreeMap<usize, Write>,
    /// For each tensor, the time at which it was complete.
    written: Vec<Option<usize>>,
}

#[derive(Clone, Copy)]
struct Write {
    end: usize,
    time: usize,
}

impl Run<'_> {
    fn bytes(&self, tensor: TensorId) -> Range<usize> {
        let start = self.plan.offsets[tensor];
        start..start + self.schedule.tensors[tensor].bytes
    }

    fn step(&mut self, step: &Step, scratch: Range<usize>) -> Result<()> {
        ensure!(
            scratch.end <= self.plan.arena_bytes,
            "a step's scratch is outside the arena"
        );
        self.destroy(&scratch);
        // These only have to be intact when the step starts.
        let (overwritten, lasting): (Vec<_>, Vec<_>) = step
            .reads
            .iter()
            .partition(|read| self.reads_ahead_of_writes(step, read));
        overwritten
            .iter()
            .try_for_each(|read| self.read(read.tensor))?;
        step.writes
            .iter()
            .try_for_each(|&tensor| self.write(tensor, &step.reads))?;
        // Reading after writing catches a step that overwrites its own operand or result.
        self.destroy(&scratch);
        lasting.iter().try_for_each(|read| self.read(read.tensor))?;
        step.writes.iter().try_for_each(|&tensor| self.read(tensor))
    }

    /// Whether the result overlaps an operand, and yet the step reads no byte of that after writing it.
    fn reads_ahead_of_writes(&self, step: &Step, read: &Read) -> bool {
        let [result] = step.writes[..] else {
            return false;
        };
        let input = self.bytes(read.tensor);
        let output = self.bytes(result);
        if input.end <= output.start || output.end <= input.start {
            return false;
        }
        match &read.overlap {
            Overlap::None => false,
            Overlap::InPlace => input == output,
            Overlap::Trailing(windows) => trails(windows, input, output),
        }
    }

    /// Writes a tensor, apart from the bytes that it shares by design with those that the step `reads`.
    fn write(&mut self, tensor: TensorId, reads: &[Read]) -> Result<()> {
        let Range { mut start, end } = self.bytes(tensor);
        ensure!(
            end <= self.plan.arena_bytes,
            "tensor {tensor} is outside the arena"
        );
        let shared = reads
            .iter()
            .filter(|read| self.lies_in(read.tensor, tensor) || self.lies_in(tensor, read.tensor));
        let mut spared: Vec<_> = shared.map(|read| self.bytes(read.tensor)).collect();
        spared.sort_by_key(|bytes| bytes.start);
        for bytes in spared {
            self.destroy(&(start..bytes.start));
            start = start.max(bytes.end);
        }
        self.destroy(&(start..end));
        self.written[tensor] = Some(self.time);
        Ok(())
    }

    /// Whether one tensor is meant to lie in another, and does.
    fn lies_in(&self, inner: TensorId, outer: TensorId) -> bool {
        let offsets = &self.plan.offsets;
        let inside = self.schedule.tensors[inner].inside;
        inside.is_some_and(|inside| {
            inside.tensor == outer && offsets[inner] == offsets[outer] + inside.offset
        })
    }

    /// The earlier writes that reach into some bytes, each with its start.
    fn touching(&self, bytes: &Range<usize>) -> impl Iterator<Item = (usize, Write)> {
        let below = self
            .writes
            .range(..bytes.end)
            .rev()
            .map(|(&start, &write)| (start, write));
        below.take_while(|(_, write)| write.end > bytes.start)
    }

    fn destroy(&mut self, bytes: &Range<usize>) {
        if bytes.is_empty() {
            return;
        }
        for (start, write) in self.touching(bytes).collect::<Vec<_>>() {
            self.writes.remove(&start);
            let rests = [
                (
                    start,
                    Write {
                        end: bytes.start,
                        ..write
                    },
                ),
                (bytes.end, write),
            ];
            self.writes
                .extend(rests.into_iter().filter(|(start, rest)| *start < rest.end));
        }
        self.time += 1;
        self.writes.insert(
            bytes.start,
            Write {
                end: bytes.end,
                time: self.time,
            },
        );
    }

    fn read(&self, tensor: TensorId) -> Result<()> {
        let bytes = self.bytes(tensor);
        let is_intact = self.written[tensor].is_some_and(|since| {
            bytes.is_empty() || self.touching(&bytes).all(|(_, write)| write.time <= since)
        });
        ensure!(
            is_intact,
            "tensor {tensor} is overwritten before its last use"
        );
        Ok(())
    }
}

/// Whether, for every pixel of the result, the first input pixel of its window is still there.
fn trails(windows: &Windows, input: Range<usize>, output: Range<usize>) -> bool {
    let Windows {
        down,
        across,
        is_gathered,
        ..
    } = windows;
    let read_bytes = input.len() / windows.input_pixels();
    let written_bytes = output.len() / windows.result_pixels();
    (0..windows.result_pixels()).all(|pixel| {
        let row = pixel / across.positions;
        let image = row / down.positions;
        let Some(y) = first_inside(down, row % down.positions) else {
            return true;
        };
        let Some(x) = first_inside(across, pixel % across.positions) else {
            return true;
        };
        let first_read = input.start + ((image * down.len + y) * across.len + x) * read_bytes;
        let written = (pixel + usize::from(!is_gathered)) * written_bytes;
        written == 0 || output.start + written <= first_read
    })
}

/// The first tap of the window at a position that is not in the padding.
fn first_inside(axis: &WindowAxis, position: usize) -> Option<usize> {
    let taps = (0..axis.taps).map(|tap| position * axis.stride + tap * axis.dilation);
    taps.filter_map(|at| at.checked_sub(axis.padding))
        .find(|&at| at < axis.len)
}

#[cfg(test)]
mod tests {
    use super::super::tests::{DIAMOND, chain};
    use super::super::{Goal, Inside};
    use super::*;

    fn plan(schedule: &Schedule) -> Plan {
        Plan::new(schedule, 64, Goal::Quick).unwrap()
    }

    /// A 3×3 window over 8×10 pixels of 2 bytes reads back one row and one pixel, which is 22 bytes.
    #[test]
    fn a_result_may_trail_its_input_and_not_by_a_byte_less() {
        let axis = |len| WindowAxis {
            len,
            positions: len,
            taps: 3,
            padding: 1,
            ..WindowAxis::SINGLE
        };
        for (is_gathered, lead) in [(true, 22), (false, 24)] {
            let windows = Windows {
                images: 1,
                down: axis(8),
                across: axis(10),
                is_gathered,
            };
            let mut schedule = chain(&[&[0]], Overlap::Trailing(windows));
            schedule
                .tensors
                .iter_mut()
                .for_each(|tensor| tensor.bytes = 160);
            let mut plan = Plan::new(&schedule, 1, Goal::Smallest).unwrap();
            assert_eq!(plan.arena_bytes, 160 + lead);

            let mut without_promise = schedule.clone();
            without_promise.steps[0].reads[0].overlap = Overlap::None;
            assert!(check(&without_promise, &plan).is_err());

            plan.offsets[1] += 1;
            assert!(check(&schedule, &plan).is_err());
        }
    }

    #[test]
    fn scratch_on_an_operand_a_result_or_a_live_tensor_is_found() {
        let schedule = chain(DIAMOND, Overlap::None);
        for tensor in [2, 3, 1] {
            let mut plan = plan(&schedule);
            let last_byte = plan.offsets[tensor] + 255;
            plan.scratch[2] = Some(last_byte..last_byte + 1);
            assert!(check(&schedule, &plan).is_err(), "{tensor}");
        }
    }

    #[test]
    fn two_results_of_one_step_stay_apart() {
        let mut schedule = chain(&[&[0], &[0]], Overlap::None);
        schedule.steps.remove(0);
        schedule.steps[0].writes = vec![1, 2];
        let mut plan = plan(&schedule);
        plan.offsets[1] = plan.offsets[2];
        assert!(check(&schedule, &plan).is_err());
    }

    #[test]
    fn an_overlap_of_one_byte_is_found() {
        let schedule = chain(DIAMOND, Overlap::None);
        let mut plan = Plan {
            arena_bytes: 4096,
            ..plan(&schedule)
        };
        plan.offsets[1] = 2048;
        plan.offsets[3] = 2048 + 256;
        assert_eq!(check(&schedule, &plan), Ok(()));
        plan.offsets[3] -= 1;
        assert_eq!(
            check(&schedule, &plan).unwrap_err().to_string(),
            "tensor 1 is overwritten before its last use"
        );
    }

    #[test]
    fn a_part_is_only_spared_in_its_own_place() {
        let mut schedule = chain(&[&[0], &[1]], Overlap::None);
        schedule.tensors[2].bytes = 1024;
        schedule.tensors[1].inside = Some(Inside {
            tensor: 2,
            offset: 256,
        });
        let mut plan = plan(&schedule);
        plan.offsets[1] += 64;
        assert!(check(&schedule, &plan).is_err());
    }
}
