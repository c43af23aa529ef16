//! Changes of number format.

use super::{Composer, column_shape, x};
use crate::Result;
use crate::formulas::{self, affine, wrapped};
use crate::ir::BinaryOp::{Equal, ShiftLeft, ShiftRight};
use crate::ir::ElementType::{F16, F32, I32, U8};
use crate::ir::UnaryOp::{ToDouble, ToFloat, ToInt, ToWide};
use crate::ir::{Domain, ElementType, Expr, Op, Quantization, Scalar, TensorType, Value};

impl Composer {
    /// 1 where an element is not 0, and else 0.
    pub fn cast_to_bool(&mut self, value: Value) -> Result<Value> {
        let zero = Scalar::of(self.element(value).domain(), 0);
        self.map(&[value], x(0).with(Equal, zero).with(Equal, 0), U8)
    }

    /// A float saturates, and an integer wraps.
    pub fn cast(&mut self, value: Value, to: ElementType) -> Result<Value> {
        let expr = match (self.element(value).domain(), to.domain()) {
            _ if self.element(value) == to => return Ok(value),
            (_, Domain::Float) => x(0).apply(ToFloat),
            (_, Domain::Double) => x(0).apply(ToDouble),
            (_, Domain::Wide) => x(0).apply(ToWide),
            (Domain::Float | Domain::Double, _) => x(0).apply(ToInt),
            (Domain::Int, _) => wrapped(x(0), to),
            // Arithmetic on sizes knows no shifts, and a size needs none.
            (Domain::Wide, _) if to == I32 && self.holds_small_sizes(value) => x(0).apply(ToInt),
            (Domain::Wide, _) => {
                let low_half = x(0)
                    .with(ShiftLeft, Scalar::Wide(32))
                    .with(ShiftRight, Scalar::Wide(32));
                wrapped(low_half.apply(ToInt), to)
            }
        };
        self.map(&[value], expr, to)
    }

    /// The real numbers that a tensor stands for.
    pub fn dequantized(&mut self, value: Value) -> Result<Value> {
        let ty = self.ty(value);
        let mut operands = vec![value];
        match ty.element {
            F32 => Ok(value),
            F16 => self.map_f32(&operands, x(0)),
            _ => {
                let (scale, zero_point) =
                    self.quantization_operands(&ty, "input", &mut operands)?;
                self.map_f32(&operands, formulas::dequantize(x(0), scale, zero_point))
            }
        }
    }

    /// Whether a value is a [dequantized](Self::dequantized) constant, perhaps with its axes moved.
    /// The passes fold it, unless its layer can take the stored numbers.
    pub(super) fn is_widened(&self, value: Value) -> bool {
        let graph = &self.graph;
        let mut source = graph.origin(value);
        while matches!(graph.node(source.node).op, Op::View(_)) {
            source = graph.origin(graph.first_operand(source.node));
        }
        if graph.node(source.node).op.as_map().is_none() || !self.is_constant(value) {
            return false;
        }
        let stored = graph.ty(graph.first_operand(source.node));
        self.element(value) == F32
            && stored.element.size() <= 2
            && stored.count() == graph.ty(value).count()
    }

    /// The scale and the zero point of `ty`, for a map with one operand so far. Those per axis are
    /// appended to `operands`, and others are literals.
    pub fn quantization_operands(
        &mut self,
        ty: &TensorType,
        role: &str,
        operands: &mut Vec<Value>,
    ) -> Result<(Expr, Expr)> {
        let Some(Quantization::PerAxis {
            axis,
            scales,
            zero_points,
        }) = &ty.quantization
        else {
            let (scale, zero_point) = affine(ty, role)?;
            return Ok((scale.into(), zero_point.into()));
        };
        let shape = column_shape(scales.len(), ty.shape.len() - axis - 1);
        operands.extend([
            self.constant(F32, &shape, scales)?,
            self.constant(I32, &shape, zero_points)?,
        ]);
        Ok((x(1), x(2)))
    }
}
