//! The tuned layers whose integers are not all `i8`: which layers they take, and what their kernels
//! share.

pub mod depthwise;
pub mod gathered;
pub mod shorts;
mod sums;

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{I8, I16};
use nnbake_compiler::ir::{Data, LinearLayer, NodeId, Value};
use nnbake_runtime::kernels;

use super::scaling::Scaling;
use super::sliding::Sliding;
use super::tuned::TunedLayer;
use super::variant::Variant;
use crate::descriptor::Call;
use crate::kernels::kernel::Site;
use crate::kernels::packer::Packer;
use crate::program::Action;
use shorts::{ShortScaling, WideScaling};
use sums::Sums;

struct MixedLayer<'a> {
    layer: LinearLayer<'a>,
    sliding: Sliding,
    weights: &'a Data,
    /// Those that its blocks hold.
    biases: Vec<i32>,
    epilogue: Epilogue<'a>,
    variant: Variant,
}

enum Epilogue<'a> {
    Bytes(Scaling<'a>),
    /// The map after a wide layer.
    Shorts(ShortScaling),
    /// The same with the biases, if the loops' 32 bits may not hold a whole sum.
    Wide(WideScaling),
}

impl<'a> MixedLayer<'a> {
    /// `None` unless the weights are one constant matrix of bytes.
    fn of(site: &Site<'a, '_>) -> Option<Self> {
        let layer = site.layer?;
        let (weights, biases) = layer.parameters()?;
        if layer.is_batched() || TunedLayer::of(site).is_some() {
            return None;
        }
        let with = |biases, epilogue, has_nibbles| Self {
            layer,
            sliding: Sliding::of_layer(&layer),
            weights,
            biases,
            epilogue,
            variant: Variant::new(site, has_nibbles),
        };
        if let Some(requantization) = &layer.epilogue.requantization {
            let epilogue = Epilogue::Bytes(Scaling::new(&layer, requantization));
            return Some(with(biases.elements().to_vec(), epilogue, false));
        }
        if layer.element(layer.input) != I16 || layer.element(layer.weights) != I8 {
            return None;
        }
        let shorts = ShortScaling::after(&layer)?;
        Some(match Sums::of(&layer, weights, biases)? {
            Sums::Narrow {
                biases,
                has_nibbles,
            } => with(biases, Epilogue::Shorts(shorts), has_nibbles),
            Sums::Wide {
                biases,
                has_nibbles,
            } => {
                let epilogue = Epilogue::Wide(WideScaling::new(biases, shorts)?);
                with(vec![0; layer.outputs()], epilogue, has_nibbles)
            }
        })
    }

    /// The map that it computes too, if any.
    fn rescaling_map(&self) -> Option<NodeId> {
        match &self.epilogue {
            Epilogue::Bytes(_) => None,
            Epilogue::Shorts(scaling) => Some(scaling.map),
            Epilogue::Wide(scaling) => Some(scaling.shorts.map),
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

    fn action(&self, call: Call) -> Action {
        Action::Kernel(self.sliding.sized(call))
    }
}
