//! Packs the weights and the bias for [`products`](super::products).
//!
//! Packed weights are `[batch, tap, row, output]`, with each group of outputs padded to whole
//! quads. A row of floats is one input channel. A row of 8-bit weights is four, as a word of signed
//! bytes.

use nnbake_compiler::ir::{ElementType, LinearLayer};

use super::NodeLowering;
use super::channels::Channels;
use crate::access::quad_type;
use crate::fusion::OPERATIONS_PER_DISPATCH;
use crate::shader::{Binding, BufferContents, Shader, ShaderBuilder};
use crate::writer::{Code, emit};

/// The graph's weights are `[batch, output, tap, depth]`. One of `batches` and `taps` is 1.
#[derive(Clone, Copy)]
pub struct WeightLayout {
    pub element: ElementType,
    pub batches: usize,
    pub outputs: Channels,
    pub taps: usize,
    /// The input channels of a group.
    pub depth: usize,
}

/// The zero points of an 8-bit layer, once its inputs and weights are made signed.
#[derive(Clone, Copy)]
pub struct ZeroPoints {
    pub input: i32,
    pub weight: i32,
    /// The [`signed_offset`] of the input.
    pub input_offset: i32,
}

impl ZeroPoints {
    /// `None` for a layer of floats.
    pub fn of(layer: &LinearLayer<'_>) -> Option<Self> {
        let requantization = layer.epilogue.requantization.as_ref()?;
        let input_offset = signed_offset(layer.element(layer.input));
        Some(Self {
            input: requantization.input_zero - input_offset,
            weight: requantization.weight_zero - signed_offset(layer.element(layer.weights)),
            input_offset,
        })
    }
}

/// What to subtract from a byte of this type to make it an `i8`. An XOR with it does the same.
fn signed_offset(element: ElementType) -> i32 {
    if element == ElementType::U8 { 128 } else { 0 }
}

impl WeightLayout {
    pub fn of(layer: &LinearLayer<'_>) -> Self {
        let weights = layer.graph.ty(layer.weights);
        let (batches, outputs, taps, depth) = match weights.shape[..] {
            [outputs, depth] => (1, outputs, 1, depth),
            [batches, outputs, depth] => (batches, outputs, 1, depth),
            [outputs, height, width, depth] => (1, outputs, height * width, depth),
            _ => unreachable!("the verifier checks the rank of weights"),
        };
        Self {
            element: weights.element,
            batches,
            outputs: Channels {
                groups: layer.groups(),
                per_group: outputs / layer.groups(),
            },
            taps,
            depth,
        }
    }

    /// The input channels that one iteration of the inner loop multiplies.
    pub fn channels_per_iteration(self) -> usize {
        if self.depth.is_multiple_of(4) || self.element.is_byte() {
            4
        } else {
            1
        }
    }

    /// The iterations of that loop for one tap.
    pub fn iterations(self) -> usize {
        self.depth.div_ceil(self.channels_per_iteration())
    }

    /// The packed rows of one tap.
    fn rows(self) -> usize {
        if self.element.is_byte() {
            self.depth.div_ceil(4)
        } else {
            self.depth
        }
    }

    /// The elements of a packed row.
    fn columns(self) -> usize {
        self.outputs.quads() * 4
    }

    fn packed_element(self) -> ElementType {
        if self.element.is_byte() {
            ElementType::U32
        } else {
            self.element
        }
    }

    fn packed_count(self) -> usize {
        self.batches * self.taps * self.rows() * self.columns()
    }

    fn pack(self, weights: &[u8]) -> Vec<u8> {
        let mut weights = weights.to_vec();
        if self.element == ElementType::U8 {
            weights.iter_mut().for_each(|byte| *byte ^= 0x80);
        }
        let size = self.packed_element().size();
        let columns = self.columns();
        let per_group = self.outputs.per_group;
        let mut packed = vec![0; self.packed_count() * size];
        for (index, channels) in weights.chunks(self.depth * self.element.size()).enumerate() {
            let tap = index % self.taps;
            let output = index / self.taps % self.outputs.count();
            let batch = index / self.taps / self.outputs.count();
            let first_row = (batch * self.taps + tap) * self.rows();
            let column = output / per_group * per_group.next_multiple_of(4) + output % per_group;
            for (row, bytes) in channels.chunks(size).enumerate() {
                let start = ((first_row + row) * columns + column) * size;
                packed[start..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        packed
    }

    /// Defines `weights_quad(index)`, which packs one quad from `unpacked` as [`Self::pack`] does.
    fn define_packing(self, code: &mut Code) {
        let Self { taps, depth, .. } = self;
        let rows = self.rows();
        let quads = self.outputs.quads();
        let group_size = self.outputs.per_group;
        let group_quads = self.outputs.quads_per_group();
        let outputs = format!(
            "quad / {group_quads} * {group_size} + \
            quad_indices(quad % {group_quads} * 4, {group_size} - 1)"
        );
        let batch_or_tap = format!("index / {quads} / {rows}");
        let starts = if self.batches > 1 {
            format!(
                "({batch_or_tap} * {} + outputs) * {depth}",
                self.outputs.count()
            )
        } else {
            format!("(outputs * {taps} + {batch_or_tap}) * {depth}")
        };
        let values = if self.element.is_byte() {
            self.define_word(code);
            let words =
                ["x", "y", "z", "w"].map(|component| format!("word(starts.{component}, row)"));
            format!("vec4({})", words.join(", "))
        } else {
            "unpacked_gather(starts + row)".to_owned()
        };
        let ty = quad_type(self.packed_element());
        emit!(
            code,
            "fn weights_quad(index: u32) -> {ty} {{
                let quad = index % {quads};
                let row = index / {quads} % {rows};
                let outputs = {outputs};
                let starts = {starts};
                return {values};
            }}"
        );
    }

    /// Defines `word`, which packs one row of the 8-bit weights that begin at `start`.
    fn define_word(self, code: &mut Code) {
        let depth = self.depth;
        let offset = signed_offset(self.element);
        let is_channel = format!("quad_indices(row * 4, {depth}) < vec4({depth})");
        emit!(
            code,
            "fn word(start: u32, row: u32) -> u32 {{
                let bytes = unpacked_gather(start + quad_indices(row * 4, {depth} - 1)) - {offset};
                return pack_low_bytes(select(vec4(0), bytes, {is_channel}));
            }}"
        );
    }
}

