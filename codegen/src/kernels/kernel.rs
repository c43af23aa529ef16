//! What a kernel is told about a node, and what it answers.

use std::cell::OnceCell;
use std::collections::HashSet;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Graph, LinearLayer, NodeId, Op, TensorType, Value};
use nnbake_compiler::plan::Overlap;
use nnbake_compiler::sensitivity::{Outputs, sensitive_values};
use nnbake_runtime::kernels::{Axis, ByteEpilogue, Conv, FloatEpilogue, Grid, LinkKernel};

use super::aliasing::Enclosure;
use super::packer::Packer;
use crate::program::Action;
use crate::target::Target;

/// Gives the kernel for a node, if that kernel applies to it.
pub type Selector = for<'a> fn(&Site<'a, '_>) -> Selected<'a>;

/// `None` if the kernel does not apply.
pub type Selected<'a> = Option<Box<dyn Kernel + 'a>>;

/// A kernel that has been chosen for a node, with all that was decided about it.
pub trait Kernel {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Stores the weights, and fills in the descriptor now that every value has its place.
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action>;

    /// The map or the cell that follows its node, if it computes that too.
    fn activation(&self) -> Option<NodeId> {
        None
    }

    /// All the nodes after its own that it computes too, in order. The last gives its result.
    fn later_nodes(&self) -> Vec<NodeId> {
        Vec::from_iter(self.activation())
    }

    /// The nodes before its own whose results only it reads, and whose steps it can do without.
    fn absorbed(&self) -> Vec<NodeId> {
        Vec::new()
    }

    /// Whether a result's rounding error grows with the largest results around it, as Winograd's
    /// does, and not only with its own terms.
    fn is_noisy(&self) -> bool {
        false
    }

    /// Present if it can run a band of rows at a time, as one link of a chain.
    fn as_link(&self) -> Option<&dyn Link> {
        None
    }

    /// The same for a [chain of compact kernels](super::compact::rolling): how its window moves down
    /// its input. It then packs into generated loops, or a descriptor that implements the runtime's `InBands`.
    fn rolling_axis(&self) -> Option<Axis> {
        None
    }
}

/// What a step asks of the memory plan, and which placements it can handle.
#[derive(Clone, Default)]
pub struct Needs {
    /// Working memory, which lasts only during the step.
    pub scratch_bytes: Option<usize>,
    /// Line buffers: the values inside the step of which it holds only some rows at a time, each
    /// with the bytes of those rows.
    pub line_buffers: Vec<(Value, usize)>,
    /// For each value that the step reads, in the order of its nodes' operands: how the result may
    /// overlap it. Those that are left out allow no overlap.
    pub overlaps: Vec<Overlap>,
    /// The results that cost less in the place of an operand, where the plan then tries to put them.
    pub updates: Vec<Update>,
    /// Present if the result is some bytes of an operand, as they are.
    pub result_inside: Option<Enclosure>,
    /// Whether its result may be images inside a border, whose rows do not touch.
    pub writes_inside_border: bool,
    /// Whether its operands may have such gaps between their rows.
    pub reads_inside_border: bool,
    /// Whether its operands may stay in the caller's slices, which are unaligned and have no spare
    /// bytes at their end.
    pub reads_borrowed: bool,
    /// Whether its tensors may be ranged. Otherwise such a node goes to another kernel.
    pub carries_ranges: bool,
    /// Whether its input may be a ranged border that has the pitches of its greatest size.
    pub reads_fixed_pitches: bool,
}

impl Needs {
    /// Those of a kernel that asks for nothing, and takes ranged tensors.
    pub fn ranged() -> Self {
        Self {
            carries_ranges: true,
            ..Self::default()
        }
    }
}

/// A result that starts as a copy of an operand, unless the two are the same bytes.
#[derive(Clone, Copy)]
pub struct Update {
    pub operand: Value,
    pub result: Value,
}

/// A convolution that can compute any range of rows of its result, and so be part of a chain.
pub trait Link {
    fn conv(&self) -> NodeId;

    fn kernel(&self) -> LinkKernel;

    /// Like [`Kernel::pack`], but it writes to `output`, and the descriptor's rows are the image's.
    fn pack_link(&self, packer: &mut Packer<'_>, output: Grid) -> Result<LinkLayer>;
}

/// The descriptor of a [`Link`]'s layer.
pub enum LinkLayer {
    Floats(Conv<FloatEpilogue>),
    Bytes(Conv<ByteEpilogue>),
}

/// A graph that kernels are being selected for.
pub struct Scope<'a, 't> {
    graph: &'a Graph,
    target: &'t Target,
    outputs: Outputs,
    /// The values that [`Site::is_sensitive`] holds for, found when a kernel first asks.
    sensitive: OnceCell<HashSet<Value>>,
}

impl<'a, 't> Scope<'a, 't> {
    pub fn new(graph: &'a Graph, target: &'t Target, outputs: Outputs) -> Self {
        Self {
            graph,
            target,
            outputs,
            sensitive: OnceCell::new(),
        }
    }

    pub fn site(&self, node: NodeId) -> Site<'a, '_> {
        let graph = self.graph;
        Site {
            graph,
            target: self.target,
            node,
            op: &graph.node(node).op,
            operands: graph.operands(node),
            result: graph.ty(node.into()),
            layer: graph.linear_layer(node),
            scope: self,
        }
    }
}

/// A node that needs a kernel.
pub struct Site<'a, 's> {
    pub graph: &'a Graph,
    pub target: &'s Target,
    pub node: NodeId,
    pub op: &'a Op,
    pub operands: Vec<Value>,
    /// The type of its first result.
    pub result: &'a TensorType,
    /// Present for a convolution or a matrix product.
    pub layer: Option<LinearLayer<'a>>,
    scope: &'s Scope<'a, 's>,
}

impl Site<'_, '_> {
    /// Whether a later step would magnify the rounding errors of its result.
    pub fn is_sensitive(&self) -> bool {
        let find = || sensitive_values(self.graph, self.scope.outputs);
        let sensitive = self.scope.sensitive.get_or_init(find);
        let mut results = self.graph.results(self.node);
        results.any(|result| sensitive.contains(&result))
    }

    /// What reads the outputs of its bodies. A loop feeds its own back.
    pub fn outputs_of_bodies(&self) -> Outputs {
        if matches!(self.op, Op::Loop(_)) || self.is_sensitive() {
            Outputs::Intermediate
        } else {
            Outputs::Final
        }
    }
}
