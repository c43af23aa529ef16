//! Quantization. `DequantizeLinear` is deferred until an operator needs the floats, so a layer
//! between it and a `QuantizeLinear` finds the integers, and runs on those.

use super::blocked;
use crate::compose::{Composer, column_shape, quantize_to_even, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{self, Affine};
use crate::import::numbers::{axis, count};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::NodeProto;
use crate::import::onnx::{Binding, DataType, GraphScope};
use crate::ir::{ElementType, Expr, Quantization, Scalar, Shape, TensorType};
use crate::{Error, Result};

/// How bytes stand for real numbers, alike for a whole tensor.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::import::onnx) struct Encoding {
    pub element: ElementType,
    pub affine: Affine,
}

impl Encoding {
    pub fn ty(self, shape: impl Into<Shape>) -> TensorType {
        let (scale, zero_point) = self.affine;
        TensorType::new(self.element, shape)
            .quantized(Some(Quantization::PerTensor { scale, zero_point }))
    }
}

impl OnnxTensor {
    /// With any dequantization done. Integers that the file sees as such lose their scale, and
    /// count from 0.
    pub(in crate::import::onnx) fn dequantized(&self, composer: &mut Composer) -> Result<Self> {
        let value = match composer.ty(self.value) {
            ty if self.dtype == DataType::F32 && ty.element != ElementType::F32 => {
                composer.dequantized(self.value)?
            }
            ty if ty.quantization.is_some() => composer.with_quantization(self.value, None)?,
            _ => self.value,
        };
        Ok(Self {
            value,
            ..self.clone()
        })
    }

    /// The encoding of its bytes, if their dequantization is still deferred.
    pub fn encoding(&self, composer: &Composer) -> Option<Encoding> {
        let ty = composer.graph.ty(self.value);
        if self.dtype != DataType::F32 || !ty.element.is_byte() {
            return None;
        }
        Some(Encoding {
            element: ty.element,
            affine: ty.per_tensor()?,
        })
    }
}

/// A scale and a zero point, as they are in the file.
pub struct QuantizationInputs {
    pub scale: OnnxTensor,
    zero_point: Option<OnnxTensor>,
}

impl QuantizationInputs {
    pub fn new(
        cx: &mut NodeContext<'_, '_>,
        scale: Binding,
        zero_point: Option<Binding>,
    ) -> Result<Self> {
        let scale = scale.tensor()?.dequantized(cx)?;
        let zero_point = zero_point.map(Binding::tensor).transpose()?;
        ensure_supported!(
            scale.dtype == DataType::F32,
            "a scale of {} is not implemented",
            scale.dtype
        );
        let fits = |zero_point: &OnnxTensor| {
            zero_point.count() == scale.count() && zero_point.dtype != DataType::F32
        };
        ensure!(
            zero_point.as_ref().is_none_or(fits),
            "its zero point does not match its scale"
        );
        ensure_supported!(scale.rank() <= 1, "its scale must be a number or a list");
        Ok(Self { scale, zero_point })
    }

    /// The inputs from `position` on.
    pub fn at(cx: &mut NodeContext<'_, '_>, position: usize) -> Result<Self> {
        let scale = cx.binding(position)?;
        let zero_point = cx.optional_binding(position + 1);
        Self::new(cx, scale, zero_point)
    }

    /// The quantization for a type, if both are constant and a type can state them. Several scales
    /// are along `value_axis`.
    fn known(
        &self,
        cx: &mut NodeContext<'_, '_>,
        value_axis: usize,
    ) -> Result<Option<Quantization>> {
        let stated_zeros = match &self.zero_point {
            Some(zero_point) => cx.constant_values(zero_point)?,
            None => Some(vec![Scalar::Int(0); self.scale.count()]),
        };
        let Some((scales, stated_zeros)) = cx.constant_values(&self.scale)?.zip(stated_zeros)
        else {
            return Ok(None);
        };
        let scales: Vec<_> = scales.into_iter().map(Scalar::float).collect();
        ensure!(
            scales
                .iter()
                .all(|scale| scale.is_finite() && *scale != 0.0),
            "a scale is 0 or no finite number"
        );
        if scales.iter().any(|&scale| scale < 0.0) {
            return Ok(None);
        }
        let mut zero_points = Vec::new();
        for zero in stated_zeros {
            let Ok(zero) = i32::try_from(f64::from(zero) as i64) else {
                return Ok(None);
            };
            zero_points.push(zero);
        }
        Ok(Some(match scales[..] {
            [scale] => Quantization::PerTensor {
                scale,
                zero_point: zero_points[0],
            },
            _ => Quantization::PerAxis {
                axis: value_axis,
                scales,
                zero_points,
            },
        }))
    }

