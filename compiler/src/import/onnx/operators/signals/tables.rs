//! Windows and mel filters, which become constants.

use std::f64::consts::TAU;

use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::ElementType;
use crate::limits::table_len;

pub(super) fn hann_window(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    cosine_window(cx, [0.5, 0.5, 0.0])
}

pub(super) fn blackman_window(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    cosine_window(cx, [0.42, 0.5, 0.08])
}

pub(super) fn hamming_window(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    if cx.opset() < 29 {
        return cosine_window(cx, [25.0 / 46.0, 21.0 / 46.0, 0.0]);
    }
    let alpha = cx.float("alpha", 0.54)?;
    let beta = cx.float("beta", 0.46)?;
    cosine_window(cx, [alpha.into(), beta.into(), 0.0])
}

/// `a - b cos(angle) + c cos(2 angle)` over one turn.
fn cosine_window(cx: &mut NodeContext<'_, '_>, [a, b, c]: [f64; 3]) -> Result<OnnxTensor> {
    let len = table_len(count(cx.integer(0)?)?)?;
    let period = if cx.flag("periodic", true)? {
        len as f64
    } else {
        len as f64 - 1.0
    };
    let angles = (0..len).map(|index| TAU * index as f64 / period);
    let window = angles.map(|angle| (a - b * angle.cos() + c * (2.0 * angle).cos()) as f32);
    table(cx, &[len], &Vec::from_iter(window))
}

/// A column for each band, with a triangle from the bin of one edge over the next to the third.
pub(super) fn mel_weight_matrix(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let bands = count(cx.integer(0)?)?;
    let dft_length = count(cx.integer(1)?)?;
    let sample_rate = count(cx.integer(2)?)?;
    let bins = dft_length / 2 + 1;
    let mut weights = vec![0.0; table_len(bins.saturating_mul(bands))?];

    let bin = |hertz: f64| ((dft_length + 1) as f64 * hertz / sample_rate as f64).floor();
    let mut mel = |position| {
        let numbers = cx.constant_input(position)?;
        ensure!(numbers.len() == 1, "input {position} must be one number");
        let hertz = f64::from(numbers[0]);
        ensure!(
            (0.0..bins as f64).contains(&bin(hertz)),
            "{hertz} Hz is outside the spectrum"
        );
        Ok(2595.0 * (1.0 + hertz / 700.0).log10())
    };
    let lowest = mel(3)?;
    let highest = mel(4)?;
    ensure!(lowest <= highest, "its lower edge is above its upper edge");
    // The standard divides by the number of edges, so the last one stays below the upper edge.
    let step = (highest - lowest) / (bands + 2) as f64;
    let edge = |index: usize| {
        let mel = lowest + step * index as f64;
        (bin(700.0 * (10_f64.powf(mel / 2595.0) - 1.0)) as usize).min(bins - 1)
    };

    for band in 0..bands {
        let [low, peak, high] = [band, band + 1, band + 2].map(edge);
        for bin in low..peak {
            weights[bin * bands + band] = (bin - low) as f32 / (peak - low) as f32;
        }
        weights[peak * bands + band] = 1.0;
        for bin in peak..high {
            weights[bin * bands + band] = (high - bin) as f32 / (high - peak) as f32;
        }
    }
    table(cx, &[bins, bands], &weights)
}

/// A constant of the type that the node asks for.
fn table(cx: &mut NodeContext<'_, '_>, shape: &[usize], numbers: &[f32]) -> Result<OnnxTensor> {
    let number = cx.int("output_datatype", DataType::F32.0.into())?;
    let dtype = DataType(number.try_into().unwrap_or(0)).computed();
    ensure_supported!(
        matches!(dtype, DataType::F32 | DataType::F64),
        "a result of {dtype} is not implemented"
    );
    let value = cx.constant(ElementType::F32, shape, numbers)?;
    let value = cx.cast(value, dtype.element()?)?;
    Ok(cx.unpermuted(value, dtype))
}
