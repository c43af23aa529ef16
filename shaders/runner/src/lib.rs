//! Runs the shaders that nnbake generates, with wgpu.
//!
//! Depend on `nnbake` with its feature `gpu` instead, which re-exports what is meant for people.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod plan;

#[cfg(feature = "runner")]
mod runner;
#[cfg(feature = "runner")]
#[doc(hidden)]
pub use runner::*;
#[cfg(feature = "runner")]
pub use runner::{GpuError, Interop, Submission, WaitType, wgpu};

/// This crate's files, which the command-line program copies.
#[cfg(feature = "source")]
#[doc(hidden)]
pub mod source {
    pub static SRC: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");
    pub const MANIFEST: &str = include_str!("../Cargo.toml");
}
