//! Convolutions, and matrix products with constant weights, for the general kernel: one loop over a
//! table of taps and panels of weights.

use nnbake_compiler::ir::{Data, ElementType, LinearLayer, NodeId, Size, WeightScaling};
use nnbake_compiler::{Optimize, Result};
use nnbake_runtime::kernels::{
    self, ByteEpilogue, ByteResidual, ByteSum, FloatEpilogue, Grid, LinkKernel, Place, SumEpilogue,
};
use nnbake_runtime::simd::{LANES, VECTOR_BYTES};

use super::activation::FusedActivation;
use super::byte_channels::ByteChannels;
use super::centred::CentredWeights;
use super::epilogue::float_epilogue;
use super::geometry::{Geometry, grid, sized_images};
use super::narrow::{Widening, panel_scalings, store_panels};
use super::operands::{Gate, channel_padding, gate};
use super::panels::{ByteLayout, Format, Panels, bias_headers};
use super::sparse::SparsePanels;
use super::taps::store_taps;
use crate::descriptor::{Call, call, descriptor};
use crate::kernels::common::byte_sum;
use crate::kernels::kernel::{Kernel, Link, LinkLayer, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Conv<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    biases: &'a Data,
    format: Format,
    arithmetic: Arithmetic,
    /// How many neighbours of a row are [joined](super::taps) into one pixel.
    joined_pixels: usize,
    widening: Option<Widening>,
    sparse: Option<SparsePanels>,
    /// If present, `format` is theirs.
    centred: Option<CentredWeights>,
    /// The node that pads the residual with channels of zeros. `layer` has what that node reads.
    residual_padding: Option<NodeId>,
    /// Likewise for the input.
    gate: Option<Gate>,
}

enum Arithmetic {
    Floats {
        activation: Option<FusedActivation>,
    },
    Bytes {
        channels: ByteChannels,
        residual: Option<ByteSum>,
    },
    /// Of `i16` inputs and `i8` weights, into `i32` sums.
    I16,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let mut layer = site.layer?;
    if layer.groups() != 1 && !layer.is_depthwise() {
        return None;
    }
    let (weights, biases) = layer.parameters()?;

    let (mut format, arithmetic) = if let Some(requantization) = &layer.epilogue.requantization {
        let channels = ByteChannels::new(&layer, requantization, weights, biases);
        let layout = if layer.is_depthwise() {
            ByteLayout::Depthwise
        } else {
            ByteLayout::Dense
        };
        let format = Format::Quantized(channels.weights.clone(), layout);
        let residual = byte_sum::residual(&layer);
        (format, Arithmetic::Bytes { channels, residual })
    } else {
        let floats = || Arithmetic::Floats {
            activation: FusedActivation::after(&layer, site.target),
        };
        match layer.element(layer.weights) {
            ElementType::F32 => (Format::F32, floats()),
            ElementType::F16 => (Format::F16, floats()),
            ElementType::I8 if layer.epilogue.weight_scaling.is_some() => {
                (Format::ScaledI8, Arithmetic::Floats { activation: None })
            }
            ElementType::I8 if site.result.element != ElementType::I32 => return None,
            ElementType::I8 if layer.is_depthwise() => (Format::I16, Arithmetic::I16),
            ElementType::I8 => (Format::I8Pair, Arithmetic::I16),
            _ => return None,
        }
    };

