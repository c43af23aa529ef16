//! Carries ranges from operands to results, and notes what a run's sizes have to satisfy.

use super::{Composer, column_shape, x};
use crate::error::ensure;
use crate::ir::{
    Data, ElementType, Graph, NodeId, Op, Requirement, Scalar, Shape, Size, Strided, TensorType,
    Value, check_at_greatest, result_sizes,
};
use crate::{Error, Result};

/// Each is a comparison in every run.
const MAX_REQUIREMENTS: usize = 1024;

impl Composer {
    /// Makes a run fail unless `small` is at most `large`. It is an error now if every run would.
    pub fn require_at_most(
        &mut self,
        small: &Size,
        large: &Size,
        reason: &dyn Fn() -> String,
    ) -> Result<()> {
        let margin = (large - small) * Size::product(&self.conditions);
        let requirements = &mut self.graph.requirements;
        if requirements.iter().any(|known| known.margin == margin) || small.is_at_most(large) {
            return Ok(());
        }
        ensure!(!(large + 1).is_at_most(small), "{}", reason());
        if requirements.len() == MAX_REQUIREMENTS || !margin.is_moderate() {
            return Err(Error::unsupported(
                "its sizes are past the limit on their conditions",
            ));
        }
        requirements.push(Requirement {
            margin,
            layer: self.name.clone(),
            reason: reason(),
        });
        Ok(())
    }

    pub fn require_at_least(&mut self, size: &Size, least: impl Into<Size>) -> Result<()> {
        let least = least.into();
        self.require_at_most(&least, size, &|| {
            format!("the size {size} must be at least {least}")
        })
    }

    pub fn require_equal(&mut self, a: &Size, b: &Size) -> Result<()> {
        // No build should take a range, and then run at only one of its sizes.
        if a.is_ranged() != b.is_ranged() && !(a.is_at_most(b) && b.is_at_most(a)) {
            let (ranged, fixed) = if a.is_ranged() { (a, b) } else { (b, a) };
            return Err(ranged.refusal(&format!("its size of {fixed}")));
        }
        let reason = || format!("the sizes {a} and {b} must be equal");
        self.require_at_most(a, b, &reason)?;
        self.require_at_most(b, a, &reason)
    }

    /// Adds what each node's sizes have to satisfy, for a graph that was not built here. It leaves out
    /// branches, which a run need not take.
    pub fn require_workable_sizes(&mut self, graph: &Graph) -> Result<()> {
        for id in graph.node_ids() {
            let node = graph.node(id);
            self.name.clone_from(&node.name);
            for size in node.results.iter().flat_map(TensorType::sizes) {
                self.require_at_least(&size, 0)?;
            }
            let types = graph.port_types(id);
            let (operands, results) = types.split_at(types.len() - node.results.len());
            if !node.op.is_sink() {
                for (size, least) in least_sizes(&node.op, operands, results) {
                    self.require_at_least(&size, least)?;
                }
            }
            if let Op::Loop(repeated) = &node.op {
                if let Some(count) = repeated.trips.size() {
                    self.require_at_least(count, 0)?;
                }
                self.require_workable_sizes(&repeated.body.0)?;
            }
        }
        Ok(())
    }

    /// Gives the results of a new node the sizes that follow from its operands.
    pub(super) fn infer_sizes(&mut self, id: NodeId) -> Result<()> {
        check_at_greatest(&self.graph, id)?;
        let op = &self.graph.node(id).op;
        let types = self.graph.port_types(id);
        let operands = &types[..self.graph.operands(id).len()];
        let mut inferred = Vec::new();
        for result in self.graph.results(id) {
            let ty = self.graph.ty(result);
            let sized = result_sizes(op, operands, ty).map(|sizes| ty.reshaped(sizes));
            inferred.extend(
                sized
                    .filter(|sized| sized.shape == ty.shape)
                    .map(|sized| (result, sized)),
            );
        }

        let results = Vec::from_iter(inferred.iter().map(|(_, ty)| ty));
        for (size, least) in least_sizes(op, operands, &results) {
            self.require_at_least(&size, least)?;
        }
        for (result, ty) in inferred {
            self.graph.set_type(result, ty);
        }
        Ok(())
    }

    /// Refuses a value with a range, on behalf of `what`.
    pub fn check_fixed(&self, value: Value, what: &str) -> Result<()> {
        let ty = self.graph.ty(value);
        if ty.is_ranged() {
            return Err(ty.element_count().refusal(what));
        }
        Ok(())
    }

    /// Refuses a list of numbers that follow a range, on behalf of `what`.
    pub fn check_fixed_numbers(&mut self, list: Value, what: &str) -> Result<()> {
        let sizes = self.known_sizes(list).unwrap_or_default();
        match sizes.iter().find(|size| size.is_ranged()) {
            Some(ranged) => Err(ranged.refusal(what)),
            None => Ok(()),
        }
    }

    /// The same elements with other sizes, for which a run must have as many.
    pub fn reinterpreted(&mut self, value: Value, sizes: &[Size]) -> Result<Value> {
        self.ty(value).reshaped(sizes).check()?;
        let count = self.graph.ty(value).element_count();
        if count == Size::product(sizes) {
            return self.reshape(value, sizes);
        }
        self.require_equal(&count, &Size::product(sizes))?;
        self.read(value, Strided::dense(sizes), sizes)
    }

    /// The value with a size along one axis that a run must have there already.
    pub fn with_size(&mut self, value: Value, axis: usize, size: &Size) -> Result<Value> {
        let mut sizes = self.sizes(value);
        if sizes[axis] == *size {
            return Ok(value);
        }
        self.require_equal(&sizes[axis], size)?;
        sizes[axis] = size.clone();
        self.read(value, Strided::dense(&sizes), &sizes)
    }

