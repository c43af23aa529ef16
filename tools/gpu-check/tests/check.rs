//! The program, with the models that the build script takes by default.

use std::process::Command;

/// Whether it succeeded, and each row of its table without the model's name.
fn check(models: &[&str]) -> (bool, Vec<Vec<String>>) {
    let output = Command::new(env!("CARGO_BIN_EXE_gpu-check"))
        .args(models)
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let rows = printed.lines().filter(|line| line.starts_with('|')).skip(2);
    let cells = |row: &str| {
        row.split('|')
            .skip(2)
            .take(3)
            .map(|cell| cell.trim().to_owned())
            .collect()
    };
    (output.status.success(), rows.map(cells).collect())
}

#[test]
fn built_in_models_are_checked_and_timed_on_both_devices() {
    let Some(_) = nnbake_gpu_tests::device() else {
        return;
    };
    let (succeeded, rows) = check(&[
        "../../fixtures/models/digits/model.tflite",
        "tests/mixed.nnb",
    ]);
    assert!(succeeded, "{rows:?}");
    let devices: Vec<_> = rows.iter().map(|row| &row[0]).collect();
    assert_eq!(devices, ["CPU", "GPU, f32", "CPU", "GPU, f32", "GPU, f16"]);
    assert_eq!([&rows[0][1], &rows[1][1]], ["equal"; 2]);
    assert!(rows[3][1].ends_with("with layers on the CPU"), "{rows:?}");
    assert!(
        rows.iter().all(|row| row[2].parse::<f64>().is_ok()),
        "{rows:?}"
    );
}

#[test]
fn a_counted_loop_runs_as_shaders() {
    let Some(_) = nnbake_gpu_tests::device() else {
        return;
    };
    let (succeeded, rows) = check(&["tests/loop.nnb"]);
    assert!(succeeded, "{rows:?}");
    assert_eq!(rows[1][..2], ["GPU, f32", "equal"]);
}

#[test]
fn another_model_runs_on_the_gpu_alone_and_a_bad_file_fails() {
    let Some(_) = nnbake_gpu_tests::device() else {
        return;
    };
    let (succeeded, rows) = check(&["Cargo.toml", "tests/magnifying.nnb"]);
    assert!(!succeeded && rows[0][1].starts_with("FAILED"), "{rows:?}");
    assert!(rows[1][1].starts_with("not run"), "{rows:?}");
    assert!(
        rows[2][1].ends_with("the model magnifies rounding"),
        "{rows:?}"
    );
}

#[test]
fn variants_get_a_row_beside_the_baseline() {
    let Some((device, _)) = nnbake_gpu_tests::device() else {
        return;
    };
    let (succeeded, rows) = check(&["tests/long_rows.nnb"]);
    assert!(succeeded, "{rows:?}");
    let has_subgroups = device
        .features()
        .contains(nnbake_gpu::wgpu::Features::SUBGROUP);
    assert_eq!(rows[1][0], "GPU, f32");
    assert_eq!(rows[2][0] == "GPU, f32, variants", has_subgroups);
}
