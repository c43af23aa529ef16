//! The dimensions whose sizes arrive at run time.
//!
//! Tensors stay dense at every size, and have room for the greatest. So a type's `shape` is what the
//! planner needs, and its [sizes](TensorType::sizes) are what a run computes with.

use std::sync::Arc;

use super::{Data, Graph, Op, Scalar, Size, TensorType, Trips};
use crate::Result;
use crate::error::ensure;

/// A bit for the index of each range in the set.
pub type RangeSet = u64;

/// The sizes that a dimension may have: every `step`th from `least` to `greatest`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Range {
    /// Its position among the graph's ranges.
    pub index: usize,
    pub name: String,
    pub least: usize,
    pub greatest: usize,
    pub step: usize,
    /// Whether an [`Op::Measure`] finds its size during the run.
    pub is_measured: bool,
}

/// A run fails unless `margin` is at least 0: before its first step, or as soon as it has measured the
/// ranges in it.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub margin: Size,
    pub layer: String,
    pub reason: String,
}

impl Requirement {
    pub fn check(&self, sizes: &[usize]) -> Result<()> {
        ensure!(
            self.margin.at(sizes) >= 0,
            "{:?}: {}",
            self.layer,
            self.reason
        );
        Ok(())
    }
}

impl Range {
    pub const MAX_COUNT: usize = 16;
    /// With the measured ones.
    pub const MAX_TOTAL: usize = RangeSet::BITS as usize;
    pub const MAX_SIZE: usize = 1 << 30;

    pub fn check(&self) -> Result<()> {
        let limit = if self.is_measured {
            Self::MAX_TOTAL
        } else {
            Self::MAX_COUNT
        };
        ensure!(
            self.index < limit,
            "there are more than the limit of {limit} ranges"
        );
        ensure!(
            !self.is_measured || self.step == 1,
            "a measured range cannot have a step"
        );
        ensure!(self.step > 0, "its step is 0");
        ensure!(
            self.greatest <= Self::MAX_SIZE && self.step <= Self::MAX_SIZE,
            "it is past the limit of 2^30"
        );
        ensure!(
            self.contains(self.greatest),
            "no step of {} leads from {} to {}",
            self.step,
            self.least,
            self.greatest
        );
        Ok(())
    }

    pub fn contains(&self, size: usize) -> bool {
        (self.least..=self.greatest).contains(&size)
            && (size - self.least).is_multiple_of(self.step)
    }

    /// What a [`Size`] calls it: its name if that is a word, and else `_` and its index.
    pub fn word(&self) -> String {
        let is_word = self.name.starts_with(|c: char| c.is_ascii_alphabetic())
            && self
                .name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_word {
            self.name.clone()
        } else {
            format!("_{}", self.index)
        }
    }

    /// Its sizes, as the macro takes them.
    pub fn sizes_text(&self) -> String {
        match self.step {
            1 => format!("{}..={}", self.least, self.greatest),
            step => format!("({}..={}).step_by({step})", self.least, self.greatest),
        }
    }
}

impl Graph {
    /// For a range along which states grow: its size in the next run. It is 0 in the first.
    pub fn next_size(&self, range: &Arc<Range>) -> Option<Size> {
        let size = Size::of(range);
        self.states().into_iter().find_map(|(state, stored)| {
            let [now, next] =
                [state, stored].map(|value| self.ty(value).sizes().into_iter().next());
            next.filter(|next| now.as_ref() == Some(&size) && *next != size)
        })
    }

    /// Whether a state's shape depends on a range, whose size the next run then has to know.
    pub fn is_kept(&self, range: &Arc<Range>) -> bool {
        let mut states = self.states().into_iter();
        states.any(|(state, _)| self.ty(state).element_count().ranges().contains(range))
    }

    /// Whether a run starts from sizes, which the caller gives or a state has.
    pub fn takes_sizes(&self) -> bool {
        self.ranges.iter().any(|range| !range.is_measured)
    }

    /// The ranges whose sizes the caller gives.
    pub fn given_ranges(&self) -> Vec<&Arc<Range>> {
        let ranges = self.ranges.iter();
        ranges
            .filter(|range| !range.is_measured && self.next_size(range).is_none())
            .collect()
    }

    /// The graph without ranges that does what this one does in a run with these `sizes`. Unlike in
    /// any other graph, its tensors may be empty.
    pub fn at_sizes(&self, sizes: &[usize]) -> Result<Self> {
        for (range, &size) in self.ranges.iter().zip(sizes) {
            ensure!(
                range.contains(size),
                "the dimension {:?} is {size}, which is not in {}",
                range.name,
                range.sizes_text()
            );
        }
        for requirement in self.first_requirements() {
            requirement.check(sizes)?;
        }
        let mut graph = self.clone();
        graph.ranges.clear();
        graph.requirements.clear();
        for id in self.node_ids() {
            for value in self.results(id) {
                graph.set_type(value, self.ty(value).at_sizes(sizes));
            }
            let op = op_at_sizes(&self.node(id).op, graph.node(id).results.first(), sizes)?;
            graph.replace(id, op, &self.operands(id));
        }
        Ok(graph)
    }
}

/// `result` is the node's first, at those sizes.
fn op_at_sizes(op: &Op, result: Option<&TensorType>, sizes: &[usize]) -> Result<Op> {
    let fix = |size: &Size| Size::from(size.at(sizes));
    let mut op = match (op, result) {
        (Op::RangedView(view), _) => view.mapped(&fix).into_op(false),
        (Op::Attention(attention), _) => Op::Attention(attention.mapped(&fix).into()),
        (Op::Sizes(list), Some(ty)) => {
            let numbers = list
                .iter()
                .map(|size| Scalar::integer(ty.element.domain(), size.at(sizes)));
            Op::Constant(Data::from_scalars(ty.element, numbers))
        }
        (Op::State(data), Some(ty)) if data.bytes().len() == ty.element.size() => {
            Op::State(Data::new(&data.bytes().repeat(ty.count())))
        }
        _ => op.clone(),
    };
    if let Op::Loop(repeated) = &mut op
        && let Trips::Counted { count, .. } = &mut repeated.trips
    {
        *count = fix(count);
    }
    for body in op.bodies_mut() {
        *body = body.0.at_sizes(sizes)?.into();
    }
    Ok(op)
}
