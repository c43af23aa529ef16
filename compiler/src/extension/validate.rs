//! Checks a manifest on its own, so that its author hears of a mistake before any model uses it.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::Hash;

use super::arguments::Source;
use super::formula::SizeFormula;
use super::{KernelSpec, Kind, Manifest, Operator, Output, Parameter, TypeDefinition};
use crate::error::ensure;
use crate::ir::ElementType;
use crate::{Error, Result};

const MAX_ELEMENT_BYTES: usize = 1 << 16;
const MAX_STATES: usize = 16;

impl Manifest {
    pub(super) fn validate(&self) -> Result<()> {
        if !is_reverse_domain(&self.name) {
            let message = format!(
                "the name {:?} is no reverse domain, such as com.example.audio",
                self.name
            );
            return Err(Error::new(message).help(
                "join two or more labels with dots; each has lower-case letters, digits and underscores, \
                 and starts with a letter",
            ));
        }
        check_distinct("type number", self.types.iter().map(|ty| ty.number))?;
        check_names("type", self.types.iter().map(|ty| ty.name.as_str()))?;
        check_distinct(
            "operator number",
            self.operators.iter().map(|operator| operator.number),
        )?;
        check_names(
            "operator",
            self.operators.iter().map(|operator| operator.name.as_str()),
        )?;
        check_distinct(
            "alias",
            self.operators.iter().flat_map(|operator| &operator.aliases),
        )?;
        for ty in &self.types {
            validate_type(ty).map_err(|error| error.within(format_args!("type {}", ty.name)))?;
        }
        self.operators.iter().try_for_each(|operator| {
            let place = format_args!("operator {}", operator.name);
            self.validate_operator(operator)
                .map_err(|error| error.within(place))
        })
    }

    fn validate_operator(&self, operator: &Operator) -> Result<()> {
        ensure!(!operator.outputs.is_empty(), "it needs an output");
        ensure!(!operator.kernels.is_empty(), "it needs a kernel");
        for alias in &operator.aliases {
            ensure!(
                !alias.is_empty() && !alias.contains("::"),
                "an alias cannot be {alias:?}"
            );
        }
        let options = operator.options.iter().map(|option| option.name.as_str());
        ensure!(
            operator
                .ports()
                .chain(options.clone())
                .all(|name| name != "scratch"),
            "the name `scratch` is reserved"
        );
        check_names("port or option", operator.ports().chain(options))?;
        validate_parameters(&operator.options)?;
        let counted = operator.outputs.iter().filter(|output| output.counted);
        ensure!(counted.count() <= 1, "only one output can be counted");
        for output in &operator.outputs {
            let place = format_args!("output `{}`", output.name);
            validate_output(operator, output).map_err(|error| error.within(place))?;
        }
        check_distinct(
            "set of types",
            operator
                .kernels
                .iter()
                .map(|kernel| format!("{:?}", kernel.types)),
        )?;
        operator.kernels.iter().try_for_each(|kernel| {
            let place = format_args!("kernel {:?}", kernel.function);
            self.validate_kernel(operator, kernel)
                .map_err(|error| error.within(place))
        })
    }

    fn validate_kernel(&self, operator: &Operator, kernel: &KernelSpec) -> Result<()> {
        ensure!(
            is_identifier(&kernel.function),
            "this is no name of a function"
        );
        for (port, ty) in &kernel.types {
            ensure!(
                operator.port(port).is_some(),
                "there is no input or output {port:?}"
            );
            let is_built_in = ElementType::named(ty)
                .is_some_and(|element| element.is_built_in() && element.is_native());
            ensure!(
                is_built_in || self.type_named(ty).is_some(),
                "there is no type {ty:?}"
            );
        }
        for port in operator.ports() {
            ensure!(
                kernel.types.contains_key(port),
                "it gives no type for `{port}`"
            );
        }
        validate_states(operator, kernel)?;
        check_distinct("argument", &kernel.arguments)?;
        for argument in &kernel.arguments {
            Source::parse(self, operator, kernel, argument)?;
        }
        validate_needed_arguments(operator, kernel)?;
        if let Some(counted) = operator.counted() {
            let ty = self.type_named(&kernel.types[&operator.outputs[counted].name]);
            ensure!(
                ty.is_none_or(|ty| self.types[ty].kind == Kind::Tensor),
                "a scalar cannot be counted"
            );
        }
        if kernel.wgsl.is_some() {
            self.validate_wgsl(operator, kernel)?;
        }
        if let Some(scratch) = &kernel.scratch {
            SizeFormula::scratch(operator, &scratch.count)?;
        }
        Ok(())
    }