impl<'a> NodeLowering<'a> {
    /// Binds `weights`. If they are not constant, it may return a shader that packs them in each run.
    pub(super) fn bind_weights(
        &self,
        shader: &mut ShaderBuilder<'a>,
        layer: &LinearLayer<'a>,
        layout: WeightLayout,
    ) -> Option<Shader<'a>> {
        let element = layout.packed_element();
        let count = layout.packed_count();
        if let Some(data) = self.graph.constant(layer.weights) {
            shader.bind_derived("weights", element, count, move || layout.pack(data.bytes()));
            return None;
        }
        if self.packs_while_loading(layer) {
            self.bind(shader, "unpacked", layer.weights);
            layout.define_packing(&mut shader.code);
            return None;
        }
        let scratch = |name: &str| Binding {
            name: name.to_owned(),
            contents: BufferContents::Scratch,
            element,
            count,
            is_written: false,
        };
        shader.bind(scratch("weights"));

        let mut packing = ShaderBuilder::new("pack");
        self.bind(&mut packing, "unpacked", layer.weights);
        packing.bind(Binding {
            is_written: true,
            ..scratch("output")
        });
        layout.define_packing(&mut packing.code);
        packing
            .code
            .lines("fn compute(index: u32) { set_output_quad(index, weights_quad(index)); }");
        Some(packing.for_each_index("compute", count / 4))
    }

    /// Whether gathering weights at each use costs less than a dispatch that packs them.
    fn packs_while_loading(&self, layer: &LinearLayer<'a>) -> bool {
        !layer.element(layer.weights).is_byte()
            && self.graph.macs(self.id) <= OPERATIONS_PER_DISPATCH as u64
    }

    /// Binds `bias`. Returns whether it is *folded*: less the input's zero point times the sum of
    /// each output's weights. That takes constant weights, and only one batch of them.
    pub(super) fn bind_bias(
        &self,
        shader: &mut ShaderBuilder<'a>,
        layer: &LinearLayer<'a>,
        layout: WeightLayout,
    ) -> bool {
        if layout.batches == 1
            && let Some(zero_points) = ZeroPoints::of(layer)
            && let Some((weights, bias)) = layer.parameters()
        {
            let bias = bias.elements::<i32>();
            shader.bind_derived("bias", ElementType::I32, bias.len(), move || {
                fold_bias(bias, weights.bytes(), layout.element, zero_points.input)
            });
            return true;
        }
        self.bind(shader, "bias", layer.bias);
        false
    }
}

fn fold_bias(bias: &[i32], weights: &[u8], element: ElementType, input_zero: i32) -> Vec<u8> {
    let sign_bit = signed_offset(element) as u8;
    let mut folded = Vec::new();
    for (bias, weights) in bias.iter().zip(weights.chunks(weights.len() / bias.len())) {
        let signed = weights
            .iter()
            .map(|&byte| i32::from((byte ^ sign_bit) as i8));
        let sum = signed.fold(0, i32::wrapping_add);
        folded.extend(
            bias.wrapping_sub(sum.wrapping_mul(input_zero))
                .to_le_bytes(),
        );
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_batch_is_transposed_and_padded_by_itself() {
        let layout = WeightLayout {
            element: ElementType::I8,
            batches: 2,
            outputs: Channels::ungrouped(2),
            taps: 1,
            depth: 5,
        };
        let packed = layout.pack(&Vec::from_iter(1..=20));
        let rows: Vec<_> = packed.chunks(16).collect();
        assert_eq!(
            rows,
            [
                [1, 2, 3, 4, 6, 7, 8, 9, 0, 0, 0, 0, 0, 0, 0, 0],
                [5, 0, 0, 0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
                [11, 12, 13, 14, 16, 17, 18, 19, 0, 0, 0, 0, 0, 0, 0, 0],
                [15, 0, 0, 0, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
            ]
        );
    }
}
