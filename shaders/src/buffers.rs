//! Gives each tensor on the GPU a buffer.
//!
//! One dispatch cannot bind a buffer both to read and to write, so there is no arena. Instead,
//! tensors whose lifetimes do not overlap reuse the buffers of a pool.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use nnbake_gpu::plan::{Buffer, Plan};

use crate::shader::VEC4_BYTES;

pub struct BufferAllocator {
    pub buffers: Vec<Buffer>,
    /// The contents of the constant buffers.
    pub weights: Vec<u8>,
    pool: Vec<PooledBuffer>,
    /// The buffer of each constant.
    constants: HashMap<Vec<u8>, usize>,
}

pub struct PooledBuffer {
    index: usize,
    /// The last time at which its contents are needed.
    busy_until: usize,
}

impl BufferAllocator {
    pub fn new() -> Self {
        const { assert!(Plan::STATUS == 0) };
        let status = Buffer {
            bytes: VEC4_BYTES,
            weights: None,
        };
        Self {
            buffers: vec![status],
            weights: Vec::new(),
            pool: Vec::new(),
            constants: HashMap::new(),
        }
    }

    /// Equal constants share a buffer.
    pub fn constant(&mut self, contents: Vec<u8>) -> usize {
        if let Some(&buffer) = self.constants.get(&contents) {
            return buffer;
        }
        let weights = Some(self.add_weights(&contents).start);
        let buffer = self.add_buffer(contents.len(), weights);
        self.constants.insert(contents, buffer);
        buffer
    }

    /// Gives their place in the weights, in whole words.
    pub fn add_weights(&mut self, contents: &[u8]) -> Range<usize> {
        let start = self.weights.len();
        self.weights.extend_from_slice(contents);
        self.weights
            .resize(start + contents.len().next_multiple_of(VEC4_BYTES), 0);
        start..start + contents.len().next_multiple_of(size_of::<u32>())
    }

    /// A buffer that is never reused.
    pub fn permanent(&mut self, bytes: usize) -> usize {
        self.add_buffer(bytes, None)
    }

    fn add_buffer(&mut self, bytes: usize, weights: Option<usize>) -> usize {
        let bytes = bytes.next_multiple_of(VEC4_BYTES);
        self.buffers.push(Buffer { bytes, weights });
        self.buffers.len() - 1
    }

    /// Starts a new clock for the body of a loop that runs at `time`. Gives the buffers that are busy
    /// then, which are out of the pool until [`Self::leave_body`].
    pub fn enter_body(&mut self, time: usize) -> Vec<PooledBuffer> {
        let is_busy = |pooled: &mut PooledBuffer| pooled.busy_until >= time;
        let busy = self.pool.extract_if(.., is_busy).collect();
        self.set_all_busy_until(0);
        busy
    }

    pub fn leave_body(&mut self, busy: Vec<PooledBuffer>, time: usize) {
        self.set_all_busy_until(time);
        self.pool.extend(busy);
    }

    fn set_all_busy_until(&mut self, time: usize) {
        for pooled in &mut self.pool {
            pooled.busy_until = time;
        }
    }

    /// A buffer that nothing else uses during `lifetime`: the smallest free one that fits, or else
    /// the largest free one, which grows. Calls come in the order in which lifetimes start.
    pub fn temporary(&mut self, bytes: usize, lifetime: RangeInclusive<usize>) -> usize {
        let bytes = bytes.next_multiple_of(VEC4_BYTES);
        let busy_until = *lifetime.end();
        let best = self
            .pool
            .iter_mut()
            .filter(|pooled| pooled.busy_until < *lifetime.start())
            .min_by_key(|pooled| {
                let size = self.buffers[pooled.index].bytes;
                let must_grow = size < bytes;
                (must_grow, size.abs_diff(bytes))
            });
        if let Some(pooled) = best {
            pooled.busy_until = busy_until;
            let buffer = &mut self.buffers[pooled.index];
            buffer.bytes = buffer.bytes.max(bytes);
            return pooled.index;
        }
        let index = self.add_buffer(bytes, None);
        self.pool.push(PooledBuffer { index, busy_until });
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_free_buffer_that_fits_is_reused_or_else_the_largest_grows() {
        let mut allocator = BufferAllocator::new();
        let [small, medium, large] = [16, 64, 256].map(|bytes| allocator.temporary(bytes, 1..=2));
        assert_eq!(allocator.temporary(20, 3..=3), medium);
        assert_eq!(allocator.temporary(1000, 3..=4), large);
        assert_eq!(allocator.buffers[large].bytes, 1008);
        assert_eq!(allocator.temporary(1, 3..=3), small);
        // A lifetime includes both of its ends.
        assert_eq!(allocator.temporary(1, 3..=3), large + 1);
    }
}
