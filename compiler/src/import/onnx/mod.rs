//! The ONNX importer. It infers every shape itself, and evaluates arithmetic on shapes as it goes.

mod binding;
mod census;
mod constants;
mod context;
mod custom;
mod dtype;
mod external;
mod functions;
mod layout;
mod operators;
mod order;
mod ports;
mod schema;
mod sequence;
#[cfg(test)]
mod tests;
pub(super) mod wire;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use binding::Binding;
use context::NodeContext;
use dtype::DataType;
use functions::{CallFrame, Functions};
use schema::{GraphProto, ModelProto, NodeProto, OpsetProto, TensorProto};

use super::capacities;
use super::ports::{Step, suggest_outputs};
use crate::compose::{Composer, SizeLimits};
use crate::error::{SHAPE_FROM_DATA, ensure, ensure_supported};
use crate::extension::Extensions;
use crate::ir::{Graph, MAX_NESTING, Range, Size, Value};
use crate::{Error, Options, Result, limits};

/// The opsets that the table of rules was checked against.
const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

/// The format has no magic number, but writers start with the key of `ir_version`.
const FIRST_BYTE: u8 = 8;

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
    let capacities = &options.output_capacities;
    let attempt = |limits| import_within(limits, model, file, path, extensions, options);
    // Only the outputs' formulas show how far the capacities let each measured range reach. Without
    // those, a range may be too large to get that far, or too small.
    let (mut graph, mut limits) = attempt(SizeLimits::default()).or_else(|error| {
        let Some(&capacity) = capacities.iter().max() else {
            return Err(error);
        };
        let small = SizeLimits {
            is_trial: true,
            ..SizeLimits::default()
        };
        let large = SizeLimits {
            stand_in: capacity.min(Range::MAX_SIZE),
            ..SizeLimits::default()
        };
        attempt(small).or_else(|_| attempt(large)).or(Err(error))
    })?;
    let by_name = capacities::range_limits(&graph, capacities);
    if limits.is_trial || !by_name.is_empty() {
        let bounded = attempt(SizeLimits {
            by_name,
            ..SizeLimits::default()
        });
        // The bounds mostly just save room, and tight ones can leave a later layer nothing.
        let needs_bounds = limits.is_trial || !limits.unbounded.is_empty();
        let is_alike = |(other, _): &(Graph, _)| {
            capacities::open_count(other) == capacities::open_count(&graph)
        };
        if needs_bounds || bounded.as_ref().is_ok_and(is_alike) {
            (graph, limits) = bounded?;
        }
    }
    match limits.unbounded.first() {
        Some(name) => Err(capacities::unbounded(&graph, name, capacities)),
        None => Ok(graph),
    }
}

/// Also returns the `limits`, with the ranges that they leave unbounded.
fn import_within(
    limits: SizeLimits,
    model: &ModelProto,
    file: &[u8],
    path: Option<&Path>,
    extensions: &Extensions,
    options: &Options,
) -> Result<(Graph, SizeLimits)> {
    ensure!(
        options.signature.is_none(),
        "an ONNX model has no signatures; leave the option out"
    );
    let graph = model.graph.as_ref().expect("`decode` saw it");
    let opset = standard_opset(&model.opsets)?;
    ensure!(
        opset.is_some() || !graph.nodes.iter().any(NodeProto::is_standard),
        "the model names no opset, so it may be cut short"
    );
    let mut importer = OnnxImporter {
        file,
        path,
        extensions,
        functions: functions::index(model),
        call: CallFrame {
            opset: opset.unwrap_or(*OPSETS.end()),
            ..CallFrame::default()
        },
        composer: Composer::new(file.len()),
        scopes: Vec::new(),
        visits: 0,
        is_resized: false,
        iterations: Vec::new(),
        positions: HashMap::new(),
        mask_counts: Vec::new(),
    };
    importer.composer.size_limits = limits;
    let mut choices = ports::choices(graph, options)?;
    let outputs = choices.output_names();
    let nodes = importer.enter(graph, &outputs)?;
    importer.inputs(graph, options, &mut choices)?;
    let note = importer.composer.graph.open_dimensions_note();
    let imported = importer
        .nodes(&nodes, &outputs)
        .and_then(|results| importer.outputs(graph, &outputs, results));
    let lacks_capacities =
        options.output_capacities.is_empty() && !importer.composer.size_limits.unbounded.is_empty();
    let bound_help = lacks_capacities
        .then(|| "an earlier size depends on the data, and needs `output_capacities`".to_owned());
    imported.map_err(|error| super::mention_open_dimensions(error, bound_help.or(note)))?;
    let mut composer = importer.composer;
    composer.finish_noise()?;
    Ok((choices.apply(composer.graph)?, composer.size_limits))
}

