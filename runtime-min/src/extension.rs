//! What generated code needs around a call to an extension's kernel.

use bytemuck::Pod;

use crate::Error;

/// The place of a call in the model, for its errors.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct ErrorSite {
    pub operator: &'static str,
    pub layer: &'static str,
}

impl ErrorSite {
    /// Turns a kernel's failure into an [`Error`] that names this call.
    pub fn check(self, outcome: Result<(), &'static str>) -> Result<(), Error> {
        outcome.map_err(|reason| Error::Operator {
            operator: self.operator,
            layer: self.layer,
            reason,
        })
    }

    /// Checks that the kernel filled an output of fixed size.
    pub fn check_full(self, count: usize, size: usize) -> Result<(), Error> {
        self.check(if count == size {
            Ok(())
        } else {
            Err("the number of values is not the output's size")
        })
    }

    /// Finishes an output that has a capacity: clears what is unused, and stores the length.
    pub fn close<T: Pod>(
        self,
        count: usize,
        output: &mut [T],
        length: &mut [i32],
    ) -> Result<(), Error> {
        let Some(unused) = output.get_mut(count..) else {
            return self.check(Err("the number of values is beyond the output's capacity"));
        };
        unused.fill(T::zeroed());
        length[0] = count as i32;
        Ok(())
    }
}

/// Bytes of the arena as elements.
#[inline]
pub fn elements_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    bytemuck::cast_slice_mut(bytes)
}

/// Fills `next` with the `last` state, and gives it as the elements that the kernel declares.
#[inline]
pub fn copied_state<'a, Stored: Pod, T: Pod>(
    last: &[Stored],
    next: &'a mut [Stored],
) -> &'a mut [T] {
    next.copy_from_slice(last);
    bytemuck::cast_slice_mut(next)
}
