//! WebGPU's default limits, which the tests' device has.

use std::fs;
use std::path::Path;

use nnbake_compiler::import;
use nnbake_compiler::ir::parse;
use nnbake_gpu::wgpu;
use nnbake_gpu_tests::{compile, device, options, run, runner};

#[test]
fn more_workgroups_than_one_dimension_takes() {
    let Some(device) = device() else { return };
    let count = 65535 * 256 + 1001;
    let text =
        format!("%x: u8[{count}] = input\n%y: u8[{count}] = map %x {{ 255 - x0 }}\noutput %y");
    let (graph, pattern): (_, Vec<u8>) = (parse(&text).unwrap(), (0..251).collect());
    let program = compile(&graph, &options(false));
    assert_eq!(program.plan.dispatches[0].workgroups[1], 2);
    let [input, expected] = [pattern.clone(), pattern.iter().map(|x| 255 - x).collect()]
        .map(|period| period.repeat(count / 251 + 1)[..count].to_vec());
    assert!(run(&mut runner(&program, &device), &graph, &[input]).unwrap() == [expected]);
}

#[test]
fn a_few_long_rows_fit_into_workgroup_memory() {
    let dense = |rows, depth, outputs| {
        format!(
            "%x: f32[{rows},{depth}] = input\n%w: f32[{outputs},{depth}] = input\n%b: f32[{outputs}] = input
            %y: f32[{rows},{outputs}] = matmul %x, %w, %b\noutput %y"
        )
    };
    // Compiling checks the limits.
    for rows in 1..=8 {
        for [depth, outputs] in [[1024, 64], [2048, 30], [4099, 13], [8192, 5], [20_000, 1]] {
            let program = compile(
                &parse(&dense(rows, depth, outputs)).unwrap(),
                &options(false),
            );
            assert_eq!(program.warnings, [""; 0]);
        }
    }
    let Some(device) = device() else { return };
    for [rows, depth, outputs] in [[4, 1024, 64], [5, 1024, 64], [6, 4099, 13], [7, 20_000, 1]] {
        crate::check_text(&device, &dense(rows, depth, outputs));
    }
}

#[test]
fn an_extension_past_the_workgroup_memory_goes_to_the_cpu() {
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/gpu");
    let folder = tempfile::tempdir().unwrap();
    for file in ["scale.toml", "scale.rs"] {
        fs::copy(models.join(file), folder.path().join(file)).unwrap();
    }
    let mut options = options(false);
    options.extensions.push(folder.path().join("scale.toml"));
    let warnings = |floats: usize| {
        let wgsl = format!(
            "var<workgroup> own: array<f32, {floats}>;
            fn compute(index: u32) {{ own[index] = x[index]; y[index] = own[index]; }}"
        );
        fs::write(folder.path().join("scale.wgsl"), wgsl).unwrap();
        compile(
            &import::read(&models.join("scale.nnb"), &options).unwrap(),
            &options,
        )
        .warnings
        .concat()
    };
    assert_eq!(warnings(4096), "");
    assert!(warnings(4097).ends_with("16400 bytes of workgroup memory, and WebGPU has 16384"));
}

#[test]
fn what_is_past_a_limit_goes_to_the_cpu() {
    let warnings = |text: &str| {
        compile(&parse(text).unwrap(), &options(false))
            .warnings
            .concat()
    };
    let large = |count| {
        format!("%x: f32[{count}] = input\n%y: f32[{count}] = map %x {{ x0 * x0 }}\noutput %y")
    };
    assert_eq!(warnings(&large(1 << 25)), "");
    assert!(warnings(&large((1 << 25) + 1)).ends_with("past WebGPU's 128 MiB for a buffer"));

    let wide = |count| {
        let terms: Vec<_> = (0..count).map(|index| format!("x{index}")).collect();
        format!(
            "%x: f32[4] = input\n%y: f32[4] = map {} {{ {} }}\noutput %y",
            vec!["%x"; count].join(", "),
            terms.join(" + ")
        )
    };
    assert_eq!(warnings(&wide(7)), "");
    assert!(warnings(&wide(8)).ends_with("more than WebGPU's 8 buffers"));

    let deep = |calls| {
        let open = "tanh(".repeat(calls);
        let close = ")".repeat(calls);
        format!("%x: f32[4] = input\n%y: f32[4] = map %x {{ {open}x0{close} }}\noutput %y")
    };
    assert_eq!(warnings(&deep(59)), "");
    assert!(warnings(&deep(198)).ends_with("more than 60 levels deep"));
}

#[test]
fn outputs_that_together_are_past_the_largest_buffer() {
    let Some(_) = device() else { return };
    // A lower limit spares the test a gigabyte.
    let required_limits = wgpu::Limits {
        max_buffer_size: 4096,
        ..Default::default()
    };
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let small = adapter.request_device(&wgpu::DeviceDescriptor {
        required_limits,
        ..Default::default()
    });
    let outputs = [1024, 3, 500, 501, 1021]
        .map(|count| format!("%y{count}: i32[{count}] = view %x strides=[1]\noutput %y{count}\n"));
    crate::check_text(
        &pollster::block_on(small).unwrap(),
        &format!("%x: i32[1024] = input\n{}", outputs.concat()),
    );
}
