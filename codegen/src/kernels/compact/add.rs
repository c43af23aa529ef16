//! The sum of two quantized tensors.

use crate::descriptor::call;
use crate::kernels::common::byte_sum;
use crate::kernels::kernel::{Selected, Site};

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    byte_sum::select(site, |add| call!(compact::add_8bit(add)))
}
