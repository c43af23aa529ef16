//! Properties that hold for every graph, tried on seeded random ones.

use nnbake_codegen::legalize::{MAP_LIMITS, legalize};
use nnbake_codegen::target::KernelFamily;
use nnbake_compiler::ir::{Detail, ElementType, Graph, parse, print};
use nnbake_compiler::{Options, import, passes};
use nnbake_synth::random_model;
use nnbake_test_support::{Compiled, Tolerance, evaluate, graph, on_every_level, run};

use crate::compiled;

/// A model's index in `models` is its seed.
fn check_against_the_evaluator(models: &[Compiled]) {
    for (seed, Compiled { path, instantiate }) in (0..).zip(models) {
        let graph = graph(path);
        // One instance for all runs, so that each starts from the leftovers of the last.
        let mut model = instantiate();
        for round in 0..2 {
            let inputs = random_model(seed).random_inputs(round);
            let expected = evaluate(&graph, &inputs);
            on_every_level(|level| {
                let what = format!("{path}, round {round}, {level:?}");
                Tolerance::CONTRACT.check(&graph, &run(&mut *model, &inputs), &expected, &what);
            });
        }
    }
}

#[test]
fn generated_code_agrees_with_the_evaluator() {
    check_against_the_evaluator(compiled::random::MODELS);
}

#[test]
fn generated_code_for_a_microcontroller_agrees_with_the_evaluator() {
    check_against_the_evaluator(compiled::compact_random::MODELS);
}

fn imported_and_lowered(seed: u64) -> [Graph; 2] {
    let imported = import::import(&random_model(seed).to_bytes(), &Options::default()).unwrap();
    let mut lowered = imported.clone();
    passes::simplify(&mut lowered)
        .and_then(|()| passes::fuse(&mut lowered, MAP_LIMITS))
        .unwrap();
    let bytes = [ElementType::U8, ElementType::I8][seed as usize % 2];
    legalize(&mut lowered, KernelFamily::Vector { bytes }).unwrap();
    [imported, lowered]
}

#[test]
fn passes_change_no_result() {
    for seed in 1000..1300 {
        let [before, after] = imported_and_lowered(seed);
        let inputs = random_model(seed).random_inputs(0);
        let found = evaluate(&after, &inputs);
        let expected = evaluate(&before, &inputs);
        Tolerance::EXACT.check(&before, &found, &expected, &format!("seed {seed}"));
    }
}

#[test]
fn the_text_form_parses_back() {
    for seed in 2000..2100 {
        let inputs = random_model(seed).random_inputs(0);
        for graph in imported_and_lowered(seed) {
            let text = print(&graph, Detail::Full);
            let parsed = parse(&text).unwrap();
            assert_eq!(print(&parsed, Detail::Full), text, "seed {seed}");
            assert_eq!(
                evaluate(&parsed, &inputs),
                evaluate(&graph, &inputs),
                "seed {seed}"
            );
        }
    }
}
