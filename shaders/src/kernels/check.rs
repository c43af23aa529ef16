//! Copies a tensor of indices, and fails the run if one is negative.

use super::NodeLowering;
use crate::shader::Shader;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    pub(super) fn check(&self) -> Shader<'a> {
        let mut shader = self.start_shader("check", self.input());
        shader.bind_status("status");
        shader.failures.push("an index is out of range".to_owned());
        let failure = self.first_failure;
        emit!(
            shader.code,
            "fn compute(index: u32) {{
                set_output_at(index, input_at(index));
                if input_at(index) < 0 {{ atomicMax(&status[0], ~{failure}u); }}
            }}"
        );
        shader.for_each_index("compute", self.result_type().element_count())
    }
}
