//! The one form that maps and data movement take on their way to a back end.

use crate::eval::evaluate_picking;
use crate::ir::{Data, ElementType, Expr, Graph, NodeId, Op, Scalar, Value, signed_strides};

/// Nested loops that write the result in order, each element from an expression.
#[derive(Clone, Debug)]
pub struct LoopNest {
    /// Outermost first. Axes of one element are gone, and axes that run on from each other are merged.
    pub extents: Vec<usize>,
    /// The elements that each loop advances the result by.
    pub steps: Vec<usize>,
    pub operands: Vec<Access>,
    pub expr: Expr,
}

/// An operand, the element that the loops start at, and the elements that each advances it by.
#[derive(Clone, Debug)]
pub struct Access {
    pub value: Value,
    pub offset: usize,
    pub strides: Vec<isize>,
    pub pick: Option<Pick>,
}

/// The axis that an expression picks along.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    pub len: usize,
    pub stride: usize,
}

impl Access {
    /// How an operand of a map is read for a result of this shape.
    pub(crate) fn broadcast(
        graph: &Graph,
        value: Value,
        axis: Option<usize>,
        result: &[usize],
    ) -> Self {
        let own = &graph.ty(value).shape;
        let (mut strides, mut pick) = (signed_strides(own), None);
        if let Some(axis) = axis {
            pick = Some(Pick {
                len: own[axis],
                stride: std::mem::take(&mut strides[axis]).unsigned_abs(),
            });
        }
        let strides = strides
            .into_iter()
            .zip(own)
            .map(|(stride, &extent)| if extent == 1 { 0 } else { stride });
        Self {
            value,
            offset: 0,
            strides: std::iter::repeat_n(0, result.len() - own.len())
                .chain(strides)
                .collect(),
            pick,
        }
    }

    /// How far an index moves a read. It is clamped to the axis.
    pub(crate) fn picked(&self, index: i32) -> usize {
        self.pick.map_or(0, |Pick { len, stride }| {
            (index.max(0) as usize).min(len - 1) * stride
        })
    }
}

impl LoopNest {
    /// `None` if the node is no map or view.
    pub fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        Self::with_pitches(graph, id, None)
    }

    /// For a result that may be inside a border, with the bytes from one image and one row to the next.
    pub fn with_pitches(graph: &Graph, id: NodeId, pitches: Option<[usize; 2]>) -> Option<Self> {
        let (shape, values) = (&graph.node(id).results.first()?.shape, graph.operands(id));
        let (expr, whole): (_, Vec<_>) = match &graph.node(id).op {
            Op::View(view) => {
                let access = Access {
                    value: values[0],
                    offset: view.offset,
                    strides: view.strides.clone(),
                    pick: None,
                };
                (Expr::Operand(0), vec![access])
            }
            Op::Map(expr) => {
                let access = |(index, value)| {
                    Access::broadcast(graph, value, expr.picked_axis(index), shape)
                };
                (
                    expr.clone(),
                    values.into_iter().enumerate().map(access).collect(),
                )
            }
            _ => return None,
        };

        let mut all_steps: Vec<_> = signed_strides(shape)
            .into_iter()
            .map(isize::unsigned_abs)
            .collect();
        for (step, pitch) in all_steps.iter_mut().zip(pitches.into_iter().flatten()) {
            *step = pitch / graph.ty(id.into()).element.size();
        }

        let (mut extents, mut steps) = (Vec::new(), Vec::new());
        let mut operands: Vec<_> = whole
            .iter()
            .map(|access| Access {
                strides: Vec::new(),
                ..*access
            })
            .collect();
        for (axis, &extent) in shape.iter().enumerate().filter(|&(_, &extent)| extent > 1) {
            let runs_on = operands.iter().zip(&whole).all(|(outer, all)| {
                outer.strides.last() == Some(&(all.strides[axis] * extent as isize))
            });
            let outer_step = steps.pop_if(|step| runs_on && *step == all_steps[axis] * extent);
            let outer_extent = outer_step.and_then(|_| extents.pop());
            extents.push(outer_extent.unwrap_or(1) * extent);
            steps.push(all_steps[axis]);
            for (access, all) in operands.iter_mut().zip(&whole) {
                access.strides.truncate(extents.len() - 1);
                access.strides.push(all.strides[axis]);
            }
        }
        Some(Self {
            extents,
            steps,
            operands,
            expr,
        })
    }

    /// Whether it reads an operand in the order that it writes.
    pub fn is_flat(&self, access: &Access) -> bool {
        access.pick.is_none() && access.strides == signed_strides(&self.extents)
    }

    /// The operand of bytes that the whole expression is a function of, if there is one.
    pub fn only_byte(&self, graph: &Graph) -> Option<Value> {
        let varies = |access: &&Access| {
            graph.constant(access.value).is_none() || access.strides.iter().any(|&it| it != 0)
        };
        let [only] = self.operands.iter().filter(varies).collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_plain = self.is_flat(only) && only.offset == 0 && self.expr != Expr::Operand(0);
        (is_plain && graph.ty(only.value).element.is_byte()).then_some(only.value)
    }

    /// The result for each bit pattern of the [only byte](Self::only_byte).
    pub fn table(&self, graph: &Graph, input: Value, result: ElementType) -> Data {
        let constant = |access: &Access| {
            Some(
                graph
                    .constant(access.value)?
                    .scalars(graph.ty(access.value).element),
            )
        };
        let constants: Vec<_> = self
            .operands
            .iter()
            .map(|it| constant(it).filter(|_| it.value != input))
            .collect();
        let entry = |byte: Scalar| {
            evaluate_picking(&self.expr, &|operand, index| {
                constants[operand]
                    .as_ref()
                    .map_or(byte, |values| values[self.operands[operand].picked(index)])
            })
        };
        let bytes = Data::new(&(0..=u8::MAX).collect::<Vec<_>>()).scalars(graph.ty(input).element);
        Data::from_scalars(result, bytes.into_iter().map(entry))
    }
}
