//! Decides which device runs each step.

mod cut;
mod profile;
mod stages;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;

use cut::Costs;
pub use profile::{DeviceProfile, OperandType, Performance, Profile, Table, Transfer};
pub use stages::Stage;

use crate::Placement;
use crate::ir::{Graph, NodeId, Value};

/// Writing an element takes about as long as this many multiply-accumulates.
const ELEMENT_WORK: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Gpu,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Cpu { "cpu" } else { "gpu" })
    }
}

/// What a step asks of a GPU, besides its [`work`].
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub dispatches: usize,
    /// How many share the work at once.
    pub invocations: usize,
}

/// The steps of a graph, divided between the devices.
#[derive(Debug)]
pub struct Partition {
    pub stages: Vec<Stage>,
    /// Why each step is where it is.
    pub reasons: HashMap<NodeId, String>,
}

impl Partition {
    /// `obstacle` says why a step cannot run on the GPU, if so. `demands` is given all the others.
    pub fn new(
        graph: &Graph,
        goal: Placement,
        profile: &Profile,
        max_gpu_buffer_bytes: usize,
        obstacle: impl Fn(NodeId) -> Option<String>,
        demands: impl FnOnce(&[NodeId]) -> HashMap<NodeId, Demand>,
    ) -> Self {
        let measured = graph.from_measures_on();
        let mut nodes = graph.schedule();
        nodes.retain(|&id| graph.node(id).op.is_step());
        let mut reasons = HashMap::new();
        let mut movable = Vec::new();
        for &id in &nodes {
            let obstacle = if measured.contains(&id) {
                Some("it follows a size that depends on the data".to_owned())
            } else {
                obstacle(id)
            };
            match obstacle {
                Some(obstacle) => _ = reasons.insert(id, obstacle),
                None => movable.push(id),
            }
        }

        let model = CostModel {
            graph,
            goal,
            profile,
            demands: match goal {
                Placement::Gpu => HashMap::new(),
                _ => demands(&movable),
            },
        };
        let mut steps = Vec::new();
        for id in nodes {
            let mut costs = Costs::ONLY_CPU;
            if let Entry::Vacant(entry) = reasons.entry(id) {
                let reason;
                (costs, reason) = model.choice(id);
                entry.insert(reason);
            }
            steps.push((id, costs));
        }
        let devices = cut::cheapest(graph, &steps, &|value| model.transfer(value));
        Self {
            stages: stages::split(graph, &devices, max_gpu_buffer_bytes),
            reasons,
        }
    }
}

/// Estimates in the unit that `goal` minimizes: nanoseconds, or nanojoules.
struct CostModel<'a> {
    graph: &'a Graph,
    goal: Placement,
    profile: &'a Profile,
    /// Empty if the goal needs no costs.
    demands: HashMap<NodeId, Demand>,
}

impl CostModel<'_> {
    /// The costs of a step that can run on both devices, and the reason to show for where it goes.
    fn choice(&self, id: NodeId) -> (Costs, String) {
        let on_one_core = Demand {
            dispatches: 1,
            invocations: 1,
        };
        let demand = self.demands.get(&id);
        let costs = Costs {
            cpu: self.step(id, &self.profile.cpu, on_one_core),
            gpu: demand.and_then(|&demand| self.step(id, &self.profile.gpu, demand)),
        };
        // Without figures, a step goes to the GPU because it can.
        if costs.cpu.is_none() || costs.gpu.is_none() {
            return (Costs::ONLY_GPU, "it can run there".to_owned());
        }
        let reason = match self.goal {
            Placement::LowestPower => "the model takes the least energy this way",
            _ => "the model takes the least time this way",
        };
        (costs, reason.to_owned())
    }

    /// `None` if the profile has no figures for the step's type.
    fn step(&self, id: NodeId, device: &DeviceProfile, demand: Demand) -> Option<f64> {
        let performance = device.table.get(operand_type(self.graph, id))?;
        let occupancy = (demand.invocations.max(1) as f64 / device.invocations).min(1.0);
        let nanoseconds = demand.dispatches as f64 * device.dispatch
            + work(self.graph, id) * performance.time / occupancy;
        Some(self.cost(nanoseconds, performance.power))
    }

    /// Of moving a value either way.
    fn transfer(&self, value: Value) -> f64 {
        let Transfer { latency, byte } = self.profile.transfer;
        let nanoseconds = latency + self.graph.ty(value).bytes() as f64 * byte.time;
        self.cost(nanoseconds, byte.power)
    }

    fn cost(&self, nanoseconds: f64, watts: f64) -> f64 {
        /// Far above any real cost, and far below where a sum of them overflows.
        const MAX_COST: f64 = 1e30;

        let cost = match self.goal {
            Placement::LowestPower => nanoseconds * watts,
            _ => nanoseconds,
        };
        cost.min(MAX_COST)
    }
}

