//! Chooses where each state lives, and schedules its store.
//!
//! A run leaves each state's next contents elsewhere, and stores them only once nothing can fail.

use std::collections::HashSet;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Graph, Size, Value};
use nnbake_compiler::placement::{Device, Partition, Stage};
use nnbake_gpu::plan::{self, StatePlace};

use super::Scheduler;
use crate::moves::{Part, Place, Role};
use crate::stages_on;

pub struct States {
    all: Vec<State>,
    /// The values that have to reach the host's memory.
    on_host: HashSet<Value>,
}

struct State {
    current: Value,
    /// The origin of what a run stores.
    next: Value,
    is_on_gpu: bool,
}

impl State {
    fn first_contents(&self, graph: &Graph) -> Vec<u8> {
        let ty = graph.ty(self.current);
        let data = graph.initial(self.current).bytes();
        if !ty.is_ranged() {
            data.to_vec()
        } else if ty.byte_count() == graph.ty(self.next).byte_count() {
            // The data is one element, and the next run chooses the sizes.
            data.repeat(ty.count())
        } else {
            Vec::new()
        }
    }
}

impl States {
    /// A state is on the GPU if no stage on the CPU reads it or gives its next contents.
    pub fn new(graph: &Graph, partition: &Partition) -> Self {
        let cpu_stages = || stages_on(partition, Device::Cpu);
        let read: HashSet<_> = cpu_stages().flat_map(|stage| &stage.inputs).collect();
        let given: HashSet<_> = cpu_stages().flat_map(|stage| &stage.outputs).collect();
        let mut on_host: HashSet<_> = read.iter().copied().copied().collect();
        on_host.extend(
            graph
                .outputs()
                .iter()
                .map(|&(_, output)| graph.origin(output)),
        );
        let mut all = Vec::new();
        for (current, stored) in graph.states() {
            let next = graph.origin(stored);
            let is_on_gpu = !read.contains(&current) && !given.contains(&next);
            if !is_on_gpu {
                on_host.insert(next);
            }
            all.push(State {
                current,
                next,
                is_on_gpu,
            });
        }
        Self { all, on_host }
    }

    pub fn host_needs(&self, value: Value) -> bool {
        self.on_host.contains(&value)
    }

    /// Each state on the GPU that a run changes, and the origin of its next contents.
    pub fn gpu_stores(&self) -> Vec<(Value, Value)> {
        let changing = self.all.iter().filter(|state| state.current != state.next);
        let on_gpu = changing.filter(|state| state.is_on_gpu);
        on_gpu.map(|state| (state.current, state.next)).collect()
    }
}

impl Scheduler<'_> {
    /// Gives each state a buffer or a tensor of its own, and puts its first contents in the weights.
    pub(super) fn add_states(&mut self, states: &States) {
        let graph = self.scope.graph;
        for state in &states.all {
            let place = if state.is_on_gpu {
                let buffer = self.allocator.permanent(graph.ty(state.current).bytes());
                self.scope.gpu_buffers.insert(state.current, buffer);
                StatePlace::Buffer(buffer)
            } else {
                StatePlace::Tensor(self.add_host_tensor(state.current))
            };
            let initial = self.allocator.add_weights(&state.first_contents(graph));
            self.schedule
                .plan
                .states
                .push(plan::State { place, initial });
        }
        for range in &graph.ranges {
            let next = || graph.next_size(range).unwrap_or_else(|| Size::of(range));
            self.schedule
                .sizes
                .kept
                .push(graph.is_kept(range).then(next));
        }
        for (_, next) in states.gpu_stores() {
            self.scope.last_uses.insert(next, usize::MAX);
        }
    }

    /// Copies each state that `stage` passes on as it is, so that this outlasts the stores.
    pub(super) fn set_states_aside(&mut self, states: &States, stage: &Stage) -> Result<()> {
        let passed_on: HashSet<_> = stage.outputs.iter().collect();
        let mut stores = states.gpu_stores();
        stores.retain(|(current, _)| passed_on.contains(current));
        let moves = Vec::from_iter(stores.iter().map(|&(current, _)| self.set_aside(current)));
        self.add_moves(&moves, Role::Plain)
    }

    /// Ends the plan with the stores. Those on the GPU join the last stage if they are all that is
    /// left to do.
    pub(super) fn add_stores(&mut self, states: &States) -> Result<()> {
        let graph = self.scope.graph;
        let mut on_host = Vec::new();
        let mut moves = Vec::new();
        for (index, state) in states.all.iter().enumerate() {
            match self.schedule.plan.states[index].place {
                StatePlace::Tensor(tensor) => {
                    on_host.push([self.host_tensors[&state.next], tensor])
                }
                StatePlace::Buffer(_) if state.next == state.current => {}
                StatePlace::Buffer(buffer) => {
                    let bytes = graph.ty(state.current).bytes();
                    moves.push(self.move_to(state.next, Place { buffer, bytes }, Part::Whole));
                }
            }
        }
        let start = self.schedule.plan.dispatches.len();
        self.add_moves(&moves, Role::Store)?;

        let plan = &mut self.schedule.plan;
        let end = plan.dispatches.len();
        // The host has the sizes of the states, so it has to learn first whether the run fails.
        let has_sizes = self.schedule.sizes.kept.iter().any(Option::is_some);
        let is_certain =
            plan.failures.is_empty() && matches!(plan.stages[..], [plan::Stage::Gpu { .. }]);
        if !on_host.is_empty() || (has_sizes && !is_certain) {
            plan.stages.push(plan::Stage::Store { copies: on_host });
        }
        match plan.stages.last_mut() {
            _ if moves.is_empty() => {}
            Some(plan::Stage::Gpu { dispatches, .. }) => dispatches.end = end,
            _ => plan.stages.push(plan::Stage::Gpu {
                uploads: Vec::new(),
                dispatches: start..end,
                downloads: Vec::new(),
            }),
        }
        Ok(())
    }
}
