//! Narrows the descriptor of a layer to one band.

use super::Band;
use crate::kernels::compact::{
    Depthwise, Direct, DirectBytes, DirectFloats, DirectScaled, Gathered, Scaling, SharedBlocks,
    Sliding, SlidingPool,
};
use crate::kernels::{Add, Flip, Lookup};

/// A descriptor whose layer can be a link of a chain.
pub trait InBands: Copy {
    /// Makes it the descriptor of one band. Before, it has the geometry of the whole layer, and its
    /// places are the starts of its tensors or line buffers.
    fn narrow(&mut self, band: &Band);

    /// A copy for one band.
    #[inline(never)]
    fn for_band(&self, band: &Band) -> Self {
        let mut layer = *self;
        layer.narrow(band);
        layer
    }
}

impl InBands for Sliding {
    fn narrow(&mut self, band: &Band) {
        self.input = self.input.after(band.input.offset);
        self.output += band.result.offset;
        self.images = 1;
        self.down = band.down;
    }
}

/// A residual is always a whole tensor.
impl InBands for Scaling {
    fn narrow(&mut self, band: &Band) {
        if let Some(residual) = &mut self.residual {
            residual.tensor = residual.tensor.after(band.result.start);
        }
    }
}

impl InBands for Gathered {
    fn narrow(&mut self, band: &Band) {
        self.sliding.narrow(band);
        self.scaling.narrow(band);
    }
}

impl InBands for Depthwise {
    fn narrow(&mut self, band: &Band) {
        self.sliding.narrow(band);
        self.scaling.narrow(band);
    }
}

impl<A: InBands> InBands for Direct<A> {
    fn narrow(&mut self, band: &Band) {
        self.sliding.narrow(band);
        self.arithmetic.narrow(band);
    }
}

impl InBands for DirectBytes {
    fn narrow(&mut self, band: &Band) {
        self.scaling.narrow(band);
    }
}

impl InBands for DirectFloats {
    fn narrow(&mut self, band: &Band) {
        if let Some(residual) = &mut self.residual {
            residual.tensor = residual.tensor.after(band.result.start);
        }
    }
}

impl InBands for DirectScaled {
    fn narrow(&mut self, band: &Band) {
        self.floats.narrow(band);
    }
}

/// The arithmetic of a layer that gives its sums as they are.
impl InBands for () {
    fn narrow(&mut self, _: &Band) {}
}

impl<L: InBands> InBands for SharedBlocks<L> {
    fn narrow(&mut self, band: &Band) {
        self.layer.narrow(band);
    }
}

impl<T: Copy> InBands for SlidingPool<T> {
    fn narrow(&mut self, band: &Band) {
        self.sliding.narrow(band);
    }
}

/// The second term is a whole tensor, as a residual is.
impl InBands for Add {
    fn narrow(&mut self, band: &Band) {
        let [input, residual] = self.inputs;
        self.inputs = [
            input.after(band.input.offset),
            residual.after(band.result.start),
        ];
        self.output += band.result.offset;
        self.len = band.result.len;
    }
}

impl InBands for Lookup {
    fn narrow(&mut self, band: &Band) {
        self.input = self.input.after(band.input.offset);
        self.output += band.result.offset;
        self.len = band.result.len;
    }
}

impl InBands for Flip {
    fn narrow(&mut self, band: &Band) {
        self.input = self.input.after(band.input.offset);
        self.output += band.result.offset;
        self.len = band.result.len;
    }
}
