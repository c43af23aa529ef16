//! Writes indented WGSL. A brace closes in the call that opens it, so the Rust that writes a shader
//! is nested like the shader.

use std::fmt::Display;

/// [`Code::lines`], with the arguments of `format!`.
macro_rules! emit {
    ($code:expr, $($format:tt)*) => {
        $code.lines(&format!($($format)*))
    };
}
pub(crate) use emit;

#[derive(Default)]
pub struct Code {
    text: String,
    /// The number of open blocks.
    depth: usize,
    pub subgroup_passages: Vec<Passage>,
}

/// A part of a shader's text, and what its [variant](crate::variants) with subgroups has instead.
pub struct Passage {
    pub baseline: String,
    pub with_subgroups: String,
}

impl Code {
    /// Appends whole statements or declarations, and indents them anew.
    ///
    /// # Panics
    ///
    /// If the braces in `text` do not balance. Use [`Self::block`] for a body that is computed.
    pub fn lines(&mut self, text: &str) {
        let outer_depth = self.depth;
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let code = without_comment(line);
            if code.starts_with('}') {
                assert!(self.depth > outer_depth, "unbalanced braces in {text:?}");
                self.depth -= 1;
            }
            self.push_line(line);
            if code.ends_with('{') {
                self.depth += 1;
            }
        }
        assert!(self.depth == outer_depth, "unbalanced braces in {text:?}");
    }

    /// Appends a function, a loop, a branch or a scope: `header`, and in braces whatever `body` writes.
    pub fn block(&mut self, header: impl Display, body: impl FnOnce(&mut Self)) {
        self.push_line(format!("{header} {{").trim_start());
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.push_line("}");
    }

    /// Appends what `baseline` writes. `with_subgroups` may use what `subgroups.wgsl` declares, and
    /// call no other function that the baseline lacks.
    pub fn either(
        &mut self,
        baseline: impl FnOnce(&mut Self),
        with_subgroups: impl FnOnce(&mut Self),
    ) {
        let start = self.text.len();
        with_subgroups(self);
        let with_subgroups = self.text.split_off(start);
        baseline(self);
        self.subgroup_passages.push(Passage {
            baseline: self.text[start..].trim_end().to_owned(),
            with_subgroups: with_subgroups.trim_end().to_owned(),
        });
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn push_line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n("    ", self.depth));
        self.text.extend([line, "\n"]);
        let ends_declaration = self.depth == 0 && without_comment(line).ends_with(['}', ';']);
        if ends_declaration {
            self.text.push('\n');
        }
    }
}

/// A line of WGSL up to its `//` comment, if it has one.
pub fn without_comment(line: &str) -> &str {
    let code = line.split_once("//").map_or(line, |(code, _)| code);
    code.trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_and_lines_nest_and_declarations_are_set_apart() {
        let mut code = Code::default();
        code.lines("var<private> sum: u32;");
        code.block("fn f(n: u32)", |code| {
            code.block("for (var i = 0u; i < n; i++)", |code| {
                emit!(
                    code,
                    "// Not a block: {{
                    if i < {} {{

                    sum += i;
                    }} else {{ // Nor this: }}
                    break;
                    }}",
                    4
                );
            });
        });
        let expected = "\
var<private> sum: u32;

fn f(n: u32) {
    for (var i = 0u; i < n; i++) {
        // Not a block: {
        if i < 4 {
            sum += i;
        } else { // Nor this: }
            break;
        }
    }
}

";
        assert_eq!(code.text(), expected);
    }

    #[test]
    #[should_panic(expected = "unbalanced braces")]
    fn lines_cannot_leave_a_block_open() {
        Code::default().lines("fn f() {");
    }

    #[test]
    #[should_panic(expected = "unbalanced braces")]
    fn lines_cannot_close_the_block_around_them() {
        Code::default().block("if true", |code| code.lines("} else {"));
    }
}
