//! Has each planned step's kernel pack its weights and fill in its descriptor, and adds the copies
//! around bodies and state.

use std::ops::Range;

use nnbake_compiler::ir::{self, Op, Value};
use nnbake_compiler::{Error, Result};
use nnbake_runtime::kernels::{Place, Rows};

use crate::descriptor::{Call, call, copy};
use crate::kernels::Packer;
use crate::plan::{Planned, PlannedStep, PlannedWork};
use crate::program::{
    Action, Body, Branch, Generator, KeptSize, Layout, Loop, SliceCopy, State, Step,
};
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
    let mut packer = Packer::new(graph, &planned.layout, &planned.aliasing, &mut pool);
    packer.borrow_inputs();
    let input_places = places(&graph.input_values(), &mut packer);
    let steps = steps(&planned, &mut packer)?;
    let output_places = places(&graph.output_values(), &mut packer);
    let state = state(&planned, &mut packer);
    let kept_bytes = state.as_ref().map_or(0, State::bytes_after_flag);
    Ok(Packed {
        steps,
        state,
        constants: pool.finish(target.overread())?,
        arena_bytes: (planned.arena_bytes + kept_bytes + target.overread())
            .next_multiple_of(target.alignment()),
        input_places,
        output_places,
        layout: planned.layout,
    })
}

fn places(values: &[Value], packer: &mut Packer<'_>) -> Vec<Place> {
    values.iter().map(|&value| packer.place(value)).collect()
}

fn steps(planned: &Planned<'_>, packer: &mut Packer<'_>) -> Result<Vec<Step>> {
    let packed = |planned| step(planned, packer);
    planned.steps.iter().map(packed).collect()
}

fn step(step: &PlannedStep<'_>, packer: &mut Packer<'_>) -> Result<Step> {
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
        PlannedWork::Bodies(bodies) => control(step, bodies, packer),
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
fn state(planned: &Planned<'_>, packer: &mut Packer<'_>) -> Option<State> {
    let mut load = Vec::new();
    let graph = packer.graph;
    for (state, stored) in graph.states() {
        let starts_empty = graph.ty(state).element_count() != graph.ty(stored).element_count();
        if !starts_empty && graph.generator() != Some(state) {
            load.push(initialize(packer, state));
        }
    }
    let store = moves(planned, packer, &move_offsets(planned, packer));
    // Kernels only ever read what is past the last buffer, so the flag can be there.
    let flag = planned.arena_bytes;
    let kept = graph.ranges.iter().filter(|range| graph.is_kept(range));
    let offsets = (flag + 1..).step_by(size_of::<u32>());
    let kept_sizes: Vec<_> = kept
        .zip(offsets)
        .map(|(range, offset)| KeptSize {
            range: range.index,
            offset,
        })
        .collect();
    let generator = graph.generator().map(|state| Generator {
        state: packer.offset(state),
        seed: flag + 1 + kept_sizes.len() * size_of::<u32>(),
    });
    if let Some(Generator { state, seed }) = generator {
        load.push(copy(Place::Arena(seed), state, &size_of::<u64>().into()));
    }
    let mut state = State {
        flag,
        parts: Vec::new(),
        kept_sizes,
        generator,
        load,
        store,
    };
    let notes = flag..flag + 1 + state.bytes_after_flag();
    let states = graph.states().into_iter().map(|(state, _)| {
        let start = packer.offset(state);
        start..start + graph.ty(state).bytes()
    });
    state.parts = joined(states.chain([notes]).collect());
    (!graph.states().is_empty()).then_some(state)
}

/// The same bytes in order, with parts that touch as one.
fn joined(mut parts: Vec<Range<usize>>) -> Vec<Range<usize>> {
    parts.sort_by_key(|part| part.start);
    let mut joined: Vec<Range<usize>> = Vec::new();
    for part in parts {
        match joined.last_mut() {
            Some(last) if part.start <= last.end => last.end = last.end.max(part.end),
            _ => joined.push(part),
        }
    }
    joined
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
        rows: packer.graph.ty(state).bytes() / len,
        len,
        input_pitch: 0,
        output_pitch: len
    }))
}

