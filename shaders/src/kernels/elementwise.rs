//! Maps, views and concatenations, any of whose elements can be computed by itself. Each defines
//! the loads of its result as functions, which its own shader or another node's calls.
//!
//! Two kinds of map have kernels of their own here, which are exact. The others go to
//! [`map`](super::map).

use nnbake_compiler::eval::evaluate_expr;
use nnbake_compiler::formulas::recognize_quantize;
use nnbake_compiler::ir::{ElementType, Expr, Graph, NodeId, Op, Scalar, Value};
use nnbake_compiler::nest::LoopNest;
use nnbake_gpu::limits::MAX_BINDINGS;

use super::{NodeLowering, Obstacle, reads_in_order};
use crate::access::{quad_type, scalar_type};
use crate::shader::{Shader, ShaderBuilder};

pub fn is_elementwise(graph: &Graph, id: NodeId) -> bool {
    match graph.node(id).op {
        Op::Map(_) | Op::View(_) | Op::RangedView(_) => true,
        Op::Concat { .. } => graph.operands(id).len() < MAX_BINDINGS,
        _ => false,
    }
}

impl<'a> NodeLowering<'a> {
    /// An invocation computes one quad of the result.
    pub(super) fn elementwise(&self) -> Result<Shader<'a>, Obstacle> {
        let mut shader = ShaderBuilder::new("");
        shader.kernel = self.define_elementwise(&mut shader, "result")?;
        self.bind(&mut shader, "output", self.result());
        shader
            .code
            .lines("fn compute(quad: u32) { set_output_quad(quad, result_quad(quad)); }");
        Ok(shader.for_each_index("compute", self.result_type().element_count().div_ceil(4)))
    }

    /// Defines the loads of the result as `name`, and binds the operands as `NAME_x0` and so on.
    /// Returns the name of the kernel.
    pub(super) fn define_elementwise(
        &self,
        shader: &mut ShaderBuilder<'a>,
        name: &str,
    ) -> Result<&'static str, Obstacle> {
        if let Op::Concat { axis } = self.graph.node(self.id).op {
            self.define_concat(shader, name, axis);
            return Ok("concat");
        }
        let scalar = scalar_type(self.result_type().element);
        shader.offer(&format!(
            "fn {name}_at(index: u32) -> {scalar} {{ return {name}_gather(vec4(index)).x; }}"
        ));
        let nest = LoopNest::of(self.graph, self.id).expect("it is a map or a view");
        if let Some(input) = self.looked_up_byte(&nest) {
            self.define_lookup(shader, name, nest, input);
            Ok("lookup")
        } else if self.is_quantize(&nest) {
            self.define_quantize(shader, name, &nest.expr);
            Ok("quantize")
        } else {
            self.define_map(shader, name, &nest)?;
            Ok("map")
        }
    }

    /// Defines loads that run the statements `body` on `x0`, the same elements of `input`.
    fn define_function_of(
        &self,
        shader: &mut ShaderBuilder<'a>,
        name: &str,
        input: Value,
        body: &str,
    ) {
        self.bind(shader, &format!("{name}_x0"), input);
        let ty = quad_type(self.result_type().element);
        for (load, index_type) in [("quad", "u32"), ("gather", "vec4<u32>")] {
            shader.offer(&format!(
                "fn {name}_{load}(at: {index_type}) -> {ty} {{
                    let x0 = {name}_x0_{load}(at);
                    {body}
                }}"
            ));
        }
    }

    /// The operand that a table can be indexed by.
    fn looked_up_byte(&self, nest: &LoopNest) -> Option<Value> {
        let byte = nest.only_byte(self.graph)?;
        let position = nest
            .operands
            .iter()
            .position(|access| access.value == byte)?;
        let is_plain =
            reads_in_order(nest, position) && self.result_type().element != ElementType::I64;
        is_plain.then_some(byte)
    }

    /// A function of one byte is a table, which is exact even if the function computes with floats.
    fn define_lookup(
        &self,
        shader: &mut ShaderBuilder<'a>,
        name: &str,
        nest: LoopNest,
        input: Value,
    ) {
        let graph = self.graph;
        let element = self.result_type().element;
        let body = format!("return {name}_table_gather(vec4<u32>(x0 & vec4(0xff)));");
        self.define_function_of(shader, name, input, &body);
        shader.bind_derived(&format!("{name}_table"), element, 256, move || {
            nest.table(graph, input, element).bytes().to_vec()
        });
    }

    fn is_quantize(&self, nest: &LoopNest) -> bool {
        nest.operands.len() == 1
            && self.input_type().element == ElementType::F32
            && self.result_type().element.is_byte()
            && recognize_quantize(&nest.expr).is_some()
    }

    /// WGSL's division is not exact. So the shader searches a table of thresholds, which holds the
    /// smallest float that the evaluator quantizes to each integer. It compares bits, since a GPU
    /// may flush small floats to zero.
    fn define_quantize(&self, shader: &mut ShaderBuilder<'a>, name: &str, expr: &Expr) {
        let quantize = |real: f32| f64::from(evaluate_expr(expr, &|_| Scalar::Float(real)));
        let range = self.result_type().element.range();
        let lowest = *range.start();
        let of_nan = quantize(f32::NAN) as i32;
        let body = format!(
            "let bits = bitcast<vec4<i32>>(x0);
            let ordered = bits ^ ((bits >> vec4(31u)) & vec4(0x7fffffff));
            var levels = vec4(0u);
            for (var stride = 128u; stride > 0; stride /= 2) {{
                let thresholds = {name}_thresholds_gather(levels + stride);
                levels = select(levels, levels + stride, ordered >= thresholds);
            }}
            return select(vec4<i32>(levels) + ({lowest}), vec4({of_nan}), is_nan(x0));"
        );
        self.define_function_of(shader, name, self.input(), &body);
        let thresholds =
            range.map(|level| first_float_where(|real| quantize(real) >= f64::from(level)));
        shader.bind_table(&format!("{name}_thresholds"), thresholds.collect());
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
