//! What the last bits of floats, which differ between back ends, can change.

use std::collections::HashSet;

use anyhow::Result;
use nnbake_compiler::eval::evaluate_node;
use nnbake_compiler::formulas::Addition;
use nnbake_compiler::ir::BinaryOp::{Add, Div, Mul, Pow, Sub};
use nnbake_compiler::ir::UnaryOp::{
    Ceil, Cos, Erf, Exp, Floor, Log, Logistic, Round, RoundEven, Sin, Sqrt, Tanh, ToInt, ToWide,
};
use nnbake_compiler::ir::{Bounds, Data, Domain, ElementType, Expr, Graph, Op, PoolKind, Value};

/// How far off, as a share of itself, one term of a map may be.
const NUDGE: f32 = 1e-5;

/// The same for a sum, as a share of the sum of its terms' magnitudes.
const SUM_ERROR: f64 = 1e-6;

/// How far each element of a result may be from the evaluator's. Terms that cancel leave an error that is not small
/// beside their sum, and a float at a tie may round or compare either way.
pub fn slack(graph: &Graph, value: Value, data: &[&Data], expected: &Data) -> Result<Vec<f64>> {
    let (ty, types) = (
        graph.ty(value),
        Vec::from_iter(
            graph
                .operands(value.node)
                .into_iter()
                .map(|it| graph.ty(it)),
        ),
    );
    let reals = |data: &Data, element| data.scalars(element).into_iter().map(f64::from);
    let is_float = ty.element.domain() == Domain::Float;
    let mut copy = Graph::default();
    let operands: Vec<_> = types
        .iter()
        .map(|&ty| copy.add("", Op::Input, &[], ty.clone()))
        .collect();
    let mut evaluate = |op, data: &[&Data]| -> Result<Data> {
        let id = copy.add("", op, &operands, ty.clone()).node;
        Ok(evaluate_node(&copy, id, data)?.swap_remove(0))
    };
    let mut slack = vec![0.0_f64; ty.count()];
    match &graph.node(value.node).op {
        Op::Map(expr) => {
            for variant in nudged(
                expr,
                &Vec::from_iter(types.iter().map(|ty| ty.element.domain())),
            ) {
                let moved = reals(&evaluate(Op::Map(variant), data)?, ty.element);
                for ((slack, moved), expected) in
                    slack.iter_mut().zip(moved).zip(reals(expected, ty.element))
                {
                    // A float's errors add up, while several terms reach the same tie.
                    let distance = Some((moved - expected).abs())
                        .filter(|it| it.is_finite())
                        .unwrap_or(0.0);
                    *slack = slack.max(if is_float {
                        *slack + distance
                    } else {
                        distance
                    });
                }
            }
        }
        op if is_float => {
            let Some(sum) = plain_sum(op) else {
                return Ok(slack);
            };
            let magnitudes: Vec<_> = data
                .iter()
                .zip(&types)
                .map(|(data, ty)| magnitudes(data, ty.element))
                .collect();
            let totals = evaluate(sum, &Vec::from_iter(&magnitudes))?;
            slack = reals(&totals, ty.element)
                .map(|it| if it.is_finite() { it * SUM_ERROR } else { 0.0 })
                .collect();
        }
        op @ Op::While(_) if !is_float && rounds(op) => slack.fill(1.0),
        _ => {}
    }
    Ok(slack)
}

/// An operator that adds terms up, without its clamps.
fn plain_sum(op: &Op) -> Option<Op> {
    let mut op = op.clone();
    match &mut op {
        Op::Fold(fold) if fold.is_sum() => {}
        Op::Pool(pool) if pool.kind == PoolKind::Average => pool.clamp = Bounds::NONE,
        layer => {
            let epilogue = layer.epilogue_mut()?;
            epilogue.clamp = Bounds::NONE;
            epilogue.residual = epilogue
                .residual
                .as_ref()
                .map(|_| Addition::FLOAT.formula());
        }
    }
    Some(op)
}

/// Floats of either width without their signs.
fn magnitudes(data: &Data, element: ElementType) -> Data {
    let mut bytes = data.bytes().to_vec();
    for float in bytes.chunks_mut(element.size()) {
        float[element.size() - 1] &= 0x7F;
    }
    Data::new(&bytes)
}

