//! Prints a scalar expression as Rust. The runtime has a module of operators for each domain.

use nnbake_compiler::ir::{BinaryOp, Bounds, Domain, ElementType, Expr, Scalar, UnaryOp};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::tokens::tokens;
use crate::descriptor::Descriptor;

/// The precedence of a call, a name or a literal, which is above that of any infix operator.
const ATOM_PRECEDENCE: u8 = 3;

const VERIFIED: &str = "the verifier accepted the expression";

/// A Rust expression. It tracks its precedence, since needless parentheses would be a warning.
struct RustExpr {
    tokens: TokenStream,
    precedence: u8,
    domain: Domain,
}

impl RustExpr {
    fn atom(tokens: TokenStream, domain: Domain) -> Self {
        Self {
            tokens,
            precedence: ATOM_PRECEDENCE,
            domain,
        }
    }

    /// The tokens, in parentheses if they bind less tightly than `precedence`.
    fn parenthesized_below(&self, precedence: u8) -> TokenStream {
        let tokens = &self.tokens;
        if self.precedence < precedence {
            quote!((#tokens))
        } else {
            tokens.clone()
        }
    }
}

/// Takes an operand's number and, for a pick, its index. Gives an expression for the element as it
/// is stored, and the element's type.
pub(super) type Load<'a> = &'a dyn Fn(usize, Option<TokenStream>) -> (TokenStream, ElementType);

/// The Rust type that holds an element in memory.
pub(super) fn stored_type(element: ElementType) -> Ident {
    match element {
        ElementType::F16 => format_ident!("u16"),
        _ => format_ident!("{}", element.name()),
    }
}

/// The expression's value, converted for storing as an `element`.
pub(super) fn stored(expr: &Expr, element: ElementType, load: Load<'_>) -> TokenStream {
    // A plain copy needs no widening and narrowing.
    if let Some((loaded, loaded_type)) = as_load(expr, load)
        && loaded_type == element
    {
        return loaded;
    }
    if element.size() >= 4 {
        return print(expr, load).tokens;
    }
    let saturated = expr.clone().clamp(element.range().into());
    let value = print(&saturated, load).tokens;
    let ty = stored_type(element);
    quote!(#value as #ty)
}

/// The element that `expr` reads and its type, if it does nothing else.
fn as_load(expr: &Expr, load: Load<'_>) -> Option<(TokenStream, ElementType)> {
    match expr {
        Expr::Operand(operand) => Some(load(*operand, None)),
        Expr::Pick { operand, index, .. } => Some(load(*operand, Some(print(index, load).tokens))),
        _ => None,
    }
}

fn print(expr: &Expr, load: Load<'_>) -> RustExpr {
    if let Some(rounded) = nearest_int(expr, load) {
        return rounded;
    }
    match expr {
        Expr::Operand(_) | Expr::Pick { .. } => {
            let (loaded, element) = as_load(expr, load).expect("both are loads");
            widened(loaded, element)
        }
        Expr::Literal(Scalar::Wide(value)) => RustExpr::atom(value.tokens(), Domain::Wide),
        Expr::Literal(Scalar::Double(value)) => RustExpr::atom(value.tokens(), Domain::Double),
        Expr::Literal(value) => RustExpr::atom(tokens(&value.to_string()), value.domain()),
        Expr::Unary(op, operand) => unary(*op, print(operand, load)),
        Expr::Binary(op, left, right) => binary(*op, print(left, load), print(right, load)),
        Expr::Select(parts) => {
            let [condition, then, otherwise] = parts.each_ref().map(|part| print(part, load));
            let function = runtime_function(then.domain, "select");
            let arguments = [condition.tokens, then.tokens, otherwise.tokens];
            RustExpr::atom(quote!(#function(#(#arguments),*)), then.domain)
        }
    }
}

/// A stored element as a number of its domain.
fn widened(loaded: TokenStream, element: ElementType) -> RustExpr {
    match element {
        ElementType::F16 => RustExpr::atom(quote!(widen_f16(#loaded)), Domain::Float),
        _ if element.size() < 4 => RustExpr::atom(quote!(i32::from(#loaded)), Domain::Int),
        _ => RustExpr::atom(loaded, element.domain()),
    }
}

fn unary(op: UnaryOp, operand: RustExpr) -> RustExpr {
    let domain = operand.domain;
    let mut arguments = vec![operand.tokens];
    match op {
        UnaryOp::Clamp(Bounds { low, high }) => {
            arguments.extend([bound(low, domain), bound(high, domain)]);
        }
        UnaryOp::Rescale(multiplier) => {
            arguments.extend([multiplier.mantissa.tokens(), multiplier.exponent.tokens()]);
        }
        _ => {}
    }
    let function = runtime_function(domain, op.name());
    RustExpr::atom(
        quote!(#function(#(#arguments),*)),
        op.result(domain).expect(VERIFIED),
    )
}

fn binary(op: BinaryOp, left: RustExpr, right: RustExpr) -> RustExpr {
    let domain = left.domain;
    // Rust's operators would panic on integers that overflow, so only floats use them.
    if domain.is_float()
        && let Some((symbol, precedence)) = op.infix()
    {
        let left = left.parenthesized_below(precedence);
        let symbol = tokens(&symbol.to_string());
        let right = right.parenthesized_below(precedence + 1);
        return RustExpr {
            tokens: quote!(#left #symbol #right),
            precedence,
            domain,
        };
    }
    let function = runtime_function(domain, op.name());
    let arguments = [left.tokens, right.tokens];
    RustExpr::atom(
        quote!(#function(#(#arguments),*)),
        op.result(domain).expect(VERIFIED),
    )
}

/// Matches `int(clamp(round(x)))` with bounds that fit `i16`, which the runtime does faster as one.
fn nearest_int(expr: &Expr, load: Load<'_>) -> Option<RustExpr> {
    let Expr::Unary(UnaryOp::ToInt, clamped) = expr else {
        return None;
    };
    let Expr::Unary(UnaryOp::Clamp(bounds), rounded) = &**clamped else {
        return None;
    };
    let Expr::Unary(UnaryOp::Round, real) = &**rounded else {
        return None;
    };
    let low = exact_i16(bounds.low)?.tokens();
    let high = exact_i16(bounds.high)?.tokens();
    let RustExpr { tokens, domain, .. } = print(real, load);
    let call = quote!(float::nearest_int(#tokens, #low, #high));
    (domain == Domain::Float).then(|| RustExpr::atom(call, Domain::Int))
}

fn exact_i16(number: f64) -> Option<i16> {
    let narrowed = number as i16;
    (f64::from(narrowed) == number).then_some(narrowed)
}

fn runtime_function(domain: Domain, name: &str) -> TokenStream {
    let function = format_ident!("{name}");
    match domain {
        Domain::Float => quote!(float::#function),
        Domain::Double => quote!(double::#function),
        Domain::Int => quote!(int::#function),
        Domain::Wide => quote!(wide::#function),
    }
}

fn bound(bound: f64, domain: Domain) -> TokenStream {
    match domain {
        Domain::Float => (bound as f32).tokens(),
        Domain::Double => bound.tokens(),
        Domain::Int => (bound as i32).tokens(),
        Domain::Wide => (bound as i64).tokens(),
    }
}
