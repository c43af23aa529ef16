//! Generated code and the evaluator against the outputs of real runtimes.

use std::path::Path;

use nnbake_test_support::{Compiled, check_each, check_recorded};

fn check_all(models: &[Compiled]) {
    let recorded: Vec<_> = models
        .iter()
        .filter(|(path, _)| Path::new(path).with_file_name("case.json").exists())
        .collect();
    assert!(!recorded.is_empty(), "no model has a case.json");
    check_each(recorded, |(path, make)| {
        check_recorded(Path::new(path), &mut *make())
    });
}

mod own {
    include!(concat!(env!("OUT_DIR"), "/own.rs"));

    #[test]
    fn converted_models_and_the_zoo() {
        super::check_all(MODELS);
    }
}

mod compact {
    include!(concat!(env!("OUT_DIR"), "/compact_own.rs"));

    #[test]
    fn converted_models_and_the_zoo() {
        super::check_all(MODELS);
    }
}

mod corpus {
    include!(concat!(env!("OUT_DIR"), "/corpus.rs"));

    #[test]
    #[cfg_attr(not(corpus), ignore = "NNBAKE_CORPUS is not set")]
    fn every_model() {
        super::check_all(MODELS);
    }
}
