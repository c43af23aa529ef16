//! ONNX Runtime's `Attention` and `QAttention`, which project one input to queries, keys and values.

use super::attention::{Heads, merge_heads, split_heads};
use super::contrib_attention::{bias_mask, padding_mask};
use crate::Result;
use crate::compose::{Scoring, x};
use crate::error::ensure;
use crate::import::numbers::count;
use crate::import::onnx::Binding;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::products::byte_matrices::{Factor, real_product};
use crate::import::onnx::operators::products::matrices::multiply_plainly;
use crate::import::onnx::sequence::joined;
use crate::ir::{Guard, Size, Value};

const BIAS: usize = 2;

pub(super) fn attention(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    const MASK: usize = 3;
    const PAST: usize = 4;
    const ATTENTION_BIAS: usize = 5;

    let [input, weights] = [cx.input(0)?, cx.input(1)?];
    let mut projections = multiply_plainly(cx, &input, &weights)?;
    if let Some(bias) = cx.optional_input(BIAS)? {
        projections = cx.elementwise_f32(&[&projections, &bias], x(0) + x(1))?;
    }
    let attention_bias = bias_mask(cx, ATTENTION_BIAS)?;
    attend(cx, &projections, [MASK, PAST], attention_bias)
}

pub(super) fn quantized(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    const SCALES: [usize; 2] = [3, 4];
    const MASK: usize = 5;
    const ZERO_POINTS: [usize; 2] = [6, 7];
    const PAST: usize = 8;

    let input = Factor::at(cx, 0, ZERO_POINTS[0])?;
    let weights = Factor::at(cx, 1, ZERO_POINTS[1])?;
    let scales = [cx.input(SCALES[0])?, cx.input(SCALES[1])?];
    let projections = real_product(cx, [&input, &weights], scales, BIAS)?;
    attend(cx, &projections, [MASK, PAST], None)
}

fn split(cx: &mut NodeContext<'_, '_>, projections: &OnnxTensor) -> Result<Heads> {
    ensure!(projections.rank() == 3, "its input must have 3 dimensions");
    let head_count = count(cx.required_int("num_heads")?)?;
    let total = projections.shape[2];
    let widths = cx.count_list("qkv_hidden_sizes", 3)?;
    let widths = widths.unwrap_or(vec![total / 3; 3]);
    ensure!(
        widths.iter().sum::<usize>() == total && widths[0] == widths[1],
        "{total} columns do not split into {widths:?}"
    );
    let mut part = |index: usize| {
        let start = widths[..index].iter().sum();
        let columns = start..start + widths[index];
        let value = cx.slice(projections.value, projections.value_axis(2), columns)?;
        let part = projections.with_value(cx, value);
        split_heads(cx, &part, head_count)
    };
    Ok(Heads {
        queries: part(0)?,
        keys: part(1)?,
        values: part(2)?,
    })
}

/// The past has the keys and the values along a first axis of 2. Returns its length.
fn append_to_past(
    cx: &mut NodeContext<'_, '_>,
    heads: &mut Heads,
    position: usize,
) -> Result<Size> {
    let Some(past) = cx.optional_input(position)? else {
        return Ok(Size::ZERO);
    };
    ensure!(
        past.rank() == 5 && past.shape[0] == 2,
        "its past must be a pair of 4 dimensions each"
    );
    let sizes = past.sizes(cx);
    for (index, new) in [&mut heads.keys, &mut heads.values].into_iter().enumerate() {
        let half = cx.slice(past.value, past.value_axis(0), index..index + 1)?;
        let old = past.with_value(cx, half).reshaped(cx, &sizes[1..])?;
        *new = joined(cx, &[&old, new], 2)?;
    }
    Ok(sizes[3].clone())
}

fn attend(
    cx: &mut NodeContext<'_, '_>,
    projections: &OnnxTensor,
    [mask_position, past_position]: [usize; 2],
    attention_bias: Option<Value>,
) -> Result<Vec<Binding>> {
    cx.require_default("do_rotary", 0)?;
    cx.ignore("rotary_embedding_dim");
    cx.require_default("past_present_share_buffer", 0)?;
    let mut heads = split(cx, projections)?;
    let past = append_to_past(cx, &mut heads, past_position)?;
    let mut masks = Vec::from_iter(attention_bias);
    masks.extend(padding_mask(cx, &heads, mask_position)?);
    let scoring = Scoring {
        scale: heads.scale(cx)?,
        causal: cx.flag("unidirectional", false)?.then_some(past),
        saturates: false,
        guard: Guard::None,
        soft_cap: 0.0,
    };
    let result = heads.attend(cx, &masks, &scoring)?;
    let mut outputs = vec![Binding::Tensor(merge_heads(cx, &result)?)];
    if cx.is_read(1) {
        let pair = [heads.keys.with_rank(cx, 5)?, heads.values.with_rank(cx, 5)?];
        outputs.push(Binding::Tensor(joined(cx, &[&pair[0], &pair[1]], 0)?));
    }
    Ok(outputs)
}
