//! The invariants of nodes with ranged tensors, beyond those that hold at the greatest sizes.
//!
//! Code that knows nothing of ranges gives its results fixed shapes. These checks turn that into an
//! error.

use std::sync::Arc;

use super::rows::sizes_by_rows;
use crate::Result;
use crate::ir::{Graph, NodeId, Op, Range, Size, TensorType, Window, broadcast_sizes};

pub(super) fn check(graph: &Graph, id: NodeId) -> Result<()> {
    let node = graph.node(id);
    let types = graph.port_types(id);
    let (operands, results) = types.split_at(types.len() - node.results.len());
    let is_right = |result: &&TensorType| {
        result_sizes(&node.op, operands, result).is_some_and(|sizes| sizes == result.sizes())
    };
    if results.iter().all(is_right) {
        return Ok(());
    }
    let ranged = types.iter().find(|ty| ty.is_ranged());
    let ranged = ranged.expect("only such a node is checked");
    Err(ranged.element_count().refusal("it"))
}

/// Whether a state is stored with another length along its first axis, which is a range.
pub(super) fn grows(graph: &Graph, state: &TensorType, stored: &TensorType) -> bool {
    let is_grown = |range: &Arc<Range>| {
        (range.least, range.step) == (0, 1)
            && state.size(0) == Size::of(range)
            && graph.next_size(range) == Some(stored.size(0))
    };
    state.is_ranged()
        && !stored.shape.is_empty()
        && state.element == stored.element
        && state.unstacked().element_count() == stored.unstacked().element_count()
        && graph.ranges.iter().any(is_grown)
}

/// The sizes of a node's result, or `None` if it cannot have these operands. What those leave free
/// comes from the declared `result`. The node is valid at the greatest sizes.
pub(crate) fn result_sizes(
    op: &Op,
    operands: &[&TensorType],
    result: &TensorType,
) -> Option<Vec<Size>> {
    let are_fixed_from = |first: usize| !operands[first..].iter().any(|ty| ty.is_ranged());
    match op {
        _ if result.extension.is_some() => None,
        Op::Input | Op::Output | Op::Store | Op::State(_) | Op::RangedView(_) => {
            Some(result.sizes())
        }
        // Their own checks compare sizes.
        Op::Loop(_) | Op::If(_) | Op::Fail { .. } => Some(result.sizes()),
        Op::Constant(_) | Op::Sizes(_) | Op::View(_) => None,
        Op::Suppress { .. } | Op::Signal(_) | Op::Measure(_) | Op::Extension(_) => None,
        Op::Positions => Some(result.sizes()),
        Op::SelectBoxes => {
            let [images, classes, count] = operands[1].axis_sizes().ok()?;
            let has_all_boxes = operands[0].sizes() == sizes![&images, count, 4];
            has_all_boxes.then(|| sizes![images, classes, result.shape[2]])
        }
        Op::Reshape | Op::Retype => {
            (operands[0].element_count() == result.element_count()).then(|| result.sizes())
        }
        Op::Check | Op::Softmax(_) => are_fixed_from(1).then(|| operands[0].sizes()),
        Op::Map(expr) => {
            let mut sizes = Vec::new();
            for (index, operand) in operands.iter().enumerate() {
                sizes = broadcast_sizes(&sizes, &operand.picked_sizes(expr.picked_axis(index)))?;
            }
            Some(sizes)
        }
        Op::Concat { axis } => concat(*axis, operands),
        Op::UpdateSlice { axis } => {
            let [whole, part] = [0, 1].map(|operand| operands[operand].picked_sizes(Some(*axis)));
            (whole == part).then(|| operands[0].sizes())
        }
        Op::Fold(fold) => Some(operands[0].picked_sizes((!fold.scan).then_some(fold.axis))),
        Op::TopK => Some(with_last(operands[0], result.sizes().pop()?)),
        Op::Trees(_) => sizes_by_rows(operands[0], 1, result),
        Op::Fourier(fourier) => sizes_by_rows(operands[0], fourier.operand_axes(), result),
        Op::Border { padding, .. } => {
            let mut sizes = operands[0].sizes();
            for (size, [before, after]) in sizes[1..].iter_mut().zip(*padding) {
                *size = &*size + before + after;
            }
            has_fixed_rows(operands[0]).then_some(sizes)
        }
        Op::Pool(pool) => slid(&pool.window, operands[0], result),
        Op::Conv(conv) => {
            let sizes = slid(&conv.window, operands[0], result)?;
            let has_fixed_weights = !operands[1].is_ranged() && !operands[2].is_ranged();
            let residual_fits = operands
                .get(3)
                .is_none_or(|residual| residual.sizes() == sizes);
            (has_fixed_weights && residual_fits).then_some(sizes)
        }
        Op::MatMul(_) => matmul(operands, result),
        Op::BlockMatMul | Op::Norm(_) => {
            let carries = has_fixed_rows(operands[0]) && are_fixed_from(1);
            carries.then(|| with_last(operands[0], result.shape[result.shape.len() - 1]))
        }
        Op::Attention(attention) => Some(attention.result_sizes()),
        Op::Cell(cell) => {
            let has_rows =
                |ty: &&TensorType| has_fixed_rows(ty) && ty.size(0) == operands[0].size(0);
            let carries = cell.has_float_gates() && operands.iter().all(has_rows);
            carries.then(|| with_last(operands[0], result.shape[1]))
        }
    }
}

