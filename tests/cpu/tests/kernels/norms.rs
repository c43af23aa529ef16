//! Layer normalization and RMS normalization.

use super::{check_floats, random_floats};

/// Checks both kinds on rows of `len` elements. The second of two layers works in place.
fn check(input: &[f32], len: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let rows = input.len() / len;
    let [factors, offsets] = [len; 2].map(|len| random_floats(&mut random, len));
    let inputs = [input.to_vec(), factors, offsets];
    for is_centred in [true, false] {
        let ty = format!("f32[{rows},{len}]");
        let first = format!(
            "%x: {ty} = input
            %f: f32[{len}] = input
            %o: f32[{len}] = input
            %y: {ty} = norm %x, %f, %o epsilon=1e-12 centred={is_centred}"
        );
        let second = format!("%z: {ty} = norm %y, %o, %f epsilon=0.5 centred={is_centred}");
        for text in [
            format!("{first}\noutput %y"),
            format!("{first}\n{second}\noutput %z"),
        ] {
            assert!(check_floats(&text, &inputs).starts_with("norm_f32"));
        }
    }
}

#[test]
fn rows_of_any_length() {
    let mut random = fastrand::Rng::with_seed(0);
    for (rows, len) in [
        (1, 1),
        (3, 2),
        (9, 15),
        (8, 16),
        (17, 33),
        (2, 384),
        (1, 1100),
    ] {
        check(&random_floats(&mut random, rows * len), len);
    }
}

#[test]
fn a_mean_far_above_the_deviation() {
    let mut random = fastrand::Rng::with_seed(0);
    for len in [7, 100, 20_000] {
        let row: Vec<_> = random_floats(&mut random, len)
            .iter()
            .map(|x| x + 30_000.3)
            .collect();
        check(&row, len);
    }
}

#[test]
fn a_constant_row_and_rows_that_are_not_finite() {
    for len in [5, 37] {
        let mut rows = vec![vec![0.7; len]; 4];
        rows[1][len - 1] = f32::NAN;
        rows[2][0] = f32::INFINITY;
        rows[3].fill(0.0);
        check(&rows.concat(), len);
    }
}
