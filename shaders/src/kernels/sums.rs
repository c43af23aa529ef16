//! Keeps a long float sum from drifting. Each addition rounds at the size of the sum so far, so one
//! invocation adds its terms up in blocks, and those in blocks again if they are many.
//!
//! Compensated summation would need fewer variables, but a GPU's compiler may optimize it away.

use std::fmt::Write;

/// The terms in a block of products, which drift by 3e-5 at worst. Shorter blocks would slow the inner loop.
const PRODUCT_BLOCK: usize = 512;

/// The terms in a block of elements. A normalization subtracts their mean, so it needs nearly every bit.
const ELEMENT_BLOCK: usize = 16;

/// The statements around a loop that adds to some variables. They are empty if the sums are short.
pub struct BlockedSums {
    variables: Vec<String>,
    /// The variables' type in WGSL.
    ty: &'static str,
    /// For each level of blocks, the iterations of the loop after which a block is full.
    periods: Vec<usize>,
}

impl BlockedSums {
    /// For a loop that adds up to `terms` products to each variable, `terms_per_iteration` at a time.
    pub fn of_products(
        variables: Vec<String>,
        ty: &'static str,
        terms: usize,
        terms_per_iteration: usize,
    ) -> Self {
        Self::new(
            variables,
            ty,
            terms,
            PRODUCT_BLOCK,
            PRODUCT_BLOCK.div_ceil(terms_per_iteration),
        )
    }

    /// For a loop that adds up to `terms` elements to a variable, one at a time.
    pub fn of_elements(variable: &str, ty: &'static str, terms: usize) -> Self {
        Self::new(
            vec![variable.to_owned()],
            ty,
            terms,
            ELEMENT_BLOCK,
            ELEMENT_BLOCK,
        )
    }

    /// Each level has `block` blocks of the one below, and the last level up to twice as many.
    fn new(
        variables: Vec<String>,
        ty: &'static str,
        terms: usize,
        block: usize,
        first_period: usize,
    ) -> Self {
        let mut periods = Vec::new();
        let mut period = first_period;
        let mut outermost_terms = terms;
        while outermost_terms > 2 * block {
            periods.push(period);
            period *= block;
            outermost_terms = outermost_terms.div_ceil(block);
        }
        Self {
            variables,
            ty,
            periods,
        }
    }

    /// For a loop that is no sum of floats.
    pub fn none() -> Self {
        Self {
            variables: Vec::new(),
            ty: "",
            periods: Vec::new(),
        }
    }

    /// Goes before the loop.
    pub fn declare(&self) -> String {
        if self.periods.is_empty() {
            return String::new();
        }
        let mut text = "var iterations = 0u;\n".to_owned();
        for level in 1..=self.periods.len() {
            for variable in &self.variables {
                _ = writeln!(text, "var {} = {}();", at_level(variable, level), self.ty);
            }
        }
        text
    }

    /// Ends each iteration: moves a full block to the next level.
    pub fn carry(&self) -> String {
        if self.periods.is_empty() {
            return String::new();
        }
        let mut text = "iterations++;\n".to_owned();
        for (level, period) in self.periods.iter().enumerate() {
            _ = writeln!(text, "if iterations % {period} == 0 {{");
            for variable in &self.variables {
                let full = at_level(variable, level);
                _ = writeln!(
                    text,
                    "{} += {full};\n{full} = {}();",
                    at_level(variable, level + 1),
                    self.ty
                );
            }
            text += "}\n";
        }
        text
    }

    /// An expression for all that has been added to `variable`.
    pub fn total(&self, variable: &str) -> String {
        let levels: Vec<_> = (0..=self.periods.len())
            .map(|level| at_level(variable, level))
            .collect();
        levels.join(" + ")
    }

    /// Goes after the loop: leaves each total in its variable.
    pub fn finish(&self) -> String {
        if self.periods.is_empty() {
            return String::new();
        }
        self.variables
            .iter()
            .map(|variable| format!("{variable} = {};\n", self.total(variable)))
            .collect()
    }
}

fn at_level(variable: &str, level: usize) -> String {
    if level == 0 {
        variable.to_owned()
    } else {
        format!("{variable}_level{level}")
    }
}
