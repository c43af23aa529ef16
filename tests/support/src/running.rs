//! Runs generated code and the evaluator.

use std::sync::{Mutex, PoisonError};

use nnbake_compiler::eval;
use nnbake_compiler::ir::{Data, Graph};
use nnbake_runtime::RawModel;
use nnbake_runtime::simd::Level;

use crate::Tensors;

/// A model that a build script has compiled.
pub struct Compiled {
    /// The file that it came from.
    pub path: &'static str,
    /// Calls its `Model::boxed`.
    pub instantiate: fn() -> Box<dyn RawModel>,
}

/// What the evaluator gives.
pub fn evaluate(graph: &Graph, inputs: &Tensors) -> Tensors {
    to_tensors(&eval::evaluate(graph, inputs).unwrap())
}

pub(crate) fn to_tensors(outputs: &[Data]) -> Tensors {
    outputs
        .iter()
        .map(|output| output.bytes().to_vec())
        .collect()
}

/// What generated code gives, with every input at an odd address.
pub fn run(model: &mut dyn RawModel, inputs: &Tensors) -> Tensors {
    const JUNK: u8 = 0xA5;

    let shifted: Tensors = inputs
        .iter()
        .map(|input| [&[0], &input[..]].concat())
        .collect();
    let inputs: Vec<_> = shifted.iter().map(|input| &input[1..]).collect();
    let mut outputs: Tensors = model
        .outputs()
        .iter()
        .map(|info| vec![JUNK; info.byte_len()])
        .collect();
    let mut slices: Vec<_> = outputs.iter_mut().map(Vec::as_mut_slice).collect();
    model.run_raw(&inputs, &mut slices).unwrap();
    outputs
}

/// Calls `test` under each instruction set that this CPU has.
pub fn on_every_level(mut test: impl FnMut(Level)) {
    // The ceiling is shared by all threads.
    static CEILING: Mutex<()> = Mutex::new(());
    let _lock = CEILING.lock().unwrap_or_else(PoisonError::into_inner);
    for level in Level::available() {
        level.set_as_ceiling();
        test(level);
    }
}
