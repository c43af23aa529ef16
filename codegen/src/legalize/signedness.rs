//! x86 multiplies unsigned bytes by signed ones, and Arm signed by signed, so layers with constant
//! weights read one type of activations. Adding 128 to a tensor and to its zero point changes no
//! result, and the layer before can mostly do it for free.

use nnbake_compiler::formulas::{Addition, flip_sign};
use nnbake_compiler::ir::{
    Bounds, ElementType, Epilogue, Graph, NodeId, Op, Quantization, TensorType, Value,
};

pub(super) fn store_unsigned(graph: &mut Graph) {
    store(graph, [ElementType::I8, ElementType::U8], 128);
}

pub(super) fn store_signed(graph: &mut Graph) {
    store(graph, [ElementType::U8, ElementType::I8], -128);
}

fn store(graph: &mut Graph, [from, to]: [ElementType; 2], excess: i32) {
    for value in graph
        .schedule()
        .into_iter()
        .flat_map(|id| graph.results(id))
        .collect::<Vec<_>>()
    {
        let (id, ty) = (value.node, graph.ty(value));
        if ty.element != from {
            continue;
        }
        let mut uses: Vec<_> = graph.uses(value).collect();
        let use_count = uses.len();
        uses.retain(|&(reader, operand)| is_packed(graph, reader) && matches!(operand, 0 | 3));
        if uses.iter().all(|&(_, operand)| operand != 0) {
            continue;
        }

        let raised = |(scale, zero_point)| Quantization::PerTensor {
            scale,
            zero_point: zero_point + excess,
        };
        let ty = TensorType {
            element: to,
            quantization: ty.per_tensor().map(raised),
            ..ty.clone()
        };
        let flipped = if uses.len() == use_count && graph.node(id).op.epilogue().is_some() {
            edit(graph, id, &graph.operands(id), raise_result, excess);
            value
        } else {
            graph.add_before(
                uses[uses.len() - 1].0,
                Op::Map(flip_sign(to)),
                &[value],
                ty.clone(),
            )
        };
        for (reader, operand) in uses {
            let mut operands = graph.operands(reader);
            operands[operand] = flipped;
            edit(
                graph,
                reader,
                &operands,
                if operand == 0 {
                    raise_input
                } else {
                    raise_residual
                },
                excess,
            );
        }
        graph.set_type(flipped, ty);
    }
}

fn is_packed(graph: &Graph, id: NodeId) -> bool {
    graph.node(id).op.epilogue().is_some()
        && graph.operands(id)[1..3]
            .iter()
            .all(|&value| graph.constant(value).is_some())
}

type Raise = fn(&mut Epilogue, Option<&mut Addition>, i32);

/// Changes a layer's operands, its epilogue and any residual sum in that.
fn edit(graph: &mut Graph, id: NodeId, operands: &[Value], raise: Raise, excess: i32) {
    let mut op = graph.node(id).op.clone();
    if let Some(epilogue) = op.epilogue_mut() {
        let mut sum = epilogue.residual.as_ref().and_then(Addition::read);
        raise(epilogue, sum.as_mut(), excess);
        epilogue.residual = sum.map(|sum| sum.formula());
    }
    graph.replace(id, op, operands);
}

fn raise_input(epilogue: &mut Epilogue, _: Option<&mut Addition>, excess: i32) {
    epilogue
        .requantization
        .iter_mut()
        .for_each(|requantization| requantization.input_zero += excess);
}

fn raise_residual(_: &mut Epilogue, sum: Option<&mut Addition>, excess: i32) {
    if let Some(Addition {
        scaled: Some(scaled),
        ..
    }) = sum
    {
        scaled.zero_points[1] += excess;
    }
}

fn raise_result(epilogue: &mut Epilogue, sum: Option<&mut Addition>, excess: i32) {
    let raised = |Bounds { low, high }| Bounds {
        low: low + f64::from(excess),
        high: high + f64::from(excess),
    };
    epilogue
        .requantization
        .iter_mut()
        .for_each(|requantization| requantization.output_zero += excess);
    epilogue.clamp = raised(epilogue.clamp);
    if let Some(Addition {
        scaled: Some(scaled),
        clamp,
    }) = sum
    {
        scaled.zero_points[0] += excess;
        scaled.zero_points[2] += excess;
        *clamp = raised(*clamp);
    }
}
