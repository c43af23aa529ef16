//! The evaluator: what each operator means, written for clarity and not for speed.
//!
//! It folds constants and is the oracle of the tests. It shares no code with the back ends, or
//! their faults would cancel. Floats are summed in `f64`, so that a back end's drift shows.

mod folder;
pub mod integer;
mod layers;
mod rows;
mod scalar;
mod softmax;

use std::collections::HashMap;

use bytemuck::Pod;
pub use folder::Folder;
pub use scalar::{evaluate_expr, evaluate_picking};
pub(crate) use softmax::estimate_inverse;

use crate::error::ensure;
use crate::ir::{Body, Data, Graph, NodeId, Op, Scalar, TensorType, Value, View};
use crate::nest::Access;
use crate::{Error, Result};

/// The first run of a verified graph, on the bytes of its inputs.
pub fn evaluate(graph: &Graph, inputs: &[impl AsRef<[u8]>]) -> Result<Vec<Data>> {
    evaluate_next(graph, inputs, &mut Vec::new())
}

/// One of several runs. `stored` is empty before the first.
pub fn evaluate_next(
    graph: &Graph,
    inputs: &[impl AsRef<[u8]>],
    stored: &mut Vec<Data>,
) -> Result<Vec<Data>> {
    let ports = graph.inputs();
    ensure!(
        inputs.len() == ports.len(),
        "expected {} inputs, found {}",
        ports.len(),
        inputs.len()
    );
    let mut values: HashMap<Value, Data> = HashMap::new();
    for ((name, value), bytes) in ports.into_iter().zip(inputs) {
        let (expected, found) = (graph.ty(value).bytes(), bytes.as_ref().len());
        ensure!(
            found == expected,
            "input {name:?} has {found} bytes, expected {expected}"
        );
        values.insert(value, Data::new(bytes.as_ref()));
    }
    for (index, (state, _)) in graph.states().into_iter().enumerate() {
        values.insert(
            state,
            stored.get(index).unwrap_or(graph.initial(state)).clone(),
        );
    }
    for id in graph.schedule() {
        if !graph.node(id).op.is_source() {
            let operands: Vec<_> = graph
                .operands(id)
                .iter()
                .map(|value| &values[value])
                .collect();
            let results = evaluate_node(graph, id, &operands)?;
            values.extend(graph.results(id).zip(results));
        }
    }
    *stored = graph
        .states()
        .iter()
        .map(|(_, next)| values[next].clone())
        .collect();
    Ok(graph
        .outputs()
        .iter()
        .map(|(_, value)| values[value].clone())
        .collect())
}

/// Whether to evaluate a node while compiling. The evaluator is slow, so heavy layers are left for
/// run time. Folding may widen data, as dequantizing does, but a broadcast past `free_bytes` stays a loop.
pub fn is_affordable(graph: &Graph, id: NodeId, free_bytes: usize) -> bool {
    const MAX_MACS: u64 = 1 << 22;
    const MAX_GROWTH: usize = 4;

    let read: usize = graph
        .operands(id)
        .into_iter()
        .map(|value| graph.ty(value).bytes())
        .sum();
    let written: usize = graph.node(id).results.iter().map(TensorType::bytes).sum();
    let is_stored = graph.constant(id.into()).is_some();
    let may_never_end = matches!(graph.node(id).op, Op::While(_));
    is_stored
        || (!may_never_end
            && graph.macs(id) <= MAX_MACS
            && written <= read.saturating_mul(MAX_GROWTH).max(free_bytes))
}

