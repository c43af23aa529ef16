//! Keeps weights as narrow as their file has them.
//!
//! A file widens `f16` and 8-bit weights with an operator of its own, which constant folding would
//! evaluate. Here the layers and the gathers behind that operator read the stored numbers instead.

use std::collections::HashMap;

use super::{Patch, fold_constants, rewrite};
use crate::compose::{column_shape, x};
use crate::eval::{self, Folder};
use crate::formulas::dequantize;
use crate::ir::BinaryOp::{Mul, Sub};
use crate::ir::ElementType::{F16, F32, I8, I32, U8};
use crate::ir::{
    Data, ElementType, Expr, Graph, NodeId, Op, Scalar, TensorType, UnaryOp, Value, View,
    WeightScaling, dense_strides,
};

/// Fewer `f16` save next to nothing.
const MIN_F16_WEIGHTS: usize = 256;

/// Fewer integers save less than their scales and the room for widening them cost.
const MIN_INTEGER_WEIGHTS: usize = 4096;

/// The most views and reshapes between the widening and its reader.
const MAX_MOVES: usize = 16;

pub(super) fn keep_weights_narrow(graph: &mut Graph) {
    let mut finder = Finder::default();
    rewrite(graph, |graph, id| {
        narrow_layer(graph, id, &mut finder).or_else(|| narrow_gather(graph, id, &mut finder))
    });
}

/// A constant of floats, as its file stores it.
#[derive(Clone)]
struct Stored {
    /// Of `f16`, or with a scaling of `i8`.
    data: Data,
    scaling: Option<Scaling>,
}

/// The element at an index has entry `index / run % len`.
#[derive(Clone)]
struct Scaling {
    entries: WeightScaling,
    run: usize,
}

impl Stored {
    fn add_before(&self, graph: &mut Graph, reader: NodeId, like: Value) -> Value {
        let ty = self.ty(&graph.ty(like).shape);
        graph.add_constant_before(reader, self.data.clone(), ty)
    }

    fn ty(&self, shape: &[usize]) -> TensorType {
        TensorType::new(if self.scaling.is_some() { I8 } else { F16 }, shape)
    }
}

impl Scaling {
    fn len(&self) -> usize {
        self.entries.scales.len()
    }

    /// The axis that has an index for each entry, in a tensor with these strides.
    fn axis(&self, shape: &[usize], strides: &[usize]) -> Option<usize> {
        (0..shape.len()).find(|&axis| (shape[axis], strides[axis]) == (self.len(), self.run))
    }

    /// `None` unless one axis of the view alone decides the entry.
    fn viewed(mut self, view: &View, shape: &[usize]) -> Option<Self> {
        if self.len() == 1 {
            return Some(self);
        }
        let strides = view.strides.iter().map(|&stride| stride.try_into().ok());
        let strides: Vec<usize> = strides.collect::<Option<_>>()?;
        let own = self.axis(shape, &strides)?;
        let period = self.run * self.len();
        let reach = |axis: usize| (shape[axis] - 1) * (strides[axis] % period);
        let others: usize = (0..shape.len())
            .filter(|&axis| axis != own)
            .map(reach)
            .sum();
        if view.offset % period + others >= self.run {
            return None;
        }
        self.run = dense_strides(shape)[own];
        Some(self)
    }

    /// With an entry for each filter of `depth` weights.
    fn by_channel(&self, outputs: usize, depth: usize) -> Option<WeightScaling> {
        if self.len() > 1 && !self.run.is_multiple_of(depth) {
            return None;
        }
        let entries = (0..outputs).map(|channel| channel * depth / self.run % self.len());
        Some(WeightScaling {
            scales: entries
                .clone()
                .map(|entry| self.entries.scales[entry])
                .collect(),
            zero_points: entries
                .map(|entry| self.entries.zero_points[entry])
                .collect(),
        })
    }
}

#[derive(Default)]
struct Finder {
    folder: Folder,
    known: HashMap<Value, Option<Stored>>,
}

