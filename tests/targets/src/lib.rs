//! Builds models into the program in `guest/`, runs that under an emulator, and compares its outputs.

pub mod baseline;
mod machines;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

pub use machines::*;
use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_compiler::ir::Graph;
use nnbake_test_support::{Recording, graph};

/// A model, and what it has to give.
pub struct Sample {
    /// For messages.
    pub name: String,
    /// Before any pass.
    pub graph: Graph,
    /// The guest runs all of its cases, in order.
    pub recording: Recording,
}

impl Sample {
    /// A model with recorded outputs. Emulators are slow, so a heavy one keeps only its first case.
    pub fn recorded(model: &Path) -> Self {
        let (graph, name) = (
            graph(model),
            model.parent().and_then(Path::file_name).unwrap_or_default(),
        );
        let recording = Recording::beside(model, &graph);
        let mut sample = Self {
            name: name.display().to_string(),
            graph,
            recording,
        };
        sample.recording.cases.truncate(if sample.macs() > 200_000 {
            1
        } else {
            usize::MAX
        });
        sample
    }

    /// The multiply-accumulates of one run.
    pub fn macs(&self) -> u64 {
        self.graph
            .schedule()
            .into_iter()
            .map(|id| self.graph.macs(id))
            .sum()
    }
}

/// What the first run of a model took. Only a microcontroller counts instructions and stack.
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

/// Where builds go.
pub fn workshop() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/cross")
}

impl<'a> Image<'a> {
    /// Images for one machine need different names to exist at once.
    pub fn build(machine: &Machine, name: &str, samples: &'a [Sample]) -> Self {
        /// Cargo puts every image for a machine in the same file.
        static TURN: Mutex<()> = Mutex::new(());

        let folder = workshop().join(format!("{}-{}-{name}", machine.triple, machine.profile));
        fs::create_dir_all(&folder).unwrap();
        let save = |name: String, bytes: &[u8]| {
            fs::write(folder.join(&name), bytes)
                .map(|()| folder.join(name))
                .unwrap()
        };
        let mut options = Options::default();
        (options.target, options.target_features) =
            (Some(machine.triple.to_owned()), machine.features.to_owned());
        let mut runs = String::new();
        for (
            index,
            Sample {
                graph, recording, ..
            },
        ) in samples.iter().enumerate()
        {
            let (program, weights) = (
                Program::new(graph.clone(), &options).unwrap(),
                format!("{index}.weights"),
            );
            let code = save(
                format!("{index}.rs"),
                emit::module(&program, &weights).as_bytes(),
            );
            save(weights, &program.constants);
            let rooms = graph
                .outputs()
                .into_iter()
                .map(|(_, value)| format!("room!({}),", graph.ty(value).bytes()));
            write!(
                runs,
                "let outputs: &mut [&mut [u8]] = &mut [{}];\nrun!({code:?}, outputs",
                rooms.collect::<String>()
            )
            .unwrap();
            for (case, (inputs, _)) in recording.cases.iter().enumerate() {
                let files = inputs
                    .iter()
                    .enumerate()
                    .map(|(port, bytes)| save(format!("{index}.{case}.{port}"), bytes));
                write!(runs, ", {:?}", files.collect::<Vec<_>>()).unwrap();
            }
            runs += ");\n";
        }
        let models = save("models.rs".to_owned(), format!("{{ {runs} }}").as_bytes());

        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut cargo = rust_tool("cargo");
        cargo.args([
            "build",
            "--quiet",
            "--locked",
            "--target",
            machine.triple,
            "--profile",
            machine.profile,
        ]);
        cargo
            .env("CARGO_TARGET_DIR", workshop())
            .env("NNBAKE_MODELS", models);
        output(cargo.env("RUSTFLAGS", format!("-Dwarnings {}", machine.rustflags)));
        let built = workshop()
            .join(machine.triple)
            .join(machine.profile)
            .join("guest");
        let built = built.with_extension(if machine.triple.starts_with("wasm") {
            "wasm"
        } else {
            ""
        });
        fs::copy(built, folder.join("image")).unwrap();
        Self {
            samples,
            file: folder.join("image"),
        }
    }

    /// The command that runs it.
    pub fn command(&self, [before, after]: [&str; 2]) -> Command {
        // A core that is locked up would never end.
        let mut command = Command::new("timeout");
        command
            .arg("600")
            .args(before.split(' '))
            .arg(&self.file)
            .args(after.split_whitespace())
            .current_dir(guest());
        command
    }

    /// Runs it, and checks every output.
    pub fn check(&self, machine: &Machine) -> Vec<Costs> {
        let printed = output(&mut self.command(machine.runner));
        let mut lines = printed.lines();
        let check = |Sample {
                         name,
                         graph,
                         recording,
                     }: &Sample| {
            let what = format!("{name} on {} ({})", machine.triple, machine.profile);
            let case = |(_, expected): &(_, nnbake_test_support::Tensors)| {
                let words: Vec<_> = lines
                    .next()
                    .unwrap_or_else(|| panic!("{what} did not run"))
                    .split(' ')
                    .collect();
                let number = |digits: &str| usize::from_str_radix(digits, 16).unwrap();
                let mut bytes = (0..words[3].len())
                    .step_by(2)
                    .map(|at| number(&words[3][at..at + 2]) as u8);
                let found = expected
                    .iter()
                    .map(|output| bytes.by_ref().take(output.len()).collect())
                    .collect();
                recording.tolerance.check(graph, &found, expected, &what);
                Costs {
                    instructions: number(words[0]),
                    stack_bytes: number(words[1]),
                    model_bytes: number(words[2]),
                }
            };
            recording.cases.iter().map(case).collect::<Vec<_>>()[0]
        };
        self.samples.iter().map(check).collect()
    }

    /// Its code and constants, less the inputs that it carries.
    pub fn flash_bytes(&self) -> usize {
        let table = output(Command::new("size").arg(&self.file));
        let sizes = table
            .split_whitespace()
            .filter_map(|word| word.parse::<usize>().ok());
        let cases = self
            .samples
            .iter()
            .flat_map(|sample| &sample.recording.cases);
        sizes.take(2).sum::<usize>()
            - cases
                .flat_map(|(inputs, _)| inputs)
                .map(Vec::len)
                .sum::<usize>()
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
