//! What the tuned kernels for `i8` layers share: which layers they take, and how they are called.

use nnbake_compiler::ir::{Data, ElementType, LinearLayer};

use super::blocks::MAX_WASTED_BYTES;
use super::nibbles;
use super::scaling::Scaling;
use super::sliding::Sliding;
use super::variant::Variant;
use crate::descriptor::Call;
use crate::kernels::kernel::Site;
use crate::program::Action;

pub struct TunedLayer<'a> {
    pub layer: LinearLayer<'a>,
    pub sliding: Sliding,
    pub scaling: Scaling<'a>,
    pub weights: &'a Data,
    pub biases: &'a [i32],
    pub input_zero: i8,
    pub variant: Variant,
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
        let biases: &[i32] = biases.elements();
        // An input less its zero point is at most 255 in magnitude.
        let products = layer.depth() as u64 * nibbles::GREATEST_WEIGHT * 255;
        let holds_sum = |&bias: &i32| nibbles::hold_sum(bias.into(), products);
        let has_nibbles = nibbles::suit(weights) && biases.iter().all(holds_sum);
        Some(Self {
            layer,
            sliding: Sliding::of_layer(&layer),
            scaling: Scaling::new(&layer, requantization),
            weights,
            biases,
            input_zero: requantization.input_zero as i8,
            variant: Variant::new(site, has_nibbles),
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

    pub fn action(&self, call: Call) -> Action {
        Action::Kernel(self.sliding.sized(call))
    }
}
