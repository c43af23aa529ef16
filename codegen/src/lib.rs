//! Compiles a neural network into Rust from a build script.
//!
//! ```no_run
//! // build.rs
//! fn main() -> Result<(), nnbake_codegen::Error> {
//!     nnbake_codegen::Builder::new("models/kws.tflite").compile()
//! }
//! ```
//!
//! The crate then has `mod kws { include!(concat!(env!("OUT_DIR"), "/kws.rs")); }`, with the same
//! items as `nnbake::include_model!` gives. The generated code needs `nnbake` as a dependency.

#![forbid(unsafe_code)]
#![allow(
    clippy::needless_doctest_main,
    reason = "a build script is shown whole"
)]

mod builder;
mod extension_sources;
mod kernels;
mod pack;
mod pipeline;
mod plan;
mod select;
mod slots;
mod weights;

#[doc(hidden)]
pub mod descriptor;
#[doc(hidden)]
pub mod emit;
#[doc(hidden)]
pub mod legalize;
#[doc(hidden)]
pub mod program;
#[doc(hidden)]
pub mod target;
#[doc(hidden)]
pub mod weight_files;

pub use builder::{Builder, Error};
#[doc(inline)]
pub use nnbake_compiler::{Optimize, Placement, Weights};
#[cfg(feature = "gpu")]
#[doc(hidden)]
pub use pipeline::prepare_for_shaders;
