//! Softmax. Several lanes share a long row, and reduce it in workgroup memory.

use nnbake_compiler::ir::{Scalar, Softmax};
use nnbake_gpu::limits;

use super::Step;
use super::sums::BlockedSums;
use crate::access::number;
use crate::expression::literal;
use crate::shader::{Kernel, LANES, emit};

/// The elements that a lane takes before more lanes join in.
const ELEMENTS_PER_LANE: usize = 16;

impl<'a> Step<'a> {
    pub(super) fn softmax(&self, softmax: Softmax) -> Kernel<'a> {
        let (mut shader, result) = (self.unary_shader("softmax"), self.result_type());
        let length = result.shape[result.shape.len() - 1];
        let (rows, team) = (
            result.count() / length,
            length
                .div_ceil(ELEMENTS_PER_LANE)
                .next_power_of_two()
                .min(limits::WORKGROUP_SIZE),
        );
        let lanes = team.max(LANES.min(rows.next_power_of_two() * team));
        shader.sizes([
            ("ROWS", rows),
            ("LENGTH", length),
            ("TEAM", team),
            ("LANES", lanes),
        ]);
        shader.alias("Number", number(result.element));
        shader.append(include_str!("softmax.wgsl"));
        let sums = match softmax {
            Softmax::Float { beta } => {
                shader.constant("BETA", literal(Scalar::Float(beta)));
                shader.append(include_str!("softmax_f32.wgsl"));
                BlockedSums::of_elements("sum", "f32", length.div_ceil(team))
            }
            Softmax::FixedPoint => {
                self.bind(&mut shader, "table", self.operand(1));
                shader.append(include_str!("softmax_i8.wgsl"));
                BlockedSums::none()
            }
        };
        let [declare, carry, total] = [sums.declare(), sums.carry(), sums.total("sum")];
        emit!(
            shader,
            "fn sum_terms(start: u32, first: u32, greatest: Number) -> Number {{
                var sum = Number();
                {declare}
                for (var i = first; i < LENGTH; i += TEAM) {{
                    sum = add(sum, term(greatest - input_at(start + i)));
                    {carry}
                }}
                return {total};
            }}"
        );
        shader.in_workgroups(rows.div_ceil(lanes / team), lanes)
    }
}
