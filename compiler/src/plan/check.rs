//! Proves a plan safe without the planner's buffers or lifetimes. It simulates the run, notes when
//! each byte was last written, and looks for a read of a tensor with a byte newer than itself.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{
    ArenaPlan, Inside, Overlap, Read, Room, Schedule, StepAccesses, TensorId, WindowAxis, Windows,
    parts,
};
use crate::Result;
use crate::error::ensure;

pub(super) fn check(schedule: &Schedule, plan: &ArenaPlan) -> Result<()> {
    let mut run = Simulation {
        schedule,
        plan,
        memory: Memory::default(),
        completed: vec![None; schedule.tensors.len()],
    };
    for &tensor in &schedule.initial {
        run.write(tensor, &[])?;
    }
    run.read_all(&schedule.initial)?;
    for (step, scratch) in schedule.steps.iter().zip(&plan.scratch) {
        run.step(step, scratch.clone().unwrap_or_default())?;
    }
    run.read_all(&schedule.kept)
}

struct Simulation<'a> {
    schedule: &'a Schedule,
    plan: &'a ArenaPlan,
    memory: Memory,
    /// For each tensor, the [`Memory::clock`] once it was written.
    completed: Vec<Option<usize>>,
}

impl Simulation<'_> {
    fn bytes(&self, tensor: TensorId) -> Range<usize> {
        let start = self.plan.offsets[tensor];
        start..start + self.schedule.tensors[tensor].bytes
    }

    fn step(&mut self, step: &StepAccesses, scratch: Range<usize>) -> Result<()> {
        ensure!(
            scratch.end <= self.plan.arena_bytes,
            "a step's scratch is outside the arena"
        );
        // The step may use its scratch at any moment, so that is written first and last.
        self.memory.write(&scratch);
        let has_parts = !step.parts.is_empty();
        if has_parts {
            parts::check(self.schedule, self.plan, step, scratch.clone())?;
        }
        // An operand that is safely overwritten has to be intact when the step starts, and any
        // other when it ends.
        let mut lasting = Vec::new();
        for read in &step.reads {
            if has_parts || self.is_safely_overwritten(step, read) {
                self.read(read.tensor)?;
            } else {
                lasting.push(read.tensor);
            }
        }
        for &tensor in &step.writes {
            self.write(tensor, &step.reads)?;
        }
        self.memory.write(&scratch);
        self.read_all(&lasting)?;
        self.read_all(&step.writes)
    }

    /// Whether a result overlaps an operand, but the step reads no byte after writing it.
    fn is_safely_overwritten(&self, step: &StepAccesses, read: &Read) -> bool {
        let input = self.bytes(read.tensor);
        let results = step.writes.iter().map(|&result| self.bytes(result));
        let mut overlapping =
            results.filter(|output| input.start < output.end && output.start < input.end);
        let (Some(output), None) = (overlapping.next(), overlapping.next()) else {
            return false;
        };
        match &read.overlap {
            Overlap::None => false,
            Overlap::InPlace => input == output,
            Overlap::Trailing(windows) => trails(windows, input, output),
        }
    }

    /// Whether a tensor is in the arena if it should be, and otherwise past its end.
    fn is_in_bounds(&self, tensor: TensorId) -> bool {
        let bytes = self.bytes(tensor);
        let arena_bytes = self.plan.arena_bytes;
        match self.schedule.tensors[tensor].room {
            Room::Own => bytes.end <= arena_bytes,
            Room::Foreign => arena_bytes <= bytes.start,
            // The outermost tensor has its turn too.
            Room::Inside(Inside { tensor: host, .. }) | Room::Over(host) => {
                let host = self.bytes(host);
                host.start <= bytes.start && bytes.end <= host.end
            }
        }
    }

    /// Writes a tensor, apart from the bytes that it shares by design with what its step `reads`.
    fn write(&mut self, tensor: TensorId, reads: &[Read]) -> Result<()> {
        let Range { mut start, end } = self.bytes(tensor);
        ensure!(
            self.is_in_bounds(tensor),
            "tensor {tensor} is outside its room"
        );
        let mut shared = Vec::new();
        for read in reads {
            if self.lies_in(read.tensor, tensor) || self.lies_in(tensor, read.tensor) {
                shared.push(self.bytes(read.tensor));
            }
        }
        shared.sort_by_key(|bytes| bytes.start);
        for bytes in shared {
            self.memory.write(&(start..bytes.start));
            start = start.max(bytes.end);
        }
        self.memory.write(&(start..end));
        self.completed[tensor] = Some(self.memory.clock);
        Ok(())
    }

    /// Whether one tensor is meant to lie in another, and does.
    fn lies_in(&self, inner: TensorId, outer: TensorId) -> bool {
        let offsets = &self.plan.offsets;
        let Room::Inside(inside) = self.schedule.tensors[inner].room else {
            return false;
        };
        inside.tensor == outer && offsets[inner] == offsets[outer] + inside.offset
    }

    fn read(&self, tensor: TensorId) -> Result<()> {
        let bytes = self.bytes(tensor);
        let is_intact =
            self.completed[tensor].is_some_and(|time| self.memory.is_unchanged(&bytes, time));
        ensure!(
            is_intact,
            "tensor {tensor} is overwritten before its last use"
        );
        Ok(())
    }

    fn read_all(&self, tensors: &[TensorId]) -> Result<()> {
        tensors.iter().try_for_each(|&tensor| self.read(tensor))
    }
}

