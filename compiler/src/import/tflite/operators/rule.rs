//! What the importer knows about one operator.

use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::import::tflite::Contents;
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::options::OptionsSchema;
use crate::ir::Value;

#[derive(Clone, Copy)]
pub(in crate::import::tflite) enum ImportOperator {
    /// One output, which is a value.
    One(fn(&mut OperatorContext<'_, '_>) -> Result<Value>),
    /// Any number of outputs, which need not be values.
    Any(fn(&mut OperatorContext<'_, '_>) -> Result<Vec<Contents>>),
}

pub(in crate::import::tflite) struct OperatorRule {
    pub name: &'static str,
    /// Alternatives with `; ` between them, such as `T, I -> T`. `T` is one of `types` throughout,
    /// `I` is `i32` or `i64`, `_` is anything, and `a|b` either. A port that ends in `?` may be
    /// left out, and one that ends in `*` comes any number of times.
    pub signatures: &'static str,
    pub types: &'static str,
    pub options: OptionsSchema,
    pub import: ImportOperator,
}

/// The type of each port, or `None` for one that is left out.
type PortTypes<'a> = &'a [Option<&'static str>];

impl OperatorRule {
    pub fn check_types(&self, inputs: PortTypes<'_>, outputs: PortTypes<'_>) -> Result<()> {
        let signatures = || {
            self.signatures
                .split("; ")
                .filter_map(|signature| signature.split_once("->"))
        };
        let has_count = |side: &str, found: PortTypes<'_>| matches(side, found, &|_, _| true);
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
        let fits = |type_t: &str| {
            let accepts = |pattern: &str, found: &str| {
                pattern.split('|').any(|choice| match choice {
                    "_" => true,
                    "T" => found == type_t,
                    "I" => matches!(found, "i32" | "i64"),
                    name => found == name,
                })
            };
            signatures().any(|(input_side, output_side)| {
                matches(input_side, inputs, &accepts) && matches(output_side, outputs, &accepts)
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

/// Whether the ports fit one side of a signature. `accepts` compares a pattern with a type.
fn matches(side: &str, found: PortTypes<'_>, accepts: &dyn Fn(&str, &str) -> bool) -> bool {
    let patterns: Vec<_> = side
        .split(',')
        .map(str::trim)
        .filter(|pattern| !pattern.is_empty())
        .collect();
    let repeated = patterns.last().filter(|pattern| pattern.ends_with('*'));
    (0..found.len().max(patterns.len())).all(|port| {
        let pattern = patterns.get(port).or(repeated);
        match (pattern, found.get(port).copied().flatten()) {
            (Some(pattern), Some(found)) => accepts(pattern.trim_end_matches(['?', '*']), found),
            (Some(pattern), None) => pattern.ends_with(['?', '*']),
            (None, _) => false,
        }
    })
}
