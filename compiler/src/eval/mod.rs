//! The evaluator: what each operator means, written for clarity and not for speed.
//!
//! It folds constants and is the oracle of the tests. It shares no code with the back ends, or
//! their faults would cancel. Floats are summed in `f64`, so that a back end's drift shows.

mod control;
mod elements;
mod folder;
mod fourier;
pub mod integer;
mod integer_fourier;
mod layers;
mod rows;
mod scalar;
mod selection;
mod signal;
mod softmax;
mod transformers;
mod trees;

use std::borrow::Cow;
use std::collections::HashMap;

pub(crate) use elements::view;
pub use folder::Folder;
pub use scalar::{evaluate_expr, evaluate_picking};
pub(crate) use softmax::estimate_inverse;

use crate::compose::cell_definition;
use crate::error::ensure;
use crate::ir::{Data, Graph, NodeId, Op, Scalar, TensorType, Value};
use crate::{Error, Result};

/// The first run of a verified graph, on the bytes of its inputs. One that [takes
/// sizes](Graph::takes_sizes) needs [`evaluate_at`].
pub fn evaluate(graph: &Graph, inputs: &[impl AsRef<[u8]>]) -> Result<Vec<Data>> {
    evaluate_next(graph, inputs, &mut Vec::new())
}

/// One of several runs. `stored` is empty before the first.
pub fn evaluate_next(
    graph: &Graph,
    inputs: &[impl AsRef<[u8]>],
    stored: &mut Vec<Data>,
) -> Result<Vec<Data>> {
    ensure!(!graph.takes_sizes(), "it needs the sizes of a run");
    let mut sizes = Vec::from_iter(graph.ranges.iter().map(|range| range.greatest));
    evaluate_at(graph, &mut sizes, inputs, stored)
}

/// [`evaluate_next`] with a size in each range. It replaces those of the measured ones.
pub fn evaluate_at(
    graph: &Graph,
    sizes: &mut [usize],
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
    let mut arguments = Vec::new();
    for ((name, value), bytes) in ports.into_iter().zip(inputs) {
        let expected = graph.ty(value).at_sizes(sizes).bytes();
        let found = bytes.as_ref().len();
        ensure!(
            found == expected,
            "input {name:?} has {found} bytes, expected {expected}"
        );
        arguments.push(Data::new(bytes.as_ref()));
    }
    run(graph, sizes, arguments, stored)
}

fn run(
    ranged: &Graph,
    sizes: &mut [usize],
    inputs: Vec<Data>,
    stored: &mut Vec<Data>,
) -> Result<Vec<Data>> {
    let mut graph = Cow::Borrowed(ranged);
    if !sizes.is_empty() {
        graph = Cow::Owned(ranged.at_sizes(sizes)?);
    }
    let mut measured = 0;
    let mut values: HashMap<Value, Data> = graph.input_values().into_iter().zip(inputs).collect();
    let states = graph.states();
    for (index, &(state, _)) in states.iter().enumerate() {
        let data = stored.get(index).unwrap_or(graph.initial(state));
        values.insert(state, data.clone());
    }
    for id in ranged.schedule() {
        if !graph.node(id).op.is_source() {
            let operands: Vec<_> = graph
                .operands(id)
                .iter()
                .map(|value| &values[value])
                .collect();
            let results = evaluate_node(&graph, id, &operands)?;
            values.extend(graph.results(id).zip(results));
        }
        if let Op::Measure(range) = &ranged.node(id).op
            && !sizes.is_empty()
        {
            sizes[range.index] = values[&id.into()].elements::<i32>()[0] as usize;
            for requirement in ranged.requirements_after(range, measured) {
                requirement.check(sizes)?;
            }
            measured |= range.as_set();
            graph = Cow::Owned(ranged.at_sizes(sizes)?);
        }
    }
    *stored = states
        .iter()
        .map(|(_, next)| values[next].clone())
        .collect();
    let outputs = graph.outputs();
    Ok(outputs
        .iter()
        .map(|(_, value)| values[value].clone())
        .collect())
}

