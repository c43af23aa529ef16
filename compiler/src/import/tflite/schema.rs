//! The parts of TFLite's schema that nnbake reads. Each `read` starts with the numbers of its
//! table's fields, named as in `schema.fbs`.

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
    pub fn read(file: &'a [u8], copy_budget: &'a Cell<usize>) -> Result<Self> {
        const VERSION: usize = 0;
        const OPERATOR_CODES: usize = 1;
        const SUBGRAPHS: usize = 2;
        const BUFFERS: usize = 4;
        const SIGNATURE_DEFS: usize = 7;

        let root = Table::root(file, copy_budget)?;
        let version: u32 = root.get(VERSION)?;
        ensure_supported!(
            version == 3,
            "the file has schema version {version}, and nnbake reads version 3"
        );
        Ok(Self {
            codes: root.each(OPERATOR_CODES, OperatorCode::read)?,
            subgraphs: root.tables(SUBGRAPHS)?,
            buffers: root.each(BUFFERS, |buffer| read_buffer(buffer, file))?,
            signatures: root.each(SIGNATURE_DEFS, Signature::read)?,
        })
    }
}

/// A buffer holds its data, or points to it behind the FlatBuffer. Offsets 0 and 1 point nowhere.
fn read_buffer<'a>(buffer: Table<'a>, file: &'a [u8]) -> Result<&'a [u8]> {
    const DATA: usize = 0;
    const OFFSET: usize = 1;
    const SIZE: usize = 2;

    let offset: u64 = buffer.get(OFFSET)?;
    let size: u64 = buffer.get(SIZE)?;
    if offset <= 1 {
        return buffer.get(DATA);
    }
    match offset.checked_add(size) {
        Some(end) if end <= file.len() as u64 => Ok(&file[offset as usize..end as usize]),
        _ => Err(damaged()),
    }
}

pub(super) struct OperatorCode {
    pub builtin: i32,
    pub custom: String,
}

impl OperatorCode {
    fn read(table: Table<'_>) -> Result<Self> {
        const DEPRECATED_BUILTIN_CODE: usize = 0;
        const CUSTOM_CODE: usize = 1;
        const BUILTIN_CODE: usize = 3;

        // Old files fill only this 8-bit field. New ones put at most 127 there.
        let old_code: i8 = table.get(DEPRECATED_BUILTIN_CODE)?;
        Ok(Self {
            builtin: i32::from(old_code).max(table.get(BUILTIN_CODE)?),
            custom: table.text(CUSTOM_CODE)?,
        })
    }
}

pub(super) struct Signature {
    pub inputs: Vec<SignaturePort>,
    pub outputs: Vec<SignaturePort>,
    pub key: String,
    pub subgraph: u32,
}

impl Signature {
    fn read(table: Table<'_>) -> Result<Self> {
        const INPUTS: usize = 0;
        const OUTPUTS: usize = 1;
        const SIGNATURE_KEY: usize = 2;
        const SUBGRAPH_INDEX: usize = 4;

        Ok(Self {
            inputs: table.each(INPUTS, SignaturePort::read)?,
            outputs: table.each(OUTPUTS, SignaturePort::read)?,
            key: table.text(SIGNATURE_KEY)?,
            subgraph: table.get(SUBGRAPH_INDEX)?,
        })
    }
}

/// The table `TensorMap`.
pub(super) struct SignaturePort {
    pub name: String,
    pub tensor: u32,
}

impl SignaturePort {
    fn read(table: Table<'_>) -> Result<Self> {
        const NAME: usize = 0;
        const TENSOR_INDEX: usize = 1;

        Ok(Self {
            name: table.text(NAME)?,
            tensor: table.get(TENSOR_INDEX)?,
        })
    }
}

pub(super) struct Subgraph<'a> {
    pub tensors: Vec<TensorInfo>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub operators: Vec<Operator<'a>>,
}

