//! `DFT` and `STFT`. Their tensors end in an axis of parts: 1 for real numbers, and 2 for complex ones.

use crate::compose::{StridedAxis, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::{Fourier, Size, Value};
use crate::{Error, Result};

pub(super) fn dft(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let value = input.file_order_value(cx)?;
    let is_complex = is_complex(cx, value)?;
    let is_inverse = cx.flag("inverse", false)?;
    let is_onesided = cx.flag("onesided", false)?;
    let number = match cx.opset() {
        ..20 => cx.int("axis", 1)?,
        20.. if cx.optional_binding(2).is_some() => cx.integer(2)?,
        20.. => -2,
    };
    let axis = axis(number, input.rank())?;
    ensure!(
        axis + 1 < input.rank(),
        "its last axis has the parts of each number, and cannot be transformed"
    );
    let len = match optional_length(cx, 1)? {
        Some(len) => len,
        None if is_inverse && is_onesided => 2 * (input.shape[axis] - 1),
        None => input.shape[axis],
    };

    let result = if is_inverse && is_onesided {
        ensure!(is_complex, "a onesided inverse takes complex numbers");
        // ONNX Runtime does not cut or pad the bins as the standard does.
        ensure_supported!(
            input.shape[axis] == len / 2 + 1,
            "{} bins for {len} samples are ambiguous; cut or pad them to {} first",
            input.shape[axis],
            len / 2 + 1
        );
        let fourier = Fourier {
            is_inverse,
            is_real: true,
        };
        let signal = cx.fourier(fourier, value, axis, len)?;
        let sizes = [cx.sizes(signal), vec![Size::ONE]].concat();
        cx.reshape(signal, sizes)?
    } else if is_onesided {
        ensure!(!is_complex, "a onesided transform takes real numbers");
        half_spectrum(cx, value, axis, len)?
    } else {
        full_transform(cx, value, axis, len, is_inverse)?
    };
    Ok(cx.unpermuted(result, DataType::F32))
}

pub(super) fn stft(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let mut signal = cx.input(0)?.file_order_value(cx)?;
    // PyTorch's older exporter leaves the axis of parts out.
    if let [batch, samples] = &cx.sizes(signal)[..] {
        signal = cx.reshape(signal, sizes![batch, samples, 1])?;
    }
    let [batch, samples, parts] = cx.ty(signal).axis_sizes()?;
    let is_complex = is_complex(cx, signal)?;
    let is_onesided = cx.flag("onesided", true)?;
    let step = optional_length(cx, 1)?.ok_or_else(|| Error::new("input 1 is missing"))?;
    let window = cx.optional_input(2)?;
    let len = match (optional_length(cx, 3)?, &window) {
        (Some(len), _) => len,
        (None, Some(window)) => window.count(),
        (None, None) if samples.is_ranged() => return Err(samples.refusal("the length of a frame")),
        (None, None) => samples.extent(),
    };

    cx.require_at_most(&len.into(), &samples, &|| {
        format!("a frame of {len} does not fit into a signal of {samples}")
    })?;
    // A longer step would give the same single frame.
    let step = step.min(samples.extent());
    let frame_count = (&samples - len).div_floor(step as i64) + 1;
    let axes = [
        StridedAxis::new(batch, &samples * &parts),
        StridedAxis::new(frame_count, &parts * step),
        StridedAxis::new(len, &parts),
        StridedAxis::new(parts, 1),
    ];
    let mut frames = cx.strided(signal, 0, &axes)?;
    if let Some(window) = window {
        cx.check_fixed(window.value, "its window")?;
        ensure!(
            window.dtype == DataType::F32 && window.shape == [len],
            "its window must be f32[{len}]"
        );
        let window = cx.reshape(window.value, [len, 1])?;
        frames = cx.map_f32(&[frames, window], x(0) * x(1))?;
    }

    let spectra = if is_onesided && !is_complex {
        half_spectrum(cx, frames, 2, len)?
    } else {
        let bins = if is_onesided { len / 2 + 1 } else { len };
        let whole = full_transform(cx, frames, 2, len, false)?;
        cx.slice(whole, 2, 0..bins)?
    };
    Ok(cx.unpermuted(spectra, DataType::F32))
}

fn is_complex(cx: &NodeContext<'_, '_>, value: Value) -> Result<bool> {
    match &cx.sizes(value)[..] {
        [_, .., parts] if parts.is(1) || parts.is(2) => Ok(parts.is(2)),
        _ => Err(Error::new(
            "its input needs an axis of samples, and a last one of 1 or 2",
        )),
    }
}

fn optional_length(cx: &mut NodeContext<'_, '_>, position: usize) -> Result<Option<usize>> {
    if cx.optional_binding(position).is_none() {
        return Ok(None);
    }
    let len = count(cx.integer(position)?)?;
    ensure!(len > 0, "its input {position} cannot be 0");
    Ok(Some(len))
}

/// The bins of a real signal that are not the mirror images of earlier ones.
fn half_spectrum(
    cx: &mut NodeContext<'_, '_>,
    signal: Value,
    axis: usize,
    len: usize,
) -> Result<Value> {
    let mut sizes = cx.sizes(signal);
    sizes.pop();
    let signal = cx.reshape(signal, sizes)?;
    let fourier = Fourier {
        is_inverse: false,
        is_real: true,
    };
    cx.fourier(fourier, signal, axis, len)
}

/// All `len` results, for real or complex numbers.
fn full_transform(
    cx: &mut NodeContext<'_, '_>,
    value: Value,
    axis: usize,
    len: usize,
    is_inverse: bool,
) -> Result<Value> {
    if is_complex(cx, value)? {
        let fourier = Fourier {
            is_inverse,
            is_real: false,
        };
        return cx.fourier(fourier, value, axis, len);
    }

    // The later bins are the conjugates of the earlier ones. The inverse transform of real numbers
    // is the conjugate of their forward one, over the length.
    let half = half_spectrum(cx, value, axis, len)?;
    let bins = cx.shape(half)[axis];
    let mut spectrum = half;
    if bins < len {
        let mirrored = cx.slice(half, axis, 1..len - bins + 1)?;
        let mirrored = cx.reverse(mirrored, &[axis])?;
        let mirrored = conjugate(cx, mirrored, 1.0)?;
        spectrum = cx.concat(&[half, mirrored], axis)?;
    }
    if is_inverse {
        spectrum = conjugate(cx, spectrum, 1.0 / len as f32)?;
    }
    Ok(spectrum)
}

fn conjugate(cx: &mut NodeContext<'_, '_>, value: Value, scale: f32) -> Result<Value> {
    let element = cx.element(value);
    let factors = cx.constant(element, &[2], &[scale, -scale])?;
    cx.map_f32(&[value, factors], x(0) * x(1))
}
