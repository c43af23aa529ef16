//! Generated code at the edges of floats: infinities, NaN and long sums.

use std::path::Path;

use nnbake::RawModel;
use nnbake_compiler::ir::Data;
use nnbake_test_support::{Tolerance, check_recorded, evaluate, graph, on_every_level, run};

nnbake::include_model!(mod tflite = "../../fixtures/non_finite/tflite/model.tflite");
nnbake::include_model!(mod onnx_elements = "../../fixtures/non_finite/onnx_elements/model.onnx");
nnbake::include_model!(mod onnx_reductions = "../../fixtures/non_finite/onnx_reductions/model.onnx");
nnbake::include_model!(mod long_sums = "../../fixtures/text/long_sums.nnb");

const FOLDER: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn infinities_and_nan_follow_each_formats_reference() {
    let models: [(_, Box<dyn RawModel>); 3] = [
        ("tflite/model.tflite", tflite::Model::boxed()),
        ("onnx_elements/model.onnx", onnx_elements::Model::boxed()),
        (
            "onnx_reductions/model.onnx",
            onnx_reductions::Model::boxed(),
        ),
    ];
    for (file, mut model) in models {
        check_recorded(
            &Path::new(FOLDER)
                .join("../../fixtures/non_finite")
                .join(file),
            &mut *model,
        );
    }
}

#[test]
fn long_sums_are_right_to_their_last_bits() {
    const LEN: usize = 200_003;
    const TERM: f32 = 0.7;

    let sum = |terms: usize| (terms as f64 * f64::from(TERM)) as f32;
    let running: Vec<_> = (1..=LEN).chain(1..=LEN).map(sum).collect();
    let bytes = |floats: &[f32]| Data::new(floats).bytes().to_vec();
    let inputs = vec![bytes(&[TERM])];
    let expected = vec![
        bytes(&[sum(LEN); 2]),
        bytes(&[sum(LEN); 2]),
        bytes(&running),
    ];

    let graph = graph(Path::new(FOLDER).join("../../fixtures/text/long_sums.nnb"));
    assert!(evaluate(&graph, &inputs) == expected);
    let mut model = long_sums::Model::boxed();
    let tolerance = Tolerance {
        steps: 0.0,
        relative: 5e-7,
    };
    on_every_level(|level| {
        tolerance.check(
            &graph,
            &run(&mut *model, &inputs),
            &expected,
            &format!("{level:?}"),
        )
    });
}
