//! Products of matrices.

use super::integer_products::integer_product;
use super::quantized::Factors;
use super::reductions::reduce;
use crate::compose::{Arithmetic, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::layer::{Layer, missing};
use crate::import::onnx::layout::{Tensor, identity};
use crate::import::onnx::schema::AttributeProto;
use crate::ir::ElementType::{F32, I32};
use crate::ir::{BinaryOp, Epilogue, Op, TensorType, Value};
use crate::{Error, Result};

/// The weights with a row for each output.
fn rows(layer: &mut Layer<'_, '_>, weights: &Tensor) -> Result<Value> {
    let mut order = identity(weights.rank());
    order.swap(weights.rank() - 2, weights.rank() - 1);
    weights.arranged(layer, &order)
}

/// As NumPy multiplies: batches broadcast, and a vector is a matrix for the while.
fn multiply(
    layer: &mut Layer<'_, '_>,
    left: &Tensor,
    right: &Tensor,
    result: &TensorType,
) -> Result<Tensor> {
    ensure!(left.rank() > 0 && right.rank() > 0, "a scalar is no matrix");
    let matrix = if right.rank() == 1 {
        right.reshaped(layer, &[right.count(), 1])?
    } else {
        right.clone()
    };
    let operands = [left.widened(layer, 2)?.plain(layer)?, rows(layer, &matrix)?];
    let value = layer.batch_product(
        operands,
        &|shape| Ok(result.reshaped(shape)),
        Arithmetic::default(),
    )?;
    let mut shape = layer.shape(value);
    let end = shape.len();
    shape.drain(end - 1 - usize::from(left.rank() == 1)..end - usize::from(right.rank() != 1));
    layer.dense(value, DataType::F32).reshaped(layer, &shape)
}

pub(super) fn matmul(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    ensure!(
        layer.inputs.len() == 2,
        "it cannot have {} inputs",
        layer.inputs.len()
    );
    let rank = layer.held(1)?.shape().len();
    let Factors {
        input,
        weights,
        result,
        ..
    } = if rank == 2 {
        Factors::new(layer, 1)?
    } else {
        Factors::real(layer)?
    };
    multiply(layer, &input, &weights, &result)
}

pub(super) fn matmul_integer(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    integer_product(layer, [1, 0], multiply_integers)
}

fn multiply_integers(
    layer: &mut Layer<'_, '_>,
    input: &Tensor,
    weights: &Tensor,
) -> Result<Tensor> {
    ensure_supported!(
        input.rank() > 0 && weights.rank() == 2,
        "its second input must be one matrix"
    );
    ensure!(
        input.shape.last() == weights.shape.first(),
        "its inputs cannot be multiplied"
    );
    let sums = TensorType::new(
        I32,
        [&input.shape[..input.rank() - 1], &weights.shape[1..]].concat(),
    );
    let operands = [
        input.plain(layer)?,
        rows(layer, weights)?,
        layer.filled(sums.reshaped(&weights.shape[1..]), 0)?,
    ];
    let sums = layer.add(Op::MatMul(Epilogue::NONE), &operands, sums)?;
    Ok(layer.dense(sums, DataType::I32))
}

pub(super) fn gemm(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let flips = [layer.flag("transA", false)?, layer.flag("transB", false)?];
    let [alpha, beta] = [layer.float("alpha", 1.0)?, layer.float("beta", 1.0)?];
    // ONNX Runtime's quantized form scales the bias too.
    let beta = if layer.node.is_standard() {
        beta
    } else {
        alpha
    };
    let filter = layer.held(1)?.shape().to_vec();
    ensure!(
        layer.held(0)?.shape().len() == 2 && filter.len() == 2,
        "its factors must be matrices"
    );
    let channel_axis = usize::from(!flips[1]);
    let outputs = filter[channel_axis];
    let is_bias = layer
        .optional_held(2)
        .is_none_or(|it| it.shape() == [outputs] || it.shape() == [1, outputs]);
    let is_plain = is_bias && [alpha, beta] == [1.0; 2];
    let Factors {
        input,
        weights,
        bias,
        result,
    } = if is_plain {
        Factors::new(layer, channel_axis)?
    } else {
        Factors::real(layer)?
    };

    let orders = [flips[0], !flips[1]].map(|is_flipped| if is_flipped { [1, 0] } else { [0, 1] });
    let operands = [
        input.arranged(layer, &orders[0])?,
        weights.arranged(layer, &orders[1])?,
    ];
    let [rows, depth] = layer.ty(operands[0]).dimensions()?;
    ensure!(
        depth == filter[1 - channel_axis],
        "its factors cannot be multiplied"
    );
    let own_bias = bias.as_ref().filter(|_| is_plain).map(|bias| bias.value);
    let value = layer.product(
        None,
        (operands, own_bias),
        result.reshaped([rows, outputs]),
        Arithmetic::default(),
    )?;
    let product = layer.dense(value, DataType::F32);
    match bias.filter(|_| beta != 0.0) {
        _ if is_plain => Ok(product),
        Some(bias) => {
            let scaled = layer.reals(&[&bias], x(0) * beta)?;
            layer.reals(&[&product, &scaled], x(0) * alpha + x(1))
        }
        None => layer.reals(&[&product], x(0) * alpha),
    }
}

/// A tensor, and a letter for each of its axes.
type Term = (Tensor, Vec<u8>);

/// Sums over the letters that are not `kept`, and then makes one axis of each of those groups.
fn grouped(layer: &mut Layer<'_, '_>, (tensor, letters): &Term, kept: &[&[u8]]) -> Result<Tensor> {
    let (wanted, axis) = (kept.concat(), |letter: &u8| {
        letters.iter().position(|own| own == letter)
    });
    let summed: Vec<_> = letters
        .iter()
        .filter(|letter| !wanted.contains(letter))
        .filter_map(axis)
        .collect();
    let sums = if summed.is_empty() {
        tensor.clone()
    } else {
        reduce(layer, tensor, &summed, BinaryOp::Add)?
    };
    let order: Vec<_> = wanted.iter().filter_map(axis).chain(summed).collect();
    let extent = |group: &&[u8]| {
        group
            .iter()
            .filter_map(axis)
            .map(|axis| tensor.shape[axis])
            .product()
    };
    sums.transposed(&order)?
        .reshaped(layer, &kept.iter().map(extent).collect::<Vec<_>>())
}

/// Of one or two tensors, without diagonals.
pub(super) fn einsum(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let equation = layer
        .attribute("equation", AttributeProto::TEXT)?
        .ok_or_else(|| missing("equation"))?;
    let equation = String::from_utf8_lossy(&equation.text).replace(' ', "");
    let unfit = || Error::unsupported(format!("the equation {equation:?} is not implemented"));
    let (sources, target) = equation
        .split_once("->")
        .filter(|_| equation.len() < 64)
        .ok_or_else(unfit)?;
    let letters = |text: &str| {
        let is_plain = text.bytes().all(|letter| {
            letter.is_ascii_alphabetic() && text.matches(char::from(letter)).count() == 1
        });
        is_plain.then(|| text.as_bytes().to_vec()).ok_or_else(unfit)
    };
    let (target, mut terms, mut extents) = (
        letters(target)?,
        Vec::new(),
        std::collections::BTreeMap::new(),
    );
    for (position, text) in sources.split(',').enumerate() {
        let (tensor, letters) = (layer.input(position)?, letters(text)?);
        ensure!(
            letters.len() == tensor.rank() && tensor.dtype == DataType::F32,
            "its equation does not fit input {position}"
        );
        for (&letter, &extent) in letters.iter().zip(&tensor.shape) {
            ensure_supported!(
                *extents.entry(letter).or_insert(extent) == extent,
                "its inputs differ along `{}`",
                char::from(letter)
            );
        }
        terms.push((tensor, letters));
    }
    ensure!(
        target.iter().all(|letter| extents.contains_key(letter)),
        "its result has a letter that no input has"
    );
    let term = match &terms[..] {
        [only] => only.clone(),
        [left, right] => {
            let those = |places: [bool; 3]| -> Vec<u8> {
                extents
                    .keys()
                    .copied()
                    .filter(|letter| {
                        [&left.1, &right.1, &target].map(|it| it.contains(letter)) == places
                    })
                    .collect()
            };
            let [batch, rows, depth, columns] = [
                [true, true, true],
                [true, false, true],
                [true, true, false],
                [false, true, true],
            ]
            .map(those);
            let factors = [
                grouped(layer, left, &[&batch, &rows, &depth])?,
                grouped(layer, right, &[&batch, &depth, &columns])?,
            ];
            let (product, letters) = (
                multiply(layer, &factors[0], &factors[1], &TensorType::new(F32, []))?,
                [batch, rows, columns].concat(),
            );
            (
                product.reshaped(
                    layer,
                    &letters
                        .iter()
                        .map(|letter| extents[letter])
                        .collect::<Vec<_>>(),
                )?,
                letters,
            )
        }
        _ => return Err(unfit()),
    };
    grouped(layer, &term, &target.chunks(1).collect::<Vec<_>>())
}
