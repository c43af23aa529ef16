//! Fourier transforms, and the tables that go with them.

mod tables;
mod transforms;

use super::ImportNode::One;
use super::{FLOAT, NodeRule, fixed, rule};

const LENGTH: &str = "i32 i64";

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    fixed("BlackmanWindow", LENGTH, One(tables::blackman_window)),
    rule("DFT", FLOAT, One(transforms::dft)),
    fixed("HammingWindow", LENGTH, One(tables::hamming_window)),
    fixed("HannWindow", LENGTH, One(tables::hann_window)),
    fixed("MelWeightMatrix", LENGTH, One(tables::mel_weight_matrix)),
    rule("STFT", FLOAT, One(transforms::stft)),
];
