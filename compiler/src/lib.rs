//! The front and middle of nnbake: **file → graph → passes → placement → plan**.
//!
//! Everything here serves nnbake's other crates and changes without notice. Use `nnbake` for the
//! macro, or `nnbake-codegen` in a build script.
//!
//! ```
//! use nnbake_compiler::{eval, ir};
//!
//! let graph = ir::parse("%x: i32[2] = input\n%y: i32[2] = map %x { x0 * 3 }\noutput %y")?;
//! let outputs = eval::evaluate(&graph, &[ir::Data::new(&[1, 2]).bytes()])?;
//! assert_eq!(outputs[0].elements::<i32>(), [3, 6]);
//! # Ok::<(), nnbake_compiler::Error>(())
//! ```

#![doc(hidden)]
#![forbid(unsafe_code)]

// Lets `passes/testing.rs` name this crate as nnbake-codegen does, which includes the file too.
#[cfg(test)]
extern crate self as nnbake_compiler;

/// A `Vec<Size>` of numbers and sizes.
#[macro_export]
macro_rules! sizes {
    ($($size:expr),* $(,)?) => { Vec::from([$($crate::ir::Size::from($size)),*]) };
}

mod compose;
mod error;
mod options;
mod text_file;
mod toml_file;

pub mod eval;
pub mod extension;
pub mod formulas;
pub mod import;
pub mod ir;
pub mod limits;
pub mod nest;
pub mod passes;
#[cfg(feature = "placement")]
pub mod placement;
pub mod plan;
pub mod sensitivity;
pub mod trained;

pub use error::{Error, Result};
pub use options::{Optimize, OptionDefinition, Options, Placement, Setter, Weights};
