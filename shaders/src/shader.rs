//! Assembles one compute shader from its bindings, a kernel's code and the functions that it calls.

use std::collections::BTreeSet;
use std::fmt::Display;

use nnbake_compiler::ir::{ElementType, Size, Value};
use nnbake_gpu::limits::MAX_WORKGROUPS;
use nnbake_gpu::plan::Plan;

use crate::access;
use crate::link::{Function, LIBRARY, called_names, link, parse_functions};
use crate::sizes::{RANGE_SIZE, declare_ranges, wgsl};
use crate::writer::{Code, Passage, emit};

pub const ENTRY_POINT: &str = Plan::ENTRY_POINT;

/// A whole number of subgroups on every GPU.
pub const DEFAULT_WORKGROUP_SIZE: usize = 64;

/// The size of a `vec4` of 32-bit numbers. Every buffer is a whole number of them.
pub const VEC4_BYTES: usize = 16;

pub enum BufferContents<'a> {
    Tensor(Value),
    /// A constant that a kernel computes at build time, such as packed weights. It is lazy, since
    /// placement builds each shader only to check its sizes.
    Derived(Box<dyn Fn() -> Vec<u8> + 'a>),
    /// One of the plan's buffers, which the scheduler has chosen.
    Buffer(usize),
    /// The word that a shader reports a failure in.
    Status,
}

pub struct Binding<'a> {
    pub name: String,
    pub contents: BufferContents<'a>,
    pub element: ElementType,
    pub count: usize,
    pub is_written: bool,
}

impl Binding<'_> {
    pub fn bytes(&self) -> usize {
        self.count
            .saturating_mul(self.element.size())
            .next_multiple_of(VEC4_BYTES)
    }
}

/// A finished shader, and how to dispatch it.
pub struct Shader<'a> {
    /// The name of the kernel that it is a specialization of.
    pub kernel: &'static str,
    pub wgsl: String,
    pub subgroup_passages: Vec<Passage>,
    pub bindings: Vec<Binding<'a>>,
    pub workgroup_size: usize,
    /// The grid at the greatest sizes. A run dispatches its first `workgroup_count`.
    pub workgroups: [u32; 2],
    pub workgroup_count: Size,
    /// Whether it has the uniform with the sizes of the ranges, after its `bindings`.
    pub reads_ranges: bool,
    /// The reasons that it can fail for.
    pub failures: Vec<String>,
}

pub struct ShaderBuilder<'a> {
    pub kernel: &'static str,
    bindings: Vec<Binding<'a>>,
    constants: String,
    /// The statements that set the [sizes](Self::size) which follow the ranges.
    ranged_sizes: String,
    offered: Vec<Function>,
    /// The kernel's functions and variables.
    pub code: Code,
    /// Copied as it is. Nothing is linked for it.
    pub extension_wgsl: &'a str,
    pub failures: Vec<String>,
}

impl<'a> ShaderBuilder<'a> {
    pub fn new(kernel: &'static str) -> Self {
        Self {
            kernel,
            bindings: Vec::new(),
            constants: String::new(),
            ranged_sizes: String::new(),
            offered: Vec::new(),
            code: Code::default(),
            extension_wgsl: "",
            failures: Vec::new(),
        }
    }

    /// The kernel's code can then call the [accessors](access) with the binding's name.
    pub fn bind(&mut self, binding: Binding<'a>) {
        self.bindings.push(binding);
    }

    pub fn bind_derived(
        &mut self,
        name: &str,
        element: ElementType,
        count: usize,
        bytes: impl Fn() -> Vec<u8> + 'a,
    ) {
        self.bind(Binding {
            name: name.to_owned(),
            contents: BufferContents::Derived(Box::new(bytes)),
            element,
            count,
            is_written: false,
        });
    }

    pub fn bind_table(&mut self, name: &str, words: Vec<i32>) {
        self.bind_derived(name, ElementType::I32, words.len(), move || {
            bytemuck::cast_slice(&words).to_vec()
        });
    }

    pub fn bind_status(&mut self, name: &str) {
        self.bind(Binding {
            name: name.to_owned(),
            contents: BufferContents::Status,
            element: ElementType::U32,
            count: 1,
            is_written: true,
        });
    }

    /// Each of these functions becomes part of the shader only if it is called.
    pub fn offer(&mut self, functions: &str) {
        self.offered.extend(parse_functions(functions));
    }

    pub fn constant(&mut self, name: &str, value: impl Display) {
        self.constants += &format!("const {name} = {value};\n");
    }

    /// Defines a `u32`. If it follows the ranges it is a variable, on which no barrier may depend.
    pub fn size(&mut self, name: &str, size: impl Into<Size>) {
        let size = size.into();
        if size.is_ranged() {
            self.constants += &format!("var<private> {name}: u32;\n");
            self.ranged_sizes += &format!("{name} = {};\n", wgsl(&size));
        } else {
            self.constant(name, format_args!("{size}u"));
        }
    }

    pub fn alias(&mut self, name: &str, ty: &str) {
        self.constants += &format!("alias {name} = {ty};\n");
    }

