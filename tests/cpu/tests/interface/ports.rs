//! The options `fixed_inputs`, `outputs` and `state`.

use nnbake_compiler::ir::Graph;
use nnbake_compiler::{Options, Result, import};
use nnbake_synth::{Element, Model, Operator, Quantization, Tensor};
use nnbake_test_support::{evaluate, fixture, repository};

nnbake::include_model!(mod plain = "../../fixtures/ports/voice.onnx");
nnbake::include_model!(
    mod kept = "../../fixtures/ports/voice.onnx",
    state = { "past.*": "present.*" },
);
nnbake::include_model!(
    mod shown = "../../fixtures/ports/voice.onnx",
    fixed_inputs = { "past.chance": 0.5 },
    outputs = ["present.floor", "speech"],
    state = { "past.floor": "present.floor" },
);
nnbake::include_model!(
    mod one_rate = "../../fixtures/ports/invalid_branch.onnx",
    fixed_inputs = { "input1": 16000 },
);

nnbake::include_model!(
    mod running_sum = "../../fixtures/ports/quantized_state.onnx",
    state = { "past": "present" },
);

fn frames() -> [[f32; 512]; 4] {
    [0.01, 0.5, 0.01, 0.002].map(|level| std::array::from_fn(|index| level * (index as f32).sin()))
}

#[test]
fn a_kept_output_is_the_next_runs_input() {
    let mut by_hand = plain::Model::new();
    let mut model = kept::Model::new();
    for _ in 0..2 {
        let [mut floor, mut chance] = [[0.0]; 2];
        for frame in frames() {
            let expected = by_hand.run(&frame, &floor, &chance);
            assert_eq!(model.run(&frame), expected.speech);
            [floor, chance] = [*expected.present_floor, *expected.present_chance];
        }
        assert!(chance[0] > 0.5);
        model.reset();
    }
}

#[test]
fn a_quantized_state_starts_at_zero_and_keeps_its_real_value() {
    let mut model = running_sum::Model::new();
    assert_eq!(
        [0.0, 1.5, 2.0, -0.5].map(|term| model.run(&[term])[0]),
        [0.0, 1.5, 3.5, 3.0]
    );
}

#[test]
fn the_options_combine() {
    let mut by_hand = plain::Model::new();
    let mut model = shown::Model::new();
    let mut floor = [0.0];
    for frame in frames() {
        let expected = by_hand.run(&frame, &floor, &[0.5]);
        let found = model.run(&frame);
        assert_eq!(
            [found.present_floor, found.speech],
            [expected.present_floor, expected.speech]
        );
        floor = *expected.present_floor;
    }
    assert_eq!(shown::OUTPUTS[0].name, "present.floor");
}

#[test]
fn a_fixed_input_decides_a_branch() {
    assert_eq!(one_rate::Model::new().run(&[1.0; 6]), &[6.0]);
}

fn names(list: &[&str]) -> Vec<String> {
    list.iter().map(|&name| name.to_owned()).collect()
}

fn pair(input: &str, other: &str) -> Vec<(String, String)> {
    vec![(input.to_owned(), other.to_owned())]
}

fn read(file: &str, choose: impl FnOnce(&mut Options)) -> Result<Graph> {
    let mut options = Options::default();
    choose(&mut options);
    import::read(&repository().join("fixtures").join(file), &options)
}

#[test]
fn a_tflite_model_ends_at_any_output_and_takes_fixed_inputs() {
    let whole = import::read(&fixture("two_heads"), &Options::default()).unwrap();
    let part = read("models/two_heads/model.tflite", |options| {
        options.outputs = names(&["scores"]);
        options.fixed_inputs = pair("offset", "0.25");
    });
    let features = 0.5_f32.to_le_bytes().repeat(12);
    let expected = evaluate(
        &whole,
        &vec![0.25_f32.to_le_bytes().to_vec(), features.clone()],
    );
    assert_eq!(evaluate(&part.unwrap(), &vec![features]), expected[1..]);
}

#[test]
fn an_output_keeps_the_buffer_before_it_that_can_stop_a_run() {
    let slots = |count| Tensor {
        quantization: Some(Quantization::per_tensor(0.5, 0)),
        is_variable: count > 1,
        ..Tensor::new(Element::I8, &[1, count, 1, 1])
    };
    let buffer = || Operator::custom("CIRCULAR_BUFFER", &[]);
    // The one with two slots stops the first run. Both read the input.
    let mut model = Model::passing(slots(1)).then(buffer(), slots(2));
    model.outputs = model.inputs.clone();
    let file = model.then(buffer(), slots(5)).to_bytes();
    for outputs in [names(&[]), names(&["t2"])] {
        let mut options = Options::default();
        options.outputs = outputs;
        let graph = import::import(&file, &options).unwrap();
        assert_eq!(evaluate(&graph, &vec![vec![7]]), [[0; 5]]);
    }
}

#[test]
fn the_outputs_that_an_error_suggests_build() {
    let file = "refused/fixed_after_measured.onnx";
    let error = read(file, |_| {}).unwrap_err().to_string();
    assert!(error.contains(r#"outputs = ["NonZero1_0"]"#), "{error}");
    let graph = read(file, |options| options.outputs = names(&["NonZero1_0"])).unwrap();
    assert_eq!(graph.outputs()[0].0, "NonZero1_0");
}

#[test]
fn a_wrong_choice_is_an_error_that_says_why() {
    type Choice = fn(&mut Options);
    let choices: [(Choice, &str); 6] = [
        (|it| it.outputs = names(&["voice"]), r#"no tensor "voice""#),
        (
            |it| it.fixed_inputs = pair("rate", "1"),
            r#"no input "rate""#,
        ),
        (
            |it| it.fixed_inputs = pair("past.floor", "[1, 2]"),
            "not of 2",
        ),
        (
            |it| it.state = pair("past.*", "speech"),
            "their number of `*`",
        ),
        (|it| it.state = pair("past.*", "next.*"), "next.floor"),
        (|it| it.state = pair("samples", "speech"), "f32[1,1,512]"),
    ];
    for (choose, cause) in choices {
        let error = read("ports/voice.onnx", choose).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
