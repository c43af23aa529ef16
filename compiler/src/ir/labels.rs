//! The names of a classifier's classes.

use std::fmt;

/// What an output stands for. Each element of an output of integers is an index into these. An output
/// of floats has a column for each.
#[derive(Clone, Debug, PartialEq)]
pub enum Labels {
    Strings(Vec<String>),
    Integers(Vec<i64>),
}

impl Labels {
    pub fn count(&self) -> usize {
        match self {
            Self::Strings(strings) => strings.len(),
            Self::Integers(integers) => integers.len(),
        }
    }

    /// Each as Rust spells it.
    pub fn texts(&self) -> Vec<String> {
        match self {
            Self::Strings(strings) => strings.iter().map(|text| format!("{text:?}")).collect(),
            Self::Integers(integers) => integers.iter().map(i64::to_string).collect(),
        }
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.texts().join(", "))
    }
}
