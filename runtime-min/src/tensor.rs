//! What a program can learn about a model's inputs and outputs.

use core::fmt;

use crate::{Error, scalar};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ElementType {
    /// `f32`
    F32,
    /// `i8`
    I8,
    /// `u8`
    U8,
    /// `i32`
    I32,
    /// `i64`
    I64,
    /// `i16`
    I16,
    /// `u16`
    U16,
    /// `u32`
    U32,
    /// `u64`
    U64,
    /// `f64`
    F64,
}

impl ElementType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::F64 => "f64",
        })
    }
}

/// How integers stand for real numbers: `real = (integer - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quantization {
    /// The real difference between neighbouring integers.
    pub scale: f32,
    /// The integer that stands for 0.
    pub zero_point: i32,
}

/// An integer type that quantized tensors hold.
pub trait Quantized: Copy + Into<i32> + sealed::Sealed {}

impl Quantized for i8 {}
impl Quantized for u8 {}
impl Quantized for i16 {}

mod sealed {
    use super::ElementType;

    pub trait Sealed {
        const ELEMENT: ElementType;
        fn saturate(value: f32) -> Self;
    }

    macro_rules! sealed {
        ($($ty:ty: $element:ident),*) => {$(
            impl Sealed for $ty {
                const ELEMENT: ElementType = ElementType::$element;
                fn saturate(value: f32) -> Self {
                    value as $ty
                }
            }
        )*};
    }

    sealed!(i8: I8, u8: U8, i16: I16);
}

/// One input or output of a model.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the model's signature, or the tensor's own name if there is no signature.
    pub name: &'static str,
    /// Its dimensions, outermost first.
    pub shape: &'static [usize],
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its scale and zero point, if one pair serves the whole tensor.
    pub quantization: Option<Quantization>,
}

impl TensorInfo {
    #[doc(hidden)]
    pub const fn new(
        name: &'static str,
        element_type: ElementType,
        shape: &'static [usize],
    ) -> Self {
        Self {
            name,
            shape,
            element_type,
            quantization: None,
        }
    }

    #[doc(hidden)]
    pub const fn quantized(self, scale: f32, zero_point: i32) -> Self {
        Self {
            quantization: Some(Quantization { scale, zero_point }),
            ..self
        }
    }

    /// The number of elements.
    pub const fn element_count(&self) -> usize {
        let mut count = 1;
        let mut axis = 0;
        while axis < self.shape.len() {
            count *= self.shape[axis];
            axis += 1;
        }
        count
    }

    /// The number of bytes, as [`RawModel::run_raw`](crate::RawModel::run_raw) expects.
    pub const fn byte_len(&self) -> usize {
        self.element_count() * self.element_type.size()
    }

    /// Converts real numbers to this tensor's integers, as the `QUANTIZE` operator does: to the
    /// nearest, with ties away from zero, and saturating.
    ///
    /// # Errors
    ///
    /// If the tensor is not quantized as `T`, or a slice is not as long as the tensor.
    pub fn quantize<T: Quantized>(&self, real: &[f32], quantized: &mut [T]) -> Result<(), Error> {
        let Quantization { scale, zero_point } =
            self.conversion::<T>([real.len(), quantized.len()])?;
        for (integer, real) in quantized.iter_mut().zip(real) {
            *integer = T::saturate(scalar::float::round(real / scale) + zero_point as f32);
        }
        Ok(())
    }

    /// Converts this tensor's integers to the real numbers that they stand for.
    ///
    /// # Errors
    ///
    /// If the tensor is not quantized as `T`, or a slice is not as long as the tensor.
    pub fn dequantize<T: Quantized>(&self, quantized: &[T], real: &mut [f32]) -> Result<(), Error> {
        let Quantization { scale, zero_point } =
            self.conversion::<T>([quantized.len(), real.len()])?;
        for (real, &integer) in real.iter_mut().zip(quantized) {
            *real = (integer.into() - zero_point) as f32 * scale;
        }
        Ok(())
    }

    /// Checks the type and the lengths of the two slices of a conversion.
    fn conversion<T: Quantized>(&self, lengths: [usize; 2]) -> Result<Quantization, Error> {
        let quantization = match self.quantization {
            Some(quantization) if self.element_type == T::ELEMENT => quantization,
            _ => return Err(Error::NotQuantizedAs(T::ELEMENT)),
        };
        let expected = self.element_count();
        match lengths.into_iter().find(|&length| length != expected) {
            Some(found) => Err(Error::ElementCount { expected, found }),
            None => Ok(quantization),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INFO: TensorInfo = TensorInfo::new("x", ElementType::I8, &[2, 3]).quantized(0.5, -3);

    #[test]
    fn quantize_rounds_ties_away_from_zero_and_saturates() {
        let mut integers = [0_i8; 6];
        INFO.quantize(
            &[0.25, -0.25, 0.24, 1e9, f32::NEG_INFINITY, 1.0],
            &mut integers,
        )
        .unwrap();
        assert_eq!(integers, [-2, -4, -3, 127, -128, -1]);

        let mut reals = [0.0; 6];
        INFO.dequantize(&integers, &mut reals).unwrap();
        assert_eq!(reals, [0.5, -0.5, 0.0, 65.0, -62.5, 1.0]);
    }

    #[test]
    fn conversions_refuse_another_type_or_length() {
        assert_eq!(
            INFO.quantize(&[0.0; 6], &mut [0_u8; 6]),
            Err(Error::NotQuantizedAs(ElementType::U8))
        );
        assert_eq!(
            INFO.dequantize(&[0_i8; 6], &mut [0.0; 5]),
            Err(Error::ElementCount {
                expected: 6,
                found: 5
            })
        );
    }
}
