//! From placed steps to a plan: shaders, buffers, dispatches and transfers.

use std::collections::{HashMap, HashSet};

use nnbake_compiler::ir::{ElementType, Graph, NodeId, Op, Value};
use nnbake_compiler::placement::{Device, Partition, Stage};
use nnbake_compiler::{Error, Result};
use nnbake_gpu::plan::{self, Dispatch, Plan};

use crate::buffers::Buffers;
use crate::kernels::Step;
use crate::shader::{Binding, Kernel, Source};
use crate::translate::Parsed;
use crate::{Layer, ShaderInfo, limits};

pub struct Scheduled {
    pub plan: Plan,
    pub shaders: Vec<ShaderInfo>,
    pub layers: HashMap<NodeId, Layer>,
}

struct Scheduler<'a> {
    graph: &'a Graph,
    halved: &'a HashSet<Value>,
    done: Scheduled,
    buffers: Buffers,
    /// Counts steps, and the transfers before and after each stage's.
    now: usize,
    last_uses: HashMap<Value, usize>,
    on_gpu: HashMap<Value, usize>,
    on_host: HashMap<Value, usize>,
    known_shaders: HashMap<String, usize>,
}

pub fn schedule(graph: &Graph, partition: &Partition, may_halve: bool) -> Result<Scheduled> {
    let mut scheduler = Scheduler {
        graph,
        halved: &if may_halve {
            intermediates(graph, partition)
        } else {
            HashSet::new()
        },
        done: Scheduled {
            plan: Plan::default(),
            shaders: Vec::new(),
            layers: HashMap::new(),
        },
        buffers: Buffers::new(),
        now: 0,
        last_uses: last_uses(graph, partition),
        on_gpu: HashMap::new(),
        on_host: HashMap::new(),
        known_shaders: HashMap::new(),
    };
    scheduler.done.plan.inputs = graph
        .inputs()
        .iter()
        .map(|&(_, value)| scheduler.new_tensor(value))
        .collect();
    let states = graph
        .states()
        .into_iter()
        .map(|(state, _)| scheduler.new_tensor(state));
    let states: Vec<_> = states.collect();
    for stage in &partition.stages {
        let stage = match stage.device {
            Device::Gpu => scheduler.gpu_stage(stage)?,
            Device::Cpu => plan::Stage::Cpu {
                inputs: stage
                    .inputs
                    .iter()
                    .map(|value| scheduler.on_host[value])
                    .collect(),
                outputs: stage
                    .outputs
                    .iter()
                    .map(|&value| scheduler.new_tensor(value))
                    .collect(),
            },
        };
        scheduler.done.plan.stages.push(stage);
    }
    let Scheduler {
        mut done,
        mut buffers,
        on_host,
        ..
    } = scheduler;
    done.plan.outputs = graph
        .outputs()
        .iter()
        .map(|&(_, value)| on_host[&graph.origin(value)])
        .collect();
    let state = |(tensor, (state, next)): (usize, (Value, Value))| {
        let initial = buffers.weights.len();
        buffers
            .weights
            .extend_from_slice(graph.initial(state).bytes());
        plan::State {
            tensor,
            next: on_host[&graph.origin(next)],
            initial,
        }
    };
    done.plan.states = states.into_iter().zip(graph.states()).map(state).collect();
    (done.plan.buffers, done.plan.weights) = (buffers.list, buffers.weights.into());
    Ok(done)
}

fn gpu_stages(partition: &Partition) -> impl Iterator<Item = &Stage> {
    partition
        .stages
        .iter()
        .filter(|stage| stage.device == Device::Gpu)
}

/// What a fold reads and gives, and what is made of its results alone. A variance is a small difference of those.
fn statistics(graph: &Graph) -> HashSet<Value> {
    let (mut read, mut made) = (HashSet::new(), HashSet::new());
    for id in graph.schedule() {
        let operands = graph
            .operands(id)
            .into_iter()
            .map(|operand| graph.origin(operand));
        let mut variables = operands.filter(|&operand| graph.constant(operand).is_none());
        match graph.node(id).op {
            Op::Fold(_) => read.extend(variables),
            Op::Map(_) if variables.all(|operand| made.contains(&operand)) => {}
            _ => continue,
        }
        made.insert(id.into());
    }
    &read | &made
}

/// The `f32` tensors that only nnbake's own shaders see, less the [`statistics`].
fn intermediates(graph: &Graph, partition: &Partition) -> HashSet<Value> {
    let steps = || gpu_stages(partition).flat_map(|stage| stage.steps.iter().copied());
    let extensions = steps().filter(|&id| matches!(graph.node(id).op, Op::Extension(_)));
    let seen = extensions.flat_map(|id| graph.operands(id).into_iter().chain(graph.results(id)));
    let seen = seen.chain(gpu_stages(partition).flat_map(|stage| stage.outputs.iter().copied()));
    let seen: HashSet<_> = seen
        .map(|value| graph.origin(value))
        .chain(statistics(graph))
        .collect();
    let is_float = |&value: &Value| graph.ty(value).element == ElementType::F32;
    steps()
        .flat_map(|id| graph.results(id))
        .filter(is_float)
        .filter(|value| !seen.contains(value))
        .collect()
}

