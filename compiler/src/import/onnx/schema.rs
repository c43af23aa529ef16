//! The messages and fields of `onnx.proto` that nnbake reads.

use std::ops::Range;

use super::wire::{Field, Message};
use crate::Result;

#[derive(Default)]
pub(in crate::import) struct ModelProto {
    pub(super) graph: Option<GraphProto>,
    pub(super) opsets: Vec<OpsetProto>,
    pub(super) functions: Vec<FunctionProto>,
}

impl Message for ModelProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            7 => field.merge_into(self.graph.get_or_insert_default())?,
            8 => self.opsets.push(field.message()?),
            25 => self.functions.push(field.message()?),
            _ => {}
        }
        Ok(())
    }
}

/// `OperatorSetIdProto`.
#[derive(Default)]
pub(super) struct OpsetProto {
    pub domain: String,
    pub version: i64,
}

impl Message for OpsetProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => self.domain = field.string()?,
            2 => self.version = field.int64()?,
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct FunctionProto {
    pub name: String,
    pub domain: String,
    pub overload: String,
    /// Its inputs, outputs and nodes.
    pub graph: GraphProto,
    /// The attributes that a call may leave out.
    pub defaults: Vec<AttributeProto>,
    pub opsets: Vec<OpsetProto>,
}

impl Message for FunctionProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        let port = || field.string().map(|name| ValueInfoProto { name, ty: None });
        match field.number {
            1 => self.name = field.string()?,
            4 => self.graph.inputs.push(port()?),
            5 => self.graph.outputs.push(port()?),
            7 => self.graph.nodes.push(field.message()?),
            9 => self.opsets.push(field.message()?),
            10 => self.domain = field.string()?,
            11 => self.defaults.push(field.message()?),
            12 => self.graph.value_info.push(field.message()?),
            13 => self.overload = field.string()?,
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct GraphProto {
    pub nodes: Vec<NodeProto>,
    pub initializers: Vec<TensorProto>,
    pub inputs: Vec<ValueInfoProto>,
    pub outputs: Vec<ValueInfoProto>,
    /// The declared types of intermediate tensors.
    pub value_info: Vec<ValueInfoProto>,
    pub has_sparse_initializers: bool,
}

impl Message for GraphProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => self.nodes.push(field.message()?),
            5 => self.initializers.push(field.message()?),
            11 => self.inputs.push(field.message()?),
            12 => self.outputs.push(field.message()?),
            13 => self.value_info.push(field.message()?),
            15 => {
                field.bytes()?;
                self.has_sparse_initializers = true;
            }
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct NodeProto {
    /// An empty name stands for an optional input that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub name: String,
    pub operator: String,
    pub attributes: Vec<AttributeProto>,
    pub domain: String,
    /// Tells apart the model's functions of one name.
    pub overload: String,
}

impl Message for NodeProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => self.inputs.push(field.string()?),
            2 => self.outputs.push(field.string()?),
            3 => self.name = field.string()?,
            4 => self.operator = field.string()?,
            5 => self.attributes.push(field.message()?),
            7 => self.domain = field.string()?,
            8 => self.overload = field.string()?,
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct AttributeProto {
    pub name: String,
    pub float: f32,
    pub int: i64,
    pub text: Vec<u8>,
    pub tensor: Option<Box<TensorProto>>,
    pub graph: Option<Box<GraphProto>>,
    pub floats: Vec<f32>,
    pub ints: Vec<i64>,
    pub texts: Vec<Vec<u8>>,
    /// Which of the fields above holds the value: one of the constants below.
    pub ty: i32,
    /// In a function: the attribute of the call that has the value. Empty if this one has it.
    pub reference: String,
}

impl Message for AttributeProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => self.name = field.string()?,
            2 => self.float = field.float()?,
            3 => self.int = field.int64()?,
            4 => self.text = field.bytes()?.to_vec(),
            5 => field.merge_into(self.tensor.get_or_insert_default().as_mut())?,
            6 => field.merge_into(self.graph.get_or_insert_default().as_mut())?,
            7 => field.append_floats(&mut self.floats)?,
            8 => field.append_int64s(&mut self.ints)?,
            9 => self.texts.push(field.bytes()?.to_vec()),
            20 => self.ty = field.int32()?,
            21 => self.reference = field.string()?,
            _ => {}
        }
        Ok(())
    }
}

impl AttributeProto {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const TEXT: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const TEXTS: i32 = 8;
}

