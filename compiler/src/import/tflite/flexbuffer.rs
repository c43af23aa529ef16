//! Reads the FlexBuffers map of a custom operator's options. The `flexbuffers` crate trusts sizes
//! and offsets in places, and these bytes are untrusted.

use crate::extension::{Constant, Setting};
use crate::{Error, Result};

/// Values may share their bytes, so a small buffer could decode to a huge result.
const MAX_ITEMS: usize = 1 << 20;

// The type codes.
const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const KEY: u8 = 4;
const STRING: u8 = 5;
const INDIRECT_INT: u8 = 6;
const INDIRECT_FLOAT: u8 = 8;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const INT_VECTOR: u8 = 11;
const KEY_VECTOR: u8 = 14;
const INT_VECTOR_2: u8 = 16;
const FLOAT_VECTOR_4: u8 = 24;
const BOOL: u8 = 26;
const BOOL_VECTOR: u8 = 36;

pub(super) fn settings(bytes: &[u8]) -> Result<Vec<Setting>> {
    settings_within(bytes, MAX_ITEMS)
}

/// `budget` is the most values and bytes of text that they may have.
pub(super) fn settings_within(bytes: &[u8], budget: usize) -> Result<Vec<Setting>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let mut reader = FlexReader { bytes, budget };
    reader.root().ok_or_else(|| {
        Error::new("its custom options are no FlexBuffers map of numbers, booleans, strings and flat lists")
    })
}

/// The string at `index` of a list that is the whole buffer. It need not be UTF-8.
pub(super) fn listed_bytes(bytes: &[u8], index: usize) -> Option<&[u8]> {
    let mut reader = FlexReader {
        bytes,
        budget: MAX_ITEMS,
    };
    let root = reader.root_slot(VECTOR)?;
    let start = reader.follow(root.at, root.width)?;
    let slots = reader.slots(start, root.inner_width(), None, None)?;
    let slot = *slots.get(index).filter(|slot| slot.code() == STRING)?;
    reader.text(slot)
}

/// Where a value, or the offset to it, is stored.
#[derive(Clone, Copy)]
struct Slot {
    at: usize,
    width: usize,
    /// The type code times 4, plus the logarithm of the width of what the offset leads to.
    packed: u8,
}

impl Slot {
    fn code(self) -> u8 {
        self.packed >> 2
    }

    fn inner_width(self) -> usize {
        1 << (self.packed & 3)
    }
}

struct FlexReader<'a> {
    bytes: &'a [u8],
    budget: usize,
}

impl<'a> FlexReader<'a> {
    /// The outermost value, if it has this type.
    fn root_slot(&self, code: u8) -> Option<Slot> {
        let &[.., packed, width] = self.bytes else {
            return None;
        };
        let root = Slot {
            at: self.bytes.len().checked_sub(2 + usize::from(width))?,
            width: width.into(),
            packed,
        };
        (root.code() == code).then_some(root)
    }

    fn root(&mut self) -> Option<Vec<Setting>> {
        let root = self.root_slot(MAP)?;
        // Before a map's length come the offset to its keys and the width of those.
        let values = self.follow(root.at, root.width)?;
        let width = root.inner_width();
        let header = values.checked_sub(3 * width)?;
        let keys = self.follow(header, width)?;
        let key_width = self.size(header + width, width)?;
        let slots = self.slots(values, width, None, None)?;
        let setting = |(index, slot): (usize, Slot)| {
            let at = keys.checked_add(index.checked_mul(key_width)?)?;
            let Constant::Text(key) = self.item(Slot {
                at,
                width: key_width,
                packed: KEY << 2,
            })?
            else {
                return None;
            };
            Some((key, self.item(slot).or_else(|| self.list(slot))?))
        };
        slots.into_iter().enumerate().map(setting).collect()
    }

    fn list(&mut self, slot: Slot) -> Option<Constant> {
        let (code, len) = match slot.code() {
            VECTOR => (None, None),
            code @ INT_VECTOR..=KEY_VECTOR => (Some(code - INT_VECTOR + INT), None),
            // Vectors of 2, then 3, then 4 items, each for INT, UINT and FLOAT.
            code @ INT_VECTOR_2..=FLOAT_VECTOR_4 => {
                let index = code - INT_VECTOR_2;
                (Some(INT + index % 3), Some(2 + usize::from(index / 3)))
            }
            BOOL_VECTOR => (Some(BOOL), None),
            _ => return None,
        };
        let slots = self.slots(
            self.follow(slot.at, slot.width)?,
            slot.inner_width(),
            code,
            len,
        )?;
        slots
            .into_iter()
            .map(|slot| self.item(slot))
            .collect::<Option<_>>()
            .map(Constant::List)
    }

