//! Layers of floats with constant weights, in *tiles* of up to two pixels by eight channels. A
//! Cortex-M's FPU holds those sums and their operands in its 32 registers.
//!
//! Windows are read where they lie, so there is no scratch space. Each sum starts from its bias and
//! takes its products in the order of the taps, whatever its tile.

mod results;
mod tile;

pub(super) use results::FloatResults;
use tile::Layer;

use super::rolling::{Band, InBands};
use super::sliding::Window;
use super::{DirectFloats, Sliding};
use crate::memory::{Memory, Place};

const TILE_PIXELS: usize = 2;
const TILE_CHANNELS: usize = 8;

/// Without registers for floats, more pixels would only keep more sums on the stack. Stable Rust
/// does not tell whether a RISC-V core has them.
const HAS_FLOAT_REGISTERS: bool = cfg!(any(
    target_abi = "eabihf",
    not(any(target_arch = "arm", target_arch = "riscv32"))
));

/// A convolution, a matrix product or a depthwise layer.
#[derive(Clone, Copy, Debug)]
pub struct TiledFloats {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// The offset among the constants of the weights. Each block of
    /// [a few channels](Self::block_channels) has theirs side by side for each input of a window.
    pub blocks: usize,
    /// One for each channel.
    pub bias: Place,
    /// How sums become results.
    pub epilogue: DirectFloats,
}

impl TiledFloats {
    /// The channels of the next block, when so many are left. No block is padded.
    pub fn block_channels(left: usize) -> usize {
        match left {
            TILE_CHANNELS.. => TILE_CHANNELS,
            4.. => 4,
            _ => 1,
        }
    }
}

impl InBands for TiledFloats {
    fn narrow(&mut self, band: &Band) {
        self.sliding.narrow(band);
        self.epilogue.narrow(band);
    }
}

/// Runs a layer in which each channel reads all of a window.
pub fn conv_f32(layer: &TiledFloats, memory: &mut Memory<'_>) {
    run::<false, false>(layer, memory);
}

/// [`conv_f32`] for filters longer than [`PRODUCT_BLOCK`](crate::scalar::sums::PRODUCT_BLOCK).
pub fn long_conv_f32(layer: &TiledFloats, memory: &mut Memory<'_>) {
    run::<false, true>(layer, memory);
}

/// Runs a layer in which each channel reads only itself.
pub fn depthwise_f32(layer: &TiledFloats, memory: &mut Memory<'_>) {
    run::<true, false>(layer, memory);
}

/// Consecutive pixels of the result, whose windows are clipped alike and evenly spaced.
struct Pixels {
    /// The window of the first.
    window: Window,
    /// The index in the result of its first channel.
    index: usize,
    count: usize,
}

impl Pixels {
    /// Whether the next pixel can join them.
    #[cfg_attr(optimized, inline(always))]
    fn has_room_for(&self, next: &Window, pixel_step: usize) -> bool {
        let distance = self.count.wrapping_mul(pixel_step);
        self.count < TILE_PIXELS
            && next.start == self.window.start.wrapping_add(distance)
            && next.rows == self.window.rows
            && next.columns == self.window.columns
    }
}

fn run<const IS_DEPTHWISE: bool, const IS_LONG: bool>(
    descriptor: &TiledFloats,
    memory: &Memory<'_>,
) {
    let layer = Layer::<IS_DEPTHWISE, IS_LONG>::new(descriptor, memory);
    let mut waiting: Option<Pixels> = None;
    let mut index = 0;
    descriptor.sliding.for_each_window(
        #[cfg_attr(optimized, inline(always))]
        |window| {
            match &mut waiting {
                Some(pixels) if pixels.has_room_for(&window, layer.pixel_step) => pixels.count += 1,
                _ => {
                    if let Some(pixels) = &waiting {
                        // SAFETY: they are pixels of the layer, with their clipped windows.
                        unsafe { compute(&layer, pixels) };
                    }
                    waiting = Some(Pixels {
                        window,
                        index,
                        count: 1,
                    });
                }
            }
            index += layer.channels;
        },
    );
    if let Some(pixels) = &waiting {
        // SAFETY: they are pixels of the layer, with their clipped windows.
        unsafe { compute(&layer, pixels) };
    }
}

/// Writes every channel of some pixels.
///
/// The plan lets a result trail its input so closely that only one pixel at a time may be written.
/// So pixels share a tile only where their results lie clear of what they read.
///
/// # Safety
///
/// They are pixels of the layer, with their clipped windows.
#[inline(never)]
unsafe fn compute<const IS_DEPTHWISE: bool, const IS_LONG: bool>(
    layer: &Layer<IS_DEPTHWISE, IS_LONG>,
    pixels: &Pixels,
) {
    let Pixels {
        window,
        index,
        count,
    } = pixels;
    let mut walk = layer.walk(window, *index);
    let mut shared_channels = 0;
    let fill_a_tile = *count == TILE_PIXELS && layer.channels >= TILE_CHANNELS;
    if HAS_FLOAT_REGISTERS && fill_a_tile && layer.allows_any_order(&walk, TILE_PIXELS) {
        // SAFETY: the caller's promise.
        shared_channels = unsafe { layer.blocks::<TILE_PIXELS, TILE_CHANNELS>(&walk, 0) };
    }
    for _ in 0..*count {
        let mut channel = shared_channels;
        while channel < layer.channels {
            // SAFETY: the caller's promise, and each takes the widest blocks that are left.
            channel = unsafe {
                match TiledFloats::block_channels(layer.channels - channel) {
                    TILE_CHANNELS => layer.blocks::<1, TILE_CHANNELS>(&walk, channel),
                    4 => layer.blocks::<1, 4>(&walk, channel),
                    _ => layer.blocks::<1, 1>(&walk, channel),
                }
            };
        }
        layer.advance(&mut walk);
    }
}
