//! The functions that a model defines. A call is imported as the function's nodes.

use std::collections::HashMap;

use super::context::NodeContext;
use super::schema::{AttributeProto, FunctionProto, ModelProto, NodeProto};
use super::{Binding, OnnxImporter, standard_opset};
use crate::Result;
use crate::error::{ensure, ensure_supported};

/// Exporters make a function of each module, and those nest deeper than loops do. It also ends a
/// function that calls itself.
const MAX_CALL_DEPTH: usize = 32;

/// By domain, name and overload.
pub(super) type Functions<'a> = HashMap<[&'a str; 3], &'a FunctionProto>;

/// An attribute by the name that its node gives it. The value may be that of a call.
pub(super) type NamedAttribute<'a> = (&'a str, &'a AttributeProto);

/// The call that is being imported.
#[derive(Default)]
pub(super) struct CallFrame<'a> {
    /// How many calls it is in, itself included.
    pub depth: usize,
    /// The first scope whose names its nodes see.
    pub first_scope: usize,
    pub opset: i64,
    pub attributes: HashMap<&'a str, &'a AttributeProto>,
}

pub(super) fn index(model: &ModelProto) -> Functions<'_> {
    let mut functions = Functions::new();
    for function in &model.functions {
        let key = [&function.domain, &function.name, &function.overload];
        functions.insert(key.map(String::as_str), function);
    }
    functions
}

impl<'a> OnnxImporter<'a> {
    pub(super) fn function(&self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        let key = [&node.domain, &node.operator, &node.overload];
        self.functions.get(&key.map(String::as_str)).copied()
    }

    /// A node's attributes. One that refers to an attribute which the call lacks is left out.
    pub(super) fn attributes(&self, node: &'a NodeProto) -> Vec<NamedAttribute<'a>> {
        let mut attributes = Vec::new();
        for attribute in &node.attributes {
            let value = match attribute.reference.as_str() {
                "" => Some(attribute),
                reference => self.call.attributes.get(reference).copied(),
            };
            attributes.extend(value.map(|value| (attribute.name.as_str(), value)));
        }
        attributes
    }
}

impl<'a> NodeContext<'_, 'a> {
    pub(super) fn call_function(self, function: &'a FunctionProto) -> Result<Vec<Binding>> {
        let importer = self.importer;
        ensure_supported!(
            importer.call.depth < MAX_CALL_DEPTH,
            "functions call each other past the limit of {MAX_CALL_DEPTH} levels"
        );
        let mut arguments = self.inputs;
        let expected = function.graph.inputs.len();
        ensure!(arguments.len() <= expected, "it takes {expected} inputs");
        arguments.resize(expected, None);

        let mut attributes = HashMap::new();
        for default in &function.defaults {
            attributes.insert(default.name.as_str(), default);
        }
        for (name, attribute) in self.attributes {
            // Its nodes would have to see the names around the call.
            ensure_supported!(
                attribute.graph.is_none(),
                "passing a graph to a function is not implemented"
            );
            attributes.insert(name, attribute);
        }
        let call = CallFrame {
            depth: importer.call.depth + 1,
            first_scope: importer.scopes.len(),
            opset: standard_opset(&function.opsets)?.unwrap_or(importer.call.opset),
            attributes,
        };
        let caller = std::mem::replace(&mut importer.call, call);
        let outputs = importer.inline(&function.graph, arguments);
        importer.call = caller;
        outputs
    }
}
