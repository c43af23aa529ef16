//! The `i8` layers, pools and sums of a Cortex-M with Helium. What they do not take is left to the
//! other compact kernels.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Data, ElementType, Op, PoolKind};
use nnbake_runtime::kernels::compact::helium_lanes::{GROUP, SUMS, VECTOR};
use nnbake_runtime::kernels::{self, Axis, ByteAddend};

use super::nibbles::Nibble;
use super::sliding::Reading;
use super::tuned::TunedLayer;
use super::{add, depthwise, matvec, pool};
use crate::descriptor::{Call, Descriptor};
use crate::kernels::common::byte_sum;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::byte_range;
use crate::kernels::packer::Packer;
use crate::program::Action;
use crate::weights::Packing;

/// The sum of more taps may not fit in `i16`.
const MAX_AVERAGED_TAPS: usize = 256;

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    if !site.target.has_helium {
        return None;
    }
    layer(site).or_else(|| pool(site)).or_else(|| {
        let kernel = add::select(site)?;
        Some(renamed(kernel, "compact::helium::add_8bit"))
    })
}

fn layer<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let tuned = TunedLayer::of(site)?;
    let multipliers = &tuned.scaling.requantization.multipliers;
    if multipliers
        .iter()
        .any(|it| it.exponent > 0 && it.mantissa != 0)
    {
        return None;
    }
    let form = if tuned.layer.groups() == 1 {
        let is_pointwise = tuned.layer.depth() == tuned.sliding.geometry.input_channels;
        let is_fixed = !site.graph.has_ranged_port(site.node);
        let is_in_runs = tuned.sliding.is_matrix_product() && (is_fixed || is_pointwise);
        if is_in_runs {
            Form::Product
        } else {
            Form::Gathered
        }
    } else {
        depthwise::select(site)?;
        if !tuned.layer.outputs().is_multiple_of(GROUP) || tuned.layer.residual.is_some() {
            return None;
        }
        Form::Depthwise
    };
    Some(Box::new(Layer { tuned, form }))
}

fn pool<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Pool(layer) = site.op else {
        return None;
    };
    let window = &layer.window;
    // At no size may a window lie wholly in the padding.
    let always_has_taps = (0..2).all(|axis| {
        let reaches_image = window.padding[axis]
            .iter()
            .all(|&it| it < window.size[axis]);
        reaches_image && window.dilation[axis] == 1
    });
    let is_in_groups =
        site.result.shape[3].is_multiple_of(GROUP) && !site.result.size(3).is_ranged();
    if site.result.element != ElementType::I8 || !is_in_groups || !always_has_taps {
        return None;
    }
    let [height, width] = window.size;
    let function = match layer.kind {
        PoolKind::Max => "compact::helium::max_pool_i8",
        PoolKind::Average if height.saturating_mul(width) <= MAX_AVERAGED_TAPS => {
            "compact::helium::average_pool_i8"
        }
        PoolKind::Average => return None,
    };
    Some(renamed(pool::select(site)?, function))
}

fn renamed<'a>(kernel: Box<dyn Kernel + 'a>, function: &'static str) -> Box<dyn Kernel + 'a> {
    Box::new(Renamed { kernel, function })
}

/// Another function for the descriptor of a kernel.
struct Renamed<'a> {
    kernel: Box<dyn Kernel + 'a>,
    function: &'static str,
}

impl Kernel for Renamed<'_> {
    fn needs(&self) -> Needs {
        self.kernel.needs()
    }

    fn rolling_axis(&self) -> Option<Axis> {
        self.kernel.rolling_axis()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let mut action = self.kernel.pack(packer)?;
        if let Action::Kernel(call) = &mut action {
            call.function = self.function;
        }
        Ok(action)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// The windows are consecutive runs of the input.
    Product,
    /// Each window is copied to the scratch first.
    Gathered,
    Depthwise,
}

struct Layer<'a> {
    tuned: TunedLayer<'a>,
    form: Form,
}

impl Layer<'_> {
    /// Room for a pixel that waits for its residual, and then for a window.
    fn scratch_bytes(&self) -> usize {
        let layer = &self.tuned.layer;
        let staged = layer.residual.map_or(0, |_| layer.outputs());
        staged + usize::from(self.form == Form::Gathered) * layer.depth()
    }

    /// For each four channels their biases, their mantissas and their exponents.
    fn parameters(&self) -> Vec<i32> {
        let channels = self.tuned.layer.outputs();
        let mut order = Vec::from_iter(0..channels.next_multiple_of(SUMS));
        let biases = if self.form == Form::Depthwise {
            order.sort_by_key(|channel| (channel / GROUP, channel % 2));
            self.tuned.biases.to_vec()
        } else {
            matvec::biases_with_zero_point(&self.tuned)
        };
        let multipliers = &self.tuned.scaling.requantization.multipliers;
        let numbers = |channel: usize| {
            // A last block repeats a channel, and stores nothing for it.
            let channel = channel.min(channels - 1);
            let multiplier = multipliers[channel % multipliers.len()];
            [
                biases[channel],
                multiplier.mantissa,
                multiplier.exponent.clamp(-31, 0),
            ]
        };
        let mut table = Vec::new();
        for block in order.chunks(SUMS) {
            for kind in 0..3 {
                table.extend(block.iter().map(|&channel| numbers(channel)[kind]));
            }
        }
        table
    }

    fn scaling(&self, packer: &mut Packer<'_>) -> kernels::Scaling {
        let layer = &self.tuned.layer;
        let zero_point = self.tuned.scaling.requantization.output_zero;
        let residual = layer.residual.zip(byte_sum::residual(layer));
        kernels::Scaling {
            multipliers: packer.store(&self.parameters()),
            per_channel: true,
            output: byte_range(ElementType::I8, zero_point, layer.epilogue.clamp),
            residual: residual.map(|(tensor, sum)| ByteAddend {
                tensor: packer.place(tensor),
                sum,
            }),
        }
    }
}

