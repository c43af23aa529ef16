//! ONNX's element types.

use std::fmt;

use crate::ir::ElementType;
use crate::{Error, Result};

/// The type of a tensor's elements, by its number in the file. A negative number stands for
/// [indices into a table of strings](super::operators::strings).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DataType(pub i32);

const NAMES: [&str; 23] = [
    "undefined",
    "f32",
    "u8",
    "i8",
    "u16",
    "i16",
    "i32",
    "i64",
    "string",
    "bool",
    "f16",
    "f64",
    "u32",
    "u64",
    "complex64",
    "complex128",
    "bf16",
    "f8",
    "f8",
    "f8",
    "f8",
    "u4",
    "i4",
];

impl DataType {
    pub const F32: Self = Self(1);
    pub const U8: Self = Self(2);
    pub const I8: Self = Self(3);
    pub const I16: Self = Self(5);
    pub const I32: Self = Self(6);
    pub const I64: Self = Self(7);
    pub const STRING: Self = Self(8);
    pub const BOOL: Self = Self(9);
    pub const F16: Self = Self(10);
    pub const F64: Self = Self(11);
    pub const BF16: Self = Self(16);
    pub const U4: Self = Self(21);
    pub const I4: Self = Self(22);

    pub fn of(element: ElementType) -> Self {
        Self(
            NAMES
                .iter()
                .position(|&name| name == element.name())
                .expect("ONNX has every type") as i32,
        )
    }

    /// That of indices into the table of strings with this number.
    pub fn strings(table: usize) -> Self {
        Self(!(table as i32))
    }

    pub fn string_table(self) -> Option<usize> {
        (!self.0).try_into().ok()
    }

    /// The type that stands for it. 16-bit floats are computed as `f32`.
    pub fn computed(self) -> Self {
        if matches!(self, Self::F16 | Self::BF16) {
            Self::F32
        } else {
            self
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn name(self) -> &'static str {
        let number = if self.0 < 0 { Self::STRING.0 } else { self.0 };
        NAMES.get(number as usize).unwrap_or(&"a newer type")
    }

    /// How it is stored, if that is a type of Rust.
    pub fn storage(self) -> Option<ElementType> {
        if self == Self::BOOL {
            Some(ElementType::U8)
        } else {
            ElementType::named(self.name()).filter(|element| element.is_native())
        }
    }

    /// How it is stored, if operators can compute with it.
    pub fn element(self) -> Result<ElementType> {
        self.storage()
            .filter(|element| element.is_built_in())
            .ok_or_else(|| Error::unsupported(format!("computing in {self} is not implemented")))
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
