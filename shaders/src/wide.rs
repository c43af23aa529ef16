//! `i64`, in which ONNX models have their tokens, masks and positions. Only maps and views take it,
//! through the functions of `wide.wgsl`.

use nnbake_compiler::ir::{BinaryOp, Bounds, Scalar, UnaryOp};

use crate::expression;
use crate::kernels::Obstacle;

/// Four of them: the low halves, and the high ones.
pub const QUAD_TYPE: &str = "array<vec4<i32>, 2>";

pub fn splat(value: i64) -> String {
    let [low, high] = [value, value >> 32].map(|half| expression::splat(Scalar::Int(half as i32)));
    format!("array({low}, {high})")
}

/// The [accessors](crate::access) of the binding `x`, which is an array of both halves of each of
/// its `count` elements.
pub fn accessors(x: &str, count: usize) -> String {
    let last = count - 1;
    let store = |(index, component): (usize, &str)| {
        let element = format!("vec2(values[0].{component}, values[1].{component})");
        format!("if quad * 4 + {index} < {count} {{ {x}[quad * 4 + {index}] = {element}; }}\n")
    };
    let stores = String::from_iter(["x", "y", "z", "w"].into_iter().enumerate().map(store));
    format!(
        "fn {x}_gather(indices: vec4<u32>) -> {QUAD_TYPE} {{
            let a = {x}[indices.x];
            let b = {x}[indices.y];
            let c = {x}[indices.z];
            let d = {x}[indices.w];
            return array(vec4(a.x, b.x, c.x, d.x), vec4(a.y, b.y, c.y, d.y));
        }}
        fn {x}_quad(quad: u32) -> {QUAD_TYPE} {{ return {x}_gather(quad_indices(quad * 4, {last})); }}
        fn set_{x}_quad(quad: u32, values: {QUAD_TYPE}) {{
            {stores}
        }}"
    )
}

pub fn unary(op: UnaryOp, quad: &str) -> Result<String, Obstacle> {
    Ok(match op {
        UnaryOp::ToInt => format!("wide_to_int({quad})"),
        UnaryOp::ToFloat => format!("wide_to_float({quad})"),
        UnaryOp::ToWide => quad.to_owned(),
        UnaryOp::Clamp(Bounds { low, high }) => {
            let [low, high] = [low, high].map(|bound| splat(bound as i64));
            format!("wide_min(wide_max({quad}, {low}), {high})")
        }
        _ => return Err(missing(op.name())),
    })
}

pub fn binary(op: BinaryOp, a: &str, b: &str) -> Result<String, Obstacle> {
    let function = match op {
        BinaryOp::Less => return Ok(format!("bool_to_int(wide_less({a}, {b}))")),
        BinaryOp::LessEqual => return Ok(format!("bool_to_int(!wide_less({b}, {a}))")),
        BinaryOp::Equal => return Ok(format!("bool_to_int(wide_equal({a}, {b}))")),
        BinaryOp::Add => "wide_add",
        BinaryOp::Sub => "wide_sub",
        BinaryOp::Mul => "wide_mul",
        BinaryOp::Min => "wide_min",
        BinaryOp::Max => "wide_max",
        _ => return Err(missing(op.name())),
    };
    Ok(format!("{function}({a}, {b})"))
}

fn missing(function: &str) -> Obstacle {
    format!("shaders have no `{function}` of i64").into()
}
