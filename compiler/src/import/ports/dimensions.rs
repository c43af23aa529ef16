//! The option `dimensions`: from the names in the inputs' shapes to their sizes.

use std::sync::Arc;

use crate::error::ensure;
use crate::ir::{Range, Size};
use crate::{Error, Result};

pub(in crate::import) struct Dimensions {
    named: Vec<(String, Size)>,
    pub ranges: Vec<Arc<Range>>,
}

impl Dimensions {
    /// `grows` says whether states grow along a dimension, which then starts at 0.
    pub fn new(option: &[(String, String)], grows: &dyn Fn(&str) -> bool) -> Result<Self> {
        let mut named: Vec<(String, Size)> = Vec::new();
        let mut ranges = Vec::new();
        for (name, text) in option {
            let in_option = |error: Error| error.within(format_args!("`dimensions`: {name:?}"));
            if named.iter().any(|(earlier, _)| earlier == name) {
                return Err(in_option(Error::new("it is given twice")));
            }
            let size = match text.trim().parse::<u32>() {
                Ok(number) => Size::from(number as usize),
                Err(_) => {
                    let range = range(name, ranges.len(), text, grows(name)).map_err(in_option)?;
                    ranges.push(Arc::new(range));
                    Size::of(&ranges[ranges.len() - 1])
                }
            };
            named.push((name.clone(), size));
        }
        Ok(Self { named, ranges })
    }

    /// The size of a number, a name or a formula over names, such as `past + tokens`.
    pub fn size(&self, extent: &str) -> Option<Size> {
        let named = |wanted: &str| {
            let (_, size) = self.named.iter().find(|(name, _)| name == wanted)?;
            Some(size.clone())
        };
        named(extent).or_else(|| Size::parse(extent, &named))
    }

    /// The sizes of the option `input_shapes`.
    pub fn shapes(&self, extents: &[Vec<String>]) -> Result<Vec<Vec<Size>>> {
        self.check_used(extents)?;
        let size = |extent: &String| {
            self.size(extent).ok_or_else(|| {
                let option = suggested(&[], extents, &|_| false);
                Error::new(format!("`input_shapes` has {extent:?}, which has no size"))
                    .help(format!("add the option `{option}`, with your own sizes"))
            })
        };
        extents
            .iter()
            .map(|shape| shape.iter().map(size).collect())
            .collect()
    }

    /// Refuses a name that none of the inputs' `extents` mentions.
    pub fn check_used(&self, extents: &[Vec<String>]) -> Result<()> {
        let is_used = |name: &String| {
            let mentions = |extent: &String| {
                let mut words = extent.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                extent == name || words.any(|word| word == name)
            };
            extents.iter().flatten().any(mentions)
        };
        let Some((name, _)) = self.named.iter().find(|(name, _)| !is_used(name)) else {
            return Ok(());
        };
        let error = Error::new(format!("`dimensions`: no input has the dimension {name:?}"));
        let names = open_names(extents.iter().flatten());
        Err(error.help(if names.is_empty() {
            format!("name it in the inputs' shapes, as in `input_shapes = [[1, {name:?}]]`")
        } else {
            format!("the inputs have {names:?}")
        }))
    }
}

/// The first few distinct extents that are no numbers.
fn open_names<'a>(extents: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut names = Vec::new();
    for extent in extents.filter(|extent| extent.parse::<usize>().is_err()) {
        if names.len() < Range::MAX_COUNT && !names.contains(&extent.as_str()) {
            names.push(extent);
        }
    }
    names
}

/// An option `dimensions` that gives a size to each of these extents.
pub(in crate::import) fn suggested(
    option: &[(String, String)],
    extents: &[Vec<String>],
    is_batch: &dyn Fn(&str) -> bool,
) -> String {
    let mut entries = option.to_vec();
    let mut names = open_names(extents.iter().flatten());
    // A formula needs no entry if its names have one.
    names.sort_by_key(|name| name.contains(['+', '-', '*', '/']));
    for name in names {
        let is_given = |word: &str| {
            entries
                .iter()
                .any(|(given, _)| given == word)
                .then_some(Size::ONE)
        };
        if is_given(name)
            .or_else(|| Size::parse(name, &is_given))
            .is_none()
        {
            let sizes = match name {
                _ if is_batch(name) => "1",
                _ if name.starts_with("past") => "0..=256",
                _ => "1..=256",
            };
            entries.push((name.to_owned(), sizes.to_owned()));
        }
    }
    let entry = |(name, sizes): &(String, String)| match sizes.split_once('/') {
        Some((range, step)) => format!("{name:?}: ({range}).step_by({step})"),
        None => format!("{name:?}: {sizes}"),
    };
    format!(
        "dimensions = {{ {} }}",
        Vec::from_iter(entries.iter().map(entry)).join(", ")
    )
}

fn range(name: &str, index: usize, text: &str, grows: bool) -> Result<Range> {
    let Some([mut least, end, step]) = bounds_and_step(text) else {
        return Err(Error::new(format!(
            "expected a size such as 8, 1..=256 or 32..=640/32, found {text:?}"
        )));
    };
    ensure!(step > 0, "its step is 0");
    ensure!(least <= end, "its range is empty");
    if grows {
        ensure!(
            step == 1,
            "a state grows along it, so it cannot have a step"
        );
        least = 0;
    }
    let range = Range {
        index,
        name: name.to_owned(),
        least,
        greatest: end - (end - least) % step,
        step,
        is_measured: false,
    };
    range.check()?;
    Ok(range)
}

/// The least size, the last that may be reached, and the step.
fn bounds_and_step(text: &str) -> Option<[usize; 3]> {
    let number = |text: &str| text.trim().parse::<usize>().ok();
    let (bounds, step) = text.split_once('/').unwrap_or((text, "1"));
    let (least, end) = bounds.split_once("..")?;
    let end = match end.strip_prefix('=') {
        Some(end) => number(end)?,
        None => number(end)?.checked_sub(1)?,
    };
    Some([number(least)?, end, number(step)?])
}
