//! Whole numbers that may depend on the sizes that a run is given.
//!
//! A [`Size`] is a polynomial in a canonical form, so two that are computed in different ways mostly
//! compare equal. Arithmetic saturates, and a check of the result then refuses it.

mod proof;
mod text;

use std::ops;
use std::sync::Arc;

use super::{Range, RangeSet};
use crate::Error;
use crate::error::SHAPE_FROM_DATA;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(Form);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Fixed(i64),
    Ranged(Arc<Polynomial>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Polynomial {
    /// In descending order, and none is 0.
    terms: Vec<Term>,
    /// No run gives less than the first or more than the second.
    bounds: [i64; 2],
    at_greatest: i64,
    atoms: usize,
    measured: RangeSet,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    /// In descending order. Terms then keep their order when all are multiplied by another, which
    /// long division relies on.
    factors: Vec<Atom>,
    coefficient: i64,
}

/// A factor of a term. None is ever negative.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Atom {
    /// A range's size divided by its step.
    Steps(Arc<Range>),
    Quotient(Size, i64),
    Min(Size, Size),
    Max(Size, Size),
}

impl Size {
    pub const ZERO: Self = Self(Form::Fixed(0));
    pub const ONE: Self = Self(Form::Fixed(1));

    /// The size that a run has for a range.
    pub fn of(range: &Arc<Range>) -> Self {
        Self::atom(Atom::Steps(range.clone())) * range.step + range.least % range.step
    }

    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Self>) -> Self {
        let factors = factors.into_iter();
        factors.fold(Self::ONE, |product, factor| product * factor)
    }

    /// The number, if it is the same in every run.
    pub fn fixed(&self) -> Option<i64> {
        match self.0 {
            Form::Fixed(number) => Some(number),
            Form::Ranged(_) => None,
        }
    }

    pub fn is_ranged(&self) -> bool {
        self.fixed().is_none()
    }

    pub fn is(&self, number: i64) -> bool {
        self.fixed() == Some(number)
    }

    /// Its value when every range is at its greatest.
    pub fn at_greatest(&self) -> i64 {
        match &self.0 {
            Form::Fixed(number) => *number,
            Form::Ranged(polynomial) => polynomial.at_greatest,
        }
    }

    /// [`Self::at_greatest`] as the extent of an axis.
    pub fn extent(&self) -> usize {
        self.at_greatest().try_into().unwrap_or(0)
    }

    /// No run gives less than the first or more than the second. They need not be reached.
    pub fn bounds(&self) -> [i64; 2] {
        match &self.0 {
            Form::Fixed(number) => [*number; 2],
            Form::Ranged(polynomial) => polynomial.bounds,
        }
    }

    /// No number that comes up in working it out has a greater magnitude, in any run.
    pub fn peak(&self) -> i64 {
        let mut sum = 0_i64;
        let mut within_atoms = 0;
        for term in self.terms() {
            let product = term.value(&|atom| atom.bounds()[1].max(1));
            sum = sum.saturating_add(product.saturating_abs());
            within_atoms = term
                .factors
                .iter()
                .map(Atom::peak)
                .fold(within_atoms, i64::max);
        }
        sum.max(within_atoms)
    }

    /// How long it is to write down. It is 1 for a number.
    pub fn complexity(&self) -> usize {
        match &self.0 {
            Form::Fixed(_) => 1,
            Form::Ranged(polynomial) => polynomial.atoms,
        }
    }

    /// Its value in a run, which has a size for each range.
    pub fn at(&self, sizes: &[usize]) -> i64 {
        let value = |atom: &Atom| match atom {
            Atom::Steps(range) => (sizes[range.index] / range.step) as i64,
            Atom::Quotient(dividend, divisor) => dividend.at(sizes) / divisor,
            Atom::Min(a, b) => a.at(sizes).min(b.at(sizes)),
            Atom::Max(a, b) => a.at(sizes).max(b.at(sizes)),
        };
        sum_of(&self.terms(), &value)
    }

    /// Those that it depends on, some of them several times.
    pub fn ranges(&self) -> Vec<Arc<Range>> {
        let mut ranges = Vec::new();
        for atom in self.terms().into_iter().flat_map(|term| term.factors) {
            match atom {
                Atom::Steps(range) => ranges.push(range),
                Atom::Quotient(dividend, _) => ranges.extend(dividend.ranges()),
                Atom::Min(a, b) | Atom::Max(a, b) => {
                    ranges.extend([a.ranges(), b.ranges()].concat())
                }
            }
        }
        ranges
    }

    /// The measured ranges that it depends on.
    pub fn measured(&self) -> RangeSet {
        match &self.0 {
            Form::Fixed(_) => 0,
            Form::Ranged(polynomial) => polynomial.measured,
        }
    }

    /// This bound of a slice, which counts from the end of the `whole` axis if it is negative.
    pub(crate) fn counted_from_start(&self, whole: &Self) -> Self {
        /// Further out than any axis reaches, and far from saturating.
        const FAR: i64 = 1 << 32;

        let bound = self.most(&(-FAR).into()).least(&FAR.into());
        &bound + bound.less(&Self::ZERO) * whole
    }

    /// The error for an operator that cannot take this size, which is ranged.
    pub fn refusal(&self, what: &str) -> Error {
        let ranges = self.ranges();
        if let Some(Range { name, .. }) = ranges.iter().find(|it| it.is_measured).map(Arc::as_ref) {
            let message =
                format!("{what} cannot follow the size of {name:?}, since {SHAPE_FROM_DATA}");
            return Error::unsupported(message);
        }
        let name = ranges.first().map_or("", |range| &range.name);
        Error::unsupported(format!(
            "{what} cannot follow the range of the dimension {name:?}"
        ))
        .help(format!("give {name:?} one size in the option `dimensions`"))
    }

    /// The quotient by a positive number, rounded down.
    pub fn div_floor(&self, divisor: i64) -> Self {
        if let Some(number) = self.fixed() {
            return number.div_euclid(divisor).into();
        }
        // In this form, a padding up to a multiple adds up to a quotient that is rounded up.
        let mut inexact = self.terms();
        inexact.retain(|term| !term.factors.is_empty() && term.coefficient % divisor != 0);
        if !inexact.is_empty() && inexact.iter().all(|term| term.coefficient < 0) {
            return (self * -1).div_ceil(divisor) * -1;
        }
        let whole = self.with_coefficients(&|number| number.div_euclid(divisor));
        let rest = self.with_coefficients(&|number| number.rem_euclid(divisor));
        // The constant term cannot change the quotient of the others' common factor.
        let mut common = divisor;
        for term in rest.terms().iter().filter(|term| !term.factors.is_empty()) {
            common = gcd(common, term.coefficient);
        }
        if common == divisor {
            return whole;
        }
        let rest = rest.with_coefficients(&|number| number / common);
        whole + Self::atom(Atom::Quotient(rest, divisor / common))
    }

    pub fn div_ceil(&self, divisor: i64) -> Self {
        (self + (divisor - 1)).div_floor(divisor)
    }

    /// The quotient, if the division leaves nothing in any run.
    pub fn div_exact(&self, divisor: &Self) -> Option<Self> {
        /// A quotient with more terms is too complex for any use.
        const MAX_TERMS: usize = 64;

        if let (Some(dividend), Some(divisor)) = (self.fixed(), divisor.fixed()) {
            return (dividend.checked_rem(divisor)? == 0).then(|| (dividend / divisor).into());
        }
        let leading = divisor.terms().into_iter().next()?;
        let mut quotient = Self::ZERO;
        let mut rest = self.clone();
        for _ in 0..MAX_TERMS {
            let Some(term) = rest.terms().into_iter().next() else {
                return Some(quotient);
            };
            let part = Self::from_terms(vec![term.div_exact(&leading)?]);
            rest = rest - &part * divisor;
            quotient = quotient + part;
        }
        None
    }

    pub fn least(&self, other: &Self) -> Self {
        if self.is_at_most(other) {
            self.clone()
        } else if other.is_at_most(self) {
            other.clone()
        } else {
            Self::choice(Atom::Min, self, other)
        }
    }

    pub fn most(&self, other: &Self) -> Self {
        if self.is_at_most(other) {
            other.clone()
        } else if other.is_at_most(self) {
            self.clone()
        } else {
            Self::choice(Atom::Max, self, other)
        }
    }

    /// 1 in a run where it is less than `other`, and else 0.
    pub fn less(&self, other: &Self) -> Self {
        if other.is_at_most(self) {
            return Self::ZERO;
        }
        (other - self).most(&Self::ZERO).least(&Self::ONE)
    }

    /// Shifts both operands, so that the atom is not negative.
    fn choice(atom: fn(Self, Self) -> Atom, a: &Self, b: &Self) -> Self {
        let lowest = a.bounds()[0].min(b.bounds()[0]).min(0);
        let mut pair = [a - lowest, b - lowest];
        pair.sort();
        let [second, first] = pair;
        Self::atom(atom(first, second)) + lowest
    }

    fn atom(atom: Atom) -> Self {
        Self::from_terms(vec![Term {
            factors: vec![atom],
            coefficient: 1,
        }])
    }

    fn terms(&self) -> Vec<Term> {
        match &self.0 {
            Form::Fixed(0) => Vec::new(),
            Form::Fixed(number) => vec![Term {
                factors: Vec::new(),
                coefficient: *number,
            }],
            Form::Ranged(polynomial) => polynomial.terms.clone(),
        }
    }

    fn with_coefficients(&self, change: &dyn Fn(i64) -> i64) -> Self {
        let mut terms = self.terms();
        for term in &mut terms {
            term.coefficient = change(term.coefficient);
        }
        Self::from_terms(terms)
    }

    fn from_terms(mut terms: Vec<Term>) -> Self {
        terms.sort();
        terms.reverse();
        terms.dedup_by(|next, kept| {
            let is_alike = next.factors == kept.factors;
            if is_alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            is_alike
        });
        terms.retain(|term| term.coefficient != 0);

        let mut low = 0_i64;
        let mut high = 0_i64;
        let mut atoms = 0;
        let mut measured = 0;
        for term in &terms {
            for factor in &term.factors {
                measured |= factor.measured();
            }
            let ends = [0, 1].map(|end| term.value(&|atom| atom.bounds()[end]));
            low = low.saturating_add(ends[0].min(ends[1]));
            high = high.saturating_add(ends[0].max(ends[1]));
            atoms += term
                .factors
                .iter()
                .map(Atom::complexity)
                .sum::<usize>()
                .max(1);
        }
        if low == high {
            return low.into();
        }
        Self(Form::Ranged(Arc::new(Polynomial {
            at_greatest: sum_of(&terms, &Atom::at_greatest),
            terms,
            bounds: [low, high],
            atoms,
            measured,
        })))
    }

    fn plus(&self, other: &Self) -> Self {
        match (self.fixed(), other.fixed()) {
            (Some(a), Some(b)) => a.saturating_add(b).into(),
            _ => Self::from_terms([self.terms(), other.terms()].concat()),
        }
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(&Self::from(-1_i64)))
    }

    fn times(&self, other: &Self) -> Self {
        if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
            return a.saturating_mul(b).into();
        }
        let mut terms = Vec::new();
        for a in self.terms() {
            for b in other.terms() {
                let mut factors = [&a.factors[..], &b.factors].concat();
                factors.sort();
                factors.reverse();
                terms.push(Term {
                    factors,
                    coefficient: a.coefficient.saturating_mul(b.coefficient),
                });
            }
        }
        Self::from_terms(terms)
    }
}

