//! Operators over spatial axes that no kernel takes whole. Images are `[batch, .., channels]`, with
//! any number of spatial axes between those.

mod blocks;
mod computed_weights;
mod convolutions;
mod pools;
mod regions;
mod sampling;
mod taps;
mod window;

pub(crate) use convolutions::Convolution;
pub(crate) use regions::RegionPooling;
pub(crate) use sampling::{Interpolation, Outside, Sampler};
pub(crate) use taps::AxisTaps;
pub(crate) use window::AxisWindow;
