//! Reads the attributes of a `Flex` operator. Its options are a FlexBuffers list of its name and of
//! TensorFlow's `NodeDef`, which is in Protocol Buffers.

use super::flexbuffer;
use crate::extension::{Constant, Setting};
use crate::import::onnx::wire::{Field, Reader};
use crate::{Error, Result};

/// Of all attributes together. Those that are read are a few numbers.
const MAX_BYTES: usize = 1 << 16;

// The numbers of the fields of `NodeDef`, of a map's entry, and of `AttrValue` and its list.
const NODE_ATTRIBUTE: u32 = 5;
const ENTRY_KEY: u32 = 1;
const ENTRY_VALUE: u32 = 2;
const VALUE_LIST: u32 = 1;
const VALUE_TEXT: u32 = 2;
const LIST_INTEGERS: u32 = 3;

/// An attribute that is neither a text nor a list of integers is an empty list.
pub(super) fn attributes(options: &[u8]) -> Result<Vec<Setting>> {
    let damaged = || Error::new("its custom options are no node of TensorFlow");
    let node = flexbuffer::listed_bytes(options, 1).filter(|node| node.len() <= MAX_BYTES);
    read_attributes(node.ok_or_else(damaged)?).map_err(|_| damaged())
}

fn read_attributes(node: &[u8]) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    for entry in fields(node, NODE_ATTRIBUTE)? {
        let entry = entry.bytes()?;
        let keys = fields(entry, ENTRY_KEY)?;
        if let (Some(key), Some(value)) = (keys.last(), fields(entry, ENTRY_VALUE)?.last()) {
            settings.push((key.string()?, read_value(value.bytes()?)?));
        }
    }
    Ok(settings)
}

fn read_value(value: &[u8]) -> Result<Constant> {
    if let Some(text) = fields(value, VALUE_TEXT)?.last() {
        return Ok(Constant::Text(text.string()?));
    }
    let mut integers = Vec::new();
    for list in fields(value, VALUE_LIST)? {
        for items in fields(list.bytes()?, LIST_INTEGERS)? {
            items.append_int64s(&mut integers)?;
        }
    }
    let items = integers.into_iter().map(|item| Constant::Int(item.into()));
    Ok(Constant::List(items.collect()))
}

/// Those of a message that have this number.
fn fields(message: &[u8], number: u32) -> Result<Vec<Field<'_>>> {
    let mut reader = Reader::new(message);
    let mut found = Vec::new();
    while let Some(field) = reader.next_field()? {
        if field.number == number {
            found.push(field);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    /// What the converter writes for a pool.
    const POOL: &[u8] = b"\tAvgPool3D\x00x\x12\tAvgPool3D\x1a\x00*\x12\n\x05ksize\x12\t\n\x07\x1a\x05\x01\x03\x02\x02\
        \x01*\x11\n\x07padding\x12\x06\x12\x04SAME*\x07\n\x01T\x12\x020\x01*\x16\n\x0bdata_format\x12\x07\x12\x05NDHWC\
        *\x14\n\x07strides\x12\t\n\x07\x1a\x05\x01\x01\x02\x02\x012\x0b\n\tAvgPool3D\x00\x02\x85{\x14\x14\x04(\x01";

    #[test]
    fn reads_what_the_converter_wrote() {
        let settings = super::attributes(POOL).unwrap();
        let texts = Vec::from_iter(
            settings
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        assert_eq!(
            texts.join(" "),
            r#"ksize=[1,3,2,2,1] padding="SAME" T=[] data_format="NDHWC" strides=[1,1,2,2,1]"#
        );
    }

    #[test]
    fn damage_to_any_byte_is_refused_or_read() {
        let mut refused = 0;
        for at in 0..POOL.len() {
            for byte in 0..=u8::MAX {
                let mut bytes = POOL.to_vec();
                bytes[at] = byte;
                refused += usize::from(super::attributes(&bytes).is_err());
            }
        }
        assert!(refused > 1000, "only {refused} were refused");
    }
}