/// Of several for the standard domain, the highest counts.
fn standard_opset(opsets: &[OpsetProto]) -> Result<Option<i64>> {
    let standard = opsets
        .iter()
        .filter(|opset| schema::is_standard(&opset.domain));
    let highest = standard.map(|opset| opset.version).max();
    if let Some(opset) = highest.filter(|opset| !OPSETS.contains(opset)) {
        let (first, last) = OPSETS.into_inner();
        return Err(Error::unsupported(format!(
            "the model has opset {opset}, and nnbake reads {first} to {last}"
        ))
        .help("export it with one of those, or convert it with `onnx.version_converter`"));
    }
    Ok(highest)
}

struct OnnxImporter<'a> {
    file: &'a [u8],
    path: Option<&'a Path>,
    extensions: &'a Extensions,
    functions: Functions<'a>,
    call: CallFrame<'a>,
    composer: Composer,
    /// The main graph, and the subgraphs and functions that are being imported.
    scopes: Vec<GraphScope<'a>>,
    /// How many nodes have been imported. It bounds the work of loops and calls that add none.
    visits: usize,
    /// Whether an input's shape differs from the file's, which makes its other shapes stale.
    is_resized: bool,
    /// The `i64` counter of each `Loop` around the current node, and `None` for each `Scan`.
    iterations: Vec<Option<Value>>,
    /// Where each mask so far is not 0, by its value and the order of its axes.
    positions: HashMap<(Value, Vec<usize>), Value>,
    /// Those of the masks that are `bool`, in the file's order, and how many elements each chooses.
    mask_counts: Vec<(Value, Size)>,
}

struct GraphScope<'a> {
    graph: &'a GraphProto,
    /// `None` for an input that a function's call leaves out.
    bindings: HashMap<&'a str, Option<Binding>>,
    initializers: HashMap<&'a str, &'a TensorProto>,
    /// The nodes that read each name. `None` is an output of the graph.
    readers: HashMap<&'a str, Vec<Option<&'a NodeProto>>>,
}

