//! What a name in the file stands for.

use super::DataType;
use super::layout::OnnxTensor;
use super::sequence::Sequence;
use crate::compose::Composer;
use crate::ir::{Shape, Size};
use crate::{Error, Result};

#[derive(Clone, PartialEq)]
pub(super) enum Binding {
    Tensor(OnnxTensor),
    /// A tensor without elements, such as the `Shape` of a scalar.
    Empty(DataType, Vec<Size>),
    Sequence(Sequence),
}

impl Binding {
    pub fn empty(dtype: DataType, shape: impl Into<Shape>) -> Self {
        Self::Empty(dtype, shape.into().sizes())
    }

    pub fn tensor(self) -> Result<OnnxTensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Empty(_, shape) => Err(Error::unsupported(format!(
                "a tensor of the shape {shape:?} has no elements"
            ))),
            Self::Sequence(_) => Err(Error::unsupported("expected a tensor, found a sequence")),
        }
    }

    pub fn sequence(self) -> Result<Sequence> {
        match self {
            Self::Sequence(sequence) => Ok(sequence),
            _ => Err(Error::new("expected a sequence, found a tensor")),
        }
    }

    pub fn dtype(&self) -> DataType {
        match self {
            Self::Tensor(OnnxTensor { dtype, .. })
            | Self::Empty(dtype, _)
            | Self::Sequence(Sequence { dtype, .. }) => *dtype,
        }
    }

    /// A sequence has none.
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Tensor(tensor) => tensor.shape.clone(),
            Self::Empty(_, sizes) => sizes.iter().map(Size::extent).collect(),
            Self::Sequence(_) => Vec::new(),
        }
    }

    /// The shape in a run.
    pub fn sizes(&self, composer: &Composer) -> Vec<Size> {
        match self {
            Self::Tensor(tensor) => tensor.sizes(composer),
            Self::Empty(_, sizes) => sizes.clone(),
            Self::Sequence(_) => Vec::new(),
        }
    }

    /// Such as `f32[4,2]`.
    pub fn describe(&self, composer: &Composer) -> String {
        match self {
            Self::Sequence(sequence) => format!("sequence of {}", sequence.dtype),
            _ => format!("{}{:?}", self.dtype(), self.sizes(composer)).replace(' ', ""),
        }
    }
}
