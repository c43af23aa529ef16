//! Branches, loops and variables. Both branches of an `IF` run, and a loop with a known count is
//! unrolled.

use std::sync::Arc;

use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::{Contents, PartialGraph, TfliteImporter, Variable};
use crate::ir::{Body, ElementType, Op, Value};
use crate::{Error, Result};

/// Bounds the unrolling of a loop that adds nothing to the graph, and so meets no other limit.
const MAX_ITERATIONS: usize = 20_000;

pub(super) fn var_handle(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let variable = Variable::Resource {
        container: cx.options.text("container")?,
        name: cx.options.text("shared_name")?,
    };
    Ok(vec![Contents::Resource(variable)])
}

fn variable(cx: &mut OperatorContext<'_, '_>) -> Result<Variable> {
    let Contents::Resource(variable) = cx.contents(0)? else {
        return Err(Error::new("its input is no variable"));
    };
    Ok(variable)
}

pub(super) fn read_variable(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let variable = variable(cx)?;
    let output = cx.output_info()?;
    cx.importer
        .read_variable(&variable, &|| output.ty(output.fixed_shape()?))
}

pub(super) fn assign_variable(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let variable = variable(cx)?;
    let value = cx.input_value(1)?;
    cx.importer.write_variable(variable, value)?;
    Ok(Vec::new())
}

pub(super) fn call_once(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let subgraph = cx.options.count("init_subgraph_index")?;
    cx.importer.initialize_variables(subgraph)?;
    Ok(Vec::new())
}

fn arguments(cx: &mut OperatorContext<'_, '_>, first: usize) -> Result<Vec<Contents>> {
    (first..cx.operator.inputs.len())
        .map(|position| cx.contents(position))
        .collect()
}

struct Condition {
    /// A scalar.
    value: Value,
    /// Whether it holds, if that depends on no input.
    known: Option<bool>,
}

fn condition(importer: &mut TfliteImporter<'_>, tensors: &[Contents]) -> Result<Condition> {
    let composer = &mut importer.partial.composer;
    let [Contents::Value(value)] = *tensors else {
        return Err(Error::new("its condition is not one tensor"));
    };
    ensure!(
        composer.element(value) == ElementType::U8,
        "its condition is {}",
        composer.ty(value)
    );
    let value = composer.reshape(value, [])?;
    let known = composer.evaluated(value).map(|data| data.bytes() != [0]);
    Ok(Condition { value, known })
}

pub(super) fn branch(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let then_subgraph = cx.options.count("then_subgraph_index")?;
    let else_subgraph = cx.options.count("else_subgraph_index")?;
    let subgraph = |holds| if holds { then_subgraph } else { else_subgraph };
    let arguments = arguments(cx, 1)?;
    let tested = cx.contents(0)?;
    let condition = condition(cx.importer, &[tested])?;
    if let Some(holds) = condition.known {
        return cx.importer.call(subgraph(holds), arguments);
    }
    let mut run = |holds| {
        let guard = cx.branch_guard(condition.value, holds)?;
        let outer = cx.guard.replace(guard);
        let results = cx.importer.call(subgraph(holds), arguments.clone());
        cx.guard = outer;
        results
    };
    let if_true = run(true)?;
    let if_false = run(false)?;
    ensure!(
        if_true.len() == if_false.len(),
        "its branches differ in their number of outputs"
    );
    let mut outputs = Vec::new();
    for (if_true, if_false) in if_true.into_iter().zip(if_false) {
        outputs.push(select(cx, condition.value, if_true, if_false)?);
    }
    Ok(outputs)
}

fn select(
    cx: &mut OperatorContext<'_, '_>,
    condition: Value,
    if_true: Contents,
    if_false: Contents,
) -> Result<Contents> {
    if if_true == if_false {
        return Ok(if_true);
    }
    let if_true = if_true.value()?;
    let if_false = if_false.value()?;
    let first = cx.ty(if_true);
    let second = cx.ty(if_false);
    ensure_supported!(
        first.shape == second.shape,
        "its shape depends on the data: {first} or {second}; give both branches one shape"
    );
    let operands = [condition, if_true, if_false];
    let selected = cx.map(&operands, x(0).select(x(1), x(2)), first.element)?;
    Ok(Contents::Value(selected))
}

