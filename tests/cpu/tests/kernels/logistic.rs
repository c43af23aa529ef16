//! The logistic function of a whole tensor.

use nnbake_runtime::kernels::{Arena, Logistic, Memory, logistic_f32};
use nnbake_test_support::on_every_level;

use super::{check_floats, random_floats};

#[test]
fn any_length_matches_the_evaluator() {
    let mut random = fastrand::Rng::with_seed(0);
    for len in [128, 129, 144, 145, 159] {
        let text = format!(
            "%x: f32[{len}] = input\n%y: f32[{len}] = map %x {{ logistic(x0) }}\noutput %y"
        );
        let mut input = random_floats(&mut random, len);
        input[..4].copy_from_slice(&[f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY]);
        assert!(check_floats(&text, &[input]).starts_with("logistic_f32"));
    }
}

#[test]
fn small_results_keep_their_precision_in_place() {
    const LEN: usize = 600;

    let argument = |index: usize| index as f32 / 3.0 - 100.0;
    on_every_level(|level| {
        let mut arena = Vec::from_iter((0..LEN + 16).flat_map(|at| argument(at).to_le_bytes()));
        let layer = Logistic {
            input: Arena(0),
            output: 0,
            len: LEN,
        };
        logistic_f32(&layer, &mut Memory::new(&mut arena, &[], &[]));
        for (index, &bytes) in arena.as_chunks().0[..LEN].iter().enumerate() {
            let exact = 1.0 / (1.0 + f64::from(-argument(index)).exp());
            let error = (f64::from(f32::from_le_bytes(bytes)) - exact).abs();
            let limit = 1e-5 * exact + 1.01 * f64::from(f32::MIN_POSITIVE);
            assert!(error <= limit, "{level:?}: {}", argument(index));
        }
    });
}
