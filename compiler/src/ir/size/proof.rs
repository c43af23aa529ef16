//! Proves inequalities between sizes, by putting the bounds of one atom at a time in its place.

use super::{Atom, Size};

/// A proof that takes more steps is given up.
const MAX_STEPS: usize = 200;

impl Size {
    /// Whether it is sure to be at most `other` in every run. `false` proves nothing.
    pub fn is_at_most(&self, other: &Self) -> bool {
        let mut steps = MAX_STEPS;
        self.bounds()[1] <= other.bounds()[0] || (other - self).is_never_negative(&mut steps)
    }

    fn is_never_negative(&self, steps: &mut usize) -> bool {
        let [low, high] = self.bounds();
        let has_saturated = low <= -i64::MAX || high == i64::MAX;
        if low >= 0 || self.at_greatest() < 0 || has_saturated || *steps == 0 {
            return low >= 0;
        }
        *steps -= 1;

        // It is `atom * slope + rest`. Atoms that are made of others come first.
        let atom = self.terms()[0].factors[0].clone();
        let mut terms = self.terms();
        terms.retain(|term| !term.factors.contains(&atom));
        let rest = Self::from_terms(terms);
        let Some(slope) = (self - &rest).div_exact(&Self::atom(atom.clone())) else {
            return false;
        };
        let rises = slope.is_never_negative(steps);
        let falls = !rises && (&slope * -1).is_never_negative(steps);
        let mut holds_at = |value: &Self| (value * &slope + &rest).is_never_negative(steps);
        match &atom {
            Atom::Min(a, b) if falls => holds_at(a) || holds_at(b),
            Atom::Max(a, b) if rises => holds_at(a) || holds_at(b),
            Atom::Min(a, b) | Atom::Max(a, b) => holds_at(a) && holds_at(b),
            Atom::Steps(_) => atom.bounds().iter().all(|&end| holds_at(&end.into())),
            Atom::Quotient(dividend, divisor) => {
                // Everything is multiplied by the divisor. A multiple of that which is above its
                // negation is not negative.
                let slack = divisor - 1;
                let least = if rises {
                    dividend - slack
                } else {
                    dividend.clone()
                };
                let scaled = least * &slope + &rest * *divisor + slack;
                (rises || falls) && scaled.is_never_negative(steps)
            }
        }
    }
}
