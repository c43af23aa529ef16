//! Maximum and average over a window.

use super::window::{SlidingWindow, sliding_window};
use crate::Result;
use crate::compose::{AffineParts, x};
use crate::error::ensure_supported;
use crate::formulas::affine;
use crate::import::tflite::context::OperatorContext;
use crate::ir::{Bounds, ElementType, Op, Pool, PoolKind, UnaryOp, Value};

pub(super) fn pool(cx: &mut OperatorContext<'_, '_>, kind: PoolKind) -> Result<Value> {
    let value = cx.input_value(0)?;
    let pooled = pooled(cx, value, kind)?;
    cx.activated(pooled)
}

pub(super) fn l2_pool(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let value = cx.input_value(0)?;
    let squares = cx.map_f32(&[value], x(0) * x(0))?;
    let means = pooled(cx, squares, PoolKind::Average)?;
    let roots = cx.map_f32(&[means], x(0).apply(UnaryOp::Sqrt))?;
    cx.activated(roots)
}

fn pooled(cx: &mut OperatorContext<'_, '_>, value: Value, kind: PoolKind) -> Result<Value> {
    let input = cx.ty(value);
    let [.., channels] = input.dimensions::<4>()?;
    let size = [
        cx.options.count("filter_height")?,
        cx.options.count("filter_width")?,
    ];
    let SlidingWindow {
        window,
        images,
        result,
    } = sliding_window(cx, value, size, channels, Some(kind))?;
    if input.element != ElementType::F32 {
        let from = affine(&input, "input")?;
        let to = affine(&result, "output")?;
        ensure_supported!(
            (from.scale() - to.scale()).abs() <= 1e-6 && from.zero_point() == to.zero_point(),
            "its input and output must share their scale and zero point, but have {from:?} and {to:?}"
        );
    }
    let pool = Pool {
        kind,
        window,
        clamp: Bounds::NONE,
        keeps_nan: false,
    };
    cx.add(Op::Pool(pool), &[images], result)
}
