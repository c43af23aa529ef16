//! Compares what a back end computed with the evaluator.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use nnbake_compiler::eval::evaluate_node;
use nnbake_compiler::extension::Constant;
use nnbake_compiler::ir::{Data, Graph, NodeId, Op, TensorType, Value};

use super::rounding;

/// The numerical contract for floats, as a share of a tensor's largest magnitude.
pub const TOLERANCE: f64 = 1e-4;

/// The results of steps.
pub type Trace = HashMap<Value, Data>;

/// How far two tensors are apart.
pub struct Gap {
    /// For each element. It is infinite for a NaN, and `None` where the expected one is not finite, and so unspecified.
    sizes: Vec<Option<f64>>,
    /// The largest magnitude of a tensor of floats.
    magnitude: Option<f64>,
}

pub fn is_finite(data: &Data, ty: &TensorType) -> bool {
    !data
        .numbers(ty.element)
        .iter()
        .any(|number| matches!(number, Constant::Float(real) if !real.is_finite()))
}

impl Gap {
    pub fn between(found: &Data, expected: &Data, ty: &TensorType) -> Self {
        let (found, expected) = (found.numbers(ty.element), expected.numbers(ty.element));
        let size = |pair| match pair {
            (&Constant::Int(found), &Constant::Int(expected)) => Some(found.abs_diff(expected) as f64),
            (&Constant::Float(found), &Constant::Float(expected)) if expected.is_finite() => {
                Some(if found.is_nan() { f64::INFINITY } else { (found - expected).abs() })
            }
            _ => None,
        };
        let magnitude = |number: &Constant| match number {
            Constant::Float(real) if real.is_finite() => Some(real.abs()),
            _ => None,
        };
        Self {
            sizes: found.iter().zip(&expected).map(size).collect(),
            magnitude: expected.iter().filter_map(magnitude).reduce(f64::max),
        }
    }

    /// The elements that are further apart than this share of the largest float, or at all if they are integers.
    fn beyond(&self, share: f64) -> impl Iterator<Item = (usize, f64)> {
        let limit = self.magnitude.map_or(0.0, |magnitude| share * magnitude);
        self.sizes.iter().enumerate().filter_map(move |(at, size)| Some((at, size.filter(|&it| it > limit)?)))
    }

    pub fn exceeds(&self, share: f64) -> bool {
        self.beyond(share).next().is_some()
    }

    pub fn summary(&self) -> String {
        let summary = match (self.sizes.iter().flatten().copied().reduce(f64::max), self.magnitude) {
            (None, _) => return "not comparable, since it is infinite or NaN".to_owned(),
            (Some(0.0), _) => "equal".to_owned(),
            (Some(size), Some(magnitude)) => format!("off by {:.1e} of the largest value", size / magnitude),
            (Some(size), None) => format!("off by up to {size}"),
        };
        match self.sizes.iter().filter(|size| size.is_none()).count() {
            0 => summary,
            count => format!("{summary}, apart from {count} infinite or NaN elements"),
        }
    }
}

/// What became of a step that is not wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Agrees,
    /// It is past the tolerance, by no more than the last bits of floats explain.
    Magnifies,
    /// It agrees where the evaluator's result is finite, which is not everywhere.
    NotFinite,
    /// It differs, as it may near an operand that is not finite.
    Spreads,
    Extension,
}

