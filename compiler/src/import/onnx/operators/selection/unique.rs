//! `Unique` of single elements. Sorted, equal ones form *groups*.

use super::flags::positions;
use crate::Result;
use crate::compose::{Composer, Scan, x};
use crate::error::ensure_supported;
use crate::import::numbers::axis;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Equal, Max};
use crate::ir::ElementType::{I32, I64, U8};
use crate::ir::{Expr, Scalar, Value};

/// The distinct elements, where each first is, which of them each element is, and how many each has.
pub(super) fn unique(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let input = cx.input(0)?;
    if let Some(number) = cx.optional_int("axis")? {
        axis(number, input.rank())?;
        ensure_supported!(
            input.rank() == 1,
            "comparing whole slices is not implemented"
        );
    }
    let len = cx.ty(input.value).element_count();
    let elements = input.reshaped(cx, sizes![&len])?.file_order_value(cx)?;
    let order = ascending_order(cx, elements)?;
    let sorted = cx.gather(elements, 0, order, 0)?;
    let places = cx.count_up_to(&len, 0)?;
    let repeats = Expr::pick(0, 0, x(1)).with(Equal, Expr::pick(0, 0, x(1) - 1));
    let is_start = x(1).with(Equal, 0).with(Max, repeats.with(Equal, 0));
    let is_start = cx.map(&[sorted, places], is_start, U8)?;
    let flags = cx.unpermuted(is_start, DataType::BOOL);
    let starts = positions(cx, &flags)?.expect("the first element starts a group");

    let group_count = cx.ty(starts).size(0);
    let groups = cx.count_up_to(&group_count, 0)?;
    let [last_group, end] = [cx.size_scalar(&(group_count - 1))?, cx.size_scalar(&len)?];
    let next_start = x(1)
        .with(Equal, x(2))
        .select(x(3), Expr::pick(0, 0, x(1) + 1));
    let ends = cx.map_i32(&[starts, groups, last_group, end], next_start)?;
    let mut counts = cx.map_i32(&[ends, starts], x(0) - x(1))?;
    let mut firsts = cx.gather(order, 0, starts, 0)?;

    let forward = Scan {
        is_exclusive: false,
        is_reversed: false,
    };
    let groups_so_far = cx.running_sums(is_start, 0, forward)?;
    let ranks = ascending_order(cx, order)?;
    let mut inverse = cx.map(&[groups_so_far, ranks], Expr::pick(0, 0, x(1)) - 1, I32)?;
    if !cx.flag("sorted", true)? {
        let by_position = ascending_order(cx, firsts)?;
        firsts = cx.gather(firsts, 0, by_position, 0)?;
        counts = cx.gather(counts, 0, by_position, 0)?;
        let new_numbers = ascending_order(cx, by_position)?;
        inverse = cx.gather(new_numbers, 0, inverse, 0)?;
    }

    let distinct = cx.gather(elements, 0, firsts, 0)?;
    let mut outputs = vec![Binding::Tensor(cx.unpermuted(distinct, input.dtype))];
    for indices in [firsts, inverse, counts] {
        let indices = cx.cast(indices, I64)?;
        outputs.push(Binding::Tensor(cx.unpermuted(indices, DataType::I64)));
    }
    Ok(outputs)
}

/// The indices that sort a row. Of equal elements the earlier comes first.
fn ascending_order(composer: &mut Composer, row: Value) -> Result<Value> {
    let domain = composer.element(row).domain();
    // The least integer has no negation.
    let mirror = Scalar::of(domain, if domain.is_float() { 0 } else { -1 });
    let keys = composer.map(&[row], Expr::from(mirror) - x(0), domain.element())?;
    composer.top_k(keys, composer.ty(row).size(0))
}
