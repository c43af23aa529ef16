//! Maps, views and updates, which make each element of the result on its own.

use bytemuck::Pod;

use super::{Tensor, evaluate_picking};
use crate::ir::{Data, Expr, Scalar, TensorType, View};
use crate::nest::{Pick, broadcast_strides};

pub(super) fn map(expr: &Expr, operands: &[Tensor<'_>], result: &TensorType) -> Vec<Scalar> {
    let mut indices = Vec::new();
    let mut picks = Vec::new();
    for (number, operand) in operands.iter().enumerate() {
        let axis = expr.picked_axis(number);
        let strides = broadcast_strides(operand.ty, axis, result.shape.len());
        indices.push(source_indices(&result.shape, 0, &strides));
        picks.push(axis.map(|axis| Pick::new(operand.ty, axis)));
    }
    let element = |element: usize| {
        evaluate_picking(expr, &|number, index| {
            let picked = picks[number].map_or(0, |pick| pick.offset(index));
            operands[number].values[indices[number][element] + picked]
        })
    };
    (0..result.count()).map(element).collect()
}

pub(crate) fn view(view: &View, source: &Data, result: &TensorType) -> Data {
    match result.element.size() {
        1 => copy_bits::<u8>(view, source, &result.shape),
        2 => copy_bits::<u16>(view, source, &result.shape),
        4 => copy_bits::<u32>(view, source, &result.shape),
        _ => copy_bits::<u64>(view, source, &result.shape),
    }
}

pub(super) fn update_slice(axis: usize, operands: &[&Data], result: &TensorType) -> Data {
    let [whole, part, start] = operands else {
        unreachable!("the verifier counted them")
    };
    if part.bytes().is_empty() {
        return (*whole).clone();
    }
    let [rows, len, inner] = result.around(axis);
    let index_bytes = inner * result.element.size();
    let part_bytes = part.bytes().len() / rows;
    let last_start = len - part_bytes / index_bytes;
    let start = start.elements::<i32>()[0].clamp(0, last_start as i32) as usize;

    let mut bytes = whole.bytes().to_vec();
    let parts = part.bytes().chunks(part_bytes);
    for (row, part) in bytes.chunks_mut(len * index_bytes).zip(parts) {
        row[start * index_bytes..][..part_bytes].copy_from_slice(part);
    }
    Data::new(&bytes)
}

/// A plain loop over undecoded rows, since most of a model's weights pass through a view and build
/// scripts are not optimized.
fn copy_bits<T: Pod>(view: &View, source: &Data, shape: &[usize]) -> Data {
    let source = source.elements::<T>();
    let (&row_len, outer_shape) = shape.split_last().unwrap_or((&1, &[]));
    let stride = view.strides.last().copied().unwrap_or(0);
    let row_starts = source_indices(outer_shape, view.offset, &view.strides);
    let mut elements = vec![T::zeroed(); shape.iter().product()];
    for (row, start) in elements.chunks_mut(row_len).zip(row_starts) {
        let mut index = start as isize;
        for element in row {
            *element = source[index as usize];
            index = index.wrapping_add(stride);
        }
    }
    Data::new(&elements)
}

/// For each element of a result, the index of the operand's element that it reads.
fn source_indices(shape: &[usize], start: usize, strides: &[isize]) -> Vec<usize> {
    let mut indices = vec![start];
    for (&extent, stride) in shape.iter().zip(strides) {
        if extent == 1 {
            continue;
        }
        let mut expanded = Vec::with_capacity(indices.len() * extent);
        for outer in indices {
            for index in 0..extent {
                expanded.push(outer.wrapping_add_signed(index as isize * stride));
            }
        }
        indices = expanded;
    }
    indices
}
