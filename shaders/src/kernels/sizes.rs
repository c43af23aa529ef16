//! Writes integers that follow from a run's sizes as a tensor.

use nnbake_compiler::ir::{ElementType, Size};

use super::NodeLowering;
use crate::shader::{Shader, ShaderBuilder};
use crate::sizes::signed;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    pub(super) fn sizes(&self, sizes: &[Size]) -> Shader<'a> {
        let mut shader = ShaderBuilder::new("sizes");
        self.bind(&mut shader, "output", self.result());
        shader.code.block("fn compute(index: u32)", |code| {
            for (quad, sizes) in sizes.chunks(4).enumerate() {
                let mut components = Vec::from_iter(sizes.iter().map(signed));
                components.resize(4, "0".to_owned());
                let mut values = format!("vec4<i32>({})", components.join(", "));
                if self.result_type().element == ElementType::I64 {
                    values = format!("widen({values})");
                }
                emit!(code, "set_output_quad({quad}, {values});");
            }
        });
        shader.for_each_index("compute", 1)
    }
}
