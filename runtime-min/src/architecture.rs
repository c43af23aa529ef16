//! Works out a target's architecture from cargo's `CARGO_CFG_TARGET_*` values, since a custom
//! target can have any name. This crate's build script and `Builder` share this file, so they
//! agree.
//!
//! An architecture is spelled as in a triple, up to the first dash.

/// What cargo tells a build script about its target.
pub struct CargoTarget<'a> {
    /// `TARGET`: a triple, or the name of a custom target's file.
    pub name: &'a str,
    /// `CARGO_CFG_TARGET_ARCH`.
    pub arch: &'a str,
    /// `CARGO_CFG_TARGET_FEATURE`, with commas between them.
    pub features: &'a str,
}

impl CargoTarget<'_> {
    /// The architecture in the name if the cfg values allow it, since it is more specific than they
    /// are. Otherwise the first of [`Self::families`].
    pub fn architecture(&self) -> &str {
        if self.has_true_name() {
            self.first_word()
        } else {
            self.families()[0]
        }
    }

    /// Whether the name starts with an architecture that the cfg values allow.
    pub fn has_true_name(&self) -> bool {
        belongs_to_any(self.first_word(), self.families())
    }

    /// The architecture that the name claims.
    pub fn first_word(&self) -> &str {
        let ends_word = |letter: char| !letter.is_ascii_alphanumeric() && !"_.".contains(letter);
        self.name.split(ends_word).next().unwrap_or_default()
    }

    /// The prefixes of the architectures that the cfg values allow. The first is the default.
    pub fn families(&self) -> &[&str] {
        let is_cortex_m = self.has_feature("mclass");
        match self.arch {
            "arm" if is_cortex_m && !self.has_feature("thumb2") => &["thumbv6m", "thumbv8m.base"],
            "arm" if is_cortex_m && self.has_feature("dsp") => {
                &["thumbv7em", "thumbv7m", "thumbv8m.main", "thumbv8.1m.main"]
            }
            "arm" if is_cortex_m => &["thumbv7m", "thumbv8m.main", "thumbv8.1m.main"],
            "arm" if self.has_feature("aclass") || self.has_feature("rclass") => &["arm"],
            // Stable Rust shows none of 32-bit Arm's features.
            "arm" => &["arm", "thumb"],
            "x86" => &["i686", "i586", "i386"],
            _ => core::slice::from_ref(&self.arch),
        }
    }

    /// Whether cargo shows this target feature.
    pub fn has_feature(&self, feature: &str) -> bool {
        self.features.split(',').any(|shown| shown == feature)
    }
}

/// Whether a Cortex-M of this architecture has the DSP extension, or on Armv8-M may have it.
pub fn can_have_dsp(architecture: &str) -> bool {
    belongs_to_any(
        architecture,
        &["thumbv7em", "thumbv8m.main", "thumbv8.1m.main"],
    )
}

/// Whether a core with this architecture may have Helium. Rust builds for a Cortex-M55 as for Armv8-M.
pub fn can_have_helium(architecture: &str) -> bool {
    belongs_to_any(architecture, &["thumbv8m.main", "thumbv8.1m.main"])
}

/// Whether it is one of `families`, or one with letters added. So `riscv32imc` belongs to
/// `riscv32`, but `arm64` does not belong to `arm`.
pub const fn belongs_to_any(architecture: &str, mut families: &[&str]) -> bool {
    while let [family, others @ ..] = families {
        if let Some([] | [b'a'..=b'z', ..]) = strip_prefix(architecture, family) {
            return true;
        }
        families = others;
    }
    false
}

/// `str::strip_prefix`, as a `const fn`.
pub const fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a [u8]> {
    let mut text = text.as_bytes();
    let mut prefix = prefix.as_bytes();
    while let ([found, text_rest @ ..], [wanted, prefix_rest @ ..]) = (text, prefix)
        && *found == *wanted
    {
        text = text_rest;
        prefix = prefix_rest;
    }
    if prefix.is_empty() { Some(text) } else { None }
}
