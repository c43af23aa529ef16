//! A tensor in the host's memory.

use super::gpu::copy_size;

#[derive(Default)]
pub(super) struct HostTensor {
    /// Words of 64 bits align the tensor for any element, and pad it for any copy.
    words: Vec<u64>,
    /// In bytes.
    len: usize,
}

impl HostTensor {
    pub fn zeroed(len: usize) -> Self {
        Self {
            words: vec![0; len.div_ceil(8)],
            len,
        }
    }

    /// For a run in which it has fewer bytes than it was made with.
    pub fn set_len(&mut self, len: usize) {
        self.len = len;
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }

    /// How many bytes the GPU copies for it.
    pub fn copy_size(&self) -> u64 {
        copy_size(self.len)
    }

    /// Its bytes, padded to a size that the GPU can copy.
    pub fn padded_bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.copy_size() as usize]
    }

    /// Writes `source` to its start, even past the length of this run.
    pub fn overwrite(&mut self, source: &[u8]) {
        bytemuck::cast_slice_mut(&mut self.words)[..source.len()].copy_from_slice(source);
    }

    /// Fills it from the start of `source`.
    pub fn fill_from(&mut self, source: &[u8]) {
        let bytes = self.bytes_mut();
        bytes.copy_from_slice(&source[..bytes.len()]);
    }
}
