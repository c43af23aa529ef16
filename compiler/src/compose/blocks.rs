//! Weights of a few bits, with a scale for each block of them.

use super::{Composer, ProductOptions, placeholders, x};
use crate::Result;
use crate::error::ensure;
use crate::ir::BinaryOp::{And, ShiftRight};
use crate::ir::ElementType::{F32, U8};
use crate::ir::UnaryOp::ToFloat;
use crate::ir::{Data, Expr, Graph, NodeId, Op, TensorType, Value};

/// The operands of an [`Op::BlockMatMul`] that stand for its weights.
#[derive(Clone, Copy)]
pub(crate) struct BlockWeights {
    pub packed: Value,
    pub scales: Value,
    pub zero_points: Value,
}

/// A graph of plain nodes that does what the [`Op::BlockMatMul`] `id` does.
pub(crate) fn block_matmul_definition(graph: &Graph, id: NodeId) -> Result<Graph> {
    Composer::define(graph, id, &|composer, operands| {
        let &[input, packed, scales, zero_points, bias] = operands else {
            unreachable!("the verifier counts the operands")
        };
        let weights = BlockWeights {
            packed,
            scales,
            zero_points,
        };
        Ok(vec![composer.widened_matmul(input, weights, 4, bias)?])
    })
}

impl Composer {
    /// Each row of the input times each row of the weights, whose numbers have so many `bits`.
    pub fn block_matmul(
        &mut self,
        input: Value,
        weights: BlockWeights,
        bits: usize,
        bias: Option<Value>,
    ) -> Result<Value> {
        let [outputs, ..] = self.ty(weights.packed).dimensions::<3>()?;
        let bias = match bias {
            Some(bias) => self.fold_to_constant(bias)?,
            None => self.filled(TensorType::new(F32, [outputs]), 0)?,
        };
        let result = self.with_outputs(input, outputs)?;
        if bits != 4 {
            return self.widened_matmul(input, weights, bits, bias);
        }
        let scales = self.fold_to_constant(weights.scales)?;
        self.add(
            Op::BlockMatMul,
            &[input, weights.packed, scales, weights.zero_points, bias],
            result,
        )
    }

    /// The type of a product of the input's rows.
    fn with_outputs(&self, input: Value, outputs: usize) -> Result<TensorType> {
        let mut sizes = self.sizes(input);
        ensure!(sizes.pop().is_some(), "a scalar is no matrix");
        sizes.push(outputs.into());
        Ok(TensorType::new(F32, sizes))
    }

    fn widened_matmul(
        &mut self,
        input: Value,
        weights: BlockWeights,
        bits: usize,
        bias: Value,
    ) -> Result<Value> {
        let [outputs, blocks, block_bytes] = self.ty(weights.packed).dimensions()?;
        let result = self.with_outputs(input, outputs)?;
        let depth = self.shape(input)[result.shape.len() - 1];
        let packed = self.reshape(weights.packed, [outputs, blocks * block_bytes])?;
        let integers = self.unpacked(packed, bits, depth)?;
        let block_len = block_bytes * 8 / bits;
        let reals =
            self.dequantized_blocks(integers, weights.scales, weights.zero_points, 1, block_len)?;
        self.matmul(input, reals, Some(bias), result, ProductOptions::default())
    }

    /// The first `len` numbers of each row of bytes, which have several each, the lowest bits first.
    pub fn unpacked(&mut self, bytes: Value, bits: usize, len: usize) -> Result<Value> {
        let mut sizes = self.sizes(bytes);
        let Some(row_bytes) = sizes.pop() else {
            return Ok(bytes);
        };
        let per_byte = 8 / bits;
        let bytes = self.reshape(bytes, [sizes.clone(), sizes![&row_bytes, 1]].concat())?;
        let shifts = self.table((0..8).step_by(bits), 0)?;
        let numbers = self.map(
            &[bytes, shifts],
            x(0).with(ShiftRight, x(1)).with(And, (1 << bits) - 1),
            U8,
        )?;
        let last = sizes.len();
        sizes.push(row_bytes * per_byte);
        let numbers = self.reshape(numbers, sizes)?;
        self.slice(numbers, last, 0..len)
    }

