//! What the importer knows about one operator.

use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::import::tflite::Held;
use crate::import::tflite::layer::Layer;
use crate::ir::Value;

#[derive(Clone, Copy)]
pub(in crate::import::tflite) enum Import {
    One(fn(&mut Layer<'_, '_>) -> Result<Value>),
    /// Any number of outputs, which need not be values.
    Any(fn(&mut Layer<'_, '_>) -> Result<Vec<Held>>),
}

pub(in crate::import::tflite) struct Rule {
    pub name: &'static str,
    /// Alternatives with `; ` between them, such as `T, I -> T`. `T` is one of `types` throughout,
    /// `I` is `i32` or `i64`, `_` is anything, and `a|b` either. A port that ends in `?` may be left
    /// out, and one that ends in `*` comes any number of times.
    pub signatures: &'static str,
    pub types: &'static str,
    /// Its member of the `BuiltinOptions` union, and how many fields of that are accounted for.
    pub options: (u8, usize),
    pub import: Import,
}

/// The type of each port, or `None` for one that is left out.
type Ports<'a> = &'a [Option<&'static str>];

impl Rule {
    pub fn check_types(&self, inputs: Ports<'_>, outputs: Ports<'_>) -> Result<()> {
        let signatures = || {
            self.signatures
                .split("; ")
                .filter_map(|signature| signature.split_once("->"))
        };
        let has_count = |side: &str, found: Ports<'_>| matches(side, found, &|_, _| true);
        ensure!(
            signatures().any(|(side, _)| has_count(side, inputs)),
            "it cannot have {} inputs",
            inputs.iter().flatten().count()
        );
        ensure!(
            signatures().any(|(_, side)| has_count(side, outputs)),
            "it cannot have {} outputs",
            outputs.len()
        );
        let fits = |chosen: &str| {
            let accepts = |pattern: &str, found: &str| {
                pattern.split('|').any(|it| {
                    it == "_"
                        || found == if it == "T" { chosen } else { it }
                        || (it == "I" && matches!(found, "i32" | "i64"))
                })
            };
            signatures().any(|(first, second)| {
                matches(first, inputs, &accepts) && matches(second, outputs, &accepts)
            })
        };
        let types = if self.signatures.contains('T') {
            format!(", where T is one of {}", self.types)
        } else {
            String::new()
        };
        ensure_supported!(
            self.types.split(' ').any(fits),
            "implemented only for ({}){types}",
            self.signatures.replace("; ", "), (")
        );
        Ok(())
    }
}

fn matches(side: &str, found: Ports<'_>, accepts: &dyn Fn(&str, &str) -> bool) -> bool {
    let patterns: Vec<_> = side
        .split(',')
        .map(str::trim)
        .filter(|pattern| !pattern.is_empty())
        .collect();
    let repeated = patterns.last().filter(|pattern| pattern.ends_with('*'));
    (0..found.len().max(patterns.len())).all(|port| {
        match (
            patterns.get(port).or(repeated),
            found.get(port).copied().flatten(),
        ) {
            (Some(pattern), Some(found)) => accepts(pattern.trim_end_matches(['?', '*']), found),
            (Some(pattern), None) => pattern.ends_with(['?', '*']),
            (None, _) => false,
        }
    })
}
