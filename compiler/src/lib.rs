//! The front and middle of nnbake: **file → graph → passes → placement → plan**.
//!
//! Everything here serves nnbake's other crates and changes without notice. Use `nnbake` for the
//! macro, or `nnbake-codegen` in a build script.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod compose;
mod error;
mod limits;
mod options;
mod text_file;

pub mod eval;
pub mod extension;
pub mod formulas;
pub mod import;
pub mod ir;
pub mod passes;
pub mod placement;
pub mod plan;

pub use error::{Error, Result};
pub use options::{Optimize, Options, Placement};
