//! Four vectors of sums make one of bytes, so narrow tiles finish several pixels at a time. In such
//! a group, slot `i` is panel `i % WIDTH` of the group's pixel `i / WIDTH`.

use bytemuck::cast;

use super::{Destination, Epilogue};
use crate::kernels::Grid;
use crate::kernels::add::{ByteSum, LinearSummer, SumScaling, Summer, Term};
use crate::kernels::requantize::{ByteRange, FloatRescale, FloatRescaler, Rescaler, rescale_lanes};
use crate::simd::{LANES, Narrowing, Simd, VECTOR_BYTES};

/// The end of an 8-bit layer. A panel's header is the bias, with the input's zero point folded in,
/// then each channel's mantissa and exponent. Most panels have a [`FloatRescale::header`] instead.
#[derive(Clone, Copy, Debug)]
pub struct ByteEpilogue {
    /// The layer's own result.
    pub output: ByteRange,
    /// Whether the weights have a zero point. One more panel then follows the last, with that
    /// number for each weight, and its sum is subtracted from all others.
    pub zero_point_panel: bool,
    /// Whether a sum may be too large for [`fits_vector_rescale`](crate::kernels::fits_vector_rescale).
    pub wide: bool,
    /// A tensor to add, as the second term. The first term's zero point is that of `output`.
    pub residual: Option<(Grid, ByteSum)>,
}

pub(in crate::kernels::conv) struct Constants<S: Simd, const WIDTH: usize> {
    scalings: [Scaling<S>; WIDTH],
    residual: Option<(Term<S>, LinearSummer<S>)>,
}

impl ByteEpilogue {
    #[cfg_attr(optimized, inline(always))]
    fn narrowing(&self) -> Narrowing {
        self.residual
            .as_ref()
            .map_or(self.output, |(_, sum)| sum.output)
            .narrowing()
    }

    /// The layer's own result as the first term of the residual sum.
    #[cfg_attr(optimized, inline(always))]
    fn clamped<S: Simd>(&self, simd: S, rescaled: S::Vector) -> S::Vector {
        let [low, high] = self.output.centred();
        simd.min(simd.max(rescaled, simd.splat(low)), simd.splat(high))
    }
}

/// What follows the bias in a panel's header.
#[derive(Clone, Copy)]
struct Scaling<S: Simd> {
    /// The mantissas and exponents, or the slopes and origins.
    vectors: [S::Vector; 2],
    has_floats: bool,
}

impl<S: Simd> Scaling<S> {
    /// # Safety
    ///
    /// `header` is readable.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load(simd: S, header: *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let last = header.add(2 * VECTOR_BYTES);
            // As a float, an exponent is tiny or NaN, and so fails this.
            let has_floats = last.cast::<f32>().read_unaligned() >= FloatRescale::WHOLE;
            Self {
                vectors: [simd.load(header.add(VECTOR_BYTES)), simd.load(last)],
                has_floats,
            }
        }
    }

    /// Rescales one panel of a tile. A `wide` one with integers goes a lane at a time.
    #[cfg_attr(optimized, inline(always))]
    fn apply<const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        panel: usize,
        [is_rectified, wide]: [bool; 2],
    ) {
        let [first, second] = self.vectors;
        if self.has_floats {
            let rescaler = FloatRescaler::new(simd, first, second);
            if is_rectified {
                unrolled!(pixel < HEIGHT => sums[pixel][panel] = rescaler.apply_rectified(simd, sums[pixel][panel]));
            } else {
                unrolled!(pixel < HEIGHT => sums[pixel][panel] = rescaler.apply(simd, sums[pixel][panel]));
            }
        } else if wide {
            for row in sums {
                let [values, mantissas, exponents] = cast([
                    simd.bytes(row[panel]),
                    simd.bytes(first),
                    simd.bytes(second),
                ]);
                row[panel] = simd.vector(cast(rescale_lanes(values, mantissas, exponents)));
            }
        } else {
            let rescaler = Rescaler::new(simd, first, second);
            unrolled!(pixel < HEIGHT => sums[pixel][panel] = rescaler.apply(simd, sums[pixel][panel]));
        }
    }
}

/// Stores the pixels of a group that starts at `first`, as far as the tile has them.
///
/// # Safety
///
/// `to` is as its type describes, and `room` is its own or covers only whole panels of that.
#[cfg_attr(optimized, inline(always))]
unsafe fn store_group<S: Simd, const WIDTH: usize>(
    simd: S,
    bytes: S::Vector,
    to: &Destination<'_>,
    first: usize,
    room: usize,
) {
    unrolled!(member < 4 / WIDTH => if first + member < to.output_offsets.len() {
        let part = member * WIDTH * LANES..(member + 1) * WIDTH * LANES;
        // SAFETY: the caller's promise.
        unsafe { simd.store(to.output(first + member, 0), bytes, part, room) };
    });
}

