//! The standard `Attention`, and what ONNX Runtime's forms of it share with that.

use crate::Result;
use crate::compose::{AttentionOperands, Composer, Scoring, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::sequence::joined;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Equal, Less, LessEqual};
use crate::ir::{ElementType, Expr, Guard, Size, Value};

/// Between `[batch, tokens, heads, depth]` and `[batch, heads, tokens, depth]`.
pub(super) const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

/// Each is `[batch, heads, tokens, depth]`. Keys and values may have fewer heads.
pub(super) struct Heads {
    pub queries: OnnxTensor,
    pub keys: OnnxTensor,
    pub values: OnnxTensor,
}

/// Splits `[batch, tokens, heads * depth]` into `[batch, heads, tokens, depth]`.
pub(super) fn split_heads(
    composer: &mut Composer,
    tensor: &OnnxTensor,
    heads: usize,
) -> Result<OnnxTensor> {
    let sizes = tensor.sizes(composer);
    ensure!(
        sizes.len() == 3 && heads > 0 && tensor.shape[2].is_multiple_of(heads),
        "{sizes:?} does not split into {heads} heads"
    );
    let split = sizes![&sizes[0], &sizes[1], heads, tensor.shape[2] / heads];
    tensor.reshaped(composer, split)?.transposed(&SWAP_HEADS)
}

/// The way back from [`split_heads`].
pub(super) fn merge_heads(composer: &mut Composer, tensor: &OnnxTensor) -> Result<OnnxTensor> {
    let sizes = tensor.sizes(composer);
    let merged = sizes![&sizes[0], &sizes[2], &sizes[1] * &sizes[3]];
    tensor.transposed(&SWAP_HEADS)?.reshaped(composer, merged)
}

impl Heads {
    /// Puts the inputs at `position` and the next before the keys and the values, if they are given.
    /// Returns their length.
    pub fn append_to_past(
        &mut self,
        cx: &mut NodeContext<'_, '_>,
        position: usize,
    ) -> Result<Size> {
        let Some(past_keys) = cx.optional_input(position)? else {
            return Ok(Size::ZERO);
        };
        let past_values = cx.input(position + 1)?;
        ensure!(
            past_keys.rank() == 4 && past_values.rank() == 4,
            "its past must have 4 dimensions"
        );
        self.keys = joined(cx, &[&past_keys, &self.keys], 2)?;
        self.values = joined(cx, &[&past_values, &self.values], 2)?;
        Ok(past_keys.sizes(cx).swap_remove(2))
    }

    /// The numbers of queries and of keys.
    pub fn lengths(&self, composer: &Composer) -> [Size; 2] {
        [&self.queries, &self.keys].map(|tensor| tensor.sizes(composer).swap_remove(2))
    }

    /// The attribute `scale`. ONNX Runtime writes 0 for its default.
    pub fn scale(&self, cx: &mut NodeContext<'_, '_>) -> Result<f32> {
        let default = 1.0 / (self.queries.shape[3] as f32).sqrt();
        let scale = cx.float("scale", default)?;
        Ok(if scale == 0.0 && !cx.node.is_standard() {
            default
        } else {
            scale
        })
    }

    /// For the operators that take `softcap`, and give zeros for a query that sees no key.
    pub fn capped_scoring(
        &self,
        cx: &mut NodeContext<'_, '_>,
        causal: Option<Size>,
    ) -> Result<Scoring> {
        Ok(Scoring {
            scale: self.scale(cx)?,
            causal,
            saturates: false,
            guard: Guard::Hidden,
            soft_cap: cx.float("softcap", 0.0)?.max(0.0),
        })
    }

