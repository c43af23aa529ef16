//! From placed nodes to a plan: shaders, buffers, dispatches and transfers.

mod loops;
mod states;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use nnbake_compiler::ir::{Graph, Node, NodeId, Op, Value};
use nnbake_compiler::placement::{Device, Partition, Stage};
use nnbake_compiler::{Error, Result};
use nnbake_gpu::plan::{self, Dispatch, Plan, Transfer};
use states::States;

use crate::buffers::BufferAllocator;
use crate::fusion::{self, Step};
use crate::kernels::NodeLowering;
use crate::moves::{self, MOVES_PER_SHADER, Move, Part, Place, Role};
use crate::precision::Precision;
use crate::shader::{Binding, BufferContents, Shader};
use crate::sizes::{SizeFormulas, check_sizes};
use crate::translate::ValidModule;
use crate::{LayerInfo, ShaderInfo, limits, stages_on};

#[derive(Default)]
pub struct Schedule {
    pub plan: Plan,
    pub shaders: Vec<ShaderInfo>,
    pub layers: HashMap<NodeId, LayerInfo>,
    pub sizes: SizeFormulas,
}

struct Scheduler<'a> {
    scope: Scope<'a>,
    /// That of each body.
    all_f32: &'a Precision,
    schedule: Schedule,
    allocator: BufferAllocator,
    /// Indices into the plan's `tensors` and `shaders`.
    host_tensors: HashMap<Value, usize>,
    /// With whether its products may be in `f16`.
    shaders_by_wgsl: HashMap<(String, bool), usize>,
}

/// The graph that is being scheduled: the model's, or the body of a loop.
struct Scope<'a> {
    graph: &'a Graph,
    precision: &'a Precision,
    /// The clock of lifetimes. It advances by one for the uploads of a stage on the GPU, for each
    /// of its steps, and for its downloads. A body is like one stage.
    time: usize,
    /// The time at which the GPU last reads each value.
    last_uses: HashMap<Value, usize>,
    /// Indices into the plan's `buffers`.
    gpu_buffers: HashMap<Value, usize>,
    layers: HashMap<NodeId, LayerInfo>,
}

impl<'a> Scope<'a> {
    fn new(graph: &'a Graph, precision: &'a Precision, last_uses: HashMap<Value, usize>) -> Self {
        Self {
            graph,
            precision,
            time: 0,
            last_uses,
            gpu_buffers: HashMap::new(),
            layers: HashMap::new(),
        }
    }
}

pub fn schedule(graph: &Graph, partition: &Partition, precision: &Precision) -> Result<Schedule> {
    let readers = graph.readers_by_origin();
    let gpu_stages = stages_on(partition, Device::Gpu);
    let steps: Vec<_> = gpu_stages
        .map(|stage| fusion::steps(graph, stage, &readers))
        .collect();
    let last_uses = last_uses(graph, stages_on(partition, Device::Gpu).zip(&steps));
    let scheduler = Scheduler {
        scope: Scope::new(graph, precision, last_uses),
        all_f32: &Precision::default(),
        schedule: Schedule::default(),
        allocator: BufferAllocator::new(),
        host_tensors: HashMap::new(),
        shaders_by_wgsl: HashMap::new(),
    };
    scheduler.run(partition, &steps)
}

/// Counts time as [`Scope::time`] does.
fn last_uses<'a>(
    graph: &Graph,
    stages: impl IntoIterator<Item = (&'a Stage, &'a Vec<Step>)>,
) -> HashMap<Value, usize> {
    let mut last_uses = HashMap::new();
    let mut time = 0;
    let mut advance = |read: &[Value]| {
        time += 1;
        last_uses.extend(read.iter().map(|&value| (graph.origin(value), time)));
    };
    for (stage, steps) in stages {
        // Uploads read nothing on the GPU.
        advance(&[]);
        for step in steps {
            advance(&Vec::from_iter(
                step.nodes.iter().flat_map(|&id| graph.operands(id)),
            ));
        }
        advance(&stage.outputs);
    }
    last_uses
}

