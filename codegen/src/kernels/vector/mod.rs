//! The kernels of CPUs with vectors. Each public module is a kernel, and the others are what
//! several of them share.

pub mod add;
pub mod arg_extreme;
pub mod attention;
pub mod bands;
pub mod blocks;
pub mod byte_sums;
pub mod cell;
mod centred;
pub mod concat;
pub mod conv;
pub mod depthwise_3x3;
pub mod dot;
pub mod dynamic_quantize;
pub mod extreme;
pub mod leaf_masks;
pub mod logistic;
pub mod lone_activation;
pub mod norm;
pub mod pool;
pub mod repacked;
pub mod resize;
pub mod short_softmax;
pub mod transpose;
pub mod wide;
pub mod winograd;

mod activation;
mod byte_channels;
mod epilogue;
mod float_rescale;
mod geometry;
pub mod narrow;
mod operands;
mod panels;
mod sparse;
mod taps;
