use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::{ElementType, Scalar, float16};
use crate::extension::Constant;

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

    /// A byte for each of the first `count` halves of `packed`, the low half first.
    ///
    /// The loop is plain, since it may see all of a model's weights and macros are not optimized.
    pub fn from_nibbles(packed: &[u8], count: usize, is_signed: bool) -> Self {
        let sign_bits = if is_signed { 0x0808 } else { 0 };
        let mut words = vec![0_u64; packed.len().div_ceil(4)];
        let pairs: &mut [u16] = bytemuck::cast_slice_mut(&mut words);
        let mut index = 0;
        while index < packed.len() {
            let both = packed[index] as u16;
            let spread = (both | both << 4) & 0x0F0F;
            // A sign bit times 30 fills the high half of its byte.
            pairs[index] = spread | ((spread & sign_bits) * 30);
            index += 1;
        }
        // `==` compares the spare bytes too.
        bytemuck::cast_slice_mut::<_, u8>(&mut words)[count..].fill(0);
        Self {
            words: Arc::new(words),
            len: count,
        }
    }

    /// Half as many bytes, of an even number that have 4 bits each. The first of a pair is lowest.
    /// `adds_eight` makes signed ones unsigned.
    pub fn to_nibbles(&self, adds_eight: bool) -> Vec<u8> {
        let flipped = if adds_eight { 0x88 } else { 0 };
        let pairs = self.elements::<u16>();
        let mut packed = vec![0; pairs.len()];
        let mut index = 0;
        while index < packed.len() {
            packed[index] = (pairs[index] & 0xF | pairs[index] >> 4 & 0xF0) as u8 ^ flipped;
            index += 1;
        }
        packed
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
                Scalar::Double(value) => bytes.extend_from_slice(&value.to_le_bytes()),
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
            ElementType::F32 => self.converted(Scalar::Float),
            ElementType::F16 => self.converted(|bits| Scalar::Float(float16::widen(bits))),
            ElementType::F64 => self.converted(Scalar::Double),
            ElementType::I64 => self.converted(Scalar::Wide),
            ElementType::I32 => self.converted(Scalar::Int),
            ElementType::I16 => self.converted(|value: i16| Scalar::Int(value.into())),
            ElementType::I8 => self.converted(|value: i8| Scalar::Int(value.into())),
            ElementType::U8 => self.converted(|value: u8| Scalar::Int(value.into())),
            _ => unreachable!("no built-in operator computes with {element}"),
        }
    }

    fn converted<T: Pod, U>(&self, convert: fn(T) -> U) -> Vec<U> {
        self.elements()
            .iter()
            .map(|&element| convert(element))
            .collect()
    }

    /// Elements of `f16`, as `f32`.
    pub fn widened(&self) -> Vec<f32> {
        self.converted(float16::widen)
    }

    /// The elements of any type, exactly.
    pub fn numbers(&self, element: ElementType) -> Vec<Constant> {
        match element {
            ElementType::F16 => self.converted(|bits| Constant::Float(float16::widen(bits).into())),
            ElementType::F32 => self.converted(|value: f32| Constant::Float(value.into())),
            ElementType::F64 => self.converted(Constant::Float),
            _ => {
                let integers = self.bytes().chunks(element.size());
                integers
                    .map(|bytes| Constant::Int(integer(bytes, element)))
                    .collect()
            }
        }
    }

    /// The shortest text that reads back as each element.
    pub fn texts(&self, element: ElementType) -> Vec<String> {
        match element {
            ElementType::F32 => self.converted(|value: f32| format!("{value:?}")),
            _ => self
                .numbers(element)
                .iter()
                .map(Constant::to_string)
                .collect(),
        }
    }
}

/// The little-endian `bytes` of one element of an integer type.
fn integer(bytes: &[u8], element: ElementType) -> i128 {
    let unsigned = bytes
        .iter()
        .rfold(0, |value, &byte| value << 8 | i128::from(byte));
    let is_negative = element
        .integers()
        .is_some_and(|range| !range.contains(&unsigned));
    if is_negative {
        unsigned - (1 << (8 * bytes.len()))
    } else {
        unsigned
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({} bytes)", self.len)
    }
}
