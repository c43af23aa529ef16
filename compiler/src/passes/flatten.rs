//! Writes out loops, branches, cells and updates in plain nodes, for a back end that lacks them.

use std::ops::Range;

use super::{MapLimits, nodes_with_bodies};
use crate::Result;
use crate::compose::{
    Composer, attention_definition, block_matmul_definition, cell_definition, norm_definition, x,
};
use crate::ir::{Body, Cell, ElementType, Graph, Loop, NodeId, Op, Size, TensorType, Value, View};

/// Whether a back end takes a counted loop whose body is flat.
pub type CanRepeat<'a> = &'a dyn Fn(&Graph, NodeId) -> bool;

/// So few iterations are unrolled even for a back end that can repeat them, since they then fuse with
/// their slices and with each other.
const FEW_ITERATIONS: usize = 8;

/// A loop that would take the graph past this many nodes stays a loop.
const MAX_NODES: usize = 100_000;

/// One concatenation gathers the results of all iterations.
const MAX_ITERATIONS: usize = 16_384;

/// A scatter of more rows stays a loop, since each flat update writes the whole tensor.
const MAX_SCATTERED: usize = 16;

/// Replaces the `chosen` cells by their definitions.
pub fn decompose_cells(graph: &mut Graph, chosen: fn(Cell) -> bool) {
    for id in Vec::from_iter(graph.node_ids()) {
        if graph.contains(id) && matches!(graph.node(id).op, Op::Cell(cell) if chosen(cell)) {
            // A cell whose definition is past a limit stays.
            if let Ok(definition) = cell_definition(graph, id) {
                replace_by(graph, id, &definition);
            }
        }
    }
}

/// Replaces the `chosen` attentions, normalizations and 4-bit products by their definitions.
pub(super) fn decompose(graph: &mut Graph, chosen: &dyn Fn(&Graph, NodeId) -> bool) {
    for id in Vec::from_iter(graph.node_ids()) {
        let definition = match graph.contains(id).then(|| &graph.node(id).op) {
            Some(Op::Attention(attention)) if chosen(graph, id) => {
                attention_definition(graph, id, attention)
            }
            Some(&Op::Norm(norm)) if chosen(graph, id) => norm_definition(graph, id, norm),
            Some(Op::BlockMatMul) if chosen(graph, id) => block_matmul_definition(graph, id),
            _ => continue,
        };
        // One whose definition is past a limit stays, for the back end to refuse.
        if let Ok(definition) = definition {
            replace_by(graph, id, &definition);
        }
    }
}

/// Flattens the bodies of counted loops or unrolls them, and computes both branches of a condition.
/// What would grow too large, or might fail where it did not, stays as it is.
pub(super) fn flatten(
    graph: &mut Graph,
    limits: MapLimits,
    can_repeat: CanRepeat<'_>,
) -> Result<()> {
    // What follows a measured size runs on the CPU in any case.
    let measured = graph.from_measures_on();
    // Unrolling brings out the bodies that were within a body.
    let mut done = None;
    while let Some(id) = nodes_with_bodies(graph)
        .into_iter()
        .find(|&id| Some(id) > done && !measured.contains(&id))
    {
        done = Some(id);
        match graph.node(id).op.clone() {
            Op::Loop(repeated) => flatten_loop(graph, id, &repeated, limits, can_repeat)?,
            // The selections have fixed shapes.
            Op::If(_) if graph.has_ranged_port(id) => {}
            Op::If(bodies) => run_both(graph, id, &bodies, &|body| {
                flatten(body, limits, can_repeat)
            })?,
            _ => unreachable!("no other node has a body"),
        }
    }
    decompose_cells(graph, |_| true);
    for id in Vec::from_iter(graph.node_ids()) {
        if graph.contains(id)
            && !measured.contains(&id)
            && let Op::UpdateSlice { axis } = graph.node(id).op
            && let Ok(maps) = Composer::define(graph, id, &|composer, operands| {
                let operands = [operands[0], operands[1], operands[2]];
                Ok(vec![composer.select_update(operands, axis)?])
            })
        {
            replace_by(graph, id, &maps);
        }
    }
    Ok(())
}

/// A loop that the back end cannot repeat is unrolled too, since what stands in its way may then fold
/// into constants. If that fails as well, the loop keeps the body that suits the CPU.
fn flatten_loop(
    graph: &mut Graph,
    id: NodeId,
    repeated: &Loop,
    limits: MapLimits,
    can_repeat: CanRepeat<'_>,
) -> Result<()> {
    let Some(count) = repeated.trips.size() else {
        return Ok(());
    };
    if count.extent() > MAX_SCATTERED && scatters(repeated) {
        return Ok(());
    }
    if iterations(repeated) <= FEW_ITERATIONS && unroll(graph, id, repeated) {
        return Ok(());
    }
    let mut body = Graph::clone(&repeated.body.0);
    super::flatten(&mut body, limits, can_repeat)?;
    let flat = Loop {
        body: body.into(),
        ..repeated.clone()
    };
    let operands = graph.operands(id);
    graph.replace(id, Op::Loop(flat), &operands);
    if !can_repeat(graph, id) {
        graph.replace(id, Op::Loop(repeated.clone()), &operands);
        unroll(graph, id, repeated);
    }
    Ok(())
}

