//! ONNX Runtime's `MultiHeadAttention` and `GroupQueryAttention`.

use super::attention::{Heads, merge_heads, per_text, split_heads, window_size};
use super::rotary::Rotation;
use crate::compose::{Scoring, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::Binding;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::{Equal, Less, LessEqual, Max};
use crate::ir::{ElementType, Expr, Guard, Op, Size, Value};
use crate::{Error, Result};

fn outputs(
    cx: &mut NodeContext<'_, '_>,
    heads: Heads,
    masks: &[Value],
    scoring: &Scoring,
) -> Result<Vec<Binding>> {
    let result = heads.attend(cx, masks, scoring)?;
    let result = merge_heads(cx, &result)?;
    Ok([result, heads.keys, heads.values]
        .map(Binding::Tensor)
        .into())
}

/// An input of floats that is added to the scores.
pub(super) fn bias_mask(cx: &mut NodeContext<'_, '_>, position: usize) -> Result<Option<Value>> {
    let bias = cx.optional_input(position)?;
    bias.map(|bias| bias.file_order_value(cx)).transpose()
}

/// What an input of integers adds to the scores of the keys that it hides. It has a length for each text,
/// or their ends and then their starts, or a flag for each key.
pub(super) fn padding_mask(
    cx: &mut NodeContext<'_, '_>,
    heads: &Heads,
    position: usize,
) -> Result<Option<Value>> {
    let filter = cx.float("mask_filter_value", -10_000.0)?;
    let Some(mask) = cx.optional_input(position)? else {
        return Ok(None);
    };
    let mut sizes = mask.sizes(cx);
    let texts = heads.queries.sizes(cx).swap_remove(0);
    let is_visible = match mask.rank() {
        1 if mask.shape[0] == texts.extent() => {
            let lengths = per_text(cx, &mask)?;
            heads.first_keys(cx, lengths)?
        }
        1 if mask.shape[0] == 2 * texts.extent() => {
            let bounds = per_text(cx, &mask)?;
            let ends = cx.part(bounds, 0, &Size::ZERO, &texts)?;
            let starts = cx.part(bounds, 0, &texts, &texts)?;
            let before = [heads.first_keys(cx, starts)?, heads.first_keys(cx, ends)?];
            cx.map(&before, x(0).with(Less, x(1)), ElementType::U8)?
        }
        2 | 3 => {
            sizes.splice(1..1, vec![Size::ONE; 4 - mask.rank()]);
            mask.reshaped(cx, sizes)?.file_order_value(cx)?
        }
        _ => {
            return Err(Error::unsupported(format!(
                "a mask of {sizes:?} is not implemented"
            )));
        }
    };
    let filter = cx.constant(ElementType::F32, &[], &[filter])?;
    let term = Expr::from(0).with(Less, x(0)).select(0.0, x(1));
    cx.map_f32(&[is_visible, filter], term).map(Some)
}

pub(super) fn multi_head(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    const BIAS: usize = 3;
    const PADDING_MASK: usize = 4;
    const ATTENTION_BIAS: usize = 5;
    const PAST: usize = 6;

    let head_count = count(cx.required_int("num_heads")?)?;
    let bias = cx.optional_input(BIAS)?;
    let mut bias_start = 0;
    let mut input = |position| {
        let tensor = cx
            .optional_input(position)?
            .filter(|tensor| tensor.rank() <= 4);
        let mut tensor =
            tensor.ok_or_else(|| Error::unsupported("packed inputs are not implemented"))?;
        // Keys and values in this shape have their bias already.
        if tensor.rank() == 4 && position > 0 {
            return Ok(tensor);
        }
        if let (Some(bias), &[_, _, len]) = (&bias, &tensor.shape[..]) {
            ensure!(bias.rank() == 1, "its bias must have one dimension");
            let own = cx.slice(bias.value, 0, bias_start..bias_start + len)?;
            bias_start += len;
            tensor = cx.elementwise_f32(&[&tensor, &bias.with_value(cx, own)], x(0) + x(1))?;
        }
        split_heads(cx, &tensor, head_count)
    };
    let mut heads = Heads {
        queries: input(0)?,
        keys: input(1)?,
        values: input(2)?,
    };
    let past = heads.append_to_past(cx, PAST)?;
    let [queries, keys] = heads.lengths(cx);
    let is_causal = cx.flag("unidirectional", false)?;
    ensure_supported!(
        !is_causal || &past + queries == keys,
        "it is unidirectional, with another number of keys than of queries"
    );

    let mut masks = Vec::from_iter(bias_mask(cx, ATTENTION_BIAS)?);
    masks.extend(padding_mask(cx, &heads, PADDING_MASK)?);
    let scoring = Scoring {
        scale: heads.scale(cx)?,
        causal: is_causal.then_some(past),
        saturates: false,
        guard: Guard::None,
        soft_cap: 0.0,
    };
    outputs(cx, heads, &masks, &scoring)
}

// The positions of the inputs of `GroupQueryAttention`.
const PAST: usize = 3;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const ROTATION: usize = 7;
const POSITIONS: usize = 9;
const ATTENTION_BIAS: usize = 10;

pub(super) fn group_query(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    cx.require_default("causal", 1)?;
    cx.require_default("qk_output", 0)?;
    ensure_supported!(
        cx.int("smooth_softmax", 0)? != 1,
        "smooth_softmax is not implemented"
    );
    let mut heads = projections(cx)?;
    let [queries, _] = heads.lengths(cx);
    let capacity = fixed_capacity(cx)?;
    let past = match cx.optional_input(PAST)? {
        Some(past) if past.rank() == 4 => past.sizes(cx).swap_remove(2),
        _ => Size::ZERO,
    };

    // The keys of each text, of which a first run may have fewer than it has queries.
    let last_positions = cx.input(LAST_POSITIONS)?;
    let operands = [
        per_text(cx, &last_positions)?,
        cx.size_scalar(&queries)?,
        cx.size_scalar(&past)?,
    ];
    let [last, new, old] = placeholders();
    let total = || last.clone() + 1;
    let is_valid = match capacity {
        Some(_) => total().with(Max, new).with(LessEqual, old),
        None => {
            let is_padded = old.clone().with(Equal, 0) * total().with(Less, new.clone());
            total().with(Equal, old + new) + is_padded
        }
    };
    let totals = cx.map_i32(&operands, is_valid.select(last.clone(), -1))?;
    let ty = cx.ty(totals);
    let last_positions = cx.add(Op::Check, &[totals], ty)?;
    let totals = cx.map_i32(&[last_positions], x(0) + 1)?;
    let starts = cx.map_i32(&[totals, operands[1]], (x(0) - x(1)).with(Max, 0))?;

    let is_interleaved = cx.flag("rotary_interleaved", false)?;
    if cx.flag("do_rotary", false)? {
        let positions = match cx.optional_input(POSITIONS)? {
            Some(positions) => given_positions(cx, &positions, &queries)?,
            None => {
                let texts = cx.ty(starts).size(0);
                let operands = [
                    cx.reshape(starts, sizes![texts, 1])?,
                    cx.count_up_to(&queries, 0)?,
                ];
                cx.map_i32(&operands, x(0) + x(1))?
            }
        };
        let rotation = Rotation::at(cx, ROTATION, Some(positions), is_interleaved)?;
        heads.queries = rotation.apply(cx, &heads.queries)?;
        heads.keys = rotation.apply(cx, &heads.keys)?;
    } else {
        cx.optional_binding(ROTATION);
        cx.optional_binding(ROTATION + 1);
    }

    let window = window_size(cx, "local_window_size")?;
    ensure!(window != Some(0), "its window is empty");
    let before = window.map(|size| size - 1);
    let mut causal = None;
    if capacity.is_some() {
        heads.keys = written_into_past(cx, PAST, &heads.keys, starts)?;
        heads.values = written_into_past(cx, PAST + 1, &heads.values, starts)?;
    } else {
        causal = Some(heads.append_to_past(cx, PAST)?);
    }
    let is_visible = heads.first_keys(cx, totals)?;
    let mut masks = vec![cx.hiding_mask(is_visible)?];
    if causal.is_none() || before.is_some() {
        masks.push(heads.window(cx, starts, before, Some(0))?);
    }
    let bias = bias_mask(cx, ATTENTION_BIAS)?;
    ensure_supported!(
        bias.is_none() || capacity.is_none(),
        "an attention bias is not implemented for a cache of a fixed length"
    );
    masks.extend(bias);
    let scoring = heads.capped_scoring(cx, causal)?;
    outputs(cx, heads, &masks, &scoring)
}

/// A run without a past only reads the first of these, and counts on from there.
fn given_positions(
    cx: &mut NodeContext<'_, '_>,
    positions: &OnnxTensor,
    queries: &Size,
) -> Result<Value> {
    ensure!(
        positions.rank() == 2,
        "its positions must have 2 dimensions"
    );
    let positions = positions.file_order_value(cx)?;
    let positions = cx.narrow_to_i32(positions)?;
    let first_text = cx.slice(positions, 0, 0..1)?;
    let total = cx.input(TOTAL_LENGTH)?.value;
    let total = cx.reshape(total, [1])?;
    let operands = [
        positions,
        cx.slice(first_text, 1, 0..1)?,
        cx.count_up_to(queries, 0)?,
        cx.narrow_to_i32(total)?,
        cx.size_scalar(queries)?,
    ];
    let [own, first, index, total, new] = placeholders();
    cx.map_i32(&operands, total.with(Equal, new).select(first + index, own))
}

/// The new queries, keys and values, which the first input may hold side by side.
fn projections(cx: &mut NodeContext<'_, '_>) -> Result<Heads> {
    let query_heads = count(cx.required_int("num_heads")?)?;
    let key_heads = count(cx.required_int("kv_num_heads")?)?;
    let first = cx.input(0)?;
    if let Some(keys) = cx.optional_input(1)? {
        let values = cx.input(2)?;
        return Ok(Heads {
            queries: split_heads(cx, &first, query_heads)?,
            keys: split_heads(cx, &keys, key_heads)?,
            values: split_heads(cx, &values, key_heads)?,
        });
    }
    let all = split_heads(cx, &first, query_heads + 2 * key_heads)?;
    let mut part = |start, len| {
        let value = cx.slice(all.value, all.value_axis(1), start..start + len)?;
        Ok::<_, Error>(all.with_value(cx, value))
    };
    Ok(Heads {
        queries: part(0, query_heads)?,
        keys: part(query_heads, key_heads)?,
        values: part(query_heads + key_heads, key_heads)?,
    })
}

/// The length of the past, if that is a buffer which the new keys are written into. Otherwise they
/// are appended. A run whose lengths contradict this fails.
fn fixed_capacity(cx: &mut NodeContext<'_, '_>) -> Result<Option<usize>> {
    let total = cx
        .known_input(TOTAL_LENGTH)?
        .and_then(|sizes| sizes.first()?.fixed());
    let Some(past) = cx.optional_input(PAST)?.filter(|past| past.rank() == 4) else {
        return Ok(None);
    };
    let Some(len) = past.sizes(cx)[2].fixed() else {
        return Ok(None);
    };
    let is_buffer = match total {
        Some(total) => total <= len,
        None => {
            let ports = &cx.importer.scope().graph.outputs;
            let present = ports
                .iter()
                .find(|port| cx.node.outputs.get(1) == Some(&port.name));
            let declared = present.and_then(|port| port.dimensions()?.get(2)?.fixed());
            declared == Some(past.shape[2])
        }
    };
    Ok(is_buffer.then_some(past.shape[2]))
}

fn written_into_past(
    cx: &mut NodeContext<'_, '_>,
    position: usize,
    new: &OnnxTensor,
    starts: Value,
) -> Result<OnnxTensor> {
    ensure_supported!(
        new.shape[0] == 1,
        "a cache of a fixed length is only implemented for one text"
    );
    let past = cx.input(position)?;
    ensure!(past.rank() == 4, "its past must have 4 dimensions");
    let operands = [past.value, new.value_in_order(cx, &past.order)?, starts];
    let update = Op::UpdateSlice {
        axis: past.value_axis(2),
    };
    let ty = cx.ty(past.value);
    let value = cx.add(update, &operands, ty)?;
    Ok(past.with_value(cx, value))
}
