//! Compares what a back end computed with the evaluator.

use std::collections::HashMap;

use anyhow::{Result, bail};
use nnbake_compiler::eval::evaluate_node;
use nnbake_compiler::extension::Constant;
use nnbake_compiler::ir::{Data, Domain, Graph, NodeId, Op, TensorType, Value};

/// The numerical contract for floats, as a share of a tensor's largest magnitude.
pub const TOLERANCE: f64 = 1e-4;

/// The results of steps.
pub type Trace = HashMap<Value, Data>;

/// Where two tensors are furthest apart. What is not finite in the expected one is unspecified.
pub struct Gap {
    index: usize,
    found: Constant,
    expected: Constant,
    /// Infinite for a NaN.
    size: f64,
    /// The largest magnitude of a tensor of floats.
    magnitude: Option<f64>,
}

fn magnitude(numbers: &[Constant]) -> Option<f64> {
    let size = |number: &Constant| {
        if let Constant::Float(real) = number {
            Some(if real.is_finite() { real.abs() } else { 0.0 })
        } else {
            None
        }
    };
    numbers.iter().filter_map(size).reduce(f64::max)
}

impl Gap {
    pub fn between(found: &Data, expected: &Data, ty: &TensorType) -> Self {
        let (found, expected) = (found.numbers(ty.element), expected.numbers(ty.element));
        let size = |pair| match pair {
            (&Constant::Int(found), &Constant::Int(expected)) => found.abs_diff(expected) as f64,
            (&Constant::Float(found), &Constant::Float(expected)) if expected.is_finite() => {
                if found.is_nan() { f64::INFINITY } else { (found - expected).abs() }
            }
            _ => 0.0,
        };
        let sizes = found.iter().zip(&expected).map(size).enumerate().rev();
        let (index, size) = sizes.max_by(|a, b| a.1.total_cmp(&b.1)).expect("no tensor is empty");
        Self {
            index,
            found: found[index].clone(),
            expected: expected[index].clone(),
            size,
            magnitude: magnitude(&expected),
        }
    }

    /// Whether floats are further apart than this share of the largest, or integers at all.
    pub fn exceeds(&self, share: f64) -> bool {
        self.size > self.magnitude.map_or(0.0, |magnitude| share * magnitude)
    }

    pub fn summary(&self) -> String {
        match self.magnitude {
            _ if self.size == 0.0 => "equal".to_owned(),
            Some(magnitude) => format!("off by {:.1e} of the largest value", self.size / magnitude),
            None => format!("off by up to {}", self.size),
        }
    }
}

/// Whether it makes integers of floats, so that their last bits can move a result by one.
pub fn rounds(graph: &Graph, id: NodeId) -> bool {
    let is_float = |value| graph.ty(value).element.domain() == Domain::Float;
    graph.operands(id).into_iter().any(is_float) && !graph.results(id).all(is_float)
}

/// Evaluates each step on the operands that the back end had, so that no error carries over. A step without a result
/// in `trace` is checked along with its reader. Returns how many were compared, or names the first that differs.
pub fn layers(graph: &Graph, steps: &[NodeId], inputs: &[Vec<u8>], trace: &Trace) -> Result<usize> {
    let given = graph.inputs().into_iter().zip(inputs).map(|((_, value), bytes)| (value, Data::new(bytes)));
    let states = graph.states().into_iter().map(|(state, _)| (state, graph.initial(state).clone()));
    let (mut known, mut compared): (Trace, _) = (given.chain(states).chain(trace.clone()).collect(), 0);
    for (index, &id) in
        steps.iter().enumerate().filter(|&(_, &id)| !matches!(graph.node(id).op, Op::Extension(_)))
    {
        let (node, operands) = (graph.node(id), graph.operands(id));
        let data = |&operand: &Value| {
            graph.constant(graph.origin(operand)).unwrap_or_else(|| &known[&graph.origin(operand)])
        };
        let data: Vec<_> = operands.iter().map(data).collect();
        // Terms that cancel leave an error that is not small beside their sum.
        let sums = matches!(node.op, Op::Fold(_) | Op::Pool(_) | Op::Conv(_) | Op::MatMul(_));
        let terms =
            sums.then(|| magnitude(&data[0].numbers(graph.ty(operands[0]).element))).flatten().unwrap_or(0.0);
        for (value, expected) in graph.results(id).zip(evaluate_node(graph, id, &data)?) {
            let Some(found) = trace.get(&value) else {
                known.insert(value, expected);
                continue;
            };
            let gap = Gap::between(found, &expected, graph.ty(value));
            let slack = if gap.magnitude.is_some() {
                terms * TOLERANCE / 100.0
            } else {
                f64::from(rounds(graph, id))
            };
            if gap.exceeds(TOLERANCE) && gap.size > slack {
                let Gap { index: at, found, expected, .. } = gap;
                bail!(
                    "step {index}, {} {:?}, differs: element {at} is {found}, and the evaluator gives {expected}",
                    node.op.name(),
                    node.name
                );
            }
        }
        compared += 1;
    }
    Ok(compared)
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;

    use super::*;

    #[test]
    fn the_first_layer_that_differs_is_named_and_no_later_one() {
        let text = "%x: f32[2] = input
            %a: f32[2] = map %x { x0 * 2.0 }
            %b: f32[2] = map %a { x0 + 1.0 }
            %c: i32[2] = map %b { int(x0) }
            %d: i32[2] = map %c { x0 * 3 }
            output %d";
        let graph = parse(text).unwrap();
        let steps: Vec<_> = graph.schedule().into_iter().filter(|&id| graph.node(id).op.is_step()).collect();
        let outcome = |b: [f32; 2], c: [i32; 2], d: [i32; 2]| {
            let trace = steps[1..]
                .iter()
                .map(|&id| id.into())
                .zip([Data::new(&b), Data::new(&c), Data::new(&d)])
                .collect();
            layers(&graph, &steps, &[Data::new(&[1.0_f32, 2.0]).bytes().to_vec()], &trace)
                .map_err(|error| error.to_string())
        };
        assert_eq!(outcome([3.0, 5.0001], [3, 4], [9, 12]), Ok(4));
        let complaint = "step 1, map \"b\", differs: element 1 is 6.0, and the evaluator gives 5.0";
        assert_eq!(outcome([3.0, 6.0], [3, 6], [0, 0]).unwrap_err(), complaint);
        assert!(outcome([f32::NAN, 5.0], [0, 5], [0, 15]).unwrap_err().starts_with("step 1"));
        assert!(outcome([3.0, 5.0], [3, 5], [9, 16]).unwrap_err().starts_with("step 3"));
    }
}
