//! What is refused, and what no recording in `fixtures/onnx` shows.

use crate::import::onnx::DataType;
use crate::import::onnx::operators::testing::{assert_refuses, bytes, node};

const IMAGE: &[i64] = &[1, 2, 6, 6];

#[test]
fn operands_that_do_not_fit_each_other_are_errors() {
    let volume = node("Conv")
        .floats(&[1, 2, 2, 6, 6])
        .floats(&[1, 2, 3, 1, 2]);
    assert_refuses(volume, "a window of 3 does not fit into 2");
    let conv = || node("Conv").floats(IMAGE).floats(&[2, 2, 3, 3]);
    assert_refuses(conv().int("group", 0), "do not match the channels");
    assert_refuses(conv().floats(&[3]), "does not match the weights");
    let deformed = node("DeformConv").floats(IMAGE).floats(&[2, 2, 3, 3]);
    assert_refuses(deformed.floats(&[1, 9, 4, 4]), "its offset does not match");
    let grid = node("GridSample").floats(IMAGE).floats(&[1, 4, 4, 3]);
    assert_refuses(grid, "its grid does not match");
    let affine = node("AffineGrid").floats(&[1, 2, 3]).constant(&[1]);
    assert_refuses(affine, "its theta does not match");
    let regions = node("RoiAlign").floats(IMAGE).floats(&[2, 4]);
    assert_refuses(regions.constant(&[0, 1]), "an index is out of range");
    let blocks = node("Col2Im").floats(&[1, 4, 8]).constant(&[4, 4]);
    assert_refuses(blocks.constant(&[2, 2]), "does not have a block for each");
    let gaps = node("MaxPool")
        .floats(&[1, 1, 2])
        .ints("kernel_shape", &[2]);
    let gaps = gaps.ints("dilations", &[3]).ints("pads", &[1, 1]);
    assert_refuses(gaps, "nothing but padding");
}

#[test]
fn huge_attributes_meet_a_limit() {
    let regions = node("RoiAlign")
        .floats(IMAGE)
        .floats(&[1, 4])
        .constant(&[0]);
    assert_refuses(regions.int("sampling_ratio", 1 << 20), "past the limit");
    let conv = node("ConvTranspose")
        .floats(&[1, 1, 2, 2, 2])
        .floats(&[1, 1, 2, 2, 2]);
    assert_refuses(conv.ints("strides", &[1 << 20; 3]), "past the limit");
}

#[test]
fn forms_with_two_results_are_ambiguous() {
    let blocks = node("Col2Im")
        .floats(&[1, 2, 4])
        .constant(&[6])
        .constant(&[2]);
    assert_refuses(blocks.ints("dilations", &[2]), "ambiguous");
    let pool = node("AveragePool")
        .floats(&[1, 1, 6])
        .ints("kernel_shape", &[2]);
    let pool = pool.ints("dilations", &[2]).ints("strides", &[2]);
    assert_refuses(
        pool.int("ceil_mode", 1).int("count_include_pad", 1),
        "ambiguous",
    );
    let signed = node("Resize")
        .input(DataType::I8, IMAGE)
        .left_out()
        .left_out();
    let signed = signed.constant(&[1, 2, 3, 3]).text("mode", "linear");
    assert_refuses(signed.int("antialias", 1), "only for f32 and u8");
}

#[test]
fn a_coordinate_that_is_no_number_or_far_away_reads_the_start_of_its_axis() {
    let model = node("GridSample")
        .floats(&[1, 1, 1, 3])
        .floats(&[1, 1, 4, 2]);
    let grid = [f32::NAN, 0.0, f32::INFINITY, 0.0, 1e30, 0.0, 1e6, 0.0];
    let outputs = model.run(&[bytes(&[2.0, 3.0, 4.0]), bytes(&grid)]).unwrap();
    assert_eq!(outputs, [[1.0, 1.0, 1.0, 0.0]]);
}

#[test]
fn a_region_in_no_image_or_without_end_fails_the_run() {
    let run = |right: f32, image: i64| {
        let model = node("RoiAlign").floats(&[1, 1, 2, 2]).floats(&[1, 4]);
        let corners = [0.0, 0.0, right, 2.0];
        let inputs = [
            bytes(&[1.0, 2.0, 3.0, 4.0]),
            bytes(&corners),
            &image.to_le_bytes(),
        ];
        model.input(DataType::I64, &[1]).run(&inputs)
    };
    assert_eq!(run(2.0, 0).unwrap(), [[2.5]]);
    assert_eq!(run(f32::NAN, 0).unwrap(), [[0.0]]);
    assert!(run(2.0, 1).is_err());
    assert!(run(f32::INFINITY, 0).is_err());
}

#[test]
fn a_causal_convolution_reads_its_past_and_gives_the_next() {
    let model = node("CausalConvWithState")
        .floats(&[1, 1, 3])
        .floats(&[1, 1, 2]);
    let model = model
        .left_out()
        .floats(&[1, 1, 2])
        .int("dilation", 2)
        .output();
    let inputs = [&[3.0, 4.0, 5.0][..], &[10.0, 1.0], &[1.0, 2.0]].map(bytes);
    assert_eq!(
        model.run(&inputs).unwrap(),
        [&[13.0, 24.0, 35.0][..], &[4.0, 5.0]]
    );
}

#[test]
fn a_global_norm_pool_takes_each_channel_whole() {
    let model = node("GlobalLpPool").floats(&[1, 2, 2]);
    let outputs = model.run(&[bytes(&[3.0, -4.0, 0.0, -2.0])]).unwrap();
    assert_eq!(outputs, [[5.0, 2.0]]);
}
