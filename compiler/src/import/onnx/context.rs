//! One node of the file, as the rule that imports it sees it. An attribute or input that no rule
//! reads is an error.

use std::ops::{Deref, DerefMut};

use super::functions::NamedAttribute;
use super::layout::{OnnxTensor, aligned};
use super::operators::{self, Encoding, ImportNode};
use super::schema::{AttributeProto, GraphProto, NodeProto};
use super::{Binding, DataType, OnnxImporter};
use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axes, axis, check_counts, counts};
use crate::ir::{Data, Domain, Expr, Op, Scalar, Size, TensorType, Value};
use crate::{Error, Result};

/// The node that is being imported. It dereferences to the [`Composer`] that builds the graph.
pub(super) struct NodeContext<'i, 'a> {
    pub importer: &'i mut OnnxImporter<'a>,
    pub node: &'a NodeProto,
    /// `None` for one that is left out.
    pub inputs: Vec<Option<Binding>>,
    /// How the result is to be quantized, if the node itself says so.
    pub encoding: Option<Encoding>,
    pub attributes: Vec<NamedAttribute<'a>>,
    unread_inputs: Vec<usize>,
    unread_attributes: Vec<&'a str>,
}

impl Deref for NodeContext<'_, '_> {
    type Target = Composer;

    fn deref(&self) -> &Composer {
        &self.importer.composer
    }
}

impl DerefMut for NodeContext<'_, '_> {
    fn deref_mut(&mut self) -> &mut Composer {
        &mut self.importer.composer
    }
}

impl<'i, 'a> NodeContext<'i, 'a> {
    pub fn new(importer: &'i mut OnnxImporter<'a>, node: &'a NodeProto) -> Result<Self> {
        node.label().clone_into(&mut importer.composer.name);
        let mut inputs = Vec::new();
        for name in &node.inputs {
            inputs.push(importer.optional_binding(name)?);
        }
        let attributes = importer.attributes(node);
        let unread_attributes = attributes.iter().map(|&(name, _)| name).collect();
        let mut cx = Self {
            importer,
            node,
            inputs: Vec::new(),
            encoding: None,
            attributes,
            unread_inputs: Vec::new(),
            unread_attributes,
        };
        cx.set_inputs(inputs);
        Ok(cx)
    }

    pub fn set_inputs(&mut self, inputs: Vec<Option<Binding>>) {
        self.unread_inputs = (0..inputs.len())
            .rev()
            .filter(|&position| inputs[position].is_some())
            .collect();
        self.inputs = inputs;
    }

    pub fn import(mut self) -> Result<Vec<Binding>> {
        if self.has_string_input() {
            return self.import_with_strings();
        }
        // An extension's kernel takes precedence over a rule, and over the model's own definition.
        if self.importer.extension(self.node).is_ok() {
            self.refuse_ranges()?;
            return self.custom();
        }
        let Some(rule) = operators::find(self.node) else {
            let function = self.importer.function(self.node);
            return self
                .call_function(function.ok_or_else(|| Error::unsupported("not implemented"))?);
        };
        let types = rule.types;
        if let Some(Some(first)) = self.inputs.first() {
            ensure_supported!(
                types.split(' ').any(|name| name == first.dtype().name()),
                "implemented only for {types}"
            );
        }
        if !rule.carries_ranges {
            self.refuse_ranges()?;
        }
        let is_sequence = |input: &Option<Binding>| matches!(input, Some(Binding::Sequence(_)));
        let results = match rule.import {
            ImportNode::Sequences(import) => import(&mut self)?,
            _ if self.inputs.iter().any(is_sequence) => {
                return Err(Error::new("it cannot take a sequence"));
            }
            ImportNode::One(import) => vec![Binding::Tensor(import(&mut self)?)],
            ImportNode::Any(import) => import(&mut self)?,
        };
        if let Some(name) = self.unread_attributes.first() {
            let message = format!("its attribute {name:?} is not implemented");
            return Err(Error::unsupported(message));
        }
        ensure_supported!(
            self.unread_inputs.is_empty(),
            "its input {} is not implemented",
            self.unread_inputs[0]
        );
        Ok(results)
    }

