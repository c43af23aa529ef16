//! The memory planner: gives each tensor an offset in the *arena*, the one block of memory that a
//! run works in.
//!
//! It knows nothing of operators. A [`Schedule`] says which tensors each step reads and writes,
//! which tensors lie inside others, and where a result may overlap an operand (`overlap.rs`).
//! [`ArenaPlan::new`] then goes through four stages:
//!
//! 1. `buffers.rs` makes a *buffer*, a size and a lifetime, for each outermost tensor and for each
//!    step's scratch.
//! 2. `greedy.rs` places the buffers so that no two share a byte while both are alive.
//! 3. `search.rs`, only for [`Goal::Smallest`], looks for a smaller arena that uses the overlaps.
//! 4. `check.rs` simulates a run, independently of the first three, to prove the offsets safe.
//!    `parts.rs` does so within a step that works a few rows at a time.
//!
//! `demand.rs` tells a back end beforehand what merging some steps would save.

mod buffers;
mod check;
mod demand;
mod greedy;
mod overlap;
mod parts;
mod search;

use std::ops::Range;

use buffers::{BufferId, Buffers, Home};
pub use demand::Demand;
pub use overlap::{Overlap, WindowAxis, Windows};
pub use parts::{Holder, Part, Piece};

use crate::{Error, Result};

/// The largest object that a 32-bit target can hold is just under 2 GiB. A back end adds up to
/// 128 bytes, for alignment and for reads past the end.
const MAX_ARENA_BYTES: usize = i32::MAX as usize - 128;

/// An index into [`Schedule::tensors`].
pub type TensorId = usize;

/// What a run does with memory.
#[derive(Clone, Default)]
pub struct Schedule {
    pub tensors: Vec<Tensor>,
    pub steps: Vec<StepAccesses>,
    /// The tensors that are there when a run starts.
    pub initial: Vec<TensorId>,
    /// Those that have to be there when it ends.
    pub kept: Vec<TensorId>,
}

#[derive(Clone)]
pub struct Tensor {
    /// From its first byte to its last, with any gaps between its rows.
    pub bytes: usize,
    pub room: Room,
}

/// Where a tensor's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Own,
    Inside(Inside),
    /// It takes over the bytes of an earlier tensor, which nothing may read from then on.
    Over(TensorId),
    /// Outside this arena, as the operands of a loop are for its body. Its offset is past the
    /// arena's end, and only tells it from the others.
    Foreign,
}

impl Room {
    /// The tensor whose bytes it shares, and its offset in those.
    fn host(self) -> Option<Inside> {
        match self {
            Self::Inside(inside) => Some(inside),
            Self::Over(tensor) => Some(Inside { tensor, offset: 0 }),
            Self::Own | Self::Foreign => None,
        }
    }
}

/// The place of a tensor within a larger one: a slice in its source, or a part in the result of a
/// later concat. The offset is in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inside {
    pub tensor: TensorId,
    pub offset: usize,
}

#[derive(Clone, Default)]
pub struct StepAccesses {
    pub reads: Vec<Read>,
    /// A slice lies inside what its step reads, and a concat's parts inside what it writes. Such a
    /// step does not touch the shared bytes.
    pub writes: Vec<TensorId>,
    /// Working memory that it needs while it runs.
    pub scratch_bytes: Option<usize>,
    /// If it has any, they are all that it does, in order. The check then goes by them, and does
    /// not trust the overlaps of its reads.
    pub parts: Vec<Part>,
}

#[derive(Clone)]
pub struct Read {
    pub tensor: TensorId,
    /// How a result of the step may lie over this tensor, if nothing reads that later.
    pub overlap: Overlap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// No result overlaps an operand, and buffers are placed in one pass.
    Quick,
    /// Searches for the smallest arena, with every overlap that the steps allow.
    Smallest,
}

#[derive(Clone, Debug)]
pub struct ArenaPlan {
    /// The end of the last buffer.
    pub arena_bytes: usize,
    /// Where each tensor starts in the arena.
    pub offsets: Vec<usize>,
    /// The bytes of each step's scratch.
    pub scratch: Vec<Option<Range<usize>>>,
    pub spans: Vec<Span>,
}

/// A buffer's bytes and the steps during which they are in use, for people to look at.
#[derive(Clone, Debug)]
pub struct Span {
    pub owner: Owner,
    pub bytes: Range<usize>,
    pub steps: Range<usize>,
}

/// What a buffer was made for. Of nested tensors, it is the one that is used first.
#[derive(Clone, Copy, Debug)]
pub enum Owner {
    Tensor(TensorId),
    /// The index of a step.
    Scratch(usize),
}

/// Why a schedule has no plan.
#[derive(Debug)]
pub enum Failure {
    /// It needs so many bytes, which are past the limit. Another schedule may fit.
    TooLarge(usize),
    /// The check refused the offsets. That is a fault of the planner or of a step's promises.
    Unsound(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::TooLarge(bytes) => Self::new(format!(
                "the model needs {bytes} bytes of memory, past the limit of 2 GiB"
            )),
            Failure::Unsound(error) => error.within("the memory plan is unsound"),
        }
    }
}

