//! Counts the parts of a file before it is decoded, since two bytes can stand for a struct of hundreds.

use crate::error::ensure;
use crate::{Result, limits};

/// Of messages and strings. A node with its names and attributes has about ten.
const MAX_PARTS: usize = 1 << 21;

/// The messages of `schema` that hold others.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Graph,
    Node,
    Attribute,
    Constant,
    Port,
    Type,
    Declared,
    Shape,
}

impl Message {
    fn part(self, tag: usize) -> Option<Self> {
        Some(match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Graph, 1) => Self::Node,
            (Self::Node, 5) => Self::Attribute,
            (Self::Graph | Self::Attribute, 5) => Self::Constant,
            (Self::Graph, 11..=13) => Self::Port,
            (Self::Port, 2) => Self::Type,
            (Self::Type, 1) => Self::Declared,
            (Self::Declared, 2) => Self::Shape,
            _ => return None,
        })
    }
}

/// Damage is for the decoder to report.
pub(super) fn check(file: &[u8]) -> Result<()> {
    let (mut open, mut parts, mut nodes) = (vec![(Message::Model, file)], 0, 0);
    while let Some((message, rest)) = open.last_mut() {
        let Some((tag, bytes)) = next_part(rest) else {
            open.pop();
            continue;
        };
        let inner = message.part(tag);
        open.extend(inner.map(|inner| (inner, bytes)));
        (parts, nodes) = (parts + 1, nodes + usize::from(inner == Some(Message::Node)));
        limits::check_operators(nodes)?;
        ensure!(
            parts <= MAX_PARTS,
            "the file is past the limit of 2^21 nodes, tensors, attributes and names"
        );
    }
    Ok(())
}

/// The tag and the bytes of the next field that has a length.
fn next_part<'a>(rest: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
    loop {
        let key = prost::decode_length_delimiter(&mut *rest).ok()?;
        let skipped = match key % 8 {
            0 => rest.iter().position(|byte| byte & 0x80 == 0)? + 1,
            1 => 8,
            2 => {
                let len = prost::decode_length_delimiter(&mut *rest).ok()?;
                return Some((key / 8, rest.split_off(..len)?));
            }
            5 => 4,
            _ => 0,
        };
        rest.split_off(..skipped)?;
    }
}
