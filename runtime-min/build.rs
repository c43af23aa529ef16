//! Tells the crate about its target, and passes that on to `include_model!`.
//!
//! Under `cfg(optimized)` the kernels force their pieces inline. An optimized build needs that to compile
//! the pieces for the right instruction set. An unoptimized one would give every temporary of every
//! piece its own stack slot, hundreds of kilobytes in all.
//!
//! Each `cfg(..._vectors)` is an architecture, less its soft-float targets for kernels and boot loaders,
//! where vector registers are off limits.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let (triple, architecture) = (env::var("TARGET")?, env::var("CARGO_CFG_TARGET_ARCH")?);
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    let has = |wanted: &str, feature: &str| {
        cfg!(feature = "tuned") && architecture == wanted && features.split(',').any(|it| it == feature)
    };
    // Stable Rust has no `cfg(target_feature = "dsp")`. On Armv8-M the extension is optional, so the
    // assembler has to be told of a core that has it.
    let dsp = [("thumbv7em-", ""), ("thumbv8m.main-", ".cpu cortex-m33")];
    let dsp = dsp.into_iter().find(|(prefix, _)| triple.starts_with(prefix));
    for (cfg, holds) in [
        ("optimized", cfg!(feature = "tuned") && env::var("OPT_LEVEL")? != "0"),
        ("x86_vectors", has("x86_64", "sse2")),
        ("arm_vectors", has("aarch64", "neon")),
        ("wasm_vectors", has("wasm32", "simd128")),
        ("thumb1", triple.starts_with("thumbv6m-") || triple.starts_with("thumbv8m.base-")),
        ("cortex_m_dsp", dsp.is_some()),
    ] {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        if holds {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
    println!("cargo::rustc-env=NNBAKE_TARGET={triple}");
    println!("cargo::rustc-env=NNBAKE_DSP_DIRECTIVE={}", dsp.unwrap_or_default().1);

    // A procedural macro runs on the host and cannot see the target, so it is called through this one.
    let with_target = format!(
        "#[doc(hidden)]
        #[macro_export]
        macro_rules! __with_target {{
            ($root:tt $($arguments:tt)*) => {{ $root::__compile_model! {{ $root {triple:?}; $($arguments)* }} }};
        }}"
    );
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("with_target.rs"), with_target)?)
}
