//! Prints a scalar expression as WGSL that works on quads. Its operands are `x0`, `x1` and so on.

use nnbake_compiler::eval::evaluate_expr;
use nnbake_compiler::ir::{BinaryOp, Bounds, Domain, Expr, Multiplier, Scalar, UnaryOp};

use crate::kernels::Obstacle;
use crate::wide;

const INEXACT: &str = "a GPU's floats are too loose to round to exact integers";

pub fn literal(value: Scalar) -> String {
    match value {
        // The shortest digits of the largest f32 are a number beyond it, which a parser that
        // goes through f64 refuses. So those near it get the digits of an f64.
        Scalar::Float(value) if f64::from(value).abs() > 1e38 => {
            format!("f32({:?})", f64::from(value))
        }
        Scalar::Float(value) => format!("{value:?}f"),
        Scalar::Int(i32::MIN) => "i32(-2147483648)".to_owned(),
        Scalar::Int(value) => format!("{value}i"),
        Scalar::Wide(_) | Scalar::Double(_) => {
            unreachable!("WGSL has no literal of 64 bits")
        }
    }
}

pub fn splat(value: Scalar) -> String {
    match value {
        Scalar::Wide(value) => wide::splat(value),
        _ => format!("vec4({})", literal(value)),
    }
}

pub fn clamp(quad: String, bounds: Bounds, domain: Domain) -> String {
    let Bounds { low, high } = bounds;
    let bound = |bound: f64| match domain {
        Domain::Float => splat(Scalar::Float((bound as f32).clamp(f32::MIN, f32::MAX))),
        _ => splat(Scalar::Int(bound as i32)),
    };
    let [clamp, min, max] = match domain {
        Domain::Float => ["clamp_floats", "minimum", "maximum"],
        _ => ["clamp", "min", "max"],
    };
    // `minimum` and `maximum` keep a NaN that is their second operand.
    match (low > f64::NEG_INFINITY, high < f64::INFINITY) {
        (true, true) => format!("{clamp}({quad}, {}, {})", bound(low), bound(high)),
        (true, false) => format!("{max}({}, {quad})", bound(low)),
        (false, true) => format!("{min}({}, {quad})", bound(high)),
        (false, false) => quad,
    }
}

pub fn rescale(quad: &str, multiplier: Multiplier) -> String {
    let Multiplier { mantissa, exponent } = multiplier;
    format!("rescale({quad}, vec4({mantissa}), vec4({exponent}))")
}

/// Prints an expression of `x0` and `x1` that picks nothing, such as a fold's or a residual's.
pub fn print_binary_function(expr: &Expr, domain: Domain) -> Result<String, Obstacle> {
    let printer = ExprPrinter {
        domains: &[domain; 2],
        pick: &|_, _| unreachable!("only a map picks"),
        is_exact: false,
    };
    printer.print(expr)
}

#[derive(Clone, Copy)]
pub struct ExprPrinter<'a> {
    /// The domain of each operand.
    pub domains: &'a [Domain],
    /// Prints a read of the operand with this number, at a quad of indices.
    pub pick: &'a dyn Fn(usize, &str) -> String,
    /// Whether floats get the evaluator's bits, as those do that become integers.
    pub is_exact: bool,
}

