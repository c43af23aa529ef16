//! How far results are from the evaluator's.

use std::fmt;

use nnbake_compiler::ir::{Data, ElementType};

/// The numerical contract, as a share of a tensor's largest magnitude.
const TOLERANCE: f64 = 1e-4;

/// An element of this magnitude stands for an infinity, as in a mask of the lowest float. A
/// tolerance relative to it would allow any error in the other elements.
const MASKED: f32 = 1e30;

#[derive(Default)]
pub struct Gap {
    /// The largest error of a float, as a share of its tensor's largest magnitude.
    relative: f64,
    unequal_integers: usize,
}

impl Gap {
    /// Takes in one more tensor.
    pub fn widen(&mut self, found: &Data, expected: &Data, element: ElementType) {
        if element != ElementType::F32 {
            let pairs = found
                .bytes()
                .chunks(element.size())
                .zip(expected.bytes().chunks(element.size()));
            self.unequal_integers += pairs.filter(|(found, expected)| found != expected).count();
            return;
        }
        let expected = expected.elements::<f32>();
        let ordinary = expected.iter().filter(|value| value.abs() < MASKED);
        let largest = ordinary.fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        for (&found, &expected) in found.elements::<f32>().iter().zip(expected) {
            if found != expected && !(found.is_nan() && expected.is_nan()) {
                let difference = (f64::from(found) - f64::from(expected)).abs();
                let error = difference / f64::from(largest.max(expected.abs()));
                let error = if error.is_nan() { f64::INFINITY } else { error };
                self.relative = self.relative.max(error);
            }
        }
    }

    pub fn is_within_contract(&self) -> bool {
        self.relative <= TOLERANCE && self.unequal_integers == 0
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.relative > 0.0, self.unequal_integers) {
            (false, 0) => write!(f, "equal"),
            (true, 0) => write!(f, "off by {:.1e}", self.relative),
            (false, count) => write!(f, "{count} integers differ"),
            (true, count) => write!(
                f,
                "off by {:.1e}, and {count} integers differ",
                self.relative
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_float_a_nan_and_a_wrong_integer_break_the_contract() {
        let passes = |found: Data, expected: Data, element| {
            let mut gap = Gap::default();
            gap.widen(&found, &expected, element);
            gap.is_within_contract()
        };
        let floats = |last: f32| Data::new(&[100.0, last]);
        assert!(passes(floats(0.009), floats(0.0), ElementType::F32));
        assert!(!passes(floats(0.011), floats(0.0), ElementType::F32));
        assert!(!passes(floats(f32::NAN), floats(0.0), ElementType::F32));
        assert!(!passes(
            Data::new(&[100_i8, 1]),
            Data::new(&[100_i8, 0]),
            ElementType::I8
        ));
    }
}
