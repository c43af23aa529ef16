//! Steps that work in *parts*, as a chain of layers does a few rows at a time, and the replay that
//! proves their order safe.

use std::collections::HashMap;
use std::ops::Range;

use super::check::Memory;
use super::{ArenaPlan, Schedule, StepAccesses, TensorId};
use crate::Result;
use crate::error::ensure;

#[derive(Clone)]
pub struct Part {
    pub reads: Vec<Piece>,
    pub write: Piece,
    /// Whether it reads each byte before it overwrites that. Otherwise what it reads has to last.
    pub reads_first: bool,
    /// The bytes at the start of the step's scratch that it may overwrite at any moment.
    pub scratch_bytes: usize,
}

/// Some consecutive bytes of a value.
#[derive(Clone)]
pub struct Piece {
    pub holder: Holder,
    /// Counted from the start of the whole value.
    pub bytes: Range<usize>,
}

/// Where a piece is.
#[derive(Clone, Copy)]
pub enum Holder {
    /// In its place in an operand or a result of the step.
    Tensor(TensorId),
    /// At `offset` in the step's scratch. The number tells the values inside the step apart.
    Scratch { value: usize, offset: usize },
}

/// Replays a step's parts, and looks for a read of anything but the piece that is meant. The
/// operands are known to be intact when the step starts.
pub(super) fn check(
    schedule: &Schedule,
    plan: &ArenaPlan,
    step: &StepAccesses,
    scratch: Range<usize>,
) -> Result<()> {
    let mut replay = Replay {
        schedule,
        plan,
        step,
        scratch,
        memory: Memory::default(),
        labels: HashMap::new(),
    };
    for part in &step.parts {
        replay.part(part)?;
    }
    step.writes.iter().try_for_each(|&result| {
        replay.read(&Piece {
            holder: Holder::Tensor(result),
            bytes: 0..schedule.tensors[result].bytes,
        })
    })
}

struct Replay<'a> {
    schedule: &'a Schedule,
    plan: &'a ArenaPlan,
    step: &'a StepAccesses,
    scratch: Range<usize>,
    /// Has only the step's own writes.
    memory: Memory,
    /// What each write of a piece left there, by its time.
    labels: HashMap<usize, Label>,
}

/// Says of a run of the arena which bytes of which value it has.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Tensor(TensorId),
    /// `origin` is where the value's first byte would be, wrapping.
    Inner {
        value: usize,
        origin: usize,
    },
}

impl Replay<'_> {
    fn part(&mut self, part: &Part) -> Result<()> {
        ensure!(
            part.scratch_bytes <= self.scratch.len(),
            "a part's scratch is outside its step's"
        );
        let scratch = self.scratch.start..self.scratch.start + part.scratch_bytes;
        self.memory.write(&scratch);
        if part.reads_first {
            part.reads.iter().try_for_each(|piece| self.read(piece))?;
        }
        self.write(&part.write)?;
        self.memory.write(&scratch);
        if !part.reads_first {
            part.reads.iter().try_for_each(|piece| self.read(piece))?;
        }
        Ok(())
    }

    /// A piece's bytes of the arena, and their label while it is there.
    fn locate(&self, piece: &Piece) -> Result<(Range<usize>, Label)> {
        let (start, limit, label) = match piece.holder {
            Holder::Tensor(tensor) => {
                let offset = self.plan.offsets[tensor];
                let end = offset + self.schedule.tensors[tensor].bytes;
                (offset + piece.bytes.start, end, Label::Tensor(tensor))
            }
            Holder::Scratch { value, offset } => {
                let start = self.scratch.start + offset;
                let origin = start.wrapping_sub(piece.bytes.start);
                (start, self.scratch.end, Label::Inner { value, origin })
            }
        };
        let end = start + piece.bytes.len();
        ensure!(start < end && end <= limit, "a piece is outside its room");
        Ok((start..end, label))
    }

    fn write(&mut self, piece: &Piece) -> Result<()> {
        let (bytes, label) = self.locate(piece)?;
        if let Holder::Tensor(tensor) = piece.holder {
            ensure!(
                self.step.writes.contains(&tensor),
                "a part writes tensor {tensor}, which is no result of its step"
            );
        }
        self.memory.write(&bytes);
        self.labels.insert(self.memory.clock, label);
        Ok(())
    }

    fn read(&self, piece: &Piece) -> Result<()> {
        let (bytes, label) = self.locate(piece)?;
        let mut operands = self.step.reads.iter();
        let mut segments = self.memory.overlapping(&bytes);
        let is_there = if operands.any(|read| label == Label::Tensor(read.tensor)) {
            segments.next().is_none()
        } else {
            let labelled =
                segments.filter(|segment| self.labels.get(&segment.time) == Some(&label));
            let lens =
                labelled.map(|segment| segment.end.min(bytes.end) - segment.start.max(bytes.start));
            lens.sum::<usize>() == bytes.len()
        };
        ensure!(
            is_there,
            "a part reads bytes that are overwritten or were never written"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::chain;
    use super::super::{Goal, Overlap, check};
    use super::*;

    const QUARTER: usize = 64;

    /// Each quarter of the input goes through the scratch, behind 8 bytes that the parts use.
    fn through_scratch() -> (Schedule, ArenaPlan) {
        let mut schedule = chain(&[&[0]], Overlap::None);
        let step = &mut schedule.steps[0];
        step.scratch_bytes = Some(8 + QUARTER);
        let inner = Holder::Scratch {
            value: 0,
            offset: 8,
        };
        for start in (0..4 * QUARTER).step_by(QUARTER) {
            let piece = |holder| Piece {
                holder,
                bytes: start..start + QUARTER,
            };
            for [from, to] in [[Holder::Tensor(0), inner], [inner, Holder::Tensor(1)]] {
                step.parts.push(Part {
                    reads: vec![piece(from)],
                    write: piece(to),
                    reads_first: false,
                    scratch_bytes: 8,
                });
            }
        }
        let plan = ArenaPlan::new(&schedule, 1, Goal::Quick).unwrap();
        (schedule, plan)
    }

    #[test]
    fn a_result_may_replace_what_has_been_read_and_not_a_byte_more() {
        let (schedule, mut plan) = through_scratch();
        plan.offsets[1] = plan.offsets[0];
        assert_eq!(check::check(&schedule, &plan), Ok(()));
        plan.offsets[1] += 1;
        assert!(check::check(&schedule, &plan).is_err());
    }

    #[test]
    fn a_wrong_part_is_found() {
        let faults: [fn(&mut Vec<Part>); 5] = [
            |parts| parts.swap(1, 2),
            |parts| parts.truncate(7),
            |parts| parts[3].scratch_bytes += 1,
            |parts| parts[2].write.bytes.end -= 1,
            |parts| parts[2].write.bytes.end += 1,
        ];
        for (index, fault) in faults.into_iter().enumerate() {
            let (mut schedule, plan) = through_scratch();
            fault(&mut schedule.steps[0].parts);
            assert!(check::check(&schedule, &plan).is_err(), "{index}");
        }
    }
}