impl Finder {
    /// What a value is made of, if that is a large, narrow constant. `moves` counts the views and
    /// reshapes that follow it.
    fn stored(&mut self, graph: &Graph, value: Value, moves: usize) -> Option<Stored> {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let id = value.node;
        let ty = graph.ty(value);
        let stored = match &graph.node(id).op {
            _ if ty.element != F32 || moves > MAX_MOVES => None,
            Op::Reshape => self.stored(graph, graph.first_operand(id), moves + 1),
            Op::View(view) => self.viewed(graph, id, view, moves),
            Op::Map(_) if graph.widens_f16(id) && ty.count() >= MIN_F16_WEIGHTS => Some(Stored {
                data: graph.constant(graph.first_operand(id))?.clone(),
                scaling: None,
            }),
            Op::Map(expr) if ty.count() >= MIN_INTEGER_WEIGHTS => self.dequantized(graph, id, expr),
            _ => None,
        };
        self.known.insert(value, stored.clone());
        stored
    }

    fn viewed(&mut self, graph: &Graph, id: NodeId, view: &View, moves: usize) -> Option<Stored> {
        let source = graph.first_operand(id);
        let stored = self.stored(graph, source, moves + 1)?;
        let ty = stored.ty(&graph.ty(id.into()).shape);
        if ty.count() > graph.ty(source).count() || !self.folder.folding.take(graph, id) {
            return None;
        }
        let scaling = match stored.scaling {
            Some(scaling) => Some(scaling.viewed(view, &ty.shape)?),
            None => None,
        };
        let data = eval::view(view, &stored.data, &ty);
        Some(Stored { data, scaling })
    }

    /// For a map that is [`dequantize`] of constants.
    fn dequantized(&mut self, graph: &Graph, id: NodeId, expr: &Expr) -> Option<Stored> {
        let Expr::Binary(Mul, real, scale) = expr else {
            return None;
        };
        let Expr::Unary(UnaryOp::ToFloat, centred) = &**real else {
            return None;
        };
        let Expr::Binary(Sub, integer, zero_point) = &**centred else {
            return None;
        };
        let integers = graph.first_operand(id);
        let ty = graph.ty(integers);
        if **integer != x(0) || !ty.element.is_byte() || ty.shape != graph.ty(id.into()).shape {
            return None;
        }
        let data = self.folder.constant(graph, integers)?;
        let (scales, run) = self.column(graph, id, scale)?;
        let (mut zero_points, zero_run) = self.column(graph, id, zero_point)?;
        if zero_points.len() == 1 {
            zero_points.resize(scales.len(), zero_points[0]);
        } else if (zero_points.len(), zero_run) != (scales.len(), run) {
            return None;
        }

        let (data, shift) = signed(data, ty.element);
        let shifted = |zero_point: &Scalar| {
            let shifted = zero_point.int().checked_sub(shift)?;
            (shifted.unsigned_abs() <= WeightScaling::MAX_ZERO_POINT).then_some(shifted)
        };
        let entries = WeightScaling {
            scales: scales
                .iter()
                .map(|&scale| f64::from(scale) as f32)
                .collect(),
            zero_points: zero_points.iter().map(shifted).collect::<Option<_>>()?,
        };
        let scaling = Some(Scaling { entries, run });
        Some(Stored { data, scaling })
    }

    /// The numbers of a term of a map that varies along at most one axis, and the stride of that.
    fn column(&mut self, graph: &Graph, map: NodeId, term: &Expr) -> Option<(Vec<Scalar>, usize)> {
        let operand = match *term {
            Expr::Literal(number) => return Some((vec![number], 1)),
            Expr::Operand(operand) => graph.operands(map)[operand],
            _ => return None,
        };
        let ty = graph.ty(operand);
        let inner_axes = match ty.count() {
            1 => 0,
            len => ty.shape.iter().rev().position(|&extent| extent == len)?,
        };
        let numbers = self.folder.constant(graph, operand)?.scalars(ty.element);
        let shape = &graph.ty(map.into()).shape;
        Some((numbers, shape.iter().rev().take(inner_axes).product()))
    }
}

/// Bytes as `i8`, and what was subtracted from each. Those of 4 bits still fit 4.
fn signed(data: Data, element: ElementType) -> (Data, i32) {
    if element != U8 {
        return (data, 0);
    }
    let shift = if data.bytes().iter().all(|&byte| byte < 16) {
        8
    } else {
        128
    };
    let mut bytes = data.bytes().to_vec();
    for byte in &mut bytes {
        *byte = byte.wrapping_sub(shift);
    }
    (Data::new(&bytes), shift.into())
}

