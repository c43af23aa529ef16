//! The options of a compilation. One table defines them for the macro, the builder and the CLI.

use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Passes the table of options to the macro `$callback`.
///
/// To add an option, add an entry here and a row to docs/guide.md. An entry gives:
///
/// - a doc comment, for the builder's method, `include_model!`'s docs and `--help`;
/// - the name, type and default of a field of [`Options`]. The flag is that name with dashes;
/// - `syntax`: the variant of [`Setter`] that says how users write a value;
/// - `example`: a value as `include_model!` takes it;
/// - `placeholder`: what `--help` calls the value, if the flag takes one;
/// - `builder`: the parameter of the builder's method, and the field's value in terms of it.
#[macro_export]
macro_rules! with_option_table {
    ($callback:ident) => {
        $callback! {
            /// Gives open dimensions a size, or a range of sizes for `run` to choose from, by their
            /// names.
            dimensions: Vec<(String, String)> = Vec::new() => {
                syntax: Ranges,
                example: { "batch": 1, "tokens": 1..=256 },
                placeholder: "NAME=SIZES,..",
                builder: |sizes: &[(&str, &str)]| {
                    sizes.iter().map(|(name, sizes)| (name.to_string(), sizes.to_string())).collect()
                },
            }

            /// The shape of every input, in order. An extent is a number, or a name in `dimensions`.
            /// The default is the file's.
            input_shapes: Option<Vec<Vec<String>>> = None => {
                syntax: Shapes,
                example: [[4, 12], []],
                placeholder: "SHAPES",
                builder: |shapes: &[&[impl ToString]]| {
                    Some(shapes.iter().map(|shape| shape.iter().map(ToString::to_string).collect()).collect())
                },
            }

            /// Makes inputs constants, by their names. A value is one number for every element, or a
            /// list of all elements.
            fixed_inputs: Vec<(String, String)> = Vec::new() => {
                syntax: Values,
                example: { "sr": 16000 },
                placeholder: "NAME=VALUE,..",
                builder: |values: &[(&str, impl std::fmt::Debug)]| {
                    values.iter().map(|(name, value)| (name.to_string(), format!("{value:?}"))).collect()
                },
            }

            /// Ends the model at the tensors with these names. The default is the file's outputs.
            outputs: Vec<String> = Vec::new() => {
                syntax: Names,
                example: ["boxes", "scores"],
                placeholder: "NAMES",
                builder: |names: &[&str]| names.iter().map(|name| name.to_string()).collect(),
            }

            /// Pairs of an input and an output. The `Model` keeps the output as the next run's
            /// input, which starts as zeros. A `*` stands for the same text in both names.
            state: Vec<(String, String)> = Vec::new() => {
                syntax: NamePairs,
                example: { "h": "hn", "past.*": "present.*" },
                placeholder: "INPUT=OUTPUT,..",
                builder: |pairs: &[(&str, &str)]| {
                    pairs.iter().map(|(input, output)| (input.to_string(), output.to_string())).collect()
                },
            }

            /// Takes the integers in place of each float input that the model only quantizes. It is off
            /// by default.
            quantized_inputs: bool = false => {
                syntax: Switch,
                example: true,
                builder: |quantized: bool| quantized,
            }

            /// The entry point to compile. The default is the file's first.
            signature: Option<String> = None => {
                syntax: Text,
                example: "decode",
                placeholder: "KEY",
                builder: |key: impl Into<String>| Some(key.into()),
            }

            /// The triple to compile for, such as `thumbv7em-none-eabihf`. It picks the kernels,
            /// and the code builds only for that architecture. The default is the build's target,
            /// or on the command line this machine.
            target: Option<String> = None => {
                syntax: Text,
                example: "thumbv7em-none-eabihf",
                placeholder: "TRIPLE",
                builder: |triple: impl Into<String>| Some(triple.into()),
            }

            /// Features to add to the target's or remove from them, such as `-dsp` for a
            /// Cortex-M33 without the DSP extension, or `+mve` for a Cortex-M55 with Helium.
            target_features: String = String::new() => {
                syntax: Text,
                example: "-dsp",
                placeholder: "FEATURES",
                builder: |features: impl Into<String>| features.into(),
            }

            /// `speed` lets the weights and the arena grow for faster layers, and `size` does not.
            /// The default is `size` on bare metal, and `speed` elsewhere.
            optimize: Option<Optimize> = None => {
                syntax: Choice(Optimize),
                example: "size",
                placeholder: "GOAL",
                builder: |optimize: Optimize| Some(optimize),
            }

            /// `external` leaves the weights out of the binary, and the program passes their bytes.
            /// The default is `embedded`.
            weights: Weights = Weights::Embedded => {
                syntax: Choice(Weights),
                example: "external",
                placeholder: "PLACE",
                builder: |weights: Weights| weights,
            }

            /// The link section of the weights, such as one in external flash. The default is that of
            /// other read-only data.
            weights_section: Option<String> = None => {
                syntax: Text,
                example: ".qspi",
                placeholder: "SECTION",
                builder: |section: impl Into<String>| Some(section.into()),
            }

            /// The manifests of extensions, which define third-party operators and types.
            extensions: Vec<PathBuf> = Vec::new() => {
                syntax: Paths,
                example: ["mel.toml"],
                placeholder: "MANIFEST",
                builder: |manifests: impl IntoIterator<Item = impl AsRef<Path>>| {
                    manifests.into_iter().map(|path| path.as_ref().to_owned()).collect()
                },
            }

            /// The most elements of each output whose size is only known at run time, in order.
            output_capacities: Vec<usize> = Vec::new() => {
                syntax: Sizes,
                example: [64],
                placeholder: "SIZES",
                builder: |capacities: &[usize]| capacities.to_vec(),
            }

            /// Stores `f32` constants as `f16`, and lets the GPU keep tensors in `f16` too. It is
            /// off by default.
            precision_loss_allowed: bool = false => {
                syntax: Switch,
                example: true,
                builder: |allowed: bool| allowed,
            }

            /// Also makes shaders, and a `GpuModel` that runs them. It is off by default. `nnbake`
            /// needs its feature `gpu` for it, and so does `nnbake-codegen` in a build script.
            gpu: bool = false => {
                syntax: Switch,
                example: true,
                builder: |gpu: bool| gpu,
            }

            /// Whether 8-bit operators may run on the GPU. The default is `true`.
            quantization_enabled: bool = true => {
                syntax: Bool,
                example: false,
                placeholder: "BOOL",
                builder: |enabled: bool| enabled,
            }

            /// Which layers run on the GPU: `gpu` for all that can, which is the default,
            /// `fastest` or `lowest_power`.
            placement: Placement = Placement::Gpu => {
                syntax: Choice(Placement),
                example: "fastest",
                placeholder: "GOAL",
                builder: |placement: Placement| placement,
            }

            /// A file with the performance tables for placement, such as `nnbake calibrate`
            /// prints. The default tables are built in.
            device_profile: Option<PathBuf> = None => {
                syntax: Path,
                example: "laptop.toml",
                placeholder: "FILE",
                builder: |path: impl AsRef<Path>| Some(path.as_ref().to_owned()),
            }
        }
    };
}

