//! The generated `GpuModel`, as a user calls it.

use nnbake::wgpu31::{Interop, wgpu};
use nnbake::{GpuError, WaitType};
use nnbake_gpu_tests::device;

nnbake::include_model!(pub mod digits = "../../fixtures/models/digits/model.tflite", gpu = true);
nnbake::include_model!(mod heads = "../../fixtures/models/two_heads/model.tflite", gpu = true, precision_loss_allowed = true);
nnbake::include_model!(mod tiny = "../../fixtures/models/digits/model.tflite", gpu = true, placement = "fastest");
nnbake::include_model!(
    mod moved = "../../fixtures/models/digits/model.tflite",
    gpu = true,
    placement = "lowest_power",
    device_profile = "../../fixtures/gpu/slow_cpu.toml",
);
nnbake::include_model!(mod held = "../../fixtures/models/digits/model.tflite", gpu = true, quantization_enabled = false);
nnbake::include_model!(mod open = "../../fixtures/gpu/fibonacci.nnb", gpu = true, output_capacities = [200]);
nnbake::include_model!(mod between = "../../fixtures/gpu/between.nnb", gpu = true, precision_loss_allowed = true);
nnbake::include_model!(#[expect(deprecated)] mod mixed = "../../fixtures/gpu/mixed.nnb", gpu = true);
nnbake::include_model!(mod scale = "../../fixtures/gpu/scale.nnb", gpu = true, extensions = ["../../fixtures/gpu/scale.toml"]);
nnbake::include_model!(
    #[expect(deprecated)]
    mod speech = "../../fixtures/ports/speech.onnx",
    gpu = true,
    dimensions = { "symbols": 3 },
    output_capacities = [24],
);

pub fn picture(seed: u64) -> [i8; 64] {
    let mut random = fastrand::Rng::with_seed(seed);
    std::array::from_fn(|_| random.i8(..))
}

pub fn on_cpu(seed: u64) -> [i8; 10] {
    *digits::Model::new().run(&picture(seed))
}

#[test]
fn every_wait_type_gives_the_bits_of_the_cpu() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut model = digits::GpuModel::with_device(&device, &queue).unwrap();
    assert!(matches!(model.outputs(), Err(GpuError::Usage(_))));
    let waits = [
        WaitType::Passive,
        WaitType::Active,
        WaitType::Aggressive,
        WaitType::DoNotWait,
    ];
    for (seed, wait) in (0..).step_by(2).zip(waits) {
        model.set_wait_type(wait).unwrap();
        assert_eq!(model.run(&picture(seed)), Ok(&on_cpu(seed)), "{wait:?}");
        let mut submission = model.submit(&picture(seed + 1)).unwrap();
        assert!(wait == WaitType::DoNotWait || submission.is_done().unwrap());
        while !submission.is_done().unwrap() {
            std::thread::yield_now();
        }
        assert_eq!(model.outputs(), Ok(&on_cpu(seed + 1)), "{wait:?}");
    }
}

#[test]
fn a_seed_gives_the_random_numbers_and_the_sizes_of_the_cpu() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut on_gpu = speech::GpuModel::with_device(&device, &queue).unwrap();
    let mut on_cpu = speech::Model::new();
    for round in 0..4 {
        if round == 1 {
            on_gpu.seed(5);
            on_cpu.seed(5);
        } else if round == 3 {
            on_gpu.reset();
            on_cpu.reset();
        }
        let durations = [1, round, 2];
        assert!(on_gpu.run(&[9, 9, 9], &[1.0]).is_err());
        assert_eq!(
            on_gpu.run(&durations, &[1.0]).unwrap(),
            on_cpu.run(&durations, &[1.0]).unwrap()
        );
    }
}

#[test]
fn the_async_forms_work_and_can_be_dropped() {
    let Some((device, queue)) = device() else {
        return;
    };
    pollster::block_on(async {
        let mut model = digits::GpuModel::with_device_async(&device, &queue)
            .await
            .unwrap();
        let abandoned = picture(0);
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        _ = std::pin::pin!(model.run_async(&abandoned)).poll(&mut context);
        assert_eq!(model.run_async(&picture(1)).await, Ok(&on_cpu(1)));
        model.set_wait_type(WaitType::DoNotWait).unwrap();
        let [first, second] = [2, 3].map(|seed| model.submit(&picture(seed)).unwrap());
        assert_eq!((second.await, first.await), (Ok(()), Ok(())));
        assert_eq!(model.outputs_async().await, Ok(&on_cpu(3)));
    });
}

