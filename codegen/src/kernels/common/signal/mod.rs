//! The steps of an audio front end.

use crate::kernels::kernel::{Selected, Site};

pub fn select<'a>(_: &Site<'a, '_>) -> Selected<'a> {
    None
}
