//! Extensions: the graph, the generated call, and each way to be refused.

use std::fs;
use std::path::Path;

use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Detail, Graph, parse, print};
use nnbake_compiler::{Options, Result, import};
use nnbake_snapshot_tests::snapshot;
use nnbake_synth::{Element, Model, Operator, Quantization, Tensor};

const FIBONACCI: &str = "com.example.fibonacci";
const PROBE: &str = "../../fixtures/extensions/probe.toml";

fn load(bytes: &[u8], manifests: &[&Path], capacities: &[usize]) -> Result<Graph> {
    let mut options = Options::default();
    options.extensions = manifests.iter().map(|&path| path.to_owned()).collect();
    options.output_capacities = capacities.to_vec();
    import::import(bytes, &options)
}

fn fibonacci(n: Tensor, values: Tensor) -> Model {
    Model::passing(n).then(Operator::custom(FIBONACCI, &[]), values)
}

fn floats(shape: &[i32]) -> Tensor {
    Tensor::new(Element::F32, shape)
}

fn quantized(scale: f32, shape: &[i32]) -> Tensor {
    Tensor {
        quantization: Some(Quantization::per_tensor(scale, 10)),
        ..Tensor::new(Element::U64, shape)
    }
}

#[test]
fn an_open_output_as_graph_and_as_rust() {
    let model = fibonacci(Tensor::new(Element::I64, &[1]), quantized(0.5, &[-1]));
    let graph = load(&model.to_bytes(), &[], &[16]).unwrap();
    snapshot!("graph", print(&graph, Detail::Full));
    let module = emit::module(
        &Program::new(graph, &nnbake_snapshot_tests::options()).unwrap(),
        "model.weights",
    )
    .code;
    snapshot!("rust", module.split("mod com_example").next().unwrap());
}

/// The shape of the last output, with `input_shapes`.
fn resized(model: &Model, shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut options = Options::default();
    options.extensions = vec![PROBE.into(), "tests/shapeless.toml".into()];
    options.set_input_shapes(&Vec::from_iter(shapes.iter().map(|shape| shape.to_vec())));
    let graph = import::import(&model.to_bytes(), &options)?;
    Ok(graph.ty(graph.outputs().last().unwrap().1).shape.clone())
}

#[test]
fn a_declared_shape_holds_only_for_the_declared_inputs() {
    let start = || Model::passing(floats(&[1, 4])).then_add_zero(&[1, 4]);
    let extend = || Operator::custom("org.nnbake.probe::EXTEND", &[]);
    let ruled = start().then(extend(), floats(&[1, 5]));
    assert_eq!(resized(&ruled, &[&[3, 6]]), Ok(vec![3, 7]));
    let partly_open = start().then(
        extend(),
        Tensor {
            shape_signature: Some(vec![-1, 6]),
            ..floats(&[1, 6])
        },
    );

    let mut unruled = start().then(Operator::custom("Shapeless", &[]), floats(&[1, 2]));
    unruled.inputs.push(unruled.tensors.len() as i32);
    unruled.tensors.push(floats(&[1]));
    assert_eq!(
        resized(&unruled, &[&[1, 4], &[7]]),
        Ok(vec![1, 2]),
        "another input does not matter"
    );

    let errors = [
        resized(&unruled, &[&[3, 4], &[1]]),
        resized(&partly_open, &[&[1, 4]]),
    ];
    snapshot!(
        "outdated_shapes",
        errors
            .map(|outcome| outcome.unwrap_err().to_string())
            .join("\n\n")
    );
}

#[test]
fn text_takes_any_line_end_and_all_of_rusts_escapes() {
    let text = "%x: f16[3] = const values=[65519, -inf, 1] # c\n%y: f32[3] = map %x { x0 * -.5 }\n\
        output %y name=\"\\x41\\u{4_2}\\\n  C\"";
    let expected = "%x: f16[3] = const values=[65504.0,-inf,1.0]\n%y: f32[3] = map %x { x0 * -0.5 }\n\
        output %y name=\"ABC\"\n";
    for end in ["\n", "\r\n", "\r"] {
        assert_eq!(
            print(&parse(&text.replace('\n', end)).unwrap(), Detail::Full),
            expected,
            "{end:?}"
        );
    }
}

