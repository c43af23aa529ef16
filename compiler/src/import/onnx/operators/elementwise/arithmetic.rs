//! Arithmetic, comparisons and casts. Integers wrap.

use crate::Result;
use crate::compose::{Nan, x};
use crate::error::ensure;
use crate::formulas::{Addition, wrapped};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::layout::aligned;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Add, Equal, Less, Rem};
use crate::ir::{BinaryOp, Expr, Op, Scalar};

/// A small whole number in the domain of an input.
type Number<'a> = &'a dyn Fn(i32) -> Expr;

/// A function of the first `N` inputs, which have one data type, to that type.
pub fn alike<const N: usize>(
    cx: &mut NodeContext<'_, '_>,
    expr: impl FnOnce(Number<'_>) -> Expr,
) -> Result<OnnxTensor> {
    let inputs = inputs(cx, 0..N)?;
    let dtype = inputs[0].dtype;
    let element = inputs[0].dtype.element()?;
    let expr = expr(&|number| Scalar::of(element.domain(), number).into());
    cx.elementwise(
        &Vec::from_iter(&inputs),
        if dtype == DataType::BOOL {
            expr
        } else {
            wrapped(expr, element)
        },
        dtype,
    )
}

fn inputs(
    cx: &mut NodeContext<'_, '_>,
    positions: std::ops::Range<usize>,
) -> Result<Vec<OnnxTensor>> {
    let inputs: Vec<_> = positions
        .map(|position| cx.input(position))
        .collect::<Result<_>>()?;
    ensure!(
        inputs.iter().all(|input| input.dtype == inputs[0].dtype),
        "its inputs differ in their type"
    );
    Ok(inputs)
}

pub fn unary(cx: &mut NodeContext<'_, '_>, expr: fn(Number<'_>) -> Expr) -> Result<OnnxTensor> {
    alike::<1>(cx, expr)
}

pub fn sign(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    unary(cx, |n| {
        n(0).with(Less, x(0))
            .select(n(1), x(0).with(Less, n(0)).select(n(-1), x(0)))
    })
}

pub fn binary(cx: &mut NodeContext<'_, '_>, op: BinaryOp) -> Result<OnnxTensor> {
    alike::<2>(cx, |_| x(0).with(op, x(1)))
}

/// Between quantized tensors it is the sum that the 8-bit kernels have.
pub fn add(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let terms = [cx.stored_input(0)?, cx.stored_input(1)?];
    if let (Some(first), Some(second)) = (terms[0].encoding(cx), terms[1].encoding(cx))
        && let Some(result) = cx.result_encoding()
        && terms[0].shape == terms[1].shape
        && let Ok(addition) = Addition::quantized(first.affine, second.affine, result.affine)
    {
        let (operands, order) = aligned(cx, &terms.each_ref())?;
        let ty = result.ty(cx.shape(operands[0]));
        let sum = cx.add(Op::Map(addition.formula()), &operands, ty)?;
        return Ok(OnnxTensor::new(cx, sum, DataType::F32, order));
    }
    binary(cx, Add)
}

pub fn variadic(cx: &mut NodeContext<'_, '_>, op: BinaryOp) -> Result<OnnxTensor> {
    let inputs = inputs(cx, 0..cx.inputs.len().max(1))?;
    let expr = if op == Add {
        x(0) + x(1)
    } else {
        Nan::Kept.extreme(op, inputs[0].dtype.element()?)
    };
    let combine = |so_far: OnnxTensor, next: &OnnxTensor| {
        cx.elementwise(&[&so_far, next], expr.clone(), next.dtype)
    };
    inputs[1..].iter().try_fold(inputs[0].clone(), combine)
}

pub fn mean(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let sum = variadic(cx, Add)?;
    let count = cx.inputs.len();
    cx.elementwise(&[&sum], x(0) / count as f32, sum.dtype)
}

/// Without `fmod`, the result has the sign of the divisor.
pub fn modulo(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let truncates = cx.flag("fmod", false)?;
    let rest = || x(0).with(Rem, x(1));
    alike::<2>(cx, |n| {
        let differs = x(1)
            .with(Less, n(0))
            .select(n(0).with(Less, rest()), rest().with(Less, n(0)));
        if truncates {
            rest()
        } else {
            differs.select(rest() + x(1), rest())
        }
    })
}

/// The exponent may have another type.
pub fn pow(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let base = cx.input(0)?;
    let exponent = cx.input(1)?;
    let (operands, order) = aligned(cx, &[&base, &exponent])?;
    let power = cx.power(operands[0], operands[1])?;
    Ok(OnnxTensor::new(cx, power, base.dtype, order))
}

pub fn compare(cx: &mut NodeContext<'_, '_>, expr: Expr) -> Result<OnnxTensor> {
    let inputs = inputs(cx, 0..2)?;
    cx.elementwise(&Vec::from_iter(&inputs), expr, DataType::BOOL)
}

pub fn test(cx: &mut NodeContext<'_, '_>, expr: Expr) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    cx.elementwise(&[&input], expr, DataType::BOOL)
}

pub fn is_inf(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let [below, above] = [
        cx.flag("detect_negative", true)?,
        cx.flag("detect_positive", true)?,
    ]
    .map(i32::from);
    let [least, greatest] = match cx.binding(0)?.dtype() {
        DataType::F64 => [f64::MIN, f64::MAX].map(Scalar::Double),
        _ => [f32::MIN, f32::MAX].map(Scalar::Float),
    };
    let count = x(0).with(Less, least) * below + Expr::from(greatest).with(Less, x(0)) * above;
    test(cx, count.with(Equal, 1))
}

pub fn select(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let condition = cx.input(0)?;
    let choices = inputs(cx, 1..3)?;
    cx.elementwise(
        &[&condition, &choices[0], &choices[1]],
        x(0).select(x(1), x(2)),
        choices[0].dtype,
    )
}

pub fn converted(
    cx: &mut NodeContext<'_, '_>,
    tensor: &OnnxTensor,
    dtype: DataType,
) -> Result<OnnxTensor> {
    let value = match dtype {
        _ if dtype == tensor.dtype => tensor.value,
        DataType::BOOL => cx.cast_to_bool(tensor.value)?,
        _ => cx.cast(tensor.value, dtype.element()?)?,
    };
    Ok(OnnxTensor {
        value,
        dtype,
        ..tensor.clone()
    })
}

/// Also `CastLike`.
pub fn cast(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let dtype = match cx.node.operator.as_str() {
        "Cast" => DataType(cx.required_int("to")?.try_into().unwrap_or(0)).computed(),
        _ => cx.binding(1)?.dtype(),
    };
    // Both are for 8-bit floats.
    cx.ignore("saturate");
    cx.ignore("round_mode");
    Ok(vec![match cx.binding(0)? {
        Binding::Empty(_, shape) => Binding::Empty(dtype, shape),
        Binding::Sequence(_) => unreachable!("its rule takes no sequence"),
        Binding::Tensor(tensor) => {
            let real = tensor.dequantized(cx)?;
            Binding::Tensor(converted(cx, &real, dtype)?)
        }
    }])
}
