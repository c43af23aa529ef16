//! `Det`, by Gaussian elimination with partial pivoting.

use crate::compose::{Composer, Tie, placeholders, x};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::{Equal, Less, Max};
use crate::ir::UnaryOp::Abs;
use crate::ir::{Expr, Size, TensorType, Trips, Value};
use crate::{Error, Result};

const ROWS: usize = 1;
const COLUMNS: usize = 2;

pub(super) fn determinant(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let sizes = input.sizes(cx);
    let (batch, side) = match &sizes[..] {
        [batch @ .., rows, columns] if rows == columns => (batch, rows),
        _ => return Err(Error::new("its matrices are not square")),
    };
    let count = Size::product(batch);
    let matrices = input.file_order_value(cx)?;
    let matrices = cx.reshape(matrices, sizes![&count, side, side])?;
    let one = cx.filled(TensorType::new(input.dtype.element()?, []), 1)?;
    let ones = cx.broadcast_to(one, sizes![count, 1, 1])?;
    let steps = cx.count_up_to(side, 0)?;

    let mut open = cx.open_loop(Trips::forward(side));
    let matrices = cx.carry(&mut open, matrices)?;
    let products = cx.carry(&mut open, ones)?;
    let step = cx.scan_slices(&mut open, steps)?;
    [open.carried[0].next, open.carried[1].next] = eliminate(cx, matrices, products, step)?;
    let determinants = cx.close_loop(open)?.carried[1];
    let determinants = cx.reshape(determinants, batch)?;
    Ok(cx.unpermuted(determinants, input.dtype))
}

/// Clears the column `step` below the diagonal, and multiplies `products` by the pivot. The rows up to
/// `step` are spent after that, and hold nothing of use.
fn eliminate(
    composer: &mut Composer,
    matrices: Value,
    products: Value,
    step: Value,
) -> Result<[Value; 2]> {
    let element = composer.element(matrices);
    let map = |composer: &mut Composer, operands: &[Value], expr: Expr| {
        composer.map(operands, expr.for_floats(element.domain()), element)
    };
    let rows = composer.iota(composer.sizes(matrices), ROWS)?;
    let column = || Expr::pick(0, COLUMNS, x(1));
    let magnitude = x(2).with(Less, x(1)).select(-1.0, column().apply(Abs));
    let magnitudes = map(composer, &[matrices, step, rows], magnitude)?;
    let best = composer.index_of_extreme(magnitudes, ROWS, Max, Tie::First)?;

    let row = || Expr::pick(0, ROWS, x(1));
    let pivot_row = map(composer, &[matrices, best], row())?;
    let displaced = map(composer, &[matrices, step], row())?;
    let moved = x(0).with(Equal, x(1)).select(x(2), x(3));
    let swapped = map(composer, &[rows, best, displaced, matrices], moved)?;
    let pivots = map(composer, &[pivot_row, step], column())?;
    let factor = x(2).with(Equal, 0.0).select(0.0, column() / x(2));
    let factors = map(composer, &[swapped, step, pivots], factor)?;
    let reduced = map(composer, &[swapped, factors, pivot_row], x(0) - x(1) * x(2))?;

    let [product, pivot, chosen, own] = placeholders();
    let signed = product * pivot * chosen.with(Equal, own).select(1.0, -1.0);
    Ok([
        reduced,
        map(composer, &[products, pivots, best, step], signed)?,
    ])
}
