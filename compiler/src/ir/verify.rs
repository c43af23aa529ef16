//! The invariants that passes, the evaluator and the back ends rely on:
//!
//! - The graph has no cycle, at least one output, and a store of the right size for each state.
//! - Every type is within the limits, and no tensor is empty.
//! - Every node has the operands and the result that its [`Op`] describes.

use super::ElementType::{F16, F32, I8, I16, I32, I64, U8};
use super::verify_rows::{
    check_concat, check_fold, check_map, check_suppress, check_top_k, check_while,
};
use super::{Conv, Epilogue, Graph, NodeId, Op, Pool, Softmax, TensorType};
use crate::error::{ensure, ensure_supported};
use crate::formulas::Addition;
use crate::{Error, Result, limits};

pub fn verify(graph: &Graph) -> Result<()> {
    limits::check_graph(graph, |_, _| 1)?;
    let order = graph.schedule();
    ensure!(order.len() == graph.node_count(), "the graph has a cycle");
    ensure!(!graph.outputs().is_empty(), "the graph has no output");
    ensure!(graph.stores_each_state(), "each state needs one store");
    for (state, next) in graph
        .states()
        .into_iter()
        .map(|(state, next)| (graph.ty(state), graph.ty(next)))
    {
        ensure!(
            (state.element, state.count()) == (next.element, next.count()),
            "the state {state} cannot store {next}"
        );
    }
    order.into_iter().try_for_each(|id| {
        let node = graph.node(id);
        check_node(graph, id)
            .map_err(|error| error.within(format_args!("{} {:?}", node.op.name(), node.name)))
    })
}

/// Checks one node, given that its operands passed.
pub fn check_node(graph: &Graph, id: NodeId) -> Result<()> {
    let node = graph.node(id);
    let operands: Vec<_> = graph
        .operands(id)
        .into_iter()
        .map(|value| graph.ty(value))
        .collect();
    limits::check_operands(operands.len())?;
    let Some(result) = node.results.first() else {
        let [output] = exactly(&operands)?;
        ensure_supported!(output.element.is_native(), "an output cannot be {output}");
        return Ok(());
    };
    let is_stored = matches!(node.op, Op::Constant(_));
    ensure_supported!(
        is_stored || result.element.is_native(),
        "only a constant can be {result}"
    );
    node.results.iter().try_for_each(TensorType::check)?;
    if let Some(open) = graph
        .operands(id)
        .into_iter()
        .find(|&operand| graph.is_open(operand))
    {
        return Err(Error::new(format!(
            "the size of {:?} is only known at run time",
            graph.node(open.node).name
        ))
        .help("fix its size in the model, or make it an output that nothing else reads"));
    }
    if let Op::Extension(call) = &node.op {
        return call.check(&operands, &node.results);
    }
    if !matches!(node.op, Op::Input | Op::Constant(_)) {
        let own_result = (node.op != Op::Retype).then_some(result);
        for ty in operands.iter().copied().chain(own_result) {
            ensure!(
                ty.extension.is_none(),
                "a built-in operator cannot take or give the extension type {ty}"
            );
        }
    }
    if let Op::While(body) = &node.op {
        return check_while(&body.0, &operands, &node.results);
    }
    ensure!(
        node.results.len() == 1,
        "expected 1 result, found {}",
        node.results.len()
    );
    let expected = match &node.op {
        Op::Extension(_) | Op::While(_) => result.clone(),
        Op::Retype => {
            let [input] = exactly(&operands)?;
            let alike = (input.element, input.bytes()) == (result.element, result.bytes());
            ensure!(
                alike && result.extension.is_some(),
                "{input} cannot be taken as {result}"
            );
            result.clone()
        }
        Op::Input | Op::Output | Op::Store => exactly(&operands).map(|[]| result.clone())?,
        Op::Constant(data) | Op::State(data) => {
            exactly::<0>(&operands)?;
            let found = data.bytes().len();
            ensure!(
                found == result.bytes(),
                "{result} takes {} bytes, but its data has {found}",
                result.bytes()
            );
            result.clone()
        }
        Op::Map(expr) => check_map(expr, &operands, result)?,
        Op::Concat { axis } => check_concat(*axis, &operands, result)?,
        Op::Fold(fold) => check_fold(fold, &operands, result)?,
        Op::TopK => check_top_k(&operands, result)?,
        Op::Suppress { overlap } => check_suppress(*overlap, &operands, result)?,
        Op::Check => {
            let [indices] = exactly(&operands)?;
            ensure!(
                indices.element == I32,
                "only i32 indices can be checked, not {indices}"
            );
            indices.clone()
        }
        Op::Reshape => {
            let [input] = exactly(&operands)?;
            ensure!(
                input.count() == result.count(),
                "{input} and {result} differ in their number of elements"
            );
            input.reshaped(result.shape.clone())
        }
        Op::View(view) => {
            let [input] = exactly(&operands)?;
            let spans = || {
                view.strides
                    .iter()
                    .zip(&result.shape)
                    .map(|(&stride, &extent)| stride as i128 * (extent as i128 - 1))
            };
            let ends = [
                spans().map(|span| span.min(0)).sum::<i128>(),
                spans().map(|span| span.max(0)).sum(),
            ];
            let inside = ends
                .iter()
                .all(|end| (0..input.count() as i128).contains(&(view.offset as i128 + end)));
            ensure!(
                inside && view.strides.len() == result.shape.len(),
                "{:?} are no strides into {input}",
                view.strides
            );
            input.reshaped(result.shape.clone())
        }
        Op::Border { padding, zero } => {
            let [input] = exactly(&operands)?;
            let [batch, height, width, channels] = input.dimensions()?;
            let fits = if input.element.is_byte() {
                input.element.range().contains(zero)
            } else {
                *zero == 0
            };
            ensure!(fits, "{zero} cannot stand for zero in {input}");
            let padded = |extent, [before, after]: [usize; 2]| {
                before.saturating_add(extent).saturating_add(after)
            };
            input.reshaped([
                batch,
                padded(height, padding[0]),
                padded(width, padding[1]),
                channels,
            ])
        }
        Op::Conv(conv) => check_conv(conv, &operands, result)?,
        Op::MatMul(epilogue) => check_matmul(epilogue, &operands, result)?,
        Op::Pool(pool) => check_pool(pool, &operands)?,
        Op::Softmax(softmax) => check_softmax(*softmax, &operands)?,
    };
    ensure!(
        (expected.element, &expected.shape) == (result.element, &result.shape),
        "the result is {expected}, not {result}"
    );
    Ok(())
}

