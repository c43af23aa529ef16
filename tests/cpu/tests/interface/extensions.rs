//! Extensions, by running the code that is generated for them.

use nnbake::{ElementType, Error, RawModel};
use nnbake_compiler::ir::{Detail, parse, print};
use nnbake_compiler::{Options, import};
use nnbake_synth::{Element, Model, Operator, Tensor};

nnbake::include_model!(mod pairings = "../../fixtures/extensions/pairings.nnb");
nnbake::include_model!(mod open = "../../fixtures/extensions/open.nnb", output_capacities = [100]);
nnbake::include_model!(mod scales = "../../fixtures/extensions/scales.nnb");
nnbake::include_model!(mod limits = "../../fixtures/extensions/limits.nnb", output_capacities = [200, 200]);
nnbake::include_model!(mod negative = "../../fixtures/extensions/negative.nnb");
nnbake::include_model!(mod unused = "../../fixtures/extensions/unused.nnb");
nnbake::include_model!(
    mod probe = "../../fixtures/extensions/probe.nnb",
    extensions = ["../../fixtures/extensions/probe.toml"],
);
nnbake::include_model!(
    mod extended = "../../fixtures/extensions/extended.nnb",
    extensions = ["../../fixtures/extensions/probe.toml"],
);
nnbake::include_model!(mod coarse = "../../fixtures/extensions/coarse.nnb", output_capacities = [200]);
nnbake::include_model!(
    mod delays = "../../fixtures/extensions/delays.nnb",
    extensions = ["../../fixtures/extensions/probe.toml"],
);
nnbake::include_model!(
    mod onnx_delay = "../../fixtures/extensions/delay.onnx",
    extensions = ["../../fixtures/extensions/probe.toml"],
);
nnbake::include_model!(mod onnx = "../../fixtures/extensions/fibonacci.onnx");

/// TFLite files, from the build script.
mod tflite {
    include!(concat!(env!("OUT_DIR"), "/custom.rs"));
}

const QUANTIZED: [u64; 10] = [12, 12, 14, 16, 20, 26, 36, 52, 78, 120];
const FLOATS: [f32; 10] = [1.0, 1.0, 2.0, 3.0, 5.0, 8.0, 13.0, 21.0, 34.0, 55.0];

fn fibonacci(count: usize) -> impl Iterator<Item = u128> {
    std::iter::successors(Some((1, 1)), |&(a, b)| Some((b, a + b)))
        .map(|(a, _)| a)
        .take(count)
}

#[track_caller]
fn reason<T: std::fmt::Debug>(outcome: Result<T, Error>) -> &'static str {
    let Err(Error::Operator { reason, .. }) = outcome else {
        panic!("expected a failure, found {outcome:?}")
    };
    reason
}

#[test]
fn an_onnx_domain_names_its_extension() {
    assert_eq!(onnx::Model::new().run(&[10.0]), Ok(&FLOATS));
}

#[test]
fn all_four_pairings_give_the_known_values() {
    let expected = pairings::Outputs {
        a: &QUANTIZED,
        b: &QUANTIZED,
        c: &FLOATS,
        d: &FLOATS,
    };
    assert_eq!(pairings::Model::new().run(&[10], &[10.99]), Ok(expected));

    assert_eq!(
        tflite::integer_to_quantized::Model::new().run(&[10]),
        Ok(&QUANTIZED)
    );
    assert_eq!(
        tflite::float_to_quantized::Model::new().run(&[10.0]),
        Ok(&QUANTIZED)
    );
    assert_eq!(
        tflite::integer_to_float::Model::new().run(&[10]),
        Ok(&FLOATS)
    );
    assert_eq!(
        tflite::between_additions::Model::new().run(&[10.0]),
        Ok(&FLOATS)
    );
}

#[test]
fn a_quantized_output_is_described() {
    let [output] = tflite::integer_to_quantized::OUTPUTS else {
        panic!("expected one output")
    };
    assert_eq!(
        (output.element_type, output.byte_len()),
        (ElementType::U64, 80)
    );
    assert_eq!(
        output.quantization.map(|q| (q.scale, q.zero_point)),
        Some((0.5, 10))
    );
}