/// Whether to evaluate a node while compiling. The evaluator is slow, so heavy layers are left for
/// run time. Folding may widen data, as dequantizing does, but a broadcast to more than
/// `free_bytes` stays a loop.
pub fn is_affordable(graph: &Graph, id: NodeId, free_bytes: usize) -> bool {
    const MAX_MACS: u64 = 1 << 22;
    const MAX_GROWTH: usize = 4;

    let read: usize = graph
        .operands(id)
        .into_iter()
        .map(|value| graph.ty(value).bytes())
        .sum();
    let written: usize = graph.node(id).results.iter().map(TensorType::bytes).sum();
    match graph.node(id).op {
        Op::Constant(_) => true,
        Op::Loop(_) | Op::If(_) | Op::Fail { .. } | Op::Measure(_) => false,
        _ if graph.depends_on_sizes(id) => false,
        _ => {
            graph.macs(id) <= MAX_MACS && written <= read.saturating_mul(MAX_GROWTH).max(free_bytes)
        }
    }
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
        Op::Sizes(_) | Op::RangedView(_) => return Err(Error::new("it needs the sizes of a run")),
        _ if node.results.iter().all(|ty| ty.count() == 0) => {
            return Ok(vec![Data::new::<u8>(&[]); node.results.len()]);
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
        Op::Measure(range) => {
            let size = usize::try_from(operands[0].elements::<i32>()[0]);
            ensure!(
                size.is_ok_and(|size| range.contains(size)),
                "{:?}: {}",
                node.name,
                range.overflow()
            );
            return Ok(vec![operands[0].clone()]);
        }
        Op::Fail { reason } => return Err(Error::new(format!("{:?}: {reason}", node.name))),
        Op::Loop(repeated) => {
            // Without an iteration, nothing is stacked.
            let mut results = control::run_loop(&node.name, repeated, operands)?;
            results.resize(node.results.len(), Data::new::<u8>(&[]));
            return Ok(results);
        }
        Op::If(bodies) => return control::run_branch(bodies, operands),
        Op::Cell(_) => return control::run_body(&cell_definition(graph, id)?, operands),
        Op::UpdateSlice { axis } => {
            return Ok(vec![elements::update_slice(*axis, operands, result)]);
        }
        Op::View(view) => {
            // That of a ranged graph has not been checked yet.
            crate::ir::check_node(graph, id)?;
            return Ok(vec![elements::view(view, operands[0], result)]);
        }
        // This may be all of a model's weights, for which `map` is too slow.
        Op::Map(_) if graph.widens_f16(id) => return Ok(vec![Data::new(&operands[0].widened())]),
        Op::Map(expr) => elements::map(expr, &tensors(), result),
        Op::Concat { axis } => {
            let parts = graph
                .port_types(id)
                .into_iter()
                .zip(operands.iter().copied());
            return Ok(vec![rows::concat(*axis, &Vec::from_iter(parts), result)]);
        }
        Op::Trees(forest) => {
            let input = graph.ty(graph.first_operand(id));
            return Ok(vec![trees::trees(forest, operands[0], input, result)]);
        }
        Op::Fourier(kind) => {
            let len = kind.signal_len(graph.ty(graph.first_operand(id)), result);
            return Ok(vec![fourier::fourier(*kind, len, operands[0])]);
        }
        Op::Signal(kind) => {
            let input = graph.ty(graph.first_operand(id));
            return Ok(vec![signal::signal(kind, operands, input, result)]);
        }
        Op::Fold(fold) => rows::fold(fold, &tensors()[0]),
        Op::TopK => rows::top_k(&tensors()[0], result.shape[result.shape.len() - 1]),
        Op::Suppress { overlap } => selection::suppress(*overlap, &tensors(), result.shape[1]),
        Op::SelectBoxes => selection::select_boxes(&tensors(), result.shape[2]),
        Op::Positions => selection::positions(operands[0].bytes(), result.count()),
        Op::Border { padding, zero } => layers::border(&tensors()[0], *padding, *zero, result),
        Op::Conv(conv) => layers::conv(conv, &tensors(), result),
        Op::MatMul(epilogue) => layers::matmul(epilogue, &tensors(), result),
        Op::BlockMatMul => transformers::block_matmul(&tensors()),
        Op::Attention(attention) => transformers::attention(attention, &tensors()),
        Op::Norm(norm) => transformers::norm(*norm, &tensors()),
        Op::Pool(pool) => layers::pool(pool, &tensors()[0], result),
        Op::Softmax(kind) => softmax::softmax(*kind, &tensors()),
    };
    Ok(vec![Data::from_scalars(result.element, values.into_iter())])
}

/// An operand, decoded.
struct Tensor<'a> {
    ty: &'a TensorType,
    values: Vec<Scalar>,
}

impl Tensor<'_> {
    /// Along the last axis.
    fn rows(&self) -> impl Iterator<Item = &[Scalar]> {
        self.values.chunks(self.ty.shape[self.ty.shape.len() - 1])
    }
}
