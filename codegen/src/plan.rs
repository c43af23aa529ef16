//! Asks the planner for the offsets of the selected steps' values and scratch.

use std::collections::HashMap;
use std::ops::Range;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Graph, NodeId, Value, depth_first_schedule};
use nnbake_compiler::plan::{
    self, Goal, Inside, Overlap, Owner, Plan, Read, Schedule, Tensor, TensorId,
};

use crate::kernels::{Aliasing, Kernel, Needs};
use crate::program::{Layout, Location, Span};
use crate::select::{self, Selection, Work};
use crate::target::Target;

/// A graph whose steps are in their final order, and whose values have their places.
pub(crate) struct Planned<'a> {
    pub graph: &'a Graph,
    pub steps: Vec<Step<'a>>,
    pub aliasing: Aliasing,
    pub layout: Layout,
    /// The end of the last buffer.
    pub arena_bytes: usize,
}

pub(crate) struct Step<'a> {
    pub node: NodeId,
    pub fused: Vec<NodeId>,
    pub work: PlannedWork<'a>,
    pub needs: Needs,
    pub scratch: Option<Range<usize>>,
}

pub(crate) enum PlannedWork<'a> {
    Kernel(Box<dyn Kernel + 'a>),
    /// The step's scratch has the condition in its first aligned bytes, and then the arena of this body.
    While(Planned<'a>),
}

pub(crate) fn plan<'a>(selection: Selection<'a>, target: &Target) -> Result<Planned<'a>> {
    let Selection {
        graph,
        steps,
        aliasing,
    } = selection;
    let reads = steps
        .iter()
        .map(|step| (step.node, step.reads(graph)))
        .collect();
    let mut steps = steps
        .into_iter()
        .map(|step| plan_body(step, target))
        .collect::<Result<Vec<_>>>()?;
    let attempt = |order: &[&Step<'_>]| Attempt::new(graph, order, &reads, &aliasing, target);

    let mut order: Vec<_> = steps.iter().collect();
    let mut best = attempt(&order);
    if target.wants_smallest_arena() {
        let positions: HashMap<_, _> = depth_first_schedule(graph).into_iter().zip(0..).collect();
        let position = |step: &Step<'_>| -> usize { positions[&step.node] };
        if !order.is_sorted_by_key(|step| position(step)) {
            order.sort_by_key(|step| position(step));
            let other = attempt(&order);
            if arena_bytes(&other) < arena_bytes(&best) {
                best = other;
                steps.sort_by_key(position);
            }
        }
    }

    let Attempt { values, plan } = best?;
    for (step, scratch) in steps.iter_mut().zip(&plan.scratch) {
        step.scratch = scratch.clone();
    }
    let layout = layout(&values, &plan, &steps, &aliasing);
    Ok(Planned {
        graph,
        steps,
        aliasing,
        layout,
        arena_bytes: plan.arena_bytes,
    })
}

/// A loop's body is planned first, since its arena is the loop's scratch.
fn plan_body<'a>(step: select::Step<'a>, target: &Target) -> Result<Step<'a>> {
    let select::Step {
        node,
        fused,
        work,
        mut needs,
    } = step;
    let work = match work {
        Work::Kernel(kernel) => PlannedWork::Kernel(kernel),
        Work::While(body) => {
            let body = plan(body, target)?;
            needs.scratch_bytes = Some(target.alignment() + body.arena_bytes);
            PlannedWork::While(body)
        }
    };
    Ok(Step {
        node,
        fused,
        work,
        needs,
        scratch: None,
    })
}

/// A plan for one order of the steps.
struct Attempt {
    /// For each of the planner's tensors.
    values: Vec<Value>,
    plan: Plan,
}

fn arena_bytes(attempt: &Result<Attempt>) -> usize {
    attempt
        .as_ref()
        .map_or(usize::MAX, |attempt| attempt.plan.arena_bytes)
}

