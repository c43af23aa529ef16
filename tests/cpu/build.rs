//! Compiles, through `Builder`, the models that seeds make and those in whole folders: the
//! project's own, and the ones of `NNBAKE_CORPUS`.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use nnbake_codegen::program::Program;
use nnbake_codegen::target::Target;
use nnbake_codegen::{Builder, emit};
use nnbake_compiler::import;
use nnbake_synth::{
    Element, LayerOptions, Model, Net, Operator, Quantization, Tensor, code, random_model,
};

#[path = "../support/src/options.rs"]
mod options;

use options::recorded_options;

/// The lints need only a sample.
const RANDOM_MODELS: u64 = if cfg!(clippy) { 20 } else { 150 };
const RANDOM_COMPACT_MODELS: usize = if cfg!(clippy) { 10 } else { 80 };

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let save = |name: &str, model: Model| -> Result<PathBuf> {
        let path = out.join(format!("{name}.tflite"));
        let bytes = model.to_bytes();
        // `Builder` has cargo watch this file, so touching it would rebuild forever.
        if !fs::read(&path).is_ok_and(|old| old == bytes) {
            fs::write(&path, bytes)?;
            fs::File::options()
                .write(true)
                .open(&path)?
                .set_modified(std::time::UNIX_EPOCH)?;
        }
        Ok(path)
    };
    Builder::new(save("odd_names", odd_names())?).compile()?;
    Builder::new(save("lookups", lookups())?).compile()?;
    let mut modules = String::new();
    for (name, model, capacities) in custom_models() {
        let builder =
            Builder::new(save(name, model)?).extensions(["../../fixtures/extensions/probe.toml"]);
        builder.output_capacities(capacities).compile()?;
        writeln!(modules, "pub mod {name} {{ include!(\"{name}.rs\"); }}")?;
    }
    fs::write(out.join("custom.rs"), modules)?;
    let random = (0..RANDOM_MODELS).map(|seed| save(&format!("random_{seed}"), random_model(seed)));
    let random = random.collect::<Result<Vec<_>>>()?;
    register(&out, "random", &random, for_this_machine)?;
    register(
        &out,
        "compact_random",
        &random[..RANDOM_COMPACT_MODELS],
        for_a_microcontroller,
    )?;
    println!("cargo::rerun-if-env-changed=NNBAKE_CORPUS");
    println!("cargo::rustc-check-cfg=cfg(corpus)");
    let corpus: Vec<_> = env::var_os("NNBAKE_CORPUS")
        .iter()
        .flat_map(env::split_paths)
        .collect();
    if !corpus.is_empty() {
        println!("cargo::rustc-cfg=corpus");
    }
    for (group, folders) in [
        (
            "own",
            ["models", "zoo", "onnx"]
                .map(|folder| Path::new("fixtures").join(folder))
                .to_vec(),
        ),
        ("corpus", corpus),
    ] {
        let models = models_in(&folders)?;
        register(&out, group, &models, for_this_machine)?;
        if group == "own" {
            let models = if cfg!(clippy) { &models[..10] } else { &models };
            register(&out, "compact_own", models, for_a_microcontroller)?;
        }
    }
    Ok(())
}

/// Writes `GROUP.rs`, which has a module for each model and lists them in `MODELS`.
fn register(
    out: &Path,
    group: &str,
    models: &[PathBuf],
    compile: fn(&Path, &Path, &str) -> Result<()>,
) -> Result<()> {
    let (mut modules, mut list) = (String::new(), String::new());
    for (index, model) in models.iter().enumerate() {
        let name = format!("{group}_{index}");
        compile(model, out, &name)?;
        writeln!(modules, "mod {name} {{ include!(\"{name}.rs\"); }}")?;
        writeln!(list, "({model:?}, || {name}::Model::boxed()),")?;
    }
    let code = format!("{modules}const MODELS: &[nnbake_test_support::Compiled] = &[{list}];");
    Ok(fs::write(out.join(format!("{group}.rs")), code)?)
}

fn for_this_machine(model: &Path, _: &Path, name: &str) -> Result<()> {
    let (builder, shapes) = (
        Builder::new(model).name(name),
        recorded_options(model).input_shapes,
    );
    let shapes: Option<Vec<_>> = shapes
        .as_ref()
        .map(|shapes| shapes.iter().map(Vec::as_slice).collect());
    Ok(if let Some(shapes) = shapes {
        builder.input_shapes(&shapes)
    } else {
        builder
    }
    .compile()?)
}

