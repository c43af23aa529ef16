//! 8-bit depthwise layers whose nine taps are three rows of three, for the kernel that slides along a row and reads each
//! column once for all of its windows.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Data, LinearLayer, NodeId};
use nnbake_runtime::kernels::{ByteEpilogue, Conv, Grid, Kind, Place, triple_stride};
use nnbake_runtime::simd::LANES;

use super::byte_channels::ByteChannels;
use super::geometry::Geometry;
use super::panels::{ByteOrder, Format, Panels};
use crate::descriptor::call;
use crate::kernels::kernel::{Kernel, Link, LinkLayer, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// The kernel pays for each row, so an image with shorter rows than this is better transposed.
const SHORT_ROW: usize = 8;

struct Depthwise3x3<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    channels: ByteChannels,
    /// Whether it slides down the columns.
    is_transposed: bool,
    /// 2 if two neighbours fill one panel. They are then a single pixel, whose windows are two columns apart.
    joined_pixels: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site
        .layer
        .filter(|layer| layer.is_depthwise() && layer.residual.is_none())?;
    let requantization = layer.epilogue.requantization.as_ref()?;
    let (weights, biases) = layer.parameters()?;
    if layer.depth() != 9 || layer.outputs() < LANES / 2 {
        return None;
    }

    let mut geometry = Geometry::dense(&layer);
    let [_, rows, columns] = geometry.pixels;
    let is_transposed = columns < SHORT_ROW.min(rows);
    if is_transposed {
        geometry.transpose();
    }
    let taps = taps(&geometry, is_transposed);
    if geometry.pixels[2] < 3 || triple_stride(&taps, geometry.input.steps[2]).is_none() {
        return None;
    }

    let channels = ByteChannels::new(&layer, requantization, weights, biases);
    let fits_i8 = |(row, &is_constant): (&[u8], &bool)| {
        is_constant
            || row
                .iter()
                .all(|&weight| i8::try_from(channels.weights.centred(weight)).is_ok())
    };
    if !weights
        .bytes()
        .chunks(9)
        .zip(&channels.weights.constant_channels)
        .all(fits_i8)
    {
        return None;
    }

    let distances = [
        layer.outputs(),
        geometry.input.steps[2],
        (taps[1] - taps[0]) as usize,
    ];
    let pairs_fill_a_panel =
        !is_transposed && distances == [LANES / 2; 3] && columns.is_multiple_of(2);
    let joined_pixels = if pairs_fill_a_panel { 2 } else { 1 };
    Some(Box::new(Depthwise3x3 {
        layer,
        weights,
        channels,
        is_transposed,
        joined_pixels,
    }))
}

/// The numbers of the window's taps, in the kernel's order.
fn tap_order(is_transposed: bool) -> [usize; 9] {
    if is_transposed {
        [0, 3, 6, 1, 4, 7, 2, 5, 8]
    } else {
        [0, 1, 2, 3, 4, 5, 6, 7, 8]
    }
}

fn taps(geometry: &Geometry, is_transposed: bool) -> [u32; 9] {
    tap_order(is_transposed).map(|tap| geometry.footprint.pixels[tap] as u32)
}

impl Depthwise3x3<'_> {
    fn descriptor(&self, output: Grid, packer: &mut Packer<'_>) -> Result<Conv<ByteEpilogue>> {
        let mut geometry = Geometry::placed(&self.layer, output, packer);
        if self.is_transposed {
            geometry.transpose();
        }
        geometry.join(self.joined_pixels);
        let taps = taps(&geometry, self.is_transposed);
        let panels = Panels {
            format: Format::Quantized(
                self.channels.weights.clone(),
                ByteOrder::Columns(tap_order(self.is_transposed)),
            ),
            channels: self.layer.outputs(),
            taps: 3,
            slots: vec![vec![0]; self.joined_pixels],
        };
        Ok(Conv {
            pixels: geometry.pixels,
            channels: self.layer.outputs() * self.joined_pixels,
            input: geometry.input,
            output: geometry.output,
            headers: Place::Constant(
                packer.store(&self.channels.headers(self.joined_pixels, false)),
            ),
            panels: Place::Constant(packer.pool.store_packed(self.weights, panels)?),
            taps: (packer.store(&taps), taps.len()),
            epilogue: ByteEpilogue {
                output: self.channels.output,
                zero_point_panel: false,
                wide: self.channels.has_wide_sums,
                residual: None,
            },
        })
    }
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
        Ok(Action::Kernel(call!(depthwise_3x3_8bit(
            self.descriptor(output, packer)?
        ))))
    }

    fn as_link(&self) -> Option<&dyn Link> {
        (!self.is_transposed).then_some(self)
    }
}

impl Link for Depthwise3x3<'_> {
    fn conv(&self) -> NodeId {
        self.layer.node
    }

    fn pack_link(&self, packer: &mut Packer<'_>, output: Grid) -> Result<(Kind, LinkLayer)> {
        Ok((
            Kind::Triples,
            LinkLayer::Bytes(self.descriptor(output, packer)?),
        ))
    }
}
