//! Shapes whose extents may be [sizes](Size).

use super::Size;

/// What a type is made from: a list of numbers, or of sizes.
pub struct Shape {
    /// When every range is at its greatest.
    pub(super) extents: Vec<usize>,
    /// The size of each axis, or nothing if all are fixed.
    pub(super) ranged: Vec<Size>,
}

impl From<Vec<usize>> for Shape {
    fn from(extents: Vec<usize>) -> Self {
        Self {
            extents,
            ranged: Vec::new(),
        }
    }
}

impl From<&[usize]> for Shape {
    fn from(extents: &[usize]) -> Self {
        extents.to_vec().into()
    }
}

impl From<&Vec<usize>> for Shape {
    fn from(extents: &Vec<usize>) -> Self {
        extents.clone().into()
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(extents: [usize; N]) -> Self {
        extents.to_vec().into()
    }
}

impl<const N: usize> From<&[usize; N]> for Shape {
    fn from(extents: &[usize; N]) -> Self {
        extents.to_vec().into()
    }
}

impl From<Vec<Size>> for Shape {
    fn from(mut ranged: Vec<Size>) -> Self {
        let extents = ranged.iter().map(Size::extent).collect();
        if !ranged.iter().any(Size::is_ranged) {
            ranged.clear();
        }
        Self { extents, ranged }
    }
}

impl From<&[Size]> for Shape {
    fn from(sizes: &[Size]) -> Self {
        sizes.to_vec().into()
    }
}

impl From<&Vec<Size>> for Shape {
    fn from(sizes: &Vec<Size>) -> Self {
        sizes.clone().into()
    }
}

impl Shape {
    pub fn sizes(self) -> Vec<Size> {
        if self.ranged.is_empty() {
            self.extents.into_iter().map(Size::from).collect()
        } else {
            self.ranged
        }
    }
}

/// The sizes that both stretch to under NumPy's rule. A ranged size only matches itself, or 1.
pub fn broadcast_sizes(a: &[Size], b: &[Size]) -> Option<Vec<Size>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut sizes = long.to_vec();
    for (size, other) in sizes.iter_mut().rev().zip(short.iter().rev()) {
        if size.is(1) {
            *size = other.clone();
        } else if !other.is(1) && other != size {
            return None;
        }
    }
    Some(sizes)
}