impl Epilogue for ByteEpilogue {
    const HEADER_BYTES: usize = 3 * VECTOR_BYTES;
    const ELEMENT_BYTES: usize = 1;

    type Constants<S: Simd, const WIDTH: usize> = Constants<S, WIDTH>;

    #[cfg_attr(optimized, inline(always))]
    fn residual(&self) -> Option<&Grid> {
        self.residual.as_ref().map(|(grid, _)| grid)
    }

    fn residual_mut(&mut self) -> Option<&mut Grid> {
        self.residual.as_mut().map(|(grid, _)| grid)
    }

    #[cfg_attr(optimized, inline(always))]
    fn has_zero_point_panel(&self) -> bool {
        self.zero_point_panel
    }

    #[cfg_attr(optimized, inline(always))]
    fn is_simple(&self) -> bool {
        let is_linear =
            |(_, sum): (Grid, ByteSum)| matches!(sum.scaling, SumScaling::Linear { .. });
        !self.wide && self.residual.is_none_or(is_linear)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        headers: [*const u8; WIDTH],
        sums: &[[S::Vector; WIDTH]],
        to: Destination<'_>,
    ) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                // SAFETY: the caller's promise about the headers.
                let scalings = unsafe { self.prepare(simd, headers) }.scalings;
                let (wide, narrowing, mut residual) = (self.wide, self.narrowing(), None);
                if let Some((_, sum)) = &self.residual {
                    residual = Some((Term::new(simd, sum.second), Summer::new(simd, sum.scaling)));
                }
                for first in (0..sums.len()).step_by(4 / WIDTH) {
                    let mut lanes = [simd.splat(0); 4];
                    // A real loop, since this path is the rarer one and has much code.
                    let slots = (WIDTH * (sums.len() - first)).min(4);
                    for slot in 0..slots {
                        let pixel = first + slot / WIDTH;
                        let panel = slot % WIDTH;
                        let mut sum =
                            [[simd.sub(sums[pixel][panel], simd.splat(to.excess[pixel]))]];
                        scalings[panel].apply(simd, &mut sum, 0, [false, wide]);
                        let [[mut result]] = sum;
                        if let Some((term, summer)) = &residual {
                            // SAFETY: the caller's promise about the residual.
                            let other =
                                unsafe { term.load(simd, to.residual(pixel, panel * LANES)) };
                            result = summer.add(simd, self.clamped(simd, result), other);
                        }
                        lanes[slot] = result;
                    }
                    // SAFETY: the caller's promise about the output.
                    unsafe {
                        store_group::<S, WIDTH>(
                            simd,
                            simd.narrow(lanes, narrowing),
                            &to,
                            first,
                            to.room,
                        )
                    };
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
        let unset = Scaling {
            vectors: [simd.splat(0); 2],
            has_floats: false,
        };
        let mut constants = Constants {
            scalings: [unset; WIDTH],
            residual: None,
        };
        // SAFETY: the caller's promise.
        unrolled!(panel < WIDTH => constants.scalings[panel] = unsafe { Scaling::load(simd, headers[panel]) });
        if let Some((_, sum)) = &self.residual
            && let Summer::Linear(summer) = Summer::new(simd, sum.scaling)
        {
            let term = Term::new(simd, sum.second);
            constants.residual = Some((term, summer.with_unsigned(simd, &term)));
        }
        constants
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_simple<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        constants: &Constants<S, WIDTH>,
        mut sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    ) {
        if self.zero_point_panel {
            unrolled!(pixel < HEIGHT => unrolled!(panel < WIDTH => {
                sums[pixel][panel] = simd.sub(sums[pixel][panel], simd.splat(to.excess[pixel]))
            }));
        }
        let is_rectified = self.output.clamp[0] >= self.output.zero_point;
        unrolled!(panel < WIDTH => constants.scalings[panel].apply(simd, &mut sums, panel, [is_rectified, false]));
        unrolled!(group < HEIGHT.div_ceil(4 / WIDTH) => {
            let first = group * (4 / WIDTH);
            let pixel = |slot: usize| (first + slot / WIDTH).min(HEIGHT - 1);
            let mut lanes = [simd.splat(0); 4];
            unrolled!(slot < 4 => lanes[slot] = sums[pixel(slot)][slot % WIDTH]);
            if let Some((term, summer)) = &constants.residual {
                for (slot, lanes) in lanes.iter_mut().enumerate() {
                    // SAFETY: the caller's promise about the residual.
                    let other = unsafe { term.load_unsigned(simd, to.residual(pixel(slot), slot % WIDTH * LANES)) };
                    *lanes = summer.add(simd, self.clamped(simd, *lanes), other);
                }
            }
            let bytes = simd.narrow(lanes, self.narrowing());
            // SAFETY: the caller's promise about the output.
            unsafe { store_group::<S, WIDTH>(simd, bytes, &to, first, to.simple_room::<S>()) };
        });
    }
}
