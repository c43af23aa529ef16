//! The commands on models whose sizes arrive at run time.

mod program;

use std::fs;
use std::path::Path;

use npyz::{AutoSerialize, NpyFile, WriteOptions, WriterBuilder};
use program::{fixture, refuses, succeeds};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Multiplies each row of `x` by its own gain, and gives that and its product with a matrix.
const ROWS: &str = r#"nnb 1
range name="tokens" sizes=[1,8]
%x: f32[{tokens},2] = input
%gains: f32[{tokens},1] = input
%weights: f32[3,2] = const values=[1, 0, 0, 1, 1, 1]
%bias: f32[3] = const values=[0, 0, 100]
%scaled: f32[{tokens},2] = map %x, %gains { x0 * x1 }
%y: f32[{tokens},3] = matmul %scaled, %weights, %bias
output %y
output %scaled
"#;

/// Gives twice all the rows that it has had, of which it can keep 6.
const HISTORY: &str = r#"nnb 1
range name="tokens" sizes=[1,4]
range name="past" sizes=[0,6]
require margin={6-past-tokens} name="past" reason="the state is full"
%x: f32[{tokens},2] = input
%past: f32[{past},2] = state values=[0]
%all: f32[{past+tokens},2] = concat %past, %x axis=0
%y: f32[{past+tokens},2] = map %all { x0 * 2.0 }
store %all
output %y
"#;

#[test]
fn a_growing_state_needs_a_limit() {
    let unlimited = HISTORY.replace("require", "# require");
    let error =
        nnbake_compiler::import::import(unlimited.as_bytes(), &Default::default()).unwrap_err();
    assert!(error.to_string().contains("needs a `require`"), "{error}");
}

fn folder_with(model: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("model.nnb"), model).unwrap();
    folder
}

fn write_npy<T: AutoSerialize + Copy>(folder: &Path, name: &str, shape: &[u64], elements: &[T]) {
    let file = fs::File::create(folder.join(name)).unwrap();
    let options = WriteOptions::new().default_dtype().shape(shape);
    let mut writer = options.writer(file).begin_nd().unwrap();
    writer.extend(elements.iter().copied()).unwrap();
    writer.finish().unwrap();
}

fn write_ones(folder: &Path, name: &str, shape: &[u64]) {
    let count: u64 = shape.iter().product();
    write_npy(folder, name, shape, &vec![1.0_f32; count as usize]);
}

