//! The options `dimensions`, `fixed_inputs`, `outputs` and `state`, for every format.
//!
//! An importer adds each of the file's inputs with [`PortChoices::add_input`], and an output for
//! each of [`PortChoices::outputs`]. [`PortChoices::apply`] then removes those that are no ports.

mod dimensions;
mod ending;
mod fixed;
mod patterns;
mod state;

pub(super) use dimensions::{Dimensions, suggested};
pub(super) use ending::{Step, suggest_outputs};

use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::ir::{FileInput, Graph, Op, Size, TensorType, Value};
use crate::{Error, Options, Result, limits};

/// An input or an output of the file. In a TFLite file, a signature gives it a second name.
#[derive(Clone, Copy)]
pub(super) struct FilePort<'a> {
    pub name: &'a str,
    pub tensor_name: &'a str,
}

impl<'a> FilePort<'a> {
    pub fn named(name: &'a str) -> Self {
        Self {
            name,
            tensor_name: name,
        }
    }

    fn captures(self, pattern: &str) -> Option<Vec<&'a str>> {
        patterns::captures(pattern, self.name)
            .or_else(|| patterns::captures(pattern, self.tensor_name))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum InputRole<'a> {
    Port,
    /// With the text of its value.
    Fixed(&'a str),
    /// With the position among the chosen outputs of its next value.
    State(usize),
}

/// An output for the importer to add.
#[derive(Clone, Copy)]
pub(super) struct ChosenOutput<'a> {
    pub name: &'a str,
    pub source: OutputSource,
    /// `false` if only a state wants it.
    is_port: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputSource {
    /// The position among the file's outputs.
    Output(usize),
    /// The position among its other tensors.
    Tensor(usize),
}

pub(super) struct PortChoices<'a> {
    inputs: Vec<InputRole<'a>>,
    /// For each input, any axis along which it grows as a state.
    growing_axes: Vec<Option<usize>>,
    pub outputs: Vec<ChosenOutput<'a>>,
    /// Whether the option `outputs` is given.
    pub ends_early: bool,
}

/// All that the options can name.
struct Names<'n, 'a> {
    inputs: &'n [FilePort<'a>],
    outputs: &'n [FilePort<'a>],
    tensors: &'n [&'a str],
}

