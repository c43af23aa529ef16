//! Fixes the order of the selected steps, and gives each value and each scratch its offset in the
//! arena. The planner in `nnbake_compiler::plan` finds the offsets, from buffers alone.

mod chains;
mod in_place;
mod schedule;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use in_place::InPlace;
use nnbake_compiler::Result;
use nnbake_compiler::ir::{Graph, NodeId, Value, depth_first_schedule};
use nnbake_compiler::plan::{ArenaPlan, Failure, Goal, Owner};

use crate::kernels::compact::rolling::Chain;
use crate::kernels::{Aliasing, Kernel, Needs};
use crate::program::{Layout, Location, Span};
use crate::select::{SelectedStep, Selection, Work};
use crate::slots::Slot;
use crate::target::Target;

/// A graph whose steps are in their final order, and whose values have their places.
pub(crate) struct Planned<'a> {
    pub graph: &'a Graph,
    pub steps: Vec<PlannedStep<'a>>,
    pub aliasing: Aliasing,
    pub layout: Layout,
    /// The end of the last buffer.
    pub arena_bytes: usize,
    /// The values of a body that start in a slot, each with the outer value that has those bytes.
    /// Their own offsets are past the arena.
    pub foreign: Vec<(Value, Value)>,
    /// The slots whose last value has to be copied there when the run ends.
    pub moves: Vec<Slot>,
}

pub(crate) struct PlannedStep<'a> {
    /// The node whose results it gives.
    pub node: NodeId,
    /// The nodes before that one which it computes too, in order.
    pub fused: Vec<NodeId>,
    /// The operands of those nodes that come from outside the step.
    pub reads: Vec<Value>,
    pub work: PlannedWork<'a>,
    pub needs: Needs,
    /// Its bytes of the arena.
    pub scratch: Option<Range<usize>>,
    /// Present if its kernel is a chain. Its `reads` then lack the weights.
    chain: Option<Rc<Chain<'a>>>,
}

pub(crate) enum PlannedWork<'a> {
    /// A chain that is being tried shares its links' kernels.
    Kernel(Rc<dyn Kernel + 'a>),
    /// Each body has its arena in the step's scratch.
    Bodies(Vec<Planned<'a>>),
}

pub(crate) fn plan<'a>(selection: Selection<'a>, target: &Target) -> Result<Planned<'a>> {
    let graph = selection.graph;
    let aliasing = selection.aliasing;
    let mut steps = Vec::new();
    for step in selection.steps {
        steps.push(prepare(graph, step, target)?);
    }

    let slots = selection.slots;
    let place = |steps: &[&PlannedStep<'_>]| place(graph, steps, &aliasing, &slots, target);
    // A state is only written in place once nothing can fail, so what can fail comes first.
    let early = before_failures(graph);
    steps.sort_by_key(|step| !early.contains(&step.node));

    let mut orders = vec![Vec::from_iter(&steps)];
    if target.wants_smallest_arena() {
        // Finishing one branch before the next often keeps fewer tensors alive.
        let depth_first = depth_first_positions(graph);
        let position =
            |step: &PlannedStep<'_>| (!early.contains(&step.node), depth_first[&step.node]);
        if !steps.is_sorted_by_key(position) {
            let mut reordered = Vec::from_iter(&steps);
            reordered.sort_by_key(|step| position(step));
            orders.push(reordered);
        }
    }
    let plans = orders.iter().map(|order| place(order));
    let mut best = plans.min_by_key(rank).expect("there is an order")?;

    let mut best_chains = Vec::new();
    if let Some(mut max_bytes) = chains::worthwhile_bytes(target, best.plan.arena_bytes) {
        for order in &orders {
            let in_place = in_place::decide(graph, order, &aliasing, &slots);
            let (schedule, values) = schedule::describe(graph, order, &aliasing, &slots, &in_place);
            let chains = chains::choose(graph, order, &schedule, &values, max_bytes);
            if chains.is_empty() {
                continue;
            }
            // The choice rests on the least that each step needs, which a plan may not reach.
            let other = place(&chains::substituted(order, &chains));
            if rank(&other) <= Some(max_bytes) {
                best = other?;
                best_chains = chains;
                max_bytes = best.plan.arena_bytes - 1;
            }
        }
    }

    // A chain replaces its last link, whose node it has.
    let all_steps = steps.into_iter().chain(best_chains);
    let mut by_node: HashMap<_, _> = all_steps.map(|step| (step.node, step)).collect();
    let mut steps = Vec::from_iter(best.order.iter().filter_map(|id| by_node.remove(id)));
    for (step, scratch) in steps.iter_mut().zip(&best.plan.scratch) {
        step.scratch = scratch.clone();
    }
    Ok(Planned {
        graph,
        layout: best.layout(&steps, &aliasing),
        steps,
        aliasing,
        arena_bytes: best.plan.arena_bytes,
        foreign: best.in_place.foreign,
        moves: best.in_place.moves,
    })
}

