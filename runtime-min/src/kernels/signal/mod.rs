//! The steps of an audio front end.

mod channels;
mod complex;
mod fourier;

pub use channels::{FilterBank, SquareRoots, filter_bank, square_roots};
pub use fourier::{IntegerFourier, irfft_i16, irfft_i32, rfft_i16, rfft_i32};
