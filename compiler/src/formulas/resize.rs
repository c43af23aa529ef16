//! Bilinear interpolation, in TFLite's arithmetic for each type.

use crate::ir::BinaryOp::ShiftRounding;
use crate::ir::ElementType::{self, F32, I16, U8};
use crate::ir::Expr;
use crate::ir::UnaryOp::{ToFloat, ToInt, ToWide};

/// One pixel in the fixed-point positions of the integer kernels, which have 10 fraction bits.
pub const ONE: i64 = 1 << 10;

/// Whether TFLite interpolates this type in floats, rather than in fixed point.
pub fn uses_floats(element: ElementType) -> bool {
    matches!(element, F32 | U8)
}

/// A pixel of the result. For `i16` it is the sum, which is still to be rounded. The operands are
/// the images as one row of pixels, and then for the rows and for the columns: the offsets of both
/// neighbors, and the distance from the first.
pub fn bilinear(element: ElementType) -> Expr {
    let sum = bilinear_sum(element);
    match element {
        F32 | I16 => sum,
        U8 => (sum + 0.5).apply(ToInt),
        _ => sum.with(ShiftRounding, 20),
    }
}

/// The weighted sum of four pixels.
fn bilinear_sum(element: ElementType) -> Expr {
    let [top, bottom, dy, left, right, dx] = [1, 2, 3, 4, 5, 6].map(Expr::Operand);
    let widened = |number: Expr| {
        if element == I16 {
            number.apply(ToWide)
        } else {
            number
        }
    };
    let one = if uses_floats(element) {
        Expr::from(1.0)
    } else {
        Expr::from(ONE as i32)
    };
    let top = (top, widened(one.clone() - dy.clone()));
    let bottom = (bottom, widened(dy));
    let left = (left, widened(one - dx.clone()));
    let right = (right, widened(dx));
    let corner = |row: &(Expr, Expr), column: &(Expr, Expr)| {
        let (row_offset, row_weight) = row.clone();
        let (column_offset, column_weight) = column.clone();
        let pixel = Expr::pick(0, 2, row_offset + column_offset);
        let pixel = if element == U8 {
            pixel.apply(ToFloat)
        } else {
            widened(pixel)
        };
        pixel * row_weight * column_weight
    };
    corner(&top, &left) + corner(&bottom, &left) + corner(&top, &right) + corner(&bottom, &right)
}
