//! Dense layers whose weights are stored narrower than their kernel reads them.
//!
//! A block of panels is widened into scratch space, where it stays in the cache while the general
//! kernel computes those channels. A stored weight is an `i8`, or a *nibble*: a signed half of a
//! byte, the low one first. Both are in the order of the panels' own elements.

use super::epilogue::Epilogue;
use super::{ByteEpilogue, Conv, FloatEpilogue, SumEpilogue, conv_8bit, conv_f32, conv_i16};
use crate::kernels::product;
use crate::memory::{Memory, Place, fault, require};
use crate::simd::{LANES, VECTOR_BYTES, dispatch};

/// A layer whose `panels` are its scratch space. Its epilogue has no activation.
#[derive(Clone, Copy, Debug)]
pub struct Narrow<E> {
    /// The whole layer.
    pub layer: Conv<E>,
    /// The offset of the stored weights among the constants.
    pub weights: usize,
    /// The panels of a block.
    pub block_panels: usize,
}

/// A layer of floats, each of whose weights is `(stored - zero point) * scale`.
#[derive(Clone, Copy, Debug)]
pub struct Scaled {
    /// The layer and its weights.
    pub narrow: Narrow<FloatEpilogue>,
    /// Whether those are nibbles.
    pub has_nibbles: bool,
    /// The offset among the constants of each panel's zero points and scales, all as floats.
    pub scalings: usize,
}

/// Runs a [`Scaled`] layer.
pub fn scaled_conv_f32(scaled: &Scaled, memory: &mut Memory<'_>) {
    let Scaled {
        narrow,
        has_nibbles,
        scalings,
    } = *scaled;
    require(narrow.layer.epilogue.activation.is_none());
    let panel_count = narrow.layer.channels.div_ceil(LANES);
    let scalings = memory.table::<[[f32; LANES]; 2]>(scalings, panel_count);
    let panel_weights = product([narrow.layer.taps.len, LANES]);
    let sizes = PanelBytes {
        stored: panel_weights >> u8::from(has_nibbles),
        widened: product([panel_weights, size_of::<f32>()]),
    };
    run(
        &narrow,
        sizes,
        memory,
        conv_f32,
        &|panel, stored, widened| {
            /// Nibbles become bytes for so many taps at a time.
            const TAPS: usize = 64;

            let widened = bytemuck::cast_slice_mut(widened);
            if !has_nibbles {
                return dequantize(bytemuck::cast_slice(stored), &scalings[panel], widened);
            }
            let mut bytes = [[0; LANES]; TAPS];
            for (stored, widened) in stored
                .chunks(TAPS * LANES / 2)
                .zip(widened.chunks_mut(TAPS))
            {
                unpack_nibbles(stored, bytemuck::cast_slice_mut(&mut bytes));
                dequantize(&bytes, &scalings[panel], widened);
            }
        },
    );
}

/// Runs a [`Narrow`] layer over bytes, whose weights are nibbles without a zero point.
pub fn nibble_conv_8bit(narrow: &Narrow<ByteEpilogue>, memory: &mut Memory<'_>) {
    run_nibbles(narrow, VECTOR_BYTES, memory, conv_8bit);
}

/// Runs a [`Narrow`] layer over `i16`, whose weights are nibbles.
pub fn nibble_conv_i16(narrow: &Narrow<SumEpilogue>, memory: &mut Memory<'_>) {
    run_nibbles(narrow, VECTOR_BYTES / 2, memory, conv_i16);
}

type RunLayer<E> = fn(&Conv<E>, &mut Memory<'_>);

/// Takes a panel's index and its stored bytes, and fills its scratch space.
type Widen<'a> = &'a dyn Fn(usize, &[u8], &mut [u8]);

struct PanelBytes {
    stored: usize,
    widened: usize,
}

fn run_nibbles<E: Epilogue>(
    narrow: &Narrow<E>,
    tap_bytes: usize,
    memory: &mut Memory<'_>,
    run_layer: RunLayer<E>,
) {
    let widened = product([narrow.layer.taps.len, tap_bytes]);
    let sizes = PanelBytes {
        stored: widened / 2,
        widened,
    };
    run(narrow, sizes, memory, run_layer, &|_, stored, widened| {
        unpack_nibbles(stored, widened)
    });
}

fn run<E: Epilogue>(
    narrow: &Narrow<E>,
    sizes: PanelBytes,
    memory: &mut Memory<'_>,
    run_layer: RunLayer<E>,
    widen: Widen<'_>,
) {
    let whole = &narrow.layer;
    let Place::Arena(scratch) = whole.panels else {
        fault()
    };
    let panel_count = whole.channels.div_ceil(LANES);
    let stored = memory.table::<u8>(narrow.weights, product([panel_count, sizes.stored]));
    for first in (0..panel_count).step_by(narrow.block_panels) {
        let len = narrow.block_panels.min(panel_count - first);
        let (block, _) = memory.split::<u8>(scratch, product([len, sizes.widened]));
        for (panel, widened) in (first..).zip(block.chunks_mut(sizes.widened)) {
            widen(
                panel,
                &stored[panel * sizes.stored..][..sizes.stored],
                widened,
            );
        }

        let mut layer = *whole;
        layer.channels = (whole.channels - first * LANES).min(len * LANES);
        layer.headers = whole.headers.after(first * E::HEADER_BYTES);
        let skipped = first * LANES * E::ELEMENT_BYTES;
        layer.output.place = whole.output.place.after(skipped);
        layer.epilogue.skip_channels(first * LANES);
        run_layer(&layer, memory);
    }
}

/// Writes an `i8` for each nibble.
fn unpack_nibbles(nibbles: &[u8], bytes: &mut [u8]) {
    dispatch(
        bytes.as_chunks_mut().0,
        #[inline(always)]
        |pairs: &mut [[u8; 2]]| {
            for (pair, &both) in pairs.iter_mut().zip(nibbles) {
                // In 16 bits LLVM needs no shuffles for this. A sign bit times 30 fills the high half.
                let both = u16::from(both);
                let spread = (both | both << 4) & 0x0F0F;
                *pair = (spread | ((spread & 0x0808) * 30)).to_le_bytes();
            }
        },
    );
}

fn dequantize(
    taps: &[[i8; LANES]],
    &[zero_points, scales]: &[[f32; LANES]; 2],
    floats: &mut [[f32; LANES]],
) {
    dispatch(
        floats,
        #[inline(always)]
        |floats| {
            for (vector, integers) in floats.iter_mut().zip(taps) {
                for lane in 0..LANES {
                    vector[lane] = (f32::from(integers[lane]) - zero_points[lane]) * scales[lane];
                }
                // Or else LLVM vectorizes across the taps, with gathers.
                core::hint::black_box(());
            }
        },
    );
}
