//! What the tuned kernels for `i8` layers share: which layers they take, and how they are called.

use nnbake_compiler::ir::{Data, ElementType, LinearLayer};

use super::blocks::MAX_WASTED_BYTES;
use super::scaling::Scaling;
use super::sliding::Sliding;
use crate::descriptor::Call;
use crate::kernels::kernel::Site;
use crate::program::Action;
use crate::target::KernelFamily;

pub struct TunedLayer<'a> {
    pub layer: LinearLayer<'a>,
    pub sliding: Sliding,
    pub scaling: Scaling<'a>,
    pub weights: &'a Data,
    pub biases: &'a [i32],
    pub input_zero: i8,
    has_dsp: bool,
}

impl<'a> TunedLayer<'a> {
    /// `None` unless all is `i8`, and the weights are one constant matrix with no zero point.
    pub fn of(site: &Site<'a, '_>) -> Option<Self> {
        let layer = site.layer?;
        let requantization = layer.epilogue.requantization.as_ref()?;
        let (weights, biases) = layer.parameters()?;
        let is_i8 = [layer.input, layer.weights, layer.result()]
            .iter()
            .all(|&value| layer.element(value) == ElementType::I8);
        if !is_i8 || layer.is_batched() || requantization.weight_zero != 0 {
            return None;
        }
        Some(Self {
            layer,
            sliding: Sliding::of_layer(&layer),
            scaling: Scaling::new(&layer, requantization),
            weights,
            biases: biases.elements(),
            input_zero: requantization.input_zero as i8,
            has_dsp: site.target.kernels == KernelFamily::Compact { has_dsp: true },
        })
    }

    /// Whether it is a product of too few rows for gathering to pay. A gathered tile has three
    /// rows, and as `i16` they take the room of six.
    pub fn has_few_rows(&self) -> bool {
        let rows = self.layer.pixels();
        let is_deep = self.layer.depth() > MAX_WASTED_BYTES / 6;
        // The kernels for a few rows are packed for their sizes.
        let is_fixed = !self.layer.graph.has_ranged_port(self.layer.node);
        is_fixed && self.sliding.is_matrix_product() && (rows < 3 || (rows < 6 && is_deep))
    }

    /// Makes the call, or on a core with the DSP instructions calls the function `with_dsp`. That
    /// is compiled only for a Cortex-M, so `call!` cannot check its name.
    pub fn action(&self, mut call: Call, with_dsp: &'static str) -> Action {
        if self.has_dsp {
            call.function = with_dsp;
        }
        Action::Kernel(self.sliding.sized(call))
    }
}
