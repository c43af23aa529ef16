//! The graph as text, a node to a statement. Printing in full and parsing give back the same graph.
//!
//! This is the model format `.nnb`, which `docs/nnb.md` defines. Users store such files, so what
//! parses today keeps its meaning.

mod attributes;
mod expression;
mod parse;
mod print;
mod syntax;
mod trees;
mod values;

pub use parse::parse;
pub(crate) use parse::parse_file;
pub use print::{Detail, print};

/// A file's first line is this word and this number.
pub const MAGIC: &str = "nnb";
pub const VERSION: usize = 1;
