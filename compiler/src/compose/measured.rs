//! Sizes that depend on the data.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Composer, x};
use crate::Result;
use crate::error::{SHAPE_FROM_DATA, ensure_supported};
use crate::ir::BinaryOp::{Add, Max};
use crate::ir::ElementType::{F64, I32};
use crate::ir::UnaryOp::{Ceil, ToInt};
use crate::ir::{Op, Range, Scalar, Size, TensorType, Value};

/// What bounds the measured ranges, besides the operators that make them.
#[derive(Default)]
pub(crate) struct SizeLimits {
    /// The greatest size of some ranges, by their names.
    pub by_name: HashMap<String, usize>,
    /// Whether all are kept small, since the graph only serves to show what its outputs' sizes follow from.
    pub is_trial: bool,
    /// The names of the ranges that nothing bounds, and which got [`Self::STAND_IN`].
    pub unbounded: Vec<String>,
}

impl SizeLimits {
    /// Large enough for any window, and small enough for a tensor with two such axes.
    const STAND_IN: usize = 1024;
}

impl Composer {
    /// Makes a new range of one `i32` that is not negative, and no greater than any `bound`.
    pub fn measure(&mut self, size: Value, bound: Option<usize>) -> Result<Size> {
        ensure_supported!(
            self.open_bodies == 0,
            "it is in a loop or a branch, and {SHAPE_FROM_DATA}"
        );
        let index = self.graph.ranges.len();
        let mut name = self.name.clone();
        while self.graph.ranges.iter().any(|range| range.name == name) {
            name += &format!("_{index}");
        }
        let limits = &mut self.size_limits;
        let trial_bound = limits.is_trial.then_some(SizeLimits::STAND_IN);
        let bounds = [bound, limits.by_name.get(&name).copied(), trial_bound];
        let greatest = bounds.into_iter().flatten().min().unwrap_or_else(|| {
            limits.unbounded.push(name.clone());
            SizeLimits::STAND_IN
        });
        let range = Arc::new(Range {
            index,
            name,
            least: 0,
            // An extent of 1 would broadcast.
            greatest: greatest.max(2),
            step: 1,
            is_measured: true,
        });
        range.check()?;
        self.graph.ranges.push(range.clone());
        let size = self.reshape(size, [])?;
        self.add(Op::Measure(range.clone()), &[size], self.ty(size))?;
        Ok(Size::of(&range))
    }

    /// The `i32` position of each element that is not 0, in row-major order.
    pub fn non_zero_positions(&mut self, flags: Value) -> Result<Value> {
        let row = self.cast_to_bool(flags)?;
        let row = self.flattened(row, 0)?;
        let count = self.reduce(row, &[0], Add)?;
        let count = self.measure(count, Some(self.ty(flags).count()))?;
        self.add(Op::Positions, &[row], TensorType::new(I32, sizes![count]))
    }

    /// The numbers from a start up to a limit in steps, any of which the data decides.
    pub fn measured_range(&mut self, bounds: [Value; 3]) -> Result<Value> {
        let element = self.element(bounds[0]);
        let mut scalars = Vec::new();
        let mut doubles = Vec::new();
        for bound in bounds {
            let scalar = self.reshape(bound, [])?;
            doubles.push(self.cast(scalar, F64)?);
            scalars.push(scalar);
        }
        let [start, limit, step] = super::placeholders();
        let steps = ((limit - start) / step).apply(Ceil);
        // A step of 0 never gets there, and is past any bound.
        let is_finite = (steps.clone() * Scalar::Double(0.0)).is_number();
        let len = is_finite.select(steps.apply(ToInt).with(Max, 0), i32::MAX);
        let len = self.map_i32(&doubles, len)?;
        let len = self.measure(len, None)?;
        let counts = self.count_up_to(&len, 0)?;
        let counts = self.cast(counts, element)?;
        self.map(
            &[counts, scalars[0], scalars[2]],
            x(0) * x(2) + x(1),
            element,
        )
    }
}
