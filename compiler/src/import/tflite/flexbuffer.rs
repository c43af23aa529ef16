//! Reads the FlexBuffers map of a custom operator's options. The `flexbuffers` crate trusts sizes
//! and offsets in places, and these bytes are untrusted.

use crate::extension::{Constant, Setting};
use crate::{Error, Result};

/// Values may share their bytes, so a small buffer could spell a huge result.
const MAX_ITEMS: usize = 1 << 20;

// The type codes.
const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const KEY: u8 = 4;
const STRING: u8 = 5;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const BOOL: u8 = 26;
const BOOL_VECTOR: u8 = 36;

pub(super) fn settings(bytes: &[u8]) -> Result<Vec<Setting>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    Reader { bytes, budget: MAX_ITEMS }.root().ok_or_else(|| {
        Error::new("its custom options are no FlexBuffers map of numbers, booleans, strings and flat lists")
    })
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

struct Reader<'a> {
    bytes: &'a [u8],
    budget: usize,
}

impl Reader<'_> {
    fn root(&mut self) -> Option<Vec<Setting>> {
        let &[.., packed, width] = self.bytes else {
            return None;
        };
        let root = Slot {
            at: self.bytes.len().checked_sub(2 + usize::from(width))?,
            width: width.into(),
            packed,
        };
        if root.code() != MAP {
            return None;
        }
        // Before a map's length come the offset to its keys and the width of those.
        let (values, width) = (self.follow(root.at, root.width)?, root.inner_width());
        let header = values.checked_sub(3 * width)?;
        let (keys, key_width) = (
            self.follow(header, width)?,
            self.size(header + width, width)?,
        );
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
            code @ 11..=14 => (Some(code - 10), None),
            code @ 16..=24 => (
                Some((code - 16) % 3 + INT),
                Some(usize::from(code - 16) / 3 + 2),
            ),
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
                Constant::Int(((bits << (64 - 8 * width)).cast_signed() >> (64 - 8 * width)).into())
            }
            UINT => Constant::Int(bits.into()),
            FLOAT if width == 4 => Constant::Float(f32::from_bits(bits as u32).into()),
            FLOAT if width == 8 => Constant::Float(f64::from_bits(bits)),
            BOOL => Constant::Bool(bits != 0),
            code @ (KEY | STRING) => {
                let (start, width) = (self.follow(at, width)?, slot.inner_width());
                let len = match code {
                    KEY => self.bytes[start..].iter().position(|&byte| byte == 0)?,
                    _ => self.size(start.checked_sub(width)?, width)?,
                };
                self.budget = self.budget.checked_sub(len)?;
                Constant::Text(
                    str::from_utf8(self.bytes[start..].get(..len)?)
                        .ok()?
                        .to_owned(),
                )
            }
            // A number that is stored elsewhere.
            code @ 6..=8 => {
                let packed = (code - 6 + INT) << 2;
                self.item(Slot {
                    at: self.follow(at, width)?,
                    width: slot.inner_width(),
                    packed,
                })?
            }
            _ => return None,
        })
    }

    fn unsigned(&self, at: usize, width: usize) -> Option<u64> {
        let bytes = self
            .bytes
            .get(at..)?
            .get(..width)
            .filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
        Some(
            bytes
                .iter()
                .rfold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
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
