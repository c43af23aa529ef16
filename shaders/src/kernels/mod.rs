//! The kernels: each writes the shaders of one kind of node, specialized on the node's shapes.

mod attention;
mod border;
mod channels;
mod check;
mod concat;
mod depthwise;
mod elementwise;
mod epilogue;
mod extension;
mod fold;
mod fused;
mod map;
mod norm;
mod pool;
mod products;
mod rows;
mod sizes;
mod softmax;
mod splits;
mod sums;
mod window;

use std::borrow::Cow;
use std::collections::HashSet;

use nnbake_compiler::ir::{ElementType, Fold, Graph, NodeId, Op, TensorType, Value};

pub use depthwise::Depthwise;
pub use elementwise::is_elementwise;
pub use map::reads_in_order;
pub use products::{FILLING_INVOCATIONS, Product};

use crate::fusion::Step;
use crate::limits;
use crate::shader::{Binding, BufferContents, Shader, ShaderBuilder};
use crate::sizes::check_sizes;

/// Why a node cannot run on the GPU.
pub type Obstacle = Cow<'static, str>;

/// Shader compilers limit the nesting of an expression, and one level here can become several
/// calls.
const MAX_EXPR_DEPTH: usize = 60;

/// Whether shaders take an attention, a normalization or a 4-bit product whole.
pub fn has_kernel(graph: &Graph, id: NodeId) -> bool {
    match &graph.node(id).op {
        Op::Attention(attention) => attention::suits(attention),
        Op::Norm(_) => true,
        Op::BlockMatMul => products::has_whole_words(graph, id),
        _ => false,
    }
}

/// A node, with what its kernel needs to know of the rest of the program.
pub struct NodeLowering<'a> {
    graph: &'a Graph,
    id: NodeId,
    /// The step that the node is part of.
    step: &'a Step,
    /// The `f32` values that the GPU stores as `f16`.
    f16_tensors: &'a HashSet<Value>,
    /// The index in the plan's `failures` that this node's first one gets.
    first_failure: usize,
}

impl<'a> NodeLowering<'a> {
    /// For the main node of a step.
    pub fn new(
        graph: &'a Graph,
        step: &'a Step,
        f16_tensors: &'a HashSet<Value>,
        first_failure: usize,
    ) -> Self {
        Self {
            graph,
            id: step.main,
            step,
            f16_tensors,
            first_failure,
        }
    }

