//! Reads the wire format of Protocol Buffers.
//!
//! As the format asks, the last value of a scalar field wins, a message that comes twice is merged,
//! repeated numbers may be packed or not, and unknown fields are skipped. No allocation goes by a
//! length that the file states before the bytes are known to be there.

use std::ops::Range;

use crate::error::ensure;
use crate::{Error, Result};

/// How deep messages may be nested. It bounds the recursion here, and in whatever walks or drops
/// the result. A subgraph takes three levels.
const MAX_DEPTH: usize = 100;

// The wire types.
const VARINT: u32 = 0;
const FIXED_64: u32 = 1;
const LENGTH_DELIMITED: u32 = 2;
const START_GROUP: u32 = 3;
const END_GROUP: u32 = 4;
const FIXED_32: u32 = 5;

pub(in crate::import) trait Message {
    /// Takes in one field, and ignores one that it does not know.
    fn merge_field(&mut self, field: &Field<'_>) -> Result<()>;
}

/// A cursor over the bytes of one message.
#[derive(Clone)]
pub(in crate::import) struct Reader<'a> {
    rest: &'a [u8],
    /// Where `rest` starts in the file.
    offset: usize,
    /// How many messages are around this one.
    depth: usize,
}

pub(in crate::import) struct Field<'a> {
    pub number: u32,
    wire_type: u32,
    /// The bytes of the value, without the key or a length.
    payload: Reader<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self {
            rest: file,
            offset: 0,
            depth: 0,
        }
    }

    pub fn merge_into(mut self, message: &mut dyn Message) -> Result<()> {
        self.check_depth()?;
        while let Some(field) = self.next_field()? {
            message.merge_field(&field)?;
        }
        Ok(())
    }

    /// `None` at the end of the message.
    pub fn next_field(&mut self) -> Result<Option<Field<'a>>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let field = self.field()?;
        if field.wire_type == END_GROUP {
            return Err(self.error("a group ends that has not started"));
        }
        Ok(Some(field))
    }

    fn field(&mut self) -> Result<Field<'a>> {
        let key = match u32::try_from(self.varint()?) {
            Ok(key) if key >> 3 != 0 => key,
            _ => return Err(self.error("a field's number is out of range")),
        };
        let number = key >> 3;
        let wire_type = key & 7;
        let len = match wire_type {
            VARINT => {
                let mut ahead = self.clone();
                ahead.varint()?;
                ahead.offset - self.offset
            }
            FIXED_64 => 8,
            LENGTH_DELIMITED => self.varint()?.try_into().unwrap_or(usize::MAX),
            START_GROUP => self.group_len(number)?,
            END_GROUP => 0,
            FIXED_32 => 4,
            _ => return Err(self.error("a field's wire type is unknown")),
        };
        let offset = self.offset;
        let payload = Self {
            rest: self.take(len)?,
            offset,
            depth: self.depth + 1,
        };
        Ok(Field {
            number,
            wire_type,
            payload,
        })
    }

    /// The length of the group that starts here, with its end marker. ONNX has no groups, so they
    /// are only ever skipped.
    fn group_len(&self, number: u32) -> Result<usize> {
        let mut ahead = self.clone();
        ahead.depth += 1;
        ahead.check_depth()?;
        loop {
            let field = ahead.field()?;
            match field.wire_type {
                END_GROUP if field.number == number => return Ok(ahead.offset - self.offset),
                END_GROUP => return Err(ahead.error("a group ends that has not started")),
                _ => {}
            }
        }
    }

    fn check_depth(&self) -> Result<()> {
        ensure!(
            self.depth <= MAX_DEPTH,
            "its messages are nested past the limit of {MAX_DEPTH}"
        );
        Ok(())
    }

    /// Seven bits to a byte, lowest first. The top bit says that another byte follows.
    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        let mut shift = 0;
        loop {
            let byte = self.take(1)?[0];
            if shift == 63 && byte > 1 {
                return Err(self.error("a number has more than 64 bits"));
            }
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let Some((taken, rest)) = self.rest.split_at_checked(len) else {
            return Err(self.error("a field runs past the end of its message"));
        };
        self.rest = rest;
        self.offset += len;
        Ok(taken)
    }

    fn error(&self, what: &str) -> Error {
        Error::new(format!("{what}, at byte {}", self.offset))
    }
}

