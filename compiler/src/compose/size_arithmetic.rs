//! Evaluates a file's arithmetic on shapes, where those have ranges.

use super::Composer;
use crate::Result;
use crate::ir::BinaryOp::{Add, And, Div, Equal, Less, LessEqual, Max, Min, Mul, Rem, Sub};
use crate::ir::UnaryOp::{Abs, Ceil, Clamp, Floor, ToDouble, ToFloat, ToInt, ToWide};
use crate::ir::{BinaryOp, Expr, NodeId, Op, Scalar, Size, UnaryOp, Value};
use crate::nest::LoopNest;

/// A longer tensor is no shape.
const MAX_LEN: usize = 64;

/// An integer, or a float that is a quotient of integers.
#[derive(Clone)]
pub(super) struct Fraction {
    numerator: Size,
    denominator: i64,
    is_float: bool,
}

impl Composer {
    /// The elements of a tensor of whole numbers, if they follow from constants and a run's sizes.
    pub fn known_sizes(&mut self, value: Value) -> Option<Vec<Size>> {
        let fractions = self.fractions_of(value)?;
        fractions.into_iter().map(Fraction::whole).collect()
    }

    /// Whether it is made of sizes that fit an `i32`.
    pub(super) fn holds_small_sizes(&self, value: Value) -> bool {
        let fits = |size: &Size| Fraction::integer(size.clone()).moderate().is_some();
        matches!(&self.graph.node(value.node).op, Op::Sizes(sizes) if sizes.iter().all(fits))
    }

    fn fractions_of(&mut self, value: Value) -> Option<Vec<Fraction>> {
        if let Op::Sizes(sizes) = &self.graph.node(value.node).op {
            return Some(sizes.iter().cloned().map(Fraction::integer).collect());
        }
        if let Some(known) = self.fractions.get(&value) {
            return Some(known.clone());
        }
        if self.graph.ty(value).count() > MAX_LEN {
            return None;
        }
        let scalars = self.evaluated(value)?.scalars(self.element(value));
        scalars.into_iter().map(Fraction::of).collect()
    }

    /// Evaluates a new node that reads sizes. If it gives integers, returns what stands for it.
    pub(super) fn fold_sizes(&mut self, id: NodeId) -> Result<Option<Value>> {
        let reads_sizes = |operand: &Value| {
            matches!(self.graph.node(operand.node).op, Op::Sizes(_))
                || self.fractions.contains_key(operand)
        };
        if self.graph.ranges.is_empty() || !self.graph.operands(id).iter().any(reads_sizes) {
            return Ok(None);
        }
        let ty = self.ty(id.into());
        let is_shape = !ty.is_ranged() && ty.count() <= MAX_LEN && !self.graph.depends_on_sizes(id);
        let Some(elements) = is_shape.then(|| self.evaluate_sizes(id)).flatten() else {
            return Ok(None);
        };
        let Some(stored) = ty.element.integers() else {
            self.fractions.insert(id.into(), elements);
            return Ok(None);
        };
        let sizes = Vec::from_iter(elements.into_iter().map(|element| element.numerator));
        if !sizes
            .iter()
            .flat_map(Size::bounds)
            .all(|end| stored.contains(&end.into()))
        {
            return Ok(None);
        }
        self.size_tensor(ty.element, ty.shape, sizes).map(Some)
    }

    fn evaluate_sizes(&mut self, id: NodeId) -> Option<Vec<Fraction>> {
        let mut operands = Vec::new();
        for operand in self.graph.operands(id) {
            operands.push(self.fractions_of(operand)?);
        }
        match self.graph.node(id).op {
            Op::Reshape => return operands.pop(),
            Op::Concat { axis } if self.graph.ty(id.into()).around(axis)[0] == 1 => {
                return Some(operands.concat());
            }
            Op::Fold(ref fold) if self.graph.ty(id.into()).count() == 1 => {
                let mut elements = operands.pop()?.into_iter();
                let first = elements.next()?;
                let combine = |so_far, next| {
                    let pair: [Fraction; 2] = [so_far, next];
                    evaluate(&fold.expr, &|operand, _| pair[operand].clone())
                };
                return Some(vec![elements.try_fold(first, combine)?]);
            }
            _ => {}
        }
        let nest = LoopNest::of(&self.graph, id)?;
        let element = |number: usize| {
            let read = |operand: usize, picked: i32| {
                let access = &nest.operands[operand];
                let mut position =
                    (access.offset + access.pick.map_or(0, |pick| pick.offset(picked))) as isize;
                for (axis, stride) in access.strides.iter().enumerate() {
                    position += (number / nest.steps[axis] % nest.extents[axis]) as isize * stride;
                }
                operands[operand][position as usize].clone()
            };
            evaluate(&nest.expr, &read)
        };
        (0..self.graph.ty(id.into()).count()).map(element).collect()
    }
}

