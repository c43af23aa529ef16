//! The kernels of each step, specialized on its shapes.

mod channels;
mod depthwise;
mod elementwise;
mod epilogue;
mod extension;
mod images;
mod products;
mod rows;
mod softmax;
mod sums;
mod tiling;
mod weights;

use std::borrow::Cow;
use std::collections::HashSet;

use nnbake_compiler::ir::{ElementType, Fold, Graph, NodeId, Op, TensorType, Value};

use crate::limits;
use crate::shader::{Binding, Kernel, Shader, Source};

/// Why a step cannot run on the GPU.
pub type Obstacle = Cow<'static, str>;

/// Compilers of shaders limit how deep an expression goes, and one term can take several calls.
const MAX_DEPTH: usize = 60;

pub struct Step<'a> {
    pub graph: &'a Graph,
    pub id: NodeId,
    /// The `f32` values that the GPU keeps as `f16`.
    pub halved: &'a HashSet<Value>,
    /// How many ways to fail the earlier steps have.
    pub earlier_failures: usize,
}

impl<'a> Step<'a> {
    pub fn kernels(&self) -> Result<Vec<Kernel<'a>>, Obstacle> {
        let op = &self.graph.node(self.id).op;
        if let Some(ty) = self
            .graph
            .port_types(self.id)
            .into_iter()
            .find(|ty| ty.element.size() > 4 || ty.element == ElementType::I16)
        {
            return Err(format!("shaders have no {}", ty.element).into());
        }
        let kernels = match op {
            Op::Map(expr) | Op::Fold(Fold { expr, .. }) if expr.depth() > MAX_DEPTH => {
                return Err(format!("its expression is more than {MAX_DEPTH} levels deep").into());
            }
            Op::Map(_) | Op::View(_) => vec![self.elementwise()?],
            Op::Border { padding, zero } => vec![self.border(*padding, *zero)],
            Op::Conv(conv) if self.is_depthwise(conv) => vec![self.depthwise(conv)?],
            Op::Conv(conv) => self.products(Some(conv), &conv.epilogue)?,
            Op::MatMul(epilogue) => self.products(None, epilogue)?,
            Op::Pool(pool) => vec![self.pool(pool)],
            Op::Softmax(softmax) => vec![self.softmax(*softmax)],
            Op::Concat { axis } => self.concat(*axis),
            Op::Fold(fold) => vec![self.fold(fold)?],
            Op::Check => vec![self.check()],
            Op::TopK | Op::Suppress { .. } => {
                return Err("it works through its elements in order".into());
            }
            Op::While(_) => return Err("the number of its turns is only known at run time".into()),
            Op::Extension(call) => vec![self.extension(call)?],
            Op::Input
            | Op::Output
            | Op::State(_)
            | Op::Store
            | Op::Constant(_)
            | Op::Reshape
            | Op::Retype => {
                unreachable!("these are no steps")
            }
        };
        kernels.iter().try_for_each(limits::check_dispatch)?;
        Ok(kernels)
    }

    fn operand(&self, index: usize) -> Value {
        self.graph.operands(self.id)[index]
    }

    fn operand_type(&self, index: usize) -> &'a TensorType {
        self.graph.ty(self.operand(index))
    }

    fn result_type(&self) -> &'a TensorType {
        self.graph.ty(self.id.into())
    }

    fn bind(&self, shader: &mut Shader<'a>, name: &str, value: Value) {
        let (origin, ty) = (self.graph.origin(value), self.graph.ty(value));
        shader.bind(Binding {
            name: name.to_owned(),
            source: Source::Value(origin),
            element: if self.halved.contains(&origin) {
                ElementType::F16
            } else {
                ty.element
            },
            count: ty.count() * ty.width(),
            is_written: origin.node == self.id,
        });
    }

    /// A shader that reads the first operand as `input`, and writes `output`.
    fn unary_shader(&self, name: &'static str) -> Shader<'a> {
        let mut shader = Shader::new(name);
        self.bind(&mut shader, "input", self.operand(0));
        self.bind(&mut shader, "output", self.id.into());
        shader
    }
}
