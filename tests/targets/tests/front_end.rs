//! What an audio front end costs on a Cortex-M4.

use nnbake_targets::{CORTEX_M4, Image, Sample};
use nnbake_test_support::{fixture, skip};

/// What TFLite Micro's C front end takes for a second of audio, under the same emulator.
const BASELINE_INSTRUCTIONS: usize = 4_200_000;

const FRAMES_PER_SECOND: usize = 50;

#[test]
fn a_second_of_audio_takes_fewer_instructions_than_in_tflite_micro() {
    if let Some(why) = CORTEX_M4.missing() {
        return skip(why);
    }
    let samples = [Sample::recorded(&fixture("../zoo/front_end_micro"))];
    let costs = Image::build(&CORTEX_M4, "front-end", &samples).check(&CORTEX_M4);
    let instructions = FRAMES_PER_SECOND * costs[0].instructions;
    assert!(
        (1..BASELINE_INSTRUCTIONS).contains(&instructions),
        "{instructions} instructions"
    );
}