/// What a profile's times are multiplied by: a step's multiply-accumulates, plus a share for each
/// element of the largest among its first operand and its results.
pub fn work(graph: &Graph, id: NodeId) -> f64 {
    let first_operand = graph.operands(id).first().copied();
    let tensors = graph.results(id).chain(first_operand);
    let elements = tensors
        .map(|value| graph.ty(value).count())
        .max()
        .unwrap_or(0);
    graph.macs(id) as f64 + ELEMENT_WORK * elements as f64
}

/// That of the first operand, unless an extension's type takes part.
fn operand_type(graph: &Graph, id: NodeId) -> OperandType {
    let types = graph.port_types(id);
    if types.iter().any(|ty| ty.extension.is_some()) {
        OperandType::Extension
    } else {
        OperandType::of(types[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::parse;

    /// One dispatch each, which fills any device.
    fn demands(nodes: &[NodeId]) -> HashMap<NodeId, Demand> {
        let demand = Demand {
            dispatches: 1,
            invocations: usize::MAX,
        };
        nodes.iter().map(|&id| (id, demand)).collect()
    }

    /// Each step's device in running order, with a space between stages.
    fn place(graph: &str, goal: Placement, profile: &Profile, refused: &str) -> String {
        let graph = parse(graph).unwrap();
        let obstacle = |id| (graph.node(id).name == refused).then(String::new);
        let stages = Partition::new(&graph, goal, profile, usize::MAX, obstacle, demands).stages;
        let letters = |stage: &Stage| stage.device.to_string()[..1].repeat(stage.steps.len());
        stages.iter().map(letters).collect::<Vec<_>>().join(" ")
    }

    fn chain(side: usize) -> String {
        format!(
            "%x: f32[{side},{side}] = input
            %bias: f32[{side}] = input
            %a: f32[{side},{side}] = matmul %x, %x, %bias
            %b: f32[{side},{side}] = map %a {{ x0 * 2.0 }}
            %c: f32[{side},{side}] = matmul %b, %x, %bias
            %small: f32[{side}] = map %bias {{ x0 * 2.0 }}
            output %c
            output %small"
        )
    }

    #[test]
    fn only_work_that_outweighs_its_transfers_moves() {
        let profile = Profile::load(None).unwrap();
        assert_eq!(place(&chain(8), Placement::Fastest, &profile, ""), "cccc");
        assert_eq!(place(&chain(8), Placement::Gpu, &profile, ""), "gggg");
        assert_eq!(
            place(&chain(512), Placement::Fastest, &profile, ""),
            "ggg c"
        );
        assert_eq!(place(&chain(512), Placement::Gpu, &profile, "b"), "gg c g");
    }

    #[test]
    fn a_stage_lists_only_what_crosses_to_or_from_its_device() {
        let graph = parse(&chain(8)).unwrap();
        let obstacle = |id| (graph.node(id).name == "b").then(String::new);
        let profile = Profile::load(None).unwrap();
        let names = |values: &[Value]| {
            let name = |value: &Value| graph.node(value.node).name.as_str();
            values.iter().map(name).collect::<Vec<_>>().join(" ")
        };
        let ports =
            |stage: &Stage| format!("{} -> {}", names(&stage.inputs), names(&stage.outputs));
        let stages = Partition::new(
            &graph,
            Placement::Gpu,
            &profile,
            usize::MAX,
            obstacle,
            demands,
        )
        .stages;
        // The last stage finds `x` and `bias` still on the GPU.
        let found: Vec<_> = stages.iter().map(ports).collect();
        assert_eq!(found, ["x bias -> a small", "a -> b", "b -> c"]);
    }

    #[test]
    fn a_state_costs_no_transfer() {
        let with = |source: &str, sink: &str| {
            let graph = format!(
                "%last: f32[50000] = {source}
                %next: f32[50000] = map %last {{ x0 + 1.0 }}
                {sink} %next
                %x: f32[] = input
                output %x"
            );
            place(
                &graph,
                Placement::Fastest,
                &Profile::load(None).unwrap(),
                "",
            )
        };
        assert_eq!(with("input", "output"), "c");
        let zeros = vec!["0"; 50_000].join(",");
        assert_eq!(with(&format!("state values=[{zeros}]"), "store"), "g");
    }

    #[test]
    fn a_fast_but_hungry_gpu_loses_on_power() {
        let mut profile = Profile::load(None).unwrap();
        profile.gpu.table = Table::filled(Performance {
            time: 0.004,
            power: 300.0,
        });
        assert_eq!(
            place(&chain(512), Placement::Fastest, &profile, ""),
            "ggg c"
        );
        assert_eq!(
            place(&chain(512), Placement::LowestPower, &profile, ""),
            "cccc"
        );
    }
}
