//! Polynomials in the elements of a row and in its statistics.

use std::collections::BTreeMap;

/// The power of each variable in a term.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Powers {
    pub element: i32,
    pub mean: i32,
    pub mean_square: i32,
    /// The root that the normalization divides by.
    pub deviation: i32,
}

pub(super) const ONE: Powers = Powers {
    element: 0,
    mean: 0,
    mean_square: 0,
    deviation: 0,
};
pub(super) const ELEMENT: Powers = Powers { element: 1, ..ONE };
pub(super) const MEAN: Powers = Powers { mean: 1, ..ONE };
pub(super) const MEAN_SQUARE: Powers = Powers {
    mean_square: 1,
    ..ONE
};
pub(super) const SQUARED_MEAN: Powers = Powers { mean: 2, ..ONE };
pub(super) const DEVIATION: Powers = Powers {
    deviation: 1,
    ..ONE
};

/// Each term has one coefficient, or one for each element of a row.
#[derive(Clone, Default)]
pub(super) struct Polynomial(pub BTreeMap<Powers, Vec<f64>>);

pub(super) fn only(numbers: &[f64]) -> Option<f64> {
    (numbers.len() == 1).then(|| numbers[0])
}

/// Whether they differ by no more than a file's rounding of `1 / len`.
pub(super) fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 3e-7 * b.abs()
}

fn combined(a: &[f64], b: &[f64], combine: fn(f64, f64) -> f64) -> Vec<f64> {
    let indices = 0..a.len().max(b.len());
    indices
        .map(|index| combine(a[index % a.len()], b[index % b.len()]))
        .collect()
}

impl Polynomial {
    const MAX_TERMS: usize = 9;
    const MAX_POWER: i32 = 2;

    pub fn term(powers: Powers, coefficients: Vec<f64>) -> Self {
        Self(BTreeMap::from([(powers, coefficients)]))
    }

    pub fn number(number: f64) -> Self {
        Self::term(ONE, vec![number])
    }

    pub fn as_number(&self) -> Option<f64> {
        only(self.0.get(&ONE).filter(|_| self.0.len() == 1)?)
    }

    /// Whether it is a positive multiple of the variance.
    pub fn is_variance(&self) -> bool {
        let factor = |powers| only(self.0.get(&powers)?);
        match (factor(MEAN_SQUARE), factor(SQUARED_MEAN)) {
            (Some(factor), Some(of_mean)) => {
                self.0.len() == 2 && factor > 0.0 && is_close(of_mean, -factor)
            }
            _ => false,
        }
    }

    /// Without the multiples of the mean that cancel.
    pub fn plus(mut self, other: &Self) -> Self {
        for (powers, coefficients) in &other.0 {
            let own = self.0.remove(powers).unwrap_or(vec![0.0]);
            let sum = combined(&own, coefficients, |a, b| a + b);
            let is_opposite = |(a, b): (f64, f64)| is_close(a, -b);
            let cancels =
                powers.mean > 0 && only(&own).zip(only(coefficients)).is_some_and(is_opposite);
            if !cancels {
                self.0.insert(*powers, sum);
            }
        }
        self
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        let mut product = Self::default();
        for (a, own) in &self.0 {
            for (b, others) in &other.0 {
                let powers = Powers {
                    element: a.element + b.element,
                    mean: a.mean + b.mean,
                    mean_square: a.mean_square + b.mean_square,
                    deviation: a.deviation + b.deviation,
                };
                let greatest = powers
                    .element
                    .max(powers.mean)
                    .max(powers.mean_square)
                    .max(powers.deviation.abs());
                if greatest > Self::MAX_POWER {
                    return None;
                }
                product = product.plus(&Self::term(powers, combined(own, others, |a, b| a * b)));
            }
        }
        (product.0.len() <= Self::MAX_TERMS).then_some(product)
    }

    /// Of a multiple of a power of the deviation.
    pub fn inverse(&self) -> Option<Self> {
        let (powers, coefficients) = self.0.first_key_value().filter(|_| self.0.len() == 1)?;
        let inverse = Powers {
            deviation: -powers.deviation,
            ..ONE
        };
        (Powers {
            deviation: 0,
            ..*powers
        } == ONE)
            .then(|| Self::term(inverse, combined(&[1.0], coefficients, |a, b| a / b)))
    }

    pub fn row_sum(&self, len: usize) -> Option<Self> {
        let mut sum = Self::default();
        for (powers, coefficients) in &self.0 {
            let powers = Powers {
                element: 0,
                mean: powers.mean + i32::from(powers.element == 1),
                mean_square: powers.mean_square + i32::from(powers.element == 2),
                ..*powers
            };
            sum = sum.plus(&Self::term(powers, vec![only(coefficients)? * len as f64]));
        }
        Some(sum)
    }
}
