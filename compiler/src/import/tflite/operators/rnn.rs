//! `RNN` and `UNIDIRECTIONAL_SEQUENCE_RNN`, which keep their state in a variable tensor.

use crate::Result;
use crate::compose::{Composer, ProductOptions, x};
use crate::import::tflite::context::OperatorContext;
use crate::ir::ElementType::F32;
use crate::ir::UnaryOp::Tanh;
use crate::ir::{Cell, TensorType, Trips, Value};

// The positions of the inputs.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 2;
const BIAS: usize = 3;
const STATE: usize = 4;

pub(super) fn step(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (input, ty) = cx.input(0)?;
    let sequence = cx.reshape(input, ty.stacked(1).shape)?;
    let outputs = time_major(cx, sequence)?;
    let shape = cx.ty(outputs).unstacked().shape;
    cx.reshape(outputs, shape)
}

pub(super) fn sequence(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let order = cx.time_major_order()?;
    let input = cx.input_value(0)?;
    let sequence = cx.transpose(input, &order)?;
    let outputs = time_major(cx, sequence)?;
    cx.transpose(outputs, &order)
}

fn time_major(cx: &mut OperatorContext<'_, '_>, sequence: Value) -> Result<Value> {
    let [steps, batch, _] = cx.ty(sequence).dimensions()?;
    let (input_weights, weights_type) = cx.input(INPUT_WEIGHTS)?;
    let [width, _] = weights_type.dimensions()?;
    let recurrent_weights = cx.input_value(RECURRENT_WEIGHTS)?;
    let bias = cx.input_value(BIAS)?;
    let activation = cx.recurrent_activation()?;
    let options = ProductOptions {
        is_asymmetric: cx.options.flag("asymmetric_quantize_inputs")?,
        ..ProductOptions::default()
    };
    let (variable, first) = cx.state(STATE, &[batch, width])?;
    let sums = TensorType::new(F32, [batch, width]);

    let mut step = |composer: &mut Composer, input, hidden: &mut [Value]| {
        let own = composer.matmul(input, input_weights, Some(bias), sums.clone(), options)?;
        let recurrent =
            composer.matmul(hidden[0], recurrent_weights, None, sums.clone(), options)?;
        hidden[0] = if activation == x(0).apply(Tanh) {
            composer.cell(Cell::Rnn, &[recurrent, own])?[0]
        } else {
            composer.map_f32(&[recurrent, own], activation.substituted(0, &(x(0) + x(1))))?
        };
        Ok(hidden[0])
    };
    let results = cx.recur(Trips::forward(steps), sequence, &[first], &mut step)?;
    cx.importer.write_variable(variable, results.carried[0]);
    Ok(results.stacked[0])
}