    /// `(integer - zero_point) * scale`. There is a scale for each `block_len` integers along an
    /// axis, and as many zero points or a scalar.
    pub fn dequantized_blocks(
        &mut self,
        integers: Value,
        scales: Value,
        zero_points: Value,
        axis: usize,
        block_len: usize,
    ) -> Result<Value> {
        let mut shape = self.shape(integers);
        let len = shape[axis];
        shape[axis] = len.div_ceil(block_len.max(1));
        let is_shared = self.shape(zero_points).is_empty();
        ensure!(
            block_len > 0
                && self.shape(scales) == shape
                && (is_shared || self.shape(zero_points) == shape),
            "it needs {shape:?} scales and zero points, for blocks of {block_len}"
        );
        let blocks = self.table(
            (0..len).map(|index| (index / block_len) as i32),
            shape.len() - axis - 1,
        )?;
        let zero_points = self.cast(zero_points, F32)?;
        let real = real_of_block(axis, is_shared);
        self.map_f32(&[integers, scales, zero_points, blocks], real)
    }

    /// The 4-bit constants behind a matrix of `[depth, outputs]`, if [`Self::dequantized_blocks`] made
    /// it of such, with blocks along the depth.
    pub fn block_weights_of(&mut self, matrix: Value) -> Result<Option<BlockWeights>> {
        let is_dequantized = self
            .graph
            .node(matrix.node)
            .op
            .as_map()
            .is_some_and(|expr| {
                *expr == real_of_block(0, true) || *expr == real_of_block(0, false)
            });
        if !is_dequantized || !self.is_constant(matrix) {
            return Ok(None);
        }
        let [integers, scales, zero_points, numbers] = self.graph.operands(matrix.node)[..] else {
            unreachable!("the formula reads four operands")
        };
        let [depth, outputs] = self.ty(matrix).dimensions()?;
        let block_len = self.evaluated(numbers).map_or(0, |numbers| {
            numbers
                .elements::<i32>()
                .partition_point(|&block| block == 0)
        });
        let element = self.element(integers);
        if !element.is_byte() || block_len < 16 || !block_len.is_power_of_two() {
            return Ok(None);
        }
        let blocks = depth.div_ceil(block_len);
        let shift = if element == U8 { 0 } else { 8 };
        let rows = self.transpose(integers, &[1, 0])?;
        let rows = self.with_quantization(rows, None)?;
        let rows = self.pad_with_zeros(rows, &[[0, 0], [0, blocks * block_len - depth]])?;
        let Some(data) = self.evaluated(rows).filter(|data| are_nibbles(data, shift)) else {
            return Ok(None);
        };
        let packed = data.to_nibbles(shift > 0);
        let mut zero_points = self.map_f32(&[zero_points], x(0) + f32::from(shift))?;
        if !self.shape(zero_points).is_empty() {
            zero_points = self.transpose(zero_points, &[1, 0])?;
        }
        Ok(Some(BlockWeights {
            packed: self.constant(U8, &[outputs, blocks, block_len / 2], &packed)?,
            scales: self.transpose(scales, &[1, 0])?,
            zero_points: self.fold_to_constant(zero_points)?,
        }))
    }
}

/// Of an integer, the scales, the zero points or the one that `is_shared`, and a block's number.
fn real_of_block(axis: usize, is_shared: bool) -> Expr {
    let [integer, _scales, only_zero_point, block] = placeholders();
    let zero_point = if is_shared {
        only_zero_point
    } else {
        Expr::pick(2, axis, block.clone())
    };
    (integer.apply(ToFloat) - zero_point) * Expr::pick(1, axis, block)
}

/// Whether each byte plus `shift` is from 0 to 15. The loop is plain, since it sees every weight and
/// macros are not optimized.
fn are_nibbles(data: &Data, shift: u8) -> bool {
    let mut bits = 0;
    let mut rest = data.bytes();
    while let [byte, later @ ..] = rest {
        bits |= (*byte as u32 + shift as u32) & 0xFF;
        rest = later;
    }
    bits < 16
}