/// The results of one node.
pub fn evaluate_node(graph: &Graph, id: NodeId, operands: &[&Data]) -> Result<Vec<Data>> {
    let node = graph.node(id);
    let Some(result) = node.results.first() else {
        return Ok(Vec::new());
    };
    let tensors = || -> Vec<Tensor<'_>> {
        let types = graph.operands(id).into_iter().map(|value| graph.ty(value));
        types
            .zip(operands)
            .map(|(ty, data)| Tensor {
                ty,
                values: data.scalars(ty.element),
            })
            .collect()
    };
    let values = match &node.op {
        Op::Input | Op::Output | Op::State(_) | Op::Store => {
            return Err(Error::new("an input has no value before a run"));
        }
        Op::Extension(call) => {
            let message = format!(
                "the evaluator cannot run {}, whose kernel is its extension's own",
                call.name()
            );
            return Err(
                Error::unsupported(message).help("run the generated code, with `--device cpu`")
            );
        }
        Op::Constant(data) => return Ok(vec![data.clone()]),
        Op::Reshape | Op::Retype => return Ok(vec![operands[0].clone()]),
        Op::Check if operands[0].elements::<i32>().iter().any(|&index| index < 0) => {
            return Err(Error::new(format!(
                "{:?}: an index is out of range",
                node.name
            )));
        }
        Op::Check => return Ok(vec![operands[0].clone()]),
        Op::While(body) => {
            let mut carried: Vec<_> = operands.iter().copied().cloned().collect();
            for turn in 0.. {
                if carried[0].bytes() == [0] {
                    break;
                }
                ensure!(
                    turn < Body::MAX_ITERATIONS,
                    "{:?}: {}",
                    node.name,
                    Body::ENDLESS
                );
                carried = evaluate(
                    &body.0,
                    &carried[1..].iter().map(Data::bytes).collect::<Vec<_>>(),
                )?;
            }
            return Ok(carried.split_off(1));
        }
        Op::Map(expr) => {
            let access = |(index, value)| {
                Access::broadcast(graph, value, expr.picked_axis(index), &result.shape)
            };
            let (tensors, accesses): (_, Vec<_>) = (
                tensors(),
                graph
                    .operands(id)
                    .into_iter()
                    .enumerate()
                    .map(access)
                    .collect(),
            );
            let places: Vec<_> = accesses
                .iter()
                .map(|access| places(&result.shape, 0, &access.strides))
                .collect();
            let element = |at: usize| {
                evaluate_picking(expr, &|operand, index| {
                    tensors[operand].values[places[operand][at] + accesses[operand].picked(index)]
                })
            };
            (0..result.count()).map(element).collect()
        }
        Op::View(view) => {
            let moved = match result.element.size() {
                1 => moved::<u8>(operands[0], view, &result.shape),
                2 => moved::<u16>(operands[0], view, &result.shape),
                4 => moved::<u32>(operands[0], view, &result.shape),
                _ => moved::<u64>(operands[0], view, &result.shape),
            };
            return Ok(vec![moved]);
        }
        Op::Concat { axis } => rows::concat(*axis, &tensors(), result),
        Op::Fold(fold) => rows::fold(fold, &tensors()[0]),
        Op::TopK => rows::top_k(&tensors()[0], result.shape[result.shape.len() - 1]),
        Op::Suppress { overlap } => {
            let tensors = tensors();
            rows::suppress(*overlap, [&tensors[0], &tensors[1]], result.shape[1])
        }
        Op::Border { padding, zero } => layers::border(&tensors()[0], *padding, *zero, result),
        Op::Conv(conv) => layers::conv(conv, &tensors(), result),
        Op::MatMul(epilogue) => layers::matmul(epilogue, &tensors(), result),
        Op::Pool(pool) => layers::pool(pool, &tensors()[0], result),
        Op::Softmax(kind) => softmax::softmax(*kind, &tensors()),
    };
    Ok(vec![Data::from_scalars(result.element, values.into_iter())])
}

struct Tensor<'a> {
    ty: &'a TensorType,
    values: Vec<Scalar>,
}

/// As bits and in a plain loop, since views carry most of a model's weights and this is not optimized.
fn moved<T: Pod>(data: &Data, view: &View, shape: &[usize]) -> Data {
    let (source, outer) = (data.elements::<T>(), shape.len().saturating_sub(1));
    let (len, stride) = shape
        .last()
        .map_or((1, 0), |&len| (len, view.strides[outer]));
    let mut elements = vec![T::zeroed(); shape.iter().product()];
    for (row, start) in
        elements
            .chunks_mut(len)
            .zip(places(&shape[..outer], view.offset, &view.strides))
    {
        let mut place = start as isize;
        for element in row {
            *element = source[place as usize];
            place = place.wrapping_add(stride);
        }
    }
    Data::new(&elements)
}

/// The element of an operand that each element of a result reads.
fn places(shape: &[usize], start: usize, strides: &[isize]) -> Vec<usize> {
    let mut places = vec![start];
    for (&extent, stride) in shape.iter().zip(strides).filter(|(extent, _)| **extent > 1) {
        let along = |outer: &usize| (0..extent).zip(std::iter::repeat(*outer));
        places = places
            .iter()
            .flat_map(along)
            .map(|(index, outer)| outer.wrapping_add_signed(index as isize * stride))
            .collect();
    }
    places
}
