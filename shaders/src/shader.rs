//! Assembles one compute shader from its bindings, a kernel's text and the functions that it calls.

use std::collections::BTreeSet;
use std::fmt::Display;

use nnbake_compiler::ir::{ElementType, Value};
use nnbake_gpu::limits;
use nnbake_gpu::plan::Plan;

use crate::access;

pub const ENTRY_POINT: &str = Plan::ENTRY_POINT;

/// Whole waves on every GPU.
pub const LANES: usize = 64;

/// Appends formatted lines to a shader. They are indented at the end.
macro_rules! emit {
    ($shader:expr, $($format:tt)*) => {{
        let lines = format!($($format)*);
        $shader.append(&lines)
    }};
}
pub(crate) use emit;

pub enum Source<'a> {
    Value(Value),
    /// A constant in a kernel's own form. Placement only asks for its size, so it is made later.
    Derived(Box<dyn Fn() -> Vec<u8> + 'a>),
    /// What one kernel of a step leaves for the next.
    Scratch,
    Status,
}

pub struct Binding<'a> {
    pub name: String,
    pub source: Source<'a>,
    pub element: ElementType,
    pub count: usize,
    pub is_written: bool,
}

impl Binding<'_> {
    /// Every buffer ends with a whole vector.
    pub fn bytes(&self) -> usize {
        self.count
            .saturating_mul(self.element.size())
            .next_multiple_of(16)
    }
}

pub struct Kernel<'a> {
    pub name: &'static str,
    pub wgsl: String,
    pub bindings: Vec<Binding<'a>>,
    pub workgroup_size: usize,
    pub workgroups: [u32; 2],
    /// The reasons that it can fail for.
    pub failures: Vec<String>,
}

pub struct Shader<'a> {
    name: &'static str,
    bindings: Vec<Binding<'a>>,
    constants: String,
    body: String,
    /// An extension's text, which is neither linked nor indented.
    pub foreign: &'a str,
    pub failures: Vec<String>,
}

impl<'a> Shader<'a> {
    pub fn new(name: &'static str) -> Self {
        let (constants, body) = Default::default();
        Self {
            name,
            bindings: Vec::new(),
            constants,
            body,
            foreign: "",
            failures: Vec::new(),
        }
    }

    /// The kernel's text can then call the [accessors](access) of the binding's name.
    pub fn bind(&mut self, binding: Binding<'a>) {
        self.bindings.push(binding);
    }

    pub fn bind_derived(
        &mut self,
        name: &str,
        (element, count): (ElementType, usize),
        bytes: impl Fn() -> Vec<u8> + 'a,
    ) {
        let source = Source::Derived(Box::new(bytes));
        self.bind(Binding {
            name: name.to_owned(),
            source,
            element,
            count,
            is_written: false,
        });
    }

    pub fn bind_table(&mut self, name: &str, words: Vec<i32>) {
        self.bind_derived(name, (ElementType::I32, words.len()), move || {
            bytemuck::cast_slice(&words).to_vec()
        });
    }

    pub fn constant(&mut self, name: &str, value: impl Display) {
        self.constants += &format!("const {name} = {value};\n");
    }

    /// Constants of type `u32`.
    pub fn sizes<const N: usize>(&mut self, sizes: [(&str, usize); N]) {
        sizes
            .into_iter()
            .for_each(|(name, size)| self.constant(name, format_args!("{size}u")));
    }

    pub fn alias(&mut self, name: &str, ty: &str) {
        self.constants += &format!("alias {name} = {ty};\n");
    }

    pub fn append(&mut self, lines: &str) {
        self.body.extend([lines, "\n"]);
    }

    /// Ends a kernel whose `function(index)` is to be called for each index below `count`.
    pub fn for_each(self, function: &str, count: usize) -> Kernel<'a> {
        let call = format!(
            "let index = block * {LANES} + lane;\nif index < {count} {{\n{function}(index);\n}}"
        );
        self.finish(count.div_ceil(LANES), LANES, &call)
    }

    /// Ends a kernel whose `compute(block, lane)` is to be called by whole workgroups.
    pub fn in_workgroups(self, blocks: usize, lanes: usize) -> Kernel<'a> {
        self.finish(
            blocks,
            lanes,
            &format!("if block < {blocks} {{\ncompute(block, lane);\n}}"),
        )
    }

    fn finish(mut self, blocks: usize, workgroup_size: usize, call: &str) -> Kernel<'a> {
        let rows = blocks.div_ceil(limits::WORKGROUPS);
        let columns = blocks.div_ceil(rows);
        let block = if rows == 1 {
            "group.x".to_owned()
        } else {
            format!("group.y * {columns} + group.x")
        };
        emit!(
            self,
            "@compute @workgroup_size({workgroup_size})
            fn {ENTRY_POINT}(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {{
                let block = {block};
                {call}
            }}"
        );
        let offered = self.bindings.iter().flat_map(access::functions);
        let offered = offered.chain(
            include_str!("library.wgsl")
                .split("\n\n")
                .map(str::to_owned),
        );
        let text = link(&self.body, offered.collect());

        let called = identifiers(&text);
        let declare = |(index, binding)| {
            format!(
                "@group(0) @binding({index}) {};\n",
                access::declaration(binding, &called)
            )
        };
        let declarations: String = self.bindings.iter().enumerate().map(declare).collect();
        let parts = [
            &declarations[..],
            &self.constants,
            self.foreign,
            &indent(&text),
        ];
        let parts: Vec<_> = parts
            .into_iter()
            .map(str::trim_end)
            .filter(|part| !part.is_empty())
            .collect();
        let (wgsl, workgroups) = (parts.join("\n\n") + "\n", [columns as u32, rows as u32]);
        let Self {
            name,
            bindings,
            failures,
            ..
        } = self;
        Kernel {
            name,
            wgsl,
            bindings,
            workgroup_size,
            workgroups,
            failures,
        }
    }
}

fn identifiers(text: &str) -> BTreeSet<&str> {
    let code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
        .collect()
}

/// `body`, and those of the `offered` functions that it calls, directly or not.
fn link(body: &str, mut offered: Vec<String>) -> String {
    let name = |function: &str| {
        function
            .split_once("fn ")?
            .1
            .split('(')
            .next()
            .map(str::to_owned)
    };
    let (mut text, mut added) = (String::new(), body.to_owned());
    while !added.is_empty() {
        text += &added;
        let called = identifiers(&added);
        let needed = offered.extract_if(.., |function| {
            name(function).is_some_and(|it| called.contains(&*it))
        });
        added = needed.map(|function| function + "\n").collect();
    }
    text
}

/// By braces, with a blank line after each function.
fn indent(text: &str) -> String {
    let (mut indented, mut depth) = (String::new(), 0);
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        depth -= usize::from(line.starts_with('}'));
        indented.extend([&"    ".repeat(depth), line, "\n"]);
        depth += usize::from(line.ends_with('{'));
        indented.extend((depth == 0 && line.ends_with(['}', ';'])).then_some("\n"));
    }
    indented
}
