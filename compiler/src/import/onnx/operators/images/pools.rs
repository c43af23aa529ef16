//! Maximum, average and norm over a window.

use super::window::{from_images, images, pad_automatically, stated, with_channels_last};
use crate::Result;
use crate::compose::vision::AxisWindow;
use crate::compose::{Nan, column_shape, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::Binding;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::reductions::axes::{average, extreme, reduce};
use crate::ir::UnaryOp::{Abs, Sqrt};
use crate::ir::{BinaryOp, ElementType, Expr, PoolKind, Size, Value};
use crate::limits::table_len;

/// A node's window on its way over images.
pub(super) struct Sliding {
    pub images: Value,
    /// As the node states it, with any automatic padding.
    stated: Vec<AxisWindow>,
    /// With more padding at the end, where the last position hangs over the stated padding.
    pub window: Vec<AxisWindow>,
    rounds_up: bool,
}

impl Sliding {
    /// `padding` is the kind of pool that automatic padding has to suit. With `None` it is zeros.
    pub fn new(
        cx: &mut NodeContext<'_, '_>,
        input: &OnnxTensor,
        padding: Option<PoolKind>,
    ) -> Result<Self> {
        let (mut stated, mode) = stated(cx, input, None)?;
        let images = images(cx, input)?;
        let images = pad_automatically(cx, images, &mut stated, mode, padding)?;
        let rounds_up = cx.flag("ceil_mode", false)?;
        let mut window = Vec::new();
        for (&axis, len) in stated.iter().zip(&cx.sizes(images)[1..]) {
            ensure_supported!(
                cx.node.is_standard() || !(rounds_up && len.is_ranged()),
                "ceil_mode is not implemented for a range"
            );
            window.push(with_overhang(axis, len, rounds_up)?);
        }
        Ok(Self {
            images,
            stated,
            window,
            rounds_up,
        })
    }
}

fn with_overhang(mut window: AxisWindow, len: &Size, rounds_up: bool) -> Result<AxisWindow> {
    let [before, after] = window.padding;
    let span = window.span();
    let stride = window.stride;
    // Rounding up adds a window, unless that would start past the image.
    if len.is_ranged() {
        if rounds_up {
            window.padding[1] = (after + stride - 1).min(span - 1).max(after);
        }
        return Ok(window);
    }
    let image_end = before + len.extent();
    let padded = image_end + after;
    // ONNX Runtime rounds its count of steps toward zero, so a window that is too large by less
    // than a stride fits once.
    ensure!(
        span < padded + stride,
        "a window of {span} leaves no elements of an axis of {padded}"
    );
    let last_start = padded.saturating_sub(span).next_multiple_of(stride);
    if span > padded || (rounds_up && last_start < image_end) {
        window.padding[1] = (last_start + span).saturating_sub(image_end);
    }
    Ok(window)
}

fn input(cx: &mut NodeContext<'_, '_>, kind: PoolKind) -> Result<OnnxTensor> {
    let stored = cx.stored_input(0)?;
    if kind == PoolKind::Max && cx.element(stored.value).is_byte() {
        Ok(stored)
    } else {
        cx.input(0)
    }
}

/// Runs `plain` for a node that may be one of ONNX Runtime's with the attribute `channels_last`.
fn in_either_layout(
    cx: &mut NodeContext<'_, '_>,
    plain: &dyn Fn(&mut NodeContext<'_, '_>) -> Result<OnnxTensor>,
) -> Result<OnnxTensor> {
    if cx.flag("channels_last", false)? {
        with_channels_last(cx, &[0], plain)
    } else {
        plain(cx)
    }
}

pub fn pool(cx: &mut NodeContext<'_, '_>, kind: PoolKind) -> Result<OnnxTensor> {
    in_either_layout(cx, &|cx| {
        let input = input(cx, kind)?;
        let sliding = Sliding::new(cx, &input, Some(kind))?;
        let value = if kind == PoolKind::Average && cx.flag("count_include_pad", false)? {
            average_with_padding(cx, sliding)?
        } else {
            cx.pool(sliding.images, &sliding.window, kind, Nan::Kept)?
        };
        Ok(from_images(cx, value, input.dtype))
    })
}

/// With the indices of the maxima, if something reads those.
pub(super) fn max_pool(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let is_column_major = cx.flag("storage_order", false)?;
    if !cx.is_read(1) {
        return Ok(vec![Binding::Tensor(pool(cx, PoolKind::Max)?)]);
    }
    let input = input(cx, PoolKind::Max)?;
    let sliding = Sliding::new(cx, &input, Some(PoolKind::Max))?;
    let maxima = cx.pool(sliding.images, &sliding.window, PoolKind::Max, Nan::Kept)?;
    let indices = super::indices::of_maxima(cx, &input, &sliding, maxima, is_column_major)?;
    let maxima = from_images(cx, maxima, input.dtype);
    Ok(vec![Binding::Tensor(maxima), Binding::Tensor(indices)])
}

/// An average that counts the stated padding as zeros.
fn average_with_padding(cx: &mut NodeContext<'_, '_>, mut sliding: Sliding) -> Result<Value> {
    // The standard's tests count the taps that hang over, and ONNX Runtime does not.
    let mut axes = sliding.window.iter().zip(&sliding.stated);
    ensure_supported!(
        axes.all(|(axis, stated)| axis == stated || axis.span() == axis.size),
        "count_include_pad with a dilated window that hangs over the padding is ambiguous"
    );
    let image = &cx.sizes(sliding.images)[1..=sliding.window.len()];
    if image.iter().any(Size::is_ranged) {
        let padded = cx.padded_for(sliding.images, &sliding.stated)?;
        for (axis, counted) in sliding.window.iter_mut().zip(&sliding.stated) {
            axis.padding = [0, axis.padding[1].saturating_sub(counted.padding[1])];
        }
        return cx.pool(padded, &sliding.window, PoolKind::Average, Nan::Kept);
    }
    let averages = cx.pool(
        sliding.images,
        &sliding.window,
        PoolKind::Average,
        Nan::Kept,
    )?;
    // ONNX Runtime's older and quantized kernels divide by the whole window, even where it hangs
    // over the padding.
    let counts_overhang = !cx.node.is_standard() || (cx.opset() < 19 && !sliding.rounds_up);
    let counted = if counts_overhang {
        sliding.window
    } else {
        sliding.stated
    };
    if counted.iter().all(|axis| axis.padding == [0; 2]) {
        return Ok(averages);
    }
    // Those averages are over the pixels inside the image.
    let mut operands = vec![averages];
    for (index, (axis, len)) in counted.iter().zip(image).enumerate() {
        let [before, after] = axis.padding;
        let end = before + len.extent();
        let share = |position: usize| {
            axis.taps_within(position, before..end) as f32
                / axis.taps_within(position, 0..end + after) as f32
        };
        let positions = table_len(cx.shape(averages)[index + 1])?;
        let shares = Vec::from_iter((0..positions).map(share));
        let shape = column_shape(positions, counted.len() - index);
        operands.push(cx.constant(ElementType::F32, &shape, &shares)?);
    }
    let shares = (2..operands.len()).fold(x(1), |product, axis| product * x(axis));
    cx.map_f32(&operands, x(0) * shares)
}

pub fn global(cx: &mut NodeContext<'_, '_>, kind: PoolKind) -> Result<OnnxTensor> {
    in_either_layout(cx, &|cx| {
        let input = input(cx, kind)?;
        ensure!(input.rank() >= 2, "its input has no channels");
        let has_fixed_images = !input.sizes(cx)[1..].iter().any(Size::is_ranged);
        if input.rank() > 2 && input.order.last() == Some(&1) && has_fixed_images {
            let whole = |&size: &usize| AxisWindow {
                size,
                ..AxisWindow::POINT
            };
            let window = Vec::from_iter(input.shape[2..].iter().map(whole));
            let images = images(cx, &input)?;
            let value = cx.pool(images, &window, kind, Nan::Kept)?;
            return Ok(from_images(cx, value, input.dtype));
        }
        let input = input.dequantized(cx)?;
        let axes = Vec::from_iter(2..input.rank());
        if kind == PoolKind::Max {
            extreme(cx, &input, &axes, BinaryOp::Max)
        } else {
            average(cx, &input, &axes)
        }
    })
}

/// The order `p` of a norm.
#[derive(Clone, Copy)]
struct NormOrder(i64);

impl NormOrder {
    fn new(cx: &mut NodeContext<'_, '_>) -> Result<Self> {
        let p = cx.int("p", 2)?;
        ensure!(p > 0, "its p cannot be {p}");
        Ok(Self(p))
    }

    fn power(self) -> Expr {
        match self.0 {
            1 => x(0).apply(Abs),
            2 => x(0) * x(0),
            p => x(0).apply(Abs).with(BinaryOp::Pow, p as f32),
        }
    }

    fn root(self, sum: Expr) -> Expr {
        match self.0 {
            1 => sum,
            2 => sum.apply(Sqrt),
            p => sum.with(BinaryOp::Pow, 1.0 / p as f32),
        }
    }
}

pub(super) fn lp_pool(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let order = NormOrder::new(cx)?;
    let input = cx.input(0)?;
    let powers = cx.elementwise_f32(&[&input], order.power())?;
    let mut sliding = Sliding::new(cx, &powers, None)?;
    // With real zeros around the image, each average is over the same number of taps.
    let padded = cx.padded_for(sliding.images, &sliding.window)?;
    let mut taps = 1.0;
    for axis in &mut sliding.window {
        axis.padding = [0; 2];
        taps *= axis.size as f32;
    }
    let averages = cx.pool(padded, &sliding.window, PoolKind::Average, Nan::Kept)?;
    let norms = cx.map_f32(&[averages], order.root(x(0) * taps))?;
    Ok(from_images(cx, norms, input.dtype))
}

pub(super) fn global_lp_pool(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let order = NormOrder::new(cx)?;
    let input = cx.input(0)?;
    ensure!(input.rank() >= 2, "its input has no channels");
    let powers = cx.elementwise_f32(&[&input], order.power())?;
    let sums = reduce(cx, &powers, &Vec::from_iter(2..input.rank()), BinaryOp::Add)?;
    cx.elementwise_f32(&[&sums], order.root(x(0)))
}
