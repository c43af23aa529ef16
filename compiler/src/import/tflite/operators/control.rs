//! Branches, loops and variables. Both branches of an `IF` run, and a loop with a known count is unrolled.

use std::sync::Arc;

use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::tflite::layer::Layer;
use crate::import::tflite::{Held, Importer, Made, Variable};
use crate::ir::{Body, ElementType, Op, Value};
use crate::{Error, Result};

/// For loops whose turns add nothing to the graph, which would meet no other limit.
const MAX_ITERATIONS: usize = 20_000;

pub(super) fn var_handle(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let text = |field| {
        layer
            .get(field)
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    };
    Ok(vec![Held::Resource(Variable::Resource(text(0)?, text(1)?))])
}

fn variable(layer: &mut Layer<'_, '_>) -> Result<Variable> {
    let Held::Resource(variable) = layer.held(0)? else {
        return Err(Error::new("its input is no variable"));
    };
    Ok(variable)
}

pub(super) fn read_variable(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (variable, output) = (variable(layer)?, layer.output()?);
    layer
        .importer
        .read_variable(&variable, || output.ty(output.fixed_shape()?))
}

pub(super) fn assign_variable(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (variable, (value, _)) = (variable(layer)?, layer.input(1)?);
    layer
        .importer
        .write_variable(variable, value)
        .map(|()| Vec::new())
}

pub(super) fn call_once(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let subgraph = layer.count_option(0, 0)?;
    layer
        .importer
        .initialize_variables(subgraph)
        .map(|()| Vec::new())
}

fn arguments(layer: &mut Layer<'_, '_>, first: usize) -> Result<Vec<Held>> {
    (first..layer.operator.inputs.len())
        .map(|position| layer.held(position))
        .collect()
}

/// A condition as a scalar, and its value if that depends on no input.
fn condition(importer: &mut Importer<'_>, held: &[Held]) -> Result<(Value, Option<bool>)> {
    let composer = &mut importer.made.composer;
    let [Held::Value(value)] = *held else {
        return Err(Error::new("its condition is not one tensor"));
    };
    ensure!(
        composer.element(value) == ElementType::U8,
        "its condition is {}",
        composer.ty(value)
    );
    let value = composer.reshape(value, [])?;
    Ok((
        value,
        composer.evaluated(value).map(|data| data.bytes() != [0]),
    ))
}

pub(super) fn branch(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (subgraphs, arguments) = (
        [layer.count_option(0, 0)?, layer.count_option(1, 0)?],
        arguments(layer, 1)?,
    );
    let tested = layer.held(0)?;
    let (condition, known) = condition(layer.importer, &[tested])?;
    if let Some(holds) = known {
        return layer
            .importer
            .call(subgraphs[usize::from(!holds)], arguments);
    }
    let mut run = |subgraph, wanted| {
        let guard = Some(layer.guarded(condition, wanted)?);
        let outer = std::mem::replace(&mut layer.guard, guard);
        let results = layer.importer.call(subgraph, arguments.clone());
        layer.guard = outer;
        results
    };
    let (chosen, otherwise) = (run(subgraphs[0], true)?, run(subgraphs[1], false)?);
    ensure!(
        chosen.len() == otherwise.len(),
        "its branches differ in their number of outputs"
    );
    let select = |(chosen, otherwise): (Held, Held)| {
        if chosen == otherwise {
            return Ok(chosen);
        }
        let (chosen, otherwise) = (chosen.value()?, otherwise.value()?);
        let (first, second) = (layer.ty(chosen), layer.ty(otherwise));
        ensure_supported!(
            first.shape == second.shape,
            "its shape depends on the data: {first} or {second}; give both branches one shape"
        );
        layer
            .map(
                &[condition, chosen, otherwise],
                x(0).select(x(1), x(2)),
                first.element,
            )
            .map(Held::Value)
    };
    chosen.into_iter().zip(otherwise).map(select).collect()
}

pub(super) fn repeat(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (subgraphs, mut carried) = (
        [layer.count_option(0, 0)?, layer.count_option(1, 0)?],
        arguments(layer, 0)?,
    );
    for _ in 0..MAX_ITERATIONS {
        let tested = layer.importer.call(subgraphs[0], carried.clone())?;
        match condition(layer.importer, &tested)? {
            (_, Some(false)) => return Ok(carried),
            (_, Some(true)) => carried = layer.importer.call(subgraphs[1], carried)?,
            (condition, None) => return repeat_at_run_time(layer, condition, subgraphs, carried),
        }
    }
    Err(Error::new(format!(
        "it is past the limit of {MAX_ITERATIONS} turns"
    )))
}

fn repeat_at_run_time(
    layer: &mut Layer<'_, '_>,
    first: Value,
    [test, body]: [usize; 2],
    mut carried: Vec<Held>,
) -> Result<Vec<Held>> {
    // Constants that the body passes on as they are stay constant inside it.
    let subgraph = layer.importer.subgraph(body)?;
    let (mut inner, mut arguments, mut changing) =
        (Made::new(layer.graph.file_bytes), Vec::new(), Vec::new());
    inner.variables.are_out_of_reach = true;
    for (position, held) in carried.iter().enumerate() {
        let Held::Value(value) = *held else {
            arguments.push(held.clone());
            continue;
        };
        let is_passed_on = subgraph.inputs.get(position) == subgraph.outputs.get(position);
        let data = is_passed_on.then(|| layer.evaluated(value)).flatten();
        changing.extend(data.is_none().then_some((position, value)));
        arguments.push(Held::Value(inner.composer.add(
            data.map_or(Op::Input, Op::Constant),
            &[],
            layer.ty(value),
        )?));
    }

    let outer = std::mem::replace(&mut layer.importer.made, inner);
    let turn = layer.importer.call(body, arguments).and_then(|next| {
        let tested = layer.importer.call(test, next.clone())?;
        Ok((condition(layer.importer, &tested)?.0, next))
    });
    let mut graph = std::mem::replace(&mut layer.importer.made, outer)
        .composer
        .graph;
    let (again, next) = turn?;
    layer.importer.visits += graph.node_count();
    graph.add_output("again", again);
    changing.iter().try_for_each(|&(position, _)| {
        next[position]
            .value()
            .map(|value| graph.add_output("", value))
    })?;

    let operands: Vec<_> = [layer.guarded(first, true)?]
        .into_iter()
        .chain(changing.iter().map(|it| it.1))
        .collect();
    let types = operands[1..].iter().map(|&value| layer.ty(value)).collect();
    let results = layer.add_node(Op::While(Body(Arc::new(graph))), &operands, types)?;
    changing
        .into_iter()
        .zip(results)
        .for_each(|((position, _), result)| carried[position] = Held::Value(result));
    Ok(carried)
}