pub(super) fn exactly<'a, const N: usize>(
    operands: &[&'a TensorType],
) -> Result<[&'a TensorType; N]> {
    operands
        .try_into()
        .map_err(|_| Error::new(format!("expected {N} operands, found {}", operands.len())))
}

fn check_conv(conv: &Conv, operands: &[&TensorType], result: &TensorType) -> Result<TensorType> {
    let [input, weights] = check_layer(&conv.epilogue, operands, 0, result)?;
    let [batch, height, width, channels] = input.dimensions()?;
    let [outputs, rows, columns, group_channels] = weights.dimensions()?;
    ensure!(
        [rows, columns] == conv.window.size,
        "{weights} are no weights for a window of {:?}",
        conv.window.size
    );
    ensure!(
        group_channels.checked_mul(conv.groups) == Some(channels) && outputs % conv.groups == 0,
        "the weights {weights} do not match the channels of {input}"
    );
    let [height, width] = conv.window.positions([height, width])?;
    Ok(result.reshaped([batch, height, width, outputs]))
}

fn check_matmul(
    epilogue: &Epilogue,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let is_batched = matches!(operands, [_, weights, ..] if weights.shape.len() == 3);
    let [input, weights] = check_layer(epilogue, operands, usize::from(is_batched), result)?;
    let [batches, outputs, depth] = match weights.shape[..] {
        [outputs, depth] => [1, outputs, depth],
        [batches, outputs, depth] => [batches, outputs, depth],
        _ => {
            return Err(Error::new(format!(
                "expected 2 or 3 dimensions, found {weights}"
            )));
        }
    };
    ensure!(
        input.count() % (batches * depth) == 0,
        "{input} does not split into rows for the weights {weights}"
    );
    let rows = input.count() / depth;
    let fits = result.shape.last() == Some(&outputs) && result.count() / outputs == rows;
    Ok(if fits {
        result.clone()
    } else {
        result.reshaped([rows, outputs])
    })
}

