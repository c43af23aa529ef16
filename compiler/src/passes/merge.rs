//! Common subexpression elimination.

use std::collections::HashMap;

use crate::ir::{Graph, NodeId, Op, Value};

/// Larger constants are seldom equal, and the back ends share those that are.
const MAX_CONSTANT_BYTES: usize = 2048;

pub(super) fn merge_duplicates(graph: &mut Graph) {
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

/// Bytes that equal operators share, and that keep the lists of candidates short. `None` for an
/// operator that is never merged.
fn fingerprint(op: &Op) -> Option<Vec<u8>> {
    match op {
        Op::Input | Op::Output | Op::State(_) | Op::Store | Op::Extension(_) => None,
        Op::Constant(data) if data.bytes().len() > MAX_CONSTANT_BYTES => None,
        Op::Constant(data) => Some(data.bytes().to_vec()),
        Op::View(view) => Some(view.offset.to_le_bytes().to_vec()),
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
