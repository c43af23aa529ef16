//! Common subexpression elimination.

use std::collections::{BTreeMap, HashMap};

use crate::ir::{Graph, NodeId, Op, Value};

/// Makes one node of those that are equal and have the same operands.
pub fn merge_duplicates(graph: &mut Graph) {
    merge_constants(graph);
    // The nodes so far, by their operands and their `fingerprint`.
    let mut seen: HashMap<(Vec<Value>, Vec<u8>), Vec<NodeId>> = HashMap::new();
    for id in graph.schedule() {
        let node = graph.node(id);
        let Some(fingerprint) = fingerprint(&node.op) else {
            continue;
        };
        let candidates = seen.entry((graph.operands(id), fingerprint)).or_default();
        let duplicate = candidates.iter().copied().find(|&candidate| {
            let other = graph.node(candidate);
            other.op == node.op && other.results == node.results
        });
        match duplicate {
            Some(earlier) => graph.redirect(id, earlier),
            None => candidates.push(id),
        }
    }
}

/// A hash would read all the weights, which is slow in an unoptimized macro. A comparison mostly
/// ends at the first bytes.
fn merge_constants(graph: &mut Graph) {
    let mut seen: BTreeMap<(&[u8], &[usize]), Vec<NodeId>> = BTreeMap::new();
    let mut duplicates = Vec::new();
    for id in graph.schedule() {
        let Op::Constant(data) = &graph.node(id).op else {
            continue;
        };
        let ty = graph.ty(id.into());
        let candidates = seen.entry((data.bytes(), &ty.shape)).or_default();
        match candidates
            .iter()
            .find(|&&other| graph.ty(other.into()) == ty)
        {
            Some(&earlier) => duplicates.push((id, earlier)),
            None => candidates.push(id),
        }
    }
    for (id, earlier) in duplicates {
        graph.redirect(id, earlier);
    }
}

/// Bytes that equal operators share, and that keep the lists of candidates short. `None` for an
/// operator that is never merged, or is merged already.
fn fingerprint(op: &Op) -> Option<Vec<u8>> {
    match op {
        Op::Input | Op::Output | Op::State(_) | Op::Store | Op::Extension(_) => None,
        Op::Constant(_) | Op::Measure(_) => None,
        Op::View(view) => Some(view.offset.to_le_bytes().to_vec()),
        Op::Sizes(sizes) => Some(
            sizes
                .iter()
                .flat_map(|size| size.at_greatest().to_le_bytes())
                .collect(),
        ),
        // Unlike `==`, this tells 0.0 from -0.0.
        Op::Map(expr) => Some(expr.to_string().into_bytes()),
        _ => Some(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    fn two_maps(first: &str, second: &str) -> String {
        format!(
            "%x: f32[2] = input
            %a: f32[2] = map %x {{ {first} }}
            %b: f32[2] = map %x {{ {second} }}
            %y: f32[4] = concat %a, %b axis=0
            output %y"
        )
    }

    #[test]
    fn equal_nodes_merge() {
        assert_rewrites(
            merge_duplicates,
            &two_maps("x0 * 2.0", "x0 * 2.0"),
            "%x: f32[2] = input
            %a: f32[2] = map %x { x0 * 2.0 }
            %y: f32[4] = concat %a, %a axis=0
            output %y",
        );
    }

    #[test]
    fn the_sign_of_a_zero_keeps_them_apart() {
        assert_keeps(merge_duplicates, &two_maps("x0 * 0.0", "x0 * -0.0"));
    }
}
