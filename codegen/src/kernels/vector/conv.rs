//! Convolutions, and matrix products with constant weights, for the one loop over a table of taps and panels of weights.

use nnbake_compiler::ir::{Data, ElementType, LinearLayer, NodeId};
use nnbake_compiler::{Optimize, Result};
use nnbake_runtime::kernels::{
    self, ByteEpilogue, ByteSum, FloatEpilogue, Grid, Kind, Place, SumEpilogue,
};

use super::activation::FusedActivation;
use super::byte_channels::ByteChannels;
use super::epilogue::float_epilogue;
use super::geometry::{Geometry, grid};
use super::panels::{ByteOrder, Format, Panels, bias_headers};
use crate::descriptor::call;
use crate::kernels::common::byte_sum;
use crate::kernels::kernel::{Kernel, Link, LinkLayer, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Conv<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    biases: &'a Data,
    arithmetic: Arithmetic,
    /// So many neighbours of a row count as one pixel with their channels side by side, which fills the panels of a layer
    /// with few channels.
    joined_pixels: usize,
}

enum Arithmetic {
    Floats {
        has_f16_weights: bool,
        activation: Option<FusedActivation>,
    },
    Bytes {
        channels: ByteChannels,
        has_zero_point_panel: bool,
        residual: Option<ByteSum>,
    },
    /// Of `i16` inputs and `i8` weights, into `i32` sums.
    Shorts,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site
        .layer
        .filter(|layer| layer.groups() == 1 || layer.is_depthwise())?;
    let (weights, biases) = layer.parameters()?;
    let arithmetic = match (&layer.epilogue.requantization, layer.element(layer.weights)) {
        (None, ElementType::I8) if site.result.element == ElementType::I32 => Arithmetic::Shorts,
        (None, element @ (ElementType::F32 | ElementType::F16)) => Arithmetic::Floats {
            has_f16_weights: element == ElementType::F16,
            activation: FusedActivation::after(&layer, site.target),
        },
        (None, _) => return None,
        (Some(requantization), _) => {
            let channels = ByteChannels::new(&layer, requantization, weights, biases);
            // Depthwise weights are wide enough to have their zero point subtracted beforehand.
            let has_zero_point_panel =
                !layer.is_depthwise() && channels.weights.signed_zero_point() != 0;
            Arithmetic::Bytes {
                channels,
                has_zero_point_panel,
                residual: byte_sum::residual(&layer),
            }
        }
    };
    // The zero point's share is measured once per pixel, so such a layer's pixels stay apart.
    let may_join = site.target.optimize == Optimize::Speed
        && !matches!(
            arithmetic,
            Arithmetic::Bytes {
                has_zero_point_panel: true,
                ..
            }
        );
    let geometry = may_join.then(|| Geometry::dense(&layer));
    let joined_pixels = geometry.map_or(1, |it| {
        it.footprint.pixels_to_join(layer.outputs(), it.pixels[2])
    });
    Some(Box::new(Conv {
        layer,
        weights,
        biases,
        arithmetic,
        joined_pixels,
    }))
}

impl Kernel for Conv<'_> {
    fn needs(&self) -> Needs {
        let takes_borders = self.layer.conv.is_some() && !self.layer.is_wide();
        Needs {
            writes_inside_border: takes_borders,
            reads_inside_border: takes_borders,
            ..Needs::default()
        }
    }

    fn activation(&self) -> Option<NodeId> {
        let Arithmetic::Floats { activation, .. } = &self.arithmetic else {
            return None;
        };
        activation.as_ref().map(|activation| activation.node)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let result = self.activation().unwrap_or(self.layer.node).into();
        let output = grid(&self.layer, result, packer);
        let mut geometry = self.geometry(output, packer);
        geometry.merge_rows();
        let is_depthwise = self.layer.is_depthwise();
        Ok(Action::Kernel(
            match (self.descriptor(geometry, packer)?, is_depthwise) {
                (Layer::Floats(layer), false) => call!(conv_f32(layer)),
                (Layer::Floats(layer), true) => call!(depthwise_f32(layer)),
                (Layer::Halves(layer), false) => call!(conv_f16(layer)),
                (Layer::Halves(layer), true) => call!(depthwise_f16(layer)),
                (Layer::Bytes(layer), false) => call!(conv_8bit(layer)),
                (Layer::Bytes(layer), true) => call!(depthwise_8bit(layer)),
                (Layer::Shorts(layer), false) => call!(conv_i16(layer)),
                (Layer::Shorts(layer), true) => call!(depthwise_i16(layer)),
            },
        ))
    }

    fn as_link(&self) -> Option<&dyn Link> {
        let has_bands = matches!(
            self.arithmetic,
            Arithmetic::Floats {
                has_f16_weights: false,
                ..
            } | Arithmetic::Bytes { .. }
        );
        (has_bands && self.layer.conv.is_some()).then_some(self)
    }
}

