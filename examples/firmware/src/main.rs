//! Reads a digit on a Cortex-M4. `cargo run` starts it under QEMU, after
//! `rustup target add thumbv7em-none-eabihf`.

#![no_std]
#![no_main]

use cortex_m_semihosting::{debug, hprintln};

nnbake::include_model!(mod digits = "../../fixtures/models/digits/model.tflite");

/// What a sensor might deliver: a row in each byte.
const PICTURE: [u8; 8] = [
    0b0011_1110,
    0b0000_0110,
    0b0000_0110,
    0b0011_1110,
    0b0000_1100,
    0b0001_1000,
    0b0001_1000,
    0b0011_0000,
];

#[cortex_m_rt::entry]
fn main() -> ! {
    // `entry` makes this a `&'static mut`. It is all zeros, so it takes no flash.
    static mut MODEL: digits::Model = digits::Model::new();

    // The model takes 0 to 1 in 255 steps. Writing in place saves a buffer.
    for (index, pixel) in MODEL.input_mut().iter_mut().enumerate() {
        *pixel = if PICTURE[index / 8] << (index % 8) >= 0x80 {
            i8::MAX
        } else {
            i8::MIN
        };
    }
    let scores = MODEL.run_in_place();
    let digit = (0..10)
        .max_by_key(|&digit| scores[digit])
        .unwrap_or_default();

    hprintln!(
        "With {} bytes of RAM: this is a {}.",
        size_of::<digits::Model>(),
        digit
    );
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
