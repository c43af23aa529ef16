//! Arithmetic on `u32`, whose bits the graph holds as `i32`.

use crate::ir::BinaryOp::{And, Less, ShiftLeft, ShiftRight, Xor};
use crate::ir::UnaryOp::{ToInt, ToWide};
use crate::ir::{Expr, Scalar};

/// Its value as an `i64`.
pub(super) fn widened(bits: impl Into<Expr>) -> Expr {
    let signed = bits.into().apply(ToWide);
    signed.with(And, Scalar::Wide(u32::MAX.into()))
}

/// The 32 bits of an `i64` from bit `first` on, which is at most 32.
pub(super) fn word(wide: Expr, first: i32) -> Expr {
    let at_top = wide.with(ShiftLeft, Scalar::Wide((32 - first).into()));
    at_top.with(ShiftRight, Scalar::Wide(32)).apply(ToInt)
}

pub(super) fn less(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    let signed = |bits: Expr| bits.with(Xor, i32::MIN);
    signed(a.into()).with(Less, signed(b.into()))
}

/// `distance` is below 32.
pub(super) fn shifted_right(bits: Expr, distance: i32) -> Expr {
    let mask = (u32::MAX >> distance).cast_signed();
    bits.with(ShiftRight, distance).with(And, mask)
}
