//! `Einsum` of one or two tensors, without diagonals.

use std::collections::BTreeMap;

use super::matrices::multiply;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::context::{NodeContext, missing};
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::reductions::axes::reduce;
use crate::import::onnx::schema::AttributeProto;
use crate::ir::{BinaryOp, ElementType, Size, TensorType};
use crate::{Error, Result};

/// A tensor, and a letter for each of its axes.
struct Term {
    tensor: OnnxTensor,
    letters: Vec<u8>,
}

pub(super) fn einsum(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let Some(equation) = cx.attribute("equation", AttributeProto::TEXT)? else {
        return Err(missing("equation"));
    };
    let equation = String::from_utf8_lossy(&equation.text).replace(' ', "");
    let unsupported =
        || Error::unsupported(format!("the equation {equation:?} is not implemented"));
    let (sources, target) = match equation.split_once("->") {
        Some(sides) if equation.len() < 64 => sides,
        _ => return Err(unsupported()),
    };
    let target = distinct_letters(target).ok_or_else(unsupported)?;
    let mut terms = Vec::new();
    let mut sizes = BTreeMap::new();
    for (position, text) in sources.split(',').enumerate() {
        let tensor = cx.input(position)?;
        let letters = distinct_letters(text).ok_or_else(unsupported)?;
        ensure!(
            letters.len() == tensor.rank() && tensor.dtype == DataType::F32,
            "its equation does not fit input {position}"
        );
        for (&letter, size) in letters.iter().zip(tensor.sizes(cx)) {
            ensure_supported!(
                *sizes.entry(letter).or_insert(size.clone()) == size,
                "its inputs differ along `{}`",
                char::from(letter)
            );
        }
        terms.push(Term { tensor, letters });
    }
    ensure!(
        target.iter().all(|letter| sizes.contains_key(letter)),
        "its result has a letter that no input has"
    );
    let result_axes: Vec<_> = target.chunks(1).collect();
    match &terms[..] {
        [only] => grouped(cx, only, &result_axes),
        [left, right] => {
            let product = contract(cx, left, right, &target, &sizes)?;
            grouped(cx, &product, &result_axes)
        }
        _ => Err(unsupported()),
    }
}

fn distinct_letters(text: &str) -> Option<Vec<u8>> {
    let is_valid = |letter: char| letter.is_ascii_alphabetic() && text.matches(letter).count() == 1;
    text.chars().all(is_valid).then(|| text.as_bytes().to_vec())
}

/// Multiplies two terms as a batch of matrices.
fn contract(
    cx: &mut NodeContext<'_, '_>,
    left: &Term,
    right: &Term,
    target: &[u8],
    sizes: &BTreeMap<u8, Size>,
) -> Result<Term> {
    let mut batch = Vec::new();
    let mut rows = Vec::new();
    let mut depth = Vec::new();
    let mut columns = Vec::new();
    for &letter in sizes.keys() {
        let in_left = left.letters.contains(&letter);
        let in_right = right.letters.contains(&letter);
        match (in_left, in_right, target.contains(&letter)) {
            (true, true, true) => batch.push(letter),
            (true, false, true) => rows.push(letter),
            (true, true, false) => depth.push(letter),
            (false, true, true) => columns.push(letter),
            _ => {}
        }
    }
    let left = grouped(cx, left, &[&batch, &rows, &depth])?;
    let right = grouped(cx, right, &[&batch, &depth, &columns])?;
    let product = multiply(cx, &left, &right, &TensorType::new(ElementType::F32, []))?;
    let letters = [batch, rows, columns].concat();
    let shape: Vec<_> = letters.iter().map(|letter| sizes[letter].clone()).collect();
    Ok(Term {
        tensor: product.reshaped(cx, &shape)?,
        letters,
    })
}

/// Sums over the letters that are in no group, and makes one axis of each group.
fn grouped(cx: &mut NodeContext<'_, '_>, term: &Term, groups: &[&[u8]]) -> Result<OnnxTensor> {
    let axis = |letter: &u8| term.letters.iter().position(|other| other == letter);
    let mut order = Vec::new();
    let mut shape = Vec::new();
    let sizes = term.tensor.sizes(cx);
    for group in groups {
        let axes: Vec<_> = group.iter().filter_map(axis).collect();
        shape.push(Size::product(axes.iter().map(|&axis| &sizes[axis])));
        order.extend(axes);
    }
    let summed: Vec<_> = (0..term.letters.len())
        .filter(|axis| !order.contains(axis))
        .collect();
    let sums = if summed.is_empty() {
        term.tensor.clone()
    } else {
        reduce(cx, &term.tensor, &summed, BinaryOp::Add)?
    };
    order.extend(summed);
    sums.transposed(&order)?.reshaped(cx, &shape)
}
