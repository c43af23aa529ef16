//! `SVDF`. Each filter keeps its last few features in a variable tensor, and weights them over
//! time. A unit of the output is the sum of `rank` filters.

use crate::Result;
use crate::compose::{AffineParts, ProductOptions, stored_zero, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{affine, rescaled};
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::Add;
use crate::ir::ElementType::{F32, I32};
use crate::ir::{Cell, Expr, Op, TensorType, Value};

// The positions of the inputs.
const INPUT: usize = 0;
const FEATURE_WEIGHTS: usize = 1;
const TIME_WEIGHTS: usize = 2;
const BIAS: usize = 3;
const STATE: usize = 4;

pub(super) fn svdf(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(INPUT)?;
    let (feature_weights, feature_type) = cx.input(FEATURE_WEIGHTS)?;
    let (mut time_weights, time_type) = cx.input(TIME_WEIGHTS)?;
    let [batch, _] = input.dimensions()?;
    let [filters, memory] = time_type.dimensions()?;
    let rank = cx.options.count("rank")?;
    ensure!(
        rank > 0 && filters % rank == 0,
        "{filters} filters do not make units of the rank {rank}"
    );
    let units = filters / rank;
    let (variable, past) = cx.state(STATE, &[batch, filters, memory])?;
    let state = cx.ty(past);
    let result = cx.result_type([batch, units])?;
    let is_float = input.element == F32;
    if !is_float {
        for ty in [&input, &feature_type, &state, &time_type, &result] {
            affine(ty, "tensor")?;
        }
    }

    // The newest features push the oldest out of the state.
    let options = ProductOptions {
        is_asymmetric: cx.options.flag("asymmetric_quantize_inputs")?,
        ..ProductOptions::default()
    };
    let features = state.reshaped([batch, filters]);
    let newest = cx.matmul(value, feature_weights, None, features, options)?;
    if is_float {
        time_weights = cx.dequantized(time_weights)?;
    }
    let sum_element = if is_float { F32 } else { I32 };
    let cell = Cell::Svdf {
        zero_point: stored_zero(&state),
    };
    let types = vec![
        TensorType::new(sum_element, [batch, filters]),
        state.clone(),
    ];
    let results = cx.add_node(Op::Cell(cell), &[newest, time_weights, past], types)?;
    cx.importer.write_variable(variable, results[1]);

    let filter_sums = cx.reshape(results[0], [batch, units, rank])?;
    let sums = cx.reduce_rows(filter_sums, Add)?;
    let mut sums = cx.reshape(sums, [batch, units])?;
    if let Some(bias) = cx.optional_input(BIAS)? {
        sums = cx.map(&[sums, bias], x(0) + x(1), sum_element)?;
    }
    if is_float {
        // Unlike other layers, this one keeps an infinity.
        let bounds = cx.activation(&cx.ty(sums))?;
        cx.clamp(sums, bounds)
    } else {
        // Neither runtime applies the activation in integers: the output's range stands for it.
        let expr = requantized(&state, &time_type, &result)?;
        cx.map(&[sums], expr, input.element)
    }
}

/// From a sum of products of the state and the weights over time, to the result.
fn requantized(state: &TensorType, time_weights: &TensorType, result: &TensorType) -> Result<Expr> {
    let state = affine(state, "tensor")?;
    let weights = affine(time_weights, "tensor")?;
    let result = affine(result, "tensor")?;
    ensure_supported!(
        weights.zero_point() == 0,
        "its weights over time need a zero point of 0"
    );
    let factor = f64::from(state.scale()) * f64::from(weights.scale()) / f64::from(result.scale());
    Ok(rescaled(x(0), factor)? + result.zero_point())
}
