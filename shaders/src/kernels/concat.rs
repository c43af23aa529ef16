//! Concatenation. Each part has a dispatch of its own, so the limit on bindings does not apply.

use nnbake_compiler::ir::Value;

use super::NodeLowering;
use crate::shader::Shader;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    pub(super) fn concat(&self, axis: usize) -> Vec<Shader<'a>> {
        let parts = self.graph.operands(self.id);
        // As a matrix, the result has each part in a range of its columns.
        let [rows, length, inner] = self.result_type().around(axis);
        let columns_of = |part: Value| self.graph.ty(part).shape[axis] * inner;
        // An invocation copies a quad if it can, and else an element. Sizes below are in that unit.
        let is_aligned = parts.iter().all(|&part| columns_of(part).is_multiple_of(4));
        let (unit, accessor) = if is_aligned { (4, "quad") } else { (1, "at") };
        let pitch = length * inner / unit;

        let mut shaders = Vec::new();
        let mut first_column = 0;
        for part in parts {
            let columns = columns_of(part) / unit;
            // A part with one row is repeated in every row of the result.
            let count = self.graph.ty(part).count() / unit;
            let target =
                format!("index / {columns} * {pitch} + index % {columns} + {first_column}");
            let mut shader = self.start_shader("concat", part);
            shader.code.block("fn compute(index: u32)", |code| {
                emit!(
                    code,
                    "set_output_{accessor}({target}, input_{accessor}(index % {count}));"
                );
            });
            shaders.push(shader.for_each_index("compute", rows * columns));
            first_column += columns;
        }
        shaders
    }
}
