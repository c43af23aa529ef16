//! Has each planned step's kernel pack its weights and fill in its descriptor, and adds the copies
//! around loops and state.

use std::ops::Range;

use nnbake_compiler::ir::{NodeId, Value};
use nnbake_compiler::{Error, Result};
use nnbake_runtime::kernels::{Place, Rows};

use crate::descriptor::{Call, call, copy};
use crate::kernels::Packer;
use crate::plan::{Planned, PlannedStep, PlannedWork};
use crate::program::{Action, Layout, State, Step, While};
use crate::target::Target;
use crate::weights::WeightPool;

/// The parts of a [`Program`](crate::program::Program) that packing makes.
pub(crate) struct Packed {
    pub layout: Layout,
    pub steps: Vec<Step>,
    pub state: Option<State>,
    pub constants: Vec<u8>,
    pub arena_bytes: usize,
    pub input_places: Vec<Place>,
    pub output_places: Vec<Place>,
}

pub(crate) fn pack(planned: Planned<'_>, target: &Target) -> Result<Packed> {
    let graph = planned.graph;
    let mut pool = WeightPool::new(target.alignment());
    let mut packer = Packer::new(graph, &planned.layout, &planned.aliasing, &mut pool, 0);
    packer.borrow_inputs();
    let input_places = places(&graph.input_values(), &mut packer);
    let steps = steps(&planned, &mut packer, target)?;
    let output_places = places(&graph.output_values(), &mut packer);
    // Kernels only ever read what is past the last buffer, so the flag can be there.
    let state = state(&mut packer, planned.arena_bytes);
    Ok(Packed {
        steps,
        state,
        constants: pool.finish(target.overread())?,
        arena_bytes: (planned.arena_bytes + target.overread()).next_multiple_of(target.alignment()),
        input_places,
        output_places,
        layout: planned.layout,
    })
}

fn places(values: &[Value], packer: &mut Packer<'_>) -> Vec<Place> {
    values.iter().map(|&value| packer.place(value)).collect()
}

fn steps(planned: &Planned<'_>, packer: &mut Packer<'_>, target: &Target) -> Result<Vec<Step>> {
    let packed = |planned| step(planned, packer, target);
    planned.steps.iter().map(packed).collect()
}

fn step(step: &PlannedStep<'_>, packer: &mut Packer<'_>, target: &Target) -> Result<Step> {
    packer.start_step(step.scratch.clone());
    let mut working_memory = Vec::new();
    for &(value, bytes) in &step.needs.line_buffers {
        let start = packer.offset(value);
        working_memory.push(start..start + bytes);
    }
    if step.scratch.is_some() {
        working_memory.push(packer.scratch());
    }

    let earlier_constants = packer.pool.len();
    let action = match &step.work {
        PlannedWork::Kernel(kernel) => kernel.pack(packer),
        PlannedWork::While(body) => while_loop(step.node, body, packer, target),
    };
    let node = packer.graph.node(step.node);
    let in_node = |error: Error| error.within(format_args!("{} {:?}", node.op.name(), node.name));
    Ok(Step {
        node: step.node,
        fused: step.fused.clone(),
        action: action.map_err(in_node)?,
        constant_bytes: packer.pool.len() - earlier_constants,
        working_memory,
        is_noisy: matches!(&step.work, PlannedWork::Kernel(kernel) if kernel.is_noisy()),
    })
}

/// The copies that start and keep the model's states, if it has any.
fn state(packer: &mut Packer<'_>, flag: usize) -> Option<State> {
    let mut load = Vec::new();
    let mut store = Vec::new();
    for (state, next) in packer.graph.states() {
        load.push(initialize(packer, state));
        let bytes = packer.graph.ty(state).bytes();
        store.push(copy(packer.place(next), packer.offset(state), bytes));
    }
    (!load.is_empty()).then_some(State { flag, load, store })
}

/// Gives a state its first value. Most states start as one number, which then is all that takes
/// flash.
fn initialize(packer: &mut Packer<'_>, state: Value) -> Call {
    let bytes = packer.graph.initial(state).bytes();
    let size = packer.graph.ty(state).element.size();
    let is_uniform = bytes[size..] == bytes[..bytes.len() - size];
    let len = if is_uniform { size } else { bytes.len() };
    let input = Place::Constant(packer.store(&bytes[..len]));
    call!(copy_rows(Rows {
        input,
        output: packer.offset(state),
        rows: bytes.len() / len,
        len,
        input_pitch: 0,
        output_pitch: len
    }))
}

fn while_loop(
    id: NodeId,
    body: &Planned<'_>,
    packer: &mut Packer<'_>,
    target: &Target,
) -> Result<Action> {
    let graph = packer.graph;
    let condition = packer.scratch().start;
    // Between iterations, the carried values are in the loop's results.
    let mut carried = Vec::new();
    for result in graph.results(id) {
        let start = packer.offset(result);
        carried.push(start..start + graph.ty(result).bytes());
    }
    let mut condition_and_carried = carried.clone();
    condition_and_carried.insert(0, condition..condition + 1);
    let before = copies(&graph.operands(id), &condition_and_carried, packer);

    let body_arena = condition + target.alignment();
    let mut inner = Packer::new(
        body.graph,
        &body.layout,
        &body.aliasing,
        packer.pool,
        body_arena,
    );
    let mut begin = Vec::new();
    for (input, from) in body.graph.input_values().into_iter().zip(carried) {
        begin.push(copy(
            Place::Arena(from.start),
            inner.offset(input),
            from.len(),
        ));
    }
    let steps = steps(body, &mut inner, target)?;
    let end = copies(
        &body.graph.output_values(),
        &condition_and_carried,
        &mut inner,
    );
    Ok(Action::While(Box::new(While {
        body: body.graph.clone(),
        steps,
        condition,
        before,
        begin,
        end,
    })))
}

/// Copies each value to its bytes of the arena.
fn copies(values: &[Value], destinations: &[Range<usize>], packer: &mut Packer<'_>) -> Vec<Call> {
    let mut calls = Vec::new();
    for (&value, to) in values.iter().zip(destinations) {
        calls.push(copy(packer.place(value), to.start, to.len()));
    }
    calls
}
