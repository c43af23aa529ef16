//! State, on the GPU and in mixed models.

use nnbake::wgpu31::{Interop, wgpu};
use nnbake::{GpuError, WaitType};
use nnbake_compiler::eval::evaluate_next;
use nnbake_compiler::ir::{Data, Graph, parse};
use nnbake_compiler::{Options, import};
use nnbake_gpu::plan::StatePlace;
use nnbake_gpu_tests::{compile, device, options, run, runner};
use nnbake_shaders::GpuProgram;
use nnbake_synth::random_control;
use nnbake_test_support::{Tensors, check_each};

nnbake::include_model!(mod tally = "../../fixtures/gpu/tally.nnb", gpu = true);

/// Checks consecutive runs, of which some may fail, and the same again after a reset.
#[track_caller]
fn check_runs(device: &(wgpu::Device, wgpu::Queue), graph: &Graph, runs: &[Tensors]) -> GpuProgram {
    let program = compile(graph, &options(false));
    let mut runner = runner(&program, device);
    let bytes = |outputs: Vec<Data>| outputs.iter().map(|data| data.bytes().to_vec()).collect();
    for _ in 0..2 {
        let mut stored = Vec::new();
        for (number, inputs) in runs.iter().enumerate() {
            // The passes remove a check that nothing depends on.
            let expected = evaluate_next(&program.graph, inputs, &mut stored);
            let found = run(&mut runner, graph, inputs);
            assert_eq!(found.ok(), expected.ok().map(bytes), "run {number}");
        }
        runner.reset();
    }
    program
}

fn is_on_gpu(program: &GpuProgram) -> Vec<bool> {
    let states = program.plan.states.iter();
    states
        .map(|state| matches!(state.place, StatePlace::Buffer(_)))
        .collect()
}

/// Pairs of indices. A negative one fails its run.
fn index_runs() -> Vec<Tensors> {
    let pairs = [[1, 2], [-1, 3], [4, 5], [6, -1], [8, 7], [9, 9]];
    let input = |index: i32| index.to_le_bytes().to_vec();
    pairs.map(|pair| pair.map(input).to_vec()).to_vec()
}

const SHUFFLE: &str = "%i: i32[1] = input
    %j: i32[1] = input
    %a: i32[1] = state values=[10]
    %b: i32[1] = state values=[20]
    %delayed: i32[1] = state values=[30]
    %kept: i32[1] = state values=[40]
    %sum: i32[1] = state values=[50]
    %bytes: i8[3] = state values=[1,2,3]
    %checked: i32[1] = check %i
    %next: i32[1] = map %sum, %checked, %a, %kept, %delayed { x0 + x1 * x2 + x3 - x4 }
    %more: i8[3] = map %bytes { x0 * 2 }
    store %b
    store %a
    store %j
    store %kept
    store %next
    store %more
    output %a
    output %sum
    output %kept
    output %bytes";

#[test]
fn states_on_the_gpu_swap_pass_through_and_outlast_a_failure() {
    let Some(device) = device() else { return };
    let program = check_runs(&device, &parse(SHUFFLE).unwrap(), &index_runs());
    assert_eq!(is_on_gpu(&program), [true; 6]);
    assert_eq!(program.plan.stages.len(), 1);
    assert!(
        program
            .manifest("shuffle")
            .unwrap_err()
            .to_string()
            .contains("it has state")
    );
}

#[test]
fn a_failure_in_any_stage_leaves_the_states_of_both_devices() {
    let Some(device) = device() else { return };
    let on_cpu = "%pair: i32[2] = concat %next, %j axis=0
        %best: i32[1] = top_k %pair
        %marked: i32[1] = map %best, %j { x0 * 0 + x1 }
        %late: i32[1] = check %marked
        output %late";
    let on_host = "%s: i32[1] = state values=[5]
        %place: i32[1] = top_k %s
        output %place
        %larger: i32[1] = map %s, %next { x0 + x1 }
        store %larger
        output %s";
    let ending_on_cpu = "%final: i32[1] = top_k %late\noutput %final";
    for (extra, places) in [
        (on_cpu.to_owned(), vec![true; 6]),
        (
            format!("{on_cpu}\n{on_host}"),
            [vec![true; 6], vec![false]].concat(),
        ),
        (
            format!("{on_cpu}\n{ending_on_cpu}"),
            vec![false, false, false, false, false, false],
        ),
    ] {
        let graph = parse(&format!("{SHUFFLE}\n{extra}")).unwrap();
        assert_eq!(
            is_on_gpu(&check_runs(&device, &graph, &index_runs())),
            places
        );
    }
}

