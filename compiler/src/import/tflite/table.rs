//! Reads FlatBuffer tables by field number. Every access is bounds-checked, and none needs
//! alignment.

use std::cell::Cell;

use planus::errors::ErrorKind;
use planus::{SliceWithStartOffset, TableRead, Vector, VectorRead};

use crate::error::ensure;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    fields: Fields<'a>,
    /// How many more bytes may be copied out of the file. Tables can share their parts, so a small
    /// file could otherwise decode to a huge model.
    copy_budget: &'a Cell<usize>,
}

#[derive(Clone, Copy)]
struct Fields<'a>(planus::table_reader::Table<'a>);

impl<'a> TableRead<'a> for Fields<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        planus::table_reader::Table::from_buffer(buffer, offset).map(Self)
    }
}

struct Tables<'a>(Vec<Fields<'a>>);

impl<'a> TableRead<'a> for Tables<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        let len = Vector::<u32>::from_buffer(buffer, offset)?.len();
        let first = offset + <u32 as TableRead>::from_buffer(buffer, offset)? as usize + 4;
        (0..len)
            .map(|index| Fields::from_buffer(buffer, first + 4 * index))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

pub(super) fn damaged() -> Error {
    Error::new("the file is truncated or damaged: it points to data that is not there")
        .help("copy or download it again, in binary mode")
}

impl<'a> Table<'a> {
    pub fn root(file: &'a [u8], copy_budget: &'a Cell<usize>) -> Result<Self> {
        copy_budget.set(4 * file.len() + (1 << 20));
        let buffer = SliceWithStartOffset {
            buffer: file,
            offset_from_start: 0,
        };
        let fields = Fields::from_buffer(buffer, 0).map_err(|_| damaged())?;
        Ok(Self {
            fields,
            copy_budget,
        })
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        ensure!(
            bytes <= self.copy_budget.get(),
            "the file is damaged: its tables add up to far more than its size"
        );
        self.copy_budget.set(self.copy_budget.get() - bytes);
        Ok(())
    }

    pub fn optional<T: TableRead<'a>>(&self, field: usize) -> Result<Option<T>> {
        self.fields.0.access(field, "", "").map_err(|_| damaged())
    }

    pub fn table(&self, field: usize) -> Result<Option<Self>> {
        Ok(self.optional(field)?.map(|fields| Self { fields, ..*self }))
    }

    /// A field whose default is zero or empty.
    pub fn get<T: TableRead<'a> + Default>(&self, field: usize) -> Result<T> {
        Ok(self.optional(field)?.unwrap_or_default())
    }

    pub fn has(&self, field: usize) -> Result<bool> {
        Ok(self.optional::<u8>(field)?.is_some())
    }

    /// Bytes that the caller will copy, which count against the budget.
    pub fn bytes(&self, field: usize) -> Result<&'a [u8]> {
        let bytes: &[u8] = self.get(field)?;
        self.spend(bytes.len())?;
        Ok(bytes)
    }

    pub fn text(&self, field: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(field)?).into_owned())
    }

    pub fn numbers<T: VectorRead<'a>>(&self, field: usize) -> Result<Vec<T>> {
        let Some(vector) = self.optional::<Vector<'a, T>>(field)? else {
            return Ok(Vec::new());
        };
        self.spend(vector.len() * size_of::<T>())?;
        Ok(vector.iter().collect())
    }

    pub fn tables(&self, field: usize) -> Result<Vec<Self>> {
        let Some(Tables(tables)) = self.optional(field)? else {
            return Ok(Vec::new());
        };
        self.spend(16 * tables.len())?;
        Ok(tables
            .into_iter()
            .map(|fields| Self { fields, ..*self })
            .collect())
    }

    /// Reads each table of a list.
    pub fn each<T>(&self, field: usize, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.tables(field)?.into_iter().map(read).collect()
    }
}
