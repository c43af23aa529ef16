//! The epilogue of a quantized layer.
//!
//! Four vectors of sums narrow to one vector of bytes, so a tile that is less than four panels wide
//! finishes several pixels at a time. Vector `i` of such a *pack* is panel `i % WIDTH` of the
//! pack's pixel `i / WIDTH`.

mod passes;

use bytemuck::cast;

use super::destination::store_cut;
use super::{Destination, Epilogue};
use crate::kernels::Grid;
use crate::kernels::add::{ByteSum, LinearSummer, SumScaling, Summer, Term};
use crate::kernels::requantize::{ByteRange, FloatRescale, FloatRescaler, Rescaler, rescale_lanes};
use crate::simd::{LANES, Narrowing, Registers, Simd, VECTOR_BYTES};

/// The vectors in a pack.
const PACK: usize = 4;

/// The end of an 8-bit layer. A panel's header is the bias, with the input's zero point folded in,
/// then each channel's mantissa and exponent. Most panels have a [`FloatRescale::header`] instead.
#[derive(Clone, Copy, Debug)]
pub struct ByteEpilogue {
    /// The layer's own result, before any residual.
    pub output: ByteRange,
    /// Whether the weights have a zero point. One more panel then follows the last, with that
    /// number for each weight, and its sum is subtracted from all others.
    pub has_zero_point_panel: bool,
    /// Whether a sum may be too large for
    /// [`fits_vector_rescale`](crate::kernels::fits_vector_rescale).
    pub sums_are_wide: bool,
    /// A tensor to add to the result.
    pub residual: Option<ByteResidual>,
}

/// A tensor that an 8-bit layer adds to its result.
#[derive(Clone, Copy, Debug)]
pub struct ByteResidual {
    /// Where it is.
    pub grid: Grid,
    /// Its first term is the layer's own result, and its second is this tensor.
    pub sum: ByteSum,
}

pub(in crate::kernels::conv) struct Constants<S: Simd, const WIDTH: usize> {
    scalings: [PanelScaling<S>; WIDTH],
    residual: Option<(Term<S>, LinearSummer<S>)>,
}

impl Epilogue for ByteEpilogue {
    const HEADER_BYTES: usize = 3 * VECTOR_BYTES;
    const ELEMENT_BYTES: usize = 1;

    type Constants<S: Simd, const WIDTH: usize> = Constants<S, WIDTH>;

    #[cfg_attr(optimized, inline(always))]
    fn residual(&self) -> Option<&Grid> {
        self.residual.as_ref().map(|residual| &residual.grid)
    }

    fn residual_mut(&mut self) -> Option<&mut Grid> {
        self.residual.as_mut().map(|residual| &mut residual.grid)
    }

    #[cfg_attr(optimized, inline(always))]
    fn has_zero_point_panel(&self) -> bool {
        self.has_zero_point_panel
    }

