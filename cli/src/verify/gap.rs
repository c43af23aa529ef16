//! How far two tensors are apart.

use nnbake_compiler::extension::Constant;
use nnbake_compiler::ir::{Data, TensorType};

/// The numerical contract for floats, as a share of a tensor's largest magnitude.
pub const TOLERANCE: f64 = 1e-4;

/// A share that rounding alone does not explain.
pub const HOPELESS: f64 = 1e-2;

pub struct Gap {
    /// For each element. It is infinite where only one of the two is NaN, or is that infinity.
    sizes: Vec<f64>,
    /// The largest finite magnitude of a tensor of floats.
    magnitude: Option<f64>,
}

/// For each element, whether it is neither infinite nor NaN.
pub fn finite_elements(data: &Data, ty: &TensorType) -> Vec<bool> {
    let is_finite = |number| !matches!(number, Constant::Float(real) if !real.is_finite());
    data.numbers(ty.element).into_iter().map(is_finite).collect()
}

impl Gap {
    pub fn between(found: &Data, expected: &Data, ty: &TensorType) -> Self {
        let found = found.numbers(ty.element);
        let expected = expected.numbers(ty.element);
        let size = |pair| match pair {
            (&Constant::Int(found), &Constant::Int(expected)) => found.abs_diff(expected) as f64,
            (&Constant::Float(found), &Constant::Float(expected)) => distance(found, expected),
            _ => unreachable!("both tensors have one type of number"),
        };
        let magnitude = |number: &Constant| match number {
            Constant::Float(real) if real.is_finite() => Some(real.abs()),
            _ => None,
        };
        Self {
            sizes: found.iter().zip(&expected).map(size).collect(),
            magnitude: expected.iter().filter_map(magnitude).reduce(f64::max),
        }
    }

    /// The elements that are further apart than this share of the largest float, or at all if they are integers.
    pub fn beyond(&self, share: f64) -> impl Iterator<Item = (usize, f64)> {
        let limit = self.magnitude.map_or(0.0, |magnitude| share * magnitude);
        self.sizes.iter().copied().enumerate().filter(move |&(_, size)| size > limit)
    }

    pub fn exceeds(&self, share: f64) -> bool {
        self.beyond(share).next().is_some()
    }

    pub fn summary(&self) -> String {
        let unlike = self.sizes.iter().filter(|size| size.is_infinite()).count();
        match (self.sizes.iter().copied().fold(0.0, f64::max), self.magnitude) {
            _ if unlike > 0 => format!("different in {unlike} infinite or NaN elements"),
            (0.0, _) => "equal".to_owned(),
            (size, Some(magnitude)) => format!("off by {:.1e} of the largest value", size / magnitude),
            (size, None) => format!("off by up to {size}"),
        }
    }
}

fn distance(a: f64, b: f64) -> f64 {
    if a == b || (a.is_nan() && b.is_nan()) {
        0.0
    } else if a.is_finite() && b.is_finite() {
        (a - b).abs()
    } else {
        f64::INFINITY
    }
}
