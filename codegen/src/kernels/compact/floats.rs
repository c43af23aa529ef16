//! A layer of floats with constant `f32` weights, in tiles of a few pixels by eight channels.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Data, ElementType, LinearLayer};
use nnbake_runtime::kernels::sums::PRODUCT_BLOCK;
use nnbake_runtime::kernels::{Axis, DirectFloats, FloatAddend, TiledFloats};

use super::sliding::{Reading, Sliding};
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::{float_clamp, residual_sum};
use crate::kernels::packer::Packer;
use crate::program::Action;
use crate::weights::Packing;

struct Tiled<'a> {
    layer: LinearLayer<'a>,
    sliding: Sliding,
    weights: &'a Data,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer?;
    let (weights, _) = layer.parameters()?;
    let has_kernel =
        layer.groups() == 1 || (layer.is_depthwise() && layer.depth() <= PRODUCT_BLOCK);
    let is_f32 = layer.element(layer.weights) == ElementType::F32;
    if !has_kernel || !is_f32 || layer.is_batched() || needs_plain_weights(&layer) {
        return None;
    }
    Some(Box::new(Tiled {
        layer,
        sliding: Sliding::of_layer(&layer),
        weights,
    }))
}

/// Whether another step reads the weights as they are, as the gather from a tied embedding does. They
/// would then be stored twice.
fn needs_plain_weights(layer: &LinearLayer<'_>) -> bool {
    let graph = layer.graph;
    graph.uses(layer.weights).any(|(reader, _)| {
        let other = graph.linear_layer(reader);
        other.is_none_or(|other| other.weights != layer.weights || other.parameters().is_none())
    })
}

impl Kernel for Tiled<'_> {
    fn needs(&self) -> Needs {
        self.sliding.layer_needs(&self.layer, Reading::InPlace)
    }

    fn rolling_axis(&self) -> Option<Axis> {
        Some(self.sliding.geometry.down)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let layer = &self.layer;
        let blocks = FloatBlocks {
            channels: layer.outputs(),
            depth: layer.depth(),
        };
        let tiled = TiledFloats {
            sliding: self.sliding.placed(packer)?,
            blocks: packer.pool.store_packed(self.weights, blocks)?,
            bias: packer.place(layer.bias),
            epilogue: epilogue(layer, packer),
        };
        let call = if layer.groups() > 1 {
            call!(compact::depthwise_f32(tiled))
        } else if layer.depth() > PRODUCT_BLOCK {
            call!(compact::long_conv_f32(tiled))
        } else {
            call!(compact::conv_f32(tiled))
        };
        Ok(Action::Kernel(self.sliding.sized(call)))
    }
}

/// The clamp and the residual of any layer of floats.
pub(super) fn epilogue(layer: &LinearLayer<'_>, packer: &mut Packer<'_>) -> DirectFloats {
    let residual = layer.residual.zip(residual_sum(layer.epilogue));
    DirectFloats {
        clamp: float_clamp(layer.epilogue.clamp),
        residual: residual.map(|(tensor, sum)| FloatAddend {
            tensor: packer.place(tensor),
            clamp: float_clamp(sum.clamp),
        }),
    }
}

/// The layout of [`TiledFloats::blocks`].
#[derive(PartialEq)]
struct FloatBlocks {
    channels: usize,
    depth: usize,
}

impl Packing for FloatBlocks {
    fn packed_bytes(&self) -> usize {
        self.channels * self.depth * size_of::<f32>()
    }

    fn pack(&self, weights: &Data) -> Vec<u32> {
        let weights: &[u32] = bytemuck::cast_slice(weights.bytes());
        let mut words = vec![0; weights.len()];
        let mut first = 0;
        while first < self.channels {
            let width = TiledFloats::block_channels(self.channels - first);
            let block = first * self.depth..(first + width) * self.depth;
            let packed = &mut words[block.clone()];
            for (channel, filter) in weights[block].chunks(self.depth).enumerate() {
                let mut position = channel;
                for &weight in filter {
                    packed[position] = weight;
                    position += width;
                }
            }
            first += width;
        }
        words
    }
}

descriptor!(TiledFloats {
    sliding,
    blocks,
    bias,
    epilogue
});
descriptor!(DirectFloats { clamp, residual });
descriptor!(FloatAddend { tensor, clamp });
