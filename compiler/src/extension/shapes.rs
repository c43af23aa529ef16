//! The shapes of a call's outputs, from the manifest's rules and from the model.

use super::formula::Formula;
use super::{Call, Constant, MANUAL, Output};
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
    /// The model's is for other inputs than `input_shapes` led to.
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

        let (mut results, mut is_open) = (Vec::new(), false);
        for (output, Declared { ty, shape: stated }) in operator.outputs.iter().zip(&declared) {
            let ruled = match output
                .shape_from
                .as_ref()
                .and_then(|name| operator.port(name))
            {
                Some(port) => shape_in(graph, folder, inputs[port]).transpose()?,
                None => self.shape_by_types(output, &ports)?,
            };
            results.push(match (ruled, stated) {
                (Some(ruled), Stated::Fixed) => {
                    check_shape(output, &ruled, ty).map(|()| ty.clone())?
                }
                (Some(ruled), _) => ty.reshaped(ruled),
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
        if let Some(port) = output
            .shape_like
            .as_ref()
            .and_then(|name| operator.port(name))
        {
            return Ok(Some(ports[port].shape.clone()));
        }
        let extent =
            |text: &String| Formula::dimension(operator, text)?.evaluate(&self.options, ports);
        output
            .shape
            .as_ref()
            .map(|formulas| formulas.iter().map(extent).collect())
            .transpose()
    }
}

pub(super) fn check_shape(output: &Output, ruled: &[usize], ty: &TensorType) -> Result<()> {
    ensure!(
        ty.shape == ruled,
        "`{}` has the shape {ruled:?}, not {:?}",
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
fn shape_in(graph: &Graph, folder: &mut Folder, value: Value) -> Option<Result<Vec<usize>>> {
    let numbers = folder
        .constant(graph, value)?
        .numbers(graph.ty(value).element);
    let extent = |number: &Constant| {
        let extent = number
            .number()
            .filter(|&extent| extent >= 1.0 && numbers.len() <= MAX_RANK);
        extent
            .map(|extent| extent as usize)
            .ok_or_else(|| Error::new(format!("a dimension cannot be {number}")))
    };
    Some(numbers.iter().map(extent).collect())
}
