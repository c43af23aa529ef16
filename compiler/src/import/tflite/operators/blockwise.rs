//! 4-bit weights with a scale for each block of a row. Layers over them compute in `f32`.

use crate::Result;
use crate::compose::BlockWeights;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::tflite::NO_TENSOR;
use crate::import::tflite::context::OperatorContext;
use crate::ir::ElementType::{F32, U8};
use crate::ir::Value;

/// `None` if the input at this position is not quantized so.
pub(super) fn weights(
    cx: &mut OperatorContext<'_, '_>,
    position: usize,
) -> Result<Option<BlockWeights>> {
    let Some((tensor, blockwise)) = cx
        .input_info(position)?
        .and_then(|tensor| Some((tensor, tensor.blockwise?)))
    else {
        return Ok(None);
    };
    ensure_supported!(
        tensor.type_name() == "i4"
            && blockwise.zero_points == NO_TENSOR
            && cx.result_format()?.element == F32,
        "blockwise quantization is only implemented for floats and i4 weights without zero points"
    );
    let block_len = count(blockwise.block_len.into())?;
    let shape = tensor.fixed_shape()?;
    let stored = cx.importer.buffer(tensor)?;
    ensure!(
        matches!(shape[..], [rows, len] if block_len > 0
            && block_len.is_multiple_of(2)
            && len.is_multiple_of(block_len)
            && rows * len == 2 * stored.len()),
        "{} is no matrix of whole blocks of {block_len}",
        tensor.describe()
    );
    let [rows, blocks] = [shape[0], shape[1] / block_len];

    // Adding 8 makes both halves of a byte unsigned.
    let unsigned: Vec<_> = stored.iter().map(|byte| byte ^ 0x88).collect();
    let scales = cx.importer.value(blockwise.scales)?;
    let scales = cx.dequantized(scales)?;
    Ok(Some(BlockWeights {
        packed: cx.constant(U8, &[rows, blocks, block_len / 2], &unsigned)?,
        scales: cx.reshape(scales, [rows, blocks])?,
        zero_points: cx.constant(F32, &[], &[8.0_f32])?,
    }))
}

/// The rows of a table at some indices. Only those are widened.
pub(super) fn look_up(
    cx: &mut OperatorContext<'_, '_>,
    table: BlockWeights,
    indices: Value,
) -> Result<Value> {
    let [rows, blocks, block_bytes] = cx.ty(table.packed).dimensions()?;
    ensure!(
        cx.shape(indices).len() == 1,
        "its indices must have one dimension"
    );
    let indices = cx.checked_indices(indices, [rows])?;
    let packed = cx.reshape(table.packed, [rows, blocks * block_bytes])?;
    let packed = cx.gather(packed, 0, indices, 0)?;
    let integers = cx.unpacked(packed, 4, 2 * blocks * block_bytes)?;
    let scales = cx.gather(table.scales, 0, indices, 0)?;
    cx.dequantized_blocks(integers, scales, table.zero_points, 1, 2 * block_bytes)
}
