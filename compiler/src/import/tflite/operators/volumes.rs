//! Convolutions and pools over three axes. Triples are depth, height and width.

use super::window::is_same;
use crate::compose::vision::{AxisWindow, Convolution};
use crate::compose::{Nan, OddPixel, ProductOperands, ProductOptions};
use crate::error::ensure;
use crate::extension::{Constant, Setting};
use crate::import::numbers::count;
use crate::import::tflite::context::OperatorContext;
use crate::ir::{PoolKind, Size, Value};
use crate::{Error, Result};

/// The window of weights that are `[depth, height, width, _, _]`, without padding.
fn window(cx: &OperatorContext<'_, '_>, weights: Value) -> Result<[AxisWindow; 3]> {
    let filter = cx.ty(weights).dimensions::<5>()?;
    let mut window = [AxisWindow::POINT; 3];
    for (axis, letter) in ["d", "h", "w"].into_iter().enumerate() {
        window[axis] = AxisWindow {
            size: filter[axis],
            stride: cx.options.count(&format!("stride_{letter}"))?,
            dilation: cx.options.factor(&format!("dilation_{letter}_factor"))?,
            padding: [0; 2],
        };
        window[axis].check()?;
    }
    Ok(window)
}

fn activated(cx: &mut OperatorContext<'_, '_>, sums: Value) -> Result<Value> {
    let sums = cx.saturated(sums)?;
    cx.activated(sums)
}

pub(super) fn conv(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (mut input, ty) = cx.input(0)?;
    ty.dimensions::<5>()?;
    let weights = cx.input_value(1)?;
    let mut window = window(cx, weights)?;
    if is_same(cx)? {
        input = cx.pad_all_same(input, &mut window, OddPixel::After, None)?;
    }
    let operands = ProductOperands {
        input,
        weights: cx.transpose(weights, &[4, 0, 1, 2, 3])?,
        bias: cx.optional_input(2)?,
    };
    let conv = Convolution {
        window: &window,
        groups: 1,
        format: &cx.result_format()?,
        options: ProductOptions::default(),
    };
    let sums = cx.convolve(operands, conv)?;
    activated(cx, sums)
}

pub(super) fn transpose_conv(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let shape = cx.counts(0)?;
    let weights = cx.input_value(1)?;
    let (input, ty) = cx.input(2)?;
    let window = window(cx, weights)?;
    let volume = ty.dimensions::<5>()?;
    let [.., outputs] = cx.result_type(&shape)?.dimensions::<5>()?;
    let mismatch = || Error::new(format!("{ty} and its weights cannot give {shape:?}"));
    if outputs != cx.shape(weights)[3] {
        return Err(mismatch());
    }
    // The input has to be what a convolution makes of the result.
    let mut kept = Vec::new();
    for (index, mut axis) in window.into_iter().enumerate() {
        let len = Size::from(shape[index + 1]);
        if is_same(cx)? {
            let total = axis.overhang(&len).most(&Size::ZERO).extent();
            axis.padding = [total / 2, total.div_ceil(2)];
        }
        if cx.positions(axis, &len)?.extent() != volume[index + 1] {
            return Err(mismatch());
        }
        kept.push(axis.padding[0]..axis.padding[0] + len.extent());
    }
    let operands = ProductOperands {
        input,
        weights: cx.transpose(weights, &[3, 0, 1, 2, 4])?,
        bias: cx.optional_input(3)?,
    };
    let sums = cx.convolve_transposed(operands, &window, 1, &kept)?;
    activated(cx, sums)
}

/// TensorFlow's pools, which the converter leaves as they are. `read` gives their attributes.
pub(super) fn pool(
    cx: &mut OperatorContext<'_, '_>,
    kind: PoolKind,
    read: fn(&[u8]) -> Result<Vec<Setting>>,
) -> Result<Value> {
    let (mut input, ty) = cx.input(0)?;
    ty.dimensions::<5>()?;
    let mut sizes = None;
    let mut strides = None;
    let mut padding = None;
    for (name, value) in read(cx.operator.custom_options)? {
        match (name.as_str(), &value) {
            ("ksize", Constant::List(list)) => sizes = Some(spatial_triple(&name, list)?),
            ("strides", Constant::List(list)) => strides = Some(spatial_triple(&name, list)?),
            ("padding", Constant::Text(text)) if text == "SAME" || text == "VALID" => {
                padding = Some(text.clone());
            }
            ("data_format", Constant::Text(text)) if text == "NDHWC" => {}
            // The tensors repeat the type, and the converter leaves notes of its own.
            _ if name == "T" || name.starts_with('_') => {}
            _ => {
                let message = format!("its option {name:?} = {value} is not implemented");
                return Err(Error::unsupported(message));
            }
        }
    }
    let (Some(sizes), Some(strides), Some(padding)) = (sizes, strides, padding) else {
        return Err(Error::new(
            "it needs the options ksize, strides and padding",
        ));
    };
    let mut window = [0, 1, 2].map(|axis| AxisWindow {
        size: sizes[axis],
        stride: strides[axis],
        ..AxisWindow::POINT
    });
    if padding == "SAME" {
        input = cx.pad_all_same(input, &mut window, OddPixel::After, Some(kind))?;
    }
    cx.pool(input, &window, kind, Nan::Skipped)
}

/// From a list that has the batch and the channels too.
fn spatial_triple(name: &str, list: &[Constant]) -> Result<[usize; 3]> {
    let mut numbers = Vec::new();
    for item in list {
        let &Constant::Int(number) = item else {
            return Err(Error::new(format!("its {name} must have integers")));
        };
        numbers.push(count(i64::try_from(number).unwrap_or(i64::MAX))?);
    }
    ensure!(!numbers.contains(&0), "its {name} cannot have a 0");
    match numbers[..] {
        [1, depth, height, width, 1] => Ok([depth, height, width]),
        _ => Err(Error::unsupported(format!(
            "its {name} must have five numbers, with 1 at both ends"
        ))),
    }
}
