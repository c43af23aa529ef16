//! Small pieces of Rust.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use crate::program::Program;

/// A number without a type suffix.
pub(super) fn count(value: usize) -> Literal {
    Literal::usize_unsuffixed(value)
}

/// Parses Rust that holds no raw text from the model.
pub(super) fn tokens(source: &str) -> TokenStream {
    source
        .parse()
        .expect("only numbers, fixed names and escaped text are parsed")
}

/// A type that is aligned as the arena and the constants have to be.
pub(super) fn alignment(program: &Program, runtime: TokenStream) -> TokenStream {
    if program.target.is_compact() {
        quote!(#runtime::support::DoubleWord)
    } else {
        quote!(#runtime::support::CacheLine)
    }
}
