//! A depthwise layer over `u8` or `i16`, whose weights are stored as `i16` or as nibbles.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{I8, U8};
use nnbake_compiler::ir::{LinearLayer, NodeId};
use nnbake_runtime::kernels;

use super::{Epilogue, MixedLayer};
use crate::descriptor::descriptor;
use crate::kernels::compact::blocks::{BlockLayout, Blocks, WeightOrder};
use crate::kernels::compact::sliding::Reading;
use crate::kernels::compact::variant::call_variant;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::unsigned_excess;
use crate::kernels::packer::Packer;
use crate::program::Action;

const BLOCK_CHANNELS: usize = 4;

struct Depthwise<'a>(MixedLayer<'a>);

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer.filter(LinearLayer::is_depthwise)?;
    if layer.element(layer.input) == I8 {
        return None;
    }
    Some(Box::new(Depthwise(MixedLayer::of(site)?)))
}

impl Kernel for Depthwise<'_> {
    fn needs(&self) -> Needs {
        let MixedLayer { layer, sliding, .. } = &self.0;
        sliding.layer_needs(layer, Reading::InPlace)
    }

    fn rolling_axis(&self) -> Option<kernels::Axis> {
        Some(self.0.sliding.geometry.down)
    }

    fn activation(&self) -> Option<NodeId> {
        self.0.rescaling_map()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let Self(mixed) = self;
        let variant = mixed.variant;
        Ok(mixed.action(match &mixed.epilogue {
            Epilogue::Bytes(scaling) => {
                let layer = self.descriptor(scaling.pack(packer), packer)?;
                call_variant!(variant, compact::mixed, depthwise_u8(layer))
            }
            Epilogue::Shorts(scaling) => {
                let layer = self.descriptor(scaling.pack(packer), packer)?;
                call_variant!(variant, compact::mixed, depthwise_i16(layer))
            }
            Epilogue::Wide(scaling) => {
                let layer = self.descriptor(scaling.pack(packer), packer)?;
                call_variant!(variant, compact::mixed, wide_depthwise_i16(layer))
            }
        }))
    }
}

impl Depthwise<'_> {
    fn descriptor<S>(
        &self,
        scaling: S,
        packer: &mut Packer<'_>,
    ) -> Result<kernels::MixedDepthwise<S>> {
        let Self(mixed) = self;
        let layer = &mixed.layer;
        let requantization = layer.epilogue.requantization.as_ref();
        let has_nibbles = mixed.variant.has_nibbles;
        let shorts = WeightOrder::ShortsByTap {
            is_unsigned: layer.element(layer.weights) == U8,
            zero_point: requantization.map_or(0, |found| found.weight_zero as i16),
        };
        let blocks = Blocks {
            layout: BlockLayout {
                channels: BLOCK_CHANNELS,
                depth: layer.depth(),
                order: if has_nibbles {
                    WeightOrder::ByTap
                } else {
                    shorts
                },
                has_nibbles,
            },
            biases: mixed.biases.clone(),
        };
        let stored = blocks.store(mixed.weights, packer.pool)?;
        let excess = unsigned_excess(layer.element(layer.input));
        Ok(kernels::MixedDepthwise {
            sliding: mixed.placed(layer.input, packer)?,
            zero_point: (layer.epilogue.input_zero() - excess) as i8,
            blocks: stored.blocks,
            corrections: stored.corrections,
            scaling,
        })
    }
}

descriptor!(MixedDepthwise<S> {
    sliding,
    zero_point,
    blocks,
    corrections,
    scaling
});
