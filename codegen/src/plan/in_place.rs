//! Decides which results take over the bytes of a value that is no longer needed, so that nothing is
//! copied that did not change. It depends on the order of the steps.
//!
//! Such values form *chains*. An update follows its operand. The last value of a
//! [slot](crate::slots) follows the first, and otherwise has to be moved there when the run ends.

use std::collections::{HashMap, HashSet};

use nnbake_compiler::ir::{Graph, Value};
use nnbake_compiler::plan::Overlap;

use super::PlannedStep;
use crate::kernels::{Aliasing, Update};
use crate::slots::Slot;

/// A step's index for a value that is read after all steps.
const AFTER_THE_RUN: usize = usize::MAX;

#[derive(Default)]
pub(super) struct InPlace {
    /// For a value, the one that takes over its bytes.
    pub successors: HashMap<Value, Value>,
    /// For a value that has taken over bytes, the first in its chain.
    pub hosts: HashMap<Value, Value>,
    /// The values that start in a slot of a body, each with the outer value that has those bytes.
    pub foreign: Vec<(Value, Value)>,
    /// The slots whose last value is elsewhere.
    pub moves: Vec<Slot>,
}

pub(super) fn decide(
    graph: &Graph,
    steps: &[&PlannedStep<'_>],
    aliasing: &Aliasing,
    slots: &[Slot],
) -> InPlace {
    if slots.is_empty() && steps.iter().all(|step| step.needs.updates.is_empty()) {
        return InPlace::default();
    }
    let mut chains = Chains::new(graph, steps, aliasing, slots);
    for (index, step) in steps.iter().enumerate() {
        for &update in &step.needs.updates {
            chains.try_update(index, update);
        }
    }
    for slot in slots {
        chains.unlink_if_astray(slot);
    }
    let mut decided = InPlace::default();
    for slot in slots {
        let (start, is_filled) = chains.try_fill(slot);
        decided.foreign.extend(start.zip(slot.outer));
        if !is_filled {
            decided.moves.push(*slot);
        }
    }
    for &host in chains.successors.keys() {
        if !chains.predecessors.contains_key(&host) {
            let mut value = host;
            while let Some(&next) = chains.successors.get(&value) {
                decided.hosts.insert(next, host);
                value = next;
            }
        }
    }
    decided.successors = chains.successors;
    decided
}

/// Its maps are keyed by *outermost* values, which stand for all that lies inside them too.
struct Chains<'a> {
    graph: &'a Graph,
    steps: &'a [&'a PlannedStep<'a>],
    aliasing: &'a Aliasing,
    first_write: HashMap<Value, usize>,
    last_read: HashMap<Value, usize>,
    /// The first step from which on no run can fail. A failed run leaves the state as it was.
    first_sure_step: usize,
    successors: HashMap<Value, Value>,
    predecessors: HashMap<Value, Value>,
    /// The last values that a slot holds already.
    claimed: HashSet<Value>,
}

impl<'a> Chains<'a> {
    fn new(
        graph: &'a Graph,
        steps: &'a [&'a PlannedStep<'a>],
        aliasing: &'a Aliasing,
        slots: &[Slot],
    ) -> Self {
        let last_failing = steps
            .iter()
            .rposition(|step| graph.node(step.node).op.can_fail());
        let mut chains = Self {
            graph,
            steps,
            aliasing,
            first_write: HashMap::new(),
            last_read: HashMap::new(),
            first_sure_step: last_failing.map_or(0, |index| index + 1),
            successors: HashMap::new(),
            predecessors: HashMap::new(),
            claimed: HashSet::new(),
        };
        for (index, step) in steps.iter().enumerate() {
            for &read in &step.reads {
                chains.last_read.insert(chains.outermost(read), index);
            }
            for result in graph.results(step.node) {
                let outermost = chains.outermost(result);
                chains.first_write.entry(outermost).or_insert(index);
            }
        }
        let kept_by_slots = slots.iter().filter_map(|slot| slot.last.or(slot.first));
        for kept in graph.output_values().into_iter().chain(kept_by_slots) {
            chains
                .last_read
                .insert(chains.outermost(kept), AFTER_THE_RUN);
        }
        chains
    }

