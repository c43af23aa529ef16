//! Makes one product of those that give an attention its queries, keys and values from one input.

use crate::ir::{
    Attention, Data, Graph, LinearLayer, NodeId, Op, Size, Strided, TensorType, Value,
};

pub(super) fn join_projections(graph: &mut Graph) {
    for id in graph.schedule() {
        if graph.contains(id) && matches!(graph.node(id).op, Op::Attention(_)) {
            join(graph, id);
        }
    }
}

/// A product whose weights and result nothing else reads.
fn projection(graph: &Graph, value: Value) -> Option<LinearLayer<'_>> {
    let layer = graph.linear_layer(value.node)?;
    let fits = layer.conv.is_none()
        && !layer.is_batched()
        && layer.parameters().is_some()
        && layer.residual.is_none()
        && layer.epilogue.weight_scaling.is_none()
        && !graph.is_shared(layer.weights)
        && !graph.is_shared(value);
    fits.then_some(layer)
}

fn join(graph: &mut Graph, id: NodeId) -> Option<()> {
    let Op::Attention(mut attention) = graph.node(id).op.clone() else {
        return None;
    };
    let mut operands = graph.operands(id);
    let lead = projection(graph, operands[Attention::KEYS])?;
    let is_alike = |layer: &LinearLayer<'_>| {
        graph.origin(layer.input) == graph.origin(lead.input)
            && layer.depth() == lead.depth()
            && layer.epilogue == lead.epilogue
            && layer.element(layer.weights) == lead.element(lead.weights)
    };
    let member = |position: usize| {
        Some((
            position,
            projection(graph, operands[position]).filter(is_alike)?,
        ))
    };
    let members: Vec<_> = (0..Attention::MASK).filter_map(member).collect();
    if members.len() < 2 {
        return None;
    }

    let outputs: usize = members.iter().map(|(_, layer)| layer.outputs()).sum();
    let rows = lead.pixel_count();
    let mut start = 0;
    let mut weights = Vec::new();
    let mut bias = Vec::new();
    for (position, layer) in &members {
        let columns = Strided {
            offset: Size::from(start),
            strides: sizes![outputs, 1],
        };
        let own_sizes = sizes![&rows, layer.outputs()];
        let read = attention.reads[*position].through(
            &attention.read_sizes(*position),
            &columns,
            &own_sizes,
        );
        attention.reads[*position] = read.ok()?;
        start += layer.outputs();
        let (own_weights, own_bias) = layer.parameters()?;
        weights.extend_from_slice(own_weights.bytes());
        bias.extend_from_slice(own_bias.bytes());
    }

    let positions = Vec::from_iter(members.iter().map(|&(position, _)| position));
    let op = lead.op().clone();
    let input = lead.input;
    let weight_type = TensorType::new(lead.element(lead.weights), [outputs, lead.depth()]);
    let bias_type = TensorType::new(lead.element(lead.bias), [outputs]);
    let result_type = bias_type.reshaped(sizes![rows, outputs]);
    result_type.check().and(weight_type.check()).ok()?;
    let weights = graph.add_constant_before(id, Data::new(&weights), weight_type);
    let bias = graph.add_constant_before(id, Data::new(&bias), bias_type);
    let joined = graph.add_before(id, op, &[input, weights, bias], result_type);
    for position in positions {
        operands[position] = joined;
    }
    graph.replace(id, Op::Attention(attention), &operands);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    /// The keys' product reads `key_input`, and ends in `epilogue`.
    fn separate(key_input: &str, epilogue: &str) -> String {
        format!(
            "%x: f32[3,2] = input
            %other: f32[3,2] = input
            %wq: f32[2,2] = const values=[1, 0, 0, 1]
            %wk: f32[1,2] = const values=[1, -1]
            %wv: f32[1,2] = const values=[2, 3]
            %bq: f32[2] = const values=[1, 2]
            %b: f32[1] = const values=[3]
            %q: f32[3,2] = matmul %x, %wq, %bq
            %k: f32[3,1] = matmul {key_input}, %wk, %b {epilogue}
            %v: f32[3,1] = matmul %x, %wv, %b
            %y: f32[2,3,1] = attention %q, %k, %v keys=3 depth=1 query_axis=1 strides=[[1,2,1],[0,1,1],[0,1,1]]
            output %y"
        )
    }

    #[test]
    fn three_products_become_one() {
        assert_rewrites(
            join_projections,
            &separate("%x", ""),
            "%x: f32[3,2] = input
            %other: f32[3,2] = input
            %w: f32[4,2] = const values=[1, 0, 0, 1, 1, -1, 2, 3]
            %b: f32[4] = const values=[1, 2, 3, 3]
            %all: f32[3,4] = matmul %x, %w, %b
            %y: f32[2,3,1] = attention %all, %all, %all keys=3 depth=1 query_axis=1 \
                strides=[[1,4,0],[0,4,0],[0,4,0]] offsets=[0,2,3]
            output %y",
        );
    }

    #[test]
    fn keys_from_another_input_or_epilogue_or_with_another_reader_stay() {
        assert_keeps(join_projections, &separate("%other", ""));
        assert_keeps(join_projections, &separate("%x", "clamp=[0,6]"));
        assert_keeps(join_projections, &(separate("%x", "") + "\noutput %k"));
    }
}
