//! The TFLite importer. It trusts nothing in the file: indices are checked, and shapes are inferred
//! afresh, since the declared ones may be stale.

mod constants;
mod custom;
mod flexbuffer;
mod layer;
mod names;
mod operators;
mod schema;
mod table;
mod tensors;
mod variables;

use std::collections::{HashMap, HashSet, VecDeque};

use layer::Layer;
use schema::{Model, Operator, Signature, Subgraph, Tensor};
use variables::{Variable, Variables};

use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::extension::Extensions;
use crate::ir::{Data, Graph, MAX_NESTING, Op, OpenDimension, TensorType, Value};
use crate::{Error, Options, Result, limits};

pub(super) const IDENTIFIER: &[u8] = b"TFL3";

pub(super) fn import(file: &[u8], extensions: &Extensions, options: &Options) -> Result<Graph> {
    let allowance = Default::default();
    let model = Model::read(file, &allowance)?;
    check_uncompiled(&model)?;
    let signature = choose_signature(&model.signatures, options.signature.as_deref())?;
    let subgraphs: Vec<_> = model
        .subgraphs
        .iter()
        .map(|&table| Subgraph::read(table))
        .collect();
    let mut importer = Importer {
        model: &model,
        subgraphs: &subgraphs,
        extensions,
        data: HashMap::new(),
        made: Made::new(file.len()),
        visits: 0,
        scope: Scope::new(
            &subgraphs,
            signature.map_or(0, |signature| signature.subgraph as usize),
            0,
        )?,
    };
    let [input_names, output_names] = signature
        .map_or([&[][..]; 2], |s| [&s.inputs[..], &s.outputs[..]])
        .map(PortNames::new);
    let inputs = importer.inputs(input_names, options.input_shapes.as_deref());
    // An input of an unsupported type usually feeds an unsupported layer, and that list says more.
    match inputs {
        Err(error) if !error.is_unsupported() => return Err(error),
        Err(_) => importer
            .scope
            .skipped
            .extend(&importer.scope.subgraph.inputs),
        Ok(()) => {}
    }
    // Now, since the stand-ins for unsupported layers are inputs too.
    let note = importer.made.composer.graph.open_dimensions_note();
    importer.operators().map_err(|error| {
        importer
            .made
            .composer
            .folder
            .folding
            .explain(super::mention_open_dimensions(error, note))
    })?;
    inputs?;
    importer.outputs(output_names)?;
    importer.store_variables();
    Ok(importer.made.composer.graph)
}

/// The compilers for some accelerators leave a file with one operator that only their hardware can run.
fn check_uncompiled(model: &Model<'_>) -> Result<()> {
    for (code, accelerator, tool) in [
        ("edgetpu-custom-op", "Edge TPU", "edgetpu_compiler"),
        ("ethos-u", "Ethos-U", "Vela"),
    ] {
        if model.codes.iter().any(|it| it.custom == code) {
            let message = format!(
                "this model is compiled for the {accelerator}, and no other hardware can run it"
            );
            return Err(Error::unsupported(message)
                .help(format!("give the file from before {tool} changed it")));
        }
    }
    Ok(())
}

fn choose_signature<'a>(
    signatures: &'a [Signature],
    key: Option<&str>,
) -> Result<Option<&'a Signature>> {
    let Some(key) = key else {
        return Ok(signatures.first());
    };
    let keys: Vec<_> = signatures.iter().map(|signature| &signature.key).collect();
    let help = if keys.is_empty() {
        "it has none; leave the option out".to_owned()
    } else {
        format!("it has {keys:?}")
    };
    let found = signatures.iter().find(|signature| signature.key == key);
    found
        .map(Some)
        .ok_or_else(|| Error::new(format!("the file has no signature {key:?}")).help(help))
}

struct Importer<'a> {
    model: &'a Model<'a>,
    subgraphs: &'a [Result<Subgraph<'a>>],
    extensions: &'a Extensions,
    /// By buffer index, since tensors share buffers.
    data: HashMap<u32, Data>,
    made: Made,
    /// Of operators, which may add nothing to the graph.
    visits: usize,
    scope: Scope<'a>,
}

