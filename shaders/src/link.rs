//! Adds to a shader the functions that it calls. WGSL has no imports.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::writer::{Code, without_comment};

const SOURCE: &str = concat!(
    include_str!("library.wgsl"),
    include_str!("exact.wgsl"),
    include_str!("wide.wgsl")
);

/// The functions that any shader may call.
pub static LIBRARY: LazyLock<Vec<Function>> = LazyLock::new(|| parse_functions(SOURCE));

pub struct Function {
    name: String,
    /// Its definition, with the `///` comment above it.
    text: String,
}

/// The functions in nnbake's own WGSL, which has no other declarations. Each starts on a new line.
pub fn parse_functions(wgsl: &str) -> Vec<Function> {
    let mut functions: Vec<Function> = Vec::new();
    let mut comment = String::new();
    let mut depth = 0;
    for line in wgsl.lines().map(str::trim) {
        let code = without_comment(line);
        if depth == 0 {
            if let Some(declaration) = code.strip_prefix("fn ") {
                let (name, _) = declaration.split_once('(').expect("it has parameters");
                functions.push(Function {
                    name: name.to_owned(),
                    text: std::mem::take(&mut comment),
                });
            } else if code.is_empty() {
                if let Some(words) = line.strip_prefix("///") {
                    comment.extend(["//", words, "\n"]);
                }
                continue;
            }
        }
        let function = functions.last_mut().expect("only functions are declared");
        function.text.extend([line, "\n"]);
        depth += code.matches('{').count();
        depth -= code.matches('}').count();
    }
    functions
}

/// Each name that comes right before a `(`, outside of comments.
pub fn called_names(wgsl: &str) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for code in wgsl.lines().map(without_comment) {
        for (parenthesis, _) in code.match_indices('(') {
            let before = &code[..parenthesis];
            let start = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            if start.len() < before.len() {
                names.insert(&before[start.len()..]);
            }
        }
    }
    names
}

/// Appends those of the `available` functions that `code` calls, directly or not.
pub fn link<'a>(code: &mut Code, available: impl IntoIterator<Item = &'a Function>) {
    let mut unused: Vec<_> = available.into_iter().collect();
    let mut scanned = 0;
    while scanned < code.text().len() {
        let called = called_names(&code.text()[scanned..]);
        let is_called = |function: &mut &Function| called.contains(function.name.as_str());
        let needed: Vec<_> = unused.extract_if(.., is_called).collect();
        scanned = code.text().len();
        for function in needed {
            code.lines(&function.text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTIONS: &str = "// About the file.
        /// About `outer`.

        fn outer() -> u32 {
            let a = inner();

            return a + inner();
        }
        fn inner() -> u32 { return 1; }
        fn power() -> u32 { return 2; }";

    fn linked(wgsl: &str) -> String {
        let mut code = Code::default();
        code.lines(wgsl);
        let own = code.text().len();
        link(&mut code, &parse_functions(FUNCTIONS));
        code.text()[own..].to_owned()
    }

    #[test]
    fn a_function_comes_once_and_whole_wherever_the_blank_lines_are() {
        let expected = "\
// About `outer`.
fn outer() -> u32 {
    let a = inner();
    return a + inner();
}

fn inner() -> u32 { return 1; }

";
        assert_eq!(linked("fn main() { _ = outer() + outer(); }"), expected);
    }

    /// An extension may give a port the name of a function in the library.
    #[test]
    fn only_a_call_links_a_function() {
        assert_eq!(
            linked("fn main() { power[0] = my_inner(); } // outer()"),
            ""
        );
    }

    #[test]
    fn the_library_is_valid_wgsl_and_its_functions_are_those_that_naga_finds() {
        let texts: String = LIBRARY.iter().map(|function| &*function.text).collect();
        for wgsl in [SOURCE, &texts] {
            let module = naga::front::wgsl::parse_str(wgsl).unwrap();
            let found = module.functions.iter();
            let found: BTreeSet<_> = found.filter_map(|(_, f)| f.name.as_ref()).collect();
            assert_eq!(found, LIBRARY.iter().map(|f| &f.name).collect());
        }
    }
}
