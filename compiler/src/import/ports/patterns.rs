//! Names in which each `*` stands for any text.

/// What each `*` of the pattern stands for in `name`, if that matches. Each but the last takes as
/// little as it can.
pub(super) fn captures<'n>(pattern: &str, name: &'n str) -> Option<Vec<&'n str>> {
    let mut pieces = pattern.split('*');
    let mut rest = name.strip_prefix(pieces.next()?)?;
    let Some(last) = pieces.next_back() else {
        return rest.is_empty().then(Vec::new);
    };
    rest = rest.strip_suffix(last)?;
    let mut captured = Vec::new();
    for piece in pieces {
        let (before, after) = rest.split_once(piece)?;
        captured.push(before);
        rest = after;
    }
    captured.push(rest);
    Some(captured)
}

/// The pattern with a text in the place of each `*`, if it has as many of those.
pub(super) fn filled(pattern: &str, texts: &[&str]) -> Option<String> {
    let mut pieces = pattern.split('*');
    let mut name = pieces.next()?.to_owned();
    for text in texts {
        name += text;
        name += pieces.next()?;
    }
    pieces.next().is_none().then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_carry_their_texts_from_one_pattern_to_another() {
        let texts = captures("past.*.*_in", "past.12.key_in").unwrap();
        assert_eq!(filled("present/*/*", &texts).unwrap(), "present/12/key");
        assert_eq!(filled("present.*", &texts), None);
        assert_eq!(filled("*.*.*", &texts), None);
    }

    #[test]
    fn the_ends_of_a_pattern_do_not_overlap() {
        assert_eq!(captures("ab*ba", "aba"), None);
        assert_eq!(captures("ab*ba", "abba"), Some(vec![""]));
        assert_eq!(captures("h", "hn"), None);
    }
}
