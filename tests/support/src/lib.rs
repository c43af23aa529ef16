//! What the tests of generated code share.

mod mixed_layers;
mod models;
mod ranged;
mod recording;
mod running;
mod tolerance;

use std::fmt::Display;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::{env, thread};

pub use mixed_layers::{mixed_layer, nibble_layer, wide_layer};
pub use models::*;
pub use ranged::*;
pub use recording::*;
pub use running::*;
pub use tolerance::Tolerance;

/// The bytes of each input or output.
pub type Tensors = Vec<Vec<u8>>;

/// A target whose kernels are plain Rust, so that they run here too.
pub const PLAIN_MICROCONTROLLER: &str = "riscv32imc-unknown-none-elf";

/// Says that the running test is skipped, or fails it if `NNBAKE_NO_SKIPS` is set.
pub fn skip(why: impl Display) {
    assert!(
        env::var_os("NNBAKE_NO_SKIPS").is_none(),
        "NNBAKE_NO_SKIPS is set, but {why}"
    );
    let thread = thread::current();
    let test = thread.name().unwrap_or("a test");
    // Not `eprintln!`, which the harness hides for a test that passes.
    _ = writeln!(io::stderr(), "skipped {test}: {why}");
}

/// Goes on past a model that fails, so that one run shows them all.
pub fn check_each<T>(models: impl IntoIterator<Item = T>, check: impl Fn(T)) {
    let mut failures = 0;
    for model in models {
        if panic::catch_unwind(AssertUnwindSafe(|| check(model))).is_err() {
            failures += 1;
        }
    }
    assert!(failures == 0, "{failures} models failed");
}
