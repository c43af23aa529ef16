//! Takes typed values out of a parsed TOML file, with errors that give the line and the column.
//!
//! serde would do this, but adds 6 s to every user's first build.

use std::collections::BTreeMap;
use std::path::PathBuf;

use toml::Spanned;
use toml::de::DeValue;

use crate::error::ensure;
use crate::text_file::position;
use crate::{Error, Result};

/// Parsing takes up to 200 times the size in memory.
const MAX_BYTES: usize = 256 << 10;

/// Reads a file with a key `version`. That is checked first, since another version may have other
/// keys.
pub(crate) fn parse_versioned<T: FromToml>(text: &str, version: u32) -> Result<T> {
    ensure!(
        text.len() <= MAX_BYTES,
        "the file is past the limit of 256 KiB"
    );
    let table = toml::de::DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        Error::new(error.message()).within(position(text, offset))
    })?;
    let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    let root = Item { text, value: &root };
    let found: u32 = Fields {
        table: root,
        keys: &[],
    }
    .required("version")?;
    ensure!(
        found == version,
        "the file has version {found}, and this nnbake reads version {version}"
    );
    T::from_toml(root)
}

pub(crate) trait FromToml: Sized {
    fn from_toml(item: Item<'_>) -> Result<Self>;
}

/// A value somewhere in a file.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    text: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    pub fn value(self) -> &'a DeValue<'a> {
        self.value.get_ref()
    }

    pub fn file_text(self) -> &'a str {
        self.text
    }

    /// The error for a value that is not what its place takes.
    pub fn expected(self, what: &str) -> Error {
        let found = match self.value() {
            DeValue::String(text) => format!("{text:?}"),
            DeValue::Integer(integer) => integer.to_string(),
            other => format!("this {}", other.type_str()),
        };
        self.error(format!("expected {what}, not {found}"))
    }

    /// The fields of a table that has no other `keys` than these.
    pub fn fields(self, keys: &'static [&'static str]) -> Result<Fields<'a>> {
        match self.value() {
            DeValue::Table(table) => {
                for key in table.keys() {
                    if !keys.contains(&key.get_ref().as_ref()) {
                        let known = keys.join("`, `");
                        let message = format!("unknown field `{key}`, expected one of `{known}`");
                        return Err(
                            Error::new(message).within(position(self.text, key.span().start))
                        );
                    }
                }
            }
            DeValue::Array(values) if values.len() <= keys.len() => {}
            _ => return Err(self.expected("a table")),
        }
        Ok(Fields { table: self, keys })
    }

    fn error(self, message: String) -> Error {
        Error::new(message).within(position(self.text, self.value.span().start))
    }

    fn read_inner<T: FromToml>(self, value: &'a Spanned<DeValue<'a>>) -> Result<T> {
        T::from_toml(Self { value, ..self })
    }
}

/// A table with known keys. A list of its values, in the order of those keys, means the same.
pub(crate) struct Fields<'a> {
    table: Item<'a>,
    keys: &'static [&'static str],
}

impl Fields<'_> {
    pub fn required<T: FromToml>(&self, key: &str) -> Result<T> {
        let missing = || self.table.error(format!("missing field `{key}`"));
        self.optional(key)?.ok_or_else(missing)
    }

    pub fn or_default<T: FromToml + Default>(&self, key: &str) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or_default())
    }

    pub fn optional<T: FromToml>(&self, key: &str) -> Result<Option<T>> {
        let value = match self.table.value() {
            DeValue::Array(values) => {
                let index = self.keys.iter().position(|&known| known == key);
                index.and_then(|index| values.get(index))
            }
            table => table.get(key),
        };
        value.map(|value| self.table.read_inner(value)).transpose()
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl FromToml for $integer {
            fn from_toml(item: Item<'_>) -> Result<Self> {
                let digits = item.value().as_integer();
                let wide = digits.and_then(|digits| {
                    i128::from_str_radix(digits.as_str(), digits.radix()).ok()
                });
                let own = wide.and_then(|wide| Self::try_from(wide).ok());
                own.ok_or_else(|| item.expected(concat!("an integer that fits ", stringify!($integer))))
            }
        }
    )*};
}

