//! Properties that hold for every graph, tried on seeded random ones.

use nnbake_codegen::legalize::{MAP_LIMITS, legalize};
use nnbake_codegen::target::Kernels;
use nnbake_compiler::ir::{Detail, ElementType, Graph, parse, print};
use nnbake_compiler::{Options, import, passes};
use nnbake_synth::random_model;
use nnbake_test_support::{Tolerance, evaluate, graph, on_every_level, run};

include!(concat!(env!("OUT_DIR"), "/random.rs"));

mod compact {
    include!(concat!(env!("OUT_DIR"), "/compact_random.rs"));
    pub const ALL: &[nnbake_test_support::Compiled] = MODELS;
}

#[test]
fn generated_code_agrees_with_the_evaluator() {
    for (seed, (path, make)) in (0..).zip(MODELS).chain((0..).zip(compact::ALL)) {
        // One instance for all runs, so that each starts from the leftovers of the last.
        let (graph, mut model) = (graph(path), make());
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

fn imported_and_lowered(seed: u64) -> [Graph; 2] {
    let imported = import::import(&random_model(seed).to_bytes(), &Options::default()).unwrap();
    let mut lowered = imported.clone();
    passes::simplify(&mut lowered)
        .and_then(|()| passes::fuse(&mut lowered, MAP_LIMITS))
        .unwrap();
    let bytes = [ElementType::U8, ElementType::I8][seed as usize % 2];
    legalize(&mut lowered, Kernels::Vector { bytes }).unwrap();
    [imported, lowered]
}

#[test]
fn passes_change_no_result() {
    for seed in 1000..1300 {
        let ([before, after], inputs) = (
            imported_and_lowered(seed),
            random_model(seed).random_inputs(0),
        );
        let exact = Tolerance {
            steps: 0.0,
            relative: 0.0,
        };
        exact.check(
            &before,
            &evaluate(&after, &inputs),
            &evaluate(&before, &inputs),
            &format!("seed {seed}"),
        );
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
