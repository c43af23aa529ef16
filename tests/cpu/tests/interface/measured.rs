//! Outputs whose size depends on the data, and the option `output_capacities`.

use nnbake_compiler::{Error, Options, import};
use nnbake_test_support::repository;

nnbake::include_model!(
    mod any_length = "../../fixtures/ports/speech.onnx",
    dimensions = { "symbols": 1..=8 },
    output_capacities = [26],
);
nnbake::include_model!(
    mod three_symbols = "../../fixtures/ports/speech.onnx",
    dimensions = { "symbols": 3 },
    output_capacities = [26],
    optimize = "size",
);

/// What the model gives without noise: each symbol's number, four times for each of its frames.
fn samples(durations: &[i64]) -> Vec<f32> {
    let repeated = |(symbol, &frames)| std::iter::repeat_n(symbol as f32, 4 * frames as usize);
    durations.iter().enumerate().flat_map(repeated).collect()
}

fn speak(model: &mut any_length::Model, durations: &[i64], noise: f32) -> Result<Vec<f32>, String> {
    let dimensions = any_length::Dimensions {
        symbols: durations.len(),
    };
    let samples = model.run(dimensions, durations, &[noise]);
    samples
        .map(<[f32]>::to_vec)
        .map_err(|error| error.to_string())
}

#[test]
fn a_model_with_ranges_gives_a_slice_of_the_true_length() {
    let mut model = any_length::Model::new();
    for durations in [&[6][..], &[1, 0, 2], &[1], &[0, 1, 1, 0, 1, 1, 1, 1]] {
        assert_eq!(speak(&mut model, durations, 0.0), Ok(samples(durations)));
    }
}

#[test]
fn another_model_gives_an_array_that_ends_in_zeros_and_its_length() {
    let mut model = three_symbols::Model::new();
    for durations in [[2, 2, 2], [0, 1, 0]] {
        let outputs = model.run(&durations, &[0.0]).unwrap();
        let mut expected = samples(&durations);
        assert_eq!(outputs.samples_len, &[expected.len() as i32]);
        expected.resize(26, 0.0);
        assert_eq!(outputs.samples[..], expected);
    }
}

#[test]
fn a_size_past_the_capacity_is_an_error_that_draws_no_numbers() {
    let mut model = any_length::Model::new();
    for durations in [[3, 4], [1 << 40, 1]] {
        let error = speak(&mut model, &durations, 1.0).unwrap_err();
        assert!(error.contains("its size must be in 0..=6"), "{error}");
    }
    let first = speak(&mut any_length::Model::new(), &[1, 2], 1.0);
    assert_eq!(speak(&mut model, &[1, 2], 1.0), first);
    assert_ne!(speak(&mut model, &[1, 2], 1.0), first);
}

#[test]
fn a_capacity_bounds_the_ranges_behind_its_output() {
    let greatest = |capacities: &[usize]| -> Result<Vec<usize>, Error> {
        let mut options = Options::default();
        options.output_capacities = capacities.to_vec();
        let graph = import::read(
            &repository().join("fixtures/onnx/detector/model.onnx"),
            &options,
        )?;
        let ranges = graph.ranges.iter();
        Ok(Vec::from_iter(ranges.map(|range| range.greatest)))
    };
    // The first two ranges lead to the third output, which a slice keeps to 8 boxes.
    assert_eq!(greatest(&[]).unwrap(), [40, 40, 3, 3, 240, 30]);
    assert_eq!(greatest(&[20, 300, 32, 3]).unwrap(), [40, 40, 3, 3, 6, 30]);
    assert_eq!(greatest(&[20, 12, 20, 2]).unwrap(), [40, 5, 3, 2, 6, 4]);
    assert!(
        greatest(&[20])
            .unwrap_err()
            .to_string()
            .contains("[64, 64, 64, 64]")
    );
}
