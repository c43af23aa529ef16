//! Convolutions in one and two dimensions.

use super::integer_products::integer_product;
use super::quantized::Factors;
use super::window::{from_images, images, listed_pair, stated, window};
use crate::Result;
use crate::compose::Arithmetic;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::DataType;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::ir::ElementType::{F32, I32};
use crate::ir::{Conv, Epilogue, Op, TensorType, Value, Window};

/// The images, the weights, the window with the groups, and the shape of the result.
type Convolution = ([Value; 2], (Window, usize), [usize; 4]);

fn check(
    layer: &Layer<'_, '_>,
    input: &Tensor,
    weights: &Tensor,
    bias: Option<Value>,
) -> Result<()> {
    ensure!(
        input.rank() == weights.rank(),
        "its input and its weights differ in their rank"
    );
    ensure_supported!(
        layer.is_constant(weights.value) && bias.is_none_or(|bias| layer.is_constant(bias)),
        "its weights and bias must be constant"
    );
    Ok(())
}

fn convolution(layer: &mut Layer<'_, '_>, input: &Tensor, weights: &Tensor) -> Result<Convolution> {
    let ((value, [batch, height, width, _]), (filter, [outputs, rows, columns, _])) =
        (images(layer, input)?, images(layer, weights)?);
    let window = window(layer, input.rank(), [height, width], Some([rows, columns]))?;
    let ([down, across], groups) = (
        window.positions([height, width])?,
        count(layer.int("group", 1)?)?,
    );
    Ok((
        [value, filter],
        (window, groups),
        [batch, down, across, outputs],
    ))
}

pub(super) fn conv(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let Factors {
        input,
        weights,
        bias,
        result,
    } = Factors::new(layer, 0)?;
    let bias = bias.map(|bias| bias.value);
    check(layer, &input, &weights, bias)?;
    let (operands, geometry, shape) = convolution(layer, &input, &weights)?;
    let value = layer.product(
        Some(geometry),
        (operands, bias),
        result.reshaped(shape),
        Arithmetic::default(),
    )?;
    from_images(layer, value, DataType::F32, input.rank())
}

pub(super) fn conv_integer(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let spatial = layer.held(0)?.shape().len().saturating_sub(2);
    integer_product(layer, [0, spatial], convolve_integers)
}

fn convolve_integers(
    layer: &mut Layer<'_, '_>,
    input: &Tensor,
    weights: &Tensor,
) -> Result<Tensor> {
    check(layer, input, weights, None)?;
    let ([value, filter], (window, groups), shape) = convolution(layer, input, weights)?;
    let operands = [
        value,
        layer.frozen(filter)?,
        layer.filled(TensorType::new(I32, [shape[3]]), 0)?,
    ];
    let sums = layer.add(
        Op::Conv(Conv {
            window,
            groups,
            epilogue: Epilogue::NONE,
        }),
        &operands,
        TensorType::new(I32, shape),
    )?;
    from_images(layer, sums, DataType::I32, input.rank())
}

pub(super) fn conv_transpose(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, weights, bias) = (
        layer.input(0)?,
        layer.input(1)?,
        layer.optional_input(2)?.map(|bias| bias.value),
    );
    check(layer, &input, &weights, bias)?;
    let ((value, [batch, height, width, channels]), (filter, [depth, rows, columns, each])) =
        (images(layer, &input)?, images(layer, &weights)?);
    let (groups, rank) = (count(layer.int("group", 1)?)?, input.rank());
    ensure!(
        depth == channels && groups > 0 && channels % groups == 0,
        "its weights do not match its channels"
    );
    let (window, mode) = stated(layer, rank, Some([rows, columns]))?;
    let extra = listed_pair(layer, "output_padding", rank, 0)?.unwrap_or_default();
    let wanted = listed_pair(layer, "output_shape", rank, 1)?;

    // Where the result starts in the full convolution, and its size.
    let (image, mut skipped, mut size) = ([height, width], [0; 2], [0; 2]);
    for axis in 0..2 {
        let full = (image[axis] - 1) * window.stride[axis] + window.span(axis) + extra[axis];
        let same = mode
            .starts_with("SAME")
            .then(|| image[axis] * window.stride[axis]);
        ensure_supported!(
            wanted.is_some() || same.is_none_or(|len| len <= full),
            "auto_pad with a stride past the window is ambiguous; give pads"
        );
        // The standard then crops the odd pixel at the other end than ONNX Runtime and later opsets do.
        ensure_supported!(
            layer.opset() >= 11
                || wanted.is_none_or(|wanted| full.saturating_sub(wanted[axis]) % 2 == 0),
            "an output_shape that crops an odd number of pixels is ambiguous before opset 11; give pads"
        );
        let [before, after] = window.padding[axis];
        (skipped[axis], size[axis]) = match wanted.map(|wanted| wanted[axis]).or(same) {
            Some(len) if mode == "SAME_UPPER" => (full.saturating_sub(len) / 2, len),
            Some(len) => (full.saturating_sub(len).div_ceil(2), len),
            None => (before, full.saturating_sub(before + after)),
        };
        count(full as i64)?;
    }
    let result = TensorType::new(F32, [batch, size[0], size[1], groups * each]);
    result.check()?;
    let shape = [groups * each, rows, columns, depth / groups];
    let filter = layer.shuffle(
        filter,
        &[groups, depth / groups, rows * columns, each],
        &[0, 3, 2, 1],
        shape,
    )?;
    let operands = ([value, filter], bias);
    let value = if groups == 1 && window.dilation == [1; 2] {
        layer.transposed_conv(
            operands,
            [window.stride, skipped],
            result,
            Arithmetic::default(),
            &|_, it| Ok(it),
        )?
    } else {
        layer.spread_conv(operands, (window, groups), skipped, result)?
    };
    from_images(layer, value, DataType::F32, rank)
}
