//! Keeps a long sum of floats from drifting.
//!
//! The rounding error of an addition grows with the sum so far. So an invocation adds its terms in
//! blocks, and if there are many blocks, adds those in blocks again. Compensated summation would
//! need fewer variables, but a GPU's compiler may optimize it away.

use crate::writer::{Code, emit};

/// The terms in a block of products, which then drifts by at most 3e-5. Shorter blocks would slow
/// the inner loop.
const PRODUCT_BLOCK: usize = 512;

/// The terms in a block of elements. A normalization subtracts their mean, so it needs nearly every
/// bit of their sum.
const ELEMENT_BLOCK: usize = 16;

/// Writes the statements around a loop that adds to some variables, or nothing if the loop is
/// short.
pub struct BlockedSums {
    variables: Vec<String>,
    /// The variables' type in WGSL.
    ty: &'static str,
    /// For each level of blocks, the iterations of the loop after which a block is full.
    periods: Vec<usize>,
}

impl BlockedSums {
    /// For a loop that adds at most `terms` products to each variable.
    pub fn of_products(
        variables: Vec<String>,
        ty: &'static str,
        terms: usize,
        terms_per_iteration: usize,
    ) -> Self {
        let first_period = PRODUCT_BLOCK.div_ceil(terms_per_iteration);
        Self::new(variables, ty, terms, PRODUCT_BLOCK, first_period)
    }

    /// For a loop that adds at most `terms` elements to a variable, one at a time.
    pub fn of_elements(variable: &str, ty: &'static str, terms: usize) -> Self {
        Self::new(
            vec![variable.to_owned()],
            ty,
            terms,
            ELEMENT_BLOCK,
            ELEMENT_BLOCK,
        )
    }

    /// Each level adds `block` sums of the level below. The last level may add twice as many.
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

    /// For a loop that does not add floats.
    pub fn none() -> Self {
        Self {
            variables: Vec::new(),
            ty: "",
            periods: Vec::new(),
        }
    }

    /// Goes before the loop.
    pub fn declare(&self, code: &mut Code) {
        if self.periods.is_empty() {
            return;
        }
        code.lines("var iterations_done = 0u;");
        for level in 1..=self.periods.len() {
            for variable in &self.variables {
                emit!(code, "var {} = {}();", at_level(variable, level), self.ty);
            }
        }
    }

    /// Goes at the end of each iteration, and adds any full block to the next level.
    pub fn carry(&self, code: &mut Code) {
        if self.periods.is_empty() {
            return;
        }
        code.lines("iterations_done++;");
        for (level, period) in self.periods.iter().enumerate() {
            code.block(format!("if iterations_done % {period} == 0"), |code| {
                for variable in &self.variables {
                    let full = at_level(variable, level);
                    let next = at_level(variable, level + 1);
                    emit!(code, "{next} += {full};");
                    emit!(code, "{full} = {}();", self.ty);
                }
            });
        }
    }

    /// An expression for all that has been added to `variable`.
    pub fn total(&self, variable: &str) -> String {
        let levels: Vec<_> = (0..=self.periods.len())
            .map(|level| at_level(variable, level))
            .collect();
        levels.join(" + ")
    }

    /// Goes after the loop, and leaves each total in its variable.
    pub fn finish(&self, code: &mut Code) {
        if self.periods.is_empty() {
            return;
        }
        for variable in &self.variables {
            emit!(code, "{variable} = {};", self.total(variable));
        }
    }
}

fn at_level(variable: &str, level: usize) -> String {
    if level == 0 {
        variable.to_owned()
    } else {
        format!("{variable}_level{level}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_gains_a_level_when_the_last_would_add_more_than_two_blocks() {
        let periods = |terms| BlockedSums::of_elements("sum", "f32", terms).periods;
        assert!(periods(32).is_empty());
        assert_eq!(periods(33), [16]);
        assert_eq!(periods(512), [16]);
        assert_eq!(periods(513), [16, 256]);
    }
}
