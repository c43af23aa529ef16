//! Decodes greedily after the prompt in its arguments. `benchmark_text.py` builds it beside a model.

use std::error::Error;
use std::time::Instant;

const NEW_TOKENS: usize = 32;

nnbake::include_model!(
    mod decoder = "model/model.onnx",
    dimensions = { "batch_size": 1, "sequence_length": 1..=32, "past_sequence_length": 0..=256 },
    state = { "past_key_values.*": "present.*" },
);

/// Prints the seconds of each run and the token that it chose.
fn main() -> Result<(), Box<dyn Error>> {
    let prompt = std::env::args().skip(1).map(|token| token.parse());
    let mut text: Vec<i64> = prompt.collect::<Result<_, _>>()?;
    let mut model = decoder::Model::boxed();
    let mut seen = 0;
    for _ in 0..=NEW_TOKENS {
        let sequence_length = text.len() - seen;
        let mask = vec![1; text.len()];
        let positions = Vec::from_iter(seen as i64..text.len() as i64);
        let start = Instant::now();
        let scores = model.run(
            decoder::Dimensions { sequence_length },
            &text[seen..],
            &mask,
            &positions,
        )?;
        let seconds = start.elapsed().as_secs_f64();

        let last = &scores[scores.len() - scores.len() / sequence_length..];
        let best = (0..last.len()).max_by(|&a, &b| last[a].total_cmp(&last[b]));
        let token = best.ok_or("there are no scores")?;
        println!("{seconds} {token}");
        seen = text.len();
        text.push(token as i64);
    }
    Ok(())
}
