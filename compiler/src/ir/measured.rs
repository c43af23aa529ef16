//! Ranges whose sizes depend on the data, such as the number of boxes that a detector keeps.
//!
//! An [`Op::Measure`] gives such a range its size. No edge leads from there to the nodes whose sizes
//! follow from it, so whatever orders nodes goes by [`Graph::prerequisites`].

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use super::{Body, Graph, NodeId, Op, Range, RangeSet, Requirement, Size, TensorType};

impl Graph {
    /// Each node that measures a range, with that range.
    pub fn measures(&self) -> impl Iterator<Item = (NodeId, &Arc<Range>)> {
        self.measure_nodes().iter().map(|&id| {
            let Op::Measure(range) = &self.node(id).op else {
                unreachable!("no pass changes such a node")
            };
            (id, range)
        })
    }

    /// The nodes that have to run before this one: one for each operand, and those that measure its
    /// sizes.
    pub fn prerequisites(&self, id: NodeId) -> Vec<NodeId> {
        let producers = self.operands(id).into_iter().map(|operand| operand.node);
        producers.chain(self.awaited_measures(id)).collect()
    }

    pub(super) fn awaited_measures(&self, id: NodeId) -> Vec<NodeId> {
        if self.measure_nodes().is_empty() {
            return Vec::new();
        }
        let awaited = self.measured_in(id);
        let measures = self
            .measures()
            .filter(|(_, range)| awaited & range.as_set() != 0);
        measures.map(|(measure, _)| measure).collect()
    }

    /// The measured ranges in a node's results, attributes and bodies.
    pub(super) fn measured_in(&self, id: NodeId) -> RangeSet {
        let found = Cell::new(0);
        let note = |size: &Size| {
            found.set(found.get() | size.measured());
            size.clone()
        };
        let node = self.node(id);
        match &node.op {
            Op::RangedView(view) => drop(view.mapped(&note)),
            Op::Attention(attention) => drop(attention.mapped(&note)),
            Op::Sizes(sizes) => sizes.iter().map(note).for_each(drop),
            Op::Loop(repeated) => drop(repeated.trips.size().map(note)),
            _ => {}
        }
        let in_results = node.results.iter().map(TensorType::measured);
        let in_body = |Body(body): &Body| union(body.node_ids().map(|id| body.measured_in(id)));
        found.get() | union(in_results) | union(node.op.bodies().iter().map(in_body))
    }

    /// The nodes that measure a range, and all that have to run after one.
    pub fn from_measures_on(&self) -> HashSet<NodeId> {
        let mut found: HashSet<_> = self.measure_nodes().iter().copied().collect();
        if found.is_empty() {
            return found;
        }
        for id in self.schedule() {
            if self
                .prerequisites(id)
                .iter()
                .any(|earlier| found.contains(earlier))
            {
                found.insert(id);
            }
        }
        found
    }

    /// Those that a run checks before its first step.
    pub fn first_requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.requirements
            .iter()
            .filter(|it| it.margin.measured() == 0)
    }

    /// What a run checks when it measures `range`, having measured the `earlier` ones.
    pub fn requirements_after(&self, range: &Range, earlier: RangeSet) -> Vec<&Requirement> {
        let is_due =
            |requirement: &&Requirement| requirement.margin.measured() & !earlier == range.as_set();
        self.requirements.iter().filter(is_due).collect()
    }
}

impl Range {
    /// Why a run fails whose size for a measured range is outside it.
    pub fn overflow(&self) -> String {
        format!(
            "its size must be in {}, as its operands and any `output_capacities` allow",
            self.sizes_text()
        )
    }

    pub fn as_set(&self) -> RangeSet {
        1 << self.index
    }
}

impl TensorType {
    /// The measured ranges that its shape depends on.
    pub fn measured(&self) -> RangeSet {
        if !self.is_ranged() {
            return 0;
        }
        union(self.sizes().iter().map(Size::measured))
    }
}

fn union(sets: impl Iterator<Item = RangeSet>) -> RangeSet {
    sets.fold(0, |all, set| all | set)
}

#[cfg(test)]
mod tests {
    use crate::eval::evaluate;
    use crate::ir::{Detail, depth_first_schedule, parse, print};

    /// The sum of the first `n` of four ones. No edge leads from its measure to its view.
    const SUM: &str = r#"range name="n" sizes=[0,4] measured=true
        require margin={3-n} name="sum" reason="it is too long"
        require margin={n-1} name="sum" reason="it is empty"
        %given: i32 = input
        %one: f32 = const values=[1]
        %ones: f32[{n}] = view %one strides=[0]
        %sum: f32[1] = fold %ones axis=0 { x0 + x1 }
        %size: i32 = measure %given range=0
        output %sum"#;

    #[test]
    fn every_order_measures_a_range_before_its_use() {
        let graph = parse(SUM).unwrap();
        for order in [graph.schedule(), depth_first_schedule(&graph)] {
            let position = |name| {
                order
                    .iter()
                    .position(|&id| graph.node(id).name == name)
                    .unwrap()
            };
            assert!(position("size") < position("ones"));
        }
    }

    #[test]
    fn a_run_checks_the_range_and_then_its_requirements() {
        let printed = print(&parse(SUM).unwrap(), Detail::Full);
        let graph = parse(&printed).unwrap();
        let run = |size: i32| {
            evaluate(&graph, &[size.to_le_bytes()]).map(|sums| sums[0].elements::<f32>()[0])
        };
        assert_eq!(run(3), Ok(3.0));
        for (size, reason) in [
            (-1, "in 0..=4"),
            (0, "empty"),
            (4, "too long"),
            (5, "in 0..=4"),
        ] {
            assert!(
                run(size).unwrap_err().to_string().contains(reason),
                "{size}"
            );
        }
    }

    #[test]
    fn a_range_has_one_measure_that_does_not_depend_on_it() {
        let measure = "%size: i32 = measure %given range=0";
        for (replacement, message) in [
            ("", "needs one `measure`"),
            (
                &format!("{measure}\n%again: i32 = measure %given range=0"),
                "needs one `measure`",
            ),
            (
                "%own: i32 = sizes values=[{n}]\n%size: i32 = measure %own range=0",
                "cycle",
            ),
            (
                &format!("{measure}\n%row: f32[{{n}}] = input"),
                "an input or a state cannot be",
            ),
            ("%size: i32 = measure %given range=1", "no measured range 1"),
        ] {
            let error = parse(&SUM.replace(measure, replacement))
                .unwrap_err()
                .to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
