//! What the tests of generated code share.

mod options;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use nnbake_compiler::ir::{Data, ElementType, Graph};
use nnbake_compiler::{eval, import};
use nnbake_runtime::RawModel;
use nnbake_runtime::simd::Level;

/// The path of a model, and a way to make what it was compiled into.
pub type Compiled = (&'static str, fn() -> Box<dyn RawModel>);

/// The bytes of each input or output.
pub type Tensors = Vec<Vec<u8>>;

/// The models in `fixtures/models`, `fixtures/onnx` and `fixtures/zoo`.
pub static OWN: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    models_in(["models", "onnx", "zoo"].map(|name| Path::new("fixtures").join(name)))
});

/// The models of `NNBAKE_CORPUS`.
pub static CORPUS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    models_in(
        std::env::var_os("NNBAKE_CORPUS")
            .iter()
            .flat_map(std::env::split_paths),
    )
});

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

fn models_in(folders: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut models = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(repository().join(folder)).unwrap() {
            let folder = entry.unwrap().path();
            models.extend(["model.tflite", "model.onnx"].map(|name| folder.join(name)));
        }
    }
    models.retain(|model| model.exists());
    models.sort();
    models
}

/// Those of its models whose tier is `core`, then the others.
pub fn corpus_by_tier() -> (Vec<PathBuf>, Vec<PathBuf>) {
    CORPUS.iter().cloned().partition(|path| {
        let json = fs::read(Path::new(path).with_file_name("case.json")).unwrap_or_default();
        serde_json::from_slice::<serde_json::Value>(&json).is_ok_and(|info| info["tier"] == "core")
    })
}

/// A target whose kernels are plain Rust, so that they run here too.
pub const PLAIN_MICROCONTROLLER: &str = "riscv32imc-unknown-none-elf";

/// Says that the running test is skipped, or fails it if `NNBAKE_NO_SKIPS` is set.
pub fn skip(why: impl std::fmt::Display) {
    assert!(
        std::env::var_os("NNBAKE_NO_SKIPS").is_none(),
        "NNBAKE_NO_SKIPS is set, but {why}"
    );
    let thread = std::thread::current();
    // Not `eprintln!`, which the harness hides for a test that passes.
    _ = writeln!(
        std::io::stderr(),
        "skipped {}: {why}",
        thread.name().unwrap_or("a test")
    );
}

/// The file of a model in `fixtures/models`.
pub fn fixture(name: &str) -> PathBuf {
    repository()
        .join("fixtures/models")
        .join(name)
        .join("model.tflite")
}

/// A model's graph, before any pass.
pub fn graph(model: impl AsRef<Path>) -> Graph {
    import::read(model.as_ref(), &options::recorded_options(model.as_ref())).unwrap()
}

/// What the evaluator gives.
pub fn evaluate(graph: &Graph, inputs: &Tensors) -> Tensors {
    eval::evaluate(graph, inputs)
        .unwrap()
        .iter()
        .map(|output| output.bytes().to_vec())
        .collect()
}

/// What generated code gives, with every input at an odd address.
pub fn run(model: &mut dyn RawModel, inputs: &Tensors) -> Tensors {
    let shifted: Tensors = inputs
        .iter()
        .map(|input| [&[0], &input[..]].concat())
        .collect();
    let inputs: Vec<_> = shifted.iter().map(|input| &input[1..]).collect();
    let mut outputs: Tensors = model
        .outputs()
        .iter()
        .map(|info| vec![0xA5; info.byte_len()])
        .collect();
    model
        .run_raw(
            &inputs,
            &mut outputs
                .iter_mut()
                .map(Vec::as_mut_slice)
                .collect::<Vec<_>>(),
        )
        .unwrap();
    outputs
}

/// Calls `test` under each instruction set that this CPU has.
pub fn on_every_level(mut test: impl FnMut(Level)) {
    // The ceiling is shared by all threads.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    for level in Level::available() {
        level.set_as_ceiling();
        test(level);
    }
}

/// How far outputs may be from the expected ones.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// For integers.
    pub steps: f64,
    /// For floats, as a share of the tensor's largest magnitude.
    pub relative: f64,
}

impl Tolerance {
    /// The numerical contract.
    pub const CONTRACT: Self = Self {
        steps: 0.0,
        relative: 1e-4,
    };