fn has_fixed_rows(ty: &TensorType) -> bool {
    !ty.size(ty.shape.len() - 1).is_ranged()
}

fn with_last(ty: &TensorType, last: impl Into<Size>) -> Vec<Size> {
    let mut sizes = ty.sizes();
    sizes.pop();
    sizes.push(last.into());
    sizes
}

fn concat(axis: usize, parts: &[&TensorType]) -> Option<Vec<Size>> {
    let largest = parts.iter().max_by_key(|part| part.around(axis)[0])?;
    let mut sizes = largest.sizes();
    sizes[axis] = Size::ZERO;
    for part in parts {
        let own = part.sizes();
        let is_repeated = own[..axis].iter().all(|size| size.is(1));
        if own[axis + 1..] != sizes[axis + 1..] || !(is_repeated || own[..axis] == sizes[..axis]) {
            return None;
        }
        sizes[axis] = &sizes[axis] + &own[axis];
    }
    Some(sizes)
}

fn slid(window: &Window, input: &TensorType, result: &TensorType) -> Option<Vec<Size>> {
    let [rows, columns] = [0, 1].map(|axis| window.positions_along(axis, &input.size(axis + 1)));
    has_fixed_rows(input).then(|| sizes![input.size(0), rows, columns, result.shape[3]])
}

/// A bias may be longer than the outputs of a run.
fn matmul(operands: &[&TensorType], result: &TensorType) -> Option<Vec<Size>> {
    let [input, weights, bias] = [0, 1, 2].map(|position| operands[position]);
    let [batches, outputs, depth] = weights.sizes_around(weights.shape.len() - 2);
    let rows = input.element_count().div_exact(&depth)?;
    rows.div_exact(&batches)?;

    let last = result.shape.len() - 1;
    let declared = &result.sizes()[..last];
    let mut sizes = if Size::product(declared) == rows {
        declared.to_vec()
    } else if last == 1 {
        vec![rows.clone()]
    } else {
        input.sizes().get(..last)?.to_vec()
    };
    let has_all_rows = Size::product(&sizes) == rows;
    sizes.push(outputs);
    let residual_fits = operands
        .get(3)
        .is_none_or(|residual| residual.sizes() == sizes);
    (has_all_rows && residual_fits && !bias.is_ranged()).then_some(sizes)
}
