//! Quantization. `DequantizeLinear` is put off until an operator needs the floats, so a layer between it and a
//! `QuantizeLinear` finds the integers, and runs on those.

use super::joins;
use crate::Result;
use crate::compose::{Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{self, Affine};
use crate::import::numbers::axis;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::import::onnx::schema::NodeProto;
use crate::import::onnx::{DataType, Held};
use crate::ir::BinaryOp::{Equal, Max, Min};
use crate::ir::UnaryOp::{RoundEven, ToFloat, ToInt};
use crate::ir::{ElementType, Expr, Quantization, Scalar, TensorType};

/// How bytes stand for real numbers, alike for a whole tensor.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::import::onnx) struct Encoding {
    pub(super) element: ElementType,
    pub(super) affine: Affine,
}

impl Encoding {
    pub(super) fn ty(self, shape: impl Into<Vec<usize>>) -> TensorType {
        let (scale, zero_point) = self.affine;
        TensorType {
            quantization: Some(Quantization::PerTensor { scale, zero_point }),
            ..TensorType::new(self.element, shape)
        }
    }
}

impl Tensor {
    /// With any dequantization done. Integers that the file sees as such lose their scale, and count from 0.
    pub(in crate::import::onnx) fn real(&self, composer: &mut Composer) -> Result<Self> {
        let value = match composer.ty(self.value) {
            ty if self.dtype == DataType::F32 && ty.element != ElementType::F32 => {
                composer.dequantized(self.value)?
            }
            ty if ty.quantization.is_some() => composer.quantized(self.value, None)?,
            _ => self.value,
        };
        Ok(Self {
            value,
            ..self.clone()
        })
    }

    /// Of the bytes that are still to be dequantized.
    pub(super) fn encoding(&self, composer: &Composer) -> Option<Encoding> {
        let ty = composer.graph.ty(self.value);
        Some(Encoding {
            element: ty.element,
            affine: ty.per_tensor()?,
        })
        .filter(|_| self.dtype == DataType::F32 && ty.element.is_byte())
    }
}

/// A scale and a zero point, as they are in the file.
struct Parameters {
    scale: Tensor,
    zero_point: Option<Tensor>,
}

impl Parameters {
    fn new(layer: &mut Layer<'_, '_>, scale: Held, zero_point: Option<Held>) -> Result<Self> {
        let (scale, zero_point) = (
            scale.tensor()?.real(layer)?,
            zero_point.map(Held::tensor).transpose()?,
        );
        ensure_supported!(
            scale.dtype == DataType::F32,
            "a scale of {} is not implemented",
            scale.dtype
        );
        let fits = |zero_point: &Tensor| {
            zero_point.count() == scale.count() && zero_point.dtype != DataType::F32
        };
        ensure!(
            zero_point.as_ref().is_none_or(fits),
            "its zero point does not match its scale"
        );
        ensure_supported!(scale.rank() <= 1, "scales for blocks are not implemented");
        Ok(Self { scale, zero_point })
    }

    /// The inputs from `position` on.
    fn at(layer: &mut Layer<'_, '_>, position: usize) -> Result<Self> {
        let (scale, zero_point) = (layer.held(position)?, layer.optional_held(position + 1));
        Self::new(layer, scale, zero_point)
    }

    /// If both are constant, and what a type can state. `place` is the axis of the value that several are along.
    fn known(&self, layer: &mut Layer<'_, '_>, place: usize) -> Result<Option<Quantization>> {
        let zeros = vec![Scalar::Int(0); self.scale.count()];
        let zero_points = self
            .zero_point
            .as_ref()
            .map_or(Ok(Some(zeros)), |it| layer.known(it))?;
        let Some((scales, zero_points)) = layer.known(&self.scale)?.zip(zero_points) else {
            return Ok(None);
        };
        let scales: Vec<_> = scales.into_iter().map(Scalar::float).collect();
        ensure!(
            scales
                .iter()
                .all(|scale| scale.is_finite() && *scale != 0.0),
            "a scale is 0 or no finite number"
        );
        let zero_points: Option<Vec<_>> = zero_points
            .into_iter()
            .map(|it| i32::try_from(f64::from(it) as i64).ok())
            .collect();
        Ok(zero_points
            .filter(|_| scales.iter().all(|&scale| scale > 0.0))
            .map(|zero_points| match scales[..] {
                [scale] => Quantization::PerTensor {
                    scale,
                    zero_point: zero_points[0],
                },
                _ => Quantization::PerAxis {
                    axis: place,
                    scales,
                    zero_points,
                },
            }))
    }

    fn dtype(&self) -> Option<DataType> {
        self.zero_point.as_ref().map(|zero_point| zero_point.dtype)
    }

