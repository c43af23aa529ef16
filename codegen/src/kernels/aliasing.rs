//! Which values have no room of their own in the arena.

use std::collections::{HashMap, HashSet};

use nnbake_compiler::ir::Value;

use crate::program::Pitches;

#[derive(Default)]
pub struct Aliasing {
    /// The results that lie inside another value.
    pub enclosures: HashMap<Value, Enclosure>,
    /// The inputs that steps read straight from the caller's slices.
    pub borrowed: HashSet<Value>,
    /// The ranged borders that are not dense, but have the pitches of their greatest size.
    pub pitched: HashSet<Value>,
}

/// The place of a value inside a larger one: a slice in its source, a part in its concatenation, or
/// an image in its border.
#[derive(Clone, Copy)]
pub struct Enclosure {
    pub whole: Value,
    /// In bytes.
    pub offset: usize,
    /// Present inside a border, where rows do not touch.
    pub pitches: Option<Pitches>,
}
