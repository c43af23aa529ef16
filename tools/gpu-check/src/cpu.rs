//! The generated code of the models that the program was built with.

use nnbake::RawModel;

use crate::shared::{Precision, fingerprint};

type Constructor = fn() -> Box<dyn RawModel + Send>;

pub struct CpuCode {
    fingerprint: u64,
    pub whole: Constructor,
    f32_stages: &'static [Constructor],
    f16_stages: &'static [Constructor],
}

impl CpuCode {
    pub fn of(file: &[u8]) -> Option<&'static Self> {
        let wanted = fingerprint(file);
        BUILT_IN.iter().find(|code| code.fingerprint == wanted)
    }

    /// The parts of the model that cannot run on the GPU.
    pub fn stages(&self, precision: Precision) -> &[Constructor] {
        match precision {
            Precision::F32 => self.f32_stages,
            Precision::F16 => self.f16_stages,
        }
    }
}

include!(concat!(env!("OUT_DIR"), "/built_in.rs"));
