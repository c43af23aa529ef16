//! Builds the operators of a file format from the graph's primitives, for any importer. It infers
//! each result's shape and verifies each node.

mod attention;
mod blocks;
mod cells;
mod control;
mod conversions;
mod counters;
mod extremes;
mod fixed_point;
mod fourier;
mod hybrid;
mod indexing;
mod integers;
mod measured;
mod movement;
mod noise;
mod norm;
mod padding;
mod powers;
mod products;
mod reductions;
mod resize;
mod scanning;
mod scans;
pub(crate) mod scatter;
mod series_sigmoid;
mod size_arithmetic;
mod sizes;
mod transposed;
pub(crate) mod vision;

use std::collections::{HashMap, HashSet};

pub(crate) use attention::{AttentionOperands, Scoring, attention_definition};
pub(crate) use blocks::{BlockWeights, block_matmul_definition};
use bytemuck::Pod;
pub(crate) use cells::cell_definition;
pub(crate) use control::LoopResults;
pub(crate) use extremes::{Nan, Tie};
pub(crate) use fixed_point::{ArgumentScale, Sigmoid};
pub(crate) use measured::SizeLimits;
pub(crate) use movement::StridedAxis;
pub(crate) use norm::norm_definition;
pub(crate) use padding::{OddPixel, PadSource};
pub(crate) use products::exact::{Bytes, quantize_to_even};
pub(crate) use products::{ProductKind, ProductOperands, ProductOptions, Rescaling};
pub(crate) use resize::Sampling;
pub(crate) use scans::Scan;
pub(crate) use transposed::TransposedConv;

use crate::error::ensure;
use crate::eval::Folder;
use crate::formulas::Affine;
use crate::ir::{
    Data, ElementType, Expr, Graph, Labels, NodeId, Op, Quantization, Scalar, Size, TensorType,
    Value, broadcast, check_node,
};
use crate::{Error, Result, limits};

#[derive(Default)]
pub(crate) struct Composer {
    pub graph: Graph,
    pub folder: Folder,
    /// Values that depend on no input.
    pub constants: HashSet<Value>,
    /// The inputs that become states which grow. Nothing should move their elements.
    pub growing: HashSet<Value>,
    /// Floats that follow from a run's sizes.
    fractions: HashMap<Value, Vec<size_arithmetic::Fraction>>,
    /// The strings that some values hold indices into.
    pub string_tables: Vec<Vec<String>>,
    /// The classes that the columns of some values stand for.
    pub column_labels: HashMap<Value, Labels>,
    pub size_limits: SizeLimits,
    /// Formulas that could be no extent, and the measured ranges that stand for them.
    remeasured: HashMap<Size, Size>,
    /// For each open branch whose condition follows from sizes: 1 in a run that takes it, and else 0.
    pub conditions: Vec<Size>,
    /// How many tensors of random numbers have been drawn.
    draws: i64,
    /// What new nodes are called.
    pub name: String,
    /// How many open loops and branches the new nodes are in.
    pub open_bodies: usize,
    /// The size of all constants and states so far.
    data_bytes: usize,
}

/// Makes a graph's outputs from its inputs.
type Definition<'a> = dyn Fn(&mut Composer, &[Value]) -> Result<Vec<Value>> + 'a;

/// The map's operand with this number, in an expression.
pub(crate) const fn x(operand: usize) -> Expr {
    Expr::Operand(operand)
}

/// The first `N` operands of a map, so that an expression can give them names.
pub(crate) fn placeholders<const N: usize>() -> [Expr; N] {
    std::array::from_fn(x)
}

/// Names the two halves of an [`Affine`].
pub(crate) trait AffineParts {
    fn scale(self) -> f32;
    fn zero_point(self) -> i32;
}

impl AffineParts for Affine {
    fn scale(self) -> f32 {
        self.0
    }

    fn zero_point(self) -> i32 {
        self.1
    }
}

/// The stored number that stands for 0 in a tensor with at most one zero point.
pub(crate) fn stored_zero(ty: &TensorType) -> i32 {
    ty.per_tensor().map_or(0, Affine::zero_point)
}

impl Composer {
    pub fn new(file_bytes: usize) -> Self {
        let mut composer = Self::default();
        composer.graph.file_bytes = file_bytes;
        composer
    }

    /// Adds to a finished graph, whose nodes it takes as computed at run time.
    pub fn around(graph: Graph) -> Self {
        Self {
            graph,
            ..Self::default()
        }
    }

    /// A graph with an input for each operand of the node `id`. `build` makes its outputs.
    pub fn define(graph: &Graph, id: NodeId, build: &Definition<'_>) -> Result<Graph> {
        let mut composer = Self::new(graph.file_bytes);
        composer.name.clone_from(&graph.node(id).name);
        let mut inputs = Vec::new();
        for operand in graph.operands(id) {
            inputs.push(composer.add(Op::Input, &[], graph.ty(operand).clone())?);
        }
        for output in build(&mut composer, &inputs)? {
            composer.graph.add_output("", output);
        }
        Ok(composer.graph)
    }

    /// Checks that the limits allow a constant of this type, before its data is allocated.
    pub fn check_room(&self, ty: &TensorType) -> Result<()> {
        ty.check()?;
        limits::check_data(&self.graph, self.data_bytes + ty.bytes())
    }

    pub fn ty(&self, value: Value) -> TensorType {
        self.graph.ty(value).clone()
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.graph.ty(value).shape.clone()
    }

    pub fn sizes(&self, value: Value) -> Vec<Size> {
        self.graph.ty(value).sizes()
    }

    pub fn element(&self, value: Value) -> ElementType {
        self.graph.ty(value).element
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.constants.contains(&value)
    }

