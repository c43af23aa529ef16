//! Models that draw random numbers.

use nnbake_compiler::{Options, eval, import};
use nnbake_synth::{Element, Model, Tensor, code};

nnbake::include_model!(mod noise = "../../fixtures/ports/noise.onnx");

const COUNT: usize = 4096;

/// Five standard deviations of a mean of so many numbers, whose own is 1.
const LEEWAY: f64 = 5.0 / 64.0;

fn run(model: &mut noise::Model) -> noise::Outputs<'_> {
    let chances = std::array::from_fn(|index| [0.0, 0.25, 0.75, 1.0][index % 4]);
    model.run(
        &chances,
        &[
            100.0,
            f32::NEG_INFINITY,
            100.0 + 3_f32.ln(),
            f32::NEG_INFINITY,
        ],
    )
}

fn mean(numbers: impl ExactSizeIterator<Item = f64>) -> f64 {
    let len = numbers.len();
    numbers.sum::<f64>() / len as f64
}

/// With the mean 0 and the variance 1, if the model is right.
fn standardized(normal: &[f32]) -> Vec<f64> {
    Vec::from_iter(normal.iter().map(|&number| f64::from(number - 1.0) / 2.0))
}

#[track_caller]
fn assert_near(found: f64, expected: f64, deviation: f64) {
    assert!(
        (found - expected).abs() < deviation * LEEWAY,
        "{found} is not {expected}"
    );
}

#[test]
fn each_operator_has_its_distribution() {
    let mut model = noise::Model::boxed();
    for seed in [0, 1, u64::MAX] {
        model.seed(seed);
        let outputs = run(&mut model);

        assert!(
            outputs
                .uniform
                .iter()
                .all(|number| (-1.0..3.0).contains(number))
        );
        for quarter in [-1.0, 0.0, 1.0, 2.0] {
            let is_inside = outputs
                .uniform
                .iter()
                .map(|number| f64::from(number.floor() == quarter));
            assert_near(mean(is_inside), 0.25, 0.44);
        }

        let normal = standardized(outputs.normal);
        for (power, expected, deviation) in
            [(1, 0.0, 1.0), (2, 1.0, 1.5), (3, 0.0, 3.9), (4, 3.0, 9.8)]
        {
            assert_near(
                mean(normal.iter().map(|number| number.powi(power))),
                expected,
                deviation,
            );
        }

        for (first, chance, deviation) in [
            (0, 0.0, 1e-9),
            (1, 0.25, 0.87),
            (2, 0.75, 0.87),
            (3, 1.0, 1e-9),
        ] {
            let hits = outputs.hits[first..]
                .iter()
                .step_by(4)
                .map(|&hit| f64::from(hit));
            assert_near(mean(hits), chance, deviation);
        }

        assert!(outputs.classes.iter().all(|class| [0, 2].contains(class)));
        assert_near(
            mean(outputs.classes.iter().map(|&class| f64::from(class == 2))),
            0.75,
            0.44,
        );
    }
}

#[test]
fn numbers_are_independent_across_axes_nodes_runs_seeds_and_iterations() {
    let mut model = noise::Model::boxed();
    let outputs = run(&mut model);
    let mut looped = outputs.looped.map(f32::to_bits);
    looped.sort_unstable();
    assert!(looped.is_sorted_by(|a, b| a < b));

    let first = standardized(outputs.normal);
    let shifted =
        |distance: usize| Vec::from_iter((0..COUNT).map(|index| first[(index + distance) % COUNT]));
    let mut others = vec![
        shifted(1),
        shifted(63),
        shifted(64),
        standardized(outputs.other_normal),
    ];
    others.push(standardized(run(&mut model).normal));
    model.seed(1);
    others.push(standardized(run(&mut model).normal));
    for other in others {
        assert_near(mean(first.iter().zip(other).map(|(a, b)| a * b)), 0.0, 1.0);
    }
}

#[test]
fn a_seed_and_a_reset_repeat_the_numbers() {
    let mut model = noise::Model::boxed();
    let two_runs = |model: &mut noise::Model| [(); 2].map(|()| *run(model).looped);
    let unseeded = two_runs(&mut model);
    model.reset();
    assert_eq!(two_runs(&mut model), unseeded);

    model.seed(7);
    let seeded = two_runs(&mut model);
    assert_ne!(seeded, unseeded);
    model.reset();
    assert_eq!(two_runs(&mut model), seeded);

    let mut other = noise::Model::boxed();
    other.seed(7);
    assert_eq!(two_runs(&mut other), seeded);
    other.seed(0);
    assert_eq!(two_runs(&mut other), unseeded);
}

#[test]
fn tflite_has_the_same_distributions() {
    let drawn = |model: Model| {
        let graph = import::import(&model.to_bytes(), &Options::default()).unwrap();
        eval::evaluate(&graph, &[[]; 0]).unwrap().remove(0)
    };
    let count = (COUNT as i32).to_le_bytes();
    for (code, expected, square, deviation) in [
        (code::RANDOM_UNIFORM, 0.5, 1.0 / 3.0, 0.3),
        (code::RANDOM_STANDARD_NORMAL, 0.0, 1.0, 1.5),
    ] {
        let shape = Model::passing(Tensor::new(Element::I32, &[1])).with_constant_input(&count);
        let floats =
            drawn(shape.then_builtin(code, &[], Tensor::new(Element::F32, &[COUNT as i32])));
        let floats = || floats.elements::<f32>().iter().copied().map(f64::from);
        assert_near(mean(floats()), expected, deviation);
        assert_near(
            mean(floats().map(|number| number * number)),
            square,
            deviation,
        );
    }

    let logits = [0.0, 3_f32.ln()].map(f32::to_le_bytes).concat();
    let logits = Model::passing(Tensor::new(Element::F32, &[1, 2])).with_constant_input(&logits);
    let samples = [(Tensor::new(Element::I32, &[]), Some(&count[..]))];
    let classes = drawn(logits.then_builtin(
        code::MULTINOMIAL,
        &samples,
        Tensor::new(Element::I64, &[1, COUNT as i32]),
    ));
    assert_near(
        mean(classes.elements::<i64>().iter().map(|&class| class as f64)),
        0.75,
        0.44,
    );
}
