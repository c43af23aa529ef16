//! The kernels of microcontrollers.

pub mod add;
pub mod depthwise;
pub mod direct;
pub mod floats;
pub mod gathered;
pub mod helium;
pub mod matvec;
pub mod mixed;
pub mod pool;
pub mod rolling;

mod blocks;
mod nibbles;
mod scaling;
mod sliding;
mod tuned;
mod variant;
