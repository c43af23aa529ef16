//! From placed nodes to a plan: shaders, buffers, dispatches and transfers.

use std::collections::HashMap;

use nnbake_compiler::ir::{Graph, Node, NodeId, Op, Value};
use nnbake_compiler::placement::{Device, Partition, Stage};
use nnbake_compiler::{Error, Result};
use nnbake_gpu::plan::{self, Dispatch, Plan, Transfer};

use crate::buffers::BufferAllocator;
use crate::fusion::{self, Step};
use crate::kernels::NodeLowering;
use crate::precision::Precision;
use crate::shader::{Binding, BufferContents, Shader};
use crate::sizes::SizeFormulas;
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
    graph: &'a Graph,
    precision: &'a Precision,
    schedule: Schedule,
    allocator: BufferAllocator,
    /// The clock of lifetimes. It advances by one for the uploads of a stage on the GPU, for each
    /// of its steps, and for its downloads.
    time: usize,
    /// The time at which the GPU last reads each value.
    last_uses: HashMap<Value, usize>,
    /// Indices into the plan's `buffers`, `tensors` and `shaders`.
    gpu_buffers: HashMap<Value, usize>,
    host_tensors: HashMap<Value, usize>,
    /// With whether its products may be in `f16`.
    shaders_by_wgsl: HashMap<(String, bool), usize>,
}

pub fn schedule(graph: &Graph, partition: &Partition, precision: &Precision) -> Result<Schedule> {
    let readers = graph.readers_by_origin();
    let gpu_stages = stages_on(partition, Device::Gpu);
    let steps: Vec<_> = gpu_stages
        .map(|stage| fusion::steps(graph, stage, &readers))
        .collect();
    let scheduler = Scheduler {
        graph,
        precision,
        schedule: Schedule::default(),
        allocator: BufferAllocator::new(),
        time: 0,
        last_uses: last_uses(graph, partition, &steps),
        gpu_buffers: HashMap::new(),
        host_tensors: HashMap::new(),
        shaders_by_wgsl: HashMap::new(),
    };
    scheduler.run(partition, &steps)
}

