//! Fitting a model into a project: shared scratch, runs in steps, integer inputs, and a section for the weights.

use std::mem::MaybeUninit;

use nnbake::{Error, State};
use nnbake_codegen::program::Program;
use nnbake_compiler::{Options, Weights, import};

nnbake::include_model!(mod streaming = "../../fixtures/models/streaming_f32/model.tflite");
nnbake::include_model!(mod heads = "../../fixtures/models/two_heads/model.tflite");
nnbake::include_model!(mod tally = "../../fixtures/gpu/tally.nnb");
nnbake::include_model!(mod noise = "../../fixtures/ports/noise.onnx");
nnbake::include_model!(
    mod cached = "../../fixtures/ranged/decoder.onnx",
    dimensions = { "batch": 1, "tokens": 1..=2, "past": 0..=8 },
    state = { "past.*": "present.*" },
);

nnbake::include_model!(mod floats = "../../fixtures/models/float_io/model.tflite");
nnbake::include_model!(
    mod integers = "../../fixtures/models/float_io/model.tflite",
    quantized_inputs = true,
);
nnbake::include_model!(mod some_integers = "../../fixtures/ports/float_inputs.onnx", quantized_inputs = true);

const FRAME: [f32; 4] = [0.5, -1.0, 0.25, 2.0];

const FLOATS: &[u8] = b"nnb 1\n%x: f32[2] = input\noutput %x";

fn dirty(len: usize) -> Vec<MaybeUninit<u8>> {
    vec![MaybeUninit::new(0xFF); len]
}

#[test]
fn models_that_share_scratch_keep_their_states() {
    let mut scratch = dirty(1 << 20);
    let mut stream = (State::<streaming::Model>::new(), streaming::Model::new());
    let mut cache = (State::<cached::Model>::new(), cached::Model::boxed());
    let mut draws = (State::<noise::Model>::new(), noise::Model::boxed());
    draws.0.resume(&mut scratch).unwrap().seed(7);
    draws.1.seed(7);
    for round in 0..5 {
        // Each round finds the scratch at another alignment.
        let scratch = &mut scratch[29 * round..];
        let mut model = stream.0.resume(scratch).unwrap();
        assert_eq!(model.run(&FRAME), stream.1.run(&FRAME));
        if round == 2 {
            model.reset();
            stream.1.reset();
        }
        drop(model);

        let one = cached::Dimensions { tokens: 1 };
        let token = [round as i64];
        let expected = cache.1.run(one, &token).unwrap();
        assert_eq!(
            cache.0.resume(scratch).unwrap().run(one, &token),
            Ok(expected)
        );

        let mut model = draws.0.resume(scratch).unwrap();
        if round == 3 {
            model.reset();
            draws.1.reset();
        }
        let chances = [0.5; _];
        assert!(model.run(&chances, &[0.0; 4]) == draws.1.run(&chances, &[0.0; 4]));
    }
}

#[test]
fn a_state_holds_no_scratch_and_refuses_too_little() {
    assert_eq!(size_of::<State<heads::Model>>(), 0);
    // The total, and the byte that says that it has its first value.
    assert_eq!(size_of::<State<tally::Model>>(), 5);

    let mut state = State::<tally::Model>::new();
    let bytes = State::<tally::Model>::SCRATCH_BYTES;
    let mut scratch = dirty(bytes + 64);
    for start in 0..64 {
        let total = *state
            .resume(&mut scratch[start..][..bytes])
            .unwrap()
            .run(&[0])
            .unwrap();
        assert_eq!(total, [start as f32 + 1.5]);
        let error = state.resume(&mut scratch[start..][..bytes - 1]).err();
        assert!(matches!(error, Some(Error::ScratchLength { expected, .. }) if expected == bytes));
    }
}

#[test]
fn a_run_in_steps_gives_what_a_whole_run_does() {
    let mut whole = heads::Model::new();
    let mut model = heads::Model::new();
    let inputs = model.inputs_mut();
    (*inputs.offset, *inputs.features) = ([0.25], [0.5; 12]);
    let mut steps = model.run_in_steps();
    let numbers = Vec::from_iter(&mut steps);
    assert!(numbers.len() > 2 && numbers.iter().copied().eq(0..numbers.len()));
    assert_eq!(steps.finish(), whole.run(&[0.25], &[0.5; 12]));
}

#[test]
fn a_run_that_is_dropped_counts_whole_or_not_at_all() {
    let mut whole = streaming::Model::new();
    let mut model = streaming::Model::new();
    for taken in 0..6 {
        *model.input_mut() = FRAME;
        model.run_in_steps().take(taken).for_each(drop);
        if taken > 0 {
            whole.run(&FRAME);
        }
        *model.input_mut() = FRAME;
        assert_eq!(model.run_in_steps().finish(), whole.run(&FRAME), "{taken}");
    }
}

#[test]
fn a_step_that_fails_ends_the_run_and_leaves_the_state() {
    let mut model = tally::Model::new();
    for (index, expected) in [(1, Some(10.5)), (3, None), (2, Some(110.5))] {
        *model.input_mut() = [index];
        let mut steps = model.run_in_steps();
        steps.by_ref().for_each(drop);
        assert_eq!(steps.finish().ok().map(|total| total[0]), expected);
    }
}

#[test]
fn a_float_input_can_be_given_as_its_integers() {
    let reals = std::array::from_fn(|index| (index as f32).sin());
    let mut bytes = [0_i8; 72];
    integers::INPUTS[0].quantize(&reals, &mut bytes).unwrap();
    assert_eq!(
        integers::Model::new().run(&bytes),
        floats::Model::new().run(&reals)
    );

    // Twice 2, then 0.5 and 0.25, then 1 and 1.125.
    let sums = *some_integers::Model::new().run(&[1_i8; 6], &[0.3_f32; 6], &[1.125_f32; 6]);
    assert_eq!(sums, [6.875; 6]);

    let mut options = Options::default();
    options.quantized_inputs = true;
    let error = import::import(FLOATS, &options).unwrap_err();
    assert!(error.to_string().contains("needs a float input"), "{error}");
}

#[test]
fn a_section_that_cannot_hold_the_weights_is_refused() {
    type Choice = fn(&mut Options);
    let choices: [(&str, Choice, &str); 4] = [
        ("", |_| {}, "is no name of a section"),
        ("a\"\n.b", |_| {}, "is no name of a section"),
        (
            ".qspi",
            |it| it.weights = Weights::External,
            "in no section",
        ),
        (
            ".qspi",
            |it| it.target = Some("wasm32-unknown-unknown".to_owned()),
            "WebAssembly",
        ),
    ];
    for (section, choose, reason) in choices {
        let mut options = Options::default();
        options.weights_section = Some(section.to_owned());
        choose(&mut options);
        let graph = import::import(FLOATS, &options).unwrap();
        let error = Program::new(graph, &options).err().unwrap();
        assert!(error.to_string().contains(reason), "{error}");
    }
}
