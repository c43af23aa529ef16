//! 8-bit depthwise layers with a 3×3 window, for the kernel that slides along a row and loads each
//! column once for all of the windows that hold it.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Data, LinearLayer, NodeId};
use nnbake_runtime::kernels::{
    ByteEpilogue, Conv, Extent, Grid, LinkKernel, Place, depthwise_3x3_stride,
};
use nnbake_runtime::simd::LANES;

use super::byte_channels::ByteChannels;
use super::geometry::Geometry;
use super::panels::{ByteLayout, Format, Panels, QuantizedWeights};
use super::taps::store_taps;
use crate::descriptor::call;
use crate::kernels::kernel::{Kernel, Link, LinkLayer, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

const TAPS: usize = 3 * 3;

/// The kernel pays for each row, so a tall image with shorter rows than this is transposed.
const SHORT_ROW: usize = 8;

/// In a shorter row, too few windows share columns.
const MIN_ROW: usize = 3;

const HALF_PANEL: usize = LANES / 2;

struct Depthwise3x3<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    channels: ByteChannels,
    /// Whether it slides down the columns.
    is_transposed: bool,
    /// 2 if two neighbours fill one panel, and otherwise 1. The kernel takes such a pair for one
    /// pixel at stride 2.
    joined_pixels: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer?;
    let is_3x3_depthwise = layer.is_depthwise() && layer.depth() == TAPS;
    if !is_3x3_depthwise || layer.residual.is_some() || layer.outputs() < HALF_PANEL {
        return None;
    }
    let requantization = layer.epilogue.requantization.as_ref()?;
    let (weights, biases) = layer.parameters()?;

    let mut geometry = Geometry::unplaced(&layer);
    let Extent { rows, columns, .. } = geometry.pixels;
    let is_transposed = columns < SHORT_ROW && columns < rows;
    if is_transposed {
        geometry.transpose();
    }
    let taps = taps(&geometry, is_transposed);
    let window_step = geometry.input.strides.pixel;
    let stride = depthwise_3x3_stride(&taps, window_step)?;
    if geometry.pixels.columns < MIN_ROW {
        return None;
    }

    let channels = ByteChannels::new(&layer, requantization, weights, biases, site.target);
    if !centred_weights_fit_i8(weights, &channels.weights) {
        return None;
    }

    let pairs_fill_a_panel = layer.outputs() == HALF_PANEL
        && window_step == HALF_PANEL
        && stride == 1
        && !is_transposed
        && columns.is_multiple_of(2);
    let joined_pixels = if pairs_fill_a_panel { 2 } else { 1 };
    Some(Box::new(Depthwise3x3 {
        layer,
        weights,
        channels,
        is_transposed,
        joined_pixels,
    }))
}

/// Whether every weight that counts is still an `i8` once its zero point is subtracted.
fn centred_weights_fit_i8(data: &Data, weights: &QuantizedWeights) -> bool {
    let fits = |&stored: &u8| i8::try_from(weights.centred(stored)).is_ok();
    let mut channels = data.bytes().chunks(TAPS).zip(&weights.constant_channels);
    channels.all(|(row, &is_constant)| is_constant || row.iter().all(fits))
}

/// The index in the layer's window of each of the kernel's taps.
fn tap_order(is_transposed: bool) -> [usize; TAPS] {
    if is_transposed {
        [0, 3, 6, 1, 4, 7, 2, 5, 8]
    } else {
        [0, 1, 2, 3, 4, 5, 6, 7, 8]
    }
}

fn taps(geometry: &Geometry, is_transposed: bool) -> [u32; TAPS] {
    tap_order(is_transposed).map(|index| geometry.footprint.pixel_offsets[index] as u32)
}

impl Kernel for Depthwise3x3<'_> {
    fn needs(&self) -> Needs {
        Needs {
            writes_inside_border: true,
            reads_inside_border: true,
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let output = packer.grid(self.layer.result());
        let layer = self.descriptor(output, packer)?;
        Ok(Action::Kernel(call!(depthwise_3x3_8bit(layer))))
    }

    fn as_link(&self) -> Option<&dyn Link> {
        (!self.is_transposed).then_some(self)
    }
}

impl Link for Depthwise3x3<'_> {
    fn conv(&self) -> NodeId {
        self.layer.node
    }

    fn kernel(&self) -> LinkKernel {
        LinkKernel::Depthwise3x3
    }

    fn pack_link(&self, packer: &mut Packer<'_>, output: Grid) -> Result<LinkLayer> {
        self.descriptor(output, packer).map(LinkLayer::Bytes)
    }
}

impl Depthwise3x3<'_> {
    fn descriptor(&self, output: Grid, packer: &mut Packer<'_>) -> Result<Conv<ByteEpilogue>> {
        let mut geometry = Geometry::placed(&self.layer, output, packer);
        if self.is_transposed {
            geometry.transpose();
        }
        geometry.join(self.joined_pixels);

        let tap_order = tap_order(self.is_transposed);
        let layout = ByteLayout::Depthwise3x3 { tap_order };
        let format = Format::Quantized(self.channels.weights.clone(), layout);
        let headers = self.channels.headers(self.joined_pixels, &format);
        // A lane has a word for each of the three columns, and is filled in one piece.
        let panels = Panels {
            format,
            channels: self.layer.outputs(),
            taps: 3,
            slots: vec![vec![0]; self.joined_pixels],
        };
        Ok(Conv {
            pixels: geometry.pixels,
            channels: self.layer.outputs() * self.joined_pixels,
            input: geometry.input,
            output: geometry.output,
            headers: Place::Constant(packer.store(&headers)),
            panels: Place::Constant(packer.pool.store_packed(self.weights, panels)?),
            taps: store_taps(&taps(&geometry, self.is_transposed), packer),
            epilogue: ByteEpilogue {
                output: self.channels.output,
                has_zero_point_panel: false,
                sums_are_wide: self.channels.sums_are_wide,
                residual: None,
            },
        })
    }
}
