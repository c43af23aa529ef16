use std::path::{Path, PathBuf};
use std::str::FromStr;

/// What the user may choose. The macro, the builder and the command line each fill in one of these.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The triple to compile for, in place of the host's.
    pub target: Option<String>,
    /// Features to add to the triple's or take from them, such as `-dsp`.
    pub target_features: String,
    /// The shape of every input, in order, in place of the file's.
    pub input_shapes: Option<Vec<Vec<usize>>>,
    /// The entry point to compile, in place of the first.
    pub signature: Option<String>,
    /// In place of the target's default.
    pub optimize: Option<Optimize>,
    /// Manifests of third-party operators.
    pub extensions: Vec<PathBuf>,
    /// The most elements of each output whose size is only known at run time, in order.
    pub output_capacities: Vec<usize>,
    /// Stores `f32` constants as `f16`, and lets the GPU keep tensors so.
    pub precision_loss_allowed: bool,
    /// Also makes shaders, and a model that runs them.
    pub gpu: bool,
    /// Lets 8-bit operators run on the GPU.
    pub quantization_enabled: bool,
    pub placement: Placement,
    /// The performance tables for placement, in place of the built-in ones.
    pub device_profile: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: None,
            target_features: String::new(),
            input_shapes: None,
            signature: None,
            optimize: None,
            extensions: Vec::new(),
            output_capacities: Vec::new(),
            precision_loss_allowed: false,
            gpu: false,
            quantization_enabled: true,
            placement: Placement::default(),
            device_profile: None,
        }
    }
}

impl Options {
    /// The same, with relative paths starting at `folder`.
    pub fn rooted_at(&self, folder: &Path) -> Self {
        let rooted = |path: &PathBuf| folder.join(path);
        let extensions = self.extensions.iter().map(rooted).collect();
        Self {
            extensions,
            device_profile: self.device_profile.as_ref().map(rooted),
            ..self.clone()
        }
    }

    /// Whether an option is set that means nothing without `gpu`.
    pub fn concerns_gpu(&self) -> bool {
        !self.quantization_enabled
            || self.placement != Placement::Gpu
            || self.device_profile.is_some()
    }
}

/// What to favour where speed and memory conflict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimize {
    /// Lets the weights and the arena grow for faster layers. The default, except on bare metal.
    #[default]
    Speed,
    /// Leaves out whatever would make them grow, and searches for the smallest arena.
    Size,
}

impl FromStr for Optimize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "speed" => Ok(Self::Speed),
            "size" => Ok(Self::Size),
            _ => Err(format!("expected \"speed\" or \"size\", found {text:?}")),
        }
    }
}

/// Which layers of a `GpuModel` run on the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// All that can.
    #[default]
    Gpu,
    /// Those that give the least time by the device profile, counting dispatches and transfers.
    Fastest,
    /// Those that give the least energy by the device profile.
    LowestPower,
}

impl FromStr for Placement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "gpu" => Ok(Self::Gpu),
            "fastest" => Ok(Self::Fastest),
            "lowest_power" | "lowest-power" => Ok(Self::LowestPower),
            _ => Err(format!(
                "expected \"gpu\", \"fastest\" or \"lowest_power\", found {text:?}"
            )),
        }
    }
}