impl Kernel for Layer<'_> {
    fn needs(&self) -> Needs {
        let reading = match self.form {
            Form::Gathered => Reading::Gathered,
            Form::Product | Form::Depthwise => Reading::InPlace,
        };
        Needs {
            scratch_bytes: Some(self.scratch_bytes()).filter(|&bytes| bytes > 0),
            ..self.tuned.sliding.layer_needs(&self.tuned.layer, reading)
        }
    }

    fn rolling_axis(&self) -> Option<Axis> {
        Some(self.tuned.sliding.geometry.down)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let tuned = &self.tuned;
        let sliding = tuned.sliding.placed(packer)?;
        let scaling = self.scaling(packer);
        let has_nibbles = tuned.variant.has_nibbles;
        let (block_channels, run, folded_group) = match self.form {
            Form::Depthwise => (GROUP, 1, 2),
            Form::Product | Form::Gathered => (SUMS, VECTOR, SUMS * VECTOR),
        };
        let packing = Interleaved {
            channels: tuned.layer.outputs(),
            depth: tuned.layer.depth(),
            block_channels,
            run,
            folded_group: has_nibbles.then_some(folded_group),
        };
        let blocks = packer.pool.store_packed(tuned.weights, packing)?;
        let zero_point = tuned.input_zero;
        let scratch = match self.scratch_bytes() {
            0 => 0,
            _ => packer.scratch().start,
        };
        let descriptor: Box<dyn Descriptor> = match self.form {
            Form::Product | Form::Gathered => Box::new(kernels::Gathered {
                sliding,
                zero_point,
                blocks,
                scratch,
                scaling,
            }),
            Form::Depthwise => Box::new(kernels::Depthwise {
                sliding,
                zero_point,
                blocks,
                scaling,
            }),
        };
        // These are compiled only for a Cortex-M, so `call!` cannot check their names.
        let function = match (self.form, has_nibbles) {
            (Form::Product, false) => "compact::helium::matmul_i8",
            (Form::Product, true) => "compact::helium::nibbles::matmul_i8",
            (Form::Gathered, false) => "compact::helium::conv_i8",
            (Form::Gathered, true) => "compact::helium::nibbles::conv_i8",
            (Form::Depthwise, false) => "compact::helium::depthwise_i8",
            (Form::Depthwise, true) => "compact::helium::nibbles::depthwise_i8",
        };
        Ok(Action::Kernel(tuned.sliding.sized(Call {
            function,
            descriptor,
            sized_fields: Vec::new(),
        })))
    }
}

/// Blocks of a few channels, which take turns with a `run` of their weights. Zeros fill the last run and
/// the last block.
#[derive(PartialEq)]
struct Interleaved {
    channels: usize,
    depth: usize,
    block_channels: usize,
    run: usize,
    /// Present for nibbles: how many weights are folded at a time.
    folded_group: Option<usize>,
}

impl Interleaved {
    fn block_weights(&self) -> usize {
        self.block_channels * self.depth.next_multiple_of(self.run)
    }
}

impl Packing for Interleaved {
    fn packed_bytes(&self) -> usize {
        let weights = self.channels.div_ceil(self.block_channels) * self.block_weights();
        self.folded_group.map_or(weights, |_| weights / 2)
    }

    fn pack(&self, weights: &Data) -> Vec<u32> {
        let mut words = vec![0; self.packed_bytes() / size_of::<u32>()];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        for (channel, row) in weights.bytes().chunks(self.depth).enumerate() {
            let block = channel / self.block_channels * self.block_weights();
            let first = block + channel % self.block_channels * self.run;
            for (turn, run) in row.chunks(self.run).enumerate() {
                let start = first + turn * self.block_channels * self.run;
                let Some(group) = self.folded_group else {
                    bytes[start..][..run.len()].copy_from_slice(run);
                    continue;
                };
                for (position, &weight) in (start..).zip(run) {
                    Nibble::folded(position, group).write(bytes, weight);
                }
            }
        }
        words
    }
}