    fn encoding(&self, layer: &mut Layer<'_, '_>, dtype: DataType) -> Result<Option<Encoding>> {
        let (known, element) = (self.known(layer, 0)?, dtype.element()?);
        let Some(Quantization::PerTensor { scale, zero_point }) = known else {
            return Ok(None);
        };
        Ok(
            (matches!(dtype, DataType::I8 | DataType::U8)).then_some(Encoding {
                element,
                affine: (scale, zero_point),
            }),
        )
    }

    /// The axis of `tensor` that several scales are along.
    fn axis(&self, tensor: &Tensor, number: i64) -> Result<Option<usize>> {
        let axis = (self.scale.count() > 1)
            .then(|| axis(number, tensor.rank()))
            .transpose()?;
        ensure!(
            axis.is_none_or(|axis| tensor.shape[axis] == self.scale.count()),
            "its scales do not match axis {number}"
        );
        Ok(axis)
    }

    /// Maps `tensor` by a function of its element, the scale and the zero point.
    fn apply(
        &self,
        layer: &mut Layer<'_, '_>,
        tensor: &Tensor,
        number: i64,
        dtype: DataType,
        expr: fn(Expr, Expr, Expr) -> Expr,
    ) -> Result<Tensor> {
        let shape = self.axis(tensor, number)?.map_or(Vec::new(), |axis| {
            [vec![self.scale.count()], vec![1; tensor.rank() - axis - 1]].concat()
        });
        let mut operands = vec![tensor.clone(), self.scale.reshaped(layer, &shape)?];
        operands.extend(
            self.zero_point
                .as_ref()
                .map(|it| it.reshaped(layer, &shape))
                .transpose()?,
        );
        let expr = expr(
            x(0),
            x(1),
            if self.zero_point.is_some() {
                x(2)
            } else {
                0.into()
            },
        );
        layer.compute(&Vec::from_iter(&operands), expr, dtype)
    }

    fn dequantize(
        &self,
        layer: &mut Layer<'_, '_>,
        stored: &Tensor,
        number: i64,
    ) -> Result<Tensor> {
        ensure!(
            self.dtype().is_none_or(|dtype| dtype == stored.dtype),
            "its zero point is no {}",
            stored.dtype
        );
        ensure!(stored.dtype != DataType::F32, "its input is not quantized");
        let place = self
            .axis(stored, number)?
            .map_or(0, |axis| stored.place(axis));
        match self.known(layer, place)? {
            None => self.apply(layer, stored, number, DataType::F32, formulas::dequantize),
            known if known == layer.ty(stored.value).quantization => Ok(Tensor {
                dtype: DataType::F32,
                ..stored.clone()
            }),
            known => Ok(Tensor {
                value: layer.quantized(stored.value, known)?,
                dtype: DataType::F32,
                ..stored.clone()
            }),
        }
    }

    fn quantize(
        &self,
        layer: &mut Layer<'_, '_>,
        real: &Tensor,
        number: i64,
        dtype: DataType,
    ) -> Result<Tensor> {
        ensure_supported!(
            matches!(dtype, DataType::I8 | DataType::U8 | DataType::I16),
            "quantizing to {dtype} is not implemented"
        );
        let encoding = self.encoding(layer, dtype)?;
        if encoding.is_some() && real.encoding(layer) == encoding {
            return Ok(Tensor {
                dtype,
                ..real.clone()
            });
        }
        let real = real.real(layer)?;
        let stored = self.apply(layer, &real, number, dtype, rounded)?;
        // The type tells the users of an output what its numbers mean.
        if let Some(encoding) = encoding {
            let ty = encoding.ty(layer.shape(stored.value));
            layer.graph.set_type(stored.value, ty);
        }
        Ok(stored)
    }
}

/// With ties to even. The store saturates.
fn rounded(real: Expr, scale: Expr, zero_point: Expr) -> Expr {
    ((real / scale).apply(RoundEven) + zero_point.apply(ToFloat)).apply(ToInt)
}

