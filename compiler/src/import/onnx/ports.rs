//! The model's inputs and outputs. They keep the file's order of axes.

use std::collections::{HashMap, HashSet};

use super::layout::OnnxTensor;
use super::schema::{DimensionProto, GraphProto, ValueInfoProto};
use super::{Binding, DataType, OnnxImporter};
use crate::error::{ensure, ensure_supported};
use crate::import::ports::{FilePort, PortChoices};
use crate::ir::{OpenDimension, TensorType};
use crate::limits::shortened;
use crate::{Error, Options, Result};

/// The open dimension that is named as a batch, or else an input's first, unless that is named as a
/// length.
fn batch_axis(dimensions: &[DimensionProto]) -> Option<usize> {
    const LENGTHS: [&str; 9] = [
        "seq", "time", "len", "sample", "frame", "step", "token", "height", "width",
    ];

    let says =
        |dimension: &DimensionProto, word: &str| dimension.name.to_ascii_lowercase().contains(word);
    let first = dimensions
        .first()
        .filter(|first| !LENGTHS.iter().any(|word| says(first, word)))
        .map(|_| 0);
    let axis = dimensions
        .iter()
        .position(|dimension| says(dimension, "batch"))
        .or(first)?;
    dimensions[axis].fixed().is_none().then_some(axis)
}

/// The dimension names that mean the batch. A name does not if some input has it beside its batch.
fn batch_names<'p>(inputs: &[&'p ValueInfoProto]) -> HashSet<&'p str> {
    let mut batches = HashSet::from([""]);
    let mut others = HashSet::new();
    for dimensions in inputs.iter().filter_map(|port| port.dimensions()) {
        if let Some(axis) = batch_axis(dimensions) {
            let names = dimensions.iter().map(|dimension| dimension.name.as_str());
            let batch = dimensions[axis].name.as_str();
            batches.insert(batch);
            others.extend(names.filter(|&name| name != batch && !name.is_empty()));
        }
    }
    &batches - &others
}

/// The file's shapes with 1 for the batch, or an error that shows what to write in their place.
fn default_shapes(inputs: &[&ValueInfoProto]) -> Result<Vec<Vec<usize>>> {
    let batches = batch_names(inputs);
    let mut shapes = Vec::new();
    let mut texts = Vec::new();
    let mut complaint = None;
    for port @ ValueInfoProto { name, .. } in inputs {
        let Some(dimensions) = port.dimensions() else {
            complaint.get_or_insert(format!("input {name:?} has no shape"));
            texts.push("[..]".to_owned());
            continue;
        };
        let mut shape = Vec::new();
        let mut words = Vec::new();
        for (axis, dimension @ DimensionProto { name: own, .. }) in dimensions.iter().enumerate() {
            let is_one = batches.contains(own.as_str())
                && (!own.is_empty() || batch_axis(dimensions) == Some(axis));
            let extent = dimension.fixed().or(is_one.then_some(1));
            let word = if own.is_empty() {
                "?".to_owned()
            } else {
                own.escape_debug().to_string()
            };
            if extent.is_none() {
                complaint.get_or_insert(format!(
                    "input {name:?} leaves its dimension {axis}, \"{word}\", open"
                ));
            }
            shape.extend(extent);
            words.push(extent.map_or(word, |extent| extent.to_string()));
        }
        shapes.push(shape);
        texts.push(format!("[{}]", words.join(", ")));
    }
    let help = format!(
        "fill in and add the option `input_shapes = [{}]`",
        texts.join(", ")
    );
    match complaint {
        Some(complaint) => Err(Error::new(complaint).help(help)),
        None => Ok(shapes),
    }
}

fn open_dimensions(inputs: &[&ValueInfoProto]) -> Vec<OpenDimension> {
    let mut open = Vec::new();
    for (input, port) in inputs.iter().enumerate() {
        for (axis, dimension) in port.dimensions().unwrap_or_default().iter().enumerate() {
            if dimension.fixed().is_none() {
                let name = (!dimension.name.is_empty())
                    .then(|| shortened(&dimension.name, false).to_owned());
                open.push(OpenDimension { input, axis, name });
            }
        }
    }
    open
}

/// Old files also list their initializers as inputs.
pub(super) fn real_inputs(graph: &GraphProto) -> Vec<&ValueInfoProto> {
    let stored: HashSet<_> = graph
        .initializers
        .iter()
        .map(|constant| &constant.name)
        .collect();
    let inputs = graph.inputs.iter();
    inputs.filter(|port| !stored.contains(&port.name)).collect()
}

