//! Describes steps to the planner, which knows tensors only by their numbers and sizes.

use std::collections::{HashMap, HashSet};

use nnbake_compiler::ir::{Graph, TensorType, Value};
use nnbake_compiler::plan::{
    Inside, Overlap, Read, Room, Schedule, StepAccesses, Tensor, TensorId,
};

use super::PlannedStep;
use super::in_place::InPlace;
use crate::kernels::Aliasing;
use crate::program::Pitches;
use crate::slots::Slot;

/// The schedule of `steps` in their order, and the value that each of its tensors stands for.
pub(super) fn describe(
    graph: &Graph,
    steps: &[&PlannedStep<'_>],
    aliasing: &Aliasing,
    slots: &[Slot],
    in_place: &InPlace,
) -> (Schedule, Vec<Value>) {
    let mut numbering = Numbering {
        graph,
        aliasing,
        in_place,
        foreign: in_place.foreign.iter().map(|&(value, _)| value).collect(),
        ids: HashMap::new(),
        values: Vec::new(),
        tensors: Vec::new(),
    };
    let states: Vec<_> = graph.states().into_iter().map(|(state, _)| state).collect();
    let initial = numbering.ids(&[graph.input_values(), states].concat());
    let steps = steps.iter().map(|step| numbering.step(step)).collect();

    let mut kept = graph.output_values();
    let firsts = slots.iter().filter_map(|slot| slot.first);
    kept.extend(firsts.filter(|first| !in_place.successors.contains_key(first)));
    kept.extend(slots.iter().filter_map(|slot| slot.last));
    let kept = numbering.ids(&kept);

    let schedule = Schedule {
        tensors: numbering.tensors,
        steps,
        initial,
        kept,
    };
    (schedule, numbering.values)
}

/// Gives each value in the arena a number when it is first mentioned.
struct Numbering<'a> {
    graph: &'a Graph,
    aliasing: &'a Aliasing,
    in_place: &'a InPlace,
    foreign: HashSet<Value>,
    ids: HashMap<Value, TensorId>,
    /// Both are indexed by that number.
    values: Vec<Value>,
    tensors: Vec<Tensor>,
}

impl Numbering<'_> {
    fn step(&mut self, step: &PlannedStep<'_>) -> StepAccesses {
        let mut reads = Vec::new();
        for (position, &value) in step.reads.iter().enumerate() {
            if let Some(tensor) = self.id(value) {
                let overlap = if self.is_updated(step, value) {
                    Overlap::InPlace
                } else {
                    *step.needs.overlaps.get(position).unwrap_or(&Overlap::None)
                };
                reads.push(Read { tensor, overlap });
            }
        }
        // Line buffers count as writes, so that they get room.
        let mut writes = Vec::new();
        for &(value, bytes) in &step.needs.line_buffers {
            writes.push(self.add(value, bytes, Room::Own));
        }
        for result in self.graph.results(step.node) {
            writes.extend(self.id(result));
        }
        let parts = step
            .chain
            .as_ref()
            .map(|chain| chain.parts(&mut |value| self.id(value)));
        StepAccesses {
            reads,
            writes,
            scratch_bytes: step.needs.scratch_bytes,
            parts: parts.unwrap_or_default(),
        }
    }

    /// Whether a step updates this operand in place.
    fn is_updated(&self, step: &PlannedStep<'_>, operand: Value) -> bool {
        let successor = self.in_place.successors.get(&self.graph.origin(operand));
        let mut updates = step.needs.updates.iter();
        updates.any(|update| update.operand == operand && successor == Some(&update.result))
    }

    fn ids(&mut self, values: &[Value]) -> Vec<TensorId> {
        values.iter().filter_map(|&value| self.id(value)).collect()
    }

    /// `None` for a constant, which is not in the arena. A reshape has its operand's number.
    fn id(&mut self, value: Value) -> Option<TensorId> {
        let value = self.graph.origin(value);
        if self.graph.constant(value).is_some() {
            return None;
        }
        if let Some(&id) = self.ids.get(&value) {
            return Some(id);
        }
        let ty = self.graph.ty(value);
        let Some(enclosure) = self.aliasing.enclosures.get(&value) else {
            let room = match self.in_place.hosts.get(&value) {
                Some(&host) => Room::Over(self.id(host)?),
                None if self.foreign.contains(&value) => Room::Foreign,
                None => Room::Own,
            };
            return Some(self.add(value, self.most_bytes(value), room));
        };
        let bytes = match enclosure.pitches {
            Some(pitches) => bytes_with_gaps(ty, pitches),
            None => ty.bytes(),
        };
        let offset = enclosure.offset;
        let tensor = self.id(enclosure.whole)?;
        Some(self.add(value, bytes, Room::Inside(Inside { tensor, offset })))
    }

    /// A state that grows in place needs the room of what follows it.
    fn most_bytes(&self, value: Value) -> usize {
        let ty = self.graph.ty(value);
        let successors = |value: &Value| {
            self.in_place
                .successors
                .get(value)
                .copied()
                .filter(|_| ty.is_ranged())
        };
        let chain = std::iter::successors(Some(value), successors);
        chain
            .map(|value| self.graph.ty(value).bytes())
            .fold(0, usize::max)
    }

    fn add(&mut self, value: Value, bytes: usize, room: Room) -> TensorId {
        let id = self.tensors.len();
        self.ids.insert(value, id);
        self.values.push(value);
        self.tensors.push(Tensor { bytes, room });
        id
    }
}

/// From the first byte to the last of images whose rows do not touch.
fn bytes_with_gaps(ty: &TensorType, pitches: Pitches) -> usize {
    let images = ty.shape[0];
    let rows = ty.shape[1];
    let last_row = (images - 1) * pitches.image + (rows - 1) * pitches.row;
    last_row + ty.bytes() / (images * rows)
}
