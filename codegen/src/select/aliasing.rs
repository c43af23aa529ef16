//! Decides which values need no room of their own, or no copy: those that lie inside another value,
//! and the inputs that stay in the caller's memory.

use std::collections::{HashMap, HashSet};

use nnbake_compiler::ir::{Graph, NodeId, Op, Value};

use super::SelectedStep;
use crate::kernels::{Aliasing, Enclosure, Needs};
use crate::program::Pitches;
use crate::target::Target;

pub(super) fn decide(graph: &Graph, target: &Target, steps: &[SelectedStep<'_>]) -> Aliasing {
    let mut readers = Readers {
        graph,
        needs: steps
            .iter()
            .flat_map(|step| step.nodes().map(|id| (id, &step.needs)))
            .collect(),
        parts: contiguous_parts(graph, steps),
        pitched: HashSet::new(),
    };
    let is_pitched = |&result: &Value| readers.wants_fixed_pitches(result);
    readers.pitched = steps
        .iter()
        .map(|step| step.node.into())
        .filter(is_pitched)
        .collect();
    let mut aliasing = Aliasing::default();
    // The values that enclose another already. Nesting is one level deep, so these keep their own
    // buffers.
    let mut wholes = HashSet::new();
    for step in steps {
        for result in graph.results(step.node) {
            if let Some(slice) = step.needs.result_inside {
                aliasing.enclosures.insert(result, slice);
            } else if !wholes.contains(&result)
                && !step
                    .needs
                    .updates
                    .iter()
                    .any(|update| update.result == result)
                && let Some(enclosure) = readers.enclosure(result, &step.needs)
            {
                wholes.insert(enclosure.whole);
                aliasing.enclosures.insert(result, enclosure);
            }
        }
    }
    // The smallest arena needs its inputs inside it, since a result may lie over one.
    if !target.wants_smallest_arena() {
        let inputs = graph.inputs().into_iter().map(|(_, input)| input);
        aliasing.borrowed = inputs
            .filter(|&input| readers.all(input, |needs| needs.reads_borrowed))
            .collect();
    }
    aliasing.pitched = readers.pitched;
    aliasing
}

/// For each concatenation and the position of an operand: the offset at which that part starts.
/// Only a part that is one run of the whole has an entry.
fn contiguous_parts(graph: &Graph, steps: &[SelectedStep<'_>]) -> HashMap<(NodeId, usize), usize> {
    let mut parts = HashMap::new();
    for id in steps.iter().map(|step| step.node) {
        let Op::Concat { axis } = graph.node(id).op else {
            continue;
        };
        let [outer, ..] = graph.ty(id.into()).around(axis);
        if outer == 1 && !graph.has_ranged_port(id) {
            let mut start = 0;
            for (position, part) in graph.operands(id).into_iter().enumerate() {
                parts.insert((id, position), start);
                start += graph.ty(part).bytes();
            }
        }
    }
    parts
}

/// What the steps that read a value can do with it.
struct Readers<'a> {
    graph: &'a Graph,
    /// Of the step that computes each node.
    needs: HashMap<NodeId, &'a Needs>,
    parts: HashMap<(NodeId, usize), usize>,
    pitched: HashSet<Value>,
}

impl Readers<'_> {
    fn wants_fixed_pitches(&self, value: Value) -> bool {
        matches!(self.graph.node(value.node).op, Op::Border { .. })
            && self.graph.ty(value).is_ranged()
            && self.graph.uses(value).all(|(_, operand)| operand == 0)
            && self.all(value, |needs| needs.reads_fixed_pitches)
    }

    /// Whether only steps read a value, and all of them have some ability.
    fn all(&self, value: Value, can: impl Fn(&Needs) -> bool) -> bool {
        self.graph
            .uses(value)
            .all(|(reader, _)| self.needs.get(&reader).is_some_and(|needs| can(needs)))
    }

    /// The later value that a step with these `needs` can write its result straight into.
    fn enclosure(&self, result: Value, needs: &Needs) -> Option<Enclosure> {
        let border = needs
            .writes_inside_border
            .then(|| self.border_around(result))
            .flatten();
        border.or_else(|| self.concatenation_of(result))
    }

    fn border_around(&self, image: Value) -> Option<Enclosure> {
        if !self.all(image, |needs| needs.reads_inside_border) {
            return None;
        }
        self.graph.uses(image).find_map(|(reader, _)| {
            let Op::Border {
                padding: [[top, _], [left, _]],
                ..
            } = self.graph.node(reader).op
            else {
                return None;
            };
            let bordered = self.graph.ty(reader.into());
            if bordered.is_ranged() && !self.pitched.contains(&reader.into()) {
                return None;
            }
            let pixel = bordered.shape[3] * bordered.element.size();
            let row = bordered.shape[2] * pixel;
            let pitches = Pitches {
                image: bordered.shape[1] * row,
                row,
            };
            Some(Enclosure {
                whole: reader.into(),
                offset: top * row + left * pixel,
                pitches: Some(pitches),
            })
        })
    }

    fn concatenation_of(&self, part: Value) -> Option<Enclosure> {
        /// Converters put at most two here. Without a limit, a long chain would take quadratic
        /// time.
        const RESHAPES: usize = 2;

        let graph = self.graph;
        let mut aliases = vec![part];
        for _ in 0..RESHAPES {
            let readers = aliases
                .iter()
                .flat_map(|&value| graph.uses(value))
                .map(|(reader, _)| reader);
            let reshapes = readers.filter(|&reader| graph.node(reader).op.is_alias());
            aliases = reshapes.map(Value::from).chain([part]).collect();
        }
        aliases
            .into_iter()
            .flat_map(|value| graph.uses(value))
            .find_map(|(reader, position)| {
                let offset = *self.parts.get(&(reader, position))?;
                Some(Enclosure {
                    whole: reader.into(),
                    offset,
                    pitches: None,
                })
            })
    }
}
