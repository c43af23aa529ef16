//! Convolutions, fully connected layers and pools. Numbers are fields of the operator's options.

use crate::compose::{Arithmetic, Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::affine;
use crate::import::numbers::count;
use crate::import::tflite::layer::{Layer, clamped};
use crate::ir::ElementType::{F32, I8, I16};
use crate::ir::{
    Bounds, Op, Pool, PoolKind, Quantization, TensorType, UnaryOp, Value, View, Window,
};
use crate::{Error, Result};

pub(super) fn conv(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((_, input), (weights, filter)) = (layer.input(0)?, layer.weights(1)?);
    let ([.., channels], [.., depth]) = (input.dimensions::<4>()?, filter.dimensions::<4>()?);
    let (groups, scales) = (
        (channels / depth).max(1),
        filter
            .quantization
            .as_ref()
            .map_or(&[][..], Quantization::scales),
    );
    // Only LiteRT's kernel for one scale and one group keeps a hybrid layer's input symmetric.
    let is_asymmetric = groups > 1 || scales.iter().any(|&scale| scale != scales[0]);
    let arithmetic = Arithmetic {
        is_asymmetric,
        ..sums(layer, Some(6))?
    };
    convolution(layer, (weights, filter), groups, 3, arithmetic)
}

pub(super) fn depthwise(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((_, input), (weights, filter)) = (layer.input(0)?, layer.weights(1)?);
    let ([.., channels], [one, rows, columns, outputs]) =
        (input.dimensions::<4>()?, filter.dimensions()?);
    ensure!(
        one == 1 && outputs % channels == 0,
        "the weights {filter} do not match the channels of {input}"
    );
    // The shapes settle the multiplier, so converters may leave it out.
    let stated = layer.option::<i32>(3)?.unwrap_or(0);
    ensure!(
        stated <= 0 || stated as usize == outputs / channels,
        "its depth multiplier {stated} contradicts its weights"
    );

    // The graph has output channels first, for every kind of convolution.
    let mut transposed = filter.reshaped([outputs, rows, columns, 1]);
    if let Some(Quantization::PerAxis { axis, .. }) = &mut transposed.quantization {
        ensure_supported!(
            *axis == 3,
            "its weights have a scale along axis {axis}, not per output channel"
        );
        *axis = 0;
    }
    let view = Op::View(View {
        offset: 0,
        strides: [1, columns * outputs, outputs, 0]
            .map(usize::cast_signed)
            .into(),
    });
    let weights = layer.add(view, &[weights], transposed.clone())?;
    let arithmetic = Arithmetic {
        is_asymmetric: true,
        ..sums(layer, None)?
    };
    convolution(layer, (weights, transposed), channels, 4, arithmetic)
}

/// The options of both convolutions go on with the dilations after the field `activation`.
fn convolution(
    layer: &mut Layer<'_, '_>,
    (weights, filter): (Value, TensorType),
    groups: usize,
    activation: usize,
    arithmetic: Arithmetic,
) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let [outputs, rows, columns, _] = filter.dimensions()?;
    let dilation = [
        layer.count_option(activation + 2, 1)?,
        layer.count_option(activation + 1, 1)?,
    ];
    let (window, result) = slide(layer, &input, [rows, columns], dilation, outputs)?;
    let bias = layer.optional_input(2)?;
    ensure_supported!(
        layer.is_constant(weights) && bias.is_none_or(|bias| layer.is_constant(bias)),
        "its weights and bias must be constant"
    );
    check_symmetric(&filter)?;
    let sums = layer.product(
        Some((window, groups)),
        ([value, weights], bias),
        result,
        arithmetic,
    )?;
    layer.activated(sums, activation)
}

/// TFLite's convolutions ignore the zero point of `i8` weights, so no reading of such a file would be right.
fn check_symmetric(weights: &TensorType) -> Result<()> {
    let zero_point = weights
        .per_tensor()
        .filter(|_| weights.element == I8)
        .map_or(0, |(_, zero_point)| zero_point);
    ensure_supported!(
        zero_point == 0,
        "its weights have the zero point {zero_point}, not 0"
    );
    Ok(())
}