impl Layer<'_, '_> {
    /// How the result will be quantized, if nothing else happens to it before but a clamp.
    pub(super) fn wanted(&mut self) -> Option<Encoding> {
        /// A chain of clamps is not worth a walk from each.
        const MOST_CLAMPS: usize = 2;

        let readers = &self.importer.scope().readers;
        let next = |node: &NodeProto| match readers.get(node.outputs.first()?.as_str())?[..] {
            [Some(reader)]
                if reader.is_standard() && reader.inputs.first() == node.outputs.first() =>
            {
                Some(reader)
            }
            _ => None,
        };
        let mut chain =
            std::iter::successors(next(self.node), |node| next(node)).take(MOST_CLAMPS + 1);
        let last = chain.find(|node| !matches!(node.operator.as_str(), "Relu" | "Clip"));
        let is_plain = |node: &&NodeProto| {
            node.operator == "QuantizeLinear"
                && node.attributes.iter().all(|it| it.name != "output_dtype")
        };
        let Some(last) = last.filter(is_plain).filter(|_| self.encoding.is_none()) else {
            return self.encoding;
        };
        // Any fault is left for that node to report.
        let mut held = |position| {
            last.inputs
                .get(position)
                .filter(|name: &&String| !name.is_empty())
                .map(|name| self.importer.held(name))
        };
        let (scale, zero_point) = (held(1)?.ok()?, held(2).transpose().ok()?);
        let parameters = Parameters::new(self, scale, zero_point).ok()?;
        parameters
            .encoding(self, parameters.dtype().unwrap_or(DataType::U8))
            .ok()?
    }
}

/// The attributes that both directions have. Returns the axis.
fn attributes(layer: &mut Layer<'_, '_>) -> Result<i64> {
    layer.only("block_size", 0)?;
    layer.int("axis", 1)
}

pub(super) fn dequantize(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    ensure_supported!(
        layer.int("output_dtype", 0)? <= DataType::F32.0.into(),
        "it must give f32"
    );
    let (stored, number) = (layer.held(0)?.tensor()?, attributes(layer)?);
    Parameters::at(layer, 1)?.dequantize(layer, &stored, number)
}

pub(super) fn quantize(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    // It is for 8-bit floats.
    layer.ignore("saturate");
    ensure_supported!(
        layer.int("precision", 0)? <= DataType::F32.0.into(),
        "it must divide in f32"
    );
    let (real, number, parameters) = (
        layer.moved(0)?,
        attributes(layer)?,
        Parameters::at(layer, 1)?,
    );
    let stated = Some(DataType(layer.int("output_dtype", 0)? as i32)).filter(|dtype| dtype.0 != 0);
    parameters.quantize(
        layer,
        &real,
        number,
        parameters.dtype().or(stated).unwrap_or(DataType::U8),
    )
}

pub(super) fn quantize_dynamically(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let real = layer.input(0)?;
    let flat = layer.reshape(real.value, [real.count()])?;
    let mut end = |op| {
        layer
            .reduce_rows(flat, op)
            .and_then(|end| layer.reshape(end, []))
    };
    let ends = [end(Min)?, end(Max)?];
    let span = layer.floats(&ends, x(1).with(Max, 0.0) - x(0).with(Min, 0.0))?;
    let scale = layer.floats(&[span], x(0).with(Equal, 0.0).select(1.0, x(0) / 255.0))?;
    let zero_point = layer.map(
        &[ends[0], scale],
        rounded(x(0).with(Min, 0.0) * -1.0, x(1), 0.into()),
        ElementType::U8,
    )?;
    let (scale, zero_point) = (
        layer.dense(scale, DataType::F32),
        layer.dense(zero_point, DataType::U8),
    );
    let stored = layer.compute(
        &[&real, &scale, &zero_point],
        rounded(x(0), x(1), x(2)),
        DataType::U8,
    )?;
    Ok([stored, scale, zero_point].map(Held::Tensor).into())
}

/// A `QLinear` operator, as its `plain` form between the conversions. The positions are those of each input and
/// of the result, before their scale and zero point, and of any bias.
pub(super) fn linear(
    layer: &mut Layer<'_, '_>,
    inputs: &[usize],
    result: usize,
    bias: Option<usize>,
    plain: fn(&mut Layer<'_, '_>) -> Result<Tensor>,
) -> Result<Tensor> {
    let is_transposed =
        layer.node.operator == "QLinearConv" || (bias.is_some() && layer.flag("transB", false)?);
    let (mut operands, mut scales) = (Vec::new(), Vec::new());
    for (index, &position) in inputs.iter().enumerate() {
        let (stored, parameters) = (
            layer.held(position)?.tensor()?,
            Parameters::at(layer, position + 1)?,
        );
        ensure_supported!(
            index == 1 || parameters.scale.count() == 1,
            "input {position} cannot have several scales"
        );
        operands.push(parameters.dequantize(layer, &stored, if is_transposed { 0 } else { -1 })?);
        scales.push(parameters.scale);
    }
    if let Some(sums) = bias
        .map(|position| layer.optional_input(position))
        .transpose()?
        .flatten()
    {
        ensure!(sums.dtype == DataType::I32, "its bias must be i32");
        operands.push(layer.reals(
            &[&sums, &scales[0], &scales[1]],
            x(0).apply(ToFloat) * (x(1) * x(2)),
        )?);
    }
    let ports = (result + 2).max(bias.map_or(0, |position| position + 1));
    ensure!(
        layer.inputs.len() <= ports,
        "it cannot have {} inputs",
        layer.inputs.len()
    );
    let dtype = layer.held(inputs[0])?.dtype();
    let Some(parameters) = layer
        .optional_held(result)
        .map(|_| Parameters::at(layer, result))
        .transpose()?
    else {
        ensure!(layer.node.operator == "QGemm", "input {result} is missing");
        layer.set_inputs(operands.into_iter().map(Held::Tensor).map(Some).collect());
        return plain(layer);
    };
    between(layer, operands, &parameters, dtype, plain)
}

