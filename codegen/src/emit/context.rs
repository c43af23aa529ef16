//! What generated code needs to know about the crate that it goes into.

use proc_macro2::TokenStream;

/// How the source of an extension's kernels gets into the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Embedding {
    /// As a copy, which makes the code the same on every host.
    Inline,
    /// By its absolute path, so that rustc's messages point into the user's file.
    ByPath,
}

/// How the code refers to crates and files outside it.
#[derive(Clone)]
pub struct Context<'a> {
    /// The path of the crate `nnbake-runtime`.
    pub runtime: TokenStream,
    /// The path of the crate `nnbake-gpu`.
    pub gpu: TokenStream,
    /// Takes the suffix and the bytes of one of the program's blobs, and gives an expression of
    /// type `&[u8; N]` for them.
    pub embed: &'a dyn Fn(&str, &[u8]) -> TokenStream,
    pub embedding: Embedding,
}