impl Term {
    fn value(&self, of_atom: &dyn Fn(&Atom) -> i64) -> i64 {
        let factors = self.factors.iter().map(of_atom);
        factors.fold(self.coefficient, i64::saturating_mul)
    }

    fn div_exact(mut self, divisor: &Self) -> Option<Self> {
        for factor in &divisor.factors {
            let position = self.factors.iter().position(|own| own == factor)?;
            self.factors.remove(position);
        }
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        self.coefficient /= divisor.coefficient;
        Some(self)
    }
}

impl Atom {
    fn bounds(&self) -> [i64; 2] {
        let bounds = match self {
            Self::Steps(range) => {
                [range.least, range.greatest].map(|end| (end / range.step) as i64)
            }
            Self::Quotient(dividend, divisor) => dividend.bounds().map(|end| end / divisor),
            Self::Min(a, b) => [0, 1].map(|end| a.bounds()[end].min(b.bounds()[end])),
            Self::Max(a, b) => [0, 1].map(|end| a.bounds()[end].max(b.bounds()[end])),
        };
        bounds.map(|end| end.max(0))
    }

    fn at_greatest(&self) -> i64 {
        match self {
            Self::Steps(range) => (range.greatest / range.step) as i64,
            Self::Quotient(dividend, divisor) => dividend.at_greatest() / divisor,
            Self::Min(a, b) => a.at_greatest().min(b.at_greatest()),
            Self::Max(a, b) => a.at_greatest().max(b.at_greatest()),
        }
    }

