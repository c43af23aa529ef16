//! Finds the floats that must not carry noise.
//!
//! A fast algorithm such as Winograd's leaves *noise*: an error that is small beside a tensor's
//! largest element, but not beside each element. An exact zero or an exact count does not survive
//! it. A trained layer is indifferent to that. A comparison, a rounding, a division, a root or a
//! logarithm can turn it into a result that is simply wrong.

use std::collections::{HashMap, HashSet};

use crate::eval::evaluate_expr;
use crate::ir::{BinaryOp, Domain, Expr, Graph, NodeId, Op, Scalar, UnaryOp, Value};
use crate::trained::is_trained_layer;

/// What reads a graph's outputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outputs {
    /// The caller, who has the numerical contract.
    Final,
    /// Steps that are not in this graph: those of a loop's next iteration, or of another device.
    Intermediate,
}

/// The values that can reach an operation which magnifies noise, before they reach a trained layer.
pub fn sensitive_values(graph: &Graph, outputs: Outputs) -> HashSet<Value> {
    let schedule = graph.schedule();
    let quotients = quotients(graph, &schedule);
    let mut pending = Vec::new();
    for &id in &schedule {
        pending.extend(magnified_operands(graph, id, &quotients));
    }
    if outputs == Outputs::Intermediate {
        pending.extend(graph.outputs().into_iter().map(|(_, value)| value));
    }

    let stored: HashMap<_, _> = graph.states().into_iter().collect();
    let mut sensitive = HashSet::new();
    while let Some(value) = pending.pop() {
        if sensitive.insert(value) {
            pending.extend(stored.get(&value));
            pending.extend(passed_on(graph, value.node));
        }
    }
    sensitive
}

/// The operands whose noise is still there in a node's result.
fn passed_on(graph: &Graph, id: NodeId) -> Vec<Value> {
    match graph.linear_layer(id) {
        // Only a residual bypasses the weights.
        Some(layer) if is_trained_layer(graph, id) => layer.residual.into_iter().collect(),
        _ => graph.operands(id),
    }
}

/// Whether it is a constant that a map reads, and whose magnitudes differ widely within a channel.
/// A quotient that was worked out at build time is one, and so is its divisor.
fn is_uneven_constant(graph: &Graph, value: Value) -> bool {
    /// Noise of 1e-5 that grows by less than this stays near the numerical contract.
    const MAX_SPREAD: f32 = 16.0;

    let Some(data) = graph.constant(value) else {
        return false;
    };
    let ty = graph.ty(value);
    let is_mapped = graph
        .uses(value)
        .any(|(reader, _)| matches!(graph.node(reader).op, Op::Map(_)));
    let is_per_channel = ty.shape.last() == Some(&ty.count());
    if !is_mapped || is_per_channel || ty.element.domain() != Domain::Float {
        return false;
    }
    let mut smallest = f32::INFINITY;
    let mut largest = 0.0_f32;
    for element in data.scalars(ty.element) {
        smallest = smallest.min(element.float().abs());
        largest = largest.max(element.float().abs());
    }
    largest > MAX_SPREAD * smallest
}

/// The values that follow from a division by a computed number. They can be huge, as
/// `1 / (count + 1e-8)` is, and then magnify the noise of whatever they multiply.
fn quotients(graph: &Graph, schedule: &[NodeId]) -> HashSet<Value> {
    let mut quotients = HashSet::new();
    for &id in schedule {
        let is_quotient = match &graph.node(id).op {
            Op::Map(expr) => MapOperands::new(graph, id, &quotients).is_quotient(expr),
            Op::Constant(_) => is_uneven_constant(graph, id.into()),
            _ => {
                let has_quotient =
                    |values: Vec<Value>| values.iter().any(|value| quotients.contains(value));
                // The first test is the cheaper one.
                has_quotient(graph.operands(id)) && has_quotient(passed_on(graph, id))
            }
        };
        if is_quotient {
            quotients.extend(graph.results(id));
        }
    }
    quotients
}

