//! Maps and views. An invocation computes one quad of the result.
//!
//! Two kinds of map have kernels of their own here, which are exact. The others go to
//! [`map`](super::map).

use nnbake_compiler::eval::evaluate_expr;
use nnbake_compiler::formulas::recognize_quantize;
use nnbake_compiler::ir::{ElementType, Expr, Scalar, Value};
use nnbake_compiler::nest::LoopNest;

use super::{NodeLowering, Obstacle};
use crate::shader::{Shader, ShaderBuilder};

impl<'a> NodeLowering<'a> {
    pub(super) fn elementwise(&self) -> Result<Shader<'a>, Obstacle> {
        let nest = LoopNest::of(self.graph, self.id).expect("it is a map or a view");
        let shader = if let Some(input) = nest.only_byte(self.graph) {
            self.lookup(nest, input)
        } else if self.is_quantize(&nest) {
            self.quantize(&nest.expr)
        } else {
            self.map(&nest)?
        };
        Ok(shader.for_each_index("compute", self.result_type().count().div_ceil(4)))
    }

    /// A function of one byte is a table, which is exact even if the function computes with floats.
    fn lookup(&self, nest: LoopNest, input: Value) -> ShaderBuilder<'a> {
        let graph = self.graph;
        let element = self.result_type().element;
        let mut shader = self.start_shader("lookup", input);
        shader.bind_derived("table", element, 256, move || {
            nest.table(graph, input, element).bytes().to_vec()
        });
        shader.code.lines(
            "fn compute(quad: u32) {
                set_output_quad(quad, table_gather(vec4<u32>(input_quad(quad) & vec4(0xff))));
            }",
        );
        shader
    }

    fn is_quantize(&self, nest: &LoopNest) -> bool {
        nest.operands.len() == 1
            && self.input_type().element == ElementType::F32
            && self.result_type().element.is_byte()
            && recognize_quantize(&nest.expr).is_some()
    }

    /// WGSL's division is not exact. So the shader searches a table of thresholds, which holds the
    /// smallest float that the evaluator quantizes to each integer.
    fn quantize(&self, expr: &Expr) -> ShaderBuilder<'a> {
        let quantize = |real: f32| f64::from(evaluate_expr(expr, &|_| Scalar::Float(real)));
        let range = self.result_type().element.range();
        let thresholds = range
            .clone()
            .map(|level| first_float_where(|real| quantize(real) >= f64::from(level)));
        let mut shader = self.start_shader("quantize", self.input());
        shader.bind_table("thresholds", thresholds.collect());
        shader.constant("LOWEST", range.start());
        shader.constant("QUANTIZED_NAN", quantize(f32::NAN) as i32);
        shader.code.lines(include_str!("quantize.wgsl"));
        shader
    }
}

/// Bisects the floats for the first at which a monotonic `condition` holds. Gives its [`ordered`]
/// bits.
fn first_float_where(condition: impl Fn(f32) -> bool) -> i32 {
    let key = |real: f32| i64::from(ordered(real.to_bits() as i32));
    let mut below = key(f32::NEG_INFINITY);
    let mut reached = key(f32::INFINITY);
    while reached - below > 1 {
        let middle = below.midpoint(reached);
        if condition(f32::from_bits(ordered(middle as i32) as u32)) {
            reached = middle;
        } else {
            below = middle;
        }
    }
    reached as i32
}

/// Maps the bits of floats to integers that compare as the floats do. It is its own inverse.
fn ordered(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}
