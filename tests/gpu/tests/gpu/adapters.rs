//! Which adapter a model takes, and what it asks of it.

use std::process::Command;

use nnbake::GpuError;
use nnbake::wgpu31::Interop;
use nnbake_gpu_tests::{device, open};

use crate::interface::{digits, on_cpu, picture};

const VARIABLE: &str = "NNBAKE_SOFTWARE_ADAPTER";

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

/// Runs the test above in a child process, since setting a variable in this one is unsafe.
#[test]
fn the_same_under_each_value_of_the_variable() {
    let Some(_) = device() else { return };
    for value in ["0", "1"] {
        let output = Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "adapters::new_takes_a_software_adapter_only_if_the_variable_is_1",
            ])
            .env(VARIABLE, value)
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains("ok. 1 passed"), "{value}: {printed}");
    }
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
