//! Compares each step of a back end with the evaluator.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use nnbake_compiler::eval::evaluate_node;
use nnbake_compiler::extension::Constant;
use nnbake_compiler::ir::{Data, Graph, NodeId, Op, TensorType, Value};
use nnbake_compiler::trained::is_trained_layer;

use super::difference::{Difference, MAX_ACCUMULATED_ERROR, TOLERANCE, finite_elements};
use super::rounding;

/// What a back end did in one run.
#[derive(Default)]
pub struct Trace {
    /// The nodes of each step.
    pub steps: Vec<Vec<NodeId>>,
    /// A node without a result here, such as a fused one, is checked along with its reader.
    pub results: HashMap<Value, Data>,
    /// The nodes whose error, or *noise*, is only small relative to their largest result. Those
    /// that use Winograd's algorithm are.
    pub noisy: HashSet<NodeId>,
    /// The nodes that ran as shaders, which may assume that floats are finite.
    pub shaders: HashSet<NodeId>,
}

/// How a step that is not wrong compares with the evaluator, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepVerdict {
    Agrees,
    /// It is past the tolerance, but by no more than rounding within the step explains.
    WithinRounding,
    /// It differs where an infinity or a NaN leaves its result unspecified.
    Unspecified,
    /// The evaluator cannot run it.
    Extension,
}

/// Evaluates each step on the operands that the back end had, so that no error carries over. Fails
/// at the first step that differs.
pub fn check(graph: &Graph, inputs: &[Vec<u8>], trace: &Trace) -> Result<Vec<StepVerdict>> {
    let mut checker = Checker::new(graph, inputs, trace);
    let mut verdicts = Vec::new();
    for (step, nodes) in trace.steps.iter().enumerate() {
        let mut worst = StepVerdict::Agrees;
        for &id in nodes {
            worst = worst.max(checker.check_node(step, id)?);
        }
        verdicts.push(worst);
    }
    Ok(verdicts)
}

/// For each output, whether it depends on a step whose verdict is not `Agrees`.
pub fn excused_outputs(
    graph: &Graph,
    steps: &[Vec<NodeId>],
    verdicts: &[StepVerdict],
) -> Vec<bool> {
    let mut pending = Vec::new();
    for (nodes, &verdict) in steps.iter().zip(verdicts) {
        if verdict != StepVerdict::Agrees {
            pending.extend(nodes.iter().flat_map(|&id| graph.results(id)));
        }
    }
    let mut state_updated_by = HashMap::new();
    for (state, next) in graph.states() {
        state_updated_by.insert(next, state);
    }
    let mut excused = HashSet::new();
    while let Some(value) = pending.pop() {
        if excused.insert(value) {
            for (reader, _) in graph.uses(value) {
                pending.extend(graph.results(reader));
            }
            pending.extend(state_updated_by.get(&value));
        }
    }
    let outputs = graph.outputs();
    outputs
        .iter()
        .map(|(_, value)| excused.contains(value))
        .collect()
}

struct Checker<'a> {
    graph: &'a Graph,
    trace: &'a Trace,
    /// The back end's values, and the evaluator's where the trace has none.
    known: HashMap<Value, Data>,
    /// The values that the trace lacks, and in which the back end may have spread an infinity or a
    /// NaN further than the evaluator.
    unspecified: HashSet<Value>,
    /// The exact results of noisy nodes, and the values that follow from those.
    without_noise: HashMap<Value, Data>,
}

impl<'a> Checker<'a> {
    fn new(graph: &'a Graph, inputs: &[Vec<u8>], trace: &'a Trace) -> Self {
        let mut known = HashMap::new();
        for ((_, value), bytes) in graph.inputs().into_iter().zip(inputs) {
            known.insert(value, Data::new(bytes));
        }
        for (state, _) in graph.states() {
            known.insert(state, graph.initial(state).clone());
        }
        known.extend(trace.results.clone());
        Self {
            graph,
            trace,
            known,
            unspecified: HashSet::new(),
            without_noise: HashMap::new(),
        }
    }

    fn check_node(&mut self, step: usize, id: NodeId) -> Result<StepVerdict> {
        let node = self.graph.node(id);
        if matches!(node.op, Op::Extension(_)) {
            return Ok(StepVerdict::Extension);
        }
        let label = format!("step {step}, {} {:?},", node.op.name(), node.name);
        let verdict = self.compare(id, &label)?;
        if verdict != StepVerdict::Unspecified {
            self.track_noise(id, &label)?;
        }
        Ok(verdict)
    }

    /// The node's operands, with aliases resolved.
    fn origins(&self, id: NodeId) -> Vec<Value> {
        let operands = self.graph.operands(id);
        operands
            .into_iter()
            .map(|operand| self.graph.origin(operand))
            .collect()
    }

    fn data(&self, origin: Value) -> &Data {
        self.graph
            .constant(origin)
            .unwrap_or_else(|| &self.known[&origin])
    }

