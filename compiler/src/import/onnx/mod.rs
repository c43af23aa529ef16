//! The ONNX importer. It infers every shape itself, and evaluates arithmetic on shapes as it goes.

mod census;
mod constants;
mod context;
mod custom;
mod dtype;
mod external;
mod layout;
mod operators;
mod order;
mod ports;
mod schema;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use context::NodeContext;
use dtype::DataType;
use layout::OnnxTensor;
use schema::{GraphProto, ModelProto, NodeProto, TensorProto};

use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::extension::Extensions;
use crate::ir::{Graph, MAX_NESTING};
use crate::{Error, Options, Result, limits};

/// The opsets that the table of rules was checked against.
const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

/// The format has no magic number, but writers start with the key of `ir_version`.
const FIRST_BYTE: u8 = 8;

const SHAPE_FROM_DATA: &str =
    "its shape depends on the data; end the model before it, and do the rest in Rust";

/// `None` if the file is in another format.
pub(super) fn decode(file: &[u8]) -> Option<Result<ModelProto>> {
    if let Err(error) = census::check(file) {
        return Some(Err(error));
    }
    let mut model = ModelProto::default();
    let message = match wire::Reader::new(file).merge_into(&mut model) {
        Ok(()) if model.graph.is_some() => return Some(Ok(model)),
        _ if file.first() != Some(&FIRST_BYTE) => return None,
        Ok(()) => "this starts like an ONNX model, but has no graph".to_owned(),
        Err(error) => format!("this ONNX model is damaged or cut short: {error}"),
    };
    Some(Err(Error::new(message)))
}

/// `model` was decoded from `file`. External data is looked for beside `path`.
pub(super) fn import(
    model: &ModelProto,
    file: &[u8],
    path: Option<&Path>,
    extensions: &Extensions,
    options: &Options,
) -> Result<Graph> {
    ensure!(
        options.signature.is_none(),
        "an ONNX model has no signatures; leave the option out"
    );
    let graph = model.graph.as_ref().expect("`decode` saw it");
    // Of several for one domain, the standard takes the highest.
    let standard = model
        .opsets
        .iter()
        .filter(|opset| schema::is_standard(&opset.domain));
    let opset = standard.map(|opset| opset.version).max();
    ensure!(
        opset.is_some() || !graph.nodes.iter().any(NodeProto::is_standard),
        "the model names no opset, so it may be cut short"
    );
    let opset = opset.unwrap_or(*OPSETS.end());
    if !OPSETS.contains(&opset) {
        let (first, last) = OPSETS.into_inner();
        return Err(Error::unsupported(format!(
            "the model has opset {opset}, and nnbake reads {first} to {last}"
        ))
        .help("export it with one of those, or convert it with `onnx.version_converter`"));
    }
    let composer = Composer::new(file.len());
    let mut importer = OnnxImporter {
        model,
        file,
        path,
        extensions,
        opset,
        composer,
        scopes: Vec::new(),
        is_resized: false,
    };
    let nodes = importer.enter(graph)?;
    importer.inputs(graph, options.input_shapes.as_deref())?;
    let note = importer.composer.graph.open_dimensions_note();
    let imported = importer
        .nodes(graph, &nodes)
        .and_then(|results| importer.outputs(graph, results));
    imported.map_err(|error| super::mention_open_dimensions(error, note))?;
    Ok(importer.composer.graph)
}

struct OnnxImporter<'a> {
    model: &'a ModelProto,
    file: &'a [u8],
    path: Option<&'a Path>,
    extensions: &'a Extensions,
    opset: i64,
    composer: Composer,
    /// The main graph, and the branches that are being imported.
    scopes: Vec<GraphScope<'a>>,
    /// Whether an input's shape differs from the file's, which makes its other shapes stale.
    is_resized: bool,
}

struct GraphScope<'a> {
    graph: &'a GraphProto,
    bindings: HashMap<&'a str, Binding>,
    initializers: HashMap<&'a str, &'a TensorProto>,
    /// The nodes that read each name. `None` is an output of the graph.
    readers: HashMap<&'a str, Vec<Option<&'a NodeProto>>>,
}

/// What a name in the file stands for.
#[derive(Clone, PartialEq)]
enum Binding {
    Tensor(OnnxTensor),
    /// A tensor without elements, such as the `Shape` of a scalar.
    Empty(DataType, Vec<usize>),
}

impl Binding {
    fn tensor(self) -> Result<OnnxTensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Empty(_, shape) => Err(Error::unsupported(format!(
                "a tensor of the shape {shape:?} has no elements"
            ))),
        }
    }

    fn dtype(&self) -> DataType {
        let (Self::Tensor(OnnxTensor { dtype, .. }) | Self::Empty(dtype, _)) = self;
        *dtype
    }

    fn shape(&self) -> &[usize] {
        let (Self::Tensor(OnnxTensor { shape, .. }) | Self::Empty(_, shape)) = self;
        shape
    }
}

