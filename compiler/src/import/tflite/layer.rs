//! One operator of the file, as the rule that imports it sees it.

use std::ops::{Deref, DerefMut};

use planus::TableRead;

use super::operators::{Import, Rule};
use super::schema::{Operator, Tensor};
use super::{Held, Importer, Variable};
use crate::compose::{Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{affine, quantize_bounds, wrapped};
use crate::import::numbers::count;
use crate::ir::{Bounds, ElementType, Op, TensorType, Value};
use crate::{Error, Result};

pub(super) struct Layer<'i, 'a> {
    pub importer: &'i mut Importer<'a>,
    pub operator: &'a Operator<'a>,
    rule: &'static Rule,
    /// How many nodes the graph had before it.
    earlier_nodes: usize,
}

impl Deref for Layer<'_, '_> {
    type Target = Composer;

    fn deref(&self) -> &Composer {
        &self.importer.made.composer
    }
}

impl DerefMut for Layer<'_, '_> {
    fn deref_mut(&mut self) -> &mut Composer {
        &mut self.importer.made.composer
    }
}

impl<'i, 'a> Layer<'i, 'a> {
    /// Checks the operator's counts, types and options against its rule.
    pub fn new(
        importer: &'i mut Importer<'a>,
        operator: &'a Operator<'a>,
        rule: &'static Rule,
    ) -> Result<Self> {
        let earlier_nodes = importer.made.composer.graph.node_count();
        let layer = Self {
            importer,
            operator,
            rule,
            earlier_nodes,
        };
        let inputs = (0..operator.inputs.len())
            .map(|position| Ok(layer.declared(position)?.map(Tensor::type_name)));
        let outputs = (0..operator.outputs.len())
            .map(|position| Ok(Some(layer.output_at(position)?.type_name())));
        rule.check_types(
            &inputs.collect::<Result<Vec<_>>>()?,
            &outputs.collect::<Result<Vec<_>>>()?,
        )?;
        layer.check_options()?;
        Ok(layer)
    }

    /// What each output holds, with the type that the file gives it.
    pub fn import(mut self) -> Result<Vec<Held>> {
        let held = match self.rule.import {
            Import::One(import) => vec![Held::Value(import(&mut self)?)],
            Import::Any(import) => import(&mut self)?,
        };
        let expected = self.operator.outputs.len();
        ensure!(
            held.len() == expected,
            "it gives {} outputs, not {expected}",
            held.len()
        );
        let typed = |(position, held): (usize, Held)| {
            let Held::Value(value) = held else {
                return Ok(held);
            };
            let (ty, found) = (self.result_at(position, self.shape(value))?, self.ty(value));
            ensure!(ty.element == found.element, "it gives {found}, not {ty}");
            self.retyped(value, ty).map(Held::Value)
        };
        held.into_iter().enumerate().map(typed).collect()
    }

    /// The value with another quantization. Only what this layer computed for its one output may
    /// change in place, since other layers read constants and variables too.
    fn retyped(&mut self, value: Value, ty: TensorType) -> Result<Value> {
        let op = &self.graph.node(value.node).op;
        let is_own = matches!(self.rule.import, Import::One(_))
            && value.node.index() >= self.earlier_nodes
            && !(op.is_source() || matches!(op, Op::Constant(_)));
        if !is_own && *self.graph.ty(value) != ty {
            return self.add(Op::Reshape, &[value], ty);
        }
        self.graph.set_type(value, ty);
        Ok(value)
    }

    fn check_options(&self) -> Result<()> {
        /// How far past the known fields to look for ones from a newer schema.
        const LOOKAHEAD: usize = 16;

        let Some(options) = self
            .operator
            .options
            .filter(|_| self.operator.options_type != 0)
        else {
            return Ok(());
        };
        let (kind, fields) = self.rule.options;
        ensure!(
            self.operator.options_type == kind || fields == 0,
            "its options are those of another operator"
        );
        for field in fields..fields + LOOKAHEAD {
            ensure_supported!(
                !options.has(field)?,
                "it sets option number {field}, which nnbake does not know"
            );
        }
        Ok(())
    }

    /// A field of the operator's options.
    pub fn option<T: TableRead<'a>>(&self, field: usize) -> Result<Option<T>> {
        let options = self
            .operator
            .options
            .filter(|_| self.operator.options_type != 0);
        options.map_or(Ok(None), |options| options.optional(field))
    }

    /// An option whose default is zero or false.
    pub fn get<T: TableRead<'a> + Default>(&self, field: usize) -> Result<T> {
        Ok(self.option(field)?.unwrap_or_default())
    }

    /// An option that counts something.
    pub fn count_option(&self, field: usize, default: i32) -> Result<usize> {
        count(self.option(field)?.unwrap_or(default).into())
    }

    /// The file's description of an input, or `None` if it is left out.
    pub fn declared(&self, position: usize) -> Result<Option<&'a Tensor>> {
        let index = self
            .operator
            .inputs
            .get(position)
            .filter(|&&index| index != -1);
        index.map(|&index| self.importer.tensor(index)).transpose()
    }

    pub fn output(&self) -> Result<&'a Tensor> {
        self.output_at(0)
    }

    fn output_at(&self, position: usize) -> Result<&'a Tensor> {
        self.importer.tensor(
            *self
                .operator
                .outputs
                .get(position)
                .ok_or_else(|| Error::new("it has no output"))?,
        )
    }

    pub fn held(&mut self, position: usize) -> Result<Held> {
        ensure!(
            self.declared(position)?.is_some(),
            "input {position} is missing"
        );
        self.importer.held(self.operator.inputs[position])
    }

    pub fn input(&mut self, position: usize) -> Result<(Value, TensorType)> {
        let value = self.held(position)?.value()?;
        Ok((value, self.ty(value)))
    }

    /// Like `input`. Old converters call the `i8` weights of a hybrid layer `u8`.
    pub fn weights(&mut self, position: usize) -> Result<(Value, TensorType)> {
        let (value, ty) = self.input(position)?;
        if ty.element != ElementType::U8 || self.result_kind()?.element != ElementType::F32 {
            return Ok((value, ty));
        }
        let ty = TensorType {
            element: ElementType::I8,
            ..ty
        };
        Ok((
            self.add(Op::Map(wrapped(x(0), ty.element)), &[value], ty.clone())?,
            ty,
        ))
    }

    pub fn optional_input(&mut self, position: usize) -> Result<Option<Value>> {
        self.declared(position)?
            .map(|_| Ok(self.input(position)?.0))
            .transpose()
    }

    /// The numbers of an input that decides a shape.
    pub fn integers(&mut self, position: usize) -> Result<Vec<i64>> {
        let Held::Value(value) = self.held(position)? else {
            return Ok(Vec::new());
        };
        let data = self.evaluated(value).ok_or_else(|| {
            Error::unsupported(format!(
                "its shape depends on the data of input {position}; export the model with fixed shapes"
            ))
        })?;
        Ok(data
            .scalars(self.element(value))
            .into_iter()
            .map(|number| number.wide())
            .collect())
    }

    pub fn integer(&mut self, position: usize) -> Result<i64> {
        let numbers = self.integers(position)?;
        ensure!(
            numbers.len() == 1,
            "input {position} must be one number, not {numbers:?}"
        );
        Ok(numbers[0])
    }

    pub fn counts(&mut self, position: usize) -> Result<Vec<usize>> {
        self.integers(position)?.into_iter().map(count).collect()
    }

    /// A pair of counts for each of `axes`.
    pub fn margins(&mut self, position: usize, axes: usize) -> Result<Vec<[usize; 2]>> {
        let counts = self.counts(position)?;
        ensure!(
            counts.len() == 2 * axes,
            "{counts:?} are no margins for {axes} axes"
        );
        Ok(counts.as_chunks().0.to_vec())
    }

    /// The variable that an input is, and what it holds. Its shape is the layer's to say.
    pub fn state(&mut self, position: usize, shape: &[usize]) -> Result<(Variable, Value)> {
        let tensor = self.declared(position)?.filter(|tensor| tensor.is_variable);
        let tensor =
            tensor.ok_or_else(|| Error::new(format!("input {position} is no variable")))?;
        let variable = Variable::Tensor(self.importer.scope.index, self.operator.inputs[position]);
        let value = self
            .importer
            .read_variable(&variable, || tensor.ty(shape.to_vec()))?;
        Ok((
            variable,
            self.add(Op::Reshape, &[value], tensor.ty(shape.to_vec())?)?,
        ))
    }

    /// The output's type, given its inferred shape.
    pub fn result(&self, shape: impl Into<Vec<usize>>) -> Result<TensorType> {
        self.result_at(0, shape.into())
    }

    fn result_at(&self, position: usize, shape: Vec<usize>) -> Result<TensorType> {
        self.output_at(position)?.ty(shape)
    }

    /// The output's element type and quantization, in a shape that does not matter.
    pub fn result_kind(&self) -> Result<TensorType> {
        self.output()?.ty(vec![1])
    }

    /// The fused activation in an option, for results like `ty`.
    pub fn activation(&self, field: usize, ty: &TensorType) -> Result<Bounds> {
        let (low, high) = match self.get::<u8>(field)? {
            0 => return Ok(Bounds::NONE),
            1 => (0.0, f64::INFINITY),
            2 => (-1.0, 1.0),
            3 => (0.0, 6.0),
            4 => {
                return Err(Error::unsupported(
                    "the fused activation TANH is not implemented",
                ));
            }
            other => {
                return Err(Error::unsupported(format!(
                    "the fused activation {other} is not implemented"
                )));
            }
        };
        stored_bounds(Bounds { low, high }, ty)
    }

    /// Applies the fused activation in an option to the output. The reference kernels clamp even without one,
    /// to the finite floats.
    pub fn activated(&mut self, value: Value, field: usize) -> Result<Value> {
        self.saturate(value);
        let ty = self.output()?.ty(self.shape(value))?;
        let bounds = self.activation(field, &ty)?;
        let value = self.retyped(value, ty)?;
        clamped(self, value, bounds)
    }
}

pub(super) fn clamped(composer: &mut Composer, value: Value, bounds: Bounds) -> Result<Value> {
    if bounds == Bounds::NONE {
        Ok(value)
    } else {
        composer.add(Op::Map(x(0).clamp(bounds)), &[value], composer.ty(value))
    }
}

/// Real bounds, as the numbers that `ty` stores.
pub(super) fn stored_bounds(bounds: Bounds, ty: &TensorType) -> Result<Bounds> {
    if ty.element.size() < 4 {
        Ok(quantize_bounds(bounds, affine(ty, "output")?).then(ty.element.range().into()))
    } else {
        Ok(bounds)
    }
}
