//! Recognizes attention in two products around a softmax, and has each attention read its operands
//! and write its result in whatever order they are in.

use super::HasKernel;
use super::views::behind_reshapes;
use crate::compose::x;
use crate::ir::BinaryOp::{Add, Div, Equal, Mul};
use crate::ir::ElementType::F32;
use crate::ir::{
    Attention, Bounds, Data, Epilogue, Expr, Graph, Guard, LinearLayer, NodeId, Obstacle, Op,
    Scalar, Size, Softmax, Strided, TensorType, Value, broadcast_sizes,
};

/// Exporters put fewer maps between the scores and their softmax.
const MAX_MAPS: usize = 6;

/// A score that is replaced by this or less has no weight beside any that is not.
const MAX_FILL: f32 = -1e9;

pub(super) fn recognize_attention(graph: &mut Graph, has_kernel: HasKernel) {
    let revision = graph.revision();
    for id in graph.schedule() {
        if !graph.contains(id) {
            continue;
        }
        let attention = match graph.node(id).op {
            Op::Attention(_) => Some(id),
            _ => recognize(graph, id, has_kernel),
        };
        if let Some(attention) = attention {
            absorb_operands(graph, attention);
        }
    }
    if graph.revision() != revision {
        // The layers of a model have the same masks.
        super::merge::merge_duplicates(graph);
        super::fold_constants(graph);
    }
}

/// What lies between the two products, from the softmax back.
#[derive(Default)]
struct Scores {
    scale: Option<f32>,
    saturates: bool,
    masks: Vec<Mask>,
    /// Those of the maps that apply the masks.
    sizes: Option<Vec<Size>>,
}

enum Mask {
    Added(Value),
    /// A score is replaced by `fill`, where `condition` is set or not.
    Filled {
        condition: Value,
        fill: f32,
        where_set: bool,
    },
}

/// Makes the product `id` a reshape of a new attention, if it ends one.
fn recognize(graph: &mut Graph, id: NodeId, has_kernel: HasKernel) -> Option<NodeId> {
    let second = plain_product(graph, id)?;
    let mut weights = private_source(graph, second.input)?;
    let mut guard = Guard::None;
    if let Some(guarded) = nan_guard(graph, weights) {
        (weights, guard) = (guarded, Guard::Nan);
    }
    let Op::Softmax(Softmax::Float { beta }) = graph.node(weights.node).op else {
        return None;
    };
    let mut scores = Scores {
        scale: (beta != 1.0).then_some(beta),
        ..Scores::default()
    };
    let mut value = private_source(graph, graph.first_operand(weights.node))?;
    for _ in 0..MAX_MAPS {
        if graph.node(value.node).op.as_map().is_none() {
            break;
        }
        value = private_source(graph, scores.step_back(graph, value.node)?)?;
    }
    let first = plain_product(graph, value.node)?;
    let [batches, keys, depth] = first.matrix_sizes();
    let [same_batches, value_depth, same_keys] = second.matrix_sizes();
    let row_len = graph.ty(weights).sizes().pop();
    if batches != same_batches || keys != same_keys || row_len.as_ref() != Some(&keys) {
        return None;
    }

    let queries = first.row_count();
    let dense = |rows: &Size, columns: &Size| Strided::dense(&sizes![&batches, rows, columns]);
    let mut columns = dense(&value_depth, &keys);
    columns.strides.swap(1, 2);
    let mut attention = Attention {
        reads: vec![dense(&queries, &depth), dense(&keys, &depth), columns],
        batch: vec![batches.clone()],
        queries: queries.clone(),
        keys: keys.clone(),
        depth: depth.fixed()? as usize,
        value_depth: value_depth.fixed()? as usize,
        query_axis: 1,
        scale: Some(scores.scale.unwrap_or(1.0)).filter(|scale| scale.is_normal())?,
        causal: None,
        saturates: scores.saturates || first.epilogue.clamp != Bounds::NONE,
        guard,
    };
    let mut operands = vec![first.input, first.weights, second.weights];
    if let Some(mask) = scores.additive_mask(graph, id) {
        operands.push(mask);
        attention.reads.push(dense(&queries, &keys));
    }
    let ty = TensorType::new(F32, attention.result_sizes());
    let result = graph.add_before(id, Op::Attention(attention.into()), &operands, ty);
    if !has_kernel(graph, result.node) {
        graph.remove_unused(vec![result.node]);
        return None;
    }
    graph.replace(id, Op::Reshape, &[result]);
    Some(result.node)
}

