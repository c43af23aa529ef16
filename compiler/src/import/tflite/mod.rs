//! The TFLite importer. It trusts nothing in the file: indices are checked, and shapes are inferred
//! afresh, since the declared ones may be stale.

mod constants;
mod contents;
mod context;
mod custom;
mod flex;
mod flexbuffer;
mod names;
mod needed;
mod operators;
mod options;
mod ports;
mod schema;
mod stops;
mod table;
mod tensors;
mod variables;

use std::collections::{HashMap, HashSet};

use contents::Contents;
use context::OperatorContext;
use ports::choose_signature;
use schema::{Model, Operator, Subgraph, TensorInfo};
use stops::Stops;
use variables::{Variable, Variables};

use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::extension::Extensions;
use crate::ir::{Data, Graph, MAX_NESTING, Op, TensorType, Value};
use crate::{Error, Options, Result, limits};

pub(super) const IDENTIFIER: &[u8] = b"TFL3";

/// The tensor index of an optional input that is left out.
const NO_TENSOR: i32 = -1;

pub(super) fn import(file: &[u8], extensions: &Extensions, options: &Options) -> Result<Graph> {
    let copy_budget = Default::default();
    let model = Model::read(file, &copy_budget)?;
    check_uncompiled(&model)?;
    let signature = choose_signature(&model.signatures, options.signature.as_deref())?;
    let subgraphs: Vec<_> = model
        .subgraphs
        .iter()
        .map(|&table| Subgraph::read(table))
        .collect();
    let main = signature.map_or(0, |signature| signature.subgraph as usize);
    let mut importer = TfliteImporter {
        model: &model,
        subgraphs: &subgraphs,
        extensions,
        buffers: HashMap::new(),
        composer: Composer::new(file.len()),
        variables: Variables::default(),
        stops: Stops::default(),
        constants: HashMap::new(),
        space_to_batch: HashMap::new(),
        visits: 0,
        frame: CallFrame::new(&subgraphs, main, 0)?,
    };
    let mut ports = importer.ports(signature, options)?;
    let inputs = importer.inputs(&mut ports, options);
    if let Err(error) = &inputs {
        if !error.is_unsupported() {
            return Err(error.clone());
        }
        // An input of an unsupported type usually feeds an unsupported operator. The list of those
        // says more, so this error waits.
        let frame = &mut importer.frame;
        frame.skipped.extend(&frame.subgraph.inputs);
    }
    let note = importer.composer.graph.open_dimensions_note();
    let operators = importer.needed_operators(&ports);
    if let Err(error) = importer.operators(&operators) {
        let error = importer.suggest_ending(error, &operators, &ports);
        let error = super::mention_open_dimensions(error, note);
        return Err(importer.composer.folder.folding.explain(error));
    }
    inputs?;
    importer.finish_stops()?;
    importer.outputs(&ports)?;
    importer.store_variables();
    importer.composer.finish_noise()?;
    ports.choices.apply(importer.composer.graph)
}

/// The compilers for some accelerators leave a file with one operator that only their hardware can
/// run.
fn check_uncompiled(model: &Model<'_>) -> Result<()> {
    for (code, accelerator, tool) in [
        ("edgetpu-custom-op", "Edge TPU", "edgetpu_compiler"),
        ("ethos-u", "Ethos-U", "Vela"),
    ] {
        if model.codes.iter().any(|listed| listed.custom == code) {
            let message = format!(
                "this model is compiled for the {accelerator}, and no other hardware can run it"
            );
            return Err(Error::unsupported(message)
                .help(format!("give the file from before {tool} changed it")));
        }
    }
    Ok(())
}

struct TfliteImporter<'a> {
    model: &'a Model<'a>,
    subgraphs: &'a [Result<Subgraph<'a>>],
    extensions: &'a Extensions,
    /// The data that has been copied out of the file, by buffer index. Tensors may share a buffer.
    buffers: HashMap<u32, Data>,
    composer: Composer,
    variables: Variables,
    stops: Stops,
    /// By subgraph index and tensor index.
    constants: HashMap<(usize, i32), Value>,
    /// Each `SPACE_TO_BATCH_ND` so far, by its result.
    space_to_batch: HashMap<Value, operators::SpaceToBatch>,
    /// How many operators have been imported. It bounds the work of loops that add no nodes.
    visits: usize,
    frame: CallFrame<'a>,
}

/// One call of a subgraph.
struct CallFrame<'a> {
    index: usize,
    subgraph: &'a Subgraph<'a>,
    /// How many calls it is inside.
    depth: usize,
    /// What the inputs and the operators so far have written, by tensor index.
    tensors: HashMap<i32, Contents>,
    /// The tensors that unsupported operators would have written. Reading one gives a stand-in.
    skipped: HashSet<i32>,
    /// The tensors that have another shape than the file says, and those that depend on them. An
    /// extension's operator that reads one cannot go by the declared shapes of its outputs.
    resized: HashSet<i32>,
}