#[test]
fn a_constant_n_gives_the_size_even_through_an_addition() {
    assert_eq!(tflite::inferred::Model::new().run(), Ok(&FLOATS));
}

#[test]
fn an_open_output_gives_exact_values_and_their_count() {
    let mut model = open::Model::new();
    for n in [93, 1, 5] {
        let outputs = model.run(&[n.into()]).unwrap();
        assert_eq!(outputs.values_len, &[n]);
        let expected = fibonacci(n as usize).chain(std::iter::repeat(0)).take(100);
        assert!(
            outputs
                .values
                .iter()
                .map(|&value| u128::from(value))
                .eq(expected),
            "n = {n}"
        );
    }
    assert_eq!(
        model.run(&[93]).unwrap().values[92],
        12_200_160_415_121_876_738
    );

    let mut model = tflite::open::Model::new();
    let expected = tflite::open::Outputs {
        t1: &[1.0, 1.0, 2.0, 0.0],
        t1_len: &[3],
    };
    assert_eq!(model.run(&[3.5]), Ok(expected));
}

#[test]
fn any_scale_rounds_exactly() {
    let mut model = scales::Model::new();
    let outputs = model.run().unwrap();
    assert!(
        outputs
            .thirds
            .map(u128::from)
            .into_iter()
            .eq(fibonacci(93).map(|x| (x + 1) / 3 + i64::MAX as u128))
    );
    assert!(
        outputs
            .halves
            .map(u128::from)
            .into_iter()
            .eq(fibonacci(94).map(|x| x.div_ceil(2) - 1))
    );
    assert_eq!(outputs.fine, &[10, 10, 20, 30, 50]);
    assert_eq!(
        scales::OUTPUTS[2].quantization,
        None,
        "an f32 would misstate this scale"
    );
}

#[test]
fn a_bad_n_or_a_value_that_does_not_fit_is_an_error() {
    let mut model = limits::Model::new();
    for (n, expected) in [
        (0.99, "n is less than 1"),
        (-3.0, "n is less than 1"),
        (f32::NEG_INFINITY, "n is less than 1"),
        (f32::NAN, "n is NaN"),
        (201.0, "n is beyond the output"),
        (f32::INFINITY, "n is beyond the output"),
        (187.0, "a value does not fit"),
    ] {
        assert_eq!(reason(model.run(&[n], &[1])), expected, "n = {n}");
    }
    assert_eq!(
        model.run(&[186.0], &[92]).unwrap().floats[185],
        3.3282511e38
    );
    assert_eq!(reason(model.run(&[1.0], &[93])), "a value does not fit");
    assert_eq!(reason(model.run(&[1.0], &[i64::MIN])), "n is less than 1");
    assert_eq!(
        reason(model.run(&[1.0], &[1 << 32 | 1])),
        "n is beyond the output"
    );
    assert_eq!(
        reason(open::Model::new().run(&[94])),
        "a value does not fit"
    );
    assert_eq!(
        reason(negative::Model::new().run(&[1.0])),
        "a value does not fit"
    );
}

#[test]
fn a_huge_scale_runs_into_the_limit_on_n() {
    let mut model = coarse::Model::new();
    assert_eq!(model.run(&[186.0]).unwrap().y[183..187], [1, 2, 3, 0]);
    assert_eq!(
        reason(model.run(&[187.0])),
        "only the first 186 numbers are computed"
    );
}

#[test]
fn a_length_does_not_take_the_name_of_another_output() {
    assert!(
        coarse::OUTPUTS
            .iter()
            .map(|output| output.name)
            .eq(["y", "y_len", "y_len_2"])
    );
    let mut model = coarse::Model::new();
    let outputs = model.run(&[2.5]).unwrap();
    assert_eq!((outputs.y_len, outputs.y_len_2), (&[2.5], &[2]));
}

