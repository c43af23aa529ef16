//! Sizes that depend on the data.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Composer, x};
use crate::Result;
use crate::error::{SHAPE_FROM_DATA, ensure_supported};
use crate::ir::BinaryOp::{Add, Max};
use crate::ir::ElementType::{F64, I32, I64};
use crate::ir::UnaryOp::{Ceil, ToInt};
use crate::ir::{Op, Range, Scalar, Size, TensorType, Value};

/// What bounds the measured ranges, besides the operators that make them.
pub(crate) struct SizeLimits {
    /// The greatest size of some ranges, by their names.
    pub by_name: HashMap<String, usize>,
    /// That of a range which nothing bounds.
    pub stand_in: usize,
    /// Whether the others are kept to that too. Such a graph only serves to show what its outputs' sizes
    /// follow from.
    pub is_trial: bool,
    /// The names of the ranges that nothing bounds.
    pub unbounded: Vec<String>,
}

impl Default for SizeLimits {
    fn default() -> Self {
        Self {
            by_name: HashMap::new(),
            // Large enough for most windows, and small enough for a tensor with two such axes.
            stand_in: 1024,
            is_trial: false,
            unbounded: Vec::new(),
        }
    }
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
        let trial_bound = limits.is_trial.then_some(limits.stand_in);
        let bounds = [bound, limits.by_name.get(&name).copied(), trial_bound];
        let greatest = bounds.into_iter().flatten().min().unwrap_or_else(|| {
            limits.unbounded.push(name.clone());
            limits.stand_in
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

    /// A size that can be the extent of an axis. A formula cannot if it may shrink as its ranges grow,
    /// or is never more than 1. One that depends on the data is then measured as a range of its own.
    pub fn as_extent(&mut self, size: &Size) -> Result<Size> {
        if size.is_at_most(&Size::ZERO) && Size::ZERO.is_at_most(size) {
            return Ok(Size::ZERO);
        }
        let is_plain = size.extent() > 1
            && size.is_at_most(&size.at_greatest().into())
            && Size::ZERO.is_at_most(size);
        if is_plain || size.measured() == 0 || self.open_bodies > 0 {
            return Ok(size.clone());
        }
        if let Some(known) = self.remeasured.get(size) {
            return Ok(known.clone());
        }
        let number = self.size_scalar(size)?;
        let bound = size.bounds()[1].clamp(0, Range::MAX_SIZE as i64);
        let measured = self.measure(number, Some(bound as usize))?;
        self.remeasured.insert(size.clone(), measured.clone());
        Ok(measured)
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
        let start = self.reshape(bounds[0], [])?;
        let limit = self.reshape(bounds[1], [])?;
        let step = self.reshape(bounds[2], [])?;
        // An `f64` holds the distance of two large integers, but not the integers.
        let exact = if element.is_float() { F64 } else { I64 };
        let ends = [self.cast(start, exact)?, self.cast(limit, exact)?];
        let distance = self.map(&ends, x(1) - x(0), exact)?;
        let doubles = [self.cast(distance, F64)?, self.cast(step, F64)?];
        let steps = (x(0) / x(1)).apply(Ceil);
        // A step of 0 never gets there, and is past any bound.
        let is_finite = (steps.clone() * Scalar::Double(0.0)).is_number();
        let len = is_finite.select(steps.apply(ToInt).with(Max, 0), i32::MAX);
        let len = self.map_i32(&doubles, len)?;
        let len = self.measure(len, None)?;
        let counts = self.count_up_to(&len, 0)?;
        let counts = self.cast(counts, element)?;
        self.map(&[counts, start, step], x(0) * x(2) + x(1), element)
    }
}
