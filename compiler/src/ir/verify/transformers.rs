//! The invariants of attention, normalization and products with 4-bit weights. Each function returns
//! the type that the result must have.

use super::exactly;
use crate::Result;
use crate::error::ensure;
use crate::ir::ElementType::{F32, U8};
use crate::ir::{Attention, Norm, Size, Strided, TensorType};

pub(super) fn check_attention(
    attention: &Attention,
    operands: &[&TensorType],
) -> Result<TensorType> {
    ensure!(
        matches!(operands.len(), 3 | 4) && attention.reads.len() == operands.len(),
        "expected queries, keys, values and perhaps a mask, with strides for each"
    );
    let axes = attention.batch.len();
    ensure!(
        axes <= Attention::MAX_BATCH_AXES && attention.query_axis <= axes,
        "it cannot have its queries at axis {} of a batch of {axes} axes",
        attention.query_axis
    );
    ensure!(attention.scale.is_finite(), "its scale is not finite");
    for (position, (read, operand)) in attention.reads.iter().zip(operands).enumerate() {
        let sizes = attention.read_sizes(position);
        ensure!(
            operand.element == F32
                && read.strides.len() == sizes.len()
                && is_inside(read, &sizes, operand),
            "{:?} are no strides for {sizes:?} floats of {operand}",
            read.strides
        );
    }
    Ok(TensorType::new(F32, attention.result_sizes()))
}

/// The reach of a ranged read may rest on a requirement, so it is left for the run to check.
fn is_inside(read: &Strided, sizes: &[Size], operand: &TensorType) -> bool {
    let mut end = &read.offset + 1;
    for (stride, size) in read.strides.iter().zip(sizes) {
        if !Size::ZERO.is_at_most(stride) || !(1..=1 << 30).contains(&size.extent()) {
            return false;
        }
        end = end + (size - 1) * stride;
    }
    read.offset.at_greatest() >= 0
        && (end.is_ranged() || operand.is_ranged() || end.extent() <= operand.count())
}

pub(super) fn check_norm(norm: Norm, operands: &[&TensorType]) -> Result<TensorType> {
    let [rows, factors, offsets] = exactly(operands)?;
    ensure!(
        norm.epsilon >= 0.0,
        "its epsilon cannot be {}",
        norm.epsilon
    );
    let fits = |ty: &&TensorType| ty.element == F32 && rows.shape.last() == Some(&ty.count());
    ensure!(
        rows.element == F32 && [factors, offsets].iter().all(fits),
        "{factors} and {offsets} are no floats for each element of a row of {rows}"
    );
    Ok(rows.clone())
}

pub(super) fn check_block_matmul(operands: &[&TensorType]) -> Result<TensorType> {
    let [input, weights, scales, zero_points, bias] = exactly(operands)?;
    let [outputs, blocks, block_bytes] = weights.dimensions()?;
    let depth = input.shape.last().copied().unwrap_or(0);
    ensure!(
        weights.element == U8 && depth.div_ceil(2 * block_bytes) == blocks,
        "{weights} are no blocks of 4-bit weights for the rows of {input}"
    );
    ensure!(
        [input, scales, zero_points, bias]
            .iter()
            .all(|ty| ty.element == F32)
            && scales.shape == [outputs, blocks]
            && (zero_points.shape == scales.shape || zero_points.shape.is_empty())
            && bias.shape == [outputs],
        "expected floats, with a scale for each block and a bias for each output"
    );
    let mut shape = input.shape.clone();
    shape[input.shape.len() - 1] = outputs;
    Ok(TensorType::new(F32, shape))
}
