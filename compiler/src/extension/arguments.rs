//! What a manifest can ask nnbake to pass to a kernel.

use super::formula::SizeFormula;
use super::{Call, Constant, KernelSpec, Manifest, Operator};
use crate::error::ensure;
use crate::ir::{ElementType, MAX_TENSOR_BYTES, TensorType};
use crate::{Error, Result};

/// An entry of a kernel's `arguments`. Ports, options, parameters and states go by their indices.
pub(super) enum Source {
    Port(usize),
    Shape { port: usize },
    Scale { port: usize },
    ZeroPoint { port: usize },
    Parameter { port: usize, parameter: usize },
    Option(usize),
    Count,
    Scratch,
    State(usize),
}

impl Source {
    pub fn parse(
        manifest: &Manifest,
        operator: &Operator,
        kernel: &KernelSpec,
        text: &str,
    ) -> Result<Self> {
        let source = match text.split_once('.') {
            Some((port, field)) => Self::field(manifest, operator, kernel, port, field),
            None => Self::name(operator, kernel, text),
        };
        source.ok_or_else(|| {
            Error::new(format!(
                "there is nothing to pass for the argument {text:?}"
            ))
        })
    }

    /// A port, an option, a state or `scratch`.
    fn name(operator: &Operator, kernel: &KernelSpec, name: &str) -> Option<Self> {
        if let Some(port) = operator.port(name) {
            return Some(Self::Port(port));
        }
        if let Some(option) = operator
            .options
            .iter()
            .position(|option| option.name == name)
        {
            return Some(Self::Option(option));
        }
        if let Some(state) = kernel.states.iter().position(|state| state.name == name) {
            return Some(Self::State(state));
        }
        (name == "scratch" && kernel.scratch.is_some()).then_some(Self::Scratch)
    }

    /// `port_name.field`
    fn field(
        manifest: &Manifest,
        operator: &Operator,
        kernel: &KernelSpec,
        port_name: &str,
        field: &str,
    ) -> Option<Self> {
        let port = operator.port(port_name)?;
        let ty = &kernel.types[port_name];
        let is_integer = ElementType::named(ty)
            .and_then(ElementType::integers)
            .is_some();
        match field {
            "shape" => Some(Self::Shape { port }),
            "count" => (port == operator.inputs.len() + operator.counted()?).then_some(Self::Count),
            "scale" if is_integer => Some(Self::Scale { port }),
            "zero_point" if is_integer => Some(Self::ZeroPoint { port }),
            _ => {
                let parameters = &manifest.types[manifest.type_named(ty)?].parameters;
                let parameter = parameters
                    .iter()
                    .position(|parameter| parameter.name == field)?;
                Some(Self::Parameter { port, parameter })
            }
        }
    }
}

/// One argument of one call.
#[derive(Debug)]
pub enum Argument<'a> {
    Input(usize),
    Output(usize),
    /// A value, and its Rust type or that of its items.
    Constant(Constant, &'a str),
    /// Where the kernel reports the length of its counted output.
    Count,
    Scratch,
    State(usize),
}

impl Call {
    /// What to pass to the kernel for ports of these types.
    pub fn arguments<'a>(&'a self, ports: &[&'a TensorType]) -> Result<Vec<Argument<'a>>> {
        let kernel = self.kernel(ports)?;
        let mut arguments = Vec::new();
        for text in &kernel.arguments {
            let source = Source::parse(&self.extension.manifest, self.operator(), kernel, text)?;
            arguments.push(self.argument(source, ports)?);
        }
        Ok(arguments)
    }

    fn argument<'a>(&'a self, source: Source, ports: &[&'a TensorType]) -> Result<Argument<'a>> {
        let operator = self.operator();
        let quantization = |port: usize| {
            let missing = || Error::new(format!("{} needs one scale and zero point", ports[port]));
            ports[port].per_tensor().ok_or_else(missing)
        };
        Ok(match source {
            Source::Port(port) if port < operator.inputs.len() => Argument::Input(port),
            Source::Port(port) => Argument::Output(port - operator.inputs.len()),
            Source::Shape { port } => {
                let extent = |&extent: &usize| Constant::Int(extent as i128);
                let extents = ports[port].shape.iter().map(extent).collect();
                Argument::Constant(Constant::List(extents), "usize")
            }
            Source::Scale { port } => {
                let (scale, _) = quantization(port)?;
                Argument::Constant(Constant::Float(scale.into()), "f32")
            }
            Source::ZeroPoint { port } => {
                let (_, zero_point) = quantization(port)?;
                Argument::Constant(Constant::Int(zero_point.into()), "i32")
            }
            Source::Parameter { port, parameter } => {
                let operand = ports[port].extension.as_ref();
                let operand = operand.expect("the kernel was chosen by this type");
                let ty = operand.ty().parameters[parameter].item_type();
                Argument::Constant(operand.parameters[parameter].clone(), ty)
            }
            Source::Option(option) => {
                let ty = operator.options[option].item_type();
                Argument::Constant(self.options[option].clone(), ty)
            }
            Source::Count => Argument::Count,
            Source::Scratch => Argument::Scratch,
            Source::State(state) => Argument::State(state),
        })
    }

    /// The element type and the bytes of the working memory that the kernel asks for.
    pub fn scratch(&self, ports: &[&TensorType]) -> Result<Option<(ElementType, usize)>> {
        let Some(scratch) = &self.kernel(ports)?.scratch else {
            return Ok(None);
        };
        let count = SizeFormula::scratch(self.operator(), &scratch.count)?
            .evaluate(&self.options, ports)?;
        let bytes = count.saturating_mul(scratch.element.size());
        ensure!(
            bytes <= MAX_TENSOR_BYTES,
            "its scratch space is past the limit of 1 GiB"
        );
        Ok(Some((scratch.element, bytes)))
    }
}