#[test]
fn a_model_and_its_futures_can_move_between_threads() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut model = digits::GpuModel::with_device(&device, &queue).unwrap();
    let input = picture(4);
    let running = model.run_async(&input);
    let found = std::thread::scope(|scope| {
        scope
            .spawn(|| pollster::block_on(running).copied())
            .join()
            .unwrap()
    });
    assert_eq!(found, Ok(on_cpu(4)));
    let found = std::thread::spawn(move || model.outputs().copied())
        .join()
        .unwrap();
    assert_eq!(found, Ok(on_cpu(4)));
}

#[test]
fn several_ports_keep_their_types() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut cpu = heads::Model::new();
    let mut gpu = heads::GpuModel::with_device(&device, &queue).unwrap();
    let expected = cpu.run(&[0.3], &[0.5; 12]);
    let found = gpu.run(&[0.3], &[0.5; 12]).unwrap();
    let pairs = found
        .scores
        .iter()
        .zip(expected.scores)
        .chain(found.embedding.iter().zip(expected.embedding));
    assert!(
        pairs.into_iter().all(|(a, b)| (a - b).abs() < 5e-3),
        "{found:?} against {expected:?}"
    );
}

#[test]
fn it_records_into_the_users_encoder_between_the_users_buffers() {
    let Some((device, queue)) = device() else {
        return;
    };
    let buffer = |size, usage| {
        device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    };
    let input = buffer(
        64,
        wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST,
    );
    let output = buffer(
        12,
        wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
    );
    queue.write_buffer(&input, 0, bytemuck::cast_slice(&picture(5)));

    let mut model = digits::GpuModel::with_device(&device, &queue).unwrap();
    let mut encoder = device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
    assert!(matches!(
        model.record(&mut encoder, &[&output], &[&output]),
        Err(GpuError::Usage(_))
    ));
    assert!(matches!(
        model.record(&mut encoder, &[&input], &[]),
        Err(GpuError::Usage(_))
    ));
    model.record(&mut encoder, &[&input], &[&output]).unwrap();
    queue.submit([encoder.finish()]);
    let (sender, mapped) = std::sync::mpsc::channel();
    output.map_async(wgpu::MapMode::Read, .., move |outcome| {
        sender.send(outcome).unwrap()
    });
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    mapped.recv().unwrap().unwrap();
    assert_eq!(
        bytemuck::cast_slice::<_, i8>(&output.get_mapped_range(..).unwrap()[..10]),
        on_cpu(5)
    );
    assert_eq!(model.outputs(), Ok(&on_cpu(5)));

    let mut encoder = device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
    let mut mixed = mixed::GpuModel::with_device(&device, &queue).unwrap();
    assert_eq!(
        mixed.record(&mut encoder, &[&input], &[&output, &output]),
        Err(GpuError::MixedDevices)
    );
}

/// An encoder that is dropped stands in for a command buffer that fails without a report.
#[test]
fn work_that_never_ran_is_an_error_and_not_the_last_outputs() {
    let Some((device, queue)) = device() else {
        return;
    };
    let usage = wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    let descriptor = wgpu::BufferDescriptor {
        label: None,
        size: 64,
        usage,
        mapped_at_creation: false,
    };
    let [input, output] = [(); 2].map(|()| device.create_buffer(&descriptor));
    let mut model = digits::GpuModel::with_device(&device, &queue).unwrap();
    assert_eq!(model.run(&picture(0)), Ok(&on_cpu(0)));

    let mut encoder = device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
    model.record(&mut encoder, &[&input], &[&output]).unwrap();
    drop(encoder);
    assert_eq!(
        model.outputs(),
        Err(GpuError::Device("it did not finish the run".to_owned()))
    );
    assert_eq!(model.run(&picture(1)), Ok(&on_cpu(1)));
}

