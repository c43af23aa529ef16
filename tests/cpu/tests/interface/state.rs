//! Models that remember, and runs that fail.

use nnbake::Error;

nnbake::include_model!(mod streaming = "../../fixtures/models/streaming_f32/model.tflite");
nnbake::include_model!(mod tally = "../../fixtures/gpu/tally.nnb");
nnbake::include_model!(mod countdown = "../../fixtures/text/countdown.nnb");
#[warn(clippy::pedantic)]
mod lookups {
    include!(concat!(env!("OUT_DIR"), "/lookups.rs"));
}

#[test]
fn state_carries_over_within_one_model_until_a_reset() {
    let mut model = streaming::Model::new();
    let frame = [0.5, -1.0, 0.25, 2.0];
    let [first, second] = [(); 2].map(|()| *model.run(&frame));
    assert_ne!(first, second);
    assert_eq!(streaming::Model::boxed().run(&frame), &first);

    model.reset();
    assert_eq!(model.run(&frame), &first);
    *model.input_mut() = frame;
    assert_eq!(model.run_in_place(), &second);
}

#[test]
fn a_failed_run_leaves_the_state_as_it_was() {
    let mut model = tally::Model::new();
    assert!(model.run(&[-1]).is_err());
    assert_eq!(model.run(&[1]), Ok(&[10.5]));
    assert!(matches!(
        model.run(&[3]),
        Err(Error::Operator {
            layer: "lookup",
            ..
        })
    ));
    assert_eq!(model.run(&[2]), Ok(&[110.5]));
    model.reset();
    assert_eq!(model.run(&[0]), Ok(&[1.5]));
}

#[test]
fn an_index_out_of_range_is_an_error_that_names_the_layer() {
    let mut model = lookups::Model::new();
    let table = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    let mut run = |rows, start| match model.run(&table, &rows, &start) {
        Ok(row) => Ok(*row),
        Err(Error::Operator { layer, .. }) => Err(layer),
        Err(other) => panic!("{other}"),
    };
    assert_eq!(run([0, 2], [1, 0]), Ok([4.0, 5.0]));
    for row in [-1, 3, 1 << 32, i64::MIN, i64::MAX] {
        assert_eq!(run([0, row], [0, 0]), Err("t2"), "{row}");
    }
    for start in [[2, 0], [0, 1], [-1, 0], [i32::MAX, 0], [0, i32::MIN]] {
        assert_eq!(run([0, 2], start), Err("t5"), "{start:?}");
    }
    assert_eq!(run([1, 2], [0, 0]), Ok([2.0, 3.0]));
}

#[test]
fn a_loop_past_its_limit_fails_the_run() {
    const LONGEST: i32 = 2 << 20;

    let mut model = countdown::Model::new();
    assert_eq!(model.run(&[LONGEST]), Ok(&[1]));
    for endless in [LONGEST + 2, 7] {
        assert!(matches!(
            model.run(&[endless]),
            Err(Error::Operator {
                operator: "while",
                layer: "left",
                ..
            })
        ));
    }
    assert_eq!(model.run(&[0]), Ok(&[2]));
}
