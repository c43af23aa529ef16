//! The warning for a build of WebAssembly without simd128. This crate's build script and `Builder`
//! share this file.

const WARNING: &str = "nnbake's models run several times slower without WebAssembly's simd128; \
    build with RUSTFLAGS=\"-C target-feature=+simd128\", or with `-simd128` there to do without it";

/// The warning, if the build needs it. `variable` reads a build script's environment.
pub fn warning<T: AsRef<str>>(variable: impl Fn(&str) -> Option<T>) -> Option<&'static str> {
    let contains = |name, text| variable(name).is_some_and(|value| value.as_ref().contains(text));
    let is_missing = contains("CARGO_CFG_TARGET_ARCH", "wasm32")
        && !contains("CARGO_CFG_TARGET_FEATURE", "simd128");
    let is_intended = contains("CARGO_ENCODED_RUSTFLAGS", "-simd128");
    (is_missing && !is_intended).then_some(WARNING)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_webassembly_that_says_nothing_of_simd128_gets_the_warning() {
        let warns = |arch, features, rustflags| {
            let variable = |name: &str| match name {
                "CARGO_CFG_TARGET_ARCH" => Some(arch),
                "CARGO_CFG_TARGET_FEATURE" => features,
                _ => Some(rustflags),
            };
            super::warning(variable).is_some()
        };
        assert!(warns("wasm32", Some("bulk-memory,sign-ext"), ""));
        assert!(warns("wasm32", None, "-Dwarnings"));
        assert!(!warns("wasm32", Some("sign-ext,simd128"), ""));
        assert!(!warns("wasm32", None, "-C\u{1f}target-feature=-simd128"));
        assert!(!warns("riscv32", Some("c,m"), ""));
    }
}
