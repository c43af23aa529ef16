//! Bounds the differences that come from back ends rounding floats differently.

use std::collections::HashSet;

use anyhow::Result;
use nnbake_compiler::eval::evaluate_node;
use nnbake_compiler::formulas::Addition;
use nnbake_compiler::ir::BinaryOp::{Add, Atan2, Div, Mul, Pow, Sub};
use nnbake_compiler::ir::UnaryOp::{Ceil, Floor, Round, RoundEven, ToInt, ToWide};
use nnbake_compiler::ir::{
    Attention, Body, Bounds, Data, Domain, ElementType, Expr, Graph, Op, PoolKind, Scalar, Value,
};

use super::difference::MAX_ACCUMULATED_ERROR;
use super::transformers::{attention_allowances, norm_allowances};

/// The relative error that each floating-point operation of a map may have.
const OPERATION_ERROR: f32 = 1e-5;

/// The error that a sum may have, relative to the sum of its terms' magnitudes.
pub(super) const SUM_ERROR: f64 = 1e-6;

/// How far each element of `result` may be from `expected`, which the evaluator gave for
/// `operands`. Terms that cancel leave an error that is large relative to their sum, and a float at
/// a tie may round or compare either way.
pub fn allowances(
    graph: &Graph,
    result: Value,
    operands: &[&Data],
    expected: &Data,
) -> Result<Vec<f64>> {
    let ty = graph.ty(result);
    let op = &graph.node(result.node).op;
    let is_float = ty.element.is_float();
    if let Op::Map(expr) = op {
        map_allowances(graph, result, expr, operands, expected)
    } else if let Op::Norm(norm) = op {
        Ok(only_finite(norm_allowances(*norm, operands)))
    } else if let Op::Attention(attention) = op {
        let values = magnitudes(operands[Attention::VALUES], ElementType::F32);
        let mut changed = operands.to_vec();
        changed[Attention::VALUES] = &values;
        let totals = evaluate_instead(graph, result, op.clone(), &changed)?;
        Ok(only_finite(attention_allowances(
            attention, operands, &totals,
        )))
    } else if is_float && let Some(sum) = unclamped_sum(op) {
        sum_allowances(graph, result, sum, operands)
    } else if !op.bodies().is_empty() && rounds(op) {
        // A tie in one of its many layers may have rounded the other way.
        let mut allowance = 1.0;
        if is_float {
            let magnitudes = reals(expected, ty.element).into_iter().map(f64::abs);
            let largest = magnitudes
                .filter(|real| real.is_finite())
                .fold(0.0, f64::max);
            allowance = MAX_ACCUMULATED_ERROR * largest;
        }
        Ok(vec![allowance; ty.count()])
    } else {
        Ok(vec![0.0; ty.count()])
    }
}

/// Perturbs one operation of the map at a time, and sees how far each element moves.
fn map_allowances(
    graph: &Graph,
    result: Value,
    expr: &Expr,
    operands: &[&Data],
    expected: &Data,
) -> Result<Vec<f64>> {
    let element = graph.ty(result).element;
    let expected = reals(expected, element);
    let domains: Vec<_> = operand_elements(graph, result)
        .map(ElementType::domain)
        .collect();
    let mut allowances = vec![0.0_f64; expected.len()];
    for variant in perturbed(expr, &domains) {
        let moved = evaluate_instead(graph, result, Op::Map(variant), operands)?;
        for (index, allowance) in allowances.iter_mut().enumerate() {
            let distance = (moved[index] - expected[index]).abs();
            if !distance.is_finite() {
                continue;
            }
            // A float's errors add up. An integer's do not: several operations tip the same tie.
            if element.is_float() {
                *allowance += distance;
            } else {
                *allowance = allowance.max(distance);
            }
        }
    }
    Ok(allowances)
}

