//! Streams a WAV file through a voice detector, and prints when someone speaks.
//!
//! `cargo run --example vad -- FILE.wav` takes 16 kHz. Without a file it takes two synthetic vowels.
//! The detector only follows the level of speech's frequencies. `docs/guide.md` shows the options for
//! Silero VAD, which is trained.

use std::error::Error;
use std::ops::Range;
use std::path::Path;

use hound::{SampleFormat, WavReader};

// The file takes its memory as inputs and gives it back as outputs. `state` keeps it in the `Model`.
nnbake::include_model!(
    mod detector = "fixtures/ports/voice.onnx",
    state = { "past.*": "present.*" },
);

const SAMPLE_RATE: u32 = 16_000;
const FRAME_LEN: usize = 512;
const VOWELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/ports/vowels.wav");

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).unwrap_or(VOWELS.into());
    for Range { start, end } in speech(Path::new(&path))? {
        println!("speech from {start:.2} s to {end:.2} s");
    }
    Ok(())
}

/// In seconds.
fn speech(path: &Path) -> Result<Vec<Range<f64>>, Box<dyn Error>> {
    let mut reader = WavReader::open(path)?;
    let rate = reader.spec().sample_rate;
    if rate != SAMPLE_RATE {
        return Err(format!("the detector takes {SAMPLE_RATE} Hz, and the file has {rate}").into());
    }
    let seconds = |frames: usize| (frames * FRAME_LEN) as f64 / f64::from(SAMPLE_RATE);

    let mut model = detector::Model::new();
    let mut spans: Vec<Range<f64>> = Vec::new();
    let mut was_speech = false;
    for index in 0..reader.duration() as usize / FRAME_LEN {
        let &[chance] = model.run(&next_frame(&mut reader)?);
        let is_speech = chance > 0.5;
        match spans.last_mut() {
            Some(span) if is_speech && was_speech => span.end = seconds(index + 1),
            _ if is_speech => spans.push(seconds(index)..seconds(index + 1)),
            _ => {}
        }
        was_speech = is_speech;
    }
    Ok(spans)
}

/// The mean of the channels, from -1 to 1.
fn next_frame(reader: &mut WavReader<impl std::io::Read>) -> hound::Result<[f32; FRAME_LEN]> {
    let spec = reader.spec();
    let channels = usize::from(spec.channels);
    let count = FRAME_LEN * channels;
    let samples: Vec<f32> = match spec.sample_format {
        SampleFormat::Float => reader.samples().take(count).collect::<Result<_, _>>()?,
        SampleFormat::Int => {
            let full_scale = 2_f32.powi(i32::from(spec.bits_per_sample) - 1);
            let scaled = |sample: hound::Result<i32>| Ok(sample? as f32 / full_scale);
            reader
                .samples()
                .take(count)
                .map(scaled)
                .collect::<hound::Result<_>>()?
        }
    };
    let mut frame = [0.0; FRAME_LEN];
    for (mean, sample) in frame.iter_mut().zip(samples.chunks(channels)) {
        *mean = sample.iter().sum::<f32>() / channels as f32;
    }
    Ok(frame)
}

#[test]
fn it_finds_both_vowels() {
    /// The detector holds on for four frames.
    const HANGOVER: f64 = 0.128;

    let spans = speech(Path::new(VOWELS)).unwrap();
    assert_eq!(spans.len(), 2, "{spans:?}");
    for (found, voiced) in spans.iter().zip([0.4..0.8, 1.3..1.6]) {
        assert!((found.start - voiced.start).abs() < 0.04, "{found:?}");
        assert!(
            (found.end - voiced.end - HANGOVER).abs() < 0.04,
            "{found:?}"
        );
    }
}
