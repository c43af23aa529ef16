//! Softmax, along [rows](super::rows).

use nnbake_compiler::ir::{Scalar, Softmax};

use super::NodeLowering;
use super::sums::BlockedSums;
use crate::access::scalar_type;
use crate::expression::literal;
use crate::shader::Shader;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    pub(super) fn softmax(&self, softmax: Softmax) -> Shader<'a> {
        let rows = self.rows();
        let mut shader = self.start_shader("softmax", self.input());
        shader.alias("Number", scalar_type(self.result_type().element));
        shader.code.lines(include_str!("softmax.wgsl"));
        // Each arm defines `exponential`, `add`, `invert` and `probability`.
        let sums = match softmax {
            Softmax::Float { beta } => {
                shader.constant("BETA", literal(Scalar::Float(beta)));
                shader.code.lines(include_str!("softmax_f32.wgsl"));
                let terms = rows.length.extent().div_ceil(rows.splits);
                // With both `f32()` and `Number()`, naga's HLSL would define a function twice.
                BlockedSums::of_elements("sum", "Number", terms)
            }
            Softmax::FixedPoint => {
                let [_, table] = self.graph.operands(self.id)[..] else {
                    unreachable!("the verifier checks that it has a table");
                };
                self.bind(&mut shader, "table", table);
                shader.code.lines(include_str!("softmax_i8.wgsl"));
                BlockedSums::none()
            }
        };
        let header = "fn sum_exponentials(start: u32, split: u32, row_max: Number) -> Number";
        shader.code.block(header, |code| {
            code.lines("var sum = Number();");
            sums.declare(code);
            code.block("for (var i = split; i < LENGTH; i += SPLITS)", |code| {
                code.lines("sum = add(sum, exponential(row_max - input_at(start + i)));");
                sums.carry(code);
            });
            emit!(code, "return {};", sums.total("sum"));
        });
        rows.finish(shader)
    }
}