impl ExprPrinter<'_> {
    pub fn print(&self, expr: &Expr) -> Result<String, Obstacle> {
        let domain = self.domain(expr);
        if domain == Domain::Double {
            return Err("shaders have no f64".into());
        }
        // Fold constants here. A WGSL compiler would do so too, and make an overflow an error.
        if is_constant(expr) {
            return match evaluate_expr(expr, &|_| unreachable!("it has no operand")) {
                Scalar::Float(value) if !value.is_finite() => {
                    Err("a shader has no infinite constant".into())
                }
                value => Ok(splat(value)),
            };
        }
        match expr {
            Expr::Operand(index) => Ok(format!("x{index}")),
            Expr::Pick { operand, index, .. } => Ok((self.pick)(*operand, &self.print(index)?)),
            Expr::Literal(value) => Ok(splat(*value)),
            Expr::Unary(op, a) if self.domain(a) == Domain::Wide => {
                wide::unary(*op, &self.print(a)?)
            }
            Expr::Binary(op, a, b) if self.domain(a) == Domain::Wide => {
                wide::binary(*op, &self.print(a)?, &self.print(b)?)
            }
            Expr::Unary(op, a) => self.unary(*op, a),
            Expr::Binary(op, a, b) => self.binary(*op, a, b),
            Expr::Select(parts) => {
                let [condition, if_true, if_false] = &**parts;
                let condition = self.parenthesized(condition)?;
                let if_true = self.print(if_true)?;
                let if_false = self.print(if_false)?;
                let select = if domain == Domain::Wide {
                    "wide_select"
                } else {
                    "select"
                };
                Ok(format!(
                    "{select}({if_false}, {if_true}, {condition} != vec4(0))"
                ))
            }
        }
    }

    fn domain(&self, expr: &Expr) -> Domain {
        expr.check(self.domains).expect("it is verified")
    }

    /// Prints an operand of an infix operator.
    fn parenthesized(&self, expr: &Expr) -> Result<String, Obstacle> {
        let text = self.print(expr)?;
        Ok(match expr {
            Expr::Binary(..) => format!("({text})"),
            _ => text,
        })
    }

    fn infix(&self, a: &Expr, symbol: &str, b: &Expr) -> Result<String, Obstacle> {
        let a = self.parenthesized(a)?;
        let b = self.parenthesized(b)?;
        Ok(format!("{a} {symbol} {b}"))
    }

    fn unary(&self, op: UnaryOp, a: &Expr) -> Result<String, Obstacle> {
        if op == UnaryOp::ToInt && self.domain(a) == Domain::Float {
            let exact = Self {
                is_exact: true,
                ..*self
            };
            return Ok(format!("to_integer({})", exact.print(a)?));
        }
        let quad = self.print(a)?;
        let function = match op {
            UnaryOp::Sqrt
            | UnaryOp::Exp
            | UnaryOp::Log
            | UnaryOp::Logistic
            | UnaryOp::Tanh
            | UnaryOp::Erf
                if self.is_exact =>
            {
                return Err(INEXACT.into());
            }
            UnaryOp::ToWide if self.domain(a) == Domain::Int => "widen",
            UnaryOp::ToInt | UnaryOp::ToWide => return Err(INEXACT.into()),
            UnaryOp::Floor | UnaryOp::Ceil
                if !self.is_exact && matches!(a.unsaturated(), Expr::Binary(BinaryOp::Div, ..)) =>
            {
                return Err(INEXACT.into());
            }
            UnaryOp::Sin | UnaryOp::Cos => {
                return Err("WGSL promises only 11 bits of a sine".into());
            }
            UnaryOp::ToDouble
            | UnaryOp::Scramble
            | UnaryOp::Tan
            | UnaryOp::Asin
            | UnaryOp::Acos
            | UnaryOp::Atan
            | UnaryOp::Sinh
            | UnaryOp::Cosh
            | UnaryOp::Asinh
            | UnaryOp::Acosh
            | UnaryOp::Atanh
            | UnaryOp::Log1p
            | UnaryOp::Expm1 => {
                return Err(format!("shaders have no exact enough `{}`", op.name()).into());
            }
            UnaryOp::Clamp(bounds) => return Ok(clamp(quad, bounds, self.domain(a))),
            UnaryOp::Rescale(multiplier) => return Ok(rescale(&quad, multiplier)),
            UnaryOp::ToFloat => "vec4<f32>",
            UnaryOp::Round => "round_away",
            UnaryOp::RoundEven => "round",
            UnaryOp::Tanh => "hyperbolic_tangent",
            UnaryOp::Erf => "error_function",
            UnaryOp::LeadingZeros => "countLeadingZeros",
            UnaryOp::Floor
            | UnaryOp::Ceil
            | UnaryOp::Sqrt
            | UnaryOp::Exp
            | UnaryOp::Log
            | UnaryOp::Logistic
            | UnaryOp::Abs => op.name(),
        };
        Ok(format!("{function}({quad})"))
    }

    fn binary(&self, op: BinaryOp, a: &Expr, b: &Expr) -> Result<String, Obstacle> {
        let infix = |symbol| self.infix(a, symbol, b);
        let b_is_zero = matches!(*b, Expr::Literal(Scalar::Float(value)) if value == 0.0);
        let function = match (op, self.domain(a)) {
            (BinaryOp::Div, Domain::Int) => "divide",
            (BinaryOp::Div, _) if b_is_zero => {
                return Err(
                    "a GPU's compiler makes up the result of a division by a constant 0".into(),
                );
            }
            (BinaryOp::Add, Domain::Float) if self.is_exact => "add_exactly",
            (BinaryOp::Sub, Domain::Float) if self.is_exact => "subtract_exactly",
            (BinaryOp::Mul, Domain::Float) if self.is_exact => "multiply_exactly",
            (BinaryOp::Div, _) if self.is_exact => "divide_exactly",
            (BinaryOp::Pow, Domain::Float) if self.is_exact => return Err(INEXACT.into()),
            (BinaryOp::Add, _) => return infix("+"),
            (BinaryOp::Sub, _) => return infix("-"),
            (BinaryOp::Mul, _) => return infix("*"),
            (BinaryOp::Div, _) => return infix("/"),
            (BinaryOp::And, _) => return infix("&"),
            (BinaryOp::Or, _) => return infix("|"),
            (BinaryOp::Xor, _) => return infix("^"),
            (BinaryOp::Atan2, _) => return Err("shaders have no exact enough `atan2`".into()),
            // Without the inner parentheses, `<` could start a list of template arguments.
            (BinaryOp::Less, _) => return Ok(format!("bool_to_int(({}))", infix("<")?)),
            (BinaryOp::LessEqual, _) => return Ok(format!("bool_to_int({})", infix("<=")?)),
            (BinaryOp::Equal, Domain::Float) if a == b => {
                return Ok(format!("bool_to_int(!is_nan({}))", self.print(a)?));
            }
            (BinaryOp::Equal, _) => return Ok(format!("bool_to_int({})", infix("==")?)),
            (BinaryOp::ShiftRight, _) => {
                let value = self.parenthesized(a)?;
                let bits = self.print(b)?;
                return Ok(format!("{value} >> shift_distance({bits})"));
            }
            (BinaryOp::Rem, Domain::Float) => return Err(INEXACT.into()),
            (BinaryOp::Rem, _) => "remainder",
            (BinaryOp::Pow, Domain::Float) => "power",
            (BinaryOp::Pow, _) => return Err("shaders have no integer power".into()),
            (BinaryOp::ShiftRounding, _) => "shift_rounding_unbounded",
            (BinaryOp::MultiplyFractions, _) => "multiply_saturating",
            (BinaryOp::Min, Domain::Float) => "minimum",
            (BinaryOp::Max, Domain::Float) => "maximum",
            (BinaryOp::Min | BinaryOp::Max | BinaryOp::ShiftLeft, _) => op.name(),
        };
        let a = self.print(a)?;
        let b = self.print(b)?;
        Ok(format!("{function}({a}, {b})"))
    }
}

fn is_constant(expr: &Expr) -> bool {
    let mut reads_operand = false;
    expr.visit(&mut |part| {
        reads_operand |= matches!(part, Expr::Operand(_) | Expr::Pick { .. });
    });
    !reads_operand
}
