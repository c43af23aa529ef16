//! What a real runtime gave for a model. `fixtures/README.md` describes the files.

use std::fs;
use std::path::Path;

use nnbake_compiler::ir::Graph;
use nnbake_compiler::{Options, eval};
use nnbake_runtime::RawModel;
use serde_json::Value;

use crate::models::{graph, total_macs};
use crate::running::{on_every_level, run, to_tensors};
use crate::{Tensors, Tolerance};

/// The evaluator takes seconds for a model of this many multiply-accumulates.
const MAX_EVALUATED_MACS: u64 = 20_000_000;

/// The inputs and outputs that are stored beside a model.
pub struct Recording {
    /// What the model's `case.json` allows.
    pub tolerance: Tolerance,
    /// Whether its tier is `core`.
    pub is_core: bool,
    /// Inputs and their outputs, for consecutive runs.
    pub cases: Vec<(Tensors, Tensors)>,
}

impl Recording {
    /// From the files in the folder of `model`.
    pub fn beside(model: &Path, graph: &Graph) -> Self {
        let info = case_json(model);
        let folder = model.parent().unwrap();
        let micro = folder.join("tflite_micro");
        let output_folder = if micro.is_dir() { &micro } else { folder };

        let count = info["cases"].as_u64().unwrap();
        assert!(count > 0, "{} has no cases", folder.display());
        let case = |case| {
            let inputs = read_tensors(folder, &format!("case{case}.in"), graph.inputs().len());
            let outputs = read_tensors(
                output_folder,
                &format!("case{case}.out"),
                graph.outputs().len(),
            );
            (inputs, outputs)
        };
        Self {
            tolerance: Tolerance {
                steps: info["tolerance_lsb"].as_f64().unwrap_or(0.0),
                relative: float_tolerance(&info),
            },
            is_core: is_core(model),
            cases: (0..count).map(case).collect(),
        }
    }
}

/// Whether there is a [`Recording`] beside a model.
pub fn is_recorded(model: &Path) -> bool {
    model.with_file_name("case.json").exists()
}

pub(crate) fn is_core(model: &Path) -> bool {
    is_recorded(model) && case_json(model)["tier"] == "core"
}

fn case_json(model: &Path) -> Value {
    let json = fs::read(model.with_file_name("case.json")).unwrap();
    serde_json::from_slice(&json).unwrap()
}

fn read_tensors(folder: &Path, prefix: &str, count: usize) -> Tensors {
    let read = |index| fs::read(folder.join(format!("{prefix}{index}.bin"))).unwrap();
    (0..count).map(read).collect()
}

/// The default options. An ONNX model may leave its input shapes open, so it gets the recorded
/// ones.
pub fn recorded_options(model: &Path) -> Options {
    let mut options = Options::default();
    if model.extension() == Some("onnx".as_ref()) {
        let info = case_json(model);
        let inputs = info["inputs"].as_array().unwrap();
        let shape = |input: &Value| serde_json::from_value(input["shape"].clone()).unwrap();
        options.set_input_shapes(&Vec::from_iter(inputs.iter().map(shape)));
    }
    options
}

/// The contract's relative tolerance, or a wider one for a model that amplifies rounding errors.
fn float_tolerance(info: &Value) -> f64 {
    // Such as "int8*int8": the types of a layer's input and weights.
    let mut layer_types = Vec::new();
    for operator in ["CONV_2D", "FULLY_CONNECTED"] {
        if let Some(counts) = info["ops"][operator].as_object() {
            layer_types.extend(counts.keys().map(String::as_str));
        }
    }
    // A hybrid layer may round an activation the other way.
    if layer_types.contains(&"float32*int8") {
        return 1e-2;
    }
    let mut tolerance = Tolerance::CONTRACT.relative;
    let has_float_layer = layer_types.iter().any(|types| types.starts_with("float32"));
    if !layer_types.is_empty() && !has_float_layer {
        return tolerance;
    }
    // Allow twice the distance between the oracle and its own faster kernels.
    if let Some(by_runtime) = info["deviation"].as_object() {
        let deviations = by_runtime.values().filter_map(Value::as_array).flatten();
        for deviation in deviations.filter_map(Value::as_f64) {
            tolerance = tolerance.max(2.0 * deviation);
        }
    }
    tolerance
}

/// Checks the evaluator, and the generated code on every instruction set, against a model's
/// [`Recording`].
pub fn check_recorded(path: &Path, model: &mut dyn RawModel) {
    let graph = graph(path);
    let Recording {
        tolerance, cases, ..
    } = Recording::beside(path, &graph);
    let path = path.display();

    if total_macs(&graph) < MAX_EVALUATED_MACS {
        let mut state = Vec::new();
        for (case, (inputs, expected)) in cases.iter().enumerate() {
            let found = to_tensors(&eval::evaluate_next(&graph, inputs, &mut state).unwrap());
            let what = format!("{path}, case {case}, evaluator");
            tolerance.check(&graph, &found, expected, &what);
        }
    }
    on_every_level(|level| {
        model.reset();
        for (case, (inputs, expected)) in cases.iter().enumerate() {
            let what = format!("{path}, case {case}, {level:?}");
            tolerance.check(&graph, &run(model, inputs), expected, &what);
        }
    });
}
