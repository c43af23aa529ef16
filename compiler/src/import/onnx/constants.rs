//! The data of initializers and `TensorProto` nodes, in the model's file or beside it.

use super::layout::OnnxTensor;
use super::schema::TensorProto;
use super::{Binding, DataType, OnnxImporter};
use crate::Result;
use crate::error::ensure;
use crate::import::numbers::counts;
use crate::ir::{Data, ElementType, Op, TensorType};

impl OnnxImporter<'_> {
    /// 16-bit floats become `f32`, 4-bit integers bytes, and an `f64` keeps its bits in an `i64`.
    /// Their `dtype` lets only a conversion read them.
    pub(super) fn constant(&mut self, constant: &TensorProto) -> Result<Binding> {
        let shape = counts(&constant.shape)?;
        let dtype = DataType(constant.dtype);
        if shape.contains(&0) {
            return Ok(Binding::Empty(dtype, shape));
        }
        let (element, bits) = match dtype {
            DataType::F16 => (ElementType::F16, 16),
            DataType::BF16 => (ElementType::F32, 16),
            DataType::F64 => (ElementType::I64, 64),
            DataType::I4 => (ElementType::I8, 4),
            DataType::U4 => (ElementType::U8, 4),
            _ => dtype
                .element()
                .map(|element| (element, 8 * element.size()))?,
        };
        let ty = TensorType::new(element, shape);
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
            DataType::BF16 => collected(
                stored
                    .elements::<u16>()
                    .iter()
                    .map(|&bits| f32::from_bits(u32::from(bits) << 16)),
            ),
            DataType::I4 | DataType::U4 => {
                Data::from_nibbles(stored.bytes(), ty.count(), dtype == DataType::I4)
            }
            DataType::BOOL => collected(stored.bytes().iter().map(|&byte| byte.min(1))),
            _ => stored,
        };
        let mut value = self.composer.add(Op::Constant(data), &[], ty)?;
        if element == ElementType::F16 {
            value = self.composer.dequantized(value)?;
        }
        Ok(Binding::Tensor(OnnxTensor::unpermuted(
            &self.composer,
            value,
            dtype,
        )))
    }
}

fn collected<T: bytemuck::Pod>(elements: impl Iterator<Item = T>) -> Data {
    Data::new(&elements.collect::<Vec<_>>())
}