    /// Panics, naming `what`, unless each of the graph's outputs is close enough.
    #[track_caller]
    pub fn check(self, graph: &Graph, found: &Tensors, expected: &Tensors, what: &str) {
        assert_eq!(found.len(), graph.outputs().len(), "{what}");
        let mut faults = Vec::new();
        for (index, (name, value)) in graph.outputs().into_iter().enumerate() {
            let element = graph.ty(value).element;
            // An `f64` would hide the last bits.
            assert!(
                element != ElementType::I64 || found[index] == expected[index],
                "{what}: output {index} {name:?}"
            );
            let numbers = |bytes: &[u8]| -> Vec<f64> {
                Data::new(bytes)
                    .scalars(element)
                    .into_iter()
                    .map(f64::from)
                    .collect()
            };
            let (found, expected) = (numbers(&found[index]), numbers(&expected[index]));
            assert_eq!(found.len(), expected.len(), "{what}: output {index}");
            // A saturated result would hide every other.
            let ordinary = expected
                .iter()
                .map(|value| value.abs())
                .filter(|&size| size < f32::MAX.into());
            let largest = ordinary.fold(0.0, f64::max);
            let limit = if element == ElementType::F32 {
                self.relative * largest
            } else {
                self.steps
            };
            for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
                let is_same = found == expected || (found.is_nan() && expected.is_nan());
                if !is_same && !(found - expected).abs().le(&limit) {
                    faults.push(format!(
                        "output {index} {name:?}[{at}] is {found}, expected {expected}"
                    ));
                    break;
                }
            }
        }
        assert!(faults.is_empty(), "{what}: {}", faults.join("\n"));
    }
}

/// What a real runtime gave for a model. `README.md` describes the files.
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
        let folder = model.parent().unwrap();
        let info: serde_json::Value =
            serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        let steps = info["tolerance_lsb"].as_f64().unwrap_or(0.0);
        let tolerance = Tolerance {
            steps,
            relative: float_tolerance(&info),
        };
        let oracle = Some(folder.join("tflite_micro"))
            .filter(|micro| micro.is_dir())
            .unwrap_or(folder.to_owned());
        let case = |case| {
            let read = |folder: &Path, role, count| {
                (0..count)
                    .map(|i| fs::read(folder.join(format!("case{case}.{role}{i}.bin"))).unwrap())
                    .collect()
            };
            (
                read(folder, "in", graph.inputs().len()),
                read(&oracle, "out", graph.outputs().len()),
            )
        };
        Self {
            tolerance,
            is_core: info["tier"] == "core",
            cases: (0..info["cases"].as_u64().filter(|&cases| cases > 0).unwrap())
                .map(case)
                .collect(),
        }
    }
}

/// The contract's, unless the model amplifies rounding so much that the oracle's own faster kernels
/// come near it. A hybrid layer may round an activation the other way.
fn float_tolerance(info: &serde_json::Value) -> f64 {
    let layers = ["CONV_2D", "FULLY_CONNECTED"]
        .into_iter()
        .filter_map(|name| info["ops"][name].as_object());
    let kinds: Vec<_> = layers.flat_map(|kinds| kinds.keys()).collect();
    let is_integer = !kinds.is_empty() && !kinds.iter().any(|kind| kind.starts_with("float32"));
    if kinds.iter().any(|kind| *kind == "float32*int8") {
        return 1e-2;
    }
    let peers = info["deviation"]
        .as_object()
        .into_iter()
        .flat_map(|peers| peers.values())
        .filter(|_| !is_integer);
    let deviations = peers
        .filter_map(|peer| peer.as_array())
        .flatten()
        .filter_map(|it| it.as_f64());
    deviations.fold(Tolerance::CONTRACT.relative, |most, deviation| {
        most.max(2.0 * deviation)
    })
}

/// Checks the evaluator, and the generated code on every instruction set, against a model's [`Recording`].
pub fn check_recorded(path: &Path, model: &mut dyn RawModel) {
    /// The evaluator takes seconds for so many.
    const MANY_MACS: u64 = 20_000_000;

    let (graph, mut stored) = (graph(path), Vec::new());
    let (
        Recording {
            tolerance, cases, ..
        },
        what,
    ) = (Recording::beside(path, &graph), path.display());
    let macs: u64 = graph.schedule().into_iter().map(|id| graph.macs(id)).sum();
    for (case, (inputs, expected)) in cases.iter().enumerate().filter(|_| macs < MANY_MACS) {
        let found = eval::evaluate_next(&graph, inputs, &mut stored).unwrap();
        let found = found.iter().map(|output| output.bytes().to_vec()).collect();
        tolerance.check(
            &graph,
            &found,
            expected,
            &format!("{what}, case {case}, evaluator"),
        );
    }
    on_every_level(|level| {
        model.reset();
        for (case, (inputs, expected)) in cases.iter().enumerate() {
            tolerance.check(
                &graph,
                &run(model, inputs),
                expected,
                &format!("{what}, case {case}, {level:?}"),
            );
        }
    });
}

/// Goes on past a model that fails, so that one run shows them all.
pub fn check_each<T>(models: impl IntoIterator<Item = T>, check: impl Fn(T)) {
    let fails =
        |model| std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(model))).is_err();
    assert_eq!(
        models.into_iter().map(fails).filter(|&fails| fails).count(),
        0,
        "models failed"
    );
}
