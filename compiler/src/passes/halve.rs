//! Stores float constants in half the bytes, for `precision_loss_allowed`.

use crate::ir::float16;
use crate::ir::{Data, ElementType, Graph, NodeId, Op, TensorType, Value};

/// Returns a warning for each constant that has to stay as it is.
pub fn halve_constants(graph: &mut Graph) -> Vec<String> {
    let mut warnings = Vec::new();
    for id in graph.schedule() {
        let value = Value::from(id);
        let Some(data) = graph.constant(value) else {
            continue;
        };
        let ty = graph.ty(value);
        // A lone number saves nothing, and is often an epsilon that would vanish.
        let gains = ty.element == ElementType::F32 && ty.count() > 1;
        if !gains
            || !graph
                .uses(value)
                .all(|(reader, operand)| widens(graph, reader, operand))
        {
            continue;
        }
        let floats: &[f32] = data.elements();
        let largest = floats
            .iter()
            .filter(|x| x.is_finite())
            .fold(0.0, |largest, x| x.abs().max(largest));
        if float16::widen(float16::narrow(largest)).is_infinite()
            || (0.0 < largest && largest < float16::MIN_POSITIVE)
        {
            let name = &graph.node(id).name;
            warnings.push(format!(
                "{name:?} stays f32: its largest value, {largest:e}, is outside the range of f16"
            ));
            continue;
        }
        let halves: Vec<_> = floats.iter().map(|&x| float16::narrow(x)).collect();
        graph.set_type(value, TensorType::new(ElementType::F16, ty.shape.clone()));
        graph.replace(id, Op::Constant(Data::new(&halves)), &[]);
    }
    warnings
}

/// Whether every back end can read this operand as `f16`. A bias is where a sum starts, and stays
/// as wide as that.
fn widens(graph: &Graph, reader: NodeId, operand: usize) -> bool {
    match &graph.node(reader).op {
        Op::Map(_) => graph.ty(reader.into()).element == ElementType::F32,
        // Groups are split by views, which do not read `f16`.
        Op::Conv(conv) if conv.groups > 1 && graph.ty(graph.operands(reader)[1]).shape[3] > 1 => {
            false
        }
        op => {
            op.epilogue().is_some()
                && operand == 1
                && graph.constant(graph.operands(reader)[2]).is_some()
        }
    }
}
