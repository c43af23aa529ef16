//! Tensor names are any text, and identifiers are not.

use std::collections::HashSet;

use proc_macro2::{Ident, Span};

const MAX_LEN: usize = 48;

/// Reserved in some edition.
const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield";

/// `name` in ASCII snake case. `fallback` stands in for an empty one, and in front of a digit.
pub fn identifier(name: &str, fallback: &str) -> String {
    let mut word = String::new();
    let mut previous = '_';
    for character in name.chars() {
        let starts_word = !previous.is_ascii_alphanumeric()
            || (previous.is_ascii_lowercase() && character.is_ascii_uppercase());
        if character.is_ascii_alphanumeric() {
            word.extend((starts_word && !word.is_empty()).then_some('_'));
            word.push(character.to_ascii_lowercase());
        }
        previous = character;
    }
    word.truncate(word[..word.len().min(MAX_LEN)].trim_end_matches('_').len());
    match word.chars().next() {
        None => fallback.to_owned(),
        Some('0'..='9') => format!("{fallback}_{word}"),
        Some(_) if KEYWORDS.split(' ').any(|keyword| keyword == word) => word + "_",
        Some(_) => word,
    }
}

/// An identifier for each name. A repeat gets a number that no other name has claimed.
pub(super) fn distinct<'a>(names: impl Iterator<Item = &'a str>, fallback: &str) -> Vec<Ident> {
    let words: Vec<_> = names.map(|name| identifier(name, fallback)).collect();
    let mut claimed: HashSet<_> = words.iter().cloned().collect();
    let mut used = HashSet::new();
    let unique = words.iter().enumerate().map(|(position, word)| {
        if used.insert(word) {
            return word.clone();
        }
        let mut numbered =
            (position..).map(|number| format!("{}_{number}", word.trim_end_matches('_')));
        numbered
            .find(|candidate| claimed.insert(candidate.clone()))
            .unwrap_or_default()
    });
    unique
        .map(|word| Ident::new(&word, Span::call_site()))
        .collect()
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