#[test]
fn the_walkthrough_shows_the_example() {
    let read = |path: &str| fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let manual = read("../../docs/extensions.md");
    let kernels = read("../../examples/mel/src/kernels.rs");
    let signature = &kernels[kernels.find("pub fn").unwrap()..kernels.find(" {\n").unwrap()];
    for part in [
        &read("../../examples/mel/extension.toml"),
        &read("../../examples/mel/model.nnb"),
        signature,
    ] {
        assert!(manual.contains(part), "{part}");
    }
}

#[test]
fn refused_tflite_files() {
    let plain = || fibonacci(floats(&[1]), floats(&[10]));
    let changed = |change: fn(&mut Model)| {
        let mut model = plain();
        change(&mut model);
        model
    };
    let constant = |n: f32| plain().with_constant_input(&n.to_le_bytes());
    let cases = [
        (
            "an i32 input",
            fibonacci(Tensor::new(Element::I32, &[1]), floats(&[10])),
        ),
        (
            "an i32 output",
            fibonacci(floats(&[1]), Tensor::new(Element::I32, &[10])),
        ),
        (
            "two inputs",
            changed(|model| model.operators[0].inputs.push(0)),
        ),
        (
            "two outputs",
            changed(|model| model.operators[0].outputs.push(0)),
        ),
        ("two floats", fibonacci(floats(&[2]), floats(&[10]))),
        (
            "two integers",
            fibonacci(Tensor::new(Element::I64, &[2]), floats(&[10])),
        ),
        ("a matrix", fibonacci(floats(&[1]), floats(&[2, 5]))),
        (
            "an open matrix",
            fibonacci(
                floats(&[1]),
                Tensor {
                    shape_signature: Some(vec![2, -1]),
                    ..floats(&[2, 1])
                },
            ),
        ),
        (
            "a zero scale",
            fibonacci(floats(&[1]), quantized(0.0, &[10])),
        ),
        (
            "no scale",
            fibonacci(floats(&[1]), Tensor::new(Element::U64, &[10])),
        ),
        ("a constant of another size", constant(9.0)),
        ("a constant below 1", constant(0.5)),
        ("no capacity", fibonacci(floats(&[1]), floats(&[-1]))),
        (
            "an open value that is read",
            fibonacci(floats(&[1]), floats(&[-1])).then_add_zero(&[-1]),
        ),
        (
            "an unknown number",
            changed(|model| model.operators[0].custom_code = Some(format!("{FIBONACCI}::1"))),
        ),
        (
            "an unknown operator",
            changed(|model| model.operators[0].custom_code = Some("Mfcc".to_owned())),
        ),
        (
            "damaged options",
            changed(|model| model.operators[0].custom_options = vec![1, 2, 3]),
        ),
    ];
    let message = |(what, model): (_, Model)| {
        format!(
            "# {what}\n{}",
            load(&model.to_bytes(), &[], &[]).unwrap_err()
        )
    };
    snapshot!(cases.map(message).join("\n\n"));
}

