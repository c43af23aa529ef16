//! Where tensors are during a run, and checked access to them.

use core::marker::PhantomData;
use core::mem::take;
use core::slice;

use bytemuck::Pod;

/// The alignment of the arena and the constants: a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// Bytes that are aligned like an `A`.
#[repr(C)]
pub struct Aligned<const N: usize, A>(pub [u8; N], pub [A; 0]);

/// Has the [`ALIGNMENT`] that is fastest for vectors.
#[repr(align(64))]
pub struct CacheLine;

/// Has all the alignment that a microcontroller needs.
#[repr(align(8))]
pub struct DoubleWord;

/// Stops a program whose descriptors do not fit its memory, which only a bug in the compiler
/// causes. A microcontroller traps, since a panic would bring in the code that formats its message.
#[cold]
#[cfg_attr(not(target_os = "none"), track_caller)]
pub(crate) fn fault() -> ! {
    #[cfg(all(target_os = "none", target_arch = "arm"))]
    // SAFETY: the instruction is permanently undefined, so it raises an exception.
    unsafe {
        core::arch::asm!("udf #0", options(noreturn, nomem, nostack))
    }
    #[cfg(all(target_os = "none", target_arch = "riscv32"))]
    // SAFETY: the instruction is permanently undefined, so it raises an exception.
    unsafe {
        core::arch::asm!("unimp", options(noreturn, nomem, nostack))
    }
    #[cfg(not(all(target_os = "none", any(target_arch = "arm", target_arch = "riscv32"))))]
    panic!("a step of the model does not fit its memory")
}

/// An assertion that ends in a [`fault`].
#[inline(always)]
#[cfg_attr(not(target_os = "none"), track_caller)]
pub(crate) fn require(condition: bool) {
    if !condition {
        fault();
    }
}

/// An `unwrap` that ends in a [`fault`].
#[inline(always)]
#[cfg_attr(not(target_os = "none"), track_caller)]
pub(crate) fn required<T>(value: Option<T>) -> T {
    let Some(value) = value else { fault() };
    value
}

/// Where a tensor starts, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In the model's working memory.
    Arena(usize),
    /// In the read-only weights.
    Constant(usize),
    /// In the caller's own slice for input `index`, which saves a copy and may be unaligned. A run
    /// in place has no such slices and finds the input at offset `arena`.
    #[allow(missing_docs)]
    Borrowed { index: usize, arena: usize },
}

impl Place {
    /// So many bytes further on. It is not for a borrowed input.
    pub(crate) fn after(self, bytes: usize) -> Self {
        match self {
            Self::Arena(offset) => Self::Arena(offset + bytes),
            Self::Constant(offset) => Self::Constant(offset + bytes),
            Self::Borrowed { .. } => fault(),
        }
    }
}

/// A table among the constants.
#[derive(Clone, Copy, Debug)]
pub struct Entries {
    /// In bytes.
    pub offset: usize,
    /// The number of entries.
    pub len: usize,
}

/// Everything that one run reads and writes.
///
/// Kernels ask for each operand's whole extent once, then work through pointers. Any bytes are
/// valid elements, so a wrong descriptor gives wrong numbers or stops the run, but stays inside
/// these slices.
pub struct Memory<'a> {
    // A pointer rather than a slice, because a kernel reads and writes the arena at once.
    arena: *mut u8,
    arena_len: usize,
    constants: &'a [u8],
    inputs: &'a [&'a [u8]],
    exclusive: PhantomData<&'a mut [u8]>,
}

