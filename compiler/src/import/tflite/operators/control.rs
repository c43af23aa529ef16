//! Variables, calls and branches.

use crate::error::{ensure, ensure_supported};
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::variables::Written;
use crate::import::tflite::{Contents, TfliteImporter, Variable};
use crate::ir::{ElementType, Value};
use crate::{Error, Result};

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
    cx.importer.write_variable(variable, value);
    Ok(Vec::new())
}

pub(super) fn call_once(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let subgraph = cx.options.count("init_subgraph_index")?;
    cx.importer.initialize_variables(subgraph)?;
    Ok(Vec::new())
}

/// The decomposition is the operator's definition, so its name and attributes add nothing.
pub(super) fn composite(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let subgraph = cx.options.count("decomposition_subgraph_index")?;
    let arguments = arguments(cx, 0)?;
    cx.importer.call(subgraph, arguments)
}

pub(super) fn arguments(cx: &mut OperatorContext<'_, '_>, first: usize) -> Result<Vec<Contents>> {
    (first..cx.operator.inputs.len())
        .map(|position| cx.contents(position))
        .collect()
}

/// The only one of `tensors`, as a scalar.
pub(super) fn condition(importer: &mut TfliteImporter<'_>, tensors: &[Contents]) -> Result<Value> {
    let composer = &mut importer.composer;
    let [Contents::Value(value)] = *tensors else {
        return Err(Error::new("its condition is not one tensor"));
    };
    ensure!(
        composer.element(value) == ElementType::U8,
        "its condition is {}",
        composer.ty(value)
    );
    composer.reshape(value, [])
}

/// What a branch gives, and what it writes to variables.
#[derive(Clone)]
struct Branch {
    outputs: Vec<Contents>,
    written: Written,
}

/// The inner error is that of a branch which does not fit its shapes.
fn import_branch(
    cx: &mut OperatorContext<'_, '_>,
    subgraph: usize,
    arguments: &[Contents],
) -> Result<Result<Branch>> {
    let checkpoint = cx.checkpoint();
    let before = cx.importer.variables.written.clone();
    let outputs = cx.importer.call(subgraph, arguments.to_vec());
    let written = cx.importer.undo_writes(&before);
    match outputs {
        Ok(outputs) => Ok(Ok(Branch { outputs, written })),
        Err(error) if error.may_be_about_shapes() => {
            cx.roll_back(checkpoint);
            Ok(Err(error))
        }
        Err(error) => Err(error),
    }
}

/// Only the branch that is taken runs. One that does not fit its shapes is an error when it is.
pub(super) fn branch(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let then_subgraph = cx.options.count("then_subgraph_index")?;
    let else_subgraph = cx.options.count("else_subgraph_index")?;
    let arguments = arguments(cx, 1)?;
    let tested = cx.contents(0)?;
    let condition = condition(cx.importer, &[tested])?;
    if let Some(holds) = cx.truth(condition) {
        let taken = if holds { then_subgraph } else { else_subgraph };
        return cx.importer.call(taken, arguments);
    }

    let start = cx.open_branches();
    let branches = [
        import_branch(cx, then_subgraph, &arguments)?,
        import_branch(cx, else_subgraph, &arguments)?,
    ];
    let mut merged = branches[0]
        .clone()
        .or_else(|error| branches[1].clone().or(Err(error)))?;
    let mut chosen = Vec::from_iter(0..merged.outputs.len());
    if let [Ok(then), Ok(otherwise)] = &branches {
        ensure!(
            then.outputs.len() == otherwise.outputs.len(),
            "its branches differ in their number of outputs"
        );
        // What both give alike comes from outside them.
        chosen.retain(|&position| then.outputs[position] != otherwise.outputs[position]);
        for (variable, &value) in &otherwise.written {
            merged.written.entry(variable.clone()).or_insert(value);
        }
    } else {
        chosen.retain(|&position| merged.outputs[position].inner_value().is_some());
    }

    let mut values = [Vec::new(), Vec::new()];
    for (branch, values) in branches.iter().zip(&mut values) {
        if let Ok(branch) = branch {
            *values = branch.values(cx, &chosen, &merged.written)?;
        }
    }
    for (index, branch) in branches.iter().enumerate() {
        if let Err(error) = branch {
            values[index] = cx.failing_branch(error, &values[1 - index])?;
        }
    }
    for (&then, &otherwise) in values[0].iter().zip(&values[1]) {
        let first = cx.ty(then);
        let second = cx.ty(otherwise);
        ensure_supported!(
            first.shape == second.shape,
            "its shape depends on the data: {first} or {second}; give both branches one shape"
        );
    }

    let results = cx.close_branches(start, condition, [&values[0], &values[1]])?;
    let (outputs, variables) = results.split_at(chosen.len());
    for (&position, &result) in chosen.iter().zip(outputs) {
        if let Some(value) = merged.outputs[position].value_mut() {
            *value = result;
        }
    }
    for (variable, &value) in merged.written.into_keys().zip(variables) {
        cx.importer.write_variable(variable, value);
    }
    Ok(merged.outputs)
}

impl Branch {
    /// Its `chosen` outputs, and then its last value of each variable that either branch writes.
    fn values(
        &self,
        cx: &mut OperatorContext<'_, '_>,
        chosen: &[usize],
        written_by_either: &Written,
    ) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for &position in chosen {
            let output = &self.outputs[position];
            values.push(output.inner_value().map_or_else(|| output.value(), Ok)?);
        }
        for (variable, &other) in written_by_either {
            values.push(match self.written.get(variable) {
                Some(&own) => {
                    let shape = cx.shape(other);
                    cx.reshape(own, shape)?
                }
                None => cx.importer.read_variable_like(variable, other)?,
            });
        }
        Ok(values)
    }
}