#[test]
fn formulas_give_a_shape_and_a_default_can_be_any_u64() {
    assert_eq!(extended::OUTPUTS[0].shape, [2, 3]);
    assert_eq!(
        extended::Model::new().run(&[1.0, 2.0]),
        Ok(&[1.0, 63.0, 63.0, 2.0, 63.0, 63.0])
    );
}

#[test]
fn a_fixed_size_must_be_met_and_a_failure_writes_no_output() {
    let mut model = tflite::integer_to_float::Model::new();
    let mut output = [7; 40];
    let error = model
        .run_raw(&[&9_i64.to_le_bytes()], &mut [&mut output])
        .unwrap_err();
    let expected =
        "com.example.fibonacci::FIBONACCI \"t1\": the number of values is not the output's size";
    assert_eq!((error.to_string().as_str(), output), (expected, [7; 40]));
    assert_eq!(reason(model.run(&[11])), "n is beyond the output");
    assert_eq!(model.run(&[10]), Ok(&FLOATS));
}

#[test]
fn run_returns_a_result_even_if_the_operator_is_optimized_away() {
    assert_eq!(unused::Model::new().run(&[-1.0]), Ok(&[-1.0]));
}

#[test]
fn two_extensions_share_local_names_and_a_kernel_gets_scratch_and_several_outputs() {
    let expected = probe::Outputs {
        mirrored: &[6, 5, 4, 3, 2, 1],
        total: &[27],
        numbers: &[1.0, 1.0, 2.0],
    };
    assert_eq!(probe::Model::new().run(&[1, 2, 3, 4, 5, 6]), Ok(expected));
    assert_eq!(probe::INPUTS[0].shape, [2, 3]);
}

#[test]
fn each_use_of_a_kernel_keeps_its_own_states_in_every_format() {
    let mut text = delays::Model::new();
    let mut tflite = tflite::delays::Model::new();
    let mut onnx = onnx_delay::Model::new();
    let mut total = 100.0;
    for run in 1..=9_u8 {
        let x = f32::from(run);
        let delayed = |runs: u8| f32::from(run.saturating_sub(runs));
        total += x;
        let outputs = text.run(&[x, 2.0 * x]).unwrap();
        assert_eq!(outputs.by_three, &[delayed(3), 2.0 * delayed(3)]);
        assert_eq!(outputs.total, &[total, 2.0 * total]);
        assert_eq!(tflite.run(&[x]), Ok(&[delayed(4)]));
        assert_eq!(onnx.run(&[x]), Ok(&[delayed(2)]));
    }
}

#[test]
fn a_failed_run_leaves_a_kernels_states_and_reset_clears_them() {
    let mut model = onnx_delay::Model::new();
    model.run(&[1.0]).unwrap();
    model.run(&[2.0]).unwrap();
    assert_eq!(reason(model.run(&[-1.0])), "x is negative");
    assert_eq!(model.run(&[3.0]), Ok(&[1.0]));
    model.reset();
    assert_eq!(model.run(&[4.0]), Ok(&[0.0]));
}

#[test]
fn a_printed_graph_spells_out_a_kernels_states_and_parses_back() {
    let mut options = Options::default();
    options.extensions = vec!["../../fixtures/extensions/probe.toml".into()];
    let read = |text: &str| import::import(text.as_bytes(), &options).unwrap();
    let graph = read(include_str!("../../../../fixtures/extensions/delays.nnb"));
    let text = print(&graph, Detail::Full);
    assert_eq!(text.matches("= state").count(), 5);
    assert_eq!(print(&read(&format!("nnb 1\n{text}")), Detail::Full), text);
}