impl<'a> Memory<'a> {
    /// `inputs` is empty for a run in place.
    pub fn new(arena: &'a mut [u8], constants: &'a [u8], inputs: &'a [&'a [u8]]) -> Self {
        Self {
            arena_len: arena.len(),
            arena: arena.as_mut_ptr(),
            constants,
            inputs,
            exclusive: PhantomData,
        }
    }

    /// All of the arena, between two steps.
    pub fn arena(&mut self) -> &[u8] {
        self.split(0, self.arena_len).0
    }

    /// A pointer to `len` readable bytes.
    // A copy in each kernel would cost a microcontroller's flash, and save it next to no time.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn source(&self, place: Place, len: usize) -> *const u8 {
        match place {
            Place::Constant(offset) => elements::<u8>(self.constants, offset, len).as_ptr(),
            Place::Borrowed { index, .. } if index < self.inputs.len() => {
                elements::<u8>(self.inputs[index], 0, len).as_ptr()
            }
            Place::Arena(offset) | Place::Borrowed { arena: offset, .. } => {
                self.target(offset, len)
            }
        }
    }

    /// A pointer to `len` writable bytes of the arena.
    #[inline]
    pub(crate) fn target(&self, offset: usize, len: usize) -> *mut u8 {
        require(offset <= self.arena_len && len <= self.arena_len - offset);
        self.arena.wrapping_add(offset)
    }

    /// A pointer to `len` readable elements.
    pub(crate) fn aligned_source<T>(&self, place: Place, len: usize) -> *const T {
        let bytes = len.saturating_mul(size_of::<T>());
        let pointer = self.source(place, bytes).cast::<T>();
        require(pointer.addr().is_multiple_of(align_of::<T>()));
        pointer
    }

    /// A pointer to `len` writable elements of the arena.
    pub(crate) fn aligned_target<T>(&self, offset: usize, len: usize) -> *mut T {
        self.aligned_source::<T>(Place::Arena(offset), len)
            .cast_mut()
    }

    /// A table among the constants.
    pub(crate) fn table<T: Pod>(&self, offset: usize, len: usize) -> &'a [T] {
        elements(self.constants, offset, len)
    }

    /// The given bytes of the arena for writing, and all else for reading. Each part is an offset
    /// and a length, and they ascend.
    #[inline]
    pub fn lend<const N: usize>(
        &mut self,
        parts: [(usize, usize); N],
    ) -> ([&mut [u8]; N], Operands<'_, N>) {
        // SAFETY: `new` took these bytes for `'a`, and `&mut self` keeps kernels away from them.
        let mut rest = unsafe { slice::from_raw_parts_mut(self.arena, self.arena_len) };
        let mut rest_offset = 0;
        let mut before = [Region::EMPTY; N];
        let mut index = 0;
        let lent = parts.map(|(offset, len)| {
            let gap_len = offset.wrapping_sub(rest_offset);
            let (gap, from_part) = required(take(&mut rest).split_at_mut_checked(gap_len));
            let (part, after_part) = required(from_part.split_at_mut_checked(len));
            *required(before.get_mut(index)) = Region {
                offset: rest_offset,
                bytes: gap,
            };
            index += 1;
            rest_offset = offset + len;
            rest = after_part;
            part
        });
        let operands = Operands {
            before,
            after: Region {
                offset: rest_offset,
                bytes: rest,
            },
            constants: self.constants,
            inputs: self.inputs,
        };
        (lent, operands)
    }

    /// The `len` elements at `offset` for writing, and all else for reading.
    #[inline]
    pub(crate) fn split<T: Pod>(&mut self, offset: usize, len: usize) -> (&mut [T], Operands<'_>) {
        let ([output], operands) = self.lend([(offset, len.saturating_mul(size_of::<T>()))]);
        let output = required(bytemuck::try_cast_slice_mut(output).ok());
        (output, operands)
    }

    /// `split` for two parts, in either order. Each is an offset and a number of elements.
    #[inline]
    pub(crate) fn split_two<T: Pod>(
        &mut self,
        parts: [(usize, usize); 2],
    ) -> ([&mut [T]; 2], Operands<'_, 2>) {
        let [first, second] =
            parts.map(|(offset, len)| (offset, len.saturating_mul(size_of::<T>())));
        let is_ascending = first.0 <= second.0;
        let ascending = if is_ascending {
            [first, second]
        } else {
            [second, first]
        };
        let (lent, operands) = self.lend(ascending);
        let [low, high] = lent.map(|part| required(bytemuck::try_cast_slice_mut(part).ok()));
        (
            if is_ascending {
                [low, high]
            } else {
                [high, low]
            },
            operands,
        )
    }

    /// `split` for generated loops, whose bounds checks vanish when lengths are constant.
    #[inline]
    pub fn output<T: Pod, const N: usize>(&mut self, offset: usize) -> (&mut [T; N], Operands<'_>) {
        let (output, operands) = self.split::<u8>(offset, size_of::<[T; N]>());
        let output = required(bytemuck::try_from_bytes_mut(output).ok());
        (output, operands)
    }
}

/// Some consecutive bytes of the arena.
#[derive(Clone, Copy)]
struct Region<'a> {
    offset: usize,
    bytes: &'a [u8],
}

impl Region<'_> {
    const EMPTY: Self = Self {
        offset: 0,
        bytes: &[],
    };
}

/// All memory but a step's outputs, for reading.
pub struct Operands<'a, const OUTPUTS: usize = 1> {
    /// The arena before each output, back to the previous one.
    before: [Region<'a>; OUTPUTS],
    /// The arena after the last output.
    after: Region<'a>,
    constants: &'a [u8],
    inputs: &'a [&'a [u8]],
}

impl<'a, const OUTPUTS: usize> Operands<'a, OUTPUTS> {
    /// The `N` elements at `place`.
    #[inline]
    pub fn array<T: Pod, const N: usize>(&self, place: Place) -> &'a [T; N] {
        required(self.get(place, N).first_chunk())
    }

    /// The `len` elements at `place`. A borrowed input is only sure to be aligned for bytes.
    #[inline]
    pub(crate) fn get<T: Pod>(&self, place: Place, len: usize) -> &'a [T] {
        match place {
            Place::Constant(offset) => elements(self.constants, offset, len),
            Place::Borrowed { index, .. } if index < self.inputs.len() => {
                elements(self.inputs[index], 0, len)
            }
            Place::Arena(offset) | Place::Borrowed { arena: offset, .. } => {
                let ends_later = |region: &&Region<'_>| offset < region.offset + region.bytes.len();
                let region = self.before.iter().find(ends_later).unwrap_or(&self.after);
                elements(region.bytes, offset.wrapping_sub(region.offset), len)
            }
        }
    }
}

/// The `len` elements from byte `offset` on.
#[inline]
pub(crate) fn elements<T: Pod>(bytes: &[u8], offset: usize, len: usize) -> &[T] {
    let bytes = bytes
        .get(offset..)
        .and_then(|rest| rest.get(..len.saturating_mul(size_of::<T>())));
    required(bytemuck::try_cast_slice(required(bytes)).ok())
}
