//! The ONNX importer. It infers every shape itself, and evaluates arithmetic on shapes as it goes.

mod census;
mod constants;
mod custom;
mod dtype;
mod external;
mod layer;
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

use dtype::DataType;
use layer::Layer;
use layout::Tensor;
use schema::{GraphProto, ModelProto, NodeProto, TensorProto};

use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::extension::Extensions;
use crate::ir::{Graph, MAX_NESTING};
use crate::{Error, Options, Result, limits};

/// Those whose operators the table of rules was checked against.
const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

/// The format has no signature, but writers start with the tag of its version.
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
    let mut importer = Importer {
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

struct Importer<'a> {
    model: &'a ModelProto,
    file: &'a [u8],
    path: Option<&'a Path>,
    extensions: &'a Extensions,
    opset: i64,
    composer: Composer,
    /// The main graph, and the branches that are being imported.
    scopes: Vec<Scope<'a>>,
    /// Whether an input's shape is not the file's, so that its other shapes say nothing.
    is_resized: bool,
}

struct Scope<'a> {
    graph: &'a GraphProto,
    held: HashMap<&'a str, Held>,
    initializers: HashMap<&'a str, &'a TensorProto>,
    /// The nodes that read each name. `None` is an output of the graph.
    readers: HashMap<&'a str, Vec<Option<&'a NodeProto>>>,
}

/// What a name in the file stands for.
#[derive(Clone, PartialEq)]
enum Held {
    Tensor(Tensor),
    /// A shape without elements, such as the shape of a scalar has.
    Empty(DataType, Vec<usize>),
}

impl Held {
    fn tensor(self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Empty(_, shape) => Err(Error::unsupported(format!(
                "a tensor of the shape {shape:?} has no elements"
            ))),
        }
    }

    fn dtype(&self) -> DataType {
        let (Self::Tensor(Tensor { dtype, .. }) | Self::Empty(dtype, _)) = self;
        *dtype
    }

    fn shape(&self) -> &[usize] {
        let (Self::Tensor(Tensor { shape, .. }) | Self::Empty(_, shape)) = self;
        shape
    }
}

impl<'a> Importer<'a> {
    /// Opens a graph's scope. Returns its nodes in order, or lists all of its operators that nothing implements.
    fn enter(&mut self, graph: &'a GraphProto) -> Result<Vec<&'a NodeProto>> {
        ensure_supported!(
            self.scopes.len() <= MAX_NESTING,
            "subgraphs are nested past the limit of {MAX_NESTING}"
        );
        ensure_supported!(
            !graph.has_sparse_initializers,
            "sparse initializers are not implemented"
        );
        let (nodes, mut readers) = (order::sorted(graph)?, HashMap::<_, Vec<_>>::new());
        let mut missing = BTreeMap::<_, Vec<_>>::new();
        for &node in &nodes {
            order::reads(node)
                .into_iter()
                .for_each(|name| readers.entry(name).or_default().push(Some(node)));
            if operators::find(node).is_none() && self.extension(node).is_err() {
                missing.entry(node.code()).or_default().push(node);
            }
        }
        if !missing.is_empty() {
            let line = |(code, nodes): (&String, &Vec<&NodeProto>)| {
                let others = if nodes.len() > 1 {
                    format!(" and {} more", nodes.len() - 1)
                } else {
                    String::new()
                };
                format!(
                    "\n  {}, in node {:?}{others}: {}",
                    code.escape_debug(),
                    nodes[0].label(),
                    self.why_missing(nodes[0])
                )
            };
            let count = if missing.len() == 1 {
                "1 operator is".to_owned()
            } else {
                format!("{} operators are", missing.len())
            };
            return Err(Error::unsupported(format!(
                "{count} not supported{}",
                missing.iter().map(line).collect::<String>()
            ))
            .help("docs/onnx.md in nnbake's repository lists the supported operators and types"));
        }
        graph
            .outputs
            .iter()
            .for_each(|port| readers.entry(&port.name).or_default().push(None));
        let initializers = graph
            .initializers
            .iter()
            .map(|constant| (constant.name.as_str(), constant))
            .collect();
        self.scopes.push(Scope {
            graph,
            held: HashMap::new(),
            initializers,
            readers,
        });
        Ok(nodes)
    }

    fn why_missing(&self, node: &NodeProto) -> String {
        let is_function = self
            .model
            .functions
            .iter()
            .any(|it| (&it.domain, &it.name) == (&node.domain, &node.operator));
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
    fn nodes(&mut self, graph: &'a GraphProto, nodes: &[&'a NodeProto]) -> Result<Vec<Held>> {
        for &node in nodes {
            self.node(node).map_err(|error| {
                self.composer
                    .folder
                    .folding
                    .explain(error)
                    .within(self.describe(node))
            })?;
        }
        graph
            .outputs
            .iter()
            .map(|port| self.held(&port.name))
            .collect()
    }

    /// Imports a subgraph without inputs in place, and returns its outputs.
    fn call(&mut self, graph: &'a GraphProto) -> Result<Vec<Held>> {
        ensure!(graph.inputs.is_empty(), "a branch cannot have inputs");
        let (nodes, name) = (self.enter(graph)?, self.composer.name.clone());
        let outputs = self.nodes(graph, &nodes);
        self.scopes.pop();
        self.composer.name = name;
        outputs
    }

    fn node(&mut self, node: &'a NodeProto) -> Result<()> {
        limits::check_operands(node.inputs.len().max(node.outputs.len()))?;
        let mut results = Layer::new(self, node)?.import()?.into_iter();
        for (position, name) in node.outputs.iter().enumerate() {
            match results.next() {
                Some(held) if !name.is_empty() => self.bind(name, held)?,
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
            let held = self
                .scopes
                .iter()
                .rev()
                .find_map(|scope| scope.held.get(name.as_str()));
            held.map_or("none".to_owned(), |held| {
                format!("{}{:?}", held.dtype(), held.shape()).replace(' ', "")
            })
        };
        let mut types: Vec<_> = node.inputs.iter().take(16).map(ty).collect();
        types.extend((node.inputs.len() > types.len()).then(|| "...".to_owned()));
        format!(
            "node {:?}, {}({})",
            node.label(),
            node.code().escape_debug(),
            types.join(", ")
        )
    }

    fn scope(&self) -> &Scope<'a> {
        self.scopes.last().expect("the main graph's stays")
    }

    /// An earlier result or an initializer, from the innermost scope that has the name.
    fn held(&mut self, name: &str) -> Result<Held> {
        for depth in (0..self.scopes.len()).rev() {
            if let Some(held) = self.scopes[depth].held.get(name) {
                return Ok(held.clone());
            }
            if let Some(&constant) = self.scopes[depth].initializers.get(name) {
                let reader = std::mem::replace(&mut self.composer.name, name.to_owned());
                let held = self
                    .constant(constant)
                    .map_err(|error| error.within(format_args!("tensor {name:?}")))?;
                self.composer.name = reader;
                self.scopes[depth].held.insert(&constant.name, held.clone());
                return Ok(held);
            }
        }
        Err(Error::new(format!("nothing gives tensor {name:?} a value")))
    }

    fn bind(&mut self, name: &'a str, held: Held) -> Result<()> {
        let scope = self.scopes.last_mut().expect("the main graph's stays");
        let is_new =
            !scope.initializers.contains_key(name) && scope.held.insert(name, held).is_none();
        ensure!(is_new, "tensor {name:?} gets a value twice");
        Ok(())
    }
}
