//! How many bits the sums of a layer over `i16` need, as far as its weights and biases tell.

use nnbake_compiler::ir::ElementType::I32;
use nnbake_compiler::ir::{Data, LinearLayer};

use crate::kernels::compact::nibbles;

pub enum Sums {
    /// The loops hold each whole sum.
    Narrow { biases: Vec<i32>, has_nibbles: bool },
    /// They hold partial sums, which are added to the bias in 64 bits.
    Wide { biases: Vec<i64>, has_nibbles: bool },
}

impl Sums {
    /// `None` for a depthwise layer whose products alone may pass 32 bits.
    pub fn of(layer: &LinearLayer<'_>, weights: &Data, biases: &Data) -> Option<Self> {
        let sums_wrap = layer.element(layer.bias) == I32;
        let biases: Vec<i64> = if sums_wrap {
            biases
                .elements::<i32>()
                .iter()
                .map(|&bias| bias.into())
                .collect()
        } else {
            biases.elements().to_vec()
        };
        let filters = weights.elements().chunks(layer.depth());
        let products: Vec<u64> = filters.map(greatest_sum).collect();
        let all_channels = |holds: fn(i64, u64) -> bool| {
            let mut channels = biases.iter().zip(&products);
            channels.all(|(&bias, &products)| holds(bias, products))
        };

        let suits_nibbles = nibbles::suit(weights);
        let is_narrow = all_channels(if suits_nibbles {
            nibbles::hold_sum
        } else {
            fits_32_bits
        });
        if is_narrow || sums_wrap {
            return Some(Self::Narrow {
                biases: biases.iter().map(|&bias| bias as i32).collect(),
                has_nibbles: suits_nibbles && is_narrow,
            });
        }
        let mut has_nibbles = suits_nibbles;
        // Only a dense layer is cut into segments.
        if layer.groups() > 1 {
            if !all_channels(|_, products| fits_32_bits(0, products)) {
                return None;
            }
            has_nibbles &= all_channels(|_, products| nibbles::hold_sum(0, products));
        }
        Some(Self::Wide {
            biases,
            has_nibbles,
        })
    }
}

/// The greatest magnitude that a channel's products add up to.
fn greatest_sum(filter: &[i8]) -> u64 {
    let magnitudes = filter.iter().map(|weight| u64::from(weight.unsigned_abs()));
    magnitudes.sum::<u64>() << 15
}

fn fits_32_bits(bias: i64, products: u64) -> bool {
    i32::try_from(products.saturating_add(bias.unsigned_abs())).is_ok()
}
