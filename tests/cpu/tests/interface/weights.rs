//! Weights that bypass rustc: large ones, and external ones.

use std::fs;

use nnbake::{Error, RawModel};
use nnbake_compiler::ir::Data;
use nnbake_compiler::{Options, import};
use nnbake_synth::{Element, LayerOptions, Net};
use nnbake_test_support::{evaluate, run};

use crate::project::Project;

nnbake::include_model!(mod embedded = "../../fixtures/models/runtime_weights/model.tflite");
nnbake::include_model!(
    mod external = "../../fixtures/models/runtime_weights/model.tflite",
    weights = "external",
);
nnbake::include_model!(mod heads = "../../fixtures/models/two_heads/model.tflite");
nnbake::include_model!(
    mod external_heads = "../../fixtures/models/two_heads/model.tflite",
    weights = "external",
);

#[test]
fn external_weights_give_the_same_results() {
    let bytes = Data::new(&fs::read(external_heads::Weights::PATH).unwrap());
    let weights = external_heads::Weights::new(bytes.bytes()).unwrap();
    let mut model = external_heads::Model::new();
    let mut reference = heads::Model::new();
    let expected = *reference.run(&[0.25], &[0.5; 12]).scores;
    assert_eq!(*model.run(weights, &[0.25], &[0.5; 12]).scores, expected);

    let inputs = model.inputs_mut();
    (*inputs.offset, *inputs.features) = ([0.25], [0.5; 12]);
    assert_eq!(*model.run_in_place(weights).scores, expected);

    let raw: &mut dyn RawModel = &mut model.raw(weights);
    let inputs = vec![vec![0x3E; 4], vec![0x3F; 48]];
    assert_eq!(run(raw, &inputs), run(&mut reference, &inputs));
}

#[test]
fn an_input_may_be_called_weights() {
    let bytes = Data::new(&fs::read(external::Weights::PATH).unwrap());
    let weights = external::Weights::new(bytes.bytes()).unwrap();
    assert_eq!(
        external::Model::new().run(weights, &[0.5; 24], &[2.0; 6]),
        embedded::Model::new().run(&[0.5; 24], &[2.0; 6])
    );
}

#[test]
fn wrong_short_or_misaligned_weights_are_refused() {
    let right = fs::read(external_heads::Weights::PATH).unwrap();
    assert_eq!(right.len(), external_heads::Weights::LEN);
    let error = |bytes: &[u8], offset: usize| {
        let aligned = Data::new(&[&vec![0; offset], bytes].concat());
        external_heads::Weights::new(&aligned.bytes()[offset..]).err()
    };
    assert_eq!(error(&right, 8), None);
    assert_eq!(error(&right, 4), Some(Error::MisalignedWeights));
    for len in [0, right.len() - 1] {
        let error = error(&right[..len], 0);
        assert!(matches!(error, Some(Error::WeightsLength { found, .. }) if found == len));
    }
    for index in 0..right.len() {
        let mut damaged = right.clone();
        damaged[index] ^= 0x80;
        assert_eq!(error(&damaged, 0), Some(Error::WrongWeights), "{index}");
    }
}

/// A model of 2.4 MB whose weights follow from the seed, and its first output for inputs of 1.
fn large(seed: u64) -> (Vec<u8>, f32) {
    let mut net = Net::new(seed);
    let input = net.input(Element::F32, &[1, 600]);
    let output = net.fully_connected(input, 1000, LayerOptions::default());
    let file = net.finish(&[output]).to_bytes();
    let graph = import::import(&file, &Options::default()).unwrap();
    let outputs = evaluate(&graph, &vec![1.0_f32.to_le_bytes().repeat(600)]);
    (file, Data::new(&outputs[0]).elements()[0])
}

#[test]
fn large_weights_are_linked_once_and_are_never_stale() {
    const SOURCE: &str = r#"#![forbid(unsafe_code)]
        nnbake::include_model!(mod first = "large.tflite");
        nnbake::include_model!(mod second = "large.tflite");
        mod built { include!(concat!(env!("OUT_DIR"), "/a {b}.rs")); }
        fn main() {
            let [first, second, built] = [
                first::Model::new().run(&[1.0; 600])[0],
                second::Model::new().run(&[1.0; 600])[0],
                built::Model::new().run(&[1.0; 600])[0],
            ];
            assert!(first == second && first == built);
            print!("{first}");
        }"#;

    let project = Project::new("large", "", "");
    let script = r#"fn main() { nnbake_codegen::Builder::new("large.tflite").name("a {b}").compile().unwrap() }"#;
    project.write("build.rs", script);
    project.write("src/main.rs", SOURCE);
    let check = |expected: f32| {
        let (succeeded, printed) = project.cargo("run");
        assert!(succeeded, "{printed}");
        let found: f32 = printed.parse().unwrap();
        assert!((found - expected).abs() < 1e-4, "{found} for {expected}");
    };
    // The files have one size, and the last has been there before.
    for seed in [1, 2, 1] {
        let (file, expected) = large(seed);
        project.write("large.tflite", file);
        check(expected);
        project.write("src/main.rs", format!("{SOURCE} // An edit"));
        check(expected);
    }

    let (file, _) = large(1);
    let program = fs::read(project.root.with_file_name("target/debug/large")).unwrap();
    let graph = import::import(&file, &Options::default()).unwrap();
    let packed = nnbake_codegen::program::Program::new(graph, &Options::default())
        .unwrap()
        .constants;
    let sample = &packed[packed.len() / 2..][..32];
    assert_eq!(
        program.windows(32).filter(|bytes| *bytes == sample).count(),
        1
    );
}

#[test]
fn a_converters_f16_convolutions_keep_their_weights_in_f16() {
    let mut graph = nnbake_test_support::graph(nnbake_test_support::fixture("f16_weights"));
    nnbake_compiler::passes::simplify(&mut graph).unwrap();
    let layers = graph.node_ids().filter_map(|id| graph.linear_layer(id));
    let large =
        layers.filter(|layer| layer.groups() == 1 && graph.ty(layer.weights).count() >= 256);
    let elements: Vec<_> = large
        .map(|layer| (layer.conv.is_some(), layer.element(layer.weights).name()))
        .collect();
    assert!(elements.contains(&(true, "f16")), "{elements:?}");
    assert!(
        elements.iter().all(|&(_, element)| element == "f16"),
        "{elements:?}"
    );
}
