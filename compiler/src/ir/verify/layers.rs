//! The invariants of the operators that slide a window or multiply matrices. Each public function
//! returns the type that the result must have.

use super::exactly;
use crate::error::ensure;
use crate::formulas::Addition;
use crate::ir::ElementType::{F16, F32, I8, I16, I32, I64, U8};
use crate::ir::{
    Conv, Epilogue, Expr, LayerOperands, Padding, Pool, Requantization, TensorType, WeightScaling,
};
use crate::{Error, Result};

pub(super) fn check_border(
    padding: Padding,
    zero: i32,
    operands: &[&TensorType],
) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    let [batch, height, width, channels] = input.dimensions()?;
    let fits = if input.element.is_byte() {
        input.element.range().contains(&zero)
    } else {
        zero == 0
    };
    ensure!(fits, "{zero} cannot stand for zero in {input}");
    let padded =
        |extent, [before, after]: [usize; 2]| before.saturating_add(extent).saturating_add(after);
    let [vertical, horizontal] = padding;
    Ok(input.reshaped([
        batch,
        padded(height, vertical),
        padded(width, horizontal),
        channels,
    ]))
}

pub(super) fn check_conv(
    conv: &Conv,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let LayerTypes { input, weights, .. } = check_layer(&conv.epilogue, operands, 0, result)?;
    let [batch, height, width, channels] = input.dimensions()?;
    let [outputs, rows, columns, group_channels] = weights.dimensions()?;
    ensure!(
        [rows, columns] == conv.window.size,
        "{weights} are no weights for a window of {:?}",
        conv.window.size
    );
    ensure!(
        group_channels.checked_mul(conv.groups) == Some(channels) && outputs % conv.groups == 0,
        "the weights {weights} do not match the channels of {input}"
    );
    ensure!(
        conv.epilogue.weight_scaling.is_none() || conv.groups == 1,
        "a layer with `scales` cannot have groups"
    );
    let [height, width] = conv.window.positions([height, width])?;
    Ok(result.reshaped([batch, height, width, outputs]))
}

pub(super) fn check_matmul(
    epilogue: &Epilogue,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let weights = operands.get(LayerOperands::WEIGHTS);
    let is_batched = weights.is_some_and(|weights| weights.shape.len() == 3);
    let LayerTypes { input, weights, .. } =
        check_layer(epilogue, operands, usize::from(is_batched), result)?;
    let [batches, outputs, depth] = match weights.shape[..] {
        [outputs, depth] => [1, outputs, depth],
        [batches, outputs, depth] => [batches, outputs, depth],
        _ => {
            return Err(Error::new(format!(
                "expected 2 or 3 dimensions, found {weights}"
            )));
        }
    };
    ensure!(
        input.count() % (batches * depth) == 0,
        "{input} does not split into rows for the weights {weights}"
    );
    let rows = input.count() / depth;
    let fits = result.shape.last() == Some(&outputs) && result.count() / outputs == rows;
    Ok(if fits {
        result.clone()
    } else {
        result.reshaped([rows, outputs])
    })
}

struct LayerTypes<'a> {
    input: &'a TensorType,
    weights: &'a TensorType,
    bias: &'a TensorType,
    result: &'a TensorType,
}

/// What convolutions and matrix products share. The output channels lie along `output_axis` of the
/// weights.
fn check_layer<'a>(
    epilogue: &Epilogue,
    operands: &[&'a TensorType],
    output_axis: usize,
    result: &'a TensorType,
) -> Result<LayerTypes<'a>> {
    let [input, weights, bias] = match &epilogue.residual {
        None => exactly(operands)?,
        Some(sum) => {
            let [input, weights, bias, residual] = exactly(operands)?;
            check_residual(epilogue, sum, residual, result)?;
            [input, weights, bias]
        }
    };
    let outputs = weights.shape.get(output_axis).copied().unwrap_or(1);
    ensure!(
        bias.count() == outputs,
        "the bias {bias} does not match the weights {weights}"
    );
    epilogue.clamp.check(result.element.domain())?;

    ensure!(
        epilogue.weight_scaling.is_none() || (output_axis == 0 && input.element == F32),
        "only a layer of floats without batches can have `scales`"
    );
    let types = LayerTypes {
        input,
        weights,
        bias,
        result,
    };
    match &epilogue.requantization {
        _ if input.element == I16 => types.check_wide(epilogue)?,
        None if input.element.is_byte() && result.element == I32 => types.check_wide(epilogue)?,
        None => types.check_float(epilogue.weight_scaling.as_ref())?,
        Some(requantization) => types.check_quantized(requantization)?,
    }
    Ok(types)
}

