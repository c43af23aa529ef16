//! Products of floats with so many weights that their tiles ask for those ahead of time.

use super::{check_floats, random_floats};

#[test]
fn any_number_of_rows_with_a_residual() {
    let mut random = fastrand::Rng::with_seed(0);
    // The last has more than one block of taps.
    for (depth, outputs, row_counts) in [(259, 100, &[1, 2, 7, 14][..]), (2051, 17, &[8])] {
        let weights = random_floats(&mut random, depth * outputs);
        let biases = random_floats(&mut random, outputs);
        for &rows in row_counts {
            let text = format!(
                "%x: f32[{rows},{depth}] = input
                %residual: f32[{rows},{outputs}] = input
                %w: f32[{outputs},{depth}] = const values={weights:?}
                %b: f32[{outputs}] = const values={biases:?}
                %y: f32[{rows},{outputs}] = matmul %x, %w, %b, %residual {{ x0 + x1 }}
                output %y"
            );
            let inputs = [depth, outputs].map(|len| random_floats(&mut random, rows * len));
            assert!(check_floats(&text, &inputs).starts_with("conv_f32"));
        }
    }
}
