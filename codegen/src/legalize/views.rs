//! Lets a view write its images straight inside their border.

use nnbake_compiler::ir::{Graph, NodeId, Op, Strided};
use nnbake_compiler::passes::Patch;

/// Makes one view of a view and the reshape that a border reads, such as a transposed input.
pub(super) fn view_as_images(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    // Another reader would keep all of the border alive.
    let reader = graph.node(graph.only_reader(id.into())?);
    if graph.node(id).op != Op::Reshape || !matches!(reader.op, Op::Border { .. }) {
        return None;
    }
    let between = graph.first_operand(id);
    let is_copy = matches!(graph.node(between.node).op, Op::View(_))
        && graph.slice_offset(between.node).is_none();
    if !is_copy || graph.is_shared(between) {
        return None;
    }
    let sizes = graph.ty(id.into()).sizes();
    let view = graph.view(between.node)?;
    let whole = Strided::dense(&sizes).through(&sizes, &view, &graph.ty(between).sizes());
    Some(Patch {
        op: whole.ok()?.into_op(false),
        operands: graph.operands(between.node),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};
    use nnbake_compiler::passes::each_node;

    #[test]
    fn a_view_takes_the_shape_of_the_images_unless_that_merges_its_axes() {
        let before = "%x: f32[1,3,2,2] = input
            %t: f32[2,2,3] = view %x strides=[1,2,4]
            %r: f32[1,2,2,3] = reshape %t
            %y: f32[1,3,2,3] = border %r pad=[[1,0],[0,0]]
            output %y";
        let after = "%x: f32[1,3,2,2] = input
            %r: f32[1,2,2,3] = view %x strides=[0,1,2,4]
            %y: f32[1,3,2,3] = border %r pad=[[1,0],[0,0]]
            output %y";
        assert_rewrites(each_node(view_as_images), before, after);
        let merging = before
            .replace("[1,2,2,3]", "[1,4,1,3]")
            .replace("[1,3,2,3]", "[1,5,1,3]");
        assert_keeps(each_node(view_as_images), &merging);
    }
}
