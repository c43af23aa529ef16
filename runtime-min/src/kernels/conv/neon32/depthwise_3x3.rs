//! A 3×3 depthwise layer of bytes. It takes half a panel at a time, whose weights fill nine
//! registers.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::requantize;
use crate::kernels::conv::ByteEpilogue;
use crate::kernels::conv::checked::CheckedConv;
use crate::kernels::conv::epilogue::{Destination, Epilogue};
use crate::kernels::conv::product::DepthwiseBytes;
use crate::kernels::product;
use crate::simd::{LANES, Neon32, Simd, VECTOR_BYTES};

/// The most pixels whose sums wait for the epilogue at once.
const MAX_SPAN: usize = 24;

/// Half a panel of some neighbouring pixels. The assembly reads the fields in this order.
#[repr(C)]
struct Span {
    /// The first pixel's first tap.
    input: *const u8,
    biases: *const u8,
    weights: *const u8,
    sums: *mut u8,
    /// At least 1.
    len: usize,
    /// The bytes from a tap to the next in its row. Each step wraps if it goes back.
    column_step: usize,
    /// The bytes from the last tap of each row to the next row's first. After the last row comes
    /// the next pixel.
    row_steps: [usize; 3],
}

/// Computes a layer that has a sliding stride, so nine taps in evenly spaced columns.
pub(in crate::kernels::conv) fn depthwise_3x3<S: Simd>(
    _: Neon32,
    simd: S,
    conv: &CheckedConv<'_, DepthwiseBytes, ByteEpilogue>,
) {
    const { assert!(size_of::<S::Vector>() == VECTOR_BYTES) };

    let layer = conv.layer;
    let pixels = layer.pixels;
    assert!(layer.epilogue.residual.is_none() && !layer.epilogue.has_zero_point_panel);
    let taps: [usize; 9] = core::array::from_fn(|tap| conv.taps[tap] as usize);
    let next_window = taps[0] + layer.input.strides.pixel;
    let row_steps = [
        taps[3].wrapping_sub(taps[2]),
        taps[6].wrapping_sub(taps[5]),
        next_window.wrapping_sub(taps[8]),
    ];
    let offsets: [u32; MAX_SPAN] =
        core::array::from_fn(|pixel| (pixel * layer.output.strides.pixel) as u32);

    let compute_span = |first: [usize; 3], len: usize, panel: usize| {
        let skipped = panel * LANES;
        let input = layer.input.strides.offset(first) + taps[0] + skipped;
        let output = layer.output.strides.offset(first) + skipped;
        let header = conv.header(panel);
        let mut sums = MaybeUninit::<[[S::Vector; 1]; MAX_SPAN]>::uninit();
        for half in 0..2 {
            let words = half * VECTOR_BYTES / 2;
            let span = Span {
                input: conv.input.wrapping_add(input + half * LANES / 2),
                biases: header.wrapping_add(words),
                weights: conv.panel(panel).wrapping_add(words),
                sums: sums.as_mut_ptr().cast::<u8>().wrapping_add(words),
                len,
                column_step: taps[1] - taps[0],
                row_steps,
            };
            // SAFETY: the CPU has NEON. `CheckedConv::new` checked the panel, its header and each
            // pixel's window, and `sums` has room for the span.
            unsafe { half_sums(&span) };
        }
        let to = Destination {
            output: conv.output.wrapping_add(output),
            output_offsets: &offsets[..len],
            zero_point_sums: &[0; MAX_SPAN],
            ..conv.destination(panel)
        };
        // SAFETY: the two halves wrote `len` vectors. `CheckedConv::new` checked the header and the
        // channels of these pixels, and there is no residual.
        unsafe {
            let sums = core::slice::from_raw_parts(sums.as_ptr().cast(), len);
            if requantize::<S, 1>(&layer.epilogue, [header], sums, &to) {
                return;
            }
            for (sums, output_offsets) in sums.chunks(1).zip(to.output_offsets.chunks(1)) {
                let to = Destination {
                    output_offsets,
                    ..to
                };
                layer.epilogue.finish::<S, 1>(simd, [header], sums, to);
            }
        }
    };
    let compute = |rows: Range<usize>| {
        for row in rows {
            for column in (0..pixels.columns).step_by(MAX_SPAN) {
                let first = [row / pixels.rows, row % pixels.rows, column];
                for panel in 0..conv.panel_count() {
                    compute_span(first, MAX_SPAN.min(pixels.columns - column), panel);
                }
            }
        }
    };
    // SAFETY: a part is a range of rows, and only their pixels are written.
    unsafe { conv.split_between_threads(product([pixels.images, pixels.rows]), compute) };
}

/// Widens the next column's weights into a register for each row.
macro_rules! column_weights {
    ($top:literal, $middle:literal, $bottom:literal) => {
        lines!(
            "vld4.8 {{d0-d3}}, [r3], r0",
            concat!("vmovl.s8 ", $top, ", d0"),
            concat!("vmovl.s8 ", $middle, ", d1"),
            concat!("vmovl.s8 ", $bottom, ", d2"),
        )
    };
}

/// Adds the products of the three taps of a row, whose weights are in these half registers.
macro_rules! add_row {
    ($a:literal $b:literal, $c:literal $d:literal, $e:literal $f:literal, $row_step:literal) => {
        lines!(
            "vld1.8 {{d0}}, [r1], r6",
            "vld1.8 {{d2}}, [r1], r6",
            concat!("vld1.8 {{d4}}, [r1], ", $row_step),
            "vmovl.s8 q0, d0",
            "vmovl.s8 q1, d2",
            "vmovl.s8 q2, d4",
            concat!("vmlal.s16 q3, d0, ", $a),
            concat!("vmlal.s16 q4, d1, ", $b),
            concat!("vmlal.s16 q3, d2, ", $c),
            concat!("vmlal.s16 q4, d3, ", $d),
            concat!("vmlal.s16 q3, d4, ", $e),
            concat!("vmlal.s16 q4, d5, ", $f),
        )
    };
}

/// Writes half of each pixel's vector of sums.
#[unsafe(naked)]
unsafe extern "C" fn half_sums(span: &Span) {
    neon_function!(
        [
            "ldm r0, {{r1-r9}}",
            "mov r0, #{vector_bytes}",
            column_weights!("q7", "q10", "q13"),
            column_weights!("q8", "q11", "q14"),
            column_weights!("q9", "q12", "q15"),
            "2:",
            "vld1.8 {{q3, q4}}, [r2]",
            add_row!("d14" "d15", "d16" "d17", "d18" "d19", "r7"),
            add_row!("d20" "d21", "d22" "d23", "d24" "d25", "r8"),
            add_row!("d26" "d27", "d28" "d29", "d30" "d31", "r9"),
            "vst1.8 {{q3, q4}}, [r4], r0",
            "subs r5, r5, #1",
            "bne 2b",
        ],
        vector_bytes = const VECTOR_BYTES,
    )
}
