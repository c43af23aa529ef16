//! A build for a range gives, at each size, what a build for only that size gives.

use std::fs;
use std::path::Path;

use nnbake_codegen::legalize::MAP_LIMITS;
use nnbake_compiler::ir::{Detail, Graph, parse, print};
use nnbake_compiler::{Options, import, passes};
use nnbake_synth::random_model;
use nnbake_test_support::{
    CompiledRanged, RANGED_FIXTURES, SizedRun, Tensors, Tolerance, check_each, evaluate,
    fixed_graph, on_every_level, open_axes, random_inputs, ranged_options, run, sizes_of_round,
};

use crate::compiled;

const ROUNDS: u64 = 8;

/// `fixed` is the model at `sizes`.
fn run_sized(model: &mut SizedRun, sizes: &[usize], fixed: &Graph, inputs: &Tensors) -> Tensors {
    let junk = |output| vec![0xA5; fixed.ty(output).byte_count().extent()];
    let mut outputs = Tensors::from_iter(fixed.output_values().into_iter().map(junk));
    let inputs = Vec::from_iter(inputs.iter().map(Vec::as_slice));
    let mut slices = Vec::from_iter(outputs.iter_mut().map(Vec::as_mut_slice));
    model(sizes, &inputs, &mut slices).unwrap();
    outputs
}

#[test]
fn generated_code_agrees_with_the_evaluator_at_fixed_sizes() {
    let models = [compiled::ranged::MODELS, compiled::compact_ranged::MODELS];
    check_each(
        models.into_iter().flatten(),
        |CompiledRanged { path, instantiate }| {
            let file = fs::read(path).unwrap();
            let options = ranged_options(Path::new(path));
            let ranged = import::import(&file, &options).unwrap();
            // One instance for all runs, so that each starts from the leftovers of another size.
            let mut model = instantiate();
            for round in 0..ROUNDS {
                let sizes = sizes_of_round(&ranged, round);
                if ranged.at_sizes(&sizes).is_err() {
                    let error = model(&sizes, &[], &mut []).unwrap_err();
                    assert!(
                        matches!(error, nnbake::Error::Operator { .. }),
                        "{path} at {sizes:?}: {error}"
                    );
                    continue;
                }
                let fixed = fixed_graph(&file, &options, &sizes).unwrap();
                let inputs = random_inputs(&fixed, round);
                let expected = evaluate(&fixed, &inputs);
                on_every_level(|level| {
                    let found = run_sized(&mut model, &sizes, &fixed, &inputs);
                    let what = format!("{path} at {sizes:?}, {level:?}");
                    Tolerance::CONTRACT.check(&fixed, &found, &expected, &what);
                });
            }
        },
    );
}

#[test]
fn generated_code_agrees_with_that_for_a_fixed_size() {
    check_each(
        compiled::fixed::MODELS.iter().zip(compiled::ranged::MODELS),
        |(fixed, ranged)| {
            let file = fs::read(ranged.path).unwrap();
            let options = ranged_options(Path::new(ranged.path));
            let sizes = sizes_of_round(&import::import(&file, &options).unwrap(), 2);
            let graph = fixed_graph(&file, &options, &sizes).unwrap();
            let inputs = random_inputs(&graph, 0);
            let expected = run(&mut *(fixed.instantiate)(), &inputs);
            let found = run_sized(&mut (ranged.instantiate)(), &sizes, &graph, &inputs);
            Tolerance::CONTRACT.check(&graph, &found, &expected, ranged.path);
        },
    );
}

/// Returns at how many sizes both builds ran.
fn compare_graphs(file: &[u8], options: &Options, mut ranged: Graph, what: &str) -> usize {
    let imported = ranged.clone();
    passes::optimize(&mut ranged, MAP_LIMITS).unwrap();
    let ranged = parse(&print(&ranged, Detail::Full)).unwrap();
    let mut compared = 0;
    for round in 0..ROUNDS {
        let sizes = sizes_of_round(&imported, round);
        let what = format!("{what} at {sizes:?}");
        // A range may refuse more sizes: it does not broadcast where it happens to be 1.
        let Ok(sized) = ranged.at_sizes(&sizes) else {
            continue;
        };
        let fixed =
            fixed_graph(file, options, &sizes).unwrap_or_else(|error| panic!("{what}: {error}"));
        let shapes = |graph: &Graph| {
            Vec::from_iter(
                graph
                    .output_values()
                    .into_iter()
                    .map(|output| graph.ty(output).shape.to_vec()),
            )
        };
        assert_eq!(shapes(&sized), shapes(&fixed), "{what}");
        let inputs = random_inputs(&fixed, round);
        Tolerance::CONTRACT.check(
            &fixed,
            &evaluate(&sized, &inputs),
            &evaluate(&fixed, &inputs),
            &what,
        );
        compared += 1;
    }
    compared
}

#[test]
fn the_fixtures_run_at_every_size_of_their_ranges() {
    check_each(RANGED_FIXTURES, |fixture| {
        let path = fixture.path();
        let name = &path.display().to_string();
        let options = ranged_options(&path);
        let ranged = import::read(&path, &options).unwrap();
        let compared = compare_graphs(&fs::read(&path).unwrap(), &options, ranged, name);
        assert_eq!(compared as u64, ROUNDS, "{name}");
    });
}

#[test]
fn a_random_graph_carries_its_ranges_or_refuses_them() {
    let compared = std::cell::Cell::new(0);
    check_each(3000..3200, |seed| {
        let file = random_model(seed).to_bytes();
        let options = open_axes(&import::import(&file, &Options::default()).unwrap());
        if let Ok(ranged) = import::import(&file, &options) {
            let count = compare_graphs(&file, &options, ranged, &format!("seed {seed}"));
            compared.set(compared.get() + count);
        }
    });
    assert!(
        compared.get() > 500,
        "only {} runs were compared",
        compared.get()
    );
}
