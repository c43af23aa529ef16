//! Products with 4-bit weights in blocks, and those of inputs that are quantized at run time.

use fastrand::Rng;
use nnbake_compiler::ir::parse;
use nnbake_compiler::{Optimize, Options};
use nnbake_test_support::{Tensors, evaluate};

use super::check_with;

fn list<T>(len: usize, mut number: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    let mut rng = Rng::with_seed(len as u64);
    (0..len).map(|_| number(&mut rng)).collect()
}

fn bytes_of(floats: &[f32]) -> Vec<u8> {
    floats.iter().flat_map(|x| x.to_le_bytes()).collect()
}

/// Checks a graph on every instruction set, and that it ends in `kernel`. Returns that call.
#[track_caller]
fn check_kernel(kernel: &str, text: &str, inputs: &Tensors, what: &str) -> String {
    let graph = parse(text).unwrap();
    let expected = evaluate(&graph, inputs);
    let mut for_size = Options::default();
    for_size.optimize = Some(Optimize::Size);
    check_with(&graph, &for_size, [inputs, &expected], what);
    let call = check_with(&graph, &Options::default(), [inputs, &expected], what);
    assert!(call.starts_with(kernel), "{what}: {call}");
    call
}

/// `zero_point` gives that of each block. Without it, 8 serves all.
#[track_caller]
fn check_blocks(
    [rows, depth, channels, block_len]: [usize; 4],
    zero_point: Option<fn(&mut Rng) -> f32>,
    input: &[f32],
) -> String {
    let blocks = depth.div_ceil(block_len);
    let zero_points = match zero_point {
        Some(each) => format!(
            "f32[{channels},{blocks}] = const values={:?}",
            list(channels * blocks, each)
        ),
        None => "f32[] = const values=[8]".to_owned(),
    };
    let text = format!(
        "%x: f32[{rows},{depth}] = input
        %w: u8[{channels},{blocks},{}] = const values={:?}
        %s: f32[{channels},{blocks}] = const values={:?}
        %z: {zero_points}
        %b: f32[{channels}] = const values={:?}
        %y: f32[{rows},{channels}] = block_matmul %x, %w, %s, %z, %b
        output %y",
        block_len / 2,
        list(channels * blocks * block_len / 2, |rng| rng.u8(..)),
        list(channels * blocks, |rng| rng.f32() - 0.5),
        list(channels, Rng::f32),
    );
    let what = format!("{rows} by {depth} by {channels}, in blocks of {block_len}");
    check_kernel("block_matmul_f32", &text, &vec![bytes_of(input)], &what)
}

#[test]
fn blocks_of_any_shape_take_few_rows_and_many() {
    type Draw = fn(&mut Rng) -> f32;

    let zero_points: [Option<Draw>; 2] = [None, Some(|rng| 15.0 * rng.f32())];
    for [depth, channels, block_len] in [
        [1, 1, 8],
        [64, 32, 32],
        [77, 37, 32],
        [50, 17, 24],
        [301, 83, 128],
    ] {
        for rows in [1, 3, 4, 11] {
            for zero_point in zero_points {
                let input = list(rows * depth, |rng| rng.f32() - 0.3);
                check_blocks([rows, depth, channels, block_len], zero_point, &input);
            }
        }
    }
}

#[test]
fn equal_zero_points_are_stored_once() {
    let call = check_blocks([1, 64, 20, 16], Some(|_| 3.0), &list(64, Rng::f32));
    assert!(call.contains("Shared"), "{call}");
}

#[test]
fn a_long_block_of_positive_inputs_stays_precise() {
    check_blocks(
        [1, 8192, 16, 8192],
        None,
        &list(8192, |rng| 5.0 + rng.f32()),
    );
}

#[test]
fn a_lone_row_keeps_infinities_and_huge_inputs() {
    for extreme in [f32::INFINITY, f32::NAN, 3e37] {
        let mut input = list(40, Rng::f32);
        input[16] = extreme;
        check_blocks([1, 40, 20, 16], None, &input);
    }
}

