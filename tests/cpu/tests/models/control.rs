//! Loops, branches and state, on seeded random graphs.

use fastrand::Rng;
use nnbake_codegen::legalize::MAP_LIMITS;
use nnbake_compiler::eval::evaluate_next;
use nnbake_compiler::ir::{Data, Detail, Graph, parse, print};
use nnbake_compiler::{Options, import, passes};
use nnbake_synth::random_control;
use nnbake_test_support::{Compiled, Tensors, check_each, graph};

use crate::compiled;

const RUNS: usize = 6;

fn all_inputs() -> Vec<Tensors> {
    let mut rng = Rng::with_seed(0);
    let mut vector = || {
        (0..8)
            .flat_map(|_| rng.i32(0..1000).to_le_bytes())
            .collect()
    };
    (0..RUNS).map(|_| vec![vector(), vector()]).collect()
}

/// The outputs of consecutive runs, with `None` for one that fails.
fn evaluated(graph: &Graph) -> Vec<Option<Tensors>> {
    let mut stored = Vec::new();
    let bytes = |outputs: Vec<Data>| outputs.iter().map(|data| data.bytes().to_vec()).collect();
    let run = |inputs: &Tensors| evaluate_next(graph, inputs, &mut stored).ok().map(bytes);
    all_inputs().iter().map(run).collect()
}

#[test]
fn generated_code_agrees_with_the_evaluator_run_after_run() {
    let models = [compiled::control::MODELS, compiled::compact_control::MODELS];
    check_each(
        models.into_iter().flatten(),
        |Compiled { path, instantiate }| {
            let mut model = instantiate();
            // A check that no output depends on is removed, and fails no run.
            let mut graph = graph(path);
            passes::optimize(&mut graph, MAP_LIMITS).unwrap();
            for (run, (inputs, expected)) in all_inputs().iter().zip(evaluated(&graph)).enumerate()
            {
                let [mut first, mut second] = [vec![0; 32], vec![0; 32]];
                let outcome =
                    model.run_raw(&[&inputs[0], &inputs[1]], &mut [&mut first, &mut second]);
                assert_eq!(
                    outcome.ok().map(|()| vec![first, second]),
                    expected,
                    "{path}, run {run}"
                );
            }
        },
    );
}

#[test]
fn neither_passes_nor_the_text_form_change_a_result() {
    check_each(1000..1200, |seed| {
        let mut graph =
            import::import(random_control(seed).as_bytes(), &Options::default()).unwrap();
        let mut expected = evaluated(&graph);
        // From a run that fails on, the states may differ if the passes remove its check.
        expected.truncate(expected.iter().take_while(|run| run.is_some()).count());
        passes::optimize(&mut graph, MAP_LIMITS).unwrap();
        let mut graph = parse(&print(&graph, Detail::Full)).unwrap();
        assert_eq!(evaluated(&graph)[..expected.len()], expected, "seed {seed}");
        passes::flatten(&mut graph, MAP_LIMITS, &|_, _| false).unwrap();
        assert_eq!(
            evaluated(&graph)[..expected.len()],
            expected,
            "seed {seed}, flat"
        );
    });
}