/// A product of floats that both arrive at run time, with nothing added.
fn plain_product(graph: &Graph, id: NodeId) -> Option<LinearLayer<'_>> {
    let layer = graph.linear_layer(id)?;
    let saturating = Epilogue {
        clamp: Bounds::FINITE,
        ..Epilogue::NONE
    };
    let is_plain = layer.conv.is_none()
        && [&Epilogue::NONE, &saturating].contains(&layer.epilogue)
        && layer.element(layer.weights) == F32
        && !graph.is_constant(layer.weights)
        && graph
            .constant(layer.bias)?
            .bytes()
            .iter()
            .all(|&byte| byte == 0);
    is_plain.then_some(layer)
}

/// The value behind any reshapes, if nothing else reads it or them.
fn private_source(graph: &Graph, mut value: Value) -> Option<Value> {
    while !graph.is_shared(value) {
        if graph.node(value.node).op != Op::Reshape {
            return Some(value);
        }
        value = graph.first_operand(value.node);
    }
    None
}

/// `weights`, if `value` is `where(is_nan(weights), 0, weights)` and nothing else reads those.
fn nan_guard(graph: &Graph, value: Value) -> Option<Value> {
    let [is_nan, zero, weights] = selection(graph, value.node)?;
    let test = x(0).is_number().with(Equal, 0);
    let is_guard = graph.node(is_nan.node).op.as_map() == Some(&test)
        && graph.operands(is_nan.node) == [weights]
        && !graph.is_shared(is_nan)
        && graph.uses(weights).count() == 2
        && number(graph, zero) == Some(0.0);
    is_guard.then_some(weights)
}

/// The condition and both choices of a map that only selects.
fn selection(graph: &Graph, id: NodeId) -> Option<[Value; 3]> {
    let selects = graph.node(id).op.as_map() == Some(&x(0).select(x(1), x(2)));
    graph.operands(id).try_into().ok().filter(|_| selects)
}

fn number(graph: &Graph, value: Value) -> Option<f32> {
    let ty = graph.ty(value);
    let data = graph
        .constant(value)
        .filter(|_| ty.element == F32 && ty.count() == 1)?;
    Some(data.elements()[0])
}

/// The operand and the factor, if a map's `expr` multiplies or divides by one number.
fn scaling(graph: &Graph, id: NodeId, expr: &Expr) -> Option<(Value, f32)> {
    let operands = graph.operands(id);
    let constant = |part: &Expr| match *part {
        Expr::Literal(Scalar::Float(literal)) => Some(literal),
        Expr::Operand(operand) => number(graph, operands[operand]),
        _ => None,
    };
    let (scaled, factor) = match expr {
        Expr::Binary(Mul, a, b) if constant(a).is_some() => (b, constant(a)?),
        Expr::Binary(Mul, a, b) => (a, constant(b)?),
        Expr::Binary(Div, a, b) => (a, 1.0 / constant(b)?),
        _ => return None,
    };
    let Expr::Operand(operand) = **scaled else {
        return None;
    };
    let scaled = graph.ty(operands[operand]);
    (factor.is_normal() && scaled.element == F32).then_some((operands[operand], factor))
}

/// Whether a value is a product of two run-time tensors, after at most so many `maps`.
fn follows_product(graph: &Graph, value: Value, maps: usize) -> bool {
    let id = behind_reshapes(graph, value).node;
    let follows = |&operand: &Value| follows_product(graph, operand, maps - 1);
    match graph.node(id).op {
        Op::Map(_) => maps > 0 && graph.operands(id).iter().take(3).any(follows),
        _ => plain_product(graph, id).is_some(),
    }
}

