//! Tells the crate about its target, and passes that on to `include_model!`.
//!
//! Under `cfg(optimized)` the kernels force their pieces inline. An optimized build needs that to
//! compile the pieces for the right instruction set. An unoptimized one would give every temporary
//! of every piece its own stack slot, hundreds of kilobytes in all.
//!
//! Each `cfg(..._vectors)` is an architecture, less its soft-float targets for kernels and boot
//! loaders, where vector registers are off limits.

#[path = "src/architecture.rs"]
mod architecture;
#[path = "src/missing_simd.rs"]
mod missing_simd;

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use architecture::{CargoTarget, belongs_to_any, can_have_dsp, can_have_helium};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let target = CargoTarget {
        name: &env::var("TARGET")?,
        arch: &env::var("CARGO_CFG_TARGET_ARCH")?,
        features: &env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default(),
    };
    let architecture = target.architecture();
    let has = |arch: &str, feature: &str| {
        cfg!(feature = "tuned") && target.arch == arch && target.has_feature(feature)
    };
    for (cfg, holds) in [
        (
            "optimized",
            cfg!(feature = "tuned") && env::var("OPT_LEVEL")? != "0",
        ),
        ("x86_vectors", has("x86_64", "sse2")),
        ("arm_vectors", has("aarch64", "neon")),
        ("arm32_neon", can_ask_for_neon(&target)?),
        // No model for these two machines calls them.
        (
            "compact_kernels",
            cfg!(feature = "compact") || !(has("x86_64", "sse2") || has("aarch64", "neon")),
        ),
        ("wasm_vectors", has("wasm32", "simd128")),
        (
            "thumb1",
            belongs_to_any(architecture, &["thumbv6m", "thumbv8m.base"]),
        ),
        // Stable Rust has no `cfg(target_feature = "dsp")`.
        ("cortex_m_dsp", can_have_dsp(architecture)),
        ("cortex_m_helium", can_have_helium(architecture)),
    ] {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        if holds {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
    println!(
        "cargo::rustc-env=NNBAKE_DSP_DIRECTIVE={}",
        dsp_directive(&target)
    );

    let triple = format!("{architecture}-{}", env::var("CARGO_CFG_TARGET_OS")?);
    let families = if target.has_true_name() {
        &[]
    } else {
        target.families()
    };
    let constants = format!(
        "/// The architecture and the system that this crate is built for, as a short triple.
        pub const TARGET: &str = {triple:?};
        /// The architecture that the target's name claims.
        const NAMED_ARCHITECTURE: &str = {:?};
        /// If the cfg values contradict that, the starts of the architectures that they allow.
        const FAMILIES: &[&str] = &{families:?};
        ",
        target.first_word()
    );
    // Cargo hides what this script says in a dependency from git or a registry, so the macro says
    // it. The copy in a crate that `nnbake compile` writes has another name, and no macro.
    let warning = missing_simd::warning(|name| env::var(name).ok());
    if let Some(warning) = warning
        && env!("CARGO_PKG_NAME") != "nnbake-runtime"
    {
        println!("cargo::warning={warning}");
    }
    let warning = warning.map(|text| format!("{text:?}")).unwrap_or_default();
    // A procedural macro runs on the host and cannot see the target, so it is called through this
    // one.
    let with_target = format!(
        "#[doc(hidden)]
        #[macro_export]
        macro_rules! __with_target {{
            ($root:tt $($arguments:tt)*) => {{
                $root::__compile_model! {{ $root {triple:?} {warning}; $($arguments)* }}
            }};
        }}"
    );
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("target.rs"),
        constants + &with_target,
    )?)
}

/// Whether a program for 32-bit Arm may find NEON at run time, and has a C library to ask.
fn can_ask_for_neon(target: &CargoTarget<'_>) -> Result<bool, env::VarError> {
    let has_getauxval = cfg!(feature = "std")
        && matches!(&*env::var("CARGO_CFG_TARGET_OS")?, "linux" | "android")
        && env::var("CARGO_CFG_TARGET_ENV")? != "uclibc";
    let is_old = belongs_to_any(target.architecture(), &["armv4t", "armv5te"]);
    Ok(cfg!(feature = "tuned") && target.arch == "arm" && has_getauxval && !is_old)
}

/// On Armv8-M the DSP extension is optional, so the assembler has to be told of a core that has it.
fn dsp_directive(target: &CargoTarget<'_>) -> &'static str {
    if !target.has_true_name() {
        // The cfg values do not tell Armv7E-M from Armv8-M, and both run this core's code.
        ".cpu cortex-m4"
    } else if target.architecture().starts_with("thumbv8") {
        ".cpu cortex-m33"
    } else {
        ""
    }
}
