//! Inputs that are counts or bounds, where the data decides them.

use crate::Result;
use crate::compose::{placeholders, x};
use crate::error::{SHAPE_FROM_DATA, ensure, ensure_supported};
use crate::import::onnx::context::{NodeContext, distinct_axes};
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::{Less, Max, Min};
use crate::ir::{Expr, Op, Size, Value};

impl NodeContext<'_, '_> {
    /// Whether an input is given, and follows from neither constants nor the sizes of a run.
    pub fn depends_on_data(&mut self, position: usize) -> Result<bool> {
        let Some(input) = self.optional_input(position)? else {
            return Ok(false);
        };
        Ok(!self.is_constant(input.value) && self.known_input(position)?.is_none())
    }

    /// An input of one number that is not negative. If the data decides it, it is at most `bound`.
    pub fn count_input(&mut self, position: usize, bound: usize) -> Result<Size> {
        let input = self.input(position)?;
        ensure!(
            input.count() == 1,
            "input {position} must be one number, not {}",
            input.count()
        );
        if !self.depends_on_data(position)? {
            return Ok(self.extent_list(position)?.remove(0));
        }
        let count = self.integer_list(position)?;
        let count = self.narrow_to_i32(count)?;
        self.measure(count, Some(bound))
    }

    /// An input as a row of integers.
    fn integer_list(&mut self, position: usize) -> Result<Value> {
        let input = self.input(position)?;
        ensure!(
            !input.dtype.is_float(),
            "input {position} must have integers"
        );
        self.check_fixed(input.value, &format!("its input {position}"))?;
        self.flattened(input.value, 0)
    }
}

/// A `Slice` whose starts or ends the data decides. Each such axis gets a measured size.
pub fn measured_slice(cx: &mut NodeContext<'_, '_>, input: &OnnxTensor) -> Result<OnnxTensor> {
    let lists = [cx.integer_list(1)?, cx.integer_list(2)?];
    let [len, end_count] = lists.map(|list| cx.shape(list)[0]);
    let mut numbers = cx.integers(3)?;
    let mut steps = cx.integers(4)?;
    if numbers.is_empty() {
        numbers.extend(0..len as i64);
    }
    if steps.is_empty() {
        steps.resize(len, 1);
    }
    ensure!(
        [end_count, numbers.len(), steps.len()] == [len; 3],
        "its lists differ in their length"
    );
    ensure_supported!(
        steps.iter().all(|&step| step > 0),
        "a step is not positive, and {SHAPE_FROM_DATA}"
    );

    let mut value = input.value;
    for (index, axis) in distinct_axes(&numbers, input.rank())?
        .into_iter()
        .enumerate()
    {
        let axis = input.value_axis(axis);
        let ty = cx.ty(value);
        let known = lists.map(|list| known_element(cx, list, index));
        if let [Some(start), Some(end)] = known
            && steps[index] == 1
        {
            let whole = ty.size(axis);
            let [start, end] = [start, end].map(|at| {
                at.counted_from_start(&whole)
                    .most(&Size::ZERO)
                    .least(&whole)
            });
            let len = cx.as_extent(&(end - &start).most(&Size::ZERO))?;
            value = cx.part(value, axis, &start, &len)?;
            continue;
        }
        let step = steps[index].min(ty.shape[axis] as i64) as i32;
        let whole = cx.size_scalar(&ty.size(axis))?;
        let mut clamped = |list| {
            let bound = cx.element_at(list, index)?;
            let bound = cx.narrow_to_i32(bound)?;
            let from_start = x(0).with(Less, 0).select(x(0) + x(1), x(0));
            cx.map_i32(&[bound, whole], from_start.with(Max, 0).with(Min, x(1)))
        };
        let bounds = [clamped(lists[0])?, clamped(lists[1])?];
        let [start, end] = placeholders();
        let count = cx.map_i32(&bounds, ((end - start).with(Max, 0) + (step - 1)) / step)?;
        let count = cx.measure(count, Some(ty.shape[axis].div_ceil(step as usize)))?;
        let offsets = cx.count_up_to(&count, input.rank() - axis - 1)?;
        let picked = Expr::pick(0, axis, x(1) * step + x(2));
        value = cx.map(&[value, offsets, bounds[0]], picked, ty.element)?;
        value = cx.with_quantization(value, ty.quantization)?;
    }
    Ok(input.with_value(cx, value))
}

/// An element of a row, if it is known although the row as a whole is not.
fn known_element(cx: &mut NodeContext<'_, '_>, row: Value, mut index: usize) -> Option<Size> {
    let mut part = cx.graph.origin(row);
    if matches!(cx.graph.node(part.node).op, Op::Concat { .. }) && cx.shape(part).len() == 1 {
        for own in cx.graph.operands(part.node) {
            part = own;
            let Some(rest) = index.checked_sub(cx.ty(own).count()) else {
                break;
            };
            index = rest;
        }
    }
    cx.known_sizes(part)?.get(index).cloned()
}
