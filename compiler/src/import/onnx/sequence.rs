//! A sequence of tensors, whose length is known at build time.

use std::rc::Rc;

use super::DataType;
use super::layout::{OnnxTensor, aligned};
use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::ir::NodeId;
use crate::ir::Size;
use crate::{Error, Result};

/// Each change copies the list, so the time to build one grows with the square of this.
const MAX_STACKS: usize = 4096;

#[derive(Clone, PartialEq)]
pub(super) struct Sequence {
    pub dtype: DataType,
    /// Present in a loop's body for a sequence that the loop carries. The items from before the
    /// iteration are not in `stacks`, so the body can only append.
    pub carried_by: Option<CarriedBy>,
    /// Each is one or more items along a new first axis. A split or a loop makes many at once.
    stacks: Vec<Rc<OnnxTensor>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct CarriedBy {
    /// Where the loop's nodes start.
    pub start: NodeId,
    /// Among the loop's values.
    pub position: usize,
}

impl Sequence {
    pub fn new(dtype: DataType) -> Self {
        Self {
            dtype,
            carried_by: None,
            stacks: Vec::new(),
        }
    }

    /// Appends each slice of a tensor along its first axis.
    pub fn extend(&mut self, stack: OnnxTensor) -> Result<()> {
        ensure!(
            stack.dtype == self.dtype,
            "a sequence of {} cannot hold {}",
            self.dtype,
            stack.dtype
        );
        ensure_supported!(
            self.stacks.len() < MAX_STACKS,
            "a sequence is past the limit of {MAX_STACKS} insertions"
        );
        self.stacks.push(Rc::new(stack));
        Ok(())
    }

    pub fn push(&mut self, composer: &mut Composer, item: &OnnxTensor) -> Result<()> {
        self.extend(item.with_rank(composer, item.rank() + 1)?)
    }

    /// Its stacks, unless items before them are unknown.
    pub fn stacks(&self) -> Result<&[Rc<OnnxTensor>]> {
        ensure_supported!(
            self.carried_by.is_none(),
            "a loop that is not unrolled can only append to a sequence"
        );
        Ok(&self.stacks)
    }

    pub fn len(&self) -> Result<usize> {
        Ok(self.stacks()?.iter().map(|stack| stack.shape[0]).sum())
    }

    /// Appends the items of `other` at these positions.
    pub fn append_part(
        &mut self,
        composer: &mut Composer,
        other: &Self,
        positions: std::ops::Range<usize>,
    ) -> Result<()> {
        let mut first = 0;
        for stack in other.stacks()? {
            let len = stack.shape[0];
            let start = positions.start.saturating_sub(first).min(len);
            let end = positions.end.saturating_sub(first).min(len);
            first += len;
            if start < end {
                let part = composer.slice(stack.value, stack.value_axis(0), start..end)?;
                self.extend(stack.with_value(composer, part))?;
            }
        }
        Ok(())
    }

    /// Its known items as one stack, or `None` if there are none. They need one shape.
    pub fn stacked(&self, composer: &mut Composer) -> Result<Option<OnnxTensor>> {
        if self.stacks.is_empty() {
            return Ok(None);
        }
        let stacks: Vec<_> = self.stacks.iter().map(|stack| &**stack).collect();
        joined(composer, &stacks, 0).map(Some)
    }
}

/// The concatenation of tensors that are stored alike.
pub(super) fn joined(
    composer: &mut Composer,
    parts: &[&OnnxTensor],
    axis: usize,
) -> Result<OnnxTensor> {
    let Some(&lead) = parts.first() else {
        return Err(Error::unsupported("its result has no elements"));
    };
    for part in parts {
        let [sizes, lead_sizes] = [part, &lead].map(|tensor| tensor.sizes(composer));
        // Ranged sizes that differ have to be equal in a run.
        let may_differ = |size: &Size, other: &Size| size.is_ranged() && !other.is(1);
        let agrees = |own: usize| {
            let [a, b] = [&sizes[own], &lead_sizes[own]];
            own == axis || a == b || may_differ(a, b) || may_differ(b, a)
        };
        ensure!(
            part.rank() == lead.rank() && (0..lead.rank()).all(agrees) && part.dtype == lead.dtype,
            "its inputs cannot be joined along axis {axis}"
        );
    }
    let (values, order) = aligned(composer, parts)?;
    let like = OnnxTensor {
        order,
        ..lead.clone()
    };
    let value = composer.concat(&values, like.value_axis(axis))?;
    Ok(like.with_value(composer, value))
}
