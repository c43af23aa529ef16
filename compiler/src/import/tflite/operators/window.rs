//! The window that convolutions and pools share. Pairs are vertical, then horizontal.

use crate::import::tflite::context::OperatorContext;
use crate::ir::{TensorType, Window};
use crate::{Error, Result};

// The members of the schema's `Padding`.
pub(super) const SAME: u8 = 0;
const VALID: u8 = 1;

/// The window with the operator's strides and padding, and the type of its result.
pub(super) fn sliding_window(
    cx: &OperatorContext<'_, '_>,
    input: &TensorType,
    size: [usize; 2],
    dilation: [usize; 2],
    channels: usize,
) -> Result<(Window, TensorType)> {
    let [batch, height, width, _] = input.dimensions()?;
    let mut window = Window {
        size,
        stride: cx.options.stride()?,
        dilation,
        padding: Default::default(),
    };
    match cx.options.code("padding")? {
        SAME => pad_same(&mut window, [height, width]),
        VALID => {}
        other => return Err(Error::new(format!("its padding mode is {other}"))),
    }
    let [height, width] = window.positions([height, width])?;
    Ok((window, cx.result_type([batch, height, width, channels])?))
}

/// Pads so that a window starts at every stride. An odd pixel of padding goes after the image.
pub(super) fn pad_same(window: &mut Window, image: [usize; 2]) {
    for (axis, extent) in image.into_iter().enumerate() {
        let last_start = (extent - 1) / window.stride[axis].max(1) * window.stride[axis];
        let excess = window.span(axis).saturating_sub(extent - last_start);
        window.padding[axis] = [excess / 2, excess.div_ceil(2)];
    }
}
