use std::fmt;
use std::sync::Arc;

use super::parameter::write_settings;
use super::{Constant, Extension, Kind, Member, Parameter, Setting, TypeDefinition};
use crate::Result;
use crate::error::ensure_supported;
use crate::ir::TensorType;

/// An extension's operand type, with a value for each of its parameters.
#[derive(Clone, PartialEq)]
pub struct Operand {
    pub extension: Arc<Extension>,
    index: usize,
    pub parameters: Vec<Constant>,
}

impl Operand {
    pub(crate) fn new((extension, index): Member, settings: &[Setting]) -> Result<Self> {
        let parameters = Parameter::resolve(
            &extension.manifest.types[index].parameters,
            settings,
            "parameter",
        )?;
        Ok(Self {
            extension,
            index,
            parameters,
        })
    }

    pub fn ty(&self) -> &TypeDefinition {
        &self.extension.manifest.types[self.index]
    }

    pub(crate) fn shaped(self, shape: Vec<usize>) -> TensorType {
        let mut ty = TensorType::new(self.ty().element, shape);
        ty.extension = Some(self);
        ty
    }

    /// The type of a tensor with this shape in a model file. There, the numbers within one element
    /// make up the last dimension.
    pub(crate) fn stored_as(self, mut shape: Vec<usize>) -> Result<TensorType> {
        let width = self.ty().width();
        if width > 1 && shape != [1] {
            ensure_supported!(
                shape.pop() == Some(width),
                "its last dimension must be {width}"
            );
        }
        if self.ty().kind == Kind::Scalar && shape.iter().all(|&extent| extent == 1) {
            shape.clear();
        }
        Ok(self.shaped(shape))
    }

    /// The parameters named `scale` and `zero_point`, which model files know as quantization.
    pub fn affine(&self) -> Option<(f64, i128)> {
        let named = |name| {
            let index = self
                .ty()
                .parameters
                .iter()
                .position(|parameter| parameter.name == name)?;
            Some(&self.parameters[index])
        };
        match (named("scale")?, named("zero_point")?) {
            (&Constant::Float(scale), &Constant::Int(zero_point)) => Some((scale, zero_point)),
            _ => None,
        }
    }
}

/// Such as `com.example.fibonacci::TENSOR_QUANT64_ASYMM(scale=0.5, zero_point=10)`.
impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}", self.extension.manifest.name, self.ty().name)?;
        write_settings(f, &self.ty().parameters, &self.parameters)
    }
}

impl fmt::Debug for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
