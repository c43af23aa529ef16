//! The constants that a model gives to a type or an operator, and the ranges that they must lie in.

use std::cmp::Ordering;
use std::fmt;

use toml::de::DeValue;

use crate::error::ensure;
use crate::ir::ElementType;
use crate::toml_file::{FromToml, Item};
use crate::{Error, Result};

/// A value as a model or a manifest spells it.
#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<Constant>),
}

impl FromToml for Constant {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        match item.value() {
            DeValue::Boolean(value) => Ok(Self::Bool(*value)),
            DeValue::Integer(_) => i128::from_toml(item).map(Self::Int),
            DeValue::Float(_) => f64::from_toml(item).map(Self::Float),
            DeValue::String(text) => Ok(Self::Text(text.to_string())),
            DeValue::Array(_) => Vec::from_toml(item).map(Self::List),
            _ => Err(item.expected("a number, a boolean, a string or a list")),
        }
    }
}

impl Constant {
    pub(super) fn number(&self) -> Option<f64> {
        match *self {
            Self::Int(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            _ => None,
        }
    }
}

/// As the text form and Rust spell it.
impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(value) => write!(f, "{value:?}"),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(f, "[{}]", items.join(","))
            }
        }
    }
}

/// A name and a value from a model.
pub type Setting = (String, Constant);

#[derive(Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    /// A number's Rust type, `bool` or `string`, perhaps in brackets for a list.
    ty: String,
    min: Option<Constant>,
    max: Option<Constant>,
    above: Option<Constant>,
    default: Option<Constant>,
}

impl FromToml for Parameter {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["name", "type", "min", "max", "above", "default"])?;
        Ok(Self {
            name: fields.required("name")?,
            ty: fields.required("type")?,
            min: fields.optional("min")?,
            max: fields.optional("max")?,
            above: fields.optional("above")?,
            default: fields.optional("default")?,
        })
    }
}

impl Parameter {
    /// The type of the value, or of each of its items.
    pub fn item_type(&self) -> &str {
        self.ty
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .unwrap_or(&self.ty)
    }

    fn is_list(&self) -> bool {
        self.item_type() != self.ty
    }

    pub(super) fn is_integer(&self) -> bool {
        ElementType::named(&self.ty).is_some_and(|element| element.integers().is_some())
    }

    pub(super) fn validate(&self) -> Result<()> {
        let is_number = ElementType::named(self.item_type()).is_some_and(ElementType::is_native);
        ensure!(
            is_number || matches!(self.item_type(), "bool" | "string"),
            "there is no type `{}`",
            self.ty
        );
        for bound in [&self.min, &self.max, &self.above].into_iter().flatten() {
            let is_finite = bound.number().is_some_and(f64::is_finite);
            ensure!(
                is_number && is_finite,
                "{bound} cannot bound the type `{}`",
                self.ty
            );
        }
        if let Some(default) = &self.default {
            self.convert(default)?;
        }
        Ok(())
    }

    /// The value for each parameter, in order and in its type.
    pub(super) fn resolve(
        parameters: &[Self],
        settings: &[Setting],
        role: &str,
    ) -> Result<Vec<Constant>> {
        for (index, (name, _)) in settings.iter().enumerate() {
            ensure!(
                parameters.iter().any(|parameter| parameter.name == *name),
                "there is no {role} {name:?}"
            );
            ensure!(
                settings[..index].iter().all(|(other, _)| other != name),
                "the {role} `{name}` is repeated"
            );
        }
        let mut values = Vec::new();
        for parameter in parameters {
            let name = &parameter.name;
            let given = settings
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, value)| value);
            let Some(value) = given.or(parameter.default.as_ref()) else {
                return Err(Error::new(format!("the {role} `{name}` is missing")));
            };
            let converted = parameter.convert(value);
            values.push(
                converted.map_err(|error| error.within(format_args!("the {role} `{name}`")))?,
            );
        }
        Ok(values)
    }

    fn convert(&self, value: &Constant) -> Result<Constant> {
        match value {
            Constant::List(items) if self.is_list() => items
                .iter()
                .map(|item| self.convert_item(item))
                .collect::<Result<_>>()
                .map(Constant::List),
            _ if self.is_list() => Err(Error::new(format!("{value} is no list"))),
            _ => self.convert_item(value),
        }
    }

    fn convert_item(&self, value: &Constant) -> Result<Constant> {
        let ty = self.item_type();
        let integers = ElementType::named(ty).and_then(ElementType::integers);
        let finite = |number: f64| number.is_finite().then_some(Constant::Float(number));
        let converted = match (ty, value) {
            ("bool", Constant::Bool(_)) | ("string", Constant::Text(_)) => Some(value.clone()),
            ("f32", _) => value
                .number()
                .and_then(|number| finite((number as f32).into())),
            ("f64", _) => value.number().and_then(finite),
            (_, Constant::Int(integer))
                if integers.is_some_and(|range| range.contains(integer)) =>
            {
                Some(value.clone())
            }
            _ => None,
        };
        let converted = converted.ok_or_else(|| Error::new(format!("{value} is no {ty}")))?;
        self.check_bounds(value, &converted)?;
        Ok(converted)
    }

    /// `written` is the value as the model has it, for messages.
    fn check_bounds(&self, written: &Constant, value: &Constant) -> Result<()> {
        let holds =
            |bound, test: fn(Ordering) -> bool| self.compare(value, bound).is_some_and(test);
        if let Some(min) = &self.min {
            ensure!(
                holds(min, Ordering::is_ge),
                "{written} is not at least {min}"
            );
        }
        if let Some(max) = &self.max {
            ensure!(
                holds(max, Ordering::is_le),
                "{written} is not at most {max}"
            );
        }
        if let Some(above) = &self.above {
            ensure!(
                holds(above, Ordering::is_gt),
                "{written} is not above {above}"
            );
        }
        Ok(())
    }

    fn compare(&self, value: &Constant, bound: &Constant) -> Option<Ordering> {
        if let (Constant::Int(value), Constant::Int(bound)) = (value, bound) {
            return Some(value.cmp(bound));
        }
        let mut bound = bound.number()?;
        if self.item_type() == "f32" {
            // A bound of 0.1 has to admit the `f32` nearest to it.
            bound = f64::from(bound as f32);
        }
        value.number()?.partial_cmp(&bound)
    }
}

/// Such as `(scale=0.5, zero_point=10)`, and nothing if there are no parameters.
pub(super) fn write_settings(
    f: &mut fmt::Formatter<'_>,
    parameters: &[Parameter],
    values: &[Constant],
) -> fmt::Result {
    let settings: Vec<_> = parameters
        .iter()
        .zip(values)
        .map(|(parameter, value)| format!("{}={value}", parameter.name))
        .collect();
    if settings.is_empty() {
        Ok(())
    } else {
        write!(f, "({})", settings.join(", "))
    }
}
