//! `NonZero` and `Compress`, which choose by a flag for each element.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::axis;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::Rem;
use crate::ir::ElementType::{I32, I64};
use crate::ir::UnaryOp::ToWide;
use crate::ir::{Op, Size, Strided, Value};

/// The `i32` position of each element that is not 0, or `None` if no run has any.
pub(super) fn positions(cx: &mut NodeContext<'_, '_>, flags: &OnnxTensor) -> Result<Option<Value>> {
    if let Some(numbers) = cx.constant_values(flags)? {
        let places = (0..numbers.len()).filter(|&place| f64::from(numbers[place]) != 0.0);
        let places = Vec::from_iter(places.map(|place| place as i32));
        return (!places.is_empty())
            .then(|| cx.table(places, 0))
            .transpose();
    }
    // An exporter asks for the positions of one mask at each use, and they have to get one size.
    let key = (flags.value, flags.order.clone());
    if let Some(&known) = cx.importer.positions.get(&key) {
        return Ok(Some(known));
    }
    let value = flags.file_order_value(cx)?;
    let positions = cx.non_zero_positions(value)?;
    cx.importer.positions.insert(key, positions);
    if flags.dtype == DataType::BOOL {
        let counted = (cx.graph.origin(value), cx.ty(positions).size(0));
        cx.importer.mask_counts.push(counted);
    }
    Ok(Some(positions))
}

impl NodeContext<'_, '_> {
    /// The sum of a tensor, if it is a mask as `i64` whose positions are known. PyTorch counts the values
    /// for `x[mask] = value` that way.
    pub fn count_of_mask(&self, tensor: &OnnxTensor) -> Option<Size> {
        let graph = &self.graph;
        let cast = graph.origin(tensor.value).node;
        if graph.node(cast).op.as_map() != Some(&x(0).apply(ToWide)) {
            return None;
        }
        let summed = graph.origin(graph.first_operand(cast));
        // Each reader of a mask in the file's order makes a view of its own.
        let is_same_view = |mask: Value| {
            let op = &graph.node(mask.node).op;
            matches!(op, Op::View(_) | Op::RangedView(_))
                && *op == graph.node(summed.node).op
                && graph.operands(mask.node) == graph.operands(summed.node)
                && graph.ty(mask) == graph.ty(summed)
        };
        let is_whole = graph.ty(tensor.value).element_count() == graph.ty(summed).element_count();
        let mut counts = self.importer.mask_counts.iter();
        let (_, count) = counts.find(|(mask, _)| *mask == summed || is_same_view(*mask))?;
        is_whole.then(|| count.clone())
    }
}

/// A row for each axis, with the index along it of each element that is not 0.
pub(super) fn non_zero(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let sizes = cx.binding(0)?.sizes(cx);
    let rank = sizes.len();
    // ONNX Runtime gives it one row, and the standard none.
    ensure_supported!(
        rank > 0,
        "the indices of a scalar are ambiguous; give it an axis"
    );
    let positions = match cx.optional_input(0)? {
        Some(input) => positions(cx, &input)?,
        None => None,
    };
    let Some(positions) = positions else {
        return Ok(vec![Binding::empty(DataType::I64, vec![rank, 0])]);
    };
    // Most readers want an element's indices side by side.
    let positions = cx.flattened(positions, 1)?;
    let strides = cx.size_tensor(I32, [rank], Strided::dense(&sizes).strides)?;
    let extents = cx.size_tensor(I32, [rank], sizes)?;
    let index = (x(0) / x(1)).with(Rem, x(2)).apply(ToWide);
    let indices = cx.map(&[positions, strides, extents], index, I64)?;
    Ok(vec![Binding::Tensor(OnnxTensor::new(
        cx,
        indices,
        DataType::I64,
        vec![1, 0],
    ))])
}

/// Flags past the end of the axis do not count.
pub(super) fn compress(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let mut input = cx.stored_input(0)?;
    let axis = match cx.optional_int("axis")? {
        Some(number) => axis(number, input.rank())?,
        None => {
            let count = cx.ty(input.value).element_count();
            input = input.reshaped(cx, sizes![count])?;
            0
        }
    };
    let flags = cx.input(1)?;
    ensure!(
        flags.dtype == DataType::BOOL && flags.rank() == 1,
        "its condition must be a row of bool"
    );
    let len = flags.sizes(cx)[0].least(&input.sizes(cx)[axis]);
    let counted = cx.part(flags.value, 0, &0.into(), &len)?;
    let flags = flags.with_value(cx, counted);
    let Some(positions) = positions(cx, &flags)? else {
        let mut sizes = input.sizes(cx);
        sizes[axis] = 0.into();
        return Ok(vec![Binding::Empty(input.dtype, sizes)]);
    };
    let chosen = cx.gather(input.value, input.value_axis(axis), positions, 0)?;
    let quantization = cx.ty(input.value).quantization;
    let chosen = cx.with_quantization(chosen, quantization)?;
    Ok(vec![Binding::Tensor(input.with_value(cx, chosen))])
}
