//! One node of the file, as the rule that imports it sees it. An attribute or input that no rule reads is an error.

use std::ops::{Deref, DerefMut};

use super::layout::{Tensor, aligned};
use super::operators::{self, Encoding, Import};
use super::schema::{AttributeProto, NodeProto};
use super::{DataType, Held, Importer};
use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::ir::{Data, Domain, Expr, Op, Scalar, TensorType, Value};
use crate::{Error, Result};

pub(super) struct Layer<'i, 'a> {
    pub importer: &'i mut Importer<'a>,
    pub node: &'a NodeProto,
    /// `None` for one that is left out.
    pub inputs: Vec<Option<Held>>,
    /// How the result is to be quantized, if the node itself says so.
    pub encoding: Option<Encoding>,
    unread_inputs: Vec<usize>,
    unread_attributes: Vec<&'a AttributeProto>,
}

impl Deref for Layer<'_, '_> {
    type Target = Composer;

    fn deref(&self) -> &Composer {
        &self.importer.composer
    }
}

impl DerefMut for Layer<'_, '_> {
    fn deref_mut(&mut self) -> &mut Composer {
        &mut self.importer.composer
    }
}

impl<'i, 'a> Layer<'i, 'a> {
    pub fn new(importer: &'i mut Importer<'a>, node: &'a NodeProto) -> Result<Self> {
        node.label().clone_into(&mut importer.composer.name);
        let input = |name: &String| (!name.is_empty()).then(|| importer.held(name)).transpose();
        let inputs = node.inputs.iter().map(input).collect::<Result<_>>()?;
        let unread_attributes = node.attributes.iter().collect();
        let mut layer = Self {
            importer,
            node,
            inputs: Vec::new(),
            encoding: None,
            unread_inputs: Vec::new(),
            unread_attributes,
        };
        layer.set_inputs(inputs);
        Ok(layer)
    }

    pub fn set_inputs(&mut self, inputs: Vec<Option<Held>>) {
        self.unread_inputs = (0..inputs.len())
            .rev()
            .filter(|&position| inputs[position].is_some())
            .collect();
        self.inputs = inputs;
    }

    pub fn import(mut self) -> Result<Vec<Held>> {
        let Some(rule) = operators::find(self.node) else {
            return self.custom();
        };
        let types = rule.types;
        if let Some(first) = self.inputs.first().into_iter().flatten().next() {
            ensure_supported!(
                types.split(' ').any(|it| it == first.dtype().name()),
                "implemented only for {types}"
            );
        }
        let results = match rule.import {
            Import::One(import) => vec![Held::Tensor(import(&mut self)?)],
            Import::Any(import) => import(&mut self)?,
        };
        if let Some(attribute) = self.unread_attributes.first() {
            return Err(Error::unsupported(format!(
                "its attribute {:?} is not implemented",
                attribute.name
            )));
        }
        ensure_supported!(
            self.unread_inputs.is_empty(),
            "its input {} is not implemented",
            self.unread_inputs[0]
        );
        Ok(results)
    }

    pub fn opset(&self) -> i64 {
        self.importer.opset
    }

