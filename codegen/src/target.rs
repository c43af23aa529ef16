//! Describes the machine that a target triple names: its kernels, alignment and goal.
//!
//! Architectures are matched by prefix. `target-lexicon` knows only whole names, and lacks some of
//! Rust's, such as `riscv32emc` and `thumbv8.1m.main`.

use std::env;

use nnbake_compiler::ir::ElementType;
use nnbake_compiler::{Error, Optimize, Options, Result};
use nnbake_runtime::architecture::{CargoTarget, can_have_dsp, can_have_helium};
use nnbake_runtime::kernels::compact;
use nnbake_runtime::memory::{ALIGNMENT, DoubleWord};
use nnbake_runtime::simd::VECTOR_BYTES;

/// Prefixes of the architectures that get the compact kernels, even with an operating system.
const MICROCONTROLLERS: [&str; 9] = [
    "avr",
    "msp430",
    "riscv32",
    "thumbv6m",
    "thumbv7em",
    "thumbv7m",
    "thumbv8.1m",
    "thumbv8m",
    "xtensa",
];

/// Prefixes of the architectures that get the vector kernels, even on bare metal.
const VECTOR_MACHINES: [&str; 4] = ["x86_64", "aarch64", "arm64", "wasm"];

/// Prefixes of Rust's other architectures. They only decide whether to warn of an unknown name.
const OTHER_ARCHITECTURES: [&str; 18] = [
    "amdgcn",
    "amdgpu",
    "arm",
    "bpf",
    "csky",
    "hexagon",
    "i3",
    "i5",
    "i6",
    "loongarch",
    "m68k",
    "mips",
    "nvptx",
    "powerpc",
    "riscv",
    "s390x",
    "sparc",
    "thumb",
];

/// Prefixes of the architectures for which Rust has a stable `global_asm!`.
const WITH_ASSEMBLER: [&str; 8] = [
    "aarch64",
    "arm",
    "i5",
    "i6",
    "loongarch",
    "riscv",
    "thumb",
    "x86_64",
];

#[derive(Clone, Debug)]
pub struct Target {
    /// The triple up to its first dash. Generated code builds for no other.
    pub architecture: String,
    /// Whether it has no operating system, and so no `std`.
    pub is_bare_metal: bool,
    pub kernels: KernelFamily,
    /// Whether the compact kernels may use a Cortex-M's vectors.
    pub has_helium: bool,
    pub optimize: Optimize,
}

/// The two families of kernels. Each has its own packing of the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelFamily {
    /// `bytes` is the type in which 8-bit layers read their activations.
    Vector {
        bytes: ElementType,
    },
    Compact {
        has_dsp: bool,
    },
}

/// In a build script, the architecture and the system of cargo's target, as a short triple.
pub(crate) fn triple_of_build() -> Option<String> {
    let target = CargoTarget {
        name: &env::var("TARGET").ok()?,
        arch: &env::var("CARGO_CFG_TARGET_ARCH").ok()?,
        features: &env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default(),
    };
    let system = env::var("CARGO_CFG_TARGET_OS").ok()?;
    Some(format!("{}-{system}", target.architecture()))
}

fn starts_with_any(architecture: &str, prefixes: &[&str]) -> bool {
    prefixes
        .iter()
        .any(|prefix| architecture.starts_with(prefix))
}

/// The parts between the dashes. There is at least one.
fn split_triple(triple: &str) -> Result<Vec<&str>> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_.".contains(letter);
    let parts: Vec<_> = triple.split('-').collect();
    if parts
        .iter()
        .any(|part| part.is_empty() || !part.chars().all(is_allowed))
    {
        let message =
            format!("the target {triple:?} is no triple such as \"thumbv7em-none-eabihf\"");
        return Err(Error::new(message));
    }
    Ok(parts)
}

/// The optional instructions of a Cortex-M.
struct Features {
    has_dsp: bool,
    has_helium: bool,
}

impl Features {
    /// Those of the target after `changes`, a list such as `+mve,-dsp`.
    fn new(triple: &str, architecture: &str, changes: &str) -> Result<Self> {
        let mut features = Self {
            has_dsp: can_have_dsp(architecture),
            has_helium: false,
        };
        for change in changes.split(',').map(str::trim) {
            match change {
                "" => {}
                "-dsp" => features.has_dsp = false,
                "-mve" => features.has_helium = false,
                "+dsp" if can_have_dsp(architecture) => features.has_dsp = true,
                "+mve" if can_have_helium(architecture) => features.has_helium = true,
                "+dsp" | "+mve" => {
                    let name = &change[1..];
                    let message = format!("the target {triple:?} cannot have the feature `{name}`");
                    return Err(Error::new(message));
                }
                _ => {
                    let known = "`+dsp`, `-dsp`, `+mve` and `-mve`";
                    return Err(Error::new(format!(
                        "the target features are {known}, not {change:?}"
                    )));
                }
            }
        }
        Ok(features)
    }
}

