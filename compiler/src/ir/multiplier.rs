use crate::Result;
use crate::error::{ensure, ensure_supported};

/// A real factor in the form that integer kernels apply: `mantissa * 2^(exponent - 31)`.
///
/// Applying it rounds twice. After a left shift by any positive exponent, which wraps, the product
/// with the mantissa is rounded to its upper half with ties upward. Then it is shifted right by any
/// negative exponent with ties away from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiplier {
    pub mantissa: i32,
    pub exponent: i32,
}

impl Multiplier {
    const ZERO: Self = Self {
        mantissa: 0,
        exponent: 0,
    };

    /// The nearest to a positive `real`, or zero below 2^-32.
    pub fn nearest(real: f64) -> Result<Self> {
        ensure!(real >= 0.0, "its scales ask for a factor of {real:e}");
        let (mantissa, exponent) = Self::split(real.abs());
        ensure_supported!(
            !Self::is_too_large(real),
            "its scales ask for a factor of {real:e}, which is past 2^30"
        );
        Ok(if exponent < -31 {
            Self::ZERO
        } else {
            Self { mantissa, exponent }
        })
    }

    /// Whether a factor rounds to 2^30 or more.
    pub(crate) fn is_too_large(real: f64) -> bool {
        let (_, exponent) = Self::split(real.abs());
        real > 0.0 && exponent > 30
    }

    /// The mantissa and exponent of a positive `real`, with no limit on the exponent.
    pub(crate) fn split(real: f64) -> (i32, i32) {
        const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
        // Rounding the bits as an integer lets a carry move into the exponent by itself.
        let rounded = real.to_bits() + (1 << (FRACTION_BITS - 31));
        let mantissa = (1 << 30) | (rounded >> (FRACTION_BITS - 30)) as i32 & ((1 << 30) - 1);
        (mantissa, (rounded >> FRACTION_BITS) as i32 - 1022)
    }

    pub fn check(self) -> Result<()> {
        let Self { mantissa, exponent } = self;
        ensure!(
            self == Self::ZERO || (mantissa >= 1 << 30 && (-31..=30).contains(&exponent)),
            "a multiplier needs a mantissa from 2^30 on and an exponent from -31 to 30, not {mantissa} and {exponent}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearest_matches_tflite() {
        let parts = |real| {
            Multiplier::nearest(real)
                .map(|m| (m.mantissa, m.exponent))
                .ok()
        };
        assert_eq!(parts(1.0), Some((1 << 30, 1)));
        assert_eq!(parts(0.75), Some((3 << 29, 0)));
        assert_eq!(
            parts(1.0 - 1e-12),
            Some((1 << 30, 1)),
            "the mantissa rounds up to the next power"
        );
        assert_eq!(parts(0.1), Some((1_717_986_918, -3)));
        assert_eq!(parts(1e-12), Some((0, 0)));
        assert_eq!(parts(1e10), None);
    }
}
