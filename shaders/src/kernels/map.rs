//! The general kernel for maps and views: it loads each operand with its strides, and evaluates the
//! expression. In the shader, `at` holds the indices of the result's four elements.

use nnbake_compiler::ir::{BinaryOp, ElementType, Expr, Graph, NodeId, Op, Size, Strided};
use nnbake_compiler::nest::LoopNest;

use super::{NodeLowering, Obstacle};
use crate::access::{quad_type, saturate};
use crate::expression::ExprPrinter;
use crate::shader::ShaderBuilder;
use crate::sizes::{is_whole_quads, signed, wgsl};

/// A span, a scale and a zero point.
const MAX_MAPS_OF_EXTREMES: usize = 3;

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
        let needs_indices = nest.operands.iter().enumerate().any(|(operand, access)| {
            let is_plain = is_scalar(&nest.sized.reads[operand]) || reads_in_order(nest, operand);
            access.pick.is_some() || !is_plain
        });
        let may_be_scale = may_be_dynamic_scale(self.graph, self.id, &nest.expr);
        for is_quad in [true, false] {
            let loads = Loads {
                graph: self.graph,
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
                let last = wgsl(&(result.element_count() - 1));
                function += &format!("let at = quad_indices(quad * 4, {last});\n");
            }
            for (operand, access) in nest.operands.iter().enumerate() {
                if access.pick.is_none() {
                    function += &format!("let x{operand} = {};\n", loads.plain(operand));
                }
            }
            let printer = ExprPrinter {
                domains: &domains,
                pick: &|operand, index| loads.picked(operand, index),
                is_exact: false,
            };
            let exact = ExprPrinter {
                is_exact: true,
                ..printer
            };
            let exact = may_be_scale.then(|| exact.print(&nest.expr).ok());
            let mut values = match exact.flatten() {
                Some(values) => values,
                None => printer.print(&nest.expr)?,
            };
            // A store would do this.
            if self.id != self.step.last() {
                values = saturate(&values, result.element);
            }
            shader.offer(&format!("{function}return {values};\n}}"));
        }
        Ok(())
    }
}

/// Whether a map divides what comes from minima and maxima alone. Dynamic quantization finds its scale
/// and its zero point that way, and its integers are exact only if those are.
fn may_be_dynamic_scale(graph: &Graph, id: NodeId, expr: &Expr) -> bool {
    let mut divides = false;
    expr.visit(&mut |part| divides |= matches!(part, Expr::Binary(BinaryOp::Div, ..)));
    divides && is_of_extremes(graph, id, MAX_MAPS_OF_EXTREMES)
}

/// Whether a node is a minimum or a maximum, or follows from such through at most so many `maps`.
fn is_of_extremes(graph: &Graph, id: NodeId, maps: usize) -> bool {
    match &graph.node(id).op {
        Op::Fold(fold) => {
            matches!(fold.expr, Expr::Binary(BinaryOp::Min | BinaryOp::Max, ..))
        }
        Op::Map(_) if maps > 0 => graph.operands(id).into_iter().all(|operand| {
            graph.is_constant(operand)
                || is_of_extremes(graph, graph.origin(operand).node, maps - 1)
        }),
        _ => false,
    }
}

