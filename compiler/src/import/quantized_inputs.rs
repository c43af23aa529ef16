//! The option `quantized_inputs`: the caller does the first step of a model that starts by quantizing.

use crate::Result;
use crate::compose::{quantize_to_even, x};
use crate::error::ensure;
use crate::formulas::quantize;
use crate::ir::{Graph, NodeId, TensorType, Value};

/// Gives each input that is only ever quantized, in one way, the type of the integers.
pub(super) fn take_integers(graph: &mut Graph) -> Result<()> {
    let mut has_changed = false;
    for input in graph.input_values() {
        let readers = Vec::from_iter(graph.uses(input).map(|(reader, _)| reader));
        let mut types = readers.iter().map(|&id| quantized_type(graph, id, input));
        let Some(Some(ty)) = types.next() else {
            continue;
        };
        if types.any(|other| other != Some(ty)) {
            continue;
        }
        graph.set_type(input, ty.clone());
        for &reader in &readers {
            graph.redirect_value(reader.into(), input);
        }
        graph.remove_unused(readers);
        has_changed = true;
    }
    ensure!(
        has_changed,
        "`quantized_inputs` needs a float input that the model only quantizes, with one scale"
    );
    Ok(())
}

/// The node's result, if all that it does is to quantize `input` as that type says.
fn quantized_type(graph: &Graph, id: NodeId, input: Value) -> Option<&TensorType> {
    let expr = graph.node(id).op.as_map()?;
    let ty = graph.ty(id.into());
    let (scale, zero_point) = ty.per_tensor()?;
    // As TFLite has it, and as ONNX has it with and without a zero point.
    let formulas = [
        quantize(x(0), scale.into(), (zero_point as f32).into()),
        quantize_to_even(x(0), x(1), x(2)),
        quantize_to_even(x(0), x(1), 0.into()),
    ];
    let is_plain = graph.first_operand(id) == input && graph.ty(input).shape == ty.shape;
    (is_plain && formulas.contains(expr)).then_some(ty)
}
