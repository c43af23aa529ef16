//! Pads images with a border of zeros.

use nnbake_compiler::ir::{Padding, Scalar};

use super::NodeLowering;
use super::splits::Splits;
use crate::expression::splat;
use crate::shader::Shader;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    pub(super) fn border(&self, padding: Padding, zero: i32) -> Shader<'a> {
        let mut shader = self.start_shader("border", self.input());
        self.define_window(&mut shader, [1, 1], padding);
        let zero = splat(Scalar::of(self.result_type().element.domain(), zero));
        let splits = Splits::none(self.window_items().extent());
        self.for_each_window(shader, splits, |code, input| {
            emit!(
                code,
                "let y = origin.y;
                let x = origin.z;
                var values = {zero};
                if y < HEIGHT && x < WIDTH {{
                    values = {input};
                }}"
            );
            code.block("if index == item", |code| {
                self.result_channels().store(code)
            });
        })
    }
}
