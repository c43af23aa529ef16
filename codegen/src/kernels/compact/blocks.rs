//! The weights of the tuned kernels: *blocks* of a few output channels, each with their `i32`
//! biases and then their weights.

use nnbake_compiler::Result;
use nnbake_compiler::ir::Data;
use nnbake_runtime::kernels::compact::mixed::SEGMENT_QUADS;

use super::nibbles::Nibble;
use crate::descriptor::descriptor;
use crate::weights::{Packing, WeightPool};

/// A slower kernel is better than more scratch space, padding or copies of weights than this.
pub const MAX_WASTED_BYTES: usize = 2048;

/// Where each weight goes in a block.
#[derive(Clone, Copy, PartialEq)]
pub struct BlockLayout {
    /// The output channels of a block.
    pub channels: usize,
    /// The weights of each.
    pub depth: usize,
    pub order: WeightOrder,
    /// Whether the `i8` weights of each quad or tap are folded into nibbles.
    pub has_nibbles: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WeightOrder {
    /// For each tap, the weights of all channels.
    ByTap,
    /// Each word has the two even or the two odd weights of a *quad* of inputs, for a pair of
    /// channels. Every `run` weights are padded to whole quads.
    Paired { run: usize },
    /// `Paired` in one run, of `u8` weights that are stored as the `i8` 128 below.
    PairedUnsigned,
    /// `Paired` in one run, with room for the biases again before each further segment of quads.
    Segmented,
    /// `ByTap`, with each weight as an `i16` less the zero point.
    ShortsByTap { is_unsigned: bool, zero_point: i16 },
}

impl BlockLayout {
    /// The weights that are padded to whole quads, unless the order has no quads.
    fn run(&self) -> Option<usize> {
        match self.order {
            WeightOrder::ByTap | WeightOrder::ShortsByTap { .. } => None,
            WeightOrder::Paired { run } => Some(run),
            WeightOrder::PairedUnsigned | WeightOrder::Segmented => Some(self.depth),
        }
    }

    /// The bytes of biases that a block has before weight `index` of its channels.
    fn bias_bytes(&self, index: usize) -> usize {
        let segments = match self.order {
            WeightOrder::Segmented => index / (4 * SEGMENT_QUADS) + 1,
            _ => 1,
        };
        segments * self.channels * size_of::<i32>()
    }

    fn weight_bits(&self) -> usize {
        match self.order {
            WeightOrder::ShortsByTap { .. } => 16,
            _ if self.has_nibbles => 4,
            _ => 8,
        }
    }

    fn block_bytes(&self) -> usize {
        let padded = |run: usize| self.depth / run * run.next_multiple_of(4);
        let weights = self.channels * self.run().map_or(self.depth, padded);
        let weight_words = (weights * self.weight_bits()).div_ceil(32);
        self.bias_bytes(self.depth - 1) + weight_words * size_of::<u32>()
    }

    /// How many of a block's weights come before weight `index` of one of its channels.
    fn position(&self, channel: usize, index: usize) -> usize {
        let Some(run) = self.run() else {
            return index * self.channels + channel;
        };
        let padded_index = index / run * run.next_multiple_of(4) + index % run;
        let quad = padded_index / 4;
        let input = padded_index % 4;
        let channel_pairs = self.channels / 2;
        let word = (2 * quad + input % 2) * channel_pairs + channel / 2;
        4 * word + input / 2 * 2 + channel % 2
    }

    /// Where that weight is in a block.
    fn place(&self, channel: usize, index: usize) -> WeightPlace {
        let position = self.position(channel, index);
        let bias_bytes = self.bias_bytes(index);
        if !self.has_nibbles {
            return WeightPlace::Bytes(bias_bytes + position * self.weight_bits() / 8);
        }
        let inputs = self.run().map_or(1, |_| 4);
        let mut nibble = Nibble::folded(position, inputs * self.channels);
        nibble.byte += bias_bytes;
        WeightPlace::Nibble(nibble)
    }
}

#[derive(Clone, Copy)]
enum WeightPlace {
    /// The offset of the first.
    Bytes(usize),
    Nibble(Nibble),
}

/// A layer's blocks, as the packing of its weights.
#[derive(PartialEq)]
pub struct Blocks {
    pub layout: BlockLayout,
    pub biases: Vec<i32>,
}

/// The offsets among the constants of what a layer reads.
pub struct StoredBlocks {
    pub blocks: usize,
    /// Present if the blocks hold another layer's biases. See `SharedBlocks` in the runtime.
    pub corrections: Option<usize>,
}

impl Blocks {
    /// Stores the blocks, or reuses those of an earlier layer with the same weights.
    ///
    /// Correcting another layer's biases takes time and a further kernel, so small weights get a
    /// copy for each set of biases, up to [`MAX_WASTED_BYTES`].
    pub fn store(self, weights: &Data, pool: &mut WeightPool) -> Result<StoredBlocks> {
        let copies: Vec<_> = pool
            .packings::<Self>(weights)
            .filter(|(copy, _)| copy.layout == self.layout)
            .collect();
        let is_stored = copies.iter().any(|(copy, _)| copy.biases == self.biases);
        if is_stored || copies.len() * self.packed_bytes() <= MAX_WASTED_BYTES {
            return Ok(StoredBlocks {
                blocks: pool.store_packed(weights, self)?,
                corrections: None,
            });
        }
        let (first, blocks) = copies[0];
        let biases = self.biases.iter().zip(&first.biases);
        let corrections: Vec<i32> = biases.map(|(own, &held)| own.wrapping_sub(held)).collect();
        Ok(StoredBlocks {
            blocks,
            corrections: Some(pool.store(bytemuck::cast_slice(&corrections))),
        })
    }
}

impl Packing for Blocks {
    fn packed_bytes(&self) -> usize {
        self.biases.len().div_ceil(self.layout.channels) * self.layout.block_bytes()
    }

    fn pack(&self, weights: &Data) -> Vec<u32> {
        let layout = &self.layout;
        // The same for every block, and slow to work out in an unoptimized macro.
        let places_of = |slot| (0..layout.depth).map(move |index| layout.place(slot, index));
        let places: Vec<Vec<WeightPlace>> = (0..layout.channels)
            .map(|slot| places_of(slot).collect())
            .collect();

        let mut words = vec![0; self.packed_bytes() / size_of::<u32>()];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        for (channel, row) in weights.bytes().chunks(layout.depth).enumerate() {
            let block = &mut bytes[channel / layout.channels * layout.block_bytes()..];
            let slot = channel % layout.channels;
            block[4 * slot..][..4].copy_from_slice(&self.biases[channel].to_le_bytes());
            for (&place, &weight) in places[slot].iter().zip(row) {
                let offset = match place {
                    WeightPlace::Bytes(offset) => offset,
                    WeightPlace::Nibble(nibble) => {
                        nibble.write(block, weight);
                        continue;
                    }
                };
                match layout.order {
                    WeightOrder::ByTap | WeightOrder::Paired { .. } | WeightOrder::Segmented => {
                        block[offset] = weight
                    }
                    WeightOrder::PairedUnsigned => block[offset] = weight ^ 0x80,
                    WeightOrder::ShortsByTap {
                        is_unsigned,
                        zero_point,
                    } => {
                        let weight = if is_unsigned {
                            i16::from(weight)
                        } else {
                            weight.cast_signed().into()
                        };
                        block[offset..][..2].copy_from_slice(&(weight - zero_point).to_le_bytes());
                    }
                }
            }
        }
        words
    }
}

descriptor!(SharedBlocks<L> { layer, corrections });
