//! The scalar expressions that maps hold.

use std::ops;

use super::{BinaryOp, ElementType, Multiplier, UnaryOp};
use crate::error::ensure;
use crate::{Error, Result};

/// Inside an expression every number is an `f32`, an `f64`, an `i32` or an `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Float,
    Double,
    Int,
    Wide,
}

impl Domain {
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// The type that holds exactly its numbers.
    pub fn element(self) -> ElementType {
        match self {
            Self::Float => ElementType::F32,
            Self::Double => ElementType::F64,
            Self::Int => ElementType::I32,
            Self::Wide => ElementType::I64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Float(f32),
    Double(f64),
    Int(i32),
    Wide(i64),
}

impl Scalar {
    pub fn domain(self) -> Domain {
        match self {
            Self::Float(_) => Domain::Float,
            Self::Double(_) => Domain::Double,
            Self::Int(_) => Domain::Int,
            Self::Wide(_) => Domain::Wide,
        }
    }

    /// A whole number that fits the domain.
    pub fn integer(domain: Domain, value: i64) -> Self {
        match domain {
            Domain::Wide => Self::Wide(value),
            _ => Self::of(domain, value as i32),
        }
    }

    /// A small whole number in any domain.
    pub fn of(domain: Domain, value: i32) -> Self {
        match domain {
            Domain::Float => Self::Float(value as f32),
            Domain::Double => Self::Double(value.into()),
            Domain::Int => Self::Int(value),
            Domain::Wide => Self::Wide(value.into()),
        }
    }
}

impl From<Scalar> for f64 {
    fn from(value: Scalar) -> Self {
        match value {
            Scalar::Float(value) => value.into(),
            Scalar::Double(value) => value,
            Scalar::Int(value) => value.into(),
            Scalar::Wide(value) => value as f64,
        }
    }
}

/// The closed interval of a clamp. It serves any domain, since an `f64` holds all but the largest
/// `i64`s exactly. Clamping keeps a NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

impl Bounds {
    pub const NONE: Self = Self {
        low: f64::NEG_INFINITY,
        high: f64::INFINITY,
    };

    /// A clamp to these *saturates*: it turns an infinity into the largest float, as TFLite's
    /// arithmetic does.
    pub const FINITE: Self = Self {
        low: f32::MIN as f64,
        high: f32::MAX as f64,
    };

    /// From `-limit` to `limit`.
    pub fn magnitude(limit: f64) -> Self {
        Self {
            low: -limit,
            high: limit,
        }
    }

    /// The one clamp that equals this one followed by `next`.
    pub fn then(self, next: Self) -> Self {
        Self {
            low: self.low.clamp(next.low, next.high),
            high: self.high.clamp(next.low, next.high),
        }
    }

    pub fn check(self, domain: Domain) -> Result<()> {
        let Self { low, high } = self;
        ensure!(low <= high, "the clamp from {low} to {high} is empty");
        ensure!(
            domain.is_float() || (low == low.round() && high == high.round()),
            "integers cannot be clamped from {low} to {high}"
        );
        Ok(())
    }
}

impl From<ops::RangeInclusive<i32>> for Bounds {
    fn from(range: ops::RangeInclusive<i32>) -> Self {
        Self {
            low: (*range.start()).into(),
            high: (*range.end()).into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// The current element of the node's operand with this index.
    Operand(usize),
    /// The element at an `i32` index along one axis of an operand, clamped to that axis. For
    /// broadcasting, the operand has 1 there.
    Pick {
        operand: usize,
        axis: usize,
        index: Box<Expr>,
    },
    Literal(Scalar),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// The second if the first, an `i32`, is not 0. Otherwise the third.
    Select(Box<[Expr; 3]>),
}

impl Expr {
    pub fn apply(self, op: UnaryOp) -> Self {
        Self::Unary(op, Box::new(self))
    }

    pub fn clamp(self, bounds: Bounds) -> Self {
        match self {
            Self::Unary(UnaryOp::Clamp(earlier), inner) => {
                Self::Unary(UnaryOp::Clamp(earlier.then(bounds)), inner)
            }
            _ if bounds == Bounds::NONE => self,
            _ => self.apply(UnaryOp::Clamp(bounds)),
        }
    }

    pub fn rescale(self, multiplier: Multiplier) -> Self {
        self.apply(UnaryOp::Rescale(multiplier))
    }

    pub fn with(self, op: BinaryOp, right: impl Into<Self>) -> Self {
        Self::Binary(op, Box::new(self), Box::new(right.into()))
    }

    pub fn select(self, chosen: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        Self::Select(Box::new([self, chosen.into(), otherwise.into()]))
    }

    /// 1 unless it is NaN.
    pub fn is_number(self) -> Self {
        self.clone().with(BinaryOp::Equal, self)
    }

    /// The `Min` or `Max` of two floats, which is NaN if either is.
    pub fn keeping_nan(self, op: BinaryOp, right: Self) -> Self {
        self.clone()
            .is_number()
            .select(self.clone().with(op, right), self)
    }

    /// The `Min` or `Max` of two floats, which is the other if one is NaN.
    pub fn skipping_nan(self, op: BinaryOp, right: Self) -> Self {
        right
            .clone()
            .is_number()
            .select(self.clone().with(op, right), self)
    }

    /// A formula of `f32`s as the same one of floats in this domain.
    pub fn for_floats(self, domain: Domain) -> Self {
        if domain != Domain::Double {
            return self;
        }
        self.rebuilt(&|part| match part {
            Self::Literal(Scalar::Float(number)) => Scalar::Double(number.into()).into(),
            Self::Unary(UnaryOp::ToFloat, integer) => integer.apply(UnaryOp::ToDouble),
            other => other,
        })
    }

    /// The same without its clamps to [`Bounds::FINITE`], for recognizing a formula.
    pub fn unsaturated(&self) -> Self {
        self.rebuilt(&|part| match part {
            Self::Unary(UnaryOp::Clamp(Bounds::FINITE), inner) => *inner,
            other => other,
        })
    }

    /// The same with the operands of each sum and each product in one fixed order. Two formulas
    /// that differ only in those orders have the same canonical form.
    pub fn canonical(&self) -> Self {
        self.rebuilt(&|part| match part {
            Self::Binary(op @ (BinaryOp::Add | BinaryOp::Mul), a, b)
                if b.sort_key() < a.sort_key() =>
            {
                Self::Binary(op, b, a)
            }
            other => other,
        })
    }

    fn sort_key(&self) -> String {
        self.to_string()
    }

    /// The same with another expression wherever it has `old`.
    pub fn replaced(&self, old: &Self, new: &Self) -> Self {
        self.rebuilt(&|part| if part == *old { new.clone() } else { part })
    }

    pub fn pick(operand: usize, axis: usize, index: Self) -> Self {
        Self::Pick {
            operand,
            axis,
            index: Box::new(index),
        }
    }

    /// Calls `visitor` on every subexpression, operands before their operator and left to right.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Operand(_) | Self::Literal(_) => {}
            Self::Unary(_, a) | Self::Pick { index: a, .. } => a.visit(visitor),
            Self::Binary(_, a, b) => {
                a.visit(visitor);
                b.visit(visitor);
            }
            Self::Select(parts) => parts.iter().for_each(|part| part.visit(visitor)),
        }
        visitor(self);
    }

    /// A copy that is made from the leaves up, with each part passed through `change`.
    pub fn rebuilt(&self, change: &dyn Fn(Self) -> Self) -> Self {
        change(match self {
            Self::Operand(_) | Self::Literal(_) => self.clone(),
            Self::Pick {
                operand,
                axis,
                index,
            } => Self::pick(*operand, *axis, index.rebuilt(change)),
            Self::Unary(op, a) => a.rebuilt(change).apply(*op),
            Self::Binary(op, a, b) => a.rebuilt(change).with(*op, b.rebuilt(change)),
            Self::Select(parts) => {
                Self::Select(Box::new(parts.each_ref().map(|part| part.rebuilt(change))))
            }
        })
    }

    /// The same with each operand's index passed through `number`.
    pub fn renumbered(&self, number: &dyn Fn(usize) -> usize) -> Self {
        self.rebuilt(&|part| match part {
            Self::Operand(operand) => Self::Operand(number(operand)),
            Self::Pick {
                operand,
                axis,
                index,
            } => Self::Pick {
                operand: number(operand),
                axis,
                index,
            },
            other => other,
        })
    }

    /// The same with an expression in place of an operand that is not picked.
    pub fn substituted(&self, operand: usize, replacement: &Self) -> Self {
        self.replaced(&Self::Operand(operand), replacement)
    }

    pub fn depth(&self) -> usize {
        1 + match self {
            Self::Operand(_) | Self::Literal(_) => 0,
            Self::Unary(_, a) | Self::Pick { index: a, .. } => a.depth(),
            Self::Binary(_, a, b) => a.depth().max(b.depth()),
            Self::Select(parts) => parts.iter().map(Self::depth).fold(0, usize::max),
        }
    }

    /// The number of its subexpressions, itself included.
    pub fn terms(&self) -> usize {
        let mut terms = 0;
        self.visit(&mut |_| terms += 1);
        terms
    }

    /// For each mention of an operand, the axis that it is picked along, if any.
    pub fn readings(&self, wanted: usize) -> Vec<Option<usize>> {
        let mut axes = Vec::new();
        self.visit(&mut |part| match *part {
            Self::Operand(operand) if operand == wanted => axes.push(None),
            Self::Pick { operand, axis, .. } if operand == wanted => axes.push(Some(axis)),
            _ => {}
        });
        axes
    }

    pub fn picked_axis(&self, operand: usize) -> Option<usize> {
        self.readings(operand).first().copied().flatten()
    }

    /// The domain of the result, if the expression is well typed.
    pub fn check(&self, operands: &[Domain]) -> Result<Domain> {
        let operand = |index: usize| {
            operands
                .get(index)
                .copied()
                .ok_or_else(|| Error::new(format!("there is no operand x{index}")))
        };
        let alike = |a: &Self, b: &Self| {
            let first = a.check(operands)?;
            let second = b.check(operands)?;
            ensure!(
                first == second,
                "`{self}` mixes {} and {}",
                first.element(),
                second.element()
            );
            Ok(first)
        };
        let refused =
            |found: Domain| Error::new(format!("`{self}` cannot take an {}", found.element()));
        let expect_int = |part: &Self| match part.check(operands)? {
            Domain::Int => Ok(()),
            other => Err(refused(other)),
        };
        match self {
            Self::Operand(index) => operand(*index),
            Self::Pick {
                operand: picked,
                index,
                ..
            } => {
                expect_int(index)?;
                operand(*picked)
            }
            Self::Literal(value) => {
                ensure!(f64::from(*value).is_finite(), "a literal is not finite");
                Ok(value.domain())
            }
            Self::Unary(op, a) => {
                let found = a.check(operands)?;
                match *op {
                    UnaryOp::Clamp(bounds) => bounds.check(found)?,
                    UnaryOp::Rescale(multiplier) => multiplier.check()?,
                    _ => {}
                }
                op.result(found).ok_or_else(|| refused(found))
            }
            Self::Binary(op, a, b) => {
                let found = alike(a, b)?;
                op.result(found).ok_or_else(|| refused(found))
            }
            Self::Select(parts) => {
                let [condition, chosen, otherwise] = &**parts;
                expect_int(condition)?;
                alike(chosen, otherwise)
            }
        }
    }
}

impl From<Scalar> for Expr {
    fn from(value: Scalar) -> Self {
        Self::Literal(value)
    }
}

impl From<f32> for Expr {
    fn from(value: f32) -> Self {
        Self::Literal(Scalar::Float(value))
    }
}

impl From<i32> for Expr {
    fn from(value: i32) -> Self {
        Self::Literal(Scalar::Int(value))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<Right: Into<Expr>> ops::$name<Right> for Expr {
            type Output = Self;

            fn $method(self, right: Right) -> Self {
                self.with(BinaryOp::$name, right)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

#[cfg(test)]
mod tests {
    use crate::ir::parse;

    fn canonical(formula: &str) -> String {
        let text = format!("%x: f32 = input\n%y: f32 = map %x, %x {{ {formula} }}\noutput %y");
        let graph = parse(&text).unwrap();
        let map = graph.node(graph.outputs()[0].1.node);
        map.op.as_map().unwrap().canonical().to_string()
    }

    #[test]
    fn the_order_of_a_sum_or_a_product_does_not_matter_at_any_depth() {
        assert_eq!(
            canonical("x0 * logistic(x0)"),
            canonical("logistic(x0) * x0")
        );
        assert_eq!(
            canonical("tanh(x1 + x0 * 2.0) * x0"),
            canonical("x0 * tanh(2.0 * x0 + x1)")
        );
    }

    #[test]
    fn what_could_change_a_result_is_not_reordered() {
        for formula in ["x1 - x0", "x1 / x0", "min(x1, x0)", "max(x1, x0)"] {
            assert_eq!(canonical(formula), formula);
        }
        assert_ne!(canonical("(x0 + x1) + 1.0"), canonical("x0 + (x1 + 1.0)"));
    }
}