impl Link for Conv<'_> {
    fn conv(&self) -> NodeId {
        self.layer.node
    }

    fn pack_link(&self, packer: &mut Packer<'_>, output: Grid) -> Result<(Kind, LinkLayer)> {
        let kind = if self.layer.is_depthwise() {
            Kind::PerTap
        } else {
            Kind::Dense
        };
        let geometry = self.geometry(output, packer);
        match self.descriptor(geometry, packer)? {
            Layer::Floats(layer) => Ok((kind, LinkLayer::Floats(layer))),
            Layer::Bytes(layer) => Ok((kind, LinkLayer::Bytes(layer))),
            Layer::Halves(_) | Layer::Shorts(_) => unreachable!("those are no links"),
        }
    }
}

/// A descriptor, by the kernels that take it.
enum Layer {
    Floats(kernels::Conv<FloatEpilogue>),
    Halves(kernels::Conv<FloatEpilogue>),
    Bytes(kernels::Conv<ByteEpilogue>),
    Shorts(kernels::Conv<SumEpilogue>),
}

impl Conv<'_> {
    fn geometry(&self, output: Grid, packer: &mut Packer<'_>) -> Geometry {
        let mut geometry = Geometry::placed(&self.layer, output, packer);
        geometry.join(self.joined_pixels);
        geometry
    }

    fn descriptor(&self, geometry: Geometry, packer: &mut Packer<'_>) -> Result<Layer> {
        let is_depthwise = self.layer.is_depthwise();
        match &self.arithmetic {
            Arithmetic::Floats {
                has_f16_weights,
                activation,
            } => {
                let channels = self.layer.outputs() * self.joined_pixels;
                let activation = activation
                    .as_ref()
                    .map(|activation| activation.pack(packer, channels));
                let epilogue = float_epilogue(self.layer.epilogue, geometry.residual, activation);
                let headers = packer.store(&bias_headers(self.biases, self.joined_pixels));
                if *has_f16_weights {
                    self.with_panels(geometry, headers, Format::Half, epilogue, packer)
                        .map(Layer::Halves)
                } else {
                    self.with_panels(geometry, headers, Format::Float, epilogue, packer)
                        .map(Layer::Floats)
                }
            }
            Arithmetic::Bytes {
                channels,
                has_zero_point_panel,
                residual,
            } => {
                let epilogue = ByteEpilogue {
                    output: channels.output,
                    zero_point_panel: *has_zero_point_panel,
                    wide: channels.has_wide_sums,
                    residual: geometry.residual.zip(*residual),
                };
                let headers =
                    packer.store(&channels.headers(self.joined_pixels, *has_zero_point_panel));
                let order = if is_depthwise {
                    ByteOrder::Depthwise
                } else {
                    ByteOrder::Dense
                };
                let format = Format::Quantized(channels.weights.clone(), order);
                self.with_panels(geometry, headers, format, epilogue, packer)
                    .map(Layer::Bytes)
            }
            Arithmetic::Shorts => {
                let headers = packer.store(&bias_headers(self.biases, self.joined_pixels));
                let format = if is_depthwise {
                    Format::Short
                } else {
                    Format::BytePair
                };
                self.with_panels(geometry, headers, format, SumEpilogue, packer)
                    .map(Layer::Shorts)
            }
        }
    }

    /// Stores the taps and the panels.
    fn with_panels<E>(
        &self,
        geometry: Geometry,
        headers: usize,
        format: Format,
        epilogue: E,
        packer: &mut Packer<'_>,
    ) -> Result<kernels::Conv<E>> {
        let taps = geometry.footprint.taps(self.joined_pixels);
        let panels = Panels {
            format,
            channels: self.layer.outputs(),
            taps: taps.offsets.len(),
            slots: taps.slots,
        };
        Ok(kernels::Conv {
            pixels: geometry.pixels,
            channels: self.layer.outputs() * self.joined_pixels,
            input: geometry.input,
            output: geometry.output,
            headers: Place::Constant(headers),
            panels: Place::Constant(packer.pool.store_packed(self.weights, panels)?),
            taps: (packer.store(&taps.offsets), taps.offsets.len()),
            epilogue,
        })
    }
}
