//! Functions of one element that have attributes, or that a layer's kernel can absorb.

use crate::compose::x;
use crate::error::ensure;
use crate::formulas::{self, quantize_bounds};
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::AttributeProto;
use crate::ir::BinaryOp::{Less, Max, Min};
use crate::ir::UnaryOp::{Exp, Logistic};
use crate::ir::{Bounds, Domain, Expr, Op, Scalar};
use crate::{Error, Result};

pub fn real(cx: &mut NodeContext<'_, '_>, expr: Expr) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    cx.elementwise(&[&input], expr, input.dtype)
}

/// Clamps the stored bytes, if the result would be quantized in the same way anyway.
fn clamped(cx: &mut NodeContext<'_, '_>, bounds: Bounds) -> Result<OnnxTensor> {
    let stored = cx.stored_input(0)?;
    let (input, bounds) = match stored
        .encoding(cx)
        .filter(|&own| Some(own) == cx.result_encoding())
    {
        Some(own) => (
            stored,
            quantize_bounds(bounds, own.affine).then(own.element.range().into()),
        ),
        None => (cx.input(0)?, bounds),
    };
    let ty = cx.ty(input.value);
    let value = cx.add(Op::Map(x(0).clamp(bounds)), &[input.value], ty)?;
    Ok(input.with_value(cx, value))
}

pub fn relu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    clamped(
        cx,
        Bounds {
            low: 0.0,
            high: f64::INFINITY,
        },
    )
}

pub fn clip(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let dtype = cx.binding(0)?.dtype();
    // A bound that is left out is the furthest finite number.
    let furthest = match dtype {
        DataType::F32 => f32::MAX.into(),
        DataType::F64 => f64::MAX,
        _ => f64::INFINITY,
    };
    let mut stated = |name, default| {
        let attribute = cx.attribute(name, AttributeProto::FLOAT)?;
        Ok::<_, Error>(attribute.map_or(default, |attribute| attribute.float.into()))
    };
    let [low, high] = [stated("min", -furthest)?, stated("max", furthest)?];
    let mut bounds = [low, high];
    let limits = [cx.optional_input(1)?, cx.optional_input(2)?];
    for (bound, limit) in bounds.iter_mut().zip(&limits) {
        if let Some(limit) = limit {
            ensure!(
                limit.count() == 1 && limit.dtype == dtype,
                "a bound must be one {dtype}"
            );
            // A bound that only a run knows, or that a clamp cannot hold exactly, is marked as NaN.
            let known = cx
                .constant_values(limit)?
                .filter(|numbers| numbers[0].domain() != Domain::Wide);
            *bound = known.map_or(f64::NAN, |numbers| numbers[0].into());
        }
    }
    if limits.iter().all(Option::is_none) || !bounds.iter().any(|bound| bound.is_nan()) {
        return clamped(
            cx,
            Bounds {
                low: bounds[0].min(bounds[1]),
                high: bounds[1],
            },
        );
    }
    let input = cx.input(0)?;
    let steps = [(Max, low), (Min, high)];
    limits
        .iter()
        .zip(steps)
        .try_fold(input, |input, (limit, (op, default))| match limit {
            Some(limit) => cx.elementwise(&[&input, limit], x(1).with(op, x(0)), dtype),
            None if default.is_finite() => {
                let default = match dtype {
                    DataType::F64 => Scalar::Double(default),
                    _ => Scalar::Float(default as f32),
                };
                cx.elementwise(&[&input], Expr::from(default).with(op, x(0)), dtype)
            }
            None => Ok(input),
        })
}

/// With a default `gamma`, it is SELU.
pub fn elu(cx: &mut NodeContext<'_, '_>, alpha: f32, gamma: Option<f32>) -> Result<OnnxTensor> {
    let elu = x(0)
        .with(Less, 0.0)
        .select((x(0).apply(Exp) - 1.0) * cx.float("alpha", alpha)?, x(0));
    let expr = if let Some(gamma) = gamma {
        elu * cx.float("gamma", gamma)?
    } else {
        elu
    };
    real(cx, expr)
}

pub fn celu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let alpha = cx.float("alpha", 1.0)?;
    real(
        cx,
        x(0).with(Less, 0.0)
            .select(((x(0) / alpha).apply(Exp) - 1.0) * alpha, x(0)),
    )
}

pub fn gelu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let is_approximate = cx.choice("approximate", &["none", "tanh"])? == "tanh";
    real(cx, formulas::gelu(is_approximate))
}

pub fn hard_sigmoid(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let expr = formulas::hard_sigmoid(cx.float("alpha", 0.2)?, cx.float("beta", 0.5)?);
    real(cx, expr)
}

pub fn leaky_relu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let slope = cx.float("alpha", 0.01)?;
    real(cx, formulas::leaky_relu(slope.into()))
}

pub fn prelu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let slopes = cx.input(1)?;
    cx.elementwise(&[&input, &slopes], formulas::leaky_relu(x(1)), input.dtype)
}

pub fn swish(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let alpha = cx.float("alpha", 1.0)?;
    real(
        cx,
        if alpha == 1.0 {
            formulas::silu()
        } else {
            x(0) * (x(0) * alpha).apply(Logistic)
        },
    )
}

pub fn thresholded_relu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let alpha = cx.float("alpha", 1.0)?;
    real(cx, Expr::from(alpha).with(Less, x(0)).select(x(0), 0.0))
}

pub fn shrink(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let bias = cx.float("bias", 0.0)?;
    let threshold = cx.float("lambd", 0.5)?;
    let above = Expr::from(threshold)
        .with(Less, x(0))
        .select(x(0) - bias, 0.0);
    real(cx, x(0).with(Less, -threshold).select(x(0) + bias, above))
}
