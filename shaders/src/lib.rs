//! The GPU back end of nnbake: **graph → placement → shaders and a plan to run them**.
//!
//! Everything here serves nnbake's other crates and changes without notice.
//!
//! ```
//! let text = "%x: f32[8] = input\n%y: f32[8] = softmax %x\noutput %y";
//! let graph = nnbake_compiler::ir::parse(text)?;
//! let program = nnbake_shaders::GpuProgram::new(graph, &Default::default())?;
//! assert!(nnbake_shaders::to_msl(&program.plan.shaders[0])?.contains("kernel void"));
//! # Ok::<(), nnbake_compiler::Error>(())
//! ```

#![doc(hidden)]
#![forbid(unsafe_code)]

mod access;
mod buffers;
mod demands;
mod expression;
mod fusion;
mod intervals;
mod kernels;
mod limits;
mod link;
mod loops;
mod manifest;
mod moves;
mod precision;
mod schedule;
mod shader;
mod sizes;
mod translate;
mod variants;
mod wide;
mod writer;

use std::collections::{HashMap, HashSet};

use fusion::Step;
use kernels::NodeLowering;
pub use kernels::has_kernel;
pub use loops::can_run;
use nnbake_compiler::ir::{Graph, NodeId, Op};
use nnbake_compiler::placement::{Device, Partition, Profile, Stage};
use nnbake_compiler::{Error, Options, Placement, Result};
use nnbake_gpu::limits::MAX_BUFFER_BYTES;
use nnbake_gpu::plan::Plan;
use precision::Precision;
pub use sizes::SizeFormulas;
pub use translate::to_msl;

pub struct GpuProgram {
    pub graph: Graph,
    pub partition: Partition,
    pub plan: Plan,
    /// One for each of `plan.shaders`.
    pub shaders: Vec<ShaderInfo>,
    /// The nodes that run on the GPU.
    pub layers: HashMap<NodeId, LayerInfo>,
    pub sizes: SizeFormulas,
    pub warnings: Vec<String>,
}

pub struct ShaderInfo {
    /// An identifier, unique in its program.
    pub name: String,
    pub workgroup_size: usize,
}

/// What `nnbake inspect` shows of a node on the GPU.
pub struct LayerInfo {
    pub kernel: &'static str,
    /// What this node added to the plan's weights.
    pub weight_bytes: usize,
    /// If not, its result stays within a shader that it shares with its reader.
    pub is_stored: bool,
}

impl GpuProgram {
    /// Places the nodes of an optimized graph, and makes shaders for those on the GPU.
    pub fn new(graph: Graph, options: &Options) -> Result<Self> {
        check_ranges(&graph)?;
        let profile = Profile::load(options.device_profile.as_deref())?;
        let partition = Partition::new(
            &graph,
            options.placement,
            &profile,
            MAX_BUFFER_BYTES,
            |id| obstacle(&graph, id, options),
            |nodes| demands::demands(&graph, nodes),
        );
        let precision = if options.precision_loss_allowed {
            Precision::lossy(&graph, &partition)
        } else {
            Precision::default()
        };
        let schedule = schedule::schedule(&graph, &partition, &precision)?;
        let mut program = Self {
            graph,
            partition,
            plan: schedule.plan,
            shaders: schedule.shaders,
            layers: schedule.layers,
            sizes: schedule.sizes,
            warnings: Vec::new(),
        };
        program.warnings.extend(program.fallback_warning(options));
        Ok(program)
    }

    /// Each stage on the CPU, as a graph of its own.
    pub fn cpu_stages(&self) -> impl Iterator<Item = Graph> {
        stages_on(&self.partition, Device::Cpu).map(|stage| stage.extract(&self.graph))
    }

    fn cpu_nodes(&self) -> impl Iterator<Item = NodeId> {
        stages_on(&self.partition, Device::Cpu).flat_map(|stage| stage.steps.iter().copied())
    }

    /// Warns of nodes that stay on the CPU although the options ask for the GPU.
    fn fallback_warning(&self, options: &Options) -> Option<String> {
        // The other placements are free to choose the CPU.
        if options.placement != Placement::Gpu {
            return None;
        }
        let mut fallbacks = self
            .cpu_nodes()
            .filter(|&id| !is_excluded_by_options(&self.graph, id, options));
        let first = self.why_on_cpu(fallbacks.next()?);
        Some(match fallbacks.count() {
            0 => first,
            more => format!("{first}; `nnbake inspect --gpu` shows {more} more"),
        })
    }

    fn why_on_cpu(&self, id: NodeId) -> String {
        let node = self.graph.node(id);
        let operator = node.op.name();
        let reason = &self.partition.reasons[&id];
        format!("{operator} {:?} runs on the CPU, since {reason}", node.name)
    }
}

/// The host sizes all tensors and dispatches before a run, from the caller's dimensions and its states' sizes.
fn check_ranges(graph: &Graph) -> Result<()> {
    let Some(range) = graph.ranges.iter().find(|range| !range.is_measured) else {
        return Ok(());
    };
    if graph.measures().next().is_none() {
        return Ok(());
    }
    let name = &range.name;
    let message = format!(
        "the range of the dimension {name:?} is not implemented for a `GpuModel` beside a size that the data decides"
    );
    Err(Error::unsupported(message)
        .help(format!("give {name:?} one size in the option `dimensions`")))
}

fn stages_on(partition: &Partition, device: Device) -> impl Iterator<Item = &Stage> {
    let stages = partition.stages.iter();
    stages.filter(move |stage| stage.device == device)
}

/// Why a node cannot run on the GPU, if it cannot. The test is to build its shaders.
fn obstacle(graph: &Graph, id: NodeId, options: &Options) -> Option<String> {
    if is_excluded_by_options(graph, id, options) {
        return Some("it is 8-bit, and `quantization_enabled` is false".to_owned());
    }
    if let Op::Loop(repeated) = &graph.node(id).op
        && repeated.trips.size().is_some()
    {
        return loops::obstacle(graph, id, repeated, options);
    }
    let step = Step::single(id);
    let f16_tensors = HashSet::new();
    let shaders = NodeLowering::new(graph, &step, &f16_tensors, 0).shaders();
    shaders.err().map(String::from)
}

fn is_excluded_by_options(graph: &Graph, id: NodeId, options: &Options) -> bool {
    !options.quantization_enabled && graph.port_types(id).iter().any(|ty| ty.element.is_byte())
}