    /// With an axis for the heads that share their keys. `masks` broadcast to `[batch, heads,
    /// queries, keys]`.
    pub fn operands(&self, composer: &mut Composer, masks: &[Value]) -> Result<AttentionOperands> {
        let heads = self.queries.shape[1];
        let groups = self.keys.shape[1];
        ensure!(
            heads.is_multiple_of(groups) && self.values.shape[1] == groups,
            "{heads} heads cannot share the keys and values of {groups}"
        );
        let mask = match composer.joined_masks(masks)? {
            Some(mask) => {
                Some(OnnxTensor::unpermuted(composer, mask, DataType::F32).with_rank(composer, 4)?)
            }
            None => None,
        };
        let mut grouped = |tensor: &OnnxTensor| {
            let mut sizes = tensor.sizes(composer);
            let own = tensor.shape[1];
            ensure!(
                tensor.rank() == 4
                    && tensor.dtype == DataType::F32
                    && [1, groups, heads].contains(&own),
                "{sizes:?} are no floats for {heads} heads"
            );
            sizes.splice(1..2, sizes![own.min(groups), own.div_ceil(groups)]);
            tensor.reshaped(composer, sizes)?.file_order_value(composer)
        };
        Ok(AttentionOperands {
            queries: grouped(&self.queries)?,
            keys: grouped(&self.keys)?,
            values: grouped(&self.values)?,
            mask: mask.as_ref().map(grouped).transpose()?,
        })
    }

    /// The result, as `[batch, heads, queries, depth]`.
    pub fn attend(
        &self,
        composer: &mut Composer,
        masks: &[Value],
        scoring: &Scoring,
    ) -> Result<OnnxTensor> {
        let operands = self.operands(composer, masks)?;
        let result = composer.attention(operands, scoring)?;
        ungrouped(composer, result)
    }

    /// A mask of the keys from `before` ahead of each query's own position to `after` past it. That
    /// position is its index plus `shifts`, which broadcast.
    pub fn window(
        &self,
        composer: &mut Composer,
        shifts: Value,
        before: Option<i32>,
        after: Option<i32>,
    ) -> Result<Value> {
        let [queries, keys] = self.lengths(composer);
        let operands = [
            composer.count_up_to(&queries, 1)?,
            composer.count_up_to(&keys, 0)?,
            shifts,
        ];
        let [query, key, shift] = placeholders();
        let distance = key - query - shift;
        let starts = Expr::from(-before.unwrap_or(i32::MAX)).with(LessEqual, distance.clone());
        let is_visible = starts * distance.with(LessEqual, after.unwrap_or(i32::MAX));
        let is_visible = composer.map(&operands, is_visible, ElementType::U8)?;
        composer.hiding_mask(is_visible)
    }

    /// 1 for the first keys of each text. `lengths` is a result of [`per_text`].
    pub fn first_keys(&self, composer: &mut Composer, lengths: Value) -> Result<Value> {
        let [_, keys] = self.lengths(composer);
        let indices = composer.count_up_to(&keys, 0)?;
        composer.map(&[indices, lengths], x(0).with(Less, x(1)), ElementType::U8)
    }
}

/// An integer for each text of the batch, as `i32` that broadcast with the scores.
pub(super) fn per_text(composer: &mut Composer, numbers: &OnnxTensor) -> Result<Value> {
    let count = Size::product(&numbers.sizes(composer));
    let numbers = composer.reshape(numbers.value, sizes![count, 1, 1, 1])?;
    composer.narrow_to_i32(numbers)
}

/// Merges the two axes of heads again.
fn ungrouped(composer: &mut Composer, value: Value) -> Result<OnnxTensor> {
    let mut sizes = composer.sizes(value);
    sizes[1] = sizes.remove(2) * &sizes[1];
    let value = composer.reshape(value, sizes)?;
    Ok(OnnxTensor::unpermuted(composer, value, DataType::F32))
}

/// The size of a window's side, unless that is unbounded.
pub(super) fn window_size(cx: &mut NodeContext<'_, '_>, name: &str) -> Result<Option<i32>> {
    match cx.int(name, -1)? {
        -1 => Ok(None),
        size => Ok(Some(count(size)? as i32)),
    }
}

