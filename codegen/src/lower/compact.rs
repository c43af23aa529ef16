//! Layers and pools for the kernels of a microcontroller.

use nnbake_compiler::ir::ElementType::{F16, F32, I8, I16, I32, U8};
use nnbake_compiler::ir::{Conv, Epilogue, Graph, NodeId, Op, Pool, PoolKind, Requantization, Window};
use nnbake_compiler::plan::Traversal;
use nnbake_compiler::{Error, Result};
use nnbake_runtime::kernels::sums::{LONGEST_PLAIN_SUM, PRODUCT_BLOCK};
use nnbake_runtime::kernels::{
    Axis, Depthwise, Direct, DirectBytes, DirectFloats, Gathered, Matvec, Place, Scaling, Sliding,
};

use super::conv::residual_sum;
use super::elementwise::byte_sum;
use super::{Action, Lowering, byte_range, call, float_clamp};
use crate::target::Kernels;

/// Keeps every distance in an image with its padding inside 32 bits.
const MAX_PADDED_BYTES: usize = 1 << 30;

/// A slower kernel is better than more scratch space or padding of weights than this.
const MAX_WASTED_BYTES: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Gathered,
    Matvec,
    Depthwise,
    Direct,
}

/// A convolution or a matrix product, without its places.
pub(super) struct Layer {
    kernel: Kernel,
    sliding: Sliding,
    groups: usize,
}

impl Layer {
    /// `None` for any other node.
    pub fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        let epilogue = graph.node(id).op.epilogue()?;
        let operands = graph.operands(id);
        let [input, weights, result] = [operands[0], operands[1], id.into()].map(|value| graph.ty(value));
        let (sliding, groups) = match &graph.node(id).op {
            Op::Conv(Conv { window, groups, .. }) => (sliding(graph, id, window), *groups),
            _ => {
                let [outputs, depth] = weights.dimensions().ok()?;
                let axes = [1, input.count() / depth].map(Axis::pointwise);
                (
                    Sliding {
                        input: Place::Arena(0),
                        output: 0,
                        images: 1,
                        axes,
                        channels: [depth, outputs],
                    },
                    1,
                )
            }
        };
        let is_packed = [input, weights, result].iter().all(|ty| ty.element == I8)
            && epilogue.requantization.as_ref().is_some_and(|it| it.weight_zero == 0)
            && operands[1..3].iter().all(|&operand| graph.constant(operand).is_some());
        let covers =
            |axis: &Axis| (axis.positions, axis.taps, axis.padding) == (1, axis.len, 0) && axis.gap == 0;
        let is_rows = sliding.axes.iter().all(|axis| *axis == Axis::pointwise(axis.len))
            || sliding.axes.iter().all(covers);
        let (outputs, depth) = (sliding.channels[1], weights.count() / sliding.channels[1]);
        let rows = result.count() / outputs;
        // Gathering takes as much room as six rows.
        let is_matvec = is_rows && (rows < 3 || (rows < 6 && depth > MAX_WASTED_BYTES / 6));
        let kernel = match groups {
            _ if !is_packed => Kernel::Direct,
            1 if is_matvec && outputs < 3 && depth * (4 - outputs) > MAX_WASTED_BYTES => Kernel::Direct,
            1 if is_matvec => Kernel::Matvec,
            1 => Kernel::Gathered,
            _ if sliding.channels == [groups; 2] && !sliding.axes.iter().any(Axis::has_empty_window) => {
                Kernel::Depthwise
            }
            _ => Kernel::Direct,
        };
        Some(Self { kernel, sliding, groups })
    }

    pub fn scratch_bytes(&self) -> Option<usize> {
        (self.kernel == Kernel::Gathered).then(|| Gathered::scratch_bytes(&self.sliding))
    }

    pub fn traversal(&self) -> Traversal {
        Traversal::Pixels { is_gathered: self.kernel == Kernel::Gathered }
    }
}

/// The geometry of a convolution or a pool, without its places.
fn sliding(graph: &Graph, id: NodeId, window: &Window) -> Sliding {
    let (input, result) = (&graph.ty(graph.operands(id)[0]).shape, &graph.ty(id.into()).shape);
    let mut axes = [0, 1].map(|axis| {
        let (positions, taps) = (result[axis + 1], window.size[axis]);
        // A stride or a dilation that is never taken may be any size.
        let stride = if positions > 1 { window.stride[axis] } else { 1 };
        let gap = if taps > 1 { window.dilation[axis] as u32 - 1 } else { 0 };
        Axis { len: input[axis + 1], positions, taps, stride, gap, padding: window.padding[axis][0] }
    });
    // The same bytes as a row give the kernels longer runs than as a column.
    if let Axis { len: 1, positions: 1, taps: 1, padding: 0, .. } = axes[1] {
        axes.swap(0, 1);
    }
    Sliding { input: Place::Arena(0), output: 0, images: input[0], axes, channels: [input[3], result[3]] }
}

