//! Products of many rows of floats with weights that arrive at run time, which each run packs into panels.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, LinearLayer};
use nnbake_runtime::kernels::{self, Grid, Place};
use nnbake_runtime::simd::LANES;

use super::epilogue::float_epilogue;
use super::taps::consecutive_floats;
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Repacked<'a>(LinearLayer<'a>);

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let layer = site
        .layer
        .filter(|layer| layer.conv.is_none() && layer.residual.is_none())?;
    let has_run_time_floats = layer.element(layer.weights) == ElementType::F32
        && site.graph.constant(layer.weights).is_none();
    // Enough rows share the panels to pay for the packing.
    let gains = layer.rows_per_batch() >= LANES
        && layer.outputs() >= LANES / 2
        && !site.target.wants_smallest_arena();
    if !(has_run_time_floats && gains) {
        return None;
    }
    Some(Box::new(Repacked(layer)))
}

impl Kernel for Repacked<'_> {
    fn needs(&self) -> Needs {
        let scratch_bytes = kernels::Repacked::scratch_bytes(self.0.outputs(), self.0.depth());
        Needs {
            scratch_bytes: Some(scratch_bytes),
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let Self(layer) = self;
        let channels = layer.outputs();
        let depth = layer.depth();
        let rows = layer.rows_per_batch();
        let mut grid = |value, row_len| {
            let row_bytes = row_len * size_of::<f32>();
            Grid {
                place: packer.place(value),
                steps: [0, rows * row_bytes, row_bytes],
            }
        };
        let input = grid(layer.input, depth);
        let output = grid(layer.result(), channels);
        let headers = packer.scratch().start;
        let product = kernels::Conv {
            pixels: [1, layer.batches(), rows],
            channels,
            input,
            output,
            taps: (packer.store(&consecutive_floats(depth)), depth),
            headers: Place::Arena(headers),
            panels: Place::Arena(headers + kernels::Repacked::header_bytes(channels)),
            epilogue: float_epilogue(layer.epilogue, None, None),
        };
        Ok(Action::Kernel(call!(matmul_f32(kernels::Repacked {
            weights: packer.place(layer.weights),
            bias: packer.place(layer.bias),
            layer: product,
        }))))
    }
}

descriptor!(Repacked {
    weights,
    bias,
    layer
});
