//! The steps of recurrent layers. Each reads an element of a state before it writes the same one of
//! a result, so the two may be the same bytes.

mod activations;
mod floats;
pub(super) mod integer_lstm;
mod row_product;
pub(super) mod svdf;

pub use floats::{FloatCell, FloatGates, cell_f32};
pub use integer_lstm::{IntegerLstm, lstm_i8, lstm_i16};
pub use row_product::RowProduct;
pub use svdf::{Svdf, svdf_f32, svdf_i8_i8, svdf_i8_i16, svdf_i16_i8, svdf_i16_i16};
