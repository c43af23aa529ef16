//! Long sums of equal terms, whose roundings all go one way, against their exact values.

use nnbake_compiler::ir::{Data, parse};
use nnbake_gpu::wgpu::{Device, Queue};
use nnbake_gpu_tests::{compile, device, options, run, runner};

const TERM: f32 = 0.1;

/// Runs a graph on the GPU alone, and compares each element of its output with `exact` of its
/// index.
#[track_caller]
fn check(device: &(Device, Queue), text: &str, inputs: &[Vec<f32>], exact: impl Fn(usize) -> f64) {
    let graph = parse(text).unwrap();
    let program = compile(&graph, &options(false));
    assert_eq!(program.warnings, [""; 0]);
    let inputs: Vec<_> = inputs
        .iter()
        .map(|input| bytemuck::cast_slice(input).to_vec())
        .collect();
    let output = Data::new(&run(&mut runner(&program, device), &graph, &inputs).unwrap()[0]);
    for (index, &found) in output.elements::<f32>().iter().enumerate() {
        let error = (f64::from(found) / exact(index) - 1.0).abs();
        assert!(
            error < 1e-4,
            "{text:.200}\nelement {index} is {found}, expected {}",
            exact(index)
        );
    }
}

fn sum_of(terms: usize) -> f64 {
    terms as f64 * f64::from(TERM)
}

#[test]
fn folds_in_teams_and_alone() {
    let Some(device) = device() else { return };
    for (length, expr) in [
        (4_000_001, "x0 + x1"),
        (1025, "x1 + x0"),
        (1_000_000, "x1 + x0"),
    ] {
        let text = format!(
            "%x: f32[{length}] = input\n%y: f32[1] = fold %x axis=0 {{ {expr} }}\noutput %y"
        );
        check(&device, &text, &[vec![TERM; length]], |_| sum_of(length));
    }
}

#[test]
fn a_cumulative_sum() {
    let Some(device) = device() else { return };
    let text = "%x: f32[600000] = input\n%y: f32[600000] = scan %x axis=0 { x0 + x1 }\noutput %y";
    check(&device, text, &[vec![TERM; 600_000]], |index| {
        sum_of(index + 1)
    });
}

#[test]
fn an_average_pool() {
    let Some(device) = device() else { return };
    for [height, width] in [[1024, 1024], [1, 50_000]] {
        let text = format!(
            "%x: f32[1,{height},{width},1] = input
            %y: f32[1,1,1,1] = average_pool %x window=[{height},{width}]\noutput %y"
        );
        check(&device, &text, &[vec![TERM; height * width]], |_| sum_of(1));
    }
}

/// A normalization subtracts the mean, and divides what is left by nearly zero.
#[test]
fn the_mean_of_a_flat_image_keeps_all_but_its_last_bits() {
    let Some(device) = device() else { return };
    for side in [200, 1024] {
        let count = side * side;
        let text = format!(
            "%x: f32[1,{side},{side},1] = input
            %pooled: f32[1,1,1,1] = average_pool %x window=[{side},{side}]
            %row: f32[{count}] = reshape %x
            %sum: f32[1] = fold %row axis=0 {{ x0 + x1 }}
            output %pooled
            output %sum"
        );
        let graph = parse(&text).unwrap();
        let mut runner = runner(&compile(&graph, &options(false)), &device);
        for value in [0.9_f32, 3.3, 200.7] {
            let outputs = run(&mut runner, &graph, &[value.to_le_bytes().repeat(count)]).unwrap();
            for (output, terms) in outputs.iter().zip([1, count]) {
                let mean = f64::from(Data::new(output).elements::<f32>()[0]) / terms as f64;
                assert!(
                    (mean / f64::from(value) - 1.0).abs() < 1e-6,
                    "{side}: {mean} for {value}"
                );
            }
        }
    }
}

#[test]
fn a_softmax() {
    let Some(device) = device() else { return };
    let length = 4_200_000;
    let mut logits = vec![TERM.ln(); length];
    logits[0] = 0.0;
    let text = format!("%x: f32[{length}] = input\n%y: f32[{length}] = softmax %x\noutput %y");
    let total = 1.0 + sum_of(length - 1);
    check(&device, &text, &[logits], |index| {
        if index == 0 {
            1.0 / total
        } else {
            sum_of(1) / total
        }
    });
}

#[test]
fn matrix_products() {
    let Some(device) = device() else { return };
    for [rows, depth] in [[8, 60_000], [9, 60_001], [1, 4_000_000]] {
        let text = format!(
            "%x: f32[{rows},{depth}] = input\n%w: f32[1,{depth}] = input\n%b: f32[1] = input
            %y: f32[{rows},1] = matmul %x, %w, %b\noutput %y"
        );
        check(
            &device,
            &text,
            &[vec![TERM; rows * depth], vec![1.0; depth], vec![0.0]],
            |_| sum_of(depth),
        );
    }
}

#[test]
fn convolutions_with_huge_windows() {
    let Some(device) = device() else { return };
    // With one channel it is depthwise.
    for [height, channels] in [[800, 1], [200, 4]] {
        let terms = height * 50 * channels;
        let text = format!(
            "%x: f32[1,{height},52,{channels}] = input
            %w: f32[1,{height},50,{channels}] = const values={:?}\n%b: f32[1] = const values=[0]
            %y: f32[1,1,3,1] = conv %x, %w, %b\noutput %y",
            vec![1; terms]
        );
        check(
            &device,
            &text,
            &[vec![TERM; height * 52 * channels]],
            |_| sum_of(terms),
        );
    }
}