/// The indices of a loop's two subgraphs.
#[derive(Clone, Copy)]
struct LoopSubgraphs {
    test: usize,
    body: usize,
}

impl LoopSubgraphs {
    fn test(self, importer: &mut TfliteImporter<'_>, carried: &[Contents]) -> Result<Condition> {
        let tested = importer.call(self.test, carried.to_vec())?;
        condition(importer, &tested)
    }

    /// Runs the body and then the test. Returns the test's result, and the next carried tensors.
    fn iterate(
        self,
        importer: &mut TfliteImporter<'_>,
        carried: Vec<Contents>,
    ) -> Result<(Value, Vec<Contents>)> {
        let next = importer.call(self.body, carried)?;
        Ok((self.test(importer, &next)?.value, next))
    }
}

/// Unrolls iterations for as long as the condition is known at build time.
pub(super) fn while_loop(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let subgraphs = LoopSubgraphs {
        test: cx.options.count("cond_subgraph_index")?,
        body: cx.options.count("body_subgraph_index")?,
    };
    let mut carried = arguments(cx, 0)?;
    for _ in 0..MAX_ITERATIONS {
        let condition = subgraphs.test(cx.importer, &carried)?;
        match condition.known {
            Some(false) => return Ok(carried),
            Some(true) => carried = cx.importer.call(subgraphs.body, carried)?,
            None => return run_time_loop(cx, condition.value, subgraphs, carried),
        }
    }
    Err(Error::new(format!(
        "it is past the limit of {MAX_ITERATIONS} iterations"
    )))
}

/// An `Op::While`, whose body is a graph of its own. `enters` is the result of the first test.
fn run_time_loop(
    cx: &mut OperatorContext<'_, '_>,
    enters: Value,
    subgraphs: LoopSubgraphs,
    mut carried: Vec<Contents>,
) -> Result<Vec<Contents>> {
    let subgraph = cx.importer.subgraph(subgraphs.body)?;
    let mut body = PartialGraph::new(cx.graph.file_bytes);
    body.variables.in_loop_body = true;
    let mut arguments = carried.clone();
    // The positions in `carried` of the body's inputs, and the values that those start with.
    let mut positions = Vec::new();
    let mut initial = Vec::new();
    for (position, argument) in arguments.iter_mut().enumerate() {
        let Contents::Value(value) = argument else {
            continue;
        };
        // A constant that the body passes on unchanged stays a constant inside it.
        let is_unchanged = subgraph.inputs.get(position) == subgraph.outputs.get(position);
        let op = if is_unchanged && let Some(data) = cx.evaluated(*value) {
            Op::Constant(data)
        } else {
            positions.push(position);
            initial.push(*value);
            Op::Input
        };
        *value = body.composer.add(op, &[], cx.ty(*value))?;
    }

    std::mem::swap(&mut cx.importer.partial, &mut body);
    let iteration = subgraphs.iterate(cx.importer, arguments);
    std::mem::swap(&mut cx.importer.partial, &mut body);
    let (again, next) = iteration?;
    let mut graph = body.composer.graph;
    cx.importer.visits += graph.node_count();
    graph.add_output("again", again);
    for &position in &positions {
        graph.add_output("", next[position].value()?);
    }

    let mut operands = vec![cx.branch_guard(enters, true)?];
    operands.extend(&initial);
    let types = initial.iter().map(|&value| cx.ty(value)).collect();
    let results = cx.add_node(Op::While(Body(Arc::new(graph))), &operands, types)?;
    for (position, result) in positions.into_iter().zip(results) {
        carried[position] = Contents::Value(result);
    }
    Ok(carried)
}
