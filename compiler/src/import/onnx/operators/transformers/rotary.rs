//! Rotary position embeddings: each pair of elements turns by an angle that its position gives.

use super::attention::{SWAP_HEADS, merge_heads, split_heads};
use crate::Result;
use crate::compose::{Composer, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::{ElementType, Expr, Value};

pub(super) struct Rotation {
    /// The cosines and the sines, each `[batch, tokens, pairs]`.
    tables: [Value; 2],
    /// Whether a pair is two neighbours. Otherwise it has an element of each half.
    is_interleaved: bool,
}

impl Rotation {
    /// The input at `position` has the cosines, and the next the sines. They have a row for each
    /// position if there are `positions`, which are `[batch, tokens]`.
    pub fn at(
        cx: &mut NodeContext<'_, '_>,
        position: usize,
        positions: Option<Value>,
        is_interleaved: bool,
    ) -> Result<Self> {
        let mut table = |position| {
            let mut table = cx.input(position)?.file_order_value(cx)?;
            if let Some(positions) = positions {
                let [len, _] = cx.ty(table).axis_sizes()?;
                let positions = cx.checked_indices(positions, vec![len])?;
                table = cx.gather(table, 0, positions, 0)?;
            }
            cx.ty(table).dimensions::<3>().map(|_| table)
        };
        Ok(Self {
            tables: [table(position)?, table(position + 1)?],
            is_interleaved,
        })
    }

    /// The elements of each head that turn. They come first.
    fn len(&self, composer: &Composer) -> usize {
        2 * composer.shape(self.tables[0])[2]
    }

    /// Takes and gives `[batch, heads, tokens, depth]`.
    pub fn apply(&self, composer: &mut Composer, heads: &OnnxTensor) -> Result<OnnxTensor> {
        let len = self.len(composer);
        let value = heads.value_in_order(composer, &SWAP_HEADS)?;
        let [batch, tokens, head_count, depth] = composer.ty(value).axis_sizes()?;
        let turned = composer.slice(value, 3, 0..len)?;

        // The two elements of a pair get an axis of their own.
        let (pair_axis, inner) = if self.is_interleaved { (4, 0) } else { (3, 1) };
        let mut split = sizes![&batch, &tokens, &head_count, len / 2];
        split.insert(pair_axis, 2.into());
        let turned = composer.reshape(turned, split)?;
        let mut operands = vec![turned, turned, composer.table([1, 0], inner)?];
        operands.push(composer.constant(
            ElementType::F32,
            &[2, 1][..1 + inner],
            &[-1.0_f32, 1.0],
        )?);
        for table in self.tables {
            let mut sizes = composer.sizes(table);
            sizes.insert(2, 1.into());
            sizes.insert(pair_axis, 1.into());
            operands.push(composer.reshape(table, sizes)?);
        }
        let [own, _, other, sign, cosine, sine] = placeholders();
        let turned = composer.map_f32(
            &operands,
            own * cosine + Expr::pick(1, pair_axis, other) * (sign * sine),
        )?;

        let mut parts = vec![composer.reshape(turned, sizes![batch, tokens, head_count, len])?];
        if len < depth.extent() {
            parts.push(composer.slice(value, 3, len..depth.extent())?);
        }
        let value = composer.concat(&parts, 3)?;
        Ok(OnnxTensor::new(
            composer,
            value,
            DataType::F32,
            SWAP_HEADS.into(),
        ))
    }
}

pub(super) fn standard(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let positions = cx.optional_input(3)?;
    let positions = positions
        .map(|positions| positions.file_order_value(cx))
        .transpose()?;
    rotated(cx, 1, positions)
}

/// ONNX Runtime's, whose one position may be that of the first token.
pub(super) fn contrib(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    cx.require_default("is_packed_batching", 0)?;
    ensure_supported!(
        cx.float("scale", 1.0)? == 1.0,
        "its scale is not implemented"
    );
    let given = cx.input(1)?;
    let mut positions = given.file_order_value(cx)?;
    let sizes = cx.binding(0)?.sizes(cx);
    if let (..2, 1, [.., tokens, _]) = (given.rank(), given.count(), &sizes[..]) {
        let first = cx.reshape(positions, [1, 1])?;
        let operands = [cx.narrow_to_i32(first)?, cx.count_up_to(tokens, 0)?];
        positions = cx.map_i32(&operands, x(0) + x(1))?;
    }
    rotated(cx, 2, Some(positions))
}

/// The first input, turned by the tables at `position`.
fn rotated(
    cx: &mut NodeContext<'_, '_>,
    position: usize,
    positions: Option<Value>,
) -> Result<OnnxTensor> {
    let is_interleaved = cx.flag("interleaved", false)?;
    let rotation = Rotation::at(cx, position, positions, is_interleaved)?;
    let input = cx.input(0)?;
    ensure!(
        matches!(input.rank(), 3 | 4),
        "its input must have 3 or 4 dimensions"
    );
    let len = rotation.len(cx);
    let heads = match (input.rank(), count(cx.int("num_heads", 0)?)?) {
        (4, _) => input.clone(),
        (_, 0) => split_heads(cx, &input, input.shape[2] / len)?,
        (_, head_count) => split_heads(cx, &input, head_count)?,
    };
    let stated = match count(cx.int("rotary_embedding_dim", 0)?)? {
        0 => heads.shape[3],
        stated => stated,
    };
    ensure!(
        stated == len,
        "its tables are for {len} elements of each head, not {stated}"
    );
    let turned = rotation.apply(cx, &heads)?;
    if input.rank() == 4 {
        Ok(turned)
    } else {
        merge_heads(cx, &turned)
    }
}
