//! Reads of a tensor at strides that may depend on a run's sizes.

use super::{Graph, NodeId, Op, Size, View};

/// The element at an index is the tensor's number `offset + index . strides`.
#[derive(Clone, Debug, PartialEq)]
pub struct Strided {
    pub offset: Size,
    pub strides: Vec<Size>,
}

/// Why a read cannot be made straight from the operand of a view.
pub enum Obstacle {
    /// One axis of the read runs along several of the view's, the first of which has `inner`
    /// elements of it.
    Spans {
        axis: usize,
        inner: Size,
    },
    Other,
}

impl Strided {
    /// Reads all of a tensor with these sizes, in order.
    pub fn dense(sizes: &[Size]) -> Self {
        let mut strides = vec![Size::ONE; sizes.len()];
        for axis in (1..sizes.len()).rev() {
            strides[axis - 1] = &strides[axis] * &sizes[axis];
        }
        Self {
            offset: Size::ZERO,
            strides,
        }
    }

    /// Reads a tensor with these sizes as one of `rank` axes that it broadcasts to.
    pub fn broadcast(sizes: &[Size], rank: usize) -> Self {
        let mut read = Self::dense(sizes);
        for (stride, size) in read.strides.iter_mut().zip(sizes) {
            if size.is(1) {
                *stride = Size::ZERO;
            }
        }
        read.strides
            .splice(0..0, vec![Size::ZERO; rank - sizes.len()]);
        read
    }

    /// Whether it reads consecutive elements, if its axes have these sizes.
    pub fn is_contiguous(&self, sizes: &[Size]) -> bool {
        let dense = Self::dense(sizes).strides;
        (0..sizes.len()).all(|axis| sizes[axis].is(1) || self.strides[axis] == dense[axis])
    }

    pub fn mapped(&self, change: &dyn Fn(&Size) -> Size) -> Self {
        Self {
            offset: change(&self.offset),
            strides: self.strides.iter().map(change).collect(),
        }
    }

    /// Makes two axes of one, the second with `inner` elements.
    pub fn split(&mut self, axis: usize, inner: &Size) {
        self.strides.insert(axis, &self.strides[axis] * inner);
    }

    /// The view that reads so. `has_ranges` says whether its operand or its result is ranged.
    pub fn into_op(self, has_ranges: bool) -> Op {
        if has_ranges || self.offset.is_ranged() || self.strides.iter().any(Size::is_ranged) {
            return Op::RangedView(self);
        }
        let strides = self
            .strides
            .iter()
            .map(|stride| stride.at_greatest() as isize);
        Op::View(View {
            offset: self.offset.extent(),
            strides: strides.collect(),
        })
    }

    /// This read of a view's result, as a read of that view's operand. Each axis has to run forward
    /// within one axis of the view.
    pub fn through(
        &self,
        sizes: &[Size],
        view: &Self,
        view_sizes: &[Size],
    ) -> Result<Self, Obstacle> {
        let pitches = Self::dense(view_sizes).strides;
        let mut offset = view.offset.clone();
        // Along each axis of the view, the highest index that is read so far.
        let mut reached = Vec::new();
        let mut rest = self.offset.clone();
        for (pitch, stride) in pitches.iter().zip(&view.strides) {
            let start = match (rest.fixed(), pitch.fixed()) {
                (Some(rest), Some(pitch)) => Size::from(rest / pitch),
                _ => rest.div_exact(pitch).unwrap_or(Size::ZERO),
            };
            rest = rest - &start * pitch;
            offset = offset + &start * stride;
            reached.push(start);
        }

        let mut strides = Vec::new();
        for (own_axis, (size, stride)) in sizes.iter().zip(&self.strides).enumerate() {
            if size.is(1) || stride.is(0) {
                strides.push(Size::ZERO);
                continue;
            }
            let step_along = |axis: usize| Some((axis, stride.div_exact(&pitches[axis])?));
            let (axis, step) = (0..pitches.len())
                .filter(|&axis| !view_sizes[axis].is(1))
                .find_map(step_along)
                .filter(|(_, step)| Size::ZERO.is_at_most(step))
                .ok_or(Obstacle::Other)?;
            reached[axis] = &reached[axis] + (size - 1) * &step;
            if !(&reached[axis] + 1).is_at_most(&view_sizes[axis]) {
                let inner = view_sizes[axis].div_exact(&step);
                return Err(match inner.filter(|inner| !inner.is(1) && inner != size) {
                    Some(inner) if size.div_exact(&inner).is_some() => Obstacle::Spans {
                        axis: own_axis,
                        inner,
                    },
                    _ => Obstacle::Other,
                });
            }
            strides.push(&view.strides[axis] * step);
        }
        let is_inside = |(index, size): (&Size, &Size)| index.is(0) || (index + 1).is_at_most(size);
        if !reached.iter().zip(view_sizes).all(is_inside) {
            return Err(Obstacle::Other);
        }
        Ok(Self { offset, strides })
    }
}

impl Graph {
    /// How a view of either kind reads its operand.
    pub fn view(&self, id: NodeId) -> Option<Strided> {
        match &self.node(id).op {
            Op::RangedView(view) => Some(view.clone()),
            Op::View(view) => Some(Strided {
                offset: view.offset.into(),
                strides: view.strides.iter().map(|&stride| stride.into()).collect(),
            }),
            _ => None,
        }
    }
}
