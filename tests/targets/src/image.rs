//! Builds and runs the guest.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_codegen::weight_files::{FOLDER_VARIABLE, assembler_text};
use nnbake_compiler::Options;
use nnbake_test_support::Tensors;

use crate::{Machine, Sample, build_folder, guest, output, rust_tool};

/// What one run of a model took. Only a microcontroller counts instructions and stack.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Costs {
    pub instructions: usize,
    pub stack_bytes: usize,
    pub model_bytes: usize,
}

/// The guest with some models in it.
pub struct Image<'a> {
    samples: &'a [Sample],
    file: PathBuf,
}

impl<'a> Image<'a> {
    /// Images for one machine need different names to exist at once.
    pub fn build(machine: &Machine, name: &str, samples: &'a [Sample]) -> Self {
        let folder = build_folder().join(format!("{}-{}-{name}", machine.triple, machine.profile));
        fs::create_dir_all(&folder).unwrap();

        let mut options = Options::default();
        options.target = Some(machine.triple.to_owned());
        options.target_features = machine.features.to_owned();
        let mut statements = String::new();
        for (index, sample) in samples.iter().enumerate() {
            statements += &write_sample(&folder, index, sample, &options);
        }
        let models = save(&folder, "models.rs", format!("{{ {statements} }}"));

        let file = folder.join("image");
        build_guest(machine, &models, &file);
        Self { samples, file }
    }

    /// The command that runs it on `machine`.
    pub fn command(&self, machine: &Machine) -> Command {
        // A core that is locked up would never end.
        let mut command = Command::new("timeout");
        command
            .arg("600")
            .args(machine.emulator.split(' '))
            .arg(&self.file)
            .args(machine.guest_arguments.split_whitespace())
            .current_dir(guest());
        command
    }

    /// Runs it and checks every output. Returns the costs of each sample's first run.
    pub fn check(&self, machine: &Machine) -> Vec<Costs> {
        let printed = output(&mut self.command(machine));
        let mut lines = printed.lines();
        let mut first_costs = Vec::new();
        for Sample {
            name,
            graph,
            recording,
        } in self.samples
        {
            let what = format!("{name} on {} ({})", machine.triple, machine.profile);
            for (case, (_, expected)) in recording.cases.iter().enumerate() {
                let line = lines.next().unwrap_or_else(|| panic!("{what} did not run"));
                let (costs, found) = parse_run(line, expected);
                recording.tolerance.check(graph, &found, expected, &what);
                if case == 0 {
                    first_costs.push(costs);
                }
            }
        }
        first_costs
    }

    /// Its code and constants, less the inputs that it carries.
    pub fn flash_bytes(&self) -> usize {
        // The table's first two numbers are the sizes of the text and the data.
        let table = output(Command::new("size").arg(&self.file));
        let numbers = table
            .split_whitespace()
            .filter_map(|word| word.parse::<usize>().ok());
        let total: usize = numbers.take(2).sum();

        let cases = self
            .samples
            .iter()
            .flat_map(|sample| &sample.recording.cases);
        let input_bytes: usize = cases.flat_map(|(inputs, _)| inputs).map(Vec::len).sum();
        total - input_bytes
    }

    /// The names of its functions and statics.
    pub fn symbols(&self) -> String {
        output(
            Command::new("nm")
                .args(["--demangle", "--just-symbols"])
                .arg(&self.file),
        )
    }
}

fn save(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, contents).unwrap();
    path
}

/// Writes a sample's code, weights and inputs. Returns the guest's statements that run it.
fn write_sample(folder: &Path, index: usize, sample: &Sample, options: &Options) -> String {
    let program = Program::new(sample.graph.clone(), options).unwrap();
    let source = emit::module(&program, &format!("{index}.weights"));
    for (name, bytes) in source.weights {
        save(folder, &name, bytes);
    }
    let code = save(folder, &format!("{index}.rs"), source.code);

    let mut buffers = String::new();
    for (_, value) in sample.graph.outputs() {
        buffers += &format!("buffer!({}),", sample.graph.ty(value).bytes());
    }
    let mut cases = String::new();
    for (case, (inputs, _)) in sample.recording.cases.iter().enumerate() {
        let mut files = Vec::new();
        for (input, bytes) in inputs.iter().enumerate() {
            files.push(save(folder, &format!("{index}.{case}.{input}"), bytes));
        }
        cases += &format!(", {files:?}");
    }
    format!("let outputs: &mut [&mut [u8]] = &mut [{buffers}];\nrun!({code:?}, outputs{cases});\n")
}

/// Builds the guest around the statements in the file `models`, and copies it to `destination`.
fn build_guest(machine: &Machine, models: &Path, destination: &Path) {
    // Cargo puts every image for a machine in the same file.
    static CARGO: Mutex<()> = Mutex::new(());
    let _lock = CARGO.lock().unwrap_or_else(PoisonError::into_inner);
    output(
        rust_tool("cargo")
            .args(["build", "--quiet", "--locked"])
            .args(["--target", machine.triple, "--profile", machine.profile])
            .env("CARGO_TARGET_DIR", build_folder())
            .env(
                FOLDER_VARIABLE,
                assembler_text(&models.with_file_name("").to_string_lossy()),
            )
            .env("NNBAKE_MODELS", models)
            .env("RUSTFLAGS", format!("-Dwarnings {}", machine.rustflags)),
    );
    let name = if machine.triple.starts_with("wasm") {
        "guest.wasm"
    } else {
        "guest"
    };
    let built = build_folder()
        .join(machine.triple)
        .join(machine.profile)
        .join(name);
    fs::copy(built, destination).unwrap();
}

/// Reads the guest's line for one run, and cuts its outputs to the lengths of the `expected` ones.
fn parse_run(line: &str, expected: &Tensors) -> (Costs, Tensors) {
    let words: Vec<_> = line.split(' ').collect();
    let [instructions, stack_bytes, model_bytes, outputs] = words[..] else {
        panic!("the guest printed {line:?}")
    };
    let hexadecimal = |digits: &str| usize::from_str_radix(digits, 16).unwrap();
    let costs = Costs {
        instructions: hexadecimal(instructions),
        stack_bytes: hexadecimal(stack_bytes),
        model_bytes: hexadecimal(model_bytes),
    };
    let starts = (0..outputs.len()).step_by(2);
    let mut bytes = starts.map(|start| hexadecimal(&outputs[start..start + 2]) as u8);
    let next_output = |expected: &Vec<u8>| bytes.by_ref().take(expected.len()).collect();
    (costs, expected.iter().map(next_output).collect())
}
