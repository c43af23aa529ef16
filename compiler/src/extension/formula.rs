//! The sums of products by which a manifest sizes an output or scratch space.

use super::{Constant, Operator};
use crate::ir::TensorType;
use crate::{Error, Result};

/// Such as `2 * frames.elements + bins`.
pub(super) struct Formula<'a> {
    text: &'a str,
    terms: Vec<Vec<Factor>>,
}

enum Factor {
    Number(usize),
    Option(usize),
    Elements(usize),
    Dimension(usize, usize),
}

impl<'a> Formula<'a> {
    /// A dimension of an output, which cannot depend on other outputs.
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
        let port = |name| operator.port(name).filter(|&port| port < ports);
        let factor = |text: &'a str| match text.split_once('.') {
            Some((name, "elements")) => port(name).map(Factor::Elements),
            Some((name, field)) => {
                let axis = field
                    .strip_prefix("shape[")?
                    .strip_suffix(']')?
                    .parse()
                    .ok()?;
                Some(Factor::Dimension(port(name)?, axis))
            }
            None => {
                let option = operator
                    .options
                    .iter()
                    .position(|it| it.name == text && it.is_integer());
                option
                    .map(Factor::Option)
                    .or_else(|| text.parse().ok().map(Factor::Number))
            }
        };
        let checked = |text| {
            factor(text).ok_or_else(|| {
                Error::new(format!("{text:?} is no factor of a size")).help(format!(
                    "a factor is a number, an integer option, or `x.elements` or `x.shape[AXIS]` of {role}"
                ))
            })
        };
        let terms = text
            .split('+')
            .map(|term| term.split('*').map(str::trim).map(checked).collect());
        Ok(Self {
            text,
            terms: terms.collect::<Result<_>>()?,
        })
    }

    /// Saturates, so that the limits on sizes catch an overflow.
    pub fn evaluate(&self, options: &[Constant], ports: &[&TensorType]) -> Result<usize> {
        let value = |factor: &Factor| match *factor {
            Factor::Number(number) => Some(number),
            Factor::Option(index) => match options[index] {
                Constant::Int(value) => usize::try_from(value).ok(),
                _ => None,
            },
            Factor::Elements(port) => Some(ports[port].count()),
            Factor::Dimension(port, axis) => ports[port].shape.get(axis).copied(),
        };
        let product = |term: &[Factor]| {
            term.iter().try_fold(1_usize, |product, factor| {
                Some(product.saturating_mul(value(factor)?))
            })
        };
        let sum = self.terms.iter().try_fold(0_usize, |sum, term| {
            Some(sum.saturating_add(product(term)?))
        });
        sum.ok_or_else(|| {
            Error::new(format!(
                "the size {:?} has a negative factor or a missing dimension",
                self.text
            ))
        })
    }
}
