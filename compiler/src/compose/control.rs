//! Builds loops and branches. An importer opens one, adds the nodes of its bodies like any others,
//! and closes it.

use super::Composer;
use crate::error::ensure_supported;
use crate::ir::open_bodies::{Carried, ClosedNode, OpenLoop, Scanned, close_branches};
use crate::ir::{NodeId, Op, Trips, Value};
use crate::{Error, Result};

pub(crate) struct LoopResults {
    /// The last of each carried value.
    pub carried: Vec<Value>,
    pub stacked: Vec<Value>,
}

/// Takes a slice of the sequence, updates the states, and gives a slice of the result.
type RecurrentStep<'a> = dyn FnMut(&mut Composer, Value, &mut [Value]) -> Result<Value> + 'a;

impl Composer {
    /// Whether a condition holds, if that depends on no input.
    pub fn truth(&mut self, condition: Value) -> Option<bool> {
        self.evaluated(condition).map(|data| data.bytes() != [0])
    }

    /// Fails unless `next` can be the next iteration's `first`. Only axes of 1 may come and go.
    pub fn check_carried(&self, first: Value, next: Value) -> Result<()> {
        let first = self.graph.ty(first);
        let next = self.graph.ty(next);
        ensure_supported!(
            first.element == next.element && first.squeezed() == next.squeezed(),
            "its shape depends on the data, since an iteration turns {first} into {next}"
        );
        Ok(())
    }

    pub fn open_loop(&mut self, trips: Trips) -> OpenLoop {
        self.open_bodies += 1;
        OpenLoop::new(&self.graph, trips)
    }

    /// Carries a value, and returns what it is when an iteration starts. It stays unchanged unless
    /// the caller sets its `next`.
    pub fn carry(&mut self, open: &mut OpenLoop, first: Value) -> Result<Value> {
        let parameter = self.add(Op::Input, &[], self.ty(first))?;
        open.carried.push(Carried {
            first,
            parameter,
            next: parameter,
        });
        Ok(parameter)
    }

    /// The iteration's own slice of a value, along its first axis.
    pub fn scan_slices(&mut self, open: &mut OpenLoop, whole: Value) -> Result<Value> {
        let parameter = self.add(Op::Input, &[], self.ty(whole).unstacked())?;
        open.scanned.push(Scanned { whole, parameter });
        Ok(parameter)
    }

    /// Gives a loop its count if that follows from constants, and scans what the body indexes by
    /// the number of its iteration. It fails if only unrolling would show what is constant.
    pub fn close_loop(&mut self, mut open: OpenLoop) -> Result<LoopResults> {
        let stacked_count = open.stacked.len();
        let counters = self.run_counters(&mut open)?;
        if open.trips == Trips::While && stacked_count > 0 {
            return Err(Error::unsupported(
                "its shape depends on the data, since it has an output for each iteration",
            ));
        }
        self.scan_gathers(&mut open, &counters.iteration_numbers)?;
        let stacked_as = self.stack_updates(&mut open, &counters.iteration_numbers);

        let start = open.start;
        let carried = open.carried.clone();
        let mut is_stacked = stacked_as.iter().map(Option::is_some);
        open.carried.retain(|_| is_stacked.next() == Some(false));
        let still_carried = open.carried.len();
        let results = self.add_closed(open.close(&self.graph))?;
        let (last_values, stacked) = results.split_at(still_carried);

        let mut last_values = last_values.iter();
        let mut finals = Vec::new();
        for (index, Carried { first, .. }) in carried.into_iter().enumerate() {
            let mut last = match stacked_as[index] {
                Some(position) => self.add(Op::Reshape, &[stacked[position]], self.ty(first))?,
                None => *last_values.next().expect("each has a result"),
            };
            if let Some(data) = counters.finals.get(&index) {
                last = self.add(Op::Constant(data.clone()), &[], self.ty(first))?;
            }
            finals.push(last);
        }
        self.leave_body(start, &[&results[..], &finals].concat());
        Ok(LoopResults {
            carried: finals,
            stacked: stacked[..stacked_count].to_vec(),
        })
    }

    /// Runs `step` on each index of the first axis of `sequence`, with the states that it returned
    /// for the index before. It also returns that index's slice of the one stacked result.
    pub fn recur(
        &mut self,
        trips: Trips,
        sequence: Value,
        states: &[Value],
        step: &mut RecurrentStep<'_>,
    ) -> Result<LoopResults> {
        let mut states = states.to_vec();
        if trips.count() == Some(1) {
            let only = self.reshape(sequence, self.ty(sequence).unstacked().sizes())?;
            let output = step(self, only, &mut states)?;
            return Ok(LoopResults {
                carried: states,
                stacked: vec![self.reshape(output, self.ty(output).stacked(1).sizes())?],
            });
        }
        let mut open = self.open_loop(trips);
        for state in &mut states {
            *state = self.carry(&mut open, *state)?;
        }
        let slice = self.scan_slices(&mut open, sequence)?;
        open.stacked.push(step(self, slice, &mut states)?);
        for (carried, next) in open.carried.iter_mut().zip(states) {
            carried.next = next;
        }
        self.close_loop(open)
    }

    /// Returns where the nodes of both branches start.
    pub fn open_branches(&mut self) -> NodeId {
        self.open_bodies += 1;
        self.graph.next_id()
    }

    /// Stands in for the outputs of a branch that `error` shows to be invalid. They have the types
    /// of the other branch's.
    pub fn failing_branch(&mut self, error: &Error, others: &[Value]) -> Result<Vec<Value>> {
        if others.is_empty() {
            return Err(error.clone());
        }
        let reason = format!(
            "the branch taken does not fit the shapes that the model was built for: {}",
            error.message()
        );
        let types = others.iter().map(|&other| self.ty(other)).collect();
        self.add_node(Op::Fail { reason }, &[], types)
    }

    /// The first `outputs` if the condition holds, and otherwise the second.
    pub fn close_branches(
        &mut self,
        start: NodeId,
        condition: Value,
        outputs: [&[Value]; 2],
    ) -> Result<Vec<Value>> {
        let belongs = |id: NodeId| {
            id >= start && !self.is_constant(id.into()) && !self.graph.node(id).op.is_source()
        };
        let closed = close_branches(&self.graph, condition, outputs, &belongs);
        let results = self.add_closed(closed)?;
        self.leave_body(start, &results);
        Ok(results)
    }

    fn add_closed(&mut self, node: ClosedNode) -> Result<Vec<Value>> {
        if node.results.is_empty() {
            return Ok(Vec::new());
        }
        self.add_node(node.op, &node.operands, node.results)
    }

    fn leave_body(&mut self, start: NodeId, kept: &[Value]) {
        self.open_bodies -= 1;
        self.graph.remove_from(start, kept);
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            next_node: self.graph.next_id(),
            open_bodies: self.open_bodies,
        }
    }

    /// Takes back the nodes since a checkpoint, apart from constants and states.
    pub fn roll_back(&mut self, checkpoint: Checkpoint) {
        self.open_bodies = checkpoint.open_bodies;
        self.graph.remove_from(checkpoint.next_node, &[]);
    }
}

/// Where to return to if a body cannot be built.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    next_node: NodeId,
    open_bodies: usize,
}