fn check_residual(
    epilogue: &Epilogue,
    sum: &Expr,
    residual: &TensorType,
    result: &TensorType,
) -> Result<()> {
    let addition = Addition::recognize(sum, [result.element, residual.element], result.element);
    ensure!(
        addition.is_some_and(|addition| addition.can_follow(epilogue)),
        "`{sum}` is no residual sum"
    );
    ensure!(
        residual.shape == result.shape,
        "the residual {residual} differs from the result {result}"
    );
    Ok(())
}

impl LayerTypes<'_> {
    fn check_wide(&self, epilogue: &Epilogue) -> Result<()> {
        let fits = matches!(self.weights.element, I8 | I16)
            && matches!(self.result.element, I32 | I64)
            && self.bias.element == self.result.element;
        ensure!(
            fits && *epilogue == Epilogue::NONE,
            "an i16 input needs i8 or i16 weights, a bias like the sum, and no epilogue"
        );
        Ok(())
    }

    fn check_float(&self, scaling: Option<&WeightScaling>) -> Result<()> {
        let others = [self.input.element, self.bias.element, self.result.element];
        let weights_fit = matches!(
            (self.weights.element, scaling),
            (F32 | F16, None) | (I8, Some(_))
        );
        ensure!(
            weights_fit && others == [F32; 3],
            "without multipliers, all tensors must be f32, except for i8 weights with `scales`"
        );
        if let Some(WeightScaling {
            scales,
            zero_points,
        }) = scaling
        {
            ensure!(
                [scales.len(), zero_points.len()] == [self.bias.count(); 2],
                "each channel needs a scale and a zero point"
            );
            ensure!(
                zero_points
                    .iter()
                    .all(|zero| zero.unsigned_abs() <= WeightScaling::MAX_ZERO_POINT),
                "a zero point of the weights is past 2^16"
            );
        }
        Ok(())
    }

    fn check_quantized(&self, requantization: &Requantization) -> Result<()> {
        let zero_points = [
            (self.input.element, requantization.input_zero),
            (self.weights.element, requantization.weight_zero),
            (self.result.element, requantization.output_zero),
        ];
        ensure!(
            zero_points.iter().all(|(element, _)| element.is_byte()) && self.bias.element == I32,
            "multipliers need 8-bit tensors and an i32 bias"
        );
        for (element, zero) in zero_points {
            ensure!(
                element.range().contains(&zero),
                "the zero point {zero} is no {element}"
            );
        }
        let count = requantization.multipliers.len();
        let outputs = self.bias.count();
        ensure!(
            count == 1 || count == outputs,
            "{count} multipliers cannot serve {outputs} channels"
        );
        for multiplier in &requantization.multipliers {
            multiplier.check()?;
        }
        Ok(())
    }
}

pub(super) fn check_pool(pool: &Pool, operands: &[&TensorType]) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    let [batch, height, width, channels] = input.dimensions()?;
    ensure!(
        matches!(input.element, F32 | I8 | U8 | I16),
        "{input} cannot be pooled"
    );
    pool.clamp.check(input.element.domain())?;
    let window = &pool.window;
    let [rows, columns] = window.positions([height, width])?;
    ensure!(window.dilation == [1, 1], "a pool cannot be dilated");
    for (padding, size) in window.padding.into_iter().zip(window.size) {
        ensure!(
            padding.iter().all(|&side| side < size),
            "a window would hold nothing but padding"
        );
    }
    // The sum of so many integers fits an `i32`, with room for rounding.
    let bits = if input.element == I16 { 15 } else { 23 };
    ensure!(
        window.size[0].min(height) * window.size[1].min(width) <= 1 << bits,
        "the window is past the limit of 2^{bits} pixels"
    );
    Ok(input.reshaped([batch, rows, columns, channels]))
}