    pub fn dtype(&self) -> Option<DataType> {
        self.zero_point.as_ref().map(|zero_point| zero_point.dtype)
    }

    pub fn encoding(
        &self,
        cx: &mut NodeContext<'_, '_>,
        dtype: DataType,
    ) -> Result<Option<Encoding>> {
        let known = self.known(cx, 0)?;
        Ok(match (known, dtype) {
            (Some(Quantization::PerTensor { scale, zero_point }), DataType::I8 | DataType::U8) => {
                Some(Encoding {
                    element: dtype.element()?,
                    affine: (scale, zero_point),
                })
            }
            _ => None,
        })
    }

    /// The axis of `tensor` that several scales are along.
    fn axis(&self, tensor: &OnnxTensor, number: i64) -> Result<Option<usize>> {
        let axis = (self.scale.count() > 1)
            .then(|| axis(number, tensor.rank()))
            .transpose()?;
        ensure!(
            axis.is_none_or(|axis| tensor.shape[axis] == self.scale.count()),
            "its scales do not match axis {number}"
        );
        Ok(axis)
    }

    /// Maps `tensor` by an expression of its element, the scale and the zero point.
    fn apply(
        &self,
        cx: &mut NodeContext<'_, '_>,
        tensor: &OnnxTensor,
        number: i64,
        dtype: DataType,
        expr: Expr,
    ) -> Result<OnnxTensor> {
        let shape = match self.axis(tensor, number)? {
            Some(axis) => column_shape(self.scale.count(), tensor.rank() - axis - 1),
            None => Vec::new(),
        };
        let scale = self.scale.reshaped(cx, &shape)?;
        let Some(zero_point) = &self.zero_point else {
            return cx.elementwise(&[tensor, &scale], expr.substituted(2, &0.into()), dtype);
        };
        let zero_point = zero_point.reshaped(cx, &shape)?;
        cx.elementwise(&[tensor, &scale, &zero_point], expr, dtype)
    }

    pub fn dequantize(
        &self,
        cx: &mut NodeContext<'_, '_>,
        stored: &OnnxTensor,
        number: i64,
    ) -> Result<OnnxTensor> {
        ensure!(
            self.dtype().is_none_or(|dtype| dtype == stored.dtype),
            "its zero point is no {}",
            stored.dtype
        );
        ensure!(stored.dtype != DataType::F32, "its input is not quantized");
        let place = self
            .axis(stored, number)?
            .map_or(0, |axis| stored.value_axis(axis));
        match self.known(cx, place)? {
            None => {
                let real = formulas::dequantize(x(0), x(1), x(2));
                self.apply(cx, stored, number, DataType::F32, real)
            }
            known if known == cx.ty(stored.value).quantization => Ok(OnnxTensor {
                dtype: DataType::F32,
                ..stored.clone()
            }),
            known => Ok(OnnxTensor {
                value: cx.with_quantization(stored.value, known)?,
                dtype: DataType::F32,
                ..stored.clone()
            }),
        }
    }

    pub fn quantize(
        &self,
        cx: &mut NodeContext<'_, '_>,
        real: &OnnxTensor,
        number: i64,
        dtype: DataType,
    ) -> Result<OnnxTensor> {
        let (expr, stored_dtype) = quantizing_map(dtype, x(0), x(1), x(2))?;
        let encoding = self.encoding(cx, dtype)?;
        if encoding.is_some() && real.encoding(cx) == encoding {
            return Ok(OnnxTensor {
                dtype,
                ..real.clone()
            });
        }
        let real = real.dequantized(cx)?;
        let stored = self.apply(cx, &real, number, stored_dtype, expr)?;
        // The type tells the users of an output what its numbers mean.
        if let Some(encoding) = encoding {
            let ty = encoding.ty(cx.sizes(stored.value));
            cx.graph.set_type(stored.value, ty);
        }
        Ok(OnnxTensor { dtype, ..stored })
    }
}

