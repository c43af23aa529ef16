//! Turns the names in a model, which can be any text, into Rust identifiers.

use std::collections::HashSet;

use proc_macro2::{Ident, Span};

const MAX_LEN: usize = 48;

/// Reserved in some edition.
const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield";

/// `name` in ASCII snake case. `fallback` replaces an empty name, and goes before a leading digit.
pub fn identifier(name: &str, fallback: &str) -> String {
    let mut snake = snake_case(name);
    snake.truncate(MAX_LEN);
    let snake = snake.trim_end_matches('_');
    if snake.is_empty() {
        fallback.to_owned()
    } else if snake.starts_with(|first: char| first.is_ascii_digit()) {
        format!("{fallback}_{snake}")
    } else if KEYWORDS.split(' ').any(|keyword| keyword == snake) {
        format!("{snake}_")
    } else {
        snake.to_owned()
    }
}

/// Keeps the ASCII letters and digits. Anything else separates words, as does `camelCase`.
fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    let mut previous = '_';
    for character in name.chars() {
        if character.is_ascii_alphanumeric() {
            let starts_word = !previous.is_ascii_alphanumeric()
                || (previous.is_ascii_lowercase() && character.is_ascii_uppercase());
            if starts_word && !snake.is_empty() {
                snake.push('_');
            }
            snake.push(character.to_ascii_lowercase());
        }
        previous = character;
    }
    snake
}

/// A distinct identifier for each name. A repeat ends in its position, or in the next number that
/// gives no other name's identifier.
pub(super) fn distinct<'a>(names: impl Iterator<Item = &'a str>, fallback: &str) -> Vec<Ident> {
    let preferred: Vec<_> = names.map(|name| identifier(name, fallback)).collect();
    let mut reserved: HashSet<_> = preferred.iter().cloned().collect();
    let mut seen = HashSet::new();
    let mut idents = Vec::new();
    for (position, word) in preferred.iter().enumerate() {
        let mut unique = word.clone();
        if !seen.insert(word) {
            let mut number = position;
            while !reserved.insert(unique.clone()) {
                unique = format!("{}_{number}", word.trim_end_matches('_'));
                number += 1;
            }
        }
        idents.push(Ident::new(&unique, Span::call_site()));
    }
    idents
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_names_become_distinct_identifiers() {
        let names = [
            "",
            "",
            "a/b:0",
            "a_b_0",
            "type",
            "Self",
            "type",
            "7up",
            "StatefulPartitionedCall:1",
            "é\n\"",
            "input_1",
        ];
        let identifiers: Vec<_> = super::distinct(names.into_iter(), "input")
            .iter()
            .map(ToString::to_string)
            .collect();
        let expected = "input input_2 a_b_0 a_b_0_3 type_ self_ type_6 input_7up stateful_partitioned_call_1 input_9 input_1";
        assert_eq!(identifiers.join(" "), expected);
    }
}