impl Scores {
    /// Takes in a map of the scores. Returns the operand that has them.
    fn step_back(&mut self, graph: &Graph, id: NodeId) -> Option<Value> {
        let saturated = graph.node(id).op.as_map()?;
        let expr = saturated.unsaturated();
        self.saturates |= expr != *saturated;
        if let Some((scaled, factor)) = scaling(graph, id, &expr) {
            *self.scale.get_or_insert(1.0) *= factor;
            return Some(scaled);
        }

        let result = graph.ty(id.into());
        let has_scores = |value| {
            graph.ty(value).count() == result.count() && follows_product(graph, value, MAX_MAPS)
        };
        let filled = |condition, fill, where_set| {
            let fill = number(graph, fill).filter(|&fill| fill <= MAX_FILL)?;
            // Adding it has to swallow the score. Beside another mask, its size would matter.
            let swallows = fill <= Attention::HIDDEN || self.masks.is_empty();
            swallows.then_some(Mask::Filled {
                condition,
                fill: fill.min(Attention::HIDDEN),
                where_set,
            })
        };
        let (scores, mask) = match (selection(graph, id), &graph.operands(id)[..]) {
            (Some([condition, a, b]), _) => match filled(condition, a, true) {
                Some(mask) => (b, mask),
                None => (a, filled(condition, b, false)?),
            },
            (None, &[a, b]) if expr == x(0).with(Add, x(1)) => {
                if has_scores(a) {
                    (a, Mask::Added(b))
                } else {
                    (b, Mask::Added(a))
                }
            }
            _ => return None,
        };
        // A later factor would scale the mask too, and a later fill would replace it.
        let comes_last = self.scale.is_none()
            && !self
                .masks
                .iter()
                .any(|later| matches!(later, Mask::Filled { .. }));
        let has_same_sizes = *self.sizes.get_or_insert(result.sizes()) == result.sizes();
        self.masks.push(mask);
        (comes_last && has_same_sizes && has_scores(scores)).then_some(scores)
    }

    /// The sum of all masks, broadcast to the scores by a view that the attention can absorb.
    fn additive_mask(&self, graph: &mut Graph, reader: NodeId) -> Option<Value> {
        let all = self.sizes.as_ref()?;
        let map = |graph: &mut Graph, expr, [a, b]: [Value; 2]| {
            let sizes = broadcast_sizes(&graph.ty(a).sizes(), &graph.ty(b).sizes());
            let ty = TensorType::new(F32, sizes.expect("both broadcast to the scores"));
            graph.add_before(reader, Op::Map(expr), &[a, b], ty)
        };
        let mut sum = None;
        for mask in &self.masks {
            let term = match *mask {
                Mask::Added(term) => term,
                Mask::Filled {
                    condition,
                    fill,
                    where_set,
                } => {
                    let fill = graph.add_constant_before(
                        reader,
                        Data::new(&[fill]),
                        TensorType::new(F32, []),
                    );
                    let expr = if where_set {
                        x(0).select(x(1), 0.0)
                    } else {
                        x(0).select(0.0, x(1))
                    };
                    map(graph, expr, [condition, fill])
                }
            };
            sum = Some(sum.map_or(term, |sum| map(graph, x(0) + x(1), [sum, term])));
        }
        let sum = sum?;
        let ty = TensorType::new(F32, all);
        let view = Strided::broadcast(&graph.ty(sum).sizes(), all.len()).into_op(ty.is_ranged());
        Some(graph.add_before(reader, view, &[sum], ty))
    }
}

/// Reads past the views before the attention `id`, and past factors of its queries and keys.
fn absorb_operands(graph: &mut Graph, id: NodeId) {
    let Op::Attention(mut attention) = graph.node(id).op.clone() else {
        return;
    };
    let mut operands = graph.operands(id);
    for (position, operand) in operands.iter_mut().enumerate() {
        *operand = behind_reshapes(graph, *operand);
        while let Some(source) = read_past(graph, &mut attention, position, *operand) {
            *operand = behind_reshapes(graph, source);
        }
    }

    let reader = transposing_reader(graph, id.into());
    let query_axis = attention.query_axis;
    let is_absorbed = reader.is_some_and(|reader| absorb_reader(graph, &mut attention, reader));
    if !is_absorbed {
        attention.query_axis = query_axis;
    }
    let ty = TensorType::new(F32, attention.result_sizes());
    let result = graph.add_before(id, Op::Attention(attention), &operands, ty);
    let replaced = reader.filter(|_| is_absorbed).unwrap_or(id);
    graph.replace(replaced, Op::Reshape, &[result]);
}

/// Changes the attention to read the operand of the node that makes `operand`, which it returns.
fn read_past(
    graph: &Graph,
    attention: &mut Attention,
    position: usize,
    operand: Value,
) -> Option<Value> {
    let id = operand.node;
    if let Some(expr) = graph.node(id).op.as_map() {
        let (source, factor) = scaling(graph, id, expr).filter(|_| position <= Attention::KEYS)?;
        attention.scale = Some(attention.scale * factor).filter(|scale| scale.is_normal())?;
        return Some(source);
    }
    let view = graph.view(id)?;
    let view_sizes = graph.ty(operand).sizes();
    let mut changed = attention.clone();
    loop {
        match changed.reads[position].through(&changed.read_sizes(position), &view, &view_sizes) {
            Ok(read)
                if read
                    .strides
                    .iter()
                    .all(|stride| Size::ZERO.is_at_most(stride)) =>
            {
                changed.reads[position] = read;
                *attention = changed;
                return Some(graph.first_operand(id));
            }
            Err(Obstacle::Spans { axis, inner }) => split_batch(&mut changed, axis, &inner)?,
            _ => return None,
        }
    }
}

