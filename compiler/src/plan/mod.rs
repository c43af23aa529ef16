//! When each node runs, and where in the arena each value lives.

mod check;
mod loops;
mod order;
mod overlap;
mod packing;
mod search;
mod sharing;

use std::collections::HashMap;
use std::ops::Range;

pub use loops::{Access, Loop, Pick};
pub use overlap::Traversal;
use packing::Buffer;
pub(crate) use sharing::slice_offset;
use sharing::{DENSE, enclosing, inside_border};

use crate::Result;
use crate::error::ensure;
use crate::ir::{Graph, NodeId, Op, Value};

/// The largest object that a 32-bit target can hold is just under 2 GiB.
const MAX_ARENA_BYTES: usize = (1 << 31) - 129;

/// What a plan needs to know of the back end.
pub struct Demands<'a> {
    /// Every buffer starts on a multiple of this.
    pub alignment: usize,
    /// Whether convolutions can write and read images inside a border, and maps of floats write them.
    pub takes_pitches: bool,
    /// The working memory of a step.
    pub scratch_bytes: &'a dyn Fn(NodeId) -> Option<usize>,
    /// Steps that run as part of their only reader, whose first operand they make, each with the bytes that
    /// its result then needs. Such a group writes like a convolution.
    pub deferred: HashMap<NodeId, usize>,
    /// How a step works through its tensors. Giving this asks for the smallest arena that can be found.
    pub traversal: Option<&'a dyn Fn(NodeId) -> Traversal>,
}

/// Where a value is in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub offset: usize,
    /// For images inside a border: the bytes from one image and one row to the next.
    pub pitches: Option<[usize; 2]>,
}

/// Bytes of the arena that are in use during some steps, for people to look at.
#[derive(Clone, Debug)]
pub struct Span {
    /// The first that has its result or its scratch there.
    pub node: NodeId,
    pub bytes: Range<usize>,
    pub steps: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The nodes that compute something, in order. Reshapes are views and have no step.
    pub steps: Vec<NodeId>,
    /// The end of the last value.
    pub arena_bytes: usize,
    pub spans: Vec<Span>,
    locations: HashMap<Value, Location>,
    scratch: HashMap<NodeId, Range<usize>>,
    deferred: HashMap<NodeId, usize>,
}

fn group(graph: &Graph, id: NodeId, deferred: &HashMap<NodeId, usize>) -> Vec<NodeId> {
    let earlier =
        |&id: &NodeId| Some(graph.operands(id).first()?.node).filter(|it| deferred.contains_key(it));
    let mut members: Vec<_> = std::iter::successors(Some(id), earlier).collect();
    members.reverse();
    members
}

impl Plan {
    /// Plans a verified graph. All inputs are present at the start, all outputs at the end, and
    /// states throughout.
    pub fn new(graph: &Graph, demands: &Demands<'_>) -> Result<Self> {
        let order = graph.schedule();
        let thrifty = demands.traversal.map(|_| order::thrifty(graph, &order)).filter(|it| *it != order);
        let plans = [Some(order), thrifty].into_iter().flatten().map(|it| Self::in_order(graph, it, demands));
        let plan = plans.min_by_key(|plan| plan.arena_bytes).expect("there is the graph's own order");
        ensure!(
            plan.arena_bytes <= MAX_ARENA_BYTES,
            "the model needs {} bytes of memory, past the limit of 2 GiB",
            plan.arena_bytes
        );
        check::check(graph, &plan, demands).map_err(|error| error.within("the memory plan is unsound"))?;
        Ok(plan)
    }

