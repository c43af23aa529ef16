//! Gives states their first contents.
//!
//! A state on the GPU gets them at the start of the next run. A write at once would overtake any
//! run that is recorded and not yet submitted.

use super::{HostTensor, Runner};
use crate::plan::StatePlace;

impl Runner {
    pub fn reset(&mut self) {
        for position in 0..self.plan.states.len() {
            self.restart(position);
        }
    }

    /// Has the state at this position start as `seed`, now and after each reset.
    pub fn seed(&mut self, position: usize, seed: u64) {
        self.seeded = Some((position, seed.to_le_bytes()));
        self.restart(position);
    }

    fn restart(&mut self, position: usize) {
        match self.plan.states[position].place {
            StatePlace::Tensor(tensor) => {
                let contents = self.first_contents(position).to_vec();
                self.tensors[tensor].overwrite(&contents);
            }
            StatePlace::Buffer(buffer) => _ = self.restarting.insert(position, buffer),
        }
    }

    fn first_contents(&self, position: usize) -> &[u8] {
        match &self.seeded {
            Some((seeded, seed)) if *seeded == position => seed,
            _ => &self.plan.weights[self.plan.states[position].initial.clone()],
        }
    }

    /// Writes the states on the GPU that start afresh: at this point of `encoder`, or else before
    /// the next submission.
    pub(super) fn write_restarting(&mut self, mut encoder: Option<&mut wgpu::CommandEncoder>) {
        for (position, buffer) in std::mem::take(&mut self.restarting) {
            let gpu = self.gpu();
            let contents = self.first_contents(position);
            gpu.write(encoder.as_deref_mut(), &gpu.buffers[buffer], contents);
        }
    }
}

/// Each of `copies` is from one tensor to another.
pub(super) fn store_on_host(tensors: &mut [HostTensor], copies: &[[usize; 2]]) {
    for &copy in copies {
        let [next, current] = tensors.get_disjoint_mut(copy).expect("a stage made `next`");
        current.overwrite(next.bytes());
    }
}