/// Makes two axes of one of the batch, the second with `inner` indices.
fn split_batch(attention: &mut Attention, axis: usize, inner: &Size) -> Option<()> {
    let outer = attention.batch.get(axis)?.div_exact(inner)?;
    if attention.batch.len() == Attention::MAX_BATCH_AXES {
        // An axis of 1 can make room.
        let unit = attention.batch.iter().position(|size| size.is(1))?;
        attention.batch.remove(unit);
        attention.query_axis -= usize::from(unit < attention.query_axis);
        for read in &mut attention.reads {
            read.strides.remove(unit);
        }
        return split_batch(attention, axis - usize::from(unit < axis), inner);
    }
    attention.batch.splice(axis..=axis, [outer, inner.clone()]);
    attention.query_axis += usize::from(axis < attention.query_axis);
    for read in &mut attention.reads {
        read.split(axis, inner);
    }
    Some(())
}

/// The view that alone reads all of a value, behind any reshapes.
fn transposing_reader(graph: &Graph, mut value: Value) -> Option<NodeId> {
    loop {
        let reader = graph.only_reader(value)?;
        if graph.node(reader).op != Op::Reshape {
            let is_whole = graph.view(reader).is_some()
                && graph.ty(reader.into()).element_count() == graph.ty(value).element_count();
            return is_whole.then_some(reader);
        }
        value = reader.into();
    }
}