impl<'a> CallFrame<'a> {
    fn new(subgraphs: &'a [Result<Subgraph<'a>>], index: usize, depth: usize) -> Result<Self> {
        let subgraph = subgraphs
            .get(index)
            .ok_or_else(|| Error::new(format!("the file has no subgraph {index}")).of_the_file())?;

        Ok(Self {
            index,
            subgraph: subgraph
                .as_ref()
                .map_err(|error| error.clone().of_the_file())?,
            depth,
            tensors: HashMap::new(),
            skipped: HashSet::new(),
            resized: HashSet::new(),
        })
    }
}

impl<'a> TfliteImporter<'a> {
    /// Imports the operators at these positions, or lists all that are not supported.
    fn operators(&mut self, positions: &[usize]) -> Result<()> {
        let mut unsupported = Vec::new();
        for &position in positions {
            let operator = &self.frame.subgraph.operators[position];
            self.visits += 1;
            limits::check_operators(self.visits)?;
            let Err(error) = self.operator(operator) else {
                continue;
            };
            // An operator that needs the data of a stand-in is not at fault.
            let is_due_to_stand_in = !self.frame.skipped.is_empty()
                && error.to_string().contains("depends on the data of");
            if error.is_unsupported() && !is_due_to_stand_in {
                unsupported.push(format!("{}: {error}", self.describe(position, operator)));
            } else if self.frame.skipped.is_empty() {
                return Err(error.within(self.describe(position, operator)));
            }
            // Later operators are still tried, on stand-ins. Those may cause errors of their own,
            // so only what is unsupported counts from here on, even if this operator has no output.
            self.frame.skipped.extend(&operator.outputs);
            self.frame.skipped.insert(NO_TENSOR);
        }
        let count = match unsupported.len() {
            0 => return Ok(()),
            1 => "1 layer is".to_owned(),
            count => format!("{count} layers are"),
        };
        Err(Error::unsupported(format!(
            "{count} not supported\n  {}",
            unsupported.join("\n  ")
        ))
        .help("docs/operators.md in nnbake's repository lists the supported operators and types"))
    }

    fn operator(&mut self, operator: &'a Operator<'a>) -> Result<()> {
        let Some(code) = self.model.codes.get(operator.code as usize) else {
            return Err(Error::new(format!(
                "the file has no operator code {}",
                operator.code
            )));
        };
        let resized = &mut self.frame.resized;
        if operator.inputs.iter().any(|index| resized.contains(index)) {
            resized.extend(&operator.outputs);
        }
        self.composer.name = match operator.outputs.first() {
            Some(&index) => self.tensor(index)?.name.clone(),
            None => String::new(),
        };
        let builtin = names::operator(code.builtin);
        let is_custom = builtin == "CUSTOM";
        let name = if is_custom { &code.custom } else { &builtin };
        if is_custom || !operators::carries_ranges(name) {
            self.refuse_ranges(operator)?;
        }
        let ports = operator.inputs.iter().chain(&operator.outputs);
        let tensors = ports.filter_map(|&index| self.tensor(index).ok());
        let port_types = Vec::from_iter(tensors.map(TensorInfo::type_name));
        let outputs = match operators::find(name, is_custom, &port_types) {
            _ if is_custom && self.extensions.custom(name).is_ok() => {
                self.custom(name, operator)?
            }
            Some(rule) => OperatorContext::new(self, operator, rule)?.import()?,
            None if is_custom => self.custom(name, operator)?,
            None => return operators::missing(name),
        };
        self.bind_all(&operator.outputs, outputs)
    }

    fn refuse_ranges(&self, operator: &Operator<'_>) -> Result<()> {
        for index in &operator.inputs {
            if let Some(Contents::Value(value)) = self.frame.tensors.get(index) {
                self.composer.check_fixed(*value, "it")?;
            }
        }
        Ok(())
    }

    fn subgraph(&self, index: usize) -> Result<&'a Subgraph<'a>> {
        Ok(CallFrame::new(self.subgraphs, index, 0)?.subgraph)
    }

    /// Imports a subgraph in place, and returns its outputs.
    fn call(&mut self, index: usize, arguments: Vec<Contents>) -> Result<Vec<Contents>> {
        ensure_supported!(
            self.frame.depth < MAX_NESTING,
            "subgraphs are nested past the limit of {MAX_NESTING}"
        );
        let mut inner = CallFrame::new(self.subgraphs, index, self.frame.depth + 1)?;
        let subgraph = inner.subgraph;
        let ports = subgraph.inputs.iter().chain(&subgraph.outputs);
        let mut tensors = ports.filter_map(|&port| subgraph.tensors.get(port as usize));
        ensure_supported!(
            !tensors.any(TensorInfo::is_complex),
            "a subgraph cannot take or give complex numbers"
        );
        // Passing many tensors is work too.
        self.visits += (arguments.len() + subgraph.outputs.len()) / 4;
        limits::check_operators(self.visits)?;
        ensure!(
            arguments.len() == subgraph.inputs.len(),
            "subgraph {index} does not take {} inputs",
            arguments.len()
        );
        if !self.frame.resized.is_empty() {
            inner.resized.extend(&subgraph.inputs);
        }
        let name = self.composer.name.clone();
        let outer = std::mem::replace(&mut self.frame, inner);
        let outputs = self.run_frame(arguments);
        self.frame = outer;
        self.composer.name = name;
        outputs.map_err(|error| error.within(format_args!("subgraph {index}")))
    }