    /// Finishes a shader that calls `function(index)` once for each index below `count`.
    pub fn for_each_index(self, function: &str, count: impl Into<Size>) -> Shader<'a> {
        let count = count.into();
        let size = DEFAULT_WORKGROUP_SIZE;
        self.finish(count.div_ceil(size as i64), size, |code| {
            emit!(code, "let index = workgroup * {size} + invocation;");
            code.block(format!("if index < {}", wgsl(&count)), |code| {
                emit!(code, "{function}(index);");
            });
        })
    }

    /// Finishes a shader that calls `compute(workgroup, invocation)` from all invocations of a
    /// workgroup or from none, so that it may use barriers.
    pub fn for_each_workgroup(
        self,
        workgroups: impl Into<Size>,
        workgroup_size: usize,
    ) -> Shader<'a> {
        let workgroups = workgroups.into();
        let condition = format!("if workgroup < {}", wgsl(&workgroups));
        self.finish(workgroups, workgroup_size, |code| {
            code.block(&condition, |code| {
                code.lines("compute(workgroup, invocation);");
            });
        })
    }

    /// Adds the entry point. Too many workgroups for one dimension become a grid, which may have a
    /// few to spare, so `body` has to check its index.
    fn finish(
        mut self,
        workgroup_count: Size,
        workgroup_size: usize,
        body: impl Fn(&mut Code),
    ) -> Shader<'a> {
        let workgroups = workgroup_count.extent();
        let rows = workgroups.div_ceil(MAX_WORKGROUPS);
        let columns = workgroups.div_ceil(rows);
        let entry_point = |code: &mut Code, more_parameters: &str, prologue: &str| {
            let parameters = "@builtin(workgroup_id) id: vec3<u32>, \
                @builtin(local_invocation_index) invocation: u32";
            emit!(code, "@compute @workgroup_size({workgroup_size})");
            let header = format!("fn {ENTRY_POINT}({parameters}{more_parameters})");
            code.block(header, |code| {
                code.lines(prologue);
                code.lines(&self.ranged_sizes);
                if rows == 1 {
                    code.lines("let workgroup = id.x;");
                } else {
                    emit!(code, "let workgroup = id.y * {columns} + id.x;");
                }
                body(code);
            });
        };
        if self.code.subgroup_passages.is_empty() {
            entry_point(&mut self.code, "", "");
        } else {
            self.code.either(
                |code| entry_point(code, "", ""),
                |code| {
                    emit!(code, "const SPANNED = {workgroup_size}u;");
                    code.lines(include_str!("subgroups.wgsl"));
                    let parameters = ", @builtin(subgroup_size) size: u32, \
                        @builtin(subgroup_invocation_id) lane: u32";
                    entry_point(code, parameters, "find_span(invocation, size, lane);");
                },
            );
        }

        let accessors: Vec<_> = self.bindings.iter().flat_map(access::functions).collect();
        let available = self.offered.iter().chain(&accessors).chain(&*LIBRARY);
        link(&mut self.code, available);
        let called = called_names(self.code.text());
        Shader {
            kernel: self.kernel,
            wgsl: self.module_text(&called),
            reads_ranges: called.contains(RANGE_SIZE),
            subgroup_passages: self.code.subgroup_passages,
            workgroup_count,
            bindings: self.bindings,
            workgroup_size,
            workgroups: [columns as u32, rows as u32],
            failures: self.failures,
        }
    }

    fn module_text(&self, called: &BTreeSet<&str>) -> String {
        let mut declarations = String::new();
        for (index, binding) in self.bindings.iter().enumerate() {
            let variable = access::declaration(binding, called);
            declarations += &format!("@group(0) @binding({index}) {variable};\n");
        }
        if called.contains(RANGE_SIZE) {
            declarations += &declare_ranges(self.bindings.len());
        }
        let is_own_code = self.extension_wgsl.is_empty();
        let sections = [
            if is_own_code { Plan::UNGUARDED } else { "" },
            &declarations,
            &self.constants,
            self.extension_wgsl,
            self.code.text(),
        ];
        let mut sections = sections.map(str::trim_end).to_vec();
        sections.retain(|section| !section.is_empty());
        sections.join("\n\n") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::ValidModule;

    fn with_output(element: ElementType, statement: &str, count: usize) -> Shader<'static> {
        let mut shader = ShaderBuilder::new("test");
        shader.bind(Binding {
            name: "y".to_owned(),
            contents: BufferContents::Buffer(1),
            element,
            count: 10,
            is_written: true,
        });
        emit!(shader.code, "fn compute(i: u32) {{ {statement} }}");
        let shader = shader.for_each_index("compute", count);
        ValidModule::new(&shader.wgsl).unwrap();
        shader
    }

    #[test]
    fn a_buffer_is_declared_to_suit_the_accessors_that_are_called() {
        use ElementType::{F16, F32, I8};
        for (element, statement, array) in [
            (F32, "set_y_at(i, 1.0);", "array<f32, 10>"),
            (F32, "set_y_quad(i, vec4(1.0));", "array<vec4<f32>, 3>"),
            (F16, "set_y_quad(i, vec4(1.0));", "array<vec2<u32>, 3>"),
            (I8, "set_y_quad(i, vec4(1));", "array<u32, 3>"),
            // This one calls `set_y_at` only indirectly.
            (I8, "set_y_run(i, 2, vec4(1));", "array<atomic<u32>, 3>"),
        ] {
            let wgsl = with_output(element, statement, 10).wgsl;
            assert!(wgsl.contains(&format!("y: {array};")), "{wgsl}");
        }
    }

    #[test]
    fn only_an_extensions_shader_keeps_its_guards() {
        let needs_guards = |extension_wgsl| {
            let mut shader = ShaderBuilder::new("test");
            shader.extension_wgsl = extension_wgsl;
            Plan::needs_guards(&shader.for_each_index("compute", 1).wgsl)
        };
        assert!(!needs_guards(""));
        assert!(needs_guards("var<workgroup> total: u32;"));
    }

    #[test]
    fn too_many_workgroups_for_a_row_become_a_grid() {
        let grid = |count| with_output(ElementType::F32, "", count).workgroups;
        let full_row = MAX_WORKGROUPS * DEFAULT_WORKGROUP_SIZE;
        assert_eq!(grid(full_row), [65535, 1]);
        assert_eq!(grid(full_row + 1), [32768, 2]);
    }
}