    fn validate_wgsl(&self, operator: &Operator, kernel: &KernelSpec) -> Result<()> {
        let is_word = |ty: &String| match self.type_named(ty) {
            Some(own) => self.types[own].element.size() == 4 && self.types[own].width() == 1,
            None => ElementType::named(ty).is_some_and(|element| element.size() == 4),
        };
        ensure!(
            kernel.types.values().all(is_word),
            "a WGSL kernel takes only f32, i32 and u32 elements"
        );
        ensure!(
            operator.counted().unwrap_or(0) == 0,
            "a WGSL kernel can only count its first output"
        );
        ensure!(kernel.states.is_empty(), "a WGSL kernel cannot have states");
        Ok(())
    }
}

fn validate_states(operator: &Operator, kernel: &KernelSpec) -> Result<()> {
    ensure!(
        kernel.states.len() <= MAX_STATES,
        "its states are past the limit of {MAX_STATES}"
    );
    for state in &kernel.states {
        ensure!(state.name != "scratch", "the name `scratch` is reserved");
        SizeFormula::dimension(operator, &state.count)?;
    }
    let options = operator.options.iter().map(|option| option.name.as_str());
    let states = kernel.states.iter().map(|state| state.name.as_str());
    check_names(
        "port, option or state",
        operator.ports().chain(options).chain(states),
    )
}

/// A kernel cannot write an output, a count, a state or scratch space that is not passed to it.
fn validate_needed_arguments(operator: &Operator, kernel: &KernelSpec) -> Result<()> {
    let mut needed: Vec<_> = operator
        .outputs
        .iter()
        .map(|output| output.name.clone())
        .collect();
    if let Some(counted) = operator.counted() {
        needed.push(format!("{}.count", operator.outputs[counted].name));
    }
    if kernel.scratch.is_some() {
        needed.push("scratch".to_owned());
    }
    needed.extend(kernel.states.iter().map(|state| state.name.clone()));
    for argument in needed {
        ensure!(
            kernel.arguments.contains(&argument),
            "`{argument}` is missing from its arguments"
        );
    }
    Ok(())
}

fn validate_output(operator: &Operator, output: &Output) -> Result<()> {
    ensure!(
        output.rules() <= 1,
        "it can have only one of `shape`, `shape_like` and `shape_from`"
    );
    for name in output.shape_like.iter().chain(&output.shape_from) {
        ensure!(
            operator.inputs.iter().any(|input| input.name == *name),
            "there is no input `{name}`"
        );
    }
    for text in output.shape.iter().flatten() {
        SizeFormula::dimension(operator, text)?;
    }
    let mut inputs = operator.inputs.iter();
    let like = inputs.find(|input| output.shape_like.as_ref() == Some(&input.name));
    let by_rule = match &output.shape {
        Some(formulas) => Some(formulas.len()),
        None => like.and_then(|input| input.rank),
    };
    if let Some((rank, by_rule)) = output.rank.zip(by_rule) {
        ensure!(
            rank == by_rule,
            "its rank is {rank}, but the rule for its shape gives the rank {by_rule}"
        );
    }
    let rank = output.rank.or(by_rule).unwrap_or(1);
    ensure!(
        !output.counted || rank == 1,
        "it is counted, so its rank must be 1, not {rank}"
    );
    Ok(())
}

fn validate_type(ty: &TypeDefinition) -> Result<()> {
    ensure!(
        ElementType::named(&ty.name).is_none(),
        "its name is that of a built-in type"
    );
    let size = ty.size.unwrap_or(ty.element.size());
    ensure!(
        (1..=MAX_ELEMENT_BYTES).contains(&size) && size.is_multiple_of(ty.element.size()),
        "its size must be a multiple of that of {}, up to {MAX_ELEMENT_BYTES} bytes",
        ty.element
    );
    let parameters = ty
        .parameters
        .iter()
        .map(|parameter| parameter.name.as_str());
    ensure!(
        parameters
            .clone()
            .all(|name| !matches!(name, "shape" | "count")),
        "`shape` and `count` are reserved"
    );
    check_names("parameter", parameters)?;
    validate_parameters(&ty.parameters)
}

fn validate_parameters(parameters: &[Parameter]) -> Result<()> {
    for parameter in parameters {
        let place = format_args!("`{}`", parameter.name);
        parameter.validate().map_err(|error| error.within(place))?;
    }
    Ok(())
}

fn is_reverse_domain(name: &str) -> bool {
    let is_label = |label: &str| is_identifier(label) && label == label.to_ascii_lowercase();
    name.contains('.') && name.split('.').all(is_label)
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Result<()> {
    let names: Vec<_> = names.collect();
    for name in &names {
        ensure!(
            is_identifier(name),
            "the {what} {name:?} needs a name of letters, digits and underscores"
        );
    }
    check_distinct(what, names)
}

fn check_distinct<T: Clone + Display + Eq + Hash>(
    what: &str,
    items: impl IntoIterator<Item = T>,
) -> Result<()> {
    let mut seen = HashSet::new();
    for item in items {
        ensure!(seen.insert(item.clone()), "the {what} {item} is repeated");
    }
    Ok(())
}
