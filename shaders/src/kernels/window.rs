//! What the kernels that slide a window over images have in common.

use nnbake_compiler::ir::{Padding, Size};

use super::NodeLowering;
use super::channels::Channels;
use super::splits::Splits;
use crate::access::quad_type;
use crate::shader::{Shader, ShaderBuilder};
use crate::writer::{Code, emit};

impl<'a> NodeLowering<'a> {
    /// Defines `HEIGHT` and `WIDTH` for the input, `ROWS` and `COLUMNS` for the result, and
    /// `window_origin(pixel)`: the image, row and column where the window of a result's pixel
    /// starts.
    ///
    /// A negative row or column wraps around, so one comparison finds the padding on both sides.
    pub(super) fn define_window(
        &self,
        shader: &mut ShaderBuilder<'a>,
        stride: [usize; 2],
        padding: Padding,
    ) {
        let input = self.input_type();
        let result = self.result_type();
        shader.size("HEIGHT", input.size(1));
        shader.size("WIDTH", input.size(2));
        shader.size("ROWS", result.size(1));
        shader.size("COLUMNS", result.size(2));
        let [stride_y, stride_x] = stride;
        let [[top, _], [left, _]] = padding;
        let y = format!("row % ROWS * {stride_y} - {top}");
        let x = format!("pixel % COLUMNS * {stride_x} - {left}");
        emit!(
            shader.code,
            "fn window_origin(pixel: u32) -> vec3<u32> {{
                let row = pixel / COLUMNS;
                return vec3(row / ROWS, {y}, {x});
            }}"
        );
    }

    /// Finishes a shader in which an item is one quad of a pixel's channels.
    ///
    /// `body` computes it from the window at `origin`. It is given an expression for the input at
    /// the variables `y` and `x`.
    pub(super) fn for_each_window(
        &self,
        shader: ShaderBuilder<'a>,
        splits: Splits,
        body: impl FnOnce(&mut Code, &str),
    ) -> Shader<'a> {
        let channels = self.result_channels();
        let quads = channels.quads();
        let input = channels.load("input", "((origin.x * HEIGHT + y) * WIDTH + x)");
        let items = self.window_items();
        splits.for_each_item(
            shader,
            &items,
            &quad_type(self.result_type().element),
            |code| {
                emit!(code, "let pixel = item / {quads};");
                emit!(code, "let quad = item % {quads};");
                channels.declare_indices(code);
                code.lines("let origin = window_origin(pixel);");
                body(code, &input);
            },
        )
    }

    pub(super) fn result_channels(&self) -> Channels {
        Channels::ungrouped(self.result_type().shape[3])
    }

    /// The items of [`Self::for_each_window`].
    pub(super) fn window_items(&self) -> Size {
        let [pixels, _, _] = self.result_type().sizes_around(3);
        pixels * self.result_channels().quads()
    }
}
