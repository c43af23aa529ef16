//! Matrix products of bytes with exact sums: `MatMulInteger`, and ONNX Runtime's forms that give floats.

use super::matrices::{as_matrices, without_vector_axes};
use crate::Result;
use crate::compose::Bytes;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::{Size, TensorType, Value, broadcast};

/// A factor as the file has it.
pub struct Factor {
    stored: OnnxTensor,
    zero_points: Option<OnnxTensor>,
}

/// Which way a factor's zero points and scales vary, if they do.
#[derive(Clone, Copy, PartialEq)]
enum Along {
    Rows,
    Columns,
}

impl Factor {
    /// The inputs at these positions.
    pub fn at(cx: &mut NodeContext<'_, '_>, position: usize, zero_points: usize) -> Result<Self> {
        let stored = cx.input(position)?;
        ensure!(
            matches!(stored.dtype, DataType::I8 | DataType::U8),
            "input {position} must have bytes"
        );
        let zero_points = cx.optional_input(zero_points)?;
        ensure!(
            zero_points
                .as_ref()
                .is_none_or(|it| it.dtype == stored.dtype),
            "the zero point of input {position} is no {}",
            stored.dtype
        );
        Ok(Self {
            stored,
            zero_points,
        })
    }

    /// A scalar, or a batch of columns or of rows that broadcasts to the factor.
    fn parameters(
        &self,
        cx: &mut NodeContext<'_, '_>,
        given: &OnnxTensor,
        along: Along,
    ) -> Result<OnnxTensor> {
        if given.count() == 1 {
            return given.reshaped(cx, []);
        }
        let mut sizes = given.sizes(cx);
        if given.rank() == 1 {
            sizes.insert(usize::from(along == Along::Rows), Size::ONE);
        }
        let given = given.reshaped(cx, sizes)?;
        let whole = &self.stored.shape;
        let depth_axis = given.rank() - if along == Along::Rows { 1 } else { 2 };
        ensure!(
            given.shape[depth_axis] == 1 && broadcast(&given.shape, whole).as_ref() == Some(whole),
            "its zero points or scales of {:?} do not fit {whole:?}",
            given.shape
        );
        Ok(given)
    }

    /// With a row for each of the result's rows, or for each of its columns.
    fn zero_point_column(&self, cx: &mut NodeContext<'_, '_>, along: Along) -> Result<Value> {
        let Some(given) = &self.zero_points else {
            return cx.filled(TensorType::new(self.stored.dtype.element()?, []), 0);
        };
        let mut shaped = self.parameters(cx, given, along)?;
        if along == Along::Columns && shaped.rank() > 0 {
            shaped = shaped.with_axis_moved(shaped.rank() - 1, shaped.rank() - 2)?;
        }
        shaped.file_order_value(cx)
    }
}

/// A vector among the factors still counts as a matrix.
fn sums(cx: &mut NodeContext<'_, '_>, left: &Factor, right: &Factor) -> Result<Value> {
    let [rows, columns] = as_matrices(cx, &left.stored, &right.stored)?;
    let left = Bytes {
        stored: rows,
        zero_points: left.zero_point_column(cx, Along::Rows)?,
    };
    let right = Bytes {
        stored: columns,
        zero_points: right.zero_point_column(cx, Along::Columns)?,
    };
    cx.byte_product(left, right)
}

pub(super) fn matmul_integer(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let left = Factor::at(cx, 0, 2)?;
    let right = Factor::at(cx, 1, 3)?;
    let sums = sums(cx, &left, &right)?;
    without_vector_axes(cx, sums, &left.stored, &right.stored)
}

/// The product of the floats that two factors stand for, plus the input at the position `bias`.
pub fn real_product(
    cx: &mut NodeContext<'_, '_>,
    [left, right]: [&Factor; 2],
    scales: [OnnxTensor; 2],
    bias: usize,
) -> Result<OnnxTensor> {
    let sums = sums(cx, left, right)?;
    let shape = cx.shape(sums);
    let bias = cx.optional_input(bias)?;
    ensure!(
        bias.as_ref()
            .is_none_or(|bias| bias.shape == shape[shape.len() - 1..]),
        "its bias must have a number for each column"
    );
    // ONNX Runtime fuses any factors that broadcast with the sums. It applies those that are neither one
    // number nor one for each column of the weights last, and so to the bias too.
    let mut columns = right.stored.shape.clone();
    if let [.., depth, _] = &mut columns[..] {
        *depth = 1;
    }
    let is_per_column = right.stored.rank() > 1
        && (scales[1].shape == columns || (columns.len() == 2 && scales[1].shape == columns[1..]));
    let has_vector = left.stored.rank() == 1 || right.stored.rank() == 1;
    ensure_supported!(
        (scales[0].count() == 1 && (scales[1].count() == 1 || is_per_column))
            || (bias.is_none() && !has_vector),
        "such scales are ambiguous beside a bias or a vector"
    );
    for scale in &scales {
        ensure!(
            broadcast(&scale.shape, &shape).as_ref() == Some(&shape),
            "scales of {:?} do not fit sums of {shape:?}",
            scale.shape
        );
    }
    let scales = [
        scales[0].file_order_value(cx)?,
        scales[1].file_order_value(cx)?,
    ];
    let real = cx.scaled_sums(sums, scales, bias.map(|bias| bias.value))?;
    without_vector_axes(cx, real, &left.stored, &right.stored)
}

/// `MatMulIntegerToFloat`
pub(super) fn to_float(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let left = Factor::at(cx, 0, 4)?;
    let right = Factor::at(cx, 1, 5)?;
    let scales = [cx.input(2)?, cx.input(3)?];
    real_product(cx, [&left, &right], scales, 6)
}

/// `DynamicQuantizeMatMul`
pub(super) fn quantizing(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let (bytes, scale) = cx.quantize_dynamically(input.value)?;
    let left = Factor {
        stored: OnnxTensor::new(cx, bytes.stored, DataType::U8, input.order),
        zero_points: Some(cx.unpermuted(bytes.zero_points, DataType::U8)),
    };
    let right = Factor::at(cx, 1, 3)?;
    let scales = [cx.unpermuted(scale, DataType::F32), cx.input(2)?];
    real_product(cx, [&left, &right], scales, 4)
}
