//! Decides which device runs each step.

mod cut;
mod profile;
mod stages;

use std::collections::HashMap;
use std::fmt;

pub use profile::{DeviceProfile, OperandType, Performance, Profile, Table, Transfer};
pub use stages::Stage;

use crate::Placement;
use crate::ir::{Graph, NodeId, Value};

/// WebGPU's default for the largest storage binding.
pub const MAX_GPU_BUFFER_BYTES: usize = 128 << 20;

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

#[derive(Debug)]
pub struct Partition {
    pub stages: Vec<Stage>,
    /// Why each step is where it is.
    pub reasons: HashMap<NodeId, String>,
}

impl Partition {
    /// `obstacle` says why a step cannot run on the GPU, if so.
    pub fn new(
        graph: &Graph,
        goal: Placement,
        profile: &Profile,
        obstacle: impl Fn(NodeId) -> Option<String>,
    ) -> Self {
        let steps: Vec<_> = graph
            .schedule()
            .into_iter()
            .filter(|&id| graph.node(id).op.is_step())
            .collect();
        let mut reasons: HashMap<_, _> = steps
            .iter()
            .filter_map(|&id| Some((id, obstacle(id)?)))
            .collect();
        let weigh = |nanoseconds: f64, watts: f64| {
            // Far above any real cost, and far below where a sum of them overflows.
            (nanoseconds
                * if goal == Placement::LowestPower {
                    watts
                } else {
                    1.0
                })
            .min(1e30)
        };
        let costs = |&id: &NodeId| {
            let [cpu, gpu] = [&profile.cpu, &profile.gpu].map(|device| {
                let own = device.table.get(operand_type(graph, id))?;
                Some(weigh(
                    device.dispatch + work(graph, id) * own.time,
                    own.power,
                ))
            });
            let costs = match cpu.zip(gpu).filter(|_| goal != Placement::Gpu) {
                _ if reasons.contains_key(&id) => [Some(0.0), None],
                Some((cpu, gpu)) => [Some(cpu), Some(gpu)],
                // Without figures, a step goes to the GPU because it can.
                None => [None, Some(0.0)],
            };
            (id, costs)
        };
        let costs: Vec<_> = steps.iter().map(costs).collect();
        let Transfer { latency, byte } = profile.transfer;
        let transfer = |value: Value| {
            weigh(
                latency + graph.ty(value).bytes() as f64 * byte.time,
                byte.power,
            )
        };
        let on_gpu = cut::cheapest(graph, &costs, transfer);

        for (id, costs) in costs {
            let reason = match (costs, goal) {
                ([None, _], _) => "it can run there",
                (_, Placement::LowestPower) => "the model takes the least energy this way",
                _ => "the model takes the least time this way",
            };
            reasons.entry(id).or_insert_with(|| reason.to_owned());
        }
        let device = |&id: &NodeId| {
            (
                id,
                if on_gpu.contains(&id) {
                    Device::Gpu
                } else {
                    Device::Cpu
                },
            )
        };
        Self {
            stages: stages::split(graph, &steps.iter().map(device).collect()),
            reasons,
        }
    }
}

/// What a profile's times are multiplied by.
pub fn work(graph: &Graph, id: NodeId) -> f64 {
    let most = graph
        .port_types(id)
        .into_iter()
        .take(1)
        .chain(&graph.node(id).results)
        .map(|ty| ty.count())
        .max();
    graph.macs(id) as f64 + ELEMENT_WORK * most.unwrap_or(0) as f64
}

/// That of the first operand, unless an extension's type takes part.
fn operand_type(graph: &Graph, id: NodeId) -> OperandType {
    let types: Vec<_> = graph
        .port_types(id)
        .into_iter()
        .map(OperandType::of)
        .collect();
    if types.contains(&OperandType::Extension) {
        OperandType::Extension
    } else {
        types[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::parse;

    /// Each step's device in running order, with a space between stages.
    fn place(graph: &str, goal: Placement, profile: &Profile, refused: &str) -> String {
        let graph = parse(graph).unwrap();
        let obstacle = |id| (graph.node(id).name == refused).then(String::new);
        let stages = Partition::new(&graph, goal, profile, obstacle).stages;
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