impl Target {
    pub fn new(options: &Options) -> Result<Self> {
        let triple = options
            .target
            .as_deref()
            .unwrap_or(nnbake_runtime::support::TARGET);
        let parts = split_triple(triple)?;
        let architecture = parts[0];
        let Features {
            has_dsp,
            has_helium,
        } = Features::new(triple, architecture, &options.target_features)?;

        let is_microcontroller = starts_with_any(architecture, &MICROCONTROLLERS);
        let names_no_system = parts.len() == 1;
        // An AVR's triple may name its chip in place of `none`.
        let is_bare_metal = parts.contains(&"none")
            || (is_microcontroller && names_no_system)
            || architecture == "avr";
        let is_compact = is_microcontroller
            || (is_bare_metal && !starts_with_any(architecture, &VECTOR_MACHINES));

        let kernels = if is_compact {
            KernelFamily::Compact { has_dsp }
        } else if starts_with_any(architecture, &["aarch64", "arm", "thumb"]) {
            KernelFamily::Vector {
                bytes: ElementType::I8,
            }
        } else {
            KernelFamily::Vector {
                bytes: ElementType::U8,
            }
        };
        let default_goal = if is_bare_metal || is_compact {
            Optimize::Size
        } else {
            Optimize::Speed
        };
        Ok(Self {
            architecture: architecture.to_owned(),
            is_bare_metal,
            kernels,
            has_helium,
            optimize: options.optimize.unwrap_or(default_goal),
        })
    }

    /// Warns of an unknown architecture, which is often the name of a chip or a board. That is no
    /// error, since Rust gains new architectures.
    pub(crate) fn warning(&self) -> Option<String> {
        let architecture = &self.architecture;
        if self.is_compact()
            || starts_with_any(architecture, &VECTOR_MACHINES)
            || starts_with_any(architecture, &OTHER_ARCHITECTURES)
        {
            return None;
        }
        Some(format!(
            "{architecture:?} is none of Rust's architectures, so it gets the kernels of a large \
            CPU; a Cortex-M4, for one, is \"thumbv7em-none-eabihf\""
        ))
    }

    pub fn is_compact(&self) -> bool {
        matches!(self.kernels, KernelFamily::Compact { .. })
    }

    /// Whether an 8-bit layer is faster with a float rescale. On 32-bit Arm it is not: NEON has
    /// instructions for the integer one, and may have no fused multiply-add.
    pub(crate) fn rescales_in_floats(&self) -> bool {
        let architecture = &self.architecture;
        architecture.starts_with("arm64") || !starts_with_any(architecture, &["arm", "thumb"])
    }

    pub(crate) fn has_assembler(&self) -> bool {
        starts_with_any(&self.architecture, &WITH_ASSEMBLER)
    }

    /// Whether to search for the smallest arena, and fuse no steps. On a microcontroller that
    /// costs no speed.
    pub(crate) fn wants_smallest_arena(&self) -> bool {
        self.is_compact() || self.optimize == Optimize::Size
    }

    /// The alignment of the arena, of the constants, and of the tensors in both.
    pub fn alignment(&self) -> usize {
        if self.is_compact() {
            align_of::<DoubleWord>()
        } else {
            ALIGNMENT
        }
    }