/// Evaluates each step on the operands that the back end had, so that no error carries over. A step without a result
/// in `trace` is checked along with its reader. Fails at the first that differs.
pub fn layers(graph: &Graph, steps: &[NodeId], inputs: &[Vec<u8>], trace: &Trace) -> Result<Vec<Outcome>> {
    let given = graph.inputs().into_iter().zip(inputs).map(|((_, value), bytes)| (value, Data::new(bytes)));
    let states = graph.states().into_iter().map(|(state, _)| (state, graph.initial(state).clone()));
    let mut known: Trace = given.chain(states).chain(trace.clone()).collect();
    let mut unsure = HashSet::new();
    let check = |(index, &id): (usize, &NodeId)| {
        let (node, operands, mut outcome) = (graph.node(id), graph.operands(id), Outcome::Agrees);
        if matches!(node.op, Op::Extension(_)) {
            return Ok(Outcome::Extension);
        }
        let origins = || operands.iter().map(|&operand| graph.origin(operand));
        let data: Vec<_> =
            origins().map(|it| graph.constant(it).unwrap_or_else(|| &known[&it]).clone()).collect();
        let data = Vec::from_iter(&data);
        // An infinity or a NaN may spread further than in the evaluator, unless each element stands alone.
        let mixes =
            matches!(node.op, Op::Conv(_) | Op::MatMul(_) | Op::Pool(_) | Op::Softmax(_) | Op::Fold(_));
        let spreads = origins().any(|it| unsure.contains(&it))
            || (mixes && operands.iter().zip(&data).any(|(&it, data)| !is_finite(data, graph.ty(it))));
        for (value, expected) in graph.results(id).zip(evaluate_node(graph, id, &data)?) {
            let Some(found) = trace.get(&value) else {
                known.insert(value, expected);
                unsure.extend(spreads.then_some(value));
                continue;
            };
            let gap = Gap::between(found, &expected, graph.ty(value));
            if gap.sizes.contains(&None) {
                outcome = Outcome::NotFinite;
            }
            if !gap.exceeds(TOLERANCE) {
                continue;
            }
            if spreads {
                return Ok(Outcome::Spreads);
            }
            let slack = rounding::slack(graph, value, &data, &expected)?;
            if let Some((at, _)) = gap.beyond(TOLERANCE).find(|&(at, size)| size > slack[at]) {
                let [found, expected] =
                    [found, &expected].map(|it| it.numbers(graph.ty(value).element).swap_remove(at));
                bail!(
                    "step {index}, {} {:?}, differs: element {at} is {found}, and the evaluator gives {expected}",
                    node.op.name(),
                    node.name
                );
            }
            outcome = outcome.max(Outcome::Magnifies);
        }
        Ok(outcome)
    };
    steps.iter().enumerate().map(check).collect()
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;

    use super::Outcome::{Agrees, Magnifies, NotFinite, Spreads};
    use super::*;

    /// `results` are those of the last steps.
    fn outcomes(text: &str, input: [f32; 2], results: &[Data]) -> Result<Vec<Outcome>, String> {
        let graph = parse(text).unwrap();
        let steps: Vec<_> = graph.schedule().into_iter().filter(|&id| graph.node(id).op.is_step()).collect();
        let trace = steps.iter().rev().map(|&id| id.into()).zip(results.iter().rev().cloned()).collect();
        layers(&graph, &steps, &[Data::new(&input).bytes().to_vec()], &trace)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_first_layer_that_differs_is_named_and_no_later_one() {
        let text = "%x: f32[2] = input
            %a: f32[2] = map %x { x0 * 2.0 }
            %b: f32[2] = map %a { x0 + 1.0 }
            %c: i32[2] = map %b { int(x0) }
            %d: i32[2] = map %c { x0 * 3 }
            output %d";
        let outcome = |b: [f32; 2], c: [i32; 2], d: [i32; 2]| {
            outcomes(text, [1.0, 2.0], &[Data::new(&b), Data::new(&c), Data::new(&d)])
        };
        assert_eq!(outcome([3.0, 4.9999], [3, 4], [9, 12]), Ok(vec![Agrees; 4]));
        let complaint = "step 1, map \"b\", differs: element 1 is 6.0, and the evaluator gives 5.0";
        assert_eq!(outcome([3.0, 6.0], [3, 6], [0, 0]).unwrap_err(), complaint);
        assert!(outcome([f32::NAN, 5.0], [0, 5], [0, 15]).unwrap_err().starts_with("step 1"));
        assert!(outcome([3.0, 5.0], [3, 5], [9, 16]).unwrap_err().starts_with("step 3"));
    }

    #[test]
    fn only_ties_cancelling_terms_and_infinities_excuse_a_difference() {
        let (floats, integers) = (Data::new::<f32>, Data::new::<i32>);
        for (step, input, found, expected) in [
            ("i32[2] = map %x { less(x0, 0.5) }", [0.5, 0.75], integers(&[1, 0]), None),
            ("i32[2] = map %x { less(x0 * 2.0, 0.5) }", [0.25, 0.75], integers(&[0, 1]), None),
            ("i32[1] = top_k %x", [1.0, 2.0], integers(&[0]), None),
            ("i32[2] = map %x { int(x0) }", [1.0, 2.0], integers(&[1, 1]), None),
            ("i32[2] = map %x { int(round(x0 / 0.5)) }", [0.25, 1.0], integers(&[1, 3]), None),
            ("i32[2] = map %x { int(round(x0 / 0.5)) }", [0.25, 1.0], integers(&[0, 2]), Some(Magnifies)),
            ("f32[2] = map %x { logistic(x0) - 0.5 }", [0.0, 1e-4], floats(&[6e-8, 2.5e-5]), Some(Magnifies)),
            ("f32[2] = map %x { logistic(x0) - 0.5 }", [0.0, 1e-4], floats(&[0.0, 5e-5]), None),
            ("f32[2] = map %x { log(x0) }", [-1.0, 1.0], floats(&[7.0, 0.0]), Some(NotFinite)),
            ("f32[2] = map %x { log(x0) }", [-1.0, 1.0], floats(&[7.0, 1.0]), None),
            ("f32[2] = softmax %x", [f32::NEG_INFINITY, 1.0], floats(&[f32::NAN; 2]), Some(Spreads)),
        ] {
            let outcomes = outcomes(&format!("%x: f32[2] = input\n%y: {step}\noutput %y"), input, &[found]);
            assert_eq!(outcomes.ok(), expected.map(|it| vec![it]), "{step}");
        }
    }
}
