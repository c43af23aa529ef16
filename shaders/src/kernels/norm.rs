//! A normalization of each row, in one dispatch.

use nnbake_compiler::ir::{Norm, Scalar};

use super::NodeLowering;
use super::channels::Channels;
use super::sums::BlockedSums;
use crate::expression::literal;
use crate::shader::Shader;
use crate::writer::{Code, emit};

impl<'a> NodeLowering<'a> {
    pub(super) fn norm(&self, norm: Norm) -> Shader<'a> {
        let [input, factors, offsets] = self.graph.operands(self.id)[..] else {
            unreachable!("the verifier counts the operands");
        };
        let mut shader = self.start_shader("norm", input);
        self.bind(&mut shader, "factors", factors);
        self.bind(&mut shader, "offsets", offsets);
        shader.alias("Number", "vec2<f32>");
        shader.constant("IS_CENTRED", norm.is_centred);
        shader.constant("EPSILON", literal(Scalar::Float(norm.epsilon)));

        let rows = self.rows();
        let channels = Channels::ungrouped(rows.length.extent());
        define_load_and_store(&mut shader.code, channels);
        define_sum_distances(&mut shader.code, channels, rows.splits);
        shader.code.lines(include_str!("norm.wgsl"));
        rows.finish(shader)
    }
}

/// To [`Channels`], a row is a pixel.
fn define_load_and_store(code: &mut Code, channels: Channels) {
    code.block("fn load(pixel: u32, quad: u32) -> vec4<f32>", |code| {
        channels.declare_indices(code);
        emit!(code, "return {};", channels.load("input", "pixel"));
    });
    code.block(
        "fn store(pixel: u32, quad: u32, standard: vec4<f32>)",
        |code| {
            channels.declare_indices(code);
            let [factors, offsets] =
                ["factors", "offsets"].map(|name| channels.load_per_channel(name));
            emit!(code, "let values = standard * {factors} + {offsets};");
            channels.store(code);
        },
    );
}

/// Defines one split's share of the sums of a row's distances from a centre, and of their squares.
fn define_sum_distances(code: &mut Code, channels: Channels, splits: usize) {
    let sums = BlockedSums::of_elements("sums", "Number", channels.quads().div_ceil(splits));
    let header = "fn sum_distances(row: u32, split: u32, centre: f32) -> Number";
    code.block(header, |code| {
        code.lines("var sums = Number();");
        sums.declare(code);
        let header = "for (var quad = split; quad * 4 < LENGTH; quad += SPLITS)";
        code.block(header, |code| {
            code.lines(
                "let is_in_row = quad_indices(quad * 4, LENGTH) < vec4(LENGTH);
                let distances = select(vec4(0.0), load(row, quad) - centre, is_in_row);
                sums += vec2(dot(distances, vec4(1.0)), dot(distances, distances));",
            );
            sums.carry(code);
        });
        emit!(code, "return {};", sums.total("sums"));
    });
}
