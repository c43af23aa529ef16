//! What is refused, and what no recording in `fixtures/onnx` shows.

use bytemuck::cast_slice;

use crate::eval::evaluate;
use crate::import::onnx::DataType;
use crate::import::onnx::operators::testing::{assert_refuses, bytes, node};

#[test]
fn operands_that_do_not_fit_each_other_are_errors() {
    let scatter = || node("ScatterElements").floats(&[3]);
    let too_far = scatter().constant(&[0, 3]).floats(&[2]);
    assert_refuses(too_far, "an index is out of range");
    let too_few = scatter().constant(&[0, 1]).floats(&[1]);
    assert_refuses(too_few, "its updates must be");
    let too_wide = node("ScatterElements").floats(&[3, 1]);
    let too_wide = too_wide.input(DataType::I64, &[2, 2]).floats(&[2, 2]);
    assert_refuses(too_wide, "reach past its data");
    let gather = node("GatherND").floats(&[2, 2]).constant(&[0]);
    assert_refuses(gather.int("batch_dims", 1), "cannot share 1 axes");
    let reverse = node("ReverseSequence").floats(&[3, 2]);
    assert_refuses(reverse.constant(&[4, 1]), "an index is out of range");
    let pad = || node("Pad").floats(&[3]);
    assert_refuses(pad().constant(&[-4, 0]), "margin is -1");
    let spent = pad().constant(&[-3, 1]).text("mode", "edge");
    assert_refuses(spent, "no elements to pad with");
}

#[test]
fn a_scattered_mean_of_integers_rounds_down_and_does_not_wrap() {
    let scatter = node("ScatterElements").input(DataType::I64, &[3]);
    let scatter = scatter
        .constant(&[0, 1, 1])
        .constant(&[-4, i64::MAX, i64::MAX]);
    let graph = scatter.text("reduction", "mean").import().unwrap();
    let data = [1, i64::MAX - 1, -7];
    let means = evaluate(&graph, &[cast_slice::<i64, u8>(&data)]).unwrap();
    assert_eq!(means[0].elements::<i64>(), [-2, i64::MAX - 1, -7]);
}

#[test]
fn a_cache_wraps_around_only_if_it_is_circular() {
    let write = |mode| {
        let scatter = node("TensorScatter").floats(&[1, 3, 1]).floats(&[1, 2, 1]);
        let scatter = scatter.input(DataType::I64, &[1]).text("mode", mode);
        scatter.run(&[bytes(&[1.0; 3]), bytes(&[8.0, 9.0]), &2_i64.to_le_bytes()])
    };
    assert_eq!(write("circular").unwrap(), [[9.0, 1.0, 8.0]]);
    let error = write("linear").unwrap_err().to_string();
    assert!(error.contains("an index is out of range"), "{error}");
}
