//! How shaders reach tensors. A tensor lies in its buffer as in the host's memory, so narrow elements
//! share a word. Kernels see `f32` or `i32`, and mostly *quads*: four elements from a multiple of four.
//!
//! | For the binding `x` | Meaning |
//! | --- | --- |
//! | `x_at(index)`, `set_x_at(index, value)` | One element |
//! | `x_quad(quad)`, `set_x_quad(quad, values)` | One quad |
//! | `x_gather(indices)` | Any four elements |
//! | `set_x_run(first, count, values)` | Up to four elements in a row |
//!
//! Stores saturate. A kernel stores either quads or single elements, not both.

use std::collections::BTreeSet;

use nnbake_compiler::ir::ElementType::{self, F16, F32, I8, U8, U32};

use crate::shader::{Binding, Source};

/// The type that kernels compute with.
pub fn number(element: ElementType) -> &'static str {
    match element {
        F32 | F16 => "f32",
        U32 => "u32",
        _ => "i32",
    }
}

/// The variable, in the form that suits the accessors that are `called`.
pub fn declaration(binding: &Binding<'_>, called: &BTreeSet<&str>) -> String {
    let Binding {
        name,
        element,
        count,
        ..
    } = binding;
    let calls = |function: String| called.contains(&*function);
    let (number, words, quads) = (
        number(*element),
        (count * element.size()).div_ceil(4),
        count.div_ceil(4),
    );
    let has_quads = calls(format!("{name}_quad")) || calls(format!("set_{name}_quad"));
    let shares_words = element.size() < 4 && calls(format!("set_{name}_at"));
    let array = match element.size() {
        _ if shares_words || matches!(binding.source, Source::Status) => {
            format!("atomic<u32>, {words}")
        }
        4 if has_quads => format!("vec4<{number}>, {quads}"),
        4 => format!("{number}, {count}"),
        2 => format!("vec2<u32>, {quads}"),
        _ => format!("u32, {words}"),
    };
    let mode = if binding.is_written {
        "read_write"
    } else {
        "read"
    };
    format!("var<storage, {mode}> {name}: array<{array}>")
}

/// Every accessor of a binding.
pub fn functions(binding: &Binding<'_>) -> Vec<String> {
    let (x, element) = (&binding.name, binding.element);
    let (ty, bits, per_word) = (number(element), 8 * element.size(), 4 / element.size());
    let shift = format!("(index % {per_word} * {bits})");
    let (at, quad, packed) = match element {
        F16 => (
            format!("unpack2x16float({x}[index / 4][index / 2 % 2] >> {shift}).x"),
            format!("unpack_f16({x}[quad])"),
            "pack_f16(values)".to_owned(),
        ),
        I8 | U8 => (
            format!("unpack_{element}({x}[index / 4] >> {shift}).x"),
            format!("unpack_{element}({x}[quad])"),
            format!("pack_{element}(values)"),
        ),
        _ => (
            format!("{x}[index]"),
            format!("{x}[quad]"),
            "values".to_owned(),
        ),
    };
    let set_at = match bits {
        32 => format!("{x}[index] = value;"),
        // Other invocations write the rest of the word.
        _ => format!(
            "let values = vec4(value);
            let mask = {:#x}u << {shift};
            atomicAnd(&{x}[index / {per_word}], ~mask);
            atomicOr(&{x}[index / {per_word}], {packed}{} & mask);",
            (1 << bits) - 1,
            if bits == 16 { ".x" } else { "" }
        ),
    };
    let gathered = ["x", "y", "z", "w"]
        .map(|lane| format!("{x}_at(indices.{lane})"))
        .join(", ");
    let stores = ["y", "z", "w"].into_iter().zip(1..).map(|(lane, offset)| {
        format!("if count > {offset} {{ set_{x}_at(first + {offset}, values.{lane}); }}\n")
    });
    let stores: String = stores.collect();
    vec![
        format!("fn {x}_at(index: u32) -> {ty} {{ return {at}; }}"),
        format!("fn {x}_quad(quad: u32) -> vec4<{ty}> {{ return {quad}; }}"),
        format!("fn {x}_gather(indices: vec4<u32>) -> vec4<{ty}> {{\nreturn vec4({gathered});\n}}"),
        format!("fn set_{x}_at(index: u32, value: {ty}) {{\n{set_at}\n}}"),
        format!("fn set_{x}_quad(quad: u32, values: vec4<{ty}>) {{ {x}[quad] = {packed}; }}"),
        format!(
            "fn set_{x}_run(first: u32, count: u32, values: vec4<{ty}>) {{\nset_{x}_at(first, values.x);\n{stores}}}"
        ),
    ]
}
