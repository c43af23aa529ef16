//! Fully connected layers and batched matrix products.

use crate::Result;
use crate::compose::ProductOptions;
use crate::error::{ensure, ensure_supported};
use crate::import::tflite::context::OperatorContext;
use crate::ir::{ElementType, Shape, Size, TensorType, Value};

// The positions of a fully connected layer's inputs.
const INPUT: usize = 0;
const WEIGHTS: usize = 1;
const BIAS: usize = 2;

pub(super) fn batch_matmul(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    // The graph multiplies rows by rows, so the right factor is transposed unless it already is.
    let left = matrix(cx, 0, cx.options.flag("adj_x")?)?;
    let right = matrix(cx, 1, !cx.options.flag("adj_y")?)?;
    let output = cx.output_info()?;
    let options = ProductOptions {
        is_asymmetric: cx.options.flag("asymmetric_quantize_inputs")?,
        ..ProductOptions::default()
    };
    cx.batch_product([left, right], &|shape| output.ty(shape), options)
}

fn matrix(cx: &mut OperatorContext<'_, '_>, position: usize, transpose: bool) -> Result<Value> {
    let (value, ty) = cx.input(position)?;
    let rank = ty.shape.len();
    ensure!(rank >= 2, "{ty} is no matrix");
    let mut order: Vec<_> = (0..rank).collect();
    if transpose {
        order.swap(rank - 2, rank - 1);
    }
    cx.transpose(value, &order)
}

pub(super) fn fully_connected(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(INPUT)?;
    ensure_supported!(
        cx.options.code("weights_format")? == 0,
        "shuffled weights are not implemented"
    );
    if let Some(weights) = super::blockwise::weights(cx, WEIGHTS)? {
        let [outputs, blocks, block_bytes] = cx.ty(weights.packed).dimensions()?;
        let depth = 2 * blocks * block_bytes;
        let mut sizes = result_shape(cx, &input, outputs, depth)?;
        sizes.pop();
        sizes.push(depth.into());
        let rows = cx.reshape(value, sizes)?;
        let bias = cx.optional_input(BIAS)?;
        let sums = cx.block_matmul(rows, weights, 4, bias)?;
        return cx.activated(sums);
    }
    let (weights, filter) = cx.weights(WEIGHTS)?;
    let [outputs, depth] = filter.dimensions()?;
    let has_i4_weights = cx
        .input_info(WEIGHTS)?
        .is_some_and(|weights| weights.type_name() == "i4");
    let options = ProductOptions {
        // Only LiteRT has this pair of types, so its rounding counts.
        rounds_once: input.element == ElementType::I16 && has_i4_weights,
        is_asymmetric: cx.options.flag("asymmetric_quantize_inputs")?,
        sums_in_i32: sums_in_i32(cx)?,
    };
    let result = cx.result_type(result_shape(cx, &input, outputs, depth)?)?;
    let bias = cx.optional_input(BIAS)?;
    check_bias_scale(cx, &input, &filter, &result)?;
    let sums = cx.matmul(value, weights, bias, result, options)?;
    cx.activated(sums)
}

fn result_shape(
    cx: &OperatorContext<'_, '_>,
    input: &TensorType,
    outputs: usize,
    depth: usize,
) -> Result<Vec<Size>> {
    ensure!(
        input.count().is_multiple_of(depth),
        "{input} does not split into rows of {depth}"
    );
    if cx.options.flag("keep_num_dims")? {
        ensure!(
            input.shape.last() == Some(&depth),
            "it keeps the dimensions of {input}, whose last is not {depth}"
        );
        return Ok([&input.sizes()[..input.shape.len() - 1], &[outputs.into()]].concat());
    }
    let rows = input.element_count().div_floor(depth as i64);
    // Files from before `keep_num_dims` may declare the rows in any shape.
    if let Ok(declared) = cx.output_info()?.fixed_shape() {
        let count = declared.iter().copied().fold(1, usize::saturating_mul);
        if declared.last() == Some(&outputs) && rows == (count / outputs).into() {
            return Ok(Shape::from(declared).sizes());
        }
    }
    Ok(sizes![rows, outputs])
}

/// Whether the option `quantized_bias_type`, which is also the type of the sums, asks for `i32`.
pub(super) fn sums_in_i32(cx: &OperatorContext<'_, '_>) -> Result<bool> {
    // Members of the schema's `TensorType`.
    const UNSET: u8 = 0;
    const INT32: u8 = 2;
    const INT64: u8 = 4;

    let stated = cx.options.code("quantized_bias_type")?;
    let is_i16 = cx.result_format()?.element == ElementType::I16;
    ensure_supported!(
        matches!(stated, UNSET | INT32) || (stated == INT64 && is_i16),
        "only sums in i32 are implemented"
    );
    Ok(stated == INT32)
}

/// Kernels assume that a bias has the scale of the sums. TFLite allows the two to differ by 2% of
/// the output's scale.
fn check_bias_scale(
    cx: &OperatorContext<'_, '_>,
    input: &TensorType,
    weights: &TensorType,
    result: &TensorType,
) -> Result<()> {
    let scale = |ty: &TensorType| ty.per_tensor().map(|(scale, _)| f64::from(scale));
    if let Some(bias) = cx.input_info(BIAS)?
        && let [stated] = bias.scales[..]
        && let Some(input) = scale(input)
        && let Some(weights) = scale(weights)
        && let Some(output) = scale(result)
    {
        let sum = input * weights;
        ensure!(
            (sum - f64::from(stated)).abs() <= 0.02 * output,
            "its bias has the scale {stated}, but its products have {}",
            sum as f32
        );
    }
    Ok(())
}
