//! Triangular filters, evenly spaced on the mel scale, over frames of a power spectrum.

/// `power` is `[frames, bins]`, from 0 Hz to half the sample rate, and `mel` is `[frames, bands]`.
#[allow(clippy::too_many_arguments)]
pub fn log_mel(
    power: &[f32],
    power_shape: &[usize],
    mel: &mut [f32],
    mel_shape: &[usize],
    positions: &mut [f32],
    sample_rate: u32,
    lowest: f32,
    highest: f32,
    floor: f32,
) -> Result<(), &'static str> {
    let bins = power_shape[1];
    let bands = mel_shape[1];
    let nyquist = sample_rate as f32 / 2.0;
    if bins < 2 {
        return Err("the input needs two bins");
    }
    if lowest >= highest || highest > nyquist {
        return Err("the frequencies must rise, and end by half the sample rate");
    }

    // Each bin's place among the bands, whose peaks are at 0, 1, 2 and so on.
    let start = to_mel(lowest);
    let spacing = (to_mel(highest) - to_mel(lowest)) / (bands + 1) as f32;
    for (bin, position) in positions.iter_mut().enumerate() {
        *position = (to_mel(nyquist * bin as f32 / (bins - 1) as f32) - start) / spacing - 1.0;
    }
    for (power, mel) in power.chunks(bins).zip(mel.chunks_mut(bands)) {
        for (band, energy) in mel.iter_mut().enumerate() {
            let weights = positions
                .iter()
                .map(|position| (1.0 - (position - band as f32).abs()).max(0.0));
            let sum: f32 = weights
                .zip(power)
                .map(|(weight, power)| weight * power)
                .sum();
            *energy = libm::logf(sum.max(floor));
        }
    }
    Ok(())
}

fn to_mel(hertz: f32) -> f32 {
    1127.0 * libm::log1pf(hertz / 700.0)
}
