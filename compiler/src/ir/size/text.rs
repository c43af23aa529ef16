//! Sizes as text. What is printed is also Rust, since no dividend is negative.

use std::fmt::{self, Write};

use super::{Atom, Size};
use crate::ir::Range;

/// Of a text to read. It also bounds the depth of its brackets.
const MAX_TEXT_BYTES: usize = 1024;

impl Size {
    /// The most [complex](Self::complexity) size that a file can ask for.
    pub const MAX_COMPLEXITY: usize = 64;

    /// Whether arithmetic on it is quick, and far from saturating.
    pub fn is_moderate(&self) -> bool {
        let [low, high] = self.bounds();
        self.complexity() <= Self::MAX_COMPLEXITY && low > -1 << 40 && high < 1 << 40
    }

    /// `name` spells a range.
    pub fn spelled(&self, name: &dyn Fn(&Range) -> String) -> String {
        let mut terms = self.terms();
        // Text order is by range, with what is subtracted last.
        terms.sort_by_key(|term| (term.factors.is_empty(), term.factors.clone()));
        terms.sort_by_key(|term| term.coefficient < 0);
        if let [first, ..] = &terms[..]
            && let [Atom::Steps(range)] = &first.factors[..]
            && *self == Self::of(range)
        {
            return name(range);
        }
        let mut text = String::new();
        for term in &terms {
            text += match (text.is_empty(), term.coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let mut factors = Vec::new();
            if term.coefficient.unsigned_abs() != 1 || term.factors.is_empty() {
                factors.push(term.coefficient.unsigned_abs().to_string());
            }
            let is_alone = term.coefficient == 1 && term.factors.len() == 1;
            for atom in term.factors.iter().rev() {
                factors.push(atom.spelled(name, is_alone));
            }
            text += &factors.join(" * ");
        }
        if text.is_empty() {
            "0".to_owned()
        } else {
            text
        }
    }

    /// Reads sums, products, quotients by numbers, `min` and `max`, as this crate and as PyTorch
    /// write them. `named` gives the size for a name.
    pub fn parse(text: &str, named: &dyn Fn(&str) -> Option<Self>) -> Option<Self> {
        if text.len() > MAX_TEXT_BYTES {
            return None;
        }
        let mut reader = Reader { rest: text, named };
        reader.sum().filter(|_| reader.rest.trim().is_empty())
    }
}

impl Atom {
    fn spelled(&self, name: &dyn Fn(&Range) -> String, is_alone: bool) -> String {
        let quotient = match self {
            Self::Steps(range) if range.step == 1 => return name(range),
            Self::Min(a, b) => return format!("min({}, {})", a.spelled(name), b.spelled(name)),
            Self::Max(a, b) => return format!("max({}, {})", a.spelled(name), b.spelled(name)),
            Self::Steps(range) => format!("{} / {}", name(range), range.step),
            Self::Quotient(dividend, divisor) if dividend.terms().len() == 1 => {
                format!("{} / {divisor}", dividend.spelled(name))
            }
            Self::Quotient(dividend, divisor) => {
                format!("({}) / {divisor}", dividend.spelled(name))
            }
        };
        if is_alone {
            quotient
        } else {
            format!("({quotient})")
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(&Range::word))
    }
}

/// As the text form has it: in braces, unless it is a number.
impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(number) = self.fixed() {
            return number.fmt(f);
        }
        write!(f, "{{{self}")?;
        f.write_char('}')
    }
}

struct Reader<'a> {
    rest: &'a str,
    named: &'a dyn Fn(&str) -> Option<Size>,
}

impl Reader<'_> {
    fn eat(&mut self, symbol: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(symbol);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn sum(&mut self) -> Option<Size> {
        let mut sum = if self.eat("-") {
            self.product()? * -1
        } else {
            self.product()?
        };
        while sum.is_moderate() {
            if self.eat("+") {
                sum = sum + self.product()?;
            } else if self.eat("-") {
                sum = sum - self.product()?;
            } else {
                return Some(sum);
            }
        }
        None
    }

    fn product(&mut self) -> Option<Size> {
        let mut product = self.factor()?;
        while product.is_moderate() {
            if self.eat("*") {
                product = product * self.factor()?;
            } else if self.eat("//") || self.eat("/") {
                let divisor = self.factor()?.fixed().filter(|&divisor| divisor > 0)?;
                product = product.div_floor(divisor);
            } else {
                return Some(product);
            }
        }
        None
    }

    fn factor(&mut self) -> Option<Size> {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let word;
        (word, self.rest) = text.split_at(end.unwrap_or(text.len()));
        if !self.eat("(") {
            return word
                .parse::<i64>()
                .ok()
                .map(Size::from)
                .or_else(|| (self.named)(word));
        }
        let first = self.sum()?;
        let value = match word {
            "" | "floor" => first,
            "min" | "Min" if self.eat(",") => first.least(&self.sum()?),
            "max" | "Max" if self.eat(",") => first.most(&self.sum()?),
            _ => return None,
        };
        self.eat(")").then_some(value)
    }
}
