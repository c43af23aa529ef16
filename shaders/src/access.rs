//! How shaders read and write tensors.
//!
//! A tensor lies in its buffer as in the host's memory, so narrow elements share a 32-bit word.
//! Kernels see `f32` or `i32`, mostly in *quads*: four elements that start at a multiple of four.
//!
//! | For the binding `x` | Meaning |
//! | --- | --- |
//! | `x_at(index)`, `set_x_at(index, value)` | One element |
//! | `x_quad(quad)`, `set_x_quad(quad, values)` | One quad |
//! | `x_gather(indices)` | Any four elements |
//! | `set_x_run(first, count, values)` | Up to four consecutive elements |
//! | `x_word(quad)`, `x_words(index)` | One quad of bytes or four, still packed. `x_words` rules out the others. |
//!
//! Stores of integers saturate. A kernel stores either quads or single elements, not both. [`i64`](wide) has
//! only quads and gathers.

use std::collections::BTreeSet;

use nnbake_compiler::ir::ElementType::{self, F16, F32, I8, I16, I64, U8, U32};

use crate::link::{Function, parse_functions};
use crate::shader::{Binding, BufferContents};
use crate::wide;

/// The WGSL type that kernels compute with.
pub fn scalar_type(element: ElementType) -> &'static str {
    match element {
        F32 | F16 => "f32",
        U32 => "u32",
        _ => "i32",
    }
}

/// The WGSL type of a quad.
pub fn quad_type(element: ElementType) -> String {
    if element == I64 {
        return wide::QUAD_TYPE.to_owned();
    }
    format!("vec4<{}>", scalar_type(element))
}

/// An expression for what a store of `quad` would leave in a tensor of this type.
pub fn saturate(quad: &str, element: ElementType) -> String {
    if element.is_byte() || element == I16 {
        let (low, high) = element.range().into_inner();
        format!("clamp({quad}, vec4({low}), vec4({high}))")
    } else {
        quad.to_owned()
    }
}

/// Declares the binding's variable, with the type that suits the accessors that are `called`.
pub fn declaration(binding: &Binding<'_>, called: &BTreeSet<&str>) -> String {
    let name = &binding.name;
    let size = binding.element.size();
    let calls = |function: String| called.contains(function.as_str());
    let uses_quads = calls(format!("{name}_quad")) || calls(format!("set_{name}_quad"));
    let stores_part_of_word = size < 4 && calls(format!("set_{name}_at"));
    let is_atomic = stores_part_of_word || matches!(binding.contents, BufferContents::Status);

    let words = (binding.count * size).div_ceil(4);
    let quads = binding.count.div_ceil(4);
    let array = match size {
        _ if is_atomic => format!("atomic<u32>, {words}"),
        8 => format!("vec2<i32>, {}", binding.count),
        4 if uses_quads => format!("{}, {quads}", quad_type(binding.element)),
        4 => format!("{}, {}", scalar_type(binding.element), binding.count),
        2 => format!("vec2<u32>, {quads}"),
        _ if calls(format!("{name}_words")) => format!("vec4<u32>, {}", words.div_ceil(4)),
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
pub fn functions(binding: &Binding<'_>) -> Vec<Function> {
    let x = &binding.name;
    let element = binding.element;
    if element == I64 {
        return parse_functions(&wide::accessors(x, binding.count));
    }
    let ty = scalar_type(element);
    let shift = bit_offset(element);
    let load_element = match element {
        F16 => format!("unpack2x16float({x}[index / 4][index / 2 % 2] >> {shift}).x"),
        I16 => format!("unpack_i16(vec2({x}[index / 4][index / 2 % 2] >> {shift})).x"),
        I8 | U8 => format!("unpack_{element}({x}[index / 4] >> {shift}).x"),
        _ => format!("{x}[index]"),
    };
    let store_element = store_element(x, element);
    let (load_quad, packed) = match element {
        F16 | I8 | I16 | U8 => (
            format!("unpack_{element}({x}[quad])"),
            format!("pack_{element}(values)"),
        ),
        _ => (format!("{x}[quad]"), "values".to_owned()),
    };
    parse_functions(&format!(
        "fn {x}_at(index: u32) -> {ty} {{ return {load_element}; }}
        fn {x}_quad(quad: u32) -> vec4<{ty}> {{ return {load_quad}; }}
        fn {x}_word(quad: u32) -> u32 {{ return {x}[quad]; }}
        fn {x}_words(index: u32) -> vec4<u32> {{ return {x}[index]; }}
        fn {x}_gather(indices: vec4<u32>) -> vec4<{ty}> {{
            return vec4({x}_at(indices.x), {x}_at(indices.y), {x}_at(indices.z), {x}_at(indices.w));
        }}
        fn set_{x}_at(index: u32, value: {ty}) {{
            {store_element}
        }}
        fn set_{x}_quad(quad: u32, values: vec4<{ty}>) {{ {x}[quad] = {packed}; }}
        fn set_{x}_run(first: u32, count: u32, values: vec4<{ty}>) {{
            set_{x}_at(first, values.x);
            if count > 1 {{ set_{x}_at(first + 1, values.y); }}
            if count > 2 {{ set_{x}_at(first + 2, values.z); }}
            if count > 3 {{ set_{x}_at(first + 3, values.w); }}
        }}"
    ))
}

/// Where in its word the element at `index` starts.
fn bit_offset(element: ElementType) -> String {
    let per_word = 4 / element.size();
    let bits = 8 * element.size();
    format!("(index % {per_word} * {bits})")
}

/// Statements that store `value` at `index`. A narrow element takes atomics, since other
/// invocations write the rest of its word.
fn store_element(x: &str, element: ElementType) -> String {
    let (mask, word) = match element {
        F16 | I16 => ("0xffffu", format!("pack_{element}(values).x")),
        I8 | U8 => ("0xffu", format!("pack_{element}(values)")),
        _ => return format!("{x}[index] = value;"),
    };
    let per_word = 4 / element.size();
    let shift = bit_offset(element);
    format!(
        "let values = vec4(value);
        let mask = {mask} << {shift};
        atomicAnd(&{x}[index / {per_word}], ~mask);
        atomicOr(&{x}[index / {per_word}], {word} & mask);"
    )
}
