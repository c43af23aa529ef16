//! The model's inputs and outputs, and the signature that names them.

use std::collections::{HashMap, VecDeque};

use super::schema::{Signature, SignaturePort};
use super::{Contents, TfliteImporter};
use crate::error::ensure;
use crate::import::ports::{ChosenOutput, FilePort, OutputSource, PortChoices};
use crate::ir::{Op, OpenDimension, Shape, Size};
use crate::{Error, Options, Result};

/// The signature with this key, or else the first, if the file has any.
pub(super) fn choose_signature<'a>(
    signatures: &'a [Signature],
    key: Option<&str>,
) -> Result<Option<&'a Signature>> {
    let Some(key) = key else {
        return Ok(signatures.first());
    };
    if let Some(found) = signatures.iter().find(|signature| signature.key == key) {
        return Ok(Some(found));
    }
    let keys: Vec<_> = signatures.iter().map(|signature| &signature.key).collect();
    let help = if keys.is_empty() {
        "it has none; leave the option out".to_owned()
    } else {
        format!("it has {keys:?}")
    };
    Err(Error::new(format!("the file has no signature {key:?}")).help(help))
}

/// The ports of the main subgraph, and what the options make of them.
pub(super) struct Ports<'a> {
    input_names: Vec<FilePort<'a>>,
    pub choices: PortChoices<'a>,
    /// The tensor index of each of the chosen outputs.
    pub outputs: Vec<i32>,
}

impl<'a> TfliteImporter<'a> {
    pub(super) fn ports(
        &self,
        signature: Option<&'a Signature>,
        options: &'a Options,
    ) -> Result<Ports<'a>> {
        let subgraph = self.frame.subgraph;
        let input_names =
            self.port_names(&subgraph.inputs, signature.map(|own| &own.inputs[..]))?;
        let output_names =
            self.port_names(&subgraph.outputs, signature.map(|own| &own.outputs[..]))?;
        let mut computed = Vec::new();
        let mut computed_names = Vec::new();
        for &index in subgraph
            .operators
            .iter()
            .flat_map(|operator| &operator.outputs)
        {
            // The operator's own error says more.
            if let Ok(tensor) = self.tensor(index) {
                computed.push(index);
                computed_names.push(tensor.name.as_str());
            }
        }
        let choices = PortChoices::new(options, &input_names, &output_names, &computed_names)?;
        let index = |output: &ChosenOutput<'_>| match output.source {
            OutputSource::Output(position) => subgraph.outputs[position],
            OutputSource::Tensor(position) => computed[position],
        };
        Ok(Ports {
            input_names,
            outputs: choices.outputs.iter().map(index).collect(),
            choices,
        })
    }

    /// A tensor that a signature lists several times gets each of those names in turn.
    fn port_names(
        &self,
        indices: &[i32],
        listed: Option<&'a [SignaturePort]>,
    ) -> Result<Vec<FilePort<'a>>> {
        let mut names: HashMap<_, VecDeque<_>> = HashMap::new();
        for port in listed.unwrap_or_default() {
            let queue = names.entry(port.tensor.cast_signed()).or_default();
            queue.push_back(port.name.as_str());
        }
        let mut ports = Vec::new();
        for &index in indices {
            let tensor_name = self.tensor(index)?.name.as_str();
            let listed = names.get_mut(&index).and_then(VecDeque::pop_front);
            ports.push(FilePort {
                name: listed.unwrap_or(tensor_name),
                tensor_name,
            });
        }
        Ok(ports)
    }

    pub(super) fn inputs(&mut self, ports: &mut Ports<'a>, options: &Options) -> Result<()> {
        let shapes = options.input_shapes.as_deref();
        let inputs = &self.frame.subgraph.inputs;
        if let Some(shapes) = shapes {
            ensure!(
                shapes.len() == inputs.len(),
                "`input_shapes` has {} shapes, but the model has {} inputs",
                shapes.len(),
                inputs.len()
            );
        }
        let unnamed = vec![Vec::new(); inputs.len()];
        let extents = shapes.unwrap_or(&unnamed);
        let dimensions = ports.choices.dimensions(options, extents)?;
        let sizes = dimensions.shapes(extents)?;
        self.composer.graph.ranges = dimensions.ranges;
        for (position, &index) in inputs.iter().enumerate() {
            let tensor = self.tensor(index)?;
            let shape = match shapes {
                Some(_) => sizes[position].clone(),
                None => Shape::from(tensor.fixed_shape()?).sizes(),
            };
            ensure!(
                shape.len() == tensor.shape.len() || tensor.shape.is_empty(),
                "`input_shapes` gives {shape:?} for input {:?}, which is {}",
                tensor.name,
                tensor.describe()
            );
            if tensor.fixed_shape() != Ok(shape.iter().map(Size::extent).collect()) {
                self.frame.resized.insert(index);
            }
            ports.input_names[position]
                .name
                .clone_into(&mut self.composer.name);
            let order = ports.choices.stored_order(position, shape.len());
            let ty = tensor.port_type(tensor.ty(shape)?);
            let is_bool = tensor.type_name() == "bool";
            let value = ports
                .choices
                .add_input(&mut self.composer, position, ty, is_bool);
            let mut value = value.map_err(|error| tensor.in_error(error))?;
            if !order.is_sorted() {
                let mut file_order = Vec::from_iter(0..order.len());
                file_order.sort_by_key(|&axis| order[axis]);
                value = self.composer.transpose(value, &file_order)?;
            }
            self.bind(index, Contents::Value(value))?;
            if shapes.is_none() {
                let open = tensor.open_axes().map(|axis| OpenDimension {
                    input: position,
                    axis,
                    name: None,
                });
                self.composer.graph.open_dimensions.extend(open);
            }
        }
        Ok(())
    }

    pub(super) fn outputs(&mut self, ports: &Ports<'a>) -> Result<()> {
        for (output, &index) in ports.choices.outputs.iter().zip(&ports.outputs) {
            let value = match self.contents(index)? {
                Contents::Complex(pairs) => pairs,
                other => other.value()?,
            };
            let mut value = self.last_reached(index, value)?;
            let stored = self.composer.ty(value);
            let port = self.tensor(index)?.port_type(stored.clone());
            if port != stored {
                value = self.add(output.name, Op::Retype, &[value], port)?;
            }
            self.composer.graph.add_output(output.name, value);
        }
        Ok(())
    }
}
