//! Maps and views as nested loops, the form in which the back ends take them.

use crate::eval::evaluate_picking;
use crate::ir::{
    Data, ElementType, Expr, Graph, NodeId, Op, Scalar, Size, Strided, TensorType, Value,
    dense_strides, signed_strides,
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
    /// The same loops in a run, of which the numbers here are the greatest.
    pub sized: SizedLoops,
}

#[derive(Clone, Debug)]
pub struct SizedLoops {
    pub extents: Vec<Size>,
    pub steps: Vec<Size>,
    /// For each operand.
    pub reads: Vec<Strided>,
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

impl SizedLoops {
    fn with_a_loop_per_axis(graph: &Graph, id: NodeId) -> Option<(Expr, Self)> {
        let mut reads = Vec::new();
        let expr = match &graph.node(id).op {
            Op::Map(expr) => {
                let rank = graph.ty(id.into()).shape.len();
                for (index, value) in graph.operands(id).into_iter().enumerate() {
                    let sizes = graph.ty(value).sizes();
                    let mut read = Strided::broadcast(&sizes, rank);
                    if let Some(axis) = expr.picked_axis(index) {
                        read.strides[rank - sizes.len() + axis] = Size::ZERO;
                    }
                    reads.push(read);
                }
                expr.clone()
            }
            _ => {
                reads.push(graph.view(id)?);
                Expr::Operand(0)
            }
        };
        let extents = graph.ty(id.into()).sizes();
        let steps = Strided::dense(&extents).strides;
        Some((
            expr,
            Self {
                extents,
                steps,
                reads,
            },
        ))
    }

    fn merge_loops(&mut self) {
        let mut inner = 0;
        while inner < self.extents.len() {
            if self.extents[inner].is(1) {
                self.remove_loop(inner);
            } else if inner > 0 && self.are_contiguous(inner - 1, inner) {
                self.extents[inner] = &self.extents[inner] * &self.extents[inner - 1];
                self.remove_loop(inner - 1);
            } else {
                inner += 1;
            }
        }
    }

    /// Whether one iteration of `outer` advances every tensor as far as all of `inner` does.
    fn are_contiguous(&self, outer: usize, inner: usize) -> bool {
        let follows = |strides: &[Size]| strides[outer] == &strides[inner] * &self.extents[inner];
        follows(&self.steps) && self.reads.iter().all(|read| follows(&read.strides))
    }

    fn remove_loop(&mut self, index: usize) {
        self.extents.remove(index);
        self.steps.remove(index);
        for read in &mut self.reads {
            read.strides.remove(index);
        }
    }
}

impl LoopNest {
    /// `None` if the node is no map or view.
    pub fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        Self::with_pitches(graph, id, None)
    }

    /// For a result that may be inside a border. `pitches` are then the bytes from one image to the
    /// next, and from one row to the next.
    pub fn with_pitches(graph: &Graph, id: NodeId, pitches: Option<[usize; 2]>) -> Option<Self> {
        let (expr, mut sized) = SizedLoops::with_a_loop_per_axis(graph, id)?;
        let element_bytes = graph.ty(id.into()).element.size();
        for (step, pitch) in sized.steps.iter_mut().zip(pitches.into_iter().flatten()) {
            *step = (pitch / element_bytes).into();
        }
        Some(Self::merged(graph, id, expr, sized))
    }

    /// The loops over the first row of a map whose result is images.
    pub fn of_first_row(graph: &Graph, id: NodeId) -> Option<Self> {
        let (expr, mut sized) = SizedLoops::with_a_loop_per_axis(graph, id)?;
        sized.extents.get_mut(..2)?.fill(Size::ONE);
        Some(Self::merged(graph, id, expr, sized))
    }

    fn merged(graph: &Graph, id: NodeId, expr: Expr, mut sized: SizedLoops) -> Self {
        sized.merge_loops();

        let mut operands = Vec::new();
        for (index, (value, read)) in graph.operands(id).into_iter().zip(&sized.reads).enumerate() {
            operands.push(Access {
                value,
                offset: read.offset.extent(),
                strides: read
                    .strides
                    .iter()
                    .map(|stride| stride.at_greatest() as isize)
                    .collect(),
                pick: expr
                    .picked_axis(index)
                    .map(|axis| Pick::new(graph.ty(value), axis)),
            });
        }
        Self {
            extents: sized.extents.iter().map(Size::extent).collect(),
            steps: sized.steps.iter().map(Size::extent).collect(),
            operands,
            expr,
            sized,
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
