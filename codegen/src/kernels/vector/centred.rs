//! The weights of an 8-bit layer less their zero point, which spares the kernel its extra panel.
//!
//! A few of those differences do not fit an `i8`. Such a weight is split in two, and its tap is
//! repeated for the rest.

use nnbake_compiler::ir::{Data, LinearLayer};
use nnbake_runtime::simd::LANES;

use super::panels::{Panels, QuantizedWeights};
use crate::weights::Packing;

/// Beside more panels, one more takes little time.
const MAX_PANELS: usize = 8;

/// Each weight is the sum of two `i8`.
pub struct CentredWeights {
    main: Data,
    /// Mostly zeros.
    rest: Data,
}

impl CentredWeights {
    /// Present if the repeated taps take less time than the zero point's panel would.
    pub fn new(layer: &LinearLayer<'_>, data: &Data, weights: &QuantizedWeights) -> Option<Self> {
        let panels = layer.outputs().div_ceil(LANES);
        if panels > MAX_PANELS {
            return None;
        }
        let mut main = Vec::new();
        let mut rest = Vec::new();
        let mut is_repeated = vec![false; layer.depth().div_ceil(4)];
        for row in data.bytes().chunks(layer.depth()) {
            for (input, &stored) in row.iter().enumerate() {
                let weight = weights.centred(stored);
                let nearest = weight.clamp(i8::MIN.into(), i8::MAX.into());
                main.push(nearest as i8);
                rest.push(i8::try_from(weight - nearest).ok()?);
                is_repeated[input / 4] |= weight != nearest;
            }
        }
        let repeated = is_repeated
            .iter()
            .filter(|&&is_repeated| is_repeated)
            .count();
        (repeated * panels <= is_repeated.len()).then(|| Self {
            main: Data::new(&main),
            rest: Data::new(&rest),
        })
    }

    /// Gives the panels, and appends the repeated taps to `offsets`. `layout` is for plain `i8`.
    pub fn pack(&self, layout: &Panels, offsets: &mut Vec<u32>) -> Vec<u32> {
        let [main, rest] = [&self.main, &self.rest].map(|weights| layout.pack(weights));
        let [main, rest] =
            [&main, &rest].map(|words| words.as_chunks::<LANES>().0.chunks(layout.taps));
        let has_rest = |&tap: &usize| rest.clone().any(|panel| panel[tap] != [0; LANES]);
        let repeated: Vec<_> = (0..layout.taps).filter(has_rest).collect();

        let mut vectors = Vec::new();
        for (main, rest) in main.zip(rest) {
            vectors.extend_from_slice(main);
            vectors.extend(repeated.iter().map(|&tap| rest[tap]));
        }
        for tap in repeated {
            offsets.push(offsets[tap]);
        }
        vectors.into_flattened()
    }
}