/// Counts time as [`Scheduler::time`] does. `steps` has those of each stage on the GPU.
fn last_uses(graph: &Graph, partition: &Partition, steps: &[Vec<Step>]) -> HashMap<Value, usize> {
    let mut last_uses = HashMap::new();
    let mut time = 0;
    let mut advance = |read: &[Value]| {
        time += 1;
        last_uses.extend(read.iter().map(|&value| (graph.origin(value), time)));
    };
    for (stage, steps) in stages_on(partition, Device::Gpu).zip(steps) {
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
        let graph = self.graph;
        for (_, input) in graph.inputs() {
            let tensor = self.add_host_tensor(input);
            self.schedule.plan.inputs.push(tensor);
        }
        // Kept apart from `host_tensors`, where a download of a state replaces its entry.
        let mut state_tensors = Vec::new();
        for (state, _) in graph.states() {
            state_tensors.push(self.add_host_tensor(state));
        }
        let mut steps = steps.iter();
        for stage in &partition.stages {
            let stage = match stage.device {
                Device::Gpu => self.gpu_stage(stage, steps.next().expect("it has steps"))?,
                Device::Cpu => self.cpu_stage(stage),
            };
            self.schedule.plan.stages.push(stage);
        }

        let plan = &mut self.schedule.plan;
        let mut weights = self.allocator.weights;
        for (_, output) in graph.outputs() {
            plan.outputs.push(self.host_tensors[&graph.origin(output)]);
        }
        for (tensor, (state, next)) in state_tensors.into_iter().zip(graph.states()) {
            plan.states.push(plan::State {
                tensor,
                next: self.host_tensors[&graph.origin(next)],
                initial: weights.len(),
            });
            weights.extend_from_slice(graph.initial(state).bytes());
        }
        plan.has_ranges = graph.takes_sizes();
        plan.buffers = self.allocator.buffers;
        plan.weights = weights.into();
        Ok(self.schedule)
    }

    fn add_host_tensor(&mut self, value: Value) -> usize {
        let tensors = &mut self.schedule.plan.tensors;
        let index = tensors.len();
        tensors.push(self.graph.ty(value).bytes());
        self.schedule
            .sizes
            .tensor_bytes
            .push(self.graph.ty(value).byte_count());
        self.host_tensors.insert(value, index);
        index
    }

    /// The buffer of a value. One that has none yet is a constant, or starts its lifetime now.
    fn gpu_buffer(&mut self, value: Value, bytes: usize) -> usize {
        if let Some(&buffer) = self.gpu_buffers.get(&value) {
            return buffer;
        }
        let buffer = match self.graph.constant(value) {
            Some(data) => self.allocator.constant(data.bytes().to_vec()),
            None => {
                let last_use = self.last_uses.get(&value).copied().unwrap_or(self.time);
                self.allocator.temporary(bytes, self.time..=last_use)
            }
        };
        self.gpu_buffers.insert(value, buffer);
        buffer
    }

    fn cpu_stage(&mut self, stage: &Stage) -> plan::Stage {
        let inputs = stage.inputs.iter().map(|input| self.host_tensors[input]);
        let inputs = inputs.collect();
        let outputs = stage.outputs.iter();
        let outputs = outputs.map(|&value| self.add_host_tensor(value)).collect();
        plan::Stage::Cpu { inputs, outputs }
    }

    fn gpu_stage(&mut self, stage: &Stage, steps: &[Step]) -> Result<plan::Stage> {
        let graph = self.graph;
        self.time += 1;
        let mut uploads = Vec::new();
        for &input in &stage.inputs {
            uploads.push(Transfer {
                tensor: self.host_tensors[&input],
                buffer: self.gpu_buffer(input, graph.ty(input).bytes()),
            });
        }

        let first_dispatch = self.schedule.plan.dispatches.len();
        for step in steps {
            self.time += 1;
            let node = graph.node(step.main);
            self.add_step(step).map_err(|error| {
                error.within(format_args!("{} {:?}", node.op.name(), node.name))
            })?;
        }

        self.time += 1;
        let mut downloads = Vec::new();
        for &output in &stage.outputs {
            downloads.push(Transfer {
                tensor: self.add_host_tensor(output),
                buffer: self.gpu_buffer(output, graph.ty(output).bytes()),
            });
        }
        Ok(plan::Stage::Gpu {
            uploads,
            dispatches: first_dispatch..self.schedule.plan.dispatches.len(),
            downloads,
        })
    }

    fn add_step(&mut self, step: &Step) -> Result<()> {
        let first_failure = self.schedule.plan.failures.len();
        let f16_tensors = &self.precision.f16_tensors;
        let lowering = NodeLowering::new(self.graph, step, f16_tensors, first_failure);
        let shaders = lowering.shaders().map_err(Error::new)?;
        let weights_before = self.allocator.weights.len();
        let mut scratch = None;
        for shader in &shaders {
            let bindings = shader.bindings.iter();
            let bindings = bindings.map(|binding| self.bind(binding, &mut scratch));
            let dispatch = Dispatch {
                bindings: bindings.collect(),
                shader: self.intern_shader(shader, step)?,
                reads_ranges: shader.reads_ranges,
                workgroups: shader.workgroups,
            };
            self.schedule
                .sizes
                .workgroups
                .push(shader.workgroup_count.clone());
            self.schedule.plan.dispatches.push(dispatch);
            self.add_failures(self.graph.node(step.main), &shader.failures);
        }
        for &id in &step.nodes {
            let mut info = LayerInfo {
                kernel: "fused",
                weight_bytes: 0,
                is_stored: id == step.last(),
            };
            if id == step.main {
                info.kernel = shaders.last().expect("a step has a shader").kernel;
                info.weight_bytes = self.allocator.weights.len() - weights_before;
            }
            self.schedule.layers.insert(id, info);
        }
        Ok(())
    }

    /// `scratch` is the buffer that the step's shaders share, once one of them has bound it.
    fn bind(&mut self, binding: &Binding<'_>, scratch: &mut Option<usize>) -> plan::Binding {
        let buffer = match &binding.contents {
            BufferContents::Tensor(value) => self.gpu_buffer(*value, binding.bytes()),
            BufferContents::Derived(compute) => self.allocator.constant(compute()),
            BufferContents::Scratch => *scratch.get_or_insert_with(|| {
                self.allocator
                    .temporary(binding.bytes(), self.time..=self.time)
            }),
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
    fn intern_shader(&mut self, shader: &Shader<'_>, step: &Step) -> Result<usize> {
        let allows_f16_products = self.precision.allows_f16_products(self.graph, step);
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

#[cfg(test)]
mod tests {
    use nnbake_compiler::Options;
    use nnbake_compiler::ir::parse;
    use nnbake_gpu::plan::{Plan, Stage};

    use crate::GpuProgram;

    fn program(text: &str, precision_loss_allowed: bool) -> GpuProgram {
        let mut options = Options::default();
        options.precision_loss_allowed = precision_loss_allowed;
        GpuProgram::new(parse(text).unwrap(), &options).unwrap()
    }

    /// The buffers that each dispatch binds.
    fn buffers(plan: &Plan) -> Vec<Vec<usize>> {
        let dispatches = plan.dispatches.iter();
        dispatches
            .map(|dispatch| dispatch.bindings.iter().map(|b| b.buffer).collect())
            .collect()
    }

    #[test]
    fn a_chain_of_equal_layers_has_one_shader_and_alternates_between_two_buffers() {
        let text = "%x: f32[8] = input
            %a: f32[8] = softmax %x
            %b: f32[8] = softmax %a
            %c: f32[8] = softmax %b
            output %c";
        let plan = program(text, false).plan;
        assert_eq!(plan.shaders.len(), 1);
        assert_eq!(buffers(&plan), [[1, 2], [2, 1], [1, 2]]);
    }

    #[test]
    fn an_output_keeps_its_buffer_until_it_is_downloaded() {
        let text = "%x: f32[8] = input
            %a: f32[8] = softmax %x
            %b: f32[8] = softmax %a
            %c: f32[8] = softmax %b
            output %a
            output %c";
        assert_eq!(
            buffers(&program(text, false).plan),
            [[1, 2], [2, 1], [1, 3]]
        );
    }

    #[test]
    fn equal_constants_are_stored_once() {
        let text = "%x: f32[4] = input
            %k: f32[4] = const values=[1, 2, 3, 4]
            %l: f32[4] = const values=[1, 2, 3, 4]
            %a: f32[4] = map %x, %k { x0 * x1 }
            %b: f32[4] = map %a, %l { x0 + x1 }
            output %b";
        assert_eq!(program(text, false).plan.weights.len(), 16);
    }

    #[test]
    fn weights_from_an_input_are_packed_into_scratch_first_if_the_product_is_large() {
        let with_rows = |rows: usize| {
            let text = format!(
                "%x: f32[{rows},4] = input
                %w: f32[4,4] = input
                %b: f32[4] = input
                %y: f32[{rows},4] = matmul %x, %w, %b
                output %y"
            );
            program(&text, false)
        };
        assert_eq!(buffers(&with_rows(2).plan), [[1, 4, 2, 3]]);
        let program = with_rows(1 << 20);
        let names: Vec<_> = program.shaders.iter().map(|info| &info.name).collect();
        assert_eq!(names, ["pack_0", "matmul_1"]);
        assert_eq!(buffers(&program.plan), [vec![2, 4], vec![1, 5, 4, 3]]);
    }

    #[test]
    fn a_layer_on_the_cpu_gets_its_operand_through_the_host() {
        let text = "%x: f32[8] = input
            %a: f32[8] = softmax %x
            %y: i32[2] = top_k %a
            output %y";
        let program = program(text, false);
        let [Stage::Gpu { downloads, .. }, Stage::Cpu { inputs, outputs }] =
            &program.plan.stages[..]
        else {
            panic!("{:?}", program.plan.stages);
        };
        assert_eq!(*inputs, [downloads[0].tensor]);
        assert_eq!(*outputs, program.plan.outputs);
        assert!(program.warnings[0].contains("runs on the CPU"));
    }

    #[test]
    fn a_state_that_is_also_an_output_is_kept_in_the_tensor_that_is_uploaded() {
        let text = "%s: f32[2] = state values=[1, 2]
            %next: f32[2] = softmax %s
            store %next
            output %s";
        let plan = program(text, false).plan;
        let [Stage::Gpu { uploads, .. }] = &plan.stages[..] else {
            panic!("{:?}", plan.stages);
        };
        assert_eq!(plan.states[0].tensor, uploads[0].tensor);
        assert_ne!(plan.states[0].tensor, plan.outputs[0]);
    }

    #[test]
    fn with_precision_loss_only_outputs_and_statistics_stay_f32() {
        let text = "%x: f32[16,16] = input
            %narrow: f32[16,16] = softmax %x
            %summed: f32[16,16] = softmax %narrow
            %sum: f32[16,1] = fold %summed axis=1 { x0 + x1 }
            %square: f32[16,1] = map %sum { x0 * x0 }
            %centered: f32[16,16] = map %summed, %square { x0 - x1 }
            %y: f32[16,16] = softmax %centered
            output %y";
        let program = program(text, true);
        let f16_tensors = super::Precision::lossy(&program.graph, &program.partition).f16_tensors;
        let name = |value: &nnbake_compiler::ir::Value| &program.graph.node(value.node).name;
        let mut names: Vec<_> = f16_tensors.iter().map(name).collect();
        names.sort();
        assert_eq!(names, ["centered", "narrow"]);
        assert_eq!(
            program.plan.buffers[buffers(&program.plan)[0][0]].bytes,
            1024
        );
        assert!(program.plan.shaders[0].contains("output: array<atomic<u32>, 128>"));
    }
}
