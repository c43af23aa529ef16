//! Operators that join a product, a bias or a gate with an activation. Most are ONNX Runtime's.

use super::matrices;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::{OnnxTensor, identity};
use crate::import::onnx::operators::{ImportNode, elementwise};
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Max, Min};
use crate::ir::UnaryOp::Logistic;
use crate::ir::{Expr, Size};
use crate::{Error, Result, formulas};

/// `FusedGemm`. Its activation is a standard operator, whose attributes have a prefix.
pub(super) fn gemm(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    const ACTIVATIONS: &[&str] = &[
        "",
        "Elu",
        "HardSigmoid",
        "LeakyRelu",
        "Relu",
        "Selu",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "Tanh",
        "ThresholdedRelu",
    ];

    let code = cx.choice("activation", ACTIVATIONS)?;
    let product = matrices::gemm(cx)?;
    let rule = elementwise::RULES.iter().find(|rule| rule.code == code);
    let Some(ImportNode::One(activation)) = rule.map(|rule| rule.import) else {
        return Ok(product);
    };
    ensure!(cx.inputs.len() <= 3, "it has more than 3 inputs");
    for (name, attribute) in std::mem::take(&mut cx.attributes) {
        if let Some(own @ ("alpha" | "beta" | "gamma")) = name.strip_prefix("activation_") {
            cx.ignore(name);
            cx.attributes.push((own, attribute));
        }
    }
    cx.set_inputs(vec![Some(Binding::Tensor(product))]);
    activation(cx)
}

/// `FusedMatMul`, and `TransposeMatMul` before it.
pub(super) fn matmul(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let mut factor = |position, name: &str| {
        let factor = cx.input(position)?;
        let mut order = identity(factor.rank());
        let has_rows_first = cx.flag(&format!("transBatch{name}"), false)?;
        let is_transposed = cx.flag(&format!("trans{name}"), false)?;
        if has_rows_first {
            ensure!(factor.rank() > 2, "input {position} has no batch");
            order[..factor.rank() - 1].rotate_left(1);
        }
        if is_transposed && let [.., rows, columns] = &mut order[..] {
            std::mem::swap(rows, columns);
        }
        factor.transposed(&order)
    };
    let left = factor(0, "A")?;
    let right = factor(1, "B")?;
    // ONNX Runtime's result is then not that of the transposed matrix.
    ensure_supported!(
        right.rank() != 1 || left.rank() == 1 || !cx.flag("transA", false)?,
        "transA is ambiguous beside a vector"
    );
    let product = matrices::multiply_plainly(cx, &left, &right)?;
    match cx.float("alpha", 1.0)? {
        1.0 => Ok(product),
        alpha => cx.elementwise(&[&product], x(0) * alpha, product.dtype),
    }
}

/// Adds any bias as a step of its own, which a product before it absorbs.
fn biased(cx: &mut NodeContext<'_, '_>, rows: OnnxTensor, position: usize) -> Result<OnnxTensor> {
    let Some(bias) = cx.optional_input(position)? else {
        return Ok(rows);
    };
    ensure!(
        bias.rank() == 1 && bias.shape.last() == rows.shape.last(),
        "its bias must have a number for each column"
    );
    cx.elementwise_f32(&[&rows, &bias], x(0) + x(1))
}

/// `Gelu`, `BiasGelu` and `FastGelu`.
pub(super) fn gelu(cx: &mut NodeContext<'_, '_>, is_approximate: bool) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let sums = biased(cx, input, 1)?;
    cx.elementwise_f32(&[&sums], formulas::gelu(is_approximate))
}

/// `GemmFastGelu`
pub(super) fn matmul_gelu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let [left, right] = [cx.input(0)?, cx.input(1)?];
    let product = matrices::multiply_plainly(cx, &left, &right)?;
    let sums = biased(cx, product, 2)?;
    cx.elementwise_f32(&[&sums], formulas::gelu(true))
}

/// `BiasAdd`, whose third input is a residual.
pub(super) fn bias_add(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let sums = biased(cx, input, 1)?;
    let residual = cx.input(2)?;
    cx.elementwise_f32(&[&sums, &residual], x(0) + x(1))
}

fn swish(alpha: f32) -> Expr {
    if alpha == 1.0 {
        formulas::silu()
    } else {
        x(0) * (x(0) * alpha).apply(Logistic)
    }
}

pub(super) fn quick_gelu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let expr = swish(cx.float("alpha", 1.702)?);
    elementwise::activations::real(cx, expr)
}

/// The activation is a step of its own, which a product before it absorbs.
fn gated(
    cx: &mut NodeContext<'_, '_>,
    [gate, linear]: [OnnxTensor; 2],
    activation: Expr,
) -> Result<OnnxTensor> {
    ensure!(
        gate.shape == linear.shape && gate.dtype == linear.dtype,
        "its inputs differ in their shape or their type"
    );
    let activated = cx.elementwise(&[&gate], activation, gate.dtype)?;
    cx.elementwise(&[&activated, &linear], x(0) * x(1), gate.dtype)
}

/// The first and the second half of each row.
fn halves(cx: &mut NodeContext<'_, '_>, rows: &OnnxTensor) -> Result<[OnnxTensor; 2]> {
    let len = rows.sizes(cx).last().and_then(Size::fixed);
    let len = len.filter(|len| len % 2 == 0);
    let half = len.ok_or_else(|| Error::new("its rows do not have two halves"))? as usize / 2;
    let axis = rows.value_axis(rows.rank() - 1);
    let parts = [
        cx.slice(rows.value, axis, 0..half)?,
        cx.slice(rows.value, axis, half..2 * half)?,
    ];
    Ok(parts.map(|part| rows.with_value(cx, part)))
}

pub(super) fn geglu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let is_approximate = cx.choice("approximate", &["none", "tanh"])? == "tanh";
    let inputs = [cx.input(0)?, cx.input(1)?];
    gated(cx, inputs, formulas::gelu(is_approximate))
}

pub(super) fn swiglu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let activation = swish(cx.float("alpha", 1.0)?);
    let inputs = [cx.input(0)?, cx.input(1)?];
    gated(cx, inputs, activation)
}

/// `BiasSplitGelu`
pub(super) fn split_gelu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let sums = biased(cx, input, 1)?;
    let [linear, gate] = halves(cx, &sums)?;
    gated(cx, [gate, linear], formulas::gelu(false))
}

/// ONNX Runtime's `SwiGLU`, which may clamp both inputs and shift the linear one.
pub(super) fn clamped_swiglu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    // It is for 16-bit floats.
    cx.ignore("round_activation");
    let first = cx.input(0)?;
    let [mut gate, mut linear] = match cx.optional_input(1)? {
        Some(second) => [first, second],
        None => halves(cx, &first)?,
    };
    let limit = cx.float("limit", 0.0)?;
    if limit > 0.0 && limit.is_finite() {
        let capped = Expr::from(limit).with(Min, x(0));
        gate = cx.elementwise_f32(&[&gate], capped.clone())?;
        linear = cx.elementwise_f32(&[&linear], Expr::from(-limit).with(Max, capped))?;
    }
    let shift = cx.float("activation_beta", 0.0)?;
    if shift != 0.0 {
        linear = cx.elementwise(&[&linear], x(0) + shift, DataType::F32)?;
    }
    let activation = swish(cx.float("activation_alpha", 1.0)?);
    gated(cx, [gate, linear], activation)
}