impl Lowering<'_> {
    pub(super) fn compact_layer(&mut self, id: NodeId, epilogue: &Epilogue) -> Result<Action> {
        let Layer { kernel, sliding, groups } = Layer::of(self.graph, id).expect("it is a layer");
        let (operands, sliding) = (self.graph.operands(id), self.placed(id, sliding)?);
        let types = [operands[0], operands[1]].map(|value| self.graph.ty(value).element);
        let group = sliding.channels.map(|channels| channels / groups);
        if types[0] == I16 {
            let (weights, bias) = (self.place(operands[1]), self.place(operands[2]));
            let layer = Direct { sliding, weights, bias, group, arithmetic: () };
            return Ok(match (types[1], self.graph.ty(id.into()).element) {
                (I8, I32) => call!(compact::direct_i8_i32(layer)),
                (I8, _) => call!(compact::direct_i8_i64(layer)),
                (_, I32) => call!(compact::direct_i16_i32(layer)),
                _ => call!(compact::direct_i16_i64(layer)),
            });
        }
        let Some(requantization) = &epilogue.requantization else {
            let residual =
                residual_sum(epilogue).map(|sum| (self.place(operands[3]), float_clamp(sum.clamp)));
            let arithmetic = DirectFloats { clamp: float_clamp(epilogue.clamp), residual };
            let (weights, bias) = (self.place(operands[1]), self.place(operands[2]));
            let layer = Direct { sliding, weights, bias, group, arithmetic };
            let is_long = self.graph.ty(operands[1]).count() / sliding.channels[1] > PRODUCT_BLOCK;
            return Ok(match types[1] {
                F16 if is_long => call!(compact::long_direct_f16(layer)),
                F16 => call!(compact::direct_f16(layer)),
                _ if is_long => call!(compact::long_direct_f32(layer)),
                _ => call!(compact::direct_f32(layer)),
            });
        };
        let (scaling, zero_point) =
            (self.scaling(id, epilogue, requantization), requantization.input_zero as i8);
        if kernel == Kernel::Direct {
            let zero_points = [requantization.input_zero, requantization.weight_zero];
            let arithmetic = DirectBytes { zero_points, unsigned: types.map(|it| it == U8), scaling };
            let (weights, bias) = (self.place(operands[1]), self.place(operands[2]));
            return Ok(call!(compact::direct_8bit(Direct { sliding, weights, bias, group, arithmetic })));
        }

        let (weights, biases) =
            (self.packable(operands[1])?.bytes(), self.packable(operands[2])?.elements::<i32>());
        let depth = weights.len() / biases.len();
        let mut action = match kernel {
            Kernel::Gathered => {
                let blocks = self.store(&paired_blocks(weights, biases, 2, Gathered::runs(&sliding)[1]));
                let scratch = self.plan.scratch(id).expect("the layer asked for scratch").start;
                call!(compact::conv_i8(Gathered { sliding, zero_point, blocks, scratch, scaling }))
            }
            Kernel::Matvec => {
                let centred = |(row, &bias): (&[u8], &i32)| {
                    let total =
                        row.iter().fold(0_i32, |total, &weight| total.wrapping_add((weight as i8).into()));
                    bias.wrapping_sub(total.wrapping_mul(zero_point.into()))
                };
                let biases: Vec<_> = weights.chunks(depth).zip(biases).map(centred).collect();
                let (blocks, channels) =
                    (self.store(&paired_blocks(weights, &biases, 4, depth)), [depth, biases.len()]);
                call!(compact::matvec_i8(Matvec {
                    input: sliding.input,
                    output: sliding.output,
                    rows: self.graph.ty(id.into()).count() / biases.len(),
                    channels,
                    blocks,
                    scaling
                }))
            }
            _ => {
                let blocks = self.store(&blocks(weights, biases, 4, depth, |channel, tap| 4 * tap + channel));
                call!(compact::depthwise_i8(Depthwise { sliding, zero_point, blocks, scaling }))
            }
        };
        if let (Action::Kernel(call), Kernels::Compact { has_dsp: true }) = (&mut action, self.target.kernels)
        {
            call.function = call.function.replace("compact::", "compact::dsp::");
        }
        Ok(action)
    }

    fn scaling(&mut self, id: NodeId, epilogue: &Epilogue, requantization: &Requantization) -> Scaling {
        let (operands, result) = (self.graph.operands(id), self.graph.ty(id.into()).element);
        // Zero may have any exponent, and this one leaves the layer on the kernel's usual path.
        let multipliers: Vec<_> = requantization
            .multipliers
            .iter()
            .map(|m| [m.mantissa, if m.mantissa == 0 { -2 } else { m.exponent }])
            .collect();
        let sum = residual_sum(epilogue)
            .and_then(|sum| byte_sum(sum, [result, self.graph.ty(operands[3]).element], result));
        Scaling {
            multipliers: self.store(&multipliers),
            per_channel: multipliers.len() > 1,
            output: byte_range(result, requantization.output_zero, epilogue.clamp),
            residual: sum.map(|sum| (self.place(operands[3]), sum)),
        }
    }

    pub(super) fn compact_pool(&mut self, id: NodeId, pool: &Pool) -> Result<Action> {
        let (sliding, bounds) =
            (self.placed(id, sliding(self.graph, id, &pool.window))?, [pool.clamp.low, pool.clamp.high]);
        let floats = (sliding, float_clamp(pool.clamp));
        let (signed, unsigned) = ((sliding, bounds.map(|it| it as i8)), (sliding, bounds.map(|it| it as u8)));
        let shorts = (sliding, bounds.map(|it| it as i16));
        let is_long = pool.window.size[0].saturating_mul(pool.window.size[1]) > LONGEST_PLAIN_SUM;
        Ok(match (pool.kind, self.graph.ty(id.into()).element) {
            (PoolKind::Max, F32) if pool.keeps_nan => call!(compact::max_or_nan_pool_f32(floats)),
            (PoolKind::Max, F32) => call!(compact::max_pool_f32(floats)),
            (PoolKind::Max, U8) => call!(compact::max_pool_u8(unsigned)),
            (PoolKind::Max, I16) => call!(compact::max_pool_i16(shorts)),
            (PoolKind::Max, _) => call!(compact::max_pool_i8(signed)),
            (PoolKind::Average, F32) if is_long => call!(compact::long_average_pool_f32(floats)),
            (PoolKind::Average, F32) => call!(compact::average_pool_f32(floats)),
            (PoolKind::Average, U8) => call!(compact::average_pool_u8(unsigned)),
            (PoolKind::Average, I16) => call!(compact::average_pool_i16(shorts)),
            (PoolKind::Average, _) => call!(compact::average_pool_i8(signed)),
        })
    }

    fn placed(&mut self, id: NodeId, sliding: Sliding) -> Result<Sliding> {
        let input = self.graph.operands(id)[0];
        let reach =
            |axis: &Axis| (axis.positions - 1) * axis.stride + (axis.taps - 1) * (axis.gap as usize + 1) + 1;
        let pixel = sliding.channels[0] * self.graph.ty(input).element.size();
        if sliding.axes.iter().map(reach).fold(pixel, usize::saturating_mul) > MAX_PADDED_BYTES {
            return Err(Error::new("its input with the padding is past the limit of 1 GiB"));
        }
        Ok(Sliding { input: self.place(input), output: self.offset(id.into()), ..sliding })
    }
}

