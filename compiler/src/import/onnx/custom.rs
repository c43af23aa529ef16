//! Operators of other domains, which extensions provide.

use std::sync::Arc;

use super::layer::Layer;
use super::schema::{Attribute, Dimension, Node};
use super::{Held, Importer, Kind};
use crate::error::{ensure, ensure_supported};
use crate::extension::{
    Call, Constant, Declared, Extension, Operand, Parameter, PortType, Setting, Stated,
};
use crate::ir::{Op, TensorType};
use crate::{Error, Result};

impl Importer<'_> {
    /// The domain is the extension's name, unless an alias has the operator's name, alone or after the domain.
    pub(super) fn extension(&self, node: &Node) -> Result<(Arc<Extension>, usize)> {
        self.extensions
            .custom(&node.code())
            .or_else(|error| self.extensions.custom(&node.operator).map_err(|_| error))
    }
}

/// ONNX has no booleans, so an integer stands for one.
fn setting(attribute: &Attribute, options: &[Parameter]) -> Result<Setting> {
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
    let value = match attribute.form {
        Attribute::FLOAT => float(&attribute.float),
        Attribute::INT => int(&attribute.int),
        Attribute::TEXT => text(&attribute.text)?,
        Attribute::FLOATS => Constant::List(attribute.floats.iter().map(float).collect()),
        Attribute::INTS => Constant::List(attribute.ints.iter().map(int).collect()),
        Attribute::TEXTS => {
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

        let (mut inputs, mut kinds) = (Vec::new(), Vec::new());
        for position in 0..node.inputs.len() {
            let tensor = self.held(position)?.tensor()?.real(self)?;
            inputs.push(tensor.plain(self)?);
            kinds.push(Some(tensor.kind));
        }
        let graph = self.importer.scope().graph;
        let port = |name: &String| {
            graph
                .outputs
                .iter()
                .chain(&graph.annotations)
                .find(|port| port.name == *name)
        };
        let outputs: Vec<_> = node.outputs.iter().map(port).collect();
        kinds.extend(
            outputs
                .iter()
                .map(|port| Some(Kind((*port)?.declared()?.kind)).filter(|kind| kind.0 != 0)),
        );

        // The first kernel that stores its elements as far as the file says so wins.
        let types = &call.extension.manifest.types;
        let element = |wanted| match wanted {
            PortType::BuiltIn(element) => element,
            PortType::Own(index) => types[index].element,
        };
        let kernel = call.find_kernel(|port, wanted| {
            kinds[port].is_none_or(|kind| kind.storage() == Some(element(wanted)))
        });
        let kernel = kernel.ok_or_else(|| {
            call.no_kernel(kinds.iter().map(|it| it.map_or("?", Kind::name).to_owned()))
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
            let fixed = dimensions
                .and_then(|all| all.iter().map(Dimension::fixed).collect::<Option<Vec<_>>>());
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
        let kind = |(value, stated): (_, &Option<Kind>)| {
            self.dense(value, stated.unwrap_or(Kind::of(self.element(value))))
        };
        Ok(values
            .into_iter()
            .zip(&kinds[inputs.len()..])
            .map(kind)
            .map(Held::Tensor)
            .collect())
    }
}
