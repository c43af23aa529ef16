//! The sums of products by which a manifest sizes an output, a state or scratch space.

use super::{Constant, Operator};
use crate::ir::TensorType;
use crate::{Error, Result};

/// Such as `2 * frames.elements + bins`.
pub(super) struct SizeFormula<'a> {
    text: &'a str,
    terms: Vec<Vec<Factor>>,
}

enum Factor {
    Number(usize),
    Option(usize),
    Elements { port: usize },
    Dimension { port: usize, axis: usize },
}

impl<'a> SizeFormula<'a> {
    /// A dimension of an output or the size of a state, which cannot depend on the outputs.
    pub fn dimension(operator: &Operator, text: &'a str) -> Result<Self> {
        Self::parse(operator, text, operator.inputs.len(), "an input")
    }

    pub fn scratch(operator: &Operator, text: &'a str) -> Result<Self> {
        Self::parse(
            operator,
            text,
            operator.ports().count(),
            "an input or output",
        )
    }

    /// Only the first `ports` may be named, which messages call `role`.
    fn parse(operator: &Operator, text: &'a str, ports: usize, role: &str) -> Result<Self> {
        let mut terms = Vec::new();
        for term in text.split('+') {
            let mut factors = Vec::new();
            for word in term.split('*').map(str::trim) {
                let Some(factor) = Factor::parse(operator, word, ports) else {
                    return Err(Error::new(format!("{word:?} is no factor of a size")).help(
                        format!(
                            "a factor is a number, an integer option, \
                         or `x.elements` or `x.shape[AXIS]` of {role}"
                        ),
                    ));
                };
                factors.push(factor);
            }
            terms.push(factors);
        }
        Ok(Self { text, terms })
    }

    /// Saturates, so that the limits on sizes catch an overflow.
    pub fn evaluate(&self, options: &[Constant], ports: &[&TensorType]) -> Result<usize> {
        let text = self.text;
        let invalid = || {
            Error::new(format!(
                "the size {text:?} has a negative factor or a missing dimension"
            ))
        };
        let mut sum = 0_usize;
        for term in &self.terms {
            let mut product = 1_usize;
            for factor in term {
                product = product.saturating_mul(factor.value(options, ports).ok_or_else(invalid)?);
            }
            sum = sum.saturating_add(product);
        }
        Ok(sum)
    }
}

impl Factor {
    fn parse(operator: &Operator, text: &str, ports: usize) -> Option<Self> {
        if let Some((name, field)) = text.split_once('.') {
            let port = operator.port(name).filter(|&port| port < ports)?;
            if field == "elements" {
                return Some(Self::Elements { port });
            }
            let axis = field.strip_prefix("shape[")?.strip_suffix(']')?;
            return Some(Self::Dimension {
                port,
                axis: axis.parse().ok()?,
            });
        }
        let mut options = operator.options.iter();
        match options.position(|option| option.name == text && option.is_integer()) {
            Some(option) => Some(Self::Option(option)),
            None => text.parse().ok().map(Self::Number),
        }
    }

    fn value(&self, options: &[Constant], ports: &[&TensorType]) -> Option<usize> {
        match *self {
            Self::Number(number) => Some(number),
            Self::Option(option) => match options[option] {
                Constant::Int(value) => usize::try_from(value).ok(),
                _ => None,
            },
            Self::Elements { port } => Some(ports[port].count()),
            Self::Dimension { port, axis } => ports[port].shape.get(axis).copied(),
        }
    }
}
