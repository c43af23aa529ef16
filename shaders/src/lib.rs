//! The GPU back end of nnbake: **graph → placement → shaders and a plan to run them**.
//!
//! Everything here serves nnbake's other crates and changes without notice.
//!
//! ```
//! let graph = nnbake_compiler::ir::parse("%x: f32[8] = input\n%y: f32[8] = softmax %x\noutput %y")?;
//! let program = nnbake_shaders::GpuProgram::new(graph, &Default::default())?;
//! assert!(nnbake_shaders::to_msl(&program.plan.shaders[0])?.contains("kernel void"));
//! # Ok::<(), nnbake_compiler::Error>(())
//! ```

#![doc(hidden)]
#![forbid(unsafe_code)]

mod access;
mod buffers;
mod expression;
mod kernels;
mod limits;
mod manifest;
mod schedule;
mod shader;
mod translate;

use std::collections::{HashMap, HashSet};

use kernels::Step;
use nnbake_compiler::ir::{Graph, NodeId};
use nnbake_compiler::placement::{Device, Partition, Profile};
use nnbake_compiler::{Options, Placement, Result};
use nnbake_gpu::plan::Plan;
use schedule::Scheduled;
pub use translate::to_msl;

pub struct GpuProgram {
    pub graph: Graph,
    pub partition: Partition,
    pub plan: Plan,
    /// In the order of the plan's.
    pub shaders: Vec<ShaderInfo>,
    /// The steps on the GPU.
    pub layers: HashMap<NodeId, Layer>,
    pub warnings: Vec<String>,
}

pub struct ShaderInfo {
    /// An identifier, unique in its program.
    pub name: String,
    pub workgroup_size: usize,
}

pub struct Layer {
    pub kernel: &'static str,
    /// What this step added to the weights.
    pub weight_bytes: usize,
}

impl GpuProgram {
    /// Places the steps of an optimized graph, and makes shaders for those on the GPU.
    pub fn new(graph: Graph, options: &Options) -> Result<Self> {
        let is_held_back = |id| {
            !options.quantization_enabled
                && graph.port_types(id).iter().any(|ty| ty.element.is_byte())
        };
        let obstacle = |id| {
            if is_held_back(id) {
                return Some("it is 8-bit, and `quantization_enabled` is false".to_owned());
            }
            let step = Step {
                graph: &graph,
                id,
                halved: &HashSet::new(),
                earlier_failures: 0,
            };
            step.kernels().err().map(String::from)
        };
        let profile = Profile::load(options.device_profile.as_deref())?;
        let partition = Partition::new(&graph, options.placement, &profile, obstacle);
        let Scheduled {
            plan,
            shaders,
            layers,
        } = schedule::schedule(&graph, &partition, options.precision_loss_allowed)?;

        // Only the default promises the GPU, and what the user asked for is no news.
        let on_cpu = partition
            .stages
            .iter()
            .filter(|stage| stage.device == Device::Cpu && options.placement == Placement::Gpu);
        let left_behind: Vec<_> = on_cpu
            .flat_map(|stage| &stage.steps)
            .copied()
            .filter(|&id| !is_held_back(id))
            .collect();
        let mut program = Self {
            graph,
            partition,
            plan,
            shaders,
            layers,
            warnings: Vec::new(),
        };
        program
            .warnings
            .extend(left_behind.first().map(|&id| match left_behind.len() - 1 {
                0 => program.explain(id),
                more => format!(
                    "{}; `nnbake inspect --gpu` shows {more} more",
                    program.explain(id)
                ),
            }));
        Ok(program)
    }

    /// Each stage on the CPU, as a graph of its own.
    pub fn cpu_stages(&self) -> impl Iterator<Item = Graph> {
        let stages = self
            .partition
            .stages
            .iter()
            .filter(|stage| stage.device == Device::Cpu);
        stages.map(|stage| stage.extract(&self.graph))
    }

    fn explain(&self, id: NodeId) -> String {
        let (node, reason) = (self.graph.node(id), &self.partition.reasons[&id]);
        format!(
            "{} {:?} runs on the CPU, since {reason}",
            node.op.name(),
            node.name
        )
    }
}
