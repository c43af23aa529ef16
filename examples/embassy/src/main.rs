//! Two models share one scratch area on a Cortex-M4, and another task runs between their steps.
//! `cargo run` starts it under QEMU, after `rustup target add thumbv7em-none-eabihf`.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m_semihosting::{debug, hprintln};
use embassy_executor::Spawner;
use embassy_futures::yield_now;
use nnbake::{State, Steps};

nnbake::include_model!(mod listener = "../../fixtures/models/streaming_int8/model.tflite");
nnbake::include_model!(
    mod digits = "../../fixtures/models/digits/model.tflite",
    weights_section = ".qspi",
);

type Listener = State<listener::Model>;
type Reader = State<digits::Model>;

const SCRATCH_BYTES: usize = if Listener::SCRATCH_BYTES > Reader::SCRATCH_BYTES {
    Listener::SCRATCH_BYTES
} else {
    Reader::SCRATCH_BYTES
};

static FEEDINGS: AtomicU32 = AtomicU32::new(0);

/// Stands for any task that cannot wait for a whole run.
#[embassy_executor::task]
async fn feed_watchdog() {
    loop {
        FEEDINGS.fetch_add(1, Relaxed);
        yield_now().await;
    }
}

/// Lets the other tasks run after each step.
async fn politely<T>(mut steps: Steps<'_, T>) -> T {
    while steps.next().is_some() {
        yield_now().await;
    }
    steps.finish()
}

/// Tells whether the picture is of a 1.
async fn read_a_stroke(scratch: &mut [MaybeUninit<u8>]) -> bool {
    let mut reader = Reader::new();
    let mut model = reader.resume(scratch).unwrap();
    for (index, pixel) in model.input_mut().iter_mut().enumerate() {
        let is_ink = matches!(index % 8, 3 | 4);
        *pixel = if is_ink { i8::MAX } else { i8::MIN };
    }
    let scores = politely(model.run_in_steps()).await;
    scores.iter().all(|&score| score <= scores[1])
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    spawner.must_spawn(feed_watchdog());
    let mut scratch = [MaybeUninit::uninit(); SCRATCH_BYTES];
    let mut listener = Listener::new();
    for _ in 0..3 {
        let mut model = listener.resume(&mut scratch).unwrap();
        model.input_mut().fill(40);
        hprintln!("heard {:?}", politely(model.run_in_steps()).await);
        // This saves what the listener remembers, and frees the scratch.
        drop(model);
        assert!(read_a_stroke(&mut scratch).await);
    }
    let feedings = FEEDINGS.load(Relaxed);
    hprintln!("Other work ran {} times.", feedings);
    assert!(feedings > 6, "more than once for each run");
    debug::exit(debug::EXIT_SUCCESS);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    debug::exit(debug::EXIT_FAILURE);
    cortex_m::asm::udf()
}
