//! One use of an extension's operator: its kernel, and what it demands of its ports.

use std::fmt;
use std::sync::Arc;

use super::parameter::write_settings;
use super::shapes::check_shape;
use super::{Constant, Extension, KernelSpec, Member, Operator, Parameter, Setting};
use crate::error::ensure;
use crate::ir::{ElementType, TensorType};
use crate::{Error, Result};

/// The node's operands are the operator's inputs and its results the outputs, each followed by any
/// states. One more result, an `i32` scalar, makes the counted output a capacity and receives its
/// length.
#[derive(Clone, PartialEq)]
pub struct Call {
    pub extension: Arc<Extension>,
    index: usize,
    pub options: Vec<Constant>,
    /// Whether the counted output still waits for a capacity. Only an importer sees this set.
    pub(crate) is_open: bool,
}

impl Call {
    pub(crate) fn new((extension, index): Member, settings: &[Setting]) -> Result<Self> {
        let options = Parameter::resolve(
            &extension.manifest.operators[index].options,
            settings,
            "option",
        )?;
        Ok(Self {
            extension,
            index,
            options,
            is_open: false,
        })
    }

    pub fn operator(&self) -> &Operator {
        &self.extension.manifest.operators[self.index]
    }

    /// Such as `com.example.fibonacci::FIBONACCI`.
    pub fn name(&self) -> String {
        format!("{}::{}", self.extension.manifest.name, self.operator().name)
    }

    /// Whether this result's size is still to be given.
    pub(crate) fn is_open(&self, result: usize) -> bool {
        self.is_open && self.operator().counted() == Some(result)
    }

    pub(crate) fn check_counts(&self, inputs: usize, outputs: usize) -> Result<()> {
        let expected_inputs = self.operator().inputs.len();
        let expected_outputs = self.operator().outputs.len();
        ensure!(
            inputs == expected_inputs,
            "the number of inputs must be {expected_inputs}, not {inputs}"
        );
        ensure!(
            outputs == expected_outputs,
            "the number of outputs must be {expected_outputs}, not {outputs}"
        );
        Ok(())
    }

    /// The first kernel for which `accepts` holds at every port, given the port's index and the
    /// kernel's type for it.
    pub(crate) fn find_kernel(
        &self,
        accepts: impl Fn(usize, PortType) -> bool,
    ) -> Option<&KernelSpec> {
        let fits = |kernel: &&KernelSpec| {
            self.port_types(kernel)
                .enumerate()
                .all(|(port, ty)| accepts(port, ty))
        };
        self.operator().kernels.iter().find(fits)
    }

    /// The error for ports whose types have these names.
    pub(crate) fn no_kernel(&self, found: impl Iterator<Item = String>) -> Error {
        let operator = self.operator();
        let signature = |types: Vec<String>| {
            let (inputs, outputs) = types.split_at(operator.inputs.len());
            format!("({} -> {})", inputs.join(", "), outputs.join(", "))
        };
        let types = |kernel: &KernelSpec| {
            operator
                .ports()
                .map(|port| kernel.types[port].clone())
                .collect()
        };
        let offered: Vec<_> = operator.kernels.iter().map(types).map(signature).collect();
        let name = self.name();
        let found = signature(found.collect());
        Error::unsupported(format!(
            "{name} has no kernel for {found}, only for {}",
            offered.join(", ")
        ))
    }

    pub(crate) fn port_types(&self, kernel: &KernelSpec) -> impl Iterator<Item = PortType> {
        self.operator().ports().map(|port| {
            match self.extension.manifest.type_named(&kernel.types[port]) {
                Some(index) => PortType::Own(index),
                None => PortType::BuiltIn(
                    ElementType::named(&kernel.types[port]).expect("the manifest is valid"),
                ),
            }
        })
    }