/// How often the innermost body runs. It saturates.
fn iterations(repeated: &Loop) -> usize {
    let body = &repeated.body.0;
    let inner = body.node_ids().map(|id| match &body.node(id).op {
        Op::Loop(inner) => iterations(inner),
        _ => 1,
    });
    let count = repeated.trips.size().map_or(1, Size::extent);
    count.saturating_mul(inner.max().unwrap_or(1))
}

fn replace_by(graph: &mut Graph, id: NodeId, definition: &Graph) {
    let outputs = graph.inline(definition, &graph.operands(id), id);
    replace_results(graph, id, outputs);
}

pub(super) fn replace_results(graph: &mut Graph, id: NodeId, values: Vec<Value>) {
    for (result, value) in graph.results(id).zip(values) {
        graph.replace_result(result, value);
    }
    graph.remove_unused(vec![id]);
}

/// The nodes of a graph once it is flat. It saturates.
fn flat_size(graph: &Graph) -> usize {
    /// About the number of nodes in a cell's definition.
    const CELL_NODES: usize = 16;

    let mut size = 0_usize;
    for id in graph.node_ids() {
        size = size.saturating_add(match &graph.node(id).op {
            Op::Cell(_) => CELL_NODES,
            Op::Loop(repeated) => unrolled_size(repeated).unwrap_or(1),
            Op::If([then, otherwise]) => flat_size(&then.0).saturating_add(flat_size(&otherwise.0)),
            _ => 1,
        });
    }
    size
}

fn unrolled_size(repeated: &Loop) -> Option<usize> {
    let count = repeated.trips.count()?;
    Some(count.saturating_mul(flat_size(&repeated.body.0)))
}

/// Whether a loop updates a tensor at indices that it scans.
fn scatters(repeated: &Loop) -> bool {
    let body = &repeated.body.0;
    let scanned = repeated.inputs(&body.input_values()).scanned;
    body.node_ids().any(|id| {
        matches!(body.node(id).op, Op::UpdateSlice { .. })
            && scanned.contains(&body.origin(body.operands(id)[2]))
    })
}

/// Returns whether it could.
fn unroll(graph: &mut Graph, id: NodeId, repeated: &Loop) -> bool {
    let Some((count, size)) = repeated.trips.count().zip(unrolled_size(repeated)) else {
        return false;
    };
    let is_too_large =
        count > MAX_ITERATIONS || size.saturating_add(graph.node_count()) > MAX_NODES;
    // The slices have fixed shapes.
    if is_too_large || graph.has_ranged_port(id) {
        return false;
    }
    let operands = repeated.operands(&graph.operands(id));
    let stacked = graph.node(id).results.len() - repeated.carried;
    let mut carried = operands.carried;
    let mut slices = vec![Vec::new(); stacked];
    for iteration in 0..count {
        let mut arguments = carried;
        for &whole in &operands.scanned {
            let index = repeated.trips.index(iteration);
            arguments.push(flat_part(graph, id, whole, index..index + 1, count));
        }
        arguments.extend(&operands.shared);
        let outputs = repeated.outputs(&graph.inline(&repeated.body.0, &arguments, id));
        for (parts, slice) in slices.iter_mut().zip(outputs.scanned) {
            let ty = TensorType::new(graph.ty(slice).element, [graph.ty(slice).count()]);
            parts.push(graph.retyped(slice, &ty, id));
        }
        carried = outputs.carried;
    }
    let mut results = carried;
    for mut parts in slices {
        if repeated.trips.is_reversed() {
            parts.reverse();
        }
        let part = graph.ty(parts[0]);
        let ty = part.reshaped([part.count() * count]);
        results.push(graph.add_before(id, Op::Concat { axis: 0 }, &parts, ty));
    }
    replace_results(graph, id, results);
    true
}

/// Some of the `count` slices of a tensor, with one axis, for `reader`.
pub(super) fn flat_part(
    graph: &mut Graph,
    reader: NodeId,
    whole: Value,
    slices: Range<usize>,
    count: usize,
) -> Value {
    let slice_len = graph.ty(whole).count() / count;
    let ty = TensorType::new(graph.ty(whole).element, [slices.len() * slice_len]);
    let view = View {
        offset: slices.start * slice_len,
        strides: vec![1],
    };
    graph.add_before(reader, Op::View(view), &[whole], ty)
}

