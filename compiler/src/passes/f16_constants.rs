//! Stores `f32` constants as `f16`, for `precision_loss_allowed`.

use crate::ir::ElementType::{F16, F32};
use crate::ir::{Data, Graph, LayerOperands, NodeId, Op, TensorType, Value, float16};

/// Returns a warning for each constant that `f16` lacks the range for.
pub(super) fn store_constants_as_f16(graph: &mut Graph) -> Vec<String> {
    let mut warnings = Vec::new();
    for id in graph.schedule() {
        let value = Value::from(id);
        let Some(floats) = candidate(graph, value) else {
            continue;
        };
        let largest = largest_finite_magnitude(floats);
        let overflows = float16::widen(float16::narrow(largest)).is_infinite();
        let underflows = 0.0 < largest && largest < float16::MIN_POSITIVE;
        if overflows || underflows {
            let name = &graph.node(id).name;
            warnings.push(format!(
                "{name:?} stays f32: its largest value, {largest:e}, is outside the range of f16"
            ));
            continue;
        }
        let bits: Vec<_> = floats.iter().map(|&x| float16::narrow(x)).collect();
        graph.set_type(value, TensorType::new(F16, graph.ty(value).shape.clone()));
        graph.replace(id, Op::Constant(Data::new(&bits)), &[]);
    }
    warnings
}

/// The elements of an `f32` constant that all its readers would take as `f16`.
fn candidate(graph: &Graph, value: Value) -> Option<&[f32]> {
    let data = graph.constant(value)?;
    let ty = graph.ty(value);
    // A single number saves nothing, and is often an epsilon that would vanish.
    if ty.element != F32 || ty.count() == 1 {
        return None;
    }
    let mut uses = graph.uses(value);
    uses.all(|(reader, operand)| reads_f16(graph, reader, operand))
        .then(|| data.elements())
}

fn largest_finite_magnitude(floats: &[f32]) -> f32 {
    let finite = floats.iter().filter(|x| x.is_finite());
    finite.fold(0.0, |largest, x| x.abs().max(largest))
}

/// Whether every back end has to take this operand as `f16`. That holds for maps of floats, and
/// for the weights of a dense or depthwise layer with a constant bias. The bias itself starts the
/// sum, and stays as wide as that.
fn reads_f16(graph: &Graph, reader: NodeId, operand: usize) -> bool {
    if let Some(layer) = graph.linear_layer(reader) {
        let is_grouped = layer.groups() > 1 && layer.group_channels() > 1;
        return operand == LayerOperands::WEIGHTS && !is_grouped && graph.is_constant(layer.bias);
    }
    matches!(graph.node(reader).op, Op::Map(_)) && graph.ty(reader.into()).element == F32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn weights_become_f16_and_the_bias_does_not() {
        let layer = |weights| {
            format!(
                "%x: f32[1] = input
                %w: {weights}[2,1] = const values=[0.5, 3]
                %b: f32[2] = const values=[1, 2]
                %y: f32[2] = matmul %x, %w, %b
                output %y"
            )
        };
        let pass = |graph: &mut Graph| assert!(store_constants_as_f16(graph).is_empty());
        assert_rewrites(pass, &layer("f32"), &layer("f16"));
    }

    #[test]
    fn a_constant_out_of_range_stays_with_a_warning() {
        for values in ["[1, 1e5]", "[0, 1e-6]"] {
            let graph = format!(
                "%x: f32[2] = input
                %c: f32[2] = const values={values}
                %y: f32[2] = map %x, %c {{ x0 * x1 }}
                output %y"
            );
            assert_keeps(
                |graph| assert_eq!(store_constants_as_f16(graph).len(), 1),
                &graph,
            );
        }
    }
}
