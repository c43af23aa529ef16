//! The paths of each kernel that converted models seldom take.

use nnbake_compiler::ir::parse;
use nnbake_gpu_tests::{compile, device, options, run, runner};
use nnbake_test_support::{Tolerance, evaluate};

use crate::{check, check_text, noise};

/// Statements for `%w` and `%b`, and the epilogue that goes with them.
pub fn layer(element: &str, shape: &[usize], is_constant: bool) -> (String, &'static str) {
    let mut random = fastrand::Rng::with_seed(2);
    let mut source = |count: usize| {
        let values: Vec<_> = (0..count)
            .map(|_| random.i32(if element == "u8" { 0..256 } else { -128..128 }))
            .collect();
        if is_constant {
            format!("const values={values:?}")
        } else {
            "input".to_owned()
        }
    };
    let (bias, epilogue) = match element {
        "f32" => ("f32", "clamp=[-500, inf]"),
        "i8" => (
            "i32",
            "zero_points=[-7, 0, 5] multipliers=[[1518500250, -10]]",
        ),
        _ => (
            "i32",
            "zero_points=[90, 140, 120] multipliers=[[1518500250, -10]] clamp=[3, 250]",
        ),
    };
    let weights = source(shape.iter().product());
    let is_batched = shape.len() == 3;
    let outputs = shape[usize::from(is_batched)];
    (
        format!(
            "%w: {element}{shape:?} = {weights}\n%b: {bias}[{outputs}] = {}",
            source(outputs)
        ),
        epilogue,
    )
}

#[test]
#[ignore = "slow: a software adapter compiles a large shader for each case"]
fn matrix_products_on_both_sides_of_each_tiling() {
    let Some(device) = device() else { return };
    let sizes = [
        [1, 1030, 67],
        [3, 256, 8],
        [7, 5, 1],
        [8, 3, 12],
        [33, 16, 20],
        [65, 9, 7],
        [300, 8, 32],
    ];
    for (index, [rows, depth, outputs]) in sizes.into_iter().enumerate() {
        for (element_index, element) in ["f32", "i8", "u8"].into_iter().enumerate() {
            let (operands, epilogue) =
                layer(element, &[outputs, depth], (index + element_index) % 2 == 0);
            check_text(
                &device,
                &format!(
                    "%x: {element}[{rows},{depth}] = input\n{operands}
                    %y: {element}[{rows},{outputs}] = matmul %x, %w, %b {epilogue}\noutput %y"
                ),
            );
        }
    }
}

/// Only a layer with very many results gets more than one pixel or quad for each invocation.
#[test]
#[ignore = "slow: the evaluator computes millions of results"]
fn large_tiles_that_overhang_the_result() {
    let Some(device) = device() else { return };
    for (element, side, outputs) in [("f32", 123, 72), ("u8", 123, 70), ("i8", 87, 36)] {
        let (dense, epilogue) = layer(element, &[outputs, 2, 1, 4], true);
        let (depthwise, _) = layer(element, &[outputs, 1, 2, 1], true);
        let depthwise = depthwise.replace("%w", "%v").replace("%b", "%c");
        let image = format!("{element}[1,{side},{side},{outputs}]");
        let text = format!(
            "%x: {element}[1,{side},{side},4] = input\n{dense}\n{depthwise}
            %y: {image} = conv %x, %w, %b pad=[[1,0],[0,0]] {epilogue}
            %z: {image} = conv %y, %v, %c pad=[[0,0],[0,1]] groups={outputs} {epilogue}
            output %y\noutput %z"
        );
        let shaders = check_text(&device, &text).plan.shaders;
        assert!(shaders[0].contains("sum1_0") && shaders[1].contains("sum1"));
    }
}

#[test]
fn pools_whose_windows_are_clipped_and_shared() {
    let Some(device) = device() else { return };
    for (pool, element) in [("max", "f32"), ("average", "f32"), ("average", "i8")] {
        let text = format!(
            "%x: {element}[2,7,4,5] = input
            %y: {element}[2,4,2,5] = {pool}_pool %x window=[5,7] stride=[2,2] pad=[[2,2],[3,2]]
            output %y"
        );
        check_text(&device, &text);
    }
}

