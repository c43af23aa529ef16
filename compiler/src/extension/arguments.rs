//! What a manifest can ask nnbake to pass to a kernel.

use super::formula::Formula;
use super::{Call, Constant, Kernel, Manifest, Operator};
use crate::error::ensure;
use crate::ir::{ElementType, MAX_TENSOR_BYTES, TensorType};
use crate::{Error, Result};

/// An entry of a kernel's `arguments`. Numbers are those of ports, options and parameters.
pub(super) enum Source {
    Port(usize),
    Shape(usize),
    Scale(usize),
    ZeroPoint(usize),
    Parameter(usize, usize),
    Option(usize),
    Count,
    Scratch,
}

impl Source {
    pub fn parse(
        manifest: &Manifest,
        operator: &Operator,
        kernel: &Kernel,
        text: &str,
    ) -> Result<Self> {
        let plain = || {
            let option = || {
                operator
                    .options
                    .iter()
                    .position(|option| option.name == text)
                    .map(Self::Option)
            };
            let scratch = (text == "scratch" && kernel.scratch.is_some()).then_some(Self::Scratch);
            operator
                .port(text)
                .map(Self::Port)
                .or_else(option)
                .or(scratch)
        };
        let field = |(name, field): (&str, &str)| {
            let (port, ty) = (operator.port(name)?, &kernel.types[name]);
            let is_quantized =
                ElementType::named(ty).is_some_and(|element| element.integers().is_some());
            match field {
                "shape" => Some(Self::Shape(port)),
                "count" => {
                    (operator.counted()? + operator.inputs.len() == port).then_some(Self::Count)
                }
                "scale" if is_quantized => Some(Self::Scale(port)),
                "zero_point" if is_quantized => Some(Self::ZeroPoint(port)),
                _ => {
                    let mut parameters = manifest.types[manifest.type_named(ty)?].parameters.iter();
                    Some(Self::Parameter(
                        port,
                        parameters.position(|parameter| parameter.name == field)?,
                    ))
                }
            }
        };
        let source = text.split_once('.').map_or_else(plain, field);
        source.ok_or_else(|| {
            Error::new(format!(
                "there is nothing to pass for the argument {text:?}"
            ))
        })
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
}

impl Call {
    /// What to pass to the kernel for ports of these types.
    pub fn arguments<'a>(&'a self, ports: &[&'a TensorType]) -> Result<Vec<Argument<'a>>> {
        let (operator, kernel) = (self.operator(), self.kernel(ports)?);
        let quantization = |port: usize| {
            let missing = || Error::new(format!("{} needs one scale and zero point", ports[port]));
            ports[port].per_tensor().ok_or_else(missing)
        };
        let argument = |text: &String| {
            Ok(
                match Source::parse(&self.extension.manifest, operator, kernel, text)? {
                    Source::Port(port) => port
                        .checked_sub(operator.inputs.len())
                        .map_or(Argument::Input(port), Argument::Output),
                    Source::Shape(port) => {
                        let extents = ports[port]
                            .shape
                            .iter()
                            .map(|&extent| Constant::Int(extent as i128));
                        Argument::Constant(Constant::List(extents.collect()), "usize")
                    }
                    Source::Scale(port) => {
                        Argument::Constant(Constant::Float(quantization(port)?.0.into()), "f32")
                    }
                    Source::ZeroPoint(port) => {
                        Argument::Constant(Constant::Int(quantization(port)?.1.into()), "i32")
                    }
                    Source::Parameter(port, index) => {
                        let operand = ports[port]
                            .extension
                            .as_ref()
                            .expect("the kernel was chosen by this type");
                        Argument::Constant(
                            operand.parameters[index].clone(),
                            operand.ty().parameters[index].item_type(),
                        )
                    }
                    Source::Option(index) => Argument::Constant(
                        self.options[index].clone(),
                        operator.options[index].item_type(),
                    ),
                    Source::Count => Argument::Count,
                    Source::Scratch => Argument::Scratch,
                },
            )
        };
        kernel.arguments.iter().map(argument).collect()
    }

    /// The element type and the bytes of the working memory that the kernel asks for.
    pub fn scratch(&self, ports: &[&TensorType]) -> Result<Option<(ElementType, usize)>> {
        let Some(scratch) = &self.kernel(ports)?.scratch else {
            return Ok(None);
        };
        let count =
            Formula::scratch(self.operator(), &scratch.count)?.evaluate(&self.options, ports)?;
        let bytes = count.saturating_mul(scratch.element.size());
        ensure!(
            bytes <= MAX_TENSOR_BYTES,
            "its scratch space is past the limit of 1 GiB"
        );
        Ok(Some((scratch.element, bytes)))
    }
}
