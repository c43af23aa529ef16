//! The sizes that a model's ranges have in one run.

use std::borrow::Cow;

use anyhow::Result;
use nnbake_compiler::eval::evaluate_at;
use nnbake_compiler::ir::{Data, Graph, Range, Requirement, Size, TensorType};

use crate::device::Tensors;

/// A size for each range of a graph. There is none for a model without ranges.
#[derive(Clone, Default)]
pub struct Sizes(Vec<usize>);

impl Sizes {
    /// Those of a first run, in which a growing state is empty. `choose` gives the caller's. A
    /// measured range is at its greatest, until [a run has measured it](Self::set_measured).
    pub fn first(graph: &Graph, mut choose: impl FnMut(&Range) -> usize) -> Self {
        let mut sizes = vec![0; graph.ranges.len()];
        for range in graph.given_ranges() {
            sizes[range.index] = choose(range);
        }
        for (_, range) in graph.measures() {
            sizes[range.index] = range.greatest;
        }
        Self(sizes)
    }

    /// `result` is that of the node which measures the range.
    pub fn set_measured(&mut self, range: &Range, result: &[u8]) {
        self.0[range.index] = bytemuck::pod_read_unaligned::<u32>(result) as usize;
    }

    /// One run of the evaluator, which also measures what depends on the data.
    pub fn evaluate(
        &mut self,
        graph: &Graph,
        inputs: &Tensors,
        state: &mut Vec<Data>,
    ) -> Result<Vec<Data>> {
        Ok(evaluate_at(graph, &mut self.0, inputs, state)?)
    }

    pub fn greatest(graph: &Graph) -> Self {
        Self::first(graph, |range| range.greatest)
    }

    /// Sizes that the model takes, twice in a row if it can. The greatest, if it finds none.
    pub fn random(graph: &Graph, seed: u64) -> Self {
        const DRAWS: usize = 1000;

        let mut random = fastrand::Rng::with_seed(seed);
        let mut draw = |range: &Range| {
            let steps = (range.greatest - range.least) / range.step;
            // The smallest sizes check little: 0 has no elements, and 1 no stride.
            range.least + range.step * random.usize(steps.div_ceil(4)..=steps)
        };
        let draws = (0..DRAWS).map(|_| Self::first(graph, &mut draw));
        let mut fitting = draws.filter(|sizes| sizes.fit(graph));
        let Some(first) = fitting.next() else {
            return Self::greatest(graph);
        };
        let mut fitting = [first.clone()].into_iter().chain(fitting);
        fitting
            .find(|sizes| sizes.next(graph).fit(graph))
            .unwrap_or(first)
    }

    /// Those of the next run with the same dimensions, when each growing state has grown.
    pub fn next(&self, graph: &Graph) -> Self {
        let next_size = |range| graph.next_size(range).unwrap_or_else(|| Size::of(range));
        Self(
            graph
                .ranges
                .iter()
                .map(|range| self.of(&next_size(range)) as usize)
                .collect(),
        )
    }

    /// Whether they are in their ranges, and meet what the model's layers and states require.
    fn fit(&self, graph: &Graph) -> bool {
        let is_met = |requirement: &Requirement| self.of(&requirement.margin) >= 0;
        graph
            .ranges
            .iter()
            .all(|range| range.contains(self.0[range.index]))
            && graph.first_requirements().all(is_met)
    }

    pub fn as_slice(&self) -> &[usize] {
        &self.0
    }

    pub fn of(&self, size: &Size) -> i64 {
        size.at(&self.0)
    }

    pub fn fix_type(&self, ty: &TensorType) -> TensorType {
        ty.at_sizes(&self.0)
    }

    /// The graph without ranges that does what `graph` does in this run. It fails for sizes that the
    /// model does not take.
    pub fn fix<'a>(&self, graph: &'a Graph) -> Result<Cow<'a, Graph>> {
        if graph.ranges.is_empty() {
            return Ok(Cow::Borrowed(graph));
        }
        Ok(Cow::Owned(graph.at_sizes(&self.0)?))
    }

    /// The name and the size of each range that a caller gives.
    pub fn given<'a>(&self, graph: &'a Graph) -> Vec<(&'a str, usize)> {
        let ranges = graph.given_ranges().into_iter();
        ranges
            .map(|range| (range.name.as_str(), self.0[range.index]))
            .collect()
    }

    /// A line for a report, or nothing for a model without ranges.
    pub fn line(&self, graph: &Graph) -> String {
        let given = self.given(graph).into_iter();
        let mut parts = Vec::from_iter(given.map(|(name, size)| format!("{name:?} = {size}")));
        if has_growing_state(graph) {
            parts.push("from an empty state".to_owned());
        }
        if parts.is_empty() {
            return String::new();
        }
        format!("dimensions: {}\n", parts.join(", "))
    }
}

pub fn has_growing_state(graph: &Graph) -> bool {
    graph
        .ranges
        .iter()
        .any(|range| graph.next_size(range).is_some())
}