pub(super) fn transpose_conv(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (shape, (weights, filter), (value, input)) =
        (layer.counts(0)?, layer.input(1)?, layer.input(2)?);
    let (mut result, stride) = (
        layer.output()?.ty(shape)?,
        [layer.count_option(2, 0)?, layer.count_option(1, 0)?],
    );
    result.dimensions::<4>()?;
    // The file's batch is that of its own input.
    result.shape[0] = input.dimensions::<4>()?[0];
    let (bias, bounds) = (layer.optional_input(3)?, layer.activation(3, &result)?);
    let arithmetic = Arithmetic {
        is_asymmetric: true,
        ..sums(layer, Some(4))?
    };
    check_symmetric(&filter)?;
    let skipped = skipped(layer.get::<u8>(0)? == 0, &filter, stride, &result)?;
    let finish = |composer: &mut Composer, blocks| {
        composer.saturate(blocks);
        clamped(composer, blocks, bounds)
    };
    layer.transposed_conv(
        ([value, weights], bias),
        [stride, skipped],
        result,
        arithmetic,
        &finish,
    )
}

/// MediaPipe's. Its options are three `i32`: 1 for SAME or 2 for VALID, then the strides across and down.
pub(super) fn transpose_with_bias(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((value, input), (weights, filter), (bias, _)) =
        (layer.input(0)?, layer.input(1)?, layer.input(2)?);
    let options: Vec<_> = layer
        .operator
        .custom_options
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| i32::from_le_bytes(bytes))
        .collect();
    let [mode @ (1 | 2), across, down, ref rest @ ..] = options[..] else {
        return Err(Error::new("its options are not a padding and two strides"));
    };
    ensure_supported!(
        rest.iter().all(|&option| option == 0),
        "it sets options that nnbake does not know"
    );
    let ([images, height, width, _], [outputs, rows, columns, _]) =
        (input.dimensions()?, filter.dimensions()?);
    let stride = [count(down.into())?, count(across.into())?];
    let extent = |own: usize, taps, stride| {
        if mode == 1 {
            own * stride
        } else {
            (own - 1) * stride + taps
        }
    };
    let result = layer.result([
        images,
        extent(height, rows, stride[0]),
        extent(width, columns, stride[1]),
        outputs,
    ])?;
    let skipped = skipped(mode == 1, &filter, stride, &result)?;
    layer.transposed_conv(
        ([value, weights], Some(bias)),
        [stride, skipped],
        result,
        Arithmetic::default(),
        &|_, it| Ok(it),
    )
}

/// The padding above and left of the convolution that a transposed one undoes.
fn skipped(
    is_same: bool,
    weights: &TensorType,
    stride: [usize; 2],
    result: &TensorType,
) -> Result<[usize; 2]> {
    let [_, rows, columns, _] = weights.dimensions()?;
    let mut window = Window {
        size: [rows, columns],
        stride,
        ..Window::POINTWISE
    };
    if is_same {
        pad_to_keep_size(&mut window, [result.shape[1], result.shape[2]]);
    }
    Ok(window.padding.map(|[before, _]| before))
}

pub(super) fn batch_matmul(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let mut rows = |position, is_transposed: bool| {
        let (value, ty) = layer.input(position)?;
        ensure!(ty.shape.len() >= 2, "{ty} is no matrix");
        let mut order: Vec<_> = (0..ty.shape.len()).collect();
        order[ty.shape.len() - 2..]
            .rotate_left((layer.get::<bool>(position)? != is_transposed).into());
        layer.transpose(value, &order)
    };
    let (operands, output) = ([rows(0, false)?, rows(1, true)?], layer.output()?);
    let arithmetic = Arithmetic {
        is_asymmetric: layer.get(2)?,
        ..Arithmetic::default()
    };
    layer.batch_product(operands, &|shape| output.ty(shape), arithmetic)
}

pub(super) fn fully_connected(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((value, input), (weights, filter)) = (layer.input(0)?, layer.weights(1)?);
    let [outputs, depth] = filter.dimensions()?;
    ensure_supported!(
        layer.option::<u8>(1)?.unwrap_or(0) == 0,
        "shuffled weights are not implemented"
    );
    // Only LiteRT has this pair of types.
    let rounds_once =
        input.element == I16 && layer.declared(1)?.is_some_and(|it| it.type_name() == "i4");
    let arithmetic = Arithmetic {
        rounds_once,
        is_asymmetric: layer.get(3)?,
        ..sums(layer, Some(4))?
    };
    ensure!(
        input.count() % depth == 0,
        "{input} does not split into rows of {depth}"
    );

    let mut shape = vec![input.count() / depth, outputs];
    if layer.option(2)?.unwrap_or(false) {
        ensure!(
            input.shape.last() == Some(&depth),
            "it keeps the dimensions of {input}, whose last is not {depth}"
        );
        shape = [&input.shape[..input.shape.len() - 1], &[outputs]].concat();
    } else if let Ok(declared) = layer.output()?.fixed_shape() {
        // Files from before `keep_num_dims` may declare the rows in any shape.
        let count = declared.iter().copied().fold(1, usize::saturating_mul);
        if declared.last() == Some(&outputs) && count / outputs == shape[0] {
            shape = declared;
        }
    }
    let result = layer.result(shape)?;
    let bias = layer.optional_input(2)?;
    check_bias_scale(layer, [&input, &filter, &result])?;
    let sums = layer.product(None, ([value, weights], bias), result, arithmetic)?;
    layer.activated(sums, 0)
}

