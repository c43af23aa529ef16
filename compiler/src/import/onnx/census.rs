//! Counts the parts of a file before it is decoded, since two bytes of it can decode to a struct of
//! hundreds.

use super::wire::Reader;
use crate::error::ensure;
use crate::{Result, limits};

/// The most messages and strings in a file. A node with its names and attributes has about ten.
const MAX_PARTS: usize = 1 << 21;

/// The most strings in the lists of attributes, where a tree ensemble has one for each of its nodes.
const MAX_LISTED_STRINGS: usize = 1 << 24;

/// The messages of `schema` that hold others.
#[derive(Clone, Copy, PartialEq)]
enum Container {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
}

impl Container {
    /// The container that the field with this number holds, if any.
    fn child(self, field: u32) -> Option<Self> {
        Some(match (self, field) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph | Self::Attribute, 5) => Self::Tensor,
            (Self::Graph, 11..=13) | (Self::Function, 12) => Self::ValueInfo,
            (Self::ValueInfo, 2) => Self::Type,
            (Self::Type, 1) => Self::TensorType,
            (Self::TensorType, 2) => Self::Shape,
            _ => return None,
        })
    }
}

pub(super) fn check(file: &[u8]) -> Result<()> {
    let mut stack = vec![(Container::Model, Reader::new(file))];
    let mut parts = 0;
    let mut nodes = 0;
    let mut listed_strings = 0;
    while let Some((container, reader)) = stack.last_mut() {
        // Damage is for the decoder to report.
        let Ok(Some(field)) = reader.next_field() else {
            stack.pop();
            continue;
        };
        let Some(payload) = field.length_delimited() else {
            continue;
        };
        if (*container, field.number) == (Container::Attribute, 9) {
            listed_strings += 1;
            ensure!(
                listed_strings <= MAX_LISTED_STRINGS,
                "the file is past the limit of 2^24 nodes of trees and other listed strings"
            );
            continue;
        }
        parts += 1;
        if let Some(child) = container.child(field.number) {
            nodes += usize::from(child == Container::Node);
            stack.push((child, payload));
        }
        limits::check_operators(nodes)?;
        ensure!(
            parts <= MAX_PARTS,
            "the file is past the limit of 2^21 nodes, tensors, attributes and names"
        );
    }
    Ok(())
}