/// Looks for a place of the queries among the result's axes that leaves the view `reader` nothing to
/// move.
fn absorb_reader(graph: &Graph, attention: &mut Attention, reader: NodeId) -> bool {
    if attention.query_axis != attention.batch.len() {
        return false;
    }
    let logical = attention.result_sizes();
    (0..attention.batch.len()).any(|query_axis| {
        attention.query_axis = query_axis;
        let mut read = graph.view(reader).expect("it is a view");
        let mut sizes = graph.ty(reader.into()).sizes();
        loop {
            match read.through(&sizes, &attention.result_read(), &logical) {
                Ok(direct) => return direct.offset.is(0) && direct.is_contiguous(&sizes),
                Err(Obstacle::Spans { axis, inner }) => {
                    let outer = sizes[axis].div_exact(&inner).expect("the obstacle says so");
                    read.split(axis, &inner);
                    sizes.splice(axis..=axis, [outer, inner]);
                }
                Err(Obstacle::Other) => return false,
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites, assert_rewrites_within};

    const ERROR: f32 = 1e-4;

    /// Two heads, with two queries and three keys. The values are stored by columns.
    const INPUTS: &str = "%q: f32[2,2,2] = input
        %k: f32[2,3,2] = input
        %v: f32[2,1,3] = input
        %bias: f32[3] = input
        %is_set: u8[2,1] = input";

    fn pass(graph: &mut Graph) {
        recognize_attention(graph, |_, _| true);
    }

    /// `steps` lead from `%products` to `%weights`.
    fn decomposed(steps: &str) -> String {
        format!(
            "{INPUTS}
            %zeros: f32[3] = const values=[0, 0, 0]
            %products: f32[2,2,3] = matmul %q, %k, %zeros
            {steps}
            %zero: f32[1] = const values=[0]
            %y: f32[2,2,1] = matmul %weights, %v, %zero
            output %y"
        )
    }

    /// `steps` define any `%mask`, which is read at `strides`.
    fn whole(steps: &str, strides: &str, attributes: &str) -> String {
        let mask = if strides.is_empty() { "" } else { ", %mask" };
        format!(
            "{INPUTS}
            {steps}
            %heads: f32[2,2,1] = attention %q, %k, %v{mask} keys=3 depth=2 query_axis=1 \
                strides=[[4,2,1],[6,2,1],[3,1,3]{strides}] {attributes}
            %y: f32[2,2,1] = reshape %heads
            %z: f32[2,2,1] = reshape %y
            output %z"
        )
    }

    #[test]
    fn a_factor_and_an_added_mask_are_taken_in() {
        let before = decomposed(
            "%scaled: f32[2,2,3] = map %products { x0 / 4.0 }
            %masked: f32[2,2,3] = map %bias, %scaled { x0 + x1 }
            %weights: f32[2,2,3] = softmax %masked",
        );
        let after = whole("", ",[0,0,1]", "scale=0.25").replace("%mask", "%bias");
        assert_rewrites_within(ERROR, pass, &before, &after);
    }

    /// The second query sees no key, and so weighs all alike.
    #[test]
    fn a_fill_becomes_a_mask_that_swallows_any_score() {
        let before = decomposed(
            "%fill: f32[] = const values=[-1e9]
            %masked: f32[2,2,3] = map %is_set, %fill, %products { select(x0, x1, x2) }
            %weights: f32[2,2,3] = softmax %masked",
        );
        let mask = "%fill: f32[] = const values=[-1e30]
            %mask: f32[2,1] = map %is_set, %fill { select(x0, x1, 0.0) }";
        assert_rewrites_within(ERROR, pass, &before, &whole(mask, ",[0,1,0]", ""));
    }

    #[test]
    fn weights_that_are_nan_may_become_zeros() {
        let before = decomposed(
            "%fill: f32[] = const values=[-inf]
            %masked: f32[2,2,3] = map %is_set, %products, %fill { select(x0, x1, x2) }
            %plain: f32[2,2,3] = softmax %masked
            %is_nan: u8[2,2,3] = map %plain { equal(equal(x0, x0), 0) }
            %nothing: f32[] = const values=[0]
            %weights: f32[2,2,3] = map %is_nan, %nothing, %plain { select(x0, x1, x2) }",
        );
        let mask = "%fill: f32[] = const values=[-inf]
            %mask: f32[2,1] = map %is_set, %fill { select(x0, 0.0, x1) }";
        assert_rewrites_within(ERROR, pass, &before, &whole(mask, ",[0,1,0]", "guard=Nan"));
    }

    #[test]
    fn scores_that_no_sum_gives_stay() {
        let fill = |value, scores| {
            format!(
                "%fill: f32[] = const values=[{value}]
                %filled: f32[2,2,3] = map %is_set, %fill, {scores} {{ select(x0, x1, x2) }}"
            )
        };
        let added = "%added: f32[2,2,3] = map %products, %bias { x0 + x1 }";
        for (first, last) in [
            (added.to_owned(), "map %added { x0 * 2.0 }"),
            (fill("-10", "%products"), "reshape %filled"),
            (fill("-1e9", "%products"), "map %filled, %bias { x0 + x1 }"),
            (
                format!("{added}\n{}", fill("-1e38", "%added")),
                "reshape %filled",
            ),
            (String::new(), "map %products { tanh(x0) }"),
            (String::new(), "map %products, %bias { x0 * x1 }"),
        ] {
            let steps = format!(
                "{first}\n%scores: f32[2,2,3] = {last}\n%weights: f32[2,2,3] = softmax %scores"
            );
            assert_keeps(pass, &decomposed(&steps));
        }
    }

    #[test]
    fn weights_that_others_read_or_that_span_several_queries_stay() {
        for steps in [
            "%weights: f32[2,2,3] = softmax %products
            output %weights",
            "%rows: f32[2,6] = reshape %products
            %spread: f32[2,6] = softmax %rows
            %weights: f32[2,2,3] = reshape %spread",
        ] {
            assert_keeps(pass, &decomposed(steps));
        }
    }

    #[test]
    fn one_without_a_kernel_stays() {
        let graph = decomposed("%weights: f32[2,2,3] = softmax %products");
        assert_keeps(|graph| recognize_attention(graph, |_, _| false), &graph);
    }

    #[test]
    fn transposes_factors_and_repeated_keys_become_strides() {
        assert_rewrites(
            pass,
            "%x: f32[2,4,2] = input
            %memory: f32[2,3,2] = input
            %scaled: f32[2,4,2] = map %x { x0 * 0.5 }
            %q: f32[4,2,2] = view %scaled strides=[2,8,1]
            %k: f32[2,2,3,2] = view %memory strides=[6,0,2,1]
            %heads: f32[4,2,2] = attention %q, %k, %k keys=3 depth=2 query_axis=1 strides=[[4,2,1],[6,2,1],[6,2,1]]
            %y: f32[2,4,2] = view %heads strides=[2,4,1]
            output %y",
            "%x: f32[2,4,2] = input
            %memory: f32[2,3,2] = input
            %heads: f32[2,2,2,2] = attention %x, %memory, %memory keys=3 depth=2 query_axis=0 scale=0.5 \
                strides=[[4,2,8,1],[6,0,2,1],[6,0,2,1]]
            %y: f32[2,4,2] = reshape %heads
            output %y",
        );
    }
}
