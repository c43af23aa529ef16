//! What the build script and the program have to agree on.

use std::hash::{DefaultHasher, Hasher};

use nnbake_compiler::Options;

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    F32,
    /// With `precision_loss_allowed`.
    F16,
}

impl Precision {
    pub fn options(self) -> Options {
        let mut options = Options::default();
        options.gpu = true;
        options.precision_loss_allowed = self == Self::F16;
        options
    }
}

/// Tells model files apart, whatever they are called.
pub fn fingerprint(file: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(file);
    hasher.finish()
}
