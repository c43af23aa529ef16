//! Each kind of operand in each loop of the products' kernel.

use std::iter::repeat_with;

use nnbake_compiler::ir::parse;
use nnbake_gpu_tests::device;
use nnbake_shaders::GpuProgram;

use crate::kernels::layer;
use crate::{check_text, fusion, ranged};

fn integers(count: usize, range: std::ops::Range<i32>) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    Vec::from_iter(repeat_with(|| random.i32(range.clone())).take(count))
}

fn scales(count: usize) -> Vec<f32> {
    Vec::from_iter(integers(count, 1..99).iter().map(|&n| n as f32 / 64.0))
}

/// Whether the only dispatch has this in its shader.
fn has(program: &GpuProgram, wgsl: &str) -> bool {
    assert_eq!(program.plan.dispatches.len(), 1);
    program.plan.shaders[0].contains(wgsl)
}

fn is_staged(program: &GpuProgram) -> bool {
    has(program, "staged_inputs")
}

/// A 4-bit product, with a map after it. `rows` may be a formula.
fn four_bit(rows: &str, [depth, block, outputs]: [usize; 3], shares_zero: bool) -> String {
    let blocks = depth.div_ceil(block);
    let zero_points = if shares_zero {
        "f32[] = const values=[8]".to_owned()
    } else {
        let values = integers(outputs * blocks, 0..16);
        format!("f32[{outputs},{blocks}] = const values={values:?}")
    };
    format!(
        "%x: f32[{rows},{depth}] = input
        %w: u8[{outputs},{blocks},{}] = const values={:?}
        %s: f32[{outputs},{blocks}] = const values={:?}
        %z: {zero_points}
        %b: f32[{outputs}] = const values={:?}
        %sums: f32[{rows},{outputs}] = block_matmul %x, %w, %s, %z, %b
        %y: f32[{rows},{outputs}] = map %sums {{ x0 * 0.5 }}
        output %y",
        block / 2,
        integers(outputs * blocks * block / 2, 0..256),
        scales(outputs * blocks),
        scales(outputs)
    )
}

/// A convolution of floats with scaled `i8` weights.
fn scaled([side, depth, outputs]: [usize; 3]) -> String {
    let (operands, _) = layer("i8", &[outputs, 2, 1, depth], true);
    format!(
        "%x: f32[1,{side},{side},{depth}] = input\n{}
        %y: f32[1,{side},{side},{outputs}] = conv %x, %w, %b pad=[[1,0],[0,0]] \
        scales={:?} zero_points={:?}
        output %y",
        operands.replace("i32", "f32"),
        scales(outputs),
        integers(outputs, -9..9)
    )
}

/// A padded convolution, whose weights are `[outputs, 2, 1, depth]`. If `is_wide`, it gives its sums.
fn convolution(
    element: &str,
    [side, depth, outputs, groups]: [usize; 4],
    is_constant: bool,
    is_wide: bool,
) -> String {
    let weights = if is_wide { "i8" } else { element };
    let (operands, epilogue) = layer(weights, &[outputs, 2, 1, depth], is_constant);
    let (result, epilogue) = if is_wide {
        ("i32", "")
    } else {
        (element, epilogue)
    };
    format!(
        "%x: {element}[1,{side},{side},{}] = input\n{operands}
        %y: {result}[1,{side},{side},{outputs}] = conv %x, %w, %b pad=[[1,0],[0,0]] groups={groups} {epilogue}
        output %y",
        depth * groups
    )
}

/// A depthwise layer, a map and a pointwise layer.
fn separable(element: &str, [side, channels, outputs]: [usize; 3]) -> String {
    let (depthwise, epilogue) = layer(element, &[channels, 3, 3, 1], true);
    let (pointwise, _) = layer(element, &[outputs, 1, 1, channels], true);
    let between = format!("{element}[1,{side},{side},{channels}]");
    let input_side = 2 * side - 1;
    format!(
        "%x: {element}[1,{input_side},{input_side},{channels}] = input\n{}\n{pointwise}
        %filtered: {between} = conv %x, %v, %c stride=[2,2] pad=[[1,1],[1,1]] groups={channels} {epilogue}
        %mapped: {between} = map %filtered {{ x0 + x0 }}
        %y: {element}[1,{side},{side},{outputs}] = conv %mapped, %w, %b {epilogue}
        output %y",
        depthwise.replace("%w", "%v").replace("%b", "%c")
    )
}

#[test]
fn four_bit_weights_stay_nibbles_and_a_single_row_splits_its_depth() {
    let Some(device) = device() else { return };
    let program = check_text(&device, &four_bit("1", [2048, 32, 16], true));
    assert!(has(&program, "let split = invocation"));
    // Half a byte and an eighth for the scales.
    assert!(program.plan.weights.len() < 2048 * 16 * 2 / 3);
    for sizes in [[64, 16, 12], [44, 8, 5], [13, 32, 1]] {
        check_text(&device, &four_bit("3", sizes, false));
    }
    let ranged = format!(
        "range name=\"n\" sizes=[1,9]\n{}",
        four_bit("{n}", [48, 16, 7], true)
    );
    let program = ranged::check(&device, &parse(&ranged).unwrap(), "4 bits");
    assert!(has(&program, "nibbles("));
}

