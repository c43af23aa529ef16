//! Operators of other domains, which extensions provide.

use std::sync::Arc;

use super::context::NodeContext;
use super::schema::{AttributeProto, NodeProto, ValueInfoProto};
use super::{Binding, DataType, OnnxImporter};
use crate::compose::filled_data;
use crate::error::{ensure, ensure_supported};
use crate::extension::{
    Call, Constant, Declared, Extension, Operand, Parameter, PortType, Setting, Stated,
};
use crate::ir::{Op, TensorType, Value};
use crate::{Error, Result};

impl OnnxImporter<'_> {
    /// The extension and the index of its operator for a node. It looks for `domain::operator`, and
    /// then for an alias with the operator's name alone.
    pub(super) fn extension(&self, node: &NodeProto) -> Result<(Arc<Extension>, usize)> {
        self.extensions
            .custom(&node.code())
            .or_else(|error| self.extensions.custom(&node.operator).map_err(|_| error))
    }
}

/// ONNX has no booleans, so an integer stands for one.
fn setting(name: &str, attribute: &AttributeProto, options: &[Parameter]) -> Result<Setting> {
    let is_flag = options
        .iter()
        .any(|option| option.name == name && option.item_type() == "bool");
    let int = |&int: &i64| {
        if is_flag && (0..2).contains(&int) {
            Constant::Bool(int == 1)
        } else {
            Constant::Int(int.into())
        }
    };
    let float = |&float: &f32| Constant::Float(float.into());
    let unfit = || {
        Error::unsupported(format!(
            "its attribute {name:?} is no number, text or list of those"
        ))
    };
    let text = |bytes: &Vec<u8>| {
        String::from_utf8(bytes.clone())
            .map(Constant::Text)
            .map_err(|_| unfit())
    };
    let value = match attribute.ty {
        AttributeProto::FLOAT => float(&attribute.float),
        AttributeProto::INT => int(&attribute.int),
        AttributeProto::TEXT => text(&attribute.text)?,
        AttributeProto::FLOATS => Constant::List(attribute.floats.iter().map(float).collect()),
        AttributeProto::INTS => Constant::List(attribute.ints.iter().map(int).collect()),
        AttributeProto::TEXTS => {
            Constant::List(attribute.texts.iter().map(text).collect::<Result<_>>()?)
        }
        _ => return Err(unfit()),
    };
    Ok((name.to_owned(), value))
}

impl NodeContext<'_, '_> {
    pub(super) fn custom(&mut self) -> Result<Vec<Binding>> {
        ensure_supported!(
            self.open_bodies == 0,
            "an extension's operator cannot be in a branch or a loop"
        );
        let node = self.node;
        let (extension, operator) = self.importer.extension(node)?;
        let mut settings = Vec::new();
        for &(name, attribute) in &self.attributes {
            settings.push(setting(
                name,
                attribute,
                &extension.manifest.operators[operator].options,
            )?);
        }
        let mut call = Call::new((extension, operator), &settings)?;
        call.check_counts(node.inputs.len(), node.outputs.len())?;

        let mut inputs = Vec::new();
        // Of the inputs and then the outputs, where the file gives one.
        let mut dtypes = Vec::new();
        for position in 0..node.inputs.len() {
            let tensor = self.binding(position)?.tensor()?.dequantized(self)?;
            inputs.push(tensor.file_order_value(self)?);
            dtypes.push(Some(tensor.dtype));
        }
        let graph = self.importer.scope().graph;
        let mut outputs = Vec::new();
        for name in &node.outputs {
            let mut described = graph.outputs.iter().chain(&graph.value_info);
            let info = described.find(|info| info.name == *name);
            outputs.push(info);
            dtypes.push(info.and_then(declared_dtype));
        }
        let port_types = choose_kernel(&call, &dtypes)?;

        for (input, &wanted) in inputs.iter_mut().zip(&port_types) {
            if matches!(wanted, PortType::Own(_)) && self.ty(*input).extension.is_none() {
                let ty = tensor_type(&call, wanted, self.shape(*input))?;
                *input = self.add(Op::Retype, &[*input], ty)?;
            }
        }
        let mut declared = Vec::new();
        for (info, &wanted) in outputs.iter().zip(&port_types[inputs.len()..]) {
            let fixed = match info {
                Some(info) if !self.importer.is_resized => info.fixed_shape(),
                _ => None,
            };
            let ty = tensor_type(&call, wanted, fixed.clone().unwrap_or(vec![1]))?;
            let is_fixed = fixed.is_some() || (ty.extension.is_some() && ty.is_scalar());
            let shape = if is_fixed {
                Stated::Fixed
            } else {
                Stated::Open
            };
            declared.push(Declared { ty, shape });
        }

        let composer = &mut self.importer.composer;
        let results = call.infer(&composer.graph, &mut composer.folder, &inputs, declared)?;
        ensure!(
            results.len() == node.outputs.len(),
            "it gives {} outputs",
            results.len()
        );
        let values = self.call_extension(call, inputs, results)?;
        let mut bindings = Vec::new();
        for (value, dtype) in values.into_iter().zip(&dtypes[node.inputs.len()..]) {
            let dtype = dtype.unwrap_or(DataType::of(self.element(value)));
            bindings.push(Binding::Tensor(self.unpermuted(value, dtype)));
        }
        Ok(bindings)
    }

    /// Adds the node with its states, and returns its outputs.
    fn call_extension(
        &mut self,
        call: Call,
        mut operands: Vec<Value>,
        mut results: Vec<TensorType>,
    ) -> Result<Vec<Value>> {
        let input_count = operands.len();
        let output_count = results.len();
        for ty in call.infer_states(&self.graph, &operands, &results)? {
            self.check_room(&ty)?;
            operands.push(self.add(Op::State(filled_data(&ty, 0)), &[], ty.clone())?);
            results.push(ty);
        }
        let mut values = self.add_node(Op::Extension(call), &operands, results)?;
        let next_states = values.drain(output_count..);
        for (&state, next) in operands[input_count..].iter().zip(next_states) {
            self.graph.store_in(state, next);
        }
        Ok(values)
    }
}

fn declared_dtype(info: &ValueInfoProto) -> Option<DataType> {
    let number = info.declared()?.dtype;
    (number != 0).then_some(DataType(number).computed())
}

/// Returns the port types of the first kernel that stores its elements as the file says.
fn choose_kernel(call: &Call, dtypes: &[Option<DataType>]) -> Result<Vec<PortType>> {
    let element = |wanted| match wanted {
        PortType::BuiltIn(element) => element,
        PortType::Own(index) => call.extension.manifest.types[index].element,
    };
    let kernel = call.find_kernel(|port, wanted| {
        dtypes[port].is_none_or(|dtype| dtype.storage() == Some(element(wanted)))
    });
    let name = |dtype: &Option<DataType>| dtype.map_or("?", DataType::name).to_owned();
    match kernel {
        Some(kernel) => Ok(call.port_types(kernel).collect()),
        None => Err(call.no_kernel(dtypes.iter().map(name))),
    }
}

fn tensor_type(call: &Call, port_type: PortType, shape: Vec<usize>) -> Result<TensorType> {
    match port_type {
        PortType::BuiltIn(element) => Ok(TensorType::new(element, shape)),
        PortType::Own(index) => {
            Operand::new((call.extension.clone(), index), &[])?.stored_as(shape)
        }
    }
}
