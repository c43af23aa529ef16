//! A microcontroller's tiles of floats.

use nnbake_codegen::program::{Action, Program};
use nnbake_compiler::ir::{Data, parse};
use nnbake_runtime::kernels::{Arena, FloatAddend, Memory, TiledFloats, compact};
use nnbake_test_support::evaluate;

use super::{firmware, random_floats};

/// Whatever gap the plan leaves between a result and the input or the residual that it trails, the
/// kernel has to give the same bits. So this moves each in turn.
#[test]
fn a_result_may_trail_its_input_or_its_residual_by_any_distance() {
    const CHANNELS: usize = 21;
    const LEN: usize = 7 * CHANNELS;

    let mut random = fastrand::Rng::with_seed(0);
    let text = format!(
        "%x: f32[7,{CHANNELS}] = input
        %w: f32[{CHANNELS},{CHANNELS}] = const values={:?}
        %b: f32[{CHANNELS}] = const values={:?}
        %y: f32[7,{CHANNELS}] = matmul %x, %w, %b
        output %y",
        random_floats(&mut random, CHANNELS * CHANNELS),
        random_floats(&mut random, CHANNELS),
    );
    let program = Program::new(parse(&text).unwrap(), &firmware()).unwrap();
    let [(_, call)] = super::calls(&program)[..] else {
        panic!("it takes several steps")
    };
    let operands = [(); 2].map(|()| random_floats(&mut random, LEN));
    let run = |[input, residual]: [usize; 2]| {
        let mut arena = vec![f32::NAN; 4 * LEN];
        arena[input..][..LEN].copy_from_slice(&operands[0]);
        arena[residual..][..LEN].copy_from_slice(&operands[1]);
        let mut layer: TiledFloats = *call.descriptor().unwrap();
        layer.sliding.input = Arena(4 * input);
        layer.sliding.output = 0;
        layer.epilogue.residual = Some(FloatAddend {
            tensor: Arena(4 * residual),
            clamp: [f32::MIN, f32::MAX],
        });
        let mut arena = Data::new(&arena).bytes().to_vec();
        compact::conv_f32(
            &layer,
            &mut Memory::new(&mut arena, &program.constants, &[]),
        );
        arena[..4 * LEN].to_vec()
    };
    let apart = run([LEN, 2 * LEN]);
    for gap in 0..3 * CHANNELS {
        assert!(run([CHANNELS + gap, 3 * LEN]) == apart, "the input, {gap}");
        assert!(run([3 * LEN, gap]) == apart, "the residual, {gap}");
    }
}

#[test]
fn an_infinity_stays_in_its_own_pixel() {
    let text = format!(
        "%x: f32[6,2] = input
        %w: f32[13,2] = const values={:?}
        %b: f32[13] = const values={:?}
        %y: f32[6,13] = matmul %x, %w, %b clamp=[0,inf]
        output %y",
        Vec::from_iter(-12..14),
        [1; 13]
    );
    let graph = parse(&text).unwrap();
    let mut input = [1.0; 12];
    input[2] = f32::INFINITY;
    input[9] = f32::NAN;
    let inputs = vec![Data::new(&input).bytes().to_vec()];
    let call = super::check_with(
        &graph,
        &firmware(),
        [&inputs, &evaluate(&graph, &inputs)],
        &text,
    );
    assert!(call.starts_with("compact::conv_f32"), "{call}");
}

#[test]
fn weights_that_another_step_reads_are_not_packed() {
    let text = format!(
        "%x: f32[8,8] = input
        %w: f32[8,8] = const values={:?}
        %b: f32[8] = const values={:?}
        %y: f32[8,8] = matmul %x, %w, %b
        %z: f32[8,8] = map %x, %w {{ x0 * x1 }}
        output %y
        output %z",
        Vec::from_iter(0..64),
        [1; 8]
    );
    let program = Program::new(parse(&text).unwrap(), &firmware()).unwrap();
    let mut actions = program.steps.iter().map(|step| &step.action);
    assert!(actions.any(
        |action| matches!(action, Action::Kernel(call) if call.function == "compact::direct_f32")
    ));
    assert!(program.constants.len() < 2 * 4 * 64);
}
