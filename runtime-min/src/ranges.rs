//! What generated code calls for sizes that arrive at run time.

#![allow(missing_docs, reason = "the structs explain their fields")]

pub use core::cmp::{max, min};

use bytemuck::Pod;

use crate::Error;
use crate::memory::{Memory, Place, required};

/// The sizes that a dimension may have: every `step`th from `least` to `greatest`.
pub struct Range {
    pub name: &'static str,
    pub least: usize,
    pub greatest: usize,
    pub step: usize,
}

impl Range {
    /// `kept` is the size that the model's state has for it, if that has one.
    pub fn check(&self, found: usize, kept: Option<i64>) -> Result<i64, Error> {
        let Self {
            name,
            least,
            greatest,
            step,
        } = *self;
        if !(least..=greatest).contains(&found) || (found - least).checked_rem(step) != Some(0) {
            return Err(Error::Dimension {
                name,
                found,
                least,
                greatest,
                step,
            });
        }
        match kept.map(size) {
            Some(expected) if expected != found => Err(Error::StateSize {
                name,
                expected,
                found,
            }),
            _ => Ok(found as i64),
        }
    }
}

/// A formula that the compiler has shown or required not to be negative.
#[inline(always)]
pub fn size(formula: i64) -> usize {
    formula as usize
}

pub fn require(margin: i64, layer: &'static str, reason: &'static str) -> Result<(), Error> {
    if margin < 0 {
        return Err(Error::Operator {
            operator: "sizes",
            layer,
            reason,
        });
    }
    Ok(())
}

/// Copies an `i32` that is a size, and returns it.
pub fn measure(input: Place, output: usize, memory: &mut Memory<'_>) -> i64 {
    let ([copy], operands) = memory.output::<i32, 1>(output);
    [*copy] = *operands.array(input);
    (*copy).into()
}

pub fn check_lengths(inputs: &[&[u8]], lengths: &[usize]) -> Result<(), Error> {
    for (index, (input, &expected)) in inputs.iter().zip(lengths).enumerate() {
        let found = input.len();
        if found != expected {
            return Err(Error::InputLength {
                index,
                expected,
                found,
            });
        }
    }
    Ok(())
}

/// What the last run has [kept](keep_size) at an offset, or `None` after a reset.
pub fn kept_size(arena: &[u8], offset: usize) -> Option<i64> {
    let bytes = required(arena.get(offset..).and_then(<[u8]>::first_chunk));
    u32::from_le_bytes(*bytes).checked_sub(1).map(i64::from)
}

/// Stores 1 more, so that zero bytes stand for no size.
pub fn keep_size(offset: usize, size: i64, memory: &mut Memory<'_>) {
    *memory.output(offset).0 = (size as u32 + 1).to_le_bytes();
}

#[inline]
pub fn bytes_of<T: Pod>(tensor: &[T]) -> &[u8] {
    required(bytemuck::try_cast_slice(tensor).ok())
}
