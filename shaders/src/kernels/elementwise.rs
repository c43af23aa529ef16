//! Maps and views. An invocation makes one quad of the result.

use nnbake_compiler::eval::evaluate_expr;
use nnbake_compiler::formulas::recognize_quantize;
use nnbake_compiler::ir::{ElementType, Expr, Scalar, Value, dense_strides};
use nnbake_compiler::nest::{Access, LoopNest, Pick};

use super::{Obstacle, Step};
use crate::expression::Printer;
use crate::shader::{Kernel, Shader, emit};

impl<'a> Step<'a> {
    pub(super) fn elementwise(&self) -> Result<Kernel<'a>, Obstacle> {
        let nest = LoopNest::of(self.graph, self.id).expect("it is a map or a view");
        let (result, first) = (
            self.result_type(),
            nest.operands
                .first()
                .map(|it| self.graph.ty(it.value).element),
        );
        let is_quantize = first == Some(ElementType::F32)
            && nest.operands.len() == 1
            && recognize_quantize(&nest.expr).is_some();
        let shader = match nest.only_byte(self.graph) {
            Some(input) => self.lookup(nest, input),
            None if is_quantize && result.element.is_byte() => self.quantize(&nest.expr),
            None => self.map(&nest)?,
        };
        Ok(shader.for_each("compute", result.count().div_ceil(4)))
    }

    fn map(&self, nest: &LoopNest) -> Result<Shader<'a>, Obstacle> {
        let (mut shader, last) = (Shader::new("map"), self.result_type().count() - 1);
        emit!(shader, "fn compute(quad: u32) {{");
        let is_single = |access: &Access| access.strides.iter().all(|&stride| stride == 0);
        let is_same_quad = |access: &Access| nest.is_flat(access) && access.offset == 0;
        if nest
            .operands
            .iter()
            .any(|it| it.pick.is_some() || !(is_single(it) || is_same_quad(it)))
        {
            emit!(shader, "let at = run_from(quad * 4, {last});");
        }
        let is_whole = nest.extents.last().is_some_and(|extent| extent % 4 == 0);
        // Whether a quad of the result reads a quad of the operand.
        let is_aligned = |access: &Access| {
            let others = access
                .strides
                .iter()
                .rev()
                .skip(1)
                .map(|stride| stride.unsigned_abs());
            let mut others = others
                .chain([access.offset])
                .chain(access.pick.map(|pick| pick.stride));
            is_whole
                && access.strides.last() == Some(&1)
                && others.all(|distance| distance % 4 == 0)
        };
        for (index, access) in nest.operands.iter().enumerate() {
            let name = format!("input{index}");
            self.bind(&mut shader, &name, access.value);
            let offset = |of: &str| offset(of, &nest.extents, access);
            let quad = match access.strides.last() {
                _ if access.pick.is_some() => continue,
                _ if is_single(access) => {
                    format!("vec4({name}_at({}))", access.offset)
                }
                _ if is_same_quad(access) => format!("{name}_quad(quad)"),
                Some(0) if is_whole => format!("vec4({name}_at({}))", offset("at.x")),
                _ if is_aligned(access) => format!("{name}_quad(({}) / 4)", offset("at.x")),
                _ => format!("{name}_gather({})", offset("at")),
            };
            emit!(shader, "let x{index} = {quad};");
        }
        self.bind(&mut shader, "output", self.id.into());

        let is_steady = |operand: usize| {
            let mut is_steady = true;
            let varies = |index: &Expr, other: usize| {
                !index.readings(other).is_empty() && nest.operands[other].strides.last() != Some(&0)
            };
            nest.expr.visit(&mut |part| match part {
                Expr::Pick {
                    operand: picked,
                    index,
                    ..
                } if *picked == operand => {
                    is_steady &= !(0..nest.operands.len()).any(|other| varies(index, other));
                }
                _ => {}
            });
            is_steady
        };
        let pick = |operand: usize, index: &str| {
            let access = &nest.operands[operand];
            let Pick { len, stride } = access.pick.expect("it is picked");
            let places = format!("vec4<u32>(clamp({index}, vec4(0), vec4({})))", len - 1);
            if is_aligned(access) && is_steady(operand) {
                format!(
                    "input{operand}_quad(({places}.x * {stride} + {}) / 4)",
                    offset("at.x", &nest.extents, access)
                )
            } else {
                format!(
                    "input{operand}_gather({places} * {stride} + {})",
                    offset("at", &nest.extents, access)
                )
            }
        };
        let domains: Vec<_> = nest
            .operands
            .iter()
            .map(|it| self.graph.ty(it.value).element.domain())
            .collect();
        emit!(
            shader,
            "set_output_quad(quad, {});\n}}",
            Printer {
                domains: &domains,
                pick: &pick
            }
            .print(&nest.expr)?
        );
        Ok(shader)
    }

    /// A function of one byte is a table, which is exact whatever floats it passes through.
    fn lookup(&self, nest: LoopNest, input: Value) -> Shader<'a> {
        let (mut shader, graph, result) = (
            Shader::new("lookup"),
            self.graph,
            self.result_type().element,
        );
        self.bind(&mut shader, "input", input);
        self.bind(&mut shader, "output", self.id.into());
        shader.bind_derived("table", (result, 256), move || {
            nest.table(graph, input, result).bytes().to_vec()
        });
        emit!(
            shader,
            "fn compute(quad: u32) {{
                set_output_quad(quad, table_gather(vec4<u32>(input_quad(quad) & vec4(0xff))));
            }}"
        );
        shader
    }

    /// WGSL's division is not exact, so the evaluator finds where each step starts.
    fn quantize(&self, expr: &Expr) -> Shader<'a> {
        let (mut shader, range) = (
            self.unary_shader("quantize"),
            self.result_type().element.range(),
        );
        let quantized = |real: f32| f64::from(evaluate_expr(expr, &|_| Scalar::Float(real)));
        let threshold = |step: i32| {
            let [mut below, mut reached] =
                [f32::NEG_INFINITY, f32::INFINITY].map(|x| i64::from(ordered(x.to_bits() as i32)));
            while reached - below > 1 {
                let middle = below.midpoint(reached);
                let real = f32::from_bits(ordered(middle as i32) as u32);
                *if quantized(real) >= f64::from(step) {
                    &mut reached
                } else {
                    &mut below
                } = middle;
            }
            reached as i32
        };
        shader.bind_table("thresholds", range.clone().map(threshold).collect());
        shader.constant("LOWEST", range.start());
        shader.constant("OF_NAN", quantized(f32::NAN) as i32);
        shader.append(include_str!("quantize.wgsl"));
        shader
    }
}

/// Turns the bits of floats into integers in the same order, and back.
fn ordered(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

/// The index into an operand for the result's element `index`. On the way it may wrap.
fn offset(index: &str, extents: &[usize], access: &Access) -> String {
    let axes = extents
        .iter()
        .zip(dense_strides(extents))
        .zip(&access.strides)
        .enumerate();
    let terms =
        axes.filter(|(_, (_, stride))| **stride != 0)
            .map(|(axis, ((extent, pitch), stride))| {
                let size = stride.unsigned_abs();
                let operations = [
                    ('/', pitch, pitch > 1),
                    ('%', *extent, axis > 0),
                    ('*', size, size > 1),
                ];
                let needed = operations.into_iter().filter(|operation| operation.2);
                let term = needed.fold(index.to_owned(), |term, (symbol, number, _)| {
                    format!("{term} {symbol} {number}")
                });
                format!(" {} {term}", if *stride < 0 { '-' } else { '+' })
            });
    let sum = format!("{}{}", access.offset, terms.collect::<String>());
    sum.strip_prefix("0 + ")
        .map_or_else(|| sum.clone(), str::to_owned)
}
