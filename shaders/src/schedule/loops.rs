//! Schedules a counted loop. The plan has its body's dispatches once, and the host repeats them.
//!
//! Each carried value stays in the buffer of the loop's result. Moves before the body take the
//! iteration's slices, and moves after it stack and carry its outputs.

use std::collections::HashMap;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Loop, NodeId, Value};
use nnbake_compiler::placement::{Device, Stage};
use nnbake_gpu::plan;

use super::{Scheduler, Scope, last_uses};
use crate::fusion;
use crate::loops::steps_of;
use crate::moves::{Move, Part, Place, Role};

/// The buffers of a loop that outlast an iteration.
struct LoopPlaces {
    carried: Vec<Place>,
    scanned: Vec<Place>,
    shared: Vec<Place>,
    stacked: Vec<Place>,
    /// The number of the iteration, for the moves before the body and for those after it. `None` if
    /// the loop has no slices.
    counters: Option<[usize; 2]>,
}

impl<'a> Scheduler<'a> {
    pub(super) fn add_loop(&mut self, id: NodeId, repeated: &'a Loop) -> Result<()> {
        let places = self.start_loop(id, repeated)?;
        let count = repeated
            .trips
            .size()
            .expect("only a counted loop is placed here");
        let index = self.schedule.plan.loops.len();
        let start = self.schedule.plan.dispatches.len();
        self.schedule.plan.loops.push(plan::Loop {
            dispatches: start..start,
            count: count.extent(),
        });
        self.schedule.sizes.iterations.push(count.clone());

        let now = self.scope.time;
        let busy = self.allocator.enter_body(now);
        let body = Scope::new(&repeated.body.0, self.all_f32, HashMap::new());
        let outer = std::mem::replace(&mut self.scope, body);
        self.add_iteration(repeated, &places)?;
        self.scope = outer;
        self.allocator.leave_body(busy, now);

        self.schedule.plan.loops[index].dispatches.end = self.schedule.plan.dispatches.len();
        Ok(())
    }

    /// Gives the carried values their first contents.
    fn start_loop(&mut self, id: NodeId, repeated: &Loop) -> Result<LoopPlaces> {
        let graph = self.scope.graph;
        let operands = repeated.operands(&graph.operands(id));
        let results = repeated.results(&Vec::from_iter(graph.results(id)));
        let has_slices = !operands.scanned.is_empty() || !results.scanned.is_empty();
        let places = LoopPlaces {
            carried: self.places(&results.carried),
            scanned: self.places(&operands.scanned),
            shared: self.places(&operands.shared),
            stacked: self.places(&results.scanned),
            counters: has_slices.then(|| [(); 2].map(|()| self.scratch(size_of::<u32>()))),
        };
        let firsts = operands.carried.iter().zip(&places.carried);
        let moves =
            Vec::from_iter(firsts.map(|(&first, &to)| self.move_to(first, to, Part::Whole)));
        let role = match places.counters {
            Some([counter, _]) => Role::Start { counter },
            None => Role::Plain,
        };
        self.add_moves(&moves, role)?;
        Ok(places)
    }

    fn add_iteration(&mut self, repeated: &Loop, places: &LoopPlaces) -> Result<()> {
        let body = self.scope.graph;
        let inputs = repeated.inputs(&body.input_values());
        let origins = body
            .output_values()
            .into_iter()
            .map(|output| body.origin(output));
        let stage = Stage {
            device: Device::Gpu,
            steps: steps_of(body),
            inputs: Vec::new(),
            outputs: origins.collect(),
        };
        let outputs = repeated.outputs(&stage.outputs);
        let steps = fusion::steps(body, &stage, &body.readers_by_origin());
        self.scope.last_uses = last_uses(body, [(&stage, &steps)]);
        let lasting = inputs.carried.iter().zip(&places.carried);
        for (&input, place) in lasting.chain(inputs.shared.iter().zip(&places.shared)) {
            self.scope.gpu_buffers.insert(input, place.buffer);
        }
        let [role_before, role_after] = roles(repeated, places);

        self.scope.time += 1;
        let mut before = Vec::new();
        for (&slice, &whole) in inputs.scanned.iter().zip(&places.scanned) {
            before.push(Move {
                source: whole,
                target: self.place(slice),
                bytes: body.ty(slice).byte_count(),
                part: Part::FromSlice,
            });
        }
        let changes = |index: &usize| outputs.carried[*index] != inputs.carried[*index];
        let changing = Vec::from_iter((0..repeated.carried).filter(changes));
        for &index in &changing {
            // The moves after the body cannot both read it and overwrite it.
            if stage.outputs.contains(&inputs.carried[index]) {
                before.push(self.set_aside(inputs.carried[index]));
            }
        }
        self.add_moves(&before, role_before)?;

        self.add_steps(&steps)?;

        self.scope.time += 1;
        let mut after = Vec::new();
        for (&slice, &whole) in outputs.scanned.iter().zip(&places.stacked) {
            after.push(self.move_to(slice, whole, Part::ToSlice));
        }
        for index in changing {
            after.push(self.move_to(outputs.carried[index], places.carried[index], Part::Whole));
        }
        self.add_moves(&after, role_after)
    }

    fn places(&mut self, values: &[Value]) -> Vec<Place> {
        values.iter().map(|&value| self.place(value)).collect()
    }
}

/// Of the moves before the body, and of those after it. Each sets the counter of the other.
fn roles<'a>(repeated: &'a Loop, places: &LoopPlaces) -> [Role<'a>; 2] {
    let Some([before, after]) = places.counters else {
        return [Role::Plain; 2];
    };
    let trips = &repeated.trips;
    [(before, after, 0), (after, before, 1)].map(|(counter, next, increment)| Role::Iterate {
        counter,
        next,
        increment,
        reversed_count: trips.size().filter(|_| trips.is_reversed()),
    })
}
