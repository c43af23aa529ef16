//! What the code around a model's module decides.

use proc_macro2::TokenStream;

/// How the source of an extension's kernels gets into the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Embedding {
    /// As a copy, which makes the code the same on every host.
    Inline,
    /// By its absolute path, so that rustc's messages point into the user's file.
    ByPath,
}

/// How the code reaches what is outside it.
#[derive(Clone)]
pub struct Context<'a> {
    /// Paths to `nnbake-runtime` and `nnbake-gpu`.
    pub runtime: TokenStream,
    pub gpu: TokenStream,
    /// Gives an expression for one of the program's blobs, as a reference to an array.
    pub embed: &'a dyn Fn(&str, &[u8]) -> TokenStream,
    pub embedding: Embedding,
}
