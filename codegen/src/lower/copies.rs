//! The steps that only move bytes: concatenation, and the ends of a run with state or of a loop's turn.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Graph, NodeId, Value};
use nnbake_compiler::sensitivity::Outputs;
use nnbake_runtime::kernels::{self, Place, Rows};

use super::{Action, Call, Lowering, Step};

/// What a run does with its states.
pub struct State {
    /// The arena offset of a byte that is 0 until `load` has run.
    pub flag: usize,
    pub load: Vec<Call>,
    pub store: Vec<Call>,
}

/// A loop. Between turns, the carried values are in its results.
pub struct Repeat {
    pub body: Graph,
    pub steps: Vec<Step>,
    /// An arena offset.
    pub condition: usize,
    /// The copies before the first turn, and at both ends of each.
    pub before: Vec<Call>,
    pub begin: Vec<Call>,
    pub end: Vec<Call>,
}

fn copy_rows(rows: Rows) -> Call {
    Call::new("copy_rows", kernels::copy_rows, rows)
}

fn copy(input: Place, output: usize, len: usize) -> Call {
    copy_rows(Rows { input, output, rows: 1, len, pitches: [0; 2] })
}

impl Lowering<'_> {
    pub(super) fn concat(&mut self, id: NodeId, axis: usize) -> Action {
        let (graph, result) = (self.graph, self.graph.ty(id.into()));
        let ([rows, ..], parts) = (result.around(axis), self.plan.parts_to_copy(graph, id, axis));
        let part = |(part, output): (Value, usize)| {
            let [own_rows, ..] = graph.ty(part).around(axis);
            let len = graph.ty(part).bytes() / own_rows;
            let pitches = [if own_rows == 1 { 0 } else { len }, result.bytes() / rows];
            copy_rows(Rows { input: self.place(part), output, rows, len, pitches })
        };
        Action::Copies(parts.into_iter().map(part).collect())
    }

    pub(super) fn state(&mut self, flag: usize) -> Option<State> {
        let (graph, states) = (self.graph, self.graph.states());
        let load = |&(state, _): &(Value, Value)| {
            let (bytes, size) = (graph.initial(state).bytes(), graph.ty(state).element.size());
            // Most states start as one number, which then is all that takes flash.
            let len = if bytes[size..] == bytes[..bytes.len() - size] { size } else { bytes.len() };
            let input = Place::Constant(self.store(&bytes[..len]));
            copy_rows(Rows {
                input,
                output: self.offset(state),
                rows: bytes.len() / len,
                len,
                pitches: [0, len],
            })
        };
        let load = states.iter().map(load).collect();
        let store = |&(state, next): &(Value, Value)| {
            copy(self.place(next), self.offset(state), graph.ty(state).bytes())
        };
        Some(State { flag, load, store: states.iter().map(store).collect() }).filter(|_| !states.is_empty())
    }

    /// The step's scratch has the condition, and after it the body's arena.
    pub(super) fn repeat(&mut self, id: NodeId, body: &Graph) -> Result<Action> {
        let condition = self.plan.scratch(id).expect("a loop asks for scratch").start;
        let results =
            self.graph.results(id).map(|result| (self.offset(result), self.graph.ty(result).bytes()));
        let carried: Vec<_> = [(condition, 1)].into_iter().chain(results).collect();
        let keep = |lowering: &mut Lowering<'_>, values: Vec<Value>| {
            values
                .into_iter()
                .zip(&carried)
                .map(|(value, &(home, len))| copy(lowering.place(value), home, len))
                .collect()
        };
        let before = keep(self, self.graph.operands(id));

        let plan = super::memory::plan(body, self.target, Outputs::Intermediate)?
            .shifted(condition + self.target.alignment());
        let mut inner = Lowering::new(body, &plan, self.target, self.constants);
        let inputs = body.inputs().into_iter().zip(&carried[1..]);
        let begin = inputs
            .map(|((_, input), &(home, len))| copy(Place::Arena(home), inner.offset(input), len))
            .collect();
        let steps = inner.steps()?;
        let end = keep(&mut inner, body.outputs().into_iter().map(|(_, output)| output).collect());
        Ok(Action::Repeat(Box::new(Repeat { body: body.clone(), steps, condition, before, begin, end })))
    }
}
