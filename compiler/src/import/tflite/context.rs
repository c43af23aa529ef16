//! One operator of the file, as the rule that imports it sees it.

use std::ops::{Deref, DerefMut};

use super::operators::{ImportOperator, OperatorRule};
use super::options::BuiltinOptions;
use super::schema::{Operator, TensorInfo};
use super::{Contents, TfliteImporter, Variable};
use crate::compose::{Composer, x};
use crate::error::ensure;
use crate::formulas::{Affine, affine, quantize_bounds, wrapped};
use crate::import::numbers::{check_counts, counts};
use crate::ir::{
    Bounds, ElementType, Expr, NodeId, Op, Scalar, Shape, Size, TensorType, UnaryOp, Value,
};
use crate::{Error, Result};

/// The member `TANH` of `ActivationFunctionType`.
const FUSED_TANH: u8 = 4;

/// The operator that is being imported. It dereferences to the [`Composer`] that builds the graph.
pub(super) struct OperatorContext<'i, 'a> {
    pub importer: &'i mut TfliteImporter<'a>,
    pub operator: &'a Operator<'a>,
    pub options: BuiltinOptions<'a>,
    rule: &'static OperatorRule,
    /// Nodes from this one on belong to this operator.
    first_node: NodeId,
}

impl Deref for OperatorContext<'_, '_> {
    type Target = Composer;

    fn deref(&self) -> &Composer {
        &self.importer.composer
    }
}

impl DerefMut for OperatorContext<'_, '_> {
    fn deref_mut(&mut self) -> &mut Composer {
        &mut self.importer.composer
    }
}

impl<'i, 'a> OperatorContext<'i, 'a> {
    /// Checks the operator's ports, types and options against its rule.
    pub fn new(
        importer: &'i mut TfliteImporter<'a>,
        operator: &'a Operator<'a>,
        rule: &'static OperatorRule,
    ) -> Result<Self> {
        let mut inputs = Vec::new();
        for &index in &operator.inputs {
            inputs.push(importer.optional_tensor(index)?.map(TensorInfo::type_name));
        }
        let mut outputs = Vec::new();
        for &index in &operator.outputs {
            outputs.push(Some(importer.tensor(index)?.type_name()));
        }
        rule.check_types(&inputs, &outputs)?;
        Ok(Self {
            options: BuiltinOptions::new(rule.options, operator)?,
            first_node: importer.composer.graph.next_id(),
            importer,
            operator,
            rule,
        })
    }

    /// Runs the rule. Each output gets the quantization that the file gives it.
    pub fn import(mut self) -> Result<Vec<Contents>> {
        let mut outputs = match self.rule.import {
            ImportOperator::One(import) => vec![Contents::Value(import(&mut self)?)],
            ImportOperator::Any(import) => import(&mut self)?,
        };
        let expected = self.operator.outputs.len();
        ensure!(
            outputs.len() == expected,
            "it gives {} outputs, not {expected}",
            outputs.len()
        );
        for (position, output) in outputs.iter_mut().enumerate() {
            if let Contents::Value(value) = output {
                let found = self.ty(*value);
                let ty = self.output_info_at(position)?.ty(found.sizes())?;
                ensure!(ty.element == found.element, "it gives {found}, not {ty}");
                *value = self.retyped(*value, ty)?;
            }
        }
        Ok(outputs)
    }

    /// The value with another quantization. Only what this operator computed for its one output may
    /// change in place, since other operators read constants and variables too.
    fn retyped(&mut self, value: Value, ty: TensorType) -> Result<Value> {
        let op = &self.graph.node(value.node).op;
        let is_own = matches!(self.rule.import, ImportOperator::One(_))
            && value.node >= self.first_node
            && !(op.is_source() || matches!(op, Op::Constant(_)));
        if !is_own && *self.graph.ty(value) != ty {
            return self.add(Op::Reshape, &[value], ty);
        }
        self.graph.set_type(value, ty);
        Ok(value)
    }

