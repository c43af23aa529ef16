//! What is refused, and what no recording in `fixtures/onnx` shows.

use crate::import::onnx::DataType;
use crate::import::onnx::operators::testing::{assert_refuses, bytes, node};

#[test]
fn an_equation_has_to_fit_its_inputs() {
    let long = "i".repeat(257);
    for (equation, reason) in [
        ("ij,jk", "not for 1 inputs"),
        ("ijk", "does not fit input 0"),
        ("i..j", "is no term"),
        ("ij->ii", "repeats a letter"),
        ("ij->k", "one that no input has"),
        ("ii", "must be equal"),
        (&long, "past the limit"),
    ] {
        let einsum = node("Einsum").floats(&[2, 3]);
        assert_refuses(einsum.text("equation", equation), reason);
    }
}

#[test]
fn forms_that_onnx_runtime_computes_otherwise_are_ambiguous() {
    let fused = node("com.microsoft::FusedMatMul").floats(&[3, 2]);
    assert_refuses(fused.floats(&[3]).int("transA", 1), "ambiguous");
    let factors = node("com.microsoft::MatMulIntegerToFloat")
        .input(DataType::U8, &[2, 3])
        .input(DataType::U8, &[3, 4]);
    let scaled_by_row = factors.floats(&[2, 1]).floats(&[]);
    assert_refuses(
        scaled_by_row.left_out().left_out().floats(&[4]),
        "ambiguous",
    );
}

#[test]
fn a_token_meets_the_experts_that_it_selects_however_many_there_are() {
    for groups in [3, 30] {
        let weights = Vec::from_iter((0..2 * groups).map(|number| number as f32));
        let product = node("GroupedMatMul")
            .floats(&[2, 2])
            .floats(&[groups, 2, 1]);
        let selected = bytemuck::cast_slice(&[2_i32, 0]);
        let inputs = [bytes(&[1.0, 10.0, 3.0, 2.0]), bytes(&weights), selected];
        let outputs = product.input(DataType::I32, &[2, 1]).run(&inputs);
        assert_eq!(outputs.unwrap(), [[54.0, 2.0]]);
    }
}

#[test]
fn a_determinant_pivots_past_zeros() {
    let matrices = [[0.0, 2.0, 3.0, 1.0], [0.0, 2.0, 0.0, 1.0]];
    let outputs = node("Det")
        .floats(&[2, 2, 2])
        .run(&[bytes(matrices.as_flattened())]);
    assert_eq!(outputs.unwrap(), [[-6.0, 0.0]]);
}
