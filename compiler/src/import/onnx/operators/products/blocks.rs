//! ONNX Runtime's operators over weights of a few bits, with a scale for each block of them.

use crate::compose::{BlockWeights, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::movement::indexing::indices;
use crate::ir::ElementType::{F32, U8};
use crate::ir::Value;
use crate::{Error, Result};

fn bits(cx: &mut NodeContext<'_, '_>) -> Result<usize> {
    let bits = cx.int("bits", 4)?;
    ensure_supported!(
        matches!(bits, 2 | 4 | 8),
        "bits = {bits} is not implemented"
    );
    Ok(bits as usize)
}

/// The zero point that a node without any has.
fn middle(cx: &mut NodeContext<'_, '_>, bits: usize) -> Result<Value> {
    cx.constant(F32, &[], &[(1 << (bits - 1)) as f32])
}

/// `MatMulNBits`
pub(super) fn matmul(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    // It allows less precision than `f32`.
    cx.ignore("accuracy_level");
    cx.require_default("weight_prepacked", 0)?;
    let bits = bits(cx)?;
    let depth = count(cx.required_int("K")?)?;
    let outputs = count(cx.required_int("N")?)?;
    let block_len = count(cx.required_int("block_size")?)?;
    ensure!(
        block_len >= 16 && block_len.is_power_of_two(),
        "its blocks cannot have {block_len} weights"
    );
    let blocks = depth.div_ceil(block_len);
    let input = cx.input(0)?;
    let packed = cx.input(1)?;
    ensure!(
        input.shape.last() == Some(&depth) && packed.dtype == DataType::U8,
        "it needs rows of {depth}, and weights in bytes"
    );

    let zero_points = match cx.optional_input(3)? {
        None => middle(cx, bits)?,
        Some(given) if given.dtype == DataType::U8 => {
            let rows = given.reshaped(cx, [outputs, (blocks * bits).div_ceil(8)])?;
            unpacked_zero_points(cx, rows.value, bits, blocks)?
        }
        Some(given) => given
            .reshaped(cx, [outputs, blocks])?
            .file_order_value(cx)?,
    };
    let weights = BlockWeights {
        packed: packed
            .reshaped(cx, [outputs, blocks, block_len * bits / 8])?
            .file_order_value(cx)?,
        scales: cx
            .input(2)?
            .reshaped(cx, [outputs, blocks])?
            .file_order_value(cx)?,
        zero_points,
    };
    let bias = cx.optional_input(5)?.map(|bias| bias.value);
    let rows = input.file_order_value(cx)?;
    let value = cx.block_matmul(rows, weights, bits, bias)?;
    Ok(cx.unpermuted(value, DataType::F32))
}

/// The first `len` of each row, as floats. The evaluator would be slow over so many.
fn unpacked_zero_points(
    cx: &mut NodeContext<'_, '_>,
    packed: Value,
    bits: usize,
    len: usize,
) -> Result<Value> {
    let [rows, row_bytes] = cx.ty(packed).dimensions()?;
    let data = cx
        .evaluated(packed)
        .ok_or_else(|| Error::unsupported("its zero points must be constant"))?;
    let mut numbers = Vec::with_capacity(rows * len);
    for row in data.bytes().chunks(row_bytes) {
        for bit in (0..len * bits).step_by(bits) {
            numbers.push(f32::from(row[bit / 8] >> (bit % 8) & u8::MAX >> (8 - bits)));
        }
    }
    cx.constant(F32, &[rows, len], &numbers)
}

/// `GatherBlockQuantized`. Only what it gathers is widened.
pub(super) fn gather(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let table = cx.binding(0)?.tensor()?;
    let rank = table.rank();
    let bits = bits(cx)?;
    let block_len = count(cx.int("block_size", 128)?)?;
    let gather_axis = axis(cx.int("gather_axis", 0)?, rank)?;
    let block_axis = axis(cx.int("quantize_axis", 1)?, rank)?;
    ensure_supported!(
        gather_axis != block_axis,
        "gathering along its blocks is not implemented"
    );
    let is_packed = table.dtype == DataType::U8;
    ensure_supported!(
        !is_packed || block_axis == rank - 1,
        "its blocks must lie along the last axis"
    );

    let len = [table.shape[gather_axis]];
    let indices = indices(cx, 1, len)?;
    let indices = cx.checked_indices(indices, len)?;
    let scales = cx.input(2)?;
    ensure!(scales.rank() == rank, "its scales do not fit its data");
    let gathered = |cx: &mut NodeContext<'_, '_>, tensor: &OnnxTensor, len: usize| {
        ensure!(
            tensor.rank() == rank && tensor.shape[gather_axis] == table.shape[gather_axis],
            "its inputs do not fit its data"
        );
        let value = tensor.file_order_value(cx)?;
        let value = cx.gather(value, gather_axis, indices, 0)?;
        if tensor.dtype == DataType::U8 {
            cx.unpacked(value, bits, len)
        } else {
            Ok(value)
        }
    };
    let row_len = table.shape[rank - 1];
    let integers = match nibbles(cx, &table, gather_axis)? {
        Some(packed) => {
            let packed = cx.gather(packed, gather_axis, indices, 0)?;
            let unsigned = cx.unpacked(packed, 4, row_len)?;
            let shift = if table.dtype == DataType::I4 { 8 } else { 0 };
            cx.map_i32(&[unsigned], x(0) - shift)?
        }
        None => gathered(cx, &table, row_len * 8 / bits)?,
    };
    let zero_points = match cx.optional_binding(3) {
        Some(given) => gathered(cx, &given.tensor()?, scales.shape[rank - 1])?,
        None if is_packed => middle(cx, bits)?,
        None => cx.constant(F32, &[], &[0.0_f32])?,
    };
    let scales = gathered(cx, &scales, 0)?;
    let added_axes = cx.shape(integers).len() as isize - rank as isize;
    let block_axis = if block_axis < gather_axis {
        block_axis
    } else {
        block_axis.wrapping_add_signed(added_axes)
    };
    let value = cx.dequantized_blocks(integers, scales, zero_points, block_axis, block_len)?;
    Ok(cx.unpermuted(value, DataType::F32))
}

/// A constant of a 4-bit type with two numbers in each byte again, if its rows allow that. Signed
/// ones are 8 more.
fn nibbles(
    cx: &mut NodeContext<'_, '_>,
    table: &OnnxTensor,
    gather_axis: usize,
) -> Result<Option<Value>> {
    let mut shape = table.shape.clone();
    let last = shape.len() - 1;
    let data = cx
        .graph
        .constant(table.value)
        .filter(|_| table.order.is_sorted());
    let Some(data) = data.filter(|_| {
        table.dtype != DataType::U8 && shape[last].is_multiple_of(2) && gather_axis != last
    }) else {
        return Ok(None);
    };
    let packed = data.to_nibbles(table.dtype == DataType::I4);
    shape[last] /= 2;
    cx.constant(U8, &shape, &packed).map(Some)
}
