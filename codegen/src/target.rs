//! What a target's triple means for the plan.

use std::env;

use nnbake_compiler::ir::ElementType;
use nnbake_compiler::{Error, Optimize, Options, Result};
use nnbake_runtime::architecture::{CargoTarget, can_have_dsp};
use nnbake_runtime::kernels::compact;
use nnbake_runtime::memory::{ALIGNMENT, DoubleWord};
use nnbake_runtime::simd::VECTOR_BYTES;

/// The starts of the architectures that are microcontrollers, whatever they run on top.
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

/// The starts of those that never are.
const VECTOR_MACHINES: [&str; 4] = ["x86_64", "aarch64", "arm64", "wasm"];

/// The starts of Rust's other architectures.
const OTHERS: &str = "amdgcn amdgpu arm bpf csky hexagon i3 i5 i6 loongarch m68k mips nvptx powerpc riscv s390x sparc thumb";

#[derive(Clone, Debug)]
pub struct Target {
    /// The triple up to its first dash. Generated code builds for no other.
    pub architecture: String,
    /// Whether it has no operating system, and so no `std`.
    pub is_bare_metal: bool,
    pub kernels: Kernels,
    pub optimize: Optimize,
}

/// The two families of kernels. Each has its own packing of the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    /// Layers read activations of this type.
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
    Some(format!(
        "{}-{}",
        target.architecture(),
        env::var("CARGO_CFG_TARGET_OS").ok()?
    ))
}

impl Target {
    pub fn new(options: &Options) -> Result<Self> {
        let triple = options
            .target
            .as_deref()
            .unwrap_or(nnbake_runtime::support::TARGET);
        let parts: Vec<_> = triple.split('-').collect();
        let is_word = |part: &&str| {
            !part.is_empty()
                && part
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
        };
        if !parts.iter().all(is_word) {
            return Err(Error::new(format!(
                "the target {triple:?} is no triple such as \"thumbv7em-none-eabihf\""
            )));
        }
        let architecture = parts[0];
        let is_one_of =
            |starts: &[&str]| starts.iter().any(|start| architecture.starts_with(start));
        let is_lone_microcontroller = parts.len() == 1 && is_one_of(&MICROCONTROLLERS);
        // An AVR's triple may name its chip in place of `none`.
        let is_bare_metal =
            parts.contains(&"none") || is_lone_microcontroller || architecture == "avr";

        let can_have_dsp = can_have_dsp(architecture);
        let mut has_dsp = can_have_dsp;
        for feature in options
            .target_features
            .split(',')
            .map(str::trim)
            .filter(|it| !it.is_empty())
        {
            has_dsp = match feature {
                "-dsp" => false,
                "+dsp" if can_have_dsp => true,
                "+dsp" => {
                    return Err(Error::new(format!(
                        "the target {triple:?} cannot have the feature `dsp`"
                    )));
                }
                _ => {
                    return Err(Error::new(format!(
                        "the target features are `+dsp` and `-dsp`, not {feature:?}"
                    )));
                }
            };
        }

        let is_compact =
            is_one_of(&MICROCONTROLLERS) || (is_bare_metal && !is_one_of(&VECTOR_MACHINES));
        let bytes = if is_one_of(&["aarch64", "arm64"]) {
            ElementType::I8
        } else {
            ElementType::U8
        };
        let default = if is_bare_metal || is_compact {
            Optimize::Size
        } else {
            Optimize::Speed
        };
        Ok(Self {
            architecture: architecture.to_owned(),
            is_bare_metal,
            kernels: if is_compact {
                Kernels::Compact { has_dsp }
            } else {
                Kernels::Vector { bytes }
            },
            optimize: options.optimize.unwrap_or(default),
        })
    }

    /// The name of a chip or a board reads like a triple. It is no error, since Rust gains architectures.
    pub(crate) fn warning(&self) -> Option<String> {
        let mut known = MICROCONTROLLERS
            .into_iter()
            .chain(VECTOR_MACHINES)
            .chain(OTHERS.split(' '));
        let is_known = self.is_compact() || known.any(|start| self.architecture.starts_with(start));
        (!is_known).then(|| {
            format!(
                "{:?} is none of Rust's architectures, so it gets the kernels of a large CPU; \
                a Cortex-M4, for one, is \"thumbv7em-none-eabihf\"",
                self.architecture
            )
        })
    }

    pub fn is_compact(&self) -> bool {
        matches!(self.kernels, Kernels::Compact { .. })
    }

    /// Whether to search for the smallest arena, and fuse no steps. On a microcontroller that costs no speed.
    pub(crate) fn wants_smallest_arena(&self) -> bool {
        self.is_compact() || self.optimize == Optimize::Size
    }

    /// Of the arena, the constants, and the tensors in both.
    pub fn alignment(&self) -> usize {
        if self.is_compact() {
            align_of::<DoubleWord>()
        } else {
            ALIGNMENT
        }
    }

    /// Kernels load whole words or vectors, so the arena ends with this much to spare.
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

    fn target(triple: &str, features: &str) -> Result<(Kernels, Optimize)> {
        let mut options = Options::default();
        (options.target, options.target_features) = (Some(triple.to_owned()), features.to_owned());
        Target::new(&options).map(|target| (target.kernels, target.optimize))
    }

    #[test]
    fn the_triple_picks_the_kernels_and_the_goal() {
        let compact = |has_dsp| Ok((Kernels::Compact { has_dsp }, Optimize::Size));
        assert_eq!(target("thumbv7em-none-eabihf", ""), compact(true));
        assert_eq!(
            target("thumbv8m.main-none-eabi", "+dsp, -dsp"),
            compact(false)
        );
        for triple in [
            "thumbv7m-none-eabi",
            "thumbv8m.base-none-eabi",
            "riscv32imc-esp-espidf",
            "armv7r-none-eabi",
        ] {
            assert_eq!(target(triple, ""), compact(false), "{triple}");
        }
        let vector = |bytes, optimize| Ok((Kernels::Vector { bytes }, optimize));
        assert_eq!(
            target("aarch64-apple-darwin", ""),
            vector(ElementType::I8, Optimize::Speed)
        );
        assert_eq!(
            target("x86_64-unknown-none", ""),
            vector(ElementType::U8, Optimize::Size)
        );
    }

    #[test]
    fn avr_and_armv8_1_m_are_microcontrollers() {
        let compact = |has_dsp| Ok((Kernels::Compact { has_dsp }, Optimize::Size));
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
            // A built-in target is the same on stable Rust, which hides these features, as on nightly.
            ("thumbv7em-none-eabihf", "arm", "", "thumbv7em"),
            ("thumbv7em-none-eabihf", "arm", cortex_m4, "thumbv7em"),
            ("thumbv8m.main-none-eabi", "arm", "", "thumbv8m.main"),
            ("thumbv8m.main-none-eabi", "arm", cortex_m3, "thumbv8m.main"),
        ] {
            assert_eq!(
                CargoTarget {
                    name,
                    arch,
                    features
                }
                .architecture(),
                expected,
                "{name} {features}"
            );
        }
    }

    #[test]
    fn the_name_of_a_chip_gets_a_warning() {
        let warns = |triple: &str| {
            let mut options = Options::default();
            options.target = Some(triple.to_owned());
            Target::new(&options).unwrap().warning().is_some()
        };
        assert!(["cortex-m4", "stm32f4", "esp32"].into_iter().all(warns));
        assert!(
            ![
                "i686-pc-windows-msvc",
                "riscv64gc-unknown-linux-gnu",
                "own-none-elf"
            ]
            .into_iter()
            .any(warns)
        );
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