#[test]
fn batched_matrix_products() {
    let Some(device) = device() else { return };
    let sizes = [[3, 1, 200, 7], [2, 5, 6, 8], [4, 9, 8, 5], [2, 300, 3, 20]];
    for (index, [batches, rows, depth, outputs]) in sizes.into_iter().enumerate() {
        for (number, element) in ["f32", "i8", "u8"].into_iter().enumerate() {
            let is_constant = (index + number) % 2 == 0;
            let (operands, epilogue) = layer(element, &[batches, outputs, depth], is_constant);
            let text = format!(
                "%x: {element}[{batches},{rows},{depth}] = input
                {operands}
                %y: {element}[{batches},{rows},{outputs}] = matmul %x, %w, %b {epilogue}
                output %y"
            );
            check_text(&device, &text);
        }
    }
}

#[test]
#[ignore = "slow: a software adapter compiles a large shader for each case"]
fn grouped_and_depthwise_convolutions() {
    let Some(device) = device() else { return };
    // Groups, and the inputs and outputs of each.
    let groupings = [
        [1, 3, 5],
        [2, 4, 8],
        [3, 2, 3],
        [8, 1, 1],
        [5, 1, 1],
        [3, 1, 2],
        [1, 1, 8],
    ];
    for (index, [groups, depth, each]) in groupings.into_iter().enumerate() {
        for (element_index, element) in ["f32", "i8", "u8"].into_iter().enumerate() {
            let channels = groups * depth;
            let outputs = groups * each;
            let (operands, epilogue) = layer(
                element,
                &[outputs, 2, 3, depth],
                (index + element_index) % 4 != 0,
            );
            check_text(
                &device,
                &format!(
                    "%x: {element}[2,5,13,{channels}] = input\n{operands}
                    %y: {element}[2,4,7,{outputs}] = conv %x, %w, %b stride=[1,2] dilation=[3,1] pad=[[2,0],[1,1]] \
                    groups={groups} {epilogue}\noutput %y"
                ),
            );
        }
    }
}

#[test]
fn maps_views_and_borders() {
    let Some(device) = device() else { return };
    for (element, expr) in [
        ("f32", "round(x0 * 2.0) / 3.0 - x1"),
        ("i8", "x0 * 3 - x1"),
        ("i32", "x0 * x1 * x0"),
    ] {
        for [a, b] in [
            ["2,3,8", "8"],
            ["2,3,8", "3,1"],
            ["2,3,8", ""],
            ["2,1,5", "3,1"],
            ["2,3,5", "2,3,5"],
        ] {
            let last = &a[4..];
            check_text(
                &device,
                &format!(
                    "%a: {element}[{a}] = input\n%b: {element}[{b}] = input
                    %y: {element}[2,3,{last}] = map %a, %b {{ {expr} }}
                    %t: {element}[1,{last},2,3] = view %y strides=[0,1,{last},0]
                    %z: {element}[1,{},5,3] = border %t pad=[[1,0],[2,1]] zero=0\noutput %y\noutput %z",
                    last.parse::<usize>().unwrap() + 1
                ),
            );
        }
    }
}

#[test]
fn rescaling_is_exact_for_any_integer_at_every_shift() {
    let Some(device) = device() else { return };
    let mut random = fastrand::Rng::with_seed(3);
    let edges =
        (0..32).flat_map(|bit| [-1, 0, 1].map(|offset| (1_i32 << bit).wrapping_add(offset)));
    let mut values: Vec<_> = edges
        .flat_map(|value| [value, value.wrapping_neg(), value.wrapping_mul(3)])
        .collect();
    values.extend((0..2000).map(|_| random.i32(..) >> random.u32(0..32)));
    let mut text = format!("%x: i32[{}] = input\n", values.len());
    for (index, exponent) in (-31..=30).step_by(3).chain([-1, 0, 30]).enumerate() {
        let mantissa = [1 << 30, i32::MAX, random.i32(1 << 30..)][index % 3];
        text += &format!(
            "%y{index}: i32[{}] = map %x {{ rescale(x0, {mantissa}, {exponent}) }}\n",
            values.len()
        );
        text += &format!("output %y{index}\n");
    }
    check(
        &device,
        &parse(&text).unwrap(),
        &vec![bytemuck::cast_slice(&values).to_vec()],
        "rescale",
    );
}

