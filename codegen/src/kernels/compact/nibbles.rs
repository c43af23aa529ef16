//! Weights that fit 4 bits are stored two to a byte. The graph holds them as `i8`, so their values decide.

use nnbake_compiler::ir::Data;
use nnbake_runtime::kernels::compact::NIBBLE_SUM_BITS;

use crate::kernels::numbers::fit_nibbles;

/// Fewer weights of 8 bits may all be small by chance, and would bring in a kernel for nothing.
const MIN_WEIGHTS: usize = 32;

/// The greatest magnitude of such a weight.
pub const GREATEST_WEIGHT: u64 = 8;

/// Whether some `i8` are worth storing as nibbles, and fit those.
pub fn suit(weights: &Data) -> bool {
    weights.bytes().len() >= MIN_WEIGHTS && fit_nibbles(weights)
}

/// Whether a channel's sums fit the kernels, if its products add up to at most `products` in magnitude.
///
/// The bias and the products have separate shares of the range, since a layer may read blocks that hold
/// another layer's biases.
pub fn hold_sum(bias: i64, products: u64) -> bool {
    let range = 1 << (NIBBLE_SUM_BITS - 1);
    bias.unsigned_abs() < range / 4 && products < range / 2
}

/// Where a weight is stored.
#[derive(Clone, Copy)]
pub struct Nibble {
    pub byte: usize,
    shift: u8,
}

impl Nibble {
    /// For the weight at `position`, when every `group` of them is folded into half as many bytes: its
    /// first half into their high nibbles, and its second into their low ones.
    pub fn folded(position: usize, group: usize) -> Self {
        let half = group / 2;
        Self {
            byte: position / group * half + position % half,
            shift: if position % group < half { 4 } else { 0 },
        }
    }

    /// The nibble has to be zero before.
    pub fn write(self, bytes: &mut [u8], weight: u8) {
        bytes[self.byte] |= (weight & 0xF) << self.shift;
    }
}
