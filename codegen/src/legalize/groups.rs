//! Turns the convolutions that the CPU has no kernel for into ones that it has.

use nnbake_compiler::ir::{
    Conv, Epilogue, Graph, LayerOperands, NodeId, Op, Strided, TensorType, Value,
};
use nnbake_compiler::passes::Patch;

/// The axis of an image's channels.
const CHANNELS: usize = 3;

fn to_split(graph: &Graph, id: NodeId) -> Option<&Conv> {
    let layer = graph.linear_layer(id)?;
    let conv = layer.conv?;
    let is_dense_or_depthwise = conv.groups == 1 || layer.group_channels() == 1;
    let has_kernel = layer.is_wide() || (is_dense_or_depthwise && layer.parameters().is_some());
    let would_change = conv.groups > 1 || conv.window.is_pointwise();
    (!has_kernel && would_change).then_some(conv)
}

/// The most nodes that [`split_groups`] makes of one.
pub(super) fn nodes_after_split(graph: &Graph, id: NodeId) -> usize {
    // Each group has four views, two reshapes and its layer.
    1 + to_split(graph, id).map_or(0, |conv| 7 * conv.groups)
}

/// One convolution for each group, and a concatenation. A pointwise one becomes a matrix product,
/// which can take its weights at run time.
pub(super) fn split_groups(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let conv = to_split(graph, id)?.clone();
    let operands = graph.linear_layer(id)?.operands();
    let mut results = Vec::new();
    for index in 0..conv.groups {
        let group = Group {
            layer: id,
            index,
            count: conv.groups,
        };
        results.push(group.add_layer(graph, &conv, operands));
    }
    Some(Patch {
        op: Op::Concat { axis: CHANNELS },
        operands: results,
    })
}

/// One of a layer's `count` groups.
struct Group {
    layer: NodeId,
    index: usize,
    count: usize,
}

impl Group {
    fn add_layer(&self, graph: &mut Graph, conv: &Conv, whole: LayerOperands) -> Value {
        let mut result = unquantized(graph.ty(self.layer.into()));
        let flat_bias = self.reshape(graph, whole.bias, &[result.shape[CHANNELS]]);
        let outputs = result.shape[CHANNELS] / self.count;
        result = result.reshaped([&result.sizes()[..CHANNELS], &[outputs.into()]].concat());

        let mut operands = LayerOperands {
            input: self.slice(graph, whole.input, CHANNELS),
            weights: self.slice(graph, whole.weights, 0),
            bias: self.slice(graph, flat_bias, 0),
            residual: whole
                .residual
                .map(|residual| self.slice(graph, residual, CHANNELS)),
        };
        let epilogue = self.epilogue(&conv.epilogue, outputs);
        let op = if conv.window.is_pointwise() {
            let depth = graph.ty(operands.weights).shape[CHANNELS];
            operands.weights = self.reshape(graph, operands.weights, &[outputs, depth]);
            Op::MatMul(epilogue)
        } else {
            Op::Conv(Conv {
                window: conv.window,
                groups: 1,
                epilogue,
            })
        };
        graph.add_before(self.layer, op, &operands.to_vec(), result)
    }

    /// The layer's epilogue, with only the multipliers of this group's `outputs` channels.
    fn epilogue(&self, whole: &Epilogue, outputs: usize) -> Epilogue {
        let mut epilogue = whole.clone();
        if let Some(requantization) = &mut epilogue.requantization
            && requantization.multipliers.len() > 1
        {
            let first = self.index * outputs;
            requantization.multipliers = requantization.multipliers[first..][..outputs].to_vec();
        }
        epilogue
    }

    /// This group's part of a value along an axis.
    fn slice(&self, graph: &mut Graph, value: Value, axis: usize) -> Value {
        let mut sizes = graph.ty(value).sizes();
        let mut view = Strided::dense(&sizes);
        sizes[axis] = sizes[axis].div_floor(self.count as i64);
        view.offset = &view.strides[axis] * &sizes[axis] * self.index;
        let ty = TensorType::new(graph.ty(value).element, sizes);
        graph.add_before(self.layer, view.into_op(ty.is_ranged()), &[value], ty)
    }

    fn reshape(&self, graph: &mut Graph, value: Value, shape: &[usize]) -> Value {
        let ty = TensorType::new(graph.ty(value).element, shape);
        graph.add_before(self.layer, Op::Reshape, &[value], ty)
    }
}

fn unquantized(ty: &TensorType) -> TensorType {
    TensorType::new(ty.element, ty.sizes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};
    use nnbake_compiler::passes::fold_constants;
    use nnbake_compiler::passes::rewrite;

    fn split_and_fold(graph: &mut Graph) {
        rewrite(graph, split_groups);
        fold_constants(graph);
    }

    #[test]
    fn pointwise_groups_become_matrix_products_even_with_run_time_weights() {
        assert_rewrites(
            split_and_fold,
            "%x: f32[1,1,1,4] = input
            %w: f32[2,1,1,2] = input
            %b: f32[2] = const values=[5, 6]
            %y: f32[1,1,1,2] = conv %x, %w, %b groups=2
            output %y",
            "%x: f32[1,1,1,4] = input
            %w: f32[2,1,1,2] = input
            %x0: f32[1,1,1,2] = view %x strides=[4,4,4,1]
            %w0: f32[1,1,1,2] = view %w strides=[2,2,2,1]
            %m0: f32[1,2] = reshape %w0
            %b0: f32[1] = const values=[5]
            %y0: f32[1,1,1,1] = matmul %x0, %m0, %b0
            %x1: f32[1,1,1,2] = view %x strides=[4,4,4,1] offset=2
            %w1: f32[1,1,1,2] = view %w strides=[2,2,2,1] offset=2
            %m1: f32[1,2] = reshape %w1
            %b1: f32[1] = const values=[6]
            %y1: f32[1,1,1,1] = matmul %x1, %m1, %b1
            %y: f32[1,1,1,2] = concat %y0, %y1 axis=3
            output %y",
        );
    }

    #[test]
    fn a_depthwise_layer_with_constant_weights_stays_whole() {
        assert_keeps(
            split_and_fold,
            "%x: f32[1,1,1,2] = input
            %w: f32[2,1,1,1] = const values=[1, 2]
            %b: f32[2] = const values=[5, 6]
            %y: f32[1,1,1,2] = conv %x, %w, %b groups=2
            output %y",
        );
    }
}