/// What gives the integers of a `dtype`, and the type that stores them. A byte holds 4 bits.
pub(super) fn quantizing_map(
    dtype: DataType,
    real: Expr,
    scale: Expr,
    zero_point: Expr,
) -> Result<(Expr, DataType)> {
    let integer = quantize_to_even(real, scale, zero_point);
    match dtype {
        DataType::I8 | DataType::U8 | DataType::I16 => Ok((integer, dtype)),
        DataType::I4 => Ok((integer.clamp((-8..=7).into()), DataType::I8)),
        DataType::U4 => Ok((integer.clamp((0..=15).into()), DataType::U8)),
        _ => Err(Error::unsupported(format!(
            "quantizing to {dtype} is not implemented"
        ))),
    }
}

impl NodeContext<'_, '_> {
    /// How the result will be quantized: by this node, or by a `QuantizeLinear` with nothing but
    /// clamps before it.
    pub fn result_encoding(&mut self) -> Option<Encoding> {
        if self.encoding.is_some() {
            return self.encoding;
        }
        let quantizer = following_quantizer(self.importer.scope(), self.node)?;
        // Any fault is left for that node to report.
        let mut input = |position: usize| match quantizer.inputs.get(position) {
            Some(name) => self.importer.optional_binding(name),
            None => Ok(None),
        };
        let scale = input(1).ok()??;
        let zero_point = input(2).ok()?;
        let parameters = QuantizationInputs::new(self, scale, zero_point).ok()?;
        let dtype = parameters.dtype().unwrap_or(DataType::U8);
        parameters.encoding(self, dtype).ok()?
    }
}

fn following_quantizer<'a>(
    scope: &GraphScope<'a>,
    mut node: &'a NodeProto,
) -> Option<&'a NodeProto> {
    /// A longer chain is not worth a walk from each of its nodes.
    const MAX_CLAMPS: usize = 2;

    for _ in 0..=MAX_CLAMPS {
        let output = node.outputs.first()?;
        let [Some(reader)] = scope.readers.get(output.as_str())?[..] else {
            return None;
        };
        if reader.inputs.first() != Some(output) {
            return None;
        }
        let mut attributes = reader.attributes.iter();
        let sets_dtype = attributes.any(|attribute| attribute.name == "output_dtype");
        match reader.code().as_str() {
            "Relu" | "Clip" => node = reader,
            "QuantizeLinear" | "com.microsoft::QuantizeLinear" if !sets_dtype => {
                return Some(reader);
            }
            _ => return None,
        }
    }
    None
}

pub fn dequantize(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let stated = DataType(cx.int("output_dtype", 0)? as i32);
    ensure_supported!(
        stated.0 == 0 || stated.computed() == DataType::F32,
        "it cannot give {stated}"
    );
    let stored = cx.binding(0)?.tensor()?;
    if let block_len @ 1.. = count(cx.int("block_size", 0)?)? {
        return blocked::dequantize(cx, &stored, block_len);
    }
    let number = cx.int("axis", 1)?;
    QuantizationInputs::at(cx, 1)?.dequantize(cx, &stored, number)
}

pub fn quantize(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    // It is for 8-bit floats.
    cx.ignore("saturate");
    ensure_supported!(
        cx.int("precision", 0)? <= DataType::F32.0.into(),
        "it must divide in f32"
    );
    let stated = match DataType(cx.int("output_dtype", 0)? as i32) {
        DataType(0) => DataType::U8,
        stated => stated,
    };
    if let block_len @ 1.. = count(cx.int("block_size", 0)?)? {
        return blocked::quantize(cx, block_len, stated);
    }
    let real = cx.stored_input(0)?;
    let number = cx.int("axis", 1)?;
    let parameters = QuantizationInputs::at(cx, 1)?;
    parameters.quantize(cx, &real, number, parameters.dtype().unwrap_or(stated))
}

pub fn quantize_dynamically(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let real = cx.input(0)?;
    let (bytes, scale) = cx.quantize_dynamically(real.value)?;
    let results = [
        OnnxTensor::new(cx, bytes.stored, DataType::U8, real.order),
        cx.unpermuted(scale, DataType::F32),
        cx.unpermuted(bytes.zero_points, DataType::U8),
    ];
    Ok(results.map(Binding::Tensor).into())
}