impl<'a> Subgraph<'a> {
    pub fn read(table: Table<'a>) -> Result<Self> {
        const TENSORS: usize = 0;
        const INPUTS: usize = 1;
        const OUTPUTS: usize = 2;
        const OPERATORS: usize = 3;

        check_operators(table.tables(OPERATORS)?.len())?;
        Ok(Self {
            tensors: table.each(TENSORS, TensorInfo::read)?,
            inputs: table.numbers(INPUTS)?,
            outputs: table.numbers(OUTPUTS)?,
            operators: table.each(OPERATORS, Operator::read)?,
        })
    }
}

/// The table `BlockwiseQuantization`.
#[derive(Clone, Copy)]
pub(super) struct Blockwise {
    /// The indices of two tensors.
    pub scales: i32,
    pub zero_points: i32,
    pub block_len: i32,
}

impl Blockwise {
    fn read(table: Table<'_>) -> Result<Self> {
        const BLOCK_SHAPE: usize = 3;

        ensure_supported!(
            !table.has(BLOCK_SHAPE)?,
            "blocks with several dimensions are not implemented"
        );
        Ok(Self {
            scales: table.get(0)?,
            zero_points: table.get(1)?,
            block_len: table.get(2)?,
        })
    }
}

/// The table `Tensor`, with its `QuantizationParameters`.
#[derive(Default)]
pub(super) struct TensorInfo {
    pub blockwise: Option<Blockwise>,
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
    /// Why nnbake cannot use it, as the end of a sentence.
    pub unsupported_feature: Option<&'static str>,
}

impl TensorInfo {
    fn read(table: Table<'_>) -> Result<Self> {
        const SHAPE: usize = 0;
        const TYPE: usize = 1;
        const BUFFER: usize = 2;
        const NAME: usize = 3;
        const QUANTIZATION: usize = 4;
        const IS_VARIABLE: usize = 5;
        const SPARSITY: usize = 6;
        const SHAPE_SIGNATURE: usize = 7;
        const EXTERNAL_BUFFER: usize = 10;

        let mut tensor = Self {
            shape: table.numbers(SHAPE)?,
            type_code: table.get(TYPE)?,
            buffer: table.get(BUFFER)?,
            name: shortened(&table.text(NAME)?, true).to_owned(),
            shape_signature: table.numbers(SHAPE_SIGNATURE)?,
            is_variable: table.get(IS_VARIABLE)?,
            sparsity: table.table(SPARSITY)?.map(Sparsity::read).transpose()?,
            ..Self::default()
        };
        if table.get::<u32>(EXTERNAL_BUFFER)? != 0 {
            tensor.unsupported_feature = Some("is stored in another file");
        }
        if let Some(quantization) = table.table(QUANTIZATION)? {
            tensor.read_quantization(quantization)?;
        }
        Ok(tensor)
    }

    fn read_quantization(&mut self, table: Table<'_>) -> Result<()> {
        const SCALE: usize = 2;
        const ZERO_POINT: usize = 3;
        const DETAILS_TYPE: usize = 4;
        const DETAILS: usize = 5;
        /// A member of the union `QuantizationDetails`.
        const BLOCKWISE: u8 = 2;
        const QUANTIZED_DIMENSION: usize = 6;

        self.scales = table.numbers(SCALE)?;
        self.zero_points = table.numbers(ZERO_POINT)?;
        self.quantized_axis = table.get(QUANTIZED_DIMENSION)?;
        if table.get::<u8>(DETAILS_TYPE)? != 0 {
            self.unsupported_feature =
                Some("has custom quantization, or blockwise where that is not implemented");
        }
        if table.get::<u8>(DETAILS_TYPE)? == BLOCKWISE && self.sparsity.is_none() {
            self.blockwise = table.table(DETAILS)?.map(Blockwise::read).transpose()?;
        }
        Ok(())
    }
}

pub(super) struct Sparsity {
    /// The axes from the outermost in. Those past the tensor's rank are within a block.
    pub order: Vec<i32>,
    /// For each axis of a block, the tensor's axis that it divides.
    pub blocked: Vec<i32>,
    /// One for each entry of `order`.
    pub dimensions: Vec<SparseDimension>,
}

