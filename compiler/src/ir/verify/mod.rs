//! The invariants that passes, the evaluator and the back ends rely on:
//!
//! - The graph has no cycle, at least one output, and a store of the right size for each state.
//! - Every type is within the limits, and no tensor is empty.
//! - Every node has the operands and the result that its [`Op`] describes.

mod cells;
mod control;
mod elements;
mod layers;
mod ranges;
mod rows;
mod selection;
mod signal;
mod transformers;

use std::collections::HashMap;

pub(crate) use ranges::result_sizes;

use super::ElementType::{self, I32};
use super::{Graph, NodeId, Op, Size, TensorType};
use crate::error::{ensure, ensure_supported};
use crate::{Error, Result, limits};

pub fn verify(graph: &Graph) -> Result<()> {
    limits::check_graph(graph, |_, _| 1)?;
    let order = graph.schedule();
    ensure!(order.len() == graph.node_count(), "the graph has a cycle");
    ensure!(!graph.outputs().is_empty(), "the graph has no output");
    ensure!(graph.stores_each_state(), "each state needs one store");
    for (state, stored) in graph.states() {
        let state = graph.ty(state);
        let stored = graph.ty(stored);
        ensure!(
            storage(state) == storage(stored) || ranges::grows(graph, state, stored),
            "the state {state} cannot store {stored}"
        );
        if storage(state) != storage(stored) {
            let room = Size::from(state.shape[0]) - stored.size(0);
            ensure!(
                graph.requirements.iter().any(|it| it.margin == room),
                "the state {state} grows, so it needs a `require` with the margin {{{room}}}"
            );
        }
    }
    selection::check_measures(graph)?;
    check_generator(graph)?;
    check_labels(graph)?;
    for id in order {
        let node = graph.node(id);
        check_node(graph, id)
            .map_err(|error| error.within(format_args!("{} {:?}", node.op.name(), node.name)))?;
    }
    Ok(())
}

fn check_labels(graph: &Graph) -> Result<()> {
    let mut labelled = HashMap::new();
    for (name, value) in graph.outputs() {
        let Some(labels) = graph.labels.get(name) else {
            continue;
        };
        ensure!(
            *labelled.entry(name).or_insert(value) == value,
            "two outputs are named {name:?}, and one has labels"
        );
        let count = labels.count();
        let ty = graph.ty(value);
        // An output whose size the data decides is flat.
        let has_columns = ty.element.is_float() && ty.shape.len() > 1;
        ensure!(
            count > 0 && (!has_columns || ty.shape.last() == Some(&count)),
            "the output {name:?} is {ty}, and cannot have {count} labels"
        );
    }
    Ok(())
}

fn check_generator(graph: &Graph) -> Result<()> {
    let Some(state) = graph.generator() else {
        return Ok(());
    };
    let starts_at_zero =
        matches!(&graph.node(state.node).op, Op::State(data) if data.bytes() == [0; 8]);
    ensure!(
        starts_at_zero && *graph.ty(state) == TensorType::new(ElementType::I64, []),
        "the generator must be a state of one i64 that starts as 0"
    );
    Ok(())
}

/// Checks one node, given that its operands passed.
pub fn check_node(graph: &Graph, id: NodeId) -> Result<()> {
    check_at_greatest(graph, id)?;
    if graph.has_ranged_port(id) {
        ranges::check(graph, id)?;
    }
    Ok(())
}

/// Checks a node as if every range were at its greatest.
pub(crate) fn check_at_greatest(graph: &Graph, id: NodeId) -> Result<()> {
    let node = graph.node(id);
    let values = graph.operands(id);
    let operands: Vec<_> = values.iter().map(|&value| graph.ty(value)).collect();
    limits::check_operands(operands.len())?;
    let Some(result) = node.results.first() else {
        let [output] = exactly(&operands)?;
        ensure_supported!(output.element.is_native(), "an output cannot be {output}");
        return Ok(());
    };
    let is_constant = matches!(node.op, Op::Constant(_));
    ensure_supported!(
        is_constant || result.element.is_native(),
        "only a constant can be {result}"
    );
    node.results.iter().try_for_each(TensorType::check)?;
    if let Some(open) = values.iter().find(|&&value| graph.is_open(value)) {
        let name = &graph.node(open.node).name;
        return Err(
            Error::new(format!("the size of {name:?} is only known at run time"))
                .help("fix its size in the model, or make it an output that nothing else reads"),
        );
    }
    if let Op::Extension(call) = &node.op {
        return call.check(&operands, &node.results);
    }
    check_built_in_types(&node.op, &operands, &node.results)?;
    match &node.op {
        Op::Loop(repeated) => return control::check_loop(repeated, &operands, &node.results),
        Op::If(bodies) => return control::check_if(bodies, &operands, &node.results),
        Op::Cell(cell) => return cells::check_cell(*cell, &operands, &node.results),
        Op::Fail { .. } => return exactly::<0>(&operands).map(drop),
        _ => {}
    }
    ensure!(
        node.results.len() == 1,
        "expected 1 result, found {}",
        node.results.len()
    );
    let expected = expected_result(&node.op, &operands, result)?;
    ensure!(
        expected.element == result.element && expected.shape == result.shape,
        "the result is {expected}, not {result}"
    );
    Ok(())
}

