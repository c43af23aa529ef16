//! Lays constant weights out so that neighbouring outputs lie side by side.
//!
//! Packed weights are `[batch, tap, row, output]`, with each group of outputs padded to whole
//! quads. A row of floats is one input channel. A row of bytes is four, as a word of signed bytes.

use nnbake_compiler::ir::ElementType;

use crate::kernels::channels::Channels;
use crate::shader::ShaderBuilder;

/// For a constant of `[batch, output, tap, depth]`.
#[derive(Clone, Copy)]
pub struct Packing {
    pub element: ElementType,
    pub batches: usize,
    pub outputs: Channels,
    pub taps: usize,
    pub depth: usize,
}

impl Packing {
    pub fn matrix(element: ElementType, outputs: usize, depth: usize) -> Self {
        Self {
            element,
            batches: 1,
            outputs: Channels::ungrouped(outputs),
            taps: 1,
            depth,
        }
    }

    /// Binds `name` to the packed form of these bytes.
    pub fn bind<'a>(
        self,
        shader: &mut ShaderBuilder<'a>,
        name: &str,
        bytes: impl AsRef<[u8]> + 'a,
    ) {
        let pack = move || self.pack(bytes.as_ref());
        shader.bind_derived(name, self.packed_element(), self.packed_count(), pack);
    }

    /// The packed rows of one tap.
    fn rows(self) -> usize {
        if self.element.is_byte() {
            self.depth.div_ceil(4)
        } else {
            self.depth
        }
    }

    /// The elements of a packed row.
    fn columns(self) -> usize {
        self.outputs.quads() * 4
    }

    fn packed_element(self) -> ElementType {
        if self.element.is_byte() {
            ElementType::U32
        } else {
            self.element
        }
    }

    fn packed_count(self) -> usize {
        self.batches * self.taps * self.rows() * self.columns()
    }

    fn pack(self, weights: &[u8]) -> Vec<u8> {
        let mut weights = weights.to_vec();
        if self.element == ElementType::U8 {
            weights.iter_mut().for_each(|byte| *byte ^= 0x80);
        }
        let size = self.packed_element().size();
        let columns = self.columns();
        let per_group = self.outputs.per_group;
        let mut packed = vec![0; self.packed_count() * size];
        for (index, channels) in weights.chunks(self.depth * self.element.size()).enumerate() {
            let tap = index % self.taps;
            let output = index / self.taps % self.outputs.count();
            let batch = index / self.taps / self.outputs.count();
            let first_row = (batch * self.taps + tap) * self.rows();
            let column = output / per_group * per_group.next_multiple_of(4) + output % per_group;
            for (row, bytes) in channels.chunks(size).enumerate() {
                let start = ((first_row + row) * columns + column) * size;
                packed[start..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        packed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_batch_is_transposed_and_padded_by_itself() {
        let layout = Packing {
            element: ElementType::I8,
            batches: 2,
            outputs: Channels::ungrouped(2),
            taps: 1,
            depth: 5,
        };
        let packed = layout.pack(&Vec::from_iter(1..=20));
        let rows: Vec<_> = packed.chunks(16).collect();
        assert_eq!(
            rows,
            [
                [1, 2, 3, 4, 6, 7, 8, 9, 0, 0, 0, 0, 0, 0, 0, 0],
                [5, 0, 0, 0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
                [11, 12, 13, 14, 16, 17, 18, 19, 0, 0, 0, 0, 0, 0, 0, 0],
                [15, 0, 0, 0, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
            ]
        );
    }
}
