//! Floats that become integers, and the tensors of `i16` that hold them.

use std::iter::repeat_with;

use nnbake_compiler::ir::{Data, parse};
use nnbake_gpu_tests::{compile, device, options, run, runner};
use nnbake_test_support::evaluate;

use crate::samples::DYNAMIC_PRODUCT;
use crate::{check, check_text};

fn bytes(floats: &[f32]) -> Vec<u8> {
    bytemuck::cast_slice(floats).to_vec()
}

#[test]
fn dynamic_quantization_is_exact_at_every_half_step() {
    let Some(device) = device() else { return };
    let graph = parse(DYNAMIC_PRODUCT).unwrap();
    for [least, most] in [[-1.0_f32, 1.0], [-0.37, 9.1], [0.0, 3e-9], [-7e20, -1.0]] {
        let scale = (most.max(0.0) - least) / 255.0;
        let halves = (-256..256).map(|step| (step as f32 + 0.5) * scale);
        let near = halves.flat_map(|half| [half.next_down(), half, half.next_up()]);
        let mut reals = Vec::from_iter(near.map(|real| real.clamp(least, most)));
        reals.resize(1600, least);
        let program = check(&device, &graph, &vec![bytes(&reals)], "half steps");
        let multiplies_i16 = |wgsl: &str| wgsl.contains("unpack_i16");
        assert!(!program.plan.shaders.iter().any(|wgsl| multiplies_i16(wgsl)));
    }
}

/// A map of maxima is exact, so its results show every bit.
#[test]
fn exact_sums_products_and_quotients_have_the_evaluators_bits() {
    const COUNT: usize = 20_000;
    let Some(device) = device() else { return };
    let graph = parse(&format!(
        "%x: f32[2,{COUNT}] = input\n%z: f32[2,{COUNT}] = input
        %a: f32[1,{COUNT}] = fold %x axis=0 {{ max(x0, x1) }}
        %b: f32[1,{COUNT}] = fold %z axis=0 {{ max(x0, x1) }}
        %quotient: f32[1,{COUNT}] = map %a, %b {{ x0 / x1 }}
        %product: f32[1,{COUNT}] = map %a, %b {{ x0 * x1 / 1.0 }}
        %sum: f32[1,{COUNT}] = map %a, %b {{ (x0 + x1) / 1.0 }}
        %near: f32[1,{COUNT}] = map %a {{ (x0 - x0 * 0.9999) / (x0 * 0.3 - x0) }}
        %none: f32[1,{COUNT}] = map %a {{ 1.0 / (x0 - abs(x0)) }}
        output %quotient\noutput %product\noutput %sum\noutput %near\noutput %none"
    ))
    .unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    let edges = [
        0.0,
        1.0,
        3.0,
        f32::MAX,
        f32::MIN_POSITIVE,
        f32::INFINITY,
        f32::NAN,
    ];
    let mut float = || match random.u8(..8) {
        0 => edges[random.usize(..edges.len())],
        // Products of few bits are often ties.
        1..4 => f32::from_bits(random.u32(..) & 0xffff_f800),
        _ => f32::from_bits(random.u32(..)),
    };
    // A maximum may flush a subnormal operand.
    let mut operand = || {
        let normal = repeat_with(&mut float).filter(|float| !float.is_subnormal());
        bytes(&Vec::from_iter(normal.take(COUNT))).repeat(2)
    };
    let inputs = vec![operand(), operand()];
    let program = compile(&graph, &options(false));
    let found = run(&mut runner(&program, &device), &graph, &inputs).unwrap();
    for (found, expected) in found.iter().zip(evaluate(&graph, &inputs)) {
        let [found, expected] = [found, &expected].map(|bytes| Data::new(bytes));
        for (found, expected) in found
            .elements::<f32>()
            .iter()
            .zip(expected.elements::<f32>())
        {
            let is_same =
                found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan());
            assert!(is_same, "{found:e} is not {expected:e}");
        }
    }
}

#[test]
fn a_driver_cannot_reorder_the_sums_that_become_an_integer() {
    let Some(device) = device() else { return };
    let text = "%x: f32[4] = input
        %rounded: i32[4] = map %x { int(((x0 + 12582912.0) - 12582912.0) * 10.0) }
        %twice: i32[4] = map %x { int(floor((x0 + 0.1) + 0.7)) }
        %compared: i32[4] = map %x { int(select(less(x0 + 16777216.0, 16777218.0), x0, 77.0)) }
        output %rounded\noutput %twice\noutput %compared";
    let reals = bytes(&[0.7, 1.6, 0.199_999_96, 3.199_999_8]);
    check(&device, &parse(text).unwrap(), &vec![reals], text);
}

#[test]
fn an_i64_is_rounded_to_a_float_only_once() {
    let Some(device) = device() else { return };
    let graph =
        parse("%x: i64[256] = input\n%y: f32[256] = map %x { float(x0) }\noutput %y").unwrap();
    // Ties, and their neighbours.
    let ties = (24..63).map(|bits| (3_i64 << (bits - 1)) + (1 << (bits - 24)));
    let near = ties.flat_map(|tie| [tie - 1, tie, tie + 1]);
    let mut numbers = Vec::from_iter(near.flat_map(|number| [number, -number]));
    numbers.extend([i64::MIN, i64::MAX, 1 << 31, 1 << 32, -1 << 32]);
    numbers.resize(256, 0);
    let inputs = vec![bytemuck::cast_slice(&numbers).to_vec()];
    let program = compile(&graph, &options(false));
    let found = run(&mut runner(&program, &device), &graph, &inputs).unwrap();
    assert_eq!(found, evaluate(&graph, &inputs));
}

#[test]
fn a_conversion_saturates_and_takes_subnormal_quotients() {
    let Some(device) = device() else { return };
    let reals = [
        f32::NAN,
        f32::INFINITY,
        f32::MIN,
        2_147_483_648.0,
        2_147_483_520.0,
        -2_147_483_648.0,
        -1.9,
        40_000.5,
        1e-40,
        -3e-44,
    ];
    let text = "%x: f32[10] = input
        %whole: i32[10] = map %x { int(x0) }
        %short: i16[10] = map %x { int(floor(x0 / 1e-42)) }
        output %whole\noutput %short";
    check(&device, &parse(text).unwrap(), &vec![bytes(&reals)], text);
}

#[test]
fn i16_in_maps_views_and_concatenations() {
    let Some(device) = device() else { return };
    let parts = ", %x".repeat(7);
    let text = format!(
        "%x: i16[3,5] = input\n%row: i16[5] = input
        %mixed: i16[3,5] = map %x, %row {{ x0 * 2 - x1 }}
        %turned: i16[5,3] = view %mixed strides=[1,5]
        %two: i16[3,10] = concat %x, %x axis=1
        %eight: i16[3,40] = concat %x{parts} axis=1
        output %turned\noutput %two\noutput %eight"
    );
    check_text(&device, &text);
}
