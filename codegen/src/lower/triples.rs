//! Picks the 3×3 depthwise layers of bytes whose windows share columns, for the kernel that gains from that.

use nnbake_compiler::Result;
use nnbake_runtime::kernels::{ByteEpilogue, Conv, Place, triple_stride};
use nnbake_runtime::simd::LANES;

use super::Lowering;
use super::conv::Geometry;
use super::panels::{self, Channel};
use super::windows::Taps;

/// The taps in the kernel's order, if it runs along the rows or down the columns.
const ALONG: [usize; 9] = [0, 1, 2, 3, 4, 5, 6, 7, 8];
const DOWN: [usize; 9] = [0, 3, 6, 1, 4, 7, 2, 5, 8];

/// The kernel pays for each row, so an image with shorter rows than this is better taken on its side.
const SHORT_ROW: usize = 8;

impl Lowering<'_> {
    /// `None` if the layer is better off, or only right, with a vector for each tap.
    pub(super) fn triples(
        &mut self,
        geometry: &Geometry,
        channels: &[Channel<'_>],
        epilogue: ByteEpilogue,
    ) -> Result<Option<Conv<ByteEpilogue>>> {
        let Geometry { mut pixels, ref grids, ref footprint, is_banded } = *geometry;
        let [mut input, mut output] = grids[..] else { return Ok(None) };
        if !footprint.depthwise || footprint.pixels.len() != 9 || channels.len() < LANES / 2 {
            return Ok(None);
        }
        let is_turned = !is_banded && pixels[2] < SHORT_ROW.min(pixels[1]);
        if is_turned {
            [&mut pixels, &mut input.steps, &mut output.steps].into_iter().for_each(|axes| axes.swap(1, 2));
        }
        let order = if is_turned { DOWN } else { ALONG };
        let offsets = order.map(|tap| footprint.pixels[tap] as u32);
        if pixels[2] < 3 || triple_stride(&offsets, input.steps[2]).is_none() {
            return Ok(None);
        }
        let Some(channels): Option<Vec<_>> = channels.iter().map(|it| it.by_columns(order)).collect() else {
            return Ok(None);
        };
        // Two neighbours that fill one panel are a single pixel, whose windows are two columns apart.
        let touch = [input.steps[2], output.steps[2], (offsets[1] - offsets[0]) as usize] == [LANES / 2; 3];
        let joined = 1 + usize::from(touch && channels.len() == LANES / 2 && pixels[2].is_multiple_of(2));
        (pixels[2], input.steps[2], output.steps[2]) =
            (pixels[2] / joined, input.steps[2] * joined, output.steps[2] * joined);
        let columns = Taps { offsets: vec![0; 3], slots: vec![vec![0]; joined] };
        self.constants.reserve(panels::packed_len(&channels, &columns).saturating_mul(4))?;
        Ok(Some(Conv {
            pixels,
            channels: channels.len() * joined,
            input,
            output,
            taps: (self.store(&offsets), offsets.len()),
            panels: Place::Constant(self.store(&panels::pack(&channels, &columns))),
            epilogue,
        }))
    }
}