fn last_uses(graph: &Graph, partition: &Partition) -> HashMap<Value, usize> {
    let moments = gpu_stages(partition).flat_map(|stage| {
        let steps = stage.steps.iter().map(|&id| graph.operands(id));
        [Vec::new()]
            .into_iter()
            .chain(steps)
            .chain([stage.outputs.clone()])
    });
    moments
        .zip(1..)
        .flat_map(|(read, now)| read.into_iter().map(move |it| (graph.origin(it), now)))
        .collect()
}

impl Scheduler<'_> {
    fn new_tensor(&mut self, value: Value) -> usize {
        let tensors = &mut self.done.plan.tensors;
        self.on_host.insert(value, tensors.len());
        tensors.push(self.graph.ty(value).bytes());
        tensors.len() - 1
    }

    /// The buffer of a value. One that has none yet is constant, or starts its life now.
    fn buffer(&mut self, value: Value, bytes: usize) -> usize {
        *self
            .on_gpu
            .entry(value)
            .or_insert_with(|| match self.graph.constant(value) {
                Some(data) => self.buffers.constant(data.bytes().to_vec()),
                None => self.buffers.borrow(
                    bytes,
                    [
                        self.now,
                        self.last_uses.get(&value).map_or(self.now, |&it| it),
                    ],
                ),
            })
    }

    fn gpu_stage(&mut self, stage: &Stage) -> Result<plan::Stage> {
        let graph = self.graph;
        self.now += 1;
        let upload = |&value: &Value| {
            (
                self.on_host[&value],
                self.buffer(value, graph.ty(value).bytes()),
            )
        };
        let (uploads, first) = (
            stage.inputs.iter().map(upload).collect(),
            self.done.plan.dispatches.len(),
        );
        for &id in &stage.steps {
            self.now += 1;
            let node = graph.node(id);
            self.step(id).map_err(|error| {
                error.within(format_args!("{} {:?}", node.op.name(), node.name))
            })?;
        }
        self.now += 1;
        let download = |&value: &Value| {
            (
                self.new_tensor(value),
                self.buffer(value, graph.ty(value).bytes()),
            )
        };
        let downloads = stage.outputs.iter().map(download).collect();
        Ok(plan::Stage::Gpu {
            uploads,
            dispatches: first..self.done.plan.dispatches.len(),
            downloads,
        })
    }

    fn step(&mut self, id: NodeId) -> Result<()> {
        let (node, before) = (self.graph.node(id), self.buffers.weights.len());
        let step = Step {
            graph: self.graph,
            id,
            halved: self.halved,
            earlier_failures: self.done.plan.failures.len(),
        };
        let operator = if let Op::Extension(call) = &node.op {
            call.name()
        } else {
            "index".to_owned()
        };
        let (mut scratch, mut name) = (None, "");
        for kernel in step.kernels().map_err(Error::new)? {
            let buffer = |binding: &Binding<'_>| {
                let buffer = match &binding.source {
                    Source::Value(value) => self.buffer(*value, binding.bytes()),
                    Source::Derived(contents) => self.buffers.constant(contents()),
                    Source::Scratch => *scratch
                        .get_or_insert_with(|| self.buffers.borrow(binding.bytes(), [self.now; 2])),
                    Source::Status => Plan::STATUS,
                };
                (buffer, binding.is_written)
            };
            let bindings = kernel.bindings.iter().map(buffer).collect();
            let shader = self.shader(&kernel)?;
            self.done.plan.dispatches.push(Dispatch {
                shader,
                bindings,
                workgroups: kernel.workgroups,
            });
            let failure =
                |reason: String| [operator.clone(), node.name.clone(), reason].map(Into::into);
            self.done
                .plan
                .failures
                .extend(kernel.failures.into_iter().map(failure));
            name = kernel.name;
        }
        self.done.layers.insert(
            id,
            Layer {
                kernel: name,
                weight_bytes: self.buffers.weights.len() - before,
            },
        );
        Ok(())
    }

    /// Layers of one shape share a shader.
    fn shader(&mut self, kernel: &Kernel<'_>) -> Result<usize> {
        if let Some(&known) = self.known_shaders.get(&kernel.wgsl) {
            return Ok(known);
        }
        limits::check_shader(kernel, &Parsed::new(&kernel.wgsl)?).map_err(Error::new)?;
        let index = self.done.shaders.len();
        self.done.shaders.push(ShaderInfo {
            name: format!("{}_{index}", kernel.name),
            workgroup_size: kernel.workgroup_size,
        });
        self.done.plan.shaders.push(kernel.wgsl.clone().into());
        self.known_shaders.insert(kernel.wgsl.clone(), index);
        Ok(index)
    }
}