    fn refuse_ranges(&self) -> Result<()> {
        let mut sizes = self
            .inputs
            .iter()
            .flatten()
            .flat_map(|input| input.sizes(self));
        sizes
            .find(Size::is_ranged)
            .map_or(Ok(()), |size| Err(size.refusal("it")))
    }

    /// Whether anything reads the output at this position.
    pub fn is_read(&self, position: usize) -> bool {
        let name = self.node.outputs.get(position);
        name.is_some_and(|name| {
            self.importer.scope().readers.contains_key(name.as_str()) && !name.is_empty()
        })
    }

    pub fn opset(&self) -> i64 {
        self.importer.call.opset
    }

    pub fn attribute(&mut self, name: &str, ty: i32) -> Result<Option<&'a AttributeProto>> {
        let Some(&(_, attribute)) = self.attributes.iter().find(|(own, _)| *own == name) else {
            return Ok(None);
        };
        // Only the first of that name counts as read.
        if let Some(index) = self.unread_attributes.iter().position(|own| *own == name) {
            self.unread_attributes.remove(index);
        }
        ensure!(
            attribute.ty == ty,
            "its attribute {name:?} has the wrong type"
        );
        Ok(Some(attribute))
    }

    /// Accepts an attribute that has no effect on inference in the types that nnbake supports.
    pub fn ignore(&mut self, name: &str) {
        self.unread_attributes.retain(|unread| *unread != name);
    }

    pub fn subgraph(&mut self, name: &str) -> Result<&'a GraphProto> {
        let attribute = self.attribute(name, AttributeProto::GRAPH)?;
        let graph = attribute.and_then(|attribute| attribute.graph.as_deref());
        graph.ok_or_else(|| missing(name))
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
    pub fn require_default(&mut self, name: &str, default: i64) -> Result<()> {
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
        counts(&list).map(Some)
    }

    /// An attribute that must be one of `words`, of which the first is the default.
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

    pub fn optional_binding(&mut self, position: usize) -> Option<Binding> {
        if let Some(index) = self
            .unread_inputs
            .iter()
            .rposition(|&unread| unread == position)
        {
            self.unread_inputs.remove(index);
        }
        self.inputs.get(position)?.clone()
    }

    pub fn binding(&mut self, position: usize) -> Result<Binding> {
        self.optional_binding(position)
            .ok_or_else(|| Error::new(format!("input {position} is missing")))
    }

    /// An input to compute with, dequantized if that was deferred.
    pub fn input(&mut self, position: usize) -> Result<OnnxTensor> {
        let tensor = self.binding(position)?.tensor()?;
        tensor.dtype.element()?;
        tensor.dequantized(self)
    }

    pub fn optional_input(&mut self, position: usize) -> Result<Option<OnnxTensor>> {
        let is_given = matches!(self.optional_binding(position), Some(Binding::Tensor(_)));
        is_given.then(|| self.input(position)).transpose()
    }

    /// An input that stays quantized if it has one scale, for operators that only move elements.
    pub fn stored_input(&mut self, position: usize) -> Result<OnnxTensor> {
        let tensor = self.binding(position)?.tensor()?;
        if self.graph.ty(tensor.value).per_tensor().is_some() {
            Ok(tensor)
        } else {
            self.input(position)
        }
    }

    /// The elements of a tensor in the file's order, if they depend on no input.
    pub fn constant_values(&mut self, tensor: &OnnxTensor) -> Result<Option<Vec<Scalar>>> {
        if !self.is_constant(tensor.value) {
            return Ok(None);
        }
        let value = tensor.file_order_value(self)?;
        let element = self.element(value);
        Ok(self.evaluated(value).map(|data| data.scalars(element)))
    }

    /// The numbers of an input that decides a shape. There are none if it is left out.
    pub fn constant_input(&mut self, position: usize) -> Result<Vec<Scalar>> {
        let Some(tensor) = self.optional_input(position)? else {
            return Ok(Vec::new());
        };
        self.check_fixed_numbers(tensor.value, &format!("its input {position}"))?;
        self.constant_values(&tensor)?.ok_or_else(|| {
            Error::unsupported(format!(
                "its input {position} is only known at run time; export the model with fixed shapes"
            ))
        })
    }

    pub fn integers(&mut self, position: usize) -> Result<Vec<i64>> {
        let numbers = self.constant_input(position)?;
        ensure!(
            numbers.iter().all(|number| !number.domain().is_float()),
            "input {position} must have integers"
        );
        Ok(numbers.into_iter().map(Scalar::wide).collect())
    }

    /// The whole numbers of an input, if they follow from constants and the sizes of a run.
    pub fn known_input(&mut self, position: usize) -> Result<Option<Vec<Size>>> {
        let Some(tensor) = self
            .optional_input(position)?
            .filter(|tensor| tensor.order.is_sorted())
        else {
            return Ok(None);
        };
        Ok(self.known_sizes(tensor.value))
    }

    /// Like [`Self::integers`], for an operator whose shape can follow the sizes of a run.
    pub fn size_list(&mut self, position: usize) -> Result<Vec<Size>> {
        match self.known_input(position)? {
            Some(sizes) if sizes.iter().any(Size::is_ranged) => Ok(sizes),
            _ => Ok(self
                .integers(position)?
                .into_iter()
                .map(Size::from)
                .collect()),
        }
    }

    /// A [`Self::size_list`] of extents.
    pub fn extent_list(&mut self, position: usize) -> Result<Vec<Size>> {
        self.binding(position)?;
        let sizes = self.size_list(position)?;
        check_counts(self, &sizes)?;
        sizes.iter().map(|size| self.as_extent(size)).collect()
    }

    /// [`Self::attribute_or_input`] as a [`Self::size_list`].
    pub fn attribute_or_sizes(&mut self, name: &str, position: usize) -> Result<Vec<Size>> {
        match self.int_list(name)? {
            Some(list) => Ok(list.into_iter().map(Size::from).collect()),
            None => self.size_list(position),
        }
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
    pub fn attribute_or_input(&mut self, name: &str, position: usize) -> Result<Vec<i64>> {
        match self.int_list(name)? {
            Some(list) => Ok(list),
            None => self.integers(position),
        }
    }

    /// A constant of numbers that the importer worked out.
    pub fn literal(
        &mut self,
        dtype: DataType,
        shape: Vec<usize>,
        numbers: impl Iterator<Item = Scalar>,
    ) -> Result<Binding> {
        if shape.contains(&0) {
            return Ok(Binding::empty(dtype, shape));
        }
        let ty = TensorType::new(dtype.element()?, shape);
        let value = self.add(
            Op::Constant(Data::from_scalars(ty.element, numbers)),
            &[],
            ty,
        )?;
        Ok(Binding::Tensor(self.unpermuted(value, dtype)))
    }

    pub fn unpermuted(&self, value: Value, dtype: DataType) -> OnnxTensor {
        OnnxTensor::unpermuted(self, value, dtype)
    }

    /// An expression over tensors that broadcast. If one is `f64`, so are its literal floats.
    pub fn elementwise(
        &mut self,
        tensors: &[&OnnxTensor],
        expr: Expr,
        dtype: DataType,
    ) -> Result<OnnxTensor> {
        let (operands, order) = aligned(self, tensors)?;
        let expr = if tensors.iter().any(|tensor| tensor.dtype == DataType::F64) {
            expr.for_floats(Domain::Double)
        } else {
            expr
        };
        let value = self.map(&operands, expr, dtype.element()?)?;
        Ok(OnnxTensor::new(self, value, dtype, order))
    }

    pub fn elementwise_f32(&mut self, tensors: &[&OnnxTensor], expr: Expr) -> Result<OnnxTensor> {
        self.elementwise(tensors, expr, DataType::F32)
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
    let axes = axes(numbers, rank)?;
    ensure!(
        (1..axes.len()).all(|index| !axes[..index].contains(&axes[index])),
        "{numbers:?} repeats an axis"
    );
    Ok(axes)
}
