//! A model's state apart from its working memory, so that several models can share that.

use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::slice;

use crate::Error;
use crate::memory::required;
use crate::support::copy;

/// What a generated `Model` keeps from one run to the next. The rest of it is *scratch*, which
/// [`resume`](Self::resume) borrows from the caller, so models that never run at once can share it.
///
/// It is all zero bytes at first, and has no bytes for a model without state.
pub struct State<M: Arena>(M::Kept);

impl<M: Arena> State<M> {
    /// How much scratch the model needs, at any alignment.
    pub const SCRATCH_BYTES: usize = size_of::<M>() + align_of::<M>() - 1;

    /// The state of a new model.
    #[must_use]
    pub const fn new() -> Self {
        Self(M::NOTHING_KEPT)
    }

    /// Makes the model in `scratch`, with this state. Dropping the result brings the state back here.
    ///
    /// # Errors
    ///
    /// If `scratch` is shorter than [`SCRATCH_BYTES`](Self::SCRATCH_BYTES).
    pub fn resume<'a>(
        &'a mut self,
        scratch: &'a mut [MaybeUninit<u8>],
    ) -> Result<Resumed<'a, M>, Error> {
        // The length decides alone, so that a program does not start to fail when its linker moves things.
        if scratch.len() < Self::SCRATCH_BYTES {
            return Err(Error::ScratchLength {
                expected: Self::SCRATCH_BYTES,
                found: scratch.len(),
            });
        }
        let gap = scratch.as_ptr().addr().wrapping_neg() % align_of::<M>();
        let start = scratch.as_mut_ptr().wrapping_add(gap).cast::<M>();
        // SAFETY: `SCRATCH_BYTES` has room for the gap and a model, `start` is aligned, and zero bytes are a
        // model, as any are.
        let model = unsafe {
            start.write_bytes(0, 1);
            &mut *start
        };
        let mut resumed = Resumed { model, state: self };
        resumed.each_part(|kept, in_model| copy(kept, in_model));
        Ok(resumed)
    }
}

impl<M: Arena> Default for State<M> {
    fn default() -> Self {
        Self::new()
    }
}

/// A `Model` in borrowed scratch, from [`State::resume`]. It has all of the model's methods.
pub struct Resumed<'a, M: Arena> {
    model: &'a mut M,
    state: &'a mut State<M>,
}

impl<M: Arena> Resumed<'_, M> {
    /// Visits the bytes of each part of the state, and those that the part has in the model.
    fn each_part(&mut self, visit: impl Fn(&mut [u8], &mut [u8])) {
        let start = (&raw mut *self.model).cast::<u8>();
        // SAFETY: a model is nothing but bytes.
        let arena = unsafe { slice::from_raw_parts_mut(start, size_of::<M>()) };
        let mut rest = self.state.0.as_mut();
        for &[offset, len] in M::KEPT_PARTS {
            let (kept, after) = required(rest.split_at_mut_checked(len));
            visit(kept, required(arena.get_mut(offset..offset + len)));
            rest = after;
        }
    }
}

impl<M: Arena> Drop for Resumed<'_, M> {
    fn drop(&mut self) {
        self.each_part(|kept, in_model| copy(in_model, kept));
    }
}

impl<M: Arena> Deref for Resumed<'_, M> {
    type Target = M;

    fn deref(&self) -> &M {
        self.model
    }
}

impl<M: Arena> DerefMut for Resumed<'_, M> {
    fn deref_mut(&mut self) -> &mut M {
        self.model
    }
}

/// A generated `Model`.
///
/// # Safety
///
/// The type has no padding, and any bytes are a value of it.
#[doc(hidden)]
pub unsafe trait Arena {
    /// An array with the bytes of all of [`Self::KEPT_PARTS`].
    type Kept: AsMut<[u8]>;
    const NOTHING_KEPT: Self::Kept;
    /// The offset and the length of each part that outlasts a run.
    const KEPT_PARTS: &'static [[usize; 2]];
}

/// Implements [`Arena`] for a struct whose only field is `arena: Aligned<N, A>`. It is a macro because
/// generated code holds no `unsafe`.
#[doc(hidden)]
#[macro_export]
macro_rules! __kept_parts {
    ($model:ident, [$([$offset:literal, $len:literal]),*]) => {
        // SAFETY: the constant below compiles only if the struct is nothing but its array of bytes.
        #[allow(clippy::pedantic)]
        unsafe impl $crate::support::Arena for $model {
            type Kept = [u8; 0 $(+ $len)*];
            const NOTHING_KEPT: Self::Kept = [0; _];
            const KEPT_PARTS: &'static [[usize; 2]] = &[$([$offset, $len]),*];
        }
        const _: () = $crate::support::assert_only_bytes(|arena| $model { arena });
    };
}

pub use crate::__kept_parts as kept_parts;

/// Takes a function that makes an `M` of an arena, and checks that nothing else is in there.
pub const fn assert_only_bytes<const N: usize, A, M>(_: fn(crate::memory::Aligned<N, A>) -> M) {
    assert!(size_of::<M>() == N);
}
