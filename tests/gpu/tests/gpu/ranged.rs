//! One set of shaders for every size of a range.

use nnbake_compiler::import;
use nnbake_compiler::ir::{Graph, parse};
use nnbake_gpu::wgpu::{Device, Queue};
use nnbake_gpu_tests::{compile, device, options, run, runner};
use nnbake_shaders::GpuProgram;
use nnbake_test_support::{
    RANGED_FIXTURES, Tolerance, check_each, evaluate, random_inputs, ranged_options, sizes_of_round,
};

nnbake::include_model!(#[expect(deprecated)] mod mixed = "../../fixtures/gpu/ranged.nnb", gpu = true);

const ROUNDS: u64 = 6;

#[track_caller]
pub fn check(device: &(Device, Queue), graph: &Graph, what: &str) -> GpuProgram {
    let program = compile(graph, &options(false));
    // One runner, so that each run starts from the leftovers of another size.
    let mut runner = runner(&program, device);
    let mut runs = 0;
    for round in 0..ROUNDS {
        let sizes = sizes_of_round(graph, round);
        let Ok(fixed) = graph.at_sizes(&sizes) else {
            continue;
        };
        let inputs = random_inputs(&fixed, round);
        runner.resize(program.sizes.at(&sizes));
        let found = run(&mut runner, graph, &inputs).unwrap();
        let what = format!("{what} at {sizes:?}");
        Tolerance::CONTRACT.check(&fixed, &found, &evaluate(&fixed, &inputs), &what);
        runs += 1;
    }
    assert!(runs > 1, "{what}");
    program
}

#[test]
fn converted_models_agree_with_the_evaluator_at_each_size() {
    let Some(device) = device() else { return };
    check_each(RANGED_FIXTURES, |fixture| {
        let path = fixture.path();
        let graph = import::read(&path, &ranged_options(&path)).unwrap();
        let program = check(&device, &graph, &path.display().to_string());
        if ["encoder.onnx", "speech.onnx", "windows.onnx"]
            .iter()
            .any(|file| path.ends_with(file))
        {
            assert_eq!(program.warnings, [""; 0]);
        }
    });
}

#[test]
fn each_kernel_follows_its_ranges() {
    let Some(device) = device() else { return };
    let text = r#"range name="a" sizes=[1,70]
        range name="b" sizes=[1,9]
        range name="c" sizes=[0,3]
        %x: f32[{a},{b}] = input
        %empty: f32[{c},{b}] = input
        %sum: f32[1,{b}] = fold %x axis=0 { x0 + x1 }
        %most: f32[1,{b}] = fold %x axis=0 { max(x0, x1) }
        %near_one: f32[{a},{b}] = map %x { x0 * 0.1 + 1.0 }
        %product: f32[1,{b}] = fold %near_one axis=0 { x0 * x1 }
        %sums: f32[{a},{b}] = scan %x axis=1 { x0 + x1 }
        %turned: f32[{b},{a}] = view %x strides=[1,{b}]
        %shares: f32[{b},{a}] = softmax %turned
        %joined: f32[{a+c},{b}] = concat %empty, %x axis=0
        %doubled: f32[{c},{b}] = map %empty { x0 * 2.0 }
        %table: f32[70,9] = input
        %corner: f32[{a},{b}] = view %table strides=[9,1]
        %sizes: i64[5] = sizes values=[{a}, 4, {a*b}, {c-2}, {b}]
        %images: f32[{c},{b},{a},4] = input
        %weights: f32[4,1,3,1] = const values=[1,2,3,4,5,6,7,8,9,10,11,12]
        %bias: f32[4] = const values=[1,2,3,4]
        %filtered: f32[{c},{b},{a},4] = conv %images, %weights, %bias groups=4 pad=[[0,0],[1,1]]
        output %sum
        output %most
        output %product
        output %sums
        output %shares
        output %joined
        output %doubled
        output %corner
        output %sizes
        output %filtered"#;
    let program = check(&device, &parse(text).unwrap(), "the kernels");
    assert_eq!(program.warnings, [""; 0]);
}

#[test]
fn a_size_whose_formula_passes_32_bits_stays_on_the_cpu() {
    for (size, fits) in [
        ("min(a*20000, 7)", true),
        ("min(a*a, 7000)", false),
        ("a*a/100000", false),
        ("min(a*50000, 7)", false),
    ] {
        for node in [
            format!("%y: i64[1] = sizes values=[{{{size}}}]"),
            format!("%y: i8[{{{size}}}] = view %x strides=[1]"),
        ] {
            let text = format!(
                "range name=\"a\" sizes=[0,100000]\n%x: i8[100000] = input\n{node}\noutput %y"
            );
            let warnings = compile(&parse(&text).unwrap(), &options(false)).warnings;
            let overflows = warnings.concat().contains("may pass 32 bits");
            assert_eq!(overflows, !fits, "{node}");
        }
    }
}

#[test]
fn a_gpu_model_takes_dimensions_and_has_a_stage_on_the_cpu() {
    use nnbake::wgpu31::Interop;
    use nnbake::{Error, GpuError};

    let Some((device, queue)) = device() else {
        return;
    };
    let mut on_gpu = mixed::GpuModel::with_device(&device, &queue).unwrap();
    let mut on_cpu = mixed::Model::new();
    let numbers = Vec::from_iter((0..20_u8).map(|index| f32::from(index * 7 % 11)));
    for rows in [5, 1, 3] {
        let dimensions = mixed::Dimensions { rows };
        let x = &numbers[..4 * rows];
        let expected = on_cpu.run(dimensions, x).unwrap();
        assert_eq!(expected.len(), 2 * rows);
        assert_eq!(on_gpu.run(dimensions, x), Ok(expected));
    }

    let too_many = on_gpu.run(mixed::Dimensions { rows: 6 }, &[0.0; 24]);
    assert!(matches!(
        too_many,
        Err(GpuError::Model(Error::Dimension { .. }))
    ));
    let too_short = on_gpu.run(mixed::Dimensions { rows: 2 }, &[0.0; 4]);
    assert!(matches!(
        too_short,
        Err(GpuError::Model(Error::InputLength { .. }))
    ));
    assert_eq!(on_gpu.outputs().unwrap().len(), 6);
}
