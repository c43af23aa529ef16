use std::fmt;

use super::{ElementType, Shape, Size};
use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::extension::{Kind, Operand};

pub const MAX_RANK: usize = 8;
/// Of loops and branches, which the compiler walks recursively.
pub const MAX_NESTING: usize = 8;
pub const MAX_TENSOR_BYTES: usize = 1 << 30;

/// `real = (integer - zero_point) * scale`
#[derive(Clone, Debug, PartialEq)]
pub enum Quantization {
    PerTensor {
        scale: f32,
        zero_point: i32,
    },
    PerAxis {
        axis: usize,
        scales: Vec<f32>,
        zero_points: Vec<i32>,
    },
}

impl Quantization {
    pub fn scales(&self) -> &[f32] {
        match self {
            Self::PerTensor { scale, .. } => std::slice::from_ref(scale),
            Self::PerAxis { scales, .. } => scales,
        }
    }

    pub fn zero_points(&self) -> &[i32] {
        match self {
            Self::PerTensor { zero_point, .. } => std::slice::from_ref(zero_point),
            Self::PerAxis { zero_points, .. } => zero_points,
        }
    }
}

/// Elements in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorType {
    pub element: ElementType,
    /// When every range is at its greatest.
    pub shape: Vec<usize>,
    /// The size of each axis, or nothing if all are fixed.
    ranged: Vec<Size>,
    pub quantization: Option<Quantization>,
    /// Present if an extension gives the elements their meaning. No built-in operator takes those.
    pub extension: Option<Operand>,
}

impl TensorType {
    pub fn new(element: ElementType, shape: impl Into<Shape>) -> Self {
        let Shape { extents, ranged } = shape.into();
        Self {
            element,
            shape: extents,
            ranged,
            quantization: None,
            extension: None,
        }
    }

    pub fn reshaped(&self, shape: impl Into<Shape>) -> Self {
        let Shape { extents, ranged } = shape.into();
        Self {
            shape: extents,
            ranged,
            ..self.clone()
        }
    }

    pub fn quantized(mut self, quantization: Option<Quantization>) -> Self {
        self.quantization = quantization;
        self
    }

    /// The same bits with [signed](ElementType::signed) elements.
    pub fn signed(&self) -> Self {
        Self {
            element: self.element.signed(),
            ..self.clone()
        }
    }

    /// Whether the size of some axis arrives at run time.
    pub fn is_ranged(&self) -> bool {
        !self.ranged.is_empty()
    }

    /// The size of an axis in a run.
    pub fn size(&self, axis: usize) -> Size {
        match self.ranged.get(axis) {
            Some(size) => size.clone(),
            None => self.shape[axis].into(),
        }
    }

    pub fn sizes(&self) -> Vec<Size> {
        (0..self.shape.len()).map(|axis| self.size(axis)).collect()
    }

