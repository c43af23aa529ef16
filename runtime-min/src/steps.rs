//! A run that its caller takes one step at a time.

use core::ops::Range;

use crate::Error;
use crate::memory::Memory;
use crate::support::Program;

/// A run under way, from a model's `run_in_steps`. Each call of `next` runs one step, and gives the
/// number that `nnbake inspect` shows for it. `T` is what the model's `run` returns.
///
/// If the model has state, dropping a run that has begun runs the remaining steps, so that the state is
/// never left half written.
#[must_use = "nothing runs until `next` or `finish`"]
pub struct Steps<'a, T> {
    program: Program<'a>,
    arena: &'a mut [u8],
    code: StepCode<'a, T>,
    remaining: Range<usize>,
    outcome: Result<(), Error>,
}

/// What generated code gives to [`Steps`].
pub struct StepCode<'a, T> {
    /// The number of steps.
    pub count: usize,
    /// Whether they write state.
    pub has_state: bool,
    /// Runs the step with an index.
    pub step: fn(usize, &mut Memory<'_>) -> Result<(), Error>,
    /// What the run returns, given the arena after it and its outcome.
    pub result: fn(Program<'a>, &'a [u8], Result<(), Error>) -> T,
}

impl<'a> Program<'a> {
    /// Starts a run on the inputs that are in the arena.
    #[inline]
    pub fn steps<T>(self, arena: &'a mut [u8], code: StepCode<'a, T>) -> Steps<'a, T> {
        Steps {
            program: self,
            arena,
            remaining: 0..code.count,
            code,
            outcome: Ok(()),
        }
    }
}

impl<T> Steps<'_, T> {
    /// Runs the steps that remain, and gives the outputs.
    pub fn finish(mut self) -> T {
        self.by_ref().for_each(drop);
        let arena = core::mem::take(&mut self.arena);
        (self.code.result)(self.program, arena, self.outcome)
    }
}

impl<T> Iterator for Steps<'_, T> {
    type Item = usize;

    /// A step that fails is the last, and [`finish`](Self::finish) gives its error.
    fn next(&mut self) -> Option<usize> {
        let index = self.remaining.next()?;
        let mut memory = Memory::new(self.arena, self.program.constants, &[]);
        self.outcome = (self.code.step)(index, &mut memory);
        if self.outcome.is_err() {
            self.remaining = 0..0;
        }
        Some(index)
    }
}

impl<T> Drop for Steps<'_, T> {
    fn drop(&mut self) {
        if self.code.has_state && self.remaining.start > 0 {
            self.for_each(drop);
        }
    }
}
