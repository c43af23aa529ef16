//! Softmax over many short rows.

use super::{check_floats, random_floats};

#[test]
fn any_depth_and_rows_that_are_not_finite() {
    let mut random = fastrand::Rng::with_seed(0);
    for (rows, depth) in [(16, 1), (33, 2), (32, 3), (70, 21), (17, 32)] {
        let ty = format!("f32[{rows},{depth}]");
        let text = format!("%x: {ty} = input\n%y: {ty} = softmax %x beta=3.5\noutput %y");
        let mut input = random_floats(&mut random, rows * depth);
        for (row, logit) in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -1e30]
            .into_iter()
            .enumerate()
        {
            input[row * depth + row % depth] = logit;
        }
        assert!(check_floats(&text, &[input]).starts_with("short_softmax_f32"));
    }
}