impl<'a> OnnxImporter<'a> {
    /// Opens a graph's scope, and returns the nodes that `outputs` need, in the order to import them
    /// in.
    fn enter(&mut self, graph: &'a GraphProto, outputs: &[&'a str]) -> Result<Vec<&'a NodeProto>> {
        ensure_supported!(
            self.scopes.len() <= MAX_NESTING + self.call.depth,
            "subgraphs are nested past the limit of {MAX_NESTING}"
        );
        ensure_supported!(
            !graph.has_sparse_initializers,
            "sparse initializers are not implemented"
        );
        let nodes = order::sorted(graph, outputs)?;
        self.visits += graph.nodes.len()
            + (graph.initializers.len() + graph.inputs.len() + outputs.len()) / 4
            + 1;
        limits::check_operators(self.visits)?;
        if let Err(error) = self.check_implemented(&nodes) {
            let is_missing = |node| !self.is_implemented(node);
            return Err(self.suggest_ending(error, graph, &nodes, outputs, &is_missing));
        }
        let mut readers: HashMap<_, Vec<_>> = HashMap::new();
        for &node in &nodes {
            for name in order::reads(node) {
                readers.entry(name).or_default().push(Some(node));
            }
        }
        for &name in outputs {
            readers.entry(name).or_default().push(None);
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

    fn is_implemented(&self, node: &'a NodeProto) -> bool {
        operators::find(node).is_some()
            || self.function(node).is_some()
            || self.extension(node).is_ok()
    }

    /// If `error` says to end the model earlier, adds the option that leaves out the `refused` nodes.
    fn suggest_ending(
        &self,
        error: Error,
        graph: &'a GraphProto,
        nodes: &[&'a NodeProto],
        outputs: &[&'a str],
        refused: &dyn Fn(&'a NodeProto) -> bool,
    ) -> Error {
        let is_main = self
            .scopes
            .first()
            .is_none_or(|main| std::ptr::eq(main.graph, graph));
        if !is_main || !error.message().contains(SHAPE_FROM_DATA) {
            return error;
        }
        let steps = nodes.iter().map(|&node| Step {
            reads: order::reads(node),
            writes: node.outputs.iter().map(String::as_str).collect(),
            is_refused: refused(node),
        });
        let inputs = ports::real_inputs(graph);
        let inputs: Vec<_> = inputs.iter().map(|port| port.name.as_str()).collect();
        suggest_outputs(error, &Vec::from_iter(steps), &inputs, outputs)
    }

    /// Lists at once all operators that have no rule, no function and no extension.
    fn check_implemented(&self, nodes: &[&'a NodeProto]) -> Result<()> {
        let mut missing: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &node in nodes {
            if !self.is_implemented(node) {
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
        match self.extension(node) {
            Err(error) if !node.has_standard_domain() => error.to_string(),
            _ if matches!(node.operator.as_str(), "CastMap" | "DictVectorizer") => {
                "it takes a map, and a model's inputs are tensors of numbers".to_owned()
            }
            _ => "not implemented".to_owned(),
        }
    }

    /// Imports the nodes of the innermost scope, and returns its `outputs`.
    fn nodes(&mut self, nodes: &[&'a NodeProto], outputs: &[&'a str]) -> Result<Vec<Binding>> {
        for &node in nodes {
            if let Err(error) = self.node(node) {
                let error = self.composer.folder.folding.explain(error);
                let error = error.within(self.describe(node));
                let is_refused = |other: &NodeProto| std::ptr::eq(other, node);
                return Err(self.suggest_ending(
                    error,
                    self.scope().graph,
                    nodes,
                    outputs,
                    &is_refused,
                ));
            }
        }
        outputs.iter().map(|name| self.binding(name)).collect()
    }

    /// Imports a subgraph in place, and returns its outputs.
    fn call(&mut self, graph: &'a GraphProto, arguments: Vec<Binding>) -> Result<Vec<Binding>> {
        ensure!(
            graph.inputs.len() == arguments.len(),
            "its subgraph has {} inputs, not {}",
            graph.inputs.len(),
            arguments.len()
        );
        self.inline(graph, arguments.into_iter().map(Some).collect())
    }

    /// Like `call`, for the body of a loop.
    fn call_in_loop(
        &mut self,
        graph: &'a GraphProto,
        arguments: Vec<Binding>,
        iteration: Option<Value>,
    ) -> Result<Vec<Binding>> {
        self.iterations.push(iteration);
        let outputs = self.call(graph, arguments);
        self.iterations.pop();
        outputs
    }

    /// Like `call`, with an argument or `None` for each input.
    fn inline(
        &mut self,
        graph: &'a GraphProto,
        arguments: Vec<Option<Binding>>,
    ) -> Result<Vec<Binding>> {
        let outputs: Vec<_> = graph
            .outputs
            .iter()
            .map(|port| port.name.as_str())
            .collect();
        let nodes = self.enter(graph, &outputs)?;
        let scope = self.scopes.last_mut().expect("it was entered");
        for (port, argument) in graph.inputs.iter().zip(arguments) {
            scope.bindings.insert(&port.name, argument);
        }
        let name = self.composer.name.clone();
        let outputs = self.nodes(&nodes, &outputs);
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
            let mut visible = self.scopes[self.call.first_scope..].iter().rev();
            let binding = visible.find_map(|scope| scope.bindings.get(name.as_str()));
            binding
                .and_then(Option::as_ref)
                .map_or("none".to_owned(), |binding| {
                    binding.describe(&self.composer)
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

    fn binding(&mut self, name: &str) -> Result<Binding> {
        self.optional_binding(name)?.ok_or_else(|| unbound(name))
    }

    /// An earlier result or an initializer, from the innermost scope that has the name. It is
    /// `None` for an input that is left out.
    fn optional_binding(&mut self, name: &str) -> Result<Option<Binding>> {
        if name.is_empty() {
            return Ok(None);
        }
        for depth in (self.call.first_scope..self.scopes.len()).rev() {
            if let Some(binding) = self.scopes[depth].bindings.get(name) {
                return Ok(binding.clone());
            }
            if let Some(&constant) = self.scopes[depth].initializers.get(name) {
                let reader = std::mem::replace(&mut self.composer.name, name.to_owned());
                let in_tensor =
                    |error: Error| error.within(format_args!("tensor {name:?}")).of_the_file();
                let binding = Some(self.constant(constant).map_err(in_tensor)?);
                self.composer.name = reader;
                self.scopes[depth]
                    .bindings
                    .insert(&constant.name, binding.clone());
                return Ok(binding);
            }
        }
        Err(unbound(name))
    }

    fn bind(&mut self, name: &'a str, binding: Binding) -> Result<()> {
        let scope = self
            .scopes
            .last_mut()
            .expect("the main graph's scope stays open");
        let is_new = !scope.initializers.contains_key(name)
            && scope.bindings.insert(name, Some(binding)).is_none();
        ensure!(is_new, "tensor {name:?} gets a value twice");
        Ok(())
    }
}

fn unbound(name: &str) -> Error {
    Error::new(format!("nothing gives tensor {name:?} a value")).of_the_file()
}
