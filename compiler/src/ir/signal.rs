//! The integer steps of an audio front end that no map computes cheaply. They follow TFLite Micro's
//! signal library bit for bit.

use std::f64::consts::PI;

use super::ElementType;
use crate::Result;
use crate::error::{ensure, ensure_supported};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    Fourier(IntegerFourier),
    /// Operands: a row of `i32`, which it reads as unsigned, and the `i32` weights of one band after
    /// the other. The result has each band's weighted sum as an `i64`, which wraps.
    FilterBank {
        /// The index of each band's first element.
        starts: Vec<usize>,
        lengths: Vec<usize>,
    },
    /// From the unsigned bits of `i64` to those of `i32`, rounded to the nearest. The root of a
    /// number below 2^32 saturates to 16 bits, and any other to 32.
    SquareRoot,
}

impl Signal {
    /// As the text form spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fourier(_) => "integer_fourier",
            Self::FilterBank { .. } => "filter_bank",
            Self::SquareRoot => "integer_sqrt",
        }
    }
}

/// The transform between real rows `[len]` of `i16` or `i32` and their spectra `[len / 2 + 1, 2]`.
/// Both directions divide by the length, and round and wrap as KISS FFT does in fixed point.
///
/// Two samples make one complex *point*. The points are transformed, and the result is *untangled*
/// into the bins of the real signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerFourier {
    pub is_inverse: bool,
}

impl IntegerFourier {
    /// So that a `u16` holds the index of a point.
    const MAX_LEN: usize = 1 << 16;

    /// The number of samples, given the shapes of a verified node's ports.
    pub fn signal_len(self, operand: &[usize], result: &[usize]) -> usize {
        let signal = if self.is_inverse { result } else { operand };
        signal[signal.len() - 1]
    }

    /// The radix of each stage for `len` samples, the last stage first. The order decides how the
    /// results are rounded.
    pub fn radices(len: usize) -> Result<Vec<usize>> {
        ensure!(
            len.is_multiple_of(2) && (4..=Self::MAX_LEN).contains(&len),
            "a transform of integers needs an even length from 4 to {}, not {len}",
            Self::MAX_LEN
        );
        let mut radices = Vec::new();
        let mut rest = len / 2;
        for radix in [4, 2, 3, 5] {
            while rest.is_multiple_of(radix) {
                radices.push(radix);
                rest /= radix;
            }
        }
        ensure_supported!(
            rest == 1,
            "the length {len} of a transform of integers has a prime factor above 5"
        );
        Ok(radices)
    }

    /// The factor that turns by `index / points` of a circle.
    pub fn twiddle(self, element: ElementType, index: usize, points: usize) -> [i32; 2] {
        self.phasor(element, -2.0 * PI * index as f64 / points as f64)
    }

    /// The factor that untangles this bin and its mirror image.
    pub fn untangling(self, element: ElementType, bin: usize, points: usize) -> [i32; 2] {
        self.phasor(element, -PI * (bin as f64 / points as f64 + 0.5))
    }

    /// A part of one half is a tie, so the last bit of the angle matters.
    fn phasor(self, element: ElementType, forward_angle: f64) -> [i32; 2] {
        let angle = if self.is_inverse {
            -forward_angle
        } else {
            forward_angle
        };
        let one = f64::from(*element.range().end());
        [libm::cos(angle), libm::sin(angle)].map(|part| (0.5 + one * part).floor() as i32)
    }
}