pub(super) fn choices<'a>(graph: &'a GraphProto, options: &'a Options) -> Result<PortChoices<'a>> {
    let names = |port: &'a ValueInfoProto| FilePort::named(&port.name);
    let inputs: Vec<_> = real_inputs(graph).into_iter().map(names).collect();
    let outputs: Vec<_> = graph.outputs.iter().map(names).collect();
    let results = graph.nodes.iter().flat_map(|node| &node.outputs);
    let tensors: Vec<_> = results.map(String::as_str).collect();
    PortChoices::new(options, &inputs, &outputs, &tensors)
}

impl<'a> OnnxImporter<'a> {
    pub(super) fn inputs(
        &mut self,
        graph: &'a GraphProto,
        given_shapes: Option<&[Vec<usize>]>,
        choices: &PortChoices<'_>,
    ) -> Result<()> {
        let inputs = real_inputs(graph);
        let dtype = |port: &&ValueInfoProto| {
            let declared = port.declared().map(|declared| DataType(declared.dtype));
            declared
                .ok_or_else(|| Error::unsupported(format!("input {:?} is no tensor", port.name)))
        };
        let dtypes: Vec<_> = inputs.iter().map(dtype).collect::<Result<_>>()?;
        if given_shapes.is_none() {
            self.composer.graph.open_dimensions = open_dimensions(&inputs);
        }
        let shapes = match given_shapes {
            Some(shapes) => shapes.to_vec(),
            None => default_shapes(&inputs)?,
        };
        let expected = inputs.len();
        let found = shapes.len();
        ensure!(
            found == expected,
            "`input_shapes` has {found} shapes, but the model has {expected} inputs"
        );
        for (position, (port, shape)) in inputs.into_iter().zip(shapes).enumerate() {
            let name = &port.name;
            let dtype = dtypes[position];
            let rank = port.dimensions().map_or(shape.len(), <[_]>::len);
            ensure!(
                shape.len() == rank,
                "`input_shapes` gives {shape:?} for input {name:?}, which has {rank} dimensions"
            );
            ensure_supported!(!shape.contains(&0), "input {name:?} has no elements");
            self.is_resized |= port.fixed_shape().as_ref() != Some(&shape);
            self.composer.name.clone_from(name);
            let value = dtype.element().and_then(|element| {
                let ty = TensorType::new(element, shape);
                choices.add_input(&mut self.composer, position, ty, dtype == DataType::BOOL)
            });
            let value = value.map_err(|error| error.within(format_args!("input {name:?}")))?;
            self.bind(
                name,
                Binding::Tensor(OnnxTensor::unpermuted(&self.composer, value, dtype)),
            )?;
        }
        Ok(())
    }

    /// Their declared shapes are not read. Editing a graph often leaves those stale, and runtimes
    /// go by their own too.
    pub(super) fn outputs(
        &mut self,
        graph: &GraphProto,
        names: &[&str],
        results: Vec<Binding>,
    ) -> Result<()> {
        let ports: HashMap<_, _> = graph
            .outputs
            .iter()
            .map(|port| (port.name.as_str(), port))
            .collect();
        for (&name, binding) in names.iter().zip(results) {
            let declared = ports.get(name).and_then(|port| port.declared());
            self.output(name, declared.map_or(0, |declared| declared.dtype), binding)
                .map_err(|error| error.within(format_args!("output {name:?}")))?;
        }
        Ok(())
    }

    /// `declared` is the number of the data type that the file states, or 0.
    fn output(&mut self, name: &str, declared: i32, binding: Binding) -> Result<()> {
        name.clone_into(&mut self.composer.name);
        // Integers keep their scale, which tells the user what they mean.
        let tensor = binding.tensor()?;
        let tensor = if tensor.dtype == DataType::F32 {
            tensor.dequantized(&mut self.composer)?
        } else {
            tensor
        };
        let dtype = tensor.dtype;
        ensure_supported!(
            dtype.storage() == Some(self.composer.element(tensor.value)),
            "it cannot be {dtype}"
        );
        ensure!(
            declared == 0 || DataType(declared) == dtype,
            "it is {dtype}, but the file says {}",
            DataType(declared)
        );
        let value = tensor.file_order_value(&mut self.composer)?;
        self.composer.graph.add_output(name, value);
        Ok(())
    }
}
