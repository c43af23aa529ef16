//! What each node would ask of a GPU, for placement's cost model.

use std::collections::{HashMap, HashSet};

use nnbake_compiler::ir::{Graph, NodeId, Op, Size};
use nnbake_compiler::placement::{Demand, Device, Stage};

use crate::fusion::{self, Step};
use crate::kernels::NodeLowering;
use crate::loops::{DISPATCHES_PER_ITERATION, steps_of};

/// The demands of `nodes`, if all of them ran on the GPU and were fused as they then would be.
pub fn demands(graph: &Graph, nodes: &[NodeId]) -> HashMap<NodeId, Demand> {
    let stage = Stage {
        device: Device::Gpu,
        steps: nodes.to_vec(),
        inputs: Vec::new(),
        outputs: Vec::new(),
    };
    let mut demands = HashMap::new();
    for step in fusion::steps(graph, &stage, &graph.readers_by_origin()) {
        let demand = demand(graph, &step);
        let fused = Demand {
            dispatches: 0,
            ..demand
        };
        demands.extend(step.nodes.iter().map(|&id| (id, fused)));
        demands.insert(step.main, demand);
    }
    demands
}

fn demand(graph: &Graph, step: &Step) -> Demand {
    let parts = if let Op::Loop(repeated) = &graph.node(step.main).op {
        let count = repeated.trips.size().map_or(1, Size::extent);
        let body = &repeated.body.0;
        let moves = Demand {
            dispatches: DISPATCHES_PER_ITERATION,
            invocations: 1,
        };
        let repeat = |demand: Demand| Demand {
            dispatches: demand.dispatches.saturating_mul(count),
            ..demand
        };
        let parts = demands(body, &steps_of(body)).into_values().chain([moves]);
        Vec::from_iter(parts.map(repeat))
    } else {
        let f16_tensors = HashSet::new();
        let shaders = NodeLowering::new(graph, step, &f16_tensors, 0).shaders();
        let shaders = shaders.unwrap_or_default().into_iter();
        Vec::from_iter(shaders.map(|shader| Demand {
            dispatches: 1,
            invocations: shader.workgroup_count.extent() * shader.workgroup_size,
        }))
    };
    // The widest dispatch mostly has the most work too.
    let widest = parts.iter().map(|part| part.invocations).max();
    Demand {
        dispatches: parts
            .iter()
            .map(|part| part.dispatches)
            .fold(0, usize::saturating_add),
        invocations: widest.unwrap_or(1),
    }
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;
    use nnbake_compiler::{Options, Placement};

    use super::*;
    use crate::GpuProgram;

    #[test]
    fn a_fused_node_has_no_dispatch_of_its_own() {
        let text = "%x: f32[64,256] = input
            %shares: f32[64,256] = softmax %x
            %y: f32[64,256] = map %shares { x0 * 2.0 }
            output %y";
        let graph = parse(text).unwrap();
        let nodes = steps_of(&graph);
        let demands = demands(&graph, &nodes);
        let figures = |id| [demands[id].dispatches, demands[id].invocations];
        assert_eq!(
            Vec::from_iter(nodes.iter().map(figures)),
            [[1, 4096], [0, 4096]]
        );
    }

    #[test]
    fn equal_work_stays_on_the_cpu_if_few_invocations_would_share_it() {
        let is_on_gpu = |rows: usize, columns: usize| {
            let mut text = format!("%x0: f32[{rows},{columns}] = input\n");
            for layer in 1..=32 {
                text += &format!(
                    "%x{layer}: f32[{rows},{columns}] = scan %x{} axis=0 {{ x0 + x1 }}\n",
                    layer - 1
                );
            }
            let mut options = Options::default();
            options.placement = Placement::Fastest;
            let program =
                GpuProgram::new(parse(&(text + "output %x32")).unwrap(), &options).unwrap();
            !program.layers.is_empty()
        };
        assert!(is_on_gpu(16, 1 << 18));
        assert!(!is_on_gpu(1 << 18, 16));
    }
}
