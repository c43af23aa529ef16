//! What a softmax and a normalization have in common: several invocations share each row of the
//! last axis, and reduce it in workgroup memory.

use nnbake_compiler::ir::Size;
use nnbake_gpu::limits::MAX_WORKGROUP_SIZE;

use super::NodeLowering;
use crate::shader::{DEFAULT_WORKGROUP_SIZE, Shader, ShaderBuilder};
use crate::writer::Code;

/// The elements that an invocation takes before a row is split among more of them.
const ELEMENTS_PER_INVOCATION: usize = 4;

/// With fewer, subgroups would save at most two barriers.
const MIN_SHUFFLED_SPLITS: usize = 8;

pub struct Rows {
    count: Size,
    pub length: Size,
    /// The invocations that share each row.
    pub splits: usize,
    per_workgroup: usize,
}

impl NodeLowering<'_> {
    pub(super) fn rows(&self) -> Rows {
        let result = self.result_type();
        let [count, length, _] = result.sizes_around(result.shape.len() - 1);
        let splits = length
            .extent()
            .div_ceil(ELEMENTS_PER_INVOCATION)
            .next_power_of_two()
            .min(MAX_WORKGROUP_SIZE);
        let per_workgroup =
            (DEFAULT_WORKGROUP_SIZE / splits).clamp(1, count.extent().next_power_of_two());
        Rows {
            count,
            length,
            splits,
            per_workgroup,
        }
    }
}

impl Rows {
    /// Finishes a shader that defines `compute(workgroup, invocation)`, the type `Number` and `add`.
    /// It gains `ROWS`, `LENGTH`, `SPLITS`, `WORKGROUP_SIZE` and `reduce`.
    pub fn finish<'a>(&self, mut shader: ShaderBuilder<'a>) -> Shader<'a> {
        let workgroup_size = self.per_workgroup * self.splits;
        shader.size("ROWS", &self.count);
        shader.size("LENGTH", &self.length);
        shader.size("SPLITS", self.splits);
        shader.size("WORKGROUP_SIZE", workgroup_size);
        shader.code.lines(
            "var<workgroup> partials: array<Number, WORKGROUP_SIZE>;
            fn merge(a: Number, b: Number, is_sum: bool) -> Number { return select(max(a, b), add(a, b), is_sum); }
            // The sum or the maximum of `value` over the SPLITS invocations that share a row.",
        );
        let baseline = |code: &mut Code| code.lines(include_str!("rows.wgsl"));
        if self.splits < MIN_SHUFFLED_SPLITS {
            baseline(&mut shader.code);
        } else {
            let shuffled = |code: &mut Code| code.lines(include_str!("rows_subgroups.wgsl"));
            shader.code.either(baseline, shuffled);
        }
        // Empty rows need no work.
        let rows = &self.count * self.length.least(&Size::ONE);
        shader.for_each_workgroup(rows.div_ceil(self.per_workgroup as i64), workgroup_size)
    }
}