/// What convolutions and matrix products share. The output channels lie along `output_axis` of the
/// weights. Returns the input and the weights.
fn check_layer<'a>(
    epilogue: &Epilogue,
    operands: &[&'a TensorType],
    output_axis: usize,
    result: &TensorType,
) -> Result<[&'a TensorType; 2]> {
    let [input, weights, bias] = match &epilogue.residual {
        None => exactly(operands)?,
        Some(expr) => {
            let [input, weights, bias, residual] = exactly(operands)?;
            let terms = [result.element, residual.element];
            let addition = Addition::recognize(expr, terms, result.element);
            ensure!(
                addition.is_some_and(|addition| addition.can_follow(epilogue)),
                "`{expr}` is no residual sum"
            );
            ensure!(
                residual.shape == result.shape,
                "the residual {residual} differs from the result {result}"
            );
            [input, weights, bias]
        }
    };
    let outputs = weights.shape.get(output_axis).copied().unwrap_or(1);
    ensure!(
        bias.count() == outputs,
        "the bias {bias} does not match the weights {weights}"
    );
    epilogue.clamp.check(result.element.domain())?;

    let types = [input, weights, result].map(|ty| ty.element);
    if input.element == I16 {
        let fits = matches!(types, [_, I8 | I16, I32 | I64]) && bias.element == result.element;
        ensure!(
            fits && *epilogue == Epilogue::NONE,
            "an i16 input needs i8 or i16 weights, a bias like the sum, and no epilogue"
        );
        return Ok([input, weights]);
    }
    let Some(requantization) = &epilogue.requantization else {
        ensure!(
            matches!(types, [F32, F32 | F16, F32]) && bias.element == F32,
            "without multipliers, all tensors must be f32"
        );
        return Ok([input, weights]);
    };
    ensure!(
        types.iter().all(|ty| ty.is_byte()) && bias.element == I32,
        "multipliers need 8-bit tensors and an i32 bias"
    );
    let zeros = [
        requantization.input_zero,
        requantization.weight_zero,
        requantization.output_zero,
    ];
    for (element, zero) in types.into_iter().zip(zeros) {
        ensure!(
            element.range().contains(&zero),
            "the zero point {zero} is no {element}"
        );
    }
    let count = requantization.multipliers.len();
    ensure!(
        count == 1 || count == outputs,
        "{count} multipliers cannot serve {outputs} channels"
    );
    requantization
        .multipliers
        .iter()
        .try_for_each(|multiplier| multiplier.check())?;
    Ok([input, weights])
}

fn check_pool(pool: &Pool, operands: &[&TensorType]) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    let [batch, height, width, channels] = input.dimensions()?;
    ensure!(
        matches!(input.element, F32 | I8 | U8 | I16),
        "{input} cannot be pooled"
    );
    pool.clamp.check(input.element.domain())?;
    let window = &pool.window;
    let [rows, columns] = window.positions([height, width])?;
    ensure!(window.dilation == [1, 1], "a pool cannot be dilated");
    ensure!(
        (0..2).all(|axis| window.padding[axis]
            .iter()
            .all(|&padding| padding < window.size[axis])),
        "a window would hold nothing but padding"
    );
    // The sum of so many integers fits an `i32`, with room for rounding.
    let bits = if input.element == I16 { 15 } else { 23 };
    ensure!(
        window.size[0].min(height) * window.size[1].min(width) <= 1 << bits,
        "the window is past the limit of 2^{bits} pixels"
    );
    Ok(input.reshaped([batch, rows, columns, channels]))
}

fn check_softmax(softmax: Softmax, operands: &[&TensorType]) -> Result<TensorType> {
    let (input, element) = match softmax {
        Softmax::Float { beta } => {
            ensure!(beta.is_finite() && beta >= 0.0, "beta cannot be {beta}");
            (exactly::<1>(operands)?[0], F32)
        }
        Softmax::FixedPoint => {
            let [input, table] = exactly(operands)?;
            ensure!(
                *table == TensorType::new(I32, [256]),
                "the table of exponentials is {table}, not i32[256]"
            );
            (input, I8)
        }
    };
    ensure!(
        input.element == element && !input.shape.is_empty(),
        "expected rows of {element}, found {input}"
    );
    Ok(input.clone())
}
