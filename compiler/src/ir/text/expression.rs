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
        cursor.expect('}')?;
        Ok(expr)
    }
}

impl Cursor<'_> {
    /// Reads operators of at least `min_precedence`, by precedence climbing.
    fn expression(&mut self, min_precedence: u8) -> Result<Expr> {
        let mut left = self.term()?;
        while let Some((op, precedence)) = self.eat_infix(min_precedence) {
            left = left.with(op, self.expression(precedence + 1)?);
        }
        Ok(left)
    }

    fn eat_infix(&mut self, min_precedence: u8) -> Option<(BinaryOp, u8)> {
        for (op, _) in BinaryOp::NAMED {
            if let Some((symbol, precedence)) = op.infix()
                && precedence >= min_precedence
                && self.eat(symbol)
            {
                return Some((op, precedence));
            }
        }
        None
    }

    fn term(&mut self) -> Result<Expr> {
        self.terms += 1;
        ensure!(
            self.terms <= MAX_EXPRESSION_TERMS,
            "the expression is past the limit of {MAX_EXPRESSION_TERMS} terms"
        );
        if self.eat('(') {
            let inner = self.expression(0)?;
            self.expect(')')?;
            return Ok(inner);
        }
        if self.sees('x') && !self.numeral()[1..].starts_with(char::is_alphabetic) {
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
        self.expect(')')?;
        Ok(call)
    }

    fn operand(&mut self) -> Result<usize> {
        self.word_as("an operand such as x0", |word| {
            word.strip_prefix('x')?.parse().ok()
        })
    }

    fn argument(&mut self) -> Result<Expr> {
        self.expect(',')?;
        self.expression(0)
    }

    fn arguments(&mut self, function: Function) -> Result<Expr> {
        let is_followed_by_end = |read: fn(&mut Self) -> bool| {
            let mut lookahead = *self;
            read(&mut lookahead) && lookahead.sees(')')
        };
        Ok(match function {
            Function::Unary(UnaryOp::ToWide)
                if is_followed_by_end(|it| it.read::<i64>().is_ok()) =>
            {
                Scalar::Wide(self.read()?).into()
            }
            Function::Unary(UnaryOp::ToDouble)
                if is_followed_by_end(|it| it.read::<f64>().is_ok()) =>
            {
                Scalar::Double(self.read()?).into()
            }
            Function::Unary(op) => self.expression(0)?.apply(op),
            Function::Binary(op) => self.expression(0)?.with(op, self.argument()?),
            Function::Clamp => self.expression(0)?.apply(UnaryOp::Clamp(Bounds {
                low: self.read_after_comma()?,
                high: self.read_after_comma()?,
            })),
            Function::Rescale => self.expression(0)?.rescale(Multiplier {
                mantissa: self.read_after_comma()?,
                exponent: self.read_after_comma()?,
            }),
            Function::Select => self
                .expression(0)?
                .select(self.argument()?, self.argument()?),
            Function::Pick => {
                Expr::pick(self.operand()?, self.read_after_comma()?, self.argument()?)
            }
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
        for (op, name) in UnaryOp::NAMED {
            if name == word {
                return Some(Self::Unary(op));
            }
        }
        for (op, name) in BinaryOp::NAMED {
            if name == word && op.infix().is_none() {
                return Some(Self::Binary(op));
            }
        }
        match word {
            "clamp" => Some(Self::Clamp),
            "rescale" => Some(Self::Rescale),
            "select" => Some(Self::Select),
            "pick" => Some(Self::Pick),
            _ => None,
        }
    }
}
