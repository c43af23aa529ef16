//! Generated code and the evaluator against the outputs of real runtimes.

use std::path::Path;

use nnbake_test_support::{Compiled, check_each, check_recorded, is_recorded, skip};

use crate::compiled;

fn check_all(models: &[Compiled]) {
    let recorded: Vec<_> = models
        .iter()
        .filter(|model| is_recorded(Path::new(model.path)))
        .collect();
    assert!(!recorded.is_empty(), "no model has a case.json");
    check_each(recorded, |model| {
        check_recorded(Path::new(model.path), &mut *(model.instantiate)())
    });
}

#[test]
fn converted_models_and_the_zoo() {
    check_all(compiled::own::MODELS);
}

#[test]
fn own_models_with_a_microcontrollers_kernels() {
    check_all(compiled::compact_own::MODELS);
}

#[test]
#[cfg_attr(not(corpus), ignore = "NNBAKE_CORPUS is not set")]
fn the_corpus() {
    if cfg!(not(corpus)) {
        return skip("NNBAKE_CORPUS is not set");
    }
    check_all(compiled::corpus::MODELS);
}