    fn outermost(&self, value: Value) -> Value {
        let mut value = self.graph.origin(value);
        while let Some(enclosure) = self.aliasing.enclosures.get(&value) {
            value = enclosure.whole;
        }
        value
    }

    /// Whether a value has bytes of the arena all to itself.
    fn has_own_bytes(&self, value: Value) -> bool {
        self.outermost(value) == value && !self.graph.is_constant(value)
    }

    /// The positions among a step's reads of all that lies in `value`.
    fn reads_of(&self, step: usize, value: Value) -> Vec<usize> {
        let reads = &self.steps[step].reads;
        let positions = 0..reads.len();
        positions
            .filter(|&position| self.outermost(reads[position]) == value)
            .collect()
    }

    fn link(&mut self, earlier: Value, later: Value) {
        self.successors.insert(earlier, later);
        self.predecessors.insert(later, earlier);
    }

    fn try_update(&mut self, step: usize, Update { operand, result }: Update) {
        let operand = self.graph.origin(operand);
        let is_spent =
            self.last_read.get(&operand) == Some(&step) && self.reads_of(step, operand).len() == 1;
        if is_spent && self.has_own_bytes(operand) && self.has_own_bytes(result) {
            self.link(operand, result);
        }
    }

    /// Whether a value may be written into a slot while the run still goes on.
    fn may_write_early(&self, slot: &Slot, value: Value) -> bool {
        slot.outer.is_some() || self.first_write[&value] >= self.first_sure_step
    }

    /// Only a chain that ends in a slot's last value may overwrite its first.
    fn unlink_if_astray(&mut self, slot: &Slot) {
        let Some((first, last)) = slot.first.zip(slot.last) else {
            return;
        };
        let Some(&second) = self.successors.get(&first) else {
            return;
        };
        let ends_in_last = end_of_chain(&self.successors, first) == self.graph.origin(last);
        if ends_in_last && self.may_write_early(slot, second) {
            self.claimed.insert(self.graph.origin(last));
        } else {
            self.successors.remove(&first);
            self.predecessors.remove(&second);
        }
    }

    /// Tries to have a slot's last value computed in it. Returns the value that is there first, and
    /// whether the slot needs no move.
    fn try_fill(&mut self, slot: &Slot) -> (Option<Value>, bool) {
        let Some(last) = slot.last.map(|last| self.graph.origin(last)) else {
            return (slot.first, true);
        };
        if slot
            .first
            .is_some_and(|first| end_of_chain(&self.successors, first) == last)
        {
            return (slot.first, true);
        }
        let start = end_of_chain(&self.predecessors, last);
        let is_free = self.has_own_bytes(last)
            && !self.graph.node(start.node).op.is_source()
            && !self.claimed.contains(&last)
            && self.may_write_early(slot, start)
            && slot
                .first
                .is_none_or(|first| self.may_overwrite(first, start));
        if !is_free {
            return (slot.first, false);
        }
        self.claimed.insert(last);
        if let Some(first) = slot.first {
            self.link(first, start);
        }
        (slot.first.or(Some(start)), true)
    }

    /// Whether `old` is spent by the time that `new` is written, or is read by a step that can write
    /// `new` in its place.
    fn may_overwrite(&self, old: Value, new: Value) -> bool {
        let index = self.first_write[&new];
        let step = self.steps[index];
        let is_in_place = |position: usize| {
            self.graph.origin(step.reads[position]) == old
                && step.needs.overlaps.get(position) == Some(&Overlap::InPlace)
        };
        match self.last_read.get(&old) {
            Some(&last) if last == index => {
                step.node == new.node && self.reads_of(index, old).into_iter().all(is_in_place)
            }
            Some(&last) => last < index,
            None => true,
        }
    }
}

fn end_of_chain(links: &HashMap<Value, Value>, mut value: Value) -> Value {
    while let Some(&next) = links.get(&value) {
        value = next;
    }
    value
}