#[test]
fn refused_text() {
    let start = "nnb 1\n%n: com.example.fibonacci::INT64 = input\n%x: i8[1] q(0.5, 0) = input\n";
    let statements = [
        "%y: f32[3] = com.example.fibonacci::7 %n",
        "%y: com.example.fibonacci::2[3] = input",
        "%y: com.example.fibonacci::1(scale=-1, zero_point=0)[3] = input",
        "%y: com.example.fibonacci::1(scale=1, zero_point=0.5)[3] = input",
        "%y: com.example.fibonacci::INT64[3] = input",
        "%y: com.example.fibonacci::INT64 = reshape %n",
        "%y: f32[] = map %n { float(x0) }",
        "%y: f32[?] = input",
        "%y: f32[?] = com.example.fibonacci::0 %n\noutput %n",
        "%y: f32[3], %z: f32[3] = com.example.fibonacci::0 %n",
        "%y: f32[3] = com.example.fibonacci::0(start=2) %n",
        "%y: f32[3] = com.example.missing::0 %n",
        "%y: org.nnbake.probe::INT64 = input\n%z: f32[3] = com.example.fibonacci::0 %y",
        "%y: i64[] = input\n%z: f32[3] = com.example.fibonacci::0 %y",
        "%y: f32[] = const values=[9]\n%z: f32[3], %len: i32[] = com.example.fibonacci::0 %y",
        "%y: f32[?], %len: i32[] = com.example.fibonacci::0 %n",
        "%y: org.nnbake.probe::RGB[2] = const values=[1, 2]",
        "%y: f32[2,2] = input\n%z: f32[2,2] = org.nnbake.probe::EXTEND %y",
        "%y: f32[2,2] = input\n%z: f32[?] = org.nnbake.probe::EXTEND(extra=-1) %y",
        "%y: f32[2] = input\n%z: f32[?] = org.nnbake.probe::EXTEND %y",
        "%y: f32[2] = input\n%z: f32[?] = org.nnbake.probe::DELAY(runs=0) %y",
        "%y: f32[2] = input\n%z: f32[?] = org.nnbake.probe::DELAY(runs=4000000000) %y",
        "%y: f32[2] = input\n%z: f32[2], %ring: f32[2] = org.nnbake.probe::DELAY %y, %y",
        "%y: f32[?] = org.nnbake.probe::DESCRIBE(gain=1, label=\"\", taps=[]) %x",
        "%y: f32[5] = org.nnbake.probe::DESCRIBE(gain=1, taps=[]) %x",
        "%y: f32[5] = org.nnbake.probe::DESCRIBE(gain=1, label=\"\",\n    taps=[0, -6]) %x",
    ];
    let message = |statement| {
        let error = load(
            format!("{start}{statement}").as_bytes(),
            &[PROBE.as_ref()],
            &[],
        )
        .unwrap_err();
        format!("{statement}\n{error}")
    };
    let version = load(b"nnb 2\n", &[], &[]).unwrap_err();
    snapshot!(format!(
        "{}\n\nnnb 2\n{version}",
        statements.map(message).join("\n\n")
    ));
}

#[test]
fn refused_manifests() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("manifests");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("probe.rs"), "").unwrap();
    let edits = [
        ("version = 1", "version = 2"),
        ("org.nnbake.probe", "probe"),
        ("org.nnbake.probe", "org..Probe"),
        ("org.nnbake.probe", FIBONACCI),
        ("probe.rs", "missing.rs"),
        ("number = 1", "number = 0"),
        ("size = 3", "bytes = 3"),
        ("default = 0", "default = 10"),
        ("\"Describe\"", "\"com.example.fibonacci\""),
        ("\"mirror\"", "\"mirror(); evil\""),
        ("\"pixels.bias\"", "\"pixels.gain\""),
        ("\"total\", \"scratch\"", "\"scratch\""),
        ("2 * pixels.elements", "2 / pixels.elements"),
        ("rows.shape[0]", "longer.elements"),
        ("runs * x.elements", "past.elements"),
        ("name = \"ring\"", "name = \"runs\""),
        ("\"ring\", \"position\"]", "\"ring\"]"),
        (
            "function = \"delay\"",
            "function = \"delay\"\nwgsl = \"probe.rs\"",
        ),
        (
            "\"longer\", shape",
            "\"longer\", shape_like = \"rows\", shape",
        ),
        ("\"longer\", shape", "\"longer\", rank = 3, shape"),
        ("\"longer\", shape", "\"longer\", counted = true, shape"),
        (
            "name = \"numbers\"",
            "name = \"numbers\", counted = true, rank = 2",
        ),
    ];
    let message = |(old, new): (&str, &str)| {
        let path = folder.join("probe.toml");
        fs::write(&path, fs::read_to_string(PROBE).unwrap().replace(old, new)).unwrap();
        let error = load(b"nnb 1\n", &[&path], &[]).unwrap_err().to_string();
        // The rest of such a message is the system's.
        let error = error
            .split_inclusive("cannot read the file")
            .next()
            .unwrap();
        format!(
            "{old} -> {new}\n{}",
            error.replace(path.to_str().unwrap(), "probe.toml")
        )
    };
    snapshot!(edits.map(message).join("\n\n"));
    let padded = format!("version = 1{}", " ".repeat(256 << 10));
    assert!(message(("version = 1", &padded)).ends_with("past the limit of 256 KiB"));
}
