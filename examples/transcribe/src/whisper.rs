//! Runs the encoder once, and then the decoder token by token.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokenizers::{DecodeOptions, Tokenizer};

use crate::Result;
use crate::spectrogram::{HOP, log_mel};

/// Lets the tests take a tiny model in place of the export.
macro_rules! include_files {
    ($encoder:tt, $decoder:tt, $folder:tt) => {
        nnbake::include_model!(mod encoder = $encoder);
        // The keys and values of earlier tokens stay in the `Model`, and grow along "past".
        nnbake::include_model!(
            mod decoder = $decoder,
            dimensions = { "tokens": 1..=4, "past": 0..=444 },
            state = { "past.*": "present.*" },
        );
        const TOKENIZER: &str = include_str!(concat!($folder, "/tokenizer.json"));
        const SETTINGS: &str = include_str!(concat!($folder, "/settings.json"));
    };
}

#[cfg(not(test))]
include_files!("model/encoder.onnx", "model/decoder.onnx", "../model");
#[cfg(test)]
include_files!("tiny/encoder.onnx", "tiny/decoder.onnx", "../tiny");

/// The end of the range "past".
const CACHE_LEN: usize = 444;
const BANDS: usize = encoder::INPUTS[0].shape[1];
const FRAMES: usize = encoder::INPUTS[0].shape[2];

/// The samples that the encoder takes at once.
pub const WINDOW_LEN: usize = FRAMES * HOP;

/// The tokens with a special role.
#[derive(Deserialize)]
struct Settings {
    start: u32,
    end: u32,
    transcribe: u32,
    no_timestamps: u32,
    languages: BTreeMap<String, u32>,
    /// They are never part of a text.
    suppressed: Vec<u32>,
    /// They never start one.
    suppressed_at_first: Vec<u32>,
}

pub struct Whisper {
    encoder: Box<encoder::Model>,
    decoder: Box<decoder::Model>,
    tokenizer: Tokenizer,
    settings: Settings,
    /// Once it is known, it holds for all later windows.
    language: Option<u32>,
}

impl Whisper {
    pub fn new(language: Option<&str>) -> Result<Self> {
        let settings: Settings = serde_json::from_str(SETTINGS)?;
        let language_token = |code: &str| {
            settings.languages.get(code).copied().ok_or_else(|| {
                let known = Vec::from_iter(settings.languages.keys().map(String::as_str));
                format!(
                    "{code:?} is none of the model's languages: {}",
                    known.join(" ")
                )
            })
        };
        Ok(Self {
            language: language.map(language_token).transpose()?,
            encoder: encoder::Model::boxed(),
            decoder: decoder::Model::boxed(),
            tokenizer: tokenizers::from_str(TOKENIZER)?,
            settings,
        })
    }

    /// Takes at most `WINDOW_LEN` samples. Each token is the likeliest after those before it.
    pub fn transcribe(&mut self, samples: &[f32]) -> Result<String> {
        let settings = &self.settings;
        let spectrogram = log_mel(samples, BANDS, FRAMES)?;
        let audio = self.encoder.run(spectrogram.as_slice().try_into()?);

        let language = match self.language {
            Some(language) => language,
            None => detect_language(&mut self.decoder, &audio, settings)?,
        };
        self.language = Some(language);

        self.decoder.reset();
        let prompt = [
            settings.start,
            language,
            settings.transcribe,
            settings.no_timestamps,
        ];
        let mut scores = next_scores(&mut self.decoder, &audio, &prompt)?;
        suppress(&mut scores, &settings.suppressed_at_first);
        let mut text = Vec::new();
        loop {
            suppress(&mut scores, &settings.suppressed);
            let token = likeliest(&scores, 0..scores.len() as u32)?;
            if token == settings.end {
                break;
            }
            text.push(token);
            if prompt.len() + text.len() > CACHE_LEN {
                eprintln!("warning: the text is cut after {} tokens", text.len());
                break;
            }
            scores = next_scores(&mut self.decoder, &audio, &[token])?;
        }
        let text = self.tokenizer.decode(&text, &DecodeOptions::default())?;
        Ok(text.trim().to_owned())
    }
}

/// The model names the language right after the start.
fn detect_language(
    decoder: &mut decoder::Model,
    audio: &encoder::Outputs<'_>,
    settings: &Settings,
) -> Result<u32> {
    decoder.reset();
    let scores = next_scores(decoder, audio, &[settings.start])?;
    likeliest(&scores, settings.languages.values().copied())
}

/// Adds tokens to the decoder's cache, and gives the score of each token that could follow.
fn next_scores(
    decoder: &mut decoder::Model,
    audio: &encoder::Outputs<'_>,
    tokens: &[u32],
) -> Result<Vec<f32>> {
    let ids = Vec::from_iter(tokens.iter().copied().map(i64::from));
    let dimensions = decoder::Dimensions { tokens: ids.len() };
    let scores = decoder.run(dimensions, &ids, audio.audio_keys, audio.audio_values)?;
    Ok(scores.to_vec())
}

