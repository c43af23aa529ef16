//! Prints a scalar expression for quads. Its operands are `x0`, `x1` and so on.

use nnbake_compiler::eval::evaluate_expr;
use nnbake_compiler::ir::{BinaryOp, Bounds, Domain, Expr, Multiplier, Scalar, UnaryOp};

use crate::kernels::Obstacle;

const LOOSE: &str = "a GPU's floats are too loose to round to exact integers";

pub fn literal(value: Scalar) -> String {
    match value {
        // Through f64, since a parser may round twice and the largest f32 prints as a number past it.
        Scalar::Float(value) if f64::from(value).abs() > 1e38 => {
            format!("f32({:?})", f64::from(value))
        }
        Scalar::Float(value) => format!("{value:?}f"),
        Scalar::Int(i32::MIN) => "i32(-2147483648)".to_owned(),
        Scalar::Int(value) => format!("{value}i"),
        Scalar::Wide(_) => unreachable!("an expression with an i64 stays on the CPU"),
    }
}

pub fn splat(value: Scalar) -> String {
    format!("vec4({})", literal(value))
}

pub fn clamp(quad: String, Bounds { low, high }: Bounds, domain: Domain) -> String {
    let bound = |bound: f64| match domain {
        Domain::Float => splat(Scalar::Float((bound as f32).clamp(f32::MIN, f32::MAX))),
        _ => splat(Scalar::Int(bound as i32)),
    };
    let [clamp, min, max] = match domain {
        Domain::Float => ["clamp_floats", "minimum", "maximum"],
        _ => ["clamp", "min", "max"],
    };
    // A NaN stays, as the second operand.
    match (low > f64::NEG_INFINITY, high < f64::INFINITY) {
        (true, true) => format!("{clamp}({quad}, {}, {})", bound(low), bound(high)),
        (true, false) => format!("{max}({}, {quad})", bound(low)),
        (false, true) => format!("{min}({}, {quad})", bound(high)),
        (false, false) => quad,
    }
}

pub fn rescale(quad: &str, Multiplier { mantissa, exponent }: Multiplier) -> String {
    format!("rescale({quad}, vec4({mantissa}), vec4({exponent}))")
}

pub struct Printer<'a> {
    pub domains: &'a [Domain],
    /// Gives an operand's elements at a quad of indices.
    pub pick: &'a dyn Fn(usize, &str) -> String,
}

impl Printer<'_> {
    pub fn print(&self, expr: &Expr) -> Result<String, Obstacle> {
        let mut is_constant = true;
        expr.visit(&mut |part| {
            is_constant &= !matches!(part, Expr::Operand(_) | Expr::Pick { .. })
        });
        if self.domain(expr) == Domain::Wide {
            return Err("shaders have no i64".into());
        }
        // WGSL would evaluate it while compiling, where an overflow is an error.
        if is_constant {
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
            Expr::Unary(op, a) => self.unary(*op, a),
            Expr::Binary(op, a, b) => self.binary(*op, a, b),
            Expr::Select(parts) => {
                let (condition, chosen) = (self.grouped(&parts[0])?, self.print(&parts[1])?);
                Ok(format!(
                    "select({}, {chosen}, {condition} != vec4(0))",
                    self.print(&parts[2])?
                ))
            }
        }
    }

    fn domain(&self, expr: &Expr) -> Domain {
        expr.check(self.domains).expect("it is verified")
    }

    fn grouped(&self, expr: &Expr) -> Result<String, Obstacle> {
        self.print(expr).map(|text| {
            if matches!(expr, Expr::Binary(..)) {
                format!("({text})")
            } else {
                text
            }
        })
    }

    fn unary(&self, op: UnaryOp, a: &Expr) -> Result<String, Obstacle> {
        let quad = self.print(a)?;
        let function = match op {
            UnaryOp::ToInt | UnaryOp::ToWide => return Err(LOOSE.into()),
            UnaryOp::Floor | UnaryOp::Ceil
                if matches!(a.unsaturated(), Expr::Binary(BinaryOp::Div, ..)) =>
            {
                return Err(LOOSE.into());
            }
            UnaryOp::Sin | UnaryOp::Cos => {
                return Err("WGSL promises only 11 bits of a sine".into());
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
        let infix = |symbol: &str| {
            Ok::<_, Obstacle>(format!(
                "{} {symbol} {}",
                self.grouped(a)?,
                self.grouped(b)?
            ))
        };
        let function = match (op, self.domain(a)) {
            (BinaryOp::Div, Domain::Int) => "divide",
            (BinaryOp::Div, _) if matches!(*b, Expr::Literal(Scalar::Float(divisor)) if divisor == 0.0) =>
            {
                return Err(
                    "a GPU's compiler makes up the result of a division by a constant 0".into(),
                );
            }
            (BinaryOp::Add, _) => return infix("+"),
            (BinaryOp::Sub, _) => return infix("-"),
            (BinaryOp::Mul, _) => return infix("*"),
            (BinaryOp::Div, _) => return infix("/"),
            (BinaryOp::And, _) => return infix("&"),
            (BinaryOp::Less, _) => return Ok(format!("ones(({}))", infix("<")?)),
            (BinaryOp::LessEqual, _) => return Ok(format!("ones({})", infix("<=")?)),
            (BinaryOp::Equal, Domain::Float) if a == b => {
                return Ok(format!("ones(!is_nan({}))", self.print(a)?));
            }
            (BinaryOp::Equal, _) => return Ok(format!("ones({})", infix("==")?)),
            (BinaryOp::ShiftRight, _) => {
                return Ok(format!(
                    "{} >> shift_distance({})",
                    self.grouped(a)?,
                    self.print(b)?
                ));
            }
            (BinaryOp::Rem, Domain::Float) => return Err(LOOSE.into()),
            (BinaryOp::Rem, _) => "remainder",
            (BinaryOp::Pow, Domain::Float) => "power",
            (BinaryOp::Pow, _) => return Err("shaders have no integer power".into()),
            (BinaryOp::ShiftRounding, _) => "shift_rounding_far",
            (BinaryOp::MultiplyFractions, _) => "multiply_saturating",
            (BinaryOp::Min, Domain::Float) => "minimum",
            (BinaryOp::Max, Domain::Float) => "maximum",
            (BinaryOp::Min | BinaryOp::Max | BinaryOp::ShiftLeft, _) => op.name(),
        };
        Ok(format!(
            "{function}({}, {})",
            self.print(a)?,
            self.print(b)?
        ))
    }
}