impl Sparsity {
    fn read(table: Table<'_>) -> Result<Self> {
        const TRAVERSAL_ORDER: usize = 0;
        const BLOCK_MAP: usize = 1;
        const DIM_METADATA: usize = 2;

        Ok(Self {
            order: table.numbers(TRAVERSAL_ORDER)?,
            blocked: table.numbers(BLOCK_MAP)?,
            dimensions: table.each(DIM_METADATA, SparseDimension::read)?,
        })
    }
}

pub(super) enum SparseDimension {
    Dense(usize),
    /// The indices that are present. Those of row `n` are from `segments[n]` to `segments[n + 1]`.
    Compressed {
        segments: Vec<usize>,
        indices: Vec<usize>,
    },
}

impl SparseDimension {
    fn read(table: Table<'_>) -> Result<Self> {
        const FORMAT: usize = 0;
        const DENSE_SIZE: usize = 1;
        const ARRAY_SEGMENTS_TYPE: usize = 2;
        const ARRAY_INDICES_TYPE: usize = 4;

        Ok(match table.get::<u8>(FORMAT)? {
            0 => Self::Dense(table.get::<u32>(DENSE_SIZE)? as usize),
            _ => Self::Compressed {
                segments: read_index_vector(table, ARRAY_SEGMENTS_TYPE)?,
                indices: read_index_vector(table, ARRAY_INDICES_TYPE)?,
            },
        })
    }
}

/// A union of tables for `i32`, `u16` and `u8`. Its table is in the field after its type.
fn read_index_vector(parent: Table<'_>, type_field: usize) -> Result<Vec<usize>> {
    const VALUES: usize = 0;

    let table = parent.table(type_field + 1)?.ok_or_else(damaged)?;
    Ok(match parent.get::<u8>(type_field)? {
        1 => {
            let values: Vec<u32> = table.numbers(VALUES)?;
            values.iter().map(|&index| index as usize).collect()
        }
        2 => {
            let values: Vec<u16> = table.numbers(VALUES)?;
            values.iter().map(|&index| index.into()).collect()
        }
        _ => {
            let values = table.bytes(VALUES)?;
            values.iter().map(|&index| index.into()).collect()
        }
    })
}

pub(super) struct Operator<'a> {
    pub code: u32,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    /// Tensors that only give the scales of what it computes on the way.
    pub intermediates: Vec<i32>,
    /// Which member of the `BuiltinOptions` union `options` is.
    pub options_type: u8,
    pub options: Option<Table<'a>>,
    /// The same for `BuiltinOptions2`, which newer operators use.
    pub options_2_type: u8,
    pub options_2: Option<Table<'a>>,
    pub custom_options: &'a [u8],
}

impl<'a> Operator<'a> {
    fn read(table: Table<'a>) -> Result<Self> {
        const OPCODE_INDEX: usize = 0;
        const INPUTS: usize = 1;
        const OUTPUTS: usize = 2;
        const BUILTIN_OPTIONS_TYPE: usize = 3;
        const BUILTIN_OPTIONS: usize = 4;
        const CUSTOM_OPTIONS: usize = 5;
        const INTERMEDIATES: usize = 8;
        const LARGE_CUSTOM_OPTIONS_OFFSET: usize = 9;
        const BUILTIN_OPTIONS_2_TYPE: usize = 11;
        const BUILTIN_OPTIONS_2: usize = 12;

        ensure_supported!(
            table.get::<u64>(LARGE_CUSTOM_OPTIONS_OFFSET)? <= 1,
            "an operator's options are stored behind the FlatBuffer"
        );
        Ok(Self {
            code: table.get(OPCODE_INDEX)?,
            inputs: table.numbers(INPUTS)?,
            outputs: table.numbers(OUTPUTS)?,
            intermediates: table.numbers(INTERMEDIATES)?,
            options_type: table.get(BUILTIN_OPTIONS_TYPE)?,
            options: table.table(BUILTIN_OPTIONS)?,
            options_2_type: table.get(BUILTIN_OPTIONS_2_TYPE)?,
            options_2: table.table(BUILTIN_OPTIONS_2)?,
            custom_options: table.get(CUSTOM_OPTIONS)?,
        })
    }
}
