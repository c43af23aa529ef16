//! Converters store broadcast constants in full. Quantized arithmetic over those repeats costly work.

use nnbake_compiler::ir::{Data, Graph, NodeId, Op, Strided, TensorType, Value, broadcast};
use nnbake_compiler::passes::Patch;

/// A smaller map takes no time either way.
const MIN_ELEMENTS: usize = 1024;

/// How many times smaller a map has to become, to pay for the copy that repeats its result.
const MIN_SHRINKAGE: usize = 4;

/// Takes the axes along which they repeat out of the constants of a map to bytes. That is done if it
/// leaves single numbers, which makes a lookup table, or if the result then repeats too.
pub(super) fn shrink_map(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let expr = graph.node(id).op.as_map()?.clone();
    let result = graph.ty(id.into()).clone();
    if !result.element.is_byte() || result.count() < MIN_ELEMENTS || graph.has_ranged_port(id) {
        return None;
    }
    let mut operands = graph.operands(id);
    let mut shrunk = Vec::new();
    let mut shape = Vec::new();
    for (index, &operand) in operands.iter().enumerate() {
        let picked_axis = expr.picked_axis(index);
        let mut own_shape = graph.ty(operand).picked_shape(picked_axis);
        if picked_axis.is_none()
            && let Some((data, ty)) = without_repeats(graph, operand)
        {
            own_shape = ty.shape.clone();
            shrunk.push((index, data, ty));
        }
        shape = broadcast(&shape, &own_shape)?;
    }
    let small = result.reshaped(shape).without_axis_quantization();
    let are_numbers = shrunk.iter().all(|(_, _, ty)| ty.count() == 1);
    let keeps_shape = small.shape == result.shape;
    let repeats = small.count() * MIN_SHRINKAGE <= result.count();
    if shrunk.is_empty() || !(repeats || (keeps_shape && are_numbers)) {
        return None;
    }

    for (index, data, ty) in shrunk {
        operands[index] = graph.add_constant_before(id, data, ty);
    }
    let op = Op::Map(expr);
    if keeps_shape {
        return Some(Patch { op, operands });
    }
    Some(Patch {
        op: Strided::broadcast(&small.sizes(), small.shape.len()).into_op(false),
        operands: vec![graph.add_before(id, op, &operands, small)],
    })
}

/// A constant with an extent of 1 for each axis along which it repeats, if there is such an axis.
fn without_repeats(graph: &Graph, value: Value) -> Option<(Data, TensorType)> {
    let ty = graph.ty(value);
    let mut bytes = graph.constant(value)?.bytes().to_vec();
    let mut shape = ty.shape.clone();
    for axis in 0..shape.len() {
        let slice_len = shape[axis + 1..].iter().product::<usize>() * ty.element.size();
        let blocks = bytes.chunks(shape[axis] * slice_len);
        let repeats = |block: &[u8]| block[slice_len..] == block[..block.len() - slice_len];
        if shape[axis] > 1 && blocks.clone().all(repeats) {
            bytes = Vec::from_iter(blocks.map(|block| &block[..slice_len])).concat();
            shape[axis] = 1;
        }
    }
    (shape != ty.shape).then(|| (Data::new(&bytes), TensorType::new(ty.element, shape)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};
    use nnbake_compiler::passes::each_node;

    #[test]
    fn equal_elements_become_one() {
        let difference = |constant| {
            format!(
                "%x: i8[512,2] = input
                %c: {constant}
                %y: i8[512,2] = map %x, %c {{ x0 - x1 }}
                output %y"
            )
        };
        assert_rewrites(
            each_node(shrink_map),
            &difference("i8[2] = const values=[5,5]"),
            &difference("i8[1] = const values=[5]"),
        );
        assert_keeps(
            each_node(shrink_map),
            &difference("i8[2] = const values=[5,6]"),
        );
    }

    #[test]
    fn a_result_that_repeats_is_computed_once() {
        assert_rewrites(
            each_node(shrink_map),
            "%x: i8[128] = input
            %c: i8[2,4,1] = const values=[1,1,1,1,2,2,2,2]
            %y: i8[2,4,128] = map %x, %c { x0 * x1 }
            output %y",
            "%x: i8[128] = input
            %c: i8[2,1,1] = const values=[1,2]
            %s: i8[2,1,128] = map %x, %c { x0 * x1 }
            %y: i8[2,4,128] = view %s strides=[128,0,1]
            output %y",
        );
    }
}