#[test]
fn quantize_is_exact_at_every_half_step() {
    let Some(device) = device() else { return };
    for (element, scale, zero) in [
        ("i8", 0.1_f32, -3),
        ("u8", 0.003_921_569, 0),
        ("i8", 1e-39, 127),
        ("u8", 7.0, 200),
    ] {
        let halves = (-300..300).map(|step| (step as f32 + 0.5) * scale);
        let mut reals: Vec<_> = halves
            .flat_map(|half| [half.next_down(), half, half.next_up()])
            .collect();
        reals.extend([
            f32::NAN,
            -f32::NAN,
            f32::INFINITY,
            f32::NEG_INFINITY,
            0.0,
            -0.0,
            f32::MAX,
        ]);
        let count = reals.len();
        let text = format!(
            "%x: f32[{count}] = input
            %y: {element}[{count}] = map %x {{ int(round(x0 / {scale:?}) + {zero}.0) }}\noutput %y"
        );
        check(
            &device,
            &parse(&text).unwrap(),
            &vec![bytemuck::cast_slice(&reals).to_vec()],
            &text,
        );
    }
}

#[test]
fn an_inexact_function_that_becomes_an_integer_stays_on_the_cpu() {
    let Some(device) = device() else { return };
    let text = "%x: f32[9] = input
        %a: f32[9] = map %x { x0 * 64.0 }
        %b: i32[9] = map %a { int(tanh(x0) * 3.0) }
        %c: f32[9] = map %b, %a { float(x0) + x1 }
        output %c\noutput %x\noutput %b";
    let graph = parse(text).unwrap();
    let program = compile(&graph, &options(false));
    let inputs = noise(&graph);
    let why =
        "map \"b\" runs on the CPU, since a GPU's floats are too loose to round to exact integers";
    assert_eq!(
        (&program.warnings[..], program.plan.stages.len()),
        (&[why.to_owned()][..], 3)
    );
    let found = run(&mut runner(&program, &device), &graph, &inputs).unwrap();
    Tolerance::CONTRACT.check(&graph, &found, &evaluate(&graph, &inputs), text);
}

#[test]
fn softmax_with_short_and_long_rows() {
    let Some(device) = device() else { return };
    let table: Vec<_> = (0..256)
        .map(|step| (f64::from(i32::MAX) * (-0.01 * f64::from(step)).exp()) as i32)
        .collect();
    for [rows, length] in [[1, 1], [131, 2], [5, 17], [3, 1001], [1, 20000]] {
        let text = format!(
            "%x: f32[{rows},{length}] = input\n%y: f32[{rows},{length}] = softmax %x beta=3
            %a: i8[{rows},{length}] = input\n%table: i32[256] = const values={table:?}
            %b: i8[{rows},{length}] = softmax %a, %table\noutput %y\noutput %b"
        );
        check_text(&device, &text);
    }
}

#[test]
fn a_variance_of_columns_survives_its_cancellation() {
    let Some(device) = device() else { return };
    // The second is long enough for teams.
    for (rows, mean, in_order) in [(512, 30.0, true), (2048, 0.0, false)] {
        let graph = parse(&format!(
            "%x: f32[{rows},6] = input
            %near: f32[{rows},6] = map %x {{ x0 + {mean:?} }}
            %square: f32[{rows},6] = map %near {{ x0 * x0 }}
            %sum: f32[1,6] = fold %near axis=0 in_order={in_order} {{ x0 + x1 }}
            %squares: f32[1,6] = fold %square axis=0 in_order={in_order} {{ x0 + x1 }}
            %variance: f32[1,6] = map %squares, %sum {{ x0 - x1 * x1 / {rows}.0 }}
            output %variance"
        ))
        .unwrap();
        let inputs = noise(&graph);
        for is_f16 in [false, true] {
            let found = run(
                &mut runner(&compile(&graph, &options(is_f16)), &device),
                &graph,
                &inputs,
            )
            .unwrap();
            Tolerance::CONTRACT.check(
                &graph,
                &found,
                &evaluate(&graph, &inputs),
                &format!("{rows}, f16: {is_f16}"),
            );
        }
    }
}
