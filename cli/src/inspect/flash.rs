//! Measures the flash that a model takes with its code, by linking it for a microcontroller.

use anyhow::Result;
use nnbake_codegen::program::Program;

use crate::cache;

/// What is known of a model's flash besides its weights.
pub enum Flash {
    /// The code was not asked for, or is not for a microcontroller.
    WeightsOnly,
    /// The bytes of the code and the weights together.
    Linked(u64),
    /// Why the model could not be linked.
    NotLinked(String),
}

impl Flash {
    /// `triple` is the program's target, which is bare metal.
    pub fn measure(program: &mut Program, triple: &str) -> Self {
        match linked_bytes(program, triple) {
            Ok(bytes) => Self::Linked(bytes),
            Err(error) => Self::NotLinked(format!("{error:#}")),
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        match *self {
            Self::Linked(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn note(&self) -> Option<String> {
        match self {
            Self::NotLinked(reason) => Some(format!("the flash leaves out the code: {reason}")),
            _ => None,
        }
    }
}

fn linked_bytes(program: &mut Program, triple: &str) -> Result<u64> {
    cache::check_target(triple)?;
    // The weights count wherever the firmware keeps them.
    program.has_external_weights = false;
    program.weights_section = None;
    // Only then does a model with ranges have a method that takes bytes.
    program.is_profiled = program.graph.takes_sizes();
    Ok(cache::flash_image(program, triple)?.metadata()?.len())
}
