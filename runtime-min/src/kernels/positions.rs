//! Finds the elements that are not 0.

use crate::memory::{Memory, Place};

/// The positions of the first `count` bytes that are not 0, and then zeros.
#[derive(Clone, Copy, Debug)]
pub struct Positions {
    /// The bytes.
    pub flags: Place,
    /// Their number.
    pub len: usize,
    /// An arena offset.
    pub output: usize,
    /// The number of positions.
    pub count: usize,
}

/// Runs a [`Positions`].
pub fn positions(layer: &Positions, memory: &mut Memory<'_>) {
    let (output, operands) = memory.split::<u32>(layer.output, layer.count);
    let mut found = 0;
    for (&flag, position) in operands.get::<u8>(layer.flags, layer.len).iter().zip(0..) {
        let Some(slot) = output.get_mut(found) else {
            return;
        };
        // Writing every position spares a branch that no CPU could predict.
        *slot = position;
        found += usize::from(flag != 0);
    }
    output[found..].fill(0);
}
