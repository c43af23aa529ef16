//! Products of many rows of floats with weights that arrive at run time. Each run packs those into
//! panels in scratch space, and then calls the general convolution kernel.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, LinearLayer};
use nnbake_runtime::kernels::{self, Extent, Grid, Place, Strides};
use nnbake_runtime::simd::LANES;

use super::epilogue::float_epilogue;
use super::taps::{consecutive_floats, store_taps};
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Repacked<'a> {
    layer: LinearLayer<'a>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site.layer?;
    let is_plain_product = layer.conv.is_none() && layer.residual.is_none();
    let has_run_time_floats = layer.element(layer.weights) == ElementType::F32
        && site.graph.constant(layer.weights).is_none();
    // Enough rows share the panels to pay for the packing.
    let is_worthwhile = layer.rows_per_batch() >= LANES
        && layer.outputs() >= LANES / 2
        && !site.target.wants_smallest_arena();
    if !(is_plain_product && has_run_time_floats && is_worthwhile) {
        return None;
    }
    Some(Box::new(Repacked { layer }))
}

impl Kernel for Repacked<'_> {
    fn needs(&self) -> Needs {
        let scratch_bytes =
            kernels::Repacked::scratch_bytes(self.layer.outputs(), self.layer.depth());
        Needs {
            scratch_bytes: Some(scratch_bytes),
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let layer = &self.layer;
        let channels = layer.outputs();
        let depth = layer.depth();
        let rows = layer.rows_per_batch();
        // For the kernel, each batch is a row of one image, and each row of a matrix is a pixel.
        let mut grid = |value, row_len| {
            let row_bytes = row_len * size_of::<f32>();
            Grid {
                place: packer.place(value),
                strides: Strides {
                    image: 0,
                    row: rows * row_bytes,
                    pixel: row_bytes,
                },
            }
        };
        let input = grid(layer.input, depth);
        let output = grid(layer.result(), channels);
        let headers = packer.scratch().start;
        let product = kernels::Conv {
            pixels: Extent {
                images: 1,
                rows: layer.batches(),
                columns: rows,
            },
            channels,
            input,
            output,
            taps: store_taps(&consecutive_floats(depth), packer),
            headers: Place::Arena(headers),
            panels: Place::Arena(headers + kernels::Repacked::header_bytes(channels)),
            epilogue: float_epilogue(layer.epilogue, None, None),
        };
        let repacked = kernels::Repacked {
            weights: packer.place(layer.weights),
            bias: packer.place(layer.bias),
            layer: product,
        };
        Ok(Action::Kernel(call!(matmul_f32(repacked))))
    }
}

descriptor!(Repacked {
    weights,
    bias,
    layer
});