fn suppress(scores: &mut [f32], tokens: &[u32]) {
    for &token in tokens {
        scores[token as usize] = f32::NEG_INFINITY;
    }
}

fn likeliest(scores: &[f32], tokens: impl Iterator<Item = u32>) -> Result<u32> {
    let best = tokens.max_by(|&a, &b| scores[a as usize].total_cmp(&scores[b as usize]));
    Ok(best.ok_or("the model has no token to choose")?)
}

#[cfg(test)]
mod tests {
    use std::f32::consts::{PI, TAU};

    use super::*;
    use crate::audio::{self, SAMPLE_RATE};

    /// The tiny model calls these tones two, three, four and five.
    const HERTZ: [f32; 4] = [300.0, 700.0, 1500.0, 3100.0];

    fn play(melody: &[usize]) -> Vec<f32> {
        let tone_len = SAMPLE_RATE / 4;
        let mut samples = Vec::new();
        for number in melody {
            for index in 0..tone_len {
                let envelope = 0.5 * (PI * index as f32 / tone_len as f32).sin().powi(2);
                let seconds = index as f32 / SAMPLE_RATE as f32;
                samples.push(envelope * (TAU * HERTZ[number - 2] * seconds).sin());
            }
        }
        samples
    }

    fn recorded_spectrogram() -> Vec<f32> {
        floats(include_bytes!("../tiny/spectrogram.bin"))
    }

    fn floats(bytes: &[u8]) -> Vec<f32> {
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(f32::from_le_bytes)
            .collect()
    }

    #[track_caller]
    fn assert_close(found: &[f32], expected: &[f32]) {
        assert_eq!(found.len(), expected.len());
        let limit = 1e-4 * expected.iter().map(|real| real.abs()).fold(0.0, f32::max);
        for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
            assert!(
                (found - expected).abs() <= limit,
                "{index}: {found}, not {expected}"
            );
        }
    }

    #[test]
    fn the_spectrogram_is_that_of_transformers() {
        let samples = audio::read(&include_bytes!("../tiny/melody.wav")[..]).unwrap();
        assert_close(
            &log_mel(&samples, BANDS, FRAMES).unwrap(),
            &recorded_spectrogram(),
        );
    }

    #[test]
    fn the_scores_are_those_of_transformers_however_the_tokens_arrive() {
        let ids: Vec<u32> = serde_json::from_str(include_str!("../tiny/ids.json")).unwrap();
        let Whisper {
            mut encoder,
            mut decoder,
            ..
        } = Whisper::new(None).unwrap();
        let audio = encoder.run(recorded_spectrogram().as_slice().try_into().unwrap());
        for at_once in 1..=4 {
            decoder.reset();
            let mut scores = Vec::new();
            for tokens in ids.chunks(at_once) {
                scores = next_scores(&mut decoder, &audio, tokens).unwrap();
            }
            assert_close(&scores, &floats(include_bytes!("../tiny/scores.bin")));
        }
    }

    #[test]
    fn one_recording_after_another_is_transcribed() {
        let mut whisper = Whisper::new(Some("en")).unwrap();
        assert_eq!(
            whisper.transcribe(&play(&[5, 2, 2, 4])).unwrap(),
            "five two two four"
        );
        assert_eq!(whisper.transcribe(&play(&[3])).unwrap(), "three");
    }

    /// The tiny model takes a melody that starts with five for German.
    #[test]
    fn the_first_window_tells_the_language() {
        for (first, expected) in [(5, ["fünf zwei", "vier"]), (3, ["three two", "four"])] {
            let mut whisper = Whisper::new(None).unwrap();
            let texts =
                [&[first, 2][..], &[4]].map(|melody| whisper.transcribe(&play(melody)).unwrap());
            assert_eq!(texts, expected);
        }
        let error = Whisper::new(Some("xx")).err().unwrap();
        assert_eq!(
            error.to_string(),
            "\"xx\" is none of the model's languages: de en"
        );
    }

    #[test]
    fn a_text_that_never_ends_stops_when_the_cache_is_full() {
        let mut whisper = Whisper::new(Some("en")).unwrap();
        let word = whisper.tokenizer.token_to_id("Ġtwo").unwrap();
        let tokens = 0..whisper.tokenizer.get_vocab_size(true) as u32;
        whisper.settings.suppressed = tokens.filter(|&token| token != word).collect();
        let text = whisper.transcribe(&play(&[2])).unwrap();
        assert_eq!(text, ["two"; CACHE_LEN - 3].join(" "));
    }
}
