//! Writes generated code into `OUT_DIR`.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{env, fs};

use nnbake_codegen::program::Program;
use nnbake_codegen::target::Target;
use nnbake_codegen::{Builder, emit};
use nnbake_compiler::{Options, import};
use nnbake_synth::{Model, random_control, random_model};
use nnbake_test_support::{CORPUS, OWN, corpus_folders, is_in_zoo, own_folders, recorded_options};

use crate::{handmade, ranged, tied};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How many of the models to compile. rustc takes a minute over all of them.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// Few random models, and none of the zoo for a microcontroller.
    Sample,
    All,
}

pub fn all() -> Result<()> {
    println!("cargo::rerun-if-env-changed=NNBAKE_ALL_MODELS");
    let coverage = match env::var_os("NNBAKE_ALL_MODELS") {
        Some(_) => Coverage::All,
        None => Coverage::Sample,
    };
    handmade_models()?;
    random_models(coverage)?;
    control_models(coverage)?;
    tied_models()?;
    ranged::all(coverage)?;
    recorded_models(coverage)
}

fn handmade_models() -> Result<()> {
    Builder::new(save("odd_names", &handmade::odd_names())?).compile()?;
    Builder::new(save("lookups", &handmade::lookups())?).compile()?;

    let mut modules = String::new();
    for custom in handmade::custom_models() {
        let name = custom.name;
        Builder::new(save(name, &custom.model)?)
            .extensions(["../../fixtures/extensions/probe.toml"])
            .output_capacities(custom.output_capacities)
            .compile()?;
        writeln!(modules, "pub mod {name} {{ include!(\"{name}.rs\"); }}")?;
    }
    Ok(fs::write(out_file("custom.rs"), modules)?)
}

fn random_models(coverage: Coverage) -> Result<()> {
    let count = if coverage == Coverage::All { 150 } else { 30 };
    let compact_count = if coverage == Coverage::All { 80 } else { 15 };
    let mut models = Vec::new();
    for seed in 0..count {
        models.push(save(&format!("random_{seed}"), &random_model(seed))?);
    }
    compile_group("random", &models, for_this_machine)?;
    compile_group(
        "compact_random",
        &models[..compact_count],
        for_a_microcontroller,
    )
}

fn control_models(coverage: Coverage) -> Result<()> {
    let count = if coverage == Coverage::All { 60 } else { 10 };
    let mut models = Vec::new();
    for seed in 0..count {
        let text = random_control(seed);
        models.push(save_file(&format!("control_{seed}.nnb"), text.as_bytes())?);
    }
    let (first, second) = models.split_at(models.len() / 2);
    compile_group("control", first, for_this_machine)?;
    compile_group("compact_control", second, for_a_microcontroller)
}

fn tied_models() -> Result<()> {
    let mut models = Vec::new();
    for tied::Tied { name, text } in tied::models() {
        models.push(save_file(&format!("{name}.nnb"), text.as_bytes())?);
    }
    compile_group("tied", &models, for_this_machine)
}

fn recorded_models(coverage: Coverage) -> Result<()> {
    println!("cargo::rerun-if-env-changed=NNBAKE_CORPUS");
    for folder in own_folders().into_iter().chain(corpus_folders()) {
        println!("cargo::rerun-if-changed={}", folder.display());
    }
    println!("cargo::rustc-check-cfg=cfg(corpus)");
    if !corpus_folders().is_empty() {
        println!("cargo::rustc-cfg=corpus");
    }
    compile_group("own", &OWN, for_this_machine)?;
    let mut compact = OWN.clone();
    compact.retain(|model| coverage == Coverage::All || !is_in_zoo(model));
    compile_group("compact_own", &compact, for_a_microcontroller)?;
    compile_group("corpus", &CORPUS, for_this_machine)
}

pub fn out_file(name: &str) -> PathBuf {
    Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join(name)
}

/// Writes `NAME.tflite`, and returns its path.
pub fn save(name: &str, model: &Model) -> Result<PathBuf> {
    save_file(&format!("{name}.tflite"), &model.to_bytes())
}

fn save_file(name: &str, bytes: &[u8]) -> Result<PathBuf> {
    let path = out_file(name);
    // `Builder` has cargo watch this file, so a recent modification time would run this again.
    if !fs::read(&path).is_ok_and(|old| old == bytes) {
        fs::write(&path, bytes)?;
        let file = fs::File::options().write(true).open(&path)?;
        file.set_modified(UNIX_EPOCH)?;
    }
    Ok(path)
}

/// Writes `GROUP.rs`, which has a module for each model and lists them in `MODELS`.
pub fn compile_group(
    group: &str,
    models: &[PathBuf],
    compile: fn(model: &Path, name: &str) -> Result<()>,
) -> Result<()> {
    let mut modules = String::new();
    let mut list = String::new();
    for (index, model) in models.iter().enumerate() {
        let name = format!("{group}_{index}");
        compile(model, &name)?;
        writeln!(modules, "mod {name} {{ include!(\"{name}.rs\"); }}")?;
        writeln!(
            list,
            "Compiled {{ path: {model:?}, instantiate: || {name}::Model::boxed() }},"
        )?;
    }
    let code = format!(
        "use nnbake_test_support::Compiled;\n{modules}pub const MODELS: &[Compiled] = &[{list}];"
    );
    Ok(fs::write(out_file(&format!("{group}.rs")), code)?)
}

fn for_this_machine(model: &Path, name: &str) -> Result<()> {
    let mut builder = Builder::new(model).name(name);
    if let Some(shapes) = recorded_options(model).input_shapes {
        let shapes: Vec<_> = shapes.iter().map(Vec::as_slice).collect();
        builder = builder.input_shapes(&shapes);
    }
    Ok(builder.compile()?)
}

fn for_a_microcontroller(model: &Path, name: &str) -> Result<()> {
    write_module(
        &microcontroller_program(model, recorded_options(model))?,
        name,
    )
}

/// A Cortex-M0's kernels are plain Rust, so its code runs here once it names this architecture.
pub fn microcontroller_program(model: &Path, mut options: Options) -> Result<Program> {
    let host = Target::new(&options)?;
    options.target = Some("thumbv6m-none-eabi".to_owned());
    let mut program = Program::new(import::read(model, &options)?, &options)?;
    program.target.architecture = host.architecture;
    Ok(program)
}

/// Writes `NAME.rs` and its weights.
pub fn write_module(program: &Program, name: &str) -> Result<()> {
    let source = emit::module(program, &format!("{name}.weights"));
    for (file, bytes) in source.weights {
        fs::write(out_file(&file), bytes)?;
    }
    Ok(fs::write(out_file(&format!("{name}.rs")), source.code)?)
}
