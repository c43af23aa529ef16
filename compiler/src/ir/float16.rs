//! IEEE's 16-bit floats, as their bits. The crate `half` would add 5 s to every user's first build.

const SIGN: u16 = 0x8000;
const INFINITY: u16 = 0x7C00;
const QUIET_NAN: u16 = 0x7E00;

/// The bits of mantissa that an `f32` has more.
const EXTRA_BITS: u32 = 13;

/// The difference between the two types' exponent biases, in place within an `f32`.
const REBIAS: u32 = (127 - 15) << 23;

/// The least normal number, 2^-14.
pub const MIN_POSITIVE: f32 = 1.0 / 16384.0;

/// Subnormal numbers are multiples of this, 2^-24.
const SUBNORMAL_STEP: f32 = MIN_POSITIVE / 1024.0;

/// The nearest, with ties to even. Past 65,504 that is an infinity.
pub fn narrow(value: f32) -> u16 {
    let magnitude = value.abs();
    let bits = if value.is_nan() {
        QUIET_NAN
    } else if magnitude < MIN_POSITIVE {
        (magnitude / SUBNORMAL_STEP).round_ties_even() as u16
    } else {
        let rebiased = magnitude.to_bits() - REBIAS;
        let is_odd = (rebiased >> EXTRA_BITS) & 1;
        let below_half = (1 << (EXTRA_BITS - 1)) - 1;
        let rounded = (rebiased + below_half + is_odd) >> EXTRA_BITS;
        rounded.min(INFINITY.into()) as u16
    };
    if value.is_sign_negative() {
        bits | SIGN
    } else {
        bits
    }
}

/// The same number.
pub fn widen(bits: u16) -> f32 {
    let magnitude = match bits & !SIGN {
        subnormal @ ..0x0400 => f32::from(subnormal) * SUBNORMAL_STEP,
        normal @ ..INFINITY => f32::from_bits((u32::from(normal) << EXTRA_BITS) + REBIAS),
        INFINITY => f32::INFINITY,
        _ => f32::NAN,
    };
    if bits & SIGN == 0 {
        magnitude
    } else {
        -magnitude
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_numbers_have_their_bits() {
        let known = [
            (1.0, 0x3C00),
            (-2.0, 0xC000),
            (-0.0, 0x8000),
            (65504.0, 0x7BFF),
            (6.103_515_6e-5, 0x0400),
            (5.960_464_5e-8, 0x0001),
            (f32::NEG_INFINITY, 0xFC00),
        ];
        for (value, bits) in known {
            assert_eq!(narrow(value), bits);
            assert_eq!(widen(bits).to_bits(), value.to_bits());
        }
        assert!(widen(narrow(f32::NAN)).is_nan());
        assert_eq!(
            [65519.0, 65520.0, f32::MAX].map(narrow),
            [0x7BFF, INFINITY, INFINITY]
        );
    }

    #[test]
    fn a_number_between_two_neighbours_goes_to_the_nearer_or_the_even_one() {
        for low in 0..INFINITY - 1 {
            let middle = widen(low).midpoint(widen(low + 1));
            assert_eq!(narrow(widen(low)), low);
            assert_eq!(narrow(middle.next_down()), low);
            assert_eq!(narrow(middle), low.next_multiple_of(2));
            assert_eq!(narrow(middle.next_up()), low + 1);
        }
    }
}
