//! The model's inputs and outputs. They keep the file's order of axes.

use std::collections::{HashMap, HashSet};

use super::layout::OnnxTensor;
use super::operators::strings::string_table;
use super::schema::{DimensionProto, GraphProto, ValueInfoProto};
use super::{Binding, DataType, OnnxImporter};
use crate::error::{ensure, ensure_supported};
use crate::import::UNNAMED_RANGE_HELP;
use crate::import::ports::{Dimensions, FilePort, PortChoices, suggested};
use crate::ir::{Labels, OpenDimension, Size, TensorType};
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

/// The number or the name of each extent that the file states. One without either counts as 1.
fn stated_extents(inputs: &[&ValueInfoProto]) -> Vec<Vec<String>> {
    let extent = |dimension: &DimensionProto| match dimension.fixed() {
        Some(number) => number.to_string(),
        None if dimension.name.is_empty() => "1".to_owned(),
        None => shortened(&dimension.name, false).to_owned(),
    };
    let shape = |port: &&ValueInfoProto| {
        port.dimensions()
            .unwrap_or_default()
            .iter()
            .map(extent)
            .collect()
    };
    inputs.iter().map(shape).collect()
}

/// The sizes of the file's own shapes, and the batches that nothing gave a size and so are 1. The
/// error shows what to write for any other open dimension.
fn file_sizes(
    inputs: &[&ValueInfoProto],
    dimensions: &Dimensions,
    options: &Options,
) -> Result<(Vec<Vec<Size>>, Vec<OpenDimension>)> {
    let batches = batch_names(inputs);
    let mut shapes = Vec::new();
    let mut defaults = Vec::new();
    let mut texts = Vec::new();
    let mut complaint = None;
    let mut lacks_names = false;
    for (input, port @ ValueInfoProto { name, .. }) in inputs.iter().enumerate() {
        let Some(declared) = port.dimensions() else {
            complaint.get_or_insert(format!("input {name:?} has no shape"));
            texts.push("[..]".to_owned());
            lacks_names = true;
            continue;
        };
        let mut shape = Vec::new();
        let mut words = Vec::new();
        for (axis, dimension @ DimensionProto { name: own, .. }) in declared.iter().enumerate() {
            let mut size = dimension
                .fixed()
                .map(Size::from)
                .or_else(|| dimensions.size(own));
            let is_batch = batches.contains(own.as_str())
                && (!own.is_empty() || batch_axis(declared) == Some(axis));
            if size.is_none() && is_batch {
                let name = (!own.is_empty()).then(|| shortened(own, false).to_owned());
                defaults.push(OpenDimension { input, axis, name });
                size = Some(Size::ONE);
            }
            let word = if own.is_empty() {
                "?".to_owned()
            } else {
                own.escape_debug().to_string()
            };
            if size.is_none() {
                complaint.get_or_insert(format!(
                    "input {name:?} leaves its dimension {axis}, \"{word}\", open"
                ));
                lacks_names |= own.is_empty();
            }
            words.push(
                size.as_ref()
                    .and_then(Size::fixed)
                    .map_or(word, |extent| extent.to_string()),
            );
            shape.extend(size);
        }
        shapes.push(shape);
        texts.push(format!("[{}]", words.join(", ")));
    }
    let Some(complaint) = complaint else {
        return Ok((shapes, defaults));
    };
    let by_shapes = format!(
        "fill in and add the option `input_shapes = [{}]`",
        texts.join(", ")
    );
    if lacks_names {
        return Err(Error::new(complaint)
            .help(by_shapes)
            .more_help(UNNAMED_RANGE_HELP.to_owned()));
    }
    let option = suggested(&options.dimensions, &stated_extents(inputs), &|name| {
        batches.contains(name)
    });
    let error =
        Error::new(complaint).help(format!("add the option `{option}`, with your own sizes"));
    Err(error.more_help(format!("or {by_shapes}")))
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
        options: &Options,
        choices: &mut PortChoices<'_>,
    ) -> Result<()> {
        let inputs = real_inputs(graph);
        let dtype = |port: &&ValueInfoProto| {
            let declared = port
                .declared()
                .map(|declared| DataType(declared.dtype).computed());
            let refusal = match declared {
                Some(DataType::STRING) => "has strings",
                Some(dtype) => return Ok(dtype),
                None => "is no tensor, but a map, a sequence or an optional",
            };
            let error = Error::unsupported(format!("input {:?} {refusal}", port.name));
            Err(error.help("export the part of the model that takes tensors of numbers"))
        };
        let dtypes: Vec<_> = inputs.iter().map(dtype).collect::<Result<_>>()?;
        let extents = options
            .input_shapes
            .clone()
            .unwrap_or_else(|| stated_extents(&inputs));
        let expected = inputs.len();
        let found = extents.len();
        ensure!(
            found == expected,
            "`input_shapes` has {found} shapes, but the model has {expected} inputs"
        );
        let dimensions = choices.dimensions(options, &extents)?;
        let shapes = if options.input_shapes.is_some() {
            dimensions.shapes(&extents)?
        } else {
            dimensions.check_used(&extents)?;
            let shapes;
            (shapes, self.composer.graph.open_dimensions) =
                file_sizes(&inputs, &dimensions, options)?;
            shapes
        };
        self.composer.graph.ranges = dimensions.ranges;
        for (position, (port, shape)) in inputs.into_iter().zip(shapes).enumerate() {
            let name = &port.name;
            let dtype = dtypes[position];
            let rank = port.dimensions().map_or(shape.len(), <[_]>::len);
            ensure!(
                shape.len() == rank,
                "`input_shapes` gives {shape:?} for input {name:?}, which has {rank} dimensions"
            );
            ensure_supported!(
                shape.iter().all(|size| size.extent() > 0),
                "input {name:?} has no elements"
            );
            self.is_resized |= port.fixed_shape() != Some(shape.iter().map(Size::extent).collect());
            let order = choices.stored_order(position, rank);
            self.composer.name.clone_from(name);
            let value = dtype.element().and_then(|element| {
                let ty = TensorType::new(element, shape);
                choices.add_input(&mut self.composer, position, ty, dtype == DataType::BOOL)
            });
            let value = value.map_err(|error| error.within(format_args!("input {name:?}")))?;
            self.bind(
                name,
                Binding::Tensor(OnnxTensor::new(&self.composer, value, dtype, order)),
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
        let mut dtype = tensor.dtype;
        let mut labels = self.composer.column_labels.get(&tensor.value).cloned();
        if let Some(strings) = string_table(&self.composer, dtype) {
            labels = Some(Labels::Strings(strings.to_vec()));
            dtype = DataType::STRING;
        } else {
            ensure_supported!(
                dtype.storage() == Some(self.composer.element(tensor.value)),
                "it cannot be {dtype}"
            );
        }
        ensure!(
            declared == 0 || DataType(declared).computed() == dtype,
            "it is {dtype}, but the file says {}",
            DataType(declared)
        );
        let value = tensor.file_order_value(&mut self.composer)?;
        if let Some(labels) = labels {
            let name = shortened(name, true).to_owned();
            self.composer.graph.labels.insert(name, labels);
        }
        self.composer.graph.add_output(name, value);
        Ok(())
    }
}
