//! Reads the pieces of a statement: words, numbers, strings and lists.

use std::str::FromStr;
use std::sync::Arc;

use crate::extension::{Constant, Setting};
use crate::ir::{Bounds, Guard, Labels, Multiplier, Range, Size};
use crate::{Error, Result, text_file};

/// The unread part of a file. A statement ends with its line, unless a bracket is open.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
    open_brackets: usize,
    /// The terms so far in the current expression.
    pub terms: usize,
    /// The statements so far, with those in loops' bodies.
    pub statements: usize,
    /// Those that a size can name.
    pub ranges: &'a [Arc<Range>],
}

/// Something that can be read at a cursor.
pub(super) trait Syntax: Sized {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self>;
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            rest: text,
            open_brackets: 0,
            terms: 0,
            statements: 0,
            ranges: &[],
        }
    }

    pub fn position(&self) -> String {
        text_file::position(self.text, self.text.len() - self.rest.len())
    }

    pub fn at_end(&self) -> bool {
        self.rest.is_empty() || self.sees('\n')
    }

    /// Passes over empty lines, and says whether anything follows.
    pub fn next_statement(&mut self) -> bool {
        self.skip(0);
        while self.eat('\n') {}
        !self.rest.is_empty()
    }

    pub fn sees(&self, symbol: char) -> bool {
        self.rest.starts_with(symbol)
    }

    pub fn sees_letter(&self) -> bool {
        self.rest.starts_with(char::is_alphabetic)
    }

    /// Whether a formula comes before the end of the list that starts here.
    pub fn sees_ranged_list(&self) -> bool {
        self.rest
            .split(']')
            .next()
            .is_some_and(|list| list.contains('{'))
    }

    /// Moves on by `bytes`, and then past spaces and comments.
    fn skip(&mut self, bytes: usize) {
        let is_space = |c: char| c.is_whitespace() && (c != '\n' || self.open_brackets > 0);
        self.rest = self.rest[bytes..].trim_start_matches(is_space);
        while self.rest.starts_with('#') {
            self.rest = self
                .rest
                .trim_start_matches(|c| c != '\n')
                .trim_start_matches(is_space);
        }
    }

    pub fn eat(&mut self, symbol: char) -> bool {
        let found = self.sees(symbol);
        if found {
            match symbol {
                '(' | '[' | '{' => self.open_brackets += 1,
                ')' | ']' | '}' => self.open_brackets = self.open_brackets.saturating_sub(1),
                _ => {}
            }
            self.skip(symbol.len_utf8());
        }
        found
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        let after = self.rest.strip_prefix(word);
        let found = after.is_some_and(|after| after.starts_with(char::is_whitespace));
        if found {
            self.skip(word.len());
        }
        found
    }

    pub fn expect(&mut self, symbol: char) -> Result<()> {
        if self.eat(symbol) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{symbol}`")))
        }
    }

    pub fn expected(&self, what: &str) -> Error {
        let next_word = self.rest.split_whitespace().next();
        match next_word.filter(|_| !self.at_end()) {
            Some(found) => Error::new(format!("expected {what}, found `{found:.20}`")),
            None => Error::new(format!("expected {what} before the end of the line")),
        }
    }

    /// Reads a word and hands it to `meaning`. If that finds none, the cursor stays at the word.
    pub fn word_as<T>(
        &mut self,
        what: &str,
        meaning: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        let len = self
            .rest
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(self.rest.len());
        let value = if len > 0 {
            meaning(&self.rest[..len])
        } else {
            None
        };
        let value = value.ok_or_else(|| self.expected(what))?;
        self.skip(len);
        Ok(value)
    }

    pub fn read<T: Syntax>(&mut self) -> Result<T> {
        T::read(self)
    }

    pub fn read_after_comma<T: Syntax>(&mut self) -> Result<T> {
        self.expect(',')?;
        self.read()
    }

    /// If `extension::local` is next, reads it and hands both parts to `meaning`.
    pub fn qualified<T>(
        &mut self,
        meaning: impl FnOnce(&str, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        let name = self
            .rest
            .split(|c: char| !c.is_alphanumeric() && !"_.:".contains(c))
            .next();
        let Some((extension, local)) = name.and_then(|name| name.split_once("::")) else {
            return Ok(None);
        };
        let value = meaning(extension, local)?;
        self.skip(extension.len() + "::".len() + local.len());
        Ok(Some(value))
    }

    /// Reads any `(name=value, ...)` and hands it to `meaning`, whose error is placed at its start.
    pub fn with_settings<T>(&mut self, meaning: impl FnOnce(&[Setting]) -> Result<T>) -> Result<T> {
        let start = *self;
        let setting = |cursor: &mut Self| {
            let name = cursor.word_as("a name", Some)?.to_owned();
            cursor.expect('=')?;
            Ok((name, cursor.read()?))
        };
        let settings = if self.eat('(') {
            self.items(')', setting)?
        } else {
            Vec::new()
        };
        meaning(&settings).inspect_err(|_| *self = start)
    }

    /// Reads items with commas between them, and the bracket that closes them.
    pub fn items<T>(
        &mut self,
        close: char,
        item: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(',') && !self.sees(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// Passes over a string, a list, a size, a word or a number, whose type is not known yet.
    pub fn skip_value(&mut self) -> Result<()> {
        let depth = self.open_brackets;
        loop {
            let in_list = self.open_brackets > depth;
            if self.sees('"') {
                self.read::<String>()?;
            } else if self.sees('{') {
                self.read::<Size>()?;
            } else if !self.numeral().is_empty() {
                self.skip(self.numeral().len());
            } else if !(self.eat('[') || (in_list && (self.eat(',') || self.eat(']')))) {
                return Err(self.expected(if in_list { "a value or `]`" } else { "a value" }));
            }
            if self.open_brackets == depth {
                return Ok(());
            }
        }
    }

    /// The text of the number here. A sign belongs to it only at the start or after an exponent's
    /// `e`.
    pub fn numeral(&self) -> &'a str {
        let mut previous = 'e';
        let end = self.rest.find(|c: char| {
            let belongs = c.is_ascii_alphanumeric()
                || c == '.'
                || ("+-".contains(c) && "eE".contains(previous));
            previous = c;
            !belongs
        });
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    fn number<T: FromStr>(&mut self, what: &str) -> Result<T> {
        let numeral = self.numeral();
        let value = numeral.parse().map_err(|_| self.expected(what))?;
        self.skip(numeral.len());
        Ok(value)
    }

    /// Rust's parser rounds a number that is too large to infinity, which here has to be spelled
    /// out.
    fn float<T: FromStr + Copy + Into<f64>>(&mut self, ty: &str) -> Result<T> {
        let start = *self;
        let value: T = self.number("a number")?;
        if value.into().is_infinite() && start.numeral().contains(|c: char| c.is_ascii_digit()) {
            *self = start;
            return Err(self.out_of_range(ty));
        }
        Ok(value)
    }

    /// The error for the number here.
    pub fn out_of_range(&self, ty: &str) -> Error {
        Error::new(format!("{} is outside the range of {ty}", self.numeral()))
    }
}

macro_rules! numbers {
    ($($type:ty: $method:ident($what:literal)),*) => {$(
        impl Syntax for $type {
            fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
                cursor.$method($what)
            }
        }
    )*};
}

numbers!(
    usize: number("a count"),
    isize: number("a stride"),
    i32: number("an i32"),
    i64: number("an i64"),
    i128: number("an integer"),
    f32: float("f32"),
    f64: float("f64")
);

impl Syntax for Constant {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let item = |cursor: &mut Cursor<'_>| match cursor.numeral() {
            _ if cursor.sees('"') => cursor.read().map(Self::Text),
            "true" | "false" => cursor.read().map(Self::Bool),
            numeral if numeral.parse::<i128>().is_ok() => cursor.read().map(Self::Int),
            _ => cursor.read().map(Self::Float),
        };
        if cursor.eat('[') {
            cursor.items(']', item).map(Self::List)
        } else {
            item(cursor)
        }
    }
}

impl<T: Syntax> Syntax for Vec<T> {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor.expect('[')?;
        cursor.items(']', Cursor::read)
    }
}

impl<T: Syntax, const N: usize> Syntax for [T; N] {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let start = *cursor;
        cursor
            .read::<Vec<T>>()?
            .try_into()
            .map_err(|items: Vec<T>| {
                *cursor = start;
                Error::new(format!("expected {N} items, found {}", items.len()))
            })
    }
}

impl Syntax for bool {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor.number("a boolean")
    }
}

/// A number, or a formula in braces.
impl Syntax for Size {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let Some(after_brace) = cursor.rest.strip_prefix('{') else {
            return cursor.read::<i64>().map(Self::from);
        };
        let named = |word: &str| {
            cursor
                .ranges
                .iter()
                .find(|range| range.word() == word)
                .map(Self::of)
        };
        let formula = after_brace.split_once('}').map(|(formula, _)| formula);
        let size = formula.and_then(|formula| Self::parse(formula, &named));
        let (formula, size) = formula
            .zip(size)
            .ok_or_else(|| cursor.expected("a formula over ranges"))?;
        cursor.skip(formula.len() + "{}".len());
        Ok(size)
    }
}

impl Syntax for Guard {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let guards = [Self::None, Self::Hidden, Self::Nan];
        cursor.word_as("`None`, `Hidden` or `Nan`", |word| {
            guards
                .into_iter()
                .find(|guard| format!("{guard:?}") == word)
        })
    }
}

impl Syntax for Labels {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor.expect('[')?;
        if cursor.sees('"') {
            cursor.items(']', Cursor::read).map(Self::Strings)
        } else {
            cursor.items(']', Cursor::read).map(Self::Integers)
        }
    }
}

impl Syntax for Bounds {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor
            .read()
            .map(|[low, high]: [f64; 2]| Self { low, high })
    }
}

impl Syntax for Multiplier {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        cursor
            .read()
            .map(|[mantissa, exponent]: [i32; 2]| Self { mantissa, exponent })
    }
}

/// In double quotes, with Rust's escapes.
impl Syntax for String {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let text = cursor.rest.strip_prefix('"').and_then(unescape);
        let (text, rest) = text.ok_or_else(|| cursor.expected("a string in double quotes"))?;
        cursor.skip(cursor.rest.len() - rest.len());
        Ok(text)
    }
}

/// The text up to the closing quote, and what follows that.
fn unescape(quoted: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    let mut characters = quoted.chars();
    loop {
        text.push(match characters.next()? {
            '"' => return Some((text, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                '0' => '\0',
                'x' => {
                    let (digits, rest) = characters.as_str().split_at_checked(2)?;
                    characters = rest.chars();
                    character(digits).filter(char::is_ascii)?
                }
                '\n' => {
                    characters = characters
                        .as_str()
                        .trim_start_matches([' ', '\t', '\n'])
                        .chars();
                    continue;
                }
                'u' => {
                    let (digits, rest) = characters.as_str().strip_prefix('{')?.split_once('}')?;
                    characters = rest.chars();
                    character(&digits.replace('_', ""))?
                }
                literal @ ('\\' | '"' | '\'') => literal,
                _ => return None,
            },
            '\n' => return None,
            plain => plain,
        });
    }
}

fn character(hexadecimal: &str) -> Option<char> {
    let code = u32::from_str_radix(hexadecimal, 16)
        .ok()
        .filter(|_| !hexadecimal.starts_with('+'));
    char::from_u32(code?)
}