fn read_npy(path: &Path) -> (Vec<u64>, Vec<f32>) {
    let file = NpyFile::new(fs::File::open(path).unwrap()).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn printed(folder: &Path, line: &str) -> String {
    succeeds(folder, &words(line)).stdout
}

fn printed_json(folder: &Path, line: &str) -> Value {
    serde_json::from_str(&printed(folder, line)).unwrap()
}

#[test]
fn run_takes_its_sizes_from_arrays_and_writes_the_true_shapes() {
    let folder = folder_with(ROWS);
    let here = folder.path();
    for tokens in [1, 3, 8] {
        let rows = || (0..tokens).map(|row| row as f32);
        let x = Vec::from_iter(rows().flat_map(|row| [row, 1.0]));
        write_npy(here, "x.npy", &[tokens, 2], &x);
        write_npy(here, "gains.npy", &[tokens, 1], &Vec::from_iter(rows()));
        let y = rows().flat_map(|row| [row * row, row, row * row + row + 100.0]);
        let expected = (vec![tokens, 3], y.collect());
        for device in ["cpu", "reference"] {
            let line = format!("run model.nnb --input x.npy gains.npy --device {device}");
            printed(here, &format!("{line} --out {device} --npy"));
            assert_eq!(read_npy(&here.join(device).join("output0.npy")), expected);
            let heading = format!("output 1 \"scaled\": f32[{tokens},2]");
            assert!(printed(here, &line).contains(&heading));
        }
    }
}

#[test]
fn raw_bytes_need_an_array_that_gives_their_size() {
    let folder = folder_with(ROWS);
    let here = folder.path();
    write_ones(here, "x.npy", &[2, 2]);
    fs::write(here.join("x.bin"), [0; 64]).unwrap();
    fs::write(here.join("gains.bin"), bytemuck::bytes_of(&[2.0_f32, 3.0])).unwrap();
    let run = "run model.nnb --device reference --input";
    let values = printed(here, &format!("{run} x.npy gains.bin"));
    assert!(values.contains("[2.0, 2.0, 3.0, 3.0]"), "{values}");
    let open = "the inputs leave the dimension \"tokens\" open";
    refuses(here, &words(&format!("{run} x.bin gains.bin")), open);
    let too_long = "expected the 8 bytes of f32[2,1], found 64";
    refuses(here, &words(&format!("{run} x.npy x.bin")), too_long);
}

#[test]
fn shapes_that_disagree_or_are_out_of_range_are_refused() {
    let folder = folder_with(ROWS);
    let here = folder.path();
    write_ones(here, "gains.npy", &[3, 1]);
    for (shape, complaint) in [
        (
            &[9, 2][..],
            "x.npy, for input \"x\": expected f32[{tokens},2] with \"tokens\" in 1..=8, found the shape [9, 2]",
        ),
        (&[0, 2], "in 1..=8, found the shape [0, 2]"),
        (&[2, 3], "expected f32[{tokens},2], found the shape [2, 3]"),
        (&[], "expected f32[{tokens},2], found the shape []"),
        (
            &[4, 2],
            "gains.npy, for input \"gains\": expected f32[{tokens},1], which the other axes make f32[4,1]",
        ),
    ] {
        write_ones(here, "x.npy", shape);
        for command in ["run", "bench", "verify"] {
            let line = format!("{command} model.nnb --input x.npy gains.npy");
            refuses(here, &words(&line), complaint);
        }
    }
}

#[test]
fn bench_counts_the_products_of_the_sizes_that_it_times() {
    let folder = folder_with(ROWS);
    let here = folder.path();
    write_ones(here, "x.npy", &[3, 2]);
    write_ones(here, "gains.npy", &[3, 1]);
    for (inputs, tokens) in [("", 8), (" --input x.npy gains.npy", 3)] {
        let report = printed_json(
            here,
            &format!("bench model.nnb --duration 1 --json{inputs}"),
        );
        let layers = report["layers"].as_array().unwrap().iter();
        let macs: u64 = layers.map(|layer| layer["macs"].as_u64().unwrap()).sum();
        assert_eq!(macs, 6 * tokens);
        assert_eq!(report["dimensions"], json!({ "tokens": tokens }));
    }
}

#[test]
fn inspect_shows_the_ranges() {
    let folder = folder_with(HISTORY);
    let here = folder.path();
    let table = printed(here, "inspect model.nnb --html page.html");
    for line in [
        "input  \"x\": f32[{tokens},2]",
        "range  \"tokens\": 1..=4\n",
        "range  \"past\": 0..=6, and a run grows it to tokens + past",
        "note: the MACs and the RAM are those of the greatest sizes",
    ] {
        assert!(table.contains(line), "{line}\n{table}");
    }
    let page = fs::read_to_string(here.join("page.html")).unwrap();
    assert!(page.contains("Range <code>tokens</code>") && page.contains("greatest sizes"));

    let report = printed_json(here, "inspect model.nnb --json");
    let past = json!({
        "name": "past", "least": 0, "greatest": 6, "step": 1, "grows": true, "measured": false,
    });
    assert_eq!(report["ranges"][1], past);
    assert_eq!(report["inputs"][0]["shape"], json!([4, 2]));
    assert_eq!(report["inputs"][0]["sizes"], json!(["tokens", 2]));
}

#[test]
fn a_growing_state_starts_empty_and_never_fills_up() {
    let folder = folder_with(HISTORY);
    let here = folder.path();
    write_ones(here, "three.npy", &[3, 2]);
    write_ones(here, "four.npy", &[4, 2]);
    assert!(printed(here, "run model.nnb --input three.npy").contains("f32[3,2]"));

    let table = printed(here, "bench model.nnb --duration 5");
    let heading = "dimensions: \"tokens\" = 4, from an empty state\n";
    assert!(table.starts_with(heading), "{table}");

    let twice = "on the CPU in the second run is";
    for inputs in ["--input three.npy", "--seed 1", "--seed 2", "--seed 3"] {
        let report = printed(here, &format!("verify model.nnb {inputs}"));
        assert!(report.contains(twice), "{report}");
    }
    let report = printed(here, "verify model.nnb --input four.npy");
    assert!(
        report.contains("no second run") && !report.contains(twice),
        "{report}"
    );
}

#[test]
fn a_compiled_graph_keeps_its_ranges() {
    let folder = folder_with(ROWS);
    let here = folder.path();
    printed(here, "compile model.nnb --out out --emit rust,ir");
    let code = fs::read_to_string(here.join("out/src/lib.rs")).unwrap();
    assert!(code.contains("pub struct Dimensions"));
    write_ones(here, "x.npy", &[2, 2]);
    write_ones(here, "gains.npy", &[2, 1]);
    let values = printed(
        here,
        "run out/model.nnb --device reference --input x.npy gains.npy",
    );
    assert!(
        values.contains("[1.0, 1.0, 102.0, 1.0, 1.0, 102.0]"),
        "{values}"
    );
}

#[test]
fn a_slice_that_is_empty_only_at_the_greatest_size_is_refused() {
    let model = fixture("../ports/vanishing_slice.onnx");
    let arguments = ["inspect", &model, "--dimensions", "length=1..=10"];
    refuses(Path::new("."), &arguments, "may shrink as its ranges grow");
}

#[test]
fn the_gpu_takes_ranges_but_a_manifest_does_not() {
    let folder = folder_with(ROWS);
    let here = folder.path();
    write_ones(here, "x.npy", &[2, 2]);
    write_ones(here, "gains.npy", &[2, 1]);
    let line = "compile model.nnb --out out --emit wgsl";
    refuses(
        here,
        &words(line),
        "shaders alone cannot run this model: it has ranges",
    );
    let on_cpu = printed(here, "run model.nnb --device auto --input x.npy gains.npy");
    assert!(on_cpu.contains("f32[2,3]"), "{on_cpu}");

    let Some(_) = nnbake_gpu_tests::device() else {
        return;
    };
    let on_gpu = printed(here, "run model.nnb --device gpu --input x.npy gains.npy");
    assert_eq!(on_gpu, on_cpu);
    let report = printed(here, "verify model.nnb --gpu");
    assert!(report.contains("GPU: all 2 layers"), "{report}");
}

#[test]
fn verify_checks_a_padded_convolution_below_its_greatest_size() {
    let folder = folder_with(
        r#"nnb 1
        range name="height" sizes=[1,6]
        range name="width" sizes=[1,9]
        %x: f32[1,{height},{width},1] = input
        %weights: f32[1,3,3,1] = const values=[1, 2, 3, 4, 5, 6, 7, 8, 9]
        %bias: f32[1] = const values=[0]
        %a: f32[1,{height},{width},1] = conv %x, %weights, %bias pad=[[1,1],[1,1]]
        %b: f32[1,{height},{width},1] = conv %a, %weights, %bias pad=[[1,1],[1,1]]
        output %b"#,
    );
    write_ones(folder.path(), "x.npy", &[3, 4, 1]);
    let report = printed(folder.path(), "verify model.nnb --input x.npy");
    assert!(
        report.contains("CPU: all ") && report.contains("on the CPU is equal"),
        "{report}"
    );
}

#[test]
fn verify_checks_a_transformer_at_the_sizes_of_its_inputs() {
    let folder = TempDir::new().unwrap();
    let here = folder.path();
    let model = fixture("../../examples/search/tiny/onnx/model.onnx");
    write_npy(here, "ids.npy", &[2, 3], &[2_i64, 7, 3, 2, 3, 0]);
    write_npy(here, "mask.npy", &[2, 3], &[1_i64, 1, 1, 1, 1, 0]);
    let options = "--dimensions batch_size=1..=4,sequence_length=1..=64 \
        --fixed-inputs token_type_ids=0 --input ids.npy mask.npy";
    let report = succeeds(here, &[vec!["verify", &model], words(options)].concat()).stdout;
    let heading = "dimensions: \"batch_size\" = 2, \"sequence_length\" = 3\nCPU: all ";
    assert!(report.starts_with(heading), "{report}");
    assert!(!report.contains("magnifies"), "{report}");
}

#[test]
fn a_size_that_the_data_decides_is_written_and_verified() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    write_npy(folder, "durations.npy", &[3], &[1_i64, 0, 2]);
    write_npy(folder, "noise.npy", &[1], &[0.5_f32]);
    let model = fixture("../ports/speech.onnx");
    let options = [
        "--dimensions=symbols=1..=8",
        "--output-capacities=64",
        "--input",
        "durations.npy",
        "noise.npy",
    ];
    let command = |words: &[&str]| succeeds(folder, &[words, &[&model], &options].concat()).stdout;

    for device in ["--device=cpu", "--device=reference"] {
        command(&["run", device, "--npy", "--out=."]);
        let written = NpyFile::new(fs::File::open(folder.join("output0.npy")).unwrap()).unwrap();
        assert_eq!(written.shape(), [1, 1, 12]);
    }
    assert!(command(&["verify"]).contains("in the second run"));
}