    /// The data of a value that depends on no input.
    pub fn evaluated(&mut self, value: Value) -> Option<Data> {
        if !self.is_constant(value) {
            return None;
        }
        self.folder.constant(&self.graph, value)
    }

    /// Turns a value that depends on no input into a constant node, even where the passes would
    /// leave it for run time. Any other value is returned as it is.
    pub fn fold_to_constant(&mut self, value: Value) -> Result<Value> {
        if self.graph.constant(value).is_some() {
            return Ok(value);
        }
        match self.evaluated(value) {
            Some(data) => self.add(Op::Constant(data), &[], self.ty(value)),
            None => Ok(value),
        }
    }

    pub fn add(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Result<Value> {
        Ok(self.add_node(op, operands, vec![ty])?[0])
    }

    /// Adds a node and checks it, so that each later node can trust its operands. Results may be
    /// declared at their greatest, if their sizes follow from those of the operands.
    pub fn add_node(
        &mut self,
        op: Op,
        operands: &[Value],
        results: Vec<TensorType>,
    ) -> Result<Vec<Value>> {
        limits::check_operators(self.graph.node_count())?;
        if let Op::Constant(data) | Op::State(data) = &op {
            self.data_bytes += data.bytes().len();
            limits::check_data(&self.graph, self.data_bytes)?;
        }
        ensure!(!results.is_empty(), "it has no result");
        let is_constant = !op.is_source()
            && !matches!(
                op,
                Op::Extension(_) | Op::Loop(_) | Op::If(_) | Op::Fail { .. } | Op::Measure(_)
            )
            && operands.iter().all(|&operand| self.is_constant(operand));
        let values = self.graph.add_node(&self.name, op, operands, results);
        let id = values[0].node;
        if self.graph.has_ranged_port(id) {
            self.infer_sizes(id)?;
        }
        check_node(&self.graph, id)?;
        if is_constant && !self.graph.depends_on_sizes(id) {
            self.constants.extend(&values);
        } else if let Some(folded) = self.fold_sizes(id)? {
            return Ok(vec![folded]);
        }
        Ok(values)
    }

    pub fn constant<T: Pod>(
        &mut self,
        element: ElementType,
        shape: &[usize],
        values: &[T],
    ) -> Result<Value> {
        self.add(
            Op::Constant(Data::new(values)),
            &[],
            TensorType::new(element, shape),
        )
    }

    /// An `i32` constant of one axis, followed by `inner` axes of 1 for broadcasting.
    pub fn table(&mut self, values: impl IntoIterator<Item = i32>, inner: usize) -> Result<Value> {
        let values = values.into_iter();
        limits::table_len(values.size_hint().0)?;
        let values: Vec<_> = values.collect();
        self.constant(
            ElementType::I32,
            &column_shape(values.len(), inner),
            &values,
        )
    }

    /// A constant with the same small integer in every element.
    pub fn filled(&mut self, ty: TensorType, value: i32) -> Result<Value> {
        self.check_room(&ty)?;
        self.add(Op::Constant(filled_data(&ty, value)), &[], ty)
    }

    /// A tensor of zeros. A large one takes no flash, since it is filled at run time.
    pub fn zeros(&mut self, ty: TensorType) -> Result<Value> {
        let ty = ty.without_axis_quantization();
        let zero = self.filled(ty.reshaped([]), stored_zero(&ty))?;
        self.broadcast_to(zero, ty.sizes())
    }

    /// The same stored elements, with another quantization.
    pub fn with_quantization(
        &mut self,
        value: Value,
        quantization: Option<Quantization>,
    ) -> Result<Value> {
        let mut ty = self.ty(value);
        ty.quantization = quantization;
        self.add(Op::Reshape, &[value], ty)
    }

    /// A `u32` or a `u64` as the signed integer with its bits. Any other value is returned as it is.
    pub fn signed(&mut self, value: Value) -> Result<Value> {
        let ty = self.graph.ty(value);
        if ty.element == ty.element.signed() {
            return Ok(value);
        }
        self.add(Op::Retype, &[value], ty.signed())
    }

    /// An elementwise expression over operands that broadcast. In it, `x(n)` is `operands[n]`.
    pub fn map(&mut self, operands: &[Value], expr: Expr, element: ElementType) -> Result<Value> {
        let operands = &self.matched(operands, &|index| expr.picked_axis(index))?;
        let mut shape = Vec::new();
        for (index, &operand) in operands.iter().enumerate() {
            let ty = self.graph.ty(operand);
            let Some(wider) = broadcast(&shape, &ty.picked_shape(expr.picked_axis(index))) else {
                return Err(Error::new(format!(
                    "{ty} does not broadcast with {shape:?}"
                )));
            };
            shape = wider;
        }
        self.add(Op::Map(expr), operands, TensorType::new(element, shape))
    }

    pub fn map_f32(&mut self, operands: &[Value], expr: Expr) -> Result<Value> {
        self.map(operands, expr, ElementType::F32)
    }

    pub fn map_i32(&mut self, operands: &[Value], expr: Expr) -> Result<Value> {
        self.map(operands, expr, ElementType::I32)
    }
}

/// `[len, 1, 1, ..]` with `inner` ones, which broadcasts along an axis with so many after it.
pub(crate) fn column_shape(len: usize, inner: usize) -> Vec<usize> {
    let mut shape = vec![1; 1 + inner];
    shape[0] = len;
    shape
}

pub(crate) fn filled_data(ty: &TensorType, value: i32) -> Data {
    let scalar = Scalar::of(ty.element.domain(), value);
    let one = Data::from_scalars(ty.element, std::iter::once(scalar));
    Data::new(&one.bytes().repeat(ty.count()))
}