    #[cfg_attr(optimized, inline(always))]
    fn can_finish_in_registers(&self) -> bool {
        let is_linear =
            |residual: ByteResidual| matches!(residual.sum.scaling, SumScaling::Linear { .. });
        !self.sums_are_wide && self.residual.is_none_or(is_linear)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        headers: [*const u8; WIDTH],
        sums: &[[S::Vector; WIDTH]],
        to: Destination<'_>,
    ) {
        #[cfg(arm32_neon)]
        // SAFETY: the caller's promise.
        if unsafe { crate::kernels::conv::neon32::requantize::<S, _>(self, headers, sums, &to) } {
            return;
        }
        if const { matches!(S::REGISTERS, Registers::Unknown) && WIDTH == 1 } {
            // SAFETY: the caller promises the same.
            return unsafe { self.finish_in_passes(simd, headers[0], sums.as_flattened(), &to) };
        }
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                // SAFETY: the caller promises that the headers are readable.
                let scalings = unsafe { self.prepare(simd, headers) }.scalings;
                let sums_are_wide = self.sums_are_wide;
                let narrowing = self.narrowing();
                // Not `Option::map`, whose closure might not be compiled for the instruction set.
                let mut residual = None;
                if let Some(ByteResidual { sum, .. }) = &self.residual {
                    residual = Some((Term::new(simd, sum.second), Summer::new(simd, sum.scaling)));
                }
                for first in (0..sums.len()).step_by(PACK / WIDTH) {
                    let mut pack = [simd.splat(0); PACK];
                    let len = PACK.min(WIDTH * (sums.len() - first));
                    // Not unrolled, since this path is the rarer one and has much code.
                    for (index, packed) in pack[..len].iter_mut().enumerate() {
                        let pixel = first + index / WIDTH;
                        let panel = index % WIDTH;
                        let zero_point_sum = simd.splat(to.zero_point_sums[pixel]);
                        let sum = simd.sub(sums[pixel][panel], zero_point_sum);
                        let mut result = scalings[panel].rescale(simd, sum, sums_are_wide);
                        if let Some((term, summer)) = &residual {
                            let other = to.residual(pixel, panel * LANES);
                            // SAFETY: `to` is valid, so this panel of the residual is readable.
                            let other = unsafe { term.load(simd, other) };
                            result = summer.add(simd, self.clamp(simd, result), other);
                        }
                        *packed = result;
                    }
                    let bytes = simd.narrow(pack, narrowing);
                    // SAFETY: `to` is valid.
                    unsafe { store_pack::<S, WIDTH, false>(simd, bytes, &to, first) };
                }
            },
        );
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn prepare<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        headers: [*const u8; WIDTH],
    ) -> Constants<S, WIDTH> {
        let unset = PanelScaling {
            vectors: [simd.splat(0); 2],
            has_floats: false,
        };
        let mut constants = Constants {
            scalings: [unset; WIDTH],
            residual: None,
        };
        each_panel!(panel < WIDTH => {
            // SAFETY: the caller promises that the headers are readable.
            constants.scalings[panel] = unsafe { PanelScaling::load(simd, headers[panel]) };
        });
        if let Some(ByteResidual { sum, .. }) = &self.residual
            && let Summer::Linear(summer) = Summer::new(simd, sum.scaling)
        {
            let term = Term::new(simd, sum.second);
            constants.residual = Some((term, summer.with_unsigned(simd, &term)));
        }
        constants
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_in_registers<
        S: Simd,
        const HEIGHT: usize,
        const WIDTH: usize,
        const HALF: bool,
    >(
        &self,
        simd: S,
        constants: &Constants<S, WIDTH>,
        mut sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    ) {
        if self.has_zero_point_panel {
            unrolled!(pixel < HEIGHT => each_panel!(panel < WIDTH => {
                let zero_point_sum = simd.splat(to.zero_point_sums[pixel]);
                sums[pixel][panel] = simd.sub(sums[pixel][panel], zero_point_sum);
            }));
        }
        let [lowest, _] = self.output.clamp;
        let is_rectified = lowest >= self.output.zero_point;
        each_panel!(panel < WIDTH => {
            constants.scalings[panel].rescale_panel(simd, &mut sums, panel, is_rectified);
        });
        unrolled!(number < HEIGHT.div_ceil(PACK / WIDTH) => {
            let first = number * (PACK / WIDTH);
            // A pack that overhangs the tile repeats its last pixel.
            let pixel = |index: usize| (first + index / WIDTH).min(HEIGHT - 1);
            let mut pack = [simd.splat(0); PACK];
            unrolled!(index < PACK => pack[index] = sums[pixel(index)][index % WIDTH]);
            if let Some((term, summer)) = &constants.residual {
                for (index, result) in pack.iter_mut().enumerate() {
                    let other = to.residual(pixel(index), index % WIDTH * LANES);
                    // SAFETY: `to` is valid, so this panel of the residual is readable.
                    let other = unsafe { term.load_unsigned(simd, other) };
                    *result = summer.add(simd, self.clamp(simd, *result), other);
                }
            }
            if const { HALF } {
                unrolled!(index < PACK => pack[index] = simd.first_half(pack[index]));
            }
            let bytes = simd.narrow(pack, self.narrowing());
            // SAFETY: `to` is valid.
            unsafe { store_pack::<S, WIDTH, HALF>(simd, bytes, &to, first) };
        });
    }
}

impl ByteEpilogue {
    /// How the final result becomes bytes.
    #[cfg_attr(optimized, inline(always))]
    fn narrowing(&self) -> Narrowing {
        // A `match` would choose between two addresses, which keeps `self` out of registers.
        let residual = self.residual.as_ref();
        let range = residual.map_or(self.output, |residual| residual.sum.output);
        range.narrowing()
    }