/// A graph under way: the model's, or that of a loop's body.
#[derive(Default)]
struct Made {
    composer: Composer,
    variables: Variables,
    /// The constants, by subgraph and tensor.
    stored: HashMap<(usize, i32), Value>,
    /// By the value that each made.
    spread: HashMap<Value, operators::Spread>,
}

impl Made {
    fn new(file_bytes: usize) -> Self {
        Self {
            composer: Composer::new(file_bytes),
            ..Self::default()
        }
    }
}

/// One call of a subgraph.
struct Scope<'a> {
    index: usize,
    subgraph: &'a Subgraph<'a>,
    /// How many calls it is inside.
    depth: usize,
    /// By tensor index.
    held: HashMap<i32, Held>,
    /// The tensors that unsupported layers would have written.
    skipped: HashSet<i32>,
    /// The tensors that have another shape than the file says, and those that depend on them. An
    /// extension's operator that reads one cannot go by the declared shapes of its outputs.
    resized: HashSet<i32>,
}

impl<'a> Scope<'a> {
    fn new(subgraphs: &'a [Result<Subgraph<'a>>], index: usize, depth: usize) -> Result<Self> {
        let subgraph = subgraphs
            .get(index)
            .ok_or_else(|| Error::new(format!("the file has no subgraph {index}")))?;
        let (held, skipped, resized) = Default::default();
        Ok(Self {
            index,
            subgraph: subgraph.as_ref().map_err(Error::clone)?,
            depth,
            held,
            skipped,
            resized,
        })
    }
}

/// What a tensor of the file stands for.
#[derive(Clone, PartialEq)]
enum Held {
    Value(Value),
    /// A shape without elements. Loops start their lists so.
    Empty(Vec<usize>),
    Resource(Variable),
}

impl Held {
    fn value(&self) -> Result<Value> {
        match self {
            Self::Value(value) => Ok(*value),
            Self::Empty(shape) => Err(Error::new(format!(
                "a tensor of the shape {shape:?} has no elements"
            ))),
            Self::Resource(_) => Err(Error::new(
                "expected a tensor, found the handle of a variable",
            )),
        }
    }
}

impl<'a> Importer<'a> {
    fn inputs(&mut self, mut names: PortNames<'a>, shapes: Option<&[Vec<usize>]>) -> Result<()> {
        let inputs = &self.scope.subgraph.inputs;
        if let Some(shapes) = shapes {
            let (expected, found) = (inputs.len(), shapes.len());
            ensure!(
                found == expected,
                "`input_shapes` has {found} shapes, but the model has {expected} inputs"
            );
        }
        for (position, &index) in inputs.iter().enumerate() {
            let tensor = self.tensor(index)?;
            let shape = shapes.map_or_else(
                || tensor.fixed_shape(),
                |shapes| Ok(shapes[position].clone()),
            )?;
            ensure!(
                shape.len() == tensor.shape.len() || tensor.shape.is_empty(),
                "`input_shapes` gives {shape:?} for input {:?}, which is {}",
                tensor.name,
                tensor.describe()
            );
            if tensor.fixed_shape().as_ref() != Ok(&shape) {
                self.scope.resized.insert(index);
            }
            let value = self.add(names.take(index, tensor), Op::Input, &[], tensor.ty(shape)?)?;
            self.bind(index, Held::Value(value))?;
            if shapes.is_none() {
                let open = tensor.open_axes().map(|axis| OpenDimension {
                    input: position,
                    axis,
                    name: None,
                });
                self.made.composer.graph.open_dimensions.extend(open);
            }
        }
        Ok(())
    }