    fn run_frame(&mut self, arguments: Vec<Contents>) -> Result<Vec<Contents>> {
        let subgraph = self.frame.subgraph;
        self.bind_all(&subgraph.inputs, arguments)?;
        self.operators(&Vec::from_iter(0..subgraph.operators.len()))?;
        subgraph
            .outputs
            .iter()
            .map(|&output| self.contents(output))
            .collect()
    }

    /// Such as `operator 3 "block/add", ADD(i8[4], i8[4]) -> i8[4]`.
    fn describe(&self, position: usize, operator: &Operator<'_>) -> String {
        let kind = match self.model.codes.get(operator.code as usize) {
            Some(code) if code.custom.is_empty() => names::operator(code.builtin),
            Some(code) => format!("{} {:?}", names::operator(code.builtin), code.custom),
            None => "unknown".to_owned(),
        };
        let types = |indices: &[i32]| {
            let types = indices.iter().map(|&index| {
                self.tensor(index)
                    .map_or("none".to_owned(), TensorInfo::describe)
            });
            types.collect::<Vec<_>>().join(", ")
        };
        let name = operator
            .outputs
            .first()
            .and_then(|&index| self.tensor(index).ok())
            .map_or("", |tensor| &tensor.name);
        format!(
            "operator {position} {name:?}, {kind}({}) -> {}",
            types(&operator.inputs),
            types(&operator.outputs)
        )
    }

    fn tensor(&self, index: i32) -> Result<&'a TensorInfo> {
        let tensor = usize::try_from(index)
            .ok()
            .and_then(|index| self.frame.subgraph.tensors.get(index));
        tensor.ok_or_else(|| Error::new(format!("the graph has no tensor {index}")).of_the_file())
    }

    fn optional_tensor(&self, index: i32) -> Result<Option<&'a TensorInfo>> {
        if index == NO_TENSOR {
            return Ok(None);
        }
        self.tensor(index).map(Some)
    }

    fn value(&mut self, index: i32) -> Result<Value> {
        self.contents(index)?.value()
    }

    /// What an operator reads from a tensor: an earlier result, a variable, or else a constant.
    fn contents(&mut self, index: i32) -> Result<Contents> {
        let tensor = self.tensor(index)?;
        if let Some(contents) = self.frame.tensors.get(&index) {
            return Ok(contents.clone());
        }
        let subgraph = self.frame.index;
        if let Some(&constant) = self.constants.get(&(subgraph, index)) {
            return Ok(Contents::Value(constant));
        }
        let shape = tensor.fixed_shape()?;
        if shape.contains(&0) {
            return Ok(Contents::Empty(shape));
        }
        if tensor.is_complex() {
            return self.complex_constant(index, shape).map(Contents::Complex);
        }
        let ty = tensor.ty(shape)?;
        if tensor.is_variable {
            let variable = Variable::Tensor {
                subgraph,
                tensor: index,
            };
            let value = self.read_variable(&variable, &|| Ok(ty.clone()))?;
            return Ok(Contents::Value(value));
        }
        if self.frame.skipped.contains(&index) {
            let stand_in = self.add(&tensor.name, Op::Input, &[], ty)?;
            // The real tensor may be constant, so a reader that needs a constant is not at fault.
            self.composer.constants.insert(stand_in);
            self.frame.tensors.insert(index, Contents::Value(stand_in));
            return Ok(Contents::Value(stand_in));
        }
        let value = self.constant(tensor, ty).map_err(Error::of_the_file)?;
        self.constants.insert((subgraph, index), value);
        Ok(Contents::Value(value))
    }

    fn bind_all(&mut self, indices: &[i32], all: Vec<Contents>) -> Result<()> {
        for (&index, contents) in indices.iter().zip(all) {
            self.bind(index, contents)?;
        }
        Ok(())
    }

    /// Writes a tensor. It must get the type that it is declared with, since rules go by that.
    fn bind(&mut self, index: i32, contents: Contents) -> Result<()> {
        let tensor = self.tensor(index)?;
        if let Contents::Value(value) = contents {
            let found = self.composer.graph.ty(value);
            ensure!(
                found.extension.is_some() || tensor.element() == Some(found.element),
                "tensor {:?} cannot hold {found}",
                tensor.name
            );
            if found.extension.is_none() && !tensor.admits(&found.shape) {
                self.frame.resized.insert(index);
            }
        }
        let is_new = !self.constants.contains_key(&(self.frame.index, index))
            && self.frame.tensors.insert(index, contents).is_none();
        ensure!(is_new, "tensor {:?} gets a value twice", tensor.name);
        Ok(())
    }

    /// Adds a node under a name of its own.
    fn add(&mut self, name: &str, op: Op, operands: &[Value], ty: TensorType) -> Result<Value> {
        let outer = std::mem::replace(&mut self.composer.name, name.to_owned());
        let value = self.composer.add(op, operands, ty);
        self.composer.name = outer;
        value
    }
}