    /// The kernel for inputs, and then outputs, of these types.
    pub fn kernel(&self, ports: &[&TensorType]) -> Result<&KernelSpec> {
        let manifest = &self.extension.manifest;
        let is_exact = |port: usize, wanted| match (wanted, &ports[port].extension) {
            (PortType::BuiltIn(element), None) => element == ports[port].element,
            (PortType::Own(index), Some(found)) => {
                found.extension.manifest.name == manifest.name
                    && *found.ty() == manifest.types[index]
            }
            _ => false,
        };
        let can_be_retyped = |port: usize, wanted| {
            let is_plain_input =
                port < self.operator().inputs.len() && ports[port].extension.is_none();
            is_plain_input
                && matches!(wanted, PortType::Own(index) if manifest.types[index].element == ports[port].element)
        };
        if let Some(kernel) = self.find_kernel(is_exact) {
            return Ok(kernel);
        }
        let error = self.no_kernel(ports.iter().map(|ty| type_name(ty)));
        let is_near = |port, wanted| is_exact(port, wanted) || can_be_retyped(port, wanted);
        match self.find_kernel(is_near) {
            Some(_) => Err(error.help("`retype` gives an operand the extension's type")),
            None => Err(error),
        }
    }

    pub(super) fn check_inputs(&self, ports: &[&TensorType]) -> Result<()> {
        self.kernel(ports)?;
        for (input, ty) in self.operator().inputs.iter().zip(ports) {
            check_rank(&input.name, input.rank, ty)?;
            if let Some(count) = input.elements {
                ensure!(
                    ty.count() == count,
                    "`{}` is {ty}, but its number of elements must be {count}",
                    input.name
                );
            }
        }
        Ok(())
    }

    /// Checks a node, for the verifier.
    pub(crate) fn check(&self, operands: &[&TensorType], results: &[TensorType]) -> Result<()> {
        let operator = self.operator();
        let (inputs, states) = operands.split_at(operands.len().min(operator.inputs.len()));
        let (outputs, others) = results.split_at(results.len().min(operator.outputs.len()));
        self.check_counts(inputs.len(), outputs.len())?;
        let ports: Vec<_> = inputs.iter().copied().chain(outputs).collect();
        self.check_inputs(&ports)?;

        let state_types = self.state_types(&ports)?;
        if state_types.is_empty() {
            let has_length = *others == [length_type()];
            self.check_counts(operands.len(), results.len() - usize::from(has_length))?;
        }
        let has_states = states.iter().copied().eq(&state_types);
        let length = others.strip_prefix(&state_types[..]);
        let Some(length) = length.filter(|_| has_states) else {
            let names = Vec::from_iter(state_types.iter().map(TensorType::to_string));
            return Err(Error::new(format!(
                "its inputs and its outputs must each be followed by its states: {}",
                names.join(", ")
            )));
        };
        if !length.is_empty() {
            ensure!(*length == [length_type()], "it has too many results");
            ensure!(
                operator.counted().is_some(),
                "it has no counted output, and so no length"
            );
        }
        for (output, ty) in operator.outputs.iter().zip(outputs) {
            let rank = if output.counted { Some(1) } else { output.rank };
            check_rank(&output.name, rank, ty)?;
            if let Some(by_rule) = self.shape_by_types(output, &ports)? {
                check_shape(output, &by_rule, ty)?;
            }
        }
        self.arguments(&ports)?;
        self.scratch(&ports)?;
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) enum PortType {
    BuiltIn(ElementType),
    /// The index of one of the extension's types.
    Own(usize),
}

pub(crate) fn length_type() -> TensorType {
    TensorType::new(ElementType::I32, [])
}

fn check_rank(name: &str, rank: Option<usize>, ty: &TensorType) -> Result<()> {
    let rank = rank.unwrap_or(ty.shape.len());
    ensure!(
        ty.shape.len() == rank,
        "`{name}` is {ty}, but its rank must be {rank}"
    );
    Ok(())
}

/// Without its shape or parameters.
fn type_name(ty: &TensorType) -> String {
    match &ty.extension {
        Some(operand) => format!("{}::{}", operand.extension.manifest.name, operand.ty().name),
        None => ty.element.to_string(),
    }
}

/// Such as `com.example.audio::MEL(bins=40)`.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        write_settings(f, &self.operator().options, &self.options)
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