/// When each byte of the arena was last written.
#[derive(Default)]
pub(super) struct Memory {
    /// Counts the writes.
    pub clock: usize,
    /// By their starts. None overlap.
    segments: BTreeMap<usize, Segment>,
}

/// Bytes that one write was the last to touch.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub start: usize,
    pub end: usize,
    pub time: usize,
}

impl Memory {
    pub fn write(&mut self, bytes: &Range<usize>) {
        if bytes.is_empty() {
            return;
        }
        let overwritten: Vec<_> = self.overlapping(bytes).collect();
        for old in overwritten {
            // Only its parts before and after the new segment remain.
            self.segments.remove(&old.start);
            self.insert(Segment {
                end: bytes.start,
                ..old
            });
            self.insert(Segment {
                start: bytes.end,
                ..old
            });
        }
        self.clock += 1;
        self.insert(Segment {
            start: bytes.start,
            end: bytes.end,
            time: self.clock,
        });
    }

    fn insert(&mut self, segment: Segment) {
        if segment.start < segment.end {
            self.segments.insert(segment.start, segment);
        }
    }

    pub fn overlapping(&self, bytes: &Range<usize>) -> impl Iterator<Item = Segment> {
        let below_end = self
            .segments
            .range(..bytes.end)
            .map(|(_, &segment)| segment);
        below_end
            .rev()
            .take_while(|segment| segment.end > bytes.start)
    }

    fn is_unchanged(&self, bytes: &Range<usize>, since: usize) -> bool {
        bytes.is_empty() || self.overlapping(bytes).all(|segment| segment.time <= since)
    }
}

/// Whether each window's first pixel is still intact when it is read. It tries every pixel, and so
/// does not rely on the formula in `overlap.rs`.
fn trails(windows: &Windows, input: Range<usize>, output: Range<usize>) -> bool {
    let Windows {
        down,
        across,
        reads_window_first,
        ..
    } = windows;
    let input_pixel = input.len() / windows.input_pixels();
    let result_pixel = output.len() / windows.result_pixels();
    (0..windows.result_pixels()).all(|pixel| {
        let row = pixel / across.positions;
        let image = row / down.positions;
        let Some(y) = first_inside(down, row % down.positions) else {
            return true;
        };
        let Some(x) = first_inside(across, pixel % across.positions) else {
            return true;
        };
        let first_read = input.start + ((image * down.len + y) * across.len + x) * input_pixel;
        let written = (pixel + usize::from(!reads_window_first)) * result_pixel;
        written == 0 || output.start + written <= first_read
    })
}

/// The index that the window at `position` reads first, unless it holds nothing but padding.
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

    fn plan(schedule: &Schedule) -> ArenaPlan {
        ArenaPlan::new(schedule, 64, Goal::Quick).unwrap()
    }

    /// A 3x3 window over 8x10 pixels of 2 bytes reaches back one row and one pixel, or 22 bytes.
    #[test]
    fn a_result_may_trail_its_input_and_not_by_a_byte_less() {
        let axis = |len| WindowAxis {
            len,
            positions: len,
            taps: 3,
            padding: 1,
            ..WindowAxis::SINGLE
        };
        for (reads_window_first, lead) in [(true, 22), (false, 24)] {
            let windows = Windows {
                images: 1,
                down: axis(8),
                across: axis(10),
                reads_window_first,
            };
            let mut schedule = chain(&[&[0]], Overlap::Trailing(windows));
            schedule
                .tensors
                .iter_mut()
                .for_each(|tensor| tensor.bytes = 160);
            let mut plan = ArenaPlan::new(&schedule, 1, Goal::Smallest).unwrap();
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
        let mut plan = ArenaPlan {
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
        schedule.tensors[1].room = Room::Inside(Inside {
            tensor: 2,
            offset: 256,
        });
        let mut plan = plan(&schedule);
        plan.offsets[1] += 64;
        assert!(check(&schedule, &plan).is_err());
    }
}