    fn peak(&self) -> i64 {
        match self {
            Self::Steps(range) => range.greatest.max(range.step) as i64,
            Self::Quotient(dividend, divisor) => dividend.peak().max(*divisor),
            Self::Min(a, b) | Self::Max(a, b) => a.peak().max(b.peak()),
        }
    }

    fn measured(&self) -> RangeSet {
        match self {
            Self::Steps(range) => RangeSet::from(range.is_measured) << range.index,
            Self::Quotient(dividend, _) => dividend.measured(),
            Self::Min(a, b) | Self::Max(a, b) => a.measured() | b.measured(),
        }
    }

    fn complexity(&self) -> usize {
        match self {
            Self::Steps(_) => 1,
            Self::Quotient(dividend, _) => 1 + dividend.complexity(),
            Self::Min(a, b) | Self::Max(a, b) => a.complexity() + b.complexity(),
        }
    }
}

fn sum_of(terms: &[Term], of_atom: &dyn Fn(&Atom) -> i64) -> i64 {
    let values = terms.iter().map(|term| term.value(of_atom));
    values.fold(0, i64::saturating_add)
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl From<&Self> for Size {
    fn from(size: &Self) -> Self {
        size.clone()
    }
}

macro_rules! numbers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Size {
            fn from(number: $integer) -> Self {
                Self(Form::Fixed((number as i128).min(i64::MAX as i128) as i64))
            }
        }
    )*};
}