    /// A vector's length stands before it unless it is fixed, and its items' types after it unless
    /// they share one.
    fn slots(
        &mut self,
        start: usize,
        width: usize,
        code: Option<u8>,
        len: Option<usize>,
    ) -> Option<Vec<Slot>> {
        let len = len.or_else(|| self.size(start.checked_sub(width)?, width))?;
        self.budget = self.budget.checked_sub(len)?;
        let packed = |index| {
            code.map(|code| code << 2)
                .or_else(|| self.bytes.get(start + len * width + index).copied())
        };
        (0..len)
            .map(|index| {
                Some(Slot {
                    at: start + index * width,
                    width,
                    packed: packed(index)?,
                })
            })
            .collect()
    }

    fn item(&mut self, slot: Slot) -> Option<Constant> {
        let Slot { at, width, .. } = slot;
        let bits = self.unsigned(at, width)?;
        Some(match slot.code() {
            INT => {
                let unused = 64 - 8 * width;
                let sign_extended = (bits << unused).cast_signed() >> unused;
                Constant::Int(sign_extended.into())
            }
            UINT => Constant::Int(bits.into()),
            FLOAT if width == 4 => Constant::Float(f32::from_bits(bits as u32).into()),
            FLOAT if width == 8 => Constant::Float(f64::from_bits(bits)),
            BOOL => Constant::Bool(bits != 0),
            KEY | STRING => Constant::Text(str::from_utf8(self.text(slot)?).ok()?.to_owned()),
            // A number that is stored elsewhere.
            code @ INDIRECT_INT..=INDIRECT_FLOAT => {
                let packed = (code - INDIRECT_INT + INT) << 2;
                self.item(Slot {
                    at: self.follow(at, width)?,
                    width: slot.inner_width(),
                    packed,
                })?
            }
            _ => return None,
        })
    }

    /// The bytes of a key or a string.
    fn text(&mut self, slot: Slot) -> Option<&'a [u8]> {
        let start = self.follow(slot.at, slot.width)?;
        let width = slot.inner_width();
        let len = match slot.code() {
            KEY => {
                let mut affordable = self.bytes[start..].iter().take(self.budget + 1);
                affordable.position(|&byte| byte == 0)?
            }
            _ => self.size(start.checked_sub(width)?, width)?,
        };
        self.budget = self.budget.checked_sub(len)?;
        self.bytes[start..].get(..len)
    }

    fn unsigned(&self, at: usize, width: usize) -> Option<u64> {
        if !matches!(width, 1 | 2 | 4 | 8) {
            return None;
        }
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(self.bytes.get(at..)?.get(..width)?);
        Some(u64::from_le_bytes(bytes))
    }

    fn size(&self, at: usize, width: usize) -> Option<usize> {
        self.unsigned(at, width)?.try_into().ok()
    }

    /// Offsets point backward.
    fn follow(&self, at: usize, width: usize) -> Option<usize> {
        at.checked_sub(self.size(at, width)?)
    }
}

#[cfg(test)]
mod tests {
    fn sample() -> Vec<u8> {
        let mut builder = flexbuffers::Builder::default();
        let mut map = builder.start_map();
        map.push("a", -300);
        map.push("b", u64::MAX);
        map.push("c", 0.1_f64);
        map.push("d", true);
        map.push("e", "é\"");
        map.push("f", &[1.5_f32, 2.0][..]);
        map.push("g", &[1_i8, -2, 3, 4, 5][..]);
        map.push("h", flexbuffers::IndirectInt(-7));
        let mut mixed = map.start_vector("i");
        mixed.push(1);
        mixed.push("two");
        mixed.end_vector();
        map.end_map();
        builder.take_buffer()
    }

    #[test]
    fn reads_what_the_official_writer_wrote() {
        let settings = super::settings(&sample()).unwrap();
        assert_eq!(
            settings
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join(" "),
            r#"a=-300 b=18446744073709551615 c=0.1 d=true e="é\"" f=[1.5,2.0] g=[1,-2,3,4,5] h=-7 i=[1,"two"]"#
        );
    }

    #[test]
    fn damage_to_any_byte_is_refused_or_read() {
        let mut refused = 0;
        for at in 0..sample().len() {
            for byte in 0..=u8::MAX {
                let mut bytes = sample();
                bytes[at] = byte;
                refused += usize::from(super::settings(&bytes).is_err());
            }
        }
        assert!(refused > 1000, "only {refused} were refused");
    }
}