/// For each float that an expression computes, a copy in which it is a little smaller and one in which it is larger.
fn nudged(expr: &Expr, domains: &[Domain]) -> Vec<Expr> {
    let within = |part: &Expr| nudged(part, domains).into_iter();
    let mut all: Vec<_> = match expr {
        Expr::Operand(_) | Expr::Literal(_) => Vec::new(),
        Expr::Pick {
            operand,
            axis,
            index,
        } => within(index)
            .map(|it| Expr::pick(*operand, *axis, it))
            .collect(),
        Expr::Unary(op, a) => within(a).map(|a| a.apply(*op)).collect(),
        Expr::Binary(op, a, b) => {
            let left = within(a).map(|a| a.with(*op, Expr::clone(b)));
            left.chain(within(b).map(|b| a.clone().with(*op, b)))
                .collect()
        }
        Expr::Select(parts) => {
            let with = |at: usize, part| {
                let mut parts = parts.clone();
                parts[at] = part;
                Expr::Select(parts)
            };
            (0..3)
                .flat_map(|at| within(&parts[at]).map(move |part| with(at, part)))
                .collect()
        }
    };
    let is_inexact = matches!(
        expr,
        Expr::Unary(Sqrt | Exp | Log | Sin | Cos | Tanh | Logistic | Erf, _)
            | Expr::Binary(Add | Sub | Mul | Div | Pow, ..)
    );
    if is_inexact && matches!(expr.check(domains), Ok(Domain::Float)) {
        all.extend([1.0 - NUDGE, 1.0 + NUDGE].map(|factor| expr.clone() * factor));
    }
    all
}

fn rounds(op: &Op) -> bool {
    let mut found = false;
    match op {
        Op::Map(expr) => expr.visit(&mut |part| {
            found |= matches!(
                part,
                Expr::Unary(Round | RoundEven | Floor | Ceil | ToInt | ToWide, _)
            );
        }),
        Op::While(body) => {
            found = body
                .0
                .schedule()
                .into_iter()
                .any(|id| rounds(&body.0.node(id).op))
        }
        _ => {}
    }
    found
}

/// The values that can jump within some runs, since they follow a step that rounds, compares or ranks floats which
/// an earlier one computed.
pub fn fragile(graph: &Graph, runs: usize) -> HashSet<Value> {
    let (mut computed, mut fragile) = (HashSet::new(), HashSet::new());
    for _ in 0..runs {
        for (state, next) in graph.states() {
            for set in [&mut computed, &mut fragile] {
                set.extend(set.contains(&next).then_some(state));
            }
        }
        for id in graph.schedule() {
            let reads = |set: &HashSet<Value>| {
                graph
                    .operands(id)
                    .iter()
                    .any(|operand| set.contains(operand))
            };
            let (op, reads_computed, reads_fragile) =
                (&graph.node(id).op, reads(&computed), reads(&fragile));
            let computes =
                op.is_step() && !matches!(op, Op::View(_) | Op::Concat { .. } | Op::Border { .. });
            for value in graph.results(id) {
                let is_float = graph.ty(value).element.domain() == Domain::Float;
                computed.extend((is_float && (computes || reads_computed)).then_some(value));
                fragile.extend(
                    (reads_fragile || (reads_computed && (!is_float || rounds(op))))
                        .then_some(value),
                );
            }
        }
    }
    fragile
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;

    use super::*;

    #[test]
    fn only_what_follows_the_rounding_of_a_computed_float_is_fragile() {
        let text = "%x: f32[2] = input
            %state: i8[2] = state values=[0, 0]
            %quantized: i8[2] = map %x { int(round(x0 / 0.1)) }
            %computed: f32[2] = map %x { exp(x0) }
            %rounded: i8[2] = map %computed { int(x0) }
            %later: f32[2] = map %rounded { float(x0) }
            store %rounded
            output %quantized
            output %computed
            output %later
            output %state";
        let graph = parse(text).unwrap();
        let outputs = |runs| {
            Vec::from_iter(
                graph
                    .outputs()
                    .iter()
                    .map(|it| fragile(&graph, runs).contains(&it.1)),
            )
        };
        assert_eq!(
            [outputs(1), outputs(2)],
            [[false, false, true, false], [false, false, true, true]]
        );
    }
}
