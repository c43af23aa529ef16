//! What generated code needs to know about the crate that it goes into.

use crate::weight_files::WeightFiles;

/// How the source of an extension's kernels gets into the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Embedding {
    /// As a copy, which makes the code the same on every host.
    Inline,
    /// By its absolute path, so that rustc's messages point into the user's file.
    ByPath,
}

/// How the code refers to files outside it.
pub struct Context<'a> {
    pub weights: WeightFiles<'a>,
    pub extensions: Embedding,
}