impl<'a> Field<'a> {
    fn payload(&self, wire_type: u32) -> Result<Reader<'a>> {
        if self.wire_type != wire_type {
            return Err(self.payload.error("a field has the wrong wire type"));
        }
        Ok(self.payload.clone())
    }

    /// The numbers of a repeated field: either one of this wire type, or a packed run of them.
    fn repeated(&self, wire_type: u32) -> Result<Reader<'a>> {
        match self.length_delimited() {
            Some(packed) => Ok(packed),
            None => self.payload(wire_type),
        }
    }

    /// Like `repeated`, for numbers of `size` bytes.
    fn repeated_fixed(&self, wire_type: u32, size: usize) -> Result<&'a [u8]> {
        let numbers = self.repeated(wire_type)?;
        if numbers.rest.len() % size != 0 {
            return Err(numbers.error("a list ends inside a number"));
        }
        Ok(numbers.rest)
    }

    /// The payload, if this is a message, a string or a packed list.
    pub fn length_delimited(&self) -> Option<Reader<'a>> {
        (self.wire_type == LENGTH_DELIMITED).then(|| self.payload.clone())
    }

    pub fn int64(&self) -> Result<i64> {
        Ok(self.payload(VARINT)?.varint()?.cast_signed())
    }

    pub fn int32(&self) -> Result<i32> {
        Ok(self.int64()? as i32)
    }

    pub fn float(&self) -> Result<f32> {
        let bytes = self.payload(FIXED_32)?.rest;
        Ok(f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
    }

    pub fn bytes(&self) -> Result<&'a [u8]> {
        Ok(self.payload(LENGTH_DELIMITED)?.rest)
    }

    /// Where the bytes are in the file, so that they need no copy.
    pub fn byte_range(&self) -> Result<Range<usize>> {
        let start = self.payload.offset;
        Ok(start..start + self.bytes()?.len())
    }

    pub fn string(&self) -> Result<String> {
        match str::from_utf8(self.bytes()?) {
            Ok(text) => Ok(text.to_owned()),
            Err(_) => Err(self.payload.error("a string is not UTF-8")),
        }
    }

    pub fn merge_into(&self, message: &mut dyn Message) -> Result<()> {
        self.payload(LENGTH_DELIMITED)?.merge_into(message)
    }

    /// An item of a repeated field.
    pub fn message<M: Message + Default>(&self) -> Result<M> {
        let mut message = M::default();
        self.merge_into(&mut message)?;
        Ok(message)
    }

    pub fn append_int64s(&self, list: &mut Vec<i64>) -> Result<()> {
        let mut numbers = self.repeated(VARINT)?;
        while !numbers.rest.is_empty() {
            list.push(numbers.varint()?.cast_signed());
        }
        Ok(())
    }

    pub fn append_int32s(&self, list: &mut Vec<i32>) -> Result<()> {
        let mut numbers = self.repeated(VARINT)?;
        while !numbers.rest.is_empty() {
            list.push(numbers.varint()? as i32);
        }
        Ok(())
    }

    pub fn append_floats(&self, list: &mut Vec<f32>) -> Result<()> {
        for &bytes in self.repeated_fixed(FIXED_32, 4)?.as_chunks().0 {
            list.push(f32::from_le_bytes(bytes));
        }
        Ok(())
    }

    pub fn append_doubles(&self, list: &mut Vec<f64>) -> Result<()> {
        for &bytes in self.repeated_fixed(FIXED_64, 8)?.as_chunks().0 {
            list.push(f64::from_le_bytes(bytes));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::onnx::schema::{ModelProto, TensorProto};

    fn varint(mut value: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
        bytes
    }

    fn field(number: u32, wire_type: u32, payload: &[u8]) -> Vec<u8> {
        let mut bytes = varint((number << 3 | wire_type).into());
        if wire_type == LENGTH_DELIMITED {
            bytes.extend(varint(payload.len() as u64));
        }
        bytes.extend(payload);
        bytes
    }

    fn nested(number: u32, payload: &[u8]) -> Vec<u8> {
        field(number, LENGTH_DELIMITED, payload)
    }

    fn read<M: Message + Default>(bytes: &[u8]) -> Result<M> {
        let mut message = M::default();
        Reader::new(bytes).merge_into(&mut message)?;
        Ok(message)
    }

    /// A tensor with each list once packed and once not.
    fn lists() -> Vec<u8> {
        let minus_two = varint(-2_i64 as u64);
        [
            nested(7, &[varint(300), varint(i64::MIN as u64)].concat()),
            field(7, VARINT, &minus_two),
            field(5, VARINT, &minus_two),
            nested(5, &[1, 2]),
            nested(4, &[1.5_f32, -2.0].map(f32::to_le_bytes).concat()),
            field(4, FIXED_32, &3.0_f32.to_le_bytes()),
            field(10, FIXED_64, &0.1_f64.to_le_bytes()),
            nested(10, &0.2_f64.to_le_bytes()),
        ]
        .concat()
    }

    #[test]
    fn packed_and_unpacked_numbers_join_one_list() {
        let tensor: TensorProto = read(&lists()).unwrap();
        assert_eq!(tensor.longs, [300, i64::MIN, -2]);
        assert_eq!(tensor.ints, [-2, 1, 2]);
        assert_eq!(tensor.floats, [1.5, -2.0, 3.0]);
        assert_eq!(tensor.doubles, [0.1, 0.2]);
    }

    #[test]
    fn a_message_that_comes_twice_is_merged_and_the_last_scalar_wins() {
        let first = nested(1, &[nested(4, b"Abs"), nested(4, b"Neg")].concat());
        let second = nested(1, &nested(4, b"Exp"));
        let model: ModelProto = read(&[nested(7, &first), nested(7, &second)].concat()).unwrap();
        let nodes = model.graph.unwrap().nodes;
        let operators: Vec<_> = nodes.iter().map(|node| &node.operator).collect();
        assert_eq!(operators, ["Neg", "Exp"]);
    }

    #[test]
    fn raw_data_stays_in_the_file() {
        let file = nested(7, &nested(5, &nested(9, b"data")));
        let graph = read::<ModelProto>(&file).unwrap().graph.unwrap();
        assert_eq!(&file[graph.initializers[0].raw.clone().unwrap()], b"data");
    }

    #[test]
    fn unknown_fields_of_every_wire_type_are_skipped() {
        let bytes = [
            nested(8, b"kept"),
            field(90, VARINT, &varint(u64::MAX)),
            field(91, FIXED_64, &[0xFF; 8]),
            nested(92, &[0xFF; 3]),
            field(93, START_GROUP, &nested(8, b"in a group")),
            field(93, END_GROUP, &[]),
            field(94, FIXED_32, &[0xFF; 4]),
        ];
        assert_eq!(read::<TensorProto>(&bytes.concat()).unwrap().name, "kept");
    }

    #[test]
    fn each_kind_of_damage_is_named() {
        let huge_length = [&[8 << 3 | 2][..], &varint(u64::MAX)].concat();
        for (bytes, expected) in [
            (vec![0, 0], "number is out of range"),
            (varint(1 << 32 | 8), "number is out of range"),
            (field(1, 6, &[]), "wire type is unknown"),
            (field(8, VARINT, &[1]), "wrong wire type"),
            (field(4, FIXED_64, &[0; 8]), "wrong wire type"),
            (field(2, VARINT, &[0xFF; 10]), "more than 64 bits"),
            (field(2, VARINT, &[0x80]), "runs past the end"),
            (
                [nested(7, &[0x80]), nested(8, b"")].concat(),
                "runs past the end",
            ),
            (huge_length, "runs past the end"),
            (field(90, START_GROUP, &[]), "runs past the end"),
            (field(90, END_GROUP, &[]), "has not started"),
            (
                field(90, START_GROUP, &field(91, END_GROUP, &[])),
                "has not started",
            ),
            (nested(4, &[0; 5]), "ends inside a number"),
            (nested(8, &[0xFF]), "not UTF-8"),
        ] {
            let error = read::<TensorProto>(&bytes).err().unwrap().to_string();
            assert!(error.contains(expected), "{bytes:?}: {error}");
        }
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        // A graph holds a node, which holds an attribute, which holds a graph.
        let model = |subgraphs| {
            let mut graph = Vec::new();
            for _ in 0..subgraphs {
                graph = nested(1, &nested(5, &nested(6, &graph)));
            }
            nested(7, &graph)
        };
        assert!(read::<ModelProto>(&model(33)).is_ok());
        for bytes in [model(34), field(90, START_GROUP, &[]).repeat(100_000)] {
            let error = read::<ModelProto>(&bytes).err().unwrap().to_string();
            assert_eq!(error, "its messages are nested past the limit of 100");
        }
    }

    #[test]
    fn a_cut_is_refused_and_no_changed_byte_panics() {
        let file = nested(7, &nested(5, &lists()));
        for at in 1..file.len() {
            assert!(read::<ModelProto>(&file[..at]).is_err(), "cut at {at}");
            for byte in 0..=u8::MAX {
                let mut changed = file.clone();
                changed[at] = byte;
                read::<ModelProto>(&changed).ok();
            }
        }
    }
}
