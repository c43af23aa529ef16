//! The operands of a convolution or a matrix product, by name.

use super::{Conv, Data, ElementType, Epilogue, Graph, NodeId, Op, Size, Value};

/// A node that sums the products of an input and weights.
#[derive(Clone, Copy)]
pub struct LinearLayer<'a> {
    pub graph: &'a Graph,
    pub node: NodeId,
    /// `None` for a matrix product.
    pub conv: Option<&'a Conv>,
    pub epilogue: &'a Epilogue,
    pub input: Value,
    pub weights: Value,
    pub bias: Value,
    pub residual: Option<Value>,
}

/// The operands of a [`LinearLayer`] without a borrow of the graph, for a pass that changes them.
#[derive(Clone, Copy)]
pub struct LayerOperands {
    pub input: Value,
    pub weights: Value,
    pub bias: Value,
    pub residual: Option<Value>,
}

impl LayerOperands {
    /// Positions among the node's operands.
    pub const INPUT: usize = 0;
    pub const WEIGHTS: usize = 1;
    pub const BIAS: usize = 2;
    pub const RESIDUAL: usize = 3;

    /// In the order of the node's operands.
    pub fn to_vec(self) -> Vec<Value> {
        let mut operands = vec![self.input, self.weights, self.bias];
        operands.extend(self.residual);
        operands
    }
}

impl Graph {
    /// `None` for any other kind of node.
    pub fn linear_layer(&self, node: NodeId) -> Option<LinearLayer<'_>> {
        let op = &self.node(node).op;
        let epilogue = op.epilogue()?;
        let operands = self.operands(node);
        Some(LinearLayer {
            graph: self,
            node,
            conv: match op {
                Op::Conv(conv) => Some(conv),
                _ => None,
            },
            epilogue,
            input: operands[LayerOperands::INPUT],
            weights: operands[LayerOperands::WEIGHTS],
            bias: operands[LayerOperands::BIAS],
            residual: operands.get(LayerOperands::RESIDUAL).copied(),
        })
    }
}

impl<'a> LinearLayer<'a> {
    pub fn op(&self) -> &'a Op {
        &self.graph.node(self.node).op
    }

    pub fn operands(&self) -> LayerOperands {
        LayerOperands {
            input: self.input,
            weights: self.weights,
            bias: self.bias,
            residual: self.residual,
        }
    }

    pub fn result(&self) -> Value {
        self.node.into()
    }

    pub fn element(&self, value: Value) -> ElementType {
        self.graph.ty(value).element
    }

    /// Whether it is a matrix product with weights `[batches, outputs, depth]`, even of one batch.
    pub fn is_batched(&self) -> bool {
        self.graph.ty(self.weights).shape.len() == 3
    }

    /// The number of weight matrices: 1 unless it is batched.
    pub fn batches(&self) -> usize {
        if self.is_batched() {
            self.graph.ty(self.weights).shape[0]
        } else {
            1
        }
    }

    /// The channels of the result.
    pub fn outputs(&self) -> usize {
        let axis = usize::from(self.is_batched());
        self.graph.ty(self.weights).shape[axis]
    }

    /// The number of products in each sum.
    pub fn depth(&self) -> usize {
        self.graph.ty(self.weights).count() / (self.batches() * self.outputs())
    }

    /// The pixels of the result, or the rows of a matrix product in all its batches together.
    pub fn pixels(&self) -> usize {
        self.graph.ty(self.result()).count() / self.outputs()
    }

    /// The rows that share one weight matrix.
    pub fn rows_per_batch(&self) -> usize {
        self.pixels() / self.batches()
    }

    /// The input channels that each output channel reads at each tap.
    pub fn group_channels(&self) -> usize {
        let shape = &self.graph.ty(self.weights).shape;
        shape[shape.len() - 1]
    }

    pub fn groups(&self) -> usize {
        self.conv.map_or(1, |conv| conv.groups)
    }

    /// Whether each of several output channels reads only the input channel with its own number.
    pub fn is_depthwise(&self) -> bool {
        let groups = self.groups();
        groups > 1 && groups == self.outputs() && groups == self.graph.ty(self.input).shape[3]
    }

    /// Whether its results are sums of integers, as they are.
    pub fn is_wide(&self) -> bool {
        self.element(self.input) != ElementType::F32 && self.epilogue.requantization.is_none()
    }

    /// The batches, the outputs and the depth of a matrix product in a run.
    pub fn matrix_sizes(&self) -> [Size; 3] {
        let weights = self.graph.ty(self.weights);
        weights.sizes_around(usize::from(self.is_batched()))
    }

    /// [`Self::pixels`] in a run.
    pub fn pixel_count(&self) -> Size {
        let result = self.graph.ty(self.result());
        let [pixels, ..] = result.sizes_around(result.shape.len() - 1);
        pixels
    }

    /// [`Self::rows_per_batch`] in a run.
    pub fn row_count(&self) -> Size {
        let [batches, ..] = self.matrix_sizes();
        let rows = self.pixel_count().div_exact(&batches);
        rows.expect("the verifier has divided them")
    }

    /// The data of the weights and of the bias, if both are known at build time.
    pub fn parameters(&self) -> Option<(&'a Data, &'a Data)> {
        self.graph
            .constant(self.weights)
            .zip(self.graph.constant(self.bias))
    }
}

#[cfg(test)]
mod tests {
    use crate::Result;
    use crate::eval::evaluate;
    use crate::ir::{Data, Graph, parse};

    fn batched(input: &str, bias: &str, result: &str) -> Result<Graph> {
        parse(&format!(
            "%x: f32{input} = input
            %w: f32[2,3,1] = const values=[1, 2, 3, 10, 20, 30]
            %b: f32{bias} = input
            %y: f32{result} = matmul %x, %w, %b
            output %y"
        ))
    }

    #[test]
    fn each_group_of_rows_has_its_own_matrix() {
        let graph = batched("[4]", "[3]", "[2,2,3]").unwrap();
        let id = graph.outputs()[0].1.node;
        let layer = graph.linear_layer(id).unwrap();
        assert_eq!([layer.batches(), layer.outputs(), layer.depth()], [2, 3, 1]);
        assert_eq!([layer.pixels(), layer.rows_per_batch()], [4, 2]);
        assert_eq!(graph.macs(id), 12);

        let input = Data::new(&[1.0_f32, 2.0, 3.0, 4.0]);
        let bias = Data::new(&[0.0_f32, 0.0, 0.5]);
        let outputs = evaluate(&graph, &[input.bytes(), bias.bytes()]).unwrap();
        assert_eq!(
            outputs[0].elements::<f32>(),
            [
                1.0, 2.0, 3.5, 2.0, 4.0, 6.5, 30.0, 60.0, 90.5, 40.0, 80.0, 120.5
            ]
        );
    }

    #[test]
    fn the_rows_divide_evenly_and_one_bias_serves_all_batches() {
        let error = |input, bias, result| batched(input, bias, result).unwrap_err().to_string();
        assert!(error("[3]", "[3]", "[3,3]").contains("does not split into rows"));
        assert!(error("[4]", "[2]", "[4,3]").contains("does not match the weights"));
        assert!(error("[4]", "[2,3]", "[4,3]").contains("does not match the weights"));
    }
}
