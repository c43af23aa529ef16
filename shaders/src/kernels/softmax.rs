//! Softmax. A long row is split among several invocations, which reduce it in workgroup memory.

use nnbake_compiler::ir::{Scalar, Softmax};
use nnbake_gpu::limits::MAX_WORKGROUP_SIZE;

use super::NodeLowering;
use super::sums::BlockedSums;
use crate::access::scalar_type;
use crate::expression::literal;
use crate::shader::{DEFAULT_WORKGROUP_SIZE, Shader};
use crate::writer::emit;

/// The elements that an invocation takes before a row is split among more of them.
const ELEMENTS_PER_INVOCATION: usize = 4;

impl<'a> NodeLowering<'a> {
    pub(super) fn softmax(&self, softmax: Softmax) -> Shader<'a> {
        let result = self.result_type();
        let length = result.shape[result.shape.len() - 1];
        let rows = result.count() / length;
        // The invocations that share each row.
        let splits = length
            .div_ceil(ELEMENTS_PER_INVOCATION)
            .next_power_of_two()
            .min(MAX_WORKGROUP_SIZE);
        let rows_per_workgroup =
            (DEFAULT_WORKGROUP_SIZE / splits).clamp(1, rows.next_power_of_two());
        let workgroup_size = rows_per_workgroup * splits;

        let mut shader = self.start_shader("softmax", self.input());
        shader.constant_u32("ROWS", rows);
        shader.constant_u32("LENGTH", length);
        shader.constant_u32("SPLITS", splits);
        shader.constant_u32("WORKGROUP_SIZE", workgroup_size);
        shader.alias("Number", scalar_type(result.element));
        shader.code.lines(include_str!("softmax.wgsl"));
        // Each arm defines `exponential`, `add`, `invert` and `probability`.
        let sums = match softmax {
            Softmax::Float { beta } => {
                shader.constant("BETA", literal(Scalar::Float(beta)));
                shader.code.lines(include_str!("softmax_f32.wgsl"));
                BlockedSums::of_elements("sum", "f32", length.div_ceil(splits))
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
        shader.for_each_workgroup(rows.div_ceil(rows_per_workgroup), workgroup_size)
    }
}
