//! Builds models into the program in `guest/`, runs that under an emulator, and compares its
//! outputs.

pub mod baseline;
pub mod helium;
mod image;
mod machines;
mod project;
mod tools;

use std::path::Path;

pub use image::{Costs, Image};
pub use machines::*;
use nnbake_compiler::ir::Graph;
use nnbake_compiler::{Options, import};
use nnbake_synth::random_model;
use nnbake_test_support::{Recording, Tensors, Tolerance, evaluate, graph, total_macs};
pub use project::digits_project;
pub use tools::*;

/// Emulators are slow, so a model with more multiply-accumulates runs only its first case.
const MAX_MACS_FOR_ALL_CASES: u64 = 200_000;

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
    /// A model with recorded outputs.
    pub fn recorded(model: &Path) -> Self {
        let folder_name = model.parent().and_then(Path::file_name).unwrap_or_default();
        let graph = graph(model);
        let mut recording = Recording::beside(model, &graph);
        if total_macs(&graph) > MAX_MACS_FOR_ALL_CASES {
            recording.cases.truncate(1);
        }
        Self {
            name: folder_name.display().to_string(),
            graph,
            recording,
        }
    }

    /// A model with the evaluator's outputs as its recording.
    pub fn evaluated(name: String, graph: Graph, inputs: Tensors) -> Self {
        let outputs = evaluate(&graph, &inputs);
        Self {
            name,
            graph,
            recording: Recording {
                tolerance: Tolerance::CONTRACT,
                is_core: true,
                cases: vec![(inputs, outputs)],
            },
        }
    }

    /// The random model of a seed.
    pub fn random(seed: u64) -> Self {
        let model = random_model(seed);
        let graph = import::import(&model.to_bytes(), &Options::default()).unwrap();
        Self::evaluated(format!("seed {seed}"), graph, model.random_inputs(0))
    }

    /// The size of its graph's constants.
    pub fn weight_bytes(&self) -> usize {
        let nodes = self.graph.schedule().into_iter();
        let constants = nodes.filter_map(|id| self.graph.constant(id.into()));
        constants.map(|data| data.bytes().len()).sum()
    }
}