impl<'a> OnnxImporter<'a> {
    /// Opens a graph's scope, and returns its nodes in the order to import them in.
    fn enter(&mut self, graph: &'a GraphProto) -> Result<Vec<&'a NodeProto>> {
        ensure_supported!(
            self.scopes.len() <= MAX_NESTING,
            "subgraphs are nested past the limit of {MAX_NESTING}"
        );
        ensure_supported!(
            !graph.has_sparse_initializers,
            "sparse initializers are not implemented"
        );
        let nodes = order::sorted(graph)?;
        self.check_implemented(&nodes)?;
        let mut readers: HashMap<_, Vec<_>> = HashMap::new();
        for &node in &nodes {
            for name in order::reads(node) {
                readers.entry(name).or_default().push(Some(node));
            }
        }
        for port in &graph.outputs {
            readers.entry(&port.name).or_default().push(None);
        }
        let mut initializers = HashMap::new();
        for constant in &graph.initializers {
            initializers.insert(constant.name.as_str(), constant);
        }
        self.scopes.push(GraphScope {
            graph,
            bindings: HashMap::new(),
            initializers,
            readers,
        });
        Ok(nodes)
    }

    /// Lists at once all operators that have neither a rule nor an extension.
    fn check_implemented(&self, nodes: &[&NodeProto]) -> Result<()> {
        let mut missing: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &node in nodes {
            if operators::find(node).is_none() && self.extension(node).is_err() {
                missing.entry(node.code()).or_default().push(node);
            }
        }
        let mut message = match missing.len() {
            0 => return Ok(()),
            1 => "1 operator is not supported".to_owned(),
            count => format!("{count} operators are not supported"),
        };
        for (code, nodes) in &missing {
            let first = nodes[0];
            message += &format!("\n  {}, in node {:?}", code.escape_debug(), first.label());
            if nodes.len() > 1 {
                message += &format!(" and {} more", nodes.len() - 1);
            }
            message += &format!(": {}", self.why_missing(first));
        }
        Err(Error::unsupported(message)
            .help("docs/onnx.md in nnbake's repository lists the supported operators and types"))
    }

    fn why_missing(&self, node: &NodeProto) -> String {
        let is_function = self
            .model
            .functions
            .iter()
            .any(|function| function.domain == node.domain && function.name == node.operator);
        match (node.operator.as_str(), self.extension(node)) {
            _ if is_function => {
                "it is a function of the model; expand it with `onnx.inliner`".to_owned()
            }
            (_, Err(error)) if !node.is_standard() => error.to_string(),
            ("Compress" | "NonMaxSuppression" | "Unique", _) => SHAPE_FROM_DATA.to_owned(),
            _ => "not implemented".to_owned(),
        }
    }

    /// Imports the nodes of the innermost scope, and returns its outputs.
    fn nodes(&mut self, graph: &'a GraphProto, nodes: &[&'a NodeProto]) -> Result<Vec<Binding>> {
        for &node in nodes {
            if let Err(error) = self.node(node) {
                let error = self.composer.folder.folding.explain(error);
                return Err(error.within(self.describe(node)));
            }
        }
        graph
            .outputs
            .iter()
            .map(|port| self.binding(&port.name))
            .collect()
    }

    /// Imports a subgraph without inputs in place, and returns its outputs.
    fn call(&mut self, graph: &'a GraphProto) -> Result<Vec<Binding>> {
        ensure!(graph.inputs.is_empty(), "a branch cannot have inputs");
        let nodes = self.enter(graph)?;
        let name = self.composer.name.clone();
        let outputs = self.nodes(graph, &nodes);
        self.scopes.pop();
        self.composer.name = name;
        outputs
    }

    fn node(&mut self, node: &'a NodeProto) -> Result<()> {
        limits::check_operands(node.inputs.len().max(node.outputs.len()))?;
        let mut results = NodeContext::new(self, node)?.import()?.into_iter();
        for (position, name) in node.outputs.iter().enumerate() {
            match results.next() {
                Some(binding) if !name.is_empty() => self.bind(name, binding)?,
                _ => {
                    ensure_supported!(
                        !self.scope().readers.contains_key(name.as_str()),
                        "its output {position} is not implemented"
                    );
                }
            }
        }
        Ok(())
    }

    /// Such as `node "block/add", Add(f32[4], f32[4])`.
    fn describe(&self, node: &NodeProto) -> String {
        let ty = |name: &String| {
            let binding = self
                .scopes
                .iter()
                .rev()
                .find_map(|scope| scope.bindings.get(name.as_str()));
            binding.map_or("none".to_owned(), |binding| {
                format!("{}{:?}", binding.dtype(), binding.shape()).replace(' ', "")
            })
        };
        let mut types: Vec<_> = node.inputs.iter().take(16).map(ty).collect();
        if node.inputs.len() > types.len() {
            types.push("...".to_owned());
        }
        format!(
            "node {:?}, {}({})",
            node.label(),
            node.code().escape_debug(),
            types.join(", ")
        )
    }

    fn scope(&self) -> &GraphScope<'a> {
        self.scopes
            .last()
            .expect("the main graph's scope stays open")
    }

    /// An earlier result or an initializer, from the innermost scope that has the name.
    fn binding(&mut self, name: &str) -> Result<Binding> {
        for depth in (0..self.scopes.len()).rev() {
            if let Some(binding) = self.scopes[depth].bindings.get(name) {
                return Ok(binding.clone());
            }
            if let Some(&constant) = self.scopes[depth].initializers.get(name) {
                let reader = std::mem::replace(&mut self.composer.name, name.to_owned());
                let binding = self
                    .constant(constant)
                    .map_err(|error| error.within(format_args!("tensor {name:?}")))?;
                self.composer.name = reader;
                self.scopes[depth]
                    .bindings
                    .insert(&constant.name, binding.clone());
                return Ok(binding);
            }
        }
        Err(Error::new(format!("nothing gives tensor {name:?} a value")))
    }

    fn bind(&mut self, name: &'a str, binding: Binding) -> Result<()> {
        let scope = self
            .scopes
            .last_mut()
            .expect("the main graph's scope stays open");
        let is_new = !scope.initializers.contains_key(name)
            && scope.bindings.insert(name, binding).is_none();
        ensure!(is_new, "tensor {name:?} gets a value twice");
        Ok(())
    }
}
