//! Arithmetic, comparisons and casts. Integers wrap.

use crate::Result;
use crate::compose::{Nan, x};
use crate::error::ensure;
use crate::formulas::{Addition, wrapped};
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::import::onnx::layout::aligned;
use crate::import::onnx::{DataType, Held};
use crate::ir::BinaryOp::{Add, Equal, Less, Rem};
use crate::ir::{BinaryOp, Expr, Op, Scalar};

/// A small whole number in the domain of an input.
type Number<'a> = &'a dyn Fn(i32) -> Expr;

/// A function of the first `N` inputs, which have one kind, to that kind.
fn alike<const N: usize>(
    layer: &mut Layer<'_, '_>,
    expr: impl FnOnce(Number<'_>) -> Expr,
) -> Result<Tensor> {
    let inputs = inputs(layer, 0..N)?;
    let (dtype, element) = (inputs[0].dtype, inputs[0].dtype.element()?);
    let expr = expr(&|number| Scalar::of(element.domain(), number).into());
    layer.compute(
        &Vec::from_iter(&inputs),
        if dtype == DataType::BOOL {
            expr
        } else {
            wrapped(expr, element)
        },
        dtype,
    )
}

fn inputs(layer: &mut Layer<'_, '_>, positions: std::ops::Range<usize>) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> = positions
        .map(|position| layer.input(position))
        .collect::<Result<_>>()?;
    ensure!(
        inputs.iter().all(|input| input.dtype == inputs[0].dtype),
        "its inputs differ in their type"
    );
    Ok(inputs)
}

pub(super) fn unary(layer: &mut Layer<'_, '_>, expr: fn(Number<'_>) -> Expr) -> Result<Tensor> {
    alike::<1>(layer, expr)
}

pub(super) fn sign(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    unary(layer, |n| {
        n(0).with(Less, x(0))
            .select(n(1), x(0).with(Less, n(0)).select(n(-1), x(0)))
    })
}

pub(super) fn binary(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Tensor> {
    alike::<2>(layer, |_| x(0).with(op, x(1)))
}

/// Between quantized tensors it is the sum that the 8-bit kernels have.
pub(super) fn add(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let terms = [layer.moved(0)?, layer.moved(1)?];
    if let (Some(first), Some(second)) = (terms[0].encoding(layer), terms[1].encoding(layer))
        && let Some(result) = layer.wanted().filter(|_| terms[0].shape == terms[1].shape)
        && let Ok(addition) = Addition::quantized(first.affine, second.affine, result.affine)
    {
        let (operands, order) = aligned(layer, &terms.each_ref())?;
        let ty = result.ty(layer.shape(operands[0]));
        let sum = layer.add(Op::Map(addition.formula()), &operands, ty)?;
        return Ok(Tensor::new(layer, sum, DataType::F32, order));
    }
    binary(layer, Add)
}

pub(super) fn variadic(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Tensor> {
    let inputs = inputs(layer, 0..layer.inputs.len().max(1))?;
    let expr = if op == Add {
        x(0) + x(1)
    } else {
        Nan::Kept.extreme(op, inputs[0].dtype.element()?)
    };
    let combine =
        |so_far: Tensor, next: &Tensor| layer.compute(&[&so_far, next], expr.clone(), next.dtype);
    inputs[1..].iter().try_fold(inputs[0].clone(), combine)
}

pub(super) fn mean(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (sum, count) = (variadic(layer, Add)?, layer.inputs.len());
    layer.reals(&[&sum], x(0) / count as f32)
}

/// Without `fmod`, the result has the sign of the divisor.
pub(super) fn modulo(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (is_cut, rest) = (layer.flag("fmod", false)?, || x(0).with(Rem, x(1)));
    alike::<2>(layer, |n| {
        let differs = x(1)
            .with(Less, n(0))
            .select(n(0).with(Less, rest()), rest().with(Less, n(0)));
        if is_cut {
            rest()
        } else {
            differs.select(rest() + x(1), rest())
        }
    })
}

/// The exponent may have another type.
pub(super) fn pow(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (base, exponent) = (layer.input(0)?, layer.input(1)?);
    let (operands, order) = aligned(layer, &[&base, &exponent])?;
    let power = layer.power(operands[0], operands[1])?;
    Ok(Tensor::new(layer, power, base.dtype, order))
}

pub(super) fn compare(layer: &mut Layer<'_, '_>, expr: Expr) -> Result<Tensor> {
    let inputs = inputs(layer, 0..2)?;
    layer.compute(&Vec::from_iter(&inputs), expr, DataType::BOOL)
}

pub(super) fn test(layer: &mut Layer<'_, '_>, expr: Expr) -> Result<Tensor> {
    let input = layer.input(0)?;
    layer.compute(&[&input], expr, DataType::BOOL)
}

pub(super) fn is_inf(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let [below, above] = [
        layer.flag("detect_negative", true)?,
        layer.flag("detect_positive", true)?,
    ]
    .map(i32::from);
    let count = x(0).with(Less, f32::MIN) * below + Expr::from(f32::MAX).with(Less, x(0)) * above;
    test(layer, count.with(Equal, 1))
}

pub(super) fn select(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (condition, choices) = (layer.input(0)?, inputs(layer, 1..3)?);
    layer.compute(
        &[&condition, &choices[0], &choices[1]],
        x(0).select(x(1), x(2)),
        choices[0].dtype,
    )
}

pub(super) fn converted(
    layer: &mut Layer<'_, '_>,
    tensor: &Tensor,
    dtype: DataType,
) -> Result<Tensor> {
    let value = match dtype {
        _ if dtype == tensor.dtype => tensor.value,
        DataType::BOOL => layer.truth(tensor.value)?,
        _ => layer.cast(tensor.value, dtype.element()?)?,
    };
    Ok(Tensor {
        value,
        dtype,
        ..tensor.clone()
    })
}

/// Also `CastLike`.
pub(super) fn cast(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let dtype = match layer.node.operator.as_str() {
        "Cast" => DataType(layer.required_int("to")?.try_into().unwrap_or(0)),
        _ => layer.held(1)?.dtype(),
    };
    // Both are for 8-bit floats.
    ["saturate", "round_mode"]
        .into_iter()
        .for_each(|name| layer.ignore(name));
    Ok(vec![match layer.held(0)? {
        Held::Empty(_, shape) => Held::Empty(dtype, shape),
        Held::Tensor(tensor) if tensor.dtype == DataType::F64 && dtype != DataType::F64 => {
            let value = match dtype {
                DataType::BOOL => layer.truth_of_doubles(tensor.value)?,
                _ => layer.cast_doubles(tensor.value, dtype.element()?)?,
            };
            Held::Tensor(Tensor {
                value,
                dtype,
                ..tensor
            })
        }
        Held::Tensor(tensor) => {
            let real = tensor.real(layer)?;
            Held::Tensor(converted(layer, &real, dtype)?)
        }
    }])
}