/// The operands whose noise this very node magnifies.
fn magnified_operands(graph: &Graph, id: NodeId, quotients: &HashSet<Value>) -> Vec<Value> {
    match &graph.node(id).op {
        Op::Map(expr) => {
            let mut magnified = Vec::new();
            MapOperands::new(graph, id, quotients).collect_magnified(expr, &mut magnified);
            magnified
        }
        Op::Fold(fold) if !fold.is_commutative() && !fold.is_sum() => graph.operands(id),
        Op::TopK | Op::Suppress { .. } | Op::SelectBoxes | Op::Trees(_) | Op::Extension(_) => {
            graph.operands(id)
        }
        Op::Loop(_) | Op::If(_) => {
            let operands = graph.operands(id);
            let is_magnified = magnified_by_bodies(&graph.node(id).op, operands.len());
            let marked = operands.into_iter().zip(is_magnified);
            marked
                .filter_map(|(operand, is)| is.then_some(operand))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// For each operand of a loop or a branch, whether its noise reaches an output of a body, or is
/// magnified on the way.
fn magnified_by_bodies(op: &Op, operands: usize) -> Vec<bool> {
    let mut is_magnified = vec![false; operands];
    for body in op.bodies() {
        let sensitive = sensitive_values(&body.0, Outputs::Intermediate);
        // Any condition comes before the operands that are inputs.
        let inputs = body.0.input_values();
        for (flag, input) in is_magnified.iter_mut().rev().zip(inputs.iter().rev()) {
            *flag |= sensitive.contains(input);
        }
    }
    is_magnified
}

/// What is known of a map's operands.
struct MapOperands<'a> {
    graph: &'a Graph,
    operands: Vec<Value>,
    quotients: &'a HashSet<Value>,
}

impl<'a> MapOperands<'a> {
    fn new(graph: &'a Graph, id: NodeId, quotients: &'a HashSet<Value>) -> Self {
        Self {
            graph,
            operands: graph.operands(id),
            quotients,
        }
    }

    /// The operands that an expression reads, other than constants.
    fn variables(&self, expr: &Expr) -> Vec<Value> {
        let mut read = Vec::new();
        expr.visit(&mut |part| {
            if let Expr::Operand(operand) | Expr::Pick { operand, .. } = part {
                read.push(self.operands[*operand]);
            }
        });
        read.retain(|&value| self.graph.constant(value).is_none());
        read
    }

    fn is_quotient(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Literal(_) => false,
            Expr::Operand(operand) | Expr::Pick { operand, .. } => {
                self.quotients.contains(&self.operands[*operand])
            }
            // These are at most 1.
            Expr::Unary(
                UnaryOp::Logistic | UnaryOp::Tanh | UnaryOp::Erf | UnaryOp::Sin | UnaryOp::Cos,
                _,
            ) => false,
            Expr::Unary(_, a) => self.is_quotient(a),
            Expr::Binary(BinaryOp::Div, _, divisor) if !self.variables(divisor).is_empty() => true,
            Expr::Binary(BinaryOp::Pow, _, exponent) if !is_natural(exponent) => true,
            Expr::Binary(_, a, b) => self.is_quotient(a) || self.is_quotient(b),
            Expr::Select(parts) => self.is_quotient(&parts[1]) || self.is_quotient(&parts[2]),
        }
    }

    fn collect_magnified(&self, expr: &Expr, magnified: &mut Vec<Value>) {
        match expr {
            _ if self.magnifies(expr) => magnified.extend(self.variables(expr)),
            Expr::Operand(_) | Expr::Literal(_) => {}
            Expr::Unary(_, a) | Expr::Pick { index: a, .. } => self.collect_magnified(a, magnified),
            Expr::Binary(_, a, b) => {
                self.collect_magnified(a, magnified);
                self.collect_magnified(b, magnified);
            }
            Expr::Select(parts) => {
                let [condition, chosen, otherwise] = &**parts;
                if !self.has_harmless_condition(parts) {
                    self.collect_magnified(condition, magnified);
                }
                self.collect_magnified(chosen, magnified);
                self.collect_magnified(otherwise, magnified);
            }
        }
    }

    /// Whether the outermost operation of an expression magnifies the noise of its operands.
    fn magnifies(&self, expr: &Expr) -> bool {
        use BinaryOp::{Add, Atan2, Div, Equal, Less, LessEqual, Mul, Pow, Rem};
        use UnaryOp::{
            Acos, Acosh, Asin, Atanh, Ceil, Exp, Floor, Log, Log1p, Round, RoundEven, Sqrt, Tan,
            ToInt, ToWide,
        };

        match expr {
            // Softplus takes the logarithm of a number above 1.
            Expr::Unary(Log, argument) => !matches!(
                &**argument,
                Expr::Binary(Add, a, b) if matches!(**a, Expr::Unary(Exp, _)) && is_natural(b)
            ),
            Expr::Unary(Tan | Asin | Acos | Acosh | Atanh | Log1p, _) => true,
            Expr::Unary(Sqrt | Round | RoundEven | Floor | Ceil | ToInt | ToWide, _) => true,
            Expr::Binary(Less | LessEqual | Equal | Rem | Atan2, ..) => true,
            Expr::Binary(Div, _, divisor) => {
                !self.variables(divisor).is_empty() || self.is_quotient(divisor)
            }
            Expr::Binary(Pow, _, exponent) => !is_natural(exponent),
            Expr::Binary(Mul, a, b) => self.is_quotient(a) || self.is_quotient(b),
            _ => false,
        }
    }

    /// Whether noise cannot make a selection jump: it only tests for NaN, or its branches meet at
    /// its threshold as those of a leaky ReLU do.
    fn has_harmless_condition(&self, [condition, chosen, otherwise]: &[Expr; 3]) -> bool {
        match condition {
            Expr::Binary(BinaryOp::Equal, a, b) => a == b,
            Expr::Binary(BinaryOp::Less, tested, threshold)
                if matches!(**threshold, Expr::Literal(_)) =>
            {
                self.are_equal_constants(
                    &chosen.replaced(tested, threshold),
                    &otherwise.replaced(tested, threshold),
                )
            }
            _ => false,
        }
    }

    /// Whether two expressions read only constants, and are nearly the same float.
    fn are_equal_constants(&self, a: &Expr, b: &Expr) -> bool {
        if !self.variables(a).is_empty() || !self.variables(b).is_empty() {
            return false;
        }
        // A constant operand is a parameter, such as a slope, and 1 stands in for it.
        let one =
            |operand: usize| Scalar::of(self.graph.ty(self.operands[operand]).element.domain(), 1);
        let (Scalar::Float(a), Scalar::Float(b)) = (evaluate_expr(a, &one), evaluate_expr(b, &one))
        else {
            return false;
        };
        (f64::from(a) - f64::from(b)).abs() <= 1e-4 * f64::from(a).abs()
    }
}

/// Whether it is one of the literals 1.0, 2.0 and so on.
fn is_natural(expr: &Expr) -> bool {
    matches!(*expr, Expr::Literal(Scalar::Float(value)) if value >= 1.0 && value.fract() == 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formulas;
    use crate::ir::parse;

    /// Whether `%x` is sensitive, given the statements that lead from it and from `%other` to `%y`.
    fn is_sensitive(statements: &str, outputs: Outputs) -> bool {
        let irregular: Vec<_> = (1..=64_u8).map(|index| f32::from(index).sin()).collect();
        let text = format!(
            "%x: f32[1,4] = input
            %other: f32[1,4] = input
            %long_x: f32[1,16] = concat %x, %x, %x, %x axis=1
            %long_other: f32[1,16] = concat %other, %other, %other, %other axis=1
            %trained: f32[4,16] = const values={irregular:?}
            %ones: f32[4,16] = const values={:?}
            %numbers: f32[4] = const values=[0.1, 0.2, 0.3, 0.4]
            {statements}
            output %y",
            [1; 64]
        );
        let graph = parse(&text).unwrap();
        sensitive_values(&graph, outputs).contains(&graph.inputs()[0].1)
    }

    fn is_sensitive_to(formula: &str) -> bool {
        is_sensitive(
            &format!("%y: f32[1,4] = map %x, %other, %numbers {{ {formula} }}"),
            Outputs::Final,
        )
    }

    #[test]
    fn comparisons_roundings_divisions_roots_and_logarithms_magnify_noise() {
        for formula in [
            "float(equal(x0, 0.0))",
            "select(less(x0, 0.5), 0.0, x0)",
            "select(less(x0, 0.0), x1, x0 + 1.0)",
            "float(int(x0))",
            "floor(x0 * 2.0)",
            "rem(x0, 2.0)",
            "144.0 / (x0 + 1e-8)",
            "x0 / x1",
            "x0 * (1.0 / x1)",
            "sqrt(x0 + 1e-6)",
            "pow(x0, 0.5)",
            "pow(x0, -1.0)",
            "log(clamp(x0, 0, inf))",
        ] {
            assert!(is_sensitive_to(formula), "{formula}");
        }
    }

    #[test]
    fn activations_and_constant_divisors_do_not() {
        let activations = [
            formulas::elu(),
            formulas::gelu(false),
            formulas::hard_swish(),
            formulas::leaky_relu(Expr::Operand(2)),
            formulas::silu(),
            formulas::softplus(),
            Expr::Operand(0).keeping_nan(BinaryOp::Max, Expr::Operand(1)),
        ];
        let others = [
            "clamp(x0, 0, 6)",
            "x0 / 6.0",
            "x0 / x2",
            "pow(x0, 2.0)",
            "x0 + sqrt(x1)",
        ]
        .map(String::from);
        for formula in activations.iter().map(Expr::to_string).chain(others) {
            assert!(!is_sensitive_to(&formula), "{formula}");
        }
    }

    #[test]
    fn only_trained_weights_stop_noise() {
        let before_a_root = |step: &str| {
            let statements = format!("%a: f32[1,4] = {step}\n%y: f32[1,4] = map %a {{ sqrt(x0) }}");
            is_sensitive(&statements, Outputs::Final)
        };
        assert!(!before_a_root("matmul %long_x, %trained, %numbers"));
        assert!(before_a_root("matmul %long_x, %ones, %numbers"));
        assert!(before_a_root(
            "matmul %long_other, %trained, %numbers, %x { x0 + x1 }"
        ));
        assert!(before_a_root("softmax %x"));
        assert!(before_a_root("view %x strides=[0,-1] offset=3"));
    }

    #[test]
    fn noise_is_followed_through_factors_state_and_outputs() {
        let through_a_factor = "%ratio: f32[1,4] = map %other { 1.0 / x0 }
            %flat: f32[4] = reshape %ratio
            %y: f32[1,4] = map %x, %flat { x0 * x1 }";
        assert!(is_sensitive(through_a_factor, Outputs::Final));

        let through_state = "%last: f32[1,4] = state values=[0, 0, 0, 0]
            %y: f32[1,4] = map %last { sqrt(x0) }
            store %x";
        assert!(is_sensitive(through_state, Outputs::Final));

        let to_an_output = "%y: f32[1,4] = softmax %x";
        assert!(!is_sensitive(to_an_output, Outputs::Final));
        assert!(is_sensitive(to_an_output, Outputs::Intermediate));
    }

    #[test]
    fn a_constant_factor_or_divisor_magnifies_if_it_varies_widely_between_pixels() {
        let is_sensitive_with = |shape: &str, values: &str, formula: &str| {
            let statements = format!(
                "%c: f32{shape} = const values={values}
                %square: f32[2,2] = view %x strides=[2,1]
                %y: f32[2,2] = map %square, %c {{ {formula} }}"
            );
            is_sensitive(&statements, Outputs::Final)
        };
        for formula in ["x0 / x1", "x0 * x1", "x0 * (1.0 / x1)"] {
            assert!(
                is_sensitive_with("[2,1]", "[9, 1e-8]", formula),
                "{formula}"
            );
            assert!(!is_sensitive_with("[2,1]", "[9, 4]", formula), "{formula}");
            assert!(!is_sensitive_with("[2]", "[9, 1e-8]", formula), "{formula}");
        }
    }
}