fn between(
    layer: &mut Layer<'_, '_>,
    operands: Vec<Tensor>,
    result: &Parameters,
    dtype: DataType,
    plain: fn(&mut Layer<'_, '_>) -> Result<Tensor>,
) -> Result<Tensor> {
    ensure_supported!(
        result.scale.count() == 1,
        "its result cannot have several scales"
    );
    let dtype = result.dtype().unwrap_or(dtype);
    layer.encoding = result.encoding(layer, dtype)?;
    layer.set_inputs(operands.into_iter().map(Held::Tensor).map(Some).collect());
    let real = plain(layer)?;
    result.quantize(layer, &real, 0, dtype)
}

pub(super) fn linear_concat(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (result, positions) = (
        Parameters::at(layer, 0)?,
        (2..layer.inputs.len()).step_by(3),
    );
    let part = |position| {
        let stored = layer.held(position)?.tensor()?;
        Parameters::at(layer, position + 1)?.dequantize(layer, &stored, 1)
    };
    let parts = positions.map(part).collect::<Result<_>>()?;
    between(layer, parts, &result, DataType::U8, |layer| {
        joins::concat(layer)?.remove(0).tensor()
    })
}

/// The first three inputs of a layer, and the type of its result in no shape.
pub(super) struct Factors {
    pub input: Tensor,
    pub weights: Tensor,
    pub bias: Option<Tensor>,
    pub result: TensorType,
}

impl Factors {
    pub fn real(layer: &mut Layer<'_, '_>) -> Result<Self> {
        let (input, weights, bias) = (layer.input(0)?, layer.input(1)?, layer.optional_input(2)?);
        ensure!(
            weights.dtype == DataType::F32
                && bias.as_ref().is_none_or(|it| it.dtype == DataType::F32),
            "its inputs differ in their type"
        );
        Ok(Self {
            input,
            weights,
            bias,
            result: TensorType::new(ElementType::F32, []),
        })
    }

    /// In 8 bits if the kernels can take them so. The weights have the result's channels along `channel_axis`.
    pub fn new(layer: &mut Layer<'_, '_>, channel_axis: usize) -> Result<Self> {
        Self::bytes(layer, channel_axis)?.map_or_else(|| Self::real(layer), Ok)
    }

    fn bytes(layer: &mut Layer<'_, '_>, channel_axis: usize) -> Result<Option<Self>> {
        let (input, weights) = (layer.held(0)?.tensor()?, layer.held(1)?.tensor()?);
        let filter = layer.ty(weights.value);
        let suits = match &filter.quantization {
            _ if weights.dtype != DataType::F32
                || !filter.element.is_byte()
                || weights.rank() < 2 =>
            {
                false
            }
            Some(Quantization::PerAxis {
                axis, zero_points, ..
            }) => *axis == weights.place(channel_axis) && zero_points.iter().all(|&zero| zero == 0),
            per_tensor => per_tensor.is_some(),
        };
        let Some((own, result)) = input
            .encoding(layer)
            .filter(|_| suits)
            .and_then(|own| Some((own, layer.wanted()?)))
        else {
            return Ok(None);
        };

        let mut bias = None;
        if let Some(real) = layer.optional_input(2)? {
            let Some(reals) = layer.known(&real)? else {
                return Ok(None);
            };
            let scales = filter
                .quantization
                .iter()
                .flat_map(Quantization::scales)
                .cycle();
            let steps = |(&real, &scale): (&Scalar, &f32)| {
                f64::from(real) / (f64::from(own.affine.0) * f64::from(scale))
            };
            let steps: Vec<_> = reals.iter().zip(scales).map(steps).collect();
            // A sum could wrap near the end of its range.
            if !steps.iter().all(|steps| steps.abs() < f64::from(1 << 30)) {
                return Ok(None);
            }
            let sums = steps.iter().map(|steps| Scalar::Int(steps.round() as i32));
            bias = Some(
                layer
                    .literal(DataType::I32, vec![steps.len()], sums)?
                    .tensor()?,
            );
        }
        Ok(Some(Self {
            input,
            weights,
            bias,
            result: result.ty([]),
        }))
    }
}
