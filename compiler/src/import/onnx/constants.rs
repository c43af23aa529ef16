//! The data of initializers and `TensorProto` nodes, in the model's file or beside it.

use super::layout::OnnxTensor;
use super::schema::TensorProto;
use super::{Binding, DataType, OnnxImporter};
use crate::Result;
use crate::error::ensure;
use crate::import::numbers::counts;
use crate::ir::{Data, ElementType, Op, TensorType, float16};

impl OnnxImporter<'_> {
    /// 16-bit floats are widened by a node, which a layer may skip. 4-bit integers become bytes,
    /// whose `dtype` lets only a conversion read them.
    pub(super) fn constant(&mut self, constant: &TensorProto) -> Result<Binding> {
        let shape = counts(&constant.shape)?;
        let dtype = DataType(constant.dtype);
        if shape.contains(&0) {
            return Ok(Binding::empty(dtype.computed(), shape));
        }
        if dtype == DataType::STRING {
            return super::operators::strings::constant(&mut self.composer, constant, &shape);
        }
        let (element, bits) = match dtype {
            DataType::F16 => (ElementType::F16, 16),
            DataType::BF16 => (ElementType::F32, 16),
            DataType::I4 => (ElementType::I8, 4),
            DataType::U4 => (ElementType::U8, 4),
            _ => dtype
                .element()
                .map(|element| (element, 8 * element.size()))?,
        };
        let mut ty = TensorType::new(element, shape);
        ty.check()?;
        let expected = (ty.count() * bits).div_ceil(8);
        let stored = match (&constant.raw, dtype) {
            _ if constant.is_external => Data::new(&self.external(constant, expected)?),
            (Some(raw), _) => Data::new(&self.file[raw.clone()]),
            (None, DataType::F32) => Data::new(&constant.floats),
            (None, DataType::F64) => Data::new(&constant.doubles),
            (None, DataType::I64) => Data::new(&constant.longs),
            (None, _) => {
                let bytes = constant
                    .ints
                    .iter()
                    .flat_map(|int| int.to_le_bytes().into_iter().take(bits.div_ceil(8)));
                Data::new(&bytes.collect::<Vec<_>>())
            }
        };
        let found = stored.bytes().len();
        ensure!(
            found == expected,
            "{dtype}{:?} takes {expected} bytes, but its data has {found}",
            ty.shape
        );

        let data = match dtype {
            DataType::BF16 => match as_f16(stored.elements(), &ty.shape) {
                Some(halves) => {
                    ty.element = ElementType::F16;
                    Data::new(&halves)
                }
                None => collected(
                    stored
                        .elements::<u16>()
                        .iter()
                        .map(|&bits| u32::from(bits) << 16),
                ),
            },
            DataType::I4 | DataType::U4 => {
                Data::from_nibbles(stored.bytes(), ty.count(), dtype == DataType::I4)
            }
            DataType::BOOL => collected(stored.bytes().iter().map(|&byte| byte.min(1))),
            _ => stored,
        };
        let is_narrow = ty.element == ElementType::F16;
        let mut value = self.composer.add(Op::Constant(data), &[], ty)?;
        if is_narrow {
            value = self.composer.dequantized(value)?;
        }
        Ok(Binding::Tensor(OnnxTensor::unpermuted(
            &self.composer,
            value,
            dtype.computed(),
        )))
    }
}

/// `bf16` weights as `f16`, which kernels read. That is exact down to 2^-17, and off by at most 2^-25
/// below. So each row and column that changes has to have a weight of 2^-7 or more.
///
/// The loop is plain, since it sees all of a model's weights and macros are not optimized.
fn as_f16(weights: &[u16], shape: &[usize]) -> Option<Vec<u16>> {
    /// Flags of a row or a column.
    const CHANGED: u8 = 1;
    const LARGE: u8 = 2;
    /// What the exponents' biases differ by.
    const BIAS: u16 = 127 - 15;

    let rows = *shape.first()?;
    let columns = weights.len() / rows;
    let mut flags = vec![0; rows + columns];
    let (row_flags, column_flags) = flags.split_at_mut(rows);
    let mut halves = weights.to_vec();
    for (row, row_flag) in halves.chunks_mut(columns).zip(row_flags) {
        let mut column = 0;
        while column < columns {
            let bits = row[column];
            let exponent = bits >> 7 & 0xFF;
            let mut flag = if exponent >= 127 - 7 { LARGE } else { 0 };
            row[column] = if exponent > BIAS + 30 {
                return None;
            } else if exponent > BIAS {
                bits & 0x8000 | (exponent - BIAS) << 10 | (bits & 0x7F) << 3
            } else {
                let weight = f32::from_bits(u32::from(bits) << 16);
                let half = float16::narrow(weight);
                flag = if float16::widen(half) == weight {
                    0
                } else {
                    CHANGED
                };
                half
            };
            *row_flag |= flag;
            column_flags[column] |= flag;
            column += 1;
        }
    }
    (!flags.contains(&CHANGED)).then_some(halves)
}

fn collected<T: bytemuck::Pod>(elements: impl Iterator<Item = T>) -> Data {
    Data::new(&elements.collect::<Vec<_>>())
}
