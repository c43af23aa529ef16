//! `Atan`, through which exporters write the phase of a spectrum.

use super::activations::real;
use crate::Result;
use crate::compose::x;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::Equal;
use crate::ir::UnaryOp::Atan;
use crate::ir::{Graph, Op, Value};

/// A bin of 0 has the phase 0, as in PyTorch. Such a file divides 0 by 0 there, and only works in a
/// runtime whose transform is too noisy to give 0.
pub(super) fn atan(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let slopes = cx.input(0)?;
    let parts = cx.graph.operands(slopes.value.node);
    let is_quotient = cx.graph.node(slopes.value.node).op.as_map() == Some(&(x(0) / x(1)));
    if !is_quotient || !parts.iter().all(|&part| is_of_a_spectrum(&cx.graph, part)) {
        return real(cx, x(0).apply(Atan));
    }
    let is_zero = x(0).with(Equal, 0.0) * x(1).with(Equal, 0.0);
    let phase = is_zero.select(0.0, (x(0) / x(1)).apply(Atan));
    let element = slopes.dtype.element()?;
    let phases = cx.map(&parts, phase.for_floats(element.domain()), element)?;
    Ok(slopes.with_value(cx, phases))
}

/// Whether only moves and maps lie between a Fourier transform and the value.
fn is_of_a_spectrum(graph: &Graph, mut value: Value) -> bool {
    /// More than any exporter needs to take a spectrum apart.
    const MAX_STEPS: usize = 16;

    for _ in 0..MAX_STEPS {
        match graph.node(value.node).op {
            Op::Fourier(_) => return true,
            _ if graph.operands(value.node).is_empty() => break,
            Op::Reshape | Op::View(_) | Op::RangedView(_) | Op::Concat { .. } | Op::Map(_) => {
                value = graph.first_operand(value.node);
            }
            _ => break,
        }
    }
    false
}