/// Writes the cheapest expression for four elements of an operand.
struct Loads<'a> {
    graph: &'a Graph,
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
        let read = &nest.sized.reads[operand];
        let x = format!("{}_x{operand}", self.name);
        let first = element_index("at.x", nest, read);
        if is_scalar(read) {
            self.repeated(operand, &wgsl(&read.offset))
        } else if self.is_quad && reads_in_order(nest, operand) {
            format!("{x}_quad(quad)")
        } else if self.is_quad && has_whole_quads(nest) && is_constant_in_row(read) {
            self.repeated(operand, &first)
        } else if self.is_quad && reads_aligned_quad(nest, read) {
            format!("{x}_quad(({first}) / 4)")
        } else {
            format!("{x}_gather({})", element_index("at", nest, read))
        }
    }

    /// One element, four times.
    fn repeated(&self, operand: usize, index: &str) -> String {
        let x = format!("{}_x{operand}", self.name);
        match self.graph.ty(self.nest.operands[operand].value).element {
            ElementType::I64 => format!("{x}_gather(vec4<u32>({index}))"),
            _ => format!("vec4({x}_at({index}))"),
        }
    }

    /// For an operand at `index` along its picked axis.
    fn picked(&self, operand: usize, index: &str) -> String {
        let nest = self.nest;
        let read = &nest.sized.reads[operand];
        let x = format!("{}_x{operand}", self.name);
        let axis = nest.expr.picked_axis(operand).expect("it is picked");
        let [_, len, stride] = self
            .graph
            .ty(nest.operands[operand].value)
            .sizes_around(axis);
        let is_aligned = reads_aligned_quad(nest, read) && is_whole_quads(&stride);
        let last = signed(&(len - 1).most(&Size::ZERO));
        let stride = wgsl(&stride);
        let clamped = format!("vec4<u32>(clamp({index}, vec4(0), vec4({last})))");
        if self.is_quad && is_aligned && picks_once_per_row(nest, operand) {
            let first = element_index("at.x", nest, read);
            format!("{x}_quad(({clamped}.x * {stride} + {first}) / 4)")
        } else {
            let indices = element_index("at", nest, read);
            format!("{x}_gather({clamped} * {stride} + {indices})")
        }
    }
}

/// Whether a *row*, one pass of the innermost loop, is a whole number of quads.
fn has_whole_quads(nest: &LoopNest) -> bool {
    nest.sized.extents.last().is_some_and(is_whole_quads)
}

fn is_scalar(read: &Strided) -> bool {
    read.strides.iter().all(|stride| stride.is(0))
}

fn is_constant_in_row(read: &Strided) -> bool {
    read.strides.last() == Some(&Size::ZERO)
}

/// Whether each element of the result reads the operand's element with the same index, in every run.
pub fn reads_in_order(nest: &LoopNest, operand: usize) -> bool {
    let read = &nest.sized.reads[operand];
    nest.operands[operand].pick.is_none() && *read == Strided::dense(&nest.sized.extents)
}

/// Whether each quad of the result reads some quad of the operand.
fn reads_aligned_quad(nest: &LoopNest, read: &Strided) -> bool {
    let Some((innermost, outer_strides)) = read.strides.split_last() else {
        return false;
    };
    innermost.is(1)
        && has_whole_quads(nest)
        && is_whole_quads(&read.offset)
        && outer_strides.iter().all(is_whole_quads)
}

/// Whether every index that picks from `operand` is the same throughout a row.
fn picks_once_per_row(nest: &LoopNest, operand: usize) -> bool {
    let varies_in_row = |index: &Expr| {
        let mut reads = nest.sized.reads.iter().enumerate();
        reads.any(|(other, read)| !index.readings(other).is_empty() && !is_constant_in_row(read))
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
fn element_index(result_index: &str, nest: &LoopNest, read: &Strided) -> String {
    let mut sum = wgsl(&read.offset);
    let extents = &nest.sized.extents;
    let pitches = Strided::dense(extents).strides;
    for (axis, (pitch, stride)) in pitches.iter().zip(&read.strides).enumerate() {
        if stride.is(0) {
            continue;
        }
        let (sign, magnitude) = if stride.at_greatest() < 0 {
            ('-', stride * -1)
        } else {
            ('+', stride.clone())
        };
        sum += &format!(" {sign} {result_index}");
        if !pitch.is(1) {
            sum += &format!(" / {}", wgsl(pitch));
        }
        if axis > 0 {
            sum += &format!(" % {}", wgsl(&extents[axis]));
        }
        if !magnitude.is(1) {
            sum += &format!(" * {}", wgsl(&magnitude));
        }
    }
    sum.strip_prefix("0 + ").unwrap_or(&sum).to_owned()
}
