//! Loops and branches. Their bodies are graphs of their own, which get all that they read through
//! their inputs.

use std::sync::Arc;

use super::{Graph, Size};

/// Two are only equal if they are the same allocation.
#[derive(Clone, Debug)]
pub struct Body(pub Arc<Graph>);

impl From<Graph> for Body {
    fn from(graph: Graph) -> Self {
        Self(Arc::new(graph))
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Runs its body again and again. [`LoopPorts`] says what goes in and what comes out.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub trips: Trips,
    /// How many values it carries.
    pub carried: usize,
    /// How many operands it scans.
    pub scanned: usize,
    pub body: Body,
}

/// How often a loop runs its body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trips {
    /// Once for each index below `count`, which is at least 1.
    Counted { count: Size, is_reversed: bool },
    /// While a `u8` condition is not 0. The run fails if the loop would go on after
    /// [`Loop::MAX_ITERATIONS`]. Such a loop scans nothing.
    While,
}

/// The operands or the results of a loop, or the inputs or the outputs of its body, in this order.
pub struct LoopPorts<T> {
    /// For [`Trips::While`]: the first operand, and the body's first output.
    pub condition: Option<T>,
    /// An iteration takes these from the one before it. The operands are the first values, and the
    /// results the last.
    pub carried: Vec<T>,
    /// Outside the body, these have one more axis in front. An iteration reads the operands, and
    /// writes the results, at its own index along that axis.
    pub scanned: Vec<T>,
    /// The operands that every iteration reads as they are.
    pub shared: Vec<T>,
}

impl Loop {
    /// An infinite or NaN input could keep a loop going for good.
    pub const MAX_ITERATIONS: usize = 1 << 20;

    /// The reason in the error of a loop that reaches that limit.
    pub const ENDLESS: &str = "the loop did not end within 2^20 iterations";

    /// Names a list with an item for each operand.
    pub fn operands<T: Clone>(&self, all: &[T]) -> LoopPorts<T> {
        self.split(all, self.trips == Trips::While, self.scanned)
    }

    /// Names a list with an item for each input of the body.
    pub fn inputs<T: Clone>(&self, all: &[T]) -> LoopPorts<T> {
        self.split(all, false, self.scanned)
    }

    /// Names a list with an item for each output of the body.
    pub fn outputs<T: Clone>(&self, all: &[T]) -> LoopPorts<T> {
        self.split(all, self.trips == Trips::While, all.len())
    }

    /// Names a list with an item for each result.
    pub fn results<T: Clone>(&self, all: &[T]) -> LoopPorts<T> {
        self.split(all, false, all.len())
    }

    /// A list that is too short leaves the last groups short, for the verifier to find.
    fn split<T: Clone>(&self, all: &[T], has_condition: bool, scanned: usize) -> LoopPorts<T> {
        let (condition, rest) = all.split_at(all.len().min(has_condition.into()));
        let (carried, rest) = rest.split_at(rest.len().min(self.carried));
        let (scanned, shared) = rest.split_at(rest.len().min(scanned));
        LoopPorts {
            condition: condition.first().cloned(),
            carried: carried.to_vec(),
            scanned: scanned.to_vec(),
            shared: shared.to_vec(),
        }
    }
}

impl Trips {
    pub fn is_reversed(&self) -> bool {
        matches!(
            self,
            Self::Counted {
                is_reversed: true,
                ..
            }
        )
    }

    pub fn forward(count: impl Into<Size>) -> Self {
        Self::Counted {
            count: count.into(),
            is_reversed: false,
        }
    }

    /// The count in a run.
    pub fn size(&self) -> Option<&Size> {
        match self {
            Self::Counted { count, .. } => Some(count),
            Self::While => None,
        }
    }

    /// The count, if it is the same in every run.
    pub fn count(&self) -> Option<usize> {
        self.size()?.fixed()?.try_into().ok()
    }

    /// The index of the iteration with this number, in a loop with a [count](Self::count).
    pub fn index(&self, iteration: usize) -> usize {
        match self.count() {
            Some(count) if self.is_reversed() => count - 1 - iteration,
            _ => iteration,
        }
    }
}
