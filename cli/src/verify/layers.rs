//! Compares each step of a back end with the evaluator.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use nnbake_compiler::eval::evaluate_node;
use nnbake_compiler::ir::{Data, Graph, NodeId, Op, Value};
use nnbake_compiler::trained::is_trained_layer;

use super::gap::{Gap, HOPELESS, TOLERANCE, finite_elements};
use super::rounding;

/// What a back end did in one run.
#[derive(Default)]
pub struct Trace {
    /// The nodes of each.
    pub steps: Vec<Vec<NodeId>>,
    /// A node without a result here is checked along with its reader.
    pub results: HashMap<Value, Data>,
    /// The steps whose error is only small beside their largest result, as that of Winograd's algorithm is.
    pub noisy: HashSet<NodeId>,
    /// The steps that ran as shaders, which may assume that floats are finite.
    pub shaders: HashSet<NodeId>,
}

/// What became of a step that is not wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Agrees,
    /// It is past the tolerance, by no more than the last bits of floats explain.
    Magnifies,
    /// It differs where an infinity or a NaN leaves its result unspecified.
    Unspecified,
    Extension,
}

/// Evaluates each step on the operands that the back end had, so that no error carries over. Fails at the first that
/// differs.
pub fn check(graph: &Graph, inputs: &[Vec<u8>], trace: &Trace) -> Result<Vec<Outcome>> {
    let given = graph
        .inputs()
        .into_iter()
        .zip(inputs)
        .map(|((_, value), bytes)| (value, Data::new(bytes)));
    let states = graph
        .states()
        .into_iter()
        .map(|(state, _)| (state, graph.initial(state).clone()));
    let mut checker = Checker {
        graph,
        trace,
        known: given.chain(states).chain(trace.results.clone()).collect(),
        unspecified: HashSet::new(),
        without_noise: HashMap::new(),
    };
    let mut check_node = |index: usize, id: NodeId| -> Result<Outcome> {
        let node = graph.node(id);
        if matches!(node.op, Op::Extension(_)) {
            return Ok(Outcome::Extension);
        }
        let step = format!("step {index}, {} {:?},", node.op.name(), node.name);
        let outcome = checker.compare(id, &step)?;
        if outcome != Outcome::Unspecified {
            checker.follow_noise(id, &step)?;
        }
        Ok(outcome)
    };
    let check_step = |(index, nodes): (usize, &Vec<NodeId>)| {
        nodes.iter().try_fold(Outcome::Agrees, |worst, &id| {
            Ok(worst.max(check_node(index, id)?))
        })
    };
    trace.steps.iter().enumerate().map(check_step).collect()
}

/// For each output, whether it follows a step that used an allowance.
pub fn excused_outputs(graph: &Graph, steps: &[Vec<NodeId>], outcomes: &[Outcome]) -> Vec<bool> {
    let with_allowance = steps
        .iter()
        .zip(outcomes)
        .filter(|&(_, &outcome)| outcome != Outcome::Agrees);
    let mut pending: Vec<_> = with_allowance
        .flat_map(|(nodes, _)| nodes)
        .flat_map(|&id| graph.results(id))
        .collect();
    let states: HashMap<_, _> = graph
        .states()
        .into_iter()
        .map(|(state, next)| (next, state))
        .collect();
    let mut excused = HashSet::new();
    while let Some(value) = pending.pop() {
        if excused.insert(value) {
            pending.extend(
                graph
                    .uses(value)
                    .flat_map(|(reader, _)| graph.results(reader)),
            );
            pending.extend(states.get(&value));
        }
    }
    graph
        .outputs()
        .iter()
        .map(|(_, value)| excused.contains(value))
        .collect()
}

struct Checker<'a> {
    graph: &'a Graph,
    trace: &'a Trace,
    /// The back end's values, and the evaluator's where the trace has none.
    known: HashMap<Value, Data>,
    /// Those of the latter in which the back end may have spread an infinity or a NaN.
    unspecified: HashSet<Value>,
    /// What the results of noisy steps would be without the noise, and so would what follows from them.
    without_noise: HashMap<Value, Data>,
}

