//! The part of nnbake that ships in a user's program: `no_std`, and it never allocates.
//!
//! Depend on the `nnbake` crate instead, which re-exports what is meant for people. The hidden
//! modules are called by generated code and change without notice.

#![no_std]

#[cfg(feature = "std")]
extern crate alloc;
#[cfg(any(all(feature = "std", arm_vectors), feature = "rayon"))]
extern crate std;

#[cfg(target_endian = "big")]
compile_error!("nnbake packs weights in little-endian order, and this target is big-endian");

/// Repeats a statement for each index below a constant of at most 8, or for those of a longer list.
/// LLVM leaves long loops rolled, and an array that a loop indexes cannot stay in registers.
macro_rules! unrolled {
    // Each copy takes time to check, even one that is never compiled.
    ($index:ident < 2 => $body:expr) => { unrolled!($index in [0, 1] => $body) };
    ($index:ident < 3 => $body:expr) => { unrolled!($index in [0, 1, 2] => $body) };
    ($index:ident < 4 => $body:expr) => { unrolled!($index in [0, 1, 2, 3] => $body) };
    ($index:ident in [$($value:literal),*] => $body:expr) => {{
        $(let $index: usize = $value; $body;)*
    }};
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!($index in [0, 1, 2, 3, 4, 5, 6, 7] < $count => $body)
    };
    ($index:ident in [$($value:literal),*] < $count:expr => $body:expr) => {{
        const { assert!($count <= [$($value),*].len()) };
        $(if const { $value < $count } {
            // The remainder keeps the copies that are never compiled in bounds for the lints.
            let $index: usize = $value % ($count);
            $body;
        })*
    }};
}

/// The same for the panels of a tile, which are at most 4.
macro_rules! each_panel {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!($index in [0, 1, 2, 3] < $count => $body)
    };
}

mod error;
mod extension;
mod raw;
mod state;
mod steps;
mod tensor;
mod threads;
mod weights;

#[doc(hidden)]
pub mod architecture;
#[doc(hidden)]
pub mod kernels;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod missing_simd;
#[doc(hidden)]
pub mod ranges;
#[doc(hidden)]
pub mod scalar;
#[doc(hidden)]
pub mod simd;
#[doc(hidden)]
pub mod support;

pub use error::Error;
pub use raw::RawModel;
pub use state::{Resumed, State};
pub use steps::Steps;
pub use tensor::{ElementType, Quantization, Quantized, TensorInfo};

/// This crate's files, which the command-line program copies.
#[cfg(feature = "source")]
#[doc(hidden)]
pub mod source {
    pub static SRC: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");
    pub const BUILD_SCRIPT: &str = include_str!("../build.rs");
    pub const MANIFEST: &str = include_str!("../Cargo.toml");
}
