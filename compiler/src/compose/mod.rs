//! Builds a file format's operators out of the graph's few. It infers each shape and checks each node.

mod conversions;
mod extremes;
mod fixed_point;
mod hybrid;
mod indexing;
mod integers;
mod movement;
mod powers;
mod products;
mod resize;
mod scans;
mod transposed;

use std::collections::HashSet;

use bytemuck::Pod;
pub(crate) use extremes::Nan;
pub(crate) use products::Arithmetic;
pub(crate) use resize::Sampling;

use crate::error::ensure;
use crate::eval::Folder;
use crate::ir::{
    BinaryOp, Data, ElementType, Expr, Fold, Graph, Op, Quantization, Scalar, TensorType, Value,
    broadcast, check_node,
};
use crate::{Error, Result, limits};

#[derive(Default)]
pub(crate) struct Composer {
    pub graph: Graph,
    pub folder: Folder,
    /// Values that depend on no input.
    pub constants: HashSet<Value>,
    /// What new nodes are called.
    pub name: String,
    /// Both branches of a condition run. Inside one, this says whether it is the one that counts.
    pub guard: Option<Value>,
    /// Of the constants and states so far.
    data_bytes: usize,
}

/// The operand with this number.
pub(crate) const fn x(operand: usize) -> Expr {
    Expr::Operand(operand)
}

impl Composer {
    pub fn new(file_bytes: usize) -> Self {
        let mut composer = Self::default();
        composer.graph.file_bytes = file_bytes;
        composer
    }

    /// Checks a type before data is made for it.
    pub fn check_room(&self, ty: &TensorType) -> Result<()> {
        ty.check()
            .and_then(|()| limits::check_data(&self.graph, self.data_bytes + ty.bytes()))
    }

    pub fn ty(&self, value: Value) -> TensorType {
        self.graph.ty(value).clone()
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.graph.ty(value).shape.clone()
    }

    pub fn element(&self, value: Value) -> ElementType {
        self.graph.ty(value).element
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.constants.contains(&value)
    }

    /// The data of a value that depends on no input.
    pub fn evaluated(&mut self, value: Value) -> Option<Data> {
        self.is_constant(value)
            .then(|| self.folder.constant(&self.graph, value))?
    }

    /// A value that depends on no input as a constant, even where the passes would leave it for run time.
    pub fn frozen(&mut self, value: Value) -> Result<Value> {
        let data = self
            .graph
            .constant(value)
            .is_none()
            .then(|| self.evaluated(value))
            .flatten();
        data.map_or(Ok(value), |data| {
            self.add(Op::Constant(data), &[], self.ty(value))
        })
    }

