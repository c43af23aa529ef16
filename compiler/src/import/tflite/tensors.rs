//! From the file's description of a tensor to a type of the graph.

use super::names;
use super::schema::TensorInfo;
use crate::error::ensure;
use crate::import::UNNAMED_RANGE_HELP;
use crate::ir::{ElementType, Quantization, Shape, TensorType};
use crate::{Error, Result};

impl TensorInfo {
    pub fn type_name(&self) -> &'static str {
        names::element_type(self.type_code)
    }

    pub fn is_complex(&self) -> bool {
        self.type_name() == "complex64"
    }

    /// How the graph stores its elements. A wide unsigned integer keeps its bits.
    pub fn element(&self) -> Option<ElementType> {
        match self.type_name() {
            "bool" => Some(ElementType::U8),
            "i4" => Some(ElementType::I8),
            name => ElementType::named(name)
                .map(ElementType::signed)
                .filter(|element| element.is_built_in()),
        }
    }

    /// The type that users see if it is a port, given how the graph stores it.
    pub fn port_type(&self, mut stored: TensorType) -> TensorType {
        let declared = ElementType::named(self.type_name());
        if let Some(element) = declared.filter(|element| element.signed() == stored.element) {
            stored.element = element;
        }
        stored
    }

    /// Such as `i16[1,480]`.
    pub fn describe(&self) -> String {
        format!(
            "{}{}",
            self.type_name(),
            format!("{:?}", self.shape).replace(' ', "")
        )
    }

    /// Names this tensor in front of an error.
    pub fn in_error(&self, error: Error) -> Error {
        error.within(format_args!("tensor {:?}", self.name))
    }

    /// The shape as declared. An open batch is 1.
    pub fn fixed_shape(&self) -> Result<Vec<usize>> {
        let mut shape = Vec::new();
        for (axis, &extent) in self.shape.iter().enumerate() {
            match extent {
                0.. => shape.push(extent as usize),
                -1 if axis == 0 => shape.push(1),
                -1 => {
                    let error =
                        Error::new(format!("dimension {axis} of {} is open", self.describe()))
                            .help("give the shape of every input with the option `input_shapes`")
                            .more_help(UNNAMED_RANGE_HELP.to_owned());
                    return Err(self.in_error(error));
                }
                _ => {
                    return Err(
                        self.in_error(Error::new(format!("{} is no shape", self.describe())))
                    );
                }
            }
        }
        Ok(shape)
    }

    fn is_open(&self, axis: usize) -> bool {
        self.shape[axis] == -1 || self.shape_signature.get(axis) == Some(&-1)
    }

    pub fn open_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.shape.len()).filter(|&axis| self.is_open(axis))
    }

    /// Whether the file allows this shape. Converters leave out shapes that they could not infer.
    pub fn admits(&self, shape: &[usize]) -> bool {
        let agrees =
            |(axis, &extent)| self.is_open(axis) || usize::try_from(self.shape[axis]) == Ok(extent);
        self.shape.is_empty()
            || (self.shape.len() == shape.len() && shape.iter().enumerate().all(agrees))
    }

    /// The shape, unless the file leaves it or any dimension of it open.
    pub fn closed_shape(&self) -> Option<Vec<usize>> {
        if self.shape.is_empty() || self.shape.contains(&-1) || self.shape_signature.contains(&-1) {
            return None;
        }
        self.fixed_shape().ok()
    }

    pub fn check_supported(&self) -> Result<()> {
        match self.unsupported_feature {
            Some(what) => Err(Error::unsupported(format!("tensor {:?} {what}", self.name))),
            None => Ok(()),
        }
    }

    /// Its checked type, in the given shape.
    pub fn ty(&self, shape: impl Into<Shape>) -> Result<TensorType> {
        self.check_supported()?;
        let element = self.element().ok_or_else(|| {
            Error::unsupported(format!(
                "tensor {:?} has the type {}",
                self.name,
                self.type_name()
            ))
        })?;
        let in_error = |error| self.in_error(error);
        let mut ty = TensorType::new(element, shape);
        ty.quantization = self.quantization(element, &ty.shape).map_err(in_error)?;
        ty.check().map_err(in_error)?;
        Ok(ty)
    }

    fn quantization(&self, element: ElementType, shape: &[usize]) -> Result<Option<Quantization>> {
        // A wider integer keeps only a single valid scale. No kernel reads the scales of a bias,
        // and published files get their axis wrong, but a user who passes a bias in wants to see
        // one.
        let is_wide_with_one_scale = matches!(element, ElementType::I16 | ElementType::I32)
            && matches!(self.scales[..], [scale] if scale.is_normal() && scale > 0.0);
        if self.scales.is_empty()
            || !(element.is_byte() || is_wide_with_one_scale)
            || self.type_name() == "bool"
        {
            return Ok(None);
        }
        let narrow = |&zero_point| {
            i32::try_from(zero_point)
                .map_err(|_| Error::new(format!("the zero point {zero_point} is no {element}")))
        };
        let zero_points: Vec<i32> = match self.zero_points[..] {
            [] => vec![0; self.scales.len()],
            [shared] => vec![narrow(&shared)?; self.scales.len()],
            _ => self.zero_points.iter().map(narrow).collect::<Result<_>>()?,
        };
        ensure!(
            zero_points.len() == self.scales.len(),
            "it has {} scales and {} zero points",
            self.scales.len(),
            zero_points.len()
        );
        if let ([scale], [zero_point]) = (&self.scales[..], &zero_points[..]) {
            return Ok(Some(Quantization::PerTensor {
                scale: *scale,
                zero_point: *zero_point,
            }));
        }
        let axis = if shape.len() == 1 {
            0
        } else {
            self.quantized_axis.cast_unsigned() as usize
        };
        Ok(Some(Quantization::PerAxis {
            axis,
            scales: self.scales.clone(),
            zero_points,
        }))
    }
}
