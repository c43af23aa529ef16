//! Whisper's input: the logarithm of the power in each mel band, for every 10 ms.

use std::f32::consts::PI;

use realfft::RealFftPlanner;

use crate::Result;
use crate::audio::SAMPLE_RATE;

/// The samples from one frame to the next.
pub const HOP: usize = 160;
const FFT_LEN: usize = 400;

/// In powers of ten. Whatever is further below the loudest value is raised to that level.
const DYNAMIC_RANGE: f32 = 8.0;
const MIN_POWER: f32 = 1e-10;

/// A row of `frames` for each of `bands`. Silence follows the samples.
pub fn log_mel(samples: &[f32], bands: usize, frames: usize) -> Result<Vec<f32>> {
    let last = frames * HOP - 1;
    // A frame is centred on its hop, so those at the ends reach into a mirror image.
    let sample = |shifted: usize| {
        let index = shifted.abs_diff(FFT_LEN / 2);
        let index = last - last.abs_diff(index);
        samples.get(index).copied().unwrap_or(0.0)
    };
    let hann =
        Vec::from_iter((0..FFT_LEN).map(|at| (PI * at as f32 / FFT_LEN as f32).sin().powi(2)));
    let filters = mel_filters(bands);
    let fft = RealFftPlanner::new().plan_fft_forward(FFT_LEN);
    let mut windowed = fft.make_input_vec();
    let mut spectrum = fft.make_output_vec();

    let mut levels = vec![0.0; bands * frames];
    for frame in 0..frames {
        for (at, element) in windowed.iter_mut().enumerate() {
            *element = hann[at] * sample(frame * HOP + at);
        }
        fft.process(&mut windowed, &mut spectrum)?;
        for (band, filter) in filters.iter().enumerate() {
            let power: f32 = filter
                .iter()
                .map(|&(bin, weight)| weight * spectrum[bin].norm_sqr())
                .sum();
            levels[band * frames + frame] = power.max(MIN_POWER).log10();
        }
    }

    let floor = levels.iter().copied().fold(f32::MIN, f32::max) - DYNAMIC_RANGE;
    Ok(levels
        .iter()
        .map(|level| (level.max(floor) + 4.0) / 4.0)
        .collect())
}

/// For each band, the bins of the spectrum under a triangle, with their weights. The triangles have
/// equal areas, and are evenly spaced in mels.
fn mel_filters(bands: usize) -> Vec<Vec<(usize, f32)>> {
    let top = to_mels(SAMPLE_RATE as f64 / 2.0);
    let corner = |index: usize| to_hertz(top * index as f64 / (bands + 1) as f64);
    let filter = |band: usize| {
        let [low, peak, high] = [band, band + 1, band + 2].map(corner);
        let weight = |bin: usize| {
            let hertz = (bin * SAMPLE_RATE) as f64 / FFT_LEN as f64;
            let rising = (hertz - low) / (peak - low);
            let falling = (high - hertz) / (high - peak);
            (rising.min(falling) * 2.0 / (high - low)) as f32
        };
        let weights = (0..=FFT_LEN / 2).map(|bin| (bin, weight(bin)));
        weights.filter(|&(_, weight)| weight > 0.0).collect()
    };
    (0..bands).map(filter).collect()
}

// Slaney's mel scale is linear up to a knee. Above it, 27 mels multiply the frequency by 6.4.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

fn to_mels(hertz: f64) -> f64 {
    if hertz < KNEE_HERTZ {
        hertz / KNEE_HERTZ * KNEE_MELS
    } else {
        KNEE_MELS + 27.0 * (hertz / KNEE_HERTZ).log(6.4)
    }
}

fn to_hertz(mels: f64) -> f64 {
    if mels < KNEE_MELS {
        mels / KNEE_MELS * KNEE_HERTZ
    } else {
        KNEE_HERTZ * 6.4_f64.powf((mels - KNEE_MELS) / 27.0)
    }
}
