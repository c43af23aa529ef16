//! Reads the scalar expressions of maps.

use super::syntax::{Cursor, Syntax};
use crate::error::ensure;
use crate::ir::{BinaryOp, Bounds, Expr, Multiplier, Scalar, UnaryOp};
use crate::{Error, Result};

/// Bounds the depth of an expression, which everything else walks recursively.
const MAX_EXPRESSION_TERMS: usize = 200;

/// In braces.
impl Syntax for Expr {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor.expect('{')?;
        cursor.terms = 0;
        let expr = cursor.expression(0)?;
        cursor.expect('}').map(|()| expr)
    }
}

impl Cursor<'_> {
    /// Operators that bind at least as tightly as `least`, left to right.
    fn expression(&mut self, least: u8) -> Result<Expr> {
        let mut left = self.term()?;
        let infixes = || {
            BinaryOp::NAMED
                .into_iter()
                .filter_map(|(op, _)| Some((op, op.infix()?)))
        };
        while let Some((op, (_, precedence))) =
            infixes().find(|&(_, (symbol, precedence))| precedence >= least && self.eat(symbol))
        {
            left = left.with(op, self.expression(precedence + 1)?);
        }
        Ok(left)
    }

    fn term(&mut self) -> Result<Expr> {
        self.terms += 1;
        ensure!(
            self.terms <= MAX_EXPRESSION_TERMS,
            "the expression is past the limit of {MAX_EXPRESSION_TERMS} terms"
        );
        if self.eat('(') {
            let inner = self.expression(0)?;
            return self.expect(')').map(|()| inner);
        }
        if self.sees('x') {
            return self.operand().map(Expr::Operand);
        }
        if self.sees('-')
            && !self.numeral()[1..].starts_with(|c: char| c.is_ascii_digit() || c == '.')
        {
            return Err(Error::new("only a number can have a minus sign")
                .help("multiply instead: `x0 * -1.0`, or `x0 * -1` for an integer"));
        }
        if !self.sees_letter() {
            let is_float = self.numeral().contains(['.', 'e', 'E']);
            return Ok(Expr::Literal(if is_float {
                Scalar::Float(self.read()?)
            } else {
                Scalar::Int(self.read()?)
            }));
        }
        let function = self.word_as("a function", Function::named)?;
        self.expect('(')?;
        let call = self.arguments(function)?;
        self.expect(')').map(|()| call)
    }

    fn operand(&mut self) -> Result<usize> {
        self.word_as("an operand such as x0", |word| {
            word.strip_prefix('x')?.parse().ok()
        })
    }

    fn argument(&mut self) -> Result<Expr> {
        self.expect(',').and_then(|()| self.expression(0))
    }

    fn arguments(&mut self, function: Function) -> Result<Expr> {
        let mut literal = *self;
        Ok(match function {
            Function::Unary(UnaryOp::ToWide)
                if literal.read::<i64>().is_ok() && literal.sees(')') =>
            {
                Scalar::Wide(self.read()?).into()
            }
            Function::Unary(op) => self.expression(0)?.apply(op),
            Function::Binary(op) => self.expression(0)?.with(op, self.argument()?),
            Function::Clamp => self.expression(0)?.apply(UnaryOp::Clamp(Bounds {
                low: self.next()?,
                high: self.next()?,
            })),
            Function::Rescale => self.expression(0)?.rescale(Multiplier {
                mantissa: self.next()?,
                exponent: self.next()?,
            }),
            Function::Select => self
                .expression(0)?
                .select(self.argument()?, self.argument()?),
            Function::Pick => Expr::pick(self.operand()?, self.next()?, self.argument()?),
        })
    }
}

#[derive(Clone, Copy)]
enum Function {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Clamp,
    Rescale,
    Select,
    Pick,
}

impl Function {
    fn named(word: &str) -> Option<Self> {
        let unary = UnaryOp::NAMED.map(|(op, name)| (Self::Unary(op), name));
        let binary = BinaryOp::NAMED
            .into_iter()
            .filter(|(op, _)| op.infix().is_none());
        let others = [
            (Self::Clamp, "clamp"),
            (Self::Rescale, "rescale"),
            (Self::Select, "select"),
            (Self::Pick, "pick"),
        ];
        let mut all = unary
            .into_iter()
            .chain(binary.map(|(op, name)| (Self::Binary(op), name)))
            .chain(others);
        all.find(|&(_, name)| name == word)
            .map(|(function, _)| function)
    }
}
