//! What is refused, and what no recording in `fixtures/onnx` shows.

use std::f32::consts::LN_2;

use crate::import::onnx::operators::testing::{assert_refuses, bytes, node};

#[test]
fn a_target_is_a_class_unless_it_is_ignored() {
    let loss = || {
        node("NegativeLogLikelihoodLoss")
            .floats(&[2, 2])
            .constant(&[1, -1])
    };
    assert_refuses(loss(), "an index is out of range");
    let logarithms = [-1.0, -2.0, f32::NEG_INFINITY, 0.0];
    let outputs = loss().int("ignore_index", -1).run(&[bytes(&logarithms)]);
    assert_eq!(outputs.unwrap(), [[2.0]]);
}

#[test]
fn the_logarithm_of_a_probability_near_1_is_not_rounded_to_0() {
    let outputs = node("LogSoftmax").floats(&[2]).run(&[bytes(&[0.0, 30.0])]);
    let ratio = outputs.unwrap()[0][1] / -(-30.0_f32).exp();
    assert!((ratio - 1.0).abs() < 1e-5, "{ratio}");
}

#[test]
fn a_running_log_sum_exp_passes_through_infinities() {
    const INFINITY: f32 = f32::INFINITY;

    let terms = [-INFINITY, -INFINITY, 0.0, 0.0, INFINITY, INFINITY];
    let outputs = node("LogCumSumExp").floats(&[6]).run(&[bytes(&terms)]);
    let sums = [-INFINITY, -INFINITY, 0.0, LN_2, INFINITY, INFINITY];
    assert_eq!(outputs.unwrap(), [sums]);
}

#[test]
fn equal_elements_are_normalized_to_zeros() {
    let normalization = node("MeanVarianceNormalization").floats(&[2]);
    let outputs = normalization.ints("axes", &[0]).run(&[bytes(&[3.0; 2])]);
    assert_eq!(outputs.unwrap(), [[0.0; 2]]);
}
