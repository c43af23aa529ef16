//! Random graphs of nested loops, branches and updates, in the text form.
//!
//! Any value may be carried, passed through, swapped or read again later, which is what decides
//! whether a step can work in place. All are vectors of small integers, so results are exact.

use std::fmt::Write;

use fastrand::Rng;

const LEN: usize = 8;
const VECTOR: &str = "i32[8]";
const MAX_DEPTH: usize = 2;

/// A graph with two inputs of eight `i32`, and three states. Some fail on some inputs.
pub fn random_control(seed: u64) -> String {
    let mut writer = Writer {
        rng: Rng::with_seed(seed),
        text: "nnb 1\n".to_owned(),
        labels: 0,
        may_fail: seed.is_multiple_of(3),
    };
    let mut values = writer.inputs(2);
    for state in 0..3 {
        let first = format!("state values={:?}", [state; LEN]);
        values.push(writer.define(VECTOR, &first));
    }
    writer.statements(&mut values, 0);
    writer.end_with("store", &values, 3);
    writer.end_with("output", &values, 2);
    writer.text
}

struct Writer {
    rng: Rng,
    text: String,
    labels: usize,
    may_fail: bool,
}

impl Writer {
    fn line(&mut self, line: &str) {
        writeln!(self.text, "{line}").unwrap();
    }

    fn define_all(&mut self, types: &[&str], definition: &str) -> Vec<String> {
        let mut labels = Vec::new();
        let mut results = Vec::new();
        for ty in types {
            self.labels += 1;
            labels.push(format!("%v{}", self.labels));
            results.push(format!("%v{}: {ty}", self.labels));
        }
        self.line(&format!("{} = {definition}", results.join(", ")));
        labels
    }

    fn define(&mut self, ty: &str, definition: &str) -> String {
        self.define_all(&[ty], definition).remove(0)
    }

    fn inputs(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.define(VECTOR, "input")).collect()
    }

    /// Favours the latest, so that most values are read.
    fn pick(&mut self, values: &[String]) -> String {
        let first = self.rng.usize(..values.len());
        values[self.rng.usize(first..values.len())].clone()
    }

    fn operands(&mut self, values: &[String], count: usize) -> String {
        let picked: Vec<_> = (0..count).map(|_| self.pick(values)).collect();
        picked.join(", ")
    }

    fn end_with(&mut self, keyword: &str, values: &[String], count: usize) {
        for _ in 0..count {
            let value = self.pick(values);
            self.line(&format!("{keyword} {value}"));
        }
    }

    /// Some consecutive elements of some value.
    fn part(&mut self, values: &[String], len: usize) -> String {
        let whole = self.pick(values);
        let offset = self.rng.usize(..=LEN - len);
        let view = format!("view {whole} strides=[1] offset={offset}");
        self.define(&format!("i32[{len}]"), &view)
    }

    /// A function of some element.
    fn scalar(&mut self, values: &[String], element: &str, expression: &str) -> String {
        let part = self.part(values, 1);
        let map = format!("map {part} {{ {expression} }}");
        self.define(&format!("{element}[1]"), &map)
    }

    fn statements(&mut self, values: &mut Vec<String>, depth: usize) {
        for _ in 0..self.rng.usize(1..=6 - 2 * depth) {
            let kinds = if depth < MAX_DEPTH { 9 } else { 6 };
            let results = match self.rng.usize(..kinds) {
                6 => self.counted_loop(values, depth + 1),
                7 => self.while_loop(values, depth + 1),
                8 => self.branch(values, depth + 1),
                kind => {
                    let definition = self.plain_step(values, kind);
                    vec![self.define(VECTOR, &definition)]
                }
            };
            values.extend(results);
        }
    }

    fn plain_step(&mut self, values: &[String], kind: usize) -> String {
        let first = self.pick(values);
        match kind {
            0 => format!("view {first} strides=[-1] offset={}", LEN - 1),
            1 => format!(
                "concat {}, {} axis=0",
                self.part(values, 5),
                self.part(values, 3)
            ),
            2 | 3 => {
                let part = self.part(values, kind);
                let index = self.scalar(values, "i32", "and(x0, 7)");
                format!("update_slice {first}, {part}, {index} axis=0")
            }
            4 if self.may_fail => {
                let index = self.scalar(values, "i32", "and(x0, 7) - 1");
                let checked = self.define("i32[1]", &format!("check {index}"));
                format!("map {first}, {checked} {{ x0 + x1 }}")
            }
            _ => format!(
                "map {first}, {} {{ and(3 * x0 - x1 + 1, 1023) }}",
                self.pick(values)
            ),
        }
    }

    /// It carries two values, scans one in halves, reads one, and stacks halves.
    fn counted_loop(&mut self, values: &[String], depth: usize) -> Vec<String> {
        let operands = self.operands(values, 4);
        let is_reversed = self.rng.bool();
        let header = format!("loop {operands} count=2 carried=2 scanned=1 reversed={is_reversed}");
        let results = self.define_all(&[VECTOR; 3], &header);
        let mut inner = self.inputs(2);
        let half = self.define("i32[4]", "input");
        inner.extend(self.inputs(1));
        inner.push(self.define(VECTOR, &format!("concat {half}, {half} axis=0")));
        self.statements(&mut inner, depth);
        let stacked = self.part(&inner, LEN / 2);
        self.end_with("output", &inner, 2);
        self.line(&format!("output {stacked}\nend"));
        results
    }

    /// It counts down from at most 3, carries two values and reads one.
    fn while_loop(&mut self, values: &[String], depth: usize) -> Vec<String> {
        let count = self.scalar(values, "i32", "and(x0, 3)");
        let starts = self.define("u8[1]", &format!("map {count} {{ less(0, x0) }}"));
        let header = format!("while {starts}, {count}, {}", self.operands(values, 3));
        let mut results = self.define_all(&["i32[1]", VECTOR, VECTOR], &header);
        let count = self.define("i32[1]", "input");
        let mut inner = self.inputs(3);
        let left = self.define("i32[1]", &format!("map {count} {{ x0 - 1 }}"));
        let goes_on = self.define("u8[1]", &format!("map {left} {{ less(0, x0) }}"));
        self.statements(&mut inner, depth);
        self.line(&format!("output {goes_on}\noutput {left}"));
        self.end_with("output", &inner, 2);
        self.line("end");
        results.split_off(1)
    }

    fn branch(&mut self, values: &[String], depth: usize) -> Vec<String> {
        let condition = self.scalar(values, "u8", "and(x0, 1)");
        let header = format!("if {condition}, {}", self.operands(values, 3));
        let results = self.define_all(&[VECTOR; 2], &header);
        for end in ["else", "end"] {
            let mut inner = self.inputs(3);
            self.statements(&mut inner, depth);
            self.end_with("output", &inner, 2);
            self.line(end);
        }
        results
    }
}
