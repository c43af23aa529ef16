//! The tuned layers whose integers are not all `i8`: which layers they take, and what their kernels
//! share.

pub mod depthwise;
pub mod gathered;
pub mod shorts;

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{I8, I16, I32};
use nnbake_compiler::ir::{Data, LinearLayer, NodeId, Value};
use nnbake_runtime::kernels;

use super::scaling::Scaling;
use super::sliding::Sliding;
use super::tuned::TunedLayer;
use crate::descriptor::Call;
use crate::kernels::kernel::Site;
use crate::kernels::packer::Packer;
use crate::program::Action;
use crate::target::KernelFamily;
use shorts::ShortScaling;

struct MixedLayer<'a> {
    layer: LinearLayer<'a>,
    sliding: Sliding,
    weights: &'a Data,
    biases: Vec<i32>,
    epilogue: Epilogue<'a>,
    has_dsp: bool,
}

enum Epilogue<'a> {
    Bytes(Scaling<'a>),
    /// The map after a wide layer.
    Shorts(ShortScaling),
}

impl<'a> MixedLayer<'a> {
    /// `None` unless the weights are one constant matrix of bytes, and 32 bits hold the sums.
    fn of(site: &Site<'a, '_>) -> Option<Self> {
        let layer = site.layer?;
        let (weights, biases) = layer.parameters()?;
        if layer.is_batched() || TunedLayer::of(site).is_some() {
            return None;
        }
        let epilogue = match &layer.epilogue.requantization {
            Some(requantization) => Epilogue::Bytes(Scaling::new(&layer, requantization)),
            None if layer.element(layer.input) == I16 && layer.element(layer.weights) == I8 => {
                Epilogue::Shorts(ShortScaling::after(&layer)?)
            }
            None => return None,
        };
        let biases = match layer.element(layer.bias) {
            I32 => biases.elements().to_vec(),
            _ => narrow_biases(weights.elements(), biases.elements(), layer.depth())?,
        };
        Some(Self {
            layer,
            sliding: Sliding::of_layer(&layer),
            weights,
            biases,
            epilogue,
            has_dsp: site.target.kernels == KernelFamily::Compact { has_dsp: true },
        })
    }

    /// The map that it computes too, if any.
    fn rescaling_map(&self) -> Option<NodeId> {
        match &self.epilogue {
            Epilogue::Bytes(_) => None,
            Epilogue::Shorts(scaling) => Some(scaling.map),
        }
    }

    /// The geometry, for a kernel that reads `input`.
    fn placed(&self, input: Value, packer: &mut Packer<'_>) -> Result<kernels::Sliding> {
        self.sliding.check_padded_size(packer.graph)?;
        Ok(kernels::Sliding {
            input: packer.place(input),
            output: packer.offset(self.rescaling_map().unwrap_or(self.layer.node)),
            ..self.sliding.geometry
        })
    }

    /// Makes the call, or on a core with the DSP instructions calls the function `with_dsp`.
    fn action(&self, mut call: Call, with_dsp: &'static str) -> Action {
        if self.has_dsp {
            call.function = with_dsp;
        }
        Action::Kernel(self.sliding.sized(call))
    }
}

/// The biases of a layer that sums in 64 bits, if no input of `i16` takes a sum past 32.
fn narrow_biases(weights: &[i8], biases: &[i64], depth: usize) -> Option<Vec<i32>> {
    let narrow = |(filter, &bias): (&[i8], &i64)| {
        let magnitudes = filter.iter().map(|weight| u64::from(weight.unsigned_abs()));
        let greatest = (magnitudes.sum::<u64>() << 15).saturating_add(bias.unsigned_abs());
        i32::try_from(greatest).is_ok().then_some(bias as i32)
    };
    weights.chunks(depth).zip(biases).map(narrow).collect()
}
