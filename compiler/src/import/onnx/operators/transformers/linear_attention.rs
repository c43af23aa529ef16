//! `LinearAttention`, as a loop over tokens.

use crate::Result;
use crate::compose::{Composer, StridedAxis, x};
use crate::error::ensure;
use crate::import::numbers::count;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::operators::{ImportNode, images};
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::Add;
use crate::ir::ElementType::F32;
use crate::ir::UnaryOp::Exp;
use crate::ir::{Size, TensorType, Trips, Value};

// The positions of the inputs.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const PAST: usize = 3;
const DECAYS: usize = 4;
const RATES: usize = 5;

/// Each is `[tokens, batch, heads, group, key depth, value depth]`, with 1 along what it lacks. Only the
/// queries have a group, of those that read one state.
struct Operands {
    queries: Value,
    keys: Value,
    values: Value,
    /// What the state is multiplied by.
    decays: Option<Value>,
    rates: Option<Value>,
}

/// Among the axes of one token.
const KEY_AXIS: usize = 3;

/// The width of each of the `heads` that an input's rows hold.
fn head_width(cx: &mut NodeContext<'_, '_>, position: usize, heads: usize) -> Result<usize> {
    let shape = cx.binding(position)?.shape().to_vec();
    ensure!(
        shape.len() == 3 && heads > 0 && shape[2].is_multiple_of(heads),
        "input {position} does not split into {heads} heads"
    );
    Ok(shape[2] / heads)
}

/// An input as one of the [`Operands`], whose last axes are `row`. Each head is repeated until there
/// are `heads`, unless all share one.
fn per_token(
    cx: &mut NodeContext<'_, '_>,
    position: usize,
    row: [usize; 4],
    heads: usize,
) -> Result<Value> {
    let input = cx.input(position)?;
    let like = cx.binding(QUERIES)?.sizes(cx);
    let width = row.iter().copied().fold(1, usize::saturating_mul);
    ensure!(
        input.rank() == 3 && input.shape[2] == width && input.dtype == DataType::F32,
        "input {position} does not fit the others"
    );
    let [batch, tokens] = [&like[0], &like[1]];
    let value = input.value_in_order(cx, &[1, 0, 2])?;
    let value = cx.with_size(value, 0, tokens)?;
    let value = cx.with_size(value, 1, batch)?;
    let repeats = if row[0] == 1 { 1 } else { heads / row[0] };
    let mut axes = cx.axes(value);
    axes.truncate(2);
    axes.extend([
        StridedAxis::new(row[0], width / row[0]),
        StridedAxis::new(repeats, 0),
        StridedAxis::new(width / row[0], 1),
    ]);
    let sizes = sizes![tokens, batch, row[0] * repeats, row[1], row[2], row[3]];
    cx.view(value, 0, &axes, sizes)
}

fn operands(cx: &mut NodeContext<'_, '_>) -> Result<Operands> {
    let query_heads = count(cx.required_int("q_num_heads")?)?;
    let shared_heads = count(cx.required_int("kv_num_heads")?)?;
    let heads = match count(cx.int("v_num_heads", 0)?)? {
        0 => shared_heads,
        stated => stated,
    };
    let key_depth = head_width(cx, QUERIES, query_heads)?;
    let value_depth = head_width(cx, VALUES, heads)?;
    ensure!(key_depth > 0, "its queries have no elements");
    // In ONNX Runtime's form, there may be fewer heads of keys than of values.
    let key_heads = head_width(cx, KEYS, key_depth)?;
    let group = query_heads.div_ceil(heads);
    ensure!(
        (query_heads.is_multiple_of(heads) || heads.is_multiple_of(query_heads))
            && key_heads > 0
            && heads.is_multiple_of(key_heads),
        "its heads do not fall into groups"
    );

    let rule = cx.choice("update_rule", &["gated_delta", "gated", "delta", "linear"])?;
    let mut decays = None;
    if rule.starts_with("gated") {
        let width = head_width(cx, DECAYS, heads)?;
        ensure!(
            width == 1 || width == key_depth,
            "its decay does not fit its keys"
        );
        let logarithms = per_token(cx, DECAYS, [heads, 1, width, 1], heads)?;
        decays = Some(cx.map_f32(&[logarithms], x(0).apply(Exp))?);
    }
    let mut rates = None;
    if rule.ends_with("delta") {
        let own_heads = if head_width(cx, RATES, 1)? == 1 {
            1
        } else {
            heads
        };
        rates = Some(per_token(cx, RATES, [own_heads, 1, 1, 1], heads)?);
    }
    Ok(Operands {
        queries: per_token(
            cx,
            QUERIES,
            [query_heads / group, group, key_depth, 1],
            heads,
        )?,
        keys: per_token(cx, KEYS, [key_heads, 1, key_depth, 1], heads)?,
        values: per_token(cx, VALUES, [heads, 1, 1, value_depth], heads)?,
        decays,
        rates,
    })
}

