//! The sizes of Helium's vectors, which the compiler packs for on any machine.

/// The bytes of a vector.
pub const VECTOR: usize = 16;

/// The channels whose sums a vector holds.
pub const SUMS: usize = 4;

/// The channels that a vector holds as `i16`.
pub const GROUP: usize = 8;