/// `read` takes an operand, and the index that it is picked at.
fn evaluate(expr: &Expr, read: &dyn Fn(usize, i32) -> Fraction) -> Option<Fraction> {
    match expr {
        Expr::Operand(operand) => Some(read(*operand, 0)),
        Expr::Pick { operand, index, .. } => {
            let index = evaluate(index, read)?.whole()?.fixed()?;
            Some(read(*operand, index.try_into().ok()?))
        }
        Expr::Literal(number) => Fraction::of(*number),
        Expr::Unary(op, a) => evaluate(a, read)?.moderate()?.unary(*op),
        Expr::Binary(op, a, b) => evaluate(a, read)?.binary(*op, evaluate(b, read)?),
        Expr::Select(parts) => {
            let [condition, chosen, otherwise] = &**parts;
            let condition = evaluate(condition, read)?.moderate()?.whole()?;
            let is_zero = equal(&condition, &Size::ZERO);
            match is_zero.fixed() {
                Some(0) => evaluate(chosen, read),
                Some(_) => evaluate(otherwise, read),
                None => {
                    let chosen = evaluate(chosen, read)?;
                    let change = evaluate(otherwise, read)?.binary(Sub, chosen.clone())?;
                    chosen.binary(Add, change.binary(Mul, Fraction::integer(is_zero))?)
                }
            }
        }
    }
}

fn equal(a: &Size, b: &Size) -> Size {
    Size::ONE - a.less(b) - b.less(a)
}

/// Rounds toward zero, if the sign is known.
fn truncated(dividend: &Size, divisor: i64) -> Option<Size> {
    if Size::ZERO.is_at_most(dividend) {
        return Some(dividend.div_floor(divisor));
    }
    dividend
        .is_at_most(&Size::ZERO)
        .then(|| dividend.div_ceil(divisor))
}

impl Fraction {
    /// A float is exact up to here, and so is a rounded quotient's floor.
    const MAX_FLOAT: i64 = 1 << 23;

    fn integer(numerator: Size) -> Self {
        Self {
            numerator,
            denominator: 1,
            is_float: false,
        }
    }

    fn of(number: Scalar) -> Option<Self> {
        if !number.domain().is_float() {
            return Some(Self::integer(number.wide().into()));
        }
        let number = f64::from(number);
        let mut powers = (0..=10).map(|power| 1_i64 << power);
        let denominator = powers.find(|&power| (number * power as f64).fract() == 0.0)?;
        let numerator = Size::from((number * denominator as f64) as i64);
        Self {
            numerator,
            denominator,
            is_float: true,
        }
        .moderate()
    }

    fn whole(self) -> Option<Size> {
        self.numerator.div_exact(&self.denominator.into())
    }

    /// `None` if arithmetic on it might saturate, wrap or round.
    fn moderate(self) -> Option<Self> {
        let limit = if self.is_float {
            Self::MAX_FLOAT
        } else {
            i32::MAX.into()
        };
        let [low, high] = self.numerator.bounds();
        let is_small = low >= -limit && high <= limit && self.denominator <= limit;
        (is_small && self.numerator.is_moderate()).then_some(self)
    }

    fn unary(self, op: UnaryOp) -> Option<Self> {
        let Self {
            numerator,
            denominator,
            is_float,
        } = &self;
        let whole = match op {
            ToFloat | ToDouble => {
                return Self {
                    is_float: true,
                    ..self
                }
                .moderate();
            }
            ToInt | ToWide => return truncated(numerator, *denominator).map(Self::integer),
            Floor => numerator.div_floor(*denominator),
            Ceil => numerator.div_ceil(*denominator),
            Abs if *denominator == 1 => numerator.most(&(numerator * -1)),
            Clamp(bounds) if !is_float => numerator
                .most(&(bounds.low as i64).into())
                .least(&(bounds.high as i64).into()),
            _ => return None,
        };
        Some(Self {
            numerator: whole,
            denominator: 1,
            is_float: *is_float,
        })
    }

    fn binary(self, op: BinaryOp, other: Self) -> Option<Self> {
        // Another denominator means that the float has been rounded.
        let is_exact = |fraction: &Self| fraction.denominator.count_ones() == 1;
        let is_arithmetic = matches!(op, Add | Sub | Mul | Div | Rem);
        let is_moderate = |fraction: &Self| fraction.clone().moderate().is_some();
        if !is_exact(&self)
            || !is_exact(&other)
            || (is_arithmetic && !(is_moderate(&self) && is_moderate(&other)))
        {
            return None;
        }
        let is_float = self.is_float;
        let a = &self.numerator * other.denominator;
        let b = &other.numerator * self.denominator;
        let common = self.denominator * other.denominator;
        let divisor = || b.fixed().filter(|&divisor| divisor > 0);
        let (numerator, denominator) = match op {
            Less => return Some(Self::integer(a.less(&b))),
            LessEqual => return Some(Self::integer(Size::ONE - b.less(&a))),
            Equal => return Some(Self::integer(equal(&a, &b))),
            Add => (a + &b, common),
            Sub => (a - &b, common),
            Min => (a.least(&b), common),
            Max => (a.most(&b), common),
            Mul => (&self.numerator * &other.numerator, common),
            Div if Size::ONE.is_at_most(&b) && a.div_exact(&b).is_some() => (a.div_exact(&b)?, 1),
            Div if is_float => (a, divisor()?),
            Div => (truncated(&a, divisor()?)?, 1),
            Rem if !is_float => (&a - truncated(&a, divisor()?)? * &b, 1),
            And => ((a.fixed()? & b.fixed()?).into(), 1),
            _ => return None,
        };
        let result = Self {
            numerator,
            denominator,
            is_float,
        };
        if result.numerator.is_ranged() || is_arithmetic {
            result.moderate()
        } else {
            Some(result)
        }
    }
}
