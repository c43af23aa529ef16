//! The nodes of a tree ensemble.

use std::fmt;

use super::syntax::{Cursor, Syntax};
use crate::Result;
use crate::ir::{Aggregate, Split, TreeNode, Vote};

impl fmt::Display for TreeNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Split(Split {
                feature,
                threshold,
                children: [low, high],
                nan_is_greater,
            }) => write!(f, "[{feature},{threshold:?},{low},{high},{nan_is_greater}]"),
            Self::Leaf(votes) => {
                let pair = |Vote { target, weight }: &Vote| format!("[{target},{weight:?}]");
                write!(f, "[{}]", Vec::from_iter(votes.iter().map(pair)).join(","))
            }
        }
    }
}

impl Syntax for TreeNode {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor.expect('[')?;
        if cursor.sees('[') || cursor.sees(']') {
            return cursor.items(']', Cursor::read).map(Self::Leaf);
        }
        let split = Split {
            feature: cursor.read()?,
            threshold: cursor.read_after_comma()?,
            children: [cursor.read_after_comma()?, cursor.read_after_comma()?],
            nan_is_greater: cursor.read_after_comma()?,
        };
        cursor.expect(']')?;
        Ok(Self::Split(split))
    }
}

impl Syntax for Vote {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor.expect('[')?;
        let vote = Self {
            target: cursor.read()?,
            weight: cursor.read_after_comma()?,
        };
        cursor.expect(']')?;
        Ok(vote)
    }
}

impl Syntax for Aggregate {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor.word_as("`Sum`, `Min` or `Max`", |word| match word {
            "Sum" => Some(Self::Sum),
            "Min" => Some(Self::Min),
            "Max" => Some(Self::Max),
            _ => None,
        })
    }
}
