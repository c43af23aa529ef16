//! The lists that these operators keep their parameters in, and the rows that they read.

use super::strings::decoded;
use crate::error::ensure;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::schema::{AttributeProto, TensorProto};
use crate::import::onnx::{Binding, DataType};
use crate::ir::{ElementType, Labels, Scalar, Size, Value};
use crate::{Error, Result};

/// A list that is left out is empty.
impl<'a> NodeContext<'_, 'a> {
    pub(super) fn ints(&mut self, name: &str) -> Result<&'a [i64]> {
        let attribute = self.attribute(name, AttributeProto::INTS)?;
        Ok(attribute.map_or(&[], |attribute| &attribute.ints))
    }

    pub(super) fn floats(&mut self, name: &str) -> Result<&'a [f32]> {
        let attribute = self.attribute(name, AttributeProto::FLOATS)?;
        Ok(attribute.map_or(&[], |attribute| &attribute.floats))
    }

    pub(super) fn texts(&mut self, name: &str) -> Result<&'a [Vec<u8>]> {
        let attribute = self.attribute(name, AttributeProto::TEXTS)?;
        Ok(attribute.map_or(&[], |attribute| &attribute.texts))
    }

    pub(super) fn tensor_attribute(&mut self, name: &str) -> Result<Option<&'a TensorProto>> {
        let attribute = self.attribute(name, AttributeProto::TENSOR)?;
        Ok(attribute.and_then(|attribute| attribute.tensor.as_deref()))
    }

    pub(super) fn tensor_numbers(&mut self, tensor: &TensorProto) -> Result<Vec<Scalar>> {
        let Binding::Tensor(tensor) = self.importer.constant(tensor)? else {
            return Ok(Vec::new());
        };
        tensor.dtype.element()?;
        let numbers = self.constant_values(&tensor)?;
        numbers.ok_or_else(|| Error::new("a tensor among its attributes is too large"))
    }

    /// The numbers of a tensor.
    pub(super) fn doubles(&mut self, name: &str) -> Result<Vec<f64>> {
        let Some(tensor) = self.tensor_attribute(name)? else {
            return Ok(Vec::new());
        };
        let numbers = self.tensor_numbers(tensor)?;
        Ok(numbers.into_iter().map(f64::from).collect())
    }

    /// A list of floats, which a tensor may give in a higher precision.
    pub(super) fn floats_or_tensor(&mut self, name: &str) -> Result<Vec<f64>> {
        let floats = self.floats(name)?;
        let mut doubles = self.doubles(&format!("{name}_as_tensor"))?;
        ensure!(
            floats.is_empty() || doubles.is_empty(),
            "it has both {name} and {name}_as_tensor"
        );
        doubles.extend(floats.iter().map(|&float| f64::from(float)));
        Ok(doubles)
    }

    /// `integers` names the attribute for labels that are no strings.
    pub(super) fn class_labels(&mut self, integers: &str) -> Result<Labels> {
        match (self.texts("classlabels_strings")?, self.ints(integers)?) {
            ([], []) => Err(Error::new("it has no class labels")),
            (strings, []) => Ok(Labels::Strings(decoded(strings)?)),
            ([], integers) => Ok(Labels::Integers(integers.to_vec())),
            _ => Err(Error::new("it has class labels of two types")),
        }
    }

    /// The first input as `[rows, features]` of this type. A vector is one row.
    pub(super) fn feature_rows(&mut self, element: ElementType) -> Result<Value> {
        let value = self.input(0)?.file_order_value(self)?;
        let mut sizes = self.sizes(value);
        if sizes.len() == 1 {
            sizes.insert(0, Size::ONE);
        }
        ensure!(sizes.len() == 2, "its input must have 1 or 2 dimensions");
        if sizes[1].is_ranged() {
            return Err(sizes[1].refusal("the number of its features"));
        }
        let rows = self.reshape(value, sizes)?;
        self.cast(rows, element)
    }

    /// `f64` if the first input is, and else `f32`.
    pub(super) fn float_type(&mut self) -> Result<ElementType> {
        Ok(match self.binding(0)?.dtype() {
            DataType::F64 => ElementType::F64,
            _ => ElementType::F32,
        })
    }

    /// A constant of one axis, of `f32` or `f64`.
    pub(super) fn float_vector(&mut self, element: ElementType, numbers: &[f64]) -> Result<Value> {
        let doubles = self.constant(ElementType::F64, &[numbers.len()], numbers)?;
        self.cast(doubles, element)
    }
}

/// Fails unless a list has the length that the others imply.
pub(super) fn check_len<T>(name: &str, list: &[T], expected: usize) -> Result<()> {
    ensure!(
        list.len() == expected,
        "its {name} needs {expected} items, not {}",
        list.len()
    );
    Ok(())
}

/// A number that picks one of `len` things.
pub(super) fn index(what: &str, number: i64, len: usize) -> Result<usize> {
    ensure!(
        (0..len as i64).contains(&number),
        "there is no {what} {number} among {len}"
    );
    Ok(number as usize)
}
