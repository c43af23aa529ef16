//! MediaPipe's `MaxPoolingWithArgmax2D` and `MaxUnpooling2D`. An index is a float, and counts the
//! taps of its own window.

use crate::compose::vision::AxisWindow;
use crate::compose::{Nan, OddPixel, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::tflite::Contents;
use crate::import::tflite::context::{OperatorContext, activation_bounds};
use crate::ir::BinaryOp::{Equal, Less, Rem};
use crate::ir::UnaryOp::{ToFloat, ToInt};
use crate::ir::{Bounds, Expr, PoolKind, Value};
use crate::{Error, Result};

/// The custom options, which are the bytes of the C struct `TfLitePoolParams`.
struct PoolParameters {
    is_same: bool,
    /// Without padding.
    window: [AxisWindow; 2],
    activation: Bounds,
}

impl PoolParameters {
    fn read(bytes: &[u8]) -> Result<Self> {
        const PADDING_SAME: i32 = 1;
        const PADDING_VALID: i32 = 2;

        let words = bytes.as_chunks().0.iter().copied().take(6);
        // What follows is the padding that a kernel works out.
        let [
            padding @ (PADDING_SAME | PADDING_VALID),
            stride_x @ 1..=i32::MAX,
            stride_y @ 1..=i32::MAX,
            columns @ 1..=i32::MAX,
            rows @ 1..=i32::MAX,
            activation @ 0..=255,
        ] = Vec::from_iter(words.map(i32::from_le_bytes))[..]
        else {
            return Err(Error::new(
                "its options are not a padding, two strides, two sizes and an activation",
            ));
        };
        let axis = |size: i32, stride: i32| -> Result<_> {
            Ok(AxisWindow {
                size: count(size.into())?,
                stride: count(stride.into())?,
                ..AxisWindow::POINT
            })
        };
        Ok(Self {
            is_same: padding == PADDING_SAME,
            window: [axis(rows, stride_y)?, axis(columns, stride_x)?],
            activation: activation_bounds(activation as u8)?,
        })
    }
}

pub(super) fn pool_with_indices(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    /// MediaPipe adds it, so that an index survives rounding down.
    const MARGIN: f32 = 0.1;

    let PoolParameters {
        is_same,
        mut window,
        activation,
    } = PoolParameters::read(cx.operator.custom_options)?;
    let (mut images, ty) = cx.input(0)?;
    let [_, _, width, _] = ty.dimensions()?;
    if is_same {
        images = cx.pad_all_same(images, &mut window, OddPixel::After, Some(PoolKind::Max))?;
    }
    let maxima = cx.pool(images, &window, PoolKind::Max, Nan::Skipped)?;
    let sizes = cx.sizes(maxima);
    let operands = [
        cx.pixels_of_maxima(images, maxima, &window)?,
        maxima,
        cx.iota(&sizes, 1)?,
        cx.iota(&sizes, 2)?,
    ];
    let [pixel, maximum, row, column] = placeholders();
    let tap = |index: Expr, position: Expr, axis: AxisWindow| {
        index + axis.padding[0] as i32 - position * axis.stride as i32
    };
    let vertical = tap(pixel.clone() / width as i32, row, window[0]);
    let horizontal = tap(pixel.with(Rem, width as i32), column, window[1]);
    let index = vertical * window[1].size as i32 + horizontal;
    // The search starts from the lowest float, at the first tap.
    let is_found = Expr::from(f32::MIN).with(Less, maximum);
    let indices = cx.map_f32(&operands, is_found.select(index, 0).apply(ToFloat) + MARGIN)?;
    let clamped = cx.clamp(maxima, Bounds::FINITE.then(activation))?;
    Ok(vec![Contents::Value(clamped), Contents::Value(indices)])
}

/// Each pixel becomes a window of zeros, with the pixel at its index. The activation has no effect.
pub(super) fn unpool(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let window = PoolParameters::read(cx.operator.custom_options)?.window;
    ensure_supported!(
        window.iter().all(|axis| axis.stride == axis.size),
        "its strides must equal its window"
    );
    let [rows, columns] = window.map(|axis| axis.size);
    let (maxima, ty) = cx.input(0)?;
    let (indices, index_type) = cx.input(1)?;
    let [batch, height, width, channels] = ty.dimensions()?;
    ensure!(
        index_type.shape == ty.shape,
        "it needs an index for each element of {ty}"
    );
    let result = cx.result_type([batch, height * rows, width * columns, channels])?;
    let indices = cx.map_i32(&[indices], x(0).apply(ToInt))?;
    let indices = cx.checked_indices(indices, [rows * columns])?;
    let split = [batch * height, 1, width, 1, channels];
    let taps = cx.count_up_to(&(rows * columns).into(), 0)?;
    let operands = [
        cx.reshape(maxima, split)?,
        cx.reshape(indices, split)?,
        cx.reshape(taps, [rows, 1, columns, 1])?,
    ];
    let [maximum, index, tap] = placeholders();
    let blocks = cx.map_f32(&operands, index.with(Equal, tap).select(maximum, 0.0))?;
    cx.reshape(blocks, result.shape)
}