/// Selects between the results of both branches. An index is only checked in the one taken.
fn run_both(
    graph: &mut Graph,
    id: NodeId,
    bodies: &[Body; 2],
    flatten: &dyn Fn(&mut Graph) -> Result<()>,
) -> Result<()> {
    let mut flat_bodies = Vec::new();
    for Body(body) in bodies {
        let mut body = Graph::clone(body);
        flatten(&mut body)?;
        let is_unguarded = |id| body.node(id).op.can_fail() && body.node(id).op != Op::Check;
        if body.node_ids().any(is_unguarded) || body.node_count() + graph.node_count() > MAX_NODES {
            return Ok(());
        }
        flat_bodies.push(body);
    }
    let operands = graph.operands(id);
    let condition = graph.retyped(operands[0], &TensorType::new(ElementType::U8, []), id);
    let guards = [x(0).select(x(1), 0), x(0).select(0, x(1))];
    let mut outputs = Vec::new();
    for (body, guard) in flat_bodies.iter().zip(guards) {
        let start = graph.next_id();
        outputs.push(graph.inline(body, &operands[1..], id));
        for check in Vec::from_iter(graph.node_ids_from(start)) {
            if graph.node(check).op == Op::Check {
                let indices = graph.first_operand(check);
                let ty = graph.ty(indices).clone();
                let guarded =
                    graph.add_before(check, Op::Map(guard.clone()), &[condition, indices], ty);
                graph.replace(check, Op::Check, &[guarded]);
            }
        }
    }
    let mut selected = Vec::new();
    for result in graph.results(id) {
        let ty = graph.ty(result).clone();
        let then = graph.retyped(outputs[0][result.result], &ty, id);
        let otherwise = graph.retyped(outputs[1][result.result], &ty, id);
        let select = Op::Map(x(0).select(x(1), x(2)));
        selected.push(graph.add_before(id, select, &[condition, then, otherwise], ty));
    }
    replace_results(graph, id, selected);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;
    use crate::eval::evaluate;
    use crate::import::import;
    use crate::ir::Data;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    fn flatten(graph: &mut Graph) {
        super::flatten(graph, MapLimits::NONE, &|_, _| true).unwrap();
    }

    #[test]
    fn the_operators_of_transformers_give_the_same_in_plain_nodes() {
        let file = include_bytes!("../../../fixtures/text/transformer.nnb");
        let mut graph = import(file, &Options::default()).unwrap();
        let rows = Data::new(&Vec::from_iter(
            (0..24).map(|index| (index * 7 % 11 - 4) as f32),
        ));
        let outputs = |graph: &Graph| {
            evaluate(graph, &[rows.bytes()]).unwrap()[0]
                .elements::<f32>()
                .to_vec()
        };
        let whole = outputs(&graph);
        decompose(&mut graph, &|_, _| true);

        let is_whole = |id| {
            matches!(
                graph.node(id).op,
                Op::Attention(_) | Op::Norm(_) | Op::BlockMatMul
            )
        };
        assert!(!graph.node_ids().any(is_whole));
        assert_eq!(whole[..2], [0.0; 2]);
        for (whole, plain) in whole.iter().zip(outputs(&graph)) {
            assert!((whole - plain).abs() < 1e-4, "{whole} became {plain}");
        }
    }

    #[test]
    fn a_reversed_loop_is_unrolled_from_its_last_slice() {
        assert_rewrites(
            flatten,
            "%x: i32[2] = input
             %y: i32[1] = input
             %sum: i32[1], %sums: i32[2] = loop %y, %x count=2 reversed=true carried=1 scanned=1
                 %sum: i32[1] = input
                 %x: i32[1] = input
                 %next: i32[1] = map %sum, %x { x0 * 2 + x1 }
                 output %next
                 output %next
             end
             output %sums",
            "%x: i32[2] = input
             %y: i32[1] = input
             %x1: i32[1] = view %x strides=[1] offset=1
             %a: i32[1] = map %y, %x1 { x0 * 2 + x1 }
             %x0: i32[1] = view %x strides=[1]
             %b: i32[1] = map %a, %x0 { x0 * 2 + x1 }
             %sums: i32[2] = concat %b, %a axis=0
             output %sums",
        );
    }

    #[test]
    fn a_long_scatter_stays_a_loop() {
        assert_keeps(
            flatten,
            "%x: f32[9] = input
             %updates: f32[17] = input
             %indices: i32[17] = input
             %y: f32[9] = loop %x, %updates, %indices count=17 carried=1 scanned=2
               %x: f32[9] = input
               %update: f32[1] = input
               %index: i32[] = input
               %next: f32[9] = update_slice %x, %update, %index axis=0
               output %next
             end
             output %y",
        );
    }

    #[test]
    fn an_index_in_a_branch_is_checked_only_if_that_is_taken() {
        assert_rewrites(
            flatten,
            "%c: u8[] = input
             %i: i32[] = input
             %y: i32[] = if %c, %i
                 %i: i32[] = input
                 %checked: i32[] = check %i
                 output %checked
             else
                 %i: i32[] = input
                 output %i
             end
             output %y",
            "%c: u8[] = input
             %i: i32[] = input
             %guarded: i32[] = map %c, %i { select(x0, x1, 0) }
             %checked: i32[] = check %guarded
             %y: i32[] = map %c, %checked, %i { select(x0, x1, x2) }
             output %y",
        );
    }

    #[test]
    fn a_branch_that_fails_stays_lazy() {
        assert_keeps(
            flatten,
            r#"%c: u8[] = input
               %i: i32[] = input
               %y: i32[] = if %c, %i
                   %i: i32[] = input
                   %none: i32[] = fail reason="no"
                   output %none
               else
                   %i: i32[] = input
                   output %i
               end
               output %y"#,
        );
    }
}
