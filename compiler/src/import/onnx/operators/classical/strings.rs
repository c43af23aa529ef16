//! Tensors of strings that all come from the file, such as class labels.
//!
//! Such a tensor holds `i64` indices into a table, and its [`DataType`] says which table. Only the
//! operators that move elements take it.

use crate::compose::{Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::TensorProto;
use crate::import::onnx::{Binding, DataType};
use crate::ir::{ElementType, Scalar, TensorType};
use crate::limits::table_len;
use crate::{Error, Result};

/// The operators whose results are elements of their first input.
const MOVES: [&str; 14] = [
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
    "ai.onnx.ml::ArrayFeatureExtractor",
];

pub(super) fn decoded(texts: &[Vec<u8>]) -> Result<Vec<String>> {
    let decode = |text: &Vec<u8>| String::from_utf8(text.clone());
    let strings: Result<_, _> = texts.iter().map(decode).collect();
    strings.map_err(|_| Error::new("a string is not UTF-8"))
}

/// The type of indices into these strings.
pub(super) fn string_type(composer: &mut Composer, strings: Vec<String>) -> Result<DataType> {
    let is_equal = |table: &Vec<String>| *table == strings;
    if let Some(known) = composer.string_tables.iter().position(is_equal) {
        return Ok(DataType::strings(known));
    }
    let tables = &mut composer.string_tables;
    let all = tables.iter().chain([&strings]).flatten();
    let bytes: usize = all.map(|string| string.len() + 1).sum();
    ensure!(
        tables.len() < 1 << 10 && bytes <= 1 << 24,
        "the model's strings are past the limit of 1024 tables or 16 MiB"
    );
    tables.push(strings);
    Ok(DataType::strings(tables.len() - 1))
}

/// The strings that a tensor of this type holds indices into.
pub(in crate::import::onnx) fn string_table(
    composer: &Composer,
    dtype: DataType,
) -> Option<&[String]> {
    Some(composer.string_tables.get(dtype.string_table()?)?)
}

pub(in crate::import::onnx) fn constant(
    composer: &mut Composer,
    tensor: &TensorProto,
    shape: &[usize],
) -> Result<Binding> {
    let ty = TensorType::new(ElementType::I64, shape);
    ensure!(
        ty.count() == tensor.strings.len(),
        "string{shape:?} cannot have {} strings",
        tensor.strings.len()
    );
    let indices = Vec::from_iter(0..table_len(ty.count())? as i64);
    let value = composer.constant(ElementType::I64, shape, &indices)?;
    let dtype = string_type(composer, decoded(&tensor.strings)?)?;
    Ok(Binding::Tensor(OnnxTensor::unpermuted(
        composer, value, dtype,
    )))
}

impl NodeContext<'_, '_> {
    pub fn has_string_input(&self) -> bool {
        let mut inputs = self.inputs.iter().flatten();
        inputs.any(|input| matches!(input, Binding::Tensor(tensor) if tensor.dtype.string_table().is_some()))
    }

    /// Imports the node over the indices in place of the strings.
    pub fn import_with_strings(mut self) -> Result<Vec<Binding>> {
        let code = self.node.code();
        let dtype = match code.as_str() {
            "Cast" if self.required_int("to")? == DataType::STRING.0.into() => {
                return Ok(vec![self.binding(0)?]);
            }
            "Concat" => self.join_string_tables()?,
            "Shape" | "Size" => {
                self.take_indices()?;
                DataType::I64
            }
            _ if MOVES.contains(&code.as_str()) => self.take_indices()?,
            _ => {
                return Err(Error::unsupported(
                    "computing with strings is not implemented",
                ));
            }
        };
        ensure_supported!(
            !self.has_string_input(),
            "only its first input can be strings"
        );

        let mut results = self.import()?;
        for result in &mut results {
            if let Binding::Tensor(tensor) = result {
                tensor.dtype = dtype;
            }
        }
        Ok(results)
    }

    /// Makes the first input plain indices, and returns the type that it had.
    fn take_indices(&mut self) -> Result<DataType> {
        match self.inputs.first_mut() {
            Some(Some(Binding::Tensor(tensor))) if tensor.dtype.string_table().is_some() => {
                Ok(std::mem::replace(&mut tensor.dtype, DataType::I64))
            }
            _ => Err(Error::new("only its first input can be strings")),
        }
    }

    /// Makes all inputs plain indices into one table, and returns the type for that.
    fn join_string_tables(&mut self) -> Result<DataType> {
        let mut joined = Vec::new();
        let mut starts: Vec<(DataType, usize)> = Vec::new();
        for position in 0..self.inputs.len() {
            let mut tensor = self.binding(position)?.tensor()?;
            let dtype = std::mem::replace(&mut tensor.dtype, DataType::I64);
            let table = string_table(self, dtype);
            let table = table.ok_or_else(|| Error::new("it mixes strings and numbers"))?;
            let known = starts.iter().find(|(other, _)| *other == dtype);
            let start = known.map_or(joined.len(), |&(_, start)| start);
            if known.is_none() {
                starts.push((dtype, start));
                joined.extend_from_slice(table);
            }
            if start > 0 {
                let moved = x(0) + Scalar::Wide(start as i64);
                tensor = self.elementwise(&[&tensor], moved, DataType::I64)?;
            }
            self.inputs[position] = Some(Binding::Tensor(tensor));
        }
        string_type(self, joined)
    }
}