#[test]
fn scaled_weights_stay_bytes() {
    let Some(device) = device() else { return };
    for sizes in [[3, 24, 8], [4, 7, 5], [2, 1, 3]] {
        assert!(has(&check_text(&device, &scaled(sizes)), "signed_bytes("));
    }
}

#[test]
fn wide_sums_of_bytes_and_of_i16_are_exact() {
    let Some(device) = device() else { return };
    for (index, sizes) in [[3, 8, 12, 1], [3, 7, 6, 2], [4, 1, 6, 3]]
        .into_iter()
        .enumerate()
    {
        for (number, element) in ["i16", "u8", "i8"].into_iter().enumerate() {
            let is_constant = (index + number) % 2 == 0;
            check_text(&device, &convolution(element, sizes, is_constant, true));
        }
    }
}

#[test]
fn bytes_are_loaded_16_at_a_time() {
    let Some(device) = device() else { return };
    for (element, sizes, is_constant) in [
        ("u8", [23, 32, 64, 2], true),
        ("i8", [23, 16, 62, 1], false),
    ] {
        let program = check_text(&device, &convolution(element, sizes, is_constant, false));
        assert!(has(&program, "input_words("));
    }
}

/// Each block overhangs the pixels and the channels, and most sums end within the staged terms.
#[test]
#[ignore = "slow: the evaluator computes millions of products"]
fn staged_tiles_of_each_kind_of_operand() {
    let Some(device) = device() else { return };
    let texts = [
        convolution("f32", [47, 12, 62, 1], true, false),
        convolution("f32", [49, 3, 120, 1], false, false),
        convolution("u8", [47, 32, 60, 1], true, false),
        convolution("i8", [47, 32, 60, 1], false, false),
        convolution("u8", [91, 9, 15, 1], false, false),
        convolution("i16", [67, 8, 30, 1], true, true),
        scaled([47, 10, 60]),
        four_bit("2201", [20, 8, 60], false),
    ];
    for text in texts {
        assert!(is_staged(&check_text(&device, &text)), "{text:.80}");
    }
}

#[test]
fn weights_whose_shape_follows_a_range() {
    let Some(device) = device() else { return };
    for (rows, outputs, depth) in [(5, 30, 70), (300, 220, 17)] {
        let text = format!(
            "range name=\"batches\" sizes=[1,3]
            range name=\"rows\" sizes=[1,{rows}]
            range name=\"outputs\" sizes=[1,{outputs}]
            range name=\"depth\" sizes=[1,{depth}]
            %x: f32[{{batches}},{{rows}},{{depth}}] = input
            %w: f32[{{batches}},{{outputs}},{{depth}}] = input
            %b: f32[{outputs}] = const values={:?}
            %sums: f32[{{batches}},{{rows}},{{outputs}}] = matmul %x, %w, %b
            %y: f32[{{batches}},{{rows}},{{outputs}}] = map %sums {{ x0 * x0 }}
            output %y",
            vec![0; outputs]
        );
        let program = ranged::check(&device, &parse(&text).unwrap(), "ranged weights");
        assert_eq!(program.warnings, [""; 0]);
        assert_eq!(is_staged(&program), rows == 300);
    }
}

#[test]
fn a_depthwise_layer_joins_a_pointwise_one_and_is_computed_once() {
    let Some(device) = device() else { return };
    let check =
        |element, sizes, dispatches| fusion::check(&device, dispatches, &separable(element, sizes));
    for (element, sizes) in [
        ("f32", [5, 4, 3]),
        ("i8", [7, 144, 22]),
        ("u8", [9, 24, 40]),
        ("f32", [23, 132, 60]),
    ] {
        assert!(has(&check(element, sizes, 1), "cached_inputs"));
    }
    assert!(is_staged(&check("i8", [47, 16, 60], 1)));
    // Its channels are not whole quads.
    check("f32", [9, 6, 4], 2);
    // No workgroup covers these outputs, so each would repeat the depthwise layer.
    check("i8", [4, 64, 1028], 2);
}

#[test]
fn a_joined_depthwise_layer_follows_its_ranges() {
    let Some(device) = device() else { return };
    let layers = separable("f32", [5, 24, 12]).replace("f32[1,", "f32[{images},");
    let graph = parse(&format!("range name=\"images\" sizes=[1,5]\n{layers}")).unwrap();
    assert!(has(
        &ranged::check(&device, &graph, "separable"),
        "cached_inputs"
    ));
}
