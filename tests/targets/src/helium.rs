//! What TFLite Micro with CMSIS-NN's Helium kernels takes on the Cortex-M55. `docs/performance.md` says
//! how it was measured.

use std::path::{Path, PathBuf};

use crate::baseline::Pair;
use crate::{CORTEX_M55, Image, Sample};

/// The name of each model's folder, and its instructions.
const CMSIS_NN: [(&str, usize); 7] = [
    ("micro_speech_int8", 1_063_062),
    ("mlperf_ad_int8", 63_687),
    ("mlperf_kws_int8", 1_788_031),
    ("mlperf_resnet_int8", 4_711_093),
    ("mlperf_sww_int8", 400_187),
    ("mlperf_vww_int8", 6_444_656),
    ("person_detect_int8", 6_395_937),
];

/// The guest takes a tick of the clock for 40 instructions, which holds at 25 MHz. This board has 32.
fn at_its_clock(instructions: usize) -> usize {
    instructions * 25 / 32
}

/// Runs those of the models that have a baseline, checks their outputs, and gives their instructions.
pub fn compare(models: &[PathBuf]) -> Vec<(&'static str, Pair)> {
    let compare = |(name, baseline): (&'static str, usize)| {
        let is_named = |folder: &Path| folder.ends_with(name);
        let model = models
            .iter()
            .find(|model| model.parent().is_some_and(is_named))?;
        let samples = [Sample::recorded(model)];
        let costs = Image::build(&CORTEX_M55, "baseline", &samples).check(&CORTEX_M55);
        let own = at_its_clock(costs[0].instructions);
        Some((name, Pair { own, baseline }))
    };
    CMSIS_NN.into_iter().filter_map(compare).collect()
}