    /// Gives values that are to broadcast one size along each axis where some are ranged. `skipped`
    /// gives an axis of a value, by its position, that takes no part.
    pub fn matched(
        &mut self,
        values: &[Value],
        skipped: &dyn Fn(usize) -> Option<usize>,
    ) -> Result<Vec<Value>> {
        let mut values = values.to_vec();
        if !values.iter().any(|&value| self.graph.ty(value).is_ranged()) {
            return Ok(values);
        }
        for from_end in 1..=crate::ir::MAX_RANK {
            let mut axes = Vec::new();
            for (position, &value) in values.iter().enumerate() {
                let ty = self.graph.ty(value);
                if let Some(axis) = ty.shape.len().checked_sub(from_end)
                    && ty.shape[axis] != 1
                    && skipped(position) != Some(axis)
                {
                    axes.push((position, axis, ty.size(axis)));
                }
            }
            let simplest = axes
                .iter()
                .map(|(.., size)| size)
                .min_by_key(|size| (size.is_ranged(), size.complexity()));
            let Some(common) = simplest.cloned() else {
                continue;
            };
            for (position, axis, size) in axes {
                if size.is_ranged() {
                    values[position] = self.with_size(values[position], axis, &common)?;
                }
            }
        }
        Ok(values)
    }

    /// A tensor of integers. It is a constant if all are fixed.
    pub fn size_tensor(
        &mut self,
        element: ElementType,
        shape: impl Into<Shape>,
        sizes: Vec<Size>,
    ) -> Result<Value> {
        let ty = TensorType::new(element, shape);
        if sizes.iter().any(Size::is_ranged) {
            return self.add(Op::Sizes(sizes), &[], ty);
        }
        let numbers = sizes
            .iter()
            .map(|size| Scalar::integer(element.domain(), size.at_greatest()));
        self.add(Op::Constant(Data::from_scalars(element, numbers)), &[], ty)
    }

    /// An `i32` scalar.
    pub fn size_scalar(&mut self, size: &Size) -> Result<Value> {
        self.size_tensor(ElementType::I32, [], vec![size.clone()])
    }

    /// The numbers from a start up to a limit in steps, if the start or the limit is a ranged size.
    pub fn sized_range(&mut self, bounds: [Value; 3]) -> Result<Option<Value>> {
        let known = bounds.map(|bound| self.known_sizes(bound).unwrap_or_default());
        let [[start], [limit], [step]] = known.each_ref().map(Vec::as_slice) else {
            return Ok(None);
        };
        let is_sized = (start.is_ranged() || limit.is_ranged())
            && known.iter().flatten().all(Size::is_moderate);
        let Some(step) = step.fixed().filter(|&step| step != 0 && is_sized) else {
            return Ok(None);
        };
        let len = ((limit - start) * step.signum())
            .div_ceil(step.abs())
            .most(&Size::ZERO);
        let len = self.as_extent(&len)?;
        let element = self.element(bounds[0]);
        let counts = self.count_up_to(&len, 0)?;
        let counts = self.cast(counts, element)?;
        let step = Scalar::integer(element.domain(), step);
        self.map(&[counts, bounds[0]], x(0) * step + x(1), element)
            .map(Some)
    }

    /// 0, 1, 2 and so on as `i32`, followed by `inner` axes of 1 for broadcasting.
    pub fn count_up_to(&mut self, len: &Size, inner: usize) -> Result<Value> {
        let table = self.table(0..crate::limits::table_len(len.extent())? as i32, inner)?;
        let mut sizes = Shape::from(column_shape(1, inner)).sizes();
        sizes[0] = len.clone();
        self.read(table, Strided::dense(&sizes), &sizes)
    }
}

/// Sizes of a node, each with the least that it can work with. A run skips a node whose results have
/// no elements, and what only moves elements takes any number.
fn least_sizes(op: &Op, operands: &[&TensorType], results: &[&TensorType]) -> Vec<(Size, Size)> {
    let sizes_from = |first_axis: usize| {
        let types = operands.iter().chain(results);
        Vec::from_iter(types.flat_map(|ty| ty.sizes().into_iter().skip(first_axis)))
    };
    let (always, unless_skipped) = match op {
        Op::Input | Op::State(_) | Op::Reshape | Op::Retype => return Vec::new(),
        Op::RangedView(_) | Op::Concat { .. } => return Vec::new(),
        Op::Loop(_) | Op::If(_) | Op::Positions | Op::SelectBoxes => return Vec::new(),
        Op::UpdateSlice { axis } => {
            return vec![(operands[0].size(*axis), operands[1].size(*axis))];
        }
        Op::Map(expr) => {
            let picked =
                |(index, ty): (usize, &&TensorType)| Some(ty.size(expr.picked_axis(index)?));
            (
                Vec::new(),
                operands.iter().enumerate().filter_map(picked).collect(),
            )
        }
        // Another step may rely on the border that one of these writes.
        Op::Conv(_) | Op::Pool(_) | Op::Border { .. } => (sizes_from(1), sizes_from(0)),
        Op::Attention(_) => (sizes_from(0), Vec::new()),
        _ => (Vec::new(), sizes_from(0)),
    };
    let mut least = Vec::from_iter(always.into_iter().map(|size| (size, Size::ONE)));
    let count = results.first().map_or(Size::ONE, |ty| ty.element_count());
    for size in unless_skipped
        .into_iter()
        .filter(|size| size.bounds()[0] < 1)
    {
        if !Size::ZERO.is_at_most(&size) {
            least.push((size, Size::ONE));
        } else if count.div_exact(&size).is_none() {
            least.push((size, count.least(&Size::ONE)));
        }
    }
    least
}
