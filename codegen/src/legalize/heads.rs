//! Copies the keys and values of a long attention, so that those of a head lie together. Rows that
//! are far apart take a page each, and compete for a few sets of the cache.

use nnbake_compiler::ir::{Attention, ElementType, Graph, NodeId, Op, Size, Strided, TensorType};
use nnbake_compiler::passes::Patch;

/// With fewer queries or keys, the copy costs about what it saves.
const MIN_TOKENS: i64 = 512;

pub fn gather_heads(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::Attention(attention) = &graph.node(id).op else {
        return None;
    };
    let is_long = |size: &Size| size.bounds()[0] >= MIN_TOKENS;
    if !is_long(&attention.queries) || !is_long(&attention.keys) {
        return None;
    }
    let mut attention = attention.clone();
    let mut operands = graph.operands(id);
    for operand in [Attention::KEYS, Attention::VALUES] {
        let sizes = attention.read_sizes(operand);
        let batch_rank = attention.batch.len();
        let read = &mut attention.reads[operand];
        let row_stride = read.strides[batch_rank].at_greatest();
        let is_spread = row_stride > sizes[batch_rank + 1].at_greatest();
        // A copy would repeat what heads share.
        let is_shared = (0..batch_rank).any(|axis| read.strides[axis].is(0) && !sizes[axis].is(1));
        if is_spread && !is_shared {
            let ty = TensorType::new(ElementType::F32, &sizes);
            let has_ranges = ty.is_ranged() || graph.ty(operands[operand]).is_ranged();
            let view = std::mem::replace(read, Strided::dense(&sizes)).into_op(has_ranges);
            operands[operand] = graph.add_before(id, view, &[operands[operand]], ty);
        }
    }
    (operands != graph.operands(id)).then_some(Patch {
        op: Op::Attention(attention),
        operands,
    })
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::passes::each_node;

    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    fn interleaved(tokens: usize) -> String {
        format!(
            "%x: f32[{tokens},12] = input
            %y: f32[{tokens},2,2] = attention %x, %x, %x keys={tokens} depth=2 query_axis=0 offsets=[0,4,8] strides=[
                [2,12,1], [2,12,1], [2,12,1]]
            output %y"
        )
    }

    #[test]
    fn a_long_attention_gets_dense_heads() {
        assert_rewrites(
            each_node(gather_heads),
            &interleaved(512),
            "%x: f32[512,12] = input
            %k: f32[2,512,2] = view %x strides=[2,12,1] offset=4
            %v: f32[2,512,2] = view %x strides=[2,12,1] offset=8
            %y: f32[512,2,2] = attention %x, %k, %v keys=512 depth=2 query_axis=0 strides=[
                [2,12,1], [1024,2,1], [1024,2,1]]
            output %y",
        );
    }

    #[test]
    fn a_short_one_reads_them_in_place() {
        assert_keeps(each_node(gather_heads), &interleaved(511));
    }
}