    /// Clamps the layer's own result, less its zero point, on its way to the residual sum.
    #[cfg_attr(optimized, inline(always))]
    fn clamp<S: Simd>(&self, simd: S, rescaled: S::Vector) -> S::Vector {
        let [low, high] = self.output.centred();
        simd.min(simd.max(rescaled, simd.splat(low)), simd.splat(high))
    }
}

/// What follows the bias in a panel's header.
#[derive(Clone, Copy)]
struct PanelScaling<S: Simd> {
    /// The slopes and origins of a [`FloatRescale`], or else the mantissas and exponents.
    vectors: [S::Vector; 2],
    has_floats: bool,
}

impl<S: Simd> PanelScaling<S> {
    /// # Safety
    ///
    /// `header` is readable.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load(simd: S, header: *const u8) -> Self {
        // SAFETY: the caller promises the header's three vectors.
        unsafe {
            let last = header.add(2 * VECTOR_BYTES);
            // An origin passes this. An exponent, read as a float, is tiny or NaN and fails it.
            let has_floats = last.cast::<f32>().read_unaligned() >= FloatRescale::WHOLE;
            Self {
                vectors: [simd.load(header.add(VECTOR_BYTES)), simd.load(last)],
                has_floats,
            }
        }
    }

    /// Rescales one vector. Wide sums go a lane at a time.
    #[cfg_attr(optimized, inline(always))]
    fn rescale(&self, simd: S, sums: S::Vector, sums_are_wide: bool) -> S::Vector {
        let [first, second] = self.vectors;
        if self.has_floats {
            FloatRescaler::new(simd, first, second).apply(simd, sums)
        } else if sums_are_wide {
            let sums = cast(simd.bytes(sums));
            let mantissas = cast(simd.bytes(first));
            let exponents = cast(simd.bytes(second));
            simd.vector(cast(rescale_lanes(sums, mantissas, exponents)))
        } else {
            Rescaler::new(simd, first, second).apply(simd, sums)
        }
    }

    /// Rescales one panel of a tile whose sums are not wide. It `is_rectified` if the clamp removes
    /// all negative results, so that those need not be exact.
    #[cfg_attr(optimized, inline(always))]
    fn rescale_panel<const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        tile: &mut [[S::Vector; WIDTH]; HEIGHT],
        panel: usize,
        is_rectified: bool,
    ) {
        let [first, second] = self.vectors;
        if self.has_floats {
            let rescaler = FloatRescaler::new(simd, first, second);
            if is_rectified {
                unrolled!(pixel < HEIGHT => {
                    tile[pixel][panel] = rescaler.apply_rectified(simd, tile[pixel][panel]);
                });
            } else {
                unrolled!(pixel < HEIGHT => {
                    tile[pixel][panel] = rescaler.apply(simd, tile[pixel][panel]);
                });
            }
        } else {
            let rescaler = Rescaler::new(simd, first, second);
            unrolled!(pixel < HEIGHT => {
                tile[pixel][panel] = rescaler.apply(simd, tile[pixel][panel]);
            });
        }
    }
}

/// Stores the pixels of a pack that starts at pixel `first`, as far as they have output offsets.
///
/// # Safety
///
/// `to` is valid.
#[cfg_attr(optimized, inline(always))]
unsafe fn store_pack<S: Simd, const WIDTH: usize, const HALF: bool>(
    simd: S,
    bytes: S::Vector,
    to: &Destination<'_>,
    first: usize,
) {
    let pitch = WIDTH * LANES;
    let len = pitch >> u8::from(HALF);
    if const { !S::MASKS_STORES } && to.room < len {
        let offsets = to.output_offsets.get(first..).unwrap_or_default();
        let offsets = &offsets[..offsets.len().min(PACK / WIDTH)];
        // SAFETY: `to` is valid, and the pack has `pitch` bytes for each of its pixels.
        return unsafe {
            store_cut(
                simd.bytes(bytes).as_ptr(),
                pitch,
                to.output,
                offsets,
                to.room,
            )
        };
    }
    let room = if S::MASKS_STORES { to.room } else { len };
    unrolled!(pixel < PACK / WIDTH => if first + pixel < to.output_offsets.len() {
        let part = pixel * pitch..pixel * pitch + len;
        // SAFETY: `to` is valid, so each output offset has `room`.
        unsafe { simd.store(to.output(first + pixel, 0), bytes, part, room) };
    });
}
