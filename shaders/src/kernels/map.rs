//! The general kernel for maps and views: it loads each operand with its strides, and evaluates the
//! expression. In the shader, `at` holds the indices of the result's four elements.

use nnbake_compiler::ir::{Expr, dense_strides};
use nnbake_compiler::nest::{Access, LoopNest, Pick};

use super::{NodeLowering, Obstacle};
use crate::access::{quad_type, saturate};
use crate::expression::ExprPrinter;
use crate::shader::ShaderBuilder;

impl<'a> NodeLowering<'a> {
    pub(super) fn define_map(
        &self,
        shader: &mut ShaderBuilder<'a>,
        name: &str,
        nest: &LoopNest,
    ) -> Result<(), Obstacle> {
        let mut domains = Vec::new();
        for (operand, access) in nest.operands.iter().enumerate() {
            self.bind(shader, &format!("{name}_x{operand}"), access.value);
            domains.push(self.graph.ty(access.value).element.domain());
        }
        let result = self.result_type();
        let ty = quad_type(result.element);
        let needs_indices = nest.operands.iter().any(|access| {
            access.pick.is_some() || !(is_scalar(access) || reads_same_quad(nest, access))
        });
        for is_quad in [true, false] {
            let loads = Loads {
                name,
                nest,
                is_quad,
            };
            let mut function = if is_quad {
                format!("fn {name}_quad(quad: u32) -> {ty} {{\n")
            } else {
                format!("fn {name}_gather(at: vec4<u32>) -> {ty} {{\n")
            };
            if is_quad && needs_indices {
                function += &format!("let at = quad_indices(quad * 4, {});\n", result.count() - 1);
            }
            for (operand, access) in nest.operands.iter().enumerate() {
                if access.pick.is_none() {
                    function += &format!("let x{operand} = {};\n", loads.plain(operand));
                }
            }
            let printer = ExprPrinter {
                domains: &domains,
                pick: &|operand, index| loads.picked(operand, index),
            };
            let mut values = printer.print(&nest.expr)?;
            // A store would do this.
            if self.id != self.step.last() {
                values = saturate(&values, result.element);
            }
            shader.offer(&format!("{function}return {values};\n}}"));
        }
        Ok(())
    }
}

/// Writes the cheapest expression for four elements of an operand.
struct Loads<'a> {
    /// That of the result.
    name: &'a str,
    nest: &'a LoopNest,
    /// Whether the result's elements are a quad, and not just any four.
    is_quad: bool,
}

impl Loads<'_> {
    /// For an operand that is not picked from.
    fn plain(&self, operand: usize) -> String {
        let nest = self.nest;
        let access = &nest.operands[operand];
        let x = format!("{}_x{operand}", self.name);
        let first = element_index("at.x", nest, access);
        if is_scalar(access) {
            format!("vec4({x}_at({}))", access.offset)
        } else if self.is_quad && reads_same_quad(nest, access) {
            format!("{x}_quad(quad)")
        } else if self.is_quad && has_whole_quads(nest) && is_constant_in_row(access) {
            format!("vec4({x}_at({first}))")
        } else if self.is_quad && reads_aligned_quad(nest, access) {
            format!("{x}_quad(({first}) / 4)")
        } else {
            format!("{x}_gather({})", element_index("at", nest, access))
        }
    }

    /// For an operand at `index` along its picked axis.
    fn picked(&self, operand: usize, index: &str) -> String {
        let nest = self.nest;
        let access = &nest.operands[operand];
        let x = format!("{}_x{operand}", self.name);
        let Pick { len, stride } = access.pick.expect("it is picked");
        let clamped = format!("vec4<u32>(clamp({index}, vec4(0), vec4({})))", len - 1);
        if self.is_quad && reads_aligned_quad(nest, access) && picks_once_per_row(nest, operand) {
            let first = element_index("at.x", nest, access);
            format!("{x}_quad(({clamped}.x * {stride} + {first}) / 4)")
        } else {
            let indices = element_index("at", nest, access);
            format!("{x}_gather({clamped} * {stride} + {indices})")
        }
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