    /// The spare bytes at the end of the arena, since kernels load whole words or vectors.
    pub fn overread(&self) -> usize {
        if self.is_compact() {
            compact::OVERREAD
        } else {
            VECTOR_BYTES
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(triple: &str, features: &str) -> Result<(KernelFamily, Optimize)> {
        let mut options = Options::default();
        options.target = Some(triple.to_owned());
        options.target_features = features.to_owned();
        Target::new(&options).map(|target| (target.kernels, target.optimize))
    }

    #[test]
    fn the_triple_picks_the_kernels_and_the_goal() {
        let compact = |has_dsp| Ok((KernelFamily::Compact { has_dsp }, Optimize::Size));
        assert_eq!(target("thumbv7em-none-eabihf", ""), compact(true));
        assert_eq!(
            target("thumbv8m.main-none-eabi", "+dsp, -dsp"),
            compact(false)
        );
        for triple in [
            "thumbv7m-none-eabi",
            "thumbv8m.base-none-eabi",
            "riscv32imc-esp-espidf",
            "riscv32emc-unknown-none-elf",
            "armv7r-none-eabi",
        ] {
            assert_eq!(target(triple, ""), compact(false), "{triple}");
        }
        let vector = |bytes, optimize| Ok((KernelFamily::Vector { bytes }, optimize));
        for triple in [
            "aarch64-apple-darwin",
            "arm-unknown-linux-gnueabihf",
            "thumbv7neon-linux-androideabi",
        ] {
            assert_eq!(target(triple, ""), vector(ElementType::I8, Optimize::Speed));
        }
        assert_eq!(
            target("x86_64-unknown-none", ""),
            vector(ElementType::U8, Optimize::Size)
        );
    }

    #[test]
    fn only_armv8_m_can_have_helium() {
        assert!(target("thumbv8m.main-none-eabihf", "+mve").is_ok());
        let error = target("thumbv7em-none-eabihf", "+mve").unwrap_err();
        assert!(error.to_string().contains("cannot have the feature `mve`"));
    }

    #[test]
    fn avr_and_armv8_1_m_are_microcontrollers() {
        let compact = |has_dsp| Ok((KernelFamily::Compact { has_dsp }, Optimize::Size));
        assert_eq!(target("avr-unknown-gnu-atmega328", ""), compact(false));
        assert_eq!(target("thumbv8.1m.main-none-eabihf", ""), compact(true));
        assert_eq!(
            target("thumbv8.1m.main-nuttx-eabihf", "-dsp"),
            compact(false)
        );
    }

    #[test]
    fn a_name_counts_only_where_the_cfg_values_allow_it() {
        let cortex_m3 = "mclass,thumb-mode,thumb2,v7";
        let cortex_m4 = "dsp,mclass,thumb-mode,thumb2,v7";
        for (name, arch, features, expected) in [
            ("my board", "arm", cortex_m4, "thumbv7em"),
            ("board", "arm", cortex_m3, "thumbv7m"),
            ("thumbv7em-board", "arm", "mclass,thumb-mode,v6", "thumbv6m"),
            ("thumbv7em-board", "arm", "aclass,dsp,thumb2", "arm"),
            ("arm64-board", "arm", "", "arm"),
            ("x86_64-board", "riscv32", "c,m", "riscv32"),
            ("x86_64-board", "x86", "", "i686"),
            ("kernel", "aarch64", "neon", "aarch64"),
            ("atmega328p", "avr", "", "avr"),
            (
                "riscv32imc-unknown-none-elf",
                "riscv32",
                "c,m",
                "riscv32imc",
            ),
            // A built-in target is the same on stable Rust, which hides these features, as on
            // nightly.
            ("thumbv7em-none-eabihf", "arm", "", "thumbv7em"),
            ("thumbv7em-none-eabihf", "arm", cortex_m4, "thumbv7em"),
            ("thumbv8m.main-none-eabi", "arm", "", "thumbv8m.main"),
            ("thumbv8m.main-none-eabi", "arm", cortex_m3, "thumbv8m.main"),
        ] {
            let target = CargoTarget {
                name,
                arch,
                features,
            };
            assert_eq!(target.architecture(), expected, "{name} {features}");
        }
    }

    #[test]
    fn the_name_of_a_chip_gets_a_warning() {
        let warns = |triple: &str| {
            let mut options = Options::default();
            options.target = Some(triple.to_owned());
            Target::new(&options).unwrap().warning().is_some()
        };
        for chip in ["cortex-m4", "stm32f4", "esp32"] {
            assert!(warns(chip), "{chip}");
        }
        for triple in [
            "i686-pc-windows-msvc",
            "riscv64gc-unknown-linux-gnu",
            "own-none-elf",
        ] {
            assert!(!warns(triple), "{triple}");
        }
    }

    #[test]
    fn what_is_no_triple_or_feature_is_refused() {
        for (triple, features) in [
            ("cortex m4", ""),
            ("", ""),
            ("thumbv6m-none-eabi", "+dsp"),
            ("wasm32-wasip1", "+avx2"),
        ] {
            assert!(target(triple, features).is_err(), "{triple} {features}");
        }
    }
}