/// The layer's input has the type of bytes that this machine multiplies.
#[track_caller]
fn check_sums([rows, depth, channels]: [usize; 3], weights: &[i8], input: Vec<u8>) {
    let bytes = if cfg!(target_arch = "aarch64") {
        "i8"
    } else {
        "u8"
    };
    let text = format!(
        "%x: {bytes}[{rows},{depth}] = input
        %w: i8[{channels},{depth}] = const values={weights:?}
        %b: i32[{channels}] = const values={:?}
        %y: i32[{rows},{channels}] = matmul %x, %w, %b
        output %y",
        list(channels, |rng| rng.i16(..)),
    );
    check_kernel(
        "byte_sums",
        &text,
        &vec![input],
        &format!("{rows} by {depth} by {channels}"),
    );
}

#[test]
fn sums_of_bytes_are_exact_in_any_shape() {
    // The last has more than one run of rows.
    for shape in [
        [1, 1, 1],
        [1, 70, 33],
        [8, 64, 32],
        [7, 13, 17],
        [19, 131, 50],
        [35, 8200, 2],
    ] {
        let [rows, depth, channels] = shape;
        // All steps are small, then some, and then hardly any.
        for limit in [32, 48, 127] {
            let weights = list(channels * depth, |rng| rng.i8(-limit..=limit));
            check_sums(shape, &weights, list(rows * depth, |rng| rng.u8(..) | 0x60));
        }
    }
}

#[test]
fn sums_at_the_limit_of_16_bits_do_not_overflow() {
    // Each step has two weights that reach the limit or just pass it, in every pair of places.
    let mut weights = Vec::new();
    for pair in [
        [64, 64],
        [64, 65],
        [-64, -64],
        [-65, -64],
        [127, -128],
        [-128, -128],
    ] {
        for first in 0..8 {
            for second in first + 1..8 {
                let mut step = [0; 8];
                [step[first], step[second]] = pair;
                weights.extend(step);
            }
        }
    }
    let depth = weights.len();
    check_sums([9, depth, 1], &weights, vec![u8::MAX; 9 * depth]);
}

#[test]
fn quantizing_at_run_time_rounds_to_even_and_saturates() {
    let mut reals: Vec<_> = (-600..600).map(|halves| halves as f32 / 8.0).collect();
    let extremes = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -0.0];
    reals.splice(0..0, extremes);
    reals.extend(extremes);
    let text = format!(
        "%x: f32[{0}] = input
        %s: f32[] = input
        %z: u8[] = input
        %y: u8[{0}] = map %x, %s, %z {{ int(round_even(x0 / x1) + float(x2)) }}
        output %y",
        reals.len()
    );
    for (scale, zero_point) in [(0.25, 0), (0.25, 77), (0.3, 255), (0.0, 9), (f32::NAN, 9)] {
        let inputs = vec![bytes_of(&reals), bytes_of(&[scale]), vec![zero_point]];
        check_kernel(
            "dynamic_quantize_f32",
            &text,
            &inputs,
            &format!("{scale}, {zero_point}"),
        );
    }
}

/// A plan for size has the second one work in place.
#[test]
fn a_gelu_needs_no_layer() {
    for len in [1, 16, 77] {
        let text = format!(
            "%x: f32[{len}] = input
            %g: f32[{len}] = map %x {{ x0 * (erf(x0 / 1.4142135) + 1.0) * 0.5 }}
            %y: f32[{len}] = map %g {{ x0 * 0.5 * (erf(x0 / 1.4142135) + 1.0) }}
            output %y"
        );
        let inputs = vec![bytes_of(&list(len, |rng| 6.0 * rng.f32() - 2.0))];
        check_kernel("activation_f32", &text, &inputs, &format!("{len} floats"));
    }
}

#[test]
fn the_extreme_of_a_tensor_is_found_anywhere() {
    const LEN: usize = 2071;

    for (function, extreme) in [("min", -2.0), ("max", 2.0)] {
        let text = format!(
            "%x: f32[{LEN}] = input
            %y: f32[1] = fold %x axis=0 {{ {function}(x0, x1) }}
            output %y"
        );
        for position in [0, 5, 31, 2047, 2048, LEN - 1] {
            let mut floats = list(LEN, |rng| rng.f32() - 0.5);
            floats[position] = extreme;
            let what = format!("{function} at {position}");
            check_kernel("extreme_f32", &text, &vec![bytes_of(&floats)], &what);
        }
    }
}