    pub fn attribute(&mut self, name: &str, ty: i32) -> Result<Option<&'a AttributeProto>> {
        let Some(attribute) = self
            .node
            .attributes
            .iter()
            .find(|attribute| attribute.name == name)
        else {
            return Ok(None);
        };
        self.unread_attributes
            .retain(|&unread| !std::ptr::eq(unread, attribute));
        ensure!(
            attribute.ty == ty,
            "its attribute {name:?} has the wrong type"
        );
        Ok(Some(attribute))
    }

    /// An attribute that changes nothing for the types and the inference that nnbake has.
    pub fn ignore(&mut self, name: &str) {
        self.unread_attributes.retain(|unread| unread.name != name);
    }

    pub fn optional_int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self
            .attribute(name, AttributeProto::INT)?
            .map(|attribute| attribute.int))
    }

    pub fn required_int(&mut self, name: &str) -> Result<i64> {
        self.optional_int(name)?.ok_or_else(|| missing(name))
    }

    pub fn int(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Refuses any other value of an attribute than its default.
    pub fn only(&mut self, name: &str, default: i64) -> Result<()> {
        let found = self.int(name, default)?;
        ensure_supported!(found == default, "{name} = {found} is not implemented");
        Ok(())
    }

    /// The attribute `axis`.
    pub fn axis(&mut self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int("axis", default)?, rank)
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f32> {
        Ok(self
            .attribute(name, AttributeProto::FLOAT)?
            .map_or(default, |attribute| attribute.float))
    }

    pub fn int_list(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self
            .attribute(name, AttributeProto::INTS)?
            .map(|attribute| attribute.ints.clone()))
    }

    /// A list of `len` sizes. An empty one counts as none.
    pub fn count_list(&mut self, name: &str, len: usize) -> Result<Option<Vec<usize>>> {
        let Some(list) = self.int_list(name)?.filter(|list| !list.is_empty()) else {
            return Ok(None);
        };
        ensure!(
            list.len() == len,
            "its {name} needs {len} numbers, not {}",
            list.len()
        );
        list.into_iter().map(count).collect::<Result<_>>().map(Some)
    }

    /// One of some words, of which the first is the default.
    pub fn choice(&mut self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        let Some(AttributeProto { text, .. }) = self.attribute(name, AttributeProto::TEXT)? else {
            return Ok(words[0]);
        };
        let word = words.iter().copied().find(|word| word.as_bytes() == text);
        word.ok_or_else(|| {
            Error::unsupported(format!(
                "{name} = \"{}\" is not implemented",
                text.escape_ascii()
            ))
        })
    }

    pub fn optional_held(&mut self, position: usize) -> Option<Held> {
        if let Some(index) = self
            .unread_inputs
            .iter()
            .rposition(|&unread| unread == position)
        {
            self.unread_inputs.remove(index);
        }
        self.inputs.get(position)?.clone()
    }

    pub fn held(&mut self, position: usize) -> Result<Held> {
        self.optional_held(position)
            .ok_or_else(|| Error::new(format!("input {position} is missing")))
    }

    /// An input to compute with.
    pub fn input(&mut self, position: usize) -> Result<Tensor> {
        let tensor = self.held(position)?.tensor()?;
        tensor.dtype.element()?;
        tensor.real(self)
    }

    pub fn optional_input(&mut self, position: usize) -> Result<Option<Tensor>> {
        let is_given = matches!(self.optional_held(position), Some(Held::Tensor(_)));
        is_given.then(|| self.input(position)).transpose()
    }

    /// An input whose elements are only moved, so that they may stay quantized.
    pub fn moved(&mut self, position: usize) -> Result<Tensor> {
        let tensor = self.held(position)?.tensor()?;
        if self.graph.ty(tensor.value).per_tensor().is_some() {
            Ok(tensor)
        } else {
            self.input(position)
        }
    }

    /// The elements of a tensor in the file's order, if they depend on no input.
    pub fn known(&mut self, tensor: &Tensor) -> Result<Option<Vec<Scalar>>> {
        let value = self
            .is_constant(tensor.value)
            .then(|| tensor.plain(self))
            .transpose()?;
        Ok(value.and_then(|value| Some(self.evaluated(value)?.scalars(self.element(value)))))
    }

    /// The numbers of an input that decides a shape. There are none if it is left out.
    pub fn numbers(&mut self, position: usize) -> Result<Vec<Scalar>> {
        let Some(tensor) = self.optional_input(position)? else {
            return Ok(Vec::new());
        };
        self.known(&tensor)?.ok_or_else(|| {
            Error::unsupported(format!(
                "its input {position} is only known at run time; export the model with fixed shapes"
            ))
        })
    }

    pub fn integers(&mut self, position: usize) -> Result<Vec<i64>> {
        let numbers = self.numbers(position)?;
        ensure!(
            numbers
                .iter()
                .all(|number| number.domain() != Domain::Float),
            "input {position} must have integers"
        );
        Ok(numbers.into_iter().map(Scalar::wide).collect())
    }

    pub fn integer(&mut self, position: usize) -> Result<i64> {
        let numbers = self.integers(position)?;
        ensure!(
            numbers.len() == 1,
            "input {position} must be one number, not {}",
            numbers.len()
        );
        Ok(numbers[0])
    }

    /// A list that older opsets have as an attribute, and newer ones as an input.
    pub fn listed(&mut self, name: &str, position: usize) -> Result<Vec<i64>> {
        self.int_list(name)?
            .map_or_else(|| self.integers(position), Ok)
    }

    /// Numbers that the importer worked out.
    pub fn literal(
        &mut self,
        dtype: DataType,
        shape: Vec<usize>,
        numbers: impl Iterator<Item = Scalar>,
    ) -> Result<Held> {
        if shape.contains(&0) {
            return Ok(Held::Empty(dtype, shape));
        }
        let ty = TensorType::new(dtype.element()?, shape);
        let value = self.add(
            Op::Constant(Data::from_scalars(ty.element, numbers)),
            &[],
            ty,
        )?;
        Ok(Held::Tensor(self.dense(value, dtype)))
    }

    pub fn dense(&self, value: Value, dtype: DataType) -> Tensor {
        Tensor::dense(self, value, dtype)
    }

    /// An expression over tensors that broadcast.
    pub fn compute(&mut self, tensors: &[&Tensor], expr: Expr, dtype: DataType) -> Result<Tensor> {
        let (operands, order) = aligned(self, tensors)?;
        let value = self.map(&operands, expr, dtype.element()?)?;
        Ok(Tensor::new(self, value, dtype, order))
    }

    pub fn reals(&mut self, tensors: &[&Tensor], expr: Expr) -> Result<Tensor> {
        self.compute(tensors, expr, DataType::F32)
    }
}

pub(super) fn missing(attribute: &str) -> Error {
    Error::new(format!("its attribute {attribute:?} is missing"))
}

/// Axes that may count from the end, none of them twice.
pub(super) fn distinct_axes(numbers: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(
        numbers.len() <= rank,
        "there are not {} axes among {rank}",
        numbers.len()
    );
    let axes: Vec<_> = numbers
        .iter()
        .map(|&number| axis(number, rank))
        .collect::<Result<_>>()?;
    ensure!(
        (1..axes.len()).all(|index| !axes[..index].contains(&axes[index])),
        "{numbers:?} repeats an axis"
    );
    Ok(axes)
}