    pub fn add(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Result<Value> {
        Ok(self.add_node(op, operands, vec![ty])?[0])
    }

    /// Adds a node and checks it, so that each later node can trust its operands.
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
            && !matches!(op, Op::Extension(_) | Op::While(_))
            && operands.iter().all(|&operand| self.is_constant(operand));
        let values = self.graph.add_node(&self.name, op, operands, results);
        check_node(&self.graph, values[0].node)?;
        self.constants.extend(values.iter().filter(|_| is_constant));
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

    /// Numbers along one axis, with `inner` more axes of 1 after it.
    pub fn table(&mut self, values: impl IntoIterator<Item = i32>, inner: usize) -> Result<Value> {
        let values = values.into_iter();
        limits::table_len(values.size_hint().0)?;
        let values: Vec<_> = values.collect();
        self.constant(
            ElementType::I32,
            &[&[values.len()][..], &vec![1; inner]].concat(),
            &values,
        )
    }

    /// One small whole number everywhere.
    pub fn filled(&mut self, ty: TensorType, value: i32) -> Result<Value> {
        self.check_room(&ty)?;
        self.add(Op::Constant(filled_data(&ty, value)), &[], ty)
    }

    /// The same elements, with another meaning.
    pub fn quantized(&mut self, value: Value, quantization: Option<Quantization>) -> Result<Value> {
        self.add(
            Op::Reshape,
            &[value],
            TensorType {
                quantization,
                ..self.ty(value)
            },
        )
    }

    pub fn map(&mut self, operands: &[Value], expr: Expr, element: ElementType) -> Result<Value> {
        let mut shape = Vec::new();
        for (index, ty) in operands
            .iter()
            .map(|&operand| self.graph.ty(operand))
            .enumerate()
        {
            let mismatch = || Error::new(format!("{ty} does not broadcast with {shape:?}"));
            shape = broadcast(&shape, &ty.picked_shape(expr.picked_axis(index)))
                .ok_or_else(mismatch)?;
        }
        self.add(Op::Map(expr), operands, TensorType::new(element, shape))
    }

    pub fn floats(&mut self, operands: &[Value], expr: Expr) -> Result<Value> {
        self.map(operands, expr, ElementType::F32)
    }

    pub fn ints(&mut self, operands: &[Value], expr: Expr) -> Result<Value> {
        self.map(operands, expr, ElementType::I32)
    }

    /// Whether a condition is as `wanted`, in a branch that counts.
    pub fn guarded(&mut self, condition: Value, wanted: bool) -> Result<Value> {
        let holds = x(0).select(i32::from(wanted), i32::from(!wanted));
        match self.guard {
            Some(outer) => self.map(
                &[condition, outer],
                holds.with(BinaryOp::Min, x(1)),
                ElementType::U8,
            ),
            None => self.map(&[condition], holds, ElementType::U8),
        }
    }

    /// Folds some axes at once, in row-major order. They become 1.
    pub fn fold(
        &mut self,
        value: Value,
        axes: &[usize],
        expr: Expr,
        element: ElementType,
    ) -> Result<Value> {
        self.fold_with(value, axes, element, |_| Fold {
            axis: 1,
            expr,
            scan: false,
            in_order: false,
        })
    }

    /// A sum of floats that follows the runtimes' rounding where they add up row after row. A model can magnify the
    /// difference from the exact sum past the contract, as a variance does.
    pub fn column_sum(&mut self, value: Value, axes: &[usize]) -> Result<Value> {
        /// A longer sum could drift by more than 3e-5.
        const LONGEST_IN_ORDER: usize = 1024;

        self.fold_with(value, axes, ElementType::F32, |[_, len, inner]| {
            let in_order = inner > 1 && len <= LONGEST_IN_ORDER;
            Fold {
                axis: 1,
                expr: x(0) + x(1),
                scan: false,
                in_order,
            }
        })
    }

    /// Brings the axes together as the middle one of three, and has `fold` choose the operator for that shape.
    fn fold_with(
        &mut self,
        value: Value,
        axes: &[usize],
        element: ElementType,
        fold: impl FnOnce([usize; 3]) -> Fold,
    ) -> Result<Value> {
        let shape = self.shape(value);
        let (folded, kept): (Vec<_>, Vec<_>) = (0..shape.len())
            .filter(|&axis| shape[axis] > 1)
            .partition(|axis| axes.contains(axis));
        let count = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product();
        let split = kept.partition_point(|axis| folded.last().is_none_or(|last| axis < last));
        let units = (0..shape.len()).filter(|&axis| shape[axis] == 1).collect();
        let ordered = self.transpose(
            value,
            &[
                kept[..split].to_vec(),
                folded.clone(),
                kept[split..].to_vec(),
                units,
            ]
            .concat(),
        )?;
        let (outer, inner) = (count(&kept[..split]), count(&kept[split..]));
        let extents = [outer, count(&folded), inner];
        let blocks = self.reshape(ordered, extents)?;
        let result = self.add(
            Op::Fold(fold(extents)),
            &[blocks],
            TensorType::new(element, [outer, 1, inner]),
        )?;
        let extent = |(axis, &extent)| if axes.contains(&axis) { 1 } else { extent };
        self.reshape(
            result,
            shape.iter().enumerate().map(extent).collect::<Vec<_>>(),
        )
    }

    /// Sums and products are as wide as their domain.
    pub fn reduce(&mut self, value: Value, axes: &[usize], op: BinaryOp) -> Result<Value> {
        let element = self.element(value);
        let element = if matches!(op, BinaryOp::Min | BinaryOp::Max) {
            element
        } else {
            element.domain().element()
        };
        self.fold(value, axes, x(0).with(op, x(1)), element)
    }

    /// Reduces the last axis.
    pub fn reduce_rows(&mut self, value: Value, op: BinaryOp) -> Result<Value> {
        self.reduce(value, &[self.shape(value).len().saturating_sub(1)], op)
    }
}

pub(crate) fn filled_data(ty: &TensorType, value: i32) -> Data {
    let one = Data::from_scalars(
        ty.element,
        std::iter::once(Scalar::of(ty.element.domain(), value)),
    );
    Data::new(&one.bytes().repeat(ty.count()))
}