/// Blocks of `channels` whose words each hold two inputs' weights for a pair of them. Every `run`
/// weights start a new quad.
fn paired_blocks(weights: &[u8], biases: &[i32], channels: usize, run: usize) -> Vec<u8> {
    let (padded, runs) = (run.next_multiple_of(4), weights.len() / biases.len() / run);
    blocks(weights, biases, channels, runs * padded, |channel, index| {
        let at = index / run * padded + index % run;
        let word = (at / 4 * 2 + at % 2) * (channels / 2) + channel / 2;
        4 * word + at % 4 / 2 * 2 + channel % 2
    })
}

/// Blocks of `channels`: their biases, then `depth` bytes for each. `place` says which of those
/// holds a channel's weight with some index.
fn blocks(
    weights: &[u8],
    biases: &[i32],
    channels: usize,
    depth: usize,
    place: impl Fn(usize, usize) -> usize,
) -> Vec<u8> {
    let (block_bytes, row) = (channels * (4 + depth), weights.len() / biases.len());
    let places: Vec<Vec<_>> =
        (0..channels).map(|own| (0..row).map(|index| place(own, index)).collect()).collect();
    let mut blocks = vec![0; biases.len().div_ceil(channels) * block_bytes];
    for (channel, (weights, bias)) in weights.chunks(row).zip(biases).enumerate() {
        let (block, own) = (&mut blocks[channel / channels * block_bytes..], channel % channels);
        block[4 * own..][..4].copy_from_slice(&bias.to_le_bytes());
        for (&place, &weight) in places[own].iter().zip(weights) {
            block[4 * channels + place] = weight;
        }
    }
    blocks
}
