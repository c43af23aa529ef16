//! The operands of a convolution or a matrix product, by name.

use super::{Conv, Data, ElementType, Epilogue, Graph, NodeId, Op, Value};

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

impl Graph {
    /// `None` for any other kind of node.
    pub fn linear_layer(&self, node: NodeId) -> Option<LinearLayer<'_>> {
        let op = &self.node(node).op;
        let epilogue = op.epilogue()?;
        let operands = self.operands(node);
        Some(LinearLayer {
            graph: self,
            node,
            conv: if let Op::Conv(conv) = op {
                Some(conv)
            } else {
                None
            },
            epilogue,
            input: operands[0],
            weights: operands[1],
            bias: operands[2],
            residual: operands.get(3).copied(),
        })
    }
}

impl<'a> LinearLayer<'a> {
    pub fn result(&self) -> Value {
        self.node.into()
    }

    pub fn element(&self, value: Value) -> ElementType {
        self.graph.ty(value).element
    }

    /// The channels of the result.
    pub fn outputs(&self) -> usize {
        self.graph.ty(self.weights).shape[0]
    }

    /// The weights of one of those.
    pub fn depth(&self) -> usize {
        self.graph.ty(self.weights).count() / self.outputs()
    }

    /// The pixels of the result, or the rows of a matrix product.
    pub fn pixels(&self) -> usize {
        self.graph.ty(self.result()).count() / self.outputs()
    }

    pub fn groups(&self) -> usize {
        self.conv.map_or(1, |conv| conv.groups)
    }

    /// Whether each of several output channels reads only the input channel with its own number.
    pub fn is_depthwise(&self) -> bool {
        let groups = self.groups();
        groups > 1 && groups == self.outputs() && groups == self.graph.ty(self.input).shape[3]
    }

    /// Whether its input is `i16`, so that its results are the sums as they are.
    pub fn is_wide(&self) -> bool {
        self.element(self.input) == ElementType::I16
    }

    /// The data of the weights and of the bias, if both are known at build time.
    pub fn parameters(&self) -> Option<(&'a Data, &'a Data)> {
        self.graph
            .constant(self.weights)
            .zip(self.graph.constant(self.bias))
    }
}