pub(super) fn attention(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    const MASK: usize = 3;
    const PAST: usize = 4;
    const KEY_COUNTS: usize = 6;

    // `f32` is within the contract.
    cx.ignore("softmax_precision");
    let is_merged = cx.binding(0)?.shape().len() == 3;
    let query_heads = count(cx.int("q_num_heads", 0)?)?;
    let key_heads = count(cx.int("kv_num_heads", 0)?)?;
    let mut input = |position, heads| {
        let tensor = cx.input(position)?;
        let tensor = if is_merged {
            split_heads(cx, &tensor, heads)?
        } else {
            tensor
        };
        ensure!(
            tensor.rank() == 4,
            "its inputs must all have 3 dimensions, or all 4"
        );
        Ok(tensor)
    };
    let mut heads = Heads {
        queries: input(0, query_heads)?,
        keys: input(1, key_heads)?,
        values: input(2, key_heads)?,
    };
    let past = heads.append_to_past(cx, PAST)?;
    let [queries, keys] = heads.lengths(cx);

    // In these opsets, ONNX Runtime departs from the standard.
    let is_early = cx.opset() < 25;
    let mut masks = Vec::new();
    if let Some(mask) = cx.optional_input(MASK)? {
        masks.push(given_mask(cx, &mask, &keys, is_early)?);
    }
    let is_causal = cx.flag("is_causal", false)?;
    // ONNX Runtime lets such a query see all keys.
    ensure_supported!(
        !(is_early && is_causal && queries.is(1) && !past.is(0)) || keys == &past + 1,
        "is_causal is ambiguous before opset 25 for one query with a past and several new keys; give a mask"
    );
    let before = window_size(cx, "left_window_size")?;
    let mut after = window_size(cx, "right_window_size")?;
    let mut causal = is_causal.then(|| past.clone());
    let mut shifts = cx.size_scalar(&past)?;
    if let Some(counts) = cx.optional_input(KEY_COUNTS)? {
        ensure!(past.is(0), "it has both a past and nonpad_kv_seqlen");
        let counts = per_text(cx, &counts)?;
        let is_visible = heads.first_keys(cx, counts)?;
        masks.push(cx.hiding_mask(is_visible)?);
        let queries = cx.size_scalar(&queries)?;
        shifts = cx.map_i32(&[counts, queries], x(0) - x(1))?;
        if causal.take().is_some() {
            after = Some(0);
        }
    }
    if before.is_some() || after.is_some() {
        masks.push(heads.window(cx, shifts, before, after)?);
    }

    let scoring = heads.capped_scoring(cx, causal)?;
    let mut result = heads.attend(cx, &masks, &scoring)?;
    if is_merged {
        result = merge_heads(cx, &result)?;
    }
    let mut outputs = vec![result, heads.keys.clone(), heads.values.clone()];
    let mode = cx.int("qk_matmul_output_mode", 0)?;
    if cx.is_read(3) {
        ensure_supported!(
            (0..4).contains(&mode),
            "qk_matmul_output_mode = {mode} is not implemented"
        );
        let operands = heads.operands(cx, &masks)?;
        let steps = cx.attention_steps(operands, &scoring)?;
        let scores = [steps.products, steps.capped, steps.masked, steps.weights][mode as usize];
        outputs.push(ungrouped(cx, scores)?);
    }
    Ok(outputs.into_iter().map(Binding::Tensor).collect())
}

/// The input `attn_mask`, as floats. It hides the keys that it is too short for.
fn given_mask(
    composer: &mut Composer,
    mask: &OnnxTensor,
    keys: &Size,
    lowest_hides: bool,
) -> Result<Value> {
    ensure!(
        (1..=4).contains(&mask.rank()),
        "its mask cannot have {} dimensions",
        mask.rank()
    );
    let mut value = mask.file_order_value(composer)?;
    let hidden = composer.constant(ElementType::F32, &[], &[f32::NEG_INFINITY])?;
    value = match mask.dtype {
        DataType::BOOL => composer.hiding_mask(value)?,
        DataType::F32 if lowest_hides => composer.map_f32(
            &[value, hidden],
            x(0).with(Equal, f32::MIN).select(x(1), x(0)),
        )?,
        _ => composer.cast(value, ElementType::F32)?,
    };
    let last = mask.rank() - 1;
    let missing = keys - composer.ty(value).size(last);
    if let Some(missing @ 1..) = missing.fixed() {
        let mut margins = vec![[0; 2]; mask.rank()];
        margins[last] = [0, missing as usize];
        return composer.pad(value, &margins, hidden);
    }
    composer.with_size(value, last, keys)
}
