//! Moves a border into the pool that reads it, where that changes no result.

use nnbake_compiler::ir::{Graph, NodeId, Op, PoolKind};
use nnbake_compiler::passes::Patch;

/// A pool passes over its padding, and a maximum passes over the least byte. After a ReLU, that is
/// the byte which stands for zero.
pub(super) fn fold_border(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::Pool(pool) = &graph.node(id).op else {
        return None;
    };
    let border = graph.first_operand(id).node;
    let Op::Border { padding, zero } = graph.node(border).op else {
        return None;
    };
    let image = graph.first_operand(border);
    let ty = graph.ty(image);
    let is_least = ty.element.is_byte() && zero == *ty.element.range().start();
    if pool.kind != PoolKind::Max || !is_least || ty.is_ranged() || ty.count() == 0 {
        return None;
    }
    let mut pool = pool.clone();
    for (axis, sides) in pool.window.padding.iter_mut().enumerate() {
        for (side, more) in sides.iter_mut().zip(padding[axis]) {
            *side += more;
            // Each window has to reach the image.
            if *side >= pool.window.size[axis] {
                return None;
            }
        }
    }
    Some(Patch {
        op: Op::Pool(pool),
        operands: vec![image],
    })
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::passes::each_node;

    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn only_a_narrow_border_of_the_least_byte_moves_into_a_maximum() {
        let pass = each_node(fold_border);
        let before = "%x: i8[1,4,4,2] = input
            %b: i8[1,6,6,2] = border %x pad=[[1,1],[1,1]] zero=-128
            %y: i8[1,2,2,2] = max_pool %b window=[3,3] stride=[2,2]
            output %y";
        let after = "%x: i8[1,4,4,2] = input
            %y: i8[1,2,2,2] = max_pool %x window=[3,3] stride=[2,2] pad=[[1,1],[1,1]]
            output %y";
        assert_rewrites(pass, before, after);
        assert_keeps(pass, &before.replace("-128", "0"));
        assert_keeps(pass, &before.replace("max_pool", "average_pool"));
        assert_keeps(
            pass,
            &before.replace("[3,3] stride=[2,2]", "[1,1] stride=[3,3]"),
        );
    }
}
