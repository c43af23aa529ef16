//! The operators of expressions, for `i32` and `i64`.

macro_rules! integer {
    ($ty:ty) => {
        ordered!($ty);

        #[inline]
        pub fn add(a: $ty, b: $ty) -> $ty {
            a.wrapping_add(b)
        }

        #[inline]
        pub fn sub(a: $ty, b: $ty) -> $ty {
            a.wrapping_sub(b)
        }

        #[inline]
        pub fn mul(a: $ty, b: $ty) -> $ty {
            a.wrapping_mul(b)
        }

        #[inline]
        pub fn div(a: $ty, b: $ty) -> $ty {
            if b == 0 { 0 } else { a.wrapping_div(b) }
        }

        #[inline]
        pub fn rem(a: $ty, b: $ty) -> $ty {
            a.checked_rem(b).unwrap_or(0)
        }

        #[inline]
        pub fn pow(a: $ty, b: $ty) -> $ty {
            if b < 0 {
                0
            } else {
                a.wrapping_pow(u32::try_from(b).unwrap_or(u32::MAX))
            }
        }

        #[inline]
        pub fn and(a: $ty, b: $ty) -> $ty {
            a & b
        }

        #[inline]
        pub fn or(a: $ty, b: $ty) -> $ty {
            a | b
        }

        #[inline]
        pub fn xor(a: $ty, b: $ty) -> $ty {
            a ^ b
        }

        #[inline]
        pub fn shift_left(a: $ty, b: $ty) -> $ty {
            a << b.clamp(0, <$ty>::BITS as $ty - 1)
        }

        #[inline]
        pub fn shift_right(a: $ty, b: $ty) -> $ty {
            a >> b.clamp(0, <$ty>::BITS as $ty - 1)
        }

        #[inline]
        pub fn abs(x: $ty) -> $ty {
            x.wrapping_abs()
        }

        #[inline]
        pub fn clamp(x: $ty, low: $ty, high: $ty) -> $ty {
            x.clamp(low, high)
        }

        #[inline]
        pub fn float(x: $ty) -> f32 {
            x as f32
        }

        #[inline]
        pub fn double(x: $ty) -> f64 {
            x as f64
        }
    };
}

pub mod int {
    pub use crate::scalar::rescale;

    integer!(i32);

    #[inline]
    pub fn wide(x: i32) -> i64 {
        x.into()
    }

    #[inline]
    pub fn leading_zeros(x: i32) -> i32 {
        x.leading_zeros().cast_signed()
    }

    #[inline]
    pub fn shift_rounding(x: i32, bits: i32) -> i32 {
        crate::scalar::shift_rounding(x, bits.clamp(0, 62).cast_unsigned())
    }

    #[inline]
    pub fn multiply_fractions(a: i32, b: i32) -> i32 {
        if (a, b) == (i32::MIN, i32::MIN) {
            i32::MAX
        } else {
            crate::scalar::multiply_fractions(a, b)
        }
    }

    /// Clamps an index to an axis of `len`.
    #[inline]
    pub fn place(index: i32, len: usize) -> usize {
        (index.max(0) as usize).min(len - 1)
    }
}

pub mod wide {
    integer!(i64);

    #[inline]
    pub fn scramble(x: i64) -> i64 {
        let bits = x.cast_unsigned();
        let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (bits ^ bits >> 31).cast_signed()
    }

    #[inline]
    pub fn int(x: i64) -> i32 {
        x.clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }
}