    /// The step's shaders, in the order in which they run.
    pub fn shaders(&self) -> Result<Vec<Shader<'a>>, Obstacle> {
        self.check_elements()?;
        let shaders = match &self.graph.node(self.id).op {
            Op::Map(expr) | Op::Fold(Fold { expr, .. }) if expr.depth() > MAX_EXPR_DEPTH => {
                let why = format!("its expression is more than {MAX_EXPR_DEPTH} levels deep");
                return Err(why.into());
            }
            Op::Map(_) | Op::View(_) | Op::RangedView(_) => vec![self.elementwise()?],
            Op::Border { padding, zero } => vec![self.border(*padding, *zero)],
            Op::Conv(_) | Op::MatMul(_) => {
                let layer = self.graph.linear_layer(self.id).expect("it is one");
                match Depthwise::of(self.graph, self.id) {
                    Some(depthwise) => vec![self.depthwise(&depthwise)?],
                    None => vec![self.product(&layer)?],
                }
            }
            Op::BlockMatMul => vec![self.block_product()?],
            Op::Pool(pool) => vec![self.pool(pool)],
            Op::Softmax(softmax) => vec![self.softmax(*softmax)],
            Op::Concat { .. } if is_elementwise(self.graph, self.id) => vec![self.elementwise()?],
            Op::Concat { axis } => self.concat_by_parts(*axis),
            Op::Fold(fold) => vec![self.fold(fold)?],
            Op::Norm(norm) => vec![self.norm(*norm)],
            Op::Attention(attention) => {
                let shader = self.attention(attention);
                vec![shader.ok_or("its heads are too large for a workgroup")?]
            }
            Op::Sizes(sizes) => vec![self.sizes(sizes)],
            Op::Check => vec![self.check()],
            Op::TopK | Op::Suppress { .. } | Op::SelectBoxes | Op::Positions => {
                return Err("it works through its elements in order".into());
            }
            Op::Fourier(_) | Op::Measure(_) | Op::Signal(_) | Op::Trees(_) => {
                return Err("it has no shader".into());
            }
            // Flattening has written out all that it could.
            Op::Loop(repeated) if repeated.trips.count().is_none() => {
                return Err("the number of its iterations is only known at run time".into());
            }
            Op::If(_) | Op::Fail { .. } if self.graph.node(self.id).op.can_fail() => {
                return Err("a branch of it may fail, and so cannot run unless it is taken".into());
            }
            Op::Loop(_) | Op::If(_) | Op::Fail { .. } | Op::Cell(_) | Op::UpdateSlice { .. } => {
                return Err("it is too large to be written out as shaders".into());
            }
            Op::Extension(call) => vec![self.extension(call)?],
            Op::Input
            | Op::Output
            | Op::State(_)
            | Op::Store
            | Op::Constant(_)
            | Op::Reshape
            | Op::Retype => unreachable!("these compute nothing, so they are not placed"),
        };
        for shader in &shaders {
            limits::check_dispatch(shader)?;
            check_sizes(&shader.wgsl)?;
        }
        Ok(shaders)
    }

    fn check_elements(&self) -> Result<(), Obstacle> {
        let op = &self.graph.node(self.id).op;
        let takes_wide = matches!(
            op,
            Op::Map(_) | Op::View(_) | Op::RangedView(_) | Op::Sizes(_)
        );
        let takes_i16 = takes_wide || matches!(op, Op::Conv(_) | Op::MatMul(_) | Op::Concat { .. });
        for ty in self.graph.port_types(self.id) {
            match ty.element {
                ElementType::I64 if takes_wide => {}
                ElementType::I64 => return Err("only maps and views have shaders for i64".into()),
                ElementType::I16 if !takes_i16 => return Err("it has no shader for i16".into()),
                element if element.size() > 4 => {
                    return Err(format!("shaders have no {element}").into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The first operand.
    fn input(&self) -> Value {
        self.graph.operands(self.id)[0]
    }

    fn result(&self) -> Value {
        self.id.into()
    }

    fn input_type(&self) -> &'a TensorType {
        self.graph.ty(self.input())
    }

    fn result_type(&self) -> &'a TensorType {
        self.graph.ty(self.result())
    }

    /// Gives the shader the [accessors](crate::access) of an operand or of a result.
    fn bind(&self, shader: &mut ShaderBuilder<'a>, name: &str, value: Value) {
        let producer = self.graph.origin(value).node;
        if producer == self.step.last() || !self.step.nodes.contains(&producer) {
            self.bind_buffer(shader, name, value);
        } else if producer == self.id {
            self.define_fused_stores(shader, name);
        } else {
            self.define_fused_loads(shader, name, producer);
        }
    }

    fn bind_buffer(&self, shader: &mut ShaderBuilder<'a>, name: &str, value: Value) {
        let origin = self.graph.origin(value);
        let ty = self.graph.ty(value);
        shader.bind(Binding {
            name: name.to_owned(),
            contents: BufferContents::Tensor(origin),
            element: if self.f16_tensors.contains(&origin) {
                ElementType::F16
            } else {
                ty.element
            },
            count: ty.count() * ty.width(),
            is_written: origin.node == self.step.last(),
        });
    }

    /// Starts a shader that reads `input` and writes the result, under the names `input` and
    /// `output`.
    fn start_shader(&self, kernel: &'static str, input: Value) -> ShaderBuilder<'a> {
        let mut shader = ShaderBuilder::new(kernel);
        self.bind(&mut shader, "input", input);
        self.bind(&mut shader, "output", self.result());
        shader
    }
}
