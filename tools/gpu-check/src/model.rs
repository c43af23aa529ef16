//! A model file, with inputs and the evaluator's outputs for them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nnbake_compiler::eval::evaluate;
use nnbake_compiler::ir::{Data, ElementType, Graph, TensorType};
use nnbake_compiler::{Options, import};

use crate::cpu::CpuCode;
use crate::gap::Gap;

pub struct Model {
    pub path: PathBuf,
    pub graph: Graph,
    pub inputs: Vec<Vec<u8>>,
    /// `None` if the program was built without this model.
    pub cpu_code: Option<&'static CpuCode>,
    expected: Vec<Data>,
}

impl Model {
    /// The inputs are `case0.in0.bin` and so on beside the file, or else noise.
    pub fn read(path: &Path) -> Result<Self> {
        let graph = import::read(path, &Options::default())?;
        let mut random = fastrand::Rng::with_seed(0);
        let mut inputs = Vec::new();
        for (index, (_, value)) in graph.inputs().into_iter().enumerate() {
            let file = path.with_file_name(format!("case0.in{index}.bin"));
            inputs.push(if file.exists() {
                fs::read(file)?
            } else {
                noise(graph.ty(value), &mut random)
            });
        }
        let expected = evaluate(&graph, &inputs)?;
        Ok(Self {
            path: path.to_owned(),
            cpu_code: CpuCode::of(&fs::read(path)?),
            graph,
            inputs,
            expected,
        })
    }

    pub fn input_slices(&self) -> Vec<&[u8]> {
        self.inputs.iter().map(Vec::as_slice).collect()
    }

    /// A zeroed buffer for each output.
    pub fn empty_outputs(&self) -> Vec<Vec<u8>> {
        self.expected
            .iter()
            .map(|output| vec![0; output.bytes().len()])
            .collect()
    }

    /// How far the outputs of a first run are from the evaluator's.
    pub fn gap(&self, outputs: &[impl AsRef<[u8]>]) -> Gap {
        let mut gap = Gap::default();
        for (index, (_, value)) in self.graph.outputs().into_iter().enumerate() {
            gap.widen(
                &Data::new(outputs[index].as_ref()),
                &self.expected[index],
                self.graph.ty(value).element,
            );
        }
        gap
    }

    /// Whether `precision_loss_allowed` has weights or tensors to store as `f16`.
    pub fn has_floats(&self) -> bool {
        let mut results = self
            .graph
            .schedule()
            .into_iter()
            .flat_map(|id| self.graph.results(id));
        results.any(|value| self.graph.ty(value).element == ElementType::F32)
    }
}

/// Plain integers are mostly indices or truth values, for which only 0 is sure to be valid.
fn noise(ty: &TensorType, random: &mut fastrand::Rng) -> Vec<u8> {
    if ty.element == ElementType::F32 {
        (0..ty.count())
            .flat_map(|_| random.f32().to_le_bytes())
            .collect()
    } else if ty.quantization.is_some() && ty.element.size() < 4 {
        (0..ty.bytes()).map(|_| random.u8(..)).collect()
    } else {
        vec![0; ty.bytes()]
    }
}
