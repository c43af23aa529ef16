//! Compiles models for ranges of sizes, and some of them for fixed sizes too.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use nnbake_codegen::program::Program;
use nnbake_compiler::{Options, import};
use nnbake_synth::random_model;
use nnbake_test_support::{
    RANGED_FIXTURES, RangedFixture, fixed_options, ranged_options, sizes_of_round,
};

use crate::compile::{
    Coverage, Result, compile_group, microcontroller_program, out_file, save, write_module,
};

pub fn all(coverage: Coverage) -> Result<()> {
    let fixtures = Vec::from_iter(RANGED_FIXTURES.iter().map(RangedFixture::path));
    compile_group("fixed", &fixtures, at_random_sizes)?;

    let count = if coverage == Coverage::All { 20 } else { 4 };
    let mut models = fixtures;
    models.extend(random_models(count)?);
    compile_ranged("ranged", &models, host_program)?;
    compile_ranged("compact_ranged", &models, microcontroller_program)
}

/// The first `count` random models whose operators all carry ranges.
fn random_models(count: usize) -> Result<Vec<PathBuf>> {
    let mut models = Vec::new();
    for seed in 0..count as u64 * 10 {
        let path = save(&format!("random_{seed}"), &random_model(seed))?;
        let graph = import::read(&path, &ranged_options(&path));
        if graph.is_ok_and(|graph| !graph.ranges.is_empty()) {
            models.push(path);
        }
        if models.len() == count {
            return Ok(models);
        }
    }
    Err("too few random models take ranges".into())
}

fn host_program(model: &Path, options: Options) -> Result<Program> {
    Ok(Program::new(import::read(model, &options)?, &options)?)
}

fn at_random_sizes(model: &Path, name: &str) -> Result<()> {
    let options = ranged_options(model);
    let sizes = sizes_of_round(&import::read(model, &options)?, 2);
    write_module(&host_program(model, fixed_options(&options, &sizes))?, name)
}

/// Writes `GROUP.rs`, which has a module for each model and lists them in `MODELS`.
fn compile_ranged(
    group: &str,
    models: &[PathBuf],
    program: fn(&Path, Options) -> Result<Program>,
) -> Result<()> {
    let mut modules = String::new();
    let mut list = String::new();
    for (index, model) in models.iter().enumerate() {
        let name = format!("{group}_{index}");
        let program = program(model, ranged_options(model));
        let mut program =
            program.map_err(|error| format!("{name}, {}: {error}", model.display()))?;
        // For `run_sized`, which has one signature for all models.
        program.is_profiled = true;
        write_module(&program, &name)?;
        writeln!(
            modules,
            "#[allow(dead_code)] mod {name} {{ include!(\"{name}.rs\"); }}"
        )?;
        writeln!(
            list,
            "CompiledRanged {{ path: {model:?}, instantiate: || {{
                let mut model = {name}::Model::boxed();
                Box::new(move |sizes, inputs, outputs| model.run_sized(sizes, inputs, outputs))
            }} }},"
        )?;
    }
    let code = format!(
        "use nnbake_test_support::CompiledRanged;\n{modules}pub const MODELS: &[CompiledRanged] = &[{list}];"
    );
    Ok(fs::write(out_file(&format!("{group}.rs")), code)?)
}