/// Its kernels are plain Rust, so the code runs here once it claims this architecture.
fn for_a_microcontroller(model: &Path, out: &Path, name: &str) -> Result<()> {
    let mut options = recorded_options(model);
    let host = Target::new(&options)?;
    options.target = Some("thumbv6m-none-eabi".to_owned());
    let mut program = Program::new(import::read(model, &options)?, &options)?;
    program.target.architecture = host.architecture;
    fs::write(out.join(format!("{name}.weights")), &program.constants)?;
    Ok(fs::write(
        out.join(format!("{name}.rs")),
        emit::module(&program, &format!("{name}.weights")),
    )?)
}

/// Every `FOLDER/NAME/model.tflite` and `model.onnx`.
fn models_in(folders: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut models = Vec::new();
    for folder in folders {
        // Build scripts run in their package, but people think from the repository's root.
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../..")
            .join(folder);
        println!("cargo::rerun-if-changed={}", folder.display());
        for entry in
            fs::read_dir(&folder).map_err(|error| format!("{}: {error}", folder.display()))?
        {
            let folder = entry?.path();
            models.extend(
                ["model.tflite", "model.onnx"]
                    .map(|name| folder.join(name))
                    .into_iter()
                    .filter(|model| model.exists()),
            );
        }
    }
    models.sort();
    Ok(models)
}

/// Models with `CUSTOM` operators, each with a name and its `output_capacities`.
fn custom_models() -> [(&'static str, Model, &'static [usize]); 7] {
    let fibonacci =
        |model: Model, values| model.then(Operator::custom("com.example.fibonacci", &[]), values);
    let floats = |shape| Tensor::new(Element::F32, shape);
    let quantized = |element, shape, scale, zero_point| Tensor {
        quantization: Some(Quantization::per_tensor(scale, zero_point)),
        ..Tensor::new(element, shape)
    };
    let (integer, float) = (
        || Model::passing(Tensor::new(Element::I64, &[])),
        || Model::passing(floats(&[1])),
    );
    let constant = float().with_constant_input(&10_f32.to_le_bytes());

    let mut options = flexbuffers::Builder::default();
    let mut map = options.start_map();
    map.push("gain", 0.1_f32);
    map.push("flag", true);
    map.push("label", "\"); panic!(\"\n\\");
    map.push("taps", &[-5_i32, 9][..]);
    map.end_map();
    let describe = Operator::custom("Describe", options.view());
    [
        (
            "integer_to_quantized",
            fibonacci(integer(), quantized(Element::U64, &[10], 0.5, 10)),
            &[],
        ),
        (
            "float_to_quantized",
            fibonacci(float(), quantized(Element::U64, &[10], 0.5, 10)),
            &[],
        ),
        ("integer_to_float", fibonacci(integer(), floats(&[10])), &[]),
        (
            "between_additions",
            fibonacci(float().then_add_zero(&[1]), floats(&[10])).then_add_zero(&[10]),
            &[],
        ),
        (
            "inferred",
            fibonacci(constant.then_add_zero(&[1]), floats(&[])).then_add_zero(&[]),
            &[],
        ),
        (
            "open",
            fibonacci(
                float(),
                Tensor {
                    shape_signature: Some(vec![-1]),
                    ..floats(&[1])
                },
            ),
            &[4],
        ),
        (
            "options",
            Model::passing(quantized(Element::I8, &[1], 0.5, 3)).then(describe, floats(&[5])),
            &[],
        ),
    ]
}

/// Two rows of a table by `i64` indices, then one of those by its start.
fn lookups() -> Model {
    let (floats, integers) = (
        |shape| Tensor::new(Element::F32, shape),
        |shape| Tensor::new(Element::I32, shape),
    );
    let size = [1_i32, 2].map(i32::to_le_bytes);
    Model::passing(floats(&[3, 2]))
        .then_builtin(
            code::GATHER,
            &[(Tensor::new(Element::I64, &[2]), None)],
            floats(&[2, 2]),
        )
        .then_builtin(
            code::SLICE,
            &[
                (integers(&[2]), None),
                (integers(&[2]), Some(size.as_flattened())),
            ],
            floats(&[1, 2]),
        )
}

/// Six inputs and six outputs, under names that would break careless code.
fn odd_names() -> Model {
    let names = [
        "",
        "type",
        "a/b:0",
        "a/b:0",
        "\"); panic!(\"\n*/ ```\r\n/// [x] <b>\u{202e}\\",
        "self",
    ];
    let mut net = Net::new(0);
    let inputs = names.map(|_| net.input(Element::F32, &[1, 2]));
    let outputs = inputs.map(|input| net.fully_connected(input, 3, LayerOptions::default()));
    let mut model = net.finish(&outputs);
    for (id, name) in inputs
        .into_iter()
        .chain(outputs)
        .zip(names.into_iter().cycle())
    {
        model.tensors[id.index()].name = name.to_owned();
    }
    model
}