    /// Whether both have the same shape in every run.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.shape == other.shape && self.ranged == other.ranged
    }

    /// The number of elements in a run.
    pub fn element_count(&self) -> Size {
        if self.is_ranged() {
            Size::product(&self.ranged)
        } else {
            self.count().into()
        }
    }

    /// The number of bytes in a run.
    pub fn byte_count(&self) -> Size {
        self.element_count() * (self.width() * self.element.size())
    }

    /// [`Self::around`] in a run.
    pub fn sizes_around(&self, axis: usize) -> [Size; 3] {
        let sizes = self.sizes();
        [
            Size::product(&sizes[..axis]),
            self.size(axis),
            Size::product(&sizes[axis + 1..]),
        ]
    }

    /// [`Self::picked_shape`] in a run.
    pub fn picked_sizes(&self, axis: Option<usize>) -> Vec<Size> {
        let mut sizes = self.sizes();
        if let Some(axis) = axis {
            sizes[axis] = Size::ONE;
        }
        sizes
    }

    /// [`Self::dimensions`] in a run.
    pub fn axis_sizes<const N: usize>(&self) -> Result<[Size; N]> {
        self.dimensions::<N>()?;
        Ok(std::array::from_fn(|axis| self.size(axis)))
    }

    /// The type in a run that has these sizes for the ranges.
    pub fn at_sizes(&self, sizes: &[usize]) -> Self {
        let extents = self.sizes().into_iter().map(|size| size.at(sizes) as usize);
        self.reshaped(Vec::from_iter(extents))
    }

    /// The shape without its axes of 1.
    pub fn squeezed(&self) -> Vec<usize> {
        let extents = self.shape.iter().copied();
        extents.filter(|&extent| extent != 1).collect()
    }

    /// That of `count` such tensors, along a new first axis.
    pub fn stacked(&self, count: impl Into<Size>) -> Self {
        self.reshaped([vec![count.into()], self.sizes()].concat())
            .without_axis_quantization()
    }

    /// That of the part at one index of the first axis.
    pub fn unstacked(&self) -> Self {
        self.reshaped(self.sizes().get(1..).unwrap_or_default())
            .without_axis_quantization()
    }

    /// Drops a quantization along an axis, which would not survive a change of shape.
    pub fn without_axis_quantization(mut self) -> Self {
        if self.per_tensor().is_none() {
            self.quantization = None;
        }
        self
    }

    /// The number of elements. It saturates, so that `check` sees an overflow.
    pub fn count(&self) -> usize {
        self.shape.iter().copied().fold(1, usize::saturating_mul)
    }

    /// How many numbers make an element: one, except in some extensions' types.
    pub fn width(&self) -> usize {
        self.extension
            .as_ref()
            .map_or(1, |operand| operand.ty().width())
    }

    pub fn bytes(&self) -> usize {
        self.count()
            .saturating_mul(self.width() * self.element.size())
    }

    /// Whether it is a single value rather than a tensor. A built-in scalar has no dimensions.
    pub fn is_scalar(&self) -> bool {
        self.extension
            .as_ref()
            .map_or(self.shape.is_empty(), |operand| {
                operand.ty().kind == Kind::Scalar
            })
    }

    /// The scale and zero point, if one pair serves the whole tensor.
    pub fn per_tensor(&self) -> Option<(f32, i32)> {
        match self.quantization {
            Some(Quantization::PerTensor { scale, zero_point }) => Some((scale, zero_point)),
            _ => None,
        }
    }

    /// The scale and zero point of the element with this row-major index.
    pub fn quantization_at(&self, index: usize) -> Option<(f32, i32)> {
        let Quantization::PerAxis {
            axis,
            scales,
            zero_points,
        } = self.quantization.as_ref()?
        else {
            return self.per_tensor();
        };
        let channel = index / dense_strides(&self.shape)[*axis] % scales.len();
        Some((scales[channel], zero_points[channel]))
    }

    /// The numbers of elements before, along and after an axis.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [
            self.shape[..axis].iter().product(),
            self.shape[axis],
            self.shape[axis + 1..].iter().product(),
        ]
    }

    /// The shape that it broadcasts as, when a map picks along `axis`.
    pub fn picked_shape(&self, axis: Option<usize>) -> Vec<usize> {
        let mut shape = self.shape.clone();
        if let Some(axis) = axis {
            shape[axis] = 1;
        }
        shape
    }

    /// The dimensions, if there are exactly `N`.
    pub fn dimensions<const N: usize>(&self) -> Result<[usize; N]> {
        let wrong_rank = |_| crate::Error::new(format!("expected {N} dimensions, found {self}"));
        self.shape.as_slice().try_into().map_err(wrong_rank)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.shape.len() <= MAX_RANK,
            "{} dimensions are past the limit of {MAX_RANK}",
            self.shape.len()
        );
        self.check_ranges()?;
        ensure!(!self.shape.contains(&0), "{self} has no elements");
        ensure!(
            self.bytes() <= MAX_TENSOR_BYTES,
            "{self} is past the limit of 1 GiB for a tensor"
        );
        ensure!(
            self.element.signed().is_built_in() || self.extension.is_some(),
            "{self} is no built-in type"
        );
        ensure!(
            !self.is_scalar() || self.shape.is_empty(),
            "{self} is a scalar, and has no dimensions"
        );
        match &self.quantization {
            Some(quantization) => self.check_quantization(quantization),
            None => Ok(()),
        }
    }

    fn check_ranges(&self) -> Result<()> {
        /// It bounds the terms in a product of the sizes.
        const MAX_COMPLEXITY: usize = 1024;

        let complexities = self.ranged.iter().map(Size::complexity);
        ensure_supported!(
            self.ranged.iter().all(Size::is_moderate)
                && complexities.fold(1, usize::saturating_mul) <= MAX_COMPLEXITY,
            "its sizes are past the limit on their formulas"
        );
        for size in self.ranged.iter().filter(|size| size.is_ranged()) {
            if !size.is_at_most(&size.at_greatest().into()) {
                let refusal = size.refusal(&format!(
                    "the size {size}, which may shrink as its ranges grow,"
                ));
                return Err(
                    refusal.help("or, if the model pads to a multiple, give its range that step")
                );
            }
            // An extent of 1 broadcasts, and takes no loop.
            if size.extent() <= 1 {
                let refusal =
                    size.refusal(&format!("the size {size}, which is never more than 1,"));
                return Err(refusal.help("or let its range reach further"));
            }
        }
        Ok(())
    }

    fn check_quantization(&self, quantization: &Quantization) -> Result<()> {
        ensure!(
            self.element.integers().is_some() && self.extension.is_none(),
            "{self} cannot be quantized"
        );
        if let Quantization::PerAxis {
            axis,
            scales,
            zero_points,
        } = quantization
        {
            ensure!(
                self.shape.get(*axis) == Some(&scales.len()) && zero_points.len() == scales.len(),
                "{self} has {} scales and {} zero points along axis {axis}",
                scales.len(),
                zero_points.len(),
            );
        }
        // Some converters give a channel of all zeros the scale 0.
        let has_live_channel = quantization.scales().iter().any(|&scale| scale > 0.0);
        for &scale in quantization.scales() {
            ensure!(
                has_live_channel && scale >= 0.0 && scale.is_finite(),
                "the scale {scale} is not a positive number"
            );
        }
        for zero_point in quantization.zero_points() {
            ensure!(
                self.element.range().contains(zero_point),
                "the zero point {zero_point} is no {}",
                self.element
            );
        }
        Ok(())
    }
}

/// Such as `i8[1,49,10]` or `f32[{2*tokens},8]`, without the quantization.
impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = if self.is_ranged() {
            format!("{:?}", self.ranged)
        } else {
            format!("{:?}", self.shape)
        };
        let shape = shape.replace(' ', "");
        match &self.extension {
            Some(operand) if self.is_scalar() && self.shape.is_empty() => operand.fmt(f),
            Some(operand) => write!(f, "{operand}{shape}"),
            None => write!(f, "{}{shape}", self.element),
        }
    }
}

/// The shape that both stretch to under NumPy's rule.
pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return None;
        }
    }
    Some(shape)
}

/// Elements from one index to the next along each axis of a row-major tensor.
pub fn dense_strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len())
        .map(|axis| shape[axis + 1..].iter().product())
        .collect()
}

/// [`dense_strides`], as a view states them.
pub fn signed_strides(shape: &[usize]) -> Vec<isize> {
    dense_strides(shape)
        .into_iter()
        .map(usize::cast_signed)
        .collect()
}
