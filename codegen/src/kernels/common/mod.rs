//! The kernels and generated loops that every target has.

pub mod border;
pub mod check;
pub mod concat;
pub mod extension;
pub mod fail;
pub mod flip;
pub mod fold;
pub mod fourier;
pub mod integer_lstm;
pub mod lookup;
pub mod loops;
pub mod measure;
pub mod positions;
pub mod quantize;
pub mod select_boxes;
pub mod signal;
pub mod sizes;
pub mod slice;
pub mod softmax;
pub mod suppress;
pub mod svdf;
pub mod top_k;
pub mod trees;
pub mod update_slice;

pub(super) mod byte_sum;
mod linear_sum;
mod lookup_images;
pub(super) mod map;
