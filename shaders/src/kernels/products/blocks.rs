//! Products with 4-bit weights, which stay nibbles in their buffer. One load of 16 bytes gives eight
//! channels' weights for a quad of outputs.

use nnbake_compiler::ir::{ElementType, Graph, NodeId, Size, Value};

use super::Product;
use super::iteration::Iteration;
use super::packing::Packing;
use super::weights::define_load_weights;
use crate::kernels::epilogue::define_store;
use crate::kernels::{NodeLowering, Obstacle};
use crate::shader::Shader;

const NIBBLES_PER_WORD: usize = 8;

struct Operands {
    input: Value,
    weights: Value,
    scales: Value,
    zero_points: Value,
    bias: Value,
}

impl Operands {
    fn of(graph: &Graph, id: NodeId) -> Self {
        let [input, weights, scales, zero_points, bias] = graph.operands(id)[..] else {
            unreachable!("the verifier counts the operands")
        };
        Self {
            input,
            weights,
            scales,
            zero_points,
            bias,
        }
    }
}

/// Whether the weights of a 4-bit product are constant, and no word of them straddles two blocks.
pub fn has_whole_words(graph: &Graph, id: NodeId) -> bool {
    let operands = Operands::of(graph, id);
    let parameters = [operands.weights, operands.scales, operands.zero_points];
    let block_len = 2 * graph.ty(operands.weights).shape[2];
    block_len.is_multiple_of(NIBBLES_PER_WORD)
        && parameters.iter().all(|&value| graph.is_constant(value))
}

impl Product {
    pub(super) fn of_blocks(graph: &Graph, id: NodeId) -> Self {
        let operands = Operands::of(graph, id);
        let input = graph.ty(operands.input);
        let [pixels, depth, _] = input.sizes_around(input.shape.len() - 1);
        Self {
            batches: Size::ONE,
            pixels,
            output_count: graph.ty(operands.weights).size(0),
            groups: 1,
            window: None,
            depth,
            iteration: Iteration {
                input: ElementType::F32,
                channels: NIBBLES_PER_WORD,
            },
            zero_points: None,
            has_packed_weights: true,
            computes_inputs: false,
        }
    }
}

impl<'a> NodeLowering<'a> {
    pub(in crate::kernels) fn block_product(&self) -> Result<Shader<'a>, Obstacle> {
        let graph = self.graph;
        let operands = Operands::of(graph, self.id);
        let parameters = [operands.weights, operands.scales, operands.zero_points];
        let ([Some(weights), Some(scales), Some(zero_points)], true) = (
            parameters.map(|value| graph.constant(value)),
            has_whole_words(graph, self.id),
        ) else {
            return Err("its blocks are not whole words of a constant".into());
        };
        let [outputs, blocks, block_bytes] = graph.ty(operands.weights).shape[..] else {
            unreachable!("the verifier checks the rank of weights")
        };

        let mut shader = self.start_shader("block_matmul", operands.input);
        let words = Packing::matrix(ElementType::I8, outputs, blocks * block_bytes);
        words.bind(&mut shader, "weights", weights.bytes());
        let per_block = Packing::matrix(ElementType::F32, outputs, blocks);
        per_block.bind(&mut shader, "scales", scales.bytes());
        let zeros = if graph.ty(operands.zero_points).shape.is_empty() {
            self.bind(&mut shader, "zero_points", operands.zero_points);
            "zero_points_at(0)"
        } else {
            per_block.bind(&mut shader, "zero_points", zero_points.bytes());
            "zero_points_quad(block)"
        };
        let statements = format!(
            "let words = weights_quad(term * QUADS + quad);
            let block = term / {} * QUADS + quad;
            let factors = scales_quad(block);
            let zeros = {zeros};",
            2 * block_bytes / NIBBLES_PER_WORD
        );
        let row = |row| format!("(nibbles(words, {row}) - zeros) * factors");
        let rows = (0..NIBBLES_PER_WORD).map(row);
        define_load_weights(&mut shader.code, &statements, rows);

        let product = Product::of_blocks(graph, self.id);
        let channels = product.outputs();
        self.bind(&mut shader, "bias", operands.bias);
        let biased = format!("let values = sum + {};", channels.load_per_channel("bias"));
        define_store(&mut shader.code, channels, ElementType::F32, &biased);
        Ok(product.finish(shader, false))
    }
}
