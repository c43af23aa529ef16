//! The window that convolutions and pools share. Pairs are vertical, then horizontal.

use crate::compose::OddPixel;
use crate::import::tflite::context::OperatorContext;
use crate::ir::{PoolKind, TensorType, Value, Window};
use crate::{Error, Result};

// The members of the schema's `Padding`.
pub(super) const SAME: u8 = 0;
const VALID: u8 = 1;

/// Whether the operator's padding is `SAME`, and not `VALID`.
pub(super) fn is_same(cx: &OperatorContext<'_, '_>) -> Result<bool> {
    match cx.options.code("padding")? {
        SAME => Ok(true),
        VALID => Ok(false),
        other => Err(Error::new(format!("its padding mode is {other}"))),
    }
}

/// A window on its way over images.
pub(super) struct SlidingWindow {
    pub window: Window,
    pub images: Value,
    pub result: TensorType,
}

/// The window with the operator's strides and padding. `pool` is `None` for a convolution.
pub(super) fn sliding_window(
    cx: &mut OperatorContext<'_, '_>,
    mut images: Value,
    size: [usize; 2],
    channels: usize,
    pool: Option<PoolKind>,
) -> Result<SlidingWindow> {
    cx.ty(images).dimensions::<4>()?;
    let mut window = Window {
        size,
        stride: cx.options.stride()?,
        ..Window::POINTWISE
    };
    if pool.is_none() {
        window.dilation = cx.options.dilation()?;
    }
    if is_same(cx)? {
        images = cx.pad_same(images, &mut window, OddPixel::After, pool)?;
    }
    let [batch, height, width, _] = cx.ty(images).dimensions()?;
    let [height, width] = window.positions([height, width])?;
    let result = cx.result_type([batch, height, width, channels])?;
    Ok(SlidingWindow {
        window,
        images,
        result,
    })
}
