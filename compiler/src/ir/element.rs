use std::fmt;
use std::ops::RangeInclusive;

use super::Domain;

/// How a number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ElementType {
    F32,
    I8,
    U8,
    I16,
    I32,
    I64,
    /// Only for constants, which operators read as `f32`.
    F16,
    /// Only for maps, folds and moves.
    F64,
    /// Only in an extension's type.
    U16,
    /// This and `U64` are for a model's ports too. Built-in operators take them as [`Self::signed`].
    U32,
    U64,
}

impl ElementType {
    pub const BUILT_IN: [Self; 8] = [
        Self::F32,
        Self::I8,
        Self::U8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::F16,
        Self::F64,
    ];
    const OTHERS: [Self; 3] = [Self::U16, Self::U32, Self::U64];

    pub fn named(name: &str) -> Option<Self> {
        Self::BUILT_IN
            .into_iter()
            .chain(Self::OTHERS)
            .find(|element| element.name() == name)
    }

    /// As Rust and the text form spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::U64 => "u64",
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    pub fn is_built_in(self) -> bool {
        Self::BUILT_IN.contains(&self)
    }

    /// `i32` for `u32` and `i64` for `u64`, which hold the same bits. Any other type stays.
    pub fn signed(self) -> Self {
        match self {
            Self::U32 => Self::I32,
            Self::U64 => Self::I64,
            other => other,
        }
    }

    /// Whether Rust has it, so that it can be passed in and out.
    pub fn is_native(self) -> bool {
        self != Self::F16
    }

    pub fn is_byte(self) -> bool {
        matches!(self, Self::I8 | Self::U8)
    }

    pub fn is_float(self) -> bool {
        self.domain().is_float()
    }

    /// What an element of a built-in type is inside an expression.
    pub fn domain(self) -> Domain {
        match self {
            Self::F16 | Self::F32 => Domain::Float,
            Self::F64 => Domain::Double,
            Self::I64 => Domain::Wide,
            _ => Domain::Int,
        }
    }

    /// The integers that it holds, or `None` for a float.
    pub fn integers(self) -> Option<RangeInclusive<i128>> {
        let count = 1_i128 << (8 * self.size());
        match self {
            Self::F16 | Self::F32 | Self::F64 => None,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some(-count / 2..=count / 2 - 1),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some(0..=count - 1),
        }
    }

    /// The integers that it holds, as far as `i32` reaches.
    pub fn range(self) -> RangeInclusive<i32> {
        match self {
            Self::I8 => -128..=127,
            Self::U8 => 0..=255,
            Self::I16 => -32768..=32767,
            Self::U16 => 0..=65535,
            Self::U32 | Self::U64 => 0..=i32::MAX,
            Self::I32 | Self::I64 | Self::F16 | Self::F32 | Self::F64 => i32::MIN..=i32::MAX,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
