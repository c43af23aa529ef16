//! Listens for a wake word on a Cortex-M4. `cargo run` starts it under QEMU, after
//! `rustup target add thumbv7em-none-eabihf`.
//!
//! One model goes from PCM samples to a score. It has TFLite Micro's signal operators as its front
//! end, and keeps the last 640 ms of features as state. `fixtures/make_wake_word.py` trains it on
//! synthetic vowels, so it is no detector for real speech.

#![no_std]
#![no_main]

use cortex_m_semihosting::{debug, hprintln};

nnbake::include_model!(mod detector = "wake_word.tflite");

/// Stands in for a microphone: 16-bit samples of "o-i-a", the wake word "a-i-o", and "a-i-u".
static RECORDING: &[u8] = include_bytes!("../recording.bin");

/// What one run takes in, at 8 kHz.
const STEP_SAMPLES: usize = 160;
const STEP_MS: usize = 20;
/// A probability of 3/4. The score counts 256ths from -128 on.
const THRESHOLD: i8 = 64;
/// A word scores high in several steps, but should wake only once.
const PAUSE_MS: usize = 500;

#[cortex_m_rt::entry]
fn main() -> ! {
    // `entry` makes this a `&'static mut`. It is all zeros, so it takes no flash.
    static mut MODEL: detector::Model = detector::Model::new();

    hprintln!(
        "Listening with {} bytes of RAM.",
        size_of::<detector::Model>()
    );
    let (samples, _) = RECORDING.as_chunks();
    let mut now_ms = 0;
    let mut deaf_until_ms = 0;
    for step in samples.as_chunks::<STEP_SAMPLES>().0 {
        // Writing in place saves a buffer.
        for (sample, &bytes) in MODEL.input_mut().iter_mut().zip(step) {
            *sample = i16::from_le_bytes(bytes);
        }
        let score = MODEL.run_in_place()[0];
        now_ms += STEP_MS;
        if score >= THRESHOLD && now_ms > deaf_until_ms {
            hprintln!("Heard the wake word at {} ms.", now_ms);
            deaf_until_ms = now_ms + PAUSE_MS;
        }
    }
    debug::exit(debug::EXIT_SUCCESS);
    loop {
        cortex_m::asm::wfi();
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    debug::exit(debug::EXIT_FAILURE);
    cortex_m::asm::udf()
}