impl Attempt {
    /// `reads` are by the node that ends each step.
    fn new(
        graph: &Graph,
        steps: &[&Step<'_>],
        reads: &HashMap<NodeId, Vec<Value>>,
        aliasing: &Aliasing,
        target: &Target,
    ) -> Result<Self> {
        let mut tensors = Tensors {
            graph,
            aliasing,
            values: Vec::new(),
            ids: HashMap::new(),
            list: Vec::new(),
        };
        let inputs = graph.inputs().into_iter().map(|(_, input)| input);
        let (states, stored): (Vec<_>, Vec<_>) = graph.states().into_iter().unzip();
        let initial = inputs
            .chain(states.iter().copied())
            .filter_map(|value| tensors.id(value))
            .collect();
        let steps = steps
            .iter()
            .map(|step| tensors.step(step, &reads[&step.node]))
            .collect();
        let outputs = graph.outputs().into_iter().map(|(_, output)| output);
        let kept = outputs
            .chain(states)
            .chain(stored)
            .filter_map(|value| tensors.id(value))
            .collect();

        let schedule = Schedule {
            tensors: tensors.list,
            steps,
            initial,
            kept,
        };
        let goal = if target.wants_smallest_arena() {
            Goal::Smallest
        } else {
            Goal::Quick
        };
        Ok(Self {
            values: tensors.values,
            plan: Plan::new(&schedule, target.alignment(), goal)?,
        })
    }
}

/// Numbers the values that are in the arena, for the planner.
struct Tensors<'a> {
    graph: &'a Graph,
    aliasing: &'a Aliasing,
    ids: HashMap<Value, TensorId>,
    /// Both are by that number.
    values: Vec<Value>,
    list: Vec<Tensor>,
}

impl Tensors<'_> {
    /// `None` for a constant. An alias is the tensor of its origin.
    fn id(&mut self, value: Value) -> Option<TensorId> {
        let value = self.graph.origin(value);
        if self.graph.constant(value).is_some() {
            return None;
        }
        if let Some(&id) = self.ids.get(&value) {
            return Some(id);
        }
        let ty = self.graph.ty(value);
        let mut tensor = Tensor {
            bytes: ty.bytes(),
            inside: None,
        };
        if let Some(enclosure) = self.aliasing.enclosures.get(&value) {
            tensor.inside = self.id(enclosure.whole).map(|tensor| Inside {
                tensor,
                offset: enclosure.offset,
            });
            if let Some(pitches) = enclosure.pitches {
                let [images, rows] = [ty.shape[0], ty.shape[1]];
                tensor.bytes = (images - 1) * pitches.image
                    + (rows - 1) * pitches.row
                    + ty.bytes() / (images * rows);
            }
        }
        Some(self.add(value, tensor))
    }

    fn add(&mut self, value: Value, tensor: Tensor) -> TensorId {
        self.ids.insert(value, self.list.len());
        self.values.push(value);
        self.list.push(tensor);
        self.list.len() - 1
    }

    fn step(&mut self, step: &Step<'_>, reads: &[Value]) -> plan::Step {
        let read = |(position, &value): (usize, &Value)| {
            let overlap = step
                .needs
                .overlaps
                .get(position)
                .copied()
                .unwrap_or(Overlap::None);
            Some(Read {
                tensor: self.id(value)?,
                overlap,
            })
        };
        let reads = reads.iter().enumerate().filter_map(read).collect();
        let window = |&(value, bytes): &(Value, usize)| {
            self.add(
                value,
                Tensor {
                    bytes,
                    inside: None,
                },
            )
        };
        let mut writes: Vec<_> = step.needs.windows.iter().map(window).collect();
        writes.extend(
            self.graph
                .results(step.node)
                .filter_map(|result| self.id(result)),
        );
        plan::Step {
            reads,
            writes,
            scratch_bytes: step.needs.scratch_bytes,
        }
    }
}

fn layout(values: &[Value], plan: &Plan, steps: &[Step<'_>], aliasing: &Aliasing) -> Layout {
    let location = |(&value, &offset): (&Value, &usize)| {
        let pitches = aliasing
            .enclosures
            .get(&value)
            .and_then(|enclosure| enclosure.pitches);
        (value, Location { offset, pitches })
    };
    let span = |span: &plan::Span| {
        let node = match span.owner {
            Owner::Tensor(tensor) => values[tensor].node,
            Owner::Scratch(step) => steps[step].node,
        };
        Span {
            node,
            bytes: span.bytes.clone(),
            steps: span.steps.clone(),
        }
    };
    Layout {
        locations: values.iter().zip(&plan.offsets).map(location).collect(),
        spans: plan.spans.iter().map(span).collect(),
    }
}
