//! Gives states their first contents, and keeps their sizes.
//!
//! A state on the GPU gets its contents at the start of the next run. A write at once would overtake any
//! run that is recorded and not yet submitted.

use super::{HostTensor, Runner};
use crate::plan::StatePlace;

impl Runner {
    pub fn reset(&mut self) {
        self.kept_sizes.clear();
        for position in 0..self.plan.states.len() {
            self.restart(position);
        }
    }

    /// Has the state at this position start as `seed`, now and after each reset.
    pub fn seed(&mut self, position: usize, seed: u64) {
        self.seeded = Some((position, seed.to_le_bytes()));
        self.restart(position);
    }

    /// The size that the states have for a range, or `None` after a reset.
    pub fn kept_size(&self, range: usize) -> Option<i64> {
        let size = *self.kept_sizes.get(range)?;
        size.map(|size| size as i64)
    }

    /// For when the current run is certain to store its states.
    pub(super) fn keep_sizes(&mut self) {
        self.kept_sizes.clone_from(&self.sizes.kept);
    }

    fn restart(&mut self, position: usize) {
        match self.plan.states[position].place {
            StatePlace::Tensor(tensor) => {
                let contents = self.first_contents(position).to_vec();
                self.tensors[tensor].overwrite(&contents);
            }
            StatePlace::Buffer(_) if self.first_contents(position).is_empty() => {}
            StatePlace::Buffer(buffer) => _ = self.restarting.insert(position, buffer),
        }
    }

    fn first_contents(&self, position: usize) -> &[u8] {
        match &self.seeded {
            Some((seeded, seed)) if *seeded == position => seed,
            _ => &self.plan.weights[self.plan.states[position].initial.clone()],
        }
    }

    /// Writes the ranges of a run, and the states on the GPU that start afresh in it: at this point of
    /// `encoder`, or else before the next submission.
    pub(super) fn prepare_gpu(&mut self, mut encoder: Option<&mut wgpu::CommandEncoder>) {
        if !self.sizes.ranges.is_empty() {
            self.gpu()
                .write_ranges(encoder.as_deref_mut(), &self.sizes.ranges);
        }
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