/// Evaluates the sum on the magnitudes of its operands, where nothing cancels.
fn sum_allowances(graph: &Graph, result: Value, sum: Op, operands: &[&Data]) -> Result<Vec<f64>> {
    let mut magnitudes: Vec<_> = operands
        .iter()
        .zip(operand_elements(graph, result))
        .map(|(data, element)| magnitudes(data, element))
        .collect();
    if sum == Op::BlockMatMul {
        // A weight gets at least its magnitude, as that of its integer and of its zero point.
        const ZERO_POINTS: usize = 3;
        let element = graph.ty(graph.operands(result.node)[ZERO_POINTS]).element;
        let zero_points = reals(operands[ZERO_POINTS], element).into_iter();
        let negated = zero_points.map(|zero| Scalar::Float(-zero.abs() as f32));
        magnitudes[ZERO_POINTS] = Data::from_scalars(element, negated);
    }
    let totals = evaluate_instead(graph, result, sum, &Vec::from_iter(&magnitudes))?;
    Ok(only_finite(
        totals.iter().map(|total| total * SUM_ERROR).collect(),
    ))
}

/// An allowance that overflowed excuses nothing.
fn only_finite(allowances: Vec<f64>) -> Vec<f64> {
    let checked = |allowance: f64| {
        if allowance.is_finite() {
            allowance
        } else {
            0.0
        }
    };
    allowances.into_iter().map(checked).collect()
}

/// What `result` would be if its node had the operator `op` and these operands.
fn evaluate_instead(graph: &Graph, result: Value, op: Op, operands: &[&Data]) -> Result<Vec<f64>> {
    let ty = graph.ty(result);
    let mut trial = Graph::default();
    let mut inputs = Vec::new();
    for operand in graph.operands(result.node) {
        inputs.push(trial.add("", Op::Input, &[], graph.ty(operand).clone()));
    }
    let node = trial.add("", op, &inputs, ty.clone()).node;
    let results = evaluate_node(&trial, node, operands)?;
    Ok(reals(&results[0], ty.element))
}

fn operand_elements(graph: &Graph, result: Value) -> impl Iterator<Item = ElementType> {
    let operands = graph.operands(result.node);
    operands
        .into_iter()
        .map(|operand| graph.ty(operand).element)
}

fn reals(data: &Data, element: ElementType) -> Vec<f64> {
    data.scalars(element).into_iter().map(f64::from).collect()
}

/// The operator without its clamps, if it adds terms up.
fn unclamped_sum(op: &Op) -> Option<Op> {
    let mut op = op.clone();
    match &mut op {
        Op::Fold(fold) if fold.is_sum() => {}
        Op::BlockMatMul => {}
        Op::Pool(pool) if pool.kind == PoolKind::Average => pool.clamp = Bounds::NONE,
        layer => {
            let epilogue = layer.epilogue_mut()?;
            epilogue.clamp = Bounds::NONE;
            // Scaled weights get at least their magnitudes, as those of their integers and zero points.
            if let Some(scaling) = &mut epilogue.weight_scaling {
                scaling
                    .scales
                    .iter_mut()
                    .for_each(|scale| *scale = scale.abs());
                scaling
                    .zero_points
                    .iter_mut()
                    .for_each(|zero| *zero = -zero.abs());
            }
            if let Some(residual) = &mut epilogue.residual {
                *residual = Addition::FLOAT.formula();
            }
        }
    }
    Some(op)
}

/// Of bytes, or of little-endian floats of any width.
fn magnitudes(data: &Data, element: ElementType) -> Data {
    if element == ElementType::U8 {
        return data.clone();
    }
    if element == ElementType::I8 {
        let magnitudes = data
            .elements::<i8>()
            .iter()
            .map(|integer| integer.saturating_abs());
        return Data::new(&Vec::from_iter(magnitudes));
    }
    let mut bytes = data.bytes().to_vec();
    for float in bytes.chunks_mut(element.size()) {
        float[element.size() - 1] &= 0x7F;
    }
    Data::new(&bytes)
}