/// The copies that end a run of a graph. `offsets` are its [`move_offsets`].
fn moves(planned: &Planned<'_>, packer: &mut Packer<'_>, offsets: &[usize]) -> Vec<Call> {
    let mut calls = Vec::new();
    for (slot, &offset) in planned.moves.iter().zip(offsets) {
        let last = slot.last.expect("only a slot that is written has a move");
        calls.push(copy(
            packer.place(last),
            offset,
            &packer.graph.ty(last).byte_count(),
        ));
    }
    calls
}

/// Where the slots of [`Planned::moves`] are. `packer` is that of the graph which has their bytes.
fn move_offsets(planned: &Planned<'_>, packer: &Packer<'_>) -> Vec<usize> {
    let owners = planned
        .moves
        .iter()
        .filter_map(|slot| slot.outer.or(slot.first));
    owners.map(|owner| packer.offset(owner)).collect()
}

/// A loop or a branch.
fn control(
    step: &PlannedStep<'_>,
    bodies: &[Planned<'_>],
    packer: &mut Packer<'_>,
) -> Result<Action> {
    let graph = packer.graph;
    let mut before = Vec::new();
    for update in &step.needs.updates {
        let from = packer.place(update.operand);
        let to = packer.offset(update.result);
        if from != Place::Arena(to) {
            before.push(copy(from, to, &graph.ty(update.result).byte_count()));
        }
    }
    if let Op::Loop(repeated) = &graph.node(step.node).op {
        let packed = pack_loop(step, repeated, &bodies[0], before, packer)?;
        return Ok(Action::Loop(Box::new(packed)));
    }
    Ok(Action::Branch(Box::new(Branch {
        before,
        condition: packer.place(graph.first_operand(step.node)),
        bodies: [body(&bodies[0], packer)?, body(&bodies[1], packer)?],
    })))
}

fn inner_packer<'b>(body: &'b Planned<'_>, outer: &'b mut Packer<'_>) -> Packer<'b> {
    outer.for_body(body.graph, &body.layout, &body.aliasing, &body.foreign)
}

fn body(planned: &Planned<'_>, outer: &mut Packer<'_>) -> Result<Body> {
    let offsets = move_offsets(planned, outer);
    let mut packer = inner_packer(planned, outer);
    Ok(Body {
        steps: steps(planned, &mut packer)?,
        moves: moves(planned, &mut packer, &offsets),
    })
}

fn pack_loop(
    step: &PlannedStep<'_>,
    repeated: &ir::Loop,
    planned: &Planned<'_>,
    before: Vec<Call>,
    outer: &mut Packer<'_>,
) -> Result<Loop> {
    let operands = repeated.operands(&outer.graph.operands(step.node));
    let results = repeated.results(&Vec::from_iter(outer.graph.results(step.node)));
    let first_condition = operands.condition.map(|condition| outer.place(condition));
    let sources = places(&operands.scanned, outer);
    let destinations: Vec<_> = results
        .scanned
        .iter()
        .map(|&whole| outer.offset(whole))
        .collect();

    let graph = planned.graph;
    let inputs = repeated.inputs(&graph.input_values());
    let outputs = repeated.outputs(&graph.output_values());
    let mut packer = inner_packer(planned, outer);
    let mut loads = Vec::new();
    for (from, slice) in sources.into_iter().zip(inputs.scanned) {
        loads.push(SliceCopy {
            from,
            to: packer.offset(slice),
            len: graph.ty(slice).byte_count(),
        });
    }
    let mut stores = Vec::new();
    for (slice, to) in outputs.scanned.into_iter().zip(destinations) {
        stores.push(SliceCopy {
            from: packer.place(slice),
            to,
            len: graph.ty(slice).byte_count(),
        });
    }
    let next_condition = outputs.condition.map(|condition| packer.place(condition));
    Ok(Loop {
        before,
        trips: repeated.trips.clone(),
        conditions: first_condition.zip(next_condition),
        loads,
        stores,
        body: body(planned, outer)?,
    })
}
