//! The general kernel for maps and views: it loads each operand with its strides, and evaluates the
//! expression. In the shader, `at` holds the indices of the result's four elements.

use nnbake_compiler::ir::{Expr, dense_strides};
use nnbake_compiler::nest::{Access, LoopNest, Pick};

use super::{NodeLowering, Obstacle};
use crate::expression::ExprPrinter;
use crate::shader::ShaderBuilder;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    pub(super) fn map(&self, nest: &LoopNest) -> Result<ShaderBuilder<'a>, Obstacle> {
        let mut shader = ShaderBuilder::new("map");
        let mut domains = Vec::new();
        for (operand, access) in nest.operands.iter().enumerate() {
            self.bind(&mut shader, &format!("input{operand}"), access.value);
            domains.push(self.graph.ty(access.value).element.domain());
        }
        self.bind(&mut shader, "output", self.result());

        let printer = ExprPrinter {
            domains: &domains,
            pick: &|operand, index| load_picked(nest, operand, index),
        };
        let values = printer.print(&nest.expr)?;
        let needs_indices = nest.operands.iter().any(|access| {
            access.pick.is_some() || !(is_scalar(access) || reads_same_quad(nest, access))
        });
        shader.code.block("fn compute(quad: u32)", |code| {
            if needs_indices {
                let last = self.result_type().count() - 1;
                emit!(code, "let at = quad_indices(quad * 4, {last});");
            }
            for (operand, access) in nest.operands.iter().enumerate() {
                if access.pick.is_none() {
                    emit!(code, "let x{operand} = {};", load(nest, operand));
                }
            }
            emit!(code, "set_output_quad(quad, {values});");
        });
        Ok(shader)
    }
}

/// The cheapest expression for the four elements of an operand that is not picked from.
fn load(nest: &LoopNest, operand: usize) -> String {
    let access = &nest.operands[operand];
    let first = element_index("at.x", nest, access);
    if is_scalar(access) {
        format!("vec4(input{operand}_at({}))", access.offset)
    } else if reads_same_quad(nest, access) {
        format!("input{operand}_quad(quad)")
    } else if has_whole_quads(nest) && is_constant_in_row(access) {
        format!("vec4(input{operand}_at({first}))")
    } else if reads_aligned_quad(nest, access) {
        format!("input{operand}_quad(({first}) / 4)")
    } else {
        format!(
            "input{operand}_gather({})",
            element_index("at", nest, access)
        )
    }
}

/// An expression for the four elements of an operand at `index` along its picked axis.
fn load_picked(nest: &LoopNest, operand: usize, index: &str) -> String {
    let access = &nest.operands[operand];
    let Pick { len, stride } = access.pick.expect("it is picked");
    let clamped = format!("vec4<u32>(clamp({index}, vec4(0), vec4({})))", len - 1);
    if reads_aligned_quad(nest, access) && picks_once_per_row(nest, operand) {
        let first = element_index("at.x", nest, access);
        format!("input{operand}_quad(({clamped}.x * {stride} + {first}) / 4)")
    } else {
        let indices = element_index("at", nest, access);
        format!("input{operand}_gather({clamped} * {stride} + {indices})")
    }
}

/// Whether a *row*, one pass of the innermost loop, is a whole number of quads.
fn has_whole_quads(nest: &LoopNest) -> bool {
    nest.extents.last().is_some_and(|extent| extent % 4 == 0)
}

fn is_scalar(access: &Access) -> bool {
    access.strides.iter().all(|&stride| stride == 0)
}

fn is_constant_in_row(access: &Access) -> bool {
    access.strides.last() == Some(&0)
}

/// Whether each quad of the result reads the operand's quad with the same number.
fn reads_same_quad(nest: &LoopNest, access: &Access) -> bool {
    nest.is_flat(access) && access.offset == 0
}

/// Whether each quad of the result reads some quad of the operand.
fn reads_aligned_quad(nest: &LoopNest, access: &Access) -> bool {
    let [outer_strides @ .., 1] = &access.strides[..] else {
        return false;
    };
    has_whole_quads(nest)
        && access.offset.is_multiple_of(4)
        && outer_strides.iter().all(|stride| stride % 4 == 0)
        && access.pick.is_none_or(|pick| pick.stride.is_multiple_of(4))
}

/// Whether every index that picks from `operand` is the same throughout a row.
fn picks_once_per_row(nest: &LoopNest, operand: usize) -> bool {
    let varies_in_row = |index: &Expr| {
        let mut operands = nest.operands.iter().enumerate();
        operands
            .any(|(other, access)| !index.readings(other).is_empty() && !is_constant_in_row(access))
    };
    let mut varies = false;
    nest.expr.visit(&mut |part| {
        if let Expr::Pick {
            operand: picked,
            index,
            ..
        } = part
            && *picked == operand
        {
            varies |= varies_in_row(index);
        }
    });
    !varies
}

/// The index into an operand for the result's element `result_index`. With a negative stride a
/// partial sum may wrap around, but the total does not.
fn element_index(result_index: &str, nest: &LoopNest, access: &Access) -> String {
    let mut sum = access.offset.to_string();
    let pitches = dense_strides(&nest.extents);
    for (axis, (pitch, &stride)) in pitches.into_iter().zip(&access.strides).enumerate() {
        if stride == 0 {
            continue;
        }
        let sign = if stride < 0 { '-' } else { '+' };
        sum += &format!(" {sign} {result_index}");
        if pitch > 1 {
            sum += &format!(" / {pitch}");
        }
        if axis > 0 {
            sum += &format!(" % {}", nest.extents[axis]);
        }
        if stride.abs() > 1 {
            sum += &format!(" * {}", stride.abs());
        }
    }
    sum.strip_prefix("0 + ").unwrap_or(&sum).to_owned()
}
