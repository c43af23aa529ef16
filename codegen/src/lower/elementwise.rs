//! Maps and views: a tuned kernel for the few hot formulas, and a generated loop for all others.

use nnbake_compiler::formulas::{Addition, flip_sign, recognize_quantize};
use nnbake_compiler::ir::{ElementType, Expr, NodeId, Value};
use nnbake_compiler::plan::Loop;
use nnbake_runtime::kernels::{Add, ByteSum, Flip, Lookup, Quantize, Rescaled};

use super::{Action, Lowering, byte_range, call, linear_sum, runtime_multiplier};

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, id: NodeId) -> Action {
        let pitches = self.plan.pitches(id.into());
        let nest = Loop::with_pitches(self.graph, id, pitches).expect("maps and views are loops");
        let is_flat = nest.operands.iter().all(|access| nest.is_flat(access) && access.offset == 0);
        if is_flat && let Some(action) = self.byte_kernel(id, &nest.expr) {
            return action;
        }
        let result = self.graph.ty(id.into());
        if let Some(input) = nest.only_byte(self.graph).filter(|_| result.element.is_byte()) {
            let table = self.store(nest.table(self.graph, input, result.element).bytes());
            let (input, output, len) = (self.place(input), self.offset(id.into()), result.count());
            return call!(lookup_8bit(Lookup { input, output, len, table }));
        }
        let operands = nest.operands.iter().map(|access| self.place(access.value)).collect();
        Action::Loop { nest, operands, output: self.offset(id.into()) }
    }

    /// The kernel for an 8-bit result from operands of its own shape, if there is one.
    fn byte_kernel(&mut self, id: NodeId, expr: &Expr) -> Option<Action> {
        let element = |value: Value| self.graph.ty(value).element;
        let result = Some(element(id.into())).filter(|element| element.is_byte())?;
        let (output, len) = (self.offset(id.into()), self.graph.ty(id.into()).count());
        match self.graph.operands(id)[..] {
            [input] if element(input).is_byte() && element(input) != result && *expr == flip_sign(result) => {
                Some(call!(flip_8bit(Flip { input: self.place(input), output, len })))
            }
            [input] if element(input) == ElementType::F32 => {
                let (scale, zero_point) = recognize_quantize(expr)?;
                let (zero_point, clamp) =
                    (zero_point as i16, [*result.range().start() as i16, *result.range().end() as i16]);
                Some(call!(quantize_f32(Quantize {
                    input: self.place(input),
                    output,
                    len,
                    scale,
                    zero_point,
                    clamp
                })))
            }
            [first, second] => {
                let terms = [element(first), element(second)];
                let sum = byte_sum(Addition::recognize(expr, terms, result)?, terms, result)?;
                let add = Add { inputs: [self.place(first), self.place(second)], output, len, sum };
                Some(if self.target.is_compact() {
                    call!(compact::add_8bit(add))
                } else {
                    call!(add_8bit(add))
                })
            }
            _ => None,
        }
    }
}

/// `None` for a sum of floats.
pub(super) fn byte_sum(addition: Addition, terms: [ElementType; 2], result: ElementType) -> Option<ByteSum> {
    let scaled = addition.scaled?;
    let [first, second, last] = scaled.zero_points;
    let exact = Rescaled(scaled.multipliers.map(runtime_multiplier));
    Some(ByteSum {
        zero_points: [first, second],
        unsigned: terms.map(|element| element == ElementType::U8),
        scaling: linear_sum::find(&scaled, terms, addition.clamp.then(result.range().into()))
            .unwrap_or(exact),
        output: byte_range(result, last, addition.clamp),
    })
}