#[test]
fn a_kernels_states_may_come_between_a_store_and_its_state() {
    let text = "nnb 1
        %x: f32[2] = input
        store %x
        %delayed: f32[2] = org.nnbake.probe::DELAY(runs=1) %x
        %last: f32[2] = state values=[100, 200]
        output %delayed
        output %last";
    let mut options = Options::default();
    options.extensions = vec!["../../fixtures/extensions/probe.toml".into()];
    let read = |text: &str| import::import(text.as_bytes(), &options).unwrap();
    let printed = format!("nnb 1\n{}", print(&read(text), Detail::Full));
    for graph in [read(text), read(&printed)] {
        let [input, last] = [graph.input_values()[0], graph.output_values()[1]];
        assert!(graph.states().contains(&(last, input)));
    }
}

#[test]
fn custom_options_reach_the_kernel_and_text_stays_text() {
    assert_eq!(
        tflite::options::Model::new().run(&[7]),
        Ok(&[2.0, 0.1, 1.0, 14.0, 4.0])
    );
}

#[test]
fn the_graph_tells_extension_types_and_scalars_apart() {
    let graph = nnbake_test_support::graph("../../fixtures/extensions/pairings.nnb");
    let kinds = |ty: &nnbake_compiler::ir::TensorType| (ty.extension.is_some(), ty.is_scalar());
    let types = [graph.inputs()[0], graph.inputs()[1], graph.outputs()[0]]
        .map(|(_, value)| kinds(graph.ty(value)));
    assert_eq!(types, [(true, true), (false, false), (true, false)]);
    let scalar = parse("%x: f32[] = input\noutput %x").unwrap();
    assert_eq!(kinds(scalar.ty(scalar.inputs()[0].1)), (false, true));
}

#[test]
fn a_printed_graph_parses_back() {
    let mut options = Options::default();
    options.output_capacities = vec![7, 9];
    let text = print(
        &import::read("../../fixtures/extensions/limits.nnb".as_ref(), &options).unwrap(),
        Detail::Full,
    );
    assert_eq!(print(&parse(&text).unwrap(), Detail::Full), text);
}

#[test]
fn files_from_windows_read_the_same() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("saved by é");
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["probe.nnb", "probe.toml", "probe.rs"] {
        let text = std::fs::read_to_string(format!("../../fixtures/extensions/{name}")).unwrap();
        std::fs::write(
            folder.join(name),
            format!("\u{feff}{}", text.trim_end().replace('\n', " \r\n")),
        )
        .unwrap();
    }
    let [clean, saved] = ["../../fixtures/extensions".as_ref(), folder.as_path()].map(|folder| {
        let mut options = Options::default();
        options.extensions = vec![folder.join("probe.toml")];
        print(
            &import::read(&folder.join("probe.nnb"), &options).unwrap(),
            Detail::Full,
        )
    });
    assert_eq!(saved, clean);
}

#[test]
fn an_extension_takes_precedence_over_a_built_in_operator() {
    let manifest = r#"version = 1
        name = "org.nnbake.own"
        rust = "own.rs"

        [[operator]]
        number = 0
        name = "OWN"
        aliases = ["MaxUnpooling2D", "Shrink"]
        inputs = [{ name = "x" }]
        outputs = [{ name = "y", shape_like = "x" }]
        options = [{ name = "bias", type = "f32", default = 0 }, { name = "lambd", type = "f32", default = 0 }]

        [[operator.kernel]]
        types = { x = "f32", y = "f32" }
        function = "own"
        arguments = ["x", "y"]"#;
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("own.toml"), manifest).unwrap();
    std::fs::write(folder.path().join("own.rs"), "").unwrap();
    let mut options = Options::default();
    options.extensions = vec![folder.path().join("own.toml")];

    let floats = || Tensor::new(Element::F32, &[4]);
    let tflite = Model::passing(floats()).then(Operator::custom("MaxUnpooling2D", &[]), floats());
    let onnx = include_bytes!("../../../../fixtures/onnx/scalar_functions/model.onnx");
    for file in [&tflite.to_bytes()[..], onnx] {
        let graph = import::import(file, &options).unwrap();
        assert!(
            graph
                .node_ids()
                .any(|id| graph.node(id).op.name() == "extension")
        );
    }
}
