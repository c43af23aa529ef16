//! Discrete Fourier transforms.

use super::TensorType;

/// The transform of each row of `f32`. A complex number is a last axis of 2, with the real part
/// first, so a complex row is the last two axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fourier {
    /// Whether it goes from the spectrum to the signal, and divides by the length.
    pub is_inverse: bool,
    /// Whether the signal is real. The spectrum then has only its first `len / 2 + 1` bins. An
    /// inverse ignores the imaginary part of a bin that is its own mirror image.
    pub is_real: bool,
}

impl Fourier {
    /// The number of samples of the signal, for a node that has been verified.
    pub fn signal_len(self, operand: &TensorType, result: &TensorType) -> usize {
        let signal = if self.is_inverse { result } else { operand };
        signal.shape[signal.shape.len() - self.signal_axes()]
    }

    pub fn bins(self, signal_len: usize) -> usize {
        if self.is_real {
            signal_len / 2 + 1
        } else {
            signal_len
        }
    }

    /// How many axes a row of the signal has.
    pub fn signal_axes(self) -> usize {
        if self.is_real { 1 } else { 2 }
    }

    /// How many axes a row of the operand has.
    pub fn operand_axes(self) -> usize {
        if self.is_inverse {
            2
        } else {
            self.signal_axes()
        }
    }

    /// The shape of a row of the operand, and of the result.
    pub fn row_shapes(self, signal_len: usize) -> [Vec<usize>; 2] {
        let signal = [signal_len, 2][..self.signal_axes()].to_vec();
        let spectrum = vec![self.bins(signal_len), 2];
        if self.is_inverse {
            [spectrum, signal]
        } else {
            [signal, spectrum]
        }
    }
}