    let optimize = site.target.optimize;
    let mut centred = None;
    if optimize == Optimize::Speed
        && format.has_zero_point_panel()
        && let Format::Quantized(quantized, _) = &mut format
    {
        centred = CentredWeights::new(&layer, weights, quantized);
        if centred.is_some() {
            quantized.is_unsigned = false;
            quantized.zero_point = 0;
        }
    }
    // The zero point's panel gives one sum for each pixel, where joined pixels would need several.
    // A joined pixel stores 0 for the taps outside its window, so a stored 0 has to mean 0.
    let is_symmetric = layer
        .epilogue
        .weight_scaling
        .as_ref()
        .is_none_or(WeightScaling::is_symmetric);
    let may_join = optimize == Optimize::Speed && !format.has_zero_point_panel() && is_symmetric;
    let joined_pixels = if may_join {
        let Geometry {
            footprint, pixels, ..
        } = Geometry::unplaced(&layer);
        let is_float = matches!(arithmetic, Arithmetic::Floats { .. });
        footprint.pixels_to_join(
            layer.outputs(),
            common_columns(&layer, pixels.columns),
            is_float,
        )
    } else {
        1
    };
    let widening = Widening::new(&layer, &format, weights, joined_pixels, optimize)
        .filter(|_| centred.is_none());
    let is_plain = matches!(format, Format::F32 | Format::F16) && joined_pixels == 1;
    let residual_padding = channel_padding(&layer).filter(|_| is_plain);
    if let Some(padding) = residual_padding {
        layer.residual = Some(site.graph.operands(padding)[0]);
    }
    let sparse = is_plain
        .then(|| SparsePanels::new(&layer, weights))
        .flatten();
    let may_scale_weights = is_plain && sparse.is_none() && optimize == Optimize::Speed;
    let gate = gate(&layer).filter(|_| may_scale_weights);
    if let Some(gate) = gate {
        layer.input = gate.image;
    }
    Some(Box::new(Conv {
        layer,
        weights,
        biases,
        format,
        arithmetic,
        joined_pixels,
        widening,
        sparse,
        centred,
        residual_padding,
        gate,
    }))
}

/// A number of columns whose divisors divide those of every run.
fn common_columns(layer: &LinearLayer<'_>, greatest: usize) -> usize {
    let columns = layer.conv.map(|_| layer.graph.ty(layer.result()).size(2));
    let Some(columns) = columns.filter(Size::is_ranged) else {
        return greatest;
    };
    let divides = |count: &usize| columns.div_exact(&Size::from(*count)).is_some();
    (1..=LANES).rev().find(divides).unwrap_or(1)
}

impl Kernel for Conv<'_> {
    fn needs(&self) -> Needs {
        let takes_borders = self.layer.conv.is_some() && !self.layer.is_wide();
        let scaled_bytes = self.channels().div_ceil(LANES) * self.layer.depth() * VECTOR_BYTES;
        let widened_bytes = self.widening.map(|widening| widening.scratch_bytes);
        Needs {
            scratch_bytes: self.gate.map(|_| scaled_bytes).or(widened_bytes),
            writes_inside_border: takes_borders,
            reads_inside_border: takes_borders,
            reads_fixed_pitches: self.layer.conv.is_some(),
            ..Needs::ranged()
        }
    }

    fn activation(&self) -> Option<NodeId> {
        match &self.arithmetic {
            Arithmetic::Floats { activation } => Some(activation.as_ref()?.node),
            _ => None,
        }
    }

    fn absorbed(&self) -> Vec<NodeId> {
        let gate = self.gate.map(|gate| gate.node);
        gate.into_iter().chain(self.residual_padding).collect()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let result = self.activation().unwrap_or(self.layer.node).into();
        let output = grid(&self.layer, result, packer);
        let mut geometry = self.geometry(output, packer);
        let has_ranged_images =
            self.layer.conv.is_some() && packer.graph.has_ranged_port(self.layer.node);
        if !has_ranged_images {
            // How far this gets depends on which tensors have come to lie inside a border.
            geometry.merge_rows();
        }
        let layer = self.descriptor(geometry, packer)?;
        let call = self.call(layer, packer);
        Ok(Action::Kernel(if has_ranged_images {
            sized_images(call, &self.layer, result, self.joined_pixels, packer)
        } else {
            // The rows of a matrix have become one row of pixels.
            call.sized("pixels.columns", self.layer.pixel_count())
        }))
    }

    fn as_link(&self) -> Option<&dyn Link> {
        let has_band_kernel = match self.format {
            Format::F32 | Format::Quantized(..) => self.widening.is_none(),
            Format::F16 => !self.layer.is_depthwise(),
            _ => false,
        };
        (has_band_kernel && self.layer.conv.is_some() && self.gate.is_none()).then_some(self)
    }
}

