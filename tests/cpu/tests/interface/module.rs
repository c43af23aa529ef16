//! The generated module as a user meets it.

use nnbake::{ElementType, Error, RawModel};
use nnbake_test_support::{Tolerance, evaluate, graph, run};

nnbake::include_model!(mod digits = "../../fixtures/models/digits/model.tflite");
nnbake::include_model!(mod heads = "../../fixtures/models/two_heads/model.tflite");
nnbake::include_model!(mod batched = "../../fixtures/models/two_heads/model.tflite", input_shapes = [[3, 1], [3, 12]],);
nnbake::include_model!(mod dynamic = "../../fixtures/models/runtime_weights/model.tflite");
nnbake::include_model!(
    /// Attributes and a visibility pass through.
    #[cfg(test)]
    pub(crate) mod encoder = "../../fixtures/models/two_signatures/model.tflite",
    signature = "encode"
);
nnbake::include_model!(mod fast = "../../fixtures/models/residual_int8/model.tflite");
nnbake::include_model!(mod small = "../../fixtures/models/residual_int8/model.tflite", optimize = "size");
mod odd_names {
    include!(concat!(env!("OUT_DIR"), "/odd_names.rs"));
}

fn ramp<const N: usize>() -> [f32; N] {
    std::array::from_fn(|index| (index * 7 % 11) as f32 * 0.25 - 1.0)
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| f32::from_le_bytes(word))
        .collect()
}

fn bytes(floats: &[f32]) -> Vec<u8> {
    floats
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

#[test]
fn inputs_and_outputs_are_described() {
    let [input] = digits::INPUTS else {
        panic!("expected one input")
    };
    assert_eq!(
        (input.name, input.shape, input.element_type),
        ("input", &[1, 8, 8, 1][..], ElementType::I8)
    );
    assert_eq!(
        digits::OUTPUTS[0]
            .quantization
            .map(|q| (q.scale, q.zero_point)),
        Some((1.0 / 256.0, -128))
    );
    assert_eq!(
        heads::OUTPUTS
            .iter()
            .map(|output| output.name)
            .collect::<Vec<_>>(),
        ["embedding", "scores"]
    );
    assert_eq!(heads::INPUTS[0].quantization, None);
}

#[test]
fn typed_in_place_and_raw_runs_agree() {
    let mut model = heads::Model::new();
    let raw = run(&mut model, &vec![bytes(&[0.5]), bytes(&ramp::<12>())]);
    let typed = model.run(&[0.5], &ramp());
    assert_eq!(
        [&typed.embedding[..], typed.scores],
        [floats(&raw[0]), floats(&raw[1])]
    );

    let mut other = heads::Model::boxed();
    let inputs = other.inputs_mut();
    *inputs.offset = [0.5];
    *inputs.features = ramp();
    assert_eq!(other.run_in_place(), typed);
}

#[test]
fn an_input_that_is_normally_borrowed_can_be_filled_in_place() {
    let mut model = dynamic::Model::new();
    let expected = *model.run(&ramp(), &ramp());
    assert_ne!(model.run(&[0.0; 24], &[0.0; 6]), &expected);
    let inputs = model.inputs_mut();
    *inputs.weights = ramp();
    *inputs.input = ramp();
    assert_eq!(model.run_in_place(), &expected);

    let mut model = digits::Model::new();
    let pixels = ramp::<64>().map(|x| (x * 80.0) as i8);
    *model.input_mut() = pixels;
    assert_eq!(model.run_in_place(), digits::Model::new().run(&pixels));
}

#[test]
fn a_larger_batch_gives_each_rows_own_result() {
    let offsets = ramp::<3>();
    let features = ramp::<36>();
    let together = *batched::Model::new().run(&offsets, &features).scores;
    for (row, features) in features.as_chunks().0.iter().enumerate() {
        let alone = *heads::Model::new().run(&[offsets[row]], features).scores;
        assert!(
            alone
                .iter()
                .zip(&together[4 * row..])
                .all(|(a, b)| (a - b).abs() < 1e-6),
            "row {row}"
        );
    }
}

#[test]
fn a_signature_picks_its_own_graph() {
    let input = encoder::INPUTS[0];
    let output = encoder::OUTPUTS[0];
    assert_eq!(
        [(input.name, input.shape), (output.name, output.shape)],
        [("sample", &[1, 6][..]), ("code", &[1, 3])]
    );
}

#[test]
fn optimizing_for_size_changes_no_result() {
    let pixels = ramp().map(|x| (x * 80.0) as i8);
    assert_eq!(
        small::Model::new().run(&pixels),
        fast::Model::new().run(&pixels)
    );
}

#[test]
fn wrong_counts_and_lengths_are_errors_that_write_nothing() {
    let mut model = digits::Model::new();
    let mut scores = [7_u8; 10];
    let mut refusal = |inputs: &[&[u8]], len| {
        model
            .run_raw(inputs, &mut [&mut scores[..len]])
            .unwrap_err()
    };
    assert!(matches!(
        refusal(&[], 10),
        Error::InputCount {
            expected: 1,
            found: 0,
            ..
        }
    ));
    assert_eq!(
        refusal(&[&[0; 63]], 10).to_string(),
        "input 0 has 63 bytes, expected 64"
    );
    assert_eq!(
        refusal(&[&[0; 64]], 9).to_string(),
        "output 0 has 9 bytes, expected 10"
    );
    assert!(matches!(
        model.run_raw(&[&[0; 64]], &mut []),
        Err(Error::OutputCount {
            expected: 1,
            found: 0,
            ..
        })
    ));
    assert_eq!(scores, [7; 10]);
}

#[test]
fn a_model_is_const_and_can_move_to_another_thread() {
    let mut model = const { heads::Model::new() };
    let here = *model.run(&[1.0], &ramp()).scores;
    assert_eq!(
        std::thread::spawn(move || *model.run(&[1.0], &ramp()).scores)
            .join()
            .unwrap(),
        here
    );
}

#[test]
fn any_names_give_usable_fields_and_stay_text() {
    assert_eq!(
        odd_names::INPUTS[4].name,
        "\"); panic!(\"\n*/ ```\r\n/// [x] <b>\u{202e}\\"
    );
    let inputs: [[f32; 2]; 6] = std::array::from_fn(|index| [index as f32, 1.0]);
    let [a, b, c, d, e, f] = &inputs;
    let mut model = odd_names::Model::new();
    let odd_names::Outputs {
        output,
        type_,
        a_b_0,
        a_b_0_3,
        panic_x_b,
        self_,
    } = model.run(a, b, c, d, e, f);
    let found = [output, type_, a_b_0, a_b_0_3, panic_x_b, self_]
        .map(|output| bytes(output))
        .to_vec();

    let graph = graph(concat!(env!("OUT_DIR"), "/odd_names.tflite"));
    let expected = evaluate(&graph, &inputs.map(|input| bytes(&input)).to_vec());
    Tolerance::CONTRACT.check(&graph, &found, &expected, "odd names");
}
