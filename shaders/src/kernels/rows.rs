//! What a softmax and a normalization have in common: several invocations share each row of the
//! last axis, and reduce it in workgroup memory.

use nnbake_compiler::ir::Size;
use nnbake_gpu::limits::MAX_WORKGROUP_SIZE;

use super::NodeLowering;
use crate::shader::{DEFAULT_WORKGROUP_SIZE, Shader, ShaderBuilder};

/// The elements that an invocation takes before a row is split among more of them.
const ELEMENTS_PER_INVOCATION: usize = 4;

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
        shader.code.lines(include_str!("rows.wgsl"));
        // Empty rows need no work.
        let rows = &self.count * self.length.least(&Size::ONE);
        shader.for_each_workgroup(rows.div_ceil(self.per_workgroup as i64), workgroup_size)
    }
}