impl Link for Conv<'_> {
    fn conv(&self) -> NodeId {
        self.layer.node
    }

    fn kernel(&self) -> LinkKernel {
        if self.layer.is_depthwise() {
            LinkKernel::Depthwise
        } else if let Some(SparsePanels { panel_words, .. }) = self.sparse {
            LinkKernel::Sparse { panel_words }
        } else if self.format == Format::F16 {
            LinkKernel::DenseF16
        } else {
            LinkKernel::Dense
        }
    }

    fn pack_link(&self, packer: &mut Packer<'_>, output: Grid) -> Result<LinkLayer> {
        let geometry = self.geometry(output, packer);
        match self.descriptor(geometry, packer)? {
            TypedConv::F32(layer) | TypedConv::F16(layer) => Ok(LinkLayer::Floats(layer)),
            TypedConv::Bytes(layer) => Ok(LinkLayer::Bytes(layer)),
            TypedConv::I16(_) => unreachable!("`as_link` refuses it"),
        }
    }
}

impl Conv<'_> {
    fn geometry(&self, output: Grid, packer: &mut Packer<'_>) -> Geometry {
        let mut geometry = Geometry::placed(&self.layer, output, packer);
        geometry.join(self.joined_pixels);
        geometry
    }

    /// Of a joined pixel.
    fn channels(&self) -> usize {
        self.layer.outputs() * self.joined_pixels
    }

    fn residual_channels(&self) -> usize {
        match self.residual_padding.and(self.layer.residual) {
            Some(unpadded) => self.layer.graph.ty(unpadded).shape[3],
            None => self.channels(),
        }
    }

    fn descriptor(&self, geometry: Geometry, packer: &mut Packer<'_>) -> Result<TypedConv> {
        Ok(match &self.arithmetic {
            Arithmetic::Floats { activation } => {
                let activation = activation
                    .as_ref()
                    .map(|fused| fused.pack(packer, self.channels()));
                let residual = geometry
                    .residual
                    .map(|grid| (grid, self.residual_channels()));
                let epilogue = float_epilogue(self.layer.epilogue, residual, activation);
                let layer = self.with_epilogue(geometry, epilogue, packer)?;
                match self.format {
                    Format::F16 => TypedConv::F16(layer),
                    _ => TypedConv::F32(layer),
                }
            }
            Arithmetic::Bytes { channels, residual } => {
                let residual = geometry.residual.zip(*residual);
                let epilogue = ByteEpilogue {
                    output: channels.output,
                    has_zero_point_panel: self.format.has_zero_point_panel(),
                    sums_are_wide: channels.sums_are_wide,
                    residual: residual.map(|(grid, sum)| ByteResidual { grid, sum }),
                };
                TypedConv::Bytes(self.with_epilogue(geometry, epilogue, packer)?)
            }
            Arithmetic::I16 => TypedConv::I16(self.with_epilogue(geometry, SumEpilogue, packer)?),
        })
    }

    fn call(&self, layer: TypedConv, packer: &mut Packer<'_>) -> Call {
        if let TypedConv::F32(layer) | TypedConv::F16(layer) = layer {
            if let Some(SparsePanels { panel_words, .. }) = self.sparse {
                return call!(sparse_f32(kernels::Sparse { layer, panel_words }));
            }
            if let (Some(gate), Place::Constant(weights)) = (self.gate, layer.panels) {
                let panels = Place::Arena(packer.scratch().start);
                return call!(gated_conv_f32(kernels::Gated {
                    layer: kernels::Conv { panels, ..layer },
                    factors: packer.place(gate.factors),
                    weights,
                    has_halves: self.format == Format::F16,
                }));
            }
        }
        match self.widening {
            Some(widening) => self.narrow_call(layer, widening, packer),
            None if self.layer.is_depthwise() => layer.depthwise_call(),
            None => layer.dense_call(),
        }
    }

    fn narrow_call(&self, layer: TypedConv, widening: Widening, packer: &mut Packer<'_>) -> Call {
        match (layer, &self.layer.epilogue.weight_scaling) {
            (TypedConv::Bytes(layer), _) => {
                call!(nibble_conv_8bit(widening.descriptor(layer, packer)))
            }
            (TypedConv::I16(layer), _) => {
                call!(nibble_conv_i16(widening.descriptor(layer, packer)))
            }
            (TypedConv::F32(layer), Some(scaling)) => {
                let scaled = kernels::Scaled {
                    narrow: widening.descriptor(layer, packer),
                    has_nibbles: widening.has_nibbles,
                    scalings: packer.store(&panel_scalings(scaling, self.joined_pixels)),
                };
                if widening.is_scaled_row {
                    call!(scaled_row_f32(scaled))
                } else {
                    call!(scaled_conv_f32(scaled))
                }
            }
            _ => unreachable!("only integer weights are widened"),
        }
    }

    /// Stores the headers, the panels and the taps.
    fn with_epilogue<E>(
        &self,
        geometry: Geometry,
        epilogue: E,
        packer: &mut Packer<'_>,
    ) -> Result<kernels::Conv<E>> {
        let headers = match &self.arithmetic {
            Arithmetic::Bytes { channels, .. } => {
                packer.store(&channels.headers(self.joined_pixels, &self.format))
            }
            _ => packer.store(&bias_headers(self.biases, self.joined_pixels)),
        };
        let mut layout = geometry.footprint.layout(self.joined_pixels);
        let panels = Panels {
            format: self.format.clone(),
            channels: self.layer.outputs(),
            taps: layout.offsets.len(),
            slots: layout.slots,
        };
        let has_nibbles = self.widening.is_some_and(|widening| widening.has_nibbles);
        let panels = if let Some(sparse) = &self.sparse {
            packer.store(&sparse.words)
        } else if let Some(centred) = &self.centred {
            packer.store(&centred.pack(&panels, &mut layout.offsets))
        } else {
            store_panels(self.weights, panels, has_nibbles, packer)?
        };
        Ok(kernels::Conv {
            pixels: geometry.pixels,
            channels: self.channels(),
            input: geometry.input,
            output: geometry.output,
            headers: Place::Constant(headers),
            panels: Place::Constant(panels),
            taps: store_taps(&layout.offsets, packer),
            epilogue,
        })
    }
}

