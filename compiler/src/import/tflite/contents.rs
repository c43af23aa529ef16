//! What a tensor of the file stands for.

use super::Variable;
use crate::ir::Size;
use crate::ir::Value;
use crate::{Error, Result};

#[derive(Clone, PartialEq)]
pub(super) enum Contents {
    Value(Value),
    /// A tensor without elements, and its shape. Loops start their lists with one.
    Empty(Vec<usize>),
    /// Floats with one more axis, for the real and the imaginary part.
    Complex(Value),
    Resource(Variable),
    List(TensorList),
    /// In a loop's body: a slice whose length is only known at run time.
    OpenSlice(OpenSlice),
}

/// One of TensorFlow's lists, whose items all have one shape.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TensorList {
    pub len: usize,
    /// Along a first axis. They are all zeros while this is `None`, and their type is not known.
    pub items: Option<Value>,
}

/// All of `whole` on one side of an index along its first axis. The converter writes an item into a
/// list by joining those before it, the item, and those after it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct OpenSlice {
    pub whole: Value,
    /// An `i32` scalar.
    pub index: Value,
    /// Whether it ends before the index, or else starts there.
    pub is_head: bool,
}

impl Contents {
    pub fn value(&self) -> Result<Value> {
        match self {
            Self::Value(value) => Ok(*value),
            Self::Empty(shape) => Err(Error::new(format!(
                "a tensor of the shape {shape:?} has no elements"
            ))),
            Self::Complex(_) => Err(Error::unsupported("it cannot take complex numbers")),
            Self::Resource(_) => Err(Error::new(
                "expected a tensor, found the handle of a variable",
            )),
            Self::List(_) => Err(Error::unsupported("expected a tensor, found a list")),
            Self::OpenSlice(_) => Err(Error::unsupported(
                "it reads a slice whose shape depends on the data",
            )),
        }
    }

    /// The value in it that a loop or a branch can pass on, if there is one.
    pub fn value_mut(&mut self) -> Option<&mut Value> {
        match self {
            Self::Value(value) => Some(value),
            Self::List(list) => list.items.as_mut(),
            _ => None,
        }
    }

    /// The same as [`Self::value_mut`], to read.
    pub fn inner_value(&self) -> Option<Value> {
        self.clone().value_mut().copied()
    }
}

/// Whether a tensor of these sizes is [`Contents::Empty`], which has a fixed shape.
pub(super) fn is_always_empty(sizes: &[Size]) -> Result<bool> {
    let is_empty = sizes.contains(&Size::ZERO);
    match sizes.iter().find(|size| size.is_ranged()) {
        Some(ranged) if is_empty => Err(ranged.refusal("a tensor without elements")),
        _ => Ok(is_empty),
    }
}
