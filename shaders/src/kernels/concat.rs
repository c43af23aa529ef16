//! Concatenation. As a matrix, the result has each part in a range of its columns.

use nnbake_compiler::ir::{Size, Value};

use super::NodeLowering;
use crate::access::{quad_type, scalar_type};
use crate::shader::{Shader, ShaderBuilder};
use crate::sizes::{is_whole_quads, wgsl};
use crate::writer::emit;

/// Where a part lies in the result. The unit is an element or a quad.
struct Part {
    value: Value,
    first_column: Size,
    columns: Size,
    /// A part with one row is repeated in every row of the result.
    count: Size,
}

impl Part {
    /// Its first column, its columns and its count, in WGSL.
    fn sizes(&self) -> [String; 3] {
        [&self.first_column, &self.columns, &self.count].map(wgsl)
    }
}

impl<'a> NodeLowering<'a> {
    /// The parts in units of so many elements, and the columns of the result.
    fn parts(&self, axis: usize, unit: i64) -> (Vec<Part>, Size) {
        let mut parts = Vec::new();
        let mut first_column = Size::ZERO;
        for value in self.graph.operands(self.id) {
            let ty = self.graph.ty(value);
            let [_, len, inner] = ty.sizes_around(axis);
            let columns = (len * inner).div_floor(unit);
            let next_column = &first_column + &columns;
            parts.push(Part {
                value,
                first_column,
                columns,
                count: ty.element_count().div_floor(unit),
            });
            first_column = next_column;
        }
        (parts, first_column)
    }

    fn has_parts_of_whole_quads(&self, axis: usize) -> bool {
        let (parts, _) = self.parts(axis, 1);
        parts.iter().all(|part| is_whole_quads(&part.columns))
    }

    /// Defines the loads of the result as `name`. Each branches to the part that has the column.
    pub(super) fn define_concat(&self, shader: &mut ShaderBuilder<'a>, name: &str, axis: usize) {
        for (index, part) in self.graph.operands(self.id).into_iter().enumerate() {
            self.bind(shader, &format!("{name}_x{index}"), part);
        }
        let branching_load = |load: &str, unit: i64, ty: &str| {
            let (parts, pitch) = self.parts(axis, unit);
            let pitch = wgsl(&pitch);
            let mut function = format!(
                "fn {name}_{load}(index: u32) -> {ty} {{
                    let row = index / {pitch};
                    let column = index % {pitch};\n"
            );
            for (index, part) in parts.iter().enumerate() {
                let [first_column, columns, count] = part.sizes();
                let at = format!("(row * {columns} + column - {first_column}) % {count}");
                let statement = format!("return {name}_x{index}_{load}({at});");
                function += &match parts.get(index + 1) {
                    Some(next) => {
                        format!(
                            "if column < {} {{ {statement} }}\n",
                            wgsl(&next.first_column)
                        )
                    }
                    None => format!("{statement}\n"),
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
            let last = wgsl(&(result.element_count() - 1));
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
        let [rows, _, _] = self.result_type().sizes_around(axis);
        let (parts, pitch) = self.parts(axis, unit);
        let pitch = wgsl(&pitch);
        let copy = |part: Part| {
            let [first_column, columns, count] = part.sizes();
            let target =
                format!("index / {columns} * {pitch} + index % {columns} + {first_column}");
            let mut shader = self.start_shader("concat", part.value);
            shader.code.block("fn compute(index: u32)", |code| {
                emit!(
                    code,
                    "set_output_{accessor}({target}, input_{accessor}(index % {count}));"
                );
            });
            shader.for_each_index("compute", &rows * part.columns)
        };
        parts.into_iter().map(copy).collect()
    }
}