#[test]
fn a_lost_device_is_an_error_under_every_wait_type() {
    for wait in [
        WaitType::Passive,
        WaitType::Active,
        WaitType::Aggressive,
        WaitType::DoNotWait,
    ] {
        let Some((device, queue)) = device() else {
            return;
        };
        let mut model = digits::GpuModel::with_device(&device, &queue).unwrap();
        model.set_wait_type(wait).unwrap();
        device.destroy();
        for _ in 0..2 {
            assert!(
                matches!(model.run(&picture(0)), Err(GpuError::Device(_))),
                "{wait:?}"
            );
            assert!(
                matches!(
                    model.submit(&picture(0)).and_then(pollster::block_on),
                    Err(GpuError::Device(_))
                ),
                "{wait:?}"
            );
            assert!(model.outputs().is_err(), "{wait:?}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_aggressive_thread_ends_with_its_model() {
    let is_awake = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        threads
            .filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok())
            .any(|name| name == "nnbake-awake\n")
    };
    let Some((device, queue)) = device() else {
        return;
    };
    let mut model = digits::GpuModel::with_device(&device, &queue).unwrap();
    model.set_wait_type(WaitType::Aggressive).unwrap();
    // Other tests have such threads for a while too.
    let eventually = |wanted| {
        (0..6000)
            .inspect(|_| std::thread::sleep(std::time::Duration::from_millis(10)))
            .any(|_| is_awake() == wanted)
    };
    assert!(eventually(true));
    drop(model);
    assert!(eventually(false));
}

#[test]
fn a_model_that_is_placed_on_the_cpu_needs_no_adapter() {
    let mut tiny = tiny::GpuModel::new().unwrap();
    let mut held = held::GpuModel::new().unwrap();
    assert_eq!(
        (tiny.run(&picture(0)), held.run(&picture(0))),
        (Ok(&on_cpu(0)), Ok(&on_cpu(0)))
    );
    assert_eq!(
        tiny.set_wait_type(WaitType::DoNotWait),
        Err(GpuError::MixedDevices)
    );
    assert_eq!(
        held.set_wait_type(WaitType::DoNotWait),
        Err(GpuError::MixedDevices)
    );
}

#[test]
fn a_profile_moves_even_a_tiny_model() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut model = moved::GpuModel::with_device(&device, &queue).unwrap();
    assert_eq!(model.set_wait_type(WaitType::DoNotWait), Ok(()));
    assert_eq!(model.run(&picture(0)), Ok(&on_cpu(0)));
}

#[test]
fn devices_mix_and_either_can_fail() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut model = mixed::GpuModel::with_device(&device, &queue).unwrap();
    assert_eq!(
        model.run(&[-1.0]),
        Err(mixed::Model::new().run(&[-1.0]).unwrap_err().into())
    );
    assert_eq!(
        model.run(&[2.0]),
        Ok(mixed::Outputs {
            wide: &[12, 12, 14, 16],
            n: &[4.0]
        })
    );
    assert_eq!(
        model.set_wait_type(WaitType::DoNotWait),
        Err(GpuError::MixedDevices)
    );
}

#[test]
fn extensions_shaders_agree_with_their_rust() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut open = open::GpuModel::with_device(&device, &queue).unwrap();
    let mut between = between::GpuModel::with_device(&device, &queue).unwrap();
    assert_eq!(
        between.run(&[10.0]),
        Ok(&[1.0, 1.0, 2.0, 3.0, 5.0, 8.0, 13.0, 21.0, 34.0, 55.0])
    );
    for n in [
        30.9,
        f32::NAN,
        1.0,
        0.9,
        -4.0,
        187.0,
        201.0,
        10.0,
        f32::INFINITY,
    ] {
        assert_eq!(
            open.run(&[n]),
            open::Model::new().run(&[n]).map_err(GpuError::from),
            "{n}"
        );
        assert_eq!(
            between.run(&[n]),
            between::Model::new().run(&[n]).map_err(GpuError::from),
            "{n}"
        );
    }
    let mut scale = scale::GpuModel::with_device(&device, &queue).unwrap();
    assert_eq!(
        scale.run(&[0.0, 2.0, 4.0, 6.0, 8.0, 10.0]),
        Ok(&[1.0, -1.0, 5.0, 4.0, 2.0, 8.0])
    );
    assert_eq!(
        scale.run(&[-1.0; 6]),
        Err(scale::Model::new().run(&[-1.0; 6]).unwrap_err().into())
    );
}
