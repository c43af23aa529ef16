//! Concatenation. As a matrix, the result has each part in a range of its columns.

use nnbake_compiler::ir::Value;

use super::NodeLowering;
use crate::access::{quad_type, scalar_type};
use crate::shader::{Shader, ShaderBuilder};
use crate::writer::emit;

/// Where a part lies in the result. The unit is an element or a quad.
struct Part {
    value: Value,
    first_column: usize,
    columns: usize,
    /// A part with one row is repeated in every row of the result.
    count: usize,
}

impl<'a> NodeLowering<'a> {
    /// The parts in units of so many elements, and the columns of the result.
    fn parts(&self, axis: usize, unit: usize) -> (Vec<Part>, usize) {
        let [_, _, inner] = self.result_type().around(axis);
        let mut parts = Vec::new();
        let mut first_column = 0;
        for value in self.graph.operands(self.id) {
            let ty = self.graph.ty(value);
            let columns = ty.shape[axis] * inner / unit;
            parts.push(Part {
                value,
                first_column,
                columns,
                count: ty.count() / unit,
            });
            first_column += columns;
        }
        (parts, first_column)
    }

    fn has_parts_of_whole_quads(&self, axis: usize) -> bool {
        let (parts, _) = self.parts(axis, 1);
        parts.iter().all(|part| part.columns.is_multiple_of(4))
    }

    /// Defines the loads of the result as `name`. Each branches to the part that has the column.
    pub(super) fn define_concat(&self, shader: &mut ShaderBuilder<'a>, name: &str, axis: usize) {
        for (index, part) in self.graph.operands(self.id).into_iter().enumerate() {
            self.bind(shader, &format!("{name}_x{index}"), part);
        }
        let branching_load = |load: &str, unit: usize, ty: &str| {
            let (parts, pitch) = self.parts(axis, unit);
            let mut function = format!(
                "fn {name}_{load}(index: u32) -> {ty} {{
                    let row = index / {pitch};
                    let column = index % {pitch};\n"
            );
            for (index, part) in parts.iter().enumerate() {
                let Part {
                    first_column,
                    columns,
                    count,
                    ..
                } = *part;
                let at = format!("(row * {columns} + column - {first_column}) % {count}");
                let statement = format!("return {name}_x{index}_{load}({at});");
                function += &match first_column + columns {
                    end if end < pitch => format!("if column < {end} {{ {statement} }}\n"),
                    _ => format!("{statement}\n"),
                };
            }
            function + "}"
        };

        let result = self.result_type();
        let ty = quad_type(result.element);
        shader.offer(&branching_load("at", 1, scalar_type(result.element)));
        shader.offer(&format!(
            "fn {name}_gather(at: vec4<u32>) -> {ty} {{
                return vec4({name}_at(at.x), {name}_at(at.y), {name}_at(at.z), {name}_at(at.w));
            }}"
        ));
        if self.has_parts_of_whole_quads(axis) {
            shader.offer(&branching_load("quad", 4, &ty));
        } else {
            let last = result.count() - 1;
            shader.offer(&format!(
                "fn {name}_quad(quad: u32) -> {ty} {{
                    return {name}_gather(quad_indices(quad * 4, {last}));
                }}"
            ));
        }
    }

    /// For more parts than a shader can bind: each has a dispatch of its own.
    pub(super) fn concat_by_parts(&self, axis: usize) -> Vec<Shader<'a>> {
        let (unit, accessor) = if self.has_parts_of_whole_quads(axis) {
            (4, "quad")
        } else {
            (1, "at")
        };
        let [rows, _, _] = self.result_type().around(axis);
        let (parts, pitch) = self.parts(axis, unit);
        let copy = |part: Part| {
            let Part {
                value,
                first_column,
                columns,
                count,
            } = part;
            let target =
                format!("index / {columns} * {pitch} + index % {columns} + {first_column}");
            let mut shader = self.start_shader("concat", value);
            shader.code.block("fn compute(index: u32)", |code| {
                emit!(
                    code,
                    "set_output_{accessor}({target}, input_{accessor}(index % {count}));"
                );
            });
            shader.for_each_index("compute", rows * columns)
        };
        parts.into_iter().map(copy).collect()
    }
}