/// An entry of the table as data, for the parsers of the macro and of the command line.
pub struct OptionDefinition {
    pub name: &'static str,
    pub setter: Setter,
    /// Empty for a [`Setter::Switch`].
    pub placeholder: &'static str,
    example: &'static str,
    doc_comment: &'static str,
}

impl OptionDefinition {
    /// A value as `include_model!` takes it.
    pub fn example(&self) -> String {
        // `stringify!` puts a space before a colon.
        self.example.replace(" :", ":").replace(" ..= ", "..=")
    }

    /// The doc comment, as one line of Markdown.
    pub fn description(&self) -> &'static str {
        self.doc_comment.trim_start()
    }
}

/// How users write an option's value, with the function that stores such a value.
#[derive(Clone, Copy)]
pub enum Setter {
    /// A `bool` that is off by default. Its flag takes no value.
    Switch(fn(&mut Options, bool)),
    Bool(fn(&mut Options, bool)),
    Text(fn(&mut Options, String)),
    /// The name of a variant of an enum. The error lists the names.
    Choice(fn(&mut Options, &str) -> Result<(), String>),
    Path(fn(&mut Options, PathBuf)),
    Paths(fn(&mut Options, Vec<PathBuf>)),
    Sizes(fn(&mut Options, Vec<usize>)),
    /// Each extent is the text of a number, or a name.
    Shapes(fn(&mut Options, Vec<Vec<String>>)),
    /// For each name, the text of a size or of a range of sizes.
    Ranges(fn(&mut Options, Vec<(String, String)>)),
    Names(fn(&mut Options, Vec<String>)),
    NamePairs(fn(&mut Options, Vec<(String, String)>)),
    /// For each name, the text of a number, of a boolean or of a list of those.
    Values(fn(&mut Options, Vec<(String, String)>)),
}

/// The [`Setter`] of a field. `into` wraps the value in `Some` if the field is optional.
macro_rules! setter {
    ($field:ident, Choice($choice:ty)) => {
        Setter::Choice(|options, text| {
            options.$field = text.parse::<$choice>()?.into();
            Ok(())
        })
    };
    ($field:ident, $syntax:ident) => {
        Setter::$syntax(|options, value| options.$field = value.into())
    };
}

macro_rules! define_options {
    ($(
        $(#[doc = $doc:literal])+
        $name:ident: $ty:ty = $default:expr => {
            syntax: $syntax:ident $(($choice:ty))?,
            example: $example:tt,
            $(placeholder: $placeholder:literal,)?
            builder: $($builder:tt)*
        }
    )*) => {
        /// What the user chose.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Options {
            $($(#[doc = $doc])+ pub $name: $ty,)*
        }

        impl Default for Options {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Options {
            pub const DEFINITIONS: &[OptionDefinition] = &[$(OptionDefinition {
                name: stringify!($name),
                setter: setter!($name, $syntax $(($choice))?),
                example: stringify!($example),
                placeholder: concat!($($placeholder)?),
                doc_comment: concat!($($doc),+),
            }),*];
        }
    };
}

with_option_table!(define_options);

impl Options {
    pub fn set_input_shapes(&mut self, shapes: &[Vec<usize>]) {
        let texts = |shape: &Vec<usize>| shape.iter().map(usize::to_string).collect();
        self.input_shapes = Some(shapes.iter().map(texts).collect());
    }

    /// A copy whose relative paths start at `folder`.
    pub fn rooted_at(&self, folder: &Path) -> Self {
        let mut rooted = self.clone();
        for path in rooted
            .extensions
            .iter_mut()
            .chain(&mut rooted.device_profile)
        {
            *path = folder.join(&path);
        }
        rooted
    }

    /// The files that the options name.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.extensions.iter().chain(&self.device_profile)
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

/// Where a model's weights are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weights {
    /// In the binary.
    #[default]
    Embedded,
    /// In a file of their own, whose bytes the program passes to the model.
    External,
}

impl FromStr for Weights {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "embedded" => Ok(Self::Embedded),
            "external" => Ok(Self::External),
            _ => Err(format!(
                "expected \"embedded\" or \"external\", found {text:?}"
            )),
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
