//! The weights of [`products`](super::products), as `[tap, row, output]`, with the outputs padded to quads.
//!
//! A row of floats is one input channel. A row of 8-bit weights is four, as the signed bytes of a word.

use nnbake_compiler::ir::{ElementType, Requantization};

use super::Step;
use super::channels::Channels;
use crate::shader::{Binding, Kernel, Shader, Source, emit};

#[derive(Clone, Copy)]
pub struct Layout {
    pub element: ElementType,
    pub outputs: Channels,
    pub taps: usize,
    /// The input channels of a group.
    pub depth: usize,
}

/// What to subtract from a byte of this type to make it an `i8`.
pub fn excess(element: ElementType) -> i32 {
    if element == ElementType::U8 { 128 } else { 0 }
}

impl Layout {
    pub fn rows(self) -> usize {
        if self.element.is_byte() {
            self.depth.div_ceil(4)
        } else {
            self.depth
        }
    }

    fn packed(self) -> (ElementType, usize) {
        let element = if self.element.is_byte() {
            ElementType::U32
        } else {
            self.element
        };
        (element, self.taps * self.rows() * self.outputs.quads() * 4)
    }

    fn pack(self, weights: &[u8]) -> Vec<u8> {
        let ((element, count), Channels { each, .. }) = (self.packed(), self.outputs);
        let (size, pitch) = (element.size(), self.outputs.quads() * 4);
        let mut packed = vec![0; count * size];
        let mut weights = weights.to_vec();
        if self.element == ElementType::U8 {
            weights.iter_mut().for_each(|byte| *byte ^= 0x80);
        }
        for (index, tap) in weights.chunks(self.depth * self.element.size()).enumerate() {
            let output = index / self.taps;
            let column = output / each * each.next_multiple_of(4) + output % each;
            let first = index % self.taps * self.rows() * pitch + column;
            for (row, item) in tap.chunks(size).enumerate() {
                packed[(first + row * pitch) * size..][..item.len()].copy_from_slice(item);
            }
        }
        packed
    }
}

impl<'a> Step<'a> {
    /// Binds `weights`. Those that only a run knows are packed by the kernel that this returns.
    pub(super) fn bind_weights(
        &self,
        shader: &mut Shader<'a>,
        layout: Layout,
    ) -> Option<Kernel<'a>> {
        if let Some(data) = self.graph.constant(self.operand(1)) {
            shader.bind_derived("weights", layout.packed(), move || {
                layout.pack(data.bytes())
            });
            return None;
        }
        let (element, count) = layout.packed();
        let scratch = |name: &str, is_written| Binding {
            name: name.to_owned(),
            source: Source::Scratch,
            element,
            count,
            is_written,
        };
        shader.bind(scratch("weights", false));

        let mut packer = Shader::new("pack");
        self.bind(&mut packer, "input", self.operand(1));
        packer.bind(scratch("output", true));
        let (
            Layout {
                outputs,
                taps,
                depth,
                ..
            },
            rows,
        ) = (layout, layout.rows());
        let (quads, each, per_group) = (outputs.quads(), outputs.each, outputs.quads_per_group());
        let values = if layout.element.is_byte() {
            emit!(
                packer,
                "fn word(start: u32, row: u32) -> u32 {{
                    let bytes = input_gather(start + run_from(row * 4, {depth} - 1)) - {};
                    return pack_low_bytes(select(vec4(0), bytes, run_from(row * 4, {depth}) < vec4({depth})));
                }}",
                excess(layout.element)
            );
            "vec4(word(starts.x, row), word(starts.y, row), word(starts.z, row), word(starts.w, row))"
        } else {
            "input_gather(starts + row)"
        };
        emit!(
            packer,
            "fn compute(index: u32) {{
                let quad = index % {quads};
                let row = index / {quads} % {rows};
                let outputs = quad / {per_group} * {each} + run_from(quad % {per_group} * 4, {each} - 1);
                let starts = (outputs * {taps} + index / {quads} / {rows}) * {depth};
                set_output_quad(index, {values});
            }}"
        );
        Some(packer.for_each("compute", count / 4))
    }

    /// Binds `bias`, and says whether it includes the sum of the weights times the input's zero point.
    pub(super) fn bind_bias(
        &self,
        shader: &mut Shader<'a>,
        requantization: Option<&Requantization>,
    ) -> bool {
        let [weights, bias] = [1, 2].map(|operand| self.graph.constant(self.operand(operand)));
        let (Some(weights), Some(bias), Some(requantization)) = (weights, bias, requantization)
        else {
            self.bind(shader, "bias", self.operand(2));
            return false;
        };
        let input_zero = requantization.input_zero - excess(self.operand_type(0).element);
        let (bias, flip) = (
            bias.elements::<i32>(),
            excess(self.operand_type(1).element) as u8,
        );
        shader.bind_derived("bias", (ElementType::I32, bias.len()), move || {
            let signed = |&byte: &u8| i32::from((byte ^ flip) as i8);
            let sums = weights.bytes().chunks(weights.bytes().len() / bias.len());
            let sums = sums.map(|row| row.iter().map(signed).fold(0, i32::wrapping_add));
            sums.zip(bias)
                .flat_map(|(sum, bias)| {
                    bias.wrapping_sub(sum.wrapping_mul(input_zero))
                        .to_le_bytes()
                })
                .collect()
        });
        true
    }
}
