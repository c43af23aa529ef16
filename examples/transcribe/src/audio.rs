//! From a WAV file to windows of mono samples at Whisper's rate.

use std::io::Read;

use hound::{SampleFormat, WavReader};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};

use crate::Result;

pub const SAMPLE_RATE: usize = 16_000;

/// The mean of the channels, from -1 to 1.
pub fn read(file: impl Read) -> Result<Vec<f32>> {
    let mut reader = WavReader::new(file)
        .map_err(|error| format!("expected a WAV file of integers or 32-bit floats. {error}"))?;
    let spec = reader.spec();
    let rate = spec.sample_rate as usize;
    if !(1_000..=768_000).contains(&rate) {
        return Err(format!("its sample rate of {rate} Hz is not one of sound").into());
    }
    let interleaved: hound::Result<Vec<f32>> = match spec.sample_format {
        SampleFormat::Float => reader.samples().collect(),
        SampleFormat::Int => {
            let full_scale = 2_f32.powi(i32::from(spec.bits_per_sample) - 1);
            let scaled = |sample: hound::Result<i32>| Ok(sample? as f32 / full_scale);
            reader.samples().map(scaled).collect()
        }
    };
    let channels = usize::from(spec.channels);
    let mean = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
    let samples = Vec::from_iter(interleaved?.chunks(channels).map(mean));
    if !samples.iter().all(|sample| sample.is_finite()) {
        return Err("a sample is infinite or NaN".into());
    }
    resample(samples, rate)
}

fn resample(samples: Vec<f32>, rate: usize) -> Result<Vec<f32>> {
    const CHUNK_LEN: usize = 1024;

    if rate == SAMPLE_RATE || samples.is_empty() {
        return Ok(samples);
    }
    let mut resampler = Fft::new(rate, SAMPLE_RATE, CHUNK_LEN, 1, FixedSync::Both)?;
    let input = InterleavedSlice::new(&samples, 1, samples.len())?;
    Ok(resampler
        .process_all(&input, samples.len(), None)?
        .take_data())
}

/// Cuts a recording into parts of at most `max_len` samples. So that a cut rarely splits a word, it
/// falls on the quietest moment in the last third of that length.
pub fn windows(mut samples: &[f32], max_len: usize) -> Vec<&[f32]> {
    const MOMENT_LEN: usize = SAMPLE_RATE / 10;

    let mut windows = Vec::new();
    while samples.len() > max_len {
        let energy = |start: usize| -> f32 {
            let moment = &samples[start..][..MOMENT_LEN];
            moment.iter().map(|sample| sample * sample).sum()
        };
        let starts = (max_len * 2 / 3..=max_len - MOMENT_LEN).step_by(MOMENT_LEN / 4);
        let quietest = starts.min_by(|&a, &b| energy(a).total_cmp(&energy(b)));
        let (window, rest) = samples.split_at(quietest.map_or(max_len, |at| at + MOMENT_LEN / 2));
        windows.push(window);
        samples = rest;
    }
    if !samples.is_empty() {
        windows.push(samples);
    }
    windows
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;
    use std::io::Cursor;

    use hound::{WavSpec, WavWriter};

    use super::*;

    /// A low one, since the resampler may shift it by a fraction of a sample.
    fn tone(index: usize, rate: usize) -> f32 {
        0.4 * (TAU * 110.0 * index as f32 / rate as f32).sin()
    }

    /// A fifth of a second of the tone, all of it in the last channel.
    fn wav(spec: WavSpec) -> Vec<u8> {
        let mut file = Cursor::new(Vec::new());
        let mut writer = WavWriter::new(&mut file, spec).unwrap();
        let rate = spec.sample_rate as usize;
        for index in 0..rate / 5 {
            for channel in 1..=spec.channels {
                let gain = if channel == spec.channels { channel } else { 0 };
                let sample = f32::from(gain) * tone(index, rate);
                let full_scale = 2_f32.powi(i32::from(spec.bits_per_sample) - 1);
                let written = match spec.sample_format {
                    SampleFormat::Float => writer.write_sample(sample),
                    SampleFormat::Int => writer.write_sample((sample * full_scale).round() as i32),
                };
                written.unwrap();
            }
        }
        writer.finalize().unwrap();
        file.into_inner()
    }

    #[test]
    fn every_format_gives_the_same_samples() {
        for (channels, sample_rate, bits_per_sample, sample_format) in [
            (1, 16_000, 16, SampleFormat::Int),
            (1, 8_000, 8, SampleFormat::Int),
            (2, 48_000, 24, SampleFormat::Int),
            (2, 44_100, 32, SampleFormat::Float),
        ] {
            let spec = WavSpec {
                channels,
                sample_rate,
                bits_per_sample,
                sample_format,
            };
            let samples = read(wav(spec).as_slice()).unwrap();
            assert_eq!(samples.len(), SAMPLE_RATE / 5, "{spec:?}");
            // The resampler rings where the tone starts and stops.
            for (index, sample) in samples.iter().enumerate().take(3000).skip(200) {
                let error = (sample - tone(index, SAMPLE_RATE)).abs();
                assert!(error < 0.01, "{spec:?} is off by {error} at {index}");
            }
        }
    }

    #[test]
    fn other_files_are_refused() {
        let error = read(&b"ID3 and then an MP3"[..]).unwrap_err();
        assert!(error.to_string().starts_with("expected a WAV file"));
        let melody = include_bytes!("../tiny/melody.wav");
        assert!(read(&melody[..1000]).is_err());
    }

    #[test]
    fn a_long_recording_is_cut_in_its_pauses() {
        let mut samples = vec![0.5; 40_000];
        let pauses = [12_000..14_000, 26_000..28_000];
        for pause in pauses.clone() {
            samples[pause].fill(0.0);
        }
        let parts = windows(&samples, 16_000);
        assert_eq!((parts.len(), parts.concat()), (3, samples.clone()));
        assert!(pauses[0].contains(&parts[0].len()));
        assert!(pauses[1].contains(&(parts[0].len() + parts[1].len())));
        assert!(windows(&[], 16_000).is_empty());
    }
}