impl Scheduler<'_> {
    fn run(mut self, partition: &Partition, steps: &[Vec<Step>]) -> Result<Schedule> {
        let graph = self.scope.graph;
        for (_, input) in graph.inputs() {
            let tensor = self.add_host_tensor(input);
            self.schedule.plan.inputs.push(tensor);
        }
        let states = States::new(graph, partition);
        self.add_states(&states);
        let mut steps = steps.iter();
        for stage in &partition.stages {
            let stage = match stage.device {
                Device::Gpu => {
                    self.gpu_stage(stage, steps.next().expect("it has steps"), &states)?
                }
                Device::Cpu => self.cpu_stage(stage),
            };
            self.schedule.plan.stages.push(stage);
        }
        self.add_stores(&states)?;

        let plan = &mut self.schedule.plan;
        for (_, output) in graph.outputs() {
            plan.outputs.push(self.host_tensors[&graph.origin(output)]);
        }
        plan.has_ranges = graph.takes_sizes();
        plan.buffers = self.allocator.buffers;
        plan.weights = self.allocator.weights.into();
        self.schedule.layers = self.scope.layers;
        Ok(self.schedule)
    }

    fn add_host_tensor(&mut self, value: Value) -> usize {
        let tensors = &mut self.schedule.plan.tensors;
        let index = tensors.len();
        tensors.push(self.scope.graph.ty(value).bytes());
        self.schedule
            .sizes
            .tensor_bytes
            .push(self.scope.graph.ty(value).byte_count());
        self.host_tensors.insert(value, index);
        index
    }

    /// The buffer of a value. One that has none yet is a constant, or starts its lifetime now.
    fn gpu_buffer(&mut self, value: Value, bytes: usize) -> usize {
        if let Some(&buffer) = self.scope.gpu_buffers.get(&value) {
            return buffer;
        }
        let buffer = match self.scope.graph.constant(value) {
            Some(data) => self.allocator.constant(data.bytes().to_vec()),
            None => {
                let last_use = self
                    .scope
                    .last_uses
                    .get(&value)
                    .copied()
                    .unwrap_or(self.scope.time);
                self.allocator.temporary(bytes, self.scope.time..=last_use)
            }
        };
        self.scope.gpu_buffers.insert(value, buffer);
        buffer
    }

    /// A buffer for the current step alone.
    fn scratch(&mut self, bytes: usize) -> usize {
        let now = self.scope.time;
        self.allocator.temporary(bytes, now..=now)
    }

    fn place(&mut self, value: Value) -> Place {
        let graph = self.scope.graph;
        let bytes = graph.ty(value).bytes();
        let buffer = self.gpu_buffer(graph.origin(value), bytes);
        Place { buffer, bytes }
    }

    fn move_to(&mut self, value: Value, target: Place, part: Part) -> Move {
        Move {
            source: self.place(value),
            target,
            bytes: self.scope.graph.ty(value).byte_count(),
            part,
        }
    }

    /// Moves a value to a new buffer, where its later readers find it.
    fn set_aside(&mut self, value: Value) -> Move {
        let source = self.place(value);
        self.scope.gpu_buffers.remove(&value);
        let target = self.place(value);
        Move {
            source,
            ..self.move_to(value, target, Part::Whole)
        }
    }

    fn add_moves(&mut self, moves: &[Move], role: Role<'_>) -> Result<()> {
        let mut groups = Vec::from_iter(moves.chunks(MOVES_PER_SHADER));
        // A counter has to be set in any case.
        if moves.is_empty() && matches!(role, Role::Start { .. } | Role::Iterate { .. }) {
            groups.push(&[]);
        }
        for group in groups {
            let shader = moves::shader(group, role);
            check_sizes(&shader.wgsl).map_err(Error::unsupported)?;
            self.add_dispatch(&shader, false)?;
        }
        Ok(())
    }

    fn cpu_stage(&mut self, stage: &Stage) -> plan::Stage {
        let inputs = stage.inputs.iter().map(|input| self.host_tensors[input]);
        let inputs = inputs.collect();
        let outputs = stage.outputs.iter();
        let outputs = outputs.map(|&value| self.add_host_tensor(value)).collect();
        plan::Stage::Cpu { inputs, outputs }
    }

    fn gpu_stage(&mut self, stage: &Stage, steps: &[Step], states: &States) -> Result<plan::Stage> {
        self.scope.time += 1;
        let mut uploads = Vec::new();
        for &input in &stage.inputs {
            // A state on the GPU has its buffer already.
            if !self.scope.gpu_buffers.contains_key(&input) {
                uploads.push(Transfer {
                    tensor: self.host_tensors[&input],
                    buffer: self.place(input).buffer,
                });
            }
        }

        let first_dispatch = self.schedule.plan.dispatches.len();
        self.add_steps(steps)?;

        self.scope.time += 1;
        self.set_states_aside(states, stage)?;
        let mut downloads = Vec::new();
        for &output in &stage.outputs {
            if states.host_needs(output) {
                downloads.push(Transfer {
                    tensor: self.add_host_tensor(output),
                    buffer: self.place(output).buffer,
                });
            }
        }
        Ok(plan::Stage::Gpu {
            uploads,
            dispatches: first_dispatch..self.schedule.plan.dispatches.len(),
            downloads,
        })
    }

    fn add_steps(&mut self, steps: &[Step]) -> Result<()> {
        let graph = self.scope.graph;
        for step in steps {
            self.scope.time += 1;
            let node = graph.node(step.main);
            let weights_before = self.allocator.weights.len();
            let kernel = match &node.op {
                Op::Loop(repeated) => self.add_loop(step.main, repeated).map(|()| "loop"),
                _ => self.add_shaders(step),
            };
            let kernel = kernel.map_err(|error| {
                error.within(format_args!("{} {:?}", node.op.name(), node.name))
            })?;
            for &id in &step.nodes {
                let mut info = LayerInfo {
                    kernel: "fused",
                    weight_bytes: 0,
                    is_stored: id == step.last(),
                };
                if id == step.main {
                    info.kernel = kernel;
                    info.weight_bytes = self.allocator.weights.len() - weights_before;
                }
                self.scope.layers.insert(id, info);
            }
        }
        Ok(())
    }

    /// Gives the name of the step's kernel.
    fn add_shaders(&mut self, step: &Step) -> Result<&'static str> {
        let graph = self.scope.graph;
        let precision = self.scope.precision;
        let first_failure = self.schedule.plan.failures.len();
        let lowering = NodeLowering::new(graph, step, &precision.f16_tensors, first_failure);
        let shaders = lowering.shaders().map_err(Error::new)?;
        for shader in &shaders {
            self.add_dispatch(shader, precision.allows_f16_products(graph, step))?;
            self.add_failures(graph.node(step.main), &shader.failures);
        }
        Ok(shaders.last().expect("a step has a shader").kernel)
    }

    fn add_dispatch(&mut self, shader: &Shader<'_>, allows_f16_products: bool) -> Result<()> {
        let bindings = shader.bindings.iter().map(|binding| self.bind(binding));
        let dispatch = Dispatch {
            bindings: bindings.collect(),
            shader: self.intern_shader(shader, allows_f16_products)?,
            reads_ranges: shader.reads_ranges,
            workgroups: shader.workgroups,
        };
        self.schedule
            .sizes
            .workgroups
            .push(shader.workgroup_count.clone());
        self.schedule.plan.dispatches.push(dispatch);
        Ok(())
    }

    fn bind(&mut self, binding: &Binding<'_>) -> plan::Binding {
        let buffer = match &binding.contents {
            BufferContents::Tensor(value) => self.gpu_buffer(*value, binding.bytes()),
            BufferContents::Derived(compute) => self.allocator.constant(compute()),
            BufferContents::Buffer(buffer) => *buffer,
            BufferContents::Status => Plan::STATUS,
        };
        plan::Binding {
            buffer,
            is_written: binding.is_written,
        }
    }

    fn add_failures(&mut self, node: &Node, reasons: &[String]) {
        for reason in reasons {
            let operator = match &node.op {
                Op::Extension(call) => call.name(),
                // The only built-in operator that can fail is the check of indices.
                _ => "index".to_owned(),
            };
            let failure = [operator, node.name.clone(), reason.clone()];
            self.schedule.plan.failures.push(failure.map(Into::into));
        }
    }

    /// The shader's index in the plan. Nodes with the same WGSL share one.
    fn intern_shader(&mut self, shader: &Shader<'_>, allows_f16_products: bool) -> Result<usize> {
        let key = (shader.wgsl.clone(), allows_f16_products);
        if let Some(&index) = self.shaders_by_wgsl.get(&key) {
            return Ok(index);
        }
        let module = ValidModule::new(&shader.wgsl)?;
        limits::check_module(shader, &module).map_err(Error::new)?;
        let index = self.schedule.shaders.len();
        self.schedule.shaders.push(ShaderInfo {
            name: format!("{}_{index}", shader.kernel),
            workgroup_size: shader.workgroup_size,
        });
        self.schedule.plan.shaders.push(shader.wgsl.clone().into());
        let workgroup_bytes = module.workgroup_memory().iter().sum::<u32>() as usize;
        for (features, wgsl) in shader.variants(allows_f16_products, workgroup_bytes) {
            self.schedule.plan.variants.push(plan::Variant {
                shader: index,
                features,
                wgsl: wgsl.into(),
            });
        }
        self.shaders_by_wgsl.insert(key, index);
        Ok(index)
    }
}
