//! No arena passes through the stack, though this crate is not optimized.

use std::thread;

use nnbake::GpuError;
use nnbake_gpu::Baked;

nnbake::include_model!(mod roomy = "../../fixtures/gpu/roomy.nnb", gpu = true, quantization_enabled = false);

const _: () = assert!(size_of::<roomy::Model>() > 37 << 20);

/// An overflow ends the process.
fn on_a_stack_of(bytes: usize, work: fn()) {
    thread::Builder::new()
        .stack_size(bytes)
        .spawn(work)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn a_boxed_model_is_made_and_runs_on_a_small_stack() {
    on_a_stack_of(128 << 10, || {
        let mut model = roomy::Model::boxed();
        model.input_mut().fill(3);
        assert_eq!(model.run_in_place().last(), Some(&4));
    });
}

#[test]
fn a_gpu_model_keeps_its_stages_on_the_cpu_off_the_stack() {
    on_a_stack_of(128 << 10, || {
        assert_eq!(roomy::GpuModel::parts().1.len(), 1)
    });
    // A driver needs more.
    on_a_stack_of(2 << 20, || {
        let error = roomy::GpuModel::new().err();
        assert!(
            matches!(error, None | Some(GpuError::NoAdapter(_))),
            "{error:?}"
        );
    });
}
