//! Operators of other domains, which extensions provide.

use std::sync::Arc;

use super::layer::Layer;
use super::schema::{AttributeProto, DimensionProto, NodeProto};
use super::{DataType, Held, Importer};
use crate::error::{ensure, ensure_supported};
use crate::extension::{
    Call, Constant, Declared, Extension, Operand, Parameter, PortType, Setting, Stated,
};
use crate::ir::{Op, TensorType};
use crate::{Error, Result};

impl Importer<'_> {
    /// The domain is the extension's name, unless an alias has the operator's name, alone or after the domain.
    pub(super) fn extension(&self, node: &NodeProto) -> Result<(Arc<Extension>, usize)> {
        self.extensions
            .custom(&node.code())
            .or_else(|error| self.extensions.custom(&node.operator).map_err(|_| error))
    }
}

/// ONNX has no booleans, so an integer stands for one.
fn setting(attribute: &AttributeProto, options: &[Parameter]) -> Result<Setting> {
    let is_flag = options
        .iter()
        .any(|option| option.name == attribute.name && option.item_type() == "bool");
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
            "its attribute {:?} is no number, text or list of those",
            attribute.name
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
    Ok((attribute.name.clone(), value))
}

impl Layer<'_, '_> {
    pub(super) fn custom(&mut self) -> Result<Vec<Held>> {
        ensure_supported!(
            self.guard.is_none(),
            "an extension's operator cannot be in a branch"
        );
        let (node, found) = (self.node, self.importer.extension(self.node)?);
        let options = &found.0.manifest.operators[found.1].options;
        let settings: Vec<_> = node
            .attributes
            .iter()
            .map(|it| setting(it, options))
            .collect::<Result<_>>()?;
        let mut call = Call::new(found, &settings)?;
        call.check_counts(node.inputs.len(), node.outputs.len())?;

        let (mut inputs, mut dtypes) = (Vec::new(), Vec::new());
        for position in 0..node.inputs.len() {
            let tensor = self.held(position)?.tensor()?.real(self)?;
            inputs.push(tensor.plain(self)?);
            dtypes.push(Some(tensor.dtype));
        }
        let graph = self.importer.scope().graph;
        let port = |name: &String| {
            graph
                .outputs
                .iter()
                .chain(&graph.value_info)
                .find(|port| port.name == *name)
        };
        let outputs: Vec<_> = node.outputs.iter().map(port).collect();
        dtypes.extend(
            outputs.iter().map(|port| {
                Some(DataType((*port)?.declared()?.dtype)).filter(|dtype| dtype.0 != 0)
            }),
        );

        // The first kernel that stores its elements as far as the file says so wins.
        let types = &call.extension.manifest.types;
        let element = |wanted| match wanted {
            PortType::BuiltIn(element) => element,
            PortType::Own(index) => types[index].element,
        };
        let kernel = call.find_kernel(|port, wanted| {
            dtypes[port].is_none_or(|dtype| dtype.storage() == Some(element(wanted)))
        });
        let kernel = kernel.ok_or_else(|| {
            call.no_kernel(
                dtypes
                    .iter()
                    .map(|it| it.map_or("?", DataType::name).to_owned()),
            )
        })?;
        let wanted: Vec<_> = call.port_types(kernel).collect();
        let typed = |wanted, shape| match wanted {
            PortType::BuiltIn(element) => Ok(TensorType::new(element, shape)),
            PortType::Own(index) => {
                Operand::new((call.extension.clone(), index), &[])?.stored_as(shape)
            }
        };

        for (input, &wanted) in inputs.iter_mut().zip(&wanted) {
            if matches!(wanted, PortType::Own(_)) && self.ty(*input).extension.is_none() {
                let ty = typed(wanted, self.shape(*input))?;
                *input = self.add(Op::Retype, &[*input], ty)?;
            }
        }
        let mut declared = Vec::new();
        for (port, &wanted) in outputs.iter().zip(&wanted[inputs.len()..]) {
            let dimensions = port
                .and_then(|port| port.dimensions())
                .filter(|_| !self.importer.is_resized);
            let fixed = dimensions.and_then(|all| {
                all.iter()
                    .map(DimensionProto::fixed)
                    .collect::<Option<Vec<_>>>()
            });
            let ty = typed(wanted, fixed.clone().unwrap_or(vec![1]))?;
            let is_fixed = fixed.is_some() || (ty.extension.is_some() && ty.is_scalar());
            declared.push(Declared {
                ty,
                shape: if is_fixed {
                    Stated::Fixed
                } else {
                    Stated::Open
                },
            });
        }
        let composer = &mut self.importer.composer;
        let results = call.infer(&composer.graph, &mut composer.folder, &inputs, declared)?;
        ensure!(
            results.len() == node.outputs.len(),
            "it gives {} outputs",
            results.len()
        );
        let values = self.add_node(Op::Extension(call), &inputs, results)?;
        let dtype = |(value, stated): (_, &Option<DataType>)| {
            self.dense(value, stated.unwrap_or(DataType::of(self.element(value))))
        };
        Ok(values
            .into_iter()
            .zip(&dtypes[inputs.len()..])
            .map(dtype)
            .map(Held::Tensor)
            .collect())
    }
}
