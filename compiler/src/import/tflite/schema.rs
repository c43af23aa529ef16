//! The parts of TFLite's schema that nnbake reads. Numbers are positions of fields in `schema.fbs`.

use std::cell::Cell;

use super::table::{Table, damaged};
use crate::Result;
use crate::error::ensure_supported;
use crate::limits::{check_operators, shortened};

pub(super) struct Model<'a> {
    pub codes: Vec<OperatorCode>,
    pub subgraphs: Vec<Table<'a>>,
    pub buffers: Vec<&'a [u8]>,
    pub signatures: Vec<Signature>,
}

impl<'a> Model<'a> {
    pub fn read(file: &'a [u8], allowance: &'a Cell<usize>) -> Result<Self> {
        let root = Table::root(file, allowance)?;
        let version: u32 = root.get(0)?;
        ensure_supported!(
            version == 3,
            "the file has schema version {version}, and nnbake reads version 3"
        );
        Ok(Self {
            codes: root.each(1, OperatorCode::read)?,
            subgraphs: root.tables(2)?,
            buffers: root.each(4, |buffer| read_buffer(buffer, file))?,
            signatures: root.each(7, Signature::read)?,
        })
    }
}

/// A buffer holds its data, or points to it behind the FlatBuffer. Offsets 0 and 1 mean neither.
fn read_buffer<'a>(buffer: Table<'a>, file: &'a [u8]) -> Result<&'a [u8]> {
    let (offset, size): (u64, u64) = (buffer.get(1)?, buffer.get(2)?);
    if offset <= 1 {
        return buffer.get(0);
    }
    let outside = || {
        file.get(usize::try_from(offset).ok()?..)?
            .get(..usize::try_from(size).ok()?)
    };
    outside().ok_or_else(damaged)
}

pub(super) struct OperatorCode {
    pub builtin: i32,
    pub custom: String,
}

impl OperatorCode {
    fn read(table: Table<'_>) -> Result<Self> {
        // Old files fill only the first, 8-bit field. New ones put at most 127 there.
        Ok(Self {
            builtin: i32::from(table.get::<i8>(0)?).max(table.get(3)?),
            custom: table.text(1)?,
        })
    }
}

pub(super) struct Signature {
    /// The name and the tensor of each port.
    pub inputs: Vec<(String, u32)>,
    pub outputs: Vec<(String, u32)>,
    pub key: String,
    pub subgraph: u32,
}

impl Signature {
    fn read(table: Table<'_>) -> Result<Self> {
        let ports = |field| table.each(field, |port| Ok((port.text(0)?, port.get(1)?)));
        Ok(Self {
            inputs: ports(0)?,
            outputs: ports(1)?,
            key: table.text(2)?,
            subgraph: table.get(4)?,
        })
    }
}

pub(super) struct Subgraph<'a> {
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub operators: Vec<Operator<'a>>,
}

impl<'a> Subgraph<'a> {
    pub fn read(table: Table<'a>) -> Result<Self> {
        check_operators(table.tables(3)?.len())?;
        Ok(Self {
            tensors: table.each(0, Tensor::read)?,
            inputs: table.numbers(1)?,
            outputs: table.numbers(2)?,
            operators: table.each(3, Operator::read)?,
        })
    }
}

pub(super) struct Tensor {
    pub shape: Vec<i32>,
    pub type_code: u8,
    pub buffer: u32,
    pub name: String,
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub quantized_axis: i32,
    /// Like `shape`, with -1 for dimensions that the converter left open. Often absent.
    pub shape_signature: Vec<i32>,
    pub is_variable: bool,
    pub sparsity: Option<Sparsity>,
    /// What is special about it, where nnbake does not implement that.
    pub peculiarity: Option<&'static str>,
}

impl Tensor {
    fn read(table: Table<'_>) -> Result<Self> {
        let (scales, zero_points, details, quantized_axis) = match table.table(4)? {
            Some(q) => (q.numbers(2)?, q.numbers(3)?, q.get::<u8>(4)?, q.get(6)?),
            None => Default::default(),
        };
        let peculiarities = [
            (details != 0, "has blockwise or custom quantization"),
            (table.get::<u32>(10)? != 0, "is stored in another file"),
        ];
        Ok(Self {
            shape: table.numbers(0)?,
            type_code: table.get(1)?,
            buffer: table.get(2)?,
            name: shortened(&table.text(3)?, true).to_owned(),
            scales,
            zero_points,
            quantized_axis,
            shape_signature: table.numbers(7)?,
            is_variable: table.get(5)?,
            sparsity: table.table(6)?.map(Sparsity::read).transpose()?,
            peculiarity: peculiarities
                .into_iter()
                .find_map(|(present, what)| present.then_some(what)),
        })
    }
}

pub(super) struct Sparsity {
    /// The axes from the outermost in. Those past the tensor's rank are within a block.
    pub order: Vec<i32>,
    /// The axis that each axis of a block divides.
    pub blocked: Vec<i32>,
    pub dimensions: Vec<Dimension>,
}

pub(super) enum Dimension {
    Dense(usize),
    /// The indices that are present. Those of row `n` are from `segments[n]` up to `segments[n + 1]`.
    Compressed {
        segments: Vec<usize>,
        indices: Vec<usize>,
    },
}

impl Sparsity {
    fn read(table: Table<'_>) -> Result<Self> {
        // Each list is a union of tables, for `i32`, `u16` and `u8`.
        let list = |table: Table<'_>, field: usize| -> Result<Vec<usize>> {
            let inner = table.table(field + 1)?.ok_or_else(damaged)?;
            Ok(match table.get::<u8>(field)? {
                1 => inner
                    .numbers::<u32>(0)?
                    .into_iter()
                    .map(|index| index as usize)
                    .collect(),
                2 => inner
                    .numbers::<u16>(0)?
                    .into_iter()
                    .map(usize::from)
                    .collect(),
                _ => inner
                    .get::<&[u8]>(0)?
                    .iter()
                    .copied()
                    .map(usize::from)
                    .collect(),
            })
        };
        let dimension = |table: Table<'_>| {
            Ok(match table.get::<u8>(0)? {
                0 => Dimension::Dense(table.get::<u32>(1)? as usize),
                _ => Dimension::Compressed {
                    segments: list(table, 2)?,
                    indices: list(table, 4)?,
                },
            })
        };
        Ok(Self {
            order: table.numbers(0)?,
            blocked: table.numbers(1)?,
            dimensions: table.each(2, dimension)?,
        })
    }
}

pub(super) struct Operator<'a> {
    pub code: u32,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    /// Which member of the `BuiltinOptions` union `options` is.
    pub options_type: u8,
    pub options: Option<Table<'a>>,
    pub custom_options: &'a [u8],
}

impl<'a> Operator<'a> {
    fn read(table: Table<'a>) -> Result<Self> {
        ensure_supported!(
            table.get::<u64>(9)? <= 1,
            "an operator's options are stored behind the FlatBuffer"
        );
        Ok(Self {
            code: table.get(0)?,
            inputs: table.numbers(1)?,
            outputs: table.numbers(2)?,
            options_type: table.get(3)?,
            options: table.table(4)?,
            custom_options: table.get(5)?,
        })
    }
}