    /// Whether an infinity or a NaN may reach other elements of the result than in the evaluator.
    fn may_spread_non_finite(&self, id: NodeId) -> bool {
        let origins = self.origins(id);
        if origins
            .iter()
            .any(|origin| self.unspecified.contains(origin))
        {
            return true;
        }
        let has_non_finite = |&origin: &Value| {
            finite_elements(self.data(origin), self.graph.ty(origin)).contains(&false)
        };
        if self.trace.shaders.contains(&id) {
            return origins.iter().any(has_non_finite);
        }
        match (&self.graph.node(id).op, &origins[..]) {
            // A kernel also multiplies by zeros that pad the input or the weights. It adds the bias
            // and the residual as the evaluator does.
            (Op::Conv(_) | Op::MatMul(_), [input, weights, ..]) => {
                has_non_finite(input) || has_non_finite(weights)
            }
            (Op::BlockMatMul, [input, _, scales, ..]) => {
                has_non_finite(input) || has_non_finite(scales)
            }
            // A kernel need not read a hidden key or its value.
            (Op::Attention(_), [queries, keys, values, ..]) => {
                [queries, keys, values].into_iter().any(has_non_finite)
            }
            _ => false,
        }
    }

    /// Compares the node's results with the evaluator's. An error starts with `label`.
    fn compare(&mut self, id: NodeId, label: &str) -> Result<StepVerdict> {
        let graph = self.graph;
        let origins = self.origins(id);
        let operands: Vec<_> = origins
            .iter()
            .map(|&origin| self.data(origin).clone())
            .collect();
        let operands = Vec::from_iter(&operands);
        let expected_results = evaluate_node(graph, id, &operands)?;
        let mut verdict = StepVerdict::Agrees;
        for (value, expected) in graph.results(id).zip(expected_results) {
            let ty = graph.ty(value);
            if self.trace.noisy.contains(&id) {
                self.without_noise.insert(value, expected.clone());
            }
            let Some(found) = self.trace.results.get(&value) else {
                if self.may_spread_non_finite(id) {
                    self.unspecified.insert(value);
                }
                self.known.insert(value, expected);
                continue;
            };
            let difference = Difference::between(found, &expected, ty);
            if !difference.exceeds(TOLERANCE) {
                continue;
            }
            if self.may_spread_non_finite(id) {
                return Ok(StepVerdict::Unspecified);
            }
            let is_finite = finite_elements(&expected, ty);
            let allowances = rounding::allowances(graph, value, &operands, &expected)?;
            for (index, error) in difference.errors_above(TOLERANCE) {
                if !is_finite[index] && self.trace.shaders.contains(&id) {
                    verdict = StepVerdict::Unspecified;
                } else if error <= allowances[index] {
                    verdict = verdict.max(StepVerdict::WithinRounding);
                } else {
                    let found = element(found, ty, index);
                    let expected = element(&expected, ty, index);
                    bail!(
                        "{label} differs: element {index} is {found}, and the evaluator gives {expected}"
                    );
                }
            }
        }
        Ok(verdict)
    }

    /// A node may be right on its own operands, and still magnify their noise. So the nodes between
    /// a noisy one and the next trained layer are evaluated again, on operands without the noise.
    fn track_noise(&mut self, id: NodeId, label: &str) -> Result<()> {
        let graph = self.graph;
        let origins = self.origins(id);
        let reads_noise = origins
            .iter()
            .any(|origin| self.without_noise.contains_key(origin));
        if !reads_noise || self.trace.noisy.contains(&id) || is_trained_layer(graph, id) {
            return Ok(());
        }
        let exact = |origin| {
            self.without_noise
                .get(&origin)
                .unwrap_or_else(|| self.data(origin))
        };
        let operands: Vec<_> = origins.into_iter().map(exact).collect();
        let expected_results = evaluate_node(graph, id, &operands)?;
        for (value, expected) in graph.results(id).zip(expected_results) {
            if let Some(found) = self.trace.results.get(&value) {
                let ty = graph.ty(value);
                let difference = Difference::between(found, &expected, ty);
                if let Some((index, _)) = difference.errors_above(MAX_ACCUMULATED_ERROR).next() {
                    let found = element(found, ty, index);
                    let expected = element(&expected, ty, index);
                    bail!(
                        "{label} magnifies an earlier layer's error: element {index} is {found}, \
                         and should be {expected}"
                    );
                }
            }
            self.without_noise.insert(value, expected);
        }
        Ok(())
    }
}

