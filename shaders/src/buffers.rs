//! Gives each tensor on the GPU a buffer. One dispatch cannot both read and write a buffer, so there
//! is no arena: tensors whose lives do not overlap take turns in a pool instead.

use std::collections::HashMap;

use nnbake_gpu::plan::{Buffer, Plan};

pub struct Buffers {
    pub list: Vec<Buffer>,
    pub weights: Vec<u8>,
    /// Each buffer of the pool, and the last step that needs what it holds.
    pool: Vec<(usize, usize)>,
    constants: HashMap<Vec<u8>, usize>,
}

impl Buffers {
    pub fn new() -> Self {
        const { assert!(Plan::STATUS == 0) };
        let list = vec![Buffer {
            bytes: 16,
            weights: None,
        }];
        Self {
            list,
            weights: Vec::new(),
            pool: Vec::new(),
            constants: HashMap::new(),
        }
    }

    /// Equal constants share a buffer.
    pub fn constant(&mut self, contents: Vec<u8>) -> usize {
        *self
            .constants
            .entry(contents)
            .or_insert_with_key(|contents| {
                let (start, bytes) = (self.weights.len(), contents.len().next_multiple_of(16));
                self.weights.extend_from_slice(contents);
                self.weights.resize(start + bytes, 0);
                self.list.push(Buffer {
                    bytes,
                    weights: Some(start),
                });
                self.list.len() - 1
            })
    }

    /// A buffer that nothing else uses from step `first` to step `last`: the smallest free one that
    /// fits, or else the largest, which grows. Calls come in the order of `first`.
    pub fn borrow(&mut self, bytes: usize, [first, last]: [usize; 2]) -> usize {
        let bytes = bytes.next_multiple_of(16);
        let free = self.pool.iter_mut().filter(|(_, until)| *until < first);
        let misfit = |size: usize| (size < bytes, size.abs_diff(bytes));
        if let Some((index, until)) = free.min_by_key(|(index, _)| misfit(self.list[*index].bytes))
        {
            (*until, self.list[*index].bytes) = (last, self.list[*index].bytes.max(bytes));
            return *index;
        }
        self.pool.push((self.list.len(), last));
        self.list.push(Buffer {
            bytes,
            weights: None,
        });
        self.list.len() - 1
    }
}
