//! Compiles a TFLite or ONNX model into Rust while your program builds. The code is typed,
//! `no_std`, and never allocates. A TFLite model's integer results are those of TFLite Micro, bit
//! for bit.
//!
//! ```
//! nnbake::include_model!(mod digits = "fixtures/models/digits/model.tflite");
//!
//! # fn main() -> Result<(), nnbake::Error> {
//! // An 8 by 8 picture of an upright stroke.
//! let picture: [f32; 64] = core::array::from_fn(|i| if matches!(i % 8, 3 | 4) { 1.0 } else { 0.0 });
//! let mut pixels = [0_i8; 64];
//! digits::INPUTS[0].quantize(&picture, &mut pixels)?;
//!
//! let mut model = digits::Model::boxed();
//! let scores: &[i8; 10] = model.run(&pixels);
//! assert_eq!((0..10).max_by_key(|&digit| scores[digit]), Some(1));
//! # Ok(())
//! # }
//! ```
//!
//! [`include_model!`] describes the generated module. To compile from a build script instead, use
//! the crate `nnbake-codegen`. Firmware turns off the default feature `std`.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "gpu")]
#[doc(hidden)]
pub use nnbake_gpu as __gpu;
#[cfg(feature = "gpu")]
pub use nnbake_gpu::{GpuError, Submission, WaitType};
pub use nnbake_runtime::{
    ElementType, Error, Quantization, Quantized, RawModel, Resumed, State, Steps, TensorInfo,
};
#[doc(hidden)]
pub use {nnbake_macros::compile_model as __compile_model, nnbake_runtime as __runtime};

/// What generated code with a `GpuModel` starts with.
#[cfg(feature = "gpu")]
#[doc(hidden)]
#[macro_export]
macro_rules! __import_gpu {
    () => {
        use $crate::__gpu as gpu;
    };
}

/// A build script may have the feature `gpu` where this crate lacks it.
#[cfg(not(feature = "gpu"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __import_gpu {
    () => {
        ::core::compile_error!(
            "the option `gpu` needs the feature `gpu` of `nnbake`, not only that of `nnbake-codegen`"
        );
    };
}

/// Sharing a device, buffers and an encoder with a program that uses wgpu 31.
#[cfg(feature = "wgpu31")]
pub mod wgpu31 {
    pub use nnbake_gpu::{Interop, wgpu};
}

/// Compiles a `.tflite`, `.onnx` or `.nnb` file into a module.
///
/// ```
/// nnbake::include_model!(
///     /// Scores four samples at a time.
///     pub mod heads = "fixtures/models/two_heads/model.tflite",
///     input_shapes = [[4, 1], [4, 12]],
/// );
///
/// # fn main() {
/// let mut model = heads::Model::boxed();
/// let outputs = model.run(&[0.0; 4], &[0.5; 48]);
/// assert_eq!((outputs.scores.len(), outputs.embedding.len()), (16, 32));
/// # }
/// ```
///
/// A relative path starts at the folder of the calling crate's `Cargo.toml`. Editing the model
/// rebuilds the crate.
///
#[doc = nnbake_macros::options_table!()]
///
/// The module holds:
///
/// | Item | Meaning |
/// | --- | --- |
/// | `Model` | The working memory. It is `Send`, and implements [`RawModel`] and `Default`. [`State`] shares it. |
/// | `Model::boxed()` | With `std`: makes one of any size on the heap, without passing through the stack. |
/// | `Model::new()` | A `const fn` that gives all zero bytes, for a `static`. A large model overflows the stack. |
/// | `model.run(&a, &b)` | Takes a flat array per input. Returns one, or `Outputs` with a field for each. |
/// | `model.input_mut()` | The input's buffer inside the model. For several, `inputs_mut()` gives `Inputs`. |
/// | `model.run_in_place()` | Runs on what was written there, and may overwrite it. |
/// | `model.run_in_steps()` | The same as [`Steps`], which lets the caller do other work after each step. |
/// | `model.reset()` | Restores the state that a recurrent or streaming model carries from run to run. |
/// | `Dimensions` | With a range in `dimensions`: the sizes of one run. |
/// | `INPUTS`, `OUTPUTS` | Slices of [`TensorInfo`]. |
/// | `Weights` | With `weights = "external"`: checked bytes, which `run` takes before its inputs. |
/// | `GpuModel` | With `gpu`: `new`, `run`, `submit`, `outputs`, their async forms, `reset` and `set_wait_type`. |
///
/// With a range, `run` takes a `Dimensions` and then slices, and gives slices. Such a model has no
/// `RawModel`, `input_mut`, `run_in_place` or `run_in_steps`.
///
/// `run` returns a `Result` if the model has a range, an extension's operator, an index that arrives
/// at run time, a loop that depends on the data, or a branch that does not fit its inputs.
///
/// A warning about the model comes as a deprecation. `#[allow(deprecated)]` before `mod` silences
/// it.
#[macro_export]
macro_rules! include_model {
    ($($arguments:tt)*) => {
        $crate::__runtime::__with_target! { $crate $($arguments)* }
    };
}