impl<'a> PortChoices<'a> {
    /// `tensors` has the names of all that the file computes.
    pub fn new(
        options: &'a Options,
        inputs: &[FilePort<'a>],
        outputs: &[FilePort<'a>],
        tensors: &[&'a str],
    ) -> Result<Self> {
        limits::check_ports(inputs.len().max(outputs.len()))?;
        let names = Names {
            inputs,
            outputs,
            tensors,
        };
        let mut choices = Self {
            inputs: vec![InputRole::Port; inputs.len()],
            growing_axes: vec![None; inputs.len()],
            outputs: Vec::new(),
            ends_early: !options.outputs.is_empty(),
        };
        if !choices.ends_early {
            choices.outputs = names.file_outputs().collect();
        }
        for pattern in &options.outputs {
            let matching = names.outputs_matching(pattern);
            for output in matching.map_err(|error| error.within("`outputs`"))? {
                choices.position_of(output);
            }
        }
        for (pattern, value) in &options.fixed_inputs {
            let in_option = |error: Error| error.within("`fixed_inputs`");
            for (input, _) in names.inputs_matching(pattern).map_err(in_option)? {
                choices.set_role(&names, input, InputRole::Fixed(value))?;
            }
        }
        for (inputs, outputs) in &options.state {
            let in_option = |error: Error| error.within("`state`");
            choices
                .add_states(&names, inputs, outputs)
                .map_err(in_option)?;
        }
        Ok(choices)
    }

    /// The position of an output among the chosen ones, which it joins if it is new.
    fn position_of(&mut self, output: ChosenOutput<'a>) -> usize {
        let is_same = |chosen: &ChosenOutput<'_>| chosen.source == output.source;
        self.outputs.iter().position(is_same).unwrap_or_else(|| {
            self.outputs.push(output);
            self.outputs.len() - 1
        })
    }

    fn set_role(&mut self, names: &Names<'_, 'a>, input: usize, role: InputRole<'a>) -> Result<()> {
        ensure!(
            self.inputs[input] == InputRole::Port,
            "the options name the input {:?} twice",
            names.inputs[input].name
        );
        self.inputs[input] = role;
        Ok(())
    }

    fn add_states(&mut self, names: &Names<'_, 'a>, inputs: &str, outputs: &str) -> Result<()> {
        for (input, texts) in names.inputs_matching(inputs)? {
            let name = patterns::filled(outputs, &texts).ok_or_else(|| {
                Error::new(format!(
                    "{inputs:?} and {outputs:?} differ in their number of `*`"
                ))
            })?;
            let [output] = names.outputs_matching(&name)?[..] else {
                return Err(Error::new(format!("several outputs are called {name:?}")));
            };
            let position = self.position_of(ChosenOutput {
                is_port: false,
                ..output
            });
            // An output that the option `outputs` lists stays one.
            self.outputs[position].is_port &= self.ends_early;
            self.set_role(names, input, InputRole::State(position))?;
        }
        Ok(())
    }

    pub fn output_names(&self) -> Vec<&'a str> {
        self.outputs.iter().map(|output| output.name).collect()
    }

    /// The option `dimensions`, for inputs whose shapes have these `extents`. States grow along a
    /// range that only they have.
    pub fn dimensions(&mut self, options: &Options, extents: &[Vec<String>]) -> Result<Dimensions> {
        let grows = |name: &str| {
            let inputs = self.inputs.iter().zip(extents);
            let mut roles = inputs
                .filter(|(_, shape)| shape.iter().any(|own| own == name))
                .peekable();
            roles.peek().is_some() && roles.all(|(role, _)| matches!(role, InputRole::State(_)))
        };
        let dimensions = Dimensions::new(&options.dimensions, &grows)?;
        let growing = Vec::from_iter(dimensions.ranges.iter().filter(|range| grows(&range.name)));
        let is_growing = |extent: &String| growing.iter().any(|range| range.name == *extent);
        self.growing_axes = extents
            .iter()
            .map(|shape| shape.iter().position(is_growing))
            .collect();
        Ok(dimensions)
    }

    /// The order of an input's axes in memory. An axis that grows is outermost, so that appending to
    /// it moves nothing.
    pub fn stored_order(&self, position: usize, rank: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..rank);
        if let Some(axis) = self.growing_axes[position] {
            order[..=axis].rotate_right(1);
        }
        order
    }

    /// Adds the file's input at this position, under the composer's name. Returns what the model
    /// reads for it: [signed](Composer::signed), and in its [stored order](Self::stored_order).
    pub fn add_input(
        &self,
        composer: &mut Composer,
        position: usize,
        ty: TensorType,
        is_bool: bool,
    ) -> Result<Value> {
        let order = self.stored_order(position, ty.shape.len());
        let sizes: Vec<Size> = order.iter().map(|&axis| ty.size(axis)).collect();
        for size in &sizes {
            composer.require_at_most(&Size::ZERO, size, &|| {
                format!("the size {size} is negative")
            })?;
        }
        let input = composer.add(Op::Input, &[], ty.reshaped(sizes))?;
        if self.growing_axes[position].is_some() {
            composer.growing.insert(input);
        }
        let name = composer.graph.node(input.node).name.clone();
        let shape = ty.shape.clone();
        composer.graph.file_inputs.push(FileInput { name, shape });
        let InputRole::Fixed(text) = self.inputs[position] else {
            return composer.signed(input);
        };
        // One number fills an input with a range.
        let stored = if ty.is_ranged() {
            ty.reshaped([])
        } else {
            ty.clone()
        };
        composer.check_room(&stored)?;
        let data =
            fixed::data(text, &stored, is_bool).map_err(|error| error.within("`fixed_inputs`"))?;
        let constant = composer.add(Op::Constant(data), &[], stored)?;
        let constant = composer.signed(constant)?;
        composer.broadcast_to(constant, ty.sizes())
    }

    pub fn apply(&self, mut graph: Graph) -> Result<Graph> {
        let mut removed = Vec::new();
        let output_nodes = graph.output_nodes();
        for (position, input) in graph.input_values().into_iter().enumerate() {
            let role = self.inputs[position];
            if let InputRole::State(output) = role {
                let name = graph.node(input.node).name.clone();
                let next = graph.first_operand(output_nodes[output]);
                state::add(&mut graph, input, next, self.growing_axes[position])
                    .map_err(|error| error.within(format_args!("`state`: {name:?}")))?;
            }
            if role != InputRole::Port {
                removed.push(input.node);
            }
        }
        for (output, node) in self.outputs.iter().zip(output_nodes) {
            if !output.is_port {
                removed.push(node);
            }
        }
        graph.remove_ports(&removed);
        if self.ends_early {
            state::remove_unread(&mut graph);
        }
        Ok(graph)
    }

    /// Applies the options to a graph that was read without them. Its nodes' names are those of
    /// its tensors.
    pub fn apply_to_graph(mut graph: Graph, options: &Options) -> Result<Graph> {
        if options.fixed_inputs.is_empty() && options.outputs.is_empty() && options.state.is_empty()
        {
            return Ok(graph);
        }
        ensure_supported!(
            graph.ranges.is_empty(),
            "`fixed_inputs`, `outputs` and `state` are not implemented for a .nnb file with ranges"
        );
        let original = graph.clone();
        let port = |(name, _)| FilePort::named(name);
        let inputs: Vec<_> = original.inputs().into_iter().map(port).collect();
        let outputs: Vec<_> = original.outputs().into_iter().map(port).collect();
        let mut nodes = Vec::from_iter(original.node_ids());
        nodes.retain(|&id| !original.node(id).op.is_sink());
        let tensors: Vec<_> = nodes
            .iter()
            .map(|&id| original.node(id).name.as_str())
            .collect();
        let choices = PortChoices::new(options, &inputs, &outputs, &tensors)?;

        graph.remove_ports(&original.output_nodes());
        let file_outputs = original.output_values();
        for output in &choices.outputs {
            let value = match output.source {
                OutputSource::Output(position) => file_outputs[position],
                OutputSource::Tensor(position) => nodes[position].into(),
            };
            graph.add_output(output.name, value);
        }
        for (&role, (name, input)) in choices.inputs.iter().zip(original.inputs()) {
            if let InputRole::Fixed(text) = role {
                let ty = original.ty(input);
                limits::check_data(&graph, ty.bytes())?;
                let data = fixed::data(text, ty, false).map_err(|error| {
                    error.within(format_args!("input {name:?}: `fixed_inputs`"))
                })?;
                let constant = graph.add(name, Op::Constant(data), &[], ty.clone());
                graph.redirect_value(input, constant);
            }
        }
        choices.apply(graph)
    }
}

impl<'a> Names<'_, 'a> {
    fn file_outputs(&self) -> impl Iterator<Item = ChosenOutput<'a>> {
        let outputs = self.outputs.iter().enumerate();
        outputs.map(|(position, port)| ChosenOutput {
            name: port.name,
            source: OutputSource::Output(position),
            is_port: true,
        })
    }

    /// The position of each input that matches, with what each `*` stands for.
    fn inputs_matching(&self, pattern: &str) -> Result<Vec<(usize, Vec<&'a str>)>> {
        let mut matching = Vec::new();
        for (position, input) in self.inputs.iter().enumerate() {
            matching.extend(input.captures(pattern).map(|texts| (position, texts)));
        }
        if matching.is_empty() {
            let error = Error::new(format!("the model has no input {pattern:?}"));
            return Err(error.help(format!("its inputs are {}", listed(self.inputs))));
        }
        Ok(matching)
    }

    /// The file's outputs that match, or if there are none, its other tensors that do.
    fn outputs_matching(&self, pattern: &str) -> Result<Vec<ChosenOutput<'a>>> {
        let mut matching = Vec::new();
        for (output, port) in self.file_outputs().zip(self.outputs) {
            matching.extend(port.captures(pattern).map(|_| output));
        }
        if !matching.is_empty() {
            return Ok(matching);
        }
        for (position, &name) in self.tensors.iter().enumerate() {
            if !name.is_empty() && patterns::captures(pattern, name).is_some() {
                matching.push(ChosenOutput {
                    name,
                    source: OutputSource::Tensor(position),
                    is_port: true,
                });
            }
        }
        if matching.is_empty() {
            let error = Error::new(format!("the model computes no tensor {pattern:?}"));
            return Err(error.help(format!("its outputs are {}", listed(self.outputs))));
        }
        ensure!(
            matching.len() == 1 || pattern.contains('*'),
            "{} tensors are called {pattern:?}",
            matching.len()
        );
        limits::check_ports(matching.len())?;
        Ok(matching)
    }
}

/// The first few names.
fn listed(ports: &[FilePort<'_>]) -> String {
    const MAX_LISTED: usize = 12;

    let names: Vec<_> = ports
        .iter()
        .take(MAX_LISTED)
        .map(|port| port.name)
        .collect();
    match ports.len() - names.len() {
        0 => format!("{names:?}"),
        more => format!("{names:?} and {more} more"),
    }
}