/// Two variants of `expr` for each of its inexact operations on floats: one in which that result is
/// a little smaller, and one in which it is a little larger. `domains` are those of the operands.
fn perturbed(expr: &Expr, domains: &[Domain]) -> Vec<Expr> {
    let mut variants = Vec::new();
    match expr {
        Expr::Operand(_) | Expr::Literal(_) => {}
        Expr::Pick {
            operand,
            axis,
            index,
        } => {
            for index in perturbed(index, domains) {
                variants.push(Expr::pick(*operand, *axis, index));
            }
        }
        Expr::Unary(op, operand) => {
            for operand in perturbed(operand, domains) {
                variants.push(operand.apply(*op));
            }
        }
        Expr::Binary(op, left, right) => {
            for left in perturbed(left, domains) {
                variants.push(left.with(*op, Expr::clone(right)));
            }
            for right in perturbed(right, domains) {
                variants.push(Expr::clone(left).with(*op, right));
            }
        }
        Expr::Select(parts) => {
            for (position, part) in parts.iter().enumerate() {
                for part in perturbed(part, domains) {
                    let mut parts = parts.clone();
                    parts[position] = part;
                    variants.push(Expr::Select(parts));
                }
            }
        }
    }
    let is_inexact = match expr {
        Expr::Unary(op, _) => op.is_approximate(),
        _ => matches!(expr, Expr::Binary(Add | Sub | Mul | Div | Pow | Atan2, ..)),
    };
    if is_inexact && matches!(expr.check(domains), Ok(Domain::Float)) {
        variants.push(expr.clone() * (1.0 - OPERATION_ERROR));
        variants.push(expr.clone() * (1.0 + OPERATION_ERROR));
    }
    variants
}

/// Whether the operator rounds a float to a whole number.
fn rounds(op: &Op) -> bool {
    match op {
        Op::Map(expr) => {
            let mut found = false;
            expr.visit(&mut |part| {
                found |= matches!(
                    part,
                    Expr::Unary(Round | RoundEven | Floor | Ceil | ToInt | ToWide, _)
                );
            });
            found
        }
        _ => op
            .bodies()
            .iter()
            .any(|Body(body)| body.node_ids().any(|id| rounds(&body.node(id).op))),
    }
}

/// The values in which a rounding error can cause a large jump within `runs` runs. They depend on
/// a step that rounds, compares or ranks floats that an earlier step computed.
pub fn discontinuous_values(graph: &Graph, runs: usize) -> HashSet<Value> {
    // The floats that may carry a rounding error.
    let mut inexact = HashSet::new();
    let mut discontinuous = HashSet::new();
    for _ in 0..runs {
        for (state, next) in graph.states() {
            for set in [&mut inexact, &mut discontinuous] {
                if set.contains(&next) {
                    set.insert(state);
                }
            }
        }
        for id in graph.schedule() {
            let op = &graph.node(id).op;
            let operands = graph.operands(id);
            let reads_inexact = operands.iter().any(|value| inexact.contains(value));
            let reads_discontinuous = operands.iter().any(|value| discontinuous.contains(value));
            let rounds_own_floats = !op.bodies().is_empty() && rounds(op);
            let only_moves = matches!(
                op,
                Op::View(_) | Op::RangedView(_) | Op::Concat { .. } | Op::Border { .. }
            );
            let computes = op.is_step() && !only_moves;
            for value in graph.results(id) {
                let is_float = graph.ty(value).element.is_float();
                if is_float && (computes || reads_inexact) {
                    inexact.insert(value);
                }
                if reads_discontinuous
                    || rounds_own_floats
                    || (reads_inexact && (!is_float || rounds(op)))
                {
                    discontinuous.insert(value);
                }
            }
        }
    }
    discontinuous
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;

    use super::*;

    #[test]
    fn only_what_follows_the_rounding_of_a_computed_float_is_discontinuous() {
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
        let outputs = |runs| -> Vec<bool> {
            let discontinuous = discontinuous_values(&graph, runs);
            let outputs = graph.outputs();
            outputs
                .iter()
                .map(|(_, value)| discontinuous.contains(value))
                .collect()
        };
        assert_eq!(outputs(1), [false, false, true, false]);
        assert_eq!(outputs(2), [false, false, true, true]);
    }
}