fn narrow_layer(graph: &mut Graph, id: NodeId, finder: &mut Finder) -> Option<Patch> {
    let layer = graph.linear_layer(id)?;
    if layer.groups() > 1 || layer.is_batched() {
        return None;
    }
    let stored = finder.stored(graph, layer.weights, 0)?;
    let mut op = layer.op().clone();
    if let Some(scaling) = &stored.scaling {
        let scaling = scaling.by_channel(layer.outputs(), layer.depth())?;
        op.epilogue_mut()?.weight_scaling = Some(scaling);
    }
    // A back end only has to take narrow weights beside a constant bias.
    let bias = finder.folder.constant(graph, layer.bias)?;
    let mut operands = layer.operands();
    operands.bias = graph.add_constant_before(id, bias, graph.ty(operands.bias).clone());
    operands.weights = stored.add_before(graph, id, operands.weights);
    Some(Patch::layer(op, operands))
}

/// Gathers first, and widens only what it has gathered.
fn narrow_gather(graph: &mut Graph, id: NodeId, finder: &mut Finder) -> Option<Patch> {
    let picked = graph.node(id).op.as_map()?.clone();
    let Expr::Pick {
        operand: 0,
        axis: picked_axis,
        index,
    } = &picked
    else {
        return None;
    };
    if !index.readings(0).is_empty() {
        return None;
    }
    let mut operands = graph.operands(id);
    let stored = finder.stored(graph, operands[0], 0)?;
    let shape = graph.ty(operands[0]).shape.clone();
    let expr = match &stored.scaling {
        None => picked,
        Some(Scaling { entries, .. }) if entries.scales.len() == 1 => dequantize(
            picked,
            entries.scales[0].into(),
            entries.zero_points[0].into(),
        ),
        Some(scaling) => {
            let axis = scaling.axis(&shape, &dense_strides(&shape))?;
            let column = column_shape(scaling.len(), shape.len() - axis - 1);
            let mut term = |element, data| {
                let ty = TensorType::new(element, column.clone());
                operands.push(graph.add_constant_before(id, data, ty));
                if axis == *picked_axis {
                    Expr::pick(operands.len() - 1, 0, (**index).clone())
                } else {
                    x(operands.len() - 1)
                }
            };
            let scale = term(F32, Data::new(&scaling.entries.scales));
            let zero_point = term(I32, Data::new(&scaling.entries.zero_points));
            dequantize(picked.clone(), scale, zero_point)
        }
    };
    operands[0] = stored.add_before(graph, id, operands[0]);
    Some(Patch {
        op: Op::Map(expr),
        operands,
    })
}

/// Gives each layer with a [`WeightScaling`] floats for weights, unless the back end `keeps` it.
pub fn dequantize_weights(graph: &mut Graph, keeps: fn(&WeightScaling) -> bool) {
    let revision = graph.revision();
    rewrite(graph, |graph, id| {
        let layer = graph.linear_layer(id)?;
        let scaling = layer.epilogue.weight_scaling.clone()?;
        if layer.parameters().is_some() && keeps(&scaling) {
            return None;
        }
        let mut op = layer.op().clone();
        op.epilogue_mut()?.weight_scaling = None;
        let mut operands = layer.operands();
        let ty = TensorType::new(F32, graph.ty(operands.weights).shape.clone());
        let shape = column_shape(ty.shape[0], ty.shape.len() - 1);
        let mut column = |element, data| {
            graph.add_constant_before(id, data, TensorType::new(element, shape.clone()))
        };
        let scales = column(F32, Data::new(&scaling.scales));
        let zero_points = column(I32, Data::new(&scaling.zero_points));
        let map = Op::Map(dequantize(x(0), x(1), x(2)));
        operands.weights = graph.add_before(id, map, &[operands.weights, scales, zero_points], ty);
        Some(Patch::layer(op, operands))
    });
    if graph.revision() != revision {
        fold_constants(graph);
    }
}
