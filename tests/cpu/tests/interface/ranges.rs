//! The option `dimensions`, and states that grow.

use nnbake::Error;

nnbake::include_model!(
    mod whole = "../../fixtures/ranged/decoder_without_past.onnx",
    dimensions = { "batch": 1..=2, "tokens": 1..=40 },
);
nnbake::include_model!(
    mod cached = "../../fixtures/ranged/decoder.onnx",
    dimensions = { "batch": 1..=2, "tokens": 1..=20, "past": 0..=40 },
    state = { "past.*": "present.*" },
);
nnbake::include_model!(
    mod unet = "../../fixtures/ranged/unet.onnx",
    dimensions = { "height": 4, "width": (8..=16).step_by(4) },
);

const VOCABULARY: usize = 8;

fn text(seed: u64) -> Vec<i64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..40).map(|_| rng.i64(0..VOCABULARY as i64)).collect()
}

fn scores_of_whole(text: &[i64]) -> Vec<f32> {
    let dimensions = whole::Dimensions {
        batch: 1,
        tokens: text.len(),
    };
    whole::Model::boxed()
        .run(dimensions, text)
        .unwrap()
        .to_vec()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() < 1e-3, "{found} is not {expected}");
    }
}

#[test]
fn a_cache_gives_the_scores_of_the_whole_text() {
    let texts = [text(0), text(1)];
    let mut model = cached::Model::boxed();
    for batch in [2, 1] {
        let texts = &texts[..batch];
        let mut scores = vec![Vec::new(); batch];
        let mut start = 0;
        for tokens in [17, 1, 1, 20, 1] {
            let input = Vec::from_iter(
                texts
                    .iter()
                    .flat_map(|text| &text[start..][..tokens])
                    .copied(),
            );
            let output = model
                .run(cached::Dimensions { batch, tokens }, &input)
                .unwrap();
            for (scores, more) in scores.iter_mut().zip(output.chunks(tokens * VOCABULARY)) {
                scores.extend_from_slice(more);
            }
            start += tokens;
        }
        for (scores, text) in scores.iter().zip(texts) {
            assert_close(scores, &scores_of_whole(text));
        }
        model.reset();
    }
}

#[test]
fn an_error_leaves_the_cache_as_it_was() {
    let text = text(2);
    let of = |batch, tokens| cached::Dimensions { batch, tokens };
    let mut model = cached::Model::boxed();
    model.run(of(1, 20), &text[..20]).unwrap();
    model.run(of(1, 15), &text[20..35]).unwrap();

    let mut message = |dimensions, input| model.run(dimensions, input).unwrap_err().to_string();
    assert_eq!(
        message(of(1, 21), &text[..21]),
        r#"the dimension "tokens" is 21, expected 1 to 20"#
    );
    assert_eq!(
        message(of(1, 2), &text[..3]),
        "input 0 has 24 bytes, expected 16"
    );
    assert_eq!(
        message(of(2, 1), &text[..2]),
        r#"the dimension "batch" is 2, but 1 in the state; reset the model first"#
    );
    assert!(message(of(1, 6), &text[..6]).contains("the state is full"));

    let scores = model.run(of(1, 5), &text[35..]).unwrap();
    assert_close(scores, &scores_of_whole(&text)[35 * VOCABULARY..]);
}

#[test]
fn a_size_between_two_steps_is_refused() {
    let mut model = unet::Model::boxed();
    let image = [0.5; 3 * 4 * 12];
    let mut run = |width| {
        Ok(model
            .run(unet::Dimensions { width }, &image[..3 * 4 * width])?
            .len())
    };
    assert_eq!(run(12), Ok(3 * 4 * 12));
    assert!(matches!(run(10), Err(Error::Dimension { .. })));
}
