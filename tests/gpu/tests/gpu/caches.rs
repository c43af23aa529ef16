//! States whose sizes follow a range.

use nnbake::wgpu31::{Interop, wgpu};
use nnbake::{Error, GpuError, WaitType};
use nnbake_compiler::eval::evaluate_at;
use nnbake_compiler::ir::parse;
use nnbake_gpu_tests::{compile, device, options, run, runner};

use crate::states::{buffer_of, read, readable_buffer};

nnbake::include_model!(mod history = "../../fixtures/gpu/history.nnb", gpu = true);
nnbake::include_model!(
    #[expect(deprecated)]
    mod decoder = "../../fixtures/ranged/decoder.onnx",
    gpu = true,
    dimensions = { "batch": 1..=2, "tokens": 1..=9, "past": 0..=16 },
    state = { "past.*": "present.*" },
);

#[test]
fn a_decoder_gives_the_scores_and_the_errors_of_the_cpu() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut on_gpu = decoder::GpuModel::with_device(&device, &queue).unwrap();
    let mut on_cpu = decoder::Model::boxed();
    let mut random = fastrand::Rng::with_seed(0);
    for batch in [2, 1] {
        let mut failures = 0;
        // A token that is not in the vocabulary, another batch and too many tokens each fail.
        for (batch, tokens, first) in [
            (3 - batch, 2, 99),
            (batch, 9, 0),
            (batch, 1, 99),
            (batch, 1, 1),
            (3 - batch, 1, 2),
            (batch, 7, 3),
            (batch, 1, 4),
            (batch, 5, 5),
        ] {
            let mut text = Vec::from_iter((0..batch * tokens).map(|_| random.i64(0..8)));
            text[0] = first;
            let dimensions = decoder::Dimensions { batch, tokens };
            match (on_gpu.run(dimensions, &text), on_cpu.run(dimensions, &text)) {
                (Ok(found), Ok(expected)) => {
                    assert_eq!(found.len(), expected.len());
                    let mut pairs = found.iter().zip(expected);
                    assert!(pairs.all(|(found, expected)| (found - expected).abs() < 1e-3));
                }
                (found, expected) => {
                    assert_eq!(found, expected.map_err(GpuError::from));
                    failures += 1;
                }
            }
        }
        assert_eq!(failures, 4);
        on_gpu.reset();
        on_cpu.reset();
    }
}

#[test]
fn runs_of_different_sizes_are_queued_and_recorded() {
    let Some(handles) = device() else { return };
    let (device, queue) = &handles;
    let of = |new, lanes| history::Dimensions { new, lanes };
    let mut model = history::GpuModel::with_device(device, queue).unwrap();
    model.set_wait_type(WaitType::DoNotWait).unwrap();
    drop(model.submit(of(2, 1), &[1.0, 2.0], &[1.0]).unwrap());
    drop(model.submit(of(1, 1), &[3.0], &[1.0]).unwrap());
    assert!(matches!(
        model.submit(of(1, 2), &[4.0], &[1.0, 1.0]),
        Err(GpuError::Model(Error::StateSize { .. }))
    ));
    let outputs = model.outputs().unwrap();
    assert_eq!(
        (outputs.longer, outputs.next),
        (&[1.0, 2.0, 3.0][..], &[2.5][..])
    );

    model.reset();
    let mut encoder = device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
    let step = buffer_of(&handles, bytemuck::bytes_of(&[1_f32; 5]));
    let totals = readable_buffer(device, 20);
    let mut histories = Vec::new();
    for (numbers, len) in [(&[4_f32][..], 1), (&[5.0, 6.0, 7.0], 4), (&[8.0, 9.0], 6)] {
        let x = buffer_of(&handles, bytemuck::cast_slice(numbers));
        let longer = readable_buffer(device, 4 * len);
        let (inputs, outputs) = ([&x, &step], [&longer, &totals]);
        assert!(model.record(&mut encoder, &inputs, &outputs).is_err());
        let dimensions = of(numbers.len(), 5);
        model
            .record_sized(&mut encoder, dimensions, &inputs, &outputs)
            .unwrap();
        histories.push(longer);
    }
    let full = model.record_sized(&mut encoder, of(3, 5), &[], &[]);
    assert!(full.unwrap_err().to_string().contains("it is full"));
    queue.submit([encoder.finish()]);
    assert_eq!(read(device, &histories[1]), [4.0, 5.0, 6.0, 7.0]);
    assert_eq!(read(device, &totals), [3.5; 5]);
    let outputs = model.run(of(1, 5), &[10.0], &[1.0; 5]).unwrap();
    assert_eq!(outputs.longer, [4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0]);
}

#[test]
fn a_state_that_the_cpu_reads_grows_on_the_host() {
    let Some(device) = device() else { return };
    let text = r#"range name="past" sizes=[0,3]
        require margin={2-past} name="rows" reason="it is full"
        %row: f32[1,3] = input
        %rows: f32[{past},3] = state values=[0]
        %more: f32[{past+1},3] = concat %rows, %row axis=0
        %best: i32[{past},1] = top_k %rows
        store %more
        output %best
        output %more"#;
    let graph = parse(text).unwrap();
    let program = compile(&graph, &options(false));
    let mut runner = runner(&program, &device);
    let mut stored = Vec::new();
    for past in 0..3 {
        assert_eq!(runner.kept_size(0).unwrap_or(0), past as i64);
        let inputs = [bytemuck::bytes_of(&[1.5, past as f32, 0.5]).to_vec()];
        runner.resize(program.sizes.at(&[past]));
        let found = run(&mut runner, &graph, &inputs).unwrap();
        let expected = evaluate_at(&graph, &mut [past], &inputs, &mut stored).unwrap();
        assert_eq!(
            found,
            Vec::from_iter(expected.iter().map(|data| data.bytes()))
        );
    }
}

#[test]
fn a_state_grows_only_once_its_run_is_known_not_to_fail() {
    let Some(device) = device() else { return };
    let text = r#"range name="past" sizes=[0,3]
        require margin={2-past} name="indices" reason="it is full"
        %index: i32[1] = input
        %indices: i32[{past}] = state values=[0]
        %checked: i32[1] = check %index
        %more: i32[{past+1}] = concat %checked, %indices axis=0
        store %more
        output %more"#;
    let graph = parse(text).unwrap();
    let program = compile(&graph, &options(false));
    assert_eq!(program.warnings, [""; 0]);
    let refusal = program.manifest("growing").unwrap_err().to_string();
    assert!(refusal.contains("it has state"), "{refusal}");
    let mut runner = runner(&program, &device);
    assert_eq!(
        runner.set_wait_type(WaitType::DoNotWait),
        Err(GpuError::MixedDevices)
    );
    let outputs = [5_i32, -1, 6].map(|index| {
        let past = runner.kept_size(0).unwrap_or(0) as usize;
        runner.resize(program.sizes.at(&[past]));
        run(&mut runner, &graph, &[index.to_le_bytes().to_vec()]).ok()
    });
    assert_eq!(outputs[1], None);
    assert_eq!(outputs[2], Some(vec![bytemuck::bytes_of(&[6, 5]).to_vec()]));
}
