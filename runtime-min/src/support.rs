//! The glue between a generated `Model` and its steps. It lives here, and is not generic where
//! that can be avoided, so that it is optimized even when the user's crate is not.

use bytemuck::Pod;

use crate::architecture::{belongs_to_any, strip_prefix};
use crate::memory::{Memory, Place, elements, required};
use crate::{Error, TensorInfo};

pub use crate::memory::{Aligned, CacheLine, DoubleWord};
pub use crate::state::{Arena, assert_only_bytes, kept_parts};
pub use crate::steps::StepCode;
pub use crate::weights::{check_weights, checksum, in_section, link_weights};

include!(concat!(env!("OUT_DIR"), "/target.rs"));

/// Whether this crate's target has this architecture, which is a triple up to its first dash.
pub const fn is_built_for(architecture: &str) -> bool {
    let is_named = matches!(strip_prefix(architecture, NAMED_ARCHITECTURE), Some([]));
    is_named || belongs_to_any(architecture, FAMILIES)
}

/// All of a model that is the same for every instance.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    /// The weights and tables.
    pub constants: &'a [u8],
    /// The model's `INPUTS`.
    pub inputs: &'static [TensorInfo],
    /// The model's `OUTPUTS`.
    pub outputs: &'static [TensorInfo],
    /// Where each input goes.
    pub input_places: &'static [Place],
    /// Where each output is after a run.
    pub output_places: &'static [Place],
}

impl<'a> Program<'a> {
    /// Copies in the inputs that the steps expect in the arena. `inputs` is empty for a run in
    /// place.
    pub fn start(&self, arena: &'a mut [u8], inputs: &'a [&'a [u8]]) -> Memory<'a> {
        for (input, &place) in inputs.iter().zip(self.input_places) {
            if let Place::Arena(offset) = place {
                copy(input, required(arena.get_mut(offset..)));
            }
        }
        Memory::new(arena, self.constants, inputs)
    }

    /// Copies the outputs of a raw run to the caller's slices.
    pub fn copy_outputs(&self, arena: &'a [u8], outputs: &mut [&mut [u8]]) {
        for (index, output) in outputs.iter_mut().enumerate() {
            copy(self.output_bytes(arena, index), output);
        }
    }

    /// Input `index`, for filling in place. `rest` is the arena from offset `start` on, and both
    /// are moved past the input.
    pub fn take_input<T: Pod, const N: usize>(
        &self,
        index: usize,
        (start, rest): &mut (usize, &'a mut [u8]),
    ) -> &'a mut [T; N] {
        let offset = match *required(self.input_places.get(index)) {
            Place::Arena(offset) | Place::Constant(offset) => offset,
            Place::Borrowed { arena, .. } => arena,
        };
        let from_input = required(core::mem::take(rest).get_mut(offset - *start..));
        let (input, after) = required(from_input.split_at_mut_checked(size_of::<[T; N]>()));
        *start = offset + input.len();
        *rest = after;
        required(bytemuck::try_from_bytes_mut(input).ok())
    }

    /// Output `index` after a run.
    pub fn output<T: Pod, const N: usize>(&self, arena: &'a [u8], index: usize) -> &'a [T; N] {
        required(bytemuck::try_from_bytes(self.output_bytes(arena, index)).ok())
    }

    /// The first `bytes` of output `index` after a run, which is all of it in a model with ranges.
    pub fn output_slice<T: Pod>(&self, arena: &'a [u8], index: usize, bytes: usize) -> &'a [T] {
        elements(self.output_bytes(arena, index), 0, bytes / size_of::<T>())
    }

    fn output_bytes(&self, arena: &'a [u8], index: usize) -> &'a [u8] {
        let (bytes, offset) = match *required(self.output_places.get(index)) {
            Place::Constant(offset) => (self.constants, offset),
            Place::Arena(offset) | Place::Borrowed { arena: offset, .. } => (arena, offset),
        };
        elements(bytes, offset, required(self.outputs.get(index)).byte_len())
    }

    /// Checks the counts and lengths of a raw run.
    pub fn check(&self, inputs: &[&[u8]], outputs: &[&mut [u8]]) -> Result<(), Error> {
        if inputs.len() != self.inputs.len() {
            return Err(Error::InputCount {
                expected: self.inputs.len(),
                found: inputs.len(),
            });
        }
        if outputs.len() != self.outputs.len() {
            return Err(Error::OutputCount {
                expected: self.outputs.len(),
                found: outputs.len(),
            });
        }
        if let Some((index, expected, found)) = wrong_length(self.inputs, inputs) {
            return Err(Error::InputLength {
                index,
                expected,
                found,
            });
        }
        if let Some((index, expected, found)) = wrong_length(self.outputs, outputs) {
            return Err(Error::OutputLength {
                index,
                expected,
                found,
            });
        }
        Ok(())
    }
}

/// Fills the start of `to`. Unlike `copy_from_slice`, it has no way to panic.
pub(crate) fn copy(from: &[u8], to: &mut [u8]) {
    let to = required(to.get_mut(..from.len()));
    // SAFETY: both have this length, and a unique borrow overlaps no other.
    unsafe {
        to.as_mut_ptr()
            .copy_from_nonoverlapping(from.as_ptr(), from.len())
    };
}

/// The index, the expected length and the actual length of the first tensor where they differ.
fn wrong_length(
    infos: &[TensorInfo],
    tensors: &[impl AsRef<[u8]>],
) -> Option<(usize, usize, usize)> {
    let lengths = infos.iter().zip(tensors).enumerate();
    lengths
        .map(|(index, (info, tensor))| (index, info.byte_len(), tensor.as_ref().len()))
        .find(|(_, expected, found)| expected != found)
}

/// A typed input as bytes.
#[inline]
pub fn bytes_of<T: Pod, const N: usize>(tensor: &[T; N]) -> &[u8] {
    bytemuck::bytes_of(tensor)
}

#[cfg(feature = "std")]
pub use alloc::boxed::Box;

/// A new model on the heap.
#[cfg(feature = "std")]
pub fn boxed<M: Arena>() -> Box<M> {
    // SAFETY: any bytes are a value of an `Arena`.
    unsafe { Box::new_zeroed().assume_init() }
}

/// Adds `boxed()` to a model. This is a macro of the runtime because `cfg(feature)` in generated code
/// would read the user's features.
#[cfg(feature = "std")]
#[doc(hidden)]
#[macro_export]
macro_rules! __boxed_constructor {
    ($model:ident) => {
        impl $model {
            /// Makes a model on the heap, without passing through the stack.
            #[allow(dead_code)]
            #[must_use]
            pub fn boxed() -> $crate::support::Box<Self> {
                $crate::support::boxed()
            }
        }
    };
}

/// Without `std` there is no heap, and so no `boxed()`.
#[cfg(not(feature = "std"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __boxed_constructor {
    ($model:ident) => {};
}

pub use crate::__boxed_constructor as boxed_constructor;
