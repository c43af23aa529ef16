//! A convolution or product that widens three windows into scratch space, or one if it has fewer.

use nnbake_compiler::ir::ElementType::U8;
use nnbake_compiler::ir::{BinaryOp, Expr, LinearLayer, NodeId, Scalar, Value};
use nnbake_compiler::{Optimize, Result};
use nnbake_runtime::kernels::{self, ByteEncoding};

use super::{Epilogue, MixedLayer};
use crate::descriptor::descriptor;
use crate::kernels::compact::blocks::{BlockLayout, Blocks, MAX_WASTED_BYTES, WeightOrder};
use crate::kernels::compact::sliding::Reading;
use crate::kernels::compact::variant::call_variant;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::{byte_encoding, unsigned_excess};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// The sums that a kernel computes together.
#[derive(Clone, Copy, PartialEq)]
struct Tile {
    pixels: usize,
    channels: usize,
}

const CONV: Tile = Tile {
    pixels: 3,
    channels: 2,
};

const MATVEC: Tile = Tile {
    pixels: 1,
    channels: 4,
};

struct Gathered<'a> {
    mixed: MixedLayer<'a>,
    tile: Tile,
    /// The layer's input, or the bytes from which a map makes that.
    input: Value,
    /// `None` for `i16`.
    bytes: Option<ByteEncoding>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer.filter(|layer| layer.groups() == 1)?;
    let mixed = MixedLayer::of(site)?;
    let is_wide = matches!(mixed.epilogue, Epilogue::Wide(_));
    // A wide layer is mostly a deep one, whose three windows may outgrow even a tensor of its sums.
    let has_large_windows = is_wide && layer.depth() > layer.pixels() * layer.outputs();
    let saves_room = has_large_windows && site.target.optimize == Optimize::Size;
    let tile = if layer.pixels() < CONV.pixels || saves_room {
        MATVEC
    } else {
        CONV
    };
    // Such a layer's one block would be mostly padding.
    let outputs = layer.outputs();
    if tile == MATVEC && outputs < 3 && layer.depth() * (tile.channels - outputs) > MAX_WASTED_BYTES
    {
        return None;
    }
    let bytes = match &layer.epilogue.requantization {
        None if is_wide => None,
        Some(requantization) => Some((layer.input, requantization.input_zero)),
        None => centred_bytes(&layer),
    };
    Some(Box::new(Gathered {
        mixed,
        tile,
        input: bytes.map_or(layer.input, |(input, _)| input),
        bytes: bytes.map(|(input, zero_point)| byte_encoding(layer.element(input), zero_point)),
    }))
}

/// The bytes and their zero point, if a map that takes off the zero point makes the layer's input
/// for it alone.
fn centred_bytes(layer: &LinearLayer<'_>) -> Option<(Value, i32)> {
    let graph = layer.graph;
    let map = layer.input.node;
    let zero_point = match graph.node(map).op.as_map()? {
        Expr::Operand(0) => 0,
        Expr::Binary(BinaryOp::Sub, bytes, zero_point) => match (&**bytes, &**zero_point) {
            (Expr::Operand(0), &Expr::Literal(Scalar::Int(zero_point))) => zero_point,
            _ => return None,
        },
        _ => return None,
    };
    let [bytes] = graph.operands(map)[..] else {
        return None;
    };
    let ty = graph.ty(bytes);
    let suits = ty.element.is_byte()
        && ty.element.range().contains(&zero_point)
        && ty.has_shape_of(graph.ty(layer.input))
        && !graph.is_shared(layer.input);
    suits.then_some((bytes, zero_point))
}