pub(super) fn pool(layer: &mut Layer<'_, '_>, kind: PoolKind) -> Result<Value> {
    let value = layer.input(0)?.0;
    let pooled = pooled(layer, value, kind)?;
    layer.activated(pooled, 5)
}

pub(super) fn l2_pool(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let value = layer.input(0)?.0;
    let squares = layer.floats(&[value], x(0) * x(0))?;
    let means = pooled(layer, squares, PoolKind::Average)?;
    let roots = layer.floats(&[means], x(0).apply(UnaryOp::Sqrt))?;
    layer.activated(roots, 5)
}

fn pooled(layer: &mut Layer<'_, '_>, value: Value, kind: PoolKind) -> Result<Value> {
    let input = layer.ty(value);
    let [.., channels] = input.dimensions::<4>()?;
    let size = [layer.count_option(4, 0)?, layer.count_option(3, 0)?];
    let (window, result) = slide(layer, &input, size, [1, 1], channels)?;
    if input.element != F32 {
        let (from, to) = (affine(&input, "input")?, affine(&result, "output")?);
        ensure_supported!(
            (from.0 - to.0).abs() <= 1e-6 && from.1 == to.1,
            "its input and output must share their scale and zero point, but have {from:?} and {to:?}"
        );
    }
    layer.add(
        Op::Pool(Pool {
            kind,
            window,
            clamp: Bounds::NONE,
            keeps_nan: false,
        }),
        &[value],
        result,
    )
}

/// The window, from options that start with the padding and the strides, and the type it gives.
fn slide(
    layer: &Layer<'_, '_>,
    input: &TensorType,
    size: [usize; 2],
    dilation: [usize; 2],
    channels: usize,
) -> Result<(Window, TensorType)> {
    let [batch, height, width, _] = input.dimensions()?;
    let stride = [layer.count_option(2, 0)?, layer.count_option(1, 0)?];
    let mut window = Window {
        size,
        stride,
        dilation,
        padding: Default::default(),
    };
    match layer.option::<u8>(0)?.unwrap_or(0) {
        0 => pad_to_keep_size(&mut window, [height, width]),
        1 => {}
        other => return Err(Error::new(format!("its padding mode is {other}"))),
    }
    let [height, width] = window.positions([height, width])?;
    Ok((window, layer.result([batch, height, width, channels])?))
}

/// SAME: a window starts at every stride, and an odd excess goes after the image.
fn pad_to_keep_size(window: &mut Window, image: [usize; 2]) {
    for (axis, extent) in image.into_iter().enumerate() {
        let last_start = (extent - 1) / window.stride[axis].max(1) * window.stride[axis];
        let excess = window.span(axis).saturating_sub(extent - last_start);
        window.padding[axis] = [excess / 2, excess.div_ceil(2)];
    }
}

/// `quantized_bias_type` is also the type of the sum: unset (0), `i32` (2), or for `i16` layers `i64` (4).
fn sums(layer: &Layer<'_, '_>, field: Option<usize>) -> Result<Arithmetic> {
    let stated = field.map_or(Ok(0), |field| layer.get::<u8>(field))?;
    let is_short = layer.result_kind()?.element == I16;
    ensure_supported!(
        matches!((stated, is_short), (0 | 2, _) | (4, true)),
        "only sums in i32 are implemented"
    );
    Ok(Arithmetic {
        has_narrow_sums: stated == 2,
        ..Arithmetic::default()
    })
}

/// Kernels take a bias to have the scale of the sum. TFLite allows it to be off by 2% of an output step.
fn check_bias_scale(layer: &Layer<'_, '_>, tensors: [&TensorType; 3]) -> Result<()> {
    let scales = tensors.map(|ty| ty.per_tensor().map(|(scale, _)| f64::from(scale)));
    let stated = layer.declared(2)?.map_or(&[][..], |bias| &bias.scales);
    if let ([Some(input), Some(weights), Some(output)], &[stated]) = (scales, stated) {
        let sum = input * weights;
        ensure!(
            (sum - f64::from(stated)).abs() <= 0.02 * output,
            "its bias has the scale {stated}, but its products have {}",
            sum as f32
        );
    }
    Ok(())
}