fn element(data: &Data, ty: &TensorType, index: usize) -> Constant {
    data.numbers(ty.element).swap_remove(index)
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;

    use super::StepVerdict::{Agrees, Unspecified, WithinRounding};
    use super::*;

    /// `results` are those of the last steps.
    fn trace(graph: &Graph, results: &[Data]) -> Trace {
        let mut steps = graph.schedule();
        steps.retain(|&id| graph.node(id).op.is_step());
        let last_steps = &steps[steps.len() - results.len()..];
        let values = last_steps.iter().map(|&id| id.into());
        let results = values.zip(results.iter().cloned()).collect();
        Trace {
            steps: steps.into_iter().map(|id| vec![id]).collect(),
            results,
            ..Trace::default()
        }
    }

    fn verdicts(graph: &Graph, input: [f32; 2], trace: &Trace) -> Result<Vec<StepVerdict>, String> {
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
        let verdict = |b: [f32; 2], c: [i32; 2], d: [i32; 2]| {
            verdicts(
                &graph,
                [1.0, 2.0],
                &trace(&graph, &[floats(&b), integers(&c), integers(&d)]),
            )
        };
        assert_eq!(verdict([3.0, 4.9999], [3, 4], [9, 12]), Ok(vec![Agrees; 4]));
        let complaint = "step 1, map \"b\", differs: element 1 is 6.0, and the evaluator gives 5.0";
        assert_eq!(verdict([3.0, 6.0], [3, 6], [0, 0]).unwrap_err(), complaint);
        assert!(
            verdict([f32::NAN, 5.0], [0, 5], [0, 15])
                .unwrap_err()
                .starts_with("step 1")
        );
        assert!(
            verdict([3.0, 5.0], [3, 5], [9, 16])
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
                Some(WithinRounding),
            ),
            (
                "f32[2] = map %x { logistic(x0) - 0.5 }",
                [0.0, 1e-4],
                floats(&[6e-8, 2.5e-5]),
                Some(WithinRounding),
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
                Some(WithinRounding),
            ),
            (
                "f32[2] = matmul %x, %w, %b",
                [-1.0, 1.0],
                floats(&[0.0, 1.001e-4]),
                None,
            ),
        ] {
            let graph = one_step(step);
            let verdicts = verdicts(&graph, input, &trace(&graph, &[found]));
            assert_eq!(
                verdicts.ok(),
                expected.map(|verdict| vec![verdict]),
                "{step}"
            );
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
                verdicts(&graph, input, &trace).ok(),
                on_cpu.map(|verdict| vec![verdict]),
                "{step} {found:?}"
            );
            trace.shaders.extend(trace.steps.concat());
            assert_eq!(
                verdicts(&graph, input, &trace).ok(),
                on_gpu.map(|verdict| vec![verdict]),
                "{step} {found:?}"
            );
        }
    }

    #[test]
    fn a_transformers_steps_are_excused_only_where_they_cancel() {
        let text = |step: &str| {
            format!(
                "%x: f32[2] = input
                %ones: f32[2] = const values=[1, 1]
                %zeros: f32[2] = const values=[0, 0]
                %nibbles: u8[2,1,8] = const values=[153, 0, 0, 0, 0, 0, 0, 0, 153, 0, 0, 0, 0, 0, 0, 0]
                %scales: f32[2,1] = const values=[1, -1]
                %zero_points: f32[2,1] = const values=[8, 8]
                %y: {step}
                output %y"
            )
        };
        let norm = "f32[2] = norm %x, %ones, %zeros epsilon=1.0";
        let attention = "f32[2,1] = attention %ones, %ones, %x query_axis=0 keys=2 depth=1 \
            strides=[[1,0],[1,0],[1,0]]";
        let product = "f32[2] = block_matmul %x, %nibbles, %scales, %zero_points, %zeros";
        for (step, input, found, expected) in [
            (norm, [1000.0, 1000.0], [1e-3, 1e-3], Some(WithinRounding)),
            (norm, [1000.0, 1000.0], [1e-2, 0.0], None),
            (norm, [1.0, 1.0], [1e-3, 1e-3], None),
            (attention, [-1.0, 1.0], [1e-6, -1e-6], Some(WithinRounding)),
            (attention, [-1.0, 1.0], [0.0, 1e-5], None),
            (attention, [1.0, 3.0], [2.0, 2.001], None),
            (product, [-1.0, 1.0], [1e-6, 1e-6], Some(WithinRounding)),
            (product, [-1.0, 1.0], [0.0, 1e-4], None),
        ] {
            let graph = parse(&text(step)).unwrap();
            let verdicts = verdicts(&graph, input, &trace(&graph, &[floats(&found)]));
            assert_eq!(
                verdicts.ok(),
                expected.map(|verdict| vec![verdict]),
                "{step} {found:?}"
            );
        }
    }

    #[test]
    fn noise_that_a_later_step_magnifies_is_a_fault() {
        let text = "%x: f32[2] = input
            %w: f32[2,2] = const values=[1, 0, 0, 1]
            %b: f32[2] = const values=[0, 0]
            %counts: f32[2] = matmul %x, %w, %b
            %copy: f32[2] = view %counts strides=[1]
            %y: i32[2] = map %copy { int(x0) }
            output %y";
        let graph = parse(text).unwrap();
        let verdict = |count: f32| {
            let counts = floats(&[0.0, count]);
            let mut trace = trace(
                &graph,
                &[counts.clone(), counts, integers(&[0, count as i32])],
            );
            trace.noisy.insert(trace.steps[0][0]);
            verdicts(&graph, [0.0, 72.0], &trace)
        };
        assert_eq!(verdict(72.00001), Ok(vec![Agrees; 3]));
        let complaint = "step 2, map \"y\", magnifies an earlier layer's error: element 1 is 71, and should be 72";
        assert_eq!(verdict(71.99999).unwrap_err(), complaint);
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
            excused_outputs(&graph, &steps, &[WithinRounding, Agrees, Agrees]),
            [false, true]
        );
    }
}
