//! Maps and views as nested loops, the form in which the back ends take them.

use crate::eval::evaluate_picking;
use crate::ir::{
    Data, ElementType, Expr, Graph, NodeId, Op, Scalar, TensorType, Value, dense_strides,
    signed_strides,
};

/// Nested loops that write the result in order, each element from an expression.
#[derive(Clone, Debug)]
pub struct LoopNest {
    /// Outermost first. Axes of one element are gone, and contiguous axes are merged.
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

impl Pick {
    pub(crate) fn new(operand: &TensorType, axis: usize) -> Self {
        Self {
            len: operand.shape[axis],
            stride: dense_strides(&operand.shape)[axis],
        }
    }

    /// How many elements an index moves a read by. It is clamped to the axis.
    pub(crate) fn offset(self, index: i32) -> usize {
        (index.max(0) as usize).min(self.len - 1) * self.stride
    }
}

/// The strides at which a map reads an operand, for a result of `rank` dimensions. They are 0 along
/// the axes that it is broadcast or picked along.
pub(crate) fn broadcast_strides(
    operand: &TensorType,
    picked_axis: Option<usize>,
    rank: usize,
) -> Vec<isize> {
    let mut strides = vec![0; rank - operand.shape.len()];
    let shape = operand.picked_shape(picked_axis);
    for (extent, stride) in shape.into_iter().zip(signed_strides(&operand.shape)) {
        strides.push(if extent == 1 { 0 } else { stride });
    }
    strides
}

impl LoopNest {
    /// `None` if the node is no map or view.
    pub fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        Self::with_pitches(graph, id, None)
    }

    /// For a result that may be inside a border. `pitches` are then the bytes from one image to the
    /// next, and from one row to the next.
    pub fn with_pitches(graph: &Graph, id: NodeId, pitches: Option<[usize; 2]>) -> Option<Self> {
        let mut nest = Self::with_a_loop_per_axis(graph, id)?;
        let element_bytes = graph.ty(id.into()).element.size();
        for (step, pitch) in nest.steps.iter_mut().zip(pitches.into_iter().flatten()) {
            *step = pitch / element_bytes;
        }
        nest.merge_loops();
        Some(nest)
    }

    fn with_a_loop_per_axis(graph: &Graph, id: NodeId) -> Option<Self> {
        let shape = &graph.node(id).results.first()?.shape;
        let mut operands = Vec::new();
        let expr = match &graph.node(id).op {
            Op::View(view) => {
                operands.push(Access {
                    value: graph.first_operand(id),
                    offset: view.offset,
                    strides: view.strides.clone(),
                    pick: None,
                });
                Expr::Operand(0)
            }
            Op::Map(expr) => {
                for (index, value) in graph.operands(id).into_iter().enumerate() {
                    let axis = expr.picked_axis(index);
                    operands.push(Access {
                        value,
                        offset: 0,
                        strides: broadcast_strides(graph.ty(value), axis, shape.len()),
                        pick: axis.map(|axis| Pick::new(graph.ty(value), axis)),
                    });
                }
                expr.clone()
            }
            _ => return None,
        };
        Some(Self {
            extents: shape.clone(),
            steps: dense_strides(shape),
            operands,
            expr,
        })
    }

    fn merge_loops(&mut self) {
        let mut inner = 0;
        while inner < self.extents.len() {
            if self.extents[inner] == 1 {
                self.remove_loop(inner);
            } else if inner > 0 && self.are_contiguous(inner - 1, inner) {
                self.extents[inner] *= self.extents[inner - 1];
                self.remove_loop(inner - 1);
            } else {
                inner += 1;
            }
        }
    }

    /// Whether one iteration of `outer` advances every tensor as far as all of `inner` does.
    fn are_contiguous(&self, outer: usize, inner: usize) -> bool {
        let extent = self.extents[inner];
        let is_contiguous =
            |access: &Access| access.strides[outer] == access.strides[inner] * extent as isize;
        self.steps[outer] == self.steps[inner] * extent && self.operands.iter().all(is_contiguous)
    }

    fn remove_loop(&mut self, index: usize) {
        self.extents.remove(index);
        self.steps.remove(index);
        for access in &mut self.operands {
            access.strides.remove(index);
        }
    }

    /// Whether it reads an operand in the order that it writes.
    pub fn is_flat(&self, access: &Access) -> bool {
        access.pick.is_none() && access.strides == signed_strides(&self.extents)
    }

    /// The operand of bytes that the whole expression is a function of, if there is one.
    pub fn only_byte(&self, graph: &Graph) -> Option<Value> {
        let varies = |access: &&Access| {
            !graph.is_constant(access.value) || access.strides.iter().any(|&stride| stride != 0)
        };
        let [only] = self.operands.iter().filter(varies).collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_plain = self.is_flat(only) && only.offset == 0 && self.expr != Expr::Operand(0);
        (is_plain && graph.ty(only.value).element.is_byte()).then_some(only.value)
    }

    /// The result for each bit pattern of the [only byte](Self::only_byte).
    pub fn table(&self, graph: &Graph, input: Value, result: ElementType) -> Data {
        let mut constants = Vec::new();
        for access in &self.operands {
            let data = graph
                .constant(access.value)
                .filter(|_| access.value != input);
            constants.push(data.map(|data| data.scalars(graph.ty(access.value).element)));
        }
        let entry = |byte: Scalar| {
            evaluate_picking(&self.expr, &|operand, index| {
                let Some(values) = &constants[operand] else {
                    return byte;
                };
                values[self.operands[operand]
                    .pick
                    .map_or(0, |pick| pick.offset(index))]
            })
        };
        let bytes = Data::new(&(0..=u8::MAX).collect::<Vec<_>>()).scalars(graph.ty(input).element);
        Data::from_scalars(result, bytes.into_iter().map(entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::parse;

    #[test]
    fn loops_merge_unless_a_broadcast_or_a_border_separates_them() {
        let graph = parse(
            "%x: f32[1,2,3,4] = input
            %c: f32[4] = input
            %y: f32[1,2,3,4] = map %x, %c { x0 + x1 }
            output %y",
        )
        .unwrap();
        let map = graph.outputs()[0].1.node;
        let dense = LoopNest::of(&graph, map).unwrap();
        assert_eq!(dense.extents, [6, 4]);
        assert_eq!(dense.operands[1].strides, [0, 1]);

        let bordered = LoopNest::with_pitches(&graph, map, Some([320, 80])).unwrap();
        assert_eq!(bordered.extents, [2, 3, 4]);
        assert_eq!(bordered.steps, [20, 4, 1]);
    }
}
