//! Functions of one element that have attributes, or that a layer's kernel can absorb.

use crate::Result;
use crate::compose::x;
use crate::error::ensure;
use crate::formulas::{self, quantize_bounds};
use crate::import::onnx::DataType;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::ir::BinaryOp::{Less, Max, Min};
use crate::ir::UnaryOp::{Exp, Logistic};
use crate::ir::{Bounds, Domain, Expr, Op};

pub(super) fn real(layer: &mut Layer<'_, '_>, expr: Expr) -> Result<Tensor> {
    let input = layer.input(0)?;
    layer.reals(&[&input], expr)
}

/// Stays quantized if it would be quantized just so afterwards.
fn clamped(layer: &mut Layer<'_, '_>, bounds: Bounds) -> Result<Tensor> {
    let stored = layer.moved(0)?;
    let (input, bounds) = match stored
        .encoding(layer)
        .filter(|&own| Some(own) == layer.wanted())
    {
        Some(own) => (
            stored,
            quantize_bounds(bounds, own.affine).then(own.element.range().into()),
        ),
        None => (layer.input(0)?, bounds),
    };
    let ty = layer.ty(input.value);
    let value = layer.add(Op::Map(x(0).clamp(bounds)), &[input.value], ty)?;
    Ok(input.with(layer, value))
}

pub(super) fn relu(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    clamped(
        layer,
        Bounds {
            low: 0.0,
            high: f64::INFINITY,
        },
    )
}

pub(super) fn clip(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let dtype = layer.held(0)?.dtype();
    // A bound that is left out is the furthest finite number.
    let defaults = if dtype == DataType::F32 {
        Bounds::FINITE
    } else {
        Bounds::NONE
    };
    let low = layer.float("min", defaults.low as f32)?;
    let high = layer.float("max", defaults.high as f32)?;
    let mut bounds = [low, high].map(f64::from);
    let limits = [layer.optional_input(1)?, layer.optional_input(2)?];
    for (bound, limit) in bounds.iter_mut().zip(&limits) {
        if let Some(limit) = limit {
            ensure!(
                limit.count() == 1 && limit.dtype == dtype,
                "a bound must be one {dtype}"
            );
            // A bound that only a run knows, or that a clamp cannot hold exactly, is marked as NaN.
            let known = layer
                .known(limit)?
                .filter(|numbers| numbers[0].domain() != Domain::Wide);
            *bound = known.map_or(f64::NAN, |numbers| numbers[0].into());
        }
    }
    if limits.iter().all(Option::is_none) || !bounds.iter().any(|bound| bound.is_nan()) {
        return clamped(
            layer,
            Bounds {
                low: bounds[0].min(bounds[1]),
                high: bounds[1],
            },
        );
    }
    let input = layer.input(0)?;
    let steps = [(Max, low), (Min, high)];
    limits
        .iter()
        .zip(steps)
        .try_fold(input, |input, (limit, (op, default))| match limit {
            Some(limit) => layer.compute(&[&input, limit], x(1).with(op, x(0)), dtype),
            None if default.is_finite() => {
                layer.compute(&[&input], Expr::from(default).with(op, x(0)), dtype)
            }
            None => Ok(input),
        })
}

/// With a default `gamma`, it is SELU.
pub(super) fn elu(layer: &mut Layer<'_, '_>, alpha: f32, gamma: Option<f32>) -> Result<Tensor> {
    let elu = x(0)
        .with(Less, 0.0)
        .select((x(0).apply(Exp) - 1.0) * layer.float("alpha", alpha)?, x(0));
    let expr = if let Some(gamma) = gamma {
        elu * layer.float("gamma", gamma)?
    } else {
        elu
    };
    real(layer, expr)
}

pub(super) fn celu(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let alpha = layer.float("alpha", 1.0)?;
    real(
        layer,
        x(0).with(Less, 0.0)
            .select(((x(0) / alpha).apply(Exp) - 1.0) * alpha, x(0)),
    )
}

pub(super) fn gelu(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let is_approximate = layer.choice("approximate", &["none", "tanh"])? == "tanh";
    real(layer, formulas::gelu(is_approximate))
}

pub(super) fn hard_sigmoid(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let expr = formulas::hard_sigmoid(layer.float("alpha", 0.2)?, layer.float("beta", 0.5)?);
    real(layer, expr)
}

pub(super) fn leaky_relu(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let slope = layer.float("alpha", 0.01)?;
    real(layer, formulas::leaky_relu(slope.into()))
}

pub(super) fn prelu(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, slopes) = (layer.input(0)?, layer.input(1)?);
    layer.reals(&[&input, &slopes], formulas::leaky_relu(x(1)))
}

pub(super) fn swish(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let alpha = layer.float("alpha", 1.0)?;
    real(
        layer,
        if alpha == 1.0 {
            formulas::silu()
        } else {
            x(0) * (x(0) * alpha).apply(Logistic)
        },
    )
}

pub(super) fn thresholded_relu(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let alpha = layer.float("alpha", 1.0)?;
    real(layer, Expr::from(alpha).with(Less, x(0)).select(x(0), 0.0))
}
