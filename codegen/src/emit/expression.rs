//! Prints a scalar expression as Rust. The runtime has a module of operators for each domain.

use nnbake_compiler::ir::{Bounds, Domain, ElementType, Expr, Scalar, UnaryOp};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::tokens::tokens;
use crate::descriptor::Descriptor;

/// Above those of the infix operators.
const CALL: u8 = 3;

/// An expression, and how tightly it binds. Needless parentheses would be a warning.
struct Code {
    tokens: TokenStream,
    precedence: u8,
    domain: Domain,
}

impl Code {
    fn at_least(&self, precedence: u8) -> TokenStream {
        let tokens = &self.tokens;
        if self.precedence < precedence {
            quote!((#tokens))
        } else {
            tokens.clone()
        }
    }
}

/// Gives an operand's element as it is stored, and its type. It is handed any index to pick at.
pub(super) type Load<'a> = &'a dyn Fn(usize, Option<TokenStream>) -> (TokenStream, ElementType);

pub(super) fn stored_type(element: ElementType) -> Ident {
    format_ident!(
        "{}",
        if element == ElementType::F16 {
            "u16"
        } else {
            element.name()
        }
    )
}

/// The expression's value as an `element`.
pub(super) fn stored(expr: &Expr, element: ElementType, load: Load<'_>) -> TokenStream {
    let plain = match expr {
        Expr::Operand(operand) => Some(load(*operand, None)),
        Expr::Pick { operand, index, .. } => Some(load(*operand, Some(code(index, load).tokens))),
        _ => None,
    };
    match plain {
        Some((value, own)) if own == element => value,
        _ if element.size() < 4 => {
            let (value, ty) = (
                code(&expr.clone().clamp(element.range().into()), load).tokens,
                stored_type(element),
            );
            quote!(#value as #ty)
        }
        _ => code(expr, load).tokens,
    }
}

fn code(expr: &Expr, load: Load<'_>) -> Code {
    let call = |tokens, domain| Code {
        tokens,
        precedence: CALL,
        domain,
    };
    let widened = |(value, element): (TokenStream, ElementType)| match element {
        ElementType::F16 => call(quote!(widen_f16(#value)), Domain::Float),
        _ if element.size() < 4 => call(quote!(i32::from(#value)), Domain::Int),
        _ => call(value, element.domain()),
    };
    let verified = "the verifier accepted the expression";
    if let Some((real, bounds)) = nearest_int(expr) {
        let (real, [low, high]) = (
            code(real, load).tokens,
            bounds.map(|number| number.tokens()),
        );
        return call(quote!(float::nearest_int(#real, #low, #high)), Domain::Int);
    }
    match expr {
        Expr::Operand(operand) => widened(load(*operand, None)),
        Expr::Pick { operand, index, .. } => {
            widened(load(*operand, Some(code(index, load).tokens)))
        }
        Expr::Literal(Scalar::Wide(value)) => call(value.tokens(), Domain::Wide),
        Expr::Literal(value) => call(tokens(&value.to_string()), value.domain()),
        Expr::Unary(op, a) => {
            let Code {
                tokens: a, domain, ..
            } = code(a, load);
            let parameters = match *op {
                UnaryOp::Clamp(Bounds { low, high }) => {
                    [low, high].map(|it| bound(it, domain)).to_vec()
                }
                UnaryOp::Rescale(multiplier) => [multiplier.mantissa, multiplier.exponent]
                    .map(|number| number.tokens())
                    .to_vec(),
                _ => Vec::new(),
            };
            let function = function(domain, op.name());
            call(
                quote!(#function(#a #(, #parameters)*)),
                op.result(domain).expect(verified),
            )
        }
        Expr::Binary(op, a, b) => {
            let (a, b) = (code(a, load), code(b, load));
            if let (Some((symbol, precedence)), Domain::Float) = (op.infix(), a.domain) {
                let (left, symbol, right) = (
                    a.at_least(precedence),
                    tokens(&symbol.to_string()),
                    b.at_least(precedence + 1),
                );
                return Code {
                    tokens: quote!(#left #symbol #right),
                    precedence,
                    domain: Domain::Float,
                };
            }
            let (function, left, right) = (function(a.domain, op.name()), a.tokens, b.tokens);
            call(
                quote!(#function(#left, #right)),
                op.result(a.domain).expect(verified),
            )
        }
        Expr::Select(parts) => {
            let parts = parts.each_ref().map(|part| code(part, load));
            let (function, arguments) = (
                function(parts[1].domain, "select"),
                parts.iter().map(|part| &part.tokens),
            );
            call(quote!(#function(#(#arguments),*)), parts[1].domain)
        }
    }
}

/// The `x` and the whole bounds of `int(clamp(round(x)))`, which the runtime has a short way for.
fn nearest_int(expr: &Expr) -> Option<(&Expr, [i16; 2])> {
    let Expr::Unary(UnaryOp::ToInt, clamped) = expr else {
        return None;
    };
    let Expr::Unary(UnaryOp::Clamp(Bounds { low, high }), rounded) = &**clamped else {
        return None;
    };
    let Expr::Unary(UnaryOp::Round, real) = &**rounded else {
        return None;
    };
    let whole = |bound: f64| Some(bound as i16).filter(|&whole| f64::from(whole) == bound);
    Some((real, [whole(*low)?, whole(*high)?]))
}

fn function(domain: Domain, name: &str) -> TokenStream {
    tokens(&format!("{}::{name}", format!("{domain:?}").to_lowercase()))
}

fn bound(bound: f64, domain: Domain) -> TokenStream {
    match domain {
        Domain::Float => (bound as f32).tokens(),
        Domain::Int => (bound as i32).tokens(),
        Domain::Wide => (bound as i64).tokens(),
    }
}