    fn in_order(graph: &Graph, order: Vec<NodeId>, demands: &Demands<'_>) -> Self {
        let deferred = &demands.deferred;
        let ends = order.into_iter().filter(|id| !deferred.contains_key(id));
        let order: Vec<_> = ends.flat_map(|id| group(graph, id, deferred)).collect();
        let is_step = |id: &NodeId| graph.node(*id).op.is_step();
        let steps: Vec<_> = order.iter().copied().filter(is_step).collect();

        let (mut buffers, mut makers) = (Vec::<Buffer>::new(), Vec::new());
        // Each value's buffer, and its place inside that.
        let mut homes: HashMap<Value, (usize, Location)> = HashMap::new();
        let (mut time, parts) = (0, sharing::parts(graph, &steps));
        let mut times = Vec::new();
        for id in order {
            let (node, operands) = (graph.node(id), graph.operands(id));
            // The steps of a group share one moment.
            let is_grouped = operands.first().is_some_and(|first| deferred.contains_key(&first.node));
            time += usize::from(is_step(&id) && !is_grouped);
            times.extend(is_step(&id).then_some(time));
            for (buffer, _) in operands.iter().filter_map(|operand| homes.get(operand)) {
                // What a sink reads outlives the last step.
                buffers[*buffer].last = buffers[*buffer].last.max(time + usize::from(node.op.is_sink()));
            }
            let first_home = operands.first().and_then(|operand| homes.get(operand)).copied();
            for value in graph.results(id) {
                match (&node.op, first_home.zip(slice_offset(graph, id))) {
                    (Op::Constant(_), _) => {}
                    (op, _) if op.is_alias() => homes.extend(first_home.map(|home| (value, home))),
                    _ if deferred.contains_key(&id) => {
                        homes.insert(value, (buffers.len(), DENSE));
                        buffers.push(Buffer::new(deferred[&id], time, time));
                        makers.push(id);
                    }
                    // One that already has a home shares it with a part of itself.
                    _ if homes.contains_key(&value) => buffers[homes[&value].0].last = time,
                    (_, Some(((buffer, whole), start))) => {
                        homes.insert(value, (buffer, Location { offset: whole.offset + start, ..whole }));
                    }
                    (op, None) => {
                        let is_state = matches!(op, Op::State(_));
                        let (owner, location) = enclosing(graph, value, &parts, demands, is_grouped)
                            .filter(|_| op.is_step())
                            .unwrap_or((value, DENSE));
                        let &mut (buffer, _) = homes.entry(owner).or_insert_with(|| {
                            let last = if is_state { steps.len() + 1 } else { time };
                            buffers.push(Buffer::new(graph.ty(owner).bytes(), time, last));
                            makers.push(id);
                            (buffers.len() - 1, DENSE)
                        });
                        homes.insert(value, (buffer, location));
                    }
                }
            }
        }

        let mut scratch = Vec::new();
        for (time, &id) in times.iter().copied().zip(&steps) {
            if let Some(bytes) = (demands.scratch_bytes)(id) {
                scratch.push((id, buffers.len()));
                buffers.push(Buffer::new(bytes, time, time));
                makers.push(id);
            }
            if let Some(traversal) = demands.traversal {
                overlap::allow(graph, id, traversal(id), time, &homes, &mut buffers);
            }
        }

        let mut offsets = packing::place(&buffers, demands.alignment);
        if demands.traversal.is_some() {
            offsets = search::improve(&buffers, demands.alignment, offsets);
        }
        let arena_bytes = packing::end(&buffers, &offsets);
        let absolute =
            |(buffer, inner): (usize, Location)| Location { offset: offsets[buffer] + inner.offset, ..inner };
        let locations = homes.into_iter().map(|(value, home)| (value, absolute(home))).collect();
        let range =
            |(id, buffer): (NodeId, usize)| (id, offsets[buffer]..offsets[buffer] + buffers[buffer].bytes);
        let scratch = scratch.into_iter().map(range).collect();
        let span = |((buffer, &offset), node): ((&Buffer, &usize), NodeId)| Span {
            node,
            bytes: offset..offset.saturating_add(buffer.bytes),
            steps: times.partition_point(|&time| time < buffer.first)
                ..times.partition_point(|&time| time <= buffer.last),
        };
        let spans = buffers
            .iter()
            .zip(&offsets)
            .zip(makers)
            .map(span)
            .filter(|span| !span.bytes.is_empty())
            .collect();
        Self { steps, arena_bytes, spans, locations, scratch, deferred: deferred.clone() }
    }

    /// Whether a step runs as part of its reader.
    pub fn is_deferred(&self, id: NodeId) -> bool {
        self.deferred.contains_key(&id)
    }

    /// The steps that run as part of this one, in order, and then itself.
    pub fn group(&self, graph: &Graph, id: NodeId) -> Vec<NodeId> {
        group(graph, id, &self.deferred)
    }

    /// `None` for a constant.
    pub fn location(&self, value: Value) -> Option<Location> {
        self.locations.get(&value).copied()
    }

    /// See [`Location::pitches`].
    pub fn pitches(&self, value: Value) -> Option<[usize; 2]> {
        self.location(value)?.pitches
    }

    /// The bytes of a value in order, which are several runs for an image inside a border.
    pub fn runs(&self, graph: &Graph, value: Value) -> Vec<Range<usize>> {
        let (Location { offset, pitches }, ty) = (self.locations[&value], graph.ty(value));
        let ([image, row], [images, rows]) =
            pitches.map_or(([0; 2], [1; 2]), |it| (it, [ty.shape[0], ty.shape[1]]));
        let starts = (0..images * rows).map(|index| offset + index / rows * image + index % rows * row);
        starts.map(|start| start..start + ty.bytes() / (images * rows)).collect()
    }

    /// The same plan for an arena that starts `bytes` into another.
    pub fn shifted(mut self, bytes: usize) -> Self {
        self.locations.values_mut().for_each(|location| location.offset += bytes);
        self.scratch.values_mut().for_each(|range| *range = range.start + bytes..range.end + bytes);
        self
    }

    /// Whether this is a view whose elements are already where its result is.
    pub fn is_in_place_slice(&self, graph: &Graph, id: NodeId) -> bool {
        let inside = |start| Some(self.location(graph.operands(id)[0])?.offset + start);
        slice_offset(graph, id)
            .and_then(inside)
            .is_some_and(|at| self.location(id.into()).is_some_and(|own| own.offset == at))
    }

    /// The parts of a concatenation that have to be copied, each with where its first row goes.
    pub fn parts_to_copy(&self, graph: &Graph, id: NodeId, axis: usize) -> Vec<(Value, usize)> {
        let (mut next, [rows, ..]) = (self.locations[&id.into()].offset, graph.ty(id.into()).around(axis));
        let placed = graph.operands(id).into_iter().map(|part| {
            let start = next;
            next += graph.ty(part).bytes() / graph.ty(part).around(axis)[0];
            (part, start)
        });
        placed
            .filter(|&(part, start)| rows > 1 || self.location(part).is_none_or(|it| it.offset != start))
            .collect()
    }

    /// The working memory that a step asked for.
    pub fn scratch(&self, id: NodeId) -> Option<Range<usize>> {
        self.scratch.get(&id).cloned()
    }

    /// Whether this is a border around an image that is already in place.
    pub fn is_in_place_border(&self, graph: &Graph, id: NodeId) -> bool {
        let Op::Border { padding, .. } = graph.node(id).op else { return false };
        let inside = |outer: Location| {
            let inner = inside_border(graph.ty(id.into()), [padding[0][0], padding[1][0]]);
            Location { offset: outer.offset + inner.offset, ..inner }
        };
        self.location(graph.operands(id)[0]) == self.location(id.into()).map(inside)
    }
}