/// In a graph with state: the nodes that can fail, and all that they depend on.
fn before_failures(graph: &Graph) -> HashSet<NodeId> {
    let mut nodes = HashSet::new();
    if graph.states().is_empty() {
        return nodes;
    }
    let mut pending = Vec::from_iter(graph.node_ids());
    pending.retain(|&id| graph.node(id).op.can_fail());
    while let Some(id) = pending.pop() {
        if nodes.insert(id) {
            pending.extend(graph.prerequisites(id));
        }
    }
    nodes
}

/// A step that has no scratch yet. Its bodies are planned here, since its scratch holds them.
fn prepare<'a>(graph: &Graph, step: SelectedStep<'a>, target: &Target) -> Result<PlannedStep<'a>> {
    let reads = step.reads(graph);
    let mut needs = step.needs;
    let work = match step.work {
        Work::Kernel(kernel) => PlannedWork::Kernel(kernel.into()),
        Work::Bodies(selections) => {
            let mut bodies = Vec::new();
            for selection in selections {
                bodies.push(plan(selection, target)?);
            }
            needs.scratch_bytes = bodies.iter().map(|body| body.arena_bytes).max();
            PlannedWork::Bodies(bodies)
        }
    };
    Ok(PlannedStep {
        node: step.node,
        fused: step.fused,
        reads,
        work,
        needs,
        scratch: None,
        chain: None,
    })
}

fn depth_first_positions(graph: &Graph) -> HashMap<NodeId, usize> {
    depth_first_schedule(graph).into_iter().zip(0..).collect()
}

/// The planner's answer for one order of the steps.
struct Offsets {
    /// The node of each step.
    order: Vec<NodeId>,
    /// The value that each of the planner's tensors stands for.
    values: Vec<Value>,
    plan: ArenaPlan,
    in_place: InPlace,
}

fn place(
    graph: &Graph,
    steps: &[&PlannedStep<'_>],
    aliasing: &Aliasing,
    slots: &[Slot],
    target: &Target,
) -> Result<Offsets, Failure> {
    let in_place = in_place::decide(graph, steps, aliasing, slots);
    let (schedule, values) = schedule::describe(graph, steps, aliasing, slots, &in_place);
    let goal = if target.wants_smallest_arena() {
        Goal::Smallest
    } else {
        Goal::Quick
    };
    let plan = ArenaPlan::new(&schedule, target.alignment(), goal)?;
    Ok(Offsets {
        order: steps.iter().map(|step| step.node).collect(),
        values,
        plan,
        in_place,
    })
}

/// Of several plans the least wins. An unsound one beats all, so that no other hides the fault.
fn rank(offsets: &Result<Offsets, Failure>) -> Option<usize> {
    match offsets {
        Ok(offsets) => Some(offsets.plan.arena_bytes),
        Err(Failure::TooLarge(bytes)) => Some(*bytes),
        Err(Failure::Unsound(_)) => None,
    }
}

impl Offsets {
    /// Turns the tensors' numbers back into values.
    fn layout(&self, steps: &[PlannedStep<'_>], aliasing: &Aliasing) -> Layout {
        let mut locations = HashMap::new();
        for (&value, &offset) in self.values.iter().zip(&self.plan.offsets) {
            let enclosure = aliasing.enclosures.get(&value);
            let pitches = enclosure.and_then(|enclosure| enclosure.pitches);
            locations.insert(value, Location { offset, pitches });
        }
        for step in steps {
            if let Some((chain, scratch)) = step.chain.as_ref().zip(step.scratch.as_ref()) {
                for (value, offset) in chain.line_buffers() {
                    let location = Location {
                        offset: scratch.start + offset,
                        pitches: None,
                    };
                    locations.insert(value, location);
                }
            }
        }
        let mut spans = Vec::new();
        for span in &self.plan.spans {
            let node = match span.owner {
                Owner::Tensor(tensor) => self.values[tensor].node,
                Owner::Scratch(step) => steps[step].node,
            };
            spans.push(Span {
                node,
                bytes: span.bytes.clone(),
                steps: span.steps.clone(),
            });
        }
        Layout { locations, spans }
    }
}
