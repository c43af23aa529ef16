//! The compiler's side of each kernel, a file for each: when it applies, what it needs, and how it
//! packs its weights.

mod aliasing;
mod kernel;
mod numbers;
mod packer;

pub mod common;
pub mod compact;
pub mod vector;

pub use aliasing::{Aliasing, Enclosure};
pub use kernel::{Kernel, Needs, Scope, Selector, Site, Update};
pub use packer::Packer;