/// Only an input, a constant or a `retype` may give an extension's type, and nothing may take one.
/// The same holds for `u32` and `u64`, except that a `retype` takes them.
fn check_built_in_types(op: &Op, operands: &[&TensorType], results: &[TensorType]) -> Result<()> {
    if matches!(op, Op::Input | Op::Constant(_)) {
        return Ok(());
    }
    let is_retype = matches!(op, Op::Retype);
    let results = if is_retype { &[] } else { results };
    for ty in operands.iter().copied().chain(results) {
        ensure!(
            ty.extension.is_none(),
            "a built-in operator cannot take or give the extension type {ty}"
        );
        ensure!(
            is_retype || ty.element.is_built_in(),
            "only a `retype` can turn {ty} into {}, or back",
            ty.signed()
        );
    }
    Ok(())
}

/// Checks the operands and attributes, and returns the type that follows from them. What they leave
/// free, such as a reshape's shape, comes from the declared `result`.
fn expected_result(op: &Op, operands: &[&TensorType], result: &TensorType) -> Result<TensorType> {
    match op {
        Op::Extension(_) | Op::Loop(_) | Op::If(_) | Op::Cell(_) | Op::Fail { .. } => {
            unreachable!("these may have several results, and are checked apart")
        }
        Op::Input | Op::Output | Op::Store => {
            let [] = exactly(operands)?;
            Ok(result.clone())
        }
        Op::Constant(data) | Op::State(data) => {
            let [] = exactly(operands)?;
            let found = data.bytes().len();
            let expected = if result.is_ranged() {
                result.element.size()
            } else {
                result.bytes()
            };
            ensure!(
                found == expected,
                "{result} takes {expected} bytes, but its data has {found}"
            );
            Ok(result.clone())
        }
        Op::Retype => {
            let [input] = exactly(operands)?;
            let is_alike = input.element.signed() == result.element.signed()
                && input.bytes() == result.bytes();
            ensure!(
                is_alike && (result.extension.is_some() || input.element != result.element),
                "{input} cannot be taken as {result}"
            );
            Ok(result.clone())
        }
        Op::Check => {
            let [indices] = exactly(operands)?;
            ensure!(
                indices.element == I32,
                "only i32 indices can be checked, not {indices}"
            );
            Ok(indices.clone())
        }
        Op::Reshape => {
            let [input] = exactly(operands)?;
            ensure!(
                input.count() == result.count(),
                "{input} and {result} differ in their number of elements"
            );
            Ok(input.reshaped(result.shape.clone()))
        }
        Op::Sizes(sizes) => {
            let [] = exactly(operands)?;
            ensure!(
                sizes.len() == result.count() && result.element.integers().is_some(),
                "{} sizes are no {result}",
                sizes.len()
            );
            Ok(result.clone())
        }
        Op::RangedView(view) => {
            // Its reach may rest on a requirement. Generated code checks each index.
            let [input] = exactly(operands)?;
            ensure!(
                view.strides.len() == result.shape.len(),
                "{:?} are no strides for {result}",
                view.strides
            );
            Ok(input.reshaped(result.shape.clone()))
        }
        Op::Attention(attention) => transformers::check_attention(attention, operands),
        Op::Norm(norm) => transformers::check_norm(*norm, operands),
        Op::BlockMatMul => transformers::check_block_matmul(operands),
        Op::Map(expr) => elements::check_map(expr, operands, result),
        Op::View(view) => elements::check_view(view, operands, result),
        Op::Concat { axis } => elements::check_concat(*axis, operands, result),
        Op::UpdateSlice { axis } => elements::check_update_slice(*axis, operands),
        Op::Fold(fold) => elements::check_fold(fold, operands, result),
        Op::TopK => elements::check_top_k(operands, result),
        Op::Suppress { overlap } => elements::check_suppress(*overlap, operands, result),
        Op::Trees(forest) => rows::check_trees(forest, operands, result),
        Op::Fourier(fourier) => rows::check_fourier(*fourier, operands, result),
        Op::Signal(kind) => signal::check_signal(kind, operands, result),
        Op::SelectBoxes => selection::check_select_boxes(operands, result),
        Op::Positions => selection::check_positions(operands, result),
        Op::Measure(_) => selection::check_measure(operands),
        Op::Softmax(softmax) => elements::check_softmax(*softmax, operands),
        Op::Border { padding, zero } => layers::check_border(*padding, *zero, operands),
        Op::Conv(conv) => layers::check_conv(conv, operands, result),
        Op::MatMul(epilogue) => layers::check_matmul(epilogue, operands, result),
        Op::Pool(pool) => layers::check_pool(pool, operands),
    }
}

/// What a state or a loop's value has to keep, whereas its shape may change.
fn storage(ty: &TensorType) -> (ElementType, Size) {
    (ty.element, ty.element_count())
}

fn exactly<'a, const N: usize>(operands: &[&'a TensorType]) -> Result<[&'a TensorType; N]> {
    let wrong_count = |_| Error::new(format!("expected {N} operands, found {}", operands.len()));
    operands.try_into().map_err(wrong_count)
}