    /// Imports every operator, or lists all that are not supported.
    fn operators(&mut self) -> Result<()> {
        let mut unsupported = Vec::new();
        for (position, operator) in self.scope.subgraph.operators.iter().enumerate() {
            self.visits += 1;
            limits::check_operators(self.visits)?;
            let Err(error) = self.operator(operator) else {
                continue;
            };
            // A layer that misses the data of a stand-in is not at fault.
            let is_innocent = !self.scope.skipped.is_empty()
                && error.to_string().contains("depends on the data of");
            if error.is_unsupported() && !is_innocent {
                unsupported.push(format!("{}: {error}", self.describe(position, operator)));
            } else if self.scope.skipped.is_empty() {
                return Err(error.within(self.describe(position, operator)));
            }
            // Later layers are still tried, on stand-ins. Those may mislead, so only what is
            // unsupported counts from here on.
            self.scope
                .skipped
                .extend(operator.outputs.iter().chain([&-1]));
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
        let code = self.model.codes.get(operator.code as usize);
        let code = code.ok_or_else(|| {
            Error::new(format!("the file has no operator code {}", operator.code))
        })?;
        if operator
            .inputs
            .iter()
            .any(|index| self.scope.resized.contains(index))
        {
            self.scope.resized.extend(&operator.outputs);
        }
        let first = operator
            .outputs
            .first()
            .map(|&index| self.tensor(index))
            .transpose()?;
        self.made.composer.name = first.map_or_else(String::new, |tensor| tensor.name.clone());
        let builtin = names::operator(code.builtin);
        let (is_custom, name) = if builtin == "CUSTOM" {
            (true, &code.custom)
        } else {
            (false, &builtin)
        };
        let held = match operators::find(name, is_custom) {
            Some(rule) => Layer::new(self, operator, rule)?.import()?,
            None if is_custom => self
                .custom(name, operator)?
                .into_iter()
                .map(Held::Value)
                .collect(),
            None => return operators::missing(name),
        };
        operator
            .outputs
            .iter()
            .zip(held)
            .try_for_each(|(&index, held)| self.bind(index, held))
    }

    fn subgraph(&self, index: usize) -> Result<&'a Subgraph<'a>> {
        Ok(Scope::new(self.subgraphs, index, 0)?.subgraph)
    }

    /// Imports a subgraph in place, and returns its outputs.
    fn call(&mut self, index: usize, arguments: Vec<Held>) -> Result<Vec<Held>> {
        ensure_supported!(
            self.scope.depth < MAX_NESTING,
            "subgraphs are nested past the limit of {MAX_NESTING}"
        );
        let mut inner = Scope::new(self.subgraphs, index, self.scope.depth + 1)?;
        // Handing on many tensors is work too.
        self.visits += (arguments.len() + inner.subgraph.outputs.len()) / 4;
        limits::check_operators(self.visits)?;
        let (subgraph, name) = (inner.subgraph, self.made.composer.name.clone());
        ensure!(
            arguments.len() == subgraph.inputs.len(),
            "subgraph {index} does not take {} inputs",
            arguments.len()
        );
        inner.resized.extend(
            subgraph
                .inputs
                .iter()
                .filter(|_| !self.scope.resized.is_empty()),
        );
        let outer = std::mem::replace(&mut self.scope, inner);
        let bound = subgraph
            .inputs
            .iter()
            .zip(arguments)
            .try_for_each(|(&index, held)| self.bind(index, held));
        let outputs = bound.and_then(|()| self.operators());
        let outputs = outputs.and_then(|()| {
            subgraph
                .outputs
                .iter()
                .map(|&output| self.held(output))
                .collect()
        });
        (self.scope, self.made.composer.name) = (outer, name);
        outputs.map_err(|error| error.within(format_args!("subgraph {index}")))
    }

    /// Such as `operator 3, ADD "block/add" (i8[4], i8[4]) -> i8[4]`.
    fn describe(&self, position: usize, operator: &Operator<'_>) -> String {
        let kind = match self.model.codes.get(operator.code as usize) {
            Some(code) if code.custom.is_empty() => names::operator(code.builtin),
            Some(code) => format!("{} {:?}", names::operator(code.builtin), code.custom),
            None => "unknown".to_owned(),
        };
        let types = |indices: &[i32]| {
            let types = indices.iter().map(|&index| {
                self.tensor(index)
                    .map_or("none".to_owned(), Tensor::describe)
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

    fn outputs(&mut self, mut names: PortNames<'a>) -> Result<()> {
        for &index in &self.scope.subgraph.outputs {
            let value = self.value(index)?;
            let name = names.take(index, self.tensor(index)?);
            self.made.composer.graph.add_output(name, value);
        }
        Ok(())
    }

    fn tensor(&self, index: i32) -> Result<&'a Tensor> {
        let tensor = usize::try_from(index)
            .ok()
            .and_then(|index| self.scope.subgraph.tensors.get(index));
        tensor.ok_or_else(|| Error::new(format!("the graph has no tensor {index}")))
    }

    fn value(&mut self, index: i32) -> Result<Value> {
        self.held(index)?.value()
    }

    /// What an operator reads from a tensor: an earlier result, a variable, or else a constant.
    fn held(&mut self, index: i32) -> Result<Held> {
        let (tensor, key) = (self.tensor(index)?, (self.scope.index, index));
        if let Some(held) = self.scope.held.get(&index).cloned().or(self
            .made
            .stored
            .get(&key)
            .map(|&it| Held::Value(it)))
        {
            return Ok(held);
        }
        let shape = tensor.fixed_shape()?;
        if shape.contains(&0) {
            return Ok(Held::Empty(shape));
        }
        let ty = tensor.ty(shape)?;
        if tensor.is_variable {
            return self
                .read_variable(&Variable::Tensor(key.0, index), || Ok(ty))
                .map(Held::Value);
        }
        let value = if self.scope.skipped.contains(&index) {
            let stand_in = self.add(&tensor.name, Op::Input, &[], ty)?;
            // It may well be constant, and then its readers are not at fault.
            self.made.composer.constants.insert(stand_in);
            stand_in
        } else {
            let data = self.data(tensor, &ty)?;
            self.add(&tensor.name, Op::Constant(data), &[], ty)
                .map_err(|error| tensor.blame(error))?
        };
        self.made.stored.insert(key, value);
        Ok(Held::Value(value))
    }

    /// A tensor must have the type that it is declared with, since rules go by that.
    fn bind(&mut self, index: i32, held: Held) -> Result<()> {
        let tensor = self.tensor(index)?;
        if let Held::Value(value) = held {
            let found = self.made.composer.graph.ty(value);
            ensure!(
                found.extension.is_some() || tensor.element() == Some(found.element),
                "tensor {:?} cannot hold {found}",
                tensor.name
            );
            if found.extension.is_none() && !tensor.admits(&found.shape) {
                self.scope.resized.insert(index);
            }
        }
        let is_new = !self.made.stored.contains_key(&(self.scope.index, index))
            && self.scope.held.insert(index, held).is_none();
        ensure!(is_new, "tensor {:?} gets a value twice", tensor.name);
        Ok(())
    }

    /// Adds a node under a name of its own.
    fn add(&mut self, name: &str, op: Op, operands: &[Value], ty: TensorType) -> Result<Value> {
        let layer = std::mem::replace(&mut self.made.composer.name, name.to_owned());
        let value = self.made.composer.add(op, operands, ty);
        self.made.composer.name = layer;
        value
    }
}

/// A signature's names by tensor. A tensor that is listed as several outputs has several.
struct PortNames<'a>(HashMap<i32, VecDeque<&'a str>>);

impl<'a> PortNames<'a> {
    fn new(ports: &'a [(String, u32)]) -> Self {
        let mut names: HashMap<_, VecDeque<_>> = HashMap::new();
        for (name, tensor) in ports {
            names
                .entry(tensor.cast_signed())
                .or_default()
                .push_back(name.as_str());
        }
        Self(names)
    }

    /// The signature's next name for a tensor, or else its own.
    fn take(&mut self, index: i32, tensor: &'a Tensor) -> &'a str {
        self.0
            .get_mut(&index)
            .and_then(VecDeque::pop_front)
            .unwrap_or(&tensor.name)
    }
}
