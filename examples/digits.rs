//! Draws a few handwritten digits that the model never saw in training, with its guess for each.
//!
//! `fixtures/README.md` credits the data set.

nnbake::include_model!(mod digits = "fixtures/models/digits/model.tflite");

/// Each sample is its label, then 8 by 8 pixels from 0 to 16.
const SAMPLES: &[u8] = include_bytes!("../fixtures/models/digits/held_out.bin");

const SHOWN: usize = 8;
const SIDE_BY_SIDE: usize = 4;

fn main() -> Result<(), nnbake::Error> {
    let mut model = digits::Model::boxed();
    let (samples, _) = SAMPLES.as_chunks::<65>();
    let mut cards = Vec::new();
    let mut correct = 0;
    for [label, pixels @ ..] in samples {
        let mut input = [0_i8; 64];
        digits::INPUTS[0].quantize(&pixels.map(|pixel| f32::from(pixel) / 16.0), &mut input)?;
        let scores: &[i8; 10] = model.run(&input);
        let mut chances = [0.0; 10];
        digits::OUTPUTS[0].dequantize(scores, &mut chances)?;

        let guess = (0..10)
            .max_by_key(|&digit| scores[digit])
            .unwrap_or_default();
        correct += usize::from(guess == usize::from(*label));
        let mut card: Vec<String> = pixels
            .chunks(8)
            .map(|row| row.iter().map(|&pixel| shade(pixel)).collect())
            .collect();
        card.push(format!(
            "is {label}, got {guess} {:.0}%",
            100.0 * chances[guess]
        ));
        cards.push(card);
    }

    for cards in cards[..SHOWN].chunks(SIDE_BY_SIDE) {
        for line in 0..cards[0].len() {
            println!(
                "{}",
                cards
                    .iter()
                    .map(|card| format!("{:20}", card[line]))
                    .collect::<String>()
                    .trim_end()
            );
        }
        println!();
    }
    println!("{correct} of {} held-out digits are right", samples.len());
    Ok(())
}

fn shade(pixel: u8) -> &'static str {
    ["  ", "░░", "▒▒", "▓▓", "██"][usize::from(pixel + 1) / 4]
}