/// A descriptor, by the suffix of the kernels that take it.
enum TypedConv {
    F32(kernels::Conv<FloatEpilogue>),
    F16(kernels::Conv<FloatEpilogue>),
    Bytes(kernels::Conv<ByteEpilogue>),
    I16(kernels::Conv<SumEpilogue>),
}

impl TypedConv {
    fn dense_call(self) -> Call {
        match self {
            Self::F32(layer) => call!(conv_f32(layer)),
            Self::F16(layer) => call!(conv_f16(layer)),
            Self::Bytes(layer) => call!(conv_8bit(layer)),
            Self::I16(layer) => call!(conv_i16(layer)),
        }
    }

    fn depthwise_call(self) -> Call {
        match self {
            Self::F32(layer) => call!(depthwise_f32(layer)),
            Self::F16(layer) => call!(depthwise_f16(layer)),
            Self::Bytes(layer) => call!(depthwise_8bit(layer)),
            Self::I16(layer) => call!(depthwise_i16(layer)),
        }
    }
}

descriptor!(Conv<E> { pixels, channels, input, output, taps, headers, panels, epilogue });
descriptor!(Gated {
    layer,
    factors,
    weights,
    has_halves
});
descriptor!(Extent {
    images,
    rows,
    columns
});
descriptor!(Taps { offset, len });