integers!(u16, u32, usize, i128);

impl FromToml for f64 {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let number = match item.value() {
            DeValue::Integer(_) => Some(i128::from_toml(item)? as f64),
            DeValue::Float(digits) => {
                // Only `inf` is infinite: too many digits are an error.
                let is_meant =
                    |number: &f64| !number.is_infinite() || digits.as_str().ends_with("inf");
                digits.as_str().parse().ok().filter(is_meant)
            }
            _ => None,
        };
        number.ok_or_else(|| item.expected("a number that fits f64"))
    }
}

impl FromToml for bool {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let value = item.value().as_bool();
        value.ok_or_else(|| item.expected("true or false"))
    }
}

impl FromToml for String {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let text = item.value().as_str().map(str::to_owned);
        text.ok_or_else(|| item.expected("a string"))
    }
}

impl FromToml for PathBuf {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        String::from_toml(item).map(Self::from)
    }
}

/// Takes any value, and keeps nothing of it.
impl FromToml for () {
    fn from_toml(_: Item<'_>) -> Result<Self> {
        Ok(())
    }
}

impl<T: FromToml> FromToml for Vec<T> {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let DeValue::Array(values) = item.value() else {
            return Err(item.expected("a list"));
        };
        let mut list = Self::new();
        for value in values.iter() {
            list.push(item.read_inner(value)?);
        }
        Ok(list)
    }
}

impl<T: FromToml> FromToml for BTreeMap<String, T> {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let DeValue::Table(table) = item.value() else {
            return Err(item.expected("a table"));
        };
        let mut map = Self::new();
        for (key, value) in table {
            map.insert(key.to_string(), item.read_inner(value)?);
        }
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq)]
    struct Point {
        x: u16,
        y: f64,
    }

    impl FromToml for Point {
        fn from_toml(item: Item<'_>) -> Result<Self> {
            let fields = item.fields(&["x", "y"])?;
            Ok(Self {
                x: fields.required("x")?,
                y: fields.or_default("y")?,
            })
        }
    }

    struct File(Point);

    impl FromToml for File {
        fn from_toml(item: Item<'_>) -> Result<Self> {
            item.fields(&["version", "point"])?
                .required("point")
                .map(Self)
        }
    }

    fn point(text: &str) -> Result<Point> {
        parse_versioned(&format!("version = 1\npoint = {text}"), 1).map(|File(point)| point)
    }

    #[test]
    fn every_spelling_of_a_number_and_a_table_is_read() {
        for text in [
            "{ x = 1_024, y = 2 }",
            "{ y = +2.0, x = 0x400 }",
            "[+1024, 2_0e-1]",
        ] {
            assert_eq!(point(text).unwrap(), Point { x: 1024, y: 2.0 }, "{text}");
        }
        assert_eq!(point("{ x = -0 }").unwrap(), Point { x: 0, y: 0.0 });
        assert_eq!(point("[1, -inf]").unwrap().y, f64::NEG_INFINITY);
    }

    #[test]
    fn an_error_names_the_place_and_the_cause() {
        for (text, message) in [
            ("{ y = 1 }", "column 9: missing field `x`"),
            (
                "{ z = 1 }",
                "column 11: unknown field `z`, expected one of `x`, `y`",
            ),
            (
                "{ x = 65536 }",
                "column 15: expected an integer that fits u16, not 65536",
            ),
            (
                "[1, '2']",
                "column 13: expected a number that fits f64, not \"2\"",
            ),
            (
                "[1, 1e999]",
                "column 13: expected a number that fits f64, not this float",
            ),
            ("[1, 2, 3]", "column 9: expected a table, not this array"),
        ] {
            assert_eq!(
                point(text).unwrap_err().to_string(),
                format!("line 2, {message}")
            );
        }
    }
}