    /// The file's description of an input, or `None` if it is left out.
    pub fn input_info(&self, position: usize) -> Result<Option<&'a TensorInfo>> {
        match self.operator.inputs.get(position) {
            Some(&index) => self.importer.optional_tensor(index),
            None => Ok(None),
        }
    }

    /// The file's description of the first output.
    pub fn output_info(&self) -> Result<&'a TensorInfo> {
        self.output_info_at(0)
    }

    fn output_info_at(&self, position: usize) -> Result<&'a TensorInfo> {
        match self.operator.outputs.get(position) {
            Some(&index) => self.importer.tensor(index),
            None => Err(Error::new("it has no output")),
        }
    }

    pub fn contents(&mut self, position: usize) -> Result<Contents> {
        ensure!(
            self.input_info(position)?.is_some(),
            "input {position} is missing"
        );
        self.importer.contents(self.operator.inputs[position])
    }

    pub fn input(&mut self, position: usize) -> Result<(Value, TensorType)> {
        let value = self.input_value(position)?;
        Ok((value, self.ty(value)))
    }

    pub fn input_value(&mut self, position: usize) -> Result<Value> {
        self.contents(position)?.value()
    }

    pub fn input_type(&mut self, position: usize) -> Result<TensorType> {
        let value = self.input_value(position)?;
        Ok(self.ty(value))
    }

    /// Like `input`. Old converters declare the `i8` weights of a hybrid layer as `u8`.
    pub fn weights(&mut self, position: usize) -> Result<(Value, TensorType)> {
        let (mut value, mut ty) = self.input(position)?;
        if ty.element == ElementType::U8 && self.result_format()?.element == ElementType::F32 {
            ty.element = ElementType::I8;
            value = self.add(Op::Map(wrapped(x(0), ty.element)), &[value], ty.clone())?;
        }
        Ok((value, ty))
    }

    pub fn optional_input(&mut self, position: usize) -> Result<Option<Value>> {
        match self.input_info(position)? {
            Some(_) => self.input_value(position).map(Some),
            None => Ok(None),
        }
    }

    /// The numbers of an input that decides a shape, and so must be constant.
    pub fn integers(&mut self, position: usize) -> Result<Vec<i64>> {
        let value = match self.contents(position)? {
            Contents::Empty(_) => return Ok(Vec::new()),
            other => other.value()?,
        };
        self.check_fixed_numbers(value, &format!("its input {position}"))?;
        let Some(data) = self.evaluated(value) else {
            return Err(Error::unsupported(format!(
                "its shape depends on the data of input {position}; export the model with fixed shapes"
            )));
        };
        let numbers = data.scalars(self.element(value));
        Ok(numbers.into_iter().map(Scalar::wide).collect())
    }

    /// Like [`Self::integers`], for an operator whose shape can follow the sizes of a run.
    pub fn size_list(&mut self, position: usize) -> Result<Vec<Size>> {
        if let Contents::Value(value) = self.contents(position)?
            && let Some(sizes) = self.known_sizes(value)
        {
            return Ok(sizes);
        }
        Ok(self
            .integers(position)?
            .into_iter()
            .map(Size::from)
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

    /// Like [`Self::counts`], for an operator whose shape can follow the sizes of a run.
    pub fn count_sizes(&mut self, position: usize) -> Result<Vec<Size>> {
        let sizes = self.size_list(position)?;
        check_counts(self, &sizes)?;
        Ok(sizes)
    }

    pub fn counts(&mut self, position: usize) -> Result<Vec<usize>> {
        counts(&self.integers(position)?)
    }

    /// Like [`Self::margins`], for an operator whose margins can follow the sizes of a run.
    pub fn margin_sizes(&mut self, position: usize, axes: usize) -> Result<Vec<[Size; 2]>> {
        let sizes = self.count_sizes(position)?;
        if sizes.len() == 2 * axes && sizes.iter().any(Size::is_ranged) {
            return Ok(sizes.as_chunks().0.to_vec());
        }
        let margins = self.margins(position, axes)?;
        Ok(margins
            .into_iter()
            .map(|pair| pair.map(Size::from))
            .collect())
    }

    /// The amounts before and after each of `axes` axes.
    pub fn margins(&mut self, position: usize, axes: usize) -> Result<Vec<[usize; 2]>> {
        let counts = self.counts(position)?;
        ensure!(
            counts.len() == 2 * axes,
            "{counts:?} are no margins for {axes} axes"
        );
        Ok(counts.as_chunks().0.to_vec())
    }

    /// An input that is a variable tensor, and its current value. The operator decides its shape.
    pub fn state(&mut self, position: usize, shape: &[usize]) -> Result<(Variable, Value)> {
        let tensor = match self.input_info(position)? {
            Some(tensor) if tensor.is_variable => tensor,
            _ => return Err(Error::new(format!("input {position} is no variable"))),
        };
        let variable = Variable::Tensor {
            subgraph: self.importer.frame.index,
            tensor: self.operator.inputs[position],
        };
        let ty = || tensor.ty(shape.to_vec());
        let value = self.importer.read_variable(&variable, &ty)?;
        let value = self.add(Op::Reshape, &[value], ty()?)?;
        Ok((variable, value))
    }

    /// The output's type, given its inferred shape. It fails if that is past a limit.
    pub fn result_type(&self, shape: impl Into<Shape>) -> Result<TensorType> {
        self.output_info()?.ty(shape)
    }

    /// The output's element type and quantization, in a shape that does not matter.
    pub fn result_format(&self) -> Result<TensorType> {
        self.result_type([1])
    }

    /// The output's one scale and zero point.
    pub fn result_affine(&self) -> Result<Affine> {
        affine(&self.result_format()?, "output")
    }

    /// The bounds of the fused activation, as the numbers that `ty` stores.
    pub fn activation(&self, ty: &TensorType) -> Result<Bounds> {
        match activation_bounds(self.options.code("fused_activation_function")?)? {
            Bounds::NONE => Ok(Bounds::NONE),
            bounds => stored_bounds(bounds, ty),
        }
    }

    /// The activation of a recurrent layer of floats, as a function of `x0`.
    pub fn recurrent_activation(&self) -> Result<Expr> {
        Ok(match self.options.code("fused_activation_function")? {
            FUSED_TANH => x(0).apply(UnaryOp::Tanh),
            _ => x(0).clamp(self.activation(&TensorType::new(ElementType::F32, []))?),
        })
    }

    /// Transposes a recurrent layer's sequence so that time comes first, or back.
    pub fn time_major_order(&self) -> Result<[usize; 3]> {
        Ok(if self.options.flag("time_major")? {
            [0, 1, 2]
        } else {
            [1, 0, 2]
        })
    }

    /// Applies the fused activation to the output. Even without one, the reference kernels clamp to
    /// the finite floats.
    pub fn activated(&mut self, value: Value) -> Result<Value> {
        self.clamp_to_finite(value);
        let ty = self.result_type(self.sizes(value))?;
        let bounds = self.activation(&ty)?;
        let value = self.retyped(value, ty)?;
        self.clamp(value, bounds)
    }
}

/// The real bounds of a member of `ActivationFunctionType`.
pub(super) fn activation_bounds(code: u8) -> Result<Bounds> {
    let unsupported = |name: &str| {
        Err(Error::unsupported(format!(
            "the fused activation {name} is not implemented"
        )))
    };
    let (low, high) = match code {
        0 => return Ok(Bounds::NONE),
        1 => (0.0, f64::INFINITY),
        2 => (-1.0, 1.0),
        3 => (0.0, 6.0),
        FUSED_TANH => return unsupported("TANH"),
        other => return unsupported(&other.to_string()),
    };
    Ok(Bounds { low, high })
}

/// Whether TFLite's kernels take this type to be quantized. Wider types hold plain numbers.
pub(super) fn is_quantized(ty: &TensorType) -> bool {
    ty.element.size() < 4
}

/// Real bounds, as the numbers that `ty` stores.
pub(super) fn stored_bounds(bounds: Bounds, ty: &TensorType) -> Result<Bounds> {
    if is_quantized(ty) {
        Ok(quantize_bounds(bounds, affine(ty, "output")?).then(ty.element.range().into()))
    } else {
        Ok(bounds)
    }
}