numbers!(i32, i64, isize, usize);

macro_rules! operators {
    ($($name:ident $method:ident $inherent:ident),*) => {$(
        impl<Right: Into<Size>> ops::$name<Right> for &Size {
            type Output = Size;

            fn $method(self, right: Right) -> Size {
                self.$inherent(&right.into())
            }
        }

        impl<Right: Into<Size>> ops::$name<Right> for Size {
            type Output = Size;

            fn $method(self, right: Right) -> Size {
                self.$inherent(&right.into())
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times);

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges() -> Vec<Arc<Range>> {
        let ranges = [("a", 1, 9, 1), ("b", 0, 7, 1), ("c", 6, 22, 4)];
        let range = |(index, (name, least, greatest, step)): (usize, (&str, _, _, _))| {
            let name = name.to_owned();
            Arc::new(Range {
                index,
                name,
                least,
                greatest,
                step,
                is_measured: false,
            })
        };
        ranges.into_iter().enumerate().map(range).collect()
    }

    fn size(text: &str) -> Size {
        let ranges = ranges();
        let named = |name: &str| ranges.iter().find(|range| range.name == name).map(Size::of);
        Size::parse(text, &named).unwrap()
    }

    #[test]
    fn equal_formulas_are_equal_sizes() {
        for (one, other) in [
            ("(a + b) * (a - b)", "a * a - b * b"),
            ("(2 * a + 1) / 2", "a"),
            ("(c - 2) / 4 * 4 + 2", "c"),
            ("(c - 1) / 2 + 1", "c / 2"),
            ("(4 * a + 3) / 8", "a / 2"),
            ("0 - (0 - a) / 3", "(a + 2) / 3"),
            ("min(a, 9)", "a"),
            ("max(a + b, b)", "a + b"),
            ("min(a, a / 2)", "a // 2"),
            ("Min(a, b)", "min(b, a)"),
        ] {
            assert_eq!(size(one), size(other), "{one}");
        }
        let quotient = size("6 * a * (a + b)").div_exact(&size("2 * b + 2 * a"));
        assert_eq!(quotient, Some(size("3 * a")));
        assert_eq!(size("a + 1").div_exact(&size("a")), None);
        assert_eq!(size("a").div_exact(&Size::ZERO), None);
    }

    /// Builds random sizes beside their values in every run.
    #[test]
    fn every_claim_holds_in_every_run() {
        let ranges = ranges();
        let mut runs = Vec::new();
        for (a, b) in (1..=9).flat_map(|a| (0..=7).map(move |b| (a, b))) {
            runs.extend((6..=22).step_by(4).map(|c| [a, b, c]));
        }
        let mut seed = 1_u64;
        let mut random = |below: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % below
        };
        let mut known: Vec<(Size, Vec<i64>)> = Vec::new();
        for range in &ranges {
            let values = runs.iter().map(|run| run[range.index] as i64);
            known.push((Size::of(range), values.collect()));
        }
        known.extend([-3, 1, 2, 5].map(|number| (number.into(), vec![number; runs.len()])));

        let mut proofs = 0;
        for _ in 0..400 {
            let (a, a_values) = &known[random(known.len())];
            let (b, b_values) = &known[random(known.len().min(12))];
            let divisor = 2 + random(5) as i64;
            let (made, meaning): (_, &dyn Fn(i64, i64) -> i64) = match random(7) {
                0 => (a + b, &|a, b| a + b),
                1 => (a - b, &|a, b| a - b),
                2 => (a * b, &|a, b| a * b),
                3 => (a.div_floor(divisor), &|a, _| a.div_euclid(divisor)),
                4 => (a.least(b), &i64::min),
                5 => (a.most(b), &i64::max),
                _ => (a.less(b), &|a, b| (a < b).into()),
            };
            let pairs = || a_values.iter().zip(b_values);
            if a.is_at_most(b) {
                assert!(pairs().all(|(a, b)| a <= b), "{a} <= {b}");
                proofs += 1;
            }
            let values: Vec<_> = pairs().map(|(&a, &b)| meaning(a, b)).collect();
            let [low, high] = made.bounds();
            for (run, &value) in runs.iter().zip(&values) {
                assert_eq!(made.at(run), value, "{made} from {a} and {b}");
                assert!((low..=high).contains(&value), "{made}");
            }
            assert_eq!(Some(&made.at_greatest()), values.last());
            if made.complexity() < 12 && high - low < 1 << 12 {
                assert_eq!(size(&made.to_string()), made);
                known.push((made, values));
            }
        }
        assert!(proofs > 50, "{proofs}");
    }
}
