//! How far two tensors are apart.

use nnbake_compiler::extension::Constant;
use nnbake_compiler::ir::{Data, TensorType};

/// The numerical contract for floats, as a share of a tensor's largest magnitude.
pub const TOLERANCE: f64 = 1e-4;

/// A share that rounding alone does not explain.
pub const HOPELESS: f64 = 1e-2;

/// An element of this magnitude stands for an infinity, as in a mask of the lowest float. It would hide every other.
const MASKED: f64 = 1e30;

pub struct Gap {
    /// For each element. It is infinite where only one of the two is NaN, or is that infinity.
    sizes: Vec<f64>,
    /// The largest magnitude of a tensor of floats, apart from masked elements.
    magnitude: Option<f64>,
}

/// For each element, whether it is neither infinite nor NaN.
pub fn finite_elements(data: &Data, ty: &TensorType) -> Vec<bool> {
    let is_finite = |number| !matches!(number, Constant::Float(real) if !real.is_finite());
    data.numbers(ty.element)
        .into_iter()
        .map(is_finite)
        .collect()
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
            Constant::Float(real) if real.abs() < MASKED => Some(real.abs()),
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
        self.sizes
            .iter()
            .copied()
            .enumerate()
            .filter(move |&(_, size)| size > limit)
    }

    pub fn exceeds(&self, share: f64) -> bool {
        self.beyond(share).next().is_some()
    }

    pub fn summary(&self) -> String {
        let unlike = self.sizes.iter().filter(|size| size.is_infinite()).count();
        match (
            self.sizes.iter().copied().fold(0.0, f64::max),
            self.magnitude,
        ) {
            _ if unlike > 0 => format!("different in {unlike} infinite or NaN elements"),
            (0.0, _) => "equal".to_owned(),
            (size, Some(magnitude)) => {
                format!("off by {:.1e} of the largest value", size / magnitude)
            }
            (size, None) => format!("off by up to {size}"),
        }
    }
}

fn distance(a: f64, b: f64) -> f64 {
    let are_masked_alike = b.abs() >= MASKED && (a / b - 1.0).abs() <= TOLERANCE;
    if a == b || (a.is_nan() && b.is_nan()) || are_masked_alike {
        0.0
    } else if a.is_finite() && b.is_finite() {
        (a - b).abs()
    } else {
        f64::INFINITY
    }
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::ElementType;

    use super::*;

    #[test]
    fn a_mask_hides_no_error_in_the_other_elements() {
        let ty = TensorType::new(ElementType::F32, [2]);
        let differs = |found: [f32; 2]| {
            Gap::between(&Data::new(&found), &Data::new(&[f32::MIN, 1.0]), &ty).exceeds(TOLERANCE)
        };
        assert!(!differs([f32::MIN.next_up(), 1.00001]));
        assert!(differs([f32::MIN, 1.1]));
        assert!(differs([f32::MIN / 2.0, 1.0]));
    }
}