/// The sum of a state's rows, each times an element of a column.
fn recall(composer: &mut Composer, state: Value, column: Value) -> Result<Value> {
    let terms = composer.map_f32(&[state, column], x(0) * x(1))?;
    composer.reduce(terms, &[KEY_AXIS], Add)
}

pub(super) fn linear_attention(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    // It changes no result.
    cx.ignore("chunk_size");
    cx.require_default("state_window", 0)?;
    let all = operands(cx)?;
    let [tokens, batch, heads, _, _, value_depth] = cx.ty(all.values).axis_sizes()?;
    let [.., group, key_depth, _] = cx.ty(all.queries).dimensions::<6>()?;
    let state_sizes = sizes![&batch, &heads, key_depth, &value_depth];
    let first = past(cx, &state_sizes)?;
    let first = cx.reshape(first, sizes![&batch, &heads, 1, key_depth, &value_depth])?;
    let scale = match cx.float("scale", 0.0)? {
        0.0 => 1.0 / (key_depth as f32).sqrt(),
        stated => stated,
    };

    let mut open = cx.open_loop(Trips::forward(&tokens));
    let mut state = cx.carry(&mut open, first)?;
    let query = cx.scan_slices(&mut open, all.queries)?;
    let key = cx.scan_slices(&mut open, all.keys)?;
    let mut update = cx.scan_slices(&mut open, all.values)?;
    if let Some(decays) = all.decays {
        let decay = cx.scan_slices(&mut open, decays)?;
        state = cx.map_f32(&[state, decay], x(0) * x(1))?;
    }
    if let Some(rates) = all.rates {
        let rate = cx.scan_slices(&mut open, rates)?;
        let recalled = recall(cx, state, key)?;
        update = cx.map_f32(&[rate, update, recalled], x(0) * (x(1) - x(2)))?;
    }
    state = cx.map_f32(&[state, key, update], x(0) + x(1) * x(2))?;
    open.carried[0].next = state;
    open.stacked.push(recall(cx, state, query)?);
    if cx.is_read(2) {
        open.stacked.push(state);
    }
    let results = cx.close_loop(open)?;

    let scaled = cx.map_f32(&[results.stacked[0]], x(0) * scale)?;
    let output = cx.reshape(scaled, sizes![&tokens, batch, heads * group * value_depth])?;
    let present = cx.reshape(results.carried[0], &state_sizes)?;
    let mut outputs = vec![
        cx.unpermuted(output, DataType::F32).with_axis_moved(0, 1)?,
        cx.unpermuted(present, DataType::F32),
    ];
    if let Some(&states) = results.stacked.get(1) {
        let states = cx.reshape(states, [vec![tokens], state_sizes].concat())?;
        outputs.push(cx.unpermuted(states, DataType::F32).with_axis_moved(0, 1)?);
    }
    Ok(outputs.into_iter().map(Binding::Tensor).collect())
}

/// A state that the caller carries, or zeros if it is left out.
fn past(cx: &mut NodeContext<'_, '_>, sizes: &[Size]) -> Result<Value> {
    let ty = TensorType::new(F32, sizes);
    let Some(given) = cx.optional_input(PAST)? else {
        return cx.zeros(ty);
    };
    ensure!(
        given.shape == ty.shape && given.dtype == DataType::F32,
        "its past must be {ty}"
    );
    let value = given.file_order_value(cx)?;
    cx.reinterpreted(value, sizes)
}

/// ONNX Runtime's `CausalConvWithState`, which comes before a linear attention. With the defaults of its
/// own attributes, it is the standard operator.
pub(super) fn contrib_convolution(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    cx.require_default("ndim", 1)?;
    cx.require_default("state_window", 0)?;
    cx.require_default("channels_last", 0)?;
    let rule = images::RULES
        .iter()
        .find(|rule| rule.code == cx.node.operator);
    let Some(ImportNode::Any(import)) = rule.map(|rule| rule.import) else {
        unreachable!("the standard operator has a rule")
    };
    import(cx)
}
