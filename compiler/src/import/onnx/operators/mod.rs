//! The supported operators. Each kind has a folder with a table of its rules.

mod classical;
mod control;
mod elementwise;
mod images;
mod movement;
mod noise;
mod products;
mod quantization;
mod reductions;
mod selection;
mod signals;
#[cfg(test)]
mod testing;
mod transformers;

pub(super) use classical::strings;
pub(super) use quantization::quantized::Encoding;

use super::Binding;
use super::context::NodeContext;
use super::layout::OnnxTensor;
use super::schema::NodeProto;
use crate::Result;

#[derive(Clone, Copy)]
pub(super) enum ImportNode {
    One(fn(&mut NodeContext<'_, '_>) -> Result<OnnxTensor>),
    /// Any number of outputs, which may be empty.
    Any(fn(&mut NodeContext<'_, '_>) -> Result<Vec<Binding>>),
    /// Like `Any`, and its inputs may be sequences.
    Sequences(fn(&mut NodeContext<'_, '_>) -> Result<Vec<Binding>>),
}

pub(super) struct NodeRule {
    code: &'static str,
    /// The types that its first input may have.
    pub types: &'static str,
    pub import: ImportNode,
    /// Whether its inputs may have ranges.
    pub carries_ranges: bool,
}

const fn rule(code: &'static str, types: &'static str, import: ImportNode) -> NodeRule {
    NodeRule {
        code,
        types,
        import,
        carries_ranges: true,
    }
}

/// The rule of an operator that needs fixed shapes.
const fn fixed(code: &'static str, types: &'static str, import: ImportNode) -> NodeRule {
    NodeRule {
        carries_ranges: false,
        ..rule(code, types, import)
    }
}

const FLOAT: &str = "f32";
const REAL: &str = "f32 f64";
const BOOL: &str = "bool";
const BYTES: &str = "i8 u8";
const WIDE: &str = "f32 f64 i32 i64";
const INTEGERS: &str = "i8 u8 i16 i32 i64";
const NUMBERS: &str = "f32 f64 i8 u8 i16 i32 i64";
const ANY: &str = "f32 f64 i8 u8 i16 i32 i64 bool";

/// Each table is in the order of its codes.
const TABLES: &[&[NodeRule]] = &[
    classical::RULES,
    control::RULES,
    elementwise::RULES,
    images::RULES,
    movement::RULES,
    noise::RULES,
    products::RULES,
    quantization::RULES,
    reductions::RULES,
    signals::RULES,
    selection::RULES,
    transformers::RULES,
];

pub(super) fn find(node: &NodeProto) -> Option<&'static NodeRule> {
    let code = node.code();
    TABLES.iter().find_map(|table| {
        let position = table.binary_search_by_key(&code.as_str(), |rule| rule.code);
        Some(&table[position.ok()?])
    })
}

#[cfg(test)]
mod tests {
    use super::TABLES;

    #[test]
    fn the_rules_are_in_order() {
        for table in TABLES {
            assert!(table.is_sorted_by(|a, b| a.code < b.code));
        }
    }

    #[test]
    fn the_docs_list_exactly_these_operators_and_types() {
        let docs = include_str!("../../../../../docs/onnx.md");
        let rows = docs
            .lines()
            .skip_while(|line| !line.starts_with("| Domain | First input"))
            .skip(2);
        let mut listed = Vec::new();
        for row in rows.take_while(|line| !line.is_empty()) {
            let cells: Vec<_> = row.split('|').map(str::trim).collect();
            for operator in cells[3].split(", ") {
                let code = format!("{}::{operator}", cells[1]).replace('`', "");
                listed.push((code.trim_start_matches("::").to_owned(), cells[2]));
            }
        }
        listed.sort_unstable();
        let rules = TABLES.iter().copied().flatten();
        let mut rules = Vec::from_iter(rules.map(|rule| (rule.code.to_owned(), rule.types)));
        rules.sort_unstable();
        assert_eq!(listed, rules);
        assert!(rules.is_sorted_by(|a, b| a.0 < b.0), "one has two rules");
    }
}