impl ArenaPlan {
    /// Every buffer starts on a multiple of `alignment`.
    pub fn new(schedule: &Schedule, alignment: usize, goal: Goal) -> Result<Self, Failure> {
        let buffers = Buffers::new(schedule, goal);
        let mut offsets = greedy::place(&buffers.list, alignment);
        if goal == Goal::Smallest {
            offsets = search::improve(&buffers.list, alignment, offsets);
        }
        let plan = Self::from_offsets(&buffers, offsets, schedule.steps.len());
        if plan.arena_bytes > MAX_ARENA_BYTES {
            return Err(Failure::TooLarge(plan.arena_bytes));
        }
        check::check(schedule, &plan).map_err(Failure::Unsound)?;
        Ok(plan)
    }

    fn from_offsets(buffers: &Buffers, mut offsets: Vec<usize>, step_count: usize) -> Self {
        let arena_bytes = greedy::arena_bytes(&buffers.list, &offsets);
        let mut end = arena_bytes;
        for &(buffer, bytes) in &buffers.foreign {
            offsets[buffer] = end;
            end = end.saturating_add(bytes);
        }
        let bytes = |buffer: BufferId| {
            offsets[buffer]..offsets[buffer].saturating_add(buffers.list[buffer].bytes)
        };
        let mut spans = Vec::new();
        for (id, buffer) in buffers.list.iter().enumerate() {
            if !bytes(id).is_empty() {
                // Step `n` runs at time `n + 1`.
                let steps = buffer.first_time.saturating_sub(1)..buffer.last_time.min(step_count);
                spans.push(Span {
                    owner: buffer.owner,
                    bytes: bytes(id),
                    steps,
                });
            }
        }
        let tensor_offset = |home: &Home| offsets[home.buffer].saturating_add(home.offset);
        Self {
            arena_bytes,
            offsets: buffers.homes.iter().map(tensor_offset).collect(),
            scratch: buffers
                .scratch
                .iter()
                .map(|buffer| buffer.map(bytes))
                .collect(),
            spans,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tensor 0 is the input, step `n` reads `reads[n]` and writes tensor `n + 1`, and the last
    /// tensor is kept. Each has 256 bytes.
    pub(super) fn chain(reads: &[&[TensorId]], overlap: Overlap) -> Schedule {
        let step = |(index, tensors): (usize, &&[TensorId])| StepAccesses {
            reads: tensors
                .iter()
                .map(|&tensor| Read { tensor, overlap })
                .collect(),
            writes: vec![index + 1],
            ..StepAccesses::default()
        };
        Schedule {
            tensors: vec![
                Tensor {
                    bytes: 256,
                    room: Room::Own
                };
                reads.len() + 1
            ],
            steps: reads.iter().enumerate().map(step).collect(),
            initial: vec![0],
            kept: vec![reads.len()],
        }
    }

    /// The last step reads the result of the first again.
    pub(super) const DIAMOND: &[&[TensorId]] = &[&[0], &[1], &[2], &[1, 3]];

    fn arena_bytes(schedule: &Schedule, goal: Goal) -> usize {
        ArenaPlan::new(schedule, 64, goal).unwrap().arena_bytes
    }

    #[test]
    fn dead_tensors_make_room() {
        assert_eq!(
            arena_bytes(&chain(DIAMOND, Overlap::InPlace), Goal::Quick),
            3 * 256
        );
    }

    #[test]
    fn a_step_works_in_place_unless_its_operand_is_needed_again() {
        let mut schedule = chain(DIAMOND, Overlap::InPlace);
        assert_eq!(arena_bytes(&schedule, Goal::Smallest), 2 * 256);
        schedule.kept.extend([1, 3]);
        assert_eq!(arena_bytes(&schedule, Goal::Smallest), 3 * 256);
    }

    #[test]
    fn scratch_lives_only_during_its_step_and_every_buffer_is_aligned() {
        let mut schedule = chain(&[&[0], &[1]], Overlap::None);
        schedule.steps[0].scratch_bytes = Some(100);
        schedule.steps[1].scratch_bytes = Some(10);
        schedule
            .tensors
            .iter_mut()
            .for_each(|tensor| tensor.bytes = 200);
        let plan = ArenaPlan::new(&schedule, 64, Goal::Quick).unwrap();
        assert_eq!(plan.offsets, [0, 256, 0]);
        assert_eq!(plan.scratch, [Some(512..612), Some(512..522)]);
    }

    #[test]
    fn an_arena_past_2_gib_is_refused() {
        let mut schedule = chain(&[&[0]], Overlap::None);
        schedule
            .tensors
            .iter_mut()
            .for_each(|tensor| tensor.bytes = 1 << 30);
        let error = Error::from(ArenaPlan::new(&schedule, 64, Goal::Quick).unwrap_err());
        assert!(error.to_string().contains("past the limit of 2 GiB"));
    }

    #[test]
    fn parts_and_slices_take_no_room_of_their_own() {
        let mut schedule = chain(&[&[0], &[0], &[1, 2], &[3]], Overlap::None);
        schedule.tensors[3].bytes = 512;
        for (tensor, offset) in [(1, 0), (2, 256), (4, 128)] {
            schedule.tensors[tensor].room = Room::Inside(Inside { tensor: 3, offset });
        }
        let plan = ArenaPlan::new(&schedule, 64, Goal::Quick).unwrap();
        assert_eq!(
            (plan.arena_bytes, plan.offsets),
            (768, vec![512, 0, 256, 0, 128])
        );
    }
}
