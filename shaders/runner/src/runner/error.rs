//! The errors of a `GpuModel`.

use std::fmt;

/// Why a `GpuModel` could not be made or run.
///
/// ```
/// # use nnbake_gpu::GpuError;
/// fn should_fall_back_to_cpu(error: &GpuError) -> bool {
///     matches!(error, GpuError::NoAdapter(_) | GpuError::Device(_))
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuError {
    /// This system has no GPU with WebGPU's default limits for compute. A software adapter counts
    /// only with `NNBAKE_SOFTWARE_ADAPTER=1`.
    NoAdapter(String),
    /// The device is lost, is out of memory, refused a command or did not finish a run. Make a new
    /// model.
    Device(String),
    /// The call needs every layer on the GPU, and some are placed on the CPU. So are the sizes of a
    /// state with a range, if a layer can fail.
    MixedDevices,
    /// The call does not fit the model or its state.
    Usage(String),
    /// The model refused its input.
    Model(nnbake_runtime::Error),
}

impl fmt::Display for GpuError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAdapter(why) => write!(f, "there is no suitable GPU: {why}"),
            Self::Device(why) => write!(f, "the GPU failed: {why}"),
            Self::MixedDevices => {
                f.write_str("some layers or the sizes of a state are on the CPU, so the run cannot be left to the GPU")
            }
            Self::Usage(why) => f.write_str(why),
            Self::Model(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for GpuError {}

impl From<nnbake_runtime::Error> for GpuError {
    fn from(error: nnbake_runtime::Error) -> Self {
        Self::Model(error)
    }
}

pub(super) fn device_lost() -> GpuError {
    GpuError::Device("the device is lost".to_owned())
}
