//! Splits a counted loop into a loop over chunks of its iterations, and one for those left over.

use super::flatten::{flat_part, replace_results};
use crate::ir::{Graph, Loop, NodeId, Op, TensorType, Trips, Value};

/// A chunk has at most `max_len` iterations, fewer than the loop's count. Returns the loop of those
/// left over, if there are any.
pub(super) fn split_into_chunks(
    graph: &mut Graph,
    id: NodeId,
    repeated: &Loop,
    max_len: usize,
) -> Option<NodeId> {
    let count = repeated.trips.count()?;
    // A length that leaves nothing over saves a copy of the code.
    let mut lens = (max_len / 2..=max_len).rev();
    let len = lens
        .find(|&len| count.is_multiple_of(len))
        .unwrap_or(max_len);
    let chunks = count / len;
    let mut parts = vec![(
        0..chunks * len,
        over_chunks(graph, id, repeated, chunks, len),
    )];
    if chunks * len < count {
        parts.push((chunks * len..count, with_count(repeated, count % len)));
    }
    let is_reversed = repeated.trips.is_reversed();
    if is_reversed {
        parts.reverse();
    }

    let operands = repeated.operands(&graph.operands(id));
    let mut carried = operands.carried;
    let mut stacked = vec![Vec::new(); graph.node(id).results.len() - repeated.carried];
    let mut left_over = None;
    for (indices, part) in parts {
        let mut arguments = carried;
        for &whole in &operands.scanned {
            arguments.push(flat_part(graph, id, whole, indices.clone(), count));
        }
        arguments.extend(&operands.shared);
        let types = result_types(graph, id, repeated, indices.len());
        let name = graph.node(id).name.clone();
        let values = graph.add_node(name, Op::Loop(part), &arguments, types);
        graph.run_before(values[0].node, id);
        if indices.start > 0 {
            left_over = Some(values[0].node);
        }
        let results = repeated.results(&values);
        carried = results.carried;
        for (pieces, piece) in stacked.iter_mut().zip(results.scanned) {
            pieces.insert(if is_reversed { 0 } else { pieces.len() }, piece);
        }
    }

    let wholes = repeated
        .results(&result_types(graph, id, repeated, count))
        .scanned;
    let mut results = carried;
    for (pieces, ty) in stacked.into_iter().zip(wholes) {
        results.push(match pieces[..] {
            [only] => only,
            _ => graph.add_before(id, Op::Concat { axis: 0 }, &pieces, ty),
        });
    }
    replace_results(graph, id, results);
    left_over
}

fn with_count(repeated: &Loop, count: usize) -> Loop {
    let is_reversed = repeated.trips.is_reversed();
    Loop {
        trips: Trips::Counted {
            count: count.into(),
            is_reversed,
        },
        ..repeated.clone()
    }
}

/// Those of `count` iterations of the loop `id`, with one axis for what it stacks.
fn result_types(graph: &Graph, id: NodeId, repeated: &Loop, count: usize) -> Vec<TensorType> {
    let body = &repeated.body.0;
    let mut types = repeated.results(&graph.node(id).results).carried;
    for slice in repeated.outputs(&body.output_values()).scanned {
        types.push(flat_slices(body.ty(slice), count));
    }
    types
}

fn flat_slices(slice: &TensorType, count: usize) -> TensorType {
    TensorType::new(slice.element, [count * slice.count()])
}

/// A loop of `chunks` iterations, each of which is `len` of those of the loop `id`.
fn over_chunks(graph: &Graph, id: NodeId, repeated: &Loop, chunks: usize, len: usize) -> Loop {
    let inner = &repeated.body.0;
    let name = &graph.node(id).name;
    let scanned = repeated.inputs(&inner.input_values()).scanned;
    let mut body = Graph::default();
    body.file_bytes = graph.file_bytes;
    let mut inputs: Vec<Value> = Vec::new();
    for input in inner.input_values() {
        let mut ty = inner.ty(input).clone();
        if scanned.contains(&input) {
            ty = flat_slices(&ty, len);
        }
        inputs.push(body.add(name, Op::Input, &[], ty));
    }
    let types = result_types(graph, id, repeated, len);
    for output in body.add_node(name, Op::Loop(with_count(repeated, len)), &inputs, types) {
        body.add_output(name, output);
    }
    Loop {
        body: body.into(),
        ..with_count(repeated, chunks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::evaluate;
    use crate::ir::{Data, parse, verify};

    #[test]
    fn chunks_give_the_results_of_the_whole_loop() {
        for (count, is_reversed, has_rest) in
            [(12, false, false), (13, false, true), (13, true, true)]
        {
            let mut graph = parse(&format!(
                "%x: i32[{count}] = input
                 %k: i32[] = input
                 %sum: i32[], %sums: i32[{count}] = loop %k, %x, %k count={count} reversed={is_reversed} carried=1 scanned=1
                     %sum: i32[] = input
                     %x: i32[] = input
                     %k: i32[] = input
                     %next: i32[] = map %sum, %x, %k {{ x0 * x2 + x1 }}
                     output %next
                     output %next
                 end
                 output %sum
                 output %sums"
            ))
            .unwrap();
            let inputs = [Data::new(&Vec::from_iter(0..count)), Data::new(&[3])];
            let inputs = inputs.each_ref().map(Data::bytes);
            let expected = evaluate(&graph, &inputs).unwrap();
            let id = graph.output_values()[0].node;
            let Op::Loop(repeated) = graph.node(id).op.clone() else {
                panic!("it is a loop")
            };
            let rest = split_into_chunks(&mut graph, id, &repeated, 5);
            verify(&graph).unwrap();
            assert_eq!(rest.is_some(), has_rest);
            assert!(!graph.contains(id) && evaluate(&graph, &inputs).unwrap() == expected);
        }
    }
}
