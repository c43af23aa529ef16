//! The one run of read-only bytes that a program has.

use std::any::Any;
use std::collections::HashMap;

use nnbake_compiler::ir::Data;
use nnbake_compiler::{Error, Result};
use nnbake_runtime::memory::ALIGNMENT;
use nnbake_runtime::simd::VECTOR_BYTES;

/// Offsets of taps and pixels are 32 bits wide, and so are some targets.
const MAX_BYTES: usize = (1 << 31) - 2 * ALIGNMENT;

/// The bytes that stand for a whole tensor when looking for its equal.
const SAMPLES: usize = 64;

/// A kernel's layout for a constant. Equal packings of one constant give equal bytes.
pub(crate) trait Packing: PartialEq + Any {
    /// The size of what `pack` gives, which can be far more than that of the constant.
    fn packed_bytes(&self) -> usize;
    fn pack(&self, constant: &Data) -> Vec<u32>;
}

pub(crate) struct WeightPool {
    bytes: Vec<u8>,
    alignment: usize,
    /// Offsets by length and by a sample of the bytes, since hashing them all is slow in a macro.
    stored: HashMap<(usize, Vec<u8>), Vec<usize>>,
    /// By the address of a constant's data, which stays put while its graph lives.
    packed: HashMap<*const u8, Vec<PackedCopy>>,
}

struct PackedCopy {
    packing: Box<dyn Any>,
    offset: usize,
}

impl WeightPool {
    pub fn new(alignment: usize) -> Self {
        Self {
            bytes: Vec::new(),
            alignment,
            stored: HashMap::new(),
            packed: HashMap::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The offset of a constant in some packing. However many layers share the two, it is packed
    /// and stored once.
    pub fn store_packed<P: Packing>(&mut self, constant: &Data, packing: P) -> Result<usize> {
        let address = constant.bytes().as_ptr();
        let mut earlier = self.packed.get(&address).into_iter().flatten();
        if let Some(packed) = earlier.find(|packed| packed.packing.downcast_ref() == Some(&packing))
        {
            return Ok(packed.offset);
        }
        self.check_room(packing.packed_bytes())?;
        let offset = self.store(bytemuck::cast_slice(&packing.pack(constant)));
        self.packed.entry(address).or_default().push(PackedCopy {
            packing: Box::new(packing),
            offset,
        });
        Ok(offset)
    }

    /// The packings of one type that a constant has been stored in, each with its offset.
    pub fn packings<P: Packing>(&self, constant: &Data) -> impl Iterator<Item = (&P, usize)> {
        let all = self.packed.get(&constant.bytes().as_ptr());
        all.into_iter()
            .flatten()
            .filter_map(|packed| Some((packed.packing.downcast_ref()?, packed.offset)))
    }

    /// Returns the offset. Equal bytes are stored once, such as a tied embedding.
    pub fn store(&mut self, bytes: &[u8]) -> usize {
        // An odd step reaches every byte of an element.
        let sample = bytes
            .iter()
            .copied()
            .step_by((bytes.len() / SAMPLES) | 1)
            .collect();
        let alike = self.stored.entry((bytes.len(), sample)).or_default();
        if let Some(&offset) = alike
            .iter()
            .find(|&&offset| self.bytes[offset..][..bytes.len()] == *bytes)
        {
            return offset;
        }
        // Only data of a vector or more is loaded by the vector.
        let alignment = match bytes.len() {
            VECTOR_BYTES.. => self.alignment,
            len if len.is_multiple_of(8) => 8,
            _ => 4,
        };
        let offset = self.bytes.len().next_multiple_of(alignment);
        self.bytes.resize(offset, 0);
        self.bytes.extend_from_slice(bytes);
        alike.push(offset);
        offset
    }

    /// All the bytes, and `overread` zeros for kernels that load past a constant's end.
    pub fn finish(mut self, overread: usize) -> Result<Vec<u8>> {
        self.check_room(0)?;
        self.bytes.resize(self.bytes.len() + overread, 0);
        Ok(self.bytes)
    }

    fn check_room(&self, bytes: usize) -> Result<()> {
        if bytes.saturating_add(self.bytes.len()) > MAX_BYTES {
            return Err(Error::new("the packed weights are past the limit of 2 GiB"));
        }
        Ok(())
    }
}
