//! How far two tensors are apart.

use nnbake_compiler::extension::Constant;
use nnbake_compiler::ir::{Data, TensorType};

/// The numerical contract for floats, as a share of a tensor's largest magnitude.
pub const TOLERANCE: f64 = 1e-4;

/// The largest share that rounding, added up over many layers, can explain.
pub const MAX_ACCUMULATED_ERROR: f64 = 1e-2;

/// An element of this magnitude stands for an infinity, as in an attention mask of the lowest
/// float. As the tensor's largest magnitude, it would hide the error of every other element.
const MIN_MASK_MAGNITUDE: f64 = 1e30;

pub struct Difference {
    /// The absolute error of each element. It is infinite where an infinity or a NaN does not
    /// match.
    errors: Vec<f64>,
    /// For floats, the largest expected magnitude apart from masked elements.
    max_magnitude: Option<f64>,
}

/// For each element, whether it is neither infinite nor NaN.
pub fn finite_elements(data: &Data, ty: &TensorType) -> Vec<bool> {
    let is_finite = |number| match number {
        Constant::Float(real) => real.is_finite(),
        _ => true,
    };
    let numbers = data.numbers(ty.element);
    numbers.into_iter().map(is_finite).collect()
}

impl Difference {
    pub fn between(found: &Data, expected: &Data, ty: &TensorType) -> Self {
        let found = found.numbers(ty.element);
        let expected = expected.numbers(ty.element);
        let error = |pair| match pair {
            (&Constant::Int(found), &Constant::Int(expected)) => found.abs_diff(expected) as f64,
            (&Constant::Float(found), &Constant::Float(expected)) => float_error(found, expected),
            _ => unreachable!("both tensors have one type of number"),
        };
        let magnitude = |number: &Constant| match number {
            Constant::Float(real) if real.abs() < MIN_MASK_MAGNITUDE => Some(real.abs()),
            _ => None,
        };
        Self {
            errors: found.iter().zip(&expected).map(error).collect(),
            max_magnitude: expected.iter().filter_map(magnitude).reduce(f64::max),
        }
    }

    /// The index and the error of each element whose error is above this share of the largest
    /// magnitude. For integers, any error is.
    pub fn errors_above(&self, share: f64) -> impl Iterator<Item = (usize, f64)> {
        let limit = share * self.max_magnitude.unwrap_or(0.0);
        let errors = self.errors.iter().copied().enumerate();
        errors.filter(move |&(_, error)| error > limit)
    }

    pub fn exceeds(&self, share: f64) -> bool {
        self.errors_above(share).next().is_some()
    }

    pub fn summary(&self) -> String {
        let infinite = self
            .errors
            .iter()
            .filter(|error| error.is_infinite())
            .count();
        let max_error = self.errors.iter().copied().fold(0.0, f64::max);
        if infinite > 0 {
            format!("different in {infinite} infinite or NaN elements")
        } else if max_error == 0.0 {
            "equal".to_owned()
        } else if let Some(magnitude) = self.max_magnitude {
            format!("off by {:.1e} of the largest value", max_error / magnitude)
        } else {
            format!("off by up to {max_error}")
        }
    }
}

fn float_error(found: f64, expected: f64) -> f64 {
    let is_same_mask =
        expected.abs() >= MIN_MASK_MAGNITUDE && (found / expected - 1.0).abs() <= TOLERANCE;
    if found == expected || (found.is_nan() && expected.is_nan()) || is_same_mask {
        0.0
    } else if found.is_finite() && expected.is_finite() {
        (found - expected).abs()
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
            Difference::between(&Data::new(&found), &Data::new(&[f32::MIN, 1.0]), &ty)
                .exceeds(TOLERANCE)
        };
        assert!(!differs([f32::MIN.next_up(), 1.00001]));
        assert!(differs([f32::MIN, 1.1]));
        assert!(differs([f32::MIN / 2.0, 1.0]));
    }
}
