//! Which counted loops can run on the GPU, and how many dispatches they take.

use nnbake_compiler::ir::{Graph, Loop, NodeId, Op, Size};
use nnbake_compiler::{Error, Options, Result};
use nnbake_gpu::plan::{Dispatch, Plan};

use crate::limits::check_buffers;

/// About what an iteration adds to its body's dispatches: one takes its slices, and one hands on
/// its results.
pub const DISPATCHES_PER_ITERATION: usize = 2;

/// The host encodes each step of each iteration, and a driver keeps them all in memory.
const MAX_STEPS: usize = 1 << 20;

/// A manifest has no loops, so it lists each iteration.
const MAX_LISTED_DISPATCHES: usize = 1 << 18;

/// Whether a node whose bodies are flat can run on the GPU.
pub fn can_run(graph: &Graph, id: NodeId, options: &Options) -> bool {
    crate::obstacle(graph, id, options).is_none()
}

/// Why the counted loop `id` cannot run on the GPU, if it cannot.
pub fn obstacle(graph: &Graph, id: NodeId, repeated: &Loop, options: &Options) -> Option<String> {
    let bytes = graph.port_types(id).into_iter().map(|ty| ty.bytes());
    if let Err(why) = check_buffers(bytes) {
        return Some(why.into_owned());
    }
    if total_steps(repeated) > MAX_STEPS {
        return Some(format!(
            "its iterations have more than {MAX_STEPS} steps in all"
        ));
    }
    let body = &repeated.body.0;
    steps_of(body).into_iter().find_map(|id| {
        let why = crate::obstacle(body, id, options)?;
        let node = body.node(id);
        Some(format!(
            "{} {:?} in its body does: {why}",
            node.op.name(),
            node.name
        ))
    })
}

/// The nodes that compute something, in running order.
pub fn steps_of(body: &Graph) -> Vec<NodeId> {
    let mut nodes = body.schedule();
    nodes.retain(|&id| body.node(id).op.is_step());
    nodes
}

/// Of all iterations, before fusion. It saturates.
fn total_steps(repeated: &Loop) -> usize {
    let body = &repeated.body.0;
    let steps = steps_of(body)
        .into_iter()
        .map(|id| match &body.node(id).op {
            Op::Loop(inner) => total_steps(inner),
            _ => 1,
        });
    // Unlike an axis, a count may be largest when its ranges are least.
    let most = |count: &Size| count.bounds()[1].try_into().unwrap_or(usize::MAX);
    let count = repeated.trips.size().map_or(1, most);
    count.saturating_mul(steps.fold(DISPATCHES_PER_ITERATION, usize::saturating_add))
}

/// The dispatches of a run, with those of a loop once for each iteration.
pub fn listed_dispatches(plan: &Plan) -> Result<Vec<&Dispatch>> {
    let limit = MAX_LISTED_DISPATCHES.max(plan.dispatches.len());
    if dispatches_per_run(plan) > limit {
        let message = format!(
            "shaders alone cannot run this model: its loops take more than {limit} dispatches"
        );
        return Err(Error::unsupported(message).help("a `GpuModel` in Rust can repeat them"));
    }
    let mut listed = Vec::new();
    plan.for_each_dispatch(0..plan.dispatches.len(), &mut |index| {
        listed.push(&plan.dispatches[index]);
    });
    Ok(listed)
}

/// It saturates.
fn dispatches_per_run(plan: &Plan) -> usize {
    let mut repetitions = vec![1_usize; plan.dispatches.len()];
    for repeated in &plan.loops {
        for times in &mut repetitions[repeated.dispatches.clone()] {
            *times = times.saturating_mul(repeated.count);
        }
    }
    repetitions.into_iter().fold(0, usize::saturating_add)
}