impl Kernel for Gathered<'_> {
    fn needs(&self) -> Needs {
        let MixedLayer { layer, sliding, .. } = &self.mixed;
        let inputs = self.tile.pixels * layer.depth().next_multiple_of(4);
        Needs {
            scratch_bytes: Some(inputs * size_of::<i16>()),
            ..sliding.layer_needs(layer, Reading::Gathered)
        }
    }

    fn rolling_axis(&self) -> Option<kernels::Axis> {
        Some(self.mixed.sliding.geometry.down)
    }

    fn activation(&self) -> Option<NodeId> {
        self.mixed.rescaling_map()
    }

    fn absorbed(&self) -> Vec<NodeId> {
        let own_input = self.mixed.layer.input;
        Vec::from_iter((self.input != own_input).then_some(own_input.node))
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let mixed = &self.mixed;
        macro_rules! call_for_tile {
            ($layer:expr, $conv:ident, $matvec:ident) => {
                match self.tile {
                    CONV => call_variant!(mixed.variant, compact::mixed, $conv($layer)),
                    _ => call_variant!(mixed.variant, compact::mixed, $matvec($layer)),
                }
            };
        }
        Ok(mixed.action(match &mixed.epilogue {
            Epilogue::Bytes(scaling) => {
                let layer = self.descriptor(scaling.pack(packer), packer)?;
                call_for_tile!(layer, conv_8bit, matvec_8bit)
            }
            Epilogue::Shorts(scaling) => {
                let layer = self.descriptor(scaling.pack(packer), packer)?;
                call_for_tile!(layer, conv_i16, matvec_i16)
            }
            Epilogue::Wide(scaling) => {
                let layer = self.segmented(scaling.pack(packer), packer)?;
                call_for_tile!(layer, wide_conv_i16, wide_matvec_i16)
            }
        }))
    }
}

impl Gathered<'_> {
    fn descriptor<S>(&self, scaling: S, packer: &mut Packer<'_>) -> Result<kernels::Mixed<S>> {
        let MixedLayer { layer, weights, .. } = &self.mixed;
        let depth = layer.depth();
        let weight_element = layer.element(layer.weights);
        let requantization = layer.epilogue.requantization.as_ref();
        let stored_zero = requantization.map_or(0, |requantization| requantization.weight_zero);
        let blocks = Blocks {
            layout: self.layout(match weight_element {
                U8 => WeightOrder::PairedUnsigned,
                _ => WeightOrder::Paired { run: depth },
            }),
            biases: self.biases(byte_encoding(weight_element, stored_zero)),
        };
        let stored = blocks.store(weights, packer.pool)?;
        Ok(kernels::Mixed {
            sliding: self.mixed.placed(self.input, packer)?,
            bytes: self.bytes,
            weight_zero: (stored_zero - unsigned_excess(weight_element)) as i8,
            blocks: stored.blocks,
            corrections: stored.corrections,
            scratch: packer.scratch().start,
            scaling,
        })
    }

    fn segmented(
        &self,
        scaling: kernels::WideScaling,
        packer: &mut Packer<'_>,
    ) -> Result<kernels::Segmented> {
        let blocks = Blocks {
            layout: self.layout(WeightOrder::Segmented),
            biases: self.mixed.biases.clone(),
        };
        Ok(kernels::Segmented {
            sliding: self.mixed.placed(self.input, packer)?,
            blocks: packer.pool.store_packed(self.mixed.weights, blocks)?,
            scratch: packer.scratch().start,
            scaling,
        })
    }

    fn layout(&self, order: WeightOrder) -> BlockLayout {
        BlockLayout {
            channels: self.tile.channels,
            depth: self.mixed.layer.depth(),
            order,
            has_nibbles: self.mixed.variant.has_nibbles,
        }
    }

    /// They take off the zero point of an input of bytes, so that the kernel need not.
    fn biases(&self, weights: ByteEncoding) -> Vec<i32> {
        let mixed = &self.mixed;
        let Some(input) = self.bytes else {
            return mixed.biases.clone();
        };
        let centred = |&stored: &u8| (i16::from(stored) ^ weights.flip) - weights.zero_point;
        let fold = |(filter, bias): (&[u8], &i32)| {
            let weights = filter.iter().map(centred).map(i32::from);
            let total = weights.fold(0, i32::wrapping_add);
            bias.wrapping_sub(total.wrapping_mul(input.zero_point.into()))
        };
        let filters = mixed.weights.bytes().chunks(mixed.layer.depth());
        filters.zip(&mixed.biases).map(fold).collect()
    }
}

descriptor!(Mixed<S> {
    sliding,
    bytes,
    weight_zero,
    blocks,
    corrections,
    scratch,
    scaling
});
descriptor!(Segmented {
    sliding,
    blocks,
    scratch,
    scaling
});