#[test]
fn random_loops_branches_and_states_agree_with_the_evaluator() {
    let Some(device) = device() else { return };
    let mut random = fastrand::Rng::with_seed(0);
    let mut vector = || {
        (0..8)
            .flat_map(|_| random.i32(0..1000).to_le_bytes())
            .collect()
    };
    let runs = Vec::from_iter((0..4).map(|_| vec![vector(), vector()]));
    let graph = |seed| import::import(random_control(seed).as_bytes(), &Options::default());
    check_each(0..6, |seed| {
        drop(check_runs(&device, &graph(seed).unwrap(), &runs))
    });
}

#[test]
fn queued_runs_pass_their_state_on_and_a_reset_keeps_its_place() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut model = tally::GpuModel::with_device(&device, &queue).unwrap();
    model.set_wait_type(WaitType::DoNotWait).unwrap();
    for index in [1, 3, 2] {
        drop(model.submit(&[index]).unwrap());
    }
    model.reset();
    assert_eq!(model.outputs(), Ok(&[110.5]));
    for index in [0, 1] {
        drop(model.submit(&[index]).unwrap());
    }
    assert_eq!(model.outputs(), Ok(&[11.5]));
    drop(model.submit(&[3]).unwrap());
    assert!(matches!(model.outputs(), Err(GpuError::Model(_))));
    assert_eq!(model.run(&[0]), Ok(&[12.5]));

    device.destroy();
    model.reset();
    assert!(matches!(model.run(&[0]), Err(GpuError::Device(_))));
}

#[test]
fn a_seed_starts_a_state_on_the_gpu_now_and_after_a_reset() {
    let Some(device) = device() else { return };
    let text = "%counter: i64[1] = state values=[0]
        %next: i64[1] = map %counter { x0 + x0 }
        store %next
        output %next";
    let graph = parse(text).unwrap();
    let program = compile(&graph, &options(false));
    assert_eq!(is_on_gpu(&program), [true]);
    let mut runner = runner(&program, &device);
    runner.seed(0, 3 << 31);
    for expected in [3_u64 << 32, 3 << 33] {
        assert_eq!(
            run(&mut runner, &graph, &[]).unwrap(),
            [expected.to_le_bytes()]
        );
    }
    runner.reset();
    assert_eq!(
        run(&mut runner, &graph, &[]).unwrap(),
        [(3_u64 << 32).to_le_bytes()]
    );
}

/// A buffer that `record` can take as an input.
pub fn buffer_of(device: &(wgpu::Device, wgpu::Queue), bytes: &[u8]) -> wgpu::Buffer {
    let usage = wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    let buffer = new_buffer(&device.0, bytes.len(), usage);
    device.1.write_buffer(&buffer, 0, bytes);
    buffer
}

/// A buffer that `record` can take as an output, and [`read`] can read.
pub fn readable_buffer(device: &wgpu::Device, bytes: usize) -> wgpu::Buffer {
    new_buffer(
        device,
        bytes,
        wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
    )
}

fn new_buffer(device: &wgpu::Device, bytes: usize, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: bytes as u64,
        usage,
        mapped_at_creation: false,
    })
}

pub fn read(device: &wgpu::Device, buffer: &wgpu::Buffer) -> Vec<f32> {
    buffer.map_async(wgpu::MapMode::Read, .., Result::unwrap);
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    bytemuck::cast_slice(&buffer.get_mapped_range(..).unwrap()).to_vec()
}

#[test]
fn one_encoder_takes_a_stream_with_a_failure_and_a_reset() {
    let Some(handles) = device() else { return };
    let (device, queue) = &handles;
    let mut model = tally::GpuModel::with_device(device, queue).unwrap();
    let mut encoder = device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
    let mut outputs = Vec::new();
    for (number, index) in [1_i32, 3, 2, 0, 1].into_iter().enumerate() {
        if number == 3 {
            model.reset();
        }
        let input = buffer_of(&handles, &index.to_le_bytes());
        outputs.push(readable_buffer(device, 4));
        model
            .record(&mut encoder, &[&input], &[&outputs[number]])
            .unwrap();
    }
    queue.submit([encoder.finish()]);
    let totals = [0, 2, 3, 4].map(|number| read(device, &outputs[number])[0]);
    assert_eq!(totals, [10.5, 110.5, 1.5, 11.5]);
    assert_eq!(model.run(&[0]), Ok(&[12.5]));
}