#[derive(Default)]
pub(super) struct TensorProto {
    pub shape: Vec<i64>,
    pub dtype: i32,
    pub floats: Vec<f32>,
    /// One entry for each element of 8 to 32 bits, or for each byte of narrower elements.
    pub ints: Vec<i32>,
    pub strings: Vec<Vec<u8>>,
    pub longs: Vec<i64>,
    pub name: String,
    /// Where `raw_data` is in the file.
    pub raw: Option<Range<usize>>,
    pub doubles: Vec<f64>,
    pub external: Vec<EntryProto>,
    pub is_external: bool,
}

impl Message for TensorProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => field.append_int64s(&mut self.shape)?,
            2 => self.dtype = field.int32()?,
            4 => field.append_floats(&mut self.floats)?,
            5 => field.append_int32s(&mut self.ints)?,
            6 => self.strings.push(field.bytes()?.to_vec()),
            7 => field.append_int64s(&mut self.longs)?,
            8 => self.name = field.string()?,
            9 => self.raw = Some(field.byte_range()?),
            10 => field.append_doubles(&mut self.doubles)?,
            13 => self.external.push(field.message()?),
            14 => self.is_external = field.int64()? != 0,
            _ => {}
        }
        Ok(())
    }
}

/// `StringStringEntryProto`.
#[derive(Default)]
pub(super) struct EntryProto {
    pub key: String,
    pub value: String,
}

impl Message for EntryProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => self.key = field.string()?,
            2 => self.value = field.string()?,
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct ValueInfoProto {
    pub name: String,
    pub ty: Option<TypeProto>,
}

impl Message for ValueInfoProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => self.name = field.string()?,
            2 => field.merge_into(self.ty.get_or_insert_default())?,
            _ => {}
        }
        Ok(())
    }
}

/// Sequences, maps and optionals have no `tensor`.
#[derive(Default)]
pub(super) struct TypeProto {
    pub tensor: Option<TensorTypeProto>,
}

impl Message for TypeProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        if field.number == 1 {
            field.merge_into(self.tensor.get_or_insert_default())?;
        }
        Ok(())
    }
}

/// `TypeProto.OnnxTensor`.
#[derive(Default)]
pub(super) struct TensorTypeProto {
    pub dtype: i32,
    pub shape: Option<ShapeProto>,
}

impl Message for TensorTypeProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => self.dtype = field.int32()?,
            2 => field.merge_into(self.shape.get_or_insert_default())?,
            _ => {}
        }
        Ok(())
    }
}

/// `TensorShapeProto`.
#[derive(Default)]
pub(super) struct ShapeProto {
    pub dimensions: Vec<DimensionProto>,
}

impl Message for ShapeProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        if field.number == 1 {
            self.dimensions.push(field.message()?);
        }
        Ok(())
    }
}

/// `TensorShapeProto.Dimension`.
#[derive(Default)]
pub(super) struct DimensionProto {
    pub extent: Option<i64>,
    pub name: String,
}

impl Message for DimensionProto {
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()> {
        match field.number {
            1 => self.extent = Some(field.int64()?),
            2 => self.name = field.string()?,
            _ => {}
        }
        Ok(())
    }
}

impl NodeProto {
    /// Whether ONNX itself defines it, in the main domain or another such as `ai.onnx.ml`.
    pub fn has_standard_domain(&self) -> bool {
        self.is_standard()
            || self.domain.starts_with("ai.onnx.ml")
            || self.domain.starts_with("ai.onnx.preview")
    }

    pub fn is_standard(&self) -> bool {
        is_standard(&self.domain)
    }

    /// Such as `Conv`, or `com.example::Mel` outside the standard domain.
    pub fn code(&self) -> String {
        if self.is_standard() {
            self.operator.clone()
        } else {
            format!("{}::{}", self.domain, self.operator)
        }
    }

    /// The node's name, or that of its first output if it has none.
    pub fn label(&self) -> &str {
        match self.outputs.first() {
            Some(output) if self.name.is_empty() => output,
            _ => &self.name,
        }
    }
}

pub(super) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl ValueInfoProto {
    pub fn declared(&self) -> Option<&TensorTypeProto> {
        self.ty.as_ref()?.tensor.as_ref()
    }

    /// The declared shape, unless any of it is open.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.dimensions()?
            .iter()
            .map(DimensionProto::fixed)
            .collect()
    }

    pub fn dimensions(&self) -> Option<&[DimensionProto]> {
        Some(&self.declared()?.shape.as_ref()?.dimensions)
    }
}

impl DimensionProto {
    /// The extent, unless it is open. Some exporters write -1 for an open one.
    pub fn fixed(&self) -> Option<usize> {
        self.extent?.try_into().ok()
    }
}
