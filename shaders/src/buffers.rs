//! Gives each tensor on the GPU a buffer.
//!
//! One dispatch cannot bind a buffer both to read and to write, so there is no arena. Instead,
//! tensors whose lifetimes do not overlap reuse the buffers of a pool.

use std::collections::HashMap;
use std::ops::RangeInclusive;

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

struct PooledBuffer {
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
        let entry = self.constants.entry(contents);
        *entry.or_insert_with_key(|contents| {
            let start = self.weights.len();
            let bytes = contents.len().next_multiple_of(VEC4_BYTES);
            self.weights.extend_from_slice(contents);
            self.weights.resize(start + bytes, 0);
            self.buffers.push(Buffer {
                bytes,
                weights: Some(start),
            });
            self.buffers.len() - 1
        })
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
        let index = self.buffers.len();
        self.pool.push(PooledBuffer { index, busy_until });
        self.buffers.push(Buffer {
            bytes,
            weights: None,
        });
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
