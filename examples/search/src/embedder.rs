//! Turns texts into vectors, which are close where the texts mean the same.

use tokenizers::{EncodeOptions, Encoding, Tokenizer, TruncationParams};

use crate::Result;

/// Lets the tests take a tiny model in place of the download.
macro_rules! include_files {
    ($model:tt, $tokenizer:tt) => {
        nnbake::include_model!(
            mod minilm = $model,
            dimensions = { "batch_size": 1..=4, "sequence_length": 1..=256 },
            fixed_inputs = { "token_type_ids": 0 },
        );
        const TOKENIZER: &str = include_str!($tokenizer);
    };
}

#[cfg(not(test))]
include_files!("model/onnx/model.onnx", "../model/tokenizer.json");
#[cfg(test)]
include_files!("tiny/onnx/model.onnx", "../tiny/tokenizer.json");

// `INPUTS` and `OUTPUTS` have the greatest shapes.
const MAX_TEXTS: usize = minilm::INPUTS[0].shape[0];
const MAX_TOKENS: usize = minilm::INPUTS[0].shape[1];
const WIDTH: usize = minilm::OUTPUTS[0].shape[2];

/// A vector of length 1.
pub type Embedding = [f32; WIDTH];

pub struct Embedder {
    tokenizer: Tokenizer,
    model: Box<minilm::Model>,
}

impl Embedder {
    pub fn new() -> Result<Self> {
        Ok(Self {
            tokenizer: tokenizers::from_str(TOKENIZER)?,
            model: minilm::Model::boxed(),
        })
    }

    /// A text is cut after `MAX_TOKENS` tokens.
    pub fn embed(&mut self, texts: &[&str]) -> Result<Vec<Embedding>> {
        let options = EncodeOptions::default()
            .without_padding()
            .with_truncation(TruncationParams::new(MAX_TOKENS));
        let mut embeddings = Vec::new();
        for batch in texts.chunks(MAX_TEXTS) {
            let encodings = self.tokenizer.encode(batch, &options).wait()?;
            embeddings.extend(self.embed_batch(&encodings)?);
        }
        Ok(embeddings)
    }

    /// Pads the texts to the longest of them, which is all that the run costs.
    fn embed_batch(&mut self, texts: &[Encoding]) -> Result<Vec<Embedding>> {
        let longest = texts.iter().map(Encoding::len).fold(1, usize::max);
        let mut ids = Vec::new();
        let mut mask = Vec::new();
        for text in texts {
            for position in 0..longest {
                let id = text.ids().get(position).copied();
                ids.push(i64::from(id.unwrap_or(0)));
                mask.push(i64::from(id.is_some()));
            }
        }

        let dimensions = minilm::Dimensions {
            batch_size: texts.len(),
            sequence_length: longest,
        };
        let (vectors, _) = self.model.run(dimensions, &ids, &mask)?.as_chunks();
        let pooled = |(text, vectors): (&Encoding, &[_])| mean_direction(&vectors[..text.len()]);
        Ok(texts
            .iter()
            .zip(vectors.chunks(longest))
            .map(pooled)
            .collect())
    }
}

fn mean_direction(vectors: &[[f32; WIDTH]]) -> Embedding {
    let mut total = [0.0; WIDTH];
    for vector in vectors {
        for (sum, element) in total.iter_mut().zip(vector) {
            *sum += element;
        }
    }
    let length = total.iter().map(|sum| sum * sum).sum::<f32>().sqrt();
    total.map(|sum| sum / length)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The texts differ in length, fill more than one batch, and the last is too long.
    #[test]
    fn embeddings_are_those_of_transformers_in_any_batch() {
        let recorded = include_str!("../tiny/embeddings.json");
        let recorded: Vec<(String, Embedding)> = serde_json::from_str(recorded).unwrap();
        let texts = Vec::from_iter(recorded.iter().map(|(text, _)| text.as_str()));
        let mut embedder = Embedder::new().unwrap();
        let together = embedder.embed(&texts).unwrap();
        assert_eq!(together.len(), texts.len());
        for ((text, expected), in_batch) in recorded.iter().zip(together) {
            for found in [in_batch, embedder.embed(&[text]).unwrap()[0]] {
                let is_close = found
                    .iter()
                    .zip(expected)
                    .all(|(a, b)| (a - b).abs() < 1e-5);
                assert!(is_close, "{text}: {found:?}, not {expected:?}");
            }
        }
    }
}
