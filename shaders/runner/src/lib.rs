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

/// This crate's `src` folder.
#[cfg(feature = "source")]
#[doc(hidden)]
pub static SOURCE: include_dir::Dir<'static> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");
