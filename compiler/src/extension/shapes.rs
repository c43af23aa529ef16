//! The shapes of a call's outputs, from the manifest's rules and from the model.

use super::formula::SizeFormula;
use super::{Call, MANUAL, Output};
use crate::error::ensure;
use crate::eval::Folder;
use crate::ir::{Graph, MAX_RANK, TensorType, Value};
use crate::{Error, Result};

/// An output as a model states it.
pub struct Declared {
    pub ty: TensorType,
    pub shape: Stated,
}

/// How far the shape in a declared type can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stated {
    Fixed,
    /// The model leaves it to the operator.
    Open,
    /// The model's shape is for other inputs than those that `input_shapes` led to.
    Outdated,
}

impl Call {
    /// The types of the outputs: by the manifest's rules where those apply, else as declared.
    pub(crate) fn infer(
        &mut self,
        graph: &Graph,
        folder: &mut Folder,
        inputs: &[Value],
        declared: Vec<Declared>,
    ) -> Result<Vec<TensorType>> {
        self.check_counts(inputs.len(), declared.len())?;
        let operator = self.operator();
        let outputs = declared.iter().map(|output| &output.ty);
        let ports: Vec<_> = inputs
            .iter()
            .map(|&input| graph.ty(input))
            .chain(outputs)
            .collect();
        self.check_inputs(&ports)?;

        let mut results = Vec::new();
        let mut is_open = false;
        for (output, Declared { ty, shape: stated }) in operator.outputs.iter().zip(&declared) {
            let shape_from = output.shape_from.as_ref();
            let by_rule = match shape_from.and_then(|name| operator.port(name)) {
                Some(port) => constant_shape(graph, folder, inputs[port])?,
                None => self.shape_by_types(output, &ports)?,
            };
            results.push(match (by_rule, stated) {
                (Some(by_rule), Stated::Fixed) => {
                    check_shape(output, &by_rule, ty)?;
                    ty.clone()
                }
                (Some(by_rule), _) => ty.reshaped(by_rule),
                (None, Stated::Fixed) => ty.clone(),
                (None, _) if output.counted => {
                    is_open = true;
                    ty.reshaped([1])
                }
                (None, _) => return Err(unknown_shape(output, *stated)),
            });
        }
        self.is_open = is_open;
        Ok(results)
    }

    /// The shape by a rule that needs only the types of the inputs, if the output has such a rule.
    pub(super) fn shape_by_types(
        &self,
        output: &Output,
        ports: &[&TensorType],
    ) -> Result<Option<Vec<usize>>> {
        let operator = self.operator();
        let shape_like = output.shape_like.as_ref();
        if let Some(port) = shape_like.and_then(|name| operator.port(name)) {
            return Ok(Some(ports[port].shape.clone()));
        }
        let Some(formulas) = &output.shape else {
            return Ok(None);
        };
        let mut shape = Vec::new();
        for text in formulas {
            shape.push(SizeFormula::dimension(operator, text)?.evaluate(&self.options, ports)?);
        }
        Ok(Some(shape))
    }
}

pub(super) fn check_shape(output: &Output, by_rule: &[usize], ty: &TensorType) -> Result<()> {
    ensure!(
        ty.shape == by_rule,
        "`{}` has the shape {by_rule:?}, not {:?}",
        output.name,
        ty.shape
    );
    Ok(())
}

fn unknown_shape(Output { name, .. }: &Output, stated: Stated) -> Error {
    let message = if stated == Stated::Outdated {
        format!(
            "`input_shapes` changes its inputs, so the shape of `{name}` in the file no longer holds"
        )
    } else {
        format!("the model has to give the shape of `{name}`, since no rule of the manifest does")
    };
    Error::new(message).help(format!(
        "give the output `shape`, `shape_like`, or `shape_from` with a constant; see {MANUAL}"
    ))
}

/// The shape that a value spells out, if it is constant. Fractions are cut off.
fn constant_shape(graph: &Graph, folder: &mut Folder, value: Value) -> Result<Option<Vec<usize>>> {
    let Some(data) = folder.constant(graph, value) else {
        return Ok(None);
    };
    let numbers = data.numbers(graph.ty(value).element);
    let mut shape = Vec::new();
    for number in &numbers {
        let extent = number.number().unwrap_or(0.0);
        ensure!(
            extent >= 1.0 && numbers.len() <= MAX_RANK,
            "a dimension cannot be {number}"
        );
        shape.push(extent as usize);
    }
    Ok(Some(shape))
}
