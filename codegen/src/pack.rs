//! Has each planned step's kernel pack its weights and fill in its descriptor, and adds the copies around loops and state.

use std::ops::Range;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Value};
use nnbake_runtime::kernels::{Place, Rows};

use crate::descriptor::{Call, call, copy};
use crate::kernels::Packer;
use crate::plan::{self, Planned, PlannedWork};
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
    let input_places = graph
        .inputs()
        .into_iter()
        .map(|(_, input)| packer.place(input))
        .collect();
    let steps = steps(&planned, &mut packer, target)?;
    let output_places = graph
        .outputs()
        .into_iter()
        .map(|(_, output)| packer.place(output))
        .collect();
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

fn steps(planned: &Planned<'_>, packer: &mut Packer<'_>, target: &Target) -> Result<Vec<Step>> {
    planned
        .steps
        .iter()
        .map(|planned| step(planned, packer, target))
        .collect()
}

fn step(step: &plan::Step<'_>, packer: &mut Packer<'_>, target: &Target) -> Result<Step> {
    packer.start_step(step.scratch.clone());
    let window =
        |&(value, bytes): &(Value, usize)| packer.offset(value)..packer.offset(value) + bytes;
    let mut working_memory: Vec<Range<usize>> = step.needs.windows.iter().map(window).collect();
    working_memory.extend(step.scratch.is_some().then(|| packer.scratch()));

    let before = packer.pool.len();
    let action = match &step.work {
        PlannedWork::Kernel(kernel) => kernel.pack(packer),
        PlannedWork::While(body) => repeat(step.node, body, packer, target),
    };
    let node = packer.graph.node(step.node);
    Ok(Step {
        node: step.node,
        fused: step.fused.clone(),
        action: action
            .map_err(|error| error.within(format_args!("{} {:?}", node.op.name(), node.name)))?,
        constant_bytes: packer.pool.len() - before,
        working_memory,
        is_noisy: matches!(&step.work, PlannedWork::Kernel(kernel) if kernel.is_noisy()),
    })
}

fn state(packer: &mut Packer<'_>, flag: usize) -> Option<State> {
    let graph = packer.graph;
    let states = graph.states();
    let load = states
        .iter()
        .map(|&(state, _)| load(packer, state))
        .collect();
    let store = |&(state, next): &(Value, Value)| {
        copy(
            packer.place(next),
            packer.offset(state),
            graph.ty(state).bytes(),
        )
    };
    let store = states.iter().map(store).collect();
    (!states.is_empty()).then_some(State { flag, load, store })
}

/// Gives a state its first value. Most states start as one number, which then is all that takes flash.
fn load(packer: &mut Packer<'_>, state: Value) -> Call {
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

fn repeat(
    id: NodeId,
    body: &Planned<'_>,
    packer: &mut Packer<'_>,
    target: &Target,
) -> Result<Action> {
    let graph = packer.graph;
    let condition = packer.scratch().start;
    // Where the condition and each carried value are between iterations.
    let results = graph
        .results(id)
        .map(|result| packer.offset(result)..packer.offset(result) + graph.ty(result).bytes());
    let homes: Vec<_> = std::iter::once(condition..condition + 1)
        .chain(results)
        .collect();
    let send_home = |packer: &mut Packer<'_>, values: Vec<Value>| {
        let pairs = values.into_iter().zip(&homes);
        pairs
            .map(|(value, home)| copy(packer.place(value), home.start, home.len()))
            .collect()
    };
    let before = send_home(packer, graph.operands(id));

    let start = condition + target.alignment();
    let mut inner = Packer::new(body.graph, &body.layout, &body.aliasing, packer.pool, start);
    let inputs = body.graph.inputs().into_iter().zip(&homes[1..]);
    let begin = inputs
        .map(|((_, input), home)| copy(Place::Arena(home.start), inner.offset(input), home.len()));
    let begin = begin.collect();
    let steps = steps(body, &mut inner, target)?;
    let end = send_home(
        &mut inner,
        body.graph
            .outputs()
            .into_iter()
            .map(|(_, output)| output)
            .collect(),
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
