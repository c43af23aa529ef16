//! Which adapter a model takes, and what it asks of it.

use std::process::Command;

use nnbake::GpuError;
use nnbake::wgpu31::Interop;
use nnbake_gpu::Baked;
use nnbake_gpu_tests::{device, open};

use crate::interface::{digits, on_cpu, picture};

const VARIABLE: &str = "NNBAKE_SOFTWARE_ADAPTER";

/// Set for a test that has its process to itself.
const IS_ALONE: &str = "NNBAKE_TEST_IS_ALONE";

#[test]
fn new_takes_a_software_adapter_only_if_the_variable_is_1() {
    let Some(opened) = open() else { return };
    let is_allowed = std::env::var(VARIABLE).is_ok_and(|value| value == "1");
    for made in [
        digits::GpuModel::new(),
        pollster::block_on(digits::GpuModel::new_async()),
    ] {
        if opened.is_software() && !is_allowed {
            assert!(
                matches!(made, Err(GpuError::NoAdapter(why)) if why.contains("software adapter"))
            );
        } else {
            assert_eq!(made.unwrap().run(&picture(0)), Ok(&on_cpu(0)));
        }
    }
}

/// Runs a test in a child process, since setting a variable in this one is unsafe.
fn run_alone(test: &str, value: &str) {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &format!("adapters::{test}")])
        .env(VARIABLE, value)
        .env(IS_ALONE, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{value}: {printed}");
}

#[test]
fn the_same_under_each_value_of_the_variable() {
    let Some(_) = device() else { return };
    for value in ["0", "1"] {
        run_alone(
            "new_takes_a_software_adapter_only_if_the_variable_is_1",
            value,
        );
    }
}

#[test]
fn models_share_a_device_until_it_is_lost() {
    let Some(_) = device() else { return };
    if std::env::var_os(IS_ALONE).is_none() {
        return run_alone("models_share_a_device_until_it_is_lost", "1");
    }
    let [mut first, mut second] = [(); 2].map(|()| digits::GpuModel::new().unwrap());
    assert_eq!(second.run(&picture(0)), Ok(&on_cpu(0)));
    first.runner().device().unwrap().destroy();
    // No model has noticed the loss yet.
    let mut third = digits::GpuModel::new().unwrap();
    assert!(matches!(second.run(&picture(1)), Err(GpuError::Device(_))));
    assert_eq!(third.run(&picture(2)), Ok(&on_cpu(2)));
}

#[cfg(target_os = "linux")]
#[test]
fn one_thread_waits_for_all_models_of_a_device_and_ends_with_them() {
    let Some(_) = device() else { return };
    if std::env::var_os(IS_ALONE).is_none() {
        return run_alone(
            "one_thread_waits_for_all_models_of_a_device_and_ends_with_them",
            "1",
        );
    }
    let waiting_threads = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let name = |task: &std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm"));
        let waiting = threads.filter(|task| name(task).is_ok_and(|name| name == "nnbake-wait\n"));
        Vec::from_iter(waiting.map(|task| task.file_name()))
    };
    let mut models = [(); 2].map(|()| digits::GpuModel::new().unwrap());
    assert!(waiting_threads().is_empty());
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..20 {
        let model = &mut models[seed as usize % 2];
        assert_eq!(
            pollster::block_on(model.run_async(&picture(seed))),
            Ok(&on_cpu(seed))
        );
        seen.extend(waiting_threads());
    }
    assert_eq!(seen.len(), 1);

    // A submission may outlive its model.
    models[0]
        .set_wait_type(nnbake::WaitType::DoNotWait)
        .unwrap();
    let submission = models[0].submit(&picture(0)).unwrap();
    drop(models);
    assert_eq!(pollster::block_on(submission), Ok(()));
    let mut pauses = (0..6000).map(|_| std::thread::sleep(std::time::Duration::from_millis(10)));
    assert!(pauses.any(|()| waiting_threads().is_empty()));
}

#[test]
fn a_small_model_reserves_little_memory() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut model = digits::GpuModel::with_device(&device, &queue).unwrap();
    model.run(&picture(0)).unwrap();
    // Metal has no report, since wgpu reserves no blocks there.
    if let Some(report) = device.generate_allocator_report() {
        println!("{} bytes are reserved", report.total_reserved_bytes);
        assert!(report.total_reserved_bytes <= 24 << 20);
    }
}
