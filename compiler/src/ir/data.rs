use std::fmt;
use std::sync::Arc;

use super::{ElementType, Scalar};
use crate::extension::Constant;
use crate::ir::float16;
use bytemuck::Pod;

/// The little-endian bytes of a tensor, aligned for any element and cheap to clone.
#[derive(Clone, PartialEq)]
pub struct Data {
    words: Arc<Vec<u64>>,
    len: usize,
}

impl Data {
    pub fn new<T: Pod>(elements: &[T]) -> Self {
        let bytes: &[u8] = bytemuck::cast_slice(elements);
        let mut words = vec![0_u64; bytes.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Self {
            words: Arc::new(words),
            len: bytes.len(),
        }
    }

    /// Stores each value as `element`. Integers saturate.
    pub fn from_scalars(element: ElementType, values: impl Iterator<Item = Scalar>) -> Self {
        let range = element.range();
        let mut bytes = Vec::new();
        for value in values {
            match value {
                Scalar::Float(value) if element == ElementType::F16 => {
                    bytes.extend(float16::narrow(value).to_le_bytes())
                }
                Scalar::Float(value) => bytes.extend_from_slice(&value.to_le_bytes()),
                Scalar::Wide(value) => bytes.extend_from_slice(&value.to_le_bytes()),
                Scalar::Int(value) => {
                    bytes.extend_from_slice(
                        &value.clamp(*range.start(), *range.end()).to_le_bytes()[..element.size()],
                    );
                }
            }
        }
        Self::new(&bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    pub fn elements<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    pub fn scalars(&self, element: ElementType) -> Vec<Scalar> {
        match element {
            ElementType::F32 => self
                .elements()
                .iter()
                .map(|&value| Scalar::Float(value))
                .collect(),
            ElementType::F16 => self.widened().into_iter().map(Scalar::Float).collect(),
            ElementType::I32 => self
                .elements()
                .iter()
                .map(|&value| Scalar::Int(value))
                .collect(),
            ElementType::I64 => self
                .elements()
                .iter()
                .map(|&value| Scalar::Wide(value))
                .collect(),
            ElementType::I16 => self
                .elements::<i16>()
                .iter()
                .map(|&value| Scalar::Int(value.into()))
                .collect(),
            ElementType::I8 => self
                .elements::<i8>()
                .iter()
                .map(|&value| Scalar::Int(value.into()))
                .collect(),
            ElementType::U8 => self
                .bytes()
                .iter()
                .map(|&value| Scalar::Int(value.into()))
                .collect(),
            _ => unreachable!("no built-in operator computes with {element}"),
        }
    }

    /// Elements of `f16`.
    pub fn widened(&self) -> Vec<f32> {
        self.elements()
            .iter()
            .map(|&bits| float16::widen(bits))
            .collect()
    }

    /// The elements of any type, exactly.
    pub fn numbers(&self, element: ElementType) -> Vec<Constant> {
        let number = |bytes: &[u8]| match element.integers() {
            None if element == ElementType::F32 => {
                Constant::Float(bytemuck::from_bytes::<f32>(bytes).to_owned().into())
            }
            None if element == ElementType::F16 => {
                Constant::Float(float16::widen(*bytemuck::from_bytes(bytes)).into())
            }
            None => Constant::Float(*bytemuck::from_bytes(bytes)),
            Some(range) => {
                let unsigned = bytes
                    .iter()
                    .rfold(0, |value, &byte| value << 8 | i128::from(byte));
                Constant::Int(if range.contains(&unsigned) {
                    unsigned
                } else {
                    unsigned - (1 << (8 * bytes.len()))
                })
            }
        };
        self.bytes().chunks(element.size()).map(number).collect()
    }

    /// The shortest text that reads back as each element.
    pub fn texts(&self, element: ElementType) -> Vec<String> {
        match element {
            ElementType::F32 => self
                .elements::<f32>()
                .iter()
                .map(|value| format!("{value:?}"))
                .collect(),
            _ => self
                .numbers(element)
                .iter()
                .map(Constant::to_string)
                .collect(),
        }
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({} bytes)", self.len)
    }
}