impl Checker<'_> {
    fn origins(&self, id: NodeId) -> Vec<Value> {
        self.graph
            .operands(id)
            .into_iter()
            .map(|operand| self.graph.origin(operand))
            .collect()
    }

    fn data(&self, origin: Value) -> Data {
        self.graph
            .constant(origin)
            .unwrap_or_else(|| &self.known[&origin])
            .clone()
    }

    /// Whether an infinity or a NaN may reach other results than in the evaluator. A layer multiplies its input by
    /// padding and by its neighbours' weights too, but adds its residual as it is.
    fn may_spread(&self, id: NodeId) -> bool {
        let origins = self.origins(id);
        let is_finite = |&origin: &Value| {
            !finite_elements(&self.data(origin), self.graph.ty(origin)).contains(&false)
        };
        let mixed = match self.graph.node(id).op {
            _ if self.trace.shaders.contains(&id) => &origins[..],
            Op::Conv(_) | Op::MatMul(_) => &origins[..2],
            _ => &[],
        };
        origins
            .iter()
            .any(|origin| self.unspecified.contains(origin))
            || !mixed.iter().all(is_finite)
    }

    fn compare(&mut self, id: NodeId, step: &str) -> Result<Outcome> {
        let graph = self.graph;
        let operands: Vec<_> = self
            .origins(id)
            .into_iter()
            .map(|origin| self.data(origin))
            .collect();
        let operands = Vec::from_iter(&operands);
        let mut outcome = Outcome::Agrees;
        for (value, expected) in graph.results(id).zip(evaluate_node(graph, id, &operands)?) {
            let ty = graph.ty(value);
            if self.trace.noisy.contains(&id) {
                self.without_noise.insert(value, expected.clone());
            }
            let Some(found) = self.trace.results.get(&value) else {
                self.unspecified
                    .extend(self.may_spread(id).then_some(value));
                self.known.insert(value, expected);
                continue;
            };
            let gap = Gap::between(found, &expected, ty);
            if !gap.exceeds(TOLERANCE) {
                continue;
            }
            if self.may_spread(id) {
                return Ok(Outcome::Unspecified);
            }
            let is_finite = finite_elements(&expected, ty);
            let slack = rounding::slack(graph, value, &operands, &expected)?;
            for (at, size) in gap.beyond(TOLERANCE) {
                if !is_finite[at] && self.trace.shaders.contains(&id) {
                    outcome = Outcome::Unspecified;
                } else if size <= slack[at] {
                    outcome = outcome.max(Outcome::Magnifies);
                } else {
                    let [found, expected] =
                        [found, &expected].map(|it| it.numbers(ty.element).swap_remove(at));
                    bail!(
                        "{step} differs: element {at} is {found}, and the evaluator gives {expected}"
                    );
                }
            }
        }
        Ok(outcome)
    }

    /// Each step may be right on its own operands while it blows up their noise. So the steps between a noisy one and the
    /// next trained layer are evaluated again, without it.
    fn follow_noise(&mut self, id: NodeId, step: &str) -> Result<()> {
        let graph = self.graph;
        let origins = self.origins(id);
        if self.trace.noisy.contains(&id)
            || is_trained_layer(graph, id)
            || !origins
                .iter()
                .any(|origin| self.without_noise.contains_key(origin))
        {
            return Ok(());
        }
        let clean = |origin| {
            self.without_noise
                .get(&origin)
                .cloned()
                .unwrap_or_else(|| self.data(origin))
        };
        let operands: Vec<_> = origins.into_iter().map(clean).collect();
        for (value, expected) in
            graph
                .results(id)
                .zip(evaluate_node(graph, id, &Vec::from_iter(&operands))?)
        {
            let ty = graph.ty(value);
            if let Some(found) = self.trace.results.get(&value)
                && let Some((at, _)) = Gap::between(found, &expected, ty).beyond(HOPELESS).next()
            {
                let [found, expected] =
                    [found, &expected].map(|it| it.numbers(ty.element).swap_remove(at));
                bail!(
                    "{step} magnifies an earlier layer's error: element {at} is {found}, and should be {expected}"
                );
            }
            self.without_noise.insert(value, expected);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;

    use super::Outcome::{Agrees, Magnifies, Unspecified};
    use super::*;

    /// `results` are those of the last steps.
    fn trace(graph: &Graph, results: &[Data]) -> Trace {
        let steps: Vec<_> = graph
            .schedule()
            .into_iter()
            .filter(|&id| graph.node(id).op.is_step())
            .collect();
        let results = steps
            .iter()
            .rev()
            .map(|&id| id.into())
            .zip(results.iter().rev().cloned())
            .collect();
        Trace {
            steps: steps.into_iter().map(|id| vec![id]).collect(),
            results,
            ..Trace::default()
        }
    }

    fn outcomes(graph: &Graph, input: [f32; 2], trace: &Trace) -> Result<Vec<Outcome>, String> {
        check(graph, &[Data::new(&input).bytes().to_vec()], trace)
            .map_err(|error| error.to_string())
    }

    fn floats(values: &[f32]) -> Data {
        Data::new(values)
    }

    fn integers(values: &[i32]) -> Data {
        Data::new(values)
    }

    fn one_step(step: &str) -> Graph {
        let constants =
            "%w: f32[2,2] = const values=[1, 1, 0, 1e-4]\n%b: f32[2] = const values=[0, 0]";
        parse(&format!(
            "%x: f32[2] = input\n{constants}\n%y: {step}\noutput %y"
        ))
        .unwrap()
    }

    #[test]
    fn the_first_layer_that_differs_is_named_and_no_later_one() {
        let text = "%x: f32[2] = input
            %a: f32[2] = map %x { x0 * 2.0 }
            %b: f32[2] = map %a { x0 + 1.0 }
            %c: i32[2] = map %b { int(x0) }
            %d: i32[2] = map %c { x0 * 3 }
            output %d";
        let graph = parse(text).unwrap();
        let outcome = |b: [f32; 2], c: [i32; 2], d: [i32; 2]| {
            outcomes(
                &graph,
                [1.0, 2.0],
                &trace(&graph, &[floats(&b), integers(&c), integers(&d)]),
            )
        };
        assert_eq!(outcome([3.0, 4.9999], [3, 4], [9, 12]), Ok(vec![Agrees; 4]));
        let complaint = "step 1, map \"b\", differs: element 1 is 6.0, and the evaluator gives 5.0";
        assert_eq!(outcome([3.0, 6.0], [3, 6], [0, 0]).unwrap_err(), complaint);
        assert!(
            outcome([f32::NAN, 5.0], [0, 5], [0, 15])
                .unwrap_err()
                .starts_with("step 1")
        );
        assert!(
            outcome([3.0, 5.0], [3, 5], [9, 16])
                .unwrap_err()
                .starts_with("step 3")
        );
    }

    #[test]
    fn only_ties_and_cancelling_terms_excuse_a_difference() {
        for (step, input, found, expected) in [
            (
                "i32[2] = map %x { less(x0, 0.5) }",
                [0.5, 0.75],
                integers(&[1, 0]),
                None,
            ),
            (
                "i32[2] = map %x { less(x0 * 2.0, 0.5) }",
                [0.25, 0.75],
                integers(&[0, 1]),
                None,
            ),
            ("i32[1] = top_k %x", [1.0, 2.0], integers(&[0]), None),
            (
                "i32[2] = map %x { int(x0) }",
                [1.0, 2.0],
                integers(&[1, 1]),
                None,
            ),
            (
                "i32[2] = map %x { int(round(x0 / 0.5)) }",
                [0.25, 1.0],
                integers(&[1, 3]),
                None,
            ),
            (
                "i32[2] = map %x { int(round(x0 / 0.5)) }",
                [0.25, 1.0],
                integers(&[0, 2]),
                Some(Magnifies),
            ),
            (
                "f32[2] = map %x { logistic(x0) - 0.5 }",
                [0.0, 1e-4],
                floats(&[6e-8, 2.5e-5]),
                Some(Magnifies),
            ),
            (
                "f32[2] = map %x { logistic(x0) - 0.5 }",
                [0.0, 1e-4],
                floats(&[0.0, 5e-5]),
                None,
            ),
            (
                "f32[2] = matmul %x, %w, %b",
                [-1.0, 1.0],
                floats(&[1e-7, 1e-4]),
                Some(Magnifies),
            ),
            (
                "f32[2] = matmul %x, %w, %b",
                [-1.0, 1.0],
                floats(&[0.0, 1.001e-4]),
                None,
            ),
        ] {
            let graph = one_step(step);
            let outcomes = outcomes(&graph, input, &trace(&graph, &[found]));
            assert_eq!(outcomes.ok(), expected.map(|it| vec![it]), "{step}");
        }
    }

    #[test]
    fn infinities_and_nan_have_to_match_but_in_a_product_or_a_shader() {
        const INFINITY: f32 = f32::INFINITY;
        let logarithm = "f32[2] = map %x { log(x0) }";
        for (step, input, found, on_cpu, on_gpu) in [
            (
                logarithm,
                [-1.0, 0.0],
                [f32::NAN, -INFINITY],
                Some(Agrees),
                Some(Agrees),
            ),
            (
                logarithm,
                [1.0, 0.0],
                [0.0, f32::MIN],
                None,
                Some(Unspecified),
            ),
            (logarithm, [-1.0, 1.0], [7.0, 0.0], None, Some(Unspecified)),
            (logarithm, [-1.0, 1.0], [7.0, 1.0], None, None),
            (
                "f32[2] = softmax %x",
                [-INFINITY, 1.0],
                [f32::NAN; 2],
                None,
                Some(Unspecified),
            ),
            (
                "f32[2] = matmul %x, %w, %b",
                [INFINITY, 1.0],
                [INFINITY, 1e-4],
                Some(Unspecified),
                Some(Unspecified),
            ),
        ] {
            let graph = one_step(step);
            let mut trace = trace(&graph, &[floats(&found)]);
            assert_eq!(
                outcomes(&graph, input, &trace).ok(),
                on_cpu.map(|it| vec![it]),
                "{step} {found:?}"
            );
            trace.shaders.extend(trace.steps.concat());
            assert_eq!(
                outcomes(&graph, input, &trace).ok(),
                on_gpu.map(|it| vec![it]),
                "{step} {found:?}"
            );
        }
    }

    #[test]
    fn noise_that_a_later_step_blows_up_is_a_fault() {
        let text = "%x: f32[2] = input
            %w: f32[2,2] = const values=[1, 0, 0, 1]
            %b: f32[2] = const values=[0, 0]
            %counts: f32[2] = matmul %x, %w, %b
            %copy: f32[2] = view %counts strides=[1]
            %y: i32[2] = map %copy { int(x0) }
            output %y";
        let graph = parse(text).unwrap();
        let outcome = |count: f32| {
            let counts = floats(&[0.0, count]);
            let mut trace = trace(
                &graph,
                &[counts.clone(), counts, integers(&[0, count as i32])],
            );
            trace.noisy.insert(trace.steps[0][0]);
            outcomes(&graph, [0.0, 72.0], &trace)
        };
        assert_eq!(outcome(72.00001), Ok(vec![Agrees; 3]));
        let complaint = "step 2, map \"y\", magnifies an earlier layer's error: element 1 is 71, and should be 72";
        assert_eq!(outcome(71.99999).unwrap_err(), complaint);
    }

    #[test]
    fn an_allowance_excuses_only_the_outputs_after_it() {
        let text = "%x: f32[2] = input
            %a: f32[2] = map %x { x0 + 1.0 }
            %b: f32[2] = map %x { x0 + 2.0 }
            %c: f32[2] = map %a { x0 + 3.0 }
            output %b
            output %c";
        let graph = parse(text).unwrap();
        let steps = trace(&graph, &[]).steps;
        assert_eq!(
            excused_outputs(&graph, &steps, &[Magnifies, Agrees, Agrees]),
            [false, true]
        );
    }
}
